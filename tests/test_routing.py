"""Detection, several upstreams, and the routes that are relayed."""

import asyncio
import gzip
import json

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from proxy.upstream.address import Address
from proxy.upstream.diagnosis import warn_of_faults
from proxy.upstream.learning import detection
from tests.support.backend import RESET, Stream, says_ok
from tests.support.process import free_port


@pytest.mark.parametrize(
    "owner, field",
    [
        ("sglang", "custom_params"),
        ("llamacpp", "thinking_budget_tokens"),
        ("nvidia", "thinking_token_budget"),
        ("library", None),
    ],
)
async def test_the_dialect_is_detected(start_backend, start_proxy, owner, field):
    backend = await start_backend(owner)
    await (await start_proxy(upstream=f"{backend.url}/v1/")).chat(thinking_budget=4)
    assert next((key for key in backend.seen[0] if "budget" in key or key == "custom_params"), None) == field


async def test_a_backend_that_comes_up_late_is_identified_then(start_backend, start_proxy):
    port = free_port()
    proxy = await start_proxy(upstream=f"http://127.0.0.1:{port}")
    assert [(await proxy.chat()).status, (await proxy.get("/readyz")).status] == [502, 503]
    assert (await proxy.get("/healthz")).status == 200
    backend = await start_backend("sglang", port=port)
    await proxy.chat(thinking_budget=4)
    assert backend.seen[0]["custom_params"] == {"thinking_budget": 4}


async def test_a_backend_that_wants_a_key_is_identified_with_the_clients(start_backend, start_proxy):
    backend = await start_backend("sglang")
    backend.listing_status = 401
    proxy = await start_proxy(upstream=backend.url)
    assert (await proxy.get("/readyz")).status == 200
    await proxy.chat({"Authorization": "Bearer wrong"})
    backend.listing_status, backend.seen = 200, []
    await proxy.chat({"Authorization": "Bearer right"}, thinking_budget=4)
    assert "custom_params" in backend.seen[0]


async def test_each_upstream_has_its_own_models_key_and_policy(start_backend, start_proxy):
    first, second = await start_backend("vllm", ["qwen-1", "hidden"]), await start_backend("sglang", ["glm"])
    upstreams = [
        {"url": first.url, "models": ["qwen-*"], "key": "sk-first", "default_budget": 5},
        {"url": second.url, "models": ["glm"]},
        {"url": f"http://127.0.0.1:{free_port()}", "models": ["down"]},
    ]
    proxy = await start_proxy(upstreams=upstreams, default_budget=7)
    for model in ("qwen-1", "glm"):
        await proxy.chat(model=model, headers={"Authorization": "Bearer sk-client", "X-Api-Key": "sk-client"})
    assert "sk-client" not in first.requests[0][0].headers.values()
    assert (first.seen[0]["thinking_token_budget"], second.seen[0]["custom_params"]) == (
        5,
        {"thinking_budget": 7},
    )
    assert [each.requests[0][0].headers["Authorization"] for each in (first, second)] == [
        "Bearer sk-first",
        "Bearer sk-client",
    ]
    assert [model["id"] for model in (await (await proxy.get("/v1/models")).json())["data"]] == [
        "qwen-1",
        "glm",
    ]
    assert (await (await proxy.chat(model="nobody")).json())["error"]["code"] == "model_not_found"
    await proxy.post("/v1/embeddings", json={"model": "glm"})
    assert second.requests[-1][0].path == "/v1/embeddings"
    assert (await proxy.get("/readyz")).status == 200


async def test_a_relayed_route_is_untouched_both_ways(proxy, backend):
    packed = gzip.compress(b"anything")
    backend.replies(web.Response(body=packed, status=418, headers={"Content-Encoding": "gzip"}))
    url = URL(f"{proxy.make_url('/v1/files')}?a=b%2Fc", encoded=True)
    reply = await proxy.session.put(
        url, data=packed, headers={"Content-Encoding": "gzip"}, auto_decompress=False
    )
    request, raw = backend.requests[0]
    assert (request.method, request.raw_path, raw) == ("PUT", "/v1/files?a=b%2Fc", packed)
    assert (reply.status, reply.headers["Content-Encoding"], await reply.read()) == (418, "gzip", packed)


async def test_a_relayed_route_streams_both_ways(aiohttp_server, start_proxy):
    async def echo(request):
        response = web.StreamResponse()
        await response.prepare(request)
        async for piece in request.content.iter_any():
            await response.write(piece)
        return response

    app = web.Application()
    app.router.add_post("/v1/echo", echo)
    proxy = await start_proxy(upstream=str((await aiohttp_server(app)).make_url("")))
    heard = asyncio.Event()

    async def upload():
        yield b"first"
        await heard.wait()
        yield b"second"

    async with asyncio.timeout(5):
        reply = await proxy.post("/v1/echo", data=upload())
        assert await reply.content.readany() == b"first"
        heard.set()
        assert await reply.content.read() == b"second"


async def test_a_relayed_reply_that_breaks_does_not_look_whole(proxy, backend):
    broken = asyncio.Event()
    backend.replies(Stream([b"part", broken, RESET]))
    reply = await proxy.post("/v1/completions", json={})
    assert await reply.content.readany() == b"part"
    broken.set()
    with pytest.raises(aiohttp.ClientPayloadError):
        await reply.read()


@pytest.mark.parametrize(
    "path",
    [
        "/sleep",
        "/v1/../sleep",
        "/v1/%2e%2e/sleep",
        "/v1/%252e%252e/sleep",
        "/v1/chat/completions/",
        "/v1//chat/completions",
        "/v1/chat%2Fcompletions",
    ],
)
async def test_other_routes_and_roundabout_spellings_are_404(proxy, backend, path):
    reply = await proxy.session.post(URL(f"{proxy.make_url('')}{path}", encoded=True), json={})
    assert (reply.status, (await reply.json())["error"]["code"], backend.seen) == (404, "unknown_route", [])


async def test_the_relayed_routes_are_a_setting(start_proxy):
    proxy = await start_proxy(relay_routes=["/rerank"])
    assert [(await proxy.post(path, json={})).status for path in ("/rerank", "/v1/completions")] == [200, 404]


@pytest.mark.parametrize("method, status", [("HEAD", 200), ("DELETE", 204), ("GET", 304)])
async def test_a_relayed_reply_may_have_no_body(proxy, backend, method, status):
    backend.script = lambda _: web.Response(status=status)
    for _ in range(2):
        reply = await proxy.request(method, "/v1/files/1")
        assert (reply.status, await reply.read()) == (status, b"")


@pytest.mark.parametrize("path", ["/v1/load_lora", "/v1/load_lora/", "/v1/LOAD_lora", "/v1/load%5Flora"])
async def test_a_route_can_be_excluded_in_every_spelling(start_proxy, backend, path):
    proxy = await start_proxy(relay_routes=["/v1/*", "!/v1/load_lora"])
    reply = await proxy.session.post(URL(f"{proxy.make_url('')}{path}", encoded=True), json={})
    assert (reply.status, (await proxy.post("/v1/other", json={})).status, len(backend.seen)) == (404, 200, 1)


async def test_what_comes_back_after_an_outage_is_identified_anew(start_backend, start_proxy, backend):
    proxy, port = await start_proxy(restart_grace=0), backend.server.port
    await proxy.chat()
    await backend.server.close()
    assert (await proxy.chat()).status == 502
    other = await start_backend("sglang", port=port)
    await proxy.chat(thinking_budget=4)
    assert "custom_params" in other.seen[0]


async def test_a_backend_replaced_while_idle_is_identified_anew_and_its_refusals_forgotten(
    proxy, backend, monkeypatch
):
    backend.script = lambda body: (
        web.json_response({"message": "timings_per_token"}, status=400)
        if "timings_per_token" in body
        else says_ok(body)
    )
    await proxy.chat()
    monkeypatch.setattr(detection, "_CHECK_AFTER_S", -1)
    monkeypatch.setattr(detection, "_TRUST_FOR_S", -1)
    backend.owner = "llamacpp"
    await proxy.chat(thinking_budget=4), await proxy.chat(thinking_budget=4)
    backend.models = ("another",)
    await proxy.chat(thinking_budget=4)
    assert ["timings_per_token" in body for body in backend.seen[1:]] == [True, False, False, True, False]


@pytest.mark.parametrize("status", [401, 500])
async def test_a_backend_that_cannot_be_identified_is_not_asked_with_each_request(
    start_backend, start_proxy, status, monkeypatch
):
    monkeypatch.setattr(detection, "_RETRY_AFTER_S", 60)
    backend = await start_backend()
    backend.listing_status = status
    proxy = await start_proxy(upstream=backend.url)
    for _ in range(5):
        assert (await proxy.chat()).status == 200
    assert backend.listings == 1


@pytest.mark.parametrize(
    "url, expected",
    [
        ("http://h/v100", "http://h/v100/v1/models"),
        ("http://h/v100/v1/", "http://h/v100/v1/models"),
        ("http://h/v1beta/openai", "http://h/v1beta/openai/models"),
        ("http://h/api/paas/v4", "http://h/api/paas/v4/models"),
        ("http://h/openai/deployments/d?api-version=1", "http://h/openai/deployments/d/models?api-version=1"),
    ],
)
def test_where_the_apis_root_is(url, expected):
    assert "http://h" + Address(url).of("/v1/models") == expected


async def test_a_name_with_no_tag_matches_latest(start_proxy, backend):
    proxy = await start_proxy(upstreams=[{"url": backend.url, "models": ["a", "b:latest"]}])
    names = ("a", "a:latest", "b", "a:7b")
    assert [(await proxy.chat(model=name)).status for name in names] == [200, 200, 200, 404]


async def test_start_up_warns_and_names_the_remedy(start_backend, start_proxy, backend, capsys):
    locked, empty = await start_backend(), await start_backend()
    locked.listing_status, empty.listing_status = 401, 404
    upstreams = [
        {"name": "sound", "url": backend.url, "models": ["a*", "m"]},
        {"name": "down", "url": f"http://127.0.0.1:{free_port()}", "models": ["b"]},
        {"name": "locked", "url": locked.url, "models": ["c"], "key": "k"},
        {"name": "open", "url": locked.url, "models": ["d", "?"]},
        {"name": "empty", "url": empty.url, "models": ["ee"]},
        {"name": "shadowed", "url": backend.url, "models": ["ab*", "*"]},
    ]
    proxy = await start_proxy(upstreams=upstreams)
    await warn_of_faults([upstream.backend for upstream in proxy.gateway.router.upstreams])
    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines() if '"warning"' in line]
    remedies = {
        "shadowed": "list this upstream first",
        "down": "Start it",
        "locked": "--upstream-key",
        "empty": "end in /v1",
    }
    assert [line["upstream"] for line in lines] == list(remedies)
    assert all(remedies[line["upstream"]] in line["event"] for line in lines)
