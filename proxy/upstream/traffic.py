"""Keeping thinkgate's own requests away from replies, on a backend where any new request interrupts one."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from proxy.core.errors import ApiError

T = TypeVar("T")


class Traffic:
    """The replies that are running on one backend. Each runs inside `with traffic`."""

    def __init__(self) -> None:
        self._running = 0
        self._begun = 0
        self._idle = asyncio.Event()
        self._own_turn = asyncio.Lock()

    def __enter__(self) -> None:
        self._running += 1
        self._begun += 1

    def __exit__(self, *_: object) -> None:
        self._running -= 1
        if not self._running:
            self._idle.set()

    @property
    def is_busy(self) -> bool:
        return bool(self._running) or self._own_turn.locked()

    async def until_idle(self) -> None:
        while self._running:
            self._idle.clear()
            await self._idle.wait()

    async def between_replies(self, request: Callable[[], Awaitable[T]]) -> T:
        """Make a request when no other is running. If a client's then interrupts it, it is made again."""
        async with self._own_turn:
            while True:
                await self.until_idle()
                begun = self._begun
                try:
                    return await request()
                except ApiError:
                    if self._begun == begun:
                        raise
