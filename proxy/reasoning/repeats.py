"""Most frames of a stream are the one before with another token in it. Those need no parsing."""

from collections.abc import Callable

import orjson

from proxy.core.codec import dumps, object_in
from proxy.core.events import Chunk, Repeater

_PROBE = "\0probe"


class Pattern:
    """A frame with a hole where its token was, and what to do with the next token in that hole."""

    __slots__ = ("_after", "_before", "_max_bytes", "_tally", "_write")

    def __init__(
        self, before: bytes, after: bytes, tally: Callable[[str], None], write: Repeater, max_bytes: int
    ) -> None:
        self._before, self._after = before, after
        self._tally, self._write = tally, write
        self._max_bytes = max_bytes

    def take(self, raw: bytes) -> bytes | None:
        """What the client should get for a frame that fits. None, with nothing done, for any other."""
        before, after = self._before, self._after
        if not (raw.startswith(before) and raw.endswith(after)) or len(raw) > self._max_bytes:
            return None
        # The hole is between quotes, so whatever parses is one string and nothing else.
        literal = raw[len(before) - 1 : 1 - len(after)]
        try:
            token = orjson.loads(literal)
        except orjson.JSONDecodeError:
            return None
        if not token:
            return None
        self._tally(token)
        return self._write(raw, literal, token)


def around_token(chunk: Chunk, field: str) -> tuple[bytes, bytes] | None:
    """A chunk's bytes up to its token's opening quote, and from the closing one."""
    delta = chunk.deltas[0]
    before, found, after = (chunk.raw or b"").rpartition(dumps(delta.message[field]))
    if not found or not before.startswith(b"data:"):
        return None
    # The same string might stand elsewhere in the frame, so see where another one lands.
    probed = object_in(before[5:] + dumps(_PROBE) + after) or {}
    lands = probed.get("choices") == [delta.choice | {"delta": delta.message | {field: _PROBE}}]
    return (before + b'"', b'"' + after) if lands else None
