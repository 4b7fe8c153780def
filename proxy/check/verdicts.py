"""From what a few requests showed, to whether each promise holds."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.reasoning.continuing.forms import Form
from proxy.reasoning.continuing.probing import Findings

BUDGET = 16
CAP = 16

_MARGIN_TOKENS = 2  # servers differ on whether the tags count
_MARGIN_OF_AN_ESTIMATE = 0.15


@dataclass(frozen=True)
class Sample:
    """One reply's reasoning: as `counted` from its text, and as `reported` in its usage."""

    counted: int
    exact: bool
    reported: int | None
    leaks: bool = False  # its answer holds a think tag
    cut_by: str | None = None  # as thinkgate reported it
    has_report: bool = False  # it came with a `thinkgate` object
    is_report_a_guess: bool = False  # thinkgate says that `reported` is its estimate

    @property
    def agrees(self) -> bool:
        margin = _MARGIN_TOKENS + (0 if self.exact else self.counted * _MARGIN_OF_AN_ESTIMATE)
        return self.reported is not None and abs(self.reported - self.counted) <= margin

    @property
    def is_sure(self) -> bool:
        """Whether `counted` rests on more than an estimate: a tokenizer, or a backend that agrees."""
        return self.exact or (self.agrees and not self.is_report_a_guess)


@dataclass(frozen=True)
class Verdict:
    holds: bool | None
    detail: str

    def __str__(self) -> str:
        word = {True: "yes", False: "NO", None: "could not tell"}[self.holds]
        return f"{word}: {self.detail}"


_NO_REASONING = Verdict(None, "the model did not reason")
NO_TOKENIZER = "with no tokenizer"
_NEVER_CUT = "set `continuation: none`, with `strict_budget: true` if the budget matters more than the answer"


def budget_verdict(free: Sample, limited: Sample, slack: int) -> Verdict:
    most = _most_tokens(slack)
    if limited.counted > most:
        return Verdict(False, f"{limited.counted} tokens")
    if not free.counted:
        return _NO_REASONING
    if free.counted <= most:
        return Verdict(None, f"it needs only {free.counted} tokens")
    if not limited.is_sure:
        return Verdict(None, f"about {limited.counted} tokens, {NO_TOKENIZER}")
    return Verdict(True, f"{limited.counted} tokens")


@dataclass(frozen=True)
class CutVerdict:
    verdict: Verdict
    form: Form | None  # of the call that follows a cut by thinkgate
    advice: str | None = None  # the setting that would help


def cut_verdict(limited: Sample, forms: Sequence[Form], found: Findings) -> CutVerdict:
    """`forms` are what thinkgate would use, and `found` is what probing every form showed."""
    advice: str | None
    form, best = next(iter(forms), None), next(iter(found.working), None)
    if form and (fault := found.faults.get(form)):
        advice = f"set `continuation: auto`, as the {best.name} form works" if best else _NEVER_CUT
        return CutVerdict(Verdict(False, f"the {form.name} form {fault}"), form, advice)
    if limited.leaks and limited.cut_by == "backend":
        advice = "set `cut_by: thinkgate`" if best else "raise the budget"
        return CutVerdict(Verdict(False, "after the backend's own cut, the model thinks on"), form, advice)
    if limited.leaks and limited.cut_by:
        advice = _NEVER_CUT if form and form.name == "quoted" else "set `continuation: quoted`"
        return CutVerdict(Verdict(False, f"the model thinks on in its answer (form: {form})"), form, advice)
    if form is None:
        advice = None if limited.cut_by else "set `strict_budget: true` to end such replies at the budget"
        return CutVerdict(
            Verdict(None, "no form of second call is in use, so thinkgate does not cut"), None, advice
        )
    if form not in found.working:
        return CutVerdict(Verdict(None, f"the probes got no answer (form: {form})"), form)
    return CutVerdict(Verdict(True, f"form: {form}"), form)


def own_cut_verdict(free: Sample, limited: Sample, slack: int) -> Verdict:
    if not limited.counted <= _most_tokens(slack) < free.counted:
        return Verdict(None, "it made no cut")
    return Verdict(not limited.leaks, "the model thinks on" if limited.leaks else "no tag in the answer")


def usage_verdict(samples: Sequence[Sample]) -> Verdict:
    reasoned = [sample for sample in samples if sample.counted]
    if not reasoned:
        return _NO_REASONING
    for sample in reasoned:
        if sample.reported is None:
            return Verdict(False, "missing")
        if sample.is_report_a_guess and not sample.exact:
            return Verdict(None, f"about {sample.reported}, {NO_TOKENIZER}")
        if not sample.agrees:
            return Verdict(False, _comparison(sample))
    return Verdict(True, _comparison(reasoned[0]))


def ending_verdict(said: str, says_cut: bool, output_tokens: int | None) -> Verdict:
    if not says_cut and output_tokens is not None and output_tokens < CAP:
        return Verdict(None, "the reply was not cut")
    return Verdict(says_cut, said)


def _most_tokens(slack: int) -> int:
    return BUDGET + slack + 1


def _comparison(sample: Sample) -> str:
    return f"{sample.reported} for {'' if sample.exact else 'about '}{sample.counted}"
