"""A budget is never lost in silence: the request is translated, or its log line says `unenforced`."""

import json

import pytest

from tests.support.model import Model
from tests.support.wire import HI, RESPONSES

MESSAGES = "/v1/messages"
MESSAGE = {"model": "m", "max_tokens": 9999, "messages": [HI]}
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 16}}


@pytest.fixture
async def backend(start_backend):
    """A gateway that has every route, and holds no budget on any."""
    backend = await start_backend("someone")
    backend.script = lambda body: (
        Model()(body)
        if backend.requests[-1][0].path.endswith("chat/completions")
        else {"status": "completed"}
    )
    return backend


@pytest.mark.parametrize(
    "settings, fields, header, is_translated",
    [
        ({}, {}, "16", True),
        ({}, {"model": "m@think-16"}, None, True),
        ({"default_budget": 16}, {}, None, True),
        ({"max_budget": 16}, {}, "unlimited", True),
        ({"answer_reserve": 9}, {}, None, True),
        ({"break_loops": True}, {}, None, True),
        ({"max_thinking_seconds": 9}, {}, None, True),
        ({"effort_budgets": {"low": 16}}, {"output_config": {"effort": "low"}}, None, True),
        ({"effort_budgets": {"low": 16}}, {"output_config": {"effort": "high"}}, None, False),
        ({"default_budget": 16}, {}, "unlimited", False),
        ({"default_budget": 16, "messages": "relay"}, {}, None, False),
        ({}, THINKING, None, False),
    ],
)
async def test_messages_is_translated_under_thinkgates_own_budget(
    start_proxy, backend, settings, fields, header, is_translated
):
    proxy = await start_proxy(**settings)
    headers = {"X-Thinkgate-Budget": header} if header else {}
    reply = await proxy.post(MESSAGES, json=MESSAGE | fields, headers=headers)
    assert reply.status == 200 and (backend.requests[0][0].path != MESSAGES) == is_translated
    assert reply.headers["request-id"] == reply.headers["X-Request-Id"]


@pytest.mark.parametrize(
    "settings, path, body, header, is_lost",
    [
        ({}, MESSAGES, MESSAGE | THINKING, None, True),
        ({}, MESSAGES, MESSAGE, None, False),
        ({"messages": "relay", "max_budget": 9}, MESSAGES, MESSAGE, None, True),
        ({"responses": "relay"}, RESPONSES, {"input": "hi", "thinking_token_budget": 9}, None, True),
        ({"responses": "relay"}, RESPONSES, {"input": "hi"}, None, False),
        ({}, "/v1/completions", {"nvext": {"max_thinking_tokens": 9}}, None, True),
        ({}, "/v1/completions", {"thinking_token_budget": -1}, None, False),
        ({}, "/v1/completions", {}, "low", True),
        ({"default_budget": 9}, "/v1/completions", {}, None, True),
        ({"default_budget": 9}, "/v1/embeddings", {}, None, False),
    ],
)
async def test_a_budget_that_is_relayed_is_unenforced(
    start_proxy, capsys, settings, path, body, header, is_lost
):
    proxy = await start_proxy(**settings)
    headers = {"X-Thinkgate-Budget": header} if header else {}
    await (await proxy.post(path, json={"model": "m"} | body, headers=headers)).read()
    assert ('outcome="unenforced"' in await (await proxy.get("/metrics")).text()) == is_lost
    [line] = [json.loads(line) for line in capsys.readouterr().err.splitlines() if '"http_status"' in line]
    assert line.get("budget_outcome") == ("unenforced" if is_lost else None)


@pytest.mark.parametrize("changes, is_kept", [({"max_budget": 99}, True), ({"dialect": "nim"}, False)])
async def test_a_reload_keeps_what_was_learnt_about_the_same_backend(
    start_proxy, start_backend, changes, is_kept
):
    backend = await start_backend("llamacpp")
    backend.script = backend.probe_script = Model()
    proxy = await start_proxy(upstream=backend.url)
    await proxy.chat(thinking_token_budget=4)
    probes, backend.listing_status = len(backend.probes), 503
    await proxy.gateway.reload(proxy.gateway.settings.model_copy(update=changes))
    await proxy.chat(thinking_token_budget=4)
    assert ("thinking_budget_tokens" in backend.seen[-2]) == (len(backend.probes) == probes) == is_kept
