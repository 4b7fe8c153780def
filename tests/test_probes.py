"""Probing for a form, and what is remembered, from socket to socket."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from aiohttp import web

from proxy.telemetry.record import Record
from proxy.upstream import link, sender
from proxy.upstream.learning import probes
from tests.support.backend import Stream, forever
from tests.support.model import Model, form_of
from tests.support.wire import chunk, tokens

SECRET = {"role": "user", "content": "my own words"}


@pytest.fixture
async def backend(start_backend):
    backend = await start_backend("someone")
    backend.serve = lambda model: vars(backend).update(script=model, probe_script=model)
    backend.serve(Model())
    return backend


async def ask(proxy, **fields):
    body = await (await proxy.chat(**{"thinking_token_budget": 4, "messages": [SECRET], **fields})).json()
    return body["choices"][0]["message"]["content"], body["thinkgate"]["budget_outcome"]


@pytest.mark.parametrize(
    "model, form",
    [
        (Model(), "field"),
        (Model(keeps=("inline", "quoted")), "inline"),
        (Model(refuses=("field", "inline")), "quoted"),
        (Model(thinks_again=("field",), leaks=("inline",)), "quoted"),
    ],
)
async def test_the_form_that_works_is_used(proxy, backend, model, form):
    backend.serve(model)
    assert await ask(proxy) == ("kept", "cut")
    assert [form_of(body)[0] for body in backend.seen] == [None, form]


async def test_prompt_tokens_are_the_first_calls_whatever_the_form_added(proxy, backend):
    backend.serve(Model(keeps=("quoted",)))
    body = await (await proxy.chat(thinking_token_budget=4, messages=[SECRET])).json()
    assert body["usage"]["prompt_tokens"] == pytest.approx(3, abs=2)


async def test_with_no_form_there_is_no_cut(proxy, backend):
    backend.serve(Model(keeps=()))
    assert (await ask(proxy), len(backend.seen)) == (("late", "overrun"), 1)


async def test_probes_are_shared_and_have_the_clients_key_and_switches_but_no_text(proxy, backend):
    await proxy.chat()
    assert not backend.probes
    fields = {
        "headers": {"Authorization": "Bearer sk-client"},
        "chat_template_kwargs": {"thinking": True, "own": "x"},
    }
    await asyncio.gather(*(ask(proxy, **fields) for _ in range(4)))
    await ask(proxy, **fields)
    bodies = [body for _, body in backend.probes]
    assert [body["chat_template_kwargs"] for body in bodies if len(body["messages"]) == 1] == [
        {"thinking": True, "enable_thinking": True}
    ]
    assert {request.headers["Authorization"] for request, _ in backend.probes} == {"Bearer sk-client"}
    assert "own" not in json.dumps(bodies) and max(body["max_tokens"] for body in bodies) == 256


async def test_a_form_that_fails_for_real_is_probed_again(proxy, backend):
    await ask(proxy)
    backend.serve(Model(keeps=("quoted",), refuses=("field",)))
    backend.seen.clear()
    assert [await ask(proxy), await ask(proxy)] == [("kept", "cut")] * 2
    assert [form_of(body)[0] for body in backend.seen] == [None, "field", "quoted", None, "quoted"]


async def test_a_form_that_passes_the_probes_and_fails_for_real_is_tried_last(proxy, backend):
    backend.script = Model(thinks_again=("field",))
    await ask(proxy)
    backend.seen.clear()
    assert await ask(proxy) == ("kept", "cut") and len(backend.seen) == 2


async def test_probes_that_cannot_tell_leave_the_usual_form_and_are_tried_again(proxy, backend, monkeypatch):
    backend.probe_script = None
    assert [await ask(proxy), await ask(proxy)] == [("kept", "cut")] * 2 and len(backend.probes) == 1
    monkeypatch.setattr(probes, "_RETRY_AFTER_S", -1)
    await ask(proxy, model="other")
    before = len(backend.probes)
    await ask(proxy, model="other")
    assert len(backend.probes) > before


async def test_a_reply_is_held_only_so_long_for_the_probes(proxy, backend, monkeypatch):
    monkeypatch.setattr(probes, "LONGEST_PAUSE_S", 0.01)
    backend.probe_script = lambda _: Stream([forever()])
    assert await ask(proxy) == ("kept", "cut")


async def test_what_is_remembered_is_bounded(proxy, backend, monkeypatch):
    monkeypatch.setattr(probes, "_MOST_SUBJECTS", 2)
    for model in "abca":
        await ask(proxy, model=model)
    assert [body["model"] for _, body in backend.probes if len(body["messages"]) == 1] == list("abca")


async def test_cut_by_thinkgate_withholds_the_budget_once_a_form_is_known(start_proxy, backend):
    proxy = await start_proxy(cut_by="thinkgate")
    await ask(proxy), await ask(proxy)
    assert ["thinking_token_budget" in body for body in backend.seen[::2]] == [True, False]


async def test_a_strict_budget_hangs_up_before_it_waits_for_the_probes(start_proxy, backend):
    async def after_the_hang_up(_):
        await backend.hung_up.wait()
        return web.json_response({}, status=503)

    backend.probe_script = after_the_hang_up
    thinks = Stream([*map(chunk, tokens("reasoning", 40)), forever()])
    backend.script = lambda body: Model()(body) if form_of(body)[0] else thinks
    async with asyncio.timeout(probes.LONGEST_PAUSE_S / 2):
        assert await ask(await start_proxy(strict_budget=True)) == ("kept", "cut")


async def test_a_strict_budget_closes_relayed_routes_that_may_generate(start_proxy, backend):
    backend.replies({})
    proxy = await start_proxy(strict_budget=True)
    paths = ("/v1/completions", "/v1/novel", "/v1/embeddings")
    assert [(await proxy.post(path, json={})).status for path in paths] == [403, 403, 200]


@pytest.mark.parametrize(
    "dialect, thought_for, pause",
    [("llamacpp", 0, 0.1), ("llamacpp", 1, 0.75), ("llamacpp", 60, 1.1), ("generic", 60, 0)],
)
async def test_a_slow_llamacpp_gets_longer_to_free_its_slot(
    start_proxy, backend, monkeypatch, dialect, thought_for, pause
):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(sender, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(Record, "note_first_token", lambda record: setattr(record, "first_token_at", 100))
    monkeypatch.setattr(link, "time", SimpleNamespace(perf_counter=lambda: 100 + thought_for))
    proxy = await start_proxy(upstream=backend.url, dialect=dialect, slack_tokens=0, slack_ratio=0)
    assert (await ask(proxy), pauses) == (("kept", "cut"), [pause])
