"""The meter counts one call's reasoning as it streams.

Some backends put a running count in every chunk: the tokens that the call has generated so far. The meter
uses that where there is one, and otherwise counts each chunk's text.
"""

from collections.abc import Callable

from proxy.core.codec import Json
from proxy.core.events import Chunk
from proxy.core.fields import count_at
from proxy.dialects.dialect import RunningCount

ChunkCounter = Callable[[str], float]

# A running count starts with the opening tag, and a newline that some servers do not show.
_MOST_OPENING_TOKENS = 2


class Meter:
    def __init__(
        self, running: RunningCount | None, count_chunk: ChunkCounter, cap: int | None, *, resumes: bool
    ) -> None:
        self._most_opening = 0 if resumes else _MOST_OPENING_TOKENS
        self._running, self._count_chunk = running, count_chunk
        self._opening: int | None = None
        self.cap = cap  # the most that this call may generate
        self.counts: Json | None = None  # the latest running count's object
        self.tokens = 0.0  # of the reasoning that has been let through

    @property
    def exact(self) -> bool:
        """Whether the count is the backend's own running count."""
        return self._opening is not None

    @property
    def spent(self) -> int:
        """The tokens generated up to the last chunk that was let through."""
        return round(self.tokens) + (self._opening or 0)

    @property
    def is_at_cap(self) -> bool:
        return self.cap is not None and self.spent >= self.cap

    def usage_so_far(self) -> Json:
        return self._running.usage(self.counts) if self._running and self.counts else {}

    def counts_in(self, chunk: Chunk) -> Json | None:
        counts = chunk.body.get(self._running.container) if self._running else None
        return counts if type(counts) is dict else None

    def tokens_with(self, reasoning: str, counts: Json | None) -> float:
        """What `tokens` would be with one more chunk, which has this running count."""
        total = count_at(counts, self._running.generated) if self._running and counts else None
        if not total:
            return self.tokens + self._count_chunk(reasoning)
        if self._opening is None:
            unseen = total - int(self.tokens + self._count_chunk(reasoning))
            self._opening = min(max(0, unseen), self._most_opening)
        return max(total - self._opening, self.tokens + 1)

    def tokens_with_run(self, pieces: list[str], counts: Json | None) -> float:
        """The same for many chunks. `counts` is the last one's running count."""
        if counts and self._running and pieces:
            total: int = counts[self._running.generated] - (self._opening or 0)
            return max(total, self.tokens + len(pieces))
        return sum(map(self._count_chunk, pieces), self.tokens)
