"""From a request's bytes to its JSON, within the limits, and without stalling the worker's other streams."""

import asyncio

from proxy.config.settings import Settings
from proxy.core.codec import Json, read_request
from proxy.core.errors import bad_request
from proxy.core.values import MOST_VALUES, ValueCounter, depth_and_values, weight
from proxy.server.holding import Holding

SLICE_BYTES = 1024 * 1024


async def parse_request(raw: bytes, settings: Settings, holding: Holding) -> tuple[Json, bytes]:
    """The body, and bytes that say the same. `holding` already counts the size of `raw`."""
    # Each value takes two bytes at the least, so a shorter body cannot have too many.
    if is_long := len(raw) >= 2 * MOST_VALUES:
        await _count_values(raw)
    body, plain = read_request(raw)
    depth, values = depth_and_values(body, settings.max_nesting)
    if depth > settings.max_nesting:
        raise bad_request(f"The request body is nested more than {settings.max_nesting} levels deep.")
    holding.add(weight(raw, values) - len(raw))
    if is_long:
        await asyncio.sleep(0)  # the other streams get a turn before it is encoded again
    return body, plain


async def _count_values(raw: bytes) -> None:
    counter = ValueCounter()
    for start in range(0, len(raw), SLICE_BYTES):
        counter.feed(raw[start : start + SLICE_BYTES])
        if counter.values > MOST_VALUES:
            raise bad_request(f"The request body has more than {MOST_VALUES} JSON values.")
        await asyncio.sleep(0)
