"""Measuring a JSON body, so that a small one cannot cost much memory. Each value is an object in Python."""

from typing import Any

MOST_VALUES = 1_000_000

_BYTES_PER_VALUE = 128  # a typical value; an object with a key of its own takes twice this
_WIDE_TEXT_FACTOR = 3  # one emoji makes Python keep a whole string at four bytes a character
# At its peak a body exists four times: the parser's copy, the values, their translation, and encoded again.
_PEAK_FACTOR, _PEAK_FACTOR_IF_WIDE = 4, 7
_PEAK_BYTES_PER_VALUE = 320
_COUNTED_AT_ONCE_BYTES = 64 * 1024  # splitting at quotes can take forty times the size of the text
_OPENS_NO_VALUE = bytes(byte for byte in range(256) if byte not in b",[{")


class ValueCounter:
    """Counts the values in JSON text that comes in slices, without parsing it."""

    def __init__(self) -> None:
        self.values = 1
        self._in_string = False
        self._backslash = b""  # at the end of the last slice, so it escapes the first byte of the next
        self._last = b""  # the last byte outside a string

    def feed(self, data: bytes) -> None:
        for start in range(0, len(data), _COUNTED_AT_ONCE_BYTES):
            self._count(data[start : start + _COUNTED_AT_ONCE_BYTES])

    def _count(self, data: bytes) -> None:
        data = self._backslash + data
        if b"\\" in data:
            data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
        self._backslash = b"\\" if data.endswith(b"\\") else b""
        pieces = data.split(b'"')
        outside = pieces[self._in_string :: 2]
        self._in_string ^= len(pieces) % 2 == 0
        # Each string is left as one quote.
        bare = b'"'.join(outside).translate(None, b" \t\r\n") + (b'"' if self._in_string else b"")
        # A container has one value more than it has commas, unless it is empty.
        joined, self._last = self._last + bare, bare[-1:] or self._last
        self.values += sum(map(bare.count, (b",", b"[", b"{"))) - joined.count(b"[]") - joined.count(b"{}")


def most_values_in(raw: bytes) -> int:
    """A quick upper bound on the values in JSON text. It also counts the commas and brackets in strings."""
    return 1 + len(raw.translate(None, _OPENS_NO_VALUE))


def depth_and_values(body: Any, deepest: int) -> tuple[int, int]:
    """How deep a parsed body nests, and how many values it has. It looks no further than `deepest` + 1."""
    level, depth, values = [body], 0, 1
    while level and depth <= deepest:
        parents, level, depth = level, [], depth + 1
        for parent in parents:
            values += len(parent)
            for child in parent.values() if type(parent) is dict else parent:
                if type(child) is dict or type(child) is list:
                    level.append(child)
    return depth, values


def has_wide_text(raw: bytes) -> bool:
    return not raw.isascii() or raw.rfind(b"\\u") >= 0  # twice as quick as `in`, which looks for each `u`


def memory_cost(raw: bytes, values: int, is_wide: bool | None = None) -> int:
    """What a parsed body counts for against `max_held_bytes`: its size, and more where it takes more."""
    is_wide = has_wide_text(raw) if is_wide is None else is_wide
    return len(raw) * (_WIDE_TEXT_FACTOR if is_wide else 1) + values * _BYTES_PER_VALUE


def peak_cost(size: int, values: int, is_wide: bool) -> int:
    """The most memory that parsing JSON text of this size, or translating and sending it, can add."""
    return size * (_PEAK_FACTOR_IF_WIDE if is_wide else _PEAK_FACTOR) + values * _PEAK_BYTES_PER_VALUE
