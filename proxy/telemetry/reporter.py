"""Finished requests are logged and counted in batches: that costs far less CPU, and no client waits."""

import asyncio
import time
from collections.abc import Callable

from proxy.telemetry.logs import log_request
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.record import Record
from proxy.telemetry.totals import Totals

_DELAY_S = 0.1


class Reporter:
    def __init__(self, metrics: Metrics, totals: Totals, charge: Callable[[str, int], None]) -> None:
        """`charge` is told of the reasoning tokens that each named key spends."""
        self._metrics, self._totals, self._charge = metrics, totals, charge
        self._finished: list[tuple[Record, float]] = []

    def report(self, record: Record) -> None:
        if not self._finished:
            asyncio.get_running_loop().call_later(_DELAY_S, self.flush)
        self._finished.append((record, time.perf_counter()))

    def flush(self) -> None:
        finished, self._finished = self._finished, []
        for record, ended in finished:
            tokens, model = record.tokens(), self._metrics.model_label(record)
            log_request(record, ended, tokens)
            self._metrics.observe(record, ended, model, tokens)
            if tokens or record.asks_to_generate:
                self._totals.count(record, model, tokens)
            if record.key and (reasoning := tokens.get("reasoning")):
                self._charge(record.key, reasoning)
            if record.span:
                record.span.end(record, ended)
