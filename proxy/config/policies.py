"""Who a client is, which model it means, and which budget options apply to it."""

import hmac
from collections.abc import Iterable
from dataclasses import dataclass

from proxy.config.settings import AliasSettings, KeySettings, Settings
from proxy.reasoning.planning.budget import SUFFIX


@dataclass(frozen=True, slots=True, eq=False)
class ClientKey:
    secret: str
    name: str | None = None  # None for one of `api_key`
    options: KeySettings | None = None

    @property
    def is_restricted(self) -> bool:
        return self.options is not None and self.options.models is not None

    def may_use(self, name: str) -> bool:
        """`name` is a model or an alias, with no suffix."""
        return self.options is None or self.options.may_use(name)


class KeyRing:
    def __init__(self, settings: Settings) -> None:
        self._keys = [ClientKey(key.get_secret_value()) for key in settings.api_key]
        self._keys += [
            ClientKey(secret, name, entry)
            for name, entry in settings.keys.items()
            for secret in entry.secrets
        ]
        self._metrics_key = (
            [ClientKey(settings.metrics_key.get_secret_value())] if settings.metrics_key else []
        )

    def find(self, presented: Iterable[str]) -> ClientKey | None:
        return _match(self._keys, presented)

    def opens_metrics(self, presented: Iterable[str]) -> bool:
        if not self._metrics_key:
            return not self._keys or self.find(presented) is not None
        return (
            _match([key for key in self._keys if key.name is None] + self._metrics_key, presented) is not None
        )


def _match(keys: list[ClientKey], presented: Iterable[str]) -> ClientKey | None:
    """Every key is compared, each in constant time, so that the time gives nothing away."""
    given = [text.encode(errors="replace") for text in presented]
    found = [key for text in given for key in keys if hmac.compare_digest(text, key.secret.encode())]
    return found[0] if found else None


@dataclass(frozen=True, slots=True)
class ModelName:
    """A name as a client sends it, such as `quick@think-low`, taken apart."""

    bare: str  # with no suffix
    real: str  # what the backend calls the model
    suffix: str | None
    alias: AliasSettings | None

    @classmethod
    def read(cls, sent: str, settings: Settings, key: ClientKey | None = None) -> "ModelName":
        bare, has_suffix, suffix = sent.rpartition(SUFFIX)
        bare = bare if has_suffix else sent
        alias = settings.aliases.get(bare)
        if not alias and key and key.is_restricted:
            # Its list takes NAME and NAME:latest for one model, so both must lead to the alias's limits.
            twin = bare.removesuffix(":latest") if bare.endswith(":latest") else f"{bare}:latest"
            alias = settings.aliases.get(twin) if key.may_use(twin) else None
        return cls(bare, alias.model if alias else bare, suffix if has_suffix else None, alias)
