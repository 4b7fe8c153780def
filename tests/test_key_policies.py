"""What belongs to one key stays with it: a client's budget, and the secret of an upstream."""

import pytest
from aiohttp import web

from tests.support.wire import CHAT, HI, RESPONSES


def as_key(key):
    return {"Authorization": f"Bearer {key}"}


async def budget_of(proxy, key, **fields):
    return (await (await proxy.chat(as_key(key), **fields)).json())["thinkgate"]["budget"]


@pytest.mark.parametrize("model", ["m", "an-alias"])
async def test_keys_that_take_turns_each_get_their_own_budget(start_proxy, backend, model):
    proxy = await start_proxy(
        default_budget=100,
        api_key=["plain"],
        aliases={"an-alias": {"model": "m"}},
        keys={"a": {"key": "small", "default_budget": 10}, "b": {"key": "large", "default_budget": 900}},
    )
    budgets = [await budget_of(proxy, key, model=model) for key in ("small", "large", "plain", "small")]
    assert budgets == [body["thinking_token_budget"] for body in backend.seen] == [10, 900, 100, 10]


@pytest.mark.parametrize("own_maximum", [5000, None])
@pytest.mark.parametrize("layer", ["key", "alias"])
async def test_neither_a_key_nor_an_alias_raises_its_upstreams_maximum(
    start_proxy, backend, layer, own_maximum
):
    options = {"key": {}, "alias": {}, layer: {"max_budget": own_maximum}}
    proxy = await start_proxy(
        upstreams=[{"url": backend.url, "max_budget": 50}],
        keys={"team": {"key": "k", **options["key"]}},
        aliases={"deep": {"model": "m", **options["alias"]}},
    )
    refused = await proxy.chat(as_key("k"), model="deep", thinking_token_budget=51)
    assert refused.status == 400 and not backend.seen
    assert await budget_of(proxy, "k", model="deep") == 50


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize(
    "path, fields",
    [
        (CHAT, {"messages": [HI]}),
        (CHAT, {"messages": [HI], "stream": True}),
        (RESPONSES, {"input": "hi"}),
        ("/v1/messages", {"messages": [HI], "max_tokens": 9}),
    ],
    ids=["chat", "a chat stream", "responses", "messages"],
)
async def test_an_upstream_key_that_the_backend_quotes_is_masked(start_proxy, backend, path, fields, status):
    refusal = {"error": {"message": "Wrong key: sk-upstream. Is sk-upstream yours?"}}
    backend.script = lambda _: web.json_response(refusal, status=status)
    proxy = await start_proxy(upstream_key="sk-upstream", messages="translate")
    said = await (await proxy.post(path, json={"model": "m", **fields})).text()
    assert "Wrong key: ***." in said and "sk-upstream" not in said


async def test_the_names_that_clients_send_are_not_all_remembered(proxy):
    snapshot = proxy.gateway.snapshot
    budgets = [snapshot.target(None, f"m@think-{tokens}").policy.chosen.tokens for tokens in range(1000)]
    assert budgets == list(range(1000)) and len(snapshot._targets) < 200


async def test_a_huge_name_on_a_relayed_route_is_not_remembered(proxy):
    await proxy.post("/v1/completions", json={"model": "m" * 100_000 + "@think-low"})
    assert not proxy.gateway.snapshot._targets


async def test_a_remembered_name_is_checked_for_each_key(start_proxy):
    proxy = await start_proxy(keys={"a": {"key": "sk-a"}, "b": {"key": "sk-b", "models": ["other"]}})
    assert [(await proxy.chat({"Authorization": f"Bearer sk-{name}"})).status for name in "ab"] == [200, 404]


async def test_the_tag_latest_does_not_lead_to_an_alias_that_the_key_may_not_use(start_proxy, backend):
    named = {"a": {"key": "sk-a", "models": ["*:latest"]}}
    proxy = await start_proxy(keys=named, aliases={"big": {"model": "m"}})
    await proxy.chat({"Authorization": "Bearer sk-a"}, model="big:latest")
    assert backend.seen[0]["model"] == "big:latest"


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/embeddings", "/v1/messages"])
async def test_an_upstream_key_is_masked_in_a_relayed_error_too(start_proxy, backend, path):
    said = "Wrong key: sk-upstream."
    backend.script = lambda _: web.Response(text=said, status=429, headers={"Retry-After": "7"})
    proxy = await start_proxy(upstream_key="sk-upstream", messages="relay")
    reply = await proxy.post(path, json={"model": "m", "messages": [HI], "max_tokens": 9})
    assert (reply.status, await reply.text()) == (429, "Wrong key: ***.")
    assert (reply.content_type, reply.headers["Retry-After"]) == ("text/plain", "7")
