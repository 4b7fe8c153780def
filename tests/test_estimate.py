"""Counts with no tokenizer: tokens that no chunk shows, and counts that only look like reasoning."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.reasoning.estimate import chunk_tokens
from tests.support.pure import chat
from tests.support.wire import call, chunk, joined, reasoning_tokens, stream_of, tokens, usage


def sums(field, count):
    """Each sum is nine tokens in six chunks."""
    return [{field: piece} for piece in re.findall(r" ?\S", " 1 + 2 = 3," * count)]


def counted(deltas, completion):
    return reasoning_tokens(chat(stream_of(deltas, counts=usage(9, completion))).outcome.usage)


@pytest.mark.parametrize(
    "text, count", [(" 1", 2), (" 120", 2), ("1", 1), (" one", 1), (" ", 1), (" x1", 1), (" 1 + 2", 5)]
)
def test_the_space_before_a_digit_is_a_token(text, count):
    assert chunk_tokens(text) == count


@given(st.text(" 1a\n好", min_size=1))
def test_a_chunk_has_no_more_tokens_than_bytes(text):
    assert 1 <= chunk_tokens(text) <= len(text.encode())


def test_a_cut_in_a_list_of_sums_comes_at_the_budget():
    answer = stream_of([{"content": "A"}], counts=usage(200, 1))
    reply = chat(stream_of(sums("reasoning", 50)), answer, dialect="ollama", thinking_budget=90)
    assert joined(reply.events, "reasoning") == " 1 + 2 = 3," * 10
    assert reasoning_tokens(reply.outcome.usage) == 90


@pytest.mark.parametrize(
    "deltas, completion, truth",
    [
        (sums("reasoning", 20) + tokens("content", 100), 180 + 100 + 6, 180),
        (tokens("reasoning", 100) + sums("content", 20), 100 + 180 + 6, 100),
        (tokens("reasoning", 100) + tokens("content", 100), 100 + 100 + 6, 100),
        (tokens("reasoning", 100) + tokens("content", 100), 200 + 200 + 6, 200),
        ([*tokens("reasoning", 100), {"content": " word" * 80}], 100 + 90 + 6, 100),
        (tokens("reasoning", 100) + [call(n, f"c{n}", "f", "{}") for n in range(8)], 100 + 8 * 20 + 6, 100),
    ],
    ids=["joined-thought", "joined-answer", "only-newlines", "by-size", "a-whole-answer", "whole-calls"],
)
def test_tokens_that_no_chunk_explains_go_where_they_are_likeliest(deltas, completion, truth):
    assert counted(deltas, completion) == truth


def test_each_choice_has_its_own_tags():
    deltas = [*tokens("reasoning", 20), {"content": "A"}]
    frames = [chunk(delta, index=index) for index in range(8) for delta in deltas]
    frames += [chunk({}, "stop", index=index) for index in range(1, 8)]
    reply = chat(frames + stream_of([], counts=usage(9, 8 * 27)), n=8)
    assert reasoning_tokens(reply.outcome.usage) == 160


def test_a_reply_is_within_its_budget_only_if_its_final_count_is():
    frames = stream_of([*tokens("reasoning", 100), {"content": "A"}], counts=usage(9, 207))
    assert chat(frames, dialect="ollama", thinking_budget=120).outcome.budget_outcome == "overrun"


@pytest.mark.parametrize(
    "prompt, cache, beyond, reasoning",
    [
        (10, {"cached_tokens": 900, "cache_write_tokens": 200}, 1100, None),
        (10, {"cache_write_tokens": 200}, 200, None),
        (1000, {"cached_tokens": 900, "cache_write_tokens": 200}, 200, None),
        (10, {"cached_tokens": 900, "cache_write_tokens": 200}, 1140, 40),
        (1000, {"cached_tokens": 900}, 40, 40),
    ],
)
def test_cache_reads_and_writes_in_the_total_are_not_reasoning(prompt, cache, beyond, reasoning):
    counts = usage(prompt, 5, prompt_tokens_details=cache) | {"total_tokens": prompt + 5 + beyond}
    used = chat(stream_of([{"content": "A"}], counts=counts)).outcome.usage
    assert used["completion_tokens"] == 5 + (reasoning or 0)
    assert used.get("completion_tokens_details", {}).get("reasoning_tokens") == reasoning
