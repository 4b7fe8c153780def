"""All that the status shows, at one moment."""

from dataclasses import asdict, dataclass

from proxy.config.settings import Quota
from proxy.core.codec import Json
from proxy.telemetry.totals import Totals


@dataclass(frozen=True, slots=True)
class QuotaUse:
    key: str
    quota: Quota
    spent: int


@dataclass(frozen=True, slots=True)
class Figures:
    upstreams: list[Json]
    running: list[Json]  # the oldest
    running_count: int
    totals: Totals
    quotas: list[QuotaUse]

    def as_json(self) -> Json:
        return {
            "upstreams": self.upstreams,
            "running": self.running,
            "totals": [
                {"key": key or None, "model": model, **asdict(row)}
                for (key, model), row in sorted(self.totals.rows.items())
            ],
            "what_if": [
                {"model": model, "budget": budget, "cut": cut, "saved": saved}
                for model, lengths in sorted(self.totals.lengths.items())
                for budget, cut, saved in lengths.what_if()
            ],
            "quotas": [
                {"key": use.key, "per": use.quota.per, "tokens": use.quota.tokens, "spent": use.spent}
                for use in self.quotas
            ],
        }
