"""Replays of the exact bytes that vLLM 0.32, llama.cpp b9222, Ollama 0.24, Dynamo 1.6 and others sent."""

import json
from pathlib import Path
from unittest import mock

import pytest

from proxy.dialects import wire
from proxy.dialects.errors import from_reply
from proxy.dialects.known import by_models
from tests.support.backend import Stream
from tests.support.pure import chat, respond
from tests.support.wire import (
    events_in,
    final_response,
    joined,
    output_text,
    reasoning_tokens,
    stream_of,
    usage,
)

SERVERS = ["vllm", "llamacpp", "ollama", "dynamo"]
every_server = pytest.mark.parametrize("server", SERVERS)


def recorded(server, case):
    raw = (Path(__file__).parent / "recordings" / server / f"{case}.body").read_bytes()
    return [raw] if case.startswith("stream") else raw


def calls_in(response):
    return [
        (item["arguments"], item["status"]) for item in response["output"] if item["type"] == "function_call"
    ]


@every_server
def test_identification_by_the_list_of_models(server):
    dialect = by_models(json.loads(recorded(server, "models"))["data"])
    assert (dialect and dialect.name) == (None if server == "ollama" else server)


@every_server
@pytest.mark.parametrize("case", ["stream_reasoning_usage", "unary_reasoning"])
def test_ascii_reasoning_is_within_two_with_no_tokenizer(server, case):
    truth = 65 if server in ("llamacpp", "ollama") else 66
    outcome = chat(recorded(server, case), dialect=server).outcome
    assert abs(reasoning_tokens(outcome.usage) - truth) <= 2 and outcome.usage["completion_tokens"] == 91


@every_server
def test_chinese_reasoning_is_within_15_percent_with_no_tokenizer(server):
    response = final_response(respond(recorded(server, "stream_emoji"), dialect=server).events)
    assert reasoning_tokens(response["usage"]) == pytest.approx(33.5, rel=0.15)
    assert output_text(response).endswith("🌍🎉 Café")


@pytest.mark.parametrize("server", ["vllm", "llamacpp", "dynamo"])
def test_running_counts_hold_a_budget_on_chinese(server):
    answer = stream_of([{"content": "A"}])
    reply = chat(recorded(server, "stream_continuous_usage"), answer, dialect=server, thinking_budget=12)
    slack, one_character = 8, 3
    assert reply.outcome.budget_outcome == "cut"
    assert 12 <= reasoning_tokens(reply.outcome.usage) <= 12 + slack + one_character


@every_server
@pytest.mark.parametrize("case", ["stream_tool_calls_parallel", "unary_tool_calls_parallel"])
def test_parallel_calls(server, case):
    response = final_response(respond(recorded(server, case), dialect=server).events)
    assert [item["type"] for item in response["output"]] == ["reasoning", "function_call", "function_call"]
    assert [json.loads(arguments)["city"] for arguments, _ in calls_in(response)] == ["Paris", "Tokyo"]


@every_server
@pytest.mark.parametrize(
    "case, whole_calls",
    [("stream_cut_in_reasoning", 0), ("stream_tool_call_cut", 0), ("stream_second_tool_call_cut", 1)],
)
def test_a_reply_that_reached_its_cap_is_incomplete(server, case, whole_calls):
    cap = events_in(recorded(server, case)[0])[-1]["usage"]["completion_tokens"]
    response = final_response(respond(recorded(server, case), dialect=server, max_output_tokens=cap).events)
    assert response["status"] == "incomplete"
    assert [status for _, status in calls_in(response)].count("completed") == whole_calls


@every_server
def test_the_fold_says_what_the_stream_said(server):
    frames = recorded(server, "stream_emoji")
    message = chat(frames, dialect=server, stream=False).body["choices"][0]["message"]
    assert (message["role"], message["content"]) == ("assistant", joined(events_in(frames[0]), "content"))


@pytest.mark.parametrize("server", ["vllm", "llamacpp"])
def test_a_context_overflow_has_its_code(server):
    assert from_reply(400, recorded(server, "unary_context_overflow"), None).code == "context_length_exceeded"


@every_server
def test_most_real_frames_are_repeats(server):
    with mock.patch.object(wire, "loads", wraps=json.loads) as parse:
        reply = chat(recorded(server, "stream_reasoning_usage"), dialect=server)
    assert parse.call_count < len(reply.events) / 5


@pytest.mark.parametrize("server, truth", [("ollama-qwen35", 64), ("mlx-lm", 337)])
def test_a_space_that_joined_the_next_token_is_counted(server, truth):
    outcome = chat(recorded(server, "stream_space_joins_digit")).outcome
    assert reasoning_tokens(outcome.usage) == pytest.approx(truth, abs=1)


@pytest.mark.parametrize(
    "headers, details, source, count",
    [
        ({"x-litellm-call-id": "1"}, b'59,"text_tokens":32', "estimate", 65),
        ({"x-litellm-call-id": "1"}, b"59", "backend", 59),
        ({}, b'59,"text_tokens":32', "backend", 59),
    ],
)
async def test_a_count_that_litellm_made_up_is_an_estimate(
    start_backend, start_proxy, headers, details, source, count
):
    backend = await start_backend("openai")
    [frames] = recorded("litellm", "stream_made_up_count")
    backend.replies(Stream([frames.replace(b'59,"text_tokens":32', details)], headers))
    proxy = await start_proxy(upstream=backend.url)
    reply = await (await proxy.chat(thinking_budget=500)).json()
    counts = reply["usage"]["completion_tokens_details"]
    assert (reply["thinkgate"]["reasoning_tokens_source"], counts["reasoning_tokens"]) == (source, count)
    assert counts.get("text_tokens", 91 - count) == 91 - count


async def test_a_providers_count_of_more_than_it_showed_survives_litellm(start_backend, start_proxy):
    backend = await start_backend("openai")
    counts = usage(9, 902, completion_tokens_details={"reasoning_tokens": 900, "text_tokens": 2})
    frames = stream_of([{"reasoning_content": "A short summary."}, {"content": "A"}], counts=counts)
    backend.replies(Stream(frames, {"x-litellm-call-id": "1"}))
    reply = await (await (await start_proxy(upstream=backend.url)).chat(thinking_budget=5000)).json()
    assert (reply["thinkgate"]["reasoning_tokens_source"], reasoning_tokens(reply["usage"])) == (
        "backend",
        900,
    )
