"""WebSocket frames at the sizes where their form changes, and a client that pings without reading."""

import contextlib
import json
import socket

import pytest

from proxy.config.settings import Settings
from proxy.server.gateway import Gateway
from proxy.server.runtime.listener import bind, serving
from proxy.server.websocket.frames import Opcode, frame
from tests.support.socket_client import connect, until
from tests.test_socket_wire import CREATE, FIRST, LAST, PING, PONG, Raw, masked


@pytest.mark.parametrize(
    "size, length",
    [(125, "7d"), (126, "7e 007e"), (65_535, "7e ffff"), (65_536, "7f 0000000000010000")],
)
def test_a_frames_length_is_written_in_the_shortest_form_that_holds_it(size, length):
    payload = b"x" * size
    assert frame(Opcode.TEXT, payload) == b"\x81" + bytes.fromhex(length) + payload


@pytest.mark.parametrize("size", [125, 126, 65_535, 65_536, 65_537])
async def test_a_clients_frame_of_any_length_is_read_whole(proxy, backend, size):
    message = {"type": "response.create", "model": "m", "input": ""}
    message["input"] = "x" * (size - len(json.dumps(message)))
    client = await connect(proxy)
    await client.ws.send_str(json.dumps(message))
    assert (await client.read())[-1]["type"] == "response.completed"
    assert backend.seen[0]["messages"][0]["content"] == message["input"]


async def test_pongs_do_not_pile_up_for_a_client_that_does_not_read(backend):
    pings, gateway = 10_000, Gateway(Settings(upstream=backend.url, store="none"))
    async with contextlib.AsyncExitStack() as stack:
        listening = stack.enter_context(bind("127.0.0.1", 0))
        # With small buffers, the kernel cannot take the pongs off thinkgate's hands.
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16_384)
        await stack.enter_async_context(serving(gateway, listening))
        raw = await Raw.open(listening.getsockname()[1], stack)
        raw.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
        raw.writer.transport.pause_reading()

        # The start of a message is charged once it is read, which shows that all the pings have been too.
        before = gateway.memory.total
        raw.writer.write(masked(PING, b"p" * 125) * pings + masked(FIRST, CREATE))
        await until(lambda: gateway.memory.total > before)
        raw.writer.transport.resume_reading()
        raw.writer.write(masked(LAST, b""))
        pongs = 0
        while (await raw.frame())[0] == PONG:
            pongs += 1
        assert 0 < pongs < pings / 2

        await raw.until("response.completed")
        raw.writer.write(masked(PING, b"reading again"))
        assert await raw.frame() == (PONG, b"reading again")
