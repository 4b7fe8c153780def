"""JSON by orjson, with the standard library for what real peers send and orjson refuses."""

import json
from typing import Any

import orjson

from proxy.core.errors import bad_request

Json = dict[str, Any]


class _NonFinite(float):
    """NaN or an infinity. orjson writes a plain one as null, but refuses a subclass."""


def loads(data: bytes | str) -> Any:
    """Parse JSON, half an emoji and -Infinity included. Raises ValueError."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return _loads_leniently(data)


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()


def dumps_for_backend(value: Any) -> bytes:
    """With U+FFFD for each half of an emoji, which backends' parsers and tokenizers refuse."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        text = json.dumps(value, ensure_ascii=False)
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def object_in(data: bytes | str) -> Json | None:
    """The JSON object that `data` holds, if it holds one."""
    try:
        value = loads(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def read_request(raw: bytes, max_nesting: int) -> tuple[Json, bytes]:
    """A client's body, and bytes that say the same and that a backend can parse."""
    try:
        body = orjson.loads(raw)
    except orjson.JSONDecodeError:
        try:
            raw = dumps_for_backend(_loads_leniently(raw))
            body = loads(raw)
        except (ValueError, RecursionError) as error:
            raise bad_request(f"The request body is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise bad_request("The request body must be a JSON object.")
    if _nests_deeper(body, max_nesting):
        raise bad_request(f"The request body is nested more than {max_nesting} levels deep.")
    return body, raw


def _loads_leniently(data: bytes | str) -> Any:
    try:
        return json.loads(data, parse_constant=_NonFinite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _nests_deeper(body: Json, limit: int) -> bool:
    level: list[Any] = [body]
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True
