"""POST /v1/responses/input_tokens, and the routes that share its rules about keys and relaying."""

import pytest

from tests.support.wire import RESPONSES, completion, usage

COUNT, COMPACT = f"{RESPONSES}/input_tokens", f"{RESPONSES}/compact"


async def test_the_translated_request_is_counted_and_the_only_model_needs_no_name(start_proxy, backend):
    backend.replies(completion({"content": "x"}, "length", usage(152, 1)))
    proxy = await start_proxy(list_efforts=True)
    reply = await proxy.post(COUNT, json={"instructions": "Be kind.", "input": "hi"})
    assert await reply.json() == {"object": "response.input_tokens", "input_tokens": 152}
    assert (backend.seen[0]["model"], backend.seen[0]["messages"][0]["content"]) == ("m", "Be kind.")
    backend.models = ("m", "n")
    assert (await proxy.post(COUNT, json={"input": "hi"})).status == 400


@pytest.mark.parametrize("path", [COUNT, COMPACT])
async def test_a_key_may_use_only_its_models(start_proxy, backend, path):
    proxy = await start_proxy(keys={"a": {"key": "sk-a", "models": ["n"]}})
    reply = await proxy.post(
        path, json={"model": "m", "input": "hi"}, headers={"Authorization": "Bearer sk-a"}
    )
    assert (reply.status, backend.seen) == (404, [])


@pytest.mark.parametrize("path", [COUNT, COMPACT])
@pytest.mark.parametrize("strict", [False, True])
async def test_a_relaying_upstream_gets_the_route_unless_budgets_are_strict(
    start_proxy, backend, path, strict
):
    proxy = await start_proxy(responses="relay", strict_budget=strict, aliases={"q": {"model": "m"}})
    assert (await proxy.post(path, json={"model": "q@think-low", "input": "hi"})).status == 200
    assert (backend.requests[0][0].path, backend.seen[0]["model"]) == (
        "/v1/chat/completions" if strict else path,
        "m",
    )


async def test_a_count_that_names_no_model_is_relayed_as_it_came(start_proxy, backend):
    await (await start_proxy(responses="relay")).post(COUNT, json={"input": "hi"})
    assert (backend.requests[0][0].path, backend.seen) == (COUNT, [{"input": "hi"}])
