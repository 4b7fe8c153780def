"""What a store must do. Keys and values mean nothing to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from proxy.core.errors import StartupError

FORMAT_VERSION = 1


class StoreError(Exception):
    """The store cannot be used just now."""


@dataclass(frozen=True, slots=True)
class Entry:
    previous: str | None  # the key of the turn before
    items: bytes  # this turn's input and output only, so that a chain grows linearly
    response: bytes

    @property
    def size(self) -> int:
        return len(self.items) + len(self.response)


@dataclass(frozen=True, slots=True)
class Limits:
    seconds: float
    bytes: int


@dataclass(frozen=True, slots=True)
class Share:
    """All that one writer has added to a counter. Writing it twice does no harm, so it may be retried."""

    counter: str
    writer: str
    amount: int
    seconds: float  # for which the counter must be kept


class Store(Protocol):
    """Every method but `open` and `close` may raise StoreError. Expired entries do not exist."""

    location: str

    async def open(self) -> None: ...

    async def close(self) -> None: ...

    async def save(self, key: str, entry: Entry, now: float) -> None:
        """Keep an entry, and evict the oldest as the limits require.

        If this raises or is cancelled, the entry cannot be read afterwards, even if the write ends late.
        """

    async def load(self, key: str, now: float) -> Entry | None: ...

    async def chain(self, key: str, now: float, most_bytes: int) -> list[tuple[str | None, bytes]]:
        """(previous, items) from this entry backwards, until a gap or until the items pass `most_bytes`."""

    async def size(self, key: str, most_bytes: int) -> int:
        """An upper bound on the bytes that `chain` reads, or with `most_bytes` 0, that `load` reads."""

    async def delete(self, key: str, now: float) -> bool: ...

    async def sweep(self, now: float) -> None:
        """Remove what has expired."""

    async def write_shares(self, shares: Sequence[Share], now: float) -> None:
        """Counters are no entries: the limits neither count nor evict them."""

    async def read_shares(self, counters: Sequence[str]) -> list[dict[str, int]]:
        """For each counter, the amount of each of its writers."""


def check_format(version: int, location: str) -> None:
    if version > FORMAT_VERSION:
        raise StartupError(
            f"the store at {location} has format version {version}, and this thinkgate reads up to "
            f"{FORMAT_VERSION}; upgrade thinkgate or choose another --store"
        )
