"""JSON by orjson, with the standard library for what real peers send and orjson refuses."""

import json
from collections.abc import Callable
from typing import Any

import orjson

from proxy.core.errors import bad_request

Json = dict[str, Any]

# This maps each digit to 0, and what can precede a number to a comma. One search then finds a long integer.
_SHAPE_OF_NUMBERS = bytes.maketrans(b"123456789:[", b"000000000,,")
_MANY_DIGITS = b"0" * 19
_LONG_INTEGER = b"," + _MANY_DIGITS


class _NonFinite(float):
    """NaN or an infinity. orjson writes a plain one as null, but refuses a subclass."""


def loads(data: bytes | str) -> Any:
    """Parse JSON, half an emoji, -Infinity and integers of any size included. Raises ValueError."""
    if not may_have_a_long_integer(data):
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    return _loads_leniently(data)


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()


def dumps_for_backend(value: Any) -> bytes:
    """Like `dumps`, but half an emoji becomes U+FFFD, since backends refuse it."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        text = json.dumps(value, ensure_ascii=False)
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def object_in(data: bytes | str) -> Json | None:
    """`data` as a JSON object, or None if it is anything else."""
    try:
        value = loads(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def read_request(
    raw: bytes, *, check_integers: bool = True, before_lenient: Callable[[], None] = lambda: None
) -> tuple[Json, bytes]:
    """A client's body, parsed, and its bytes, encoded again if a backend could not parse the original.

    A caller that has already ruled out long integers can turn `check_integers` off.
    `before_lenient` is called before the standard library is used, which takes far more memory.
    """
    try:
        try:
            body = orjson.loads(raw)
        except orjson.JSONDecodeError:
            before_lenient()
            raw = dumps_for_backend(_loads_leniently(raw))
            body = loads(raw)
        else:
            if check_integers and may_have_a_long_integer(raw):
                before_lenient()
                body = _loads_leniently(raw)
    except (ValueError, RecursionError) as error:
        raise bad_request(f"The request body is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise bad_request("The request body must be a JSON object.")
    return body, raw


def may_have_a_long_integer(data: bytes | str) -> bool:
    """orjson turns an integer of more than 64 bits into a float, and says nothing."""
    raw = data.encode(errors="replace") if isinstance(data, str) else data
    if _MANY_DIGITS not in raw.translate(_SHAPE_OF_NUMBERS):  # far quicker than deleting the spaces
        return False
    return _LONG_INTEGER in raw.translate(_SHAPE_OF_NUMBERS, b" \t\r\n-")


def _loads_leniently(data: bytes | str) -> Any:
    try:
        return json.loads(data, parse_constant=_NonFinite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
