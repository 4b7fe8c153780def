"""The chart and the sidecar example as running pods, on the cluster that KUBECONFIG names.

Each test makes a namespace of its own, and deletes it.
"""

import os
import time

import pytest

from tests.deploy.kubectl import Client
from tests.deploy.pods import INGRESS_URL, install_chart, install_helpers, install_sidecar, roll_out

pytestmark = pytest.mark.cluster

SMALL = {"resources": {"limits": {"memory": "256Mi"}}}


@pytest.fixture
def cluster():
    # kubectl would fall back on ~/.kube/config, which may well be a cluster in production.
    assert os.environ.get("KUBECONFIG"), "set KUBECONFIG to the cluster that the tests may use"
    client = Client(dict(os.environ), timeout=360).in_new_namespace()
    try:
        install_helpers(client)
        yield client
    finally:
        # pytest shows this beside a test that failed.
        print(client.run("kubectl", "get", "pods,events").stdout)
        client.run("kubectl", "delete", "namespace", "--wait=false", client.namespace).check_returncode()


def serving(installed):
    roll_out(installed.cluster, installed.name)
    installed.wait_until_served()
    return installed


@pytest.fixture(params=["chart", "sidecar"])
def installed(request, cluster):
    return serving(install_chart(cluster, SMALL) if request.param == "chart" else install_sidecar(cluster))


def test_a_crowd_of_large_requests_causes_no_restart(installed):
    outcomes = installed.send("crowd", 120)
    print(outcomes)
    assert set(outcomes) - {"503 from thinkgate"} == {"completed"}
    assert installed.send("crowd", 40) == {"completed": 40}
    assert installed.restarts() == 0


def test_a_rolling_update_loses_no_stream(installed):
    cluster, (old,) = installed.cluster, installed.pods()
    # The streams outlast the preStop pause, so they depend on the drain.
    with installed.streaming(seconds=20) as outcomes:
        cluster.must("kubectl", "rollout", "restart", f"deployment/{installed.name}")
        roll_out(cluster, installed.name)
        cluster.must("kubectl", "wait", "--for=delete", "--timeout=2m", f"pod/{old['metadata']['name']}")
    print(outcomes)
    assert set(outcomes) == {"completed"}


def test_a_backend_outage_gives_clients_thinkgates_own_502(cluster):
    installed = serving(install_chart(cluster, SMALL))
    cluster.must("kubectl", "scale", "deployment/backend", "--replicas=0")
    cluster.must("kubectl", "wait", "--for=delete", "--timeout=2m", "pod", "-l", "app=backend")
    # This is long enough for a failing probe to take the pod out of the Service, or to restart it.
    until = time.monotonic() + 45
    while time.monotonic() < until:
        assert installed.send("one") == {"502 from thinkgate": 1}
        time.sleep(2)
    cluster.must("kubectl", "scale", "deployment/backend", "--replicas=1")
    installed.wait_until_served()
    assert installed.restarts() == 0


def test_liveness_does_not_kill_a_slow_start(cluster):
    starved = {"requests": {"cpu": "100m"}, "limits": {"cpu": "100m"}}
    impatient = {"periodSeconds": 1, "failureThreshold": 1}
    assert serving(install_chart(cluster, {"resources": starved, "livenessProbe": impatient})).restarts() == 0


@pytest.mark.skipif(not INGRESS_URL, reason="needs INGRESS_URL")
def test_the_ingress_lets_in_ollamas_routes_and_not_the_operators(cluster):
    installed = serving(install_chart(cluster, {"exposeOllamaApi": True}))
    for path in ("/", "/api/tags"):
        (outcome,) = installed.send("get", path)
        assert outcome.endswith("from thinkgate"), path
    for path in ("/status", "/status.json", "/metrics"):
        assert installed.send("get", path) == {"404 from elsewhere": 1}, path
