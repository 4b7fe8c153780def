"""What thinkgate tells others about an upstream: whether it is up, and never its key."""

import re

import pytest
from aiohttp import web

from proxy.upstream.learning import detection
from tests.support.process import free_port


async def gauge(proxy):
    scraped = await (await proxy.get("/metrics")).text()
    return re.findall(r'^thinkgate_upstream_up\{upstream="(.*)"\} (\d)', scraped, re.MULTILINE)


async def test_the_gauge_follows_each_upstream_with_no_traffic(start_proxy, backend, monkeypatch):
    monkeypatch.setattr(detection, "_READINESS_KEEPS_S", 0)
    dead = {"url": f"http://127.0.0.1:{free_port()}", "name": "dead", "models": ["other"]}
    proxy = await start_proxy(upstreams=[dead, {"url": backend.url, "name": "live"}], restart_grace=0)
    assert await gauge(proxy) == [("dead", "0"), ("live", "1")]
    await backend.server.close()
    assert await gauge(proxy) == [("dead", "0"), ("live", "0")]


@pytest.mark.parametrize(
    "key, status, said, shown",
    [
        ("sk-upstream", 400, "Bad header Bearer%20sk-upstream.", "Bad header Bearer%20***."),
        ("sk-upstream", 500, "KeyError: sk-upstream", "KeyError: ***"),
        ("x", 400, "The key x exceeds its max", "The key *** exceeds its max"),
    ],
)
async def test_the_key_is_masked_in_an_error_of_any_status(start_proxy, backend, key, status, said, shown):
    backend.script = lambda _: web.json_response({"error": {"message": said}}, status=status)
    reply = await (await start_proxy(upstream_key=key)).chat()
    assert shown in (await reply.json())["error"]["message"]
