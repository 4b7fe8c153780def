import copy

import pytest

from proxy.config.settings import Settings
from proxy.core.errors import ApiError
from proxy.core.fields import put
from proxy.reasoning.planning.budget import SPELLINGS
from tests.support.pure import CLOSING, plan
from tests.support.wire import HI


def spelt(*pairs):
    body = {}
    for path, value in pairs:
        put(body, path, value)
    return body


def extras(planned):
    return {
        k: v for k, v in planned.body.items() if k not in ("model", "messages", "stream", "stream_options")
    }


@pytest.mark.parametrize("first", range(len(SPELLINGS)))
def test_the_first_spelling_wins_and_the_others_go(first):
    given = spelt(*((path, None if at < first else at) for at, path in enumerate(SPELLINGS)))
    assert extras(plan("vllm", **given)) == {"thinking_token_budget": first}


@pytest.mark.parametrize(
    "dialect, expected",
    [
        ("vllm", {"thinking_token_budget": 5}),
        ("sglang", {"custom_params": {"thinking_budget": 5}}),
        ("dynamo", {"nvext": {"max_thinking_tokens": 5}}),
        ("nim", {"nvext": {"max_thinking_tokens": 5}}),
        (
            "llamacpp",
            {
                "thinking_budget_tokens": 5,
                "reasoning_budget_tokens": 5,
                "timings_per_token": True,
                "reasoning_budget_message": f"{CLOSING}\n",
            },
        ),
        ("ollama", {}),
        ("trtllm", {"thinking_token_budget": 5}),
        ("openrouter", {"reasoning": {"max_tokens": 5}}),
        ("openai", {}),
    ],
)
def test_each_dialect_gets_its_own_spelling(dialect, expected):
    assert extras(plan(dialect, nvext={"max_thinking_tokens": 5})) == expected


def test_a_container_keeps_its_other_keys_unless_the_dialect_rejects_it():
    given = {"nvext": {"max_thinking_tokens": 5, "x": 1}, "reasoning": {"effort": "low"}}
    before = copy.deepcopy(given)
    assert extras(plan("ollama", **given)) == {"nvext": {"x": 1}, "reasoning": {"effort": "low"}}
    assert extras(plan("openai", **given)) == {"reasoning_effort": "low"}
    assert extras(plan("openrouter", **given)) == {"nvext": {"x": 1}, "reasoning": {"max_tokens": 5}}
    assert given == before


@pytest.mark.parametrize("path", SPELLINGS)
@pytest.mark.parametrize("bad", [-2, 2**31, 1.0, True, "8", [8]])
def test_a_bad_budget_names_the_field_as_it_was_spelt(path, bad):
    with pytest.raises(ApiError) as refusal:
        plan(**spelt((path, bad)))
    assert (refusal.value.status, refusal.value.param) == (400, path)


@pytest.mark.parametrize(
    "policy, fields, budget",
    [
        ({}, {}, None),
        ({"default_budget": 9}, {"thinking_token_budget": -1}, None),
        ({"default_budget": 9}, {"thinking_token_budget": 0}, 0),
        ({"default_budget": 9, "effort_budgets": {"low": 0}}, {"reasoning_effort": "low"}, 0),
        ({"default_budget": 9, "effort_budgets": {"low": 3}}, {"reasoning": {"effort": "low"}}, 3),
        ({"default_budget": 9, "effort_budgets": {"low": 3}}, {"reasoning_effort": "high"}, 9),
        ({"max_budget": 50}, {}, 50),
        ({"max_budget": 50}, {"thinking_token_budget": -1}, 50),
        ({"max_budget": 50, "default_budget": 99}, {}, 50),
        ({"max_budget": 50, "clamp_budget": True}, {"thinking_token_budget": 99}, 50),
        ({"answer_reserve": 30}, {"max_tokens": 100}, 70),
        ({"answer_reserve": 30}, {"max_tokens": 100, "thinking_token_budget": 20}, 20),
        ({"answer_reserve": 30}, {"max_completion_tokens": 10}, 0),
        ({"answer_reserve": 30}, {"max_tokens": -1}, None),
        ({"default_budget": 2000}, {"max_tokens": 1000}, 750),
        ({"default_budget": 2000}, {"max_tokens": 1000, "thinking_token_budget": 900}, 900),
        ({"default_budget": 2000, "answer_reserve": 0}, {"max_tokens": 1000}, 2000),
        ({"effort_budgets": {"low": 999}}, {"max_tokens": 1000, "reasoning_effort": "low"}, 750),
        ({"max_budget": 900}, {"max_tokens": 1000, "thinking_token_budget": 900}, 900),
        ({"max_budget": 900, "clamp_budget": True}, {"max_tokens": 1000, "thinking_token_budget": 901}, 750),
        ({"ensure_answer": True}, {"max_tokens": 1000, "thinking_token_budget": 900}, 750),
        ({"ensure_answer": True}, {"max_tokens": 1}, 0),
        ({"ensure_answer": True}, {}, None),
        ({}, {"max_tokens": 1000}, None),
        ({"default_budget": "low"}, {}, 1024),
        ({"default_budget": "12"}, {}, 12),
        ({"default_budget": "unlimited"}, {}, None),
        ({"default_budget": False}, {}, 0),
        ({"default_budget": "off"}, {"think": True}, None),
        ({"default_budget": "off"}, {"reasoning_effort": "high"}, None),
        ({"default_budget": "off"}, {"thinking_token_budget": 7}, 7),
    ],
)
def test_policy(policy, fields, budget):
    assert plan(policy=policy, **fields).budget == budget


def test_a_budget_above_the_maximum_is_refused():
    with pytest.raises(ApiError, match="most allowed here is 50"):
        plan(policy={"max_budget": 50}, thinking_budget=51)


def test_a_request_with_no_budget_is_sent_as_it_came():
    assert plan("llamacpp", top_k=3).body == {"model": "m", "messages": [HI], "top_k": 3}


@pytest.mark.parametrize(
    "dialect, given, sent",
    [("ollama", "max_completion_tokens", "max_tokens"), ("openai", "max_tokens", "max_completion_tokens")],
)
def test_the_cap_goes_in_the_field_that_is_honoured(dialect, given, sent):
    assert extras(plan(dialect, **{given: 7})) == {sent: 7}


@pytest.mark.parametrize(
    "options, cut_after",
    [
        ({}, 220),
        ({"thinking_token_budget": 16}, 24),
        ({"dialect": "ollama"}, 200),
        ({"refused": ["thinking_token_budget"]}, 200),
        ({"policy": {"answer_reserve": 50}, "max_tokens": 255}, 205),
        ({"dialect": "trtllm"}, 220),
        ({"dialect": "openai"}, None),
        ({"policy": {"continuation": "none"}}, None),
        ({"policy": {"continuation": "none", "strict_budget": True}}, 220),
        ({"policy": {"enforce": False}}, None),
        ({"n": 2}, None),
        ({"use_beam_search": True}, None),
        ({"prompt_logprobs": 0}, None),
        ({"refused": ["stream"]}, None),
        ({"messages": [HI, {"role": "assistant", "content": "So"}]}, None),
    ],
)
def test_where_the_cut_comes(options, cut_after):
    planned = plan(**{"thinking_token_budget": 200, **options})
    assert planned.cut_after == cut_after
    assert bool(planned.body.get("stream")) == ("stream_options" in planned.body) == (cut_after is not None)


@pytest.mark.parametrize(
    "dialect, status, message, blamed",
    [
        ("dynamo", 400, "Unsupported parameter(s): `nvext`", {"nvext.max_thinking_tokens"}),
        ("dynamo", 400, "thinking_token_budget needs a flag", {"nvext.max_thinking_tokens"}),
        ("vllm", 400, "needs reasoning_config", {"thinking_token_budget"}),
        (
            "vllm",
            422,
            "stream_options.continuous_usage_stats: extra",
            {"stream_options.continuous_usage_stats"},
        ),
        ("generic", 400, "unknown field stream_options", {"stream_options.include_usage"}),
        ("generic", 400, "temperature is too high", set()),
        ("generic", 500, "thinking_token_budget broke", set()),
    ],
)
def test_only_added_fields_that_a_refusal_names_are_blamed(dialect, status, message, blamed):
    assert plan(dialect, thinking_budget=5).blamed_by(ApiError(status, message)) == blamed


def test_a_backends_closing_line_is_left_out_where_it_would_take_the_answers_room():
    sent = [plan("llamacpp", {"default_budget": 999}, max_tokens=cap).body for cap in (40, 400)]
    assert ["reasoning_budget_message" in body for body in sent] == [False, True]


@pytest.mark.parametrize(
    "settings, complaint",
    [
        ({"default_budget": "lots"}, "default_budget is `lots`"),
        ({"default_budget": True}, "should be a number"),
        ({"default_budget": "auto-2"}, "default_budget is `auto-2`"),
        ({"stop_when_sure": 1.5}, "a confidence"),
        (
            {
                "effort_budgets": {"tiny": 5},
                "keys": {"a": {"key": "k", "effort_budgets": {}}},
                "aliases": {"q": {"model": "m", "default_budget": "tiny"}},
            },
            "default_budget is `tiny`",
        ),
    ],
)
def test_a_word_that_is_no_budget_is_a_bad_setting(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        Settings(upstream="http://127.0.0.1:1", **settings)


@pytest.mark.parametrize(
    "option", [{"reasoning": {"exclude": True}}, {"reasoning_format": "hidden"}, {"stream_reasoning": False}]
)
def test_an_option_that_hides_reasoning_is_taken_off_only_a_watched_request(option):
    [name] = option
    assert name in plan("sglang", **option).body
    assert name not in plan("sglang", thinking_token_budget=5, **option).body
