"""Shutting down: running requests finish, and at the deadline each fails with a true ending."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from proxy.core.errors import ApiError

_TIME_TO_STORE_S = 0.5
_TIME_TO_SAY_SO_S = 1


def shutting_down() -> ApiError:
    return ApiError(503, "thinkgate is shutting down.", retry_after="1")


class Deadline:
    """A `with` block on this ends with the `error` when the deadline passes. The `outer` one applies too."""

    def __init__(
        self, error: Callable[[], ApiError] = shutting_down, outer: "Deadline | None" = None
    ) -> None:
        self._error, self._outer = error, outer
        self._passed = False
        self._inside: set[asyncio.Task[Any] | None] = set()

    def __enter__(self) -> None:
        if self._passed:
            raise self._error()
        if self._outer:
            self._outer.__enter__()
        self._inside.add(asyncio.current_task())

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task = asyncio.current_task()
        self._inside.discard(task)
        if self._outer:
            self._outer.__exit__(kind)
        # If the task was cancelled for another reason too, such as its client leaving, that stands.
        if self._passed and kind is asyncio.CancelledError and task and not task.uncancel():
            raise self._error() from None

    def expire(self) -> None:
        if not self._passed:
            self._passed = True
            for task in filter(None, self._inside):
                task.cancel()


class Drain:
    def __init__(self) -> None:
        self.begun = False
        self.in_flight = 0
        self.deadline = Deadline()
        # This passes a little later, so that a reply that the first ended is still stored.
        self.store_deadline = Deadline()
        self.on_begin: set[Callable[[], None]] = set()
        self.is_over = False
        self._idle = asyncio.Event()

    def enter(self) -> None:
        self.in_flight += 1

    def leave(self) -> None:
        self.in_flight -= 1
        if self.begun and not self.in_flight:
            self._idle.set()

    async def run(self, timeout: float) -> None:
        self.begun = True
        for tell in list(self.on_begin):
            tell()
        await self._wait(timeout)
        self.deadline.expire()
        await self._wait(_TIME_TO_STORE_S)
        self.store_deadline.expire()
        await self._wait(_TIME_TO_SAY_SO_S)
        self.is_over = True

    async def _wait(self, timeout: float) -> None:
        if self.in_flight:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), timeout)
