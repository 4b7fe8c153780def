"""The report: one HTML file that needs no network."""

import jinja2

from proxy.sweep import charts, wording
from proxy.sweep.matching import final_answer
from proxy.sweep.summary import Summary


def as_html(summary: Summary) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("proxy.sweep", "templates"),
        autoescape=True,  # prompts and replies must stay text
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    scored = summary.scored
    return templates.get_template("report.html").render(
        summary=summary,
        wording=wording,
        Axis=charts.Axis,
        bars=charts.histogram([trial.long_run.reasoning_tokens for trial in scored]),
        changed=[trial for trial in scored if trial.changed],
        final_answer=final_answer,
    )
