"""Replies in Ollama's API, from its own lines of JSON and from chat completions."""

import json
import re
from itertools import count
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.errors import ApiError
from proxy.dialects import wire
from proxy.dialects.known import DIALECTS
from proxy.dialects.ollama_lines import LineDecoder
from proxy.protocols.ollama import native
from proxy.protocols.ollama.fields import read_chat, read_generate
from proxy.protocols.ollama.translation import translate
from proxy.protocols.ollama.writer import OllamaWriter
from proxy.reasoning.planning.budget import BudgetPolicy
from proxy.reasoning.planning.plan import make_plan
from tests.support.ollama import frame, last_frame, line, lines_of, read
from tests.support.pure import drive, without_shortcut
from tests.support.wire import HI, call, stream_of, tokens

either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def run(*replies, dialect="ollama", generates=False, **fields):
    body = {"model": "m", **({"prompt": "hi"} if generates else {"messages": [HI]}), **fields}
    request, spoken = (read_generate if generates else read_chat)(body), DIALECTS[dialect]
    if spoken.has_ollama_api:
        chat, spoken = native.as_chat(request, "m"), native.in_own_api(spoken, request)
    else:
        chat = translate(request, "m", spoken)
    writer = OllamaWriter(request, from_ollama=spoken.has_ollama_api, clock=count(1000, 1000).__next__)
    transcript = drive(make_plan(chat, spoken, request.under(BudgetPolicy()), set()), writer, replies)
    return transcript.raw + writer.finish(transcript.outcome)


def timeless(raw):
    return re.sub(rb'"created_at":"[^"]*"', b"", raw)


TOKENS = st.text(st.sampled_from('a "\\\n<>/\u2028\x85é🌍'), min_size=1, max_size=4) | st.sampled_from(
    ["<think>", "</think>", "m", "assistant", "thinking", "content"]
)


@given(st.lists(TOKENS), st.lists(TOKENS), st.booleans(), st.booleans(), st.integers(1, 400))
def test_neither_the_shortcut_nor_the_split_changes_a_reply(thought, answer, generates, stream, size):
    messages = [{"thinking": each} for each in thought] + [{"content": each} for each in answer]
    lines, options = lines_of(messages, generates), {"generates": generates, "stream": stream, "think": 9000}
    with without_shortcut():
        careful = timeless(run(lines, **options))
    raw = b"".join(lines)
    pieces = [raw[at : at + size] for at in range(0, len(raw), size)]
    assert timeless(run(lines, **options)) == timeless(run(pieces, **options)) == careful


@either_way
@pytest.mark.parametrize("generates", [False, True])
def test_a_long_stream_parses_only_a_few_lines(generates, stream):
    lines = lines_of(tokens("thinking", 300) + tokens("content", 300), generates)
    with mock.patch.object(wire, "loads", wraps=json.loads) as parse:
        said = read(run(lines, generates=generates, stream=stream, think=9000))
    assert parse.call_count < 20
    assert said.thinking == said.content == "".join(f" t{number}" for number in range(300))


def test_a_line_past_the_limit_is_refused_whether_or_not_it_has_ended():
    for data in (b"x" * 11, b"x" * 11 + b"\n"):
        decoder = LineDecoder(10)
        assert decoder.feed(b"{}\r\n" + data) == [(b"{}\r\n", b"{}")]
        with pytest.raises(ApiError, match="more than 10 bytes"):
            decoder.check_size()


@pytest.mark.parametrize(
    "ending, cause",
    [
        ([], "no finish reason"),
        ([line({"error": "the runner died"})], "the runner died"),
        ([b"[" * 5000 + b"\n"], "not a JSON object"),
        ([line({"message": "text"})], "wrong shape"),
        ([line(last_frame(1))[:40]], "not a JSON object"),
    ],
)
def test_a_stream_that_fails_ends_with_an_error_and_is_never_done(ending, cause):
    first, last = map(json.loads, run([line(frame({"content": "so far"})), *ending]).splitlines())
    assert (first["message"]["content"], first["done"]) == ("so far", False)
    assert list(last) == ["error"] and cause in last["error"]


@either_way
def test_unknown_fields_and_logprobs_survive(stream):
    frames = [frame({"content": "a"}, logprobs=[{"token": "a"}]) for _ in range(3)]
    frames += [frame({"content": "b", "mood": "calm"}, step=1), last_frame(4, novelty=2)]
    said = read(run(list(map(line, frames)), stream=stream))
    assert [entry for each in said.frames for entry in each.get("logprobs", ())] == [{"token": "a"}] * 3
    assert any(each.get("step") == 1 and each["message"]["mood"] == "calm" for each in said.frames)
    assert (said.content, said.last["novelty"], said.last["eval_duration"]) == ("aaab", 2, 500)


@either_way
def test_after_a_cut_the_counts_and_the_durations_cover_both_calls(stream):
    second = lines_of([{"content": "Yes"}], context=[1], prompt_eval_count=50)
    said = read(run(lines_of(tokens("thinking", 50), True), second, generates=True, think=4, stream=stream))
    assert (said.content, said.last["eval_count"], said.report["reasoning_tokens"]) == ("Yes", 5, 4)
    assert 500 < said.last["eval_duration"] < said.last["total_duration"] and "context" not in said.last


def test_with_a_format_the_duration_covers_the_thinking_that_the_count_gains():
    lines = lines_of([*tokens("thinking", 20), {"content": "{}"}], eval_count=1, prompt_eval_count=33)
    last = read(run(lines, format="json")).last
    assert (last["eval_count"], last["prompt_eval_count"]) == (21, 10) and last["eval_duration"] > 500


@either_way
def test_ollamas_own_call_is_whole_before_a_length_and_another_servers_is_not(stream):
    own = {"id": "a", "function": {"index": 0, "name": "f", "arguments": {"n": 1}}}
    ours = read(run(lines_of([{"tool_calls": [own]}], done_reason="length"), stream=stream, think=99))
    deltas = [call(0, "a", "f", '{"n"'), call(0, arguments=": 1}"), call(1, "b", "f", '{"n": 2}')]
    theirs = read(run(stream_of(deltas, "length"), dialect="vllm", stream=stream))
    for said in (ours, theirs):
        assert (said.calls, said.last["done_reason"]) == ([own], "length")


def test_arguments_that_are_no_object_are_wrapped():
    [made] = read(run(stream_of([call(0, "a", "f", "[1]")], "tool_calls"), dialect="vllm")).calls
    assert made["function"]["arguments"] == {"invalid_json": "[1]"}


def test_no_character_splits_a_line():
    text = "a\u2028b\u2029c\x85"
    assert read(run(lines_of([{"content": text}] * 5))).content == text * 5


@either_way
@pytest.mark.parametrize("dialect", ["ollama", "vllm"])
@pytest.mark.parametrize(
    "option", [{"include_reasoning": False}, {"reasoning": {"exclude": True}}, {"reasoning_format": "hidden"}]
)
def test_reasoning_that_the_client_asked_not_to_see_is_hidden_and_counted(stream, dialect, option):
    thought = [frame(each, logprobs=[{"token": each["thinking"]}]) for each in tokens("thinking", 9)]
    own = [*map(line, [*thought, frame({"content": "ok"}), last_frame(10)])]
    other = stream_of([*tokens("reasoning", 9), {"content": "ok"}])
    raw = run(own if dialect == "ollama" else other, dialect=dialect, stream=stream, think=99, **option)
    assert (read(raw).content, read(raw).report["budget_outcome"]) == ("ok", "within")
    assert b"t3" not in raw
