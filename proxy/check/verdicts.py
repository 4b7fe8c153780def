"""From what a few requests showed, to whether each promise holds."""

from collections.abc import Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Verdict:
    holds: bool | None
    detail: str

    def __str__(self) -> str:
        word = {True: "yes", False: "NO", None: "could not tell"}[self.holds]
        return f"{word}: {self.detail}"


_NO_REASONING = Verdict(None, "the model did not reason")


def budget_verdict(free: Sample, limited: Sample, slack: int) -> Verdict:
    most = BUDGET + slack + 1
    if limited.counted > most:
        return Verdict(False, f"{limited.counted} tokens")
    if not free.counted:
        return _NO_REASONING
    if free.counted <= most:
        return Verdict(None, f"it needs only {free.counted} tokens")
    return Verdict(True, f"{limited.counted} tokens")


def usage_verdict(samples: Sequence[Sample]) -> Verdict:
    reasoned = [sample for sample in samples if sample.counted]
    if not reasoned:
        return _NO_REASONING
    for sample in reasoned:
        if sample.reported is None:
            return Verdict(False, "missing")
        margin = _MARGIN_TOKENS + (0 if sample.exact else sample.counted * _MARGIN_OF_AN_ESTIMATE)
        if abs(sample.reported - sample.counted) > margin:
            return Verdict(False, _comparison(sample))
    return Verdict(True, _comparison(reasoned[0]))


def ending_verdict(said: str, says_cut: bool, output_tokens: int | None) -> Verdict:
    if not says_cut and output_tokens is not None and output_tokens < CAP:
        return Verdict(None, "the reply was not cut")
    return Verdict(says_cut, said)


def _comparison(sample: Sample) -> str:
    return f"{sample.reported} for {'' if sample.exact else 'about '}{sample.counted}"
