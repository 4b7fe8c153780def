"""The one exit for Responses events, where each gets its sequence number."""

from proxy.core.codec import Json, dumps
from proxy.core.events import Repeater
from proxy.core.sse import frame

_DELTA = b'%b,"delta":%b,"sequence_number":%d}\n\n'


class Emitter:
    __slots__ = ("_frames", "_sequence", "_streaming")

    def __init__(self, streaming: bool) -> None:
        self._streaming = streaming
        self._sequence = 0
        self._frames: list[bytes] = []

    def emit(self, kind: str, fields: Json) -> None:
        if self._streaming:
            name = f"response.{kind}"
            self._frames.append(frame({"type": name, "sequence_number": self._sequence, **fields}, name))
            self._sequence += 1

    @staticmethod
    def template(kind: str, fields: Json) -> bytes:
        """The part of a delta event that is the same for every token, encoded once."""
        name = f"response.{kind}"
        return frame({"type": name, **fields}, name).removesuffix(b"}\n\n")

    def emit_delta(self, template: bytes, text: str) -> None:
        if self._streaming:
            self._frames.append(_DELTA % (template, dumps(text), self._sequence))
            self._sequence += 1

    def repeater(self, template: bytes, pieces: list[str]) -> Repeater | None:
        """Adds each token to `pieces`, and returns its event at once."""

        def repeat(raw: bytes, literal: bytes, token: str) -> bytes:
            pieces.append(token)
            self._sequence += 1
            return _DELTA % (template, literal, self._sequence - 1)

        return repeat if self._streaming else None

    def take(self) -> bytes:
        out = b"".join(self._frames)
        self._frames.clear()
        return out
