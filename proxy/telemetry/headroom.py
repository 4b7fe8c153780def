"""How much more memory this process may take before it passes its share of `max_memory`.

Counting alone cannot keep that bound, since buffers, libraries and the allocator all keep memory that no
request knows of. So the process's resident size is measured, and whatever is about to allocate much asks
first. There are three ceilings, each above the last, so that new work is refused before running work:

    admits   is for a new request, which otherwise gets a 503
    allows   is for a running reply, which otherwise ends as failed
    spares   is for sending that 503 or that ending, and otherwise the connection is closed
"""

import contextlib
import ctypes
import functools
import gc
import mmap
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from proxy.config.memory import IDLE_PROCESS_BYTES, MIB
from proxy.core.errors import ApiError

_LEAST_MARGIN_BYTES = 12 * MIB
_MEASURE_EVERY_BYTES = 2 * MIB
_REST_FACTOR = 8  # each way of freeing memory then rests for this many times as long as it took
_WORTH_A_TRIM_BYTES = 2 * MIB  # once this much has been freed, a trim's rest is over

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def trim() -> None:
    """Give freed memory back to the system. Left alone, glibc keeps its heap at about its largest."""
    if _malloc_trim:
        _malloc_trim(0)


def resident_bytes() -> int | None:
    """None where Linux's /proc cannot be read."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        return None


def no_room() -> ApiError:
    return ApiError(503, "thinkgate is at its limit of memory.", code="max_memory", retry_after="1")


class Headroom:
    """Ask just before allocating. Memory that will be allocated only later is added to `reserved`.

    Measuring costs a system call, so it is done once for every few megabytes that are asked for.
    """

    def __init__(self, limit: int | None) -> None:
        self.is_bounded = limit is not None
        limit = limit or sys.maxsize
        margin = max(_LEAST_MARGIN_BYTES, limit // 20)
        self._for_new, self._for_running = limit - 2 * margin, limit - margin
        self._for_endings = limit - margin * 2 // 3
        self.most = self._for_new - IDLE_PROCESS_BYTES  # what a request that is alone could get
        self.is_half_full = False  # when last measured; saving memory is then worth some time
        self._half = limit // 2
        self.reserved = 0
        self.freed = 0  # by turns that ended or were refused; it shows as resident until a trim
        self._measured = 0
        self._unmeasured = 0  # what may still be granted before the next measurement
        self._rest_until = {trim: 0.0, _collect: 0.0}

    def admits(self, size: int) -> bool:
        self._unmeasured -= size
        return self._unmeasured > 0 or self._fits(size, self._for_new)

    def allows(self, size: int) -> bool:
        self._unmeasured -= size
        return self._unmeasured > 0 or self._fits(size, self._for_running)

    def spares(self, size: int) -> bool:
        self._unmeasured -= size
        return self._unmeasured > 0 or self._fits(size, self._for_endings)

    @contextlib.contextmanager
    def reserving(self, size: int) -> Iterator[None]:
        """Keep room for what a thread or a server is about to deliver. Raises a 503."""
        if not self.allows(size):
            raise no_room()
        self.reserved += size
        try:
            yield
        finally:
            self.reserved -= size

    def _fits(self, size: int, ceiling: int) -> bool:
        """Before it refuses, it frees what it can: first by a trim, then by a garbage collection."""
        if not self.is_bounded:
            self._unmeasured = sys.maxsize
            return True
        used = self._used()
        if used + size > ceiling and self.freed >= _WORTH_A_TRIM_BYTES:
            # Otherwise a whole crowd is refused within one rest, though the first refusals made room.
            self.freed, self._rest_until[trim] = 0, 0.0
        for free, rest_until in self._rest_until.items():
            if used + size > ceiling and (start := time.monotonic()) >= rest_until:
                free()
                self._rest_until[free] = start + (time.monotonic() - start) * _REST_FACTOR
                used = self._used()
        self._unmeasured = min(_MEASURE_EVERY_BYTES, self._for_new - used) - size
        self.is_half_full = used > self._half
        return used + size <= ceiling

    def _used(self) -> int:
        self._measured = resident_bytes() or self._measured
        return self._measured + self.reserved


def _collect() -> None:
    gc.collect()
    trim()


@functools.cache
def headroom_under(limit: int | None) -> Headroom:
    """A process has one memory, so all its parts share one of these."""
    return Headroom(limit)
