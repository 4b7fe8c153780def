import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.protocols.responses.tools import flat_name
from tests.support.pure import respond
from tests.support.wire import (
    TOOL,
    call,
    chunk,
    final_response,
    output_text,
    sse,
    stream_of,
    usage,
    usage_chunk,
)


def calls_of(deltas, finish="tool_calls", **fields):
    response = final_response(respond(stream_of(deltas, finish), **fields).events)
    return [
        (item["name"], item["arguments"], item["status"]) for item in response["output"] if "call_id" in item
    ]


def test_the_events_of_a_reply():
    reply = respond(
        stream_of([{"reasoning": "r"}, {"content": "\n\n"}, {"content": "t"}, call(0, "c", "f", "")])
    )
    assert " ".join(event["type"].removeprefix("response.") for event in reply.events) == (
        "created in_progress "
        "output_item.added reasoning_summary_part.added reasoning_summary_text.delta "
        "reasoning_summary_text.done reasoning_summary_part.done output_item.done "
        "output_item.added content_part.added output_text.delta "
        "output_text.done content_part.done output_item.done "
        "output_item.added function_call_arguments.delta function_call_arguments.done output_item.done "
        "completed"
    )
    thought, _, called = final_response(reply.events)["output"]
    assert (thought["summary"][0]["text"], thought["content"][0]["text"], called["arguments"]) == (
        "r",
        "r",
        "{}",
    )


@pytest.mark.parametrize(
    "deltas",
    [
        [
            call(1, "a", "f", '{"n":'),
            call(2, "b", "g", '{"n":'),
            call(1, arguments="1}"),
            call(2, arguments="2}"),
        ],
        [
            call(0, "a", "f", '{"n":'),
            call(0, arguments="1}"),
            call(0, "b", "g"),
            call(0, arguments='{"n":2}'),
        ],
        [call(None, "a", "f"), call(arguments='{"n":1}'), call(None, "b", "g", '{"n":2}')],
        [call(0, "same", "f", '{"n":1}'), call(1, "same", "g", '{"n":2}')],
        [
            call(0, "c", "f", '{"n":'),
            call(1, "c", "g", '{"n":'),
            call(0, "c", None, "1}"),
            call(1, "c", None, "2}"),
        ],
        [call(name="f", arguments='{"n":1}'), call(name="g", arguments='{"n":2}')],
        [call(0, "a", "f", '{"n":'), call(0, "a", "f", "1}"), call(1, "b", "g", {"n": 2})],
        [call(0, "a", "f", '{"n":'), call(1, "a", None, "1}"), call(2, "b"), call(2, None, "g", '{"n":2}')],
    ],
    ids=[
        "interleaved",
        "index-reused",
        "no-index",
        "id-repeated",
        "id-repeated-interleaved",
        "neither",
        "name-repeated",
        "index-drifts",
    ],
)
def test_quirks_of_index_and_id(deltas):
    assert calls_of(deltas) == [("f", '{"n":1}', "completed"), ("g", '{"n":2}', "completed")]
    assert len({item["call_id"] for item in respond(stream_of(deltas)).body["output"]}) == 2


@pytest.mark.parametrize(
    "finish, arguments, statuses",
    [
        ("length", ("{}", "{}"), ["completed", "incomplete"]),
        ("abort", ("{}", "{}"), ["completed", "incomplete"]),
        ("length", ("{", "{}"), ["incomplete", "incomplete"]),
        ("content_filter", ("{", "{}"), ["incomplete", "completed"]),
        ("tool_calls", ("{", "{"), ["completed", "completed"]),
    ],
)
def test_which_calls_are_cut_off(finish, arguments, statuses):
    deltas = [call(index, f"c{index}", "f", text) for index, text in enumerate(arguments)]
    assert [status for *_, status in calls_of(deltas, finish)] == statuses


def test_each_kind_of_tool_comes_back_as_itself():
    tools = [
        {"type": "namespace", "name": "kb", "tools": [TOOL]},
        {"type": "custom", "name": "patch"},
        {"type": "tool_search", "execution": "client"},
    ]
    deltas = [
        call(0, "a", flat_name("kb", "f"), "{}"),
        call(1, "b", "patch", '{"input": "P\\n"}'),
        call(2, "c", "tool_search", '{"q": 1}'),
    ]
    function, custom, search = final_response(respond(stream_of(deltas), tools=tools).events)["output"]
    assert (function["type"], function["namespace"], function["name"]) == ("function_call", "kb", "f")
    assert (custom["type"], custom["input"]) == ("custom_tool_call", "P\n")
    assert (search["type"], search["arguments"], search["execution"]) == (
        "tool_search_call",
        {"q": 1},
        "client",
    )


def test_a_refusal_is_a_part_of_its_own():
    response = final_response(
        respond(stream_of([{"content": "a"}, {"refusal": "n"}, {"refusal": "o"}])).events
    )
    assert response["output"][0]["content"][1] == {"type": "refusal", "refusal": "no"}


def test_logprobs_are_valid_json_even_at_minus_infinity():
    entry = {
        "token": "x",
        "logprob": -0.5,
        "bytes": [120],
        "top_logprobs": [{"token": "y", "logprob": float("-inf")}],
    }
    frames = [
        sse(
            {
                "choices": [
                    {"delta": {"content": "x"}, "logprobs": {"content": [entry]}, "finish_reason": "stop"}
                ]
            }
        )
    ]
    reply = respond(frames, top_logprobs=1)
    (logprob,) = reply.body["output"][0]["content"][0]["logprobs"]
    assert (logprob["logprob"], logprob["top_logprobs"][0]["logprob"]) == (-0.5, -9999.0)
    assert b"Infinity" not in reply.raw and reply.body["usage"] is None


def test_usage_has_integer_details_and_keeps_the_others():
    counts = usage(7, 3, prompt_tokens_details=None, completion_tokens_details={"audio_tokens": 1})
    assert respond(stream_of([{"content": "x"}], counts=counts)).body["usage"] == {
        "input_tokens": 7,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": 3,
        "output_tokens_details": {"audio_tokens": 1, "reasoning_tokens": 0},
        "total_tokens": 10,
    }


TEXTS = st.sampled_from(["", " ", "\n\n", "a", "é🌍", "<think>", "</think>", "<", "\ud83d"])
CALLS = st.builds(
    call,
    st.sampled_from([None, 0, 1]),
    st.sampled_from([None, "a", "b"]),
    st.sampled_from([None, "f", "g"]),
    st.sampled_from(["", " ", "{", '"a":1', "}", "{}"]),
)
DELTAS = st.one_of(CALLS, st.dictionaries(st.sampled_from(["content", "reasoning", "refusal"]), TEXTS))
ENDINGS = st.sampled_from(
    [
        *(
            [chunk(finish=reason), usage_chunk(usage(3, 9))]
            for reason in ("stop", "tool_calls", "length", "content_filter", "abort")
        ),
        [],
        [sse({"error": {"message": "boom"}})],
        [b"data: {\n\n"],
    ]
)


def final_text(item):
    if item["type"] == "function_call":
        return item["arguments"]
    return "".join(part.get("text", part.get("refusal")) for part in item["content"])


@given(st.lists(DELTAS, max_size=12), ENDINGS)
def test_any_deltas_and_any_ending_make_a_sound_stream(deltas, ending):
    frames = [*map(chunk, deltas), *ending]
    streamed, folded = respond(frames), respond(frames, stream=False)
    events = streamed.events
    response = final_response(events)
    closed = {event["item"]["id"] for event in events if event["type"] == "response.output_item.done"}
    for item in response["output"]:
        assert "".join(
            e["delta"] for e in events if "delta" in e and e["item_id"] == item["id"]
        ) == final_text(item)
        assert (item["id"] not in closed) == (
            item["type"] == "function_call" and item["status"] == "incomplete"
        )

    def comparable(body):  # a call that has no id gets a random one
        return json.dumps(body | {"output": [item | {"call_id": None} for item in body["output"]]})

    assert comparable(folded.body) == comparable(response)


@given(st.lists(st.sampled_from(["a", " ", "\n", "<", "<t"]), max_size=6), ENDINGS)
def test_text_is_kept_however_the_reply_ends(pieces, ending):
    reply = respond([*(chunk({"content": piece}) for piece in pieces), *ending])
    assert output_text(reply.body) == "".join(pieces)
