"""Clients that are slow, silent or odd, on raw connections to the real listener."""

import asyncio
import contextlib
import json
import socket
import uuid

import pytest

from proxy.config import memory
from proxy.config.settings import Settings
from proxy.server.gateway import Gateway
from proxy.server.http import connections
from proxy.server.runtime import drain
from proxy.server.runtime.listener import bind, serving
from tests.support.backend import Stream, forever
from tests.support.wire import CHAT, DONE, HI, chunk, completion

LONG = completion({"content": "x" * 8_000_000})
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"


def wire(version="1.1", head="Connection: close", path=CHAT, **fields):
    body = json.dumps({"model": "m", "messages": [HI], **fields})
    lines = [f"POST {path} HTTP/{version}", "Host: x", head, f"Content-Length: {len(body)}", "", body]
    return "\r\n".join(lines).encode()


@pytest.fixture
async def serve(backend, capsys):
    """Starts a gateway, whose `connect` gives a client with small buffers, and `statuses` its log."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(**options):
            gateway = Gateway(Settings(upstream=backend.url, store="none", **options))
            listening = stack.enter_context(bind("127.0.0.1", 0))
            await stack.enter_async_context(serving(gateway, listening))

            async def connect(sent=b""):
                raw = socket.socket()
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
                raw.connect(listening.getsockname())
                reader, writer = await asyncio.open_connection(sock=raw)
                stack.callback(writer.close)
                writer.write(sent)
                return reader, writer

            async def statuses():
                await until(lambda: not gateway.drain.in_flight)
                gateway.reporter.flush()
                lines = map(json.loads, capsys.readouterr().err.splitlines())
                return [line.get("http_status") for line in lines if line["event"] != "backend identified"]

            gateway.connect, gateway.statuses, gateway.listening = connect, statuses, listening
            return gateway

        yield start


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.005)


async def rest_of(reader):
    pieces = []
    with contextlib.suppress(ConnectionError):
        while piece := await asyncio.wait_for(reader.read(1 << 20), 10):
            pieces.append(piece)
    return b"".join(pieces)


async def stalled(gateway, backend):
    backend.replies(LONG)
    reader, writer = await gateway.connect(wire())
    assert await reader.readexactly(12) == b"HTTP/1.1 200"
    return reader, writer


async def test_the_drain_waits_for_a_replys_last_byte(serve, backend):
    gateway = await serve()
    reader, _ = await stalled(gateway, backend)
    draining = asyncio.ensure_future(gateway.drain.run(10))
    await asyncio.sleep(0.05)
    assert gateway.drain.in_flight == 1 and len(await rest_of(reader)) > 8_000_000
    await draining
    assert await gateway.statuses() == [200]


async def test_a_short_reply_runs_until_its_last_byte_too(serve, backend):
    """It is less than a transport would buffer without pausing, and more than these sockets hold."""
    gateway = await serve(client_timeout=0.1)
    gateway.listening.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    backend.replies(completion({"content": "x" * 50_000}))
    with socket.socket() as never_reads:
        never_reads.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        never_reads.connect(gateway.listening.getsockname())
        never_reads.sendall(wire())
        await backend.reached.wait()
        assert await gateway.statuses() == [408]


async def test_reading_goes_on_after_a_large_body_has_paused_it(serve, backend):
    reader, _ = await (await serve()).connect(wire(x="x" * 3_000_000))
    assert (await rest_of(reader)).startswith(b"HTTP/1.1 200") and len(backend.seen[0]["x"]) == 3_000_000


async def test_a_client_that_leaves_during_a_whole_reply_is_a_499(serve, backend):
    gateway = await serve()
    (await stalled(gateway, backend))[1].transport.abort()
    assert await gateway.statuses() == [499]


async def test_a_client_that_stops_reading_is_dropped_and_is_no_499(serve, backend):
    gateway = await serve(client_timeout=0.1)
    reader, _ = await stalled(gateway, backend)
    assert await gateway.statuses() == [408] and len(await rest_of(reader)) < 8_000_000


async def test_a_client_that_hangs_up_with_the_whole_relayed_body_has_not_left(serve, backend):
    gateway = await serve()
    backend.replies(Stream([b"{}", forever()], {"Content-Length": "2", "Connection": "close"}))
    for _ in range(5):
        reader, writer = await gateway.connect(wire(path="/v1/embeddings"))
        await reader.readuntil(b"{}")
        writer.transport.abort()
    assert await gateway.statuses() == [200] * 5


@pytest.mark.parametrize("sent", [b"", b"POST /v1/x HTTP/1.1\r\nHost: x\r\n"])
@pytest.mark.parametrize("is_first", [True, False])
async def test_a_head_that_does_not_arrive_closes_the_connection(serve, sent, is_first):
    reader, writer = await (await serve(header_timeout=0.05)).connect(b"" if is_first else HEALTH)
    if not is_first:
        await reader.readuntil(b"}")
    writer.write(sent)
    if is_first or sent:
        assert await rest_of(reader) == b""
    else:  # a kept-alive connection may idle
        await asyncio.sleep(0.2)
        writer.write(HEALTH)
        assert await reader.readexactly(12) == b"HTTP/1.1 200"


async def test_idle_connections_give_way_and_running_ones_do_not(serve, backend, monkeypatch):
    monkeypatch.setattr(connections.os, "sysconf", lambda _: connections._FILES_FOR_OTHER_USES + 6)
    gateway, release = await serve(), asyncio.Event()
    backend.replies(Stream([chunk({"content": "a"}), release, chunk(finish="stop")]))
    running, _ = await gateway.connect(wire(stream=True))
    await running.readuntil(b"\n\n")
    idle = [(await gateway.connect())[0] for _ in range(4)]
    assert [await rest_of(reader) for reader in idle[:2]] == [b"", b""]
    release.set()
    assert DONE in await rest_of(running)


async def test_unfinished_heads_are_bounded_in_bytes(serve, monkeypatch):
    monkeypatch.setattr(memory, "_HEAD_BYTES", memory._Rule(1000, 1))
    reader, _ = await (await serve()).connect(b"GET / HTTP/1.1\r\nA: " + b"x" * 2000)
    assert await rest_of(reader) == b""


async def test_an_http_1_0_stream_ends_by_closing(serve):
    reader, _ = await (await serve()).connect(wire("1.0", "Connection: keep-alive", stream=True))
    assert (await rest_of(reader)).endswith(DONE)


@pytest.mark.parametrize("path", [CHAT, "/v1/embeddings"])
async def test_a_late_malformed_chunk_is_a_quick_400(serve, path):
    gateway = await serve()
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{{\r\n"
    reader, writer = await gateway.connect(head.encode())
    await until(lambda: gateway.drain.in_flight)
    writer.write(b"zz\r\n")
    reply = await rest_of(reader)
    assert reply.startswith(b"HTTP/1.1 400") and b"malformed" in reply and await gateway.statuses() == [400]


@pytest.mark.parametrize(
    "sent, status", [(wire(head="Expect: foo"), b"417"), (b"OPTIONS * HTTP/1.1\r\nHost: x\r\n\r\n", b"404")]
)
async def test_aiohttps_own_refusals_are_json(serve, sent, status):
    reader, _ = await (await serve()).connect(sent)
    head, _, body = (await rest_of(reader)).partition(b"\r\n\r\n")
    assert head.split()[1] == status and json.loads(body)["error"]["message"]


LARGE_HEAD = HEALTH[:-2] + b"".join(b"X-%d: %b\r\n" % (n, b"x" * 8000) for n in range(6)) + b"\r\n"


async def test_what_waits_behind_a_running_request_is_bounded(serve, backend, monkeypatch):
    monkeypatch.setattr(memory, "_HEAD_BYTES", memory._Rule(100_000, 1))
    backend.script = lambda _: Stream([forever()])
    _, writer = await (await serve()).connect(wire(head="X: y"))
    await backend.reached.wait()
    writer.write(LARGE_HEAD * 3)
    await asyncio.wait_for(backend.hung_up.wait(), 5)


async def test_a_head_that_begins_in_the_read_of_another_request_is_timed(serve):
    reader, _ = await (await serve(header_timeout=0.1)).connect(HEALTH + LARGE_HEAD[:-2])
    assert (await asyncio.wait_for(reader.read(), 5)).count(b"200 OK") == 1


async def test_pipelined_requests_are_answered(serve):
    reader, _ = await (await serve()).connect(wire(head="X: y") * 3 + wire())
    assert (await reader.read()).count(b"200 OK") == 4


async def test_a_client_that_is_still_there_at_the_drains_deadline_gets_its_ending(serve, backend):
    gateway = await serve()
    backend.replies(Stream([*[chunk({"content": "x" * 50_000})] * 400, forever()]))
    reader, _ = await gateway.connect(wire(stream=True))
    await backend.reached.wait()
    written = None
    while written != (written := backend.written):
        await asyncio.sleep(0.1)
    gateway.drain.deadline.expire()
    await backend.hung_up.wait()
    assert b"shutting down" in await rest_of(reader) and await gateway.statuses() == [200]


async def test_a_client_that_never_reads_its_ending_after_the_drain_is_no_499(serve, backend, monkeypatch):
    monkeypatch.setattr(drain, "_TIME_TO_STORE_S", 0)
    monkeypatch.setattr(drain, "_TIME_TO_SAY_SO_S", 0)
    gateway = await serve()
    _, writer = await stalled(gateway, backend)
    await gateway.drain.run(0)
    writer.transport.abort()  # as the exit of the process would
    assert await gateway.statuses() == [503]


async def test_a_request_id_that_thinkgate_makes_is_a_uuid(proxy, backend):
    ids = [(await proxy.chat()).headers["X-Request-Id"] for _ in range(20)]
    assert ids == [request.headers["X-Request-Id"] for request, _ in backend.requests] and len(set(ids)) == 20
    assert ids == [str(uuid.UUID(each, version=4)) for each in ids]
