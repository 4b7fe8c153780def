"""`ensure_answer`: a reply that reasons and then stops is asked for its answer."""

import pytest

from proxy.reasoning.continuing.continuation import Options
from tests.support.backend import Stream
from tests.support.pure import chat
from tests.support.wire import DONE, call, chunk, joined, stream_of, tokens, usage

THOUGHT = tokens("reasoning", 12)
ANSWER = stream_of([{"content": "42"}], counts=usage(30, 2), reply_id="cmpl-2")


def rescued(*replies, **fields):
    return chat(*replies, dialect="ollama", policy={"ensure_answer": True}, **fields)


def finishes(reply):
    choices = [choice for event in reply.events for choice in event["choices"]]
    return [choice["finish_reason"] for choice in choices if choice["finish_reason"]]


@pytest.mark.parametrize("blank", [[], [{"content": "\n\n"}]])
def test_the_client_sees_one_reply_with_one_ending(blank):
    reply = rescued(stream_of(THOUGHT + blank, counts=usage(10, 14)), ANSWER, stop=["sum"])
    assert (joined(reply.events, "content").strip(), finishes(reply)) == ("42", ["stop"])
    [counts] = [event["usage"] for event in reply.events if "usage" in event]
    assert (counts["prompt_tokens"], counts["completion_tokens"]) == (10, 16)
    assert reply.outcome.cut.reason == "no_answer" and not reply.outcome.is_unanswered
    assert reply.sent[1]["stop"] == ["sum"] and " t11" in reply.sent[1]["messages"][-1]["reasoning"]


def test_reasoning_on_the_finish_chunk_is_kept():
    reply = rescued([chunk({"reasoning": "a"}), chunk({"reasoning": "b"}, "stop"), DONE], ANSWER)
    assert (joined(reply.events, "reasoning"), finishes(reply)) == ("ab", ["stop"])
    assert reply.sent[1]["messages"][-1]["reasoning"].startswith("ab")


@pytest.mark.parametrize("thought", [["<think>", "hm"], ["<think>", "hm", "</think>"]])
def test_a_think_block_in_the_content_is_closed_once(thought):
    reply = rescued(stream_of([{"content": piece} for piece in thought]), ANSWER)
    assert joined(reply.events, "content").replace("\n", "") == "<think>hm</think>42"


@pytest.mark.parametrize(
    "deltas, finish, is_unanswered",
    [
        ([*THOUGHT, {"content": "0"}], "stop", False),
        ([*THOUGHT, call(0, "a", "f", "{}")], "tool_calls", False),
        ([*THOUGHT, {"refusal": "No."}], "stop", False),
        ([], "stop", False),
        (THOUGHT, "content_filter", True),
        (THOUGHT, "length", True),
    ],
)
def test_any_other_reply_ends_as_it_came(deltas, finish, is_unanswered):
    reply = rescued(stream_of(deltas, finish))
    assert (finishes(reply), reply.outcome.cut, reply.outcome.is_unanswered) == (
        [finish],
        None,
        is_unanswered,
    )


@pytest.mark.parametrize("fields", [{"offered": Options()}, {"max_tokens": 100}], ids=["no form", "no room"])
def test_so_does_one_that_can_have_no_second_call(fields):
    reply = rescued(stream_of(THOUGHT, counts=usage(10, 100)), **fields)
    assert finishes(reply) == ["stop"] and reply.outcome.is_unanswered and "usage" in reply.events[-1]


def test_the_answer_is_asked_for_once():
    reply = rescued(stream_of(THOUGHT), stream_of([]))
    assert finishes(reply) == ["stop"] and reply.outcome.is_unanswered


async def test_a_reply_with_no_answer_is_logged_and_counted_without_the_setting(proxy, backend, capfd):
    backend.replies(Stream(stream_of(THOUGHT)), Stream(ANSWER))
    for _ in range(2):
        await (await proxy.chat(stream=True)).read()
    lines = (await (await proxy.get("/metrics")).text()).splitlines()
    assert [line[-3:] for line in lines if line.startswith("thinkgate_unanswered_total")] == ["1.0"]
    assert capfd.readouterr().err.count('"answered":false') == 1


def test_reasoning_past_the_budget_on_the_finish_chunk_is_an_overrun():
    first = [
        chunk({"reasoning": "a"}, usage=usage(10, 1)),
        chunk({"reasoning": " b" * 200}, "stop", usage=usage(10, 201)),
        DONE,
    ]
    reply = chat(first, ANSWER, dialect="vllm", policy={"ensure_answer": True}, thinking_token_budget=16)
    assert (reply.outcome.cut.reason, reply.outcome.budget_outcome) == ("no_answer", "overrun")


def test_the_cache_counts_are_the_first_calls_under_every_name():
    first = usage(10, 14, prompt_cache_hit_tokens=0, prompt_cache_miss_tokens=10)
    second = usage(40, 2, prompt_cache_hit_tokens=32, prompt_cache_miss_tokens=8)
    counts = rescued(
        stream_of(THOUGHT, counts=first), stream_of([{"content": "42"}], counts=second)
    ).outcome.usage
    assert (counts["prompt_cache_hit_tokens"], counts["prompt_cache_miss_tokens"]) == (0, 10)
    assert counts["prompt_tokens_details"] == {"cached_tokens": 0}
