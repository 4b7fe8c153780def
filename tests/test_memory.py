"""What a worker holds is bounded, and a request that has ended holds nothing."""

import asyncio
import gc
import gzip
import json
import tracemalloc

import pytest
from aiohttp import web
from pydantic import ValidationError

from proxy.core.fields import Fields
from tests.support.backend import RESET, Stream, forever, says_ok
from tests.support.model import Model
from tests.support.wire import (
    BATCH,
    CHAT,
    HI,
    RESPONSES,
    chunk,
    completion,
    events_in,
    final_response,
    joined,
    sse,
    stream_of,
)

MB = 1_000_000
BIG = [{"role": "user", "content": "x" * MB}]
GZIP = {"Content-Encoding": "gzip"}


def refusal(_):
    return web.json_response({"error": {"message": "no"}}, status=400)


def long_reply(_):
    return Stream(stream_of([{"content": "y" * (MB // 10)}] * 10))


SCENARIOS = {
    "answered": (CHAT, {"messages": BIG}, says_ok),
    "refused by the backend": (CHAT, {"messages": BIG, "stream": True}, refusal),
    "refused by thinkgate": (CHAT, {"messages": BIG, "thinking_budget": -5}, says_ok),
    "mistyped": (CHAT, {"messages": BIG, "n": "x"}, says_ok),
    "reset": (CHAT, {"messages": BIG}, lambda _: RESET),
    "broken": (CHAT, {"messages": BIG, "stream": True}, lambda _: Stream([chunk({"content": "a"}), RESET])),
    "failed mid-stream": (
        RESPONSES,
        {"input": BIG, "stream": True},
        lambda _: Stream([chunk({"content": "a"}), sse({"error": "no"})]),
    ),
    "cut": (CHAT, {"messages": BIG, "thinking_budget": 1}, Model()),
    "a long response": (RESPONSES, {"input": "hi", "instructions": "x" * MB, "stream": True}, long_reply),
    "a long fold": (CHAT, {"messages": [HI], "thinking_budget": 9}, long_reply),
    "a failed batch": (BATCH, {"messages": [BIG, [HI], [HI]]}, refusal),
    "left by the client": (
        RESPONSES,
        {"input": BIG, "stream": True},
        lambda _: Stream([chunk({"content": "a"}), forever()]),
    ),
}


def held_by_thinkgate():
    ours = [tracemalloc.Filter(True, "*/proxy/*")]
    return sum(
        trace.size for trace in tracemalloc.take_snapshot().filter_traces(ours).traces if trace.size > MB / 20
    )


@pytest.mark.parametrize("name", SCENARIOS)
async def test_an_ended_request_frees_its_body_without_the_garbage_collector(proxy, backend, name):
    path, fields, backend.script = SCENARIOS[name]
    body = json.dumps({"model": "m", **fields}).encode()
    gc.disable()
    tracemalloc.start()
    try:
        reply = await proxy.post(path, data=gzip.compress(body, 1), headers=GZIP)
        reply.close() if name == "left by the client" else await reply.read()
        while proxy.gateway.drain.in_flight:
            await asyncio.sleep(0.005)
        await proxy.get("/healthz")
        assert (held_by_thinkgate(), proxy.gateway.memory.total) == (0, 0)
    finally:
        tracemalloc.stop()
        gc.enable()


def all_shapes(base=Fields):
    return [shape for child in base.__subclasses__() for shape in (child, *all_shapes(child))]


def test_every_list_that_pydantic_checks_stops_at_its_first_bad_entry():
    checked = 0
    for shape in all_shapes():
        for name, field in shape.model_fields.items():
            for bad in ([1] * 50, [[1] * 50] * 50):
                try:
                    shape.model_validate({field.alias or name: bad})
                except ValidationError as error:
                    entries = [problem for problem in error.errors() if len(problem["loc"]) > 1]
                    assert len(entries) < 5, f"{shape.__name__}.{name}"
                    checked += bool(entries)
    assert checked > 10


async def test_values_are_limited_and_text_that_looks_like_them_is_not(proxy):
    def body(filler):
        return b'{"model":"m","messages":[],"x":%b}' % filler

    reply = await proxy.post(CHAT, data=body(b"[" + b"0," * MB + b"0]"))
    assert reply.status == 400 and "1000000 JSON values" in await reply.text()
    assert (await proxy.post(CHAT, data=body(b'"' + b"0," * MB + b'0"'))).status == 200


@pytest.mark.parametrize(
    "filler, status",
    [("x" * 3000, 200), ("x" * 8000, 503), ("🌍" + "x" * 3000, 503), ([0] * 300, 503)],
    ids=["fits", "long", "wide", "values"],
)
async def test_what_is_held_at_once_is_bounded(start_proxy, backend, filler, status):
    proxy, release = await start_proxy(max_held_bytes=12_000), asyncio.Event()
    backend.replies(Stream([chunk({"content": "a"}), release, chunk(finish="stop")]), says_ok({}))
    running = await proxy.chat(stream=True, x="x" * 5000)
    assert (await proxy.chat(x=filler)).status == status
    release.set()
    await running.read()
    assert (await proxy.chat(x=filler)).status == 200


async def test_a_reply_that_has_to_be_held_is_bounded(start_proxy, backend):
    proxy = await start_proxy(max_body_bytes=5000)
    backend.script = lambda _: Stream(stream_of([{"content": "x" * 100}] * 100))
    assert (await proxy.chat(thinking_budget=9)).status == 502
    assert (
        "5000 bytes"
        in final_response(events_in(await (await proxy.respond(stream=True)).read()))["error"]["message"]
    )
    assert joined(events_in(await (await proxy.chat(stream=True)).read()), "content") == "x" * 10_000


async def test_a_batchs_replies_are_bounded_together(start_proxy, backend):
    proxy = await start_proxy(max_body_bytes=5000)
    backend.replies(completion({"content": "x" * 2000}))
    statuses = [(await proxy.post(BATCH, json={"model": "m", "messages": [[HI]] * n})).status for n in (2, 3)]
    assert statuses == [200, 502]


async def held_after(proxy, backend, asking):
    """What is counted while the backend has the request, and has sent all that it will."""
    task = asyncio.ensure_future(asking)
    await backend.reached.wait()
    await asyncio.sleep(0.2)
    held = proxy.gateway.memory.total
    task.result().close() if task.done() else task.cancel()
    return held


async def test_a_batch_counts_its_shared_fields_for_each_running_call(proxy, backend):
    backend.script = lambda _: Stream([forever()])
    asking = proxy.post(BATCH, json={"model": "m", "messages": [[HI]] * 100, "x": "x" * 100_000})
    assert 16 * 100_000 < await held_after(proxy, backend, asking) < 40 * 100_000


async def test_a_response_counts_what_it_echoes(proxy, backend):
    backend.script = lambda _: Stream([forever()])
    assert await held_after(proxy, backend, proxy.respond(instructions="x" * MB)) > 2 * MB


@pytest.mark.parametrize(
    "sent, least",
    [(b"data: " + b"x" * MB, 0.9 * MB), (chunk({"reasoning": "ab"}) * 3000, 60_000)],
    ids=["an unfinished event", "reasoning"],
)
async def test_a_chat_stream_counts_what_it_keeps(proxy, backend, sent, least):
    backend.script = lambda _: Stream([sent, forever()])
    assert await held_after(proxy, backend, proxy.chat(stream=True)) > least


async def test_a_request_that_could_never_have_room_is_too_large(start_proxy):
    proxy = await start_proxy(max_held_bytes=1000, max_body_bytes=100_000)
    reply = await proxy.post(BATCH, json={"model": "m", "messages": [[HI]] * 16, "x": "x" * 90_000})
    assert reply.status == 413 and "memory" in await reply.text()


async def test_a_health_check_with_large_headers_does_not_keep_its_connection(proxy):
    reply = await proxy.get("/healthz", headers={f"X-{n}": "x" * 8000 for n in range(3)})
    assert (reply.status, reply.headers["Connection"]) == (200, "close")
