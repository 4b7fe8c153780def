"""The status as HTML. This loads Jinja, so the route imports it only when the page is first asked for."""

import secrets
from collections import Counter
from dataclasses import dataclass

from proxy import __version__, demo
from proxy.config.settings import Settings
from proxy.pages.charts import Frame
from proxy.pages.rendering import render
from proxy.server.status.figures import Figures
from proxy.telemetry.totals import Lengths

_MOST_CHARTS = 6
_MOST_SPENDERS = 6
_MOST_ROWS = 200
_FEWEST_COLUMNS = 5
_FEW_CUTS = 0.1  # the share of replies that the budget in a chart's headline cuts at most


@dataclass(frozen=True, slots=True)
class WhatIf:
    """One model's chart. Each column has a budget, the share that it cuts and the share that it saves."""

    model: str
    replies: int
    columns: list[tuple[int, float, float]]

    @classmethod
    def of(cls, model: str, lengths: Lengths) -> "WhatIf":
        """Budgets past the first that cuts nothing would only be empty columns."""
        columns = lengths.what_if()
        cutting = sum(1 for _, cut, _ in columns if cut)
        return cls(model, sum(lengths.replies), columns[: max(_FEWEST_COLUMNS, cutting + 1)])

    @property
    def frame(self) -> Frame:
        names = [f"{budget // 1024}K" if budget >= 1024 else str(budget) for budget, _, _ in self.columns]
        return Frame.of_columns(names, 100)

    @property
    def headline(self) -> tuple[int, float, float] | None:
        """The smallest budget that cuts few replies, or else the largest that cuts any."""
        cutting = [column for column in self.columns if column[1]]
        return next(
            (column for column in cutting if column[1] <= _FEW_CUTS), cutting[-1] if cutting else None
        )


def as_html(figures: Figures, settings: Settings, origin: str) -> str:
    totals = figures.totals
    rows = sorted(totals.rows.items(), key=lambda each: (-each[1].reasoning_tokens, each[0]))
    thinkers = sorted(totals.lengths.items(), key=lambda each: (-sum(each[1].tokens), each[0]))
    charts = [WhatIf.of(model, lengths) for model, lengths in thinkers if any(lengths.tokens)]
    return render(
        "proxy.server.status",
        "status.html",
        figures=figures,
        overall=totals.overall(),
        phases=Counter(row["phase"] for row in figures.running),
        rows=rows[:_MOST_ROWS],
        rows_left_out=len(rows[_MOST_ROWS:]),
        spenders=[each for each in rows[:_MOST_SPENDERS] if each[1].output_tokens],
        charts=charts[:_MOST_CHARTS],
        charts_left_out=len(charts[_MOST_CHARTS:]),
        is_observing=any(layer.observe for layer in settings.layers),
        settings=settings,
        example_model=demo.MODEL if settings.demo else None,
        origin=origin,
        version=__version__,
        nonce=secrets.token_hex(16),
        short=short,
        percent=percent,
        duration=duration,
    )


def short(count: int) -> str:
    """A count that is read at a glance: 9,876, then 98.8k, 9.88M and so on."""
    if count < 10_000:
        return f"{count:,}"
    rounded = float(f"{count:.3g}")
    size, letter = next(
        each for each in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")) if rounded >= each[0]
    )
    return f"{rounded / size:g}{letter}"


def percent(part: float, whole: float = 1) -> str:
    """Rounding never makes some into none, or most into all."""
    share = 100 * part / whole if whole else 0
    return "<1%" if 0 < share < 1 else ">99%" if 99 < share < 100 else f"{share:.0f}%"


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"
