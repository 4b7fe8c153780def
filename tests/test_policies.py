"""Choosing a budget by header, name, alias and key, and reloading all of that."""

import asyncio
import json
import re

import pytest

from proxy.config.reloading import Source
from proxy.config.settings import Settings
from proxy.core.errors import StartupError
from tests.support.backend import Stream
from tests.support.model import Model, form_of
from tests.support.wire import BATCH, HI, RESPONSES, chunk, events_in, tokens

TEAM = {
    "default_budget": 100,
    "max_budget": 9000,
    "effort_budgets": {"low": 50, "tiny": 5},
    "api_key": ["plain"],
    "metrics_key": "scrape",
    "aliases": {
        "quick": {"model": "m", "default_budget": 256},
        "bare": {"model": "m"},
        "tight": {"model": "m", "max_budget": 64},
    },
    "keys": {
        "search": {"key": "sk-search", "max_budget": 1024, "models": ["quick", "m*"]},
        "research": {"key": "sk-research", "default_budget": 8192},
    },
}


def as_key(key, budget=None):
    return {"Authorization": f"Bearer {key}", **({"X-Thinkgate-Budget": budget} if budget else {})}


@pytest.fixture
async def team(start_proxy, backend):
    backend.models = ("m", "other")
    return await start_proxy(**TEAM)


@pytest.mark.parametrize(
    "key, header, fields, budget",
    [
        ("plain", "2", {"model": "m@think-3", "reasoning_effort": "low", "thinking_budget": 1}, 1),
        ("plain", "2", {"model": "m@think-3", "reasoning_effort": "low"}, 2),
        ("plain", None, {"model": "m@think-3", "reasoning_effort": "low"}, 3),
        ("plain", None, {"model": "quick", "reasoning_effort": "low"}, 50),
        ("plain", "Medium", {}, 4096),
        ("plain", "tiny", {}, 5),
        ("plain", "high", {}, 9000),
        ("sk-research", None, {"model": "quick"}, 256),
        ("sk-research", None, {"model": "bare"}, 8192),
        ("sk-research", None, {"model": "tight"}, 64),
        ("sk-search", None, {"model": "quick@think-unlimited"}, 1024),
        ("plain", None, {"model": "bare"}, 100),
    ],
)
async def test_which_budget_applies(team, backend, key, header, fields, budget):
    await team.chat(as_key(key, header), **fields)
    assert (backend.seen[0]["model"], backend.seen[0]["thinking_token_budget"]) == ("m", budget)
    assert "X-Thinkgate-Budget" not in backend.requests[0][0].headers


@pytest.mark.parametrize(
    "header, model, said",
    [
        ("lots", "m", "X-Thinkgate-Budget.*unlimited, off, low"),
        (None, "m@think--1", "@think-.*tiny"),
        ("65", "tight", "is 64"),
    ],
)
async def test_a_bad_value_is_a_400_that_names_it(team, backend, header, model, said):
    reply = await team.chat(as_key("plain", header), model=model)
    assert reply.status == 400 and re.search(said, await reply.text()) and not backend.seen


async def test_off_switches_thinking_off_unless_the_body_has_a_budget(proxy, backend):
    await proxy.chat(model="m@think-off"), await proxy.chat(model="m@think-off", thinking_budget=7)
    assert [(body["thinking_token_budget"], body.get("chat_template_kwargs")) for body in backend.seen] == [
        (0, {"enable_thinking": False, "thinking": False}),
        (7, None),
    ]


async def test_the_client_sees_the_name_that_it_sent_on_every_route(team, backend):
    key = as_key("plain")
    streamed = events_in(await (await team.chat(key, model="quick", stream=True)).read())
    whole = [
        await team.chat(key, model="quick"),
        await team.respond(key, model="quick"),
        await team.post(BATCH, json={"model": "quick", "messages": [[HI]]}, headers=key),
    ]
    assert {body["model"] for body in [*streamed, *[await reply.json() for reply in whole]]} == {"quick"}
    await team.post("/v1/completions", json={"model": "quick@think-low", "prompt": "hi"}, headers=key)
    assert {body["model"] for body in backend.seen} == {"m"}


async def test_a_suffix_is_taken_off_on_a_relayed_route(proxy, backend):
    await proxy.post("/v1/completions", json={"model": "m@think-low", "prompt": "hi"})
    assert backend.seen == [{"model": "m", "prompt": "hi"}]


async def listed(proxy, key):
    return [
        model["id"] for model in (await (await proxy.get("/v1/models", headers=as_key(key))).json())["data"]
    ]


async def test_a_key_sees_and_uses_only_its_models(team, backend):
    key = as_key("sk-search")
    assert await listed(team, "sk-search") == ["m", "quick"]
    assert await listed(team, "plain") == ["m", "other", "quick", "bare", "tight"]
    refused = [
        await team.chat(key, model="other@think-low"),
        await team.respond(key, model="bare"),
        await team.post("/v1/embeddings", json={"model": "other"}, headers=key),
        await team.post("/v1/embeddings", data=b"model=other", headers=key),
        await team.get("/v1/models/other", headers=key),
        await team.get("/v1/files", headers=key),
    ]
    assert {(await reply.json())["error"]["code"] for reply in refused} == {
        "model_not_found"
    } and not backend.seen
    await team.post("/v1/embeddings", json={"model": "m", "MODEL": "other"}, headers=key)
    assert backend.seen == [{"model": "m"}]


async def test_efforts_are_listed_as_models(start_proxy):
    suffixes = ["", "@think-off", "@think-low", "@think-medium", "@think-high"]
    assert await listed(await start_proxy(list_efforts=True), "") == [f"m{suffix}" for suffix in suffixes]


async def test_spend_is_logged_and_counted_by_key_name(team, backend, capsys):
    backend.script = Model()
    await team.chat(as_key("sk-search"), model="quick@think-4")
    assert [(await team.get("/metrics", headers=as_key(key))).status for key in ("sk-search", "plain")] == [
        401,
        200,
    ]
    assert (await team.chat(as_key("scrape"))).status == 401
    text, logged = (
        await (await team.get("/metrics", headers=as_key("scrape"))).text(),
        capsys.readouterr().err,
    )
    assert 'thinkgate_key_tokens_total{key="search",model="m",type="reasoning"} 12.0' in text
    assert re.search(r'thinkgate_cuts_total\{by="thinkgate".*reason="budget".* 1\.0', text)
    assert '"key":"search"' in logged and "sk-search" not in logged + text


async def test_a_running_request_finishes_as_it_began(start_proxy, start_backend, backend):
    proxy, new, release = (
        await start_proxy(default_budget=1, closing_line=" Old."),
        await start_backend(),
        asyncio.Event(),
    )
    thinks = Stream([chunk({"reasoning": "a"}), release, *map(chunk, tokens("reasoning", 40))])
    backend.script = lambda body: Model()(body) if form_of(body)[0] else thinks
    running, old = await proxy.chat(stream=True), proxy.gateway.router.upstreams[0].backend
    await proxy.gateway.reload(Settings(upstream=new.url, default_budget=9))
    await proxy.chat()
    release.set()
    assert b"kept" in await running.read() and form_of(backend.seen[-1])[1].endswith(" Old.")
    assert new.seen[0]["thinking_token_budget"] == 9
    await asyncio.gather(*proxy.gateway._closing)
    assert old._pool._reusing.closed


async def test_a_stored_response_stays_with_its_key_when_that_is_named(start_proxy, backend, tmp_path):
    proxy = await start_proxy(api_key=["k"], store=f"sqlite:///{tmp_path}/r.db")
    path = f"{RESPONSES}/{(await (await proxy.respond(as_key('k'))).json())['id']}"
    await proxy.gateway.reload(
        Settings(upstream=backend.url, keys={"a": {"key": "k"}, "b": {"key": "other"}})
    )
    assert [(await proxy.get(path, headers=as_key(key))).status for key in ("k", "other")] == [200, 404]


@pytest.fixture
def source(tmp_path):
    source = Source({"upstream": "http://127.0.0.1:1"}, tmp_path / "c.yaml")
    source.write = lambda **settings: (tmp_path / "c.yaml").write_text(json.dumps(settings))
    source.write(api_key=["k"])
    return source


def test_what_needs_a_restart_is_named_and_the_rest_reloads(source):
    running = source.load()
    source.write(api_key=["k"], port=1, default_budget=5)
    fresh, waiting = source.reload(running)
    assert (fresh.port, fresh.default_budget, waiting) == (running.port, 5, ["port"])


def test_a_reload_never_opens_a_proxy_that_had_keys(source):
    running = source.load()
    source.write()
    with pytest.raises(StartupError, match="no keys"):
        source.reload(running)


def test_a_changed_file_counts_once_it_holds_still(source):
    running = source.load()
    assert not source.has_changed()
    source.write(api_key=["new"])
    assert [source.has_changed(), source.has_changed()] == [False, True]
    source.reload(running)
    assert not source.has_changed()
