"""The shortcut for repeated frames must change nothing but the cost."""

import dataclasses
import itertools
import json
import re
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.core.fields import read_fields
from proxy.core.frame_shape import FrameShape
from proxy.dialects import wire
from proxy.protocols.chat.fold import ChatFold
from proxy.protocols.chat.request import ChatFields
from proxy.protocols.chat.stream import ChatStream
from proxy.protocols.framing import Framing
from proxy.protocols.messages import request as messages_request
from proxy.protocols.messages.writer import MessageWriter
from proxy.protocols.responses.resource import new_response
from proxy.protocols.responses.writer import ResponseWriter
from tests.support.pure import RESPONSE_ID, chat, count_words, drive, plan, translated, without_shortcut
from tests.support.wire import DONE, HI, call, chunk, events_in, sse, stream_of, tokens, usage, usage_chunk


class OtherFraming(Framing):
    """Like a socket's, it has to wrap each event after the token is in it."""

    def wrap(self, name, payload):
        return b"data: %b\n\n" % payload


def chat_writer(fields, alias=None):
    read = read_fields(ChatFields, {"model": "m", "messages": [HI], **fields})
    writer = ChatStream(read, True, alias) if read.stream else ChatFold(read.hides_reasoning, alias)
    return writer, writer.finish


def responses_writer(fields, *framing):
    body, read, _, toolbox = translated(**fields)
    writer = ResponseWriter(new_response(RESPONSE_ID, 1, body, read, False), read, toolbox, *framing)
    return writer, lambda outcome: writer.finish(done := writer.conclude(outcome, 2)) + sse(done)


def messages_writer(fields):
    writer = MessageWriter(
        messages_request.read_message_request({"model": "m", "messages": [HI], "max_tokens": 9, **fields})
    )
    return (
        writer,
        lambda outcome: b"" if outcome.ending.error and not fields["stream"] else writer.finish(outcome),
    )


USAGE = {"stream_options": {"include_usage": True}}
WRITERS = {
    "chat": lambda fields: chat_writer(fields | USAGE),
    "chat with no usage": chat_writer,
    "chat with an alias": lambda fields: chat_writer(fields | USAGE, "quick"),
    "responses": responses_writer,
    "socket": lambda fields: responses_writer(fields, OtherFraming({"stream_id": "a"})),
    "messages": messages_writer,
}
COUNTS = {
    "ollama": lambda total: {},
    "vllm": lambda total: {"usage": usage(7, total)},
    "llamacpp": lambda total: {
        "timings": {"cache_n": 1, "prompt_n": 6, "predicted_n": total, "ms": total / 3}
    },
    "generic": lambda total: {"usage": usage(7, total)},
}
DELTAS = {
    "reasoning": lambda token: {"reasoning": token},
    "reasoning beside a role": lambda token: {"role": "assistant", "content": "", "reasoning_content": token},
    "content": lambda token: {"content": token},
    "arguments": lambda token: call(0, arguments=token),
    "two fields": lambda token: {"content": token, "refusal": token},
    "a new call": lambda token: call(0, "c", "f", token),
}


def run(writer_name, frames, dialect, fields, policy=None):
    """All that the client and the backend would see."""
    writer, finish = WRITERS[writer_name](fields)
    running = {"stream_options": fields["stream_options"]} if "stream_options" in fields else {}
    planned = plan(dialect, policy, stream=True, **running)
    transcript = drive(
        planned, writer, [frames, frames], count_words, clock=mock.Mock(side_effect=itertools.repeat(1))
    )
    raw = re.sub(rb"(msg|toolu|call)_[0-9A-Za-z]{16,}", b"id", transcript.raw + finish(transcript.outcome))
    outcome = dataclasses.replace(transcript.outcome, ending=transcript.outcome.ending.fields())
    return events_in(raw) if b"data: {" in raw[:200] else raw and json.loads(raw), transcript.sent, outcome


def frames_of(runs, dialect):
    frames, total = [], 0
    for kind, pieces, step in runs:
        for piece in pieces:
            total += step
            body = json.loads(chunk(DELTAS[kind](piece), **COUNTS[dialect](total))[6:])
            frames.append(b"data: %b\n\n" % json.dumps(body, ensure_ascii="\ud83d" in piece).encode())
    return [*frames, chunk(finish="stop"), usage_chunk(usage(7, total + 3)), DONE]


PLAIN = ["a", " b", " word", " two words", "é", "用"]
ODD = ["", " ", '"', "\\", "m", "cmpl-1", "<think>", "</think>", "<", "/think>", "\ud83d", "\u2028", "{}"]
RUNS = st.lists(
    st.tuples(
        st.sampled_from(sorted(DELTAS)),
        st.lists(st.sampled_from(PLAIN * 4 + ODD), min_size=1, max_size=12),
        st.sampled_from([1, 1, 3, 0, 40]),
    ),
    max_size=5,
)
POLICIES = [
    {},
    {"think_opens_in_prompt": True},
    {"max_thinking_seconds": 5},
    {"strict_budget": True, "default_budget": 20},
]


@settings(max_examples=600)
@given(
    RUNS,
    st.sampled_from(sorted(WRITERS)),
    st.sampled_from(sorted(COUNTS)),
    st.fixed_dictionaries({"stream": st.booleans()}, optional={"include_reasoning": st.just(False)}),
    st.sampled_from(POLICIES),
    st.sampled_from([None, 2, 24, 60]),
)
def test_the_reply_is_the_same_with_and_without_it(runs, writer, dialect, fields, policy, budget):
    arguments = (writer, frames_of(runs, dialect), dialect, fields, {"default_budget": budget} | policy)
    with without_shortcut():
        careful = run(*arguments)
    assert run(*arguments) == careful


LONG = [("reasoning", [" word"] * 200, 1), ("content", [" word"] * 200, 1)]
CASES = {
    "plain": (LONG, {}, {}),
    "watched": (LONG, {}, {"default_budget": 5000, "break_loops": True, "max_thinking_seconds": 9}),
    "hidden": (LONG, {"include_reasoning": False}, {}),
    "inline": ([("content", ["<think>", *[" word"] * 400], 1)], {}, {"default_budget": 5000}),
    "arguments": ([("a new call", ["["], 1), ("arguments", ["1,"] * 400, 1)], {}, {}),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("dialect", ["ollama", "vllm"])
@pytest.mark.parametrize("case", CASES)
def test_a_long_stream_parses_only_a_few_frames(writer, dialect, case):
    runs, fields, policy = CASES[case]
    for stream in (False, True):
        arguments = (writer, frames_of(runs, dialect), dialect, fields | {"stream": stream}, policy)
        with mock.patch.object(wire, "loads", wraps=json.loads) as parse:
            quick = run(*arguments)
        with without_shortcut():
            assert parse.call_count < 10 and quick == run(*arguments)


@pytest.mark.parametrize("dialect", COUNTS)
def test_a_cut_lands_on_the_same_token_and_its_second_call_is_quick(dialect):
    thinks, answers = (frames_of([(kind, [" word"] * 900, 1)], dialect) for kind in ("reasoning", "content"))
    with mock.patch.object(wire, "loads", wraps=json.loads) as parse:
        quick = chat(thinks, answers, dialect=dialect, thinking_budget=500)
    with without_shortcut():
        careful = chat(thinks, answers, dialect=dialect, thinking_budget=500)
    assert (quick.events, quick.sent) == (careful.events, careful.sent) and quick.outcome.cut
    assert parse.call_count < 70


def test_a_client_that_asks_for_running_usage_gets_every_count():
    frames = frames_of(LONG, "vllm")[:-2]
    options = {"dialect": "vllm", "stream_options": {"include_usage": True, "continuous_usage_stats": True}}
    with mock.patch.object(wire, "loads", wraps=json.loads) as parse:
        assert chat(frames, **options).raw.startswith(b"".join(frames[:-1]))
    assert parse.call_count < 10


@pytest.mark.parametrize(
    "odd",
    [
        sse({"choices": [{"delta": {"content": "c", "reasoning": "x y"}}]}),
        sse({"choices": [{"delta": {"content": "c"}}], "usage": {"completion_tokens": 3}, "error": "no"}),
        sse({"choices": [{"delta": {"content": "c"}}], "usage": {"completion_tokens": 3}}).replace(
            b" 3", b"\n\n3"
        ),
    ],
)
@pytest.mark.parametrize("has_count", [False, True])
def test_a_frame_that_only_looks_like_a_repeat_is_read_in_full(odd, has_count):
    counts = [{"usage": {"completion_tokens": n}} if has_count else {} for n in (1, 2)]
    frames = [
        *(sse({"choices": [{"delta": {"content": "a"}}], **count}) for count in counts),
        odd,
        chunk(finish="stop"),
    ]
    with without_shortcut():
        careful = run("responses", frames, "vllm", {"stream": True})
    assert run("responses", frames, "vllm", {"stream": True}) == careful


def test_a_read_that_ends_a_frame_is_not_taken_for_a_whole_one():
    first, inner = stream_of(tokens("content", 2))[1:3]
    reply = chat([first, b": a comment that ends in ", inner, chunk(finish="stop")], stream=False)
    assert reply.body["choices"][0]["message"]["content"] == " t0"


def test_a_shape_is_only_made_where_the_token_really_is():
    assert FrameShape.of(chunk({"content": "x"}), ("content",), "x", None)
    assert FrameShape.of(chunk({"content": "x"}, note="x"), ("content",), "x", None) is None
    nested = chunk({"content": "x"}, usage={"a": 1}, other={"usage": {"a": 1}})
    assert FrameShape.of(nested, ("content",), "x", "usage") is None
