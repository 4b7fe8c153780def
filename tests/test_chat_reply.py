"""Transcripts of chat replies: usage, endings, hiding and the fold."""

import json

import pytest

from tests.support.pure import chat, count_words
from tests.support.wire import (
    DONE,
    call,
    chunk,
    completion,
    joined,
    reasoning_tokens,
    sse,
    stream_of,
    tokens,
    usage,
    usage_chunk,
)

THINKS = tokens("reasoning_content", 6) + tokens("content", 3, "a")
INLINE = [{"content": piece} for piece in ("\n<th", "ink> a b", " c<", "/think", ">\n\nX <think>")]


def test_a_stream_that_needs_nothing_is_byte_identical():
    frames = stream_of(THINKS, counts=usage(10, 12, 6))
    frames[2:2] = [b": ping\n\n", b'data:{"choices":[ {"delta":{},"x":1.50} ]}\r\n\r\n']
    assert chat(frames).raw == b"".join(frames)


def test_a_body_that_needs_nothing_is_byte_identical():
    raw = json.dumps(completion({"content": "x"}), indent=3).encode()
    assert chat(raw, stream=False).raw == raw


@pytest.mark.parametrize(
    "dialect, counts, expected, source",
    [
        ("vllm", usage(10, 12, 7), 7, "backend"),
        ("sglang", usage(10, 12, reasoning_tokens=8), 8, "backend"),
        ("sglang", usage(10, 12, reasoning_tokens=99), 6, "tokenizer"),
        ("vllm", usage(10, 12, 0), 6, "tokenizer"),
        ("llamacpp", usage(10, 12), 6, "tokenizer"),
        ("llamacpp", usage(10, 4), 4, "tokenizer"),
    ],
)
def test_where_the_count_comes_from(dialect, counts, expected, source):
    reply = chat(stream_of(THINKS, counts=counts), dialect=dialect, tokenizer=count_words)
    final = reply.events[-1]["usage"]
    assert (reasoning_tokens(final), final.get("reasoning_tokens", expected)) == (expected, expected)
    assert reply.outcome.source == source


@pytest.mark.parametrize("piece", [" 用 户", " two words"])
def test_a_count_of_chunks_is_not_believed(piece):
    frames = stream_of([{"reasoning": piece}] * 4, counts=usage(10, 12, 4))
    assert reasoning_tokens(chat(frames, dialect="vllm", tokenizer=count_words).outcome.usage) == 8


def test_reasoning_sent_in_both_fields_counts_once():
    frames = stream_of([{"reasoning": " a", "reasoning_content": " a"}] * 3)
    assert reasoning_tokens(chat(frames, tokenizer=count_words).outcome.usage) == 3


COUNTS = usage(
    10, 12, completion_tokens_details={"audio_tokens": 1}, prompt_tokens_details={"cached_tokens": 4}
)


@pytest.mark.parametrize(
    "tail",
    [
        [chunk(finish="stop"), usage_chunk(COUNTS)],
        [chunk(finish="stop", usage=COUNTS)],
        [sse({"choices": [{"delta": {}, "finish_reason": "stop", "usage": COUNTS}]})],
        [
            chunk({"content": "x"}, usage=usage(10, 9)),
            chunk(finish="stop", usage=usage(10, 11)),
            usage_chunk(COUNTS),
        ],
        [usage_chunk(COUNTS), chunk(finish="stop")],
        [chunk({"content": "x"}, usage=COUNTS), chunk(finish="stop")],
    ],
    ids=["trailing", "beside", "inside", "running", "early", "on-a-token"],
)
def test_usage_is_repaired_wherever_it_comes_and_goes_last(tail):
    frames = [*map(chunk, THINKS), *tail, DONE]
    last = chat(frames).events[-1]
    final = last.get("usage") or last["choices"][0]["usage"]
    assert final == COUNTS | {"completion_tokens_details": {"audio_tokens": 1, "reasoning_tokens": 6}}
    assert last["thinkgate"]["reasoning_tokens_source"] == "estimate"
    unasked = chat(frames, stream_options=None)
    assert b"usage" not in unasked.raw and unasked.raw.count(b'"stop"') == 1


def test_no_usage_is_made_up():
    reply = chat([*map(chunk, THINKS), chunk(finish="stop")])
    assert b"usage" not in reply.raw and reply.outcome.ending.status == "completed"


@pytest.mark.parametrize(
    "tail, status, detail",
    [
        ([chunk(finish="eos")], "completed", None),
        ([chunk(finish="stop"), b'data: {"usa'], "completed", None),
        ([sse({"error": {"message": "prompt is too long", "code": 429}})], "failed", "rate_limit_exceeded"),
        ([chunk(finish="something_new"), DONE], "completed", None),
        ([chunk(finish="tool_calls"), usage_chunk(usage(1, 19))], "completed", None),
        ([chunk(finish="tool_calls"), usage_chunk(usage(1, 20))], "incomplete", "max_output_tokens"),
        ([chunk(finish="length")], "incomplete", "max_output_tokens"),
        ([chunk(finish="tool_calls"), chunk(finish="length")], "incomplete", "max_output_tokens"),
        ([chunk(finish="stop"), chunk(finish="content_filter", index=1)], "incomplete", "content_filter"),
        ([chunk(finish="stop"), chunk({"content": "x"}, index=1)], "failed", "server_error"),
        ([chunk(finish="abort")], "failed", "server_error"),
        ([DONE], "failed", "server_error"),
        ([], "failed", "server_error"),
        ([b"data: {oops\n\n", chunk(finish="stop")], "failed", "server_error"),
        ([sse({"choices": [{"delta": {"content": 5}}]})], "failed", "server_error"),
        (
            [sse({"error": {"message": "no", "code": 429}}), chunk(finish="stop")],
            "failed",
            "rate_limit_exceeded",
        ),
        ([sse({"object": "error", "message": "no", "code": 400})], "failed", "invalid_prompt"),
        ([sse({"error": "maximum context length is 8"})], "failed", "context_length_exceeded"),
        ([b'event: error\ndata: {"message": "no"}\n\n', chunk(finish="stop")], "failed", "server_error"),
    ],
)
def test_endings(tail, status, detail):
    reply = chat([chunk({"content": "a"}), *tail], max_tokens=20, terminal_event=True)
    response = reply.events[-1]["response"]
    assert (reply.events[-1]["type"], response["id"]) == (f"response.{status}", "cmpl-1")
    assert (response["incomplete_details"] or {}).get(
        "reason", (response["error"] or {}).get("code")
    ) == detail
    assert sum("error" in event for event in reply.events) == (status == "failed")
    assert reply.raw.endswith(DONE) and reply.raw.count(DONE) == 1


def test_inline_reasoning_is_counted_and_stays_where_it_was():
    reply = chat(stream_of(INLINE), tokenizer=count_words)
    assert joined(reply.events, "content") == "\n<think> a b c</think>\n\nX <think>"
    assert reasoning_tokens(reply.outcome.usage) == 3


def test_a_block_that_the_prompt_opened():
    frames = stream_of([{"content": "a b</think>X"}])
    options = {"policy": {"think_opens_in_prompt": True}, "tokenizer": count_words}
    assert reasoning_tokens(chat(frames, **options).outcome.usage) == 2
    assert chat(frames, chat_template_kwargs={"enable_thinking": False}, **options).outcome.source is None


@pytest.mark.parametrize(
    "deltas, answer, count",
    [
        (THINKS, " a0 a1 a2", 6),
        (INLINE, "\n\nX <think>", 3),
        ([{"reasoning": "a"}, {"content": "<"}], "<", 1),
    ],
)
def test_hidden_reasoning(deltas, answer, count):
    options = {"include_reasoning": False, "tokenizer": count_words}
    streamed, folded = chat(stream_of(deltas), **options), chat(stream_of(deltas), stream=False, **options)
    assert (joined(streamed.events, "content"), joined(streamed.events, "reasoning_content")) == (answer, "")
    assert folded.body["choices"][0]["message"] == {"role": "assistant", "content": answer}
    assert reasoning_tokens(folded.body["usage"]) == count
    assert "include_reasoning" not in streamed.sent[0]


def test_hidden_reasoning_is_not_given_away_by_logprobs():
    body = completion({"reasoning": "secret", "content": "X"})
    body["choices"][0]["logprobs"] = {"content": [{"token": t} for t in ("secret", "</think>", "X")]}
    assert b"secret" not in chat(json.dumps(body).encode(), stream=False, include_reasoning=False).raw


def test_the_fold_keeps_logprobs_calls_and_unknown_fields():
    def piece(delta, token):
        choice = {
            "index": 0,
            "delta": {"role": "assistant", **delta},
            "logprobs": {"content": [{"token": token}]},
        }
        return sse({"id": "cmpl-1", "novel": [1], "choices": [choice | {"stop_reason": None}]})

    first = call(0, "c1", "f", '{"a"')
    first["tool_calls"][0]["signature"] = "s"
    frames = [
        piece({"content": "x", "extra": "p"}, "x"),
        piece({"extra": "q", **first}, "y"),
        chunk(call(0, arguments=":1}"), "tool_calls"),
    ]
    body = chat(frames, stream=False).body
    assert (body["object"], body["novel"]) == ("chat.completion", [1])
    assert body["choices"] == [
        {
            "index": 0,
            "message": {
                "role": "assistant",
                "content": "x",
                "extra": "pq",
                "tool_calls": [
                    {
                        "id": "c1",
                        "type": "function",
                        "signature": "s",
                        "function": {"name": "f", "arguments": '{"a":1}'},
                    }
                ],
            },
            "logprobs": {"content": [{"token": "x"}, {"token": "y"}]},
            "stop_reason": None,
            "finish_reason": "tool_calls",
        }
    ]


def test_one_json_body_becomes_a_stream():
    whole = completion({"content": "x", **call(None, "c1", "f", "{}")}, "tool_calls")
    first, last = chat(json.dumps(whole).encode()).events
    assert first["object"] == "chat.completion.chunk" and "usage" not in first
    assert first["choices"][0]["delta"]["tool_calls"][0]["index"] == 0
    assert (last["choices"], last["usage"]) == ([], whole["usage"])


def test_one_json_body_labelled_as_a_stream_is_still_read():
    assert joined(chat([json.dumps(completion({"content": "x"})).encode()]).events, "content") == "x"


@pytest.mark.parametrize("line", [b"data: null\n\n", b"data: : ping\n\n", b"data:null\r\n\r\n"])
def test_a_data_line_with_nothing_in_it_is_skipped(line):
    first, *rest = stream_of([{"content": "a"}])
    assert chat([first, line, *rest]).raw == b"".join([first, *rest])
