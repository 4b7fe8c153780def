"""OpenTelemetry spans: one for each request, and a child for each call to a backend.

A span holds names and numbers. It never holds a prompt, a reply, a key or a backend's message.
"""

import asyncio
import threading
import time
from collections.abc import Mapping

from multidict import CIMultiDict
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from yarl import URL

from proxy import __version__
from proxy.core.errors import ApiError
from proxy.dialects.dialect import Dialect
from proxy.telemetry.record import Record

_TRACE_CONTEXT = TraceContextTextMapPropagator()
_LONGEST_VALUE = 200
_WAIT_FOR_EXPORT_S = 2
_USAGE_ATTRIBUTES = {
    "input": "gen_ai.usage.input_tokens",
    "output": "gen_ai.usage.output_tokens",
    "cached": "gen_ai.usage.cache_read.input_tokens",
    "reasoning": "gen_ai.usage.reasoning.output_tokens",
}


class Tracer:
    """Spans leave in batches, from a thread, so a collector that is slow or down delays no request."""

    def __init__(self) -> None:
        named = Resource.create({"service.name": "thinkgate", "service.version": __version__})
        resource = named.merge(OTELResourceDetector().detect())  # so that OTEL_SERVICE_NAME wins
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("thinkgate", __version__)

    def begin(self, record: Record, client_headers: Mapping[str, str]) -> "RequestSpan":
        parent = _TRACE_CONTEXT.extract(client_headers)
        return RequestSpan(self._tracer, self._tracer.start_span(record.route, parent, trace.SpanKind.SERVER))

    async def close(self) -> None:
        """Export what is left, but do not let a collector hold up the exit."""
        exporting = threading.Thread(target=self._provider.shutdown, daemon=True)
        exporting.start()
        await asyncio.to_thread(exporting.join, _WAIT_FOR_EXPORT_S)


class RequestSpan:
    def __init__(self, tracer: trace.Tracer, span: trace.Span) -> None:
        self._tracer, self._span = tracer, span
        self._calls: list[CallSpan] = []

    def begin_call(
        self, record: Record, dialect: Dialect, server: URL, headers: CIMultiDict[str]
    ) -> "CallSpan":
        """Puts the new span's context into the `headers` for the backend."""
        called = {
            "gen_ai.provider.name": dialect.provider or dialect.name,
            "server.address": server.host,
            "server.port": server.port,
            "thinkgate.upstream": record.upstream,
        }
        attributes = _present(_naming(record) | called)
        parent = trace.set_span_in_context(self._span)
        span = self._tracer.start_span(_name(record), parent, trace.SpanKind.CLIENT, attributes)
        _TRACE_CONTEXT.inject(headers, trace.set_span_in_context(span))
        self._calls.append(CallSpan(span))
        return self._calls[-1]

    def end(self, record: Record, ended: float) -> None:
        """`ended` is on the clock of `time.perf_counter`. Requests are reported a moment after that."""
        at = time.time_ns() - round((time.perf_counter() - ended) * 1e9)
        for call in self._calls:
            call.end(at)
        self._span.update_name(_name(record))
        self._span.set_attributes(_present(_naming(record) | _results(record)))
        if (error := record.failure) and (error.status >= 500 or record.status == "failed"):
            _mark_failed(self._span, error)
        self._span.end(at)


class CallSpan:
    def __init__(self, span: trace.Span) -> None:
        self._span = span

    def fail(self, error: ApiError) -> None:
        if self._span.is_recording():
            _mark_failed(self._span, error)

    def end(self, at: int | None = None) -> None:
        if self._span.is_recording():
            self._span.end(at)


def _name(record: Record) -> str:
    return f"chat {record.model[:_LONGEST_VALUE]}" if record.model else f"{record.method} {record.route}"


def _naming(record: Record) -> dict[str, object]:
    return {"gen_ai.operation.name": record.model and "chat", "gen_ai.request.model": record.model}


def _results(record: Record) -> dict[str, object]:
    results: dict[str, object] = {
        "http.request.method": record.method,
        "http.response.status_code": record.http_status,
        "url.path": record.path,
        "gen_ai.response.id": record.response_id or record.upstream_id,
        "thinkgate.request_id": record.request_id,
        "thinkgate.status": record.status,
        **{_USAGE_ATTRIBUTES[kind]: count for kind, count in record.tokens().items()},
    }
    if outcome := record.outcome:
        results |= {"thinkgate.budget": outcome.budget, "thinkgate.budget_outcome": outcome.budget_outcome}
        results["thinkgate.budget_lowered"] = outcome.budget_lowered
        if outcome.cut:
            results |= {"thinkgate.cut.by": outcome.cut.by, "thinkgate.cut.reason": outcome.cut.reason}
        if outcome.sure:
            results |= {f"thinkgate.sure.{name}": value for name, value in outcome.sure.fields().items()}
    return results


def _present(attributes: Mapping[str, object]) -> dict[str, str | float]:
    """Protobuf refuses half an emoji, and would lose the whole batch over one."""
    return {
        name: value
        if isinstance(value, int | float)
        else str(value)[:_LONGEST_VALUE].encode(errors="replace").decode()
        for name, value in attributes.items()
        if value is not None
    }


def _mark_failed(span: trace.Span, error: ApiError) -> None:
    span.set_attribute("error.type", error.failure_code)
    span.set_status(trace.StatusCode.ERROR)
