"""Finding JSON in a reply, and comparing it by value."""

import contextlib
import re
from typing import Any

from proxy.core.codec import loads

_FENCED = re.compile(r"^```(?:json)?\n(.*?)^```", re.DOTALL | re.MULTILINE | re.IGNORECASE)


def json_in(text: str) -> dict[str, Any] | list[Any] | None:
    """The object or list that a text is, holds in its last code block, or closes with."""
    closing = re.search(r'\{\s*".*', text, re.DOTALL)
    for candidate in (text, *_FENCED.findall(text)[-1:], closing[0].rstrip(". ") if closing else ""):
        with contextlib.suppress(ValueError):
            if isinstance(value := loads(candidate), dict | list):
                return value
    return None


def same_json(first: Any, second: Any) -> bool:
    """As `==`, except that true is not 1."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same_json(first[name], second[name]) for name in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same_json, first, second))
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)
