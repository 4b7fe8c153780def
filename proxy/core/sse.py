"""Server-sent events, framed on bytes."""

import re
from codecs import BOM_UTF8

from proxy.core.codec import Json, dumps
from proxy.core.errors import bad_gateway

EVENT_STREAM = "text/event-stream"
DONE = b"data: [DONE]\n\n"

# An event's own bytes and its data. A comment has no data.
Frame = tuple[bytes, bytes]

_BLANK_LINE = re.compile(rb"(?>\r\n|\r|\n){2}")
_BLANK_LINE_OF_LF = re.compile(rb"\n\n")  # far quicker to search for
_LONGEST_BLANK_LINE = 4


def frame(data: Json, name: str | None = None) -> bytes:
    head = b"event: %b\n" % name.encode() if name else b""
    return b"%bdata: %b\n\n" % (head, dumps(data))


class Keepalive:
    """The comment that shows a client that a silent stream is alive."""

    comment = b": keep-alive\n\n"

    def notice(self, raw: bytes) -> None:
        """Take note of a frame that is relayed."""
        if b"id:" in raw and (raw.startswith(b"id:") or b"\nid:" in raw):
            # Once it has seen an id, OpenAI's client takes every blank line for an event.
            self.comment = b": keep-alive\n"


class SseParser:
    """Splits a byte stream into frames. The split of the input never changes the data."""

    __slots__ = ("_max_event_bytes", "pending")

    def __init__(self, max_event_bytes: int) -> None:
        self._max_event_bytes = max_event_bytes
        self.pending = bytearray()

    def feed(self, data: bytes) -> list[Frame]:
        pending = self.pending
        # Nearly every read is exactly one `data:` line and its blank line.
        if (
            not pending
            and data.find(b"\n") == len(data) - 2
            and data[:6] == b"data: "
            and data[-1] == 10
            and 13 not in data
            and len(data) <= self._max_event_bytes
        ):
            return [_with_data(data, data[6:-2])]

        unsearched = max(0, len(pending) - _LONGEST_BLANK_LINE + 1)
        pending += data
        blank_line = _BLANK_LINE_OF_LF if pending.find(b"\r", unsearched) < 0 else _BLANK_LINE
        frames, start = [], 0
        for end in [match.end() for match in blank_line.finditer(pending, unsearched)]:
            if end - start > self._max_event_bytes:
                break
            frames.append(_parse(bytes(pending[start:end])))
            start = end
        del pending[:start]
        return frames

    def check_size(self) -> None:
        """Raise if the event after the frames just returned is past the limit."""
        if len(self.pending) > self._max_event_bytes:
            raise bad_gateway(f"The backend sent an event of more than {self._max_event_bytes} bytes.")

    def close(self) -> Frame:
        """The last event, which some servers do not end with a blank line."""
        rest, self.pending = bytes(self.pending), bytearray()
        return _parse(rest.rstrip(b"\r\n") + b"\n\n")


def _parse(raw: bytes) -> Frame:
    # A frame is released at its last CR, so the LF of that CRLF may lead the next one.
    raw = raw.lstrip(b"\r\n").removeprefix(BOM_UTF8).lstrip(b"\r\n")
    if raw.endswith(b"\r"):
        # Many clients know only LF, and the others would wait to see whether one follows.
        raw = raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines = [line[5:].removeprefix(b" ") for line in raw.splitlines() if line[:5] == b"data:"]
    return _with_data(raw, b"\n".join(lines))


def _with_data(raw: bytes, data: bytes) -> Frame:
    """Some servers send `null` or a comment as data, to keep the stream alive. No client should get that."""
    if data[:1] != b"{" and (data.strip() == b"null" or data.lstrip()[:1] == b":"):
        return b"", b""
    return raw, data
