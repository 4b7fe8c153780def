"""A row of a file, in any format, and what is wrong with one."""

import ast
import contextlib
from decimal import Decimal
from typing import Any, NamedTuple

from proxy.core.codec import Json, dumps, loads


class Row(NamedTuple):
    line: int  # on which it starts
    values: Json  # by column, as the file spells them


class BadLine(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def is_filled(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value.strip())
    # NaN, which differs from itself, is how pandas writes an empty cell.
    return value is not None and value == value and value not in ([], {})


def as_text(value: Any) -> str:
    """A cell as a person would type it: 7 for 7.0, and 0.0000001 for 1e-07."""
    if isinstance(value, float):
        return f"{Decimal(repr(value)).normalize():f}"
    return str(value).strip()


def structure_in(value: Any) -> Any:
    """The list or object that a cell holds as text, in JSON or as Python prints it. Otherwise the value."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError):
            return loads(value)
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return loads(dumps(ast.literal_eval(value.strip())))
    return value
