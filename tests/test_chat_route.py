"""Chat and batch, from socket to socket."""

import asyncio
import gzip
import json
import re

import openai
import pytest
from aiohttp import web

from proxy.upstream.learning import refusals
from tests.support.backend import Stream, forever, says_ok
from tests.support.wire import (
    BATCH,
    CHAT,
    HI,
    chunk,
    completion,
    events_in,
    joined,
    reasoning_tokens,
    sse,
    stream_of,
    tokens,
    usage,
)

THINKS = tokens("reasoning_content", 6) + tokens("content", 2, "a")


def overthinks(body):
    if body["messages"][-1]["role"] == "assistant":
        return Stream(stream_of([{"content": "A"}], counts=usage(60, 2)))
    return Stream([*map(chunk, tokens("reasoning_content", 40)), forever()])


async def test_the_openai_client_gets_a_tokenized_count(proxy, backend):
    backend.replies(Stream(stream_of(THINKS)))
    async with openai.AsyncOpenAI(base_url=str(proxy.make_url("/v1")), api_key="k") as client:
        reply = await client.chat.completions.create(model="m", messages=[HI])
    assert reply.choices[0].message.content == " a0 a1"
    assert reply.usage.completion_tokens_details.reasoning_tokens == 6
    assert reply.model_extra["thinkgate"]["reasoning_tokens_source"] == "tokenizer"


async def test_a_request_that_needs_nothing_reaches_the_backend_as_its_own_bytes(proxy, backend):
    raw = b'{"model":  "m", "messages": [], "seed": 123456789012345678901234567890}'
    await proxy.post(f"{CHAT}?api-version=1", data=raw)
    request, received = backend.requests[0]
    assert (received, request.query_string) == (raw, "api-version=1")


@pytest.mark.parametrize("stream", [False, True])
async def test_a_cut_hangs_up_and_continues(proxy, backend, stream):
    backend.script = overthinks
    reply = await proxy.chat(
        stream=stream, thinking_token_budget=4, headers={"X-Thinkgate-Terminal-Event": "true"}
    )
    final = events_in(await reply.read())[-1]["response"] if stream else await reply.json()
    assert (reasoning_tokens(final["usage"]), final["thinkgate"]["budget_outcome"]) == (12, "cut")
    await asyncio.wait_for(backend.hung_up.wait(), 5)


@pytest.mark.parametrize("in_stream", [False, True])
async def test_a_refused_field_is_dropped_and_remembered_for_that_model(proxy, backend, in_stream):
    error = {"error": {"message": "thinking_token_budget is unknown", "code": 400}}

    def picky(body):
        if "thinking_token_budget" not in body:
            return says_ok(body)
        return Stream([sse(error)]) if in_stream else web.json_response(error, status=400)

    backend.script = picky
    for model in ("m", "m", "other"):
        assert (await proxy.chat(model=model, thinking_budget=4)).status == 200
    assert ["thinking_token_budget" in body for body in backend.seen] == [True, False, False, True, False]


def refusing(field, unless=lambda body: False):
    error = {"error": {"message": f"{field} is not supported"}}
    return lambda body: (
        web.json_response(error, status=400) if body.get(field) and not unless(body) else says_ok(body)
    )


async def test_a_refusal_is_forgotten_after_a_while(proxy, backend, monkeypatch):
    monkeypatch.setattr(refusals, "REFUSAL_LASTS_S", -1)
    backend.script = refusing("thinking_token_budget")
    await proxy.chat(thinking_budget=4), await proxy.chat(thinking_budget=4)
    assert ["thinking_token_budget" in body for body in backend.seen] == [True, False, True, False]


@pytest.mark.parametrize("field, accepted_before", [("stream", False), ("thinking_token_budget", True)])
async def test_one_clients_refusal_does_not_weaken_anothers_budget(proxy, backend, field, accepted_before):
    backend.script = refusing(field, unless=lambda body: not body.get("odd"))
    for odd in (*[False] * accepted_before, True, False):
        assert (await proxy.chat(thinking_budget=4, odd=odd)).status == 200
    assert [field in body for body in backend.seen[-3:]] == [True, False, True]


async def test_a_refusal_that_persists_is_the_clients_error(proxy, backend):
    backend.script = lambda _: web.json_response({"message": "bad thinking_token_budget"}, status=400)
    assert [(await proxy.chat(thinking_budget=4)).status for _ in range(2)] == [400, 400]
    assert len(backend.seen) == 4


@pytest.mark.parametrize(
    "reply, status, code, said",
    [
        (
            lambda: web.json_response({"message": "slow", "code": 429}, status=429),
            429,
            "rate_limit_exceeded",
            "slow",
        ),
        (
            lambda: web.json_response({"error": {"message": "no", "code": "mine"}}, status=404),
            404,
            "mine",
            "no",
        ),
        (lambda: web.json_response({"detail": [{"msg": "odd"}]}, status=422), 422, "invalid_prompt", "odd"),
        (lambda: web.Response(text="<h1>down</h1>", status=503), 503, "server_error", "down"),
        (lambda: web.Response(status=307, headers={"Location": "/v1/x"}), 502, "server_error", "redirect"),
        (lambda: web.json_response({}), 502, "server_error", "finish reason"),
        (lambda: completion({"content": "x"}, "abort"), 502, "server_error", "abort"),
    ],
)
async def test_errors_share_one_envelope(proxy, backend, reply, status, code, said):
    backend.script = lambda _: reply()
    answer = await proxy.chat()
    error = (await answer.json())["error"]
    assert (answer.status, error["code"], set(error)) == (status, code, {"message", "type", "param", "code"})
    assert said in error["message"] and len(backend.seen) == 1


async def test_retry_after_and_rate_limit_headers_are_kept(proxy, backend):
    backend.replies(
        web.json_response({}, status=429, headers={"Retry-After": "7"}),
        web.json_response(completion({"content": "x"}), headers={"X-Ratelimit-Remaining": "3"}),
    )
    assert (await proxy.chat()).headers["Retry-After"] == "7"
    assert (await proxy.chat()).headers["X-Ratelimit-Remaining"] == "3"


async def test_an_error_after_only_a_ping_is_still_an_http_status(proxy, backend):
    backend.replies(Stream([b":\n\n", sse({"error": {"message": "maximum context length is 8"}})]))
    reply = await proxy.chat(stream=True)
    assert (reply.status, (await reply.json())["error"]["code"]) == (400, "context_length_exceeded")


@pytest.mark.parametrize(
    "fields", [{"model": 1}, {"messages": "hi"}, {"stream": "yes"}, {"n": 0}, {"nvext": 1}]
)
async def test_a_mistyped_field_is_a_400(proxy, backend, fields):
    reply = await proxy.chat(**fields)
    assert (reply.status, (await reply.json())["error"]["param"], backend.seen) == (400, *fields, [])


async def test_a_gzipped_stream_arrives_plain(proxy, backend):
    packed = gzip.compress(b"".join(stream_of([{"content": "x" * 2_000_000}, {"content": "y"}])))
    backend.replies(Stream([packed[:99], packed[99:]], {"Content-Encoding": "gzip"}))
    reply = await proxy.chat(stream=True)
    assert "Content-Encoding" not in reply.headers
    assert joined(events_in(await reply.read()), "content") == "x" * 2_000_000 + "y"


async def test_a_local_tokenizer_counts_and_watches(start_proxy, backend, tmp_path):
    from tokenizers import Tokenizer, models

    letters = {letter: number for number, letter in enumerate("abc")}
    Tokenizer(models.BPE(letters, [])).save(str(tmp_path / "tokenizer.json"))
    proxy = await start_proxy(dialect="ollama", tokenizer=str(tmp_path / "tokenizer.json"))
    backend.replies(Stream(stream_of([{"reasoning": "abc"}] * 9, counts=usage(1, 99))), Stream(stream_of([])))
    body = await (await proxy.chat(thinking_budget=6)).json()
    assert (body["choices"][0]["message"]["reasoning"], reasoning_tokens(body["usage"])) == ("abcabc", 6)
    assert body["thinkgate"]["reasoning_tokens_source"] == "tokenizer"


async def test_a_tokenize_route_that_fails_leaves_an_estimate(start_proxy, backend):
    proxy = await start_proxy(dialect="trtllm")
    backend.replies(Stream(stream_of(THINKS)), web.Response(status=500))
    assert (await (await proxy.chat()).json())["thinkgate"]["reasoning_tokens_source"] == "estimate"


def batch_of(count, **fields):
    return {"model": "m", "messages": [[{"role": "user", "content": str(n)}] for n in range(count)], **fields}


async def test_a_batch_sums_usage_hidden_reasoning_included(proxy, backend):
    def numbered(body):
        number = int(body["messages"][0]["content"])
        counts = usage(10, 9, 2 if number else None, prompt_tokens_details={"cached_tokens": number})
        return completion({"reasoning": "secret " * 3, "content": str(number)}, counts=counts)

    backend.script = numbered
    raw = await (await proxy.post(BATCH, json=batch_of(3, include_reasoning=False))).read()
    body = json.loads(raw)
    assert [(c["index"], c["message"]["content"]) for c in body["choices"]] == [(0, "0"), (1, "1"), (2, "2")]
    assert body["usage"] == usage(30, 27, 7, prompt_tokens_details={"cached_tokens": 3})
    assert body["thinkgate"]["reasoning_tokens_source"] == "tokenizer" and b"secret" not in raw


async def test_a_batch_reports_its_worst_outcome_and_counts_each_generation(start_proxy, backend):
    proxy = await start_proxy(enforce=False)
    backend.script = lambda body: completion(
        {"reasoning": "a"}, counts=usage(1, 99, 50 if body["messages"][0]["content"] == "1" else 1)
    )
    body = await (await proxy.post(BATCH, json=batch_of(3, thinking_budget=9))).json()
    assert body["thinkgate"]["budget_outcome"] == "overrun"
    assert re.search(
        r'thinkgate_endings_total\{.*"completed".* 3', await (await proxy.get("/metrics")).text()
    )


async def test_a_batch_is_logged_with_its_worst_ending(proxy, backend, capsys):
    backend.script = lambda body: completion(
        {}, "length" if body["messages"][0]["content"] == "1" else "stop"
    )
    await (await proxy.post(BATCH, json=batch_of(3))).read()
    await proxy.close()
    assert '"status":"incomplete"' in capsys.readouterr().err


async def test_one_failure_in_a_batch_cancels_the_rest(start_proxy, backend):
    async def first_fails(body):
        if len(backend.seen) < 2:
            await forever().wait()
        return web.json_response({"error": {"message": "no"}}, status=429)

    backend.script = first_fails
    proxy = await start_proxy(batch_concurrency=2)
    assert (await proxy.post(BATCH, json=batch_of(9))).status == 429
    await asyncio.wait_for(backend.hung_up.wait(), 5)
    assert len(backend.seen) == 2


@pytest.mark.parametrize(
    "body",
    [
        batch_of(0),
        batch_of(1025),
        batch_of(1, n=2),
        batch_of(1, stream=True),
        batch_of(2, thinking_budget=-5),
    ],
)
async def test_a_bad_batch_is_a_400(proxy, backend, body):
    assert ((await proxy.post(BATCH, json=body)).status, backend.seen) == (400, [])
