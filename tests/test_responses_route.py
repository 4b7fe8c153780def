"""Responses, from socket to socket: translated, and relayed to a backend's own."""

import json

import openai
import pytest
from aiohttp import web

from tests.support.backend import Stream
from tests.support.wire import RESPONSES, TOOL, call, events_in, sse, stream_of, tokens


async def test_the_strict_openai_client_accepts_every_shape(start_proxy, backend, tmp_path):
    proxy = await start_proxy(store=f"sqlite:///{tmp_path}/r.db")
    backend.replies(
        Stream(stream_of([*tokens("reasoning", 2), {"content": "x"}, call(0, "c", "f")], "tool_calls"))
    )
    options = {"base_url": str(proxy.make_url("/v1")), "api_key": "k", "_strict_response_validation": True}
    async with openai.AsyncOpenAI(**options) as client:
        async with client.responses.stream(model="m", input="hi", tools=[TOOL]) as stream:
            final = await stream.get_final_response()
        stored = await client.responses.retrieve(final.id)
        items = await client.responses.input_items.list(final.id)
    assert [item.type for item in final.output] == ["reasoning", "message", "function_call"]
    assert (stored.output_text, items.data[0].content[0].text) == ("x", "hi")


async def test_a_websocket_upgrade_gets_426_where_the_socket_is_off(start_proxy):
    proxy = await start_proxy(websocket=False)
    reply = await proxy.get(RESPONSES, headers={"Connection": "Upgrade", "Upgrade": "websocket"})
    assert reply.status == 426


@pytest.mark.parametrize(
    "fields", [{"previous_response_id": "resp_1"}, {"input": [{"type": "item_reference", "id": "msg_1"}]}]
)
async def test_with_no_store_a_reference_is_a_clear_400(proxy, fields):
    reply = await proxy.respond(**fields)
    assert reply.status == 400 and "stores nothing" in (await reply.json())["error"]["message"]


CREATED = sse({"type": "response.created", "sequence_number": 0, "response": {"id": "resp_theirs"}})
FINAL = {"id": "resp_theirs", "status": "completed", "usage": {"input_tokens": 3, "output_tokens": 41}}


async def test_a_relayed_response_has_its_budget_respelt_and_is_logged(start_proxy, backend, capsys):
    proxy = await start_proxy(responses="relay", dialect="dynamo")
    frames = [CREATED, sse({"type": "response.completed", "sequence_number": 1, "response": FINAL})]
    backend.replies(Stream(frames))
    reply = await proxy.respond(stream=True, background=True, reasoning={"effort": "low", "max_tokens": 5})
    assert await reply.read() == b"".join(frames)
    assert backend.requests[0][0].path == RESPONSES
    assert (backend.seen[0]["nvext"], backend.seen[0]["reasoning"]) == (
        {"max_thinking_tokens": 5},
        {"effort": "low"},
    )
    backend.replies(FINAL)
    assert await (await proxy.respond()).json() == FINAL
    proxy.gateway.reporter.flush()
    assert capsys.readouterr().err.count('"upstream_id":"resp_theirs","usage":{"input":3,"output":41}') == 2


async def test_a_relayed_stream_that_stops_short_fails(start_proxy, backend):
    proxy = await start_proxy(responses="relay")
    backend.replies(Stream([CREATED]))
    last = events_in(await (await proxy.respond(stream=True)).read())[-1]
    assert (last["type"], last["sequence_number"], last["response"]["id"]) == (
        "response.failed",
        1,
        "resp_theirs",
    )


async def test_a_backends_own_stored_response_is_fetched_from_it(start_proxy, backend):
    proxy = await start_proxy(responses="relay")
    backend.replies(web.json_response(FINAL))
    assert await (await proxy.get(f"{RESPONSES}/resp_theirs")).json() == FINAL


@pytest.mark.parametrize("stream", [False, True])
async def test_a_relayed_response_is_sent_again_without_a_refused_field(start_proxy, backend, stream):
    proxy = await start_proxy(responses="relay")
    backend.replies(web.json_response({"message": "no thinking_token_budget"}, status=400), FINAL)
    raw = await (await proxy.respond(stream=stream, thinking_budget=4)).read()
    assert (events_in(raw)[-1]["response"] if stream else json.loads(raw)) == FINAL
    assert ["thinking_token_budget" in body for body in backend.seen] == [True, False]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "reply, status",
    [
        (lambda: web.Response(text="<h1>Log in</h1>", content_type="text/html"), 502),
        (lambda: {"error": {"message": "slow down", "code": 429}}, 429),
        (lambda: Stream([sse({"type": "error", "code": "rate_limit_exceeded", "message": "no"})]), 429),
    ],
)
async def test_a_relayed_reply_that_is_no_response_is_an_http_error(
    start_proxy, backend, stream, reply, status
):
    backend.replies(reply())
    assert (await (await start_proxy(responses="relay")).respond(stream=stream)).status == status
