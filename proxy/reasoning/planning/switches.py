"""The fields that switch a model's thinking on or off. Each family and server has its own."""

import re
from typing import Any

from proxy.core.codec import Json
from proxy.core.fields import get, put
from proxy.dialects.dialect import Dialect

# Each with the value that means off.
_SWITCHES: dict[str, Any] = {
    "chat_template_kwargs.enable_thinking": False,
    "chat_template_kwargs.thinking": False,
    "enable_thinking": False,
    "reasoning.enabled": False,
    "reasoning.effort": "none",
    "reasoning_effort": "none",
    "thinking.type": "disabled",
}
_ONE_WORD = re.compile(r"[a-z_]{1,16}")


def switches_in(body: Json) -> tuple[tuple[str, bool | str], ...]:
    """The switches that a request sets. A value that could be a client's own text is left out."""
    given = ((path, get(body, path)) for path in _SWITCHES)
    return tuple(
        (path, value)
        for path, value in given
        if type(value) is bool or (type(value) is str and _ONE_WORD.fullmatch(value))
    )


def is_thinking_off(body: Json) -> bool:
    return any(value == _SWITCHES[path] for path, value in switches_in(body))


def switch_thinking_off(body: Json, dialect: Dialect) -> None:
    """Switch it off under every name that the request or the dialect uses."""
    for path in (*(path for path, _ in switches_in(body)), dialect.thinking_switch):
        put(body, path, _SWITCHES[path])
