"""The report: one HTML file that needs no network."""

from proxy.pages.charts import histogram
from proxy.pages.rendering import render
from proxy.sweep import wording
from proxy.sweep.grading.matching import final_answer
from proxy.sweep.summary import Summary


def as_html(summary: Summary) -> str:
    scored = summary.scored
    return render(
        "proxy.sweep",
        "report.html",
        summary=summary,
        wording=wording,
        trend=[(row.output_tokens, row.score * 100) for row in summary.rows],
        bars=histogram([trial.long_run.reasoning_tokens for trial in scored]),
        changed=[trial for trial in scored if trial.changed],
        final_answer=final_answer,
    )
