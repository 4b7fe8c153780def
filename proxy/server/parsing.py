"""From a request's bytes to its JSON, within the limits, and without stalling the worker's other streams."""

import asyncio

from proxy.config.settings import Settings
from proxy.core.codec import Json, may_have_a_long_integer, read_request
from proxy.core.errors import bad_request
from proxy.core.values import (
    MOST_VALUES,
    ValueCounter,
    depth_and_values,
    has_wide_text,
    memory_cost,
    most_values_in,
    peak_cost,
)
from proxy.server.memory import Charges

SLICE_BYTES = 1024 * 1024

_SHORT_BYTES = 4 * 1024
_LONG_BYTES = 64 * 1024  # a shorter body takes little memory, whatever is in it
_FEW_VALUES = _LONG_BYTES // 2  # as many as a shorter body can hold
_UNSLICED_BYTES = 2 * MOST_VALUES  # each value takes two bytes, so a shorter body cannot have too many
_LENIENT_FACTOR = 4  # the standard library's parser and encoder copy the text many more times
_OVERLAP_BYTES = 32  # so that a number or an escape at the end of a slice is seen whole


async def parse_request(raw: bytes, settings: Settings, charges: Charges) -> tuple[Json, bytes]:
    """The parsed body, and its bytes as a backend can read them. `charges` already counts `raw`."""
    if len(raw) < _LONG_BYTES:
        body, plain = read_request(raw)
        _charge_parsed(body, raw, has_wide_text(raw), settings, charges)
    elif len(raw) < _UNSLICED_BYTES and (not charges.is_bounded or most_values_in(raw) <= _FEW_VALUES):
        # Counting values takes longer than parsing them, and these are sure to fit, so it is done afterwards.
        is_wide = has_wide_text(raw)
        body, plain = _read_long(raw, peak_cost(len(raw), 0, is_wide), charges, check_integers=True)
        values = _charge_parsed(body, raw, is_wide, settings, charges)
        charges.expect(peak_cost(0, values, is_wide))
    else:
        values, is_wide, has_long_integer = await _scan_in_slices(raw)
        peak = peak_cost(len(raw), values, is_wide)
        body, plain = _read_long(raw, peak, charges, check_integers=has_long_integer)
        await asyncio.sleep(0)  # the other streams get a turn between the steps that cannot be sliced
        _charge_parsed(body, raw, is_wide, settings, charges)
        await asyncio.sleep(0)  # and another before it is encoded again
    return body, plain


def _read_long(raw: bytes, peak: int, charges: Charges, *, check_integers: bool) -> tuple[Json, bytes]:
    charges.expect(peak)
    return read_request(
        raw, check_integers=check_integers, before_lenient=lambda: charges.expect(peak * _LENIENT_FACTOR)
    )


def _charge_parsed(body: Json, raw: bytes, is_wide: bool, settings: Settings, charges: Charges) -> int:
    """Returns its count of values. Raises a 400 if it nests too deeply."""
    deepest = settings.max_nesting
    # A body with so few values cannot nest too deeply, and their exact number hardly matters.
    if len(raw) > _SHORT_BYTES or (values := most_values_in(raw)) > deepest:
        depth, values = depth_and_values(body, deepest)
        if depth > deepest:
            raise bad_request(f"The request body is nested more than {deepest} levels deep.")
    charges.request(memory_cost(raw, values, is_wide) - len(raw))
    return values


async def _scan_in_slices(raw: bytes) -> tuple[int, bool, bool]:
    """Its count of values, whether it has wide text, and whether it may have a long integer."""
    counter, is_wide, has_long_integer = ValueCounter(), False, False
    for start in range(0, len(raw), SLICE_BYTES):
        counter.feed(raw[start : start + SLICE_BYTES])
        if counter.values > MOST_VALUES:
            raise bad_request(f"The request body has more than {MOST_VALUES} JSON values.")
        # The comma stands for whatever came before, in case a number opens the slice.
        piece = b"," + raw[start : start + SLICE_BYTES + _OVERLAP_BYTES]
        is_wide = is_wide or has_wide_text(piece)
        has_long_integer = has_long_integer or may_have_a_long_integer(piece)
        await asyncio.sleep(0)
    return counter.values, is_wide, has_long_integer
