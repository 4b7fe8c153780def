"""Most frames of a stream are the one before with another token in it. Those need no parsing."""

import orjson

from proxy.core.codec import dumps, object_in
from proxy.core.events import Chunk
from proxy.reasoning.reader import CallReader

_PROBE = "\0probe"
_MOST_MISSES = 8


class Repeats:
    """A recent frame with a hole where its token was, and the chunk that it was read as."""

    __slots__ = ("_after", "_before", "_chunk", "_field", "_max_bytes", "_misses", "_token")

    def __init__(self, max_event_bytes: int) -> None:
        self._max_bytes = max_event_bytes
        self._chunk: Chunk | None = None
        self._field = ""
        self._before = self._after = b""
        self._token = slice(0)
        self._misses = 0

    def match(self, raw: bytes) -> Chunk | None:
        """If the frame is a repeat: the same chunk object, now holding this frame's token."""
        chunk = self._chunk
        if chunk is None or not (raw.startswith(self._before) and raw.endswith(self._after)):
            return None
        try:
            token = orjson.loads(raw[self._token])
        except orjson.JSONDecodeError:  # more than the token differs
            return None
        if len(raw) > self._max_bytes:
            return None
        delta = chunk.deltas[0]
        delta.message[self._field] = token
        if self._field == "content":
            delta.text = token
        else:
            delta.reasoning = token
        chunk.raw, self._misses = raw, 0
        return chunk

    def learn(self, chunk: Chunk, call: CallReader) -> None:
        """Take an unedited chunk as the pattern. Where every frame differs, as with logprobs, give up."""
        if self._misses > _MOST_MISSES or not chunk.raw or not (field := call.token_field(chunk)):
            return
        self._misses += 1
        before, found, after = chunk.raw.rpartition(dumps(chunk.deltas[0].message[field]))
        if not found or not before.startswith(b"data:"):
            return
        # The same string might stand elsewhere in the frame, so see where another one lands.
        probed = object_in(before[5:] + dumps(_PROBE) + after) or {}
        expected = chunk.deltas[0].choice | {"delta": chunk.deltas[0].message | {field: _PROBE}}
        if probed.get("choices") == [expected]:
            self._chunk, self._field, self._token = chunk, field, slice(len(before), -len(after))
            self._before, self._after = before + b'"', b'"' + after
