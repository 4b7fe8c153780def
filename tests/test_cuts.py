"""Transcripts of the second call's forms, of a backend's own cut, and of strict budgets."""

import pytest

from proxy.core.errors import ApiError
from proxy.core.events import Cut
from proxy.reasoning.continuing.continuation import Options
from proxy.reasoning.continuing.forms import ASK_FOR_THE_ANSWER, Form
from tests.support.pure import CLOSING, chat, count_words, plan
from tests.support.wire import DONE, HI, chunk, joined, reasoning_tokens, sse, stream_of, tokens, usage

FIELD, INLINE, QUOTED = Form("field", "left"), Form("inline", "left"), Form("quoted", "off")
ANSWER = stream_of([{"content": "A"}], counts=usage(60, 2), reply_id="cmpl-2")
THINKS = stream_of([*tokens("reasoning", 99), {"content": "late"}])
REFUSAL = ApiError(400, "no")
LINE = [
    {"reasoning_content": piece} for piece in ["\n\n", "I", *(f" {w}" for w in CLOSING.split()[1:]), "\n"]
]


def cut(*replies, forms=(FIELD,), context=None, **options):
    options = {"dialect": "ollama", "thinking_budget": 2, **options}
    return chat(*replies, offered=Options(forms, context), **options)


def said(reply):
    return joined(reply.events, "reasoning"), joined(reply.events, "content"), reply.outcome.budget_outcome


def test_the_quoted_form_needs_no_extension_field():
    form = Form("quoted", "no_effort")
    again = cut(THINKS, ANSWER, forms=[form], dialect="generic", thinking_budget=0).sent[1]
    assert set(again) == {"model", "messages", "stream", "stream_options", "reasoning_effort"}
    assert [message["role"] for message in again["messages"]] == ["user", "assistant", "user"]
    assert again["messages"][1]["content"].endswith(CLOSING)
    assert again["messages"][2]["content"] == ASK_FOR_THE_ANSWER


def test_thinking_goes_off_under_every_name_in_use():
    given = {"chat_template_kwargs": {"thinking": True, "x": 1}, "reasoning_effort": "high"}
    again = cut(THINKS, ANSWER, forms=[QUOTED], dialect="vllm", **given).sent[1]
    assert again["chat_template_kwargs"] == {"thinking": False, "x": 1, "enable_thinking": False}
    assert again["reasoning_effort"] == "none"


@pytest.mark.parametrize("size", [1, 1000])
def test_with_no_form_the_reply_runs_on_and_loses_nothing(size):
    reads = [b"".join(THINKS[at : at + size]) for at in range(0, len(THINKS), size)]
    reply = cut(reads, forms=())
    assert said(reply) == ("".join(f" t{n}" for n in range(99)), "late", "overrun")
    assert (reply.outcome.cut, reply.outcome.ending.status) == (None, "completed")


@pytest.mark.parametrize(
    "failure",
    [
        REFUSAL,
        [sse({"error": {"message": "no", "code": 400}})],
        THINKS,
        stream_of([{"content": "<think>"}, {"content": "x"}]),
    ],
    ids=["refused", "refused-in-the-stream", "thinks-again", "thinks-again-inline"],
)
def test_a_second_call_that_fails_unseen_gives_way_to_the_next_form(failure):
    reply = cut(THINKS, failure, ANSWER, forms=[FIELD, QUOTED])
    assert said(reply) == (" t0 t1", "A", "cut") and reply.sent[2]["messages"][-1]["role"] == "user"
    assert reply.outcome.usage["completion_tokens"] == 4


@pytest.mark.parametrize(
    "error", [ApiError(500, "broke"), ApiError(400, "long", code="context_length_exceeded")]
)
def test_other_failures_are_not_retried_and_still_have_usage(error):
    reply = cut(THINKS, error, forms=[FIELD, QUOTED])
    assert (reply.outcome.ending.error, reply.outcome.source) == (error, "estimate")
    counts = reply.outcome.usage
    assert (counts["completion_tokens"], reasoning_tokens(counts)) == (2, 2) and 1 < counts[
        "prompt_tokens"
    ] < 20


def test_a_refusal_of_the_last_form_fails_the_reply():
    assert cut(THINKS, REFUSAL).outcome.ending.error is REFUSAL


def test_an_empty_think_block_before_the_answer_is_not_shown():
    second = stream_of([{"content": piece} for piece in ("<think>", "\n\n", "</think>", "A")])
    assert said(cut(THINKS, second)) == (" t0 t1", "A", "cut")


@pytest.mark.parametrize("pieces", [["hm</think>A"], ["hm", " <", "/thi", "nk>A"], ["hm[/THINK]"]])
def test_a_tag_in_the_answer_after_a_cut_is_an_overrun(pieces):
    reply = cut(THINKS, stream_of([{"content": piece} for piece in pieces]))
    assert (reply.outcome.budget_outcome, reply.outcome.cut) == ("overrun", Cut("thinkgate", "budget"))


def test_a_format_needs_thinking_off_on_ollama():
    reply = cut(THINKS, ANSWER, forms=[FIELD, QUOTED], response_format={"type": "json_object"})
    assert (reply.sent[1]["reasoning_effort"], reply.sent[1]["response_format"]) == (
        "none",
        {"type": "json_object"},
    )


def test_a_form_that_bars_tools_is_not_used_with_tools():
    barring = [Form("field", "left", allows_tools=False)]
    assert len(cut(THINKS, ANSWER, forms=barring, tools=[{}]).sent) == 1
    assert len(cut(THINKS, ANSWER, forms=barring, tools=[{}], tool_choice="none").sent) == 2


@pytest.mark.parametrize("role, calls", [("system", 1), ("assistant", 2)])
def test_no_cut_pushes_the_question_out_of_the_context(role, calls):
    """An old turn may be dropped, but the system message and the question must fit."""
    messages = [{"role": role, "content": "word " * 200}, HI]
    assert len(cut(THINKS, ANSWER, context=200, messages=messages).sent) == calls


def test_prompt_tokens_leave_out_what_the_form_added():
    form = Form("quoted", "off", added_tokens=-100)
    reply = cut(THINKS, ANSWER, forms=[form], tokenizer=count_words)
    assert reply.outcome.usage["prompt_tokens"] == 60 - 2 - count_words(CLOSING) + 100


def test_there_is_no_cut_once_the_cap_is_spent():
    assert len(cut(THINKS, ANSWER, thinking_budget=5, max_tokens=5).sent) == 1
    assert cut(THINKS, ANSWER, thinking_budget=5, max_tokens=6).sent[1]["max_tokens"] == 1


def test_the_second_call_is_judged_by_its_own_cap():
    calls = stream_of([{"content": "A"}], "tool_calls", usage(60, 3))
    assert cut(THINKS, calls, max_tokens=5).outcome.ending.status == "incomplete"


def test_what_may_have_been_a_tag_is_sent_when_the_second_call_breaks_off():
    reply = cut(THINKS, [chunk({"content": "<thi"})], include_reasoning=False)
    assert (joined(reply.events, "content"), reply.outcome.ending.status) == ("<thi", "failed")


def test_a_second_call_that_never_answers_still_gives_the_client_its_chunks():
    reply = cut(THINKS, [chunk({"content": "\n"}, marker="kept"), DONE])
    assert b'"marker":"kept"' in reply.raw and reply.outcome.ending.status == "failed"


def test_the_notice_is_shown_and_neither_counted_nor_sent_back():
    reply = cut(THINKS, ANSWER, policy={"cut_notice": "[cut]"})
    assert said(reply)[0] == " t0 t1\n\n[cut]" and reasoning_tokens(reply.outcome.usage) == 2
    assert "[cut]" not in str(reply.sent[1])
    inline = stream_of([{"content": "<think>"}, *tokens("content", 9)])
    assert (
        said(cut(inline, ANSWER, policy={"cut_notice": "[cut]"}))[1] == "<think> t0 t1\n\n[cut]</think>\n\nA"
    )


def test_a_stream_with_no_usage_reports_a_cut_beside_its_finish_reason():
    events = cut(THINKS, ANSWER, stream_options=None).events
    assert [event for event in events if "thinkgate" in event] == events[-1:]
    assert events[-1]["choices"][0]["finish_reason"] == "stop"
    assert events[-1]["thinkgate"]["cut"] == {"by": "thinkgate", "reason": "budget"}
    assert b"thinkgate" not in cut(THINKS, thinking_budget=500, stream_options=None).raw


def own_cut(*deltas, **options):
    return chat(
        stream_of(deltas, counts=usage(5, 99)),
        ANSWER,
        dialect="llamacpp",
        thinking_budget=16,
        tokenizer=count_words,
        **options,
    )


@pytest.mark.parametrize("slack", [0, 8])
def test_the_backends_closing_line_counts_against_neither_budget_nor_slack(slack):
    reply = own_cut(*tokens("reasoning_content", 16), *LINE, {"content": "A"}, policy={"slack_tokens": slack})
    assert (len(reply.sent), reply.outcome.budget_outcome, reply.outcome.cut) == (
        1,
        "within",
        Cut("backend", "budget"),
    )


@pytest.mark.parametrize("piece", [" I", "\n"])
def test_text_that_only_starts_like_the_closing_line_is_still_cut(piece):
    reply = own_cut(*tokens("reasoning_content", 24), *[{"reasoning_content": piece}] * 200)
    assert len(reply.sent) == 2 and "reasoning_budget_message" not in reply.sent[1]


@pytest.mark.parametrize(
    "thought, answer, outcome, by",
    [
        (15, "A", "within", "backend"),
        (15, "hm</think>", "overrun", "backend"),
        (9, "</think>", "within", None),
    ],
)
def test_a_backends_own_cut_is_inferred_from_the_count(thought, answer, outcome, by):
    reply = own_cut(
        *tokens("reasoning_content", thought), {"content": answer}, policy={"cut_notice": "[cut]"}
    )
    assert (reply.outcome.budget_outcome, reply.outcome.cut and reply.outcome.cut.by) == (outcome, by)
    assert joined(reply.events, "reasoning_content").endswith("[cut]") == bool(by)


def test_a_failure_before_any_token_has_no_outcome():
    assert cut([chunk({"role": "assistant"})]).outcome.budget_outcome is None


STRICT = {"strict_budget": True}


@pytest.mark.parametrize(
    "replies, forms", [((THINKS,), ()), ((THINKS, THINKS), (FIELD,))], ids=["no-form", "thinks-again"]
)
def test_a_strict_budget_ends_a_reply_that_cannot_be_cut(replies, forms):
    reply = cut(*replies, forms=forms, policy=STRICT)
    assert said(reply) == (" t0 t1", "", "cut") and reply.outcome.ending.status == "incomplete"
    assert reply.events[-2]["choices"][0]["finish_reason"] == "length"
    assert reasoning_tokens(reply.events[-1]["usage"]) == 2


def test_a_strict_budget_covers_reasoning_after_the_answer_began():
    reply = cut(stream_of([{"content": "A"}, *tokens("reasoning", 99)]), policy=STRICT)
    assert said(reply) == (" t0 t1", "A", "cut") and len(reply.sent) == 1


@pytest.mark.parametrize("option", [{"n": 2}, {"echo": True}, {"messages": [{"role": "assistant"}]}])
def test_a_strict_budget_refuses_an_option_that_rules_out_a_cut(option):
    with pytest.raises(ApiError) as refusal:
        plan(policy=STRICT, thinking_budget=4, **option)
    assert (refusal.value.status, refusal.value.param) == (400, *option)
    assert plan(policy=STRICT, **option).budget is None


def test_a_strict_budget_is_not_retried_without_a_stream():
    refusal = ApiError(400, "stream is not supported")
    assert cut(refusal, policy=STRICT, stream=False).outcome.ending.error is refusal
