"""The two reasons to cut that need no budget: a loop, and time."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.core.errors import ApiError
from proxy.protocols.chat.fold import ChatFold
from tests.support.pure import CLOSING, chat, drive, plan
from tests.support.wire import joined, reasoning_tokens, stream_of, tokens, usage

LEAD = "First I list what is known."
DOUBT = " But wait, let me look at that again."
ANSWER = stream_of([{"content": "early"}], counts=usage(60, 1))


def prose(length):
    draw = random.Random(1).randrange
    return "".join(f" Step {draw(999)} follows from step {draw(999)}." for _ in range(length // 20))[:length]


def think(text, size=5):
    pieces = [{"reasoning": text[at : at + size]} for at in range(0, len(text), size)]
    return chat(
        stream_of([*pieces, {"content": "late"}]), ANSWER, dialect="ollama", policy={"break_loops": True}
    )


@settings(max_examples=25)
@given(st.sampled_from([DOUBT, "!", " no", prose(700) + "!", prose(1999) + "!"]), st.integers(3, 60))
def test_a_loop_is_cut_soon_and_the_second_call_gets_one_copy(run, size):
    reply = think(LEAD + run * (9000 // len(run) + 2), size)
    due = len(LEAD) + max(4 * len(run), 3000)
    assert due - size - 1 <= len(joined(reply.events, "reasoning")) <= due + 500
    assert reply.sent[1]["messages"][-1]["reasoning"] == LEAD + run + CLOSING
    assert (reply.outcome.cut.reason, reply.outcome.budget_outcome) == ("loop", None)
    assert reply.events[-1]["thinkgate"]["cut"] == {"by": "thinkgate", "reason": "loop"}


@pytest.mark.parametrize(
    "text",
    [
        prose(9000),
        ", ".join(map(str, range(2000))),
        "0 " * 1499 + prose(900),
        prose(1500) * 3 + LEAD * 20,
        (prose(2000) + "!") * 6,
    ],
    ids=["steps", "counting", "a-blank-grid", "three-copies", "a-run-too-long"],
)
def test_reasoning_that_is_no_loop_is_not_cut(text):
    reply = think(text)
    assert (joined(reply.events, "reasoning"), joined(reply.events, "content")) == (text, "late")


def test_after_a_loop_the_usage_counts_every_copy_and_the_prompt_only_one():
    reply = think("abcde" * 900)
    spent = len(joined(reply.events, "reasoning")) // 5
    used = reply.outcome.usage
    assert (reasoning_tokens(used), used["completion_tokens"]) == (spent, spent + 1) and 40 < used[
        "prompt_tokens"
    ] < 60


@pytest.mark.parametrize("setting, asked, shown", [(10, None, 10), (10, 4, 4), (4, 10, 4), (None, 99, 30)])
def test_the_lower_time_limit_cuts_and_the_clock_starts_with_the_reasoning(setting, asked, shown):
    now = [0]

    def each_second(frames):
        for frame in frames:
            yield frame
            now[0] += 1

    planned = plan("ollama", {"max_thinking_seconds": setting}, max_thinking_seconds=asked)
    frames, fold = each_second(stream_of([{}] * 20 + tokens("reasoning", 30))), ChatFold(False)
    reply = drive(planned, fold, [frames, ANSWER], clock=lambda: now[0])
    assert len(fold.completion(reply.outcome)["choices"][0]["message"]["reasoning"].split()) == shown
    assert (reply.outcome.cut and reply.outcome.cut.reason) == ("time" if shown < 30 else None)
    assert not any("max_thinking_seconds" in request for request in reply.sent)


@pytest.mark.parametrize("bad", ["soon", True, 0, -1, 10**400])
def test_a_bad_time_limit_is_a_400(bad):
    with pytest.raises(ApiError, match="max_thinking_seconds"):
        plan(max_thinking_seconds=bad)
