"""Compaction, from the client's request to the backend's and back."""

import json

import pytest
from aiohttp import web

from tests.support.backend import Stream, forever
from tests.support.socket_client import connect
from tests.support.wire import RESPONSES, TOOL, call, chunk, events_in, final_response, stream_of, usage

COMPACT = f"{RESPONSES}/compact"
TRIGGER = {"type": "compaction_trigger"}
PAST = [{"role": "user", "content": "Question."}, {"role": "assistant", "content": "Answer."}]
LONG = [
    {"role": role, "content": f"<{n}> " + "sea " * 500} for n in range(8) for role in ("user", "assistant")
]
MANAGED = {"context_management": [{"type": "compaction", "compact_threshold": 1000}]}


def summarises(_):
    deltas = [{"reasoning": "hm"}, *({"content": piece} for piece in ("SUM", "MA", "R", "Y"))]
    return Stream(stream_of(deltas, counts=usage(70, 9, 1)))


def overflows(_):
    return web.json_response({"message": "This model's maximum context length is 9 tokens."}, status=400)


def runs_out(_):
    return Stream(stream_of([{"content": "SUM"}], "length", usage(100, 1)))


def text_of(body):
    return json.dumps(body["messages"])


@pytest.fixture(autouse=True)
def _summarising_backend(backend):
    backend.script = summarises


async def test_the_summary_obeys_the_maximum_and_none_of_the_requests_own_limits(start_proxy, backend):
    proxy = await start_proxy(max_budget=100, aliases={"q": {"model": "m"}})
    extra = {"type": "additional_tools", "tools": [TOOL]}
    own = {"max_output_tokens": 5, "thinking_token_budget": 1, "text": {"format": {"type": "json_object"}}}
    reply = await proxy.respond(model="q", input=[extra, *PAST, TRIGGER], stream=True, stop=["M"], **own)
    response = final_response(events_in(await reply.read()))
    assert (response["model"], [item["type"] for item in response["output"]]) == ("q", ["compaction"])
    [sent] = backend.seen
    assert (sent["model"], sent["thinking_token_budget"]) == ("m", 100)
    assert not {"tools", "max_tokens", "response_format", "stop"} & set(sent)


@pytest.mark.parametrize("store", [True, False])
async def test_continuing_a_trigger_keeps_only_messages_to_the_model_and_tools(
    start_proxy, backend, tmp_path, store
):
    client = await connect(await start_proxy(store=f"sqlite:///{tmp_path}/r.db"))
    found = {"type": "tool_search_output", "tools": [TOOL]}
    previous = None
    for items in ([{"role": "developer", "content": "Rule."}, found, *PAST], [TRIGGER], [TRIGGER], "Next."):
        previous = (await client.turn(input=items, previous_response_id=previous, store=store))["id"]
    system, user = backend.seen[-1]["messages"]
    assert (system["content"], user["content"].count("SUMMARY")) == ("Rule.", 1)
    assert user["content"].startswith("Question.") and user["content"].endswith("SUMMARY\n\nNext.")
    assert [tool["function"]["name"] for tool in backend.seen[-1]["tools"]] == [TOOL["name"]]


@pytest.mark.parametrize("lacks_room, wasted", [(overflows, 0), (runs_out, 101)])
async def test_a_history_that_leaves_no_room_is_shrunk_and_every_try_is_counted(
    proxy, backend, lacks_room, wasted
):
    backend.script = lambda body: (lacks_room if "<0>" in text_of(body) else summarises)(body)
    reply = await (await proxy.post(COMPACT, json={"model": "m", "input": LONG})).json()
    assert (len(backend.seen), reply["usage"]["total_tokens"]) == (2, 79 + wasted)
    assert [item["type"] for item in reply["output"]] == ["message"] * 8 + ["compaction"]


@pytest.mark.parametrize(
    "script, status",
    [
        (overflows, 400),
        (runs_out, 502),
        (lambda _: Stream([chunk({"content": "SUM"})]), 502),
        (lambda _: Stream(stream_of([{"reasoning": "hm"}, {"content": "\n"}])), 502),
        (lambda _: Stream(stream_of([{"content": "Let me look."}, call(0, "c", "f")], "tool_calls")), 502),
    ],
)
async def test_a_bad_summary_is_an_error_in_every_form(proxy, backend, script, status):
    backend.script = script
    assert (await proxy.post(COMPACT, json={"model": "m", "input": PAST})).status == status
    assert (await proxy.respond(input=[*PAST, TRIGGER], stream=True)).status == status
    assert (await proxy.respond(input=LONG, **MANAGED)).status == status


async def test_nothing_to_compact_or_a_bad_budget_costs_no_call(proxy, backend):
    assert (await proxy.respond(input=[TRIGGER])).status == 400
    assert (await proxy.respond(input=LONG, thinking_token_budget=-5, **MANAGED)).status == 400
    assert not backend.seen


async def test_a_slow_summary_has_heartbeats_and_an_interrupt_leaves_no_item(start_proxy, backend):
    backend.script = lambda _: Stream([chunk({"content": "SUM"}), forever()])
    client = await connect(await start_proxy(heartbeat=0.02))
    await client.send(input=[*PAST, TRIGGER])
    [created] = await client.read(until=["response.created"])
    await client.ws.send_json({"type": "response.interrupt", "response_id": created["response"]["id"]})
    response = (await client.read())[-1]["response"]
    assert (response["status"], response["output"]) == ("incomplete", [])


async def test_past_the_threshold_the_last_message_travels_whole_and_both_calls_count(proxy, backend):
    image = {"type": "input_image", "image_url": "data:image/png;base64,AA=="}
    last = {"role": "user", "content": [{"type": "input_text", "text": "What is this?"}, image]}
    response = await (await proxy.respond(input=[*LONG, last], **MANAGED)).json()
    assert [item["type"] for item in response["output"]] == ["compaction", "reasoning", "message"]
    counts = response["usage"]
    assert (counts["total_tokens"], counts["output_tokens_details"]["reasoning_tokens"]) == (158, 2)
    answered = backend.seen[1]["messages"]
    assert "sea" not in text_of(backend.seen[1]) and answered[0]["content"][-1]["type"] == "image_url"

    more = {"role": "assistant", "content": "sky " * 2000}
    await proxy.respond(input=[*LONG, last, *response["output"], more], **MANAGED)
    assert "sea" not in text_of(backend.seen[2]) and backend.seen[3]["messages"] == answered


async def test_an_upstream_that_relays_by_default_is_not_sent_thinkgates_item(start_proxy, backend):
    item = (await (await (await start_proxy()).respond(input=[*PAST, TRIGGER])).json())["output"][0]
    proxy = await start_proxy(dialect="openai")
    await proxy.post(COMPACT, json={"model": "m", "input": PAST})
    await proxy.respond(input=[item])
    assert [request.path for request, _ in backend.requests[1:]] == [COMPACT, "/v1/chat/completions"]
