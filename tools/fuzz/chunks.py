"""With the shortcut for whole HTTP chunks, a body reads just as it does through aiohttp's parser alone."""

import asyncio

from aiohttp.client_proto import ResponseHandler

from proxy.core.errors import ApiError
from proxy.upstream.http.pump import Pump, Tap
from tools.fuzz.drawing import damaged, noise, pick, rarely, some, split

_HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
_WORDS = [b"\n", b"\r\n", b"\n\r\n", b"x", b"0", b"1", b"1\r\nx\r\n", b"2\r\nx\n\r\n", b";a", b" "]
_SIZES = [b"%x"] * 5 + [b"%X", b"0%x", b"%x;a=b"]
_LOOP = asyncio.new_event_loop()


class _Transport(asyncio.Transport):
    def __init__(self, protocol):
        super().__init__()
        self._protocol, self._is_closing = protocol, False

    def is_closing(self):
        return self._is_closing

    def close(self):
        if not self._is_closing:
            self._is_closing = True
            _LOOP.call_soon(self._protocol.connection_lost, None)


class _Copy:
    """The pump's reader and its sink. The sink is full after the writes that `fills` says."""

    stopped = False

    def __init__(self, fills):
        self.body, self._fills = b"", iter(fills)

    def feed(self, data):
        return data

    def write(self, data):
        self.body += data
        return not next(self._fills, False)

    async def drain(self):
        await asyncio.sleep(0)


async def _opened(protocol):
    protocol.connection_made(transport := _Transport(protocol))
    protocol.set_response_params()
    protocol.data_received(_HEAD)
    return transport, (await protocol.read())[1]


async def _send(reads, protocol, transport):
    for read in reads:
        await asyncio.sleep(0)
        if not transport.is_closing():
            protocol.data_received(read)
    transport.close()
    await asyncio.sleep(0)


async def _by_aiohttp(reads):
    transport, content = await _opened(protocol := ResponseHandler(_LOOP))
    await _send(reads, protocol, transport)
    return content._read_nowait(-1), content.is_eof()


async def _by_pump(reads, fills):
    transport, content = await _opened(tap := Tap(_LOOP))
    copy = _Copy(fills)
    running = _LOOP.create_task(Pump(content, tap, copy, copy, is_plain=True).run(5))
    await _send(reads, tap, transport)
    try:
        await running
    except ApiError as error:
        assert error.status == 502, reads
        return copy.body, False
    return copy.body, True


def check(source):
    reads = []
    for _ in some(source, 8):
        data = noise(source, _WORDS, 6) + pick(source, [b"\n", b"\n", b""])
        chunk = pick(source, _SIZES) % len(data) + b"\r\n" + data + b"\r\n"
        chunk = damaged(source, chunk, _WORDS) if rarely(source) else chunk
        pieces = split(source, chunk, 3) if source.ConsumeBool() else [chunk]
        if reads and pieces and rarely(source):
            reads[-1] += pieces.pop(0)
        reads += filter(None, pieces)
    reads += [] if rarely(source) else [b"0\r\n\r\n"]
    pumped = _LOOP.run_until_complete(_by_pump(reads, [rarely(source) for _ in reads]))
    expected = _LOOP.run_until_complete(_by_aiohttp(reads))
    assert pumped == expected, (reads, pumped, expected)
