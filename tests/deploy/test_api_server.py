"""The chart and the sidecar example against a real API server, at the restricted Pod Security level."""

from pathlib import Path

import pytest

from tests.deploy.api_server import api_server
from tests.deploy.chart import UPSTREAM, VALUES
from tests.deploy.files import CHART, SIDECAR

pytestmark = pytest.mark.deploy

STAND_INS = Path(__file__).with_name("stand_in_crds.yaml")
ALWAYS = {"ConfigMap", "Deployment", "Service", "PodDisruptionBudget"}
OPTIONAL = {
    "ingress": {"Ingress"},
    "gateway": {"HTTPRoute", "HorizontalPodAutoscaler"},
    "monitored": {"PodMonitor"},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as client:
        client.must("kubectl", "apply", "-f", STAND_INS)
        client.must("kubectl", "wait", "--for=condition=Established", "-f", STAND_INS)
        yield client


@pytest.fixture
def cluster(server):
    client = server.in_new_namespace()
    client.must("kubectl", "create", "serviceaccount", "default")  # a controller's job, and pods need it
    return client


def release(cluster, verb, values):
    cluster.must("helm", verb, "test", CHART, *UPSTREAM, "-f", "-", given=values)
    return stored(cluster)


def stored(cluster):
    kinds = ",".join(ALWAYS.union(*OPTIONAL.values()))
    return {each["kind"]: each for each in cluster.objects(kinds)}


def template_of(objects):
    return objects["Deployment"]["spec"]["template"]


def create_pod(cluster, template):
    """Do as the ReplicaSet controller would, since Pod Security refuses only Pods."""
    metadata = template["metadata"] | {"generateName": "pod-"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    return cluster.run("kubectl", "create", "-f", "-", "-o", "name", given=pod)


def assert_pod_is_admitted_and_selected(cluster, objects):
    created = create_pod(cluster, template_of(objects))
    assert (created.returncode, created.stderr) == (0, "")
    selector = ",".join(f"{name}={value}" for name, value in objects["Service"]["spec"]["selector"].items())
    assert created.stdout in cluster.must("kubectl", "get", "pods", "-l", selector, "-o", "name")


@pytest.mark.parametrize("name", VALUES)
def test_the_chart_installs_upgrades_and_uninstalls(cluster, name):
    values = VALUES[name]
    before = release(cluster, "install", values)
    assert set(before) == ALWAYS | OPTIONAL.get(name, set())
    assert_pod_is_admitted_and_selected(cluster, before)

    after = release(cluster, "upgrade", values | {"config": values.get("config", {}) | {"heartbeat": 7}})
    assert set(after) == set(before)
    assert "heartbeat: 7" in after["ConfigMap"]["data"]["config.yaml"]
    replaces_pods = template_of(after) != template_of(before)
    assert replaces_pods == (not values.get("watchConfig"))

    cluster.must("helm", "uninstall", "test")
    assert stored(cluster) == {}


def test_upgrades_switch_each_optional_part_on_and_off(cluster):
    release(cluster, "install", {})
    for name in reversed(VALUES):
        assert set(release(cluster, "upgrade", VALUES[name])) == ALWAYS | OPTIONAL.get(name, set())


def test_the_sidecar_example_is_admitted(cluster):
    cluster.must("kubectl", "apply", "--validate=strict", "-f", SIDECAR)
    assert_pod_is_admitted_and_selected(cluster, stored(cluster))


def test_a_pod_that_keeps_its_capabilities_is_refused(cluster):
    """Only the restricted level forbids this, so the other tests' pods were judged at that level."""
    template = template_of(release(cluster, "install", {}))
    del template["spec"]["containers"][0]["securityContext"]["capabilities"]
    refused = create_pod(cluster, template)
    assert refused.returncode and 'violates PodSecurity "restricted:latest"' in refused.stderr
    assert cluster.objects("pods") == []
