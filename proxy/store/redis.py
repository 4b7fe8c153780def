"""The shared store: Redis or Valkey. Each operation is one script, so replicas cannot interleave."""

from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from proxy.core.errors import StartupError
from proxy.store.base import FORMAT_VERSION, Entry, Limits, StoreError, check_format
from proxy.telemetry.logs import log

_TIMEOUT_S = 2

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
        local turns = {}
        while key ~= '' and exists(key) do
            turns[#turns + 1] = redis.call('HMGET', entry(key), 'previous', 'items')
            key = turns[#turns][1]
        end
        return turns""",
    "delete": "if exists(key) then remove(key) return 1 end",
    "sweep": "return sweep()",
}


class RedisStore:
    def __init__(self, url: str, limits: Limits) -> None:
        parts = urlsplit(url)
        self.location = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._limits = limits
        try:
            pool = BlockingConnectionPool.from_url(
                url,
                timeout=_TIMEOUT_S,
                socket_timeout=_TIMEOUT_S,
                socket_connect_timeout=_TIMEOUT_S,
                retry=Retry(NoBackoff(), 1),  # for a connection that a restart left stale
            )
        except ValueError as error:
            raise StartupError(f"store: {error}") from None
        self._redis = Redis.from_pool(pool)
        self._scripts = {
            name: self._redis.register_script(_PRELUDE + body) for name, body in _SCRIPTS.items()
        }

    async def open(self) -> None:
        try:
            version = await self._redis.get("thinkgate:format")
        except RedisError as error:
            log.warning("the store is down; responses are not stored until it is up", cause=str(error))
        else:
            check_format(int(version or 0), self.location)

    async def close(self) -> None:
        await self._redis.aclose()

    async def save(self, key: str, entry: Entry, now: float) -> None:
        lifetime_ms = int(self._limits.seconds * 1000) + 1
        bounds = (now, entry.size, lifetime_ms, self._limits.bytes)
        await self._run("save", now, key, *bounds, entry.previous or "", entry.items, entry.response)

    async def load(self, key: str, now: float) -> Entry | None:
        row = await self._run("load", now, key)
        return Entry(row[0].decode() or None, row[1], row[2]) if row else None

    async def chain(self, key: str, now: float) -> list[tuple[str | None, bytes]]:
        return [(previous.decode() or None, items) for previous, items in await self._run("chain", now, key)]

    async def delete(self, key: str, now: float) -> bool:
        return bool(await self._run("delete", now, key))

    async def sweep(self, now: float) -> None:
        while await self._run("sweep", now):
            pass

    async def _run(self, script: str, now: float, *arguments: str | bytes | float) -> Any:
        try:
            return await self._scripts[script](args=(now - self._limits.seconds, *arguments))
        except RedisError as error:
            raise StoreError(error) from error
