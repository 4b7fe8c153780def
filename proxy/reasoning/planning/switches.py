"""The fields that switch a model's thinking on or off. Each family and server has its own."""

import re

from proxy.core.codec import Json
from proxy.core.fields import drop, get, put
from proxy.dialects.dialect import Dialect

# Each with the values that mean off and on. No effort means just "on", since each also says how much.
_SWITCHES: dict[str, tuple[bool | str, bool | str | None]] = {
    "chat_template_kwargs.enable_thinking": (False, True),
    "chat_template_kwargs.thinking": (False, True),
    "enable_thinking": (False, True),
    "think": (False, True),
    "reasoning.enabled": (False, True),
    "reasoning.effort": ("none", None),
    "reasoning_effort": ("none", None),
    "thinking.type": ("disabled", "enabled"),
}
SWITCH_KEYS = frozenset(path.partition(".")[0] for path in _SWITCHES)
# Kimi's and DeepSeek's templates read the second where most read the first.
_SENT_TOGETHER = {"chat_template_kwargs.enable_thinking": ("chat_template_kwargs.thinking",)}
_ONE_WORD = re.compile(r"[a-z_]{1,16}")


def switches_in(body: Json) -> tuple[tuple[str, bool | str], ...]:
    """The switches that a request sets. A value that could be a client's own text is left out."""
    if SWITCH_KEYS.isdisjoint(body):
        return ()
    given = ((path, get(body, path)) for path in _SWITCHES)
    return tuple(
        (path, value)
        for path, value in given
        if type(value) is bool or (type(value) is str and _ONE_WORD.fullmatch(value))
    )


def asks_to_think(body: Json) -> bool | None:
    """None if the request switches thinking neither on nor off. Where two switches disagree, off wins."""
    if SWITCH_KEYS.isdisjoint(body):
        return None
    asked = [value != _SWITCHES[path][0] for path, value in switches_in(body) if value in _SWITCHES[path]]
    return all(asked) if asked else None


def is_thinking_off(body: Json) -> bool:
    return asks_to_think(body) is False


def switch_thinking_off(body: Json, dialect: Dialect) -> None:
    """Switch it off under every name that the request or the dialect uses."""
    paths = [*(path for path, _ in switches_in(body)), dialect.thinking_switch]
    if (overriding := dialect.overriding_switch) and body.get(overriding.partition(".")[0]) is not None:
        paths.append(overriding)
    for path in paths:
        put(body, path, _SWITCHES[path][0])


def spell_switch(body: Json, dialect: Dialect, *, on: bool) -> None:
    """Switch thinking on or off in the spelling that the backend obeys."""
    own = dialect.thinking_switch
    value = _SWITCHES[own][on]
    if value is not None and get(body, own) != value:
        for path in (own, *_SENT_TOGETHER.get(own, ())):
            put(body, path, value)
    if not on:
        switch_thinking_off(body, dialect)


def drop_foreign_switches(body: Json, dialect: Dialect) -> None:
    """Take off the spellings for which a strict backend would refuse the request."""
    if dialect.extensions is not None:
        for path, _ in switches_in(body):
            is_taken = path.partition(".")[0] in dialect.extensions
            if not is_taken and path not in (dialect.thinking_switch, "reasoning_effort"):
                drop(body, path)
