"""The rule that cuts reasoning which repeats itself: exactly, or with nothing new to say."""

import re
from functools import partial

from proxy.core.events import CutReason
from proxy.reasoning.watching.repeats import Allowance
from proxy.reasoning.watching.rules import Decision, Thought
from proxy.reasoning.watching.staleness import SHORTEST_LOOP_WITHOUT_LETTERS, Staleness, has_letters

_LONGEST_RUN = 2000  # characters, like the rest
_FEWEST_COPIES = 4
_SHORTEST_LOOP = 3000  # all the copies together
_LONGEST_TAIL = max(_LONGEST_RUN * _FEWEST_COPIES, SHORTEST_LOOP_WITHOUT_LETTERS)
_CHECK_EVERY = 450
# An allowance is in bytes, so it runs out before a check is due. Checking then saves several short ones.
_CHECK_EARLY_BY = 300

_END_OF_SENTENCE = re.compile(r"[.!?。\n]")


class LoopRule:
    """It looks only at the end of the thought, and only now and then, so its time stays linear."""

    reason: CutReason = "loop"

    def __init__(self, thought: Thought | None = None) -> None:
        """What a `thought` already holds is left out of account."""
        self._tail = ""
        self._staleness = Staleness()
        self._pieces_read = len(thought.pieces) if thought else 0
        self._next_check = (thought.chars if thought else 0) + _SHORTEST_LOOP

    def judge(self, thought: Thought, text: str, tokens: float) -> Decision | None:
        if thought.chars + len(text) < self._next_check - _CHECK_EARLY_BY:
            return None
        self._next_check = thought.chars + len(text) + _CHECK_EVERY
        unread = "".join(thought.pieces[self._pieces_read :])
        self._pieces_read = len(thought.pieces)
        self._tail = (self._tail + unread)[-_LONGEST_TAIL:]
        if run := _run_that_ends(self._tail + text):
            return Decision(self.reason, partial(_with_one_copy, run=run))
        self._staleness.add(unread)
        if stale := self._staleness.stale_ending():
            return Decision(self.reason, partial(_without_ending, length=stale))
        return None

    def narrow(self, allowance: Allowance, thought: Thought, count: int | None) -> None:
        allowance.size = min(allowance.size, self._next_check - thought.chars)


def _run_that_ends(text: str) -> int | None:
    """The length of the run whose copies end the text, if they make a loop."""
    # In any loop, the last _LONGEST_RUN characters also stand exactly one run earlier, and nowhere nearer.
    end = len(text) - _LONGEST_RUN
    earlier = text.rfind(text[end:], max(0, end - _LONGEST_RUN), len(text) - 1)
    if earlier < 0:
        return None
    run = end - earlier
    shortest = _SHORTEST_LOOP if has_letters(text[-run:]) else SHORTEST_LOOP_WITHOUT_LETTERS
    span = max(run * _FEWEST_COPIES, shortest)
    return run if len(text) >= span and text[-span:-run] == text[run - span :] else None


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


def _without_ending(text: str, length: int) -> str:
    """The thought less its last `length` characters, though its last sentence may finish."""
    end = len(text) - length
    sentence = _END_OF_SENTENCE.search(text, end, end + _CHECK_EVERY)
    return text[: sentence.end() if sentence else end]
