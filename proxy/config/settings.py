"""Every setting. config/thinkgate.yaml explains each."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import SplitResult, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    Field,
    FilePath,
    PositiveInt,
    PrivateAttr,
    SecretStr,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from proxy.config import cgroup, memory
from proxy.config.memory import MIB
from proxy.core.errors import ApiError
from proxy.dialects.hindrances import OUTLIVING_HEADERS
from proxy.dialects.known import DIALECTS, by_name
from proxy.reasoning.planning.budget import SUFFIX, BudgetPolicy
from proxy.reasoning.planning.options import AnyCase, BudgetOptions, BudgetWord, Seconds, Tokens

ENV_PREFIX = "THINKGATE_"

_HEADERS_WITH_A_MEANING = re.compile(
    r"host|connection|transfer-encoding|content-.*|accept.*|authorization|(x-)?api-key", re.IGNORECASE
)


def _split(url: str) -> SplitResult | None:
    """None for a malformed URL. The library's own message could quote a password."""
    try:
        parts = urlsplit(url)
        return parts if parts.port != 0 else None
    except ValueError:
        return None


def _http_url(url: str) -> str:
    parts = _split(url)
    if not parts or parts.scheme not in ("http", "https") or not parts.hostname or " " in url:
        raise ValueError("should be a URL such as http://127.0.0.1:8000")
    if "@" in parts.netloc or parts.fragment or not re.fullmatch(r"(api-version=[\w.-]+)?", parts.query):
        raise ValueError(
            "should have no credentials, fragment or query but api-version; a key has its own setting"
        )
    return url.rstrip("/")


def _store_url(url: str) -> str:
    if url.lower() == "none":
        return "none"
    if not re.fullmatch(r"sqlite:///.+|rediss?://.+", url):
        raise ValueError("should be none, sqlite:///relative.db, sqlite:////absolute.db or redis://host")
    if url.startswith("redis"):
        parts = _split(url)
        # With a raw / ? or # in it, the start of a password would be taken for the host, and be logged.
        stray_at = parts and "@" in parts.path + parts.fragment + re.sub(
            r"(password|username)=[^&]*", "", parts.query
        )
        if not parts or stray_at or not re.fullmatch(r"/?\d*/?", parts.path) or parts.fragment:
            raise ValueError(
                "should be like redis://:PASSWORD@host:6379/0, with the password percent-encoded"
            )
    return url


def _default_store() -> str:
    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return f"sqlite:///{Path(state, 'thinkgate', 'responses.db')}"


def _dialect_name(name: str) -> str:
    if dialect := by_name(name):
        return dialect.name
    if name != "auto":
        raise ValueError(f"should be auto or one of {', '.join(DIALECTS)}")
    return name


def _header_safe(key: SecretStr) -> SecretStr:
    # A key read from a file or a Secret often ends in a newline.
    text = key.get_secret_value().strip()
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("should be printable ASCII, not empty and with no spaces")
    return SecretStr(text)


def _keys_in(path: Path) -> list[SecretStr]:
    try:
        lines = path.read_text("utf-8-sig", errors="replace").splitlines()
        keys = [_header_safe(SecretStr(line)) for line in lines if line.strip()]
    except OSError as error:
        raise ValueError(f"key_file {path} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"each line of key_file {path} {error}") from None
    if not keys:
        raise ValueError(f"key_file {path} has no key in it")
    return keys


def _free_header(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise ValueError("should be the name of a header, such as X-Session-Id")
    if _HEADERS_WITH_A_MEANING.fullmatch(name) or name.lower() in map(str.lower, OUTLIVING_HEADERS):
        raise ValueError(f"{name} means something else to a backend; use another, such as X-Session-Id")
    return name


def _comma_separated(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def _with_unit_b(size: Any) -> Any:
    """Kubernetes writes 256Mi for 256MiB."""
    return f"{size}B" if isinstance(size, str) and size.endswith("i") else size


def matches_model(patterns: Sequence[str], model: str) -> bool:
    """Patterns are names or globs. To Ollama, NAME and NAME:latest are one model."""
    bare = model.removesuffix(":latest")
    for pattern in patterns:
        if (
            pattern in ("*", model, bare, f"{bare}:latest")
            or fnmatchcase(model, pattern)
            or fnmatchcase(bare, pattern)
        ):
            return True
    return False


HttpUrl = Annotated[str, AfterValidator(_http_url)]
Key = Annotated[SecretStr, AfterValidator(_header_safe)]
SecondsOrZero = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Names = Annotated[list[str], NoDecode, BeforeValidator(_comma_separated)]


class Busy(BaseModel):
    model_config = BudgetOptions.model_config

    above: Annotated[Tokens, Field(gt=0)]
    budget: BudgetWord


class Quota(BaseModel):
    model_config = BudgetOptions.model_config

    tokens: Annotated[int, Field(ge=0)]
    per: Annotated[Literal["hour", "day", "month"], AnyCase]
    then: BudgetWord = "off"


class UpstreamOptions(BudgetOptions):
    """What can be set for all upstreams at once, and again for each."""

    dialect: Annotated[str, AnyCase, AfterValidator(_dialect_name)] = "auto"
    ca_file: FilePath | None = None
    tokenizer: str | None = None
    budget_field: Annotated[str, Field(pattern=r"^\w+(\.\w+)*$")] | None = None
    history_field: Annotated[str, Field(pattern=r"^\w+$")] | None = None
    responses: Annotated[Literal["auto", "translate", "relay"], AnyCase] = "auto"
    messages: Annotated[Literal["auto", "translate", "relay"], AnyCase] = "auto"
    context_window: PositiveInt | None = None
    busy: Busy | None = None
    affinity_header: Annotated[str, AfterValidator(_free_header)] | None = None


class _WithKey(BudgetOptions):
    key: Key | None = None
    key_env: str | None = None

    @model_validator(mode="after")
    def _read_key_from_environment(self) -> Self:
        if self.key_env:
            if not os.environ.get(self.key_env):
                raise ValueError(f"key_env names {self.key_env}, which is not set")
            self.key = _header_safe(SecretStr(os.environ[self.key_env]))
        return self


class KeySettings(_WithKey):
    """A client's key that has a name."""

    models: Annotated[Names, Field(min_length=1)] | None = None
    key_file: Path | None = None
    max_concurrent: Annotated[Tokens, Field(gt=0)] | None = None
    reasoning_quota: Quota | None = None
    _keys: list[SecretStr] = PrivateAttr([])

    @property
    def secrets(self) -> list[str]:
        """A `key_file` has several while one replaces another."""
        return [key.get_secret_value() for key in self._keys]

    @property
    def secret(self) -> str:
        return self.secrets[0]

    def may_use(self, name: str) -> bool:
        """`name` is a model or an alias, with no suffix."""
        return self.models is None or matches_model(self.models, name)

    @model_validator(mode="after")
    def _has_a_key(self) -> Self:
        if self.key_file and self.key:
            raise ValueError("has a `key_file`, so it takes no `key` or `key_env`")
        if self.key_file:
            self._keys = _keys_in(self.key_file)
        elif self.key:
            self._keys = [self.key]
        else:
            raise ValueError(
                "needs `key`, `key_file`, or `key_env` with the name of a variable that holds it"
            )
        return self


class AliasSettings(BudgetOptions):
    model: Annotated[str, Field(min_length=1)]


class UpstreamSettings(UpstreamOptions, _WithKey):
    url: HttpUrl
    name: str | None = None
    models: Annotated[Names, Field(min_length=1)] = Field(["*"])

    def serves(self, model: str) -> bool:
        return matches_model(self.models, model)

    def takes_all_of(self, pattern: str) -> bool:
        """Whether this upstream serves every model that `pattern` matches."""
        if not re.search(r"[*?[]", pattern):
            return self.serves(pattern)
        return any(
            own == pattern or (not re.search(r"[?[]", own) and fnmatchcase(pattern, own))
            for own in self.models
        )


@dataclass(frozen=True, slots=True)
class _Stack:
    """One way in which the layers of budget options can lie on one another."""

    upstream: UpstreamOptions
    key_name: str
    key: KeySettings | None
    alias_name: str
    alias: AliasSettings | None

    @property
    def can_meet(self) -> bool:
        if not self.alias:
            return True
        is_served = not isinstance(self.upstream, UpstreamSettings) or self.upstream.serves(self.alias.model)
        return is_served and (not self.key or self.key.may_use(self.alias_name))

    @property
    def where(self) -> str:
        names = (("keys", self.key_name), ("aliases", self.alias_name))
        layers = " with ".join(f"{kind}.{name}" for kind, name in names if name)
        return layers and f", as they are for {layers}"

    def policy(self) -> BudgetPolicy:
        return BudgetPolicy.of(self.upstream, *filter(None, (self.key, self.alias)))


def _check_budget(policy: BudgetPolicy, value: int | str, name: str) -> None:
    try:
        policy.choosing(str(value), name)
    except ApiError as error:
        raise ValueError(error.message) from None


class Settings(BaseSettings, UpstreamOptions):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, extra="forbid", defer_build=True, hide_input_in_errors=True
    )

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8400
    workers: Annotated[int, Field(ge=1, le=256)] = 1
    api_key: Annotated[list[Key], NoDecode, BeforeValidator(_comma_separated)] = []
    keys: dict[str, KeySettings] = {}
    metrics_key: Key | None = None
    aliases: dict[str, AliasSettings] = {}
    list_efforts: bool = False
    watch_config: bool = False
    cors_origins: Names = []

    demo: bool = False
    upstream: HttpUrl | None = None
    upstream_key: Key | None = None
    upstreams: list[UpstreamSettings] = []
    relay_routes: Names = ["/v1/*", "/tokenize", "/detokenize"]
    terminal_event: bool = False
    websocket: bool = True
    base_instructions: str | None = None

    heartbeat: Seconds = 15
    idle_timeout: Seconds = 600
    connect_timeout: Seconds = 10
    restart_grace: SecondsOrZero = 1
    header_timeout: Seconds = 60
    client_timeout: Seconds = 600
    drain_timeout: SecondsOrZero = 120

    max_memory: Annotated[ByteSize, BeforeValidator(_with_unit_b)] | None = None
    # These three follow from `max_memory`, unless they are set.
    max_body_bytes: PositiveInt = memory.SETTINGS["max_body_bytes"].default
    max_held_bytes: PositiveInt = memory.SETTINGS["max_held_bytes"].default
    max_requests: PositiveInt = memory.SETTINGS["max_requests"].default
    max_event_bytes: PositiveInt = 16 * MIB
    max_nesting: Annotated[int, Field(ge=1, le=900)] = 200
    batch_concurrency: PositiveInt = 16

    store: Annotated[str, AfterValidator(_store_url)] = Field(default_factory=_default_store, repr=False)
    store_max_days: Seconds = 30
    store_max_bytes: PositiveInt = 1024 * MIB

    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    log_format: Annotated[Literal["auto", "json", "console"], AnyCase] = "auto"

    @model_validator(mode="after")
    def _has_one_source_of_replies(self) -> Self:
        sources = [name for name in ("upstream", "upstreams", "demo") if getattr(self, name)]
        if not sources:
            raise ValueError("there is no backend: give --upstream URL, or --demo, or upstreams in --config")
        if len(sources) > 1:
            raise ValueError(f"{' and '.join(sources)} cannot be used together")
        if self.upstream_key and self.upstreams:
            raise ValueError("upstream_key goes with upstream; give each of upstreams its own key")
        return self

    @model_validator(mode="after")
    def _each_key_is_one_clients(self) -> Self:
        owners = {key.get_secret_value(): "api_key" for key in self.api_key}
        named = [(f"keys.{name}", secret) for name, entry in self.keys.items() for secret in entry.secrets]
        if self.metrics_key:
            named.append(("metrics_key", self.metrics_key.get_secret_value()))
        for owner, secret in named:
            if (other := owners.setdefault(secret, owner)) != owner:
                raise ValueError(f"{owner} is the same key as {other}; each needs its own")
        return self

    @model_validator(mode="after")
    def _each_alias_leads_somewhere(self) -> Self:
        for name, alias in self.aliases.items():
            if SUFFIX in name + alias.model:
                raise ValueError(
                    f"aliases.{name}: an alias takes no {SUFFIX} suffix; give it a default_budget"
                )
            if (
                alias.model != name
                and alias.model in self.aliases
                and self.aliases[alias.model].model != alias.model
            ):
                raise ValueError(f"aliases.{name}: `{alias.model}` is another alias; name the model itself")
            if self.upstreams and not any(upstream.serves(alias.model) for upstream in self.upstreams):
                raise ValueError(f"aliases.{name}: no upstream serves `{alias.model}`")
        return self

    @model_validator(mode="after")
    def _each_word_is_a_budget(self) -> Self:
        """A word may name an effort from another layer's table, so each way of stacking them is tried."""
        bases: Sequence[UpstreamOptions] = self.all_upstreams() or [self]
        words = [options.default_budget for options in (*bases, *self.keys.values(), *self.aliases.values())]
        words += [base.busy.budget for base in bases if base.busy]
        words += [key.reasoning_quota.then for key in self.keys.values() if key.reasoning_quota]
        for stack in self._stacks() if any(isinstance(word, str) for word in words) else ():
            policy = stack.policy()
            (policy.observed or policy).default  # noqa: B018
            if busy := stack.upstream.busy:
                _check_budget(policy, busy.budget, "busy.budget")
            if quota := stack.key and stack.key.reasoning_quota:
                _check_budget(policy, quota.then, f"keys.{stack.key_name}.reasoning_quota.then")
        return self

    @model_validator(mode="after")
    def _observing_is_not_strict(self) -> Self:
        layers = self.layers
        if any(each.observe for each in layers) and any(each.strict_budget for each in layers):
            for stack in self._stacks():
                if stack.can_meet and (policy := stack.policy()).observe and policy.strict_budget:
                    raise ValueError(
                        f"observe and strict_budget cannot both be on{stack.where}: "
                        "one applies no budget, and the other lets no reply past it"
                    )
        return self

    def _stacks(self) -> Iterator["_Stack"]:
        bases: Sequence[UpstreamOptions] = self.all_upstreams() or [self]
        keys, aliases = [("", None), *self.keys.items()], [("", None), *self.aliases.items()]
        return (_Stack(base, *key, *alias) for base, key, alias in product(bases, keys, aliases))

    @model_validator(mode="after")
    def _has_memory_to_run_in(self) -> Self:
        if self.max_memory is not None and self.max_memory < (least := memory.least_memory(self.workers)):
            raise ValueError(f"max_memory should be at least {least // MIB}MiB with workers: {self.workers}")
        return self.fit_to_memory()

    def fit_to_memory(self) -> Self:
        """Set the limits that follow from `max_memory`, without marking them as set by hand."""
        self.__dict__.update(self.memory_limits().settings)
        return self

    @property
    def total_memory(self) -> int | None:
        return self.max_memory or cgroup.memory_limit()

    def memory_limits(self) -> memory.MemoryLimits:
        by_hand = {name: getattr(self, name) for name in memory.SETTINGS if name in self.model_fields_set}
        return memory.limits_within(self.total_memory, self.workers, by_hand)

    @property
    def layers(self) -> list[BudgetOptions]:
        """Every place where budget options can be set."""
        return [self, *self.upstreams, *self.keys.values(), *self.aliases.values()]

    @property
    def has_keys(self) -> bool:
        return bool(self.api_key or self.keys)

    def all_upstreams(self) -> list[UpstreamSettings]:
        """Each upstream, with the top-level options that it does not set itself."""
        single = [UpstreamSettings(url=self.upstream, key=self.upstream_key)] if self.upstream else []
        shared = {name: getattr(self, name) for name in UpstreamOptions.model_fields}
        return [
            entry.model_copy(update={k: v for k, v in shared.items() if k not in entry.model_fields_set})
            for entry in single or self.upstreams
        ]
