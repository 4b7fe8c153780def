"""Shutting down: running requests finish, and at the deadline each fails with a true ending."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from proxy.core.errors import ApiError

_TIME_TO_SAY_SO_S = 1


def shutting_down() -> ApiError:
    return ApiError(503, "thinkgate is shutting down.", retry_after="1")


class Drain:
    def __init__(self) -> None:
        self.begun = False
        self.in_flight = 0
        self._expired = False
        self._idle = asyncio.Event()
        self._scopes: set[asyncio.Timeout] = set()

    def enter(self) -> None:
        self.in_flight += 1

    def leave(self) -> None:
        self.in_flight -= 1
        if self.begun and not self.in_flight:
            self._idle.set()

    @contextlib.asynccontextmanager
    async def interruptible(self) -> AsyncIterator[None]:
        """The deadline interrupts this block with a 503."""
        if self._expired:
            raise shutting_down()
        try:
            async with asyncio.timeout(None) as scope:
                self._scopes.add(scope)
                try:
                    yield
                finally:
                    self._scopes.discard(scope)
        except TimeoutError:
            raise shutting_down() from None

    async def run(self, timeout: float) -> None:
        self.begun = True
        await self._wait(timeout)
        self._expired = True
        for scope in self._scopes:
            scope.reschedule(0)
        await self._wait(_TIME_TO_SAY_SO_S)

    async def _wait(self, timeout: float) -> None:
        if self.in_flight:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), timeout)
