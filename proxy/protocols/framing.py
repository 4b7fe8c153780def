"""How the events that thinkgate makes are put on the wire. A writer makes JSON, and a framing wraps it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from proxy.core.codec import Json, dumps
from proxy.core.sse import DONE

# Makes one framed event from the values that change from token to token.
Template = Callable[[tuple[Any, ...]], bytes]


def encode(value: Any) -> bytes:
    return escape_line_breaks(dumps(value))


def escape_line_breaks(data: bytes) -> bytes:
    """Escape three characters that JSON allows raw, but at which some clients split a stream into lines."""
    if data.isascii():
        return data
    return (
        data.replace(b"\xe2\x80\xa8", rb"\u2028")
        .replace(b"\xe2\x80\xa9", rb"\u2029")
        .replace(b"\xc2\x85", rb"\u0085")
    )


class Framing(ABC):
    def __init__(self, fields: Json | None = None, end: bytes = b"") -> None:
        """`fields` are added to every event, and `end` follows the last one."""
        self._fields = fields or {}
        self.end = end

    @abstractmethod
    def wrap(self, name: str, payload: bytes) -> bytes:
        """The bytes that carry the JSON of one event, whose type is `name`."""

    def frame(self, event: Json) -> bytes:
        return self.wrap(event["type"], encode(event | self._fields))

    def template(self, event: Json, members: bytes) -> Template:
        """Encode the constant part of an event once. `members` is a % format for the rest of its JSON."""
        constant = encode(event | self._fields).removesuffix(b"}").replace(b"%", b"%%")
        return self._compile(event["type"], b"%b,%b}" % (constant, members))

    def _compile(self, name: str, payload: bytes) -> Template:
        return lambda values: self.wrap(name, payload % values)


class SseFraming(Framing):
    def wrap(self, name: str, payload: bytes) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (name.encode(), payload)

    def _compile(self, name: str, payload: bytes) -> Template:
        # An SSE frame does not state its length, so it can be wrapped before it is filled in.
        return self.wrap(name, payload).__mod__


SSE = SseFraming()
SSE_WITH_DONE = SseFraming(end=DONE)
