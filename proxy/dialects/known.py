"""Every dialect that thinkgate knows, and how one is recognised."""

import re
from fnmatch import fnmatchcase
from typing import Any

from proxy.dialects.dialect import Dialect
from proxy.dialects.engines import ENGINES
from proxy.dialects.hosted import HOSTED

GENERIC = Dialect(
    "generic",
    budget_fields=("thinking_token_budget",),
    keeps_clients_spelling=True,
    own_cap_field="n_predict",
    may_be_strict=True,
)

_ALL = (*ENGINES, *HOSTED, GENERIC)

DIALECTS = {dialect.name: dialect for dialect in _ALL}


def by_name(name: str) -> Dialect | None:
    """Letter case and punctuation do not matter, so `LM Studio` and `llama.cpp` both work."""
    return next((dialect for dialect in _ALL if _letters(dialect.name) == _letters(name)), None)


def by_host(host: str) -> Dialect | None:
    for dialect in _ALL:
        if any(fnmatchcase(host, name) or fnmatchcase(host, f"*.{name}") for name in dialect.hosts):
            return dialect
    return None


def by_models(models: list[dict[str, Any]]) -> Dialect | None:
    for model in models:
        for dialect in _ALL:
            owns = dialect.owned_by is not None and model.get("owned_by") == dialect.owned_by
            if owns and (dialect.model_key is None or dialect.model_key in model):
                return dialect
    return None


def _letters(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())
