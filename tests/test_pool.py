"""Pooled connections: no reply reaches the wrong client, and a hang-up is immediate."""

import asyncio
import contextlib
import json

import pytest

from proxy.upstream.http import pool
from tests.support.backend import RESET
from tests.support.wire import completion

TIMED_OUT = b"HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n"


def http_reply(text):
    body = json.dumps(completion({"content": text})).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (
        len(body),
        body,
    )


@pytest.fixture
async def echo(start_proxy):
    """A proxy before a backend that answers with the prompt. `write` decides how its bytes go out."""

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while await reader.readuntil(b"\r\n\r\n"):
                request = json.loads(await reader.readuntil(b"]}"))
                proxy.writers.append(writer)
                await proxy.write(writer, http_reply(request["messages"][0]["content"]))

    async def ask(text):
        reply = await proxy.chat(messages=[{"role": "user", "content": text}])
        return (await reply.json())["choices"][0]["message"]["content"]

    async def write(writer, reply):
        writer.write(reply)

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1")) as server:
        port = server.sockets[0].getsockname()[1]
        proxy = await start_proxy(upstream=f"http://127.0.0.1:{port}", dialect="vllm")
        proxy.writers, proxy.ask, proxy.write = [], ask, write
        yield proxy


@pytest.mark.parametrize("stray", [TIMED_OUT, http_reply("stray"), b"HTTP/1.1 2", b"\r\n"])
async def test_a_connection_that_gets_a_byte_while_idle_is_closed(echo, stray):
    assert await echo.ask("A") == "A"
    echo.writers[0].write(stray)
    await echo.get("/healthz")
    assert [await echo.ask(name) for name in "BCD"] == list("BCD")
    assert echo.writers.count(echo.writers[0]) == 1 and len(set(echo.writers)) == 2


async def test_a_stray_reply_in_the_same_read_as_the_end_of_a_real_one_reaches_nobody(echo):
    async def with_a_stray(writer, reply):
        writer.write(reply[:-5])
        await asyncio.sleep(0.01)
        writer.write(reply[-5:] + http_reply("stray"))

    echo.write = with_a_stray
    assert [await echo.ask(name) for name in "ABC"] == list("ABC")


async def test_a_time_out_that_crosses_a_request_is_not_its_reply(echo):
    async def times_out_when_reused(writer, reply):
        writer.write(TIMED_OUT if echo.writers.count(writer) > 1 else reply)

    echo.write = times_out_when_reused
    assert [await echo.ask(name) for name in "ABCD"] == list("ABCD")


async def test_a_request_that_dies_late_is_not_sent_again(proxy, backend, monkeypatch):
    monkeypatch.setattr(pool, "_RESEND_WITHIN_S", 0)
    await proxy.chat()
    backend.replies(RESET)
    assert (await proxy.chat()).status == 502 and len(backend.seen) == 2
