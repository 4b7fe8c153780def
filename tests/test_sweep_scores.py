"""From replies to scores, a recommendation and a report, with no backend."""

import io
import re
import sys

import pytest

from proxy.core.errors import StartupError
from proxy.pages.charts import Axis, Bar, histogram, spread
from proxy.sweep import wording
from proxy.sweep.budgets import parse_budgets
from proxy.sweep.progress import Progress
from proxy.sweep.prompts import Prompt
from proxy.sweep.reply import Reply
from proxy.sweep.report import as_html
from proxy.sweep.summary import Summary, interval
from proxy.sweep.trial import Trial

FAILED, CAPPED = {"error": "<i>down</i>"}, {"text": "1", "capped": True}


def trial(long_run, short_run, answer="1", prompt="Why?"):
    """Each run is its text, or its fields. The long one has 100 tokens, and the short one a budget of 10."""

    def reply(budget, tokens, given):
        fields = {"text": given} if isinstance(given, str) else given
        return Reply(budget, reasoning_tokens=tokens, output_tokens=tokens, cut=bool(budget), **fields)

    asked = Prompt(1, [{"role": "user", "content": prompt}], (answer,) if answer else ())
    return Trial(asked, reply(None, 100, long_run), {10: reply(10, 10, short_run)})


def summary(*trials, tolerance=0):
    return Summary("m", trials, parse_budgets(["10"], {}), tolerance)


@pytest.mark.parametrize(
    "hits, count, expected", [(0, 10, (0, 0.2775)), (8, 10, (0.4902, 0.9433)), (100, 100, (0.9630, 1))]
)
def test_the_interval_is_wilsons(hits, count, expected):
    assert interval(hits, count) == pytest.approx(expected, abs=1e-4)


def test_a_failed_run_scores_nothing_and_saves_nothing():
    found = summary(trial("1", "1"), trial("1", FAILED | {"text": "1"}))
    row = found.rows[0]
    assert (row.score, row.output_tokens, row.failed, found.recommended) == (0.5, 55, 1, None)
    assert [cells[-1] for cells in wording.table(found)] == ["Failed", "1", "0"]


def test_a_prompt_whose_long_run_failed_is_in_no_row():
    found = summary(trial("1", "2"), trial(FAILED, "1"))
    assert [row.score for row in found.rows] == [0, 1]
    assert "Every row leaves out 1 prompt" in wording.as_text(found)


def test_half_an_answer_is_not_right_and_cannot_be_agreed_with():
    assert [row.score for row in summary(trial(CAPPED, "1")).rows] == [1, 0]
    assert "under this cap" in wording.advice(summary(trial(CAPPED, "1"), trial("1", "1")))
    assert "The cap stopped 1 of these runs" in as_html(summary(trial(CAPPED, "1")))
    assert summary(trial(CAPPED, "1", answer=None)).scored == []


def test_nothing_is_recommended_where_nothing_is_right():
    assert summary(trial("2", "2")).recommended is None


def test_a_prompt_on_which_the_model_did_not_reason_is_no_evidence():
    unreasoned = Trial(trial("1", "1").prompt, Reply(None, "1"), {})
    assert summary(unreasoned).recommended is None
    assert "showed no reasoning" in wording.advice(summary(unreasoned))
    text = wording.as_text(summary(trial("1", "1"), *[unreasoned] * 99))
    assert "did not reason on 99 prompts" in text and "too few" in text


def test_a_tie_shows_what_was_lost_and_what_was_gained():
    text = wording.as_text(summary(trial("1", "2"), trial("2", "1"), trial("2", "1")))
    assert "lost 1 answer and gained 2" in text and "up to 79%" in text and "--default-budget 10\n" in text


@pytest.mark.parametrize("count, warns", [(99, True), (100, False)])
def test_too_few_prompts_are_called_so(count, warns):
    assert ("too few" in wording.as_text(summary(*[trial("1", "1")] * count))) is warns


@pytest.mark.parametrize(
    "answers, name", [(["1"], "Right"), ([None], "Agreement"), (["1", None], "Right or agreeing")]
)
def test_the_score_is_labelled_as_what_it_is(answers, name):
    assert wording.table(summary(*(trial("1", "1", answer) for answer in answers)))[0][1] == name


def test_the_report_shows_the_changed_prompts_as_text():
    changed = trial({"text": "<i>1", "reasoning": ["<i>hm"]}, "<i>2", "<i>\n#### 1", prompt="<i>Changed?")
    page = as_html(summary(changed, trial("1", "1", prompt="Same?"), trial("1", FAILED)))
    assert "<i>" not in page and "Same?" not in page
    assert all(f"&lt;i&gt;{text}" in page for text in ("Changed?", "1", "2", "hm", "down"))
    assert re.findall("<b>(.*?)</b>", page)[:3] == [
        "Budget 10: wrong",
        "No budget: right",
        "Budget 10: failed",
    ]
    assert not re.search(r"src=|href=|url\(|@import", page)


def test_the_chart_puts_each_budget_at_its_tokens_and_its_score():
    page = as_html(summary(trial("1", "1"), trial("1", "2")))
    points = re.findall(r'class="point" transform="translate\((\S+) 0\)">.*?cy="(\S+)"', page, re.DOTALL)
    # The frame runs from 52 to 456 across, and from 236 up to 22.
    assert points == [("92.4", "129.0"), ("456.0", "22.0")]


def test_axes_and_bars_have_round_numbers():
    assert [value for value, _ in Axis.reaching(570, 0, 1).ticks] == [0, 200, 400, 600]
    assert list(Axis.reaching(0, 0, 1).ticks) == [(0, "0"), (1, "1")]
    assert histogram([0, 49, 50, 700]) == [Bar(0, 50, 2), Bar(50, 100, 1), Bar(700, 750, 1)]


def test_a_terminal_gets_a_bar_and_a_line_only_for_a_failure(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    progress, runs = Progress("Sweeping", 2), trial("1", FAILED)
    for reply in runs.replies:
        progress.finish(runs.prompt, reply)
    progress.close()
    shown = terminal.getvalue()
    assert "100%|" in shown and "budget 10: failed" in shown and "no budget" not in shown


def test_labels_that_would_cover_each_other_are_lifted():
    assert spread([(10, 50, "off"), (12, 48, "0"), (11, 49, "8"), (200, 50, "none")]) == [50, 38, 26, 50]


def rivals(**runs):
    """One prompt, whose long run is right in 100 tokens. A run is its text, tokens and peeks' tokens."""
    budgets = parse_budgets([name.strip("_") for name in runs], {"low": 30})
    replies = {}
    for budget in budgets:
        text, tokens, peeks = runs.get(budget.name) or runs[f"_{budget.name}"]
        counts = {"reasoning_tokens": tokens, "output_tokens": tokens, "generated_tokens": tokens}
        replies[budget.name] = Reply(budget.name, text, cut=tokens < 100, peek_tokens=peeks, **counts)
    plain = trial("1", "1")
    return Summary("m", [Trial(plain.prompt, plain.long_run, replies)], budgets)


@pytest.mark.parametrize(
    "runs, best, words",
    [
        ({"_80": ("1", 80, 0), "auto": ("1", 50, 20)}, "auto", "auto is the cheapest .* saves 30%"),
        ({"_60": ("1", 60, 0), "auto": ("1", 50, 20)}, 60, "a fixed budget is better"),
        ({"_70": ("1", 70, 0), "auto": ("1", 50, 20)}, 70, "a fixed budget is better"),
        ({"_80": ("1", 80, 0), "auto": ("2", 10, 5)}, 80, "80 is the smallest"),
        ({"_10": ("2", 10, 0), "auto": ("1", 90, 10)}, None, "auto saved nothing"),
        ({"_0": ("1", 0, 0), "off": ("1", 5, 0)}, "off", "--default-budget off"),
        ({"_40": ("1", 40, 0), "low": ("1", 30, 0)}, "low", "--default-budget low"),
    ],
)
def test_a_word_is_recommended_only_where_it_wins(runs, best, words):
    found = rivals(**runs)
    assert found.as_json()["recommended"] == best and re.search(words, wording.as_text(found))


def test_the_tokens_of_auto_include_its_peeks():
    found = rivals(off=("2", 0, 0), auto=("1", 50, 20))
    row, page = found.rows[1], as_html(found)
    assert (row.budget, row.reasoning_tokens, row.output_tokens, row.peek_tokens) == ("auto", 70, 70, 20)
    assert [cells[-1] for cells in wording.table(found)] == ["Of which peeks", "0", "20", "0"]
    assert "Budget off: wrong" in page and "Budget auto: right" in page and "point good auto" in page


def test_an_effort_and_its_number_are_paid_for_once():
    assert rivals(_30=("1", 30, 0), low=("1", 30, 0)).generated_tokens == 30


def test_budgets_are_ranked_with_off_first_and_auto_last():
    budgets = parse_budgets(["auto-0.95", " High", "0", "2000", "off", "low", "auto", "0"], {"low": 5})
    assert [each.name for each in budgets] == ["off", 0, "low", 2000, "high", "auto-0.95", "auto"]
    assert [each.confidence for each in budgets[-2:]] == [0.95, 0.98]


@pytest.mark.parametrize("word", ["", "-1", "1.5", "max", "auto-0", "auto-0.0", "auto-95", "9" * 10])
def test_a_budget_that_means_nothing_is_refused(word):
    with pytest.raises(StartupError, match="off, low, medium, high, auto"):
        parse_budgets([word], {})


@pytest.mark.parametrize("tolerance, best", [(0, None), (9.9, None), (10, 10)])
def test_a_tolerance_is_in_points_and_is_exact(tolerance, best):
    found = summary(*[trial("1", "1")] * 7, trial("1", "2"), *[trial("2", "2")] * 2, tolerance=tolerance)
    assert found.as_json()["recommended"] == best
    assert ("within 10 points of no budget" in wording.advice(found)) is bool(best)


def test_no_tolerance_recommends_a_budget_that_is_never_right():
    assert summary(trial("1", "2"), tolerance=100).recommended is None


def test_with_nothing_to_recommend_the_best_trade_is_stated():
    found = summary(*[trial("1", "1")] * 119, trial("1", "2"))
    assert wording.advice(found).endswith(
        "The best trade is 10: it saves 90% of the output tokens, and loses 1 answer of 120. "
        "To accept that, give --tolerance 0.9."
    )
    assert rivals(_10=("2", 10, 0), _20=("2", 20, 0)).best_trade.budget == 10


def test_a_reference_reply_is_graded_by_the_answer_in_it():
    asked = Prompt(1, [], ("We add them, and get 42.",), answer_is_a_reply=True)
    runs = Trial(asked, Reply(None, "It is 42"), {10: Reply(10, "It is 41")})
    assert (runs.scores(None), runs.scores(10)) == (True, False)
