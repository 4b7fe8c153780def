"""Thinking is switched on and off in any spelling, and no guess of thinkgate's fails a request."""

import pytest

from proxy.core.errors import ApiError
from proxy.core.fields import get
from proxy.dialects.known import DIALECTS
from tests.support.pure import chat, plan, respond, translated
from tests.support.wire import stream_of

OK = stream_of([{"content": "ok"}])
OFF = [
    {"reasoning_effort": "none"},
    {"reasoning": {"effort": "none"}},
    {"reasoning": {"enabled": False}},
    {"think": False},
    {"enable_thinking": False},
    {"chat_template_kwargs": {"enable_thinking": False}},
    {"chat_template_kwargs": {"thinking": False}},
    {"thinking": {"type": "disabled"}},
]
ON = [{"reasoning": {"enabled": True}}, {"think": True}, {"thinking": {"type": "enabled"}}]


def sent_by_both(dialect, fields):
    return plan(dialect, **fields).body, translated(dialect, **fields)[2].body


@pytest.mark.parametrize("fields", OFF, ids=str)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_off_reaches_every_backend_in_its_own_spelling(dialect, fields):
    for body in sent_by_both(dialect, fields):
        assert get(body, DIALECTS[dialect].thinking_switch) in (False, "none", "disabled")


@pytest.mark.parametrize("fields", ON, ids=str)
def test_on_reaches_the_backend_unless_its_switch_is_an_effort(fields):
    for body in sent_by_both("vllm", fields):
        assert body["chat_template_kwargs"] == {"enable_thinking": True, "thinking": True}
    assert not any("reasoning_effort" in body for body in sent_by_both("ollama", fields))


@pytest.mark.parametrize("fields", OFF, ids=str)
def test_a_strict_backend_gets_no_other_spelling(fields):
    for body in sent_by_both("groq", fields):
        assert body.keys() == {"model", "messages", "reasoning_effort"}


def test_off_wins_and_other_template_arguments_stay():
    body = plan("vllm", think=False, chat_template_kwargs={"enable_thinking": True, "style": "terse"}).body
    assert body["chat_template_kwargs"] == {"enable_thinking": False, "thinking": False, "style": "terse"}


def test_ollama_is_switched_off_inside_the_object_that_it_reads_first():
    assert plan("ollama", think=False, reasoning={"summary": "auto"}).body["reasoning"]["effort"] == "none"


def test_a_request_in_the_backends_own_spelling_is_not_touched():
    planned = plan("vllm", chat_template_kwargs={"enable_thinking": False})
    assert planned.body == planned.request and not planned.guesses


def test_a_refused_switch_is_taken_back_and_the_clients_own_stays():
    reply = chat(ApiError(400, "chat_template is not supported"), OK, dialect="vllm", reasoning_effort="none")
    assert "chat_template_kwargs" not in reply.sent[1] and reply.sent[1]["reasoning_effort"] == "none"


def test_a_refused_budget_does_not_take_the_switch_with_it():
    refusal = ApiError(400, "needs reasoning_config")
    reply = chat(refusal, OK, dialect="vllm", think=False, thinking_token_budget=5)
    assert "thinking_token_budget" not in reply.sent[1] and "chat_template_kwargs" in reply.sent[1]


@pytest.mark.parametrize("message, calls", [("Unexpected reasoning effort high.", 2), ("Out of memory.", 1)])
def test_an_effort_that_became_a_budget_is_taken_back_after_a_500_that_names_it(message, calls):
    policy = {"effort_budgets": {"high": 9}}
    reply = chat(ApiError(500, message), OK, dialect="vllm", policy=policy, reasoning_effort="high")
    assert [body.get("reasoning_effort") for body in reply.sent] == ["high", None][:calls]


def test_a_cap_whose_name_is_refused_goes_once_under_the_other():
    refusal = ApiError(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    reply = respond(refusal, refusal, max_output_tokens=9)
    caps = [(body.get("max_tokens"), body.get("max_completion_tokens")) for body in reply.sent]
    assert caps == [(9, None), (None, 9)]
