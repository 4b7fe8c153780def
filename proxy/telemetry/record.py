"""What is known about one request, for its log line and its metrics."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.core.events import Outcome
from proxy.core.fields import count_at
from proxy.reasoning.counting.usage import CACHED_TOKENS, REASONING_TOKENS
from proxy.reasoning.spend import Spend
from proxy.reasoning.watching.observer import WouldCut

if TYPE_CHECKING:
    from proxy.telemetry.spans import RequestSpan

CLIENT_LEFT = 499

_TOO_MANY_TOKENS = 2**32  # such a count is a backend's bug, and would spend a quota and spoil every total
_TOKEN_PATHS = {
    "input": "prompt_tokens",
    "output": "completion_tokens",
    "cached": CACHED_TOKENS,
    "reasoning": REASONING_TOKENS,
}


def tokens_in(usage: Json) -> dict[str, int]:
    return {
        kind: count
        for kind, path in _TOKEN_PATHS.items()
        if (count := count_at(usage, path)) is not None and count < _TOO_MANY_TOKENS
    }


@dataclass(slots=True)
class Record:
    request_id: str
    route: str
    method: str
    path: str
    started: float = field(default_factory=time.perf_counter)
    http_status: int = 0  # 0 until the reply has been sent, or has ended in another way
    key: str | None = None  # the name of a named key
    model: str | None = None  # as the backend knows it
    alias: str | None = None  # as the client sent it, if that differs
    upstream: str | None = None
    upstream_id: str | None = None
    response_id: str | None = None
    first_token_at: float | None = None
    outcome: Outcome | None = None
    batch: list[Outcome] | None = None  # of each conversation that has ended, where `outcome` is their sum
    error: ApiError | None = None
    span: "RequestSpan | None" = None
    dropped_tools: list[str] | None = None
    is_unenforced: bool = False  # it had a budget, and was relayed all the same
    asks_to_generate: bool = False
    spends: list[Spend] = field(default_factory=list)  # of each generation, however it ended
    cut_pauses: tuple[float, ...] = ()  # the seconds from each cut to its answer

    @property
    def generations(self) -> list[Outcome]:
        """A request that the backend refused as the client's fault generated nothing, and did not fail."""
        if self.outcome and not (self.batch or self.outcome.ending.error):
            return [self.outcome]
        outcomes = self.batch or ([self.outcome] if self.outcome else [])
        return [
            outcome
            for outcome in outcomes
            if not (outcome.ending.error and outcome.ending.error.is_clients_fault)
            or outcome.upstream_id
            or outcome.cut
        ]

    @property
    def status(self) -> str | None:
        """How a generation ended. None for a request that asked a backend for none."""
        if self.outcome:
            return self.outcome.ending.status if self.generations else None
        if self.model is None or self.upstream is None:
            return None
        return (
            "cancelled"
            if self.http_status in (CLIENT_LEFT, 408)
            else "failed"
            if self.http_status >= 500
            else None
        )

    @property
    def failure(self) -> ApiError | None:
        return self.error or (self.outcome.ending.error if self.outcome else None)

    def note_sent(self, status: int) -> None:
        self.http_status = self.http_status or status

    def end_with(self, error: ApiError) -> None:
        """The log should have this status, whatever the headers said."""
        self.error, self.http_status = error, error.status

    def note_first_token(self) -> None:
        self.first_token_at = self.first_token_at or time.perf_counter()

    def tokens(self) -> dict[str, int]:
        """All that backends spent on it, which can be more than its client was shown."""
        if len(self.spends) == 1:
            return tokens_in(self.spends[0].usage)
        total: Counter[str] = Counter()
        for spend in self.spends:
            total.update(tokens_in(spend.usage))
        return dict(total)

    @property
    def would_cut(self) -> WouldCut | None:
        """For a batch: the earliest cut, with what all of them would have saved."""
        if not (cuts := [spend.would_cut for spend in self.spends if spend.would_cut]):
            return None
        return replace(min(cuts, key=lambda cut: cut.at), saved=sum(cut.saved for cut in cuts))
