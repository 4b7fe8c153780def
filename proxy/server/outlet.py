"""Where a reply's bytes go, whatever the transport, and the heartbeat that keeps a silent stream alive."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from proxy.upstream.http.pump import Outlet


class ClientLeft(Exception):
    """The connection is closed, or must be. Nothing more can be said on it."""


class ClientOutlet(Outlet, Protocol):
    last_write: float  # on the event loop's clock

    @property
    def started(self) -> bool:
        """Whether anything has been written. Until then, an error can still be an HTTP status."""

    @property
    def is_full(self) -> bool: ...

    async def finish(self, last: bytes) -> None:
        """Write the end of the reply. Raises ClientLeft."""


class Heartbeat:
    """Writes a sign of life whenever the outlet has been silent for `interval`, until it is stopped."""

    __slots__ = ("_interval", "_loop", "_make", "_outlet", "_timer")

    def __init__(self, outlet: ClientOutlet, make: Callable[[], bytes], interval: float) -> None:
        self._outlet, self._make, self._interval = outlet, make, interval
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(interval, self._beat)

    def stop(self) -> None:
        self._timer.cancel()

    def _beat(self) -> None:
        wait = self._outlet.last_write + self._interval - self._loop.time()
        if wait < 0.001:  # timers are no finer than this
            wait = self._interval
            if not self._outlet.is_full:
                self._outlet.write(self._make())
        self._timer = self._loop.call_later(wait, self._beat)
