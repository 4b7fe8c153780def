"""The shared store: Redis or Valkey. Each operation is one script, so replicas cannot interleave."""

import traceback
from collections import deque
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ReadOnlyError, RedisError

from proxy.core.errors import StartupError
from proxy.store.base import FORMAT_VERSION, Entry, Limits, Share, StoreError, check_format
from proxy.telemetry.logs import log

_TIMEOUT_S = 2
_MOST_GIVEN_UP = 10_000

# ARGV starts with the time before which entries have expired. Sizes are kept apart from the
# entries, so that the total stays right when Redis expires or evicts one by itself.
_PRELUDE = f"""
local oldest, key = tonumber(ARGV[1]), ARGV[2]
local AGES, SIZES, TOTAL = 'thinkgate:ages', 'thinkgate:sizes', 'thinkgate:total'
local version = tonumber(redis.call('GET', 'thinkgate:format') or {FORMAT_VERSION})
if version > {FORMAT_VERSION} then
    return redis.error_reply('ERR the store has a newer format, ' .. version)
end

local function entry(name) return 'thinkgate:response:' .. name end
local function exists(name)
    return tonumber(redis.call('HGET', entry(name), 'created') or oldest) > oldest
end
local function remove(name)
    redis.call('DEL', entry(name))
    redis.call('DECRBY', TOTAL, redis.call('HGET', SIZES, name) or 0)
    redis.call('HDEL', SIZES, name)
    redis.call('ZREM', AGES, name)
end
local function sweep()
    local expired = redis.call('ZRANGEBYSCORE', AGES, '-inf', ARGV[1], 'LIMIT', 0, 500)
    for _, name in ipairs(expired) do remove(name) end
    return #expired
end
"""
_SCRIPTS = {
    "save": f"""
        local now, size, lifetime, most = ARGV[3], ARGV[4], ARGV[5], tonumber(ARGV[6])
        if redis.call('EXISTS', 'thinkgate:retracted:' .. key) == 1 then return end
        redis.call('SETNX', 'thinkgate:format', {FORMAT_VERSION})
        remove(key)
        redis.call('HSET', entry(key), 'created', now, 'previous', ARGV[7],
                   'items', ARGV[8], 'response', ARGV[9])
        redis.call('PEXPIRE', entry(key), lifetime)
        redis.call('ZADD', AGES, now, key)
        redis.call('HSET', SIZES, key, size)
        redis.call('INCRBY', TOTAL, size)
        while tonumber(redis.call('GET', TOTAL)) > most do
            local first = redis.call('ZRANGE', AGES, 0, 0)[1]
            if first == key then break end
            remove(first)
        end""",
    "load": "return exists(key) and redis.call('HMGET', entry(key), 'previous', 'items', 'response')",
    "chain": """
        local turns, room = {}, tonumber(ARGV[3])
        while key ~= '' and room >= 0 and exists(key) do
            turns[#turns + 1] = redis.call('HMGET', entry(key), 'previous', 'items')
            key, room = turns[#turns][1], room - #turns[#turns][2]
        end
        return turns""",
    "size": """
        local size, room = 0, tonumber(ARGV[3])
        while key and key ~= '' and room >= 0 do
            local items = redis.call('HSTRLEN', entry(key), 'items')
            if size == 0 then size = redis.call('HSTRLEN', entry(key), 'response') end
            key, size, room = redis.call('HGET', entry(key), 'previous'), size + items, room - items
        end
        return size""",
    "delete": "if exists(key) then remove(key) return 1 end",
    # This also leaves a mark, so that a save that reaches Redis late is ignored.
    "retract": """
        for at = 2, #ARGV do
            redis.call('SET', 'thinkgate:retracted:' .. ARGV[at], 1, 'EX', 3600)
            remove(ARGV[at])
        end""",
    "sweep": "return sweep()",
    "write_shares": """
        for at = 2, #ARGV, 4 do
            local counter, writer, amount = 'thinkgate:shares:' .. ARGV[at], ARGV[at + 1], ARGV[at + 2]
            if tonumber(amount) > tonumber(redis.call('HGET', counter, writer) or 0) then
                redis.call('HSET', counter, writer, amount)
            end
            redis.call('EXPIRE', counter, ARGV[at + 3])
        end""",
    "read_shares": """
        local all = {}
        for at = 2, #ARGV do all[at - 1] = redis.call('HGETALL', 'thinkgate:shares:' .. ARGV[at]) end
        return all""",
}


class RedisStore:
    def __init__(self, url: str, limits: Limits) -> None:
        parts = urlsplit(url)
        self.location = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._limits = limits
        self._passwords = [unquote(parts.password or ""), *parse_qs(parts.query).get("password", ())]
        self._given_up: deque[str] = deque(maxlen=_MOST_GIVEN_UP)  # saves that failed, and may yet arrive
        try:
            pool = BlockingConnectionPool.from_url(
                url,
                timeout=_TIMEOUT_S,
                socket_timeout=_TIMEOUT_S,
                socket_connect_timeout=_TIMEOUT_S,
                # A restart leaves a connection dead, and a failover leaves it with a read-only replica.
                # Either way, the command is sent once more on a new connection.
                retry=Retry(NoBackoff(), 1),
                retry_on_error=[ReadOnlyError],
            )
            pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, RedisError):
            # The library's message could quote part of a password.
            raise StartupError(
                "store: the Redis URL has an option that is unknown, or has a bad value"
            ) from None
        self._redis = Redis.from_pool(pool)
        self._scripts = {
            name: self._redis.register_script(_PRELUDE + body) for name, body in _SCRIPTS.items()
        }

    async def open(self) -> None:
        try:
            version = await self._redis.get("thinkgate:format")
        except RedisError as error:
            log.warning(
                "the store is down; responses are not stored until it is up", cause=self._cause(error)
            )
        else:
            check_format(int(version or 0), self.location)

    async def close(self) -> None:
        await self._redis.aclose()

    async def save(self, key: str, entry: Entry, now: float) -> None:
        lifetime_ms = int(self._limits.seconds * 1000) + 1
        bounds = (now, entry.size, lifetime_ms, self._limits.bytes)
        try:
            await self._run("save", now, key, *bounds, entry.previous or "", entry.items, entry.response)
        except BaseException:
            self._given_up.append(key)
            raise

    async def load(self, key: str, now: float) -> Entry | None:
        row = await self._run("load", now, key)
        return Entry(row[0].decode() or None, row[1], row[2]) if row else None

    async def chain(self, key: str, now: float, most_bytes: int) -> list[tuple[str | None, bytes]]:
        turns = await self._run("chain", now, key, most_bytes)
        return [(previous.decode() or None, items) for previous, items in turns]

    async def size(self, key: str, most_bytes: int) -> int:
        return int(await self._run("size", 0, key, most_bytes))

    async def delete(self, key: str, now: float) -> bool:
        return bool(await self._run("delete", now, key))

    async def sweep(self, now: float) -> None:
        while await self._run("sweep", now):
            pass

    async def write_shares(self, shares: Sequence[Share], now: float) -> None:
        rows = ((each.counter, each.writer, each.amount, int(each.seconds)) for each in shares)
        await self._run("write_shares", now, *(value for row in rows for value in row))

    async def read_shares(self, counters: Sequence[str]) -> list[dict[str, int]]:
        return [
            {writer.decode(): int(amount) for writer, amount in zip(flat[::2], flat[1::2], strict=True)}
            for flat in await self._run("read_shares", 0, *counters)
        ]

    async def _run(self, script: str, now: float, *arguments: str | bytes | float) -> Any:
        oldest = now - self._limits.seconds
        try:
            if given_up := set(self._given_up):
                await self._scripts["retract"](args=(oldest, *given_up))
                self._given_up = deque((key for key in self._given_up if key not in given_up), _MOST_GIVEN_UP)
            return await self._scripts[script](args=(oldest, *arguments))
        except RedisError as error:
            cause = self._cause(error)
            traceback.clear_frames(error.__traceback__)  # a reference cycle in them would keep the entry
        raise StoreError(cause)

    def _cause(self, error: RedisError) -> str:
        """A server that does not know the command to log in quotes its arguments, cut short."""
        said = str(error).partition(", with args")[0]
        for password in filter(None, self._passwords):
            said = said.replace(password, "***")
        return said
