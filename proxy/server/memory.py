"""Charging a turn for its memory.

There are two bounds. `max_held_bytes` is on a count of the requests and replies that a worker holds.
`max_memory` is on what the process really takes, so each costly step first asks the `Headroom`.
"""

import asyncio
from collections import OrderedDict
from typing import Protocol

from proxy.config.settings import Settings
from proxy.core.errors import ApiError, bad_gateway
from proxy.telemetry.headroom import Headroom, no_room

_REPLY_FACTOR = 4  # A reply is held as pieces, as text, in the events that end it, and for the store.
# Running replies may pass the limit by this factor, so that new requests are refused first.
_OVERDRAFT = 1.125
_BODIES_FOR_ONE_TURN = 8  # What a turn that is alone may hold, in bodies of the largest size.
# The end of a Response repeats its text in four events, each of which is copied on its way out.
_ENDING_FACTOR = 24
_ECHO_FACTOR = 8  # The same goes for the fields of the request that a Response repeats.
_KEPT_FACTOR = 8  # A kept thought is joined and sent again, and an unfinished event is parsed.
_UNRESERVED_BYTES = 4 * 1024 * 1024  # An ending this small fits in the headroom's margin.


class Evictable(Protocol):
    """Something that is kept between requests, and given up when a request needs the room."""

    size: int

    def discard(self) -> None:
        """Let go of it. This must call `Memory.remove_evictable`."""


class Memory:
    """The worker's total, and how much of that could be evicted."""

    def __init__(self) -> None:
        self.total = self.evictable = 0
        self.large_save = asyncio.Lock()  # Saving copies a turn, so large ones are saved one at a time.
        # The one unused for longest comes first.
        self._evictables: OrderedDict[Evictable, None] = OrderedDict()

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

    __slots__ = (
        *("_at_end", "_headroom", "_limit", "_most_reply", "_of_reply"),
        *("_own", "_peak", "_reserved", "_worker"),
    )

    def __init__(self, worker: Memory, settings: Settings, headroom: Headroom) -> None:
        self._worker, self._headroom = worker, headroom
        self._limit, self._most_reply = settings.max_held_bytes, settings.max_body_bytes
        self._own = self._of_reply = 0
        self._peak = 0  # the most that one step of work on the request can add to the process
        self._at_end = self._reserved = 0  # what ending the reply can add, and how much of that is reserved

    @property
    def is_bounded(self) -> bool:
        """Whether there is a `max_memory`."""
        return self._headroom.is_bounded

    def request(self, size: int) -> None:
        """Count more of a request. Raises a 503 if there is no room now, and a 413 if there never is."""
        if self._own + size > (most := max(self._limit, _BODIES_FOR_ONE_TURN * self._most_reply)):
            raise _never_fits(most)
        if not self._headroom.admits(size):
            self.evict_for(size)
        self._take(size, self._limit)

    def piece(self, size: int, gathered: int) -> None:
        """Count one more piece of a body. Its buffer may move to grow, which copies what is `gathered`."""
        self.request(size)
        if not self._headroom.admits(gathered):
            self.evict_for(gathered)

    def expect(self, peak: int) -> None:
        """Call this before parsing more of a request, with the most memory that it can take."""
        self._peak += peak
        if self._peak > self._headroom.most:
            raise _never_fits(self._headroom.most)
        self.before_translating()

    def before_translating(self) -> None:
        """Raises unless the request's peak fits now."""
        if self._peak and not self._headroom.admits(self._peak):
            if self._own == self._worker.total and self._peak > self._headroom.most // 2:
                raise _never_fits(self._headroom.most)  # it has the worker to itself, so a retry cannot help
            self.evict_for(self._peak)

    def before_sending(self) -> None:
        """Encoding a request takes at most half of its peak."""
        if self._peak and not self._headroom.allows(self._peak // 2):
            raise no_room()

    def before_peeking(self) -> None:
        """A reply can do without a peek, so it asks as new work does, and evicts nothing."""
        if self._peak and not self._headroom.admits(self._peak):
            raise no_room()

    @property
    def cost_of_saving(self) -> int:
        return self._peak // 2 + min(self._at_end, _UNRESERVED_BYTES)

    def echo(self, size: int) -> None:
        """Count the part of a request that its Response repeats, both as it opens and as it ends."""
        each_time = size * _ECHO_FACTOR
        if 2 * each_time > self._headroom.most:
            raise _never_fits(self._headroom.most)
        self.request(size)
        self._reserve(each_time)
        if not self._headroom.admits(each_time):
            self.evict_for(each_time)

    def running(self, size: int) -> None:
        """Count more of what a running reply keeps. Raises a 503 if there is no room."""
        self._reserve(size * _KEPT_FACTOR)
        self._take(size, self._limit * _OVERDRAFT)

    def evict_for(self, size: int) -> None:
        """Evict to make room for `size` bytes. Raises a 503 if that is not enough."""
        self._worker.trim_to(self._worker.total - size)
        if not self._headroom.admits(size):
            self._headroom.freed += self._own  # others will ask before this turn is released
            raise no_room()

    def _reserve(self, size: int) -> None:
        """Set memory aside for the reply's ending, which must be sent even when memory is full."""
        self._at_end += size
        if (more := self._at_end - _UNRESERVED_BYTES - self._reserved) > 0:
            if not self._headroom.allows(more):
                raise no_room()
            self._reserved += more
            self._headroom.reserved += more

    def _take(self, size: int, room: float) -> None:
        """Count against `max_held_bytes`. A turn that is alone may pass it, or it could never run."""
        worker = self._worker
        needed = worker.total - worker.evictable
        if needed + size > room and needed > self._own:
            message = f"thinkgate is holding its limit of {self._limit} bytes of requests and replies."
            raise ApiError(503, message, code="max_held_bytes", retry_after="1")
        worker.total += size
        self._own += size
        if worker.evictable:
            worker.trim_to(self._limit)

    def reply(self, size: int) -> None:
        """Count more of a reply that has to be held until it ends."""
        self._of_reply += size
        if self._of_reply > self._most_reply:
            raise bad_gateway(f"The backend's reply is larger than {self._most_reply} bytes.")
        self._reserve(size * _ENDING_FACTOR)
        self._take(size * _REPLY_FACTOR, self._limit * _OVERDRAFT)

    def ending_is_made(self) -> None:
        """The ending now shows in the measured memory, so its reservation would count it twice."""
        self._headroom.reserved -= self._reserved
        self._reserved = 0

    def release(self) -> None:
        self._worker.total -= self._own
        self._headroom.freed += self._own
        self._headroom.reserved -= self._reserved
        self._own = self._reserved = 0


def _never_fits(most: int) -> ApiError:
    message = f"Serving this request would take more than {most} bytes of memory."
    return ApiError(413, message, code="request_too_large")
