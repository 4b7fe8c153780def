"""The reasoning tokens that each key has spent in this hour, day or month.

A worker counts for itself, and no request waits for the store. Twice a second it writes its own share of
each count there, and reads the shares of all other workers and replicas, past and present.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass

from proxy.config.settings import KeySettings, Quota
from proxy.store.base import Share, Store, StoreError
from proxy.telemetry.logs import log

_SYNC_EVERY_S = 0.5
_LAST_SYNC_MAY_TAKE_S = 3
_HOUR_S = 3600
# How each period is named, and a time that is safely longer than it.
_PERIODS = {
    "hour": ("%Y-%m-%dT%H", 2 * _HOUR_S),
    "day": ("%Y-%m-%d", 25 * _HOUR_S),
    "month": ("%Y-%m", 32 * 24 * _HOUR_S),
}


@dataclass(slots=True)
class _Count:
    counter: str  # the store's name for it, which has the period in it
    seconds: float
    own: int = 0
    others: int = 0


class Quotas:
    """It belongs to the worker, and so outlives a reload. `keys` gives the named keys as they are now."""

    def __init__(
        self,
        store: Store | None,
        keys: Callable[[], Mapping[str, KeySettings]],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._store, self._keys, self._clock = store, keys, clock
        self._writer = secrets.token_hex(8)
        self._counts: dict[tuple[str, str], _Count] = {}  # by the key's name and the kind of period
        self._is_failing = False

    def charge(self, name: str, tokens: int) -> None:
        if (key := self._keys().get(name)) and key.reasoning_quota:
            self._count(name, key.reasoning_quota).own += tokens

    def spent(self, name: str, quota: Quota) -> int:
        count = self._count(name, quota)
        return count.own + count.others

    async def sync(self) -> None:
        """Raises StoreError."""
        quotas = ((name, key.reasoning_quota) for name, key in self._keys().items())
        if not (self._store and (counts := [self._count(name, quota) for name, quota in quotas if quota])):
            return
        stored, unwritten = await self._store.read_shares([count.counter for count in counts]), []
        for count, shares in zip(counts, stored, strict=True):
            if shares.pop(self._writer, 0) < count.own:
                unwritten.append(Share(count.counter, self._writer, count.own, count.seconds))
            count.others = max(
                count.others, sum(shares.values())
            )  # a store that was emptied forgives nothing
        if unwritten:
            await self._store.write_shares(unwritten, self._clock())

    @contextlib.asynccontextmanager
    async def syncing(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self._sync_for_ever()) if self._store else None
        try:
            yield
        finally:
            if task:
                task.cancel()
                await self._sync_for_the_last_time()

    async def _sync_for_ever(self) -> None:
        while True:
            try:
                await self.sync()
            except StoreError as error:
                if not self._is_failing:
                    log.warning("quotas are counted apart until the store is back", cause=str(error))
                self._is_failing = True
            else:
                self._is_failing = False
            await asyncio.sleep(_SYNC_EVERY_S)

    async def _sync_for_the_last_time(self) -> None:
        try:
            async with asyncio.timeout(_LAST_SYNC_MAY_TAKE_S):
                while any(count.own for count in self._counts.values()):
                    with contextlib.suppress(StoreError):
                        return await self.sync()
                    await asyncio.sleep(_SYNC_EVERY_S / 5)
        except TimeoutError:
            log.warning("the store is down, so the latest spend against quotas is lost")

    def _count(self, name: str, quota: Quota) -> _Count:
        pattern, seconds = _PERIODS[quota.per]
        counter = f"reasoning:{time.strftime(pattern, time.gmtime(self._clock()))}:{name}"
        count = self._counts.get((name, quota.per))
        if count is None or count.counter != counter:
            count = self._counts[name, quota.per] = _Count(counter, seconds)
        return count
