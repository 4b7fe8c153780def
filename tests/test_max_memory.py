"""No traffic takes a worker past `max_memory`: new work is refused first, and every ending stays true."""

import asyncio
import json
import sys
from collections import Counter
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from proxy.config.memory import MIB
from proxy.core.codec import dumps_for_backend, loads
from proxy.core.errors import ApiError
from proxy.protocols.responses.writer import ResponseWriter
from proxy.server.runtime import trimming
from proxy.telemetry import headroom
from proxy.telemetry.headroom import Headroom
from proxy.upstream.http import pool
from proxy.upstream.http.frugal import dumps_frugally
from tests.support.backend import Stream, forever
from tests.support.peeking import Thinker
from tests.support.process import peak_mib, thinkgate
from tests.support.wire import CHAT, DONE, HI, RESPONSES, chunk, completion, events_in, final_response, usage
from tests.test_clients import rest_of, serve, until, wire  # noqa: F401

# Under 256 MiB, the three ceilings are at 230.4, 243.2 and 247.5 MiB.
NO_NEW_WORK, NO_RUNNING_WORK, NOTHING = 235, 245, 250


@pytest.fixture
def process(monkeypatch):
    """The process seems to take `process.mib`, and is measured at every question."""
    process = SimpleNamespace(mib=70)
    monkeypatch.setattr(headroom, "resident_bytes", lambda: process.mib * MIB)
    monkeypatch.setattr(headroom, "_MEASURE_EVERY_BYTES", 0)
    monkeypatch.setattr(headroom, "_collect", lambda: None)
    headroom.headroom_under.cache_clear()
    yield process
    headroom.headroom_under.cache_clear()


@pytest.fixture
async def proxy(start_proxy, process, tmp_path):
    return await start_proxy(max_memory="256MiB", store=f"sqlite:///{tmp_path}/r.db")


async def is_refused_for_memory(reply):
    error = (await reply.json()).get("error") or {}
    return (reply.status, error.get("code"), reply.headers.get("Retry-After")) == (503, "max_memory", "1")


@pytest.mark.parametrize("mib, granted", [(70, 3), (NO_NEW_WORK, 2), (NO_RUNNING_WORK, 1), (NOTHING, 0)])
def test_each_ceiling_is_above_the_last(process, mib, granted):
    process.mib, room = mib, Headroom(256 * MIB)
    assert [room.spares(1), room.allows(1), room.admits(1)] == [True] * granted + [False] * (3 - granted)


def test_what_is_reserved_counts_as_taken(process):
    room = Headroom(256 * MIB)
    with room.reserving(100 * MIB):
        assert not room.admits(100 * MIB)
    assert room.admits(100 * MIB)


def test_memory_is_freed_before_anything_is_refused(process, monkeypatch):
    monkeypatch.setattr(headroom, "trim", lambda: setattr(process, "mib", 70))
    process.mib = NOTHING
    assert Headroom(256 * MIB).admits(MIB)


@pytest.mark.parametrize("is_refused", [False, True])
@pytest.mark.parametrize("held, is_admitted", [(1000, False), (3 * MIB, True)])
async def test_the_memory_of_a_large_turn_is_given_back_even_while_trimming_rests(
    proxy, process, monkeypatch, held, is_admitted, is_refused
):
    room, charges = proxy.gateway.snapshot.headroom, proxy.gateway.new_charges()
    charges.request(held)
    monkeypatch.setattr(headroom, "_REST_FACTOR", 10**12)
    process.mib = NO_NEW_WORK
    assert not room.admits(1)
    if is_refused:
        with pytest.raises(ApiError):
            charges.request(1)
    else:
        charges.release()
    monkeypatch.setattr(headroom, "_malloc_trim", lambda _: setattr(process, "mib", 70))
    assert room.admits(1) == is_admitted


@pytest.mark.parametrize("limit, most", [(None, 0), (256 * MIB, 10)])
def test_small_questions_are_seldom_measured(monkeypatch, limit, most):
    measured = []
    monkeypatch.setattr(headroom, "resident_bytes", lambda: measured.append(1) or 70 * MIB)
    room = Headroom(limit)
    assert all(room.admits(1000) for _ in range(10_000)) and len(measured) <= most


async def test_a_new_request_is_refused_while_a_running_one_goes_on(proxy, backend, process):
    release = asyncio.Event()
    backend.replies(Stream([chunk({"content": "a"}), release, chunk(finish="stop"), DONE]))
    running = await proxy.respond(stream=True)
    process.mib = NO_NEW_WORK
    assert await is_refused_for_memory(await proxy.chat())
    assert (await proxy.get("/healthz")).status == 200
    release.set()
    assert final_response(events_in(await running.read()))["status"] == "completed"


async def test_a_running_reply_with_no_room_ends_as_failed(proxy, backend, process):
    release = asyncio.Event()
    rest = chunk({"content": "b" * 10_000}) + chunk(finish="stop") + DONE
    backend.replies(Stream([chunk({"content": "a"}), release, rest]))
    running = await proxy.respond(stream=True)
    process.mib = NO_RUNNING_WORK
    release.set()
    response = final_response(events_in(await running.read()))
    assert response["status"] == "failed" and "limit of memory" in response["error"]["message"]


@pytest.mark.parametrize("start, status", [("", 200), ("🌍", 503), ("\ud83d", 503)], ids=ascii)
async def test_a_body_is_parsed_only_if_its_peak_fits(proxy, process, start, status):
    process.mib = 225
    assert (await proxy.chat(x=start + "x" * MIB)).status == status


async def test_a_body_whose_peak_could_never_fit_is_too_large(proxy, backend):
    reply = await proxy.post(CHAT, data=b'{"model":"m","messages":[],"x":[%b0]}' % (b"0," * 900_000))
    assert reply.status == 413 and "bytes of memory" in await reply.text() and not backend.seen


async def test_a_large_request_that_does_not_fit_by_itself_is_not_told_to_retry(proxy, process):
    process.mib = 150
    assert (await proxy.chat(x=[0] * 300_000)).status == 413


async def test_a_request_is_not_sent_if_the_room_to_encode_it_has_gone(proxy, backend, process, monkeypatch):
    charges = type(proxy.gateway.new_charges())
    check = charges.before_sending
    monkeypatch.setattr(charges, "before_sending", lambda it: (setattr(process, "mib", 240), check(it)))
    assert await is_refused_for_memory(await proxy.chat(x="x" * 4 * MIB, thinking_budget=9))
    assert not backend.seen


@pytest.mark.parametrize("mib, is_frugal", [(70, False), (150, True)])
async def test_a_request_is_encoded_frugally_once_memory_is_half_full(
    proxy, process, monkeypatch, mib, is_frugal
):
    encoded, process.mib = [], mib
    monkeypatch.setattr(pool, "dumps_frugally", lambda body: encoded.append(body) or dumps_frugally(body))
    assert (await proxy.respond(input="→" * 1000)).status == 200 and bool(encoded) == is_frugal


def test_frugal_encoding_leaves_no_copy_in_a_string():
    size = sys.getsizeof(text := "word " * 400 + chr(0x2192))
    dumps_frugally({"messages": [{"content": text}]})
    assert sys.getsizeof(text) == size


@pytest.mark.parametrize("odd", [None, '"\\\n\0🌍' * 99, "\ud83d" * 300, 2**70, loads("[NaN]")], ids=range(5))
def test_frugal_encoding_gives_the_same_bytes(odd):
    body = {"messages": [{"content": "→" * 300}, {"content": odd}], "n": 1.5}
    assert dumps_frugally(body) == dumps_for_backend(body)


async def test_a_stored_chain_is_read_only_if_it_fits(proxy, process, monkeypatch):
    stored = await (await proxy.respond(input="x" * 6 * MIB)).json()
    process.mib = 229
    monkeypatch.setattr(proxy.gateway.store, "chain", None)
    assert await is_refused_for_memory(await proxy.respond(previous_response_id=stored["id"]))


async def test_a_response_with_no_room_to_be_saved_says_that_it_was_not(proxy, backend, process):
    def fill_memory(_):
        process.mib = 240
        return completion({"content": "ok"})

    backend.script = fill_memory
    response = await (await proxy.respond(input="x" * 4 * MIB)).json()
    assert (response["status"], response["store"]) == ("completed", False)


@pytest.mark.parametrize("mib, is_kept", [(70, True), (240, False)])
async def test_a_socket_keeps_a_response_only_if_there_is_room_to_copy_it(
    proxy, backend, process, mib, is_kept
):
    def fill_memory(_):
        process.mib = mib
        return Stream([chunk({"content": "ok"}), chunk(finish="stop"), DONE])

    backend.script = fill_memory
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect((await proxy.get("/healthz")).url.with_path(RESPONSES)) as socket,
    ):
        await socket.send_json(
            {"type": "response.create", "model": "m", "store": False, "input": "x" * 4 * MIB}
        )
        while (await socket.receive_json(timeout=5))["type"] != "response.completed":
            pass
        assert bool(proxy.gateway.memory.evictable) == is_kept


@pytest.mark.parametrize("coding, status", [("gzip", 200), ("zstd", 503)])
async def test_a_relayed_reply_in_zstd_needs_room_for_its_window(proxy, backend, process, coding, status):
    def fill_memory(_):
        process.mib = 240
        return web.Response(headers={"Content-Encoding": coding})

    backend.script = fill_memory
    assert (await proxy.post("/v1/embeddings", json={"model": "m"}, auto_decompress=False)).status == status


async def test_the_room_for_a_long_replys_ending_is_reserved_until_it_ends(proxy, backend):
    room = proxy.gateway.snapshot.headroom
    backend.replies(Stream([chunk({"content": "x" * MIB}), forever()]))
    running = await proxy.respond(stream=True)
    await running.content.readexactly(MIB)
    assert room.reserved > 10 * MIB
    running.close()
    while proxy.gateway.drain.in_flight:
        await asyncio.sleep(0.005)
    assert room.reserved == 0


async def test_an_ending_can_use_the_room_that_was_reserved_for_it(
    start_proxy, backend, process, monkeypatch
):
    def finish_and_grow(*given):
        process.mib = 238
        return finish(*given)

    proxy, finish, process.mib = await start_proxy(max_memory="256MiB"), ResponseWriter.finish, 200
    monkeypatch.setattr(ResponseWriter, "finish", finish_and_grow)
    backend.replies(Stream([chunk({"content": "x" * MIB}), chunk(finish="stop"), DONE]))
    assert final_response(events_in(await (await proxy.respond(stream=True)).read()))["status"] == "completed"


async def test_ordinary_long_reasoning_reserves_nothing(proxy, backend):
    backend.replies(Stream([chunk({"reasoning": "word"}) * 16_000, chunk({"content": "END"}), forever()]))
    running = await proxy.chat(stream=True)
    seen = b""
    while b"END" not in seen:
        seen = seen[-3:] + await running.content.readany()
    assert proxy.gateway.memory.total > 400_000 and proxy.gateway.snapshot.headroom.reserved == 0


@pytest.mark.parametrize("mib, size, status", [(70, 4, 200), (190, 4, 503), (70, 12, 413)])
async def test_what_a_response_echoes_must_fit_before_it_begins(proxy, process, mib, size, status):
    process.mib = mib
    assert (await proxy.respond(instructions="x" * size * MIB, stream=True)).status == status


@pytest.mark.parametrize("path", [CHAT, "/v1/embeddings"])
async def test_a_body_that_lost_a_part_is_refused_even_if_the_room_comes_back(serve, backend, process, path):  # noqa: F811
    request = wire(path=path, x="x" * 3000)
    reader, writer = await (await serve(max_memory="256MiB")).connect(request[:-2000])
    for mib, piece in ((NO_NEW_WORK, request[-2000:-1000]), (70, request[-1000:])):
        await asyncio.sleep(0.05)
        process.mib = mib
        writer.write(piece)
    assert (await rest_of(reader)).startswith(b"HTTP/1.1 503") and not backend.seen


async def test_a_body_grows_only_if_there_is_room_for_its_buffer_to_move(serve, process):  # noqa: F811
    gateway, request = await serve(max_memory="256MiB"), wire(x="x" * 4 * MIB)
    reader, writer = await gateway.connect(request[:-2000])
    await until(lambda: gateway.memory.total >= 4 * MIB - 2000)
    await asyncio.sleep(0.05)
    process.mib = 228
    writer.write(request[-2000:-1000])
    assert (await asyncio.wait_for(reader.readline(), 5)).startswith(b"HTTP/1.1 503")


async def test_a_connection_is_closed_when_there_is_no_room_even_to_refuse(serve, process):  # noqa: F811
    gateway = await serve(max_memory="256MiB")
    process.mib = NOTHING
    reader, _ = await gateway.connect(wire())
    assert await rest_of(reader) == b""


@pytest.mark.skipif(sys.platform != "linux", reason="the bound is measured on Linux only")
async def test_a_real_process_stays_within_it(backend):
    """Each emoji makes its string four times as large, so these would take 300 MiB."""
    body = json.dumps({"model": "m", "input": [HI, {"role": "user", "content": "🌍" + "x" * MIB}]}).encode()
    with thinkgate("--upstream", backend.url, "--dialect", "vllm", "--max-memory", "128MiB") as proxy:
        async with aiohttp.ClientSession() as session:

            async def status():
                async with session.post(proxy.url + RESPONSES, data=body) as reply:
                    return reply.status

            statuses = Counter(await asyncio.gather(*(status() for _ in range(60))))
            assert set(statuses) == {200, 503} and peak_mib(proxy.pid) <= 128
            async with asyncio.timeout(10):  # the rest of the refused bodies may still be arriving
                while await status() != 200:
                    await asyncio.sleep(0.1)


async def test_a_large_body_is_sent_with_no_large_copy():
    """Uploads start after their room was asked for, so a crowd of large copies would pass the limit."""
    body = b"x" * 3 * MIB
    pieces = [piece async for piece in pool._slices(body)]
    assert b"".join(pieces) == body and max(map(len, pieces)) <= 64 * 1024


@pytest.mark.parametrize("mib, peeks", [(70, 2), (228, 0)])
async def test_a_long_prompt_is_peeked_at_only_with_room_to_spare(
    start_backend, start_proxy, process, mib, peeks
):
    thinker = Thinker(await start_backend("llamacpp"))

    async def fill_memory(body):
        process.mib = mib
        return await thinker(body)

    thinker.backend.script = fill_memory
    proxy = await start_proxy(upstream=thinker.backend.url, sure_interval=25, max_memory="256MiB")
    reply = await (await proxy.chat(model="m@think-auto", x="x" * MIB)).json()
    assert (len(thinker.peeks), reply["choices"][0]["message"]["content"]) == (peeks, "42")


@pytest.mark.parametrize("mib, source", [(70, "tokenizer"), (222, "estimate")])
async def test_a_long_list_of_token_ids_is_parsed_only_if_it_fits(proxy, backend, process, mib, source):
    def fill_memory(_):
        process.mib = mib
        return completion({"reasoning": "a " * 150_000, "content": "ok"}, counts=usage(1, 150_001))

    backend.script = fill_memory
    assert (await (await proxy.chat()).json())["thinkgate"]["reasoning_tokens_source"] == source


def test_garbage_is_collected_now_and_then_and_only_while_idle(monkeypatch):
    clock, collected = SimpleNamespace(now=0), []
    monkeypatch.setattr(trimming, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(trimming, "gc", SimpleNamespace(collect=lambda: collected.append(clock.now)))
    trimmer = trimming.Trimmer()
    for clock.now, is_idle in [(1, True), (40, False), (41, True), (42, True), (80, True)]:
        trimmer.tick(is_idle=is_idle)
    assert collected == [41, 80]
