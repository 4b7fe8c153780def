"""The rule that cuts reasoning which has begun to repeat itself exactly."""

import re
from functools import partial

from proxy.core.events import CutReason
from proxy.reasoning.watching.repeats import Allowance
from proxy.reasoning.watching.rules import Decision, Thought

_LONGEST_RUN = 2000  # characters, like the rest
_FEWEST_COPIES = 4
_SHORTEST_LOOP = 3000  # all the copies together, which spares an empty grid
_CHECK_EVERY = 400

_END_OF_SENTENCE = re.compile(r"[.!?。\n]")


class LoopRule:
    """It looks only at the end of the thought, and only now and then, so its time stays linear."""

    reason: CutReason = "loop"

    def __init__(self) -> None:
        self._tail = ""
        self._pieces_in_tail = 0
        self._next_check = _SHORTEST_LOOP

    def judge(self, thought: Thought, text: str, tokens: float) -> Decision | None:
        if thought.chars + len(text) < self._next_check:
            return None
        self._next_check = thought.chars + len(text) + _CHECK_EVERY
        self._tail = (self._tail + "".join(thought.pieces[self._pieces_in_tail :]))[
            -_LONGEST_RUN * _FEWEST_COPIES :
        ]
        self._pieces_in_tail = len(thought.pieces)
        run = _run_that_ends(self._tail + text)
        return Decision(self.reason, partial(_with_one_copy, run=run)) if run else None

    def narrow(self, allowance: Allowance, thought: Thought, count: int | None) -> None:
        allowance.size = min(allowance.size, self._next_check - thought.chars)


def _run_that_ends(text: str) -> int | None:
    """The length of the run whose copies end the text, if they make a loop."""
    # In any loop, the last _LONGEST_RUN characters also stand exactly one run earlier, and nowhere nearer.
    end = len(text) - _LONGEST_RUN
    earlier = text.rfind(text[end:], max(0, end - _LONGEST_RUN), len(text) - 1)
    run = end - earlier
    span = max(run * _FEWEST_COPIES, _SHORTEST_LOOP)
    return run if earlier >= 0 and len(text) >= span and text[-span:-run] == text[run - span :] else None


def _with_one_copy(text: str, run: int) -> str:
    """The thought up to the end of the first copy of the run that it ends in."""
    end = len(text)
    while end >= 2 * run and text[end - run : end] == text[end - 2 * run : end - run]:
        end -= run
    while end > run and text[end - 1] == text[end - 1 - run]:
        end -= 1
    # What led into the loop may end as the run does, which would leave the copy short of its last words.
    sentence = _END_OF_SENTENCE.search(text, max(0, end - 1), end + run - 1)
    return text[: sentence.end() if sentence else end]
