"""The shortcut that makes a token cheap. Most frames are the one before with another token in it.

After a frame with one plain token has gone the full way, through the reader, the rules and the writer,
each of those says what it would do with more frames of that shape:

- the reader says which tokens it would take just the same (none that could begin a think tag);
- the rules say how far the reasoning can go before they must look again;
- the writer gives a function that makes the client's bytes.

A `Run` then takes such frames without parsing them, and only collects their tokens. Any other frame, and
any frame past the allowance, ends the run: the reader and the watch catch up on its tokens all at once,
and that frame goes the full way. So a run can never make a decision, and cannot make a wrong one.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from orjson import JSONDecodeError, loads

from proxy.core.codec import Json
from proxy.core.events import Chunk, Repeater
from proxy.core.frame_shape import FrameShape

_LF, _CR = b"\n\r"


@dataclass(slots=True)
class Allowance:
    """How far a run may go."""

    # In bytes of text, which are never fewer than its characters or its tokens.
    # This default keeps a run's list short: one frame in a few hundred goes the full way.
    size: float = 2048
    count: float = math.inf  # the highest running count
    until: float = 0.0  # a time on the clock, or 0 for no limit
    marks: tuple[str, ...] = ()  # a token that holds one of these goes the full way

    def limit_tokens(self, left: float, count: int | None) -> None:
        """Allow no more than `left` tokens. `count` is the latest running count, if there is one."""
        if count is None or left <= 0:
            self.size = min(self.size, left)
        else:
            self.count = min(self.count, count + left)


class Run:
    __slots__ = (
        *("_after", "_before", "_between", "_clock", "_count", "_count_name", "_end", "_highest_count"),
        *(
            "_max_event_bytes",
            "_room",
            "_start",
            "_find_mark",
            "_until",
            "_write",
            "counts",
            "first",
            "tokens",
        ),
        "_opening",
    )

    def __init__(
        self,
        first: Chunk,
        shape: FrameShape,
        write: Repeater,
        allowance: Allowance,
        *,
        count: tuple[str, int] | None,
        max_event_bytes: int,
        clock: Callable[[], float],
    ) -> None:
        """`count` has the name of the running count's number, and its value in the `first` chunk."""
        self.first = first
        self.tokens: list[str] = []
        self.counts: Json | None = None  # the running count's object in the last frame
        # With the quotes of the token in these, whatever parses between them is one string.
        self._before, self._between, self._after = shape.before + b'"', b'"' + shape.between, shape.after
        self._start, self._end = len(shape.before), len(shape.between)
        self._opening = shape.opening
        self._write = None if write == shape.fill else write  # that would only rebuild the same bytes
        self._find_mark = _finder_of(allowance.marks) if allowance.marks else None
        self._max_event_bytes = max_event_bytes
        self._room, self._highest_count, self._until = allowance.size, allowance.count, allowance.until
        self._count_name, self._count = count or ("", 0)
        self._clock = clock

    def take(self, raw: bytes) -> bytes | None:
        """What the client should get for a frame of this run. None, with nothing done, for any other."""
        if len(raw) > self._max_event_bytes:
            return None
        if self._opening:
            if not (start := self._opening(raw)):
                return None
            raw = raw[start.end() :]
        if not raw.startswith(self._before):
            return None
        try:
            if after := self._after:
                head, _, rest = raw.rpartition(self._between)
                literal, counts_json = raw[self._start : len(head) + 1], rest[: -len(after)]
                counts = loads(counts_json)
                generated = counts[self._count_name]
                is_next = type(generated) is int and self._count < generated <= self._highest_count
                if not (is_next and raw.endswith(after)) or _LF in counts_json or _CR in counts_json:
                    return None
            elif raw.endswith(self._between):
                literal, counts_json = raw[self._start : -self._end], b""
            else:
                return None
            token: str = loads(literal)
        except (JSONDecodeError, LookupError, TypeError):
            return None
        room = self._room - len(literal)
        if not token or room < 0 or (self._find_mark and self._find_mark(token)):
            return None
        if self._until and self._clock() >= self._until:
            return None
        if after:
            self._count, self.counts = generated, counts
        self._room = room
        self.tokens.append(token)
        write = self._write
        return write(counts_json, literal, token) if write else raw


@lru_cache(maxsize=64)
def _finder_of(marks: tuple[str, ...]) -> Callable[[str], object]:
    return re.compile("|".join(map(re.escape, marks))).search
