"""`busy`, `max_concurrent` and `affinity_header`."""

import asyncio

import pytest
from aiohttp import web
from pydantic import ValidationError

from proxy.config.settings import Settings
from proxy.reasoning.planning.budget import Budget, BudgetPolicy, decide_budget
from proxy.server.sharing import counts
from proxy.server.sharing.counts import Counts, SharedRows
from proxy.server.sharing.crew import Crew
from tests.support.backend import Stream, forever, says_ok
from tests.support.model import Model
from tests.support.operating import as_key, budget_of, eventually, keys, stalled, thinks
from tests.support.socket_client import Client
from tests.support.wire import CHAT, HI, RESPONSES

A = as_key("a")


@pytest.mark.parametrize(
    ("ceilings", "body", "cap", "expected"),
    [
        ({"busy": "64"}, {}, None, Budget(64, lowered="busy")),
        ({"busy": "64"}, {"thinking_token_budget": 64}, None, Budget(64)),
        ({"busy": "64", "quota": "16"}, {"thinking_token_budget": 99}, None, Budget(16, lowered="quota")),
        ({"busy": "64", "quota": "low"}, {}, None, Budget(64, lowered="busy")),
        ({"quota": "off"}, {"enable_thinking": True}, None, Budget(0, thinking=False, lowered="quota")),
        ({"quota": "unlimited"}, {}, None, Budget(None)),
        ({"busy": "900"}, {}, 100, Budget(75, room=75, lowered="busy")),
    ],
)
def test_the_lowest_ceiling_holds_and_is_named_if_it_lowered(ceilings, body, cap, expected):
    policy = BudgetPolicy()
    for why, value in ceilings.items():
        policy = policy.lowered_to(value, why)
    assert decide_budget(body, policy, cap) == expected


def test_a_ceiling_above_what_the_cap_leaves_lowers_nothing():
    assert decide_budget({}, BudgetPolicy(default_budget=999).lowered_to("500", "busy"), 100).lowered is None


def test_workers_see_each_others_counts_and_a_dead_one_is_forgotten():
    rows = (crew := Crew(2)).rows
    first, second = Counts(rows, 0), Counts(rows, 1)
    second.add("other", 5)
    assert [each.add_within("a", 2) for each in (first, second, first)] == [True, True, False]
    crew.forget_running(1)
    assert first.total("a") == 1
    Counts(rows, 1).add("new", 1)
    assert [first.total(name) for name in ("a", "other", "new")] == [1, 0, 1]


def test_a_full_row_reuses_the_cell_of_an_idle_name(monkeypatch):
    monkeypatch.setattr(counts, "_CELLS", 2)
    own = Counts(SharedRows(1), 0)
    for name, change in (("busy", 1), ("idle", 1), ("idle", -1), ("new", 3)):
        own.add(name, change)
    assert [own.total(name) for name in ("busy", "idle", "new")] == [1, 0, 3]


async def test_a_busy_upstream_lowers_the_budget_even_across_a_reload(start_proxy, backend):
    proxy, backend.script = await start_proxy(), thinks
    async with stalled(proxy):
        await proxy.gateway.reload(Settings(upstream=backend.url, busy={"above": 2, "budget": 64}))
        assert await budget_of(proxy) == (None, None)
        async with stalled(proxy):
            assert await budget_of(proxy, thinking_token_budget=999) == (64, "busy")
        assert await budget_of(proxy) == (None, None)


async def test_a_key_at_its_limit_is_refused_only_a_generation(start_proxy, backend):
    proxy, backend.script = await start_proxy(keys=keys("a", "b", max_concurrent=1)), thinks
    socket = Client(await proxy.ws_connect(RESPONSES, headers=A))
    async with stalled(proxy, A):
        backend.script = says_ok
        refused = await proxy.chat(A)
        assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
        assert await socket.refused() == (429, "rate_limit_exceeded")
        assert (await socket.turn(generate=False))["status"] == "completed"
        paths = ("completions", "Completions/", "embeddings", "files", "responses/input_tokens")
        body = {"model": "m", "input": "hi"}
        statuses = [(await proxy.post(f"/v1/{path}", json=body, headers=A)).status for path in paths]
        assert statuses == [429, 429, 200, 200, 200]
        assert (await proxy.chat(as_key("b"))).status == 200
    assert [(await proxy.chat(A, n=bad)).status for bad in (1, "x", 1)] == [200, 400, 200]


@pytest.mark.parametrize(
    ("path", "fields"), [(CHAT, {"stream": True}), (CHAT, {}), (f"{CHAT}/batch", {"messages": [[HI]]})]
)
async def test_a_place_is_given_up_before_the_last_byte(start_proxy, monkeypatch, path, fields):
    proxy, write_eof, held = await start_proxy(keys=keys("a")), web.StreamResponse.write_eof, []

    async def spy(response, *data):
        if "X-Request-Id" in response.headers:  # the proxy's, and not the backend's
            held.append(proxy.gateway.register.counts.total("key a"))
        await write_eof(response, *data)

    monkeypatch.setattr(web.StreamResponse, "write_eof", spy)
    monkeypatch.setattr(web.Response, "write_eof", lambda response: spy(response, response.body))
    await (await proxy.post(path, json={"model": "m", "messages": [HI], **fields}, headers=A)).read()
    assert set(held) == {0}


async def test_ollamas_own_api_is_under_the_same_limits(start_proxy, backend):
    named = keys("a", max_concurrent=1, reasoning_quota={"tokens": 0, "per": "day", "then": 16})
    proxy, backend.script = await start_proxy(keys=named), thinks
    ask = {"model": "m", "messages": [HI], "think": 500, "stream": False}
    assert (await proxy.post("/api/chat", json=ask, headers=A)).status == 200
    assert backend.seen[0]["thinking_token_budget"] == 16
    async with stalled(proxy, A):
        assert (await proxy.post("/api/chat", json=ask, headers=A)).status == 429


async def test_a_relayed_stream_gives_up_its_place_with_its_last_event(start_proxy, backend):
    proxy = await start_proxy(keys=keys("a", max_concurrent=1))
    backend.replies(Stream([b"data: [DONE]\n\n", forever()]), says_ok({}))
    relayed = await proxy.post("/v1/completions", json={}, headers=A)
    await relayed.content.readuntil(b"[DONE]")
    assert (await proxy.chat(A)).status == 200


async def test_a_batch_takes_the_places_that_are_free(start_proxy, backend):
    proxy, backend.script = await start_proxy(keys=keys("a", max_concurrent=3)), thinks
    go_on = asyncio.Event()

    async def held(body):
        await go_on.wait()
        return says_ok(body)

    async with stalled(proxy, A):
        backend.script, body = held, {"model": "m", "messages": [[HI]] * 8}
        batch = asyncio.ensure_future(proxy.post("/v1/chat/completions/batch", json=body, headers=A))
        await eventually(lambda: len(backend.seen), 3)
        assert (await proxy.chat(A)).status == 429 and len(backend.seen) == 3
        go_on.set()
        assert len((await (await batch).json())["choices"]) == 8
    assert proxy.gateway.register.counts.total("key a") == 0


async def test_both_calls_of_a_cut_carry_one_affinity(start_proxy, backend):
    proxy, backend.script = await start_proxy(affinity_header="X-Session-Id"), Model()
    for headers in (None, None, {"x-session-id": "mine"}):
        await proxy.chat(headers, thinking_token_budget=4)
    a, b, c, d, *own = [request.headers.getall("X-Session-Id") for request, _ in backend.requests]
    assert a == b != c == d and own == [["mine"]] * 2


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"affinity_header": "a b"}, "name of a header"),
        ({"affinity_header": "authorization"}, "means something else"),
        ({"affinity_header": "X-Conversation-Id"}, "means something else"),
        ({"busy": {"above": 2, "budget": "lots"}}, r"busy\.budget"),
        ({"busy": {"above": 0, "budget": 1}}, "above"),
        ({"keys": keys("a", max_concurrent=0)}, "max_concurrent"),
        ({"keys": keys("a", reasoning_quota={"tokens": 1, "per": "day", "then": "lots"})}, r"quota\.then"),
    ],
)
def test_a_bad_option_is_named(settings, said):
    with pytest.raises(ValidationError, match=said):
        Settings(demo=True, **settings)


async def test_a_backends_own_response_gives_up_its_place_with_its_terminal_event(start_proxy, backend):
    proxy = await start_proxy(keys=keys("a", max_concurrent=1), responses="relay")
    last = b'data: {"type": "response.completed", "response": {"status": "completed"}}\n\n'
    backend.replies(Stream([last, forever()]), says_ok({}))
    relayed = await proxy.post("/v1/responses", json={"model": "m", "stream": True}, headers=A)
    await relayed.content.readuntil(b"completed")
    assert (await proxy.chat(A)).status == 200


async def test_a_key_at_its_limit_can_still_cancel_a_response(start_proxy, backend):
    proxy, backend.script = await start_proxy(keys=keys("a", max_concurrent=1)), thinks
    async with stalled(proxy, A):
        backend.replies({"status": "cancelled"})
        assert (await proxy.post("/v1/responses/resp_1/cancel", headers=A)).status == 200
