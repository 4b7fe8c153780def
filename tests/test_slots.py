"""A hang-up that blocks Ollama's slot for good, and one that does not."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest
from aiohttp import web

from proxy.upstream import slots
from tests.support.backend import Stream, forever
from tests.support.model import form_of
from tests.support.wire import chunk, completion, stream_of, tokens

PATIENCE_S = 0.05
THOUGHT = [chunk(delta) for delta in tokens("reasoning", 20)]


@pytest.fixture
async def ollama(start_backend, start_proxy, monkeypatch):
    """Its one slot is blocked by any reply that thinks, and is freed by unloading while no call waits."""
    monkeypatch.setattr(slots, "LEAST_PATIENCE_S", PATIENCE_S)
    backend = await start_backend("library")
    state = SimpleNamespace(is_stuck=False, waiting=0, looks_until_gone=0, unloads=[], delay=0)

    async def script(body):
        if not body:
            state.looks_until_gone -= 1
            state.is_stuck = state.is_stuck and not (state.looks_until_gone == 0 and not state.waiting)
            return {"models": [{"name": "m:latest"}] if state.is_stuck else []}
        if "keep_alive" in body:
            state.unloads.append(body)
            state.looks_until_gone = 3
            return {"done_reason": "unload"}
        if body["model"] == "missing":
            return web.Response(status=404)
        state.waiting += 1
        try:
            await (forever().wait() if state.is_stuck else asyncio.sleep(state.delay))
        finally:
            state.waiting -= 1
        if body.get("stream") and not form_of(body)[0]:
            state.is_stuck, state.delay = state.after_a_thought
            return Stream([*THOUGHT, forever()])
        return Stream(stream_of([{"content": "ok"}])) if body.get("stream") else completion({"content": "ok"})

    state.after_a_thought = (True, 0)
    backend.script = script
    state.backend, state.proxy = backend, await start_proxy(upstream=backend.url)
    return state


async def answer(request):
    return (await (await request).json())["choices"][0]["message"]["content"]


async def test_a_stuck_model_is_unloaded_and_the_second_call_is_sent_again(ollama):
    assert await answer(ollama.proxy.chat(thinking_budget=4)) == "ok"
    assert ollama.unloads == [{"model": "m", "keep_alive": 0}]


async def test_every_call_that_waits_for_the_model_is_closed_and_answered(ollama):
    left = await ollama.proxy.chat(stream=True)
    left.close()
    await ollama.backend.hung_up.wait()
    asked = [answer(ollama.proxy.chat(model=name)) for name in ("m", "m:latest", "M")]
    assert await asyncio.gather(*asked) == ["ok"] * 3 and len(ollama.unloads) == 1


async def test_a_backend_that_is_only_slow_is_unloaded_once_and_still_answers(ollama):
    ollama.after_a_thought = (False, 1)
    assert await answer(ollama.proxy.chat(thinking_budget=4)) == "ok" and len(ollama.unloads) == 1


async def test_with_no_hang_up_since_the_last_reply_silence_means_nothing(ollama):
    ollama.after_a_thought = (False, 0)
    assert await answer(ollama.proxy.chat(thinking_budget=4)) == "ok"
    ollama.delay = 0.5
    assert await answer(ollama.proxy.chat()) == "ok" and not ollama.unloads


async def test_a_model_that_is_replying_to_another_is_only_busy(ollama):
    ollama.after_a_thought = (False, 0)
    with contextlib.closing(await ollama.proxy.chat(stream=True)):
        ollama.after_a_thought = (False, 0.5)
        assert await answer(ollama.proxy.chat(thinking_budget=4)) == "ok" and not ollama.unloads


async def test_nothing_is_kept_for_a_model_that_is_well_or_unknown(ollama):
    await answer(ollama.proxy.chat(thinking_budget=4))
    assert (await ollama.proxy.chat(model="missing")).status == 404
    assert not ollama.proxy.gateway.router.upstreams[0].slots._models
