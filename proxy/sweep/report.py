"""The report: one HTML file that needs no network."""

from dataclasses import dataclass
from itertools import groupby

from proxy.pages.charts import Frame, histogram, spread
from proxy.pages.rendering import render
from proxy.sweep import wording
from proxy.sweep.grading.matching import final_answer
from proxy.sweep.summary import Row, Summary

_MOST_PROMPTS_SHOWN = 200


@dataclass(frozen=True)
class Point:
    """Budgets that no reply reached land on one point, so they share a label."""

    rows: list[Row]

    @property
    def label(self) -> str:
        return ", ".join(wording.budget_name(row.budget) for row in self.rows)


def as_html(summary: Summary) -> str:
    changed = [trial for trial in summary.scored if trial.changed]
    return render(
        "proxy.sweep",
        "report.html",
        summary=summary,
        wording=wording,
        scores=_scores(summary),
        lengths=_lengths(summary),
        changed=changed[:_MOST_PROMPTS_SHOWN],
        not_shown=len(changed[_MOST_PROMPTS_SHOWN:]),
        final_answer=final_answer,
    )


def _scores(summary: Summary) -> dict[str, object]:
    def place(row: Row) -> tuple[float, float]:
        return row.output_tokens, row.score * 100

    frame = Frame(max(row.output_tokens for row in summary.rows), 100)
    points = [Point(list(rows)) for _, rows in groupby(sorted(summary.rows, key=place), place)]
    labels = [
        (frame.x.at(each.rows[0].output_tokens), frame.y.at(each.rows[0].interval[1] * 100) - 6, each.label)
        for each in points
    ]
    # `auto` is no step on the way from a small budget to a large one, so the line leaves it out.
    trend = sorted(place(row) for row in summary.rows if row not in summary.auto_rows)
    return {"frame": frame, "points": list(zip(points, spread(labels), strict=True)), "trend": trend}


def _lengths(summary: Summary) -> dict[str, object]:
    bars = histogram([trial.long_run.reasoning_tokens for trial in summary.scored])
    frame = Frame(bars[-1].high, max(bar.count for bar in bars))
    marks: dict[int, Point] = {}
    for budget, row in zip(summary.budgets, summary.rows, strict=False):
        if budget.tokens is not None and budget.tokens <= frame.x.end:
            marks.setdefault(budget.tokens, Point([])).rows.append(row)
    heights = spread([(frame.x.at(tokens), frame.top - 6, mark.label) for tokens, mark in marks.items()])
    return {"frame": frame, "bars": bars, "marks": list(zip(marks, marks.values(), heights, strict=True))}
