"""Merging flags over the environment over the file, with errors that say where a value came from."""

import difflib
import io
import os
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource, SettingsError

from proxy.config.settings import ENV_PREFIX, Settings
from proxy.core.errors import StartupError

CONFIG_VARIABLE = f"{ENV_PREFIX}CONFIG"

_BACKEND_KEYS = {"upstream", "upstreams", "demo"}
# Kubernetes sets these for every Service whose name starts with "thinkgate".
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT\w*|PORT|PORT_\d+_\w+)")


class _UniqueKeyLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load_settings(flags: Mapping[str, Any], config: Path | None = None) -> Settings:
    return merge_settings(flags, config, parse_file(config, read_file(config)) if config else None)


def merge_settings(flags: Mapping[str, Any], config: Path | None, in_file: dict[str, Any] | None) -> Settings:
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    layers: tuple[tuple[Mapping[str, Any], Callable[[str], str]], ...] = (
        (in_file or {}, lambda key: f"{config}: {key}"),
        (_read_environment(), lambda key: f"{ENV_PREFIX}{key.upper()}"),
        (flags, lambda key: f"--{key.replace('_', '-')}"),
    )
    for layer, spell in layers:
        if any(layer.get(key) for key in _BACKEND_KEYS):
            values |= {"upstream": None, "upstreams": [], "demo": False}
        values |= layer
        origins |= {key: spell(key) for key in layer}
    try:
        settings = Settings(**values)
    except ValidationError as error:
        raise StartupError(_explain(error, origins)) from None
    _check_variable_names(settings)
    return settings


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StartupError(f"{path}: {error.strerror}") from None


def parse_file(path: Path, content: bytes) -> dict[str, Any] | None:
    """None for a file that is blank, or has only comments."""
    stream = io.BytesIO(content)  # Given bytes, YAML's errors would quote a line, which may have a key.
    stream.name = str(path)
    try:
        values = yaml.load(stream, _UniqueKeyLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise StartupError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict | None):
        raise StartupError(f"{path} should hold `key: value` lines")
    for key in values or ():
        if key not in Settings.model_fields:
            raise StartupError(f"{path}: {_unknown(str(key), Settings.model_fields)}")
    return values


def _read_environment() -> dict[str, Any]:
    try:
        return EnvSettingsSource(Settings)()
    except SettingsError as error:
        name = str(error).split('"')[1]
        raise StartupError(f"{ENV_PREFIX}{name.upper()} should be JSON") from None


def _check_variable_names(settings: Settings) -> None:
    """A misspelt THINKGATE_API_KEY would leave the proxy open, so it stops start-up."""
    known = [f"{ENV_PREFIX}{name.upper()}" for name in Settings.model_fields]
    known += [
        CONFIG_VARIABLE,
        *(entry.key_env.upper() for entry in (*settings.upstreams, *settings.keys.values()) if entry.key_env),
    ]
    for name in map(str.upper, os.environ):
        if name.startswith(ENV_PREFIX) and name not in known and not _SERVICE_LINK.fullmatch(name):
            raise StartupError(_unknown(name, known))


def _name_in(text: str) -> str:
    """A line that lacks its colon or its space would be quoted with its value, which may be a secret."""
    return re.sub(r"^(\w*key|store)[:= ].*|=.*", r"\1", text)


def _unknown(name: str, known: Iterable[str]) -> str:
    name = _name_in(name)
    near = difflib.get_close_matches(name, list(known), 1)
    return f"`{name}` is not a setting" + (f"; did you mean `{near[0]}`?" if near else "")


def _explain(error: ValidationError, origins: Mapping[str, str]) -> str:
    # A misspelt key is reported as both unknown and missing. The first is the more useful.
    problem = min(error.errors(include_input=False), key=lambda each: each["type"] != "extra_forbidden")
    reason = "not a setting" if problem["type"] == "extra_forbidden" else problem["msg"]
    if problem["type"] in ("model_type", "dict_type"):
        reason = "should hold `name: value` lines"
    reason = reason.removeprefix("Value error, ")
    if not problem["loc"]:
        return reason
    key, *steps = problem["loc"]
    steps = [step if isinstance(step, int) else _name_in(step) for step in steps]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return f"{origins.get(str(key), key)}{path}: {reason}"
