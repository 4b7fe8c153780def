"""deploy/, as far as it can be tested with no Docker engine and no cluster."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
import yaml

from proxy import __version__
from tests.support.backend import Stream
from tests.support.nginx import nginx
from tests.support.process import free_port, thinkgate
from tests.support.wire import CHAT, HI, chunk

DEPLOY = Path(__file__).parent.parent / "deploy"
CHART = DEPLOY / "helm" / "thinkgate"
SIDECAR = DEPLOY / "kubernetes" / "sidecar.yaml"
SECRET = {"THINKGATE_API_KEY": "sk-secret\n", "THINKGATE_STORE": "none"}
VALUES = {
    "defaults": {},
    "ingress": {
        "replicas": 2,
        "config": {"store": "none", "max_budget": 2_000_000, "workers": 2},
        "ingress": {"enabled": True, "host": "llm.example", "tlsSecret": "tls"},
    },
    "gateway": {
        "autoscaling": {"enabled": True},
        "secret": {"name": "keys", "hasStore": True},
        "httpRoute": {"enabled": True, "parentRefs": [{"name": "public"}]},
    },
}

needs_tools = pytest.mark.deploy


def render(values):
    command = ["helm", "template", "test", CHART, "--set", "config.upstream=http://model:8000", "-f", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


@pytest.fixture(params=[*VALUES, "sidecar"])
def manifests(request):
    if request.param == "sidecar":
        return list(yaml.safe_load_all(SIDECAR.read_text()))
    rendered = render(VALUES[request.param])
    assert rendered.returncode == 0, rendered.stderr
    return list(filter(None, yaml.safe_load_all(rendered.stdout)))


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
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(manifests))
    command = [Path(sys.executable).with_name("kubernetes-validate"), "--strict", tmp_path / "all.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    # It has no schema for Gateway API, which is not part of Kubernetes itself.
    known = [manifest for manifest in manifests if manifest["kind"] != "HTTPRoute"]
    assert (result.returncode, result.stdout.count(" passed ")) == (0, len(known)), result.stdout


@needs_tools
async def test_thinkgate_starts_as_the_manifests_say(manifests, backend, tmp_path):
    by_kind = {manifest["kind"]: manifest for manifest in manifests}
    pod = by_kind["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    config = by_kind["ConfigMap"]["data"]["config.yaml"] if "ConfigMap" in by_kind else ""
    assert container["image"].endswith(f":{__version__}")
    assert pod["terminationGracePeriodSeconds"] > 120 + container["lifecycle"]["preStop"]["sleep"]["seconds"]
    await assert_serves(
        container["args"], config, SECRET if "envFrom" in container else {}, backend, tmp_path
    )


@needs_tools
def test_several_replicas_need_a_shared_store():
    assert "needs Redis" in render({"replicas": 2}).stderr
    assert render({"replicas": 2, "config": {"store": "redis://redis"}}).returncode == 0


async def test_thinkgate_starts_as_the_compose_file_says(backend, tmp_path):
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["thinkgate"]
    await assert_serves(service["command"], "", {}, backend, tmp_path)


@pytest.mark.parametrize("name", ["alerts.yaml", "dashboard.json"])
async def test_monitoring_asks_only_for_metrics_that_exist(proxy, name):
    await (await proxy.chat(stream=True, thinking_budget=9)).read()
    exposed = set(re.findall(r"\w+", await (await proxy.get("/metrics")).text()))
    asked = set(re.findall(r"\b(?:thinkgate|gen_ai)_\w+", (DEPLOY / "monitoring" / name).read_text()))
    assert asked and asked <= exposed


@needs_tools
async def test_behind_nginx_with_default_buffering_tokens_arrive_one_by_one(proxy, backend):
    gates = [asyncio.Event() for _ in range(5)]
    backend.replies(Stream([step for gate in gates for step in (chunk({"content": "x"}), gate)]))
    with nginx(free_port(), [proxy.port]) as url:
        async with aiohttp.ClientSession() as session, asyncio.timeout(10):
            reply = await session.post(url + CHAT, json={"model": "m", "messages": [HI], "stream": True})
            for gate in gates:
                assert await reply.content.readuntil(b"\n\n") == chunk({"content": "x"})
                gate.set()
