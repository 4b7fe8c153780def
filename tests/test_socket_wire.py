"""The WebSocket below its messages: frames, connections, and what they cost in memory."""

import asyncio
import contextlib
import gc
import json
import resource
import tracemalloc

import psutil
import pytest
from aiohttp import web

from proxy.config import memory
from proxy.config.settings import Settings
from proxy.server.gateway import Gateway
from proxy.server.runtime.listener import bind, serving
from tests.support.backend import Stream, forever, says_ok
from tests.support.process import thinkgate
from tests.support.socket_client import connect, until
from tests.support.wire import chunk
from tests.test_memory import MB, held_by_thinkgate

# The key and its answer are the example in RFC 6455.
UPGRADE = (
    b"GET /v1/responses HTTP/1.1\r\nHost: x\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
)
ACCEPT = b"s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
CREATE = json.dumps({"type": "response.create", "model": "m", "input": "héllo"}, ensure_ascii=False).encode()
TEXT, FIRST, LAST, CLOSE, PING, PONG = 0x81, 0x01, 0x80, 0x88, 0x89, 0x8A


def masked(first_byte, payload, claims=None):
    mask, size = b"\x01\x22\x93\xf4", claims or len(payload)
    length = bytes([0x80 | size]) if size < 126 else b"\xff" + size.to_bytes(8)
    return bytes([first_byte]) + length + mask + bytes(byte ^ mask[at % 4] for at, byte in enumerate(payload))


class Raw:
    @classmethod
    async def open(cls, port, stack):
        raw = cls()
        raw.reader, raw.writer = await asyncio.open_connection("127.0.0.1", port)
        stack.callback(raw.writer.close)
        raw.writer.write(UPGRADE)
        assert ACCEPT in await raw.reader.readuntil(b"\r\n\r\n")
        return raw

    async def frame(self):
        first_byte, size = await self.reader.readexactly(2)
        size = int.from_bytes(await self.reader.readexactly(2)) if size == 126 else size
        return first_byte, await self.reader.readexactly(size)

    async def until(self, kind):
        while json.loads((await self.frame())[1])["type"] != kind:
            pass

    async def close_code(self):
        first_byte, payload = await self.frame()
        assert first_byte == CLOSE
        return int.from_bytes(payload[:2])


@pytest.fixture
async def serve(backend):
    """Starts the production server. Gives its gateway, and a function that opens a socket to it."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(**options):
            gateway = Gateway(Settings(upstream=backend.url, store="none", **options))
            listening = stack.enter_context(bind("127.0.0.1", 0))
            await stack.enter_async_context(serving(gateway, listening))
            return gateway, lambda: Raw.open(listening.getsockname()[1], stack)

        yield start


async def test_a_fragmented_message_arrives_byte_by_byte_with_a_ping_inside(serve, backend):
    raw = await (await serve())[1]()
    for byte in masked(FIRST, CREATE[:-6]) + masked(PING, b"there?") + masked(LAST, CREATE[-6:]):
        raw.writer.write(bytes([byte]))
        await asyncio.sleep(0.001)
    assert await raw.frame() == (PONG, b"there?")
    await raw.until("response.completed")
    assert backend.seen[0]["messages"][0]["content"] == "héllo"
    raw.writer.write(masked(CLOSE, b""))
    assert await raw.close_code() == 1000


@pytest.mark.parametrize(
    "sent",
    [
        b"\x81\x02{}",
        masked(0xC1, b"{}"),
        masked(LAST, b"{}"),
        masked(FIRST, b"{") + masked(TEXT, b"}"),
        masked(PING, b"", claims=2**40),
    ],
    ids=["unmasked", "compressed", "continues nothing", "interleaved", "a huge ping"],
)
async def test_a_bad_frame_closes_the_socket(serve, sent):
    gateway, open_socket = await serve()
    raw = await open_socket()
    raw.writer.write(sent)
    assert (await raw.close_code(), gateway.memory.total) == (1002, 0)


@pytest.mark.parametrize("claims", [None, 9000], ids=["between frames", "within a frame"])
async def test_half_a_message_is_held_until_it_stalls(serve, claims):
    gateway, open_socket = await serve(client_timeout=0.5, max_held_bytes=5000)
    half, other = await open_socket(), await open_socket()
    half.writer.write(masked(FIRST, b" " * 4990, claims))
    await until(lambda: gateway.memory.total == 4990)
    other.writer.write(masked(TEXT, CREATE))
    assert json.loads((await other.frame())[1])["error"]["code"] == "max_held_bytes"
    assert (await half.close_code(), gateway.memory.total) == (1008, 0)


async def test_an_idle_socket_outlives_the_header_timeout_and_gives_way_when_it_must(
    serve, backend, monkeypatch
):
    monkeypatch.setattr(memory, "_CONNECTIONS", memory._Rule(2, 1))
    backend.script = lambda _: Stream([chunk({"content": "a"}), forever()])
    _, open_socket = await serve(max_requests=1, header_timeout=0.2)
    busy, idle = await open_socket(), await open_socket()
    busy.writer.write(masked(TEXT, CREATE))
    await busy.until("response.output_text.delta")
    for _ in range(2):
        idle.writer.write(masked(PING, b""))
        assert (await idle.frame())[0] == PONG
        await asyncio.sleep(0.25)
    await open_socket()
    assert await idle.close_code() == 1001 and not backend.hung_up.is_set()


async def test_an_interrupt_in_one_lane_spares_another_that_waits_for_the_same_reader(serve, backend):
    backend.script = lambda _: Stream([chunk({"content": "x" * 50_000})] * 300)
    gateway, open_socket = await serve()
    raw = await open_socket()
    for lane in (b"a", b"b"):
        raw.writer.write(masked(TEXT, CREATE[:-1] + b',"stream_id":"%b"}' % lane))
    response_id = json.loads((await raw.frame())[1])["response"]["id"]
    written = None
    while written != (written := backend.written):
        await asyncio.sleep(0.1)
    raw.writer.write(
        masked(TEXT, json.dumps({"type": "response.interrupt", "response_id": response_id}).encode())
    )
    await backend.hung_up.wait()
    assert gateway.drain.in_flight == 2


@pytest.mark.parametrize(
    "fields, script",
    [
        ({}, says_ok),
        ({}, lambda _: web.Response(status=400)),
        ({"background": True}, says_ok),
        ({"type": "other"}, says_ok),
        ({"context_management": [{"type": "compaction", "compact_threshold": 1}]}, says_ok),
        ({}, lambda _: Stream([chunk({"content": "a"}), forever()])),
    ],
    ids=["answered", "refused by the backend", "refused", "unknown", "compacted", "left by the client"],
)
async def test_an_ended_turn_frees_its_body_without_the_garbage_collector(proxy, backend, fields, script):
    backend.script = script
    client = await connect(proxy)
    gc.disable()
    tracemalloc.start()
    try:
        await client.send(instructions="x" * MB, **fields)
        await client.read(until=["response.output_text.delta"])
        if proxy.gateway.drain.in_flight:
            await client.ws.close()
        await until(lambda: not proxy.gateway.drain.in_flight)
        await proxy.get("/healthz")
        assert (held_by_thinkgate(), proxy.gateway.memory.total - proxy.gateway.memory.evictable) == (0, 0)
    finally:
        tracemalloc.stop()
        gc.enable()


async def test_a_thousand_idle_sockets_cost_little_and_do_not_hold_up_a_drain(backend):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with (
        thinkgate("--upstream", backend.url, "--dialect", "vllm") as process,
        contextlib.ExitStack() as stack,
    ):
        port, server = int(process.url.rpartition(":")[2]), psutil.Process(process.pid)
        before = server.memory_info().rss
        sockets = [await Raw.open(port, stack) for _ in range(1000)]
        each = (server.memory_info().rss - before) / len(sockets)
        print(f"{each:.0f} bytes for each idle socket")
        process.terminate()
        assert {await raw.close_code() for raw in sockets} == {1001}
        assert each < 60_000 and await asyncio.to_thread(process.wait, 10) == 0


@pytest.mark.parametrize(
    "sent, code",
    [
        (masked(TEXT, b'{"input":"\xff"}'), 1007),
        (masked(TEXT, b'"\xed\xa0\xbd"'), 1007),
        (masked(FIRST, b"{}") + masked(LAST, b"\xc3"), 1007),
        (masked(CLOSE, b"\x03"), 1002),
        *((masked(CLOSE, code.to_bytes(2)), 1002) for code in (999, 1005, 1015, 2999, 5000)),
        (masked(CLOSE, (1000).to_bytes(2) + b"\xff"), 1007),
        (masked(CLOSE, (4000).to_bytes(2) + "adiós".encode()), 1000),
    ],
)
async def test_the_close_code_names_what_was_wrong(serve, sent, code):
    gateway, open_socket = await serve()
    raw = await open_socket()
    raw.writer.write(sent)
    assert (await raw.close_code(), gateway.memory.total) == (code, 0)


async def test_a_refused_version_is_told_which_one_is_served(proxy):
    asking = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "8"}
    reply = await proxy.get("/v1/responses", headers=asking)
    assert (reply.status, reply.headers["Sec-WebSocket-Version"]) == (400, "13")
