"""Logs: readable on a terminal, JSON otherwise. They hold no prompt, reply or key."""

import contextlib
import logging
import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

from proxy.core.codec import dumps
from proxy.core.events import Outcome
from proxy.telemetry.record import Record
from proxy.telemetry.terminal import in_one_line

_LONGEST_VALUE = 200

log = structlog.get_logger()


class _Stderr:
    def msg(self, line: str) -> None:
        # A full disk must not fail the request that is being logged.
        with contextlib.suppress(OSError):
            sys.stderr.write(line + "\n")

    debug = info = warning = error = critical = msg


class _LibraryLogs(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.log(
            record.levelno, "library", name=record.name, detail=record.getMessage(), exc_info=record.exc_info
        )


def is_for_a_person(style: str) -> bool:
    return style != "json" and sys.stderr.isatty()


def configure_logs(level: str, style: str) -> None:
    renderers: list[Processor]
    if style == "console" or (style == "auto" and sys.stderr.isatty()):
        # repr() keeps a client's control characters off the terminal; a plain traceback shows no variables.
        console = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(),
            pad_event_to=0,
            sort_keys=False,
            repr_native_str=True,
            exception_formatter=structlog.dev.plain_traceback,
        )
        renderers = [structlog.processors.TimeStamper("%H:%M:%S", utc=False), console]
        if sys.stderr.isatty():
            renderers[-1] = in_one_line(console)
    else:
        renderers = [structlog.processors.TimeStamper("iso"), structlog.processors.format_exc_info, _as_json]
    structlog.configure(
        processors=[structlog.processors.add_log_level, *renderers],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryLogs()])


def log_request(record: Record, now: float, tokens: Mapping[str, int]) -> None:
    outcome, error = record.outcome, record.failure
    fields: dict[str, Any] = {
        "request_id": record.request_id,
        "method": record.method,
        "path": record.path[:_LONGEST_VALUE],
        "http_status": record.http_status,
        "status": record.status,
        "key": record.key,
        "model": record.model and record.model[:_LONGEST_VALUE],
        "alias": record.alias and record.alias[:_LONGEST_VALUE],
        "upstream": record.upstream,
        "upstream_id": record.upstream_id and record.upstream_id[:_LONGEST_VALUE],
        "response_id": record.response_id,
        "usage": tokens or None,
        "duration_ms": round((now - record.started) * 1000, 1),
    }
    for spend in record.spends:
        if spend.is_estimated:
            fields["usage_estimated"] = True
        if spend.outcome and not outcome:  # its client left
            _add_interventions(fields, spend.outcome)
        if spend.would_cut and "would_cut" not in fields:
            fields["would_cut"] = record.would_cut and asdict(record.would_cut)
    if outcome:
        fields["reasoning_tokens_source"] = outcome.source
        fields["budget"] = outcome.budget
        fields["budget_outcome"] = outcome.budget_outcome
        _add_interventions(fields, outcome)
        fields["answered"] = False if outcome.is_unanswered else None
    elif record.is_unenforced:
        fields["budget_outcome"] = "unenforced"
    if record.dropped_tools:
        fields["dropped_tools"] = ",".join(record.dropped_tools)[:_LONGEST_VALUE]
    if error:
        fields["error"] = (error.code or error.failure_code)[:_LONGEST_VALUE]
        # Other messages can quote the request.
        fields["cause"] = error.message if error.status >= 500 and not error.quotes_backend else None
    write = log.warning if error and error.status >= 500 else log.info
    write("request", **{name: value for name, value in fields.items() if value is not None})


def _add_interventions(fields: dict[str, Any], outcome: Outcome) -> None:
    if outcome.budget_lowered:
        fields["budget_lowered"] = outcome.budget_lowered
    if outcome.cut:
        fields |= {"cut_by": outcome.cut.by, "cut_reason": outcome.cut.reason}
    if outcome.sure:
        fields["sure"] = outcome.sure.fields()


def _as_json(_logger: object, _method: str, event: EventDict) -> str:
    return dumps(event).decode()
