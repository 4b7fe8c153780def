"""However a stream is split, it gives the same events, and so do the bytes that thinkgate relays."""

from codecs import BOM_UTF8

from proxy.core.sse import SseParser
from tools.fuzz.drawing import noise, split

_WORDS = [
    b"\n",
    b"\n\n",
    b"\r",
    b"\r\n",
    b"data: ",
    b"data:",
    b"{}",
    b"x",
    b" ",
    b":",
    b"null",
    b"id: 1",
    BOM_UTF8,
]


def _frames(reads):
    parser = SseParser(1 << 20)
    return [*(frame for read in reads for frame in parser.feed(read)), parser.close()]


def _data(frames):
    return [data for _, data in frames if data]


def check(source):
    stream = noise(source, _WORDS, 30)
    whole = _data(_frames([stream]))
    for reads in (split(source, stream), [bytes([byte]) for byte in stream]):
        frames = _frames(reads)
        assert _data(frames) == whole, (reads, frames, whole)
        relayed = b"".join(raw for raw, _ in frames)
        # The parser forgives a byte order mark before any event, where a client would not.
        assert BOM_UTF8 in relayed or _data(_frames([relayed])) == whole, (reads, relayed, whole)
