"""Responses over WebSocket, as a client sees them."""

import asyncio
import contextlib
import json

import aiohttp
import pytest
from aiohttp import web

from proxy.config import memory
from proxy.config.settings import Settings
from proxy.server.websocket import socket
from tests.support.backend import Stream, forever, says_ok
from tests.support.socket_client import connect, until
from tests.support.wire import RESPONSES, call, chunk, events_in, output_text, stream_of, tokens


async def upgrade_status(proxy, **options):
    try:
        await connect(proxy, **options)
    except aiohttp.WSServerHandshakeError as refusal:
        return refusal.status
    return 101


def stalls(_):
    return Stream([chunk({"content": "so far"}), forever()])


def said(body):
    return [message["content"] for message in body["messages"]]


NOT_FOUND = (400, "previous_response_not_found")


async def test_a_turn_is_the_http_stream_with_the_upgrades_headers(proxy, backend):
    deltas = [*tokens("reasoning", 3), {"content": "é" * 40_000}, *tokens("content", 3), call(0, "c", "f")]
    backend.script = lambda _: Stream(stream_of(deltas, "tool_calls"))
    over_http = events_in(await (await proxy.respond(stream=True)).read())
    client = await connect(proxy, headers={"X-Team": "a"}, compress=15)
    await client.send(stream=False, stream_id="lane", generate=True)
    events = await client.read()
    assert [(e["type"], e.get("delta")) for e in events] == [(e["type"], e.get("delta")) for e in over_http]
    assert {event["stream_id"] for event in events} == {"lane"} and backend.seen[0] == backend.seen[1]
    sent = backend.requests[1][0].headers
    assert sent["X-Team"] == "a" and not any("websocket" in name.lower() for name in sent)


async def test_a_lane_keeps_its_order_and_does_not_hold_up_another(proxy, backend):
    release = asyncio.Event()
    backend.script = lambda body: Stream(
        [*([release] if said(body) == ["slow"] else []), *stream_of([{"content": said(body)[0]}])]
    )
    client = await connect(proxy)
    await client.send(input="slow")
    await client.send(input="next")
    assert output_text(await client.turn(input="beside", stream_id="b")) == "beside"
    release.set()
    assert [output_text((await client.read())[-1]["response"]) for _ in range(2)] == ["slow", "next"]


async def test_a_warm_up_calls_no_backend_and_is_no_generation(proxy, backend):
    client = await connect(proxy)
    await client.send(generate=False, input=[])
    created, completed = await client.read()
    assert (created["type"], completed["response"]["usage"]["total_tokens"]) == ("response.created", 0)
    proxy.gateway.reporter.flush()
    assert not backend.seen and "thinkgate_endings_total{" not in await (await proxy.get("/metrics")).text()
    assert output_text(await client.turn(previous_response_id=completed["response"]["id"])) == "ok"


async def test_an_unstored_chain_may_begin_in_the_store_and_never_returns_to_it(
    start_proxy, backend, tmp_path
):
    proxy = await start_proxy(store=f"sqlite:///{tmp_path}/r.db")
    client, other = await connect(proxy), await connect(proxy)
    first = await client.turn(input="1")
    second = await client.turn(input="2", previous_response_id=first["id"], store=False)
    third = await client.turn(input="3", previous_response_id=second["id"], store=True)
    assert said(backend.seen[-1]) == ["1", "ok", "2", "ok", "3"]
    assert [each["store"] for each in (first, second, third)] == [True, False, False]
    assert (await proxy.get(f"{RESPONSES}/{third['id']}")).status == 404
    assert await other.refused(previous_response_id=third["id"]) == NOT_FOUND


@pytest.mark.parametrize("fails_in", ["the request", "the stream"])
async def test_a_failed_continuation_forgets_its_parent_but_not_its_sibling(proxy, backend, fails_in):
    client = await connect(proxy)
    parent = (await client.turn(input="1"))["id"]
    sibling = (await client.turn(input="2", previous_response_id=parent))["id"]
    if fails_in == "the request":
        orphan = {"type": "function_call_output", "call_id": "nobody", "output": ""}
        assert await client.refused(previous_response_id=parent, input=[orphan]) == (400, "invalid_value")
    else:
        backend.replies(Stream([chunk({"content": "a"})]))
        assert (await client.turn(previous_response_id=parent))["status"] == "failed"
    backend.script = says_ok
    assert await client.refused(previous_response_id=parent) == NOT_FOUND
    await client.turn(input="3", previous_response_id=sibling)
    assert said(backend.seen[-1]) == ["1", "ok", "2", "ok", "3"]


async def test_an_interrupt_ends_only_the_response_that_it_names(proxy, backend):
    backend.script = stalls
    client = await connect(proxy)
    await client.send()
    response_id = (await client.read(until=["response.output_text.delta"]))[0]["response"]["id"]
    await client.ws.send_json({"type": "response.interrupt", "response_id": "resp_other"})
    assert (await client.last(type="response.steer"))["status"] == 400 and not backend.hung_up.is_set()
    for _ in range(2):
        await client.ws.send_json({"type": "response.interrupt", "response_id": response_id})
    assert (await client.read())[-1]["response"]["incomplete_details"] == {"reason": "interrupted"}
    await backend.hung_up.wait()
    backend.script = says_ok
    await client.turn(input="instead", previous_response_id=response_id)
    assert said(backend.seen[-1]) == ["hi", "so far", "instead"]


async def test_closing_stops_the_backend_and_frees_everything(proxy, backend, capsys):
    client = await connect(proxy)
    await client.turn()
    backend.script = stalls
    await client.send()
    await client.send()
    await client.read(until=["response.output_text.delta"])
    await client.ws.close()
    await backend.hung_up.wait()
    await until(lambda: (proxy.gateway.memory.total, proxy.gateway.drain.in_flight) == (0, 0))
    proxy.gateway.reporter.flush()
    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    assert [line["http_status"] for line in lines if line["event"] == "request"] == [200, 499]


async def test_errors_leave_the_socket_usable(start_proxy, backend):
    client = await connect(await start_proxy(max_body_bytes=100_000))
    assert await client.refused(input="x" * 300_000) == (413, "request_too_large")
    assert await client.refused(background=True) == (400, "unsupported_parameter")
    assert await client.refused(stream_id=[]) == (400, "invalid_value")
    await client.ws.send_bytes(b"{}")
    assert "binary" in (await client.read())[0]["error"]["message"]
    backend.replies(web.json_response({"message": "slow"}, status=429, headers={"Retry-After": "7"}))
    assert (await client.last())["headers"] == {"retry-after": "7"}
    backend.script = says_ok
    assert output_text(await client.turn()) == "ok"


async def test_a_fault_of_thinkgates_own_is_a_500(proxy, monkeypatch):
    monkeypatch.setattr("proxy.server.routes.responses.responding.translate", None)
    assert await (await connect(proxy)).refused() == (500, "server_error")


async def test_each_turn_meets_the_keys_and_aliases_of_its_moment(start_proxy, backend):
    proxy = await start_proxy(keys={"a": {"key": "sk-a", "max_budget": 9}}, aliases={"q": {"model": "m"}})
    assert await upgrade_status(proxy) == 401
    client = await connect(proxy, headers={"Authorization": "Bearer sk-a"})
    assert (await client.turn(model="q@think-high"))["model"] == "q@think-high"
    assert (backend.seen[0]["model"], backend.seen[0]["thinking_token_budget"]) == ("m", 9)
    await proxy.gateway.reload(Settings(upstream=backend.url, store="none", api_key=["sk-b"]))
    assert await client.refused() == (401, "invalid_api_key")


async def test_a_relaying_upstream_refuses_a_turn_unless_budgets_are_strict(start_proxy):
    assert await (await connect(await start_proxy(responses="relay"))).refused() == (
        400,
        "unsupported_protocol",
    )
    strict = await connect(await start_proxy(responses="relay", strict_budget=True))
    assert output_text(await strict.turn()) == "ok"


async def test_an_upgrade_is_refused_for_its_origin_or_past_the_limit(start_proxy, monkeypatch):
    monkeypatch.setattr(memory, "_SOCKETS", memory._Rule(1, 1))
    proxy = await start_proxy(cors_origins=["https://a.example"])
    assert (await proxy.get(RESPONSES)).headers["Allow"] == "POST"
    assert (
        await proxy.get(RESPONSES, headers={"Connection": "Upgrade", "Upgrade": "websocket"})
    ).status == 400
    assert await upgrade_status(proxy, origin="https://b.example") == 403
    client = await connect(proxy, origin="https://a.example")
    assert await upgrade_status(proxy) == 503
    await client.ws.close()
    assert await upgrade_status(proxy) == 101


async def test_turns_are_limited_by_the_socket_and_by_the_worker(start_proxy, backend, monkeypatch):
    monkeypatch.setattr(socket, "MOST_TURNS", 2)
    backend.script = lambda _: Stream([forever()])
    proxy = await start_proxy(max_requests=1)
    client = await connect(proxy)
    await client.send()
    await client.send()
    assert await client.refused() == (429, "too_many_turns")
    assert (await (await connect(proxy)).refused())[0] == 503


async def test_an_old_socket_refuses_the_next_turn_and_closes(proxy, monkeypatch):
    client = await connect(proxy)
    monkeypatch.setattr(socket, "LONGEST_LIFE_S", 0)
    assert await client.refused() == (400, "websocket_connection_limit_reached")
    assert await client.close_code() == 1001


async def test_a_drain_closes_an_idle_socket_and_ends_a_stalled_turn_truly(proxy, backend):
    backend.script = stalls
    idle, busy = await connect(proxy), await connect(proxy)
    await busy.send()
    await busy.send()
    await busy.read(until=["response.output_text.delta"])
    await proxy.gateway.drain.run(0.01)
    assert await idle.close_code() == 1001
    assert (await busy.read())[-1]["type"] == "response.failed"
    assert (await busy.read())[-1]["status"] == 503
    assert (await busy.close_code(), await upgrade_status(proxy)) == (1001, 503)


async def test_a_socket_forgets_what_was_unused_for_longest(start_proxy):
    client = await connect(await start_proxy(max_body_bytes=100_000))
    first, second = [(await client.turn(input="x" * 40_000))["id"] for _ in range(2)]
    heir = (await client.turn(previous_response_id=first))["id"]
    await client.turn(input="x" * 40_000)
    assert await client.refused(previous_response_id=second) == NOT_FOUND
    assert output_text(await client.turn(previous_response_id=heir)) == "ok"


async def test_unstored_responses_count_as_held_and_give_way_to_a_request(start_proxy):
    proxy = await start_proxy(max_held_bytes=100_000)
    client = await connect(proxy)
    kept = (await client.turn(input="x" * 40_000))["id"]
    assert proxy.gateway.memory.total > 40_000
    assert (await proxy.respond(input="x" * 80_000)).status == 200
    assert await client.refused(previous_response_id=kept) == NOT_FOUND


async def test_a_slow_reader_slows_the_backend_and_is_dropped(start_proxy, backend, capsys):
    piece = chunk({"content": "x" * 50_000})
    backend.script = lambda _: Stream([piece] * 1200)
    proxy = await start_proxy(client_timeout=0.3)
    client = await connect(proxy)
    await client.send()
    await backend.hung_up.wait()
    await until(lambda: not proxy.gateway.drain.in_flight)
    proxy.gateway.reporter.flush()
    assert backend.written < 600 * len(piece) and '"http_status":408' in capsys.readouterr().err
    with contextlib.suppress(ConnectionError):
        await client.ws.close()
