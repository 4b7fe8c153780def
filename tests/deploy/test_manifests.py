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
from tests.support.process import thinkgate

SECRET = {
    "THINKGATE_API_KEY": "sk-secret\n",
    "THINKGATE_METRICS_KEY": "sk-scrape\n",
    "THINKGATE_STORE": "none",
}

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
    absent = {"podMonitor": None, "watchConfig": None, "secret": {"hasMetricsKey": None}}
    assert manifests_for(absent) == manifests_for({})


async def test_thinkgate_starts_as_the_compose_file_says(backend, tmp_path):
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["thinkgate"]
    await assert_serves(service["command"], "", {}, backend, tmp_path)


def test_composes_ollama_has_room_for_the_largest_budget_and_as_much_again():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    command = services["thinkgate"]["command"]
    budget = int(command[command.index("--max-budget") + 1])
    assert int(services["ollama"]["environment"]["OLLAMA_CONTEXT_LENGTH"]) >= 2 * budget
