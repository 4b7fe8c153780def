"""The pump's fast path, with each read of the socket made by hand, on a clock that the test moves."""

import asyncio
from unittest import mock

import pytest

from proxy.core.errors import ApiError
from proxy.upstream.http.pump import Pump, Tap

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
END = b"0\r\n\r\n"
IDLE_TIMEOUT = 600


class Unchanged:
    stopped = False

    def feed(self, data):
        return data


class Client:
    """An outlet that is full while `room` is not set."""

    def __init__(self):
        self.got, self.room = b"", asyncio.Event()
        self.room.set()

    def write(self, data):
        self.got += data.replace(b"\n", b"")
        return self.room.is_set()

    async def drain(self):
        await self.room.wait()


async def settle():
    """Let every task and timer that is due run."""
    for _ in range(10):
        await asyncio.sleep(0)


def send_token(tap, token):
    """One HTTP chunk that ends a line, as a model server's do."""
    tap.data_received(b"%x\r\n%b\n\r\n" % (len(token) + 1, token))


def begin_reply(tap):
    tap.set_response_params()
    tap.data_received(HEAD)


async def pump_reply(tap, client):
    _, content = await tap.read()
    await Pump(content, tap, Unchanged(), client, is_plain=True).run(IDLE_TIMEOUT)


@pytest.fixture
async def wait(monkeypatch):
    """Lets so many seconds pass at once."""
    loop = asyncio.get_running_loop()
    clock = mock.Mock(return_value=loop.time())
    monkeypatch.setattr(loop, "time", clock)

    async def wait(seconds):
        clock.return_value += seconds
        await settle()

    return wait


@pytest.fixture
async def stream():
    """A reply whose first token, `a`, has been passed on, so that the next one takes the fast path."""
    tap, client = Tap(asyncio.get_running_loop()), Client()
    tap.connection_made(mock.Mock(asyncio.Transport, is_closing=lambda: False))
    begin_reply(tap)
    pumping = asyncio.create_task(pump_reply(tap, client))
    await settle()
    send_token(tap, b"a")
    assert tap.between_chunks
    yield tap, client, pumping
    pumping.cancel()


async def test_the_idle_timeout_counts_from_the_last_token(wait, stream):
    tap, client, pumping = stream
    for _ in range(3):
        await wait(IDLE_TIMEOUT - 1)
        send_token(tap, b"b")
    await wait(IDLE_TIMEOUT - 1)
    assert client.got == b"abbb" and not pumping.done()
    await wait(2)
    with pytest.raises(ApiError, match="sent nothing for 600 seconds"):
        pumping.result()


async def test_a_full_client_is_given_nothing_more_until_it_has_room(stream):
    tap, client, pumping = stream
    client.room.clear()
    for token in (b"b", b"c", b"d"):
        send_token(tap, token)
        await settle()
    assert client.got == b"ab"
    client.room.set()
    tap.data_received(END)
    await pumping
    assert client.got == b"abcd"


async def test_a_reply_that_has_ended_leaves_the_next_one_on_its_connection_alone(stream):
    tap, first_client, first = stream
    second_client = Client()
    # The second task is queued before the first is woken, so it has the connection when the first tidies up.
    second = asyncio.create_task(pump_reply(tap, second_client))
    tap.data_received(END)
    begin_reply(tap)
    await first
    send_token(tap, b"b")
    await settle()
    assert (first_client.got, second_client.got) == (b"a", b"b")
    tap.data_received(END)
    await second
