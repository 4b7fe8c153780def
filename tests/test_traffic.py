"""On llama-cpp-python any request interrupts a reply, so thinkgate's own wait their turn."""

import asyncio

import pytest

from proxy.upstream.learning import detection
from tests.support.backend import Stream
from tests.support.model import Model, form_of
from tests.support.wire import DONE, events_in, joined, stream_of, tokens


@pytest.fixture
async def backend(start_backend):
    backend = await start_backend("me")
    backend.script = backend.probe_script = Model()
    return backend


def held_reply(backend):
    """The next reply stops after its reasoning, until the event is set."""
    frames, go_on = stream_of([*tokens("reasoning", 30), {"content": "late"}]), asyncio.Event()
    backend.replies(Stream([*frames[:31], go_on, *frames[31:]]))
    return go_on


async def probes_to_end(proxy):
    await asyncio.wait([each.probing for each in proxy.gateway.router.upstreams[0].forms._entries.values()])


async def test_the_first_reply_runs_on_and_the_probes_follow_it(proxy, backend):
    go_on = held_reply(backend)
    reply = await proxy.chat(stream=True, thinking_budget=4)
    await reply.content.readuntil(b"t29")
    await asyncio.sleep(0.05)
    assert not backend.probes
    go_on.set()
    assert b"late" in await reply.content.read()
    await probes_to_end(proxy)
    backend.script = Model()
    events = events_in(await (await proxy.chat(stream=True, thinking_budget=4)).read())
    assert (joined(events, "content"), form_of(backend.seen[-1])[0]) == ("kept", "quoted")


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions"])
async def test_nothing_is_asked_while_a_reply_runs(proxy, backend, monkeypatch, path):
    go_on = held_reply(backend)
    reply = await proxy.post(
        path, json={"model": "m", "messages": [{"role": "user", "content": "hi"}], "stream": True}
    )
    monkeypatch.setattr(detection, "_CHECK_AFTER_S", 0)
    monkeypatch.setattr(detection, "_TRUST_FOR_S", 0)
    asked = backend.listings
    await proxy.gateway.router.upstreams[0].dialect({})
    assert (await proxy.get("/readyz")).status == 200 and backend.listings == asked
    go_on.set()
    await reply.read()
    await proxy.get("/readyz")
    assert backend.listings == asked + 1


async def test_a_question_that_is_due_is_asked_before_the_reply_begins(proxy, backend, monkeypatch):
    await proxy.chat()
    monkeypatch.setattr(detection, "_CHECK_AFTER_S", 0)
    asked = backend.listings
    await proxy.gateway.router.upstreams[0].dialect({})
    assert backend.listings == asked + 1


async def test_probes_go_one_at_a_time_and_one_that_a_client_interrupts_is_sent_again(proxy, backend):
    model, running, most = Model(), [], []

    async def probed(body):
        running.append(body)
        most.append(len(running))
        await asyncio.sleep(0.01)
        is_interrupted = len(most) == 1 and await (await proxy.chat()).read()
        running.remove(body)
        return Stream([DONE]) if is_interrupted else model(body)

    backend.probe_script = probed
    for name in ("m", "another"):
        await (await proxy.chat(thinking_budget=4, model=name)).read()
    await probes_to_end(proxy)
    assert max(most) == 1 and backend.probes[0][1] == backend.probes[1][1]
    assert (await (await proxy.chat(thinking_budget=4)).json())["thinkgate"]["budget_outcome"] == "cut"
