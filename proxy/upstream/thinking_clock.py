"""The clock for `max_thinking_seconds`, which stands still while the reply waits for a slow client."""

import time

from proxy.upstream.http.pump import Outlet


class ThinkingClock:
    """It stands in for the outlet, so as to see those waits."""

    def __init__(self, outlet: Outlet) -> None:
        self._outlet, self._waited = outlet, 0.0

    def now(self) -> float:
        return time.monotonic() - self._waited

    def write(self, data: bytes) -> bool:
        return self._outlet.write(data)

    async def drain(self) -> None:
        began = time.monotonic()
        await self._outlet.drain()
        self._waited += time.monotonic() - began
