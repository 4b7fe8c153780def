"""Prometheus metrics, under OpenTelemetry's GenAI names where those exist."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
    multiprocess,
    values,
)
from prometheus_client.core import GaugeMetricFamily

from proxy.core.codec import Json
from proxy.reasoning.spend import OverheadPurpose
from proxy.telemetry.record import Record, tokens_in

CONTENT_TYPE = CONTENT_TYPE_LATEST
MOST_MODEL_LABELS = 100

_SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_LONGEST_MODEL_LABEL = 128
_GENAI = ("gen_ai_operation_name", "gen_ai_request_model", "upstream")
_SECONDS = tuple(0.01 * 2**power for power in range(18))
_SECONDS_PER_TOKEN = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2.5)
_TOKENS = tuple(4**power for power in range(12))

MetricT = TypeVar("MetricT", Counter, Histogram)


def share_between_workers(folder: str) -> None:
    """Call before forking. Each worker then keeps its values in files that any worker can sum."""
    os.environ[_SHARED_FOLDER] = folder
    values.ValueClass = values.get_value_class()  # type: ignore[no-untyped-call]


def forget_worker(pid: int) -> None:
    multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]


class Metrics:
    def __init__(self, in_flight: Callable[[], int]) -> None:
        """`in_flight` says how many requests this worker is serving."""
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        self._models: set[str] = set()

        def histogram(name: str, about: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(name, about, (*_GENAI, *labels), buckets=buckets, registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, labels, registry=registry)

        self._duration = histogram(
            "gen_ai_server_request_duration_seconds", "Time to the end of a reply.", _SECONDS, "error_type"
        )
        self._first_token = histogram(
            "gen_ai_server_time_to_first_token_seconds",
            "Time to the backend's first streamed token.",
            _SECONDS,
        )
        self._per_token = histogram(
            "gen_ai_server_time_per_output_token_seconds", "Mean time per later token.", _SECONDS_PER_TOKEN
        )
        self._tokens = histogram(
            "gen_ai_client_token_usage", "Tokens per reply.", _TOKENS, "gen_ai_token_type"
        )
        self._endings = counter("thinkgate_endings", "Replies, by how they ended.", *_GENAI, "status")
        self._budgets = counter("thinkgate_budgets", "Replies with a budget, by outcome.", *_GENAI, "outcome")
        self._cuts = counter("thinkgate_cuts", "Replies whose reasoning was cut.", *_GENAI, "by", "reason")
        self._unanswered = counter("thinkgate_unanswered", "Replies that were all reasoning.", *_GENAI)
        self._key_tokens = counter("thinkgate_key_tokens", "Tokens, by named key.", "key", "model", "type")
        self._key_cuts = counter("thinkgate_key_cuts", "Cuts, by key.", "key", "model", "reason")
        self._would_cut = counter(
            "thinkgate_would_cut", "Replies that an observed option would have cut.", "key", "model", "reason"
        )
        self._would_save = counter(
            "thinkgate_would_save_tokens", "Reasoning tokens past those cuts.", "key", "model"
        )
        self._overhead = counter(
            "thinkgate_overhead_tokens", "Tokens that thinkgate itself spent.", "model", "purpose", "type"
        )
        self._cut_pause = Histogram(
            "thinkgate_cut_pause_seconds",
            "Silence between a cut and the answer.",
            _GENAI,
            buckets=_SECONDS,
            registry=registry,
        )
        self.reloads = counter("thinkgate_reloads", "Reloads of the settings.", "result")
        for result in ("ok", "failed"):
            self.reloads.labels(result)  # a series that appears at 1 shows no increase
        self._requests = counter("thinkgate_http_requests", "Requests, by HTTP status.", "route", "code")
        self.store_failures = counter("thinkgate_store_failures", "Responses that could not be stored.")
        gauge = Gauge(
            "thinkgate_requests_in_flight",
            "Requests being served.",
            registry=registry,
            multiprocess_mode="livesum",
        )
        gauge.set_function(in_flight)
        # A scrape can ask only its own worker, so several must keep their counts in files.
        self.shared_in_flight = gauge if _SHARED_FOLDER in os.environ else None

    def observe(self, record: Record, now: float, model: str, tokens: Mapping[str, int]) -> None:
        """`model` is the record's label, and `tokens` are its own."""
        _series(self._requests, record.route, str(record.http_status)).inc()
        status, error = record.status, record.failure
        labels = (record.route, model, record.upstream or "")
        self._observe_spend(record, labels, tokens)
        if record.is_unenforced:
            _series(self._budgets, *labels, "unenforced").inc()
        if status is None:
            return
        if not record.outcome:
            _series(self._endings, *labels, status).inc()
        for outcome in record.generations:
            _series(self._endings, *labels, outcome.ending.status).inc()
            if outcome.budget_outcome:
                _series(self._budgets, *labels, outcome.budget_outcome).inc()
            if outcome.is_unanswered:
                _series(self._unanswered, *labels).inc()
        _series(self._duration, *labels, error.failure_code if error else "").observe(now - record.started)
        if record.first_token_at is not None:
            _series(self._first_token, *labels).observe(record.first_token_at - record.started)
            if (later := tokens.get("output", 0) - 1) > 0:
                _series(self._per_token, *labels).observe((now - record.first_token_at) / later)

    def _observe_spend(self, record: Record, labels: tuple[str, str, str], tokens: Mapping[str, int]) -> None:
        key, model = record.key or "", labels[1]
        for kind, count in tokens.items():
            _series(self._tokens, *labels, kind).observe(count)
            if key:
                _series(self._key_tokens, key, model, kind).inc(count)
        for spend in record.spends:
            for purpose, usage in spend.overhead:
                self._observe_overhead(model, purpose, usage)
            if cut := spend.cut:
                _series(self._cuts, *labels, cut.by, cut.reason).inc()
                _series(self._key_cuts, key, model, cut.reason).inc()
            if would := spend.would_cut:
                _series(self._would_cut, key, model, would.reason).inc()
                _series(self._would_save, key, model).inc(would.saved)
        for seconds in record.cut_pauses:
            _series(self._cut_pause, *labels).observe(seconds)

    def observe_probe(self, model: str, usage: Json) -> None:
        self._observe_overhead(self._label(model, is_served=True), "probe", usage)

    def _observe_overhead(self, model: str, purpose: OverheadPurpose, usage: Json) -> None:
        for kind, count in tokens_in(usage).items():
            if count and kind != "reasoning":
                _series(self._overhead, model, purpose, kind).inc(count)

    def exposition(self, upstreams_up: Mapping[str, bool]) -> bytes:
        """`upstreams_up` is what this worker has just found out, so it is not summed over the workers."""
        registry = self._registry
        if _SHARED_FOLDER in os.environ:
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry) + generate_latest(_UpstreamsUp(upstreams_up))

    def model_label(self, record: Record) -> str:
        """A model earns a label by being served. Some backends serve any name, so there is a limit too."""
        if (model := record.model or "") in self._models:
            return model
        is_relayed = not record.outcome and (record.is_unenforced or record.asks_to_generate)
        is_served = record.status in ("completed", "incomplete") or (is_relayed and record.http_status == 200)
        return self._label(model, is_served=bool(model and (is_served or record.spends)))

    def keep_labels(self, models: Iterable[str]) -> None:
        """Count the labels of the worker that this one replaces against the limit."""
        self._models.update(models)

    def _label(self, model: str, *, is_served: bool) -> str:
        if is_served and len(self._models) < MOST_MODEL_LABELS and len(model) <= _LONGEST_MODEL_LABEL:
            self._models.add(model)
        return model if model in self._models else "other"


@dataclass(frozen=True, slots=True)
class _UpstreamsUp:
    by_name: Mapping[str, bool]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauge = GaugeMetricFamily("thinkgate_upstream_up", "Whether it answers.", labels=["upstream"])
        for name, is_up in self.by_name.items():
            gauge.add_metric([name], is_up)
        yield gauge


@cache
def _series(metric: MetricT, *labels: str) -> MetricT:
    return metric.labels(*labels)
