"""The bound on what a worker's requests hold in memory at once: `max_held_bytes`."""

from collections import OrderedDict
from typing import Protocol

from proxy.core.errors import ApiError, bad_gateway

_REPLY_FACTOR = 4  # A reply is held as pieces, as text, in the events that end it, and for the store.
# Running replies may pass the limit by this factor, so that new requests are refused first.
_OVERDRAFT = 1.125
_BODIES_FOR_ONE_TURN = 8  # What a turn that is alone may hold, in bodies of the largest size.


class Evictable(Protocol):
    """Something that is kept between requests, and given up when a request needs the room."""

    size: int

    def discard(self) -> None:
        """Let go of it. This must call `Memory.remove_evictable`."""


class Memory:
    """The worker's total, and how much of that could be evicted."""

    def __init__(self) -> None:
        self.total = self.evictable = 0
        self._evictables: OrderedDict[Evictable, None] = (
            OrderedDict()
        )  # The one unused for longest comes first.

    def add_evictable(self, evictable: Evictable) -> None:
        self._evictables[evictable] = None
        self.total += evictable.size
        self.evictable += evictable.size

    def note_use(self, evictable: Evictable) -> None:
        self._evictables.move_to_end(evictable)

    def remove_evictable(self, evictable: Evictable) -> None:
        del self._evictables[evictable]
        self.total -= evictable.size
        self.evictable -= evictable.size

    def trim_to(self, limit: int) -> None:
        while self.total > limit and self._evictables:
            next(iter(self._evictables)).discard()


class Charges:
    """One turn's share of the total. It only grows, until the turn releases all of it."""

    __slots__ = ("_limit", "_most_reply", "_of_reply", "_own", "_worker")

    def __init__(self, worker: Memory, limit: int, most_reply: int) -> None:
        self._worker, self._limit, self._most_reply = worker, limit, most_reply
        self._own = self._of_reply = 0

    def request(self, size: int) -> None:
        """Count more of a request. Raises a 503 if there is no room now, and a 413 if there never is."""
        if self._own + size > (most := max(self._limit, _BODIES_FOR_ONE_TURN * self._most_reply)):
            message = f"Serving this request would take more than {most} bytes of memory."
            raise ApiError(413, message, code="request_too_large")
        self._take(size, self._limit)

    def running(self, size: int) -> None:
        """Count more of what a running reply keeps. Raises a 503 if there is no room."""
        self._take(size, self._limit * _OVERDRAFT)

    def _take(self, size: int, room: float) -> None:
        """A turn that is alone may pass the limit, or it could never run."""
        worker = self._worker
        needed = worker.total - worker.evictable
        if needed + size > room and needed > self._own:
            message = f"thinkgate is holding its limit of {self._limit} bytes of requests and replies."
            raise ApiError(503, message, code="max_held_bytes", retry_after="1")
        worker.total += size
        self._own += size
        worker.trim_to(self._limit)

    def reply(self, size: int) -> None:
        """Count more of a reply that has to be held until it ends."""
        self._of_reply += size
        if self._of_reply > self._most_reply:
            raise bad_gateway(f"The backend's reply is larger than {self._most_reply} bytes.")
        self.running(size * _REPLY_FACTOR)

    def release(self) -> None:
        self._worker.total -= self._own
        self._own = 0
