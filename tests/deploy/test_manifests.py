"""The manifests and the Compose file are well formed, and thinkgate starts with what they give it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
import yaml

from proxy import __version__
from tests.deploy.chart import VALUES, by_kind, manifests_for, render
from tests.deploy.files import DEPLOY, SIDECAR
from tests.support.process import free_port, status_of, thinkgate

SECRET = {
    "THINKGATE_API_KEY": "sk-secret\n",
    "THINKGATE_METRICS_KEY": "sk-scrape\n",
    "THINKGATE_STORE": "none",
}
PROBES = ["startupProbe", "readinessProbe", "livenessProbe"]
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]

needs_tools = pytest.mark.deploy


@pytest.fixture(params=[*VALUES, "sidecar"])
def manifests(request):
    if request.param == "sidecar":
        return by_kind(SIDECAR.read_text())
    return manifests_for(VALUES[request.param])


async def assert_serves(arguments, config, environment, backend, folder):
    """Start thinkgate as a container would, but on loopback, with the mounts and the backend moved here."""

    def moved(text):
        return re.sub(
            r"http://[\w.]+:\d+", backend.url, re.sub(r"/(etc|var/lib)/thinkgate", str(folder), text)
        )

    (folder / "config.yaml").write_text(moved(config))
    assert arguments[0] == "serve"
    flags = [*map(moved, arguments[1:]), "--host", "127.0.0.1"]
    with thinkgate(*flags, store=None, log=folder / "log", env=os.environ | environment) as process:
        async with aiohttp.ClientSession(
            process.url, headers={"Authorization": "Bearer sk-secret"}
        ) as session:
            assert (await session.get("/readyz")).status == 200
            assert (await session.post("/v1/responses", json={"model": "m", "input": "hi"})).status == 200


@needs_tools
def test_manifests_are_valid(manifests, tmp_path):
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(manifests.values()))
    command = [Path(sys.executable).with_name("kubernetes-validate"), "--strict", tmp_path / "all.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    # It has no schema for these two, which are not part of Kubernetes itself.
    known = set(manifests) - {"HTTPRoute", "PodMonitor"}
    assert (result.returncode, result.stdout.count(" passed ")) == (0, len(known)), result.stdout


@needs_tools
async def test_thinkgate_starts_as_the_manifests_say(manifests, backend, tmp_path):
    pod = manifests["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    config = manifests["ConfigMap"]["data"]["config.yaml"] if "ConfigMap" in manifests else ""
    assert container["image"].endswith(f":{__version__}")
    assert pod["terminationGracePeriodSeconds"] > 120 + container["lifecycle"]["preStop"]["sleep"]["seconds"]
    await assert_serves(
        container["args"], config, SECRET if "envFrom" in container else {}, backend, tmp_path
    )


@needs_tools
def test_several_replicas_need_a_shared_store():
    assert "needs Redis" in render({"replicas": 2}).stderr
    assert render({"replicas": 2, "config": {"store": "redis://redis"}}).returncode == 0


@needs_tools
async def test_the_pod_monitor_sends_a_key_that_opens_metrics_alone(backend):
    manifests = manifests_for(VALUES["monitored"])
    template, monitor = manifests["Deployment"]["spec"]["template"], manifests["PodMonitor"]
    (container,) = template["spec"]["containers"]
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    credentials, labels = endpoint["authorization"]["credentials"], template["metadata"]["labels"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"] == labels
    assert labels[monitor["spec"]["jobLabel"]] == "thinkgate"
    assert endpoint["port"] == container["ports"][0]["name"]
    assert credentials["name"] == container["envFrom"][0]["secretRef"]["name"]

    headers = {"Authorization": f"Bearer {SECRET[credentials['key']].strip()}"}
    with thinkgate("--upstream", backend.url, env=os.environ | SECRET) as process:
        async with aiohttp.ClientSession(process.url, headers=headers) as session:
            assert (await session.get("/metrics")).status == 200
            assert (await session.get("/v1/models")).status == 401


@needs_tools
def test_a_metrics_key_needs_a_secret():
    values = {"podMonitor": {"enabled": True}, "secret": {"hasMetricsKey": True}}
    assert "needs secret.name" in render(values).stderr


@needs_tools
def test_values_from_a_release_without_the_optional_keys_still_render():
    """`helm upgrade --reuse-values` gives the templates the old release's values, and no new defaults."""
    absent = dict.fromkeys(["podMonitor", "watchConfig", "exposeOllamaApi", *PROBES])
    absent["secret"] = {"hasMetricsKey": None}
    exposed = {"ingress": VALUES["ingress"]["ingress"]}
    assert manifests_for(exposed | absent) == manifests_for(exposed)


@needs_tools
def test_the_pod_has_its_own_group_a_tmp_folder_and_time_to_start(manifests):
    pod = manifests["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    security, startup = pod["securityContext"] | container["securityContext"], container["startupProbe"]
    assert (security["runAsUser"], security["runAsGroup"]) == (10001, 10001)
    assert "/tmp" in [mount["mountPath"] for mount in container["volumeMounts"]]
    assert startup["periodSeconds"] * startup["failureThreshold"] >= 300


def probes_for(values):
    (container,) = manifests_for(values)["Deployment"]["spec"]["template"]["spec"]["containers"]
    return {name: container[name] for name in PROBES}


@needs_tools
def test_the_charts_probes_pass_while_the_backend_is_down():
    with thinkgate("--upstream", f"http://127.0.0.1:{free_port()}") as process:
        assert status_of(f"{process.url}/readyz") == 503
        for probe in probes_for({}).values():
            assert status_of(process.url + probe["httpGet"]["path"]) == 200


@needs_tools
@pytest.mark.parametrize("name", PROBES)
def test_values_change_one_probe_and_keep_its_other_fields(name):
    expected = probes_for({})
    expected[name] |= {"failureThreshold": 9, "httpGet": {"path": "/readyz", "port": "http"}}
    assert probes_for({name: {"failureThreshold": 9, "httpGet": {"path": "/readyz"}}}) == expected


def ingress_paths(values):
    (rule,) = manifests_for(VALUES["ingress"] | values)["Ingress"]["spec"]["rules"]
    return [(each["pathType"], each["path"]) for each in rule["http"]["paths"]]


def gateway_paths(values):
    (rule,) = manifests_for(VALUES["gateway"] | values)["HTTPRoute"]["spec"]["rules"]
    return [(each["path"]["type"], each["path"]["value"]) for each in rule["matches"]]


@needs_tools
@pytest.mark.parametrize("paths_for", [ingress_paths, gateway_paths])
@pytest.mark.parametrize("ollama", [False, True])
def test_only_the_clients_routes_are_exposed(paths_for, ollama):
    rules = paths_for({"exposeOllamaApi": ollama})

    def is_exposed(route):
        return any(route == path if kind == "Exact" else route.startswith(path) for kind, path in rules)

    routes = ["/v1/models", "/api/chat", "/", "/status", "/status.json", "/metrics"]
    assert list(filter(is_exposed, routes)) == (routes[:3] if ollama else routes[:1])


@needs_tools
@pytest.mark.parametrize(("given", "expected"), [("traefik", "traefik"), ("", None)])
def test_the_ingress_has_the_named_class_or_none(given, expected):
    ingress = manifests_for({"ingress": {"enabled": True, "host": "llm.example", "className": given}})
    assert ingress["Ingress"]["spec"].get("ingressClassName") == expected


async def test_thinkgate_starts_as_the_compose_file_says(backend, tmp_path):
    await assert_serves(SERVICES["thinkgate"]["command"], "", {}, backend, tmp_path)


def test_composes_health_check_passes_only_while_thinkgate_runs():
    port = free_port()
    _, _, *arguments = [
        each.replace("8400", str(port)) for each in SERVICES["thinkgate"]["healthcheck"]["test"]
    ]

    def is_healthy():
        return subprocess.run([sys.executable, *arguments], capture_output=True).returncode == 0

    assert not is_healthy()
    with thinkgate("--demo", port=port):
        assert is_healthy()


def test_composes_ollama_has_room_for_the_largest_budget_and_as_much_again():
    command = SERVICES["thinkgate"]["command"]
    budget = int(command[command.index("--max-budget") + 1])
    assert int(SERVICES["ollama"]["environment"]["OLLAMA_CONTEXT_LENGTH"]) >= 2 * budget
