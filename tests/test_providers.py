"""Transcripts of what other providers do differently: usage, endings, reasoning and errors."""

import json

import pytest

from proxy.core.errors import ApiError
from proxy.dialects.errors import from_reply
from proxy.dialects.known import by_host, by_models, by_name
from proxy.reasoning.reading import choice
from tests.support.pure import chat, count_words, plan, respond
from tests.support.wire import (
    DONE,
    HI,
    call,
    chunk,
    completion,
    joined,
    output_text,
    reasoning_tokens,
    sse,
    stream_of,
    tokens,
    usage,
    usage_chunk,
)


def counts(used):
    return used["prompt_tokens"], used["completion_tokens"], reasoning_tokens(used), used["total_tokens"]


@pytest.mark.parametrize("thought", [[], tokens("reasoning_content", 9)])
@pytest.mark.parametrize("reported", [300, None], ids=["xai", "gemini"])
def test_reasoning_outside_the_completion_is_added_to_it(thought, reported):
    reply = chat(stream_of([*thought, {"content": "A"}], counts=usage(12, 2, reported, total_tokens=314)))
    assert (counts(reply.events[-1]["usage"]), reply.outcome.source) == ((12, 302, 300, 314), "backend")


def test_a_count_at_the_root_of_the_usage_is_made_to_agree():
    reported = usage(10, 20, 9, reasoning_tokens=0)
    reply = chat(stream_of([*tokens("reasoning_content", 9), {"content": "A"}], counts=reported))
    assert reply.events[-1]["usage"] == usage(10, 20, 9, reasoning_tokens=9)


def test_a_total_that_cached_tokens_explain_is_not_reasoning():
    given = usage(12, 2, total_tokens=114, prompt_tokens_details={"cached_tokens": 100})
    assert chat(stream_of([{"content": "A"}], counts=given)).outcome.usage == given


@pytest.mark.parametrize(
    "given, expected", [(usage(87, 6), (19, 71, 65, 90)), (usage(19, 74), (19, 74, 65, 93))]
)
def test_with_a_format_ollama_counts_the_reasoning_as_prompt(given, expected):
    frames = stream_of([*tokens("reasoning", 65), *tokens("content", 5)], counts=given)
    reply = chat(frames, dialect="ollama", stream=False, response_format={"type": "json_object"})
    assert reply.sent[0]["stream"] and counts(reply.body["usage"]) == expected


def test_deepseeks_cache_hits_are_cached_tokens_and_need_no_report():
    given = usage(9, 1, prompt_cache_hit_tokens=8)
    for last in (
        chat(stream_of([], counts=given)).events[-1],
        json.loads(chat(json.dumps(completion({}, counts=given)).encode(), stream=False).raw),
    ):
        assert last["usage"]["prompt_tokens_details"] == {"cached_tokens": 8} and "thinkgate" not in last


@pytest.mark.parametrize(
    "tail",
    [
        [chunk(finish="stop"), chunk(usage=usage(1, 9))],
        [chunk({"content": "x"}, usage=usage(1, 9)), chunk(finish="stop")],
        [chunk(finish="stop", usage=usage(1, 9)), chunk()],
        [chunk(finish="stop", usage=usage(1, 9)), usage_chunk(usage(1, 9))],
    ],
)
def test_usage_goes_out_once(tail):
    events = chat([*map(chunk, tokens("reasoning", 3)), *tail, DONE]).events
    assert [reasoning_tokens(event["usage"]) for event in events if event.get("usage")] == [3]


def test_a_client_that_asks_for_running_usage_gets_it_at_once():
    frames = [chunk({"role": "assistant"}, usage=usage(1, 0)), chunk({"content": "x"}, usage=usage(1, 1))]
    options = {"include_usage": True, "continuous_usage_stats": True}
    assert chat(frames, stream_options=options).raw.startswith(b"".join(frames))


def in_tags(opening, closing):
    return lambda words: [
        {"content": piece} for piece in (opening[:2], opening[2:], *words, closing[:2], closing[2:])
    ]


SHAPES = {
    "parts": lambda words: [
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": w}]}]} for w in words
    ],
    "blocks": lambda words: [{"thinking_blocks": [{"type": "thinking", "thinking": w}]} for w in words],
    "details": lambda words: [
        {"reasoning_details": [{"type": "reasoning.summary", "summary": w}]} for w in words
    ],
    "field-and-details": lambda words: [
        *({"reasoning": w} for w in words),
        {"reasoning_details": [{"type": "reasoning.text", "text": "".join(words)}]},
    ],
    "field-and-tags": lambda words: [
        {"content": "<think>"},
        *({"reasoning": w, "content": w} for w in words),
        {"content": "</think>"},
    ],
    "field-then-tags": lambda words: [
        *({"reasoning": w} for w in words),
        {"content": f"<think>{''.join(words)}</think>"},
    ],
    "tags-then-field": lambda words: [*in_tags("<think>", "</think>")(words), {"reasoning": "".join(words)}],
    "seed": in_tags("<seed:think>", "</seed:think>"),
    "magistral": in_tags("[THINK]", "[/THINK]"),
    "kimi": in_tags("◁think▷", "◁/think▷"),
    "gemma": in_tags("<|channel>thought", "<channel|>"),
}
every_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


def thinks(shape, count):
    return stream_of([*shape([f" t{n}" for n in range(count)]), {"content": "A"}], counts=usage(5, 99))


@every_shape
def test_reasoning_of_any_shape_is_shown_once(shape):
    response = respond(thinks(shape, 3)).body
    thought = "".join(part["text"] for item in response["output"] for part in item.get("summary", ()))
    assert (thought, output_text(response)) == (" t0 t1 t2", "A")


@every_shape
@pytest.mark.parametrize("stream", [False, True])
def test_reasoning_of_any_shape_is_hidden_and_counted(shape, stream):
    reply = chat(thinks(shape, 3), include_reasoning=False, tokenizer=count_words, stream=stream)
    answer = joined(reply.events, "content") if stream else reply.body["choices"][0]["message"]["content"]
    assert (answer, b" t1" in reply.raw, reasoning_tokens(reply.outcome.usage)) == ("A", False, 3)


@every_shape
def test_reasoning_of_any_shape_is_budgeted(shape):
    reply = respond(thinks(shape, 99), stream_of([{"content": "B"}]), dialect="ollama", thinking_budget=2)
    assert output_text(reply.body) == "B" and str(reply.sent[1]["messages"][-1]).count(" t0 t1") == 1


def test_other_reasoning_in_tags_after_a_field_is_not_taken_for_a_repeat():
    frames = stream_of([{"reasoning": "a"}, {"content": "<think> b c</think>A"}])
    assert reasoning_tokens(chat(frames, tokenizer=count_words).outcome.usage) == 3


def test_tags_from_the_settings():
    frames = thinks(in_tags("<mull>", "</mull>"), 3)
    reply = chat(frames, policy={"think_tags": ("<mull>", "</mull>")}, tokenizer=count_words)
    assert reasoning_tokens(reply.outcome.usage) == 3


def test_the_fold_joins_parts_and_blocks_as_a_whole_reply_has_them():
    def message(shape):
        return chat(thinks(SHAPES[shape], 2), stream=False).body["choices"][0]["message"]

    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": " t0 t1"}]}
    assert message("parts")["content"] == [thinking, {"type": "text", "text": "A"}]
    assert message("blocks")["thinking_blocks"] == [{"type": "thinking", "thinking": " t0 t1"}]


def test_reasoning_too_long_to_keep_is_still_relayed_and_estimated(monkeypatch):
    monkeypatch.setattr(choice, "MOST_KEPT", 10)
    monkeypatch.setattr("proxy.reasoning.counting.usage.MOST_KEPT", 10)
    reply = chat(stream_of([{"reasoning": f" t{n}", "n": n + 1} for n in range(50)]), tokenizer=count_words)
    assert (reasoning_tokens(reply.outcome.usage), reply.outcome.source) == (50, "estimate")


@pytest.mark.parametrize(
    "finish, arguments, status, reason",
    [
        ("model_length", "{}", "incomplete", "max_output_tokens"),
        ("MAX_TOKENS", "{}", "incomplete", "max_output_tokens"),
        ("repetition", "{}", "incomplete", "max_output_tokens"),
        ("sensitive", "{}", "incomplete", "content_filter"),
        ("content_filter: OTHER", "{}", "incomplete", "content_filter"),
        ("network_error", '{"a', "failed", None),
        ("novel", '{"a', "incomplete", "max_output_tokens"),
        ("novel", "", "incomplete", "max_output_tokens"),
        ("novel", "{}", "completed", None),
        ("tool_calls", '{"a', "completed", None),
    ],
)
def test_other_providers_finish_reasons(finish, arguments, status, reason):
    reply = chat(stream_of([call(0, "c", "f"), *(call(0, arguments=piece) for piece in arguments)], finish))
    assert (reply.outcome.ending.status, reply.outcome.ending.reason) == (status, reason)
    assert f'"{finish}"'.encode() in reply.raw


def test_openrouters_native_finish_reason_counts():
    last = {"choices": [{"delta": {}, "finish_reason": "stop", "native_finish_reason": "max_tokens"}]}
    assert chat([sse(last)]).outcome.ending.status == "incomplete"


@pytest.mark.parametrize(
    "body, status",
    [
        ({"choices": None, "base_resp": {"status_code": 1002, "status_msg": "why"}}, 429),
        ({"error_message": "why", "error_type": "invalid_request_error"}, 400),
        ([{"error": {"code": 503, "message": "why"}}], 503),
        ({"choices": [{"error": {"code": 429, "message": "why"}}]}, 429),
        ({"success": False, "msg": "why"}, 502),
    ],
)
def test_an_error_with_status_200_is_an_error(body, status):
    for reply in (json.dumps(body).encode(), [sse(body)]):
        error = chat(reply).outcome.ending.error
        assert (error.status, error.message) == (status, "why")


def test_an_error_keeps_its_other_fields_and_an_overflow_is_found_in_them():
    body = {
        "error": {
            "message": "Provider returned error",
            "code": 400,
            "metadata": {"raw": "context length is only 8"},
        }
    }
    error = from_reply(400, json.dumps(body).encode(), None).envelope()["error"]
    assert (error["metadata"], error["code"]) == (body["error"]["metadata"], "context_length_exceeded")


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_refused_key_or_model_is_no_invalid_prompt(status):
    assert ApiError(status, "no").envelope()["error"]["code"] != "invalid_prompt"


@pytest.mark.parametrize(
    "dialect, fields, expected",
    [
        (
            "generic",
            {"thinking": {"type": "adaptive", "budget_tokens": 99}, "thinking_token_budget": 5},
            {"thinking": {"type": "adaptive", "budget_tokens": 5}, "thinking_token_budget": 5},
        ),
        ("dashscope", {"thinking_token_budget": 0}, {"thinking_budget": 1}),
        ("dashscope", {"enable_thinking": False}, {"enable_thinking": False}),
        (
            "openrouter",
            {"reasoning_effort": "none"},
            {"reasoning_effort": "none", "reasoning": {"enabled": False}},
        ),
        (
            "openrouter",
            {"max_tokens": 20, "thinking_token_budget": 50},
            {"max_tokens": 20, "reasoning": {"max_tokens": 19}},
        ),
        ("ollama", {"reasoning_effort": "minimal"}, {}),
        ("ollama", {"reasoning_effort": "low"}, {"reasoning_effort": "low"}),
    ],
)
def test_what_each_backend_is_sent(dialect, fields, expected):
    body = plan(dialect, {"default_budget": 50, "effort_budgets": {"minimal": 1, "low": 2}}, **fields).body
    assert {
        key: body[key] for key in body.keys() - {"model", "messages", "stream", "stream_options"}
    } == expected


def test_deepseek_gets_a_history_field_beside_every_call():
    turn = [HI, {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}]
    reply = respond(
        stream_of([]),
        dialect="deepseek",
        input=[*turn, {"type": "function_call_output", "call_id": "c", "output": "7"}],
    )
    assert reply.sent[0]["messages"][1]["reasoning_content"] == ""


@pytest.mark.parametrize(
    "found, name",
    [
        (by_host("dashscope-intl.aliyuncs.com"), "dashscope"),
        (by_host("mine.openai.azure.com"), "azure"),
        (by_host("notapi.x.ai"), None),
        (by_models([{"owned_by": "llama-swap"}]), "llama-swap"),
        (by_name("LM Studio"), "lmstudio"),
    ],
)
def test_how_a_dialect_is_recognised(found, name):
    assert (found and found.name) == name


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("team.cognitiveservices.azure.com", "azure"),
        ("team.services.ai.azure.com", "azure"),
        ("space.cn-beijing.maas.aliyuncs.com", "dashscope"),
    ],
)
def test_a_provider_is_known_at_its_other_hosts(host, name):
    assert by_host(host).name == name
