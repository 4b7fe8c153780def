import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.events import Ending, Outcome
from proxy.protocols.framing import Framing
from proxy.protocols.responses.resource import new_response
from proxy.protocols.responses.tools import flat_name
from proxy.protocols.responses.writer import ResponseWriter
from tests.support.messages import DELTAS, ENDINGS, TOKEN_RUNS, token_chunk, without_random_ids, write_runs
from tests.support.pure import RESPONSE_ID, respond, translated
from tests.support.wire import (
    HI,
    TOOL,
    call,
    chunk,
    completion,
    events_in,
    final_response,
    output_text,
    sse,
    stream_of,
    usage,
)

COMPLETED = Outcome(Ending("completed"))


def new_writer(*framing, stream=True, **fields):
    body, read, _, toolbox = translated(stream=stream, **fields)
    return ResponseWriter(new_response(RESPONSE_ID, 1, body, read, False), read, toolbox, *framing)


def whole(message):
    return json.dumps(completion(message)).encode()


def kinds(response):
    return [item["type"] for item in response["output"]]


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


def test_a_call_sent_again_is_announced_once():
    first, other = call(0, "a", "f", '{"n":1}'), call(2, "b", "g", "{}")
    deltas = [first, call(1, "a", "f", '{"n"'), call(1, arguments=":1}"), other]
    assert calls_of(deltas) == [("f", '{"n":1}', "completed"), ("g", "{}", "completed")]


def test_a_whole_reply_has_the_order_of_a_streamed_one():
    deltas = [{"reasoning": "r"}, {"content": "t"}, call(0, "a", "f", ""), call(1, "b", "g", "{}")]
    message = {"tool_calls": [*deltas[2]["tool_calls"], *deltas[3]["tool_calls"]], **deltas[1], **deltas[0]}
    response = respond(whole(message), stream=False).body
    assert response["output"] == respond(stream_of(deltas)).body["output"]
    assert kinds(response) == ["reasoning", "message", "function_call", "function_call"]


def test_a_citation_is_an_annotation_that_counts_from_its_own_part():
    cited = {"url": "https://example.com", "title": "T", "start_index": 3, "end_index": 5}
    note = {"annotations": [{"type": "url_citation", "url_citation": cited}, {"url_citation": {}}, 5]}
    reply = respond(stream_of([{"content": "abc"}, {"reasoning": "r"}, {"content": "de"}, note, note]))
    expected = {"type": "url_citation", **cited, "start_index": 0, "end_index": 2}
    assert final_response(reply.events)["output"][2]["content"][0]["annotations"] == [expected]
    added = [event for event in reply.events if event["type"] == "response.output_text.annotation.added"]
    assert [(e["output_index"], e["annotation_index"], e["annotation"]) for e in added] == [(2, 0, expected)]


def test_no_event_holds_a_character_that_some_clients_take_for_a_line_break():
    writer = new_writer(instructions="\u2028")
    out, repeated = write_runs(writer, [("text", ["a\u2028", "\u2028", "\u2029", "\x85"])], shortcuts=True)
    response = writer.conclude(COMPLETED, 2)
    raw = b"".join(out) + writer.finish(response)
    assert len(raw.decode().splitlines()) == len(raw.splitlines()) and repeated == 3
    assert final_response(events_in(raw)) == response and output_text(response) == "a\u2028\u2028\u2029\x85"


class LengthPrefixed(Framing):
    def wrap(self, name, payload):
        return b"%d %b\n" % (len(payload), payload)


def test_another_framing_gets_every_event():
    writer = new_writer(LengthPrefixed({"stream_id": "100%d"}))
    out, repeated = write_runs(writer, [("text", ["a", "bcd", "e"])], shortcuts=True)
    raw = b"".join(out) + writer.heartbeat() + writer.finish(writer.conclude(COMPLETED, 2))
    frames = [line.split(b" ", 1) for line in raw.splitlines()]
    events = [json.loads(payload) for _, payload in frames]
    assert all(int(length) == len(payload) for length, payload in frames) and repeated == 2
    assert {event["stream_id"] for event in events} == {"100%d"}
    assert output_text(final_response(events)) == "abcde"


OPTIONS = [{}, {"stream": False}, {"include_reasoning": False}, {"tools": [{"type": "custom", "name": "f"}]}]


@given(TOKEN_RUNS, st.sampled_from(OPTIONS))
def test_a_repeater_does_what_write_does(runs, options):
    def written(shortcuts):
        writer = new_writer(**options)
        out, _ = write_runs(writer, runs, shortcuts=shortcuts)
        return [
            without_random_ids(data) for data in (*out, json.dumps(writer.conclude(COMPLETED, 2)).encode())
        ]

    assert written(shortcuts=True) == written(shortcuts=False)


@pytest.mark.parametrize("options", OPTIONS)
def test_every_kind_of_token_has_a_repeater(options):
    runs = [("reasoning", "abc"), ("text", "abc"), ((0, "a", "f"), "{"), ((0, "", ""), "abc")]
    assert write_runs(new_writer(**options), runs, shortcuts=True)[1] == 6


@pytest.mark.parametrize(
    "options, beside",
    [({"top_logprobs": 1}, {}), ({}, {"annotations": [{}]}), ({}, {"reasoning_details": [{"text": "a"}]})],
)
def test_a_token_with_something_beside_it_has_no_repeater(options, beside):
    writer, token = new_writer(**options), token_chunk("text", "a")
    token.deltas[0].message |= beside
    writer.write(token)
    assert writer.repeater(token) is None


# What the backend needs back

CALL = call(0, "c", "f", "{}")
EXTRA = {"google": {"thought_signature": "c2ln"}}
SIGNED_CALL = {"tool_calls": [CALL["tool_calls"][0] | {"extra_content": EXTRA}]}


def sent_back(response, dialect="generic"):
    """The assistant's message on the turn after this response."""
    return translated(dialect, input=[HI, *response["output"], HI])[2].body["messages"][1]


def detail(text=None, index=0, **more):
    return {"type": "reasoning.text", "index": index, **({} if text is None else {"text": text}), **more}


SEALED = {"type": "reasoning.encrypted", "index": 1, "data": "x"}


@pytest.mark.parametrize(
    "fragments, blocks",
    [
        (
            [detail("a", signature="", format="v1"), detail("b", format=None), detail(signature="s")],
            [detail("ab", signature="s", format="v1")],
        ),
        ([detail("a"), SEALED, SEALED, detail("b")], [detail("ab"), SEALED, SEALED]),
        ([detail("a"), detail("b", 1)], None),
        ([detail("a", id="1"), detail("b", id="2")], None),
        ([detail("a", signature="s"), detail("b")], None),
        ([detail("a"), {"type": "reasoning.summary", "index": 0, "summary": "b"}], None),
    ],
    ids=["signed", "interleaved", "other-index", "other-id", "after-a-signature", "other-type"],
)
def test_reasoning_details_come_back_as_whole_blocks(fragments, blocks):
    streamed = respond(stream_of([*({"reasoning_details": [part]} for part in fragments), CALL]))
    assert sent_back(final_response(streamed.events))["reasoning_details"] == (blocks or fragments)


def test_the_blocks_of_a_whole_reply_come_back_unchanged():
    blocks = [detail("a"), detail("b"), detail([{"text": "c"}]), {"type": {}}]
    response = respond(whole({"reasoning_details": blocks, "content": "t"}), stream=False).body
    assert sent_back(response)["reasoning_details"] == blocks


def test_a_signature_that_comes_late_joins_its_block():
    block = {"type": "thinking", "thinking": "r", "signature": ""}
    late = {"thinking_blocks": [block | {"thinking": "", "signature": "s"}]}
    reply = respond(stream_of([{"reasoning": "r", "thinking_blocks": [block]}, {"content": "t"}, late]))
    message = sent_back(final_response(reply.events))
    assert (message["thinking_blocks"], message["content"]) == ([block | {"signature": "s"}], "t")


@pytest.mark.parametrize("thought", [{}, {"reasoning": "r"}])
def test_a_calls_extra_content_comes_back_in_one_item_before_it(thought):
    response = final_response(respond(stream_of([thought, SIGNED_CALL])).events)
    assert response["output"] == respond(whole(thought | SIGNED_CALL), stream=False).body["output"]
    assert kinds(response) == ["reasoning", "function_call"]
    assert sent_back(response)["tool_calls"][0]["extra_content"] == EXTRA


def test_extra_content_that_comes_late_follows_the_id_that_the_client_got():
    deltas = [call(0, None, "f", "{}"), {"tool_calls": [{"index": 0, "extra_content": EXTRA}]}]
    assert sent_back(respond(stream_of(deltas)).body)["tool_calls"][0]["extra_content"] == EXTRA


def test_empty_reasoning_comes_back_only_beside_a_call():
    empty = {"reasoning_content": ""}
    response = respond(stream_of([empty, CALL])).body
    assert sent_back(response)["reasoning_content"] == ""
    assert "reasoning_content" not in sent_back(response, "ollama")
    assert kinds(respond(stream_of([empty, {"content": "t"}])).body) == ["message"]
    assert kinds(respond(stream_of([CALL])).body) == ["function_call"]
    assert "encrypted_content" not in respond(stream_of([{"reasoning_content": "r"}, CALL])).body["output"][0]


def test_hidden_reasoning_is_carried_only_for_a_call():
    thought = {"reasoning": "r", "reasoning_details": [detail("r")]}
    assert kinds(respond(stream_of([thought, {"content": "t"}]), include_reasoning=False).body) == ["message"]
    response = respond(stream_of([thought, {"content": "t"}, CALL]), include_reasoning=False).body
    assert sent_back(response)["reasoning_details"] == [detail("r")]
    assert "reasoning_details" not in sent_back(response, "openai")
