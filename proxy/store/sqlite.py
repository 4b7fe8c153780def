"""The embedded store: one SQLite file, used from one thread in each worker."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path
from typing import TypeVar

from proxy.core.errors import StartupError
from proxy.store.base import FORMAT_VERSION, Entry, Limits, Share, StoreError, check_format

T = TypeVar("T")

_SCHEMA = (
    """CREATE TABLE responses (
        key TEXT PRIMARY KEY, previous TEXT, created REAL NOT NULL, size INTEGER NOT NULL,
        items BLOB NOT NULL, response BLOB NOT NULL)""",
    "CREATE INDEX responses_by_age ON responses (created)",
    "CREATE TABLE totals (size INTEGER NOT NULL)",
    "INSERT INTO totals VALUES (0)",
    "CREATE TRIGGER grow AFTER INSERT ON responses BEGIN UPDATE totals SET size = size + new.size; END",
    "CREATE TRIGGER shrink AFTER DELETE ON responses BEGIN UPDATE totals SET size = size - old.size; END",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
# A release that knows nothing of this table leaves it alone, so it needs no new format.
_SHARES = """
    CREATE TABLE IF NOT EXISTS shares (
        counter TEXT NOT NULL, writer TEXT NOT NULL, amount INTEGER NOT NULL, expires REAL NOT NULL,
        PRIMARY KEY (counter, writer))"""
_WAIT_FOR_LOCK_MS, _SHARES_WAIT_FOR_LOCK_MS = 5000, 20
# This finds a chain's rows without selecting their items, which SQLite would copy at each step.
_WALK = """
    WITH RECURSIVE chain (id, previous, total) AS (
        SELECT rowid, previous, length(items) FROM responses WHERE key = :key AND created > :oldest
        UNION ALL
        SELECT earlier.rowid, earlier.previous, total + length(earlier.items)
        FROM chain JOIN responses AS earlier ON earlier.key = chain.previous AND earlier.created > :oldest
        WHERE total <= :most
    )"""
_CHAIN = f"{_WALK} SELECT total, chain.previous, items FROM chain JOIN responses ON responses.rowid = id"
_SIZE = f"{_WALK} SELECT max(total) + (SELECT length(response) FROM responses WHERE key = :key) FROM chain"
_EVICT_OLDEST = """
    DELETE FROM responses WHERE (SELECT size FROM totals) > ?
    AND rowid = (SELECT rowid FROM responses ORDER BY created LIMIT 1)"""


class SqliteStore:
    _db: sqlite3.Connection

    def __init__(self, path: Path, limits: Limits) -> None:
        self._path = path
        self._limits = limits
        self._thread = ThreadPoolExecutor(1, "store")
        self.location = str(path)

    async def open(self) -> None:
        try:
            await self._run(self._connect)
        except StoreError as error:
            raise StartupError(f"cannot use the store at {self.location}: {error}; see --store") from None

    async def close(self) -> None:
        await self._run(self._db.close)
        self._thread.shutdown()

    async def save(self, key: str, entry: Entry, now: float) -> None:
        # The thread takes this lock to commit, and the caller takes it to give up. Only one can succeed.
        decision = threading.Lock()

        def insert() -> None:
            with self._db:
                row = (key, entry.previous, now, entry.size, entry.items, entry.response)
                self._db.execute("INSERT INTO responses VALUES (?, ?, ?, ?, ?, ?)", row)
                while self._db.execute(_EVICT_OLDEST, (self._limits.bytes,)).rowcount:
                    pass
                if not decision.acquire(blocking=False):
                    self._db.rollback()

        try:
            await self._run(insert)
        except asyncio.CancelledError:
            if not decision.acquire(blocking=False):
                self._thread.submit(self._remove_now, "DELETE FROM responses WHERE key = ?", key)
            raise

    async def load(self, key: str, now: float) -> Entry | None:
        query = "SELECT previous, items, response FROM responses WHERE key = ? AND created > ?"
        rows = await self._run(lambda: self._db.execute(query, (key, self._oldest(now))).fetchall())
        return Entry(*rows[0]) if rows else None

    async def chain(self, key: str, now: float, most_bytes: int) -> list[tuple[str | None, bytes]]:
        given = {"key": key, "oldest": self._oldest(now), "most": most_bytes}
        rows = await self._run(lambda: self._db.execute(_CHAIN, given).fetchall())
        return [(previous, items) for _, previous, items in sorted(rows, key=itemgetter(0))]

    async def size(self, key: str, most_bytes: int) -> int:
        given = {"key": key, "oldest": 0, "most": most_bytes}
        return await self._run(lambda: self._db.execute(_SIZE, given).fetchone()[0] or 0)

    async def delete(self, key: str, now: float) -> bool:
        return await self._remove(
            "DELETE FROM responses WHERE key = ? AND created > ?", key, self._oldest(now)
        )

    async def sweep(self, now: float) -> None:
        # In slices, so that other workers get their turn at the write lock.
        query = (
            "DELETE FROM responses WHERE rowid IN (SELECT rowid FROM responses WHERE created <= ? LIMIT 500)"
        )
        while await self._remove(query, self._oldest(now)):
            pass

    async def write_shares(self, shares: Sequence[Share], now: float) -> None:
        def write() -> None:
            # Requests queue for this thread, and a share can be written again later.
            self._db.execute(f"PRAGMA busy_timeout = {_SHARES_WAIT_FOR_LOCK_MS}")
            try:
                with self._db:
                    rows = [(each.counter, each.writer, each.amount, now + each.seconds) for each in shares]
                    self._db.executemany("INSERT OR REPLACE INTO shares VALUES (?, ?, ?, ?)", rows)
                    self._db.execute("DELETE FROM shares WHERE expires <= ?", (now,))
            finally:
                self._db.execute(f"PRAGMA busy_timeout = {_WAIT_FOR_LOCK_MS}")

        await self._run(write)

    async def read_shares(self, counters: Sequence[str]) -> list[dict[str, int]]:
        query = "SELECT writer, amount FROM shares WHERE counter = ?"
        return await self._run(lambda: [dict(self._db.execute(query, (counter,))) for counter in counters])

    def _oldest(self, now: float) -> float:
        return now - self._limits.seconds

    async def _remove(self, query: str, *parameters: object) -> bool:
        return await self._run(lambda: self._remove_now(query, *parameters))

    def _remove_now(self, query: str, *parameters: object) -> bool:
        with self._db:
            return self._db.execute(query, parameters).rowcount > 0

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except (sqlite3.Error, OSError) as error:
            cause = str(error)
        # This is outside the `except`, since the thread's traceback would keep the entry in memory.
        raise StoreError(cause)

    def _connect(self) -> None:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._path.touch(0o600)
        self._db = db = sqlite3.connect(self._path, _WAIT_FOR_LOCK_MS / 1000, isolation_level="IMMEDIATE")
        with db:
            db.execute("BEGIN IMMEDIATE")
            (version,) = db.execute("PRAGMA user_version").fetchone()
            check_format(version, self.location)
            if version == 0:
                if db.execute("SELECT 1 FROM sqlite_master").fetchone():
                    raise sqlite3.DatabaseError("it is another program's database")
                for statement in _SCHEMA:
                    db.execute(statement)
            db.execute(_SHARES)
        self._path.chmod(0o600)
        db.execute("PRAGMA journal_mode = WAL")
        # A commit then survives the death of the process, though not always that of the machine.
        db.execute("PRAGMA synchronous = NORMAL")
        # A delete copies what it removes to a temporary file, and a container may have no folder for those.
        folder = str(self._path.parent.resolve()).replace("'", "''")
        db.execute(f"PRAGMA temp_store_directory = '{folder}'")
        db.execute("PRAGMA secure_delete = ON")
