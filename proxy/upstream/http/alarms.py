"""Timeouts that share a timer. Nearly all are cancelled at once, and a timer for each would cost far more."""

import asyncio
from collections.abc import Callable
from functools import lru_cache

Alarm = Callable[[], object]


class Alarms:
    """All are `seconds` long, so they come due in the order in which they were set."""

    __slots__ = ("_due", "_has_timer", "_loop", "_seconds")

    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float) -> None:
        self._loop, self._seconds = loop, seconds
        self._due: dict[Alarm, float] = {}
        self._has_timer = False

    def set(self, alarm: Alarm) -> None:
        """It must not be set already."""
        self._due[alarm] = due = self._loop.time() + self._seconds
        if not self._has_timer:
            self._has_timer = True
            self._loop.call_at(due, self._ring)

    def cancel(self, alarm: Alarm) -> None:
        self._due.pop(alarm, None)

    def _ring(self) -> None:
        """The alarm for which the timer was started may be gone, and the first one not yet due."""
        try:
            while self._due:
                alarm, due = next(iter(self._due.items()))
                if due > self._loop.time():
                    break
                del self._due[alarm]
                alarm()
        finally:
            self._has_timer = bool(self._due)
            if self._due:
                self._loop.call_at(next(iter(self._due.values())), self._ring)


@lru_cache(maxsize=16)
def shared_alarms(loop: asyncio.AbstractEventLoop, seconds: float) -> Alarms:
    return Alarms(loop, seconds)
