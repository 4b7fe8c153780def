"""The routes of Ollama's API, in front of an Ollama and of another server."""

import json
from unittest import mock

import pytest
from aiohttp import web

from tests.support.backend import says_ok
from tests.support.ollama import API_CHAT, GENERATE, PNG, frame, line, lines_of, read, streamed
from tests.support.wire import HI, tokens

OPTIONS = {"num_ctx": 9000, "stop": ["END"], "num_predict": 100}
SEARCH = {"Authorization": "Bearer sk-search"}
TEAM = {
    "aliases": {"quick": {"model": "m", "default_budget": 4}},
    "keys": {"search": {"key": "sk-search", "models": ["quick"]}},
}
both_routes = pytest.mark.parametrize("path", [API_CHAT, GENERATE])


def rendered(body):
    *_, last = body["messages"]
    thought = f"<think>{last['thinking']}</think>" if "thinking" in last else ""
    asked = "".join(
        f"<{each['role']}>{each['content']}" for each in body["messages"] if each["role"] == "user"
    )
    return {"_debug_info": {"rendered_template": f"{asked}<assistant>{thought}"}}


@pytest.fixture
async def backend(start_backend):
    """An Ollama whose model thinks at length, unless it is handed its thought."""
    backend = await start_backend("library")
    backend.modelfile = "FROM m"

    def script(body):
        path = backend.requests[-1][0].path
        if path in ("/api/tags", "/api/ps"):
            return {"models": [{"name": "m:latest", "size": 5}, {"name": "secret:latest"}]}
        if path not in (API_CHAT, GENERATE):
            return {"modelfile": backend.modelfile, "prompt_eval_count": 3}
        if body.get("_debug_render_only"):
            return rendered(body)
        if not (body.get("messages") or body.get("prompt")):
            return frame(None, path == GENERATE, done=True, done_reason="load")
        if body.get("think") is False or body.get("messages", [HI])[-1]["role"] == "assistant":
            return streamed(lines_of([{"content": "kept"}], path == GENERATE))
        return streamed(lines_of([*tokens("thinking", 40), {"content": "late"}], path == GENERATE))

    backend.script, backend.probe_script = script, rendered
    return backend


def question(path):
    return {API_CHAT: {"messages": [HI]}, GENERATE: {"prompt": "hi"}}.get(path, {})


async def post(proxy, path=API_CHAT, headers=None, **fields):
    return await proxy.post(path, json={"model": "m", **question(path), **fields}, headers=headers)


async def talk(*args, **fields):
    reply = await post(*args, **fields)
    assert reply.status == 200, await reply.text()
    return read(await reply.read())


def calls_to(backend):
    return [(request.path, json.loads(raw)) for request, raw in backend.requests if request.method == "POST"]


@both_routes
@pytest.mark.parametrize("fields", [{}, {"stream": True, "think": "low", "options": OPTIONS, "novelty": [1]}])
async def test_a_request_with_no_budget_goes_as_it_came(proxy, backend, path, fields):
    reply = await post(proxy, path, **fields)
    assert (reply.content_type, read(await reply.read()).content) == ("application/x-ndjson", "late")
    assert calls_to(backend) == [(path, {"model": "m", **question(path), **fields})]


@both_routes
async def test_every_call_and_every_probe_keeps_the_clients_options(proxy, backend, path):
    said = await talk(proxy, path, think=4, options=OPTIONS, keep_alive="1h", novelty=1, stream=False)
    assert (said.content, said.report["budget_outcome"]) == ("kept", "cut")
    (first_path, first), (second_path, second) = calls_to(backend)
    assert (first_path, second_path, "think" in first, first["options"]) == (path, API_CHAT, False, OPTIONS)
    assert second.pop("messages")[1]["thinking"].startswith(said.thinking)
    kept = {"model": "m", "stream": True, "keep_alive": "1h", "novelty": 1}
    assert second == kept | {"options": OPTIONS | {"num_predict": 96}}
    assert {(request.path, body["keep_alive"], "novelty" in body) for request, body in backend.probes} == {
        (API_CHAT, "1h", False)
    }
    assert all(body["options"] == {"num_ctx": 9000, "num_predict": 1} for _, body in backend.probes)


async def test_a_large_image_does_not_look_like_a_prompt_that_overflows(proxy, backend):
    script, image = backend.script, PNG * 2000
    loaded = {"models": [{"name": "m", "context_length": 4096}]}
    backend.script = lambda body: script(body) if body else loaded
    assert (await talk(proxy, GENERATE, think=4, images=[image], system="Be brief.")).content == "kept"
    assert calls_to(backend)[-1][1]["messages"][:2] == [
        {"role": "system", "content": "Be brief."},
        HI | {"images": [image]},
    ]


async def test_a_format_survives_a_cut_on_a_built_in_parser(proxy, backend):
    backend.modelfile = "FROM m\nPARSER qwen3.5"
    backend.probe_script = lambda _: web.Response(status=503)
    said = await talk(proxy, think=4, format="json", options={"num_ctx": 9000}, keep_alive="1h")
    (_, rendering), (path, raw) = calls_to(backend)[-2:]
    assert (said.content, path, rendering["options"]["num_ctx"]) == ("kept", GENERATE, 9000)
    assert "t3" in raw.pop("prompt")
    kept = {"model": "m", "format": "json", "options": {"num_ctx": 9000}, "keep_alive": "1h"}
    assert raw == kept | {"raw": True, "think": False}


@pytest.mark.parametrize(
    "fields",
    [
        {"n": 2},
        {"max_tokens": 1},
        {"echo": True},
        {"raw": True},
        {"Stream": False},
        {"messages": [], "Messages": [HI]},
    ],
)
async def test_no_field_gets_round_a_budget(start_proxy, fields):
    assert (await talk(await start_proxy(**TEAM), headers=SEARCH, model="quick", **fields)).content == "kept"


@pytest.mark.parametrize("path", [API_CHAT, GENERATE, "/api/show", "/api/embed"])
async def test_no_spelling_gets_round_a_keys_list(start_proxy, backend, path):
    reply = await post(await start_proxy(**TEAM), path, SEARCH, model="quick", MODEL="secret")
    assert (reply.status, backend.requests) == (404, [])


@pytest.mark.parametrize("alias, sent", [("quick", "quick:latest"), ("quick:latest", "quick")])
async def test_the_tag_latest_does_not_get_round_an_alias(start_proxy, backend, alias, sent):
    keys = {"search": {"key": "sk-search", "models": [alias]}}
    proxy = await start_proxy(aliases={alias: {"model": "m", "max_budget": 4}}, keys=keys)
    said = await talk(proxy, headers=SEARCH, model=sent)
    assert (said.report.get("budget"), backend.seen[0]["model"]) == (4, "m")


async def test_a_prompt_of_the_clients_own_is_an_overrun_or_is_refused(start_proxy):
    said = await talk(await start_proxy(), GENERATE, think=4, raw=True)
    assert (said.content, said.report["budget_outcome"]) == ("late", "overrun")
    reply = await post(await start_proxy(strict_budget=True), GENERATE, think=4, raw=True)
    assert reply.status == 400 and "`raw`" in (await reply.json())["error"]


async def test_off_wins_over_think_and_a_number_wins_over_the_suffix(proxy, backend):
    assert (await talk(proxy, model="m@think-off", think=True)).report["budget"] == 0
    assert backend.seen[-1]["think"] is False
    assert (await talk(proxy, model="m@think-500", think=1)).report["budget"] == 1


async def test_an_effort_that_became_a_budget_is_taken_back_if_the_model_cannot_think(start_proxy, backend):
    refusal = {"error": '"m" does not support thinking'}
    backend.script = lambda body: (
        web.json_response(refusal, status=400)
        if body.get("think")
        else streamed(lines_of([{"content": "ok"}]))
    )
    proxy = await start_proxy(effort_budgets="standard")
    assert (await talk(proxy, think="high")).content == "ok"
    assert await (await post(proxy, think=True)).json() == refusal


async def test_a_long_reply_that_is_held_is_refused_past_the_limit(start_proxy, backend):
    backend.replies(streamed([line(frame({"content": "x" * 100}))] * 200))
    reply = await post(await start_proxy(max_body_bytes=5000), think=9000, stream=False)
    assert reply.status == 502 and "larger than 5000" in (await reply.json())["error"]


async def test_loading_showing_and_embedding_stay_open_under_a_strict_budget(start_proxy, backend):
    proxy = await start_proxy(strict_budget=True, **TEAM)
    loaded = await talk(proxy, headers=SEARCH, model="quick", messages=[], think=4)
    assert (loaded.last["model"], loaded.last["done_reason"]) == ("quick", "load")
    for path in ("/api/show", "/api/embed"):
        assert (await post(proxy, path, SEARCH, model="", name="quick@think-low")).status == 200
    assert [body for _, body in calls_to(backend)] == [{"model": "m", "messages": []}, *[{"model": "m"}] * 2]


async def test_a_request_to_render_cannot_generate(proxy, backend):
    assert "_debug_info" in await (await post(proxy, _debug_render_only=True)).json()
    assert backend.seen[-1]["options"] == {"num_predict": 1}


async def test_the_lists_have_only_what_a_key_may_use(start_proxy):
    proxy = await start_proxy(**TEAM)
    lists = [await (await proxy.get(path, headers=SEARCH)).json() for path in ("/api/tags", "/api/ps")]
    assert lists == [{"models": [{"name": "quick", "model": "quick", "size": 5}]}, {"models": []}]


async def test_several_upstreams_give_one_list(start_proxy, start_backend, backend):
    other = await start_backend(models=("big",))
    down = await start_backend(models=("down",))
    down.listing_status = 500
    upstreams = [{"url": other.url, "models": ["big"]}, {"url": down.url, "models": ["down"]}]
    proxy = await start_proxy(upstreams=[*upstreams, {"url": backend.url, "models": ["m"]}])
    big, small = (await (await proxy.get("/api/tags")).json())["models"]
    assert (big["name"], len(big["digest"]), small["name"]) == ("big", 64, "m:latest")


async def test_another_server_gets_made_up_answers_and_translated_embeddings(start_proxy, start_backend):
    other = await start_backend()
    proxy = await start_proxy(upstream=other.url, context_window=4096)
    assert (await (await post(proxy, "/api/show")).json())["model_info"]["unknown.context_length"] == 4096
    assert (await talk(proxy, GENERATE, prompt="", keep_alive=0)).last["done_reason"] == "unload"
    assert not other.seen
    other.replies({"data": [{"index": 1, "embedding": [1]}, {"index": 0, "embedding": [0]}]})
    assert (await (await post(proxy, "/api/embed", input=["a", "b"])).json())["embeddings"] == [[0], [1]]
    assert (await post(proxy, "/api/embeddings", prompt="a")).status == 502


async def test_a_thinkgate_does_not_take_another_for_ollama(start_proxy, start_backend):
    inner = await start_proxy(upstream=(await start_backend("unheard-of")).url)
    outer = await start_proxy(upstream=str(inner.make_url("")))
    assert (await talk(outer)).content == "ok"
    assert not (await outer.gateway.router.upstreams[0].dialect({})).has_ollama_api


async def test_other_routes_are_closed_until_opened_and_never_lead_to_chat(start_proxy):
    closed, opened = await start_proxy(), await start_proxy(relay_routes=["/api/*"])
    refusal = (await (await post(closed, "/api/pull")).json())["error"]
    assert "relay_routes" in refusal and "no such model" in refusal
    paths = ("/api/pull", "/api/chat/", "/api/Generate")
    assert [(await post(opened, path)).status for path in paths] == [200, 404, 404]


async def test_the_root_needs_no_key_and_sends_a_browser_to_the_status_page(start_proxy):
    proxy = await start_proxy(**TEAM)
    assert await (await proxy.get("/")).text() == "Ollama is running"
    assert (await proxy.get("/", headers={"Accept": "text/html"})).url.path == "/status"


@pytest.mark.parametrize(
    "headers, status",
    [
        ({"Host": "site.example"}, 403),
        ({"Host": "localhost.site.example:80"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost.site.example"}, 403),
        ({"Host": "[::1]:8400"}, 200),
        ({"Host": "host.docker.internal"}, 200),
        ({"Origin": "http://localhost:3000"}, 200),
        ({"Origin": "https://chat.example"}, 200),
    ],
)
async def test_a_web_page_gets_no_further_than_with_ollama(start_proxy, backend, headers, status):
    proxy = await start_proxy(cors_origins=["https://chat.example"], relay_routes=["/api/pull"])
    for reply in (await post(proxy, headers=headers), await post(proxy, "/api/pull", headers)):
        allowed = headers.get("Origin") if status == 200 else None
        assert (reply.status, reply.headers.get("Access-Control-Allow-Origin")) == (status, allowed)
    assert bool(backend.requests) == (status == 200)


@pytest.mark.parametrize("settings", [TEAM, {"host": "0.0.0.0"}], ids=["keys", "another-address"])
async def test_otherwise_only_cors_origins_matters(start_proxy, settings):
    headers = SEARCH | {"Host": "llm.example", "Origin": "http://localhost:3000"}
    reply = await (await start_proxy(**settings)).get("/api/tags", headers=headers)
    assert reply.status == 200 and "Access-Control-Allow-Origin" not in reply.headers


@pytest.mark.parametrize(
    "path, fields", [(API_CHAT, {"think": 4}), (GENERATE, {"think": 4}), ("/api/embed", {})]
)
async def test_every_call_that_waits_for_the_model_can_free_its_slot(proxy, backend, path, fields):
    slots = proxy.gateway.router.upstreams[0].slots
    with mock.patch.object(slots, "send", wraps=slots.send) as send:
        await (await post(proxy, path, **fields)).read()
    assert send.call_count == len(calls_to(backend)) > 0


@pytest.mark.parametrize("path", [API_CHAT, GENERATE, "/api/embed"])
@pytest.mark.parametrize("status", [401, 500])
async def test_an_ollama_that_has_listed_no_models_still_gets_its_own_api(start_proxy, backend, path, status):
    backend.listing_status = status
    await (await post(await start_proxy(), path, options=OPTIONS)).read()
    assert [(called, body["options"]) for called, body in calls_to(backend)] == [(path, OPTIONS)]


async def test_another_server_that_has_listed_no_models_is_translated(start_proxy, start_backend):
    other = await start_backend()
    other.listing_status = 500
    assert (await talk(await start_proxy(upstream=other.url))).content == "ok"


@pytest.mark.parametrize("fields", [{}, {"think": 4}])
async def test_a_whole_reply_needs_no_stream_from_another_server(start_proxy, start_backend, fields):
    other, refusal = await start_backend(), {"error": {"message": "Cannot use tools with stream"}}
    other.script = lambda body: web.json_response(refusal, status=400) if body["stream"] else says_ok(body)
    proxy = await start_proxy(upstream=other.url)
    assert (await talk(proxy, stream=False, **fields)).content == "ok"
    assert (await post(proxy, **fields)).status == 400
    strict = await start_proxy(upstream=other.url, strict_budget=True)
    assert (await post(strict, stream=False, think=4)).status == 400


async def test_loading_does_not_fail_for_a_word_that_is_a_budget(start_proxy, backend):
    proxy = await start_proxy(effort_budgets={"tiny": 4})
    for think in ("tiny", "high"):
        await talk(proxy, messages=[], think=think)
    assert [body.get("think") for body in backend.seen] == [None, "high"]


async def test_a_probe_that_generates_can_free_the_slot_too(proxy, backend):
    backend.probe_script = lambda body: {} if body.get("_debug_render_only") else backend.script(body)
    slots = proxy.gateway.router.upstreams[0].slots
    with mock.patch.object(slots, "send", wraps=slots.send) as send:
        await talk(proxy, think=4)
    generating = [body for _, body in backend.probes if not body.get("_debug_render_only")]
    assert generating and send.call_count == len(calls_to(backend)) + len(generating)


async def test_the_second_call_of_generate_gains_no_tools(proxy, backend):
    await talk(proxy, GENERATE, think=4, tools=[{"function": {"name": "a"}}])
    assert "tools" not in backend.seen[-1]
