"""/v1/messages and its count over HTTP: budgets, errors, counting, and the choice to relay."""

import asyncio
import gc
import gzip
import json
import tracemalloc

import pytest
from aiohttp import web
from yarl import URL

from proxy.server.routes.messages import COUNT_TOKENS, MESSAGES
from proxy.upstream import routing
from tests.support.backend import Stream, forever, says_ok
from tests.support.model import Model
from tests.support.wire import CHAT, HI, chunk, completion, events_in, sse, usage
from tests.test_memory import BIG, held_by_thinkgate

either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
both_routes = pytest.mark.parametrize("path", [MESSAGES, COUNT_TOKENS])

NATIVE = {"id": "msg_native", "type": "message"}
OVERFLOW = "This model's maximum context length is 2048 tokens. However, you requested 9010 tokens."
CAP_TOO_LARGE = "max_tokens=9000 cannot be greater than max_model_len=2048."
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def ask(proxy, path=MESSAGES, headers=None, **fields):
    return proxy.post(
        path, json={"model": "m", "max_tokens": 9000, "messages": [HI], **fields}, headers=headers
    )


def enabled(budget):
    return {"type": "enabled", "budget_tokens": budget}


def refusal(message, status=400, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status)


def paths(backend):
    return [request.path_qs for request, _ in backend.requests]


def has_routes(backend, routes):
    """Answer each of these paths with what its function returns, and chat as usual."""
    backend.script = lambda body: routes.get(backend.requests[-1][0].path, says_ok)(body)


async def error_in(reply, status):
    body = await reply.json()
    assert (reply.status, body["type"], body["request_id"]) == (
        status,
        "error",
        reply.headers["X-Request-Id"],
    )
    return body["error"]


@pytest.fixture
def generic(backend):
    backend.owner = "someone"
    has_routes(backend, {MESSAGES: lambda _: NATIVE, COUNT_TOKENS: lambda _: {"input_tokens": 77}})
    return backend


# Budgets


@either_way
async def test_the_budget_holds_and_the_usage_says_so(start_proxy, backend, stream):
    backend.script = Model()
    reply = await ask(await start_proxy(dialect="ollama"), stream=stream, thinking=enabled(16))
    totals = events_in(await reply.read())[-2] if stream else await reply.json()
    assert totals["usage"]["output_tokens_details"] == {"thinking_tokens": 16}
    assert totals["thinkgate"]["budget_outcome"] == "cut"


@pytest.mark.parametrize(
    "fields, header, budget",
    [
        ({}, None, 10),
        ({"output_config": {"effort": "xhigh"}}, None, 10),
        ({"output_config": {"effort": "low"}}, None, 20),
        ({"output_config": {"effort": "low"}, "model": "quick"}, None, 20),
        ({"output_config": {"effort": "low"}, "model": "m@think-30"}, None, 30),
        ({"output_config": {"effort": "low"}, "model": "m@think-30"}, "40", 40),
        ({"output_config": {"effort": "low"}, "thinking": enabled(50)}, "40", 50),
        ({"output_config": {"effort": "high"}}, None, 64),
        ({"thinking": enabled(31999)}, None, 64),
        ({"thinking": enabled(-1)}, None, 64),
        ({"thinking": enabled(50), "nvext": {"max_thinking_tokens": 7}}, None, 7),
        ({"model": "quick"}, None, 5),
    ],
)
async def test_the_budget_is_chosen_in_order(start_proxy, backend, fields, header, budget):
    aliases = {"quick": {"model": "m", "default_budget": 5}}
    efforts = {"low": 20, "high": 999}
    proxy = await start_proxy(default_budget=10, max_budget=64, effort_budgets=efforts, aliases=aliases)
    message = await (await ask(proxy, headers=header and {"X-Thinkgate-Budget": header}, **fields)).json()
    (sent,) = backend.seen
    assert (sent["thinking_token_budget"], sent["model"], "reasoning_effort" in sent) == (budget, "m", False)
    assert message["model"] == fields.get("model", "m")


async def test_only_the_clients_unasked_budget_is_clamped(start_proxy):
    proxy = await start_proxy(max_budget=64)
    for name, fields in [
        ("thinking_token_budget", {"thinking_token_budget": 65}),
        ("budget_tokens", {"thinking": enabled(2**31)}),
        ("budget_tokens", {"thinking": enabled(-2)}),
    ]:
        assert name in (await error_in(await ask(proxy, **fields), 400))["message"]


async def test_an_effort_gives_no_budget_to_thinking_that_is_off(start_proxy, backend):
    proxy = await start_proxy(effort_budgets={"high": 99})
    await ask(proxy, thinking={"type": "disabled"}, output_config={"effort": "high"})
    (sent,) = backend.seen
    assert sent["chat_template_kwargs"]["enable_thinking"] is False and "thinking_token_budget" not in sent


async def test_a_chat_backend_never_gets_anthropics_thinking_object(generic, start_proxy):
    await ask(await start_proxy(messages="translate"), thinking=enabled(16))
    (sent,) = generic.seen
    assert sent["thinking_token_budget"] == 16 and "thinking" not in sent


# Keys and errors


async def test_the_key_becomes_a_bearer_token_and_anthropics_headers_stay_behind(proxy, backend):
    await ask(proxy, f"{MESSAGES}?beta=true", {"x-api-key": "k", "Anthropic-Beta": "b", "X-Team": "t"})
    await ask(proxy, headers={"x-api-key": "k", "Authorization": "Bearer other"})
    first, second = (request.headers for request, _ in backend.requests)
    assert (first["Authorization"], first["X-Team"], second["Authorization"]) == (
        "Bearer k",
        "t",
        "Bearer other",
    )
    assert "Anthropic-Beta" not in first and "x-api-key" not in first and paths(backend) == [CHAT, CHAT]


async def test_an_engine_that_wants_a_bearer_token_is_not_mistaken_for_generic(aiohttp_server, start_proxy):
    async def models(request):
        status = 200 if request.headers.get("Authorization") == "Bearer k" else 401
        return web.json_response({"data": [{"id": "m", "owned_by": "vllm"}]}, status=status)

    async def generate(request):
        return web.json_response(completion({"content": "ok"}) if request.path == CHAT else NATIVE)

    app = web.Application()
    app.add_routes([web.get("/v1/models", models), web.post("/{path:.*}", generate)])
    proxy = await start_proxy(upstream=str((await aiohttp_server(app)).make_url("")))
    assert (await (await ask(proxy, headers={"x-api-key": "k"})).json())["stop_reason"] == "end_turn"


@both_routes
async def test_thinkgates_own_errors_are_in_anthropics_envelope(start_proxy, backend, path):
    keys = {"team": {"key": "k", "models": ["m"]}}
    proxy, key = await start_proxy(keys=keys, max_body_bytes=2000, max_requests=1), {"x-api-key": "k"}
    assert (await error_in(await ask(proxy, path), 401))["type"] == "authentication_error"
    assert (await error_in(await ask(proxy, path, key, model="other"), 404))["type"] == "not_found_error"
    assert (await error_in(await ask(proxy, path, key, system="x" * 2000), 413))[
        "type"
    ] == "request_too_large"
    assert "`model`" in (await error_in(await ask(proxy, path, key, model=1), 400))["message"]
    assert "`stream`" in (await error_in(await ask(proxy, path, key, stream="yes"), 400))["message"]
    assert "JSON" in (await error_in(await proxy.post(path, data=b"{", headers=key), 400))["message"]
    backend.replies(Stream([chunk({"content": "a"}), forever()]))
    async with ask(proxy, headers=key, stream=True):
        full = await ask(proxy, path, key)
        assert ((await error_in(full, 503))["type"], full.headers["Retry-After"]) == ("overloaded_error", "1")
    assert [request.headers.get("Authorization") for request, _ in backend.requests] == [None]


@either_way
@pytest.mark.parametrize("words", [OVERFLOW, CAP_TOO_LARGE])
async def test_a_cap_that_does_not_fit_is_left_out(proxy, backend, stream, words):
    backend.script = lambda body: refusal(words) if "max_tokens" in body else says_ok(body)
    reply = await ask(proxy, stream=stream)
    assert reply.status == 200 and "end_turn" in await reply.text()
    assert [body.get("max_tokens") for body in backend.seen] == [9000, None]


async def test_an_overflow_is_a_400_after_one_more_try(proxy, backend):
    backend.script = lambda _: refusal(OVERFLOW, 500)
    error = await error_in(await ask(proxy), 400)
    assert error["message"].startswith("prompt is too long: 9010 tokens > 2048") and len(backend.seen) == 2


@pytest.mark.parametrize(
    "cap, script",
    [
        (0, lambda _: refusal(OVERFLOW)),
        (9, lambda _: refusal("max_tokens is too small")),
        (9, lambda _: Stream([chunk({"content": "a"}), sse({"error": {"message": OVERFLOW}})])),
    ],
    ids=["no content is wanted", "another refusal", "the reply has begun"],
)
async def test_the_cap_is_never_left_out_otherwise(proxy, backend, cap, script):
    backend.script = script
    text = await (await ask(proxy, max_tokens=cap, stream=True)).text()
    assert "invalid_request_error" in text and "message_stop" not in text and len(backend.seen) == 1


@both_routes
@pytest.mark.parametrize("script", [says_ok, lambda _: refusal(OVERFLOW), lambda _: refusal("no", 404)])
@pytest.mark.parametrize("owner, model", [("vllm", "m"), ("someone", "m"), ("someone", None)])
async def test_an_ended_request_frees_its_body(start_proxy, backend, path, script, owner, model):
    backend.script, backend.owner = script, owner
    proxy = await start_proxy()
    gc.disable()
    tracemalloc.start()
    try:
        await (await ask(proxy, path, model=model, messages=BIG)).read()
        while proxy.gateway.drain.in_flight:
            await asyncio.sleep(0.005)
        await proxy.get("/healthz")
        assert (held_by_thinkgate(), proxy.gateway.memory.total) == (0, 0)
    finally:
        tracemalloc.stop()
        gc.enable()


# Counting


async def count(proxy, **fields):
    return (await (await ask(proxy, COUNT_TOKENS, **fields)).json())["input_tokens"]


@pytest.fixture
async def renders(aiohttp_server):
    """A backend that counts words, and one more for the token that opens a prompt."""
    seen = []

    async def answer(request):
        seen.append((request.path, body := await request.json()))
        if request.path == "/apply-template":
            return web.json_response({"prompt": "three short words"})
        if request.path == CHAT:
            return web.json_response(completion({"content": "a"}, "length", usage(500, 1)))
        words = body.get("content", "just two").split()
        return web.json_response({"tokens": words + ["opening"] * body.get("add_special", False)})

    app = web.Application()
    app.router.add_post("/{path:.*}", answer)
    return str((await aiohttp_server(app)).make_url("")), seen


@pytest.mark.parametrize(
    "dialect, content, tokens, asked",
    [
        ("vllm", "hi", 2, ["/tokenize"]),
        ("llamacpp", "hi", 4, ["/apply-template", "/tokenize"]),
        ("llamacpp", [IMAGE], 500, [CHAT]),
        ("ollama", "hi", 500, [CHAT]),
        ("sglang", "hi", 500, [CHAT]),
    ],
)
async def test_a_count_takes_the_cheapest_way_that_is_right(
    start_proxy, renders, dialect, content, tokens, asked
):
    url, seen = renders
    proxy = await start_proxy(upstream=url, dialect=dialect)
    assert await count(proxy, messages=[{"role": "user", "content": content}]) == tokens
    assert [path for path, _ in seen] == asked


async def test_with_no_counting_route_one_token_is_generated_and_not_watched(start_proxy, backend):
    proxy = await start_proxy(default_budget=0, break_loops=True, strict_budget=True)
    assert await count(proxy, model="m@think-off", stream=True) == 10
    off = {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}}
    assert backend.seen == [{"model": "m", "messages": [HI], "max_tokens": 1, **off}]


async def test_a_count_is_never_made_up(start_proxy, backend):
    proxy = await start_proxy(dialect="llamacpp")
    backend.script = lambda _: completion({"content": "a"}) | {"usage": None}
    await error_in(await ask(proxy, COUNT_TOKENS), 502)
    has_routes(backend, {"/apply-template": lambda _: refusal("slow down", 429)})
    await error_in(await ask(proxy, COUNT_TOKENS), 429)


# Relaying


@pytest.mark.parametrize("raw", [b'{ "model": "m", "container": "c" }', b'{"messages": []}', b"not JSON"])
async def test_a_generic_backend_gets_the_request_as_it_came(generic, proxy, raw):
    reply = await proxy.post(
        f"{MESSAGES}?beta=true", data=raw, headers={"x-api-key": "k", "anthropic-beta": "b"}
    )
    ((request, heard),) = generic.requests
    assert (await reply.json(), request.path_qs, heard) == (NATIVE, f"{MESSAGES}?beta=true", raw)
    assert [request.headers.get(name) for name in ("x-api-key", "anthropic-beta", "Authorization")] == [
        "k",
        "b",
        None,
    ]


async def test_a_relayed_request_keeps_to_aliases_and_to_its_keys_models(generic, start_proxy):
    proxy = await start_proxy(
        aliases={"quick": {"model": "m"}}, keys={"team": {"key": "k", "models": ["quick"]}}
    )
    key = {"x-api-key": "k"}
    for model in ("m", None):
        await error_in(await ask(proxy, headers=key, model=model), 404)
    assert await (await ask(proxy, headers=key, model="quick")).json() == NATIVE
    assert [body["model"] for body in generic.seen] == ["m"]


def zipped(message):
    body = gzip.compress(json.dumps({"error": {"message": message}}).encode())
    return web.Response(body=body, status=404, headers={"Content-Encoding": "gzip"})


@pytest.mark.parametrize(
    "missing",
    [
        lambda _: web.Response(text="404 page not found", status=404),
        lambda _: refusal("Invalid URL (POST /v1/messages)", 404),
        lambda _: zipped("File Not Found"),
        lambda _: web.Response(status=405),
        lambda _: refusal("This model has no such API", 501),
    ],
)
async def test_a_missing_route_is_translated_and_remembered(generic, proxy, missing):
    has_routes(generic, {MESSAGES: missing})
    for _ in range(2):
        assert (await (await ask(proxy)).json())["content"][0]["text"] == "ok"
    assert await count(proxy) == 10 and paths(generic) == [MESSAGES, CHAT, CHAT, CHAT]


async def test_a_missing_route_is_tried_again_after_a_change_or_a_while(generic, proxy, monkeypatch):
    has_routes(generic, {MESSAGES: lambda _: web.Response(status=404)})
    await ask(proxy)
    proxy.gateway.snapshot.router.upstreams[0].forget()
    monkeypatch.setattr(routing, "MISSING_LASTS_S", 0)
    await ask(proxy)
    await ask(proxy)
    assert paths(generic) == [MESSAGES, CHAT] * 3


@pytest.mark.parametrize(
    "not_found",
    [
        lambda _: refusal("`m` does not exist", 404),
        lambda _: refusal("No such model.", 404),
        lambda _: refusal("Unknown.", 404, code="model_not_found"),
        lambda _: refusal("Not found: file_011", 404),
        lambda _: zipped("model: m"),
    ],
)
async def test_a_404_about_something_else_is_relayed(generic, proxy, not_found):
    has_routes(generic, {MESSAGES: not_found})
    for _ in range(2):
        reply = await ask(proxy)
        assert (reply.status, list(await reply.json(content_type=None))) == (404, ["error"])
    assert paths(generic) == [MESSAGES] * 2


async def test_a_missing_count_says_nothing_about_messages(generic, proxy):
    assert await count(proxy) == 77
    has_routes(generic, {MESSAGES: lambda _: NATIVE, COUNT_TOKENS: lambda _: web.Response(status=404)})
    assert [await count(proxy), await count(proxy), await (await ask(proxy)).json()] == [10, 10, NATIVE]
    assert paths(generic) == [COUNT_TOKENS, COUNT_TOKENS, CHAT, CHAT, MESSAGES]


@pytest.mark.parametrize(
    "options, status, asked",
    [
        ({"messages": "translate"}, 200, [CHAT]),
        ({"messages": "relay", "dialect": "vllm"}, 404, [MESSAGES]),
        ({"messages": "relay", "strict_budget": True}, 200, [CHAT]),
        ({"relay_routes": ["/v1/embeddings"]}, 200, [CHAT]),
        ({"relay_routes": ["/v1/*", "!/v1/messages"]}, 200, [CHAT]),
        ({"relay_routes": ["/v1/embeddings"], "messages": "relay"}, 404, []),
    ],
)
async def test_the_settings_decide_what_is_relayed(generic, start_proxy, options, status, asked):
    has_routes(generic, {MESSAGES: lambda _: web.Response(status=404)})
    assert ((await ask(await start_proxy(**options))).status, paths(generic)) == (status, asked)


@pytest.mark.parametrize(
    "path",
    ["/v1/messages/", "/v1/Messages", "/v1/messages;x", "/v1/responses/compact/", "/v1/responses;x/Compact"],
)
async def test_another_spelling_is_no_way_around_the_budget(proxy, backend, path):
    assert (await ask(proxy, URL(path, encoded=True))).status == 404 and not backend.seen


async def test_an_effort_in_a_system_message_is_a_budget_so_it_is_not_relayed(generic, start_proxy):
    proxy = await start_proxy(effort_budgets={"low": 20})
    await ask(proxy, messages=[HI, {"role": "system", "output_config": {"effort": "low"}}])
    assert (generic.requests[0][0].path, generic.seen[0].get("thinking_token_budget")) == (CHAT, 20)
