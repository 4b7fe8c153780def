"""Which of thinkgate's added fields a backend refuses, for each model.

One client's odd request must not change what is sent for another's. So a field that the model has ever
accepted is never remembered as refused, and nor is anything that was refused along with `stream`.
"""

import time
from collections.abc import Set
from dataclasses import dataclass, field
from typing import Self

from proxy.reasoning.planning.plan import Plan
from proxy.telemetry.logs import log

REFUSAL_LASTS_S = 600
_MOST_MODELS = 1024


@dataclass(slots=True)
class _Known:
    accepted: set[str] = field(default_factory=set)
    refused: Set[str] = frozenset()
    refused_until: float = 0.0


class Refusals:
    def __init__(self, upstream_name: str) -> None:
        self._name = upstream_name
        self._known: dict[tuple[str, str], _Known] = {}

    def of(self, path: str, model: str) -> Set[str]:
        known = self._known.get((path, model))
        return (
            known.refused
            if known and known.refused and time.monotonic() < known.refused_until
            else frozenset()
        )

    def learn(self, path: str, first: Plan, accepted: Plan) -> None:
        """Take note of a request that was planned as `first`, and that the backend took as `accepted`."""
        if not (first.added or first.guesses):
            return
        if (known := self._known.get((path, first.model))) is None:
            if len(self._known) >= _MOST_MODELS:
                del self._known[next(iter(self._known))]
            known = self._known[path, first.model] = _Known()
        known.accepted.update(accepted.added, (guess.name for guess in accepted.guesses))
        blamed = accepted.refused - first.refused
        if "stream" not in blamed and (lasting := blamed - known.accepted):
            known.refused = self.of(path, first.model) | lasting
            known.refused_until = time.monotonic() + REFUSAL_LASTS_S
            log.warning("the backend refuses these fields", upstream=self._name, fields=sorted(lasting))

    def inherit(self, earlier: Self) -> None:
        self._known = dict(earlier._known)

    def forget(self) -> None:
        self._known.clear()
