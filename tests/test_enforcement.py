"""Transcripts of the watch, the cut and the continuation."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.reasoning.think_tags import ThinkSplitter
from tests.support.pure import CLOSING, chat, count_words, respond
from tests.support.wire import (
    HI,
    call,
    chunk,
    completion,
    final_response,
    joined,
    output_text,
    reasoning_tokens,
    sse,
    stream_of,
    tokens,
    usage,
)

ANSWER = stream_of(
    [{"content": "A"}], counts=usage(60, 2, prompt_tokens_details={"cached_tokens": 59}), reply_id="cmpl-2"
)


def thinks(count, field="reasoning"):
    return stream_of([*tokens(field, count), {"content": "late"}])


def test_a_cut_reads_as_one_reply():
    reply = chat(
        thinks(99), ANSWER, dialect="ollama", thinking_budget=4, max_tokens=50, tokenizer=count_words
    )
    assert reply.sent[1] == reply.sent[0] | {
        "messages": [HI, {"role": "assistant", "content": "\n", "reasoning": " t0 t1 t2 t3" + CLOSING}],
        "max_tokens": 46,
        "continue_final_message": True,
        "add_generation_prompt": False,
    }
    assert [joined(reply.events, name) for name in ("role", "reasoning", "content")] == [
        "assistant",
        " t0 t1 t2 t3",
        "A",
    ]
    assert {event["id"] for event in reply.events} == {"cmpl-1"}
    assert reply.events[-1]["usage"] == usage(45, 6, 4, prompt_tokens_details={"cached_tokens": 45})
    assert reply.events[-1]["thinkgate"]["budget_outcome"] == "cut"


@pytest.mark.parametrize(
    "dialect, thought, shown, outcome",
    [
        ("ollama", 16, 16, "within"),
        ("ollama", 17, 16, "cut"),
        ("generic", 24, 24, "within"),
        ("generic", 25, 24, "cut"),
        ("trtllm", 24, 24, "within"),
        ("trtllm", 25, 25, "overrun"),
    ],
)
def test_the_edge_of_the_budget(dialect, thought, shown, outcome):
    reply = chat(thinks(thought), ANSWER, dialect=dialect, thinking_budget=16)
    assert (count_words(joined(reply.events, "reasoning")), reply.outcome.budget_outcome) == (shown, outcome)


def test_a_budget_of_zero_shows_no_reasoning():
    reply = chat(thinks(9)[1:], ANSWER, dialect="ollama", thinking_budget=0)
    assert [joined(reply.events, name) for name in ("role", "reasoning", "content")] == ["assistant", "", "A"]
    assert reply.sent[1]["messages"][-1] == {"role": "assistant", "content": "\n", "reasoning": CLOSING}
    assert reasoning_tokens(reply.outcome.usage) == 0


@pytest.mark.parametrize(
    "dialect, running",
    [
        ("dynamo", lambda total: {"usage": usage(17, total)}),
        ("llamacpp", lambda total: {"timings": {"predicted_n": total, "cache_n": 10, "prompt_n": 7}}),
    ],
)
def test_a_running_count_sees_several_tokens_in_a_chunk(dialect, running):
    frames = [chunk({"reasoning_content": "用"}, **running(2 + 3 * number)) for number in range(30)]
    reply = chat(frames, ANSWER, dialect=dialect, thinking_budget=12, max_tokens=100)
    assert joined(reply.events, "reasoning_content") == "用" * 7
    assert not any("usage" in event or "timings" in event for event in reply.events[:-1])
    final = reply.outcome.usage
    assert (reasoning_tokens(final), final["prompt_tokens"], final["completion_tokens"]) == (19, 17, 22)
    assert reply.sent[1]["max_tokens"] == 80


def test_with_no_running_count_words_in_a_chunk_are_counted():
    reply = chat(stream_of([{"reasoning": " a b c"}] * 30), ANSWER, dialect="ollama", thinking_budget=16)
    assert count_words(joined(reply.events, "reasoning")) == 18


@pytest.mark.parametrize("hidden", [False, True])
def test_inline_tags_are_closed_and_a_stray_one_is_dropped(hidden):
    first = stream_of([{"content": "<think>\n"}, *tokens("content", 99)])
    second = stream_of([{"content": piece} for piece in ("\n</", "think>", "A")])
    reply = chat(first, second, dialect="ollama", thinking_budget=3, include_reasoning=not hidden)
    assert reply.sent[1]["messages"][-1]["content"] == f"<think>\n t0 t1{CLOSING}\n</think>\n\n"
    assert joined(reply.events, "content") == ("A" if hidden else "<think>\n t0 t1</think>\n\nA")


def test_sglang_is_handed_its_reasoning_inline():
    reply = chat(thinks(99, "reasoning_content"), ANSWER, dialect="sglang", thinking_budget=1)
    assert set(reply.sent[1]["messages"][-1]) == {"role", "content"} and "custom_params" not in reply.sent[1]


@pytest.mark.parametrize("first", [{"content": "A"}, call(0, "c", "f", "{}")])
def test_nothing_is_cut_once_the_answer_began(first):
    reply = chat(stream_of([first, *tokens("reasoning", 40)]), dialect="ollama", thinking_budget=4)
    assert (len(reply.sent), reply.outcome.budget_outcome) == (1, "overrun")


def test_reasoning_again_is_relayed_as_an_overrun():
    reply = chat(thinks(99), thinks(2), dialect="ollama", thinking_budget=4)
    assert (reply.outcome.budget_outcome, reasoning_tokens(reply.outcome.usage)) == ("overrun", 6)


def test_a_failed_continuation_keeps_the_reasoning():
    reply = respond(thinks(99), [sse({"error": {"message": "no"}})], dialect="ollama", thinking_budget=2)
    response = final_response(reply.events)
    assert (response["status"], response["output"][0]["summary"][0]["text"]) == ("failed", " t0 t1")


@pytest.mark.parametrize(
    "second", [ANSWER, json.dumps(completion({"content": "A"})).encode()], ids=["stream", "body"]
)
def test_a_cut_is_folded_for_a_client_that_does_not_stream(second):
    options = {"dialect": "ollama", "thinking_budget": 2, "stream": False}
    message = chat(thinks(99), second, **options).body["choices"][0]["message"]
    assert message == {"role": "assistant", "reasoning": " t0 t1", "content": "A"}
    assert output_text(respond(thinks(99), second, **options).body) == "A"


def test_the_budget_applies_to_each_choice():
    frames = [chunk(delta, index=index) for delta in tokens("reasoning", 20) for index in (0, 1)]
    frames += [chunk(finish="stop", index=index, usage=usage(5, 46)) for index in (0, 1)]
    assert chat(frames, n=2, thinking_budget=16).outcome.budget_outcome == "within"
    assert chat(frames, n=2, thinking_budget=8).outcome.budget_outcome == "overrun"


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "<", "</", "think", ">", " ", "\n", "x"])),
    st.integers(1, 9),
)
def test_think_tags_may_be_split_anywhere(pieces, size):
    text, splitter, reasoning, answer = "".join(pieces), ThinkSplitter(inside=False), "", ""
    for start in [*range(0, len(text), size), len(text)]:
        thought, said = splitter.feed(text[start : start + size], last=start == len(text))
        reasoning, answer = reasoning + thought, answer + said
    opens = text.lstrip().startswith("<think>")
    assert (reasoning, answer) == (text.lstrip()[7:].partition("</think>")[::2] if opens else ("", text))


@pytest.mark.parametrize(
    "pieces, shown",
    [
        (["<think>Okay"], "A"),
        (["<think>", "Okay"], "<think></think>\n\nA"),
        (["<th", "ink>Okay"], "<think></think>\n\nA"),
    ],
)
def test_a_cut_closes_only_as_much_of_a_tag_as_the_client_saw(pieces, shown):
    reply = chat([chunk({"content": piece}) for piece in pieces], ANSWER, dialect="ollama", thinking_budget=0)
    assert joined(reply.events, "content") == shown and len({event["id"] for event in reply.events}) == 1


def test_the_continuation_lowers_min_tokens_with_the_cap():
    frames = [chunk(delta, index=1) for delta in tokens("reasoning", 20)]
    again = chat(frames, ANSWER, dialect="ollama", thinking_budget=12, max_tokens=30, min_tokens=25).sent[1]
    assert (again["max_tokens"], again["min_tokens"]) == (18, 13)
