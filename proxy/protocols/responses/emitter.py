"""The one exit for Responses events, where each gets its sequence number and its frame."""

from proxy.core.codec import Json
from proxy.core.events import Repeater
from proxy.protocols.framing import Framing, Template, encode, escape_line_breaks
from proxy.protocols.parts import collector


class Emitter:
    __slots__ = ("_frames", "_framing", "_sequence", "_streaming")

    def __init__(self, streaming: bool, framing: Framing) -> None:
        self._streaming = streaming
        self._framing = framing
        self._sequence = 0
        self._frames: list[bytes] = []

    def emit(self, kind: str, fields: Json) -> None:
        if self._streaming:
            event = {"type": f"response.{kind}", "sequence_number": self._sequence, **fields}
            self._frames.append(self._framing.frame(event))
            self._sequence += 1

    def template(self, kind: str, fields: Json) -> Template:
        """Prepare a delta event, so that only its token and its number are left to fill in."""
        event = {"type": f"response.{kind}", **fields}
        return self._framing.template(event, b'"delta":%b,"sequence_number":%d')

    def emit_delta(self, template: Template, text: str) -> None:
        if self._streaming:
            self._frames.append(template((encode(text), self._sequence)))
            self._sequence += 1

    def repeater(self, template: Template, pieces: list[str]) -> Repeater:
        """Adds each token to `pieces`, and returns its event at once."""

        def repeat(_count: bytes, literal: bytes, token: str) -> bytes:
            pieces.append(token)
            self._sequence += 1
            return template(
                (literal if literal.isascii() else escape_line_breaks(literal), self._sequence - 1)
            )

        return repeat if self._streaming else collector(pieces)

    def take(self) -> bytes:
        """The events emitted since the last call."""
        out = b"".join(self._frames)
        self._frames.clear()
        return out
