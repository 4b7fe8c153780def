"""A process that compares LaTeX with math-verify. Each line in is a pair, and each line out is a verdict.

math-verify's own time-outs go by the wall clock, so a busy machine would change the grades. Here the kernel
ends the process when one pair has used its CPU time, even in the middle of an enormous power.
"""

import faulthandler
import json
import math
import signal
import sys
from typing import Any

from math_verify import LatexExtractionConfig, LatexNormalizationConfig, parse, verify  # type: ignore[import-untyped]

# Its list of units would take the t of 2t for tonnes. latex.py has taken the units off already.
_READING = [
    LatexExtractionConfig(
        boxed_match_priority=0,
        normalization_config=LatexNormalizationConfig(units=False, malformed_operators=True, nits=True),
    )
]


def _are_equal(given: str, expected: str) -> bool:
    # Outside a box it would pick a part of the text, and in `any_match` mode so it would after a bad box.
    values = [
        parse(rf"\boxed{{{text}}}", _READING, "no_fallback", "first_match", parsing_timeout=None)
        for text in (expected, given)
    ]
    return verify(*values, timeout_seconds=None) and not _are_apart(values[0][0], values[1][0])


def _are_apart(first: Any, second: Any) -> bool:
    """math-verify rounds to six decimal places, which makes all small numbers equal."""
    try:
        ratio = complex((first / second).doit())
    except (TypeError, ValueError, AttributeError, ArithmeticError):
        return False
    return not math.isnan(ratio.real) and abs(ratio - 1) > 1e-4


def _end_after(seconds: float) -> None:
    if sys.platform == "win32":  # which has no timer of CPU time
        faulthandler.dump_traceback_later(seconds * 10 or 1e6, exit=True)
    else:
        signal.setitimer(signal.ITIMER_PROF, seconds)


if __name__ == "__main__":
    _are_equal(r"\frac{x}{2}", "0.5x")  # the first pair would pay for loading the grammar
    print("ready", flush=True)
    for line in sys.stdin:
        _end_after(float(sys.argv[1]))
        print(json.dumps(_are_equal(*json.loads(line))), flush=True)
        _end_after(0)
