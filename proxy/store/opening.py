"""From the `store` setting to a store that is open, and swept while it is."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from pathlib import Path

from proxy.config.settings import Settings
from proxy.core.errors import StartupError
from proxy.store.base import Limits, Store, StoreError
from proxy.store.sqlite import SqliteStore

_SWEEP_EVERY_S = 60
_DAY_S = 86_400


def make_store(settings: Settings) -> Store | None:
    limits = Limits(settings.store_max_days * _DAY_S, settings.store_max_bytes)
    if settings.store == "none":
        return None
    if settings.store.startswith("sqlite:///"):
        return SqliteStore(Path(settings.store.removeprefix("sqlite:///")).expanduser().absolute(), limits)
    try:
        from proxy.store.redis import RedisStore
    except ImportError:
        raise StartupError("a Redis store needs the extra: pip install 'thinkgate[redis]'") from None
    return RedisStore(settings.store, limits)


@contextlib.asynccontextmanager
async def opened(store: Store) -> AsyncIterator[None]:
    await store.open()
    sweeper = asyncio.create_task(_sweep_forever(store))
    try:
        yield
    finally:
        sweeper.cancel()
        await store.close()


async def _sweep_forever(store: Store) -> None:
    while True:
        # An outage is reported by the requests that it affects.
        with contextlib.suppress(StoreError):
            await store.sweep(time.time())
        await asyncio.sleep(_SWEEP_EVERY_S)
