"""The shape of a chunk's frame: its bytes, with holes where the token and the running count stand."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from proxy.core.codec import Json, dumps, object_in
from proxy.core.errors import ApiError

# The keys that lead from a chunk's delta to its token.
TokenPath = tuple[str | int, ...]
# Matches the start of a frame, where that differs from one frame to the next and means nothing.
Opening = Callable[[bytes], re.Match[bytes] | None]

_MARK = "\0mark"


@dataclass(frozen=True, slots=True)
class FrameShape:
    """A frame is `before`, a token as a JSON string, `between`, a running count as JSON, and `after`.

    With no running count, `between` is the whole rest of the frame. Any `opening` comes first.
    """

    before: bytes
    between: bytes
    after: bytes = b""
    opening: Opening | None = None

    @classmethod
    def of(cls, raw: bytes, path: TokenPath, token: str, count_key: str | None) -> "FrameShape | None":
        """None unless the token can be found, and the count, if there is one, is the frame's last field."""
        before, found, rest = raw.rpartition(dumps(token))
        if not (found and before.startswith(b"data:")):
            return None
        shape = cls(before, rest)
        if count_key:
            start, key, count = rest.rpartition(b'"%b":' % count_key.encode())
            count, brace, end = count.rpartition(b"}")
            if not (key and object_in(count) is not None):
                return None
            shape = cls(before, start + key, brace + end)
        # The same bytes might stand elsewhere in the frame, so see where others would land.
        marked = object_in(shape.fill(dumps([_MARK]) if count_key else b"", dumps(_MARK))[5:]) or {}
        lands = _at(marked, ("choices", 0, "delta", *path)) == _MARK
        return shape if lands and (not count_key or marked.get(count_key) == [_MARK]) else None

    @classmethod
    def after_opening(
        cls, opening: Opening, raw: bytes, path: TokenPath, token: str, read: Callable[[bytes], Json]
    ) -> "FrameShape | None":
        """The same for a frame with no running count. `read` makes a chunk's body of such a frame."""
        if not (start := opening(raw)):
            return None
        before, found, rest = raw[start.end() :].rpartition(dumps(token))
        shape = cls(before, rest, opening=opening)
        try:
            marked = read(start[0] + shape.fill(b"", dumps(_MARK))) if found else {}
        except ApiError:
            return None
        return shape if _at(marked, ("choices", 0, "delta", *path)) == _MARK else None

    def fill(self, count: bytes, literal: bytes, _token: str = "") -> bytes:
        """The frame for another token. This is a Repeater."""
        if self.after:
            return b"".join((self.before, literal, self.between, count, self.after))
        return self.before + literal + self.between


def _at(value: Any, path: TokenPath) -> Any:
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value
