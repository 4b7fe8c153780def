"""Limits, timeouts, keys and the drain."""

import asyncio
import contextlib
import gzip
import json
import sqlite3

import pytest

from proxy.server.http.body import zstd
from tests.support.backend import Stream, forever
from tests.support.wire import CHAT, DONE, HI, chunk, events_in, final_response, stream_of

BODY = json.dumps({"model": "m", "messages": [HI]}).encode()


@pytest.mark.parametrize("coding, pack", [("gzip", gzip.compress), ("zstd", zstd.compress)])
async def test_compressed_bodies(start_proxy, backend, coding, pack):
    proxy = await start_proxy(max_body_bytes=1000)

    async def status(data):
        return (await proxy.post(CHAT, data=data, headers={"Content-Encoding": coding})).status

    assert [await status(data) for data in (pack(BODY), pack(BODY + b" " * 1000), pack(BODY)[:-9], BODY)] == [
        200,
        413,
        400,
        400,
    ]
    assert [raw for _, raw in backend.requests] == [BODY]


@pytest.mark.parametrize("path", [CHAT, "/v1/embeddings"])
async def test_a_body_past_the_limit_is_413_whether_or_not_it_says_its_length(start_proxy, path):
    async def pieces():
        for _ in range(3):
            yield b" " * 600
            await asyncio.sleep(0.01)

    proxy = await start_proxy(max_body_bytes=1000)
    for data in (b" " * 1001, pieces()):
        reply = await proxy.post(path, data=data)
        assert (reply.status, (await reply.json())["error"]["code"]) == (413, "request_too_large")


async def test_an_event_past_the_limit_fails_the_reply(start_proxy, backend):
    proxy = await start_proxy(max_event_bytes=1000)
    backend.replies(Stream([chunk({"content": "a"}), b"data: " + b"x" * 2000, forever()]))
    response = final_response(events_in(await (await proxy.respond(stream=True)).read()))
    assert "1000 bytes" in response["error"]["message"]


async def test_past_the_limit_of_requests_nothing_queues(start_proxy, backend):
    proxy, release = await start_proxy(max_requests=1), asyncio.Event()
    backend.replies(Stream([chunk({"content": "a"}), release, chunk(finish="stop"), DONE]))
    first = await proxy.chat(stream=True)
    refused = await proxy.chat()
    assert (refused.status, refused.headers["Retry-After"], (await proxy.get("/healthz")).status) == (
        503,
        "1",
        200,
    )
    release.set()
    await first.read()
    assert (await proxy.chat()).status == 200


async def test_heartbeats_then_the_idle_timeout(start_proxy, backend):
    proxy = await start_proxy(heartbeat=0.02, idle_timeout=0.3)
    backend.replies(Stream([forever()]))
    chat, responses, whole = await asyncio.gather(
        proxy.chat(stream=True), proxy.respond(stream=True), proxy.chat()
    )
    raw, events = await chat.read(), events_in(await responses.read())
    assert raw.startswith(b": keep-alive\n\n") and "sent nothing" in events_in(raw)[0]["error"]["message"]
    assert final_response(events)["status"] == "failed" and events[2]["type"] == "response.in_progress"
    assert whole.status == 504


async def test_a_client_that_never_reads_is_dropped(start_proxy, backend):
    proxy = await start_proxy(client_timeout=0.1)
    backend.replies(Stream([chunk({"content": "x" * 50_000})] * 2000))
    reply = await proxy.chat(stream=True)
    await asyncio.wait_for(backend.hung_up.wait(), 10)
    assert reply.status == 200


async def test_the_drain_lets_requests_finish_and_fails_those_that_do_not(proxy, backend):
    release, drain = asyncio.Event(), proxy.gateway.drain
    backend.replies(
        *(Stream([chunk({"content": "a"}), gate, chunk(finish="stop")]) for gate in (release, forever()))
    )
    quick, slow = await proxy.respond(stream=True), await proxy.respond(stream=True)
    release.set()
    draining = asyncio.ensure_future(drain.run(0.3))
    assert [(await proxy.get("/readyz")).status, (await proxy.chat()).status] == [503, 503]
    endings = [final_response(events_in(await reply.read()))["status"] for reply in (quick, slow)]
    await draining
    assert (endings, drain.in_flight) == (["completed", "failed"], 0)


async def test_thinkgates_own_key_is_checked_and_never_forwarded(start_proxy, backend):
    proxy = await start_proxy(api_key=["one", "two"])
    statuses = [(await proxy.chat({"Authorization": f"Bearer {key}"})).status for key in ("", "é", "two")]
    assert statuses == [401, 401, 200] and "Authorization" not in backend.requests[0][0].headers
    assert (await proxy.chat({"X-Api-Key": "one", "Api-Key": "one"})).status == 200
    assert "one" not in backend.requests[1][0].headers.values()
    assert [(await proxy.get(path)).status for path in ("/healthz", "/readyz", "/metrics", "/v1/models")] == [
        200,
        200,
        401,
        401,
    ]


async def test_cors(start_proxy, backend):
    proxy = await start_proxy(cors_origins=["https://app.example"], api_key=["k"])
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    allowed = await proxy.options(CHAT, headers={"Origin": "https://app.example", **asking})
    assert (allowed.status, allowed.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
    for origin, expected in (("https://app.example", "https://app.example"), ("https://other.example", None)):
        reply = await proxy.chat({"Origin": origin, "Authorization": "Bearer k"}, stream=True)
        assert reply.headers.get("Access-Control-Allow-Origin") == expected


async def test_the_nesting_limit_is_exact(start_proxy):
    proxy = await start_proxy(max_nesting=4)
    assert [(await proxy.chat(x=value)).status for value in ([[[]]], [[[[]]]])] == [200, 400]


async def test_a_locked_store_does_not_cost_a_stream_its_ending(start_proxy, backend, tmp_path):
    proxy = await start_proxy(store=f"sqlite:///{tmp_path}/r.db")
    backend.replies(Stream([chunk({"content": "a"}), forever()]))
    reply = await proxy.respond(stream=True)
    with contextlib.closing(sqlite3.connect(tmp_path / "r.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        await proxy.gateway.drain.run(0)
        assert proxy.gateway.drain.in_flight == 0
    response = final_response(events_in(await reply.read()))
    assert (response["status"], response["store"]) == ("failed", False)


async def test_a_slow_tokenizer_does_not_cost_a_stream_its_ending(start_proxy, backend):
    proxy = await start_proxy(dialect="trtllm")
    backend.replies(Stream(stream_of([{"reasoning": "a"}])), Stream([forever()]))
    reply = await proxy.respond(stream=True)
    await proxy.gateway.drain.run(0.1)
    assert proxy.gateway.drain.in_flight == 0
    assert final_response(events_in(await reply.read()))["thinkgate"]["reasoning_tokens_source"] == "estimate"
