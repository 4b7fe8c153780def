"""Finished requests are logged and counted in batches: that costs far less CPU, and no client waits."""

import asyncio
import time

from proxy.telemetry.logs import log_request
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.record import Record

_DELAY_S = 0.1


class Reporter:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._finished: list[tuple[Record, float]] = []

    def report(self, record: Record) -> None:
        if not self._finished:
            asyncio.get_running_loop().call_later(_DELAY_S, self.flush)
        self._finished.append((record, time.perf_counter()))

    def flush(self) -> None:
        finished, self._finished = self._finished, []
        for record, ended in finished:
            log_request(record, ended)
            self._metrics.observe(record, ended)
            if record.span:
                record.span.end(record, ended)
