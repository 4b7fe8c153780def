"""The fast path, and what it assumes of aiohttp."""

import asyncio
import contextlib
import select
import shutil
import socket
import ssl
import subprocess
import zlib

import aiohttp
import pytest
from aiohttp import web
from aiohttp.client_proto import ResponseHandler

from proxy.upstream.address import Address
from proxy.upstream.http.pump import Pump
from tests.support.backend import CLOSE, RESET, Stream, forever, says_ok
from tests.support.process import free_port, started, wait_for_port
from tests.support.wire import CHAT, DONE, chunk, events_in, joined, stream_of

MADE_UP_HOST = "model.thinkgate.test"


async def test_aiohttp_still_has_what_the_fast_path_uses():
    async with aiohttp.TCPConnector() as connector:
        handler = connector._factory()
    assert type(handler) is ResponseHandler


async def test_tokens_arrive_one_by_one_and_wake_no_task(proxy, backend, monkeypatch):
    sleeps, sleep = [], Pump._sleep
    monkeypatch.setattr(Pump, "_sleep", lambda *args: sleeps.append(1) or sleep(*args))
    gates = [asyncio.Event() for _ in range(20)]
    steps = [step for gate in gates for step in (chunk({"content": "x"}), gate)]
    backend.replies(Stream([*steps, chunk(finish="stop"), DONE]))
    reply = await proxy.chat(stream=True)
    async with asyncio.timeout(5):
        for gate in gates:
            assert await reply.content.readuntil(b"\n\n") == steps[0]
            sleeps_so_far = len(sleeps)
            gate.set()
    assert 1 <= sleeps_so_far <= 3 and (await reply.read()).endswith(DONE)


async def test_a_slow_client_holds_the_backend_back_and_loses_nothing(proxy, backend):
    frames = stream_of([{"content": "x" * 50_000}] * 1200)
    backend.replies(Stream(frames))
    reply = await proxy.chat(stream=True, stream_options={"include_usage": True})
    written = -1
    while written != backend.written:
        written = backend.written
        await asyncio.sleep(0.1)
    assert written < 40_000_000
    assert await reply.read() == b"".join(frames)


@pytest.mark.parametrize("steps", [[], [chunk({"content": "a"})]], ids=["before-a-token", "mid-stream"])
async def test_a_client_that_leaves_hangs_up_on_the_backend(proxy, backend, steps):
    backend.replies(Stream([*steps, forever()]))
    asking = asyncio.ensure_future(proxy.chat(stream=True))
    await backend.reached.wait()
    (await asking).close() if steps else asking.cancel()
    await asyncio.wait_for(backend.hung_up.wait(), 5)


async def test_a_connection_is_reused_after_a_stream(proxy, backend):
    await proxy.get("/readyz")
    for _ in range(6):
        await (await proxy.chat(stream=True)).read()
    assert len({request.protocol for request, _ in backend.requests}) <= 3


async def test_a_request_that_dies_on_a_reused_connection_is_sent_once_more(proxy, backend):
    await proxy.chat()
    backend.replies(RESET, says_ok({}))
    assert (await proxy.chat()).status == 200 and len(backend.seen) == 3
    await proxy.chat()
    backend.replies(RESET)
    assert (await proxy.chat()).status == 502 and len(backend.seen) == 6


async def test_nothing_is_retried_on_a_new_connection(start_proxy, backend):
    proxy = await start_proxy(dialect="vllm")
    backend.replies(RESET)
    assert (await proxy.chat()).status == 502 and len(backend.seen) == 1


async def test_nothing_is_retried_after_the_reply_begins(proxy, backend):
    await proxy.chat()
    broken = asyncio.Event()
    backend.replies(Stream([chunk({"content": "par"}), broken, RESET]))
    reply = await proxy.chat(stream=True)
    broken.set()
    events = events_in(await reply.read())
    assert (joined(events, "content"), events[-1]["error"]["code"], len(backend.seen)) == (
        "par",
        "server_error",
        2,
    )


async def test_a_request_waits_out_a_quick_restart(start_proxy, start_backend, backend):
    proxy, port = await start_proxy(restart_grace=30), backend.server.port
    await proxy.chat()
    await backend.server.close()
    asking = asyncio.ensure_future(proxy.chat())
    await asyncio.sleep(0.15)
    await start_backend(port=port)
    assert (await asking).status == 200


@pytest.fixture
def tls(tmp_path):
    """A certificate for loopback and for a made-up host, and a server's context that has it."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    certificate, key = tmp_path / "ca.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext".split()  # noqa: SIM905
    names = f"subjectAltName=IP:127.0.0.1,DNS:{MADE_UP_HOST}"
    subprocess.run([*command, names, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    return certificate, context


@pytest.mark.skipif(not shutil.which("tinyproxy"), reason="needs tinyproxy")
async def test_https_through_a_forward_proxy(start_backend, start_proxy, tls, tmp_path, monkeypatch):
    """tinyproxy alone knows the made-up host: it hands that name to a tunnel that ends at the backend."""
    certificate, context = tls
    backend, port, asked_for = await start_backend(ssl=context), free_port(), set()

    async def tunnel(reader, writer):
        asked_for.add((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", backend.server.port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)

    with contextlib.closing(await asyncio.start_server(tunnel, "127.0.0.1")) as server:
        mapping = f'Upstream http 127.0.0.1:{server.sockets[0].getsockname()[1]} "{MADE_UP_HOST}"'
        (config := tmp_path / "tinyproxy.conf").write_text(
            f"Port {port}\nListen 127.0.0.1\nTimeout 30\n{mapping}\n"
        )
        with started(["tinyproxy", "-d", "-c", config]):
            wait_for_port(port)
            monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{port}")
            monkeypatch.setenv("no_proxy", "")
            proxy = await start_proxy(upstream=f"https://{MADE_UP_HOST}", ca_file=certificate)
            assert joined(events_in(await (await proxy.chat(stream=True)).read()), "content") == "ok"
    assert asked_for == {f"{MADE_UP_HOST}:443"}


@pytest.mark.parametrize(
    "url, is_proxied",
    [
        ("https://a.test", True),
        ("https://x.own.test", False),
        ("https://localhost", False),
        ("https://[::1]", False),
        ("http://a.test", False),
    ],
)
def test_which_upstreams_are_reached_through_the_proxy(monkeypatch, url, is_proxied):
    monkeypatch.setenv("https_proxy", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "own.test")
    assert (Address(url).proxy is not None) == is_proxied


async def test_cookies_are_not_kept(start_proxy, backend):
    # A cookie jar would ignore a bare address.
    proxy = await start_proxy(upstream=backend.url.replace("127.0.0.1", "localhost"))
    backend.script = lambda _: web.json_response(says_ok({}), headers={"Set-Cookie": "who=first"})
    await proxy.chat()
    proxy.session.cookie_jar.clear()
    await proxy.chat()
    assert "Cookie" not in backend.requests[1][0].headers


async def test_nothing_is_retried_after_part_of_the_headers(proxy, backend):
    def half_a_head(_):
        transport = backend.requests[-1][0].transport
        transport.write(b"HTTP/1.1 200 OK\r\nContent-")
        transport.close()
        return web.Response()

    await proxy.chat()
    backend.script = half_a_head
    assert (await proxy.chat()).status == 502 and len(backend.seen) == 2


async def test_https_with_a_private_ca(start_backend, start_proxy, tls):
    certificate, context = tls
    backend = await start_backend(ssl=context)
    trusting = await start_proxy(upstream=backend.url, ca_file=certificate)
    assert joined(events_in(await (await trusting.chat(stream=True)).read()), "content") == "ok"
    refusal = await (await start_proxy(upstream=backend.url)).chat()
    assert refusal.status == 502 and "certificate" in await refusal.text()


async def test_a_hang_up_under_tls_closes_the_tcp_connection(start_proxy, tls):
    """Like nginx, this backend does not read while it writes, so it never answers a TLS goodbye."""
    certificate, context = tls

    def generate_until_it_breaks(server):
        with context.wrap_socket(server.accept()[0], server_side=True) as client:
            client.recv(65536)
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            client.sendall(chunk({"content": "x"}))
            watched = select.poll()
            watched.register(client, select.POLLRDHUP)
            return bool(watched.poll(5000))

    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"https://127.0.0.1:{server.getsockname()[1]}"
        proxy = await start_proxy(upstream=url, ca_file=certificate, dialect="vllm")
        closed = asyncio.ensure_future(asyncio.to_thread(generate_until_it_breaks, server))
        (await proxy.chat(stream=True)).close()
        assert await closed


def in_http_chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


async def relayed(start_proxy, pieces):
    """What a client gets when each of these pieces of a chunked body comes in a read of its own."""

    async def serve(reader, writer):
        await reader.readuntil(b"}")
        writer.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        for piece in pieces:
            await asyncio.sleep(0.005)
            writer.write(piece)
        await is_read.wait()
        writer.close()

    is_read = asyncio.Event()
    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        proxy = await start_proxy(
            upstream=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", dialect="vllm"
        )
        try:
            reply = await proxy.post(CHAT, json={"model": "m", "messages": [], "stream": True})
            return await asyncio.wait_for(reply.read(), 10)
        finally:
            is_read.set()


SPLITS = {
    "whole": lambda whole: [whole],
    "after-the-size": lambda whole: [whole[: whole.index(b"\n") + 1], whole[whole.index(b"\n") + 1 :]],
    "before-the-line-end": lambda whole: [whole[:-2], whole[-2:]],
    "every-23-bytes": lambda whole: [whole[at : at + 23] for at in range(0, len(whole), 23)],
}


@pytest.mark.parametrize("split", SPLITS.values(), ids=SPLITS)
async def test_http_chunks_may_be_split_anywhere(start_proxy, split, monkeypatch):
    """Only whole chunks bypass aiohttp's parser, though a chunk's data may itself look like one."""
    frames = [
        *stream_of([{"content": "x"}] * 3)[:4],
        b": 1\n\r\n",
        b"3\r\n: x\r\n",
        b"\n",
        chunk(finish="stop"),
        DONE,
    ]
    pieces = [piece for frame in [*frames, b""] for piece in split(in_http_chunk(frame))]
    shortcuts, on_bytes = [], Pump.on_bytes
    monkeypatch.setattr(Pump, "on_bytes", lambda *args: shortcuts.append(1) or on_bytes(*args))
    assert await relayed(start_proxy, pieces) == b"".join(frames)
    assert shortcuts or split is not SPLITS["whole"]


async def test_the_rest_of_a_size_is_not_taken_for_a_whole_chunk(start_proxy):
    first, comment, last = chunk({"content": "x"}), b": x\r\n: abcdefghij\n\n", chunk(finish="stop")
    pieces = [
        in_http_chunk(first),
        in_http_chunk(first) + b"1",
        b"3\r\n" + comment[:5],
        comment[5:] + b"\r\n" + in_http_chunk(last + DONE),
    ]
    assert await relayed(start_proxy, pieces) == first + first + comment + last + DONE


async def test_the_last_http_chunk_ends_a_stream_whose_connection_stays_open(start_proxy):
    frames = [chunk({"content": "x"}), chunk(finish="stop")]
    assert await relayed(start_proxy, map(in_http_chunk, [*frames, b""])) == b"".join(frames) + DONE


async def test_what_arrived_before_a_break_is_not_lost(proxy, backend):
    frames = stream_of([{"content": "x" * 2000}] * 50)
    backend.replies(Stream([b"".join(frames), CLOSE]))
    assert await (await proxy.chat(stream=True, stream_options={"include_usage": True})).read() == b"".join(
        frames
    )


async def test_a_large_body_arrives_whole_and_its_connection_is_reused(proxy, backend):
    for _ in range(3):
        assert (await proxy.chat(x="x" * 3_000_000)).status == 200
    assert {len(body["x"]) for body in backend.seen} == {3_000_000}
    assert len({request.protocol for request, _ in backend.requests}) < 3


@pytest.mark.parametrize(
    "sent, status",
    [
        (b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\n{}", 413),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 429 No\r\nContent-Length: 0\r\n\r\n", 429),
        (b"SSH-2.0\r\n\r\n", 502),
    ],
    ids=["before-the-upload-ends", "after-an-interim-reply", "not-http"],
)
async def test_a_backend_may_answer_without_reading_the_body(start_proxy, sent, status):
    writers = []

    async def answer_at_once(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writers.append(writer)
        writer.write(sent)

    with contextlib.closing(await asyncio.start_server(answer_at_once, "127.0.0.1")) as server:
        proxy = await start_proxy(
            upstream=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", dialect="vllm"
        )
        async with asyncio.timeout(10):
            # A second request would hang if it were sent down the first one's connection.
            assert [(await proxy.chat(x="x" * 20_000_000)).status for _ in range(2)] == [status] * 2
        for writer in writers:
            writer.transport.abort()


async def test_a_compressed_chunk_is_never_taken_for_plain_text(proxy, backend):
    """At level 0 the text stands in the stream as it is, so each chunk ends in a line break."""
    packer, frames = zlib.compressobj(0, wbits=31), stream_of([{"content": "x"}] * 3)
    gates, steps = [asyncio.Event() for _ in frames], []
    unsent = b""
    for frame, gate in zip(frames, gates, strict=True):
        packed = unsent + packer.compress(frame) + packer.flush(zlib.Z_SYNC_FLUSH)
        end = packed.rindex(b"\n") + 1
        steps, unsent = [*steps, packed[:end], gate], packed[end:]
    backend.replies(Stream(steps, {"Content-Encoding": "gzip"}))
    reply = await proxy.chat(stream=True)
    async with asyncio.timeout(5):
        for frame, gate in zip(frames[:-2], gates, strict=False):
            assert await reply.content.readuntil(b"\n\n") == frame
            gate.set()
