"""What a person at a terminal sees: one short line for each request, and the totals at the end."""

import os
from collections.abc import Iterator
from typing import Any

from structlog.typing import EventDict, Processor

from proxy.telemetry.totals import Totals

_COLUMNS = 120
_LONGEST_NAME = 48
_MOST_ROWS = 20
_PLAIN, _GREEN, _YELLOW, _RED, _FAINT = 0, 32, 33, 31, 2


def in_one_line(usual: Processor) -> Processor:
    """A renderer that shortens a request's line, and leaves every other to the `usual` one."""

    def render(logger: Any, method: str, event: EventDict) -> Any:
        return _request_line(event) if event["event"] == "request" else usual(logger, method, event)

    return render


def _request_line(event: EventDict) -> str:
    """The cause of a failure is a sentence, so it goes on a line of its own."""
    code = event["http_status"]
    colour = _RED if code >= 500 or event.get("status") == "failed" else _YELLOW if code >= 400 else _GREEN
    subject = event.get("model") or f"{event['method']} {event['path']}"
    usage, about = event.get("usage", {}), "~" if event.get("usage_estimated") else ""
    budget = f"/{event['budget']}" if "budget" in event else ""
    has_reasoning = usage and (budget or "reasoning" in usage)  # a relayed reply may not say
    in_and_out = (usage and f"in {usage.get('input', 0)}  out {about}{usage.get('output', 0)}", _PLAIN)
    parts = [
        (event["timestamp"], _FAINT),
        (str(code), colour),
        (": ".join(_as_text(name) for name in (event.get("key"), subject) if name), _PLAIN),
        (has_reasoning and f"reasoning {about}{usage.get('reasoning', 0)}{budget}", _PLAIN),
        in_and_out,
        (f"{event['duration_ms'] / 1000:.2f}s", _FAINT),
        (", ".join(_remarks(event)), _YELLOW),
    ]
    if len("  ".join(text for text, _ in parts if text)) > _COLUMNS:
        parts.remove(in_and_out)
    cause = f"\n  {_escaped(event['cause'])}" if "cause" in event else ""
    return "  ".join(_painted(text, colour) for text, colour in parts if text) + cause


def _remarks(event: EventDict) -> Iterator[str]:
    if "error" in event:
        yield _as_text(event["error"])
    elif event.get("status") not in (None, "completed"):
        yield event["status"]
    if event.get("budget_outcome") in ("overrun", "unenforced"):
        yield event["budget_outcome"]
    elif "cut_reason" in event:
        yield f"cut ({event.get('budget_lowered') if _is_lowered(event) else event['cut_reason']})"
    if would := event.get("would_cut"):
        yield f"would cut at {would['at']}"
    if event.get("answered") is False:
        yield "no answer"


def _is_lowered(event: EventDict) -> bool:
    return event["cut_reason"] == "budget" and "budget_lowered" in event


def totals_table(totals: Totals) -> str:
    """The largest spenders, and the sum of all. It is empty if nothing was asked."""
    rows = sorted(totals.rows.items(), key=lambda each: -each[1].reasoning_tokens)
    named = [(_as_text(f"{key}: {model}" if key else model), row) for (key, model), row in rows[:_MOST_ROWS]]
    if len(rows) > 1:
        named.append(("in all", totals.overall()))
    table = [["", "requests", "in", "out", "reasoning", "cuts", "would cut"]]
    for name, row in named:
        counts = (row.requests, row.input_tokens, row.output_tokens, row.reasoning_tokens)
        table.append([name, *(f"{count:,}" for count in (*counts, row.cuts, row.would_cut))])
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = ("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in table)
    return "\n".join(lines) if rows else ""


def _as_text(name: str) -> str:
    text = _escaped(name)
    return text if len(text) <= _LONGEST_NAME else f"...{text[3 - _LONGEST_NAME :]}"


def _escaped(text: str) -> str:
    """A client's control characters must not reach the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def _painted(text: str, colour: int) -> str:
    return f"\x1b[{colour}m{text}\x1b[0m" if colour and not os.environ.get("NO_COLOR") else text
