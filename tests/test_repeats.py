"""The shortcut for repeated frames must change nothing but the cost."""

import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.reasoning import generation
from tests.support.pure import chat, count_words, respond
from tests.support.wire import chunk, sse, stream_of, tokens, usage, usage_chunk

TOKENS = st.sampled_from(["a", " b", "", " ", "é", '"', "\\", "m", "cmpl-1", "<think>", "</think>", "\ud83d"])
FRAMES = st.one_of(
    st.builds(lambda field, token: chunk({field: token}), st.sampled_from(["content", "reasoning"]), TOKENS),
    st.builds(lambda token: chunk({"content": token}, note=token), TOKENS),
    st.builds(lambda token: chunk({"content": token, "refusal": token}), TOKENS),
    st.builds(lambda token: chunk({"content": token}, index=1), TOKENS),
    st.sampled_from([b": ping\n\n", usage_chunk(usage(1, 9)), chunk(finish="stop", usage=usage(1, 9))]),
)


@given(
    st.lists(st.tuples(FRAMES, st.integers(1, 3)), max_size=12),
    st.sampled_from([chat, respond]),
    st.sampled_from([{}, {"include_reasoning": False}, {"thinking_budget": 2, "dialect": "ollama"}]),
)
def test_the_reply_is_the_same_with_and_without_it(runs, protocol, fields):
    frames = [
        *(frame for frame, times in runs for _ in range(times)),
        chunk(finish="stop"),
        usage_chunk(usage(1, 99)),
    ]
    quick = protocol(frames, frames, **fields)
    with mock.patch.object(generation, "around_token", return_value=None):
        careful = protocol(frames, frames, **fields)
    assert (quick.events, quick.sent, quick.outcome.usage) == (
        careful.events,
        careful.sent,
        careful.outcome.usage,
    )


@pytest.mark.parametrize("protocol", [chat, respond])
def test_a_long_stream_parses_only_a_few_frames(protocol):
    with mock.patch.object(generation, "loads", wraps=json.loads) as parse:
        protocol(stream_of(tokens("reasoning", 100) + tokens("content", 100)))
    assert parse.call_count == 5


def test_a_frame_that_only_looks_like_a_repeat_is_read_in_full():
    def frame(**delta):
        return sse({"choices": [{"delta": delta}]})

    frames = [
        frame(content="a"),
        frame(content="b"),
        frame(content="c", reasoning="x y"),
        chunk(finish="stop", usage=usage(1, 9)),
    ]
    assert chat(frames, tokenizer=count_words).outcome.usage["completion_tokens_details"] == {
        "reasoning_tokens": 2
    }
