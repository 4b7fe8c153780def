"""The two reasons to cut that need no budget: a loop, and time."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.core.errors import ApiError
from proxy.protocols.chat.fold import ChatFold
from proxy.reasoning.watching.loops import LoopRule
from proxy.reasoning.watching.rules import Thought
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
@given(st.sampled_from([DOUBT, "a", " no", prose(700) + "!", prose(1999) + "!"]), st.integers(3, 60))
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
        (prose(2000) + "!") * 4,
        "Start with:\n" + ("[" + ", ".join("0" * 40) + "],\n") * 80 + "Now fill it in.",
        "".join(f"| {n} | 不是质数 | 它是偶数，所以能被二整除 |\n" for n in range(4, 1800, 2)),
        "".join(
            f"Does {n} divide it? No, it leaves a remainder, so I go on to the next. " for n in range(400)
        ),
        "".join(f"{'    ' * depth}if seen[i] == 0:\n" for depth in range(60)),
        prose(6000) + " Once more, then:" + prose(6000) + " And as a fair copy:" + prose(6000),
    ],
    ids=[
        *("steps", "counting", "a-blank-grid", "three-copies", "a-run-too-long"),
        *("a-large-grid", "a-chinese-table", "a-refrain", "indentation", "three-drafts"),
    ],
)
def test_reasoning_that_is_no_loop_is_not_cut(text):
    reply = think(text)
    assert (joined(reply.events, "reasoning"), joined(reply.events, "content")) == (text, "late")


def shuffled(*sentences):
    return "".join(random.Random(1).choices(sentences, k=30_000 // min(map(len, sentences))))


VARYING = {
    "a-word-wavers": shuffled(
        *(f" I should see if the {w} case holds, and then go back to the start." for w in ("odd", "even"))
    ),
    "paragraphs": shuffled(*(prose(3000)[at : at + 600] + "\n\n" for at in range(0, 3000, 600))),
    "a-long-run": (prose(4000) + "!") * 8,
    "japanese": shuffled(
        "待って、もう一度確かめよう。", "どこかで数え間違えたのかもしれない。", "やはり同じ結果になる。"
    ),
    "thai": shuffled("เดี๋ยวก่อนขอตรวจอีกครั้ง", "บางทีฉันอาจนับผิด", "แต่ผลก็ยังเหมือนเดิม"),
    "greek": shuffled(" Ας το ελέγξω άλλη μία φορά.", " Ίσως μέτρησα λάθος κάπου.", " Βγαίνει πάλι το ίδιο."),
}


@pytest.mark.parametrize("lead", [LEAD, prose(30_000).upper()], ids=["early", "late"])
@pytest.mark.parametrize("name", VARYING)
def test_a_loop_that_varies_is_cut_and_what_came_before_is_kept(name, lead):
    reply = think(lead + VARYING[name], 23)
    shown, kept = joined(reply.events, "reasoning"), reply.sent[1]["messages"][-1]["reasoning"]
    assert reply.outcome.cut.reason == "loop" and len(shown) <= len(lead) + 20_000
    assert kept.startswith(lead) and shown.startswith(kept.removesuffix(CLOSING))


def test_many_sentences_in_a_changing_order_are_cut_within_20000_characters():
    draw = random.Random(2)
    sentences = [" ".join(f"w{draw.randrange(999)}x" for _ in range(12)) + ". " for _ in range(14)]
    reply = think("".join(draw.choices(sentences, k=600)), 30)
    assert reply.outcome.cut.reason == "loop" and len(joined(reply.events, "reasoning")) < 20_000


def test_the_second_call_is_spared_the_stale_ending():
    reply = think(LEAD + VARYING["a-long-run"])
    assert len(reply.sent[1]["messages"][-1]["reasoning"]) < len(joined(reply.events, "reasoning")) - 3000


@pytest.mark.parametrize("text", [" 0," * 9000, shuffled(" 0 0 1,", " 1 0 0,")], ids=["exact", "varying"])
def test_text_with_no_letters_is_a_loop_only_from_10000_characters(text):
    reply = think(LEAD + text)
    assert reply.outcome.cut.reason == "loop" and 10_000 <= len(joined(reply.events, "reasoning")) < 15_000


def chars_before_cut(rule, thought, text):
    start = thought.chars
    for at in range(0, len(text), 50):
        if rule.judge(thought, text[at : at + 50], 0):
            return thought.chars - start
        thought.pieces.append(text[at : at + 50])
        thought.chars += 50
    return None


def test_a_rule_that_joins_a_thought_looks_only_at_what_follows():
    thought = Thought([DOUBT * 200], len(DOUBT) * 200)
    assert 2950 <= chars_before_cut(LoopRule(thought), thought, DOUBT * 200) <= 3500


def test_the_rule_forgets_old_phrases_and_still_finds_a_late_loop():
    rule, thought = LoopRule(), Thought()
    assert chars_before_cut(rule, thought, prose(300_000)) is None
    assert len(rule._staleness._times) <= 16_384
    assert chars_before_cut(rule, thought, VARYING["greek"]) < 20_000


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
