import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.errors import ApiError
from proxy.core.events import Ending, Outcome
from proxy.protocols.messages.writer import PLAIN_SIGNATURE, MessageWriter
from tests.support.messages import (
    DELTAS,
    ENDINGS,
    TOKEN_RUNS,
    message_request,
    without_random_ids,
    write_runs,
)
from tests.support.pure import drive, plan, respond
from tests.support.wire import HI, call, chunk, completion, events_in, sse, stream_of, usage

both = pytest.mark.parametrize("stream", [True, False])
COMPLETED = Outcome(Ending("completed"))
FILLED = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


def new_writer(**fields):
    return MessageWriter(message_request(**{"stream": True, **fields})[0])


def written(reply, stream=True, **fields):
    """The bytes that a client gets for one reply of the backend."""
    read, translation = message_request(stream=stream, **fields)
    writer = MessageWriter(read)
    transcript = drive(plan("vllm", **translation.chat), writer, [reply])
    return transcript.raw + writer.finish(transcript.outcome)


def assembled(raw):
    """What a client makes of a stream, once the stream is known to keep the rules."""
    start, *events = events_in(raw)
    names = [
        line.removeprefix(b"event: ").decode() for line in raw.splitlines() if line.startswith(b"event:")
    ]
    assert names == [event["type"] for event in (start, *events)] and b"[DONE]" not in raw
    message = start["message"]
    assert (start["type"], message["content"], message["usage"]["input_tokens"]) == ("message_start", [], 0)
    while events[0]["type"] == "content_block_start":
        length = [event["type"] for event in events].index("content_block_stop") + 1
        (opening, *deltas, closing), events = events[:length], events[length:]
        assert {event["index"] for event in (opening, *deltas, closing)} == {len(message["content"])}
        block = opening["content_block"]
        if block["type"] == "tool_use":
            (only,) = deltas
            block["input"] = json.loads(only["delta"]["partial_json"])
        else:
            for delta in (event["delta"] for event in deltas):
                block[FILLED[delta["type"]]] += delta[FILLED[delta["type"]]]
        message["content"].append(block)
    if [event["type"] for event in events] == ["error"]:
        return message | {"error": events[0]["error"]}
    end, stop = events
    assert (end["type"], stop["type"]) == ("message_delta", "message_stop")
    return message | end["delta"] | {"usage": end["usage"], "thinkgate": end["thinkgate"]}


def answer(reply, stream=True, **fields):
    raw = written(reply, stream, **fields)
    return assembled(raw) if stream else json.loads(raw)


def blocks(message):
    return [(block["type"], block.get(block["type"], block.get("input"))) for block in message["content"]]


@both
def test_blocks_usage_and_the_ending(stream):
    deltas = [
        {"reasoning": "r"},
        {"content": "\n"},
        {"content": "a"},
        call(0, "c", "f", ""),
        {"content": "b"},
    ]
    counts = usage(100, 9, 3, prompt_tokens_details={"cached_tokens": 90})
    message = answer(stream_of(deltas, "stop", counts), stream, model="mine")
    thought, text, used = message["content"]
    assert thought == {"type": "thinking", "thinking": "r", "signature": PLAIN_SIGNATURE}
    assert text == {"type": "text", "text": "\nab", "citations": None}
    assert used.pop("id").startswith("toolu_") and message["id"].startswith("msg_")
    assert used == {"type": "tool_use", "name": "f", "input": {}, "caller": {"type": "direct"}}
    assert (message["model"], message["stop_reason"]) == ("mine", "tool_use")
    assert message["thinkgate"]["upstream_id"] == "cmpl-1"
    assert {name: count for name, count in message["usage"].items() if count is not None} == {
        "input_tokens": 10,
        "cache_read_input_tokens": 90,
        "cache_creation_input_tokens": 0,
        "output_tokens": 9,
        "output_tokens_details": {"thinking_tokens": 3},
    }


def test_the_input_adds_up_to_the_prompt_even_if_the_cache_claims_more():
    used = answer(stream_of([], counts=usage(5, 1, prompt_tokens_details={"cached_tokens": 8})))["usage"]
    assert (used["input_tokens"], used["cache_read_input_tokens"]) == (0, 5)


@pytest.mark.parametrize(
    "choice, expected",
    [
        ({"finish_reason": "tool_calls"}, ("end_turn", None)),
        ({"finish_reason": "length"}, ("max_tokens", None)),
        ({"finish_reason": "content_filter"}, ("refusal", None)),
        ({"finish_reason": "stop", "stop_reason": "END"}, ("stop_sequence", "END")),
        ({"finish_reason": "stop", "matched_stop": "END"}, ("stop_sequence", "END")),
        ({"finish_reason": "stop", "stop_reason": 151645}, ("end_turn", None)),
        ({"finish_reason": "stop", "stop_reason": "end_turn"}, ("end_turn", None)),
    ],
)
def test_stop_reasons(choice, expected):
    message = answer([sse({"choices": [{"delta": {"content": " "}, **choice}]})], stop_sequences=["END"])
    assert (message["stop_reason"], message["stop_sequence"]) == expected
    assert message["content"] == [] and message["usage"]["output_tokens"] == 0


@both
def test_a_cap_of_0_gets_no_content(stream):
    message = answer(stream_of([{"content": "a"}, {"content": "b"}]), stream, max_tokens=0)
    assert (message["content"], message["stop_reason"]) == ([], "max_tokens")


@both
def test_a_cut_off_call_is_not_sent_even_if_it_parses(stream):
    message = answer(
        stream_of([call(0, "a", "f", '{"n":1}'), call(1, "b", "f", '{"n":2}')], "length"), stream
    )
    assert (blocks(message), message["stop_reason"]) == ([("tool_use", {"n": 1})], "max_tokens")


@both
@pytest.mark.parametrize("arguments", ["{n: 1}", "[1]", '{"n": NaN}', "[" * 5000], ids=range(4))
def test_arguments_that_are_no_json_object_are_wrapped(stream, arguments):
    message = answer(stream_of([call(0, "a", "f", arguments)]), stream)
    assert blocks(message) == [("tool_use", {"invalid_json": arguments})]


@both
def test_arguments_arrive_exactly(stream):
    message = answer(stream_of([call(0, "a", "f", f'{{"n": {10**30 + 1}, "s": "\ud83d"}}')]), stream)
    assert blocks(message) == [("tool_use", {"n": 10**30 + 1, "s": "\ud83d"})]


def test_a_failure_closes_the_block_and_sends_no_call():
    calls = [chunk(call(index, f"c{index}", "f", "{}")) for index in range(2)]
    frames = [chunk({"reasoning": "r"}), *calls, sse({"error": {"message": "busy", "code": 503}})]
    message = answer(frames)
    assert blocks(message) == [("thinking", "r")]
    assert message["error"] == {"type": "overloaded_error", "message": "busy"}
    with pytest.raises(ApiError, match="busy"):
        answer(frames, stream=False)


def test_a_heartbeat_is_a_ping_and_never_comes_before_the_start():
    writer = new_writer()
    kinds = [[event["type"] for event in events_in(writer.heartbeat())] for _ in range(2)]
    assert kinds == [["message_start", "ping"], ["ping"]]


def test_no_event_holds_a_character_that_some_clients_take_for_a_line_break():
    writer = new_writer()
    out, _ = write_runs(writer, [("text", ["a\u2028", "\u2029", "\x85"])], shortcuts=True)
    raw = b"".join(out) + writer.finish(COMPLETED)
    assert raw.isascii() and blocks(assembled(raw)) == [("text", "a\u2028\u2029\x85")]


@pytest.mark.parametrize("before", [{}, {"reasoning": "r"}, {"reasoning": "r", "content": "t"}])
def test_what_the_backend_needs_back_survives_a_tool_loop(before):
    details = [{"type": "reasoning.encrypted", "data": "x"}]
    signed = call(0, "c", "f", "{}")["tool_calls"][0] | {"extra_content": {"signature": "s"}}
    whole = json.dumps(completion({**before, "reasoning_details": details, "tool_calls": [signed]})).encode()
    content = answer(whole)["content"]
    result = {"type": "tool_result", "tool_use_id": content[-1]["id"]}
    messages = [HI, {"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
    turn = message_request(messages=messages)[1].chat["messages"][1]
    assert turn["reasoning_details"] == details and turn["tool_calls"][0]["extra_content"] == {
        "signature": "s"
    }
    assert (turn.get("reasoning"), turn["content"]) == (before.get("reasoning"), before.get("content", ""))


def test_late_state_adds_no_block_after_a_final_answer():
    late = {"reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}]}
    assert blocks(answer(stream_of([{"content": "t"}, late]))) == [("text", "t")]


@given(st.lists(DELTAS, max_size=12), ENDINGS)
def test_any_deltas_and_any_ending_make_a_sound_reply(deltas, ending):
    frames = [*map(chunk, deltas), *ending]
    message = assembled(without_random_ids(written(frames)))
    names = [block["name"] for block in message["content"] if block["type"] == "tool_use"]
    assert all(block["text"].strip() for block in message["content"] if block["type"] == "text")
    assert all(block["signature"] for block in message["content"] if block["type"] == "thinking")

    response = respond(frames, dialect="vllm").body
    assert ("error" in message) == (response["status"] == "failed")
    if "error" in message:
        assert not names
        with pytest.raises(ApiError):
            written(frames, stream=False)
        return
    whole_calls = [item for item in response["output"] if "call_id" in item and item["status"] == "completed"]
    assert len(names) == len(whole_calls)
    assert (message["stop_reason"] == "tool_use") == bool(names and response["status"] == "completed")
    assert (message["stop_reason"] in ("max_tokens", "refusal")) == (response["status"] == "incomplete")
    assert json.loads(without_random_ids(written(frames, stream=False))) == message


OPTIONS = [{}, {"stream": False}, {"include_reasoning": False}]


@given(TOKEN_RUNS, st.sampled_from([*OPTIONS, {"max_tokens": 0}]))
def test_a_repeater_does_what_write_does(runs, options):
    def output(shortcuts):
        writer = new_writer(**options)
        out, _ = write_runs(writer, runs, shortcuts=shortcuts)
        return [without_random_ids(data) for data in (*out, writer.finish(COMPLETED))]

    assert output(shortcuts=True) == output(shortcuts=False)


@pytest.mark.parametrize("options", OPTIONS)
def test_every_kind_of_token_has_a_repeater(options):
    runs = [("reasoning", "abc"), ("text", "abc"), ((0, "a", "f"), "{"), ((0, "", ""), "abc")]
    assert write_runs(new_writer(**options), runs, shortcuts=True)[1] == 6
