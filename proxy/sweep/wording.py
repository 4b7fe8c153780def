"""A summary in words. The terminal and the report say the same things."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from proxy.sweep.budgets import Name
from proxy.sweep.reply import Reply
from proxy.sweep.summary import ENOUGH_PROMPTS, Row, Summary, interval

SIMULATED = "SIMULATED: no model ran, and these numbers say nothing about any real one."

_MEASURES = {"accuracy": "Right", "agreement": "Agreement", "mixed": "Right or agreeing"}
_WHY_SKIPPED = {
    "backend": "the backend did not stream its reply",
    "request": "a request with tools, a format or an image gets no peeks",
    "model": "this model's thought cannot be left open for a peek, or kept after a cut",
}


def budget_name(budget: Name | None) -> str:
    return "none" if budget is None else str(budget)


def score_name(summary: Summary) -> str:
    return _MEASURES[summary.measure]


def title(summary: Summary) -> str:
    return f"Budgets for the model {summary.model!r}, on {_some(len(summary.scored), 'prompt')}"


def table(summary: Summary) -> list[list[str]]:
    """The heading, and then a row for each budget. A column of mishaps appears only if there were any."""
    rows = summary.rows
    columns = {
        "Budget": [budget_name(row.budget) for row in rows],
        score_name(summary): [f"{row.score:.0%}" for row in rows],
        "95% interval": [f"{row.interval[0]:.0%} to {row.interval[1]:.0%}" for row in rows],
        "Cut": [f"{row.cut:.0%}" for row in rows],
        "Mean reasoning": [f"{row.reasoning_tokens:,.0f}" for row in rows],
        "Mean output": [f"{row.output_tokens:,.0f}" for row in rows],
    }
    if summary.auto_rows:
        columns["Of which peeks"] = [f"{row.peek_tokens:,.0f}" for row in rows]
    mishaps = {
        "Hit the cap": [row.capped for row in rows],
        "Overran": [row.overran for row in rows],
        "Failed": [row.failed for row in rows],
    }
    columns |= {name: list(map(str, counts)) for name, counts in mishaps.items() if any(counts)}
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def advice(summary: Summary) -> str:
    if best := summary.recommended:
        rival = "no budget did under this cap" if summary.rows[-1].capped else "no budget"
        how = f"within {_points(summary.tolerance)} of" if summary.points_lost(best) > 0 else "as well as"
        which = "cheapest" if best in summary.auto_rows else "smallest"
        return f"{best.budget} is the {which} budget that scored {how} {rival}. It {_saves(summary, best)}."
    return " ".join([_why_nothing_is_recommended(summary), *_on_the_best_trade(summary)])


def _why_nothing_is_recommended(summary: Summary) -> str:
    if summary.unreasoned == len(summary.scored):
        return "The model showed no reasoning, so no budget was put to the test and none is recommended."
    if not summary.rows[-1].score:
        return (
            "Every run with no budget was wrong or unfinished, so there is no score for a budget to match. "
            "Compare a few replies with the file's answers, in case their form cannot be graded."
        )
    return "None of these budgets held, saved tokens and scored as well as no budget, so none is recommended."


def _on_the_best_trade(summary: Summary) -> Iterator[str]:
    if row := summary.best_trade:
        gains = f" and gains {row.gained}" if row.gained else ""
        yield (
            f"The best trade is {row.budget}: it {_saves(summary, row)}, and loses "
            f"{_some(row.lost, 'answer')} of {len(summary.scored)}{gains}."
        )
        if row.score and (points := summary.points_lost(row)) > 0:
            yield f"To accept that, give --tolerance {math.ceil(points * 10) / 10:g}."


def _saves(summary: Summary, row: Row) -> str:
    saving = summary.saving(row)
    if saving < 0.005:
        return "saves less than 1% of the output tokens" if saving > 0 else "saves no tokens"
    return f"saves {saving:.0%} of the output tokens"


def _points(count: float) -> str:
    return f"{count:g} point{'' if count == 1 else 's'}"


def flag(row: Row) -> str:
    return f"thinkgate serve ... --default-budget {row.budget}"


def notes(summary: Summary) -> list[str]:
    """What a reader should know before trusting the table."""
    return [*_on_the_scores(summary), *_on_auto(summary), *_on_mishaps(summary), *_on_the_method(summary)]


def as_text(summary: Summary) -> str:
    cells = table(summary)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    paragraphs = [
        SIMULATED if summary.simulated else "",
        title(summary),
        "\n".join("   ".join(map(str.rjust, row, widths)) for row in cells),
        advice(summary),
        f"    {flag(summary.recommended)}" if summary.recommended else "",
        "\n".join(f"- {note}" for note in notes(summary)),
    ]
    return "\n\n".join(filter(None, paragraphs))


def _on_the_scores(summary: Summary) -> Iterator[str]:
    count, best = len(summary.scored), summary.recommended
    if summary.too_few_prompts:
        yield f"There are too few prompts to trust this result. Use {ENOUGH_PROMPTS} or more."
    if best:
        yield (
            f"The budget {best.budget} lost {_some(best.lost, 'answer')} and gained {best.gained}. On more "
            f"prompts like these, it could lose up to {interval(best.lost, count)[1]:.0%} of the answers."
        )
    if unanswered := sum(not trial.prompt.answers for trial in summary.scored):
        yield (
            f"For {_some(unanswered, 'prompt')} with no answer, the score is agreement with the reply "
            "that had no budget, which may itself be wrong."
        )


def _on_auto(summary: Summary) -> Iterator[str]:
    best = summary.recommended
    for row in summary.auto_rows:
        replies = [trial.at(row.budget) for trial in summary.scored]
        skips = Counter(reply.skipped for reply in replies if reply.skipped)
        for why, count in skips.items():
            yield (
                f"{row.budget} was not tried on {_some(count, 'prompt')}, where its row shows the run with "
                f"no budget: {_WHY_SKIPPED[why]}."
            )
        if skips.total() + row.failed == len(replies):
            continue
        if summary.saving(row) <= 0:
            yield f"With its peeks counted, {row.budget} saved nothing on these prompts. {_on_peeks(replies)}"
        elif best and best not in summary.auto_rows and summary.scores_as_well(row):
            yield f"{row.budget} scored as well too, but a fixed budget is better here: it costs no more."


def _on_peeks(replies: Sequence[Reply]) -> str:
    confidences = [confidence for reply in replies for confidence in reply.confidences]
    if not confidences:
        return "It made no peek: no thought had a place for one after `sure_interval` tokens."
    if not any(confidences):
        return (
            "No peek gave an answer, a closing tag and their logprobs, so it could never be sure. Check "
            "that the server gives logprobs, and that `sure_cue` suits the model."
        )
    return f"The highest confidence in {_some(len(confidences), 'peek')} was {max(confidences):.3f}."


def _on_mishaps(summary: Summary) -> Iterator[str]:
    if capped := sum(trial.long_run.capped for trial in summary.trials):
        yield (
            f"With no budget, {capped} of {_some(len(summary.trials), 'run')} hit the cap on output and "
            "gave no whole answer, so that row is not the model's best. Raise --max-tokens."
        )
    if summary.unreasoned:
        yield (
            f"The model did not reason on {_some(summary.unreasoned, 'prompt')}, where every budget scores "
            "the same. If it should have, check the system prompt and the server's reasoning parser."
        )
    if left_out := len(summary.trials) - len(summary.scored):
        yield f"Every row leaves out {_some(left_out, 'prompt')} whose run with no budget gave no answer."
    if summary.failures:
        yield (
            f"{_some(len(summary.failures), 'run')} failed. At a budget, a failed run counts as wrong and "
            "as saving no tokens. Run the same command again to retry."
        )
    if loose := [budget_name(row.budget) for row in summary.rows if not row.holds]:
        yield f"These budgets were overrun more often than held: {', '.join(loose)}. See `thinkgate check`."


def _on_the_method(summary: Summary) -> Iterator[str]:
    if summary.columns:
        yield summary.columns
    if summary.backend_cuts and any(reply.replayed and not reply.confidences for reply in summary.replies):
        yield (
            "thinkgate made these cuts. In serving, it asks the backend to cut first, unless you set "
            "`cut_by: thinkgate`."
        )
    if any(reply.estimated for reply in summary.replies):
        yield "The reasoning tokens are estimates. Give --tokenizer to count them."
    yield (
        f"The sweep generated {summary.generated_tokens:,} tokens. Running every budget afresh would take "
        f"about {summary.afresh_tokens:,}."
    )
    if summary.reused:
        yield f"That includes {_some(summary.reused, 'run')} that an earlier sweep had saved."


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
