"""Whether a reply gives the expected answer, or the same answer as another reply."""

import re
from collections.abc import Sequence
from decimal import Decimal

from proxy.sweep.grading import maths
from proxy.sweep.grading.latex import NOT_A_UNIT, bare, closing_expression, is_maths, last_box, plain
from proxy.sweep.grading.picks import as_letter, as_verdict, letter_in, verdict_in
from proxy.sweep.grading.values import json_in, same_json
from proxy.sweep.grading.words import closes_with, last_sentence, words

# A hyphen is a minus sign only where nothing comes before it, so "16-3" ends in 3.
_NUMBER = re.compile(
    r"(?P<minus>(?<![0-9A-Za-z)-])-)?[$€£¥]?"
    r"(?P<digits>(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d{1,3}(?!\d))?)"
)
# As spreadsheets write numbers in much of Europe: 18,5 or 1.234,5 or 1 234.
_CONTINENTAL_NUMBER = re.compile(r"-?(\d{1,3}([. '’]\d{3})+|\d+)(,\d+)?")
_CONTINENTAL_TO_PLAIN = str.maketrans(",", ".", ". '’")
# With one of these, the last number is only a part of the value.
_OPERATOR = re.compile(
    r"\\(?:[dtc]?frac|sqrt|pi|times|cdot|log|ln|sin|cos|tan|binom)|sqrt|\^|\d ?/ ?\d"
    r"|(?<![A-Za-z'’])[a-z] ?[-+] ?\d"
)
_NAME = re.compile(r"(?<=[\w,:;] )[*_\"]*([A-Z]\w+)")  # a capital that does not open the sentence
_IN_A_BASE = re.compile(r"\w+_\{?\d+\}?")
_COUNTED_THING = re.compile(r"(?<=\d)(?: [^\W\d_]{3,})+$|(?<=\d) ?[\u3040-\u9fff]+$")


def final_answer(answer: str) -> str:
    """What follows `####` in a worked solution, or what its last box holds, or else the whole text."""
    answer = re.split(r"####(?=[^\n]*\Z)", answer.strip())[-1].strip()
    return last_box(answer) or answer


def is_right(reply: str, answer: str, options: Sequence[str] = ()) -> bool:
    if options:
        return letter_in(reply, options) == answer
    wanted = json_in(answer) if last_box(answer) is None else None
    # A list may also be an interval, which a reply spells as maths.
    if isinstance(wanted, dict) or (wanted is not None and json_in(reply) is not None):
        return same_json(json_in(reply), wanted)
    expected, box = bare(final_answer(answer)) or answer, last_box(reply)
    # A small letter may be an option's, or the e or i of maths.
    if (letter := as_letter(expected)) and ((picked := letter_in(reply)) or not expected.islower()):
        return picked == letter
    if (verdict := as_verdict(expected)) is not None:
        return verdict_in(reply) is verdict
    return _closes_on(reply, expected) if box is None else _is_same(bare(box), expected)


def agrees(reply: str, reference: str, options: Sequence[str] = ()) -> bool:
    if reply == reference:
        return True
    if options and (letter := letter_in(reference, options)):
        return letter_in(reply, options) == letter
    given, wanted = json_in(reply), json_in(reference)
    for boxed, other in ((reference, reply), (reply, reference)):
        if None in (given, wanted) and (box := last_box(boxed)) is not None:
            return is_right(other, box)
    if given is not None or wanted is not None:
        return same_json(given, wanted)
    for pick in (letter_in, verdict_in):
        if None not in (picks := (pick(reply), pick(reference))):
            return picks[0] == picks[1] and (pick is letter_in or not _add_different_facts(reply, reference))
    return _close_alike(plain(reply), plain(reference))


def _add_different_facts(*replies: str) -> bool:
    """Whether two replies with one verdict close on other numbers, other names, or another last word."""
    closings = [last_sentence(plain(reply)) for reply in replies]
    numbers = set(map(_last_number, closings)) - {None}
    names, other_names = (
        set(_NAME.findall(closing)) - {"Yes", "No", "True", "False"} for closing in closings
    )
    said, other = map(words, closings)
    differ_in_last_word = (
        len(said) > 1 and said[:-1] == other[:-1] and said != other and as_verdict(said[-1]) is None
    )
    return (
        len(numbers) > 1
        or bool(names - other_names and other_names - names)
        or (differ_in_last_word and not numbers)
    )


def _close_alike(reply: str, reference: str) -> bool:
    """They have the same last number. Unless the reference closes on it, they also close alike."""
    closing = last_sentence(reference)
    if _NUMBER.search(closing):
        value = _closing_value(reference)
        return _is_same(_closing_value(reply), value)
    if _last_number(reply) != _last_number(reference):
        return False
    return closes_with(reply, closing) or closes_with(reference, last_sentence(reply))


def _closes_on(reply: str, expected: str) -> bool:
    """Grade a reply that has no box."""
    if _as_number(expected) is not None:
        return _is_same(_closing_value(reply), expected)
    if _CONTINENTAL_NUMBER.fullmatch(expected):
        return _is_same(_closing_value(reply), expected) or closes_with(reply, expected)
    if not is_maths(expected):
        return closes_with(reply, expected) or closes_with(bare(last_sentence(reply)), expected)
    given = bare(closing_expression(reply))
    # A name such as R2-D2 looks like maths, and is as well compared by its words.
    is_name = re.fullmatch(r"[A-Z][\w -]*", expected) and closes_with(reply, expected)
    return bool(is_name) or _is_same(given, expected)


def _closing_value(reply: str) -> str:
    """The last number, or the whole expression where that is only a part of it, as in 1/7 or x + 7."""
    expression = bare(re.split(r"=|≈|\\approx", closing_expression(reply))[-1])
    if _OPERATOR.search(expression):
        return expression
    number = _last_number(plain(reply))
    return "" if number is None else str(number)


def _is_same(given: str, expected: str) -> bool:
    """Compare two short answers, each of which has been through `bare`."""
    if not given or given.replace(" ", "") == expected.replace(" ", ""):
        return bool(given)
    number = _as_number(given if NOT_A_UNIT.search(given) else _COUNTED_THING.sub("", given))
    if number is not None:
        if (wanted := _as_number(expected)) is not None:
            is_share = given.endswith("%") != expected.endswith("%")
            shares = (number, wanted * 100) if given.endswith("%") else (number * 100, wanted)
            return number == wanted or (is_share and shares[0] == shares[1])
        if _CONTINENTAL_NUMBER.fullmatch(expected):
            return number == Decimal(expected.translate(_CONTINENTAL_TO_PLAIN))
    # math-verify drops the base of a number such as 41_6.
    have_bases = _IN_A_BASE.fullmatch(given) and _IN_A_BASE.fullmatch(expected)
    if is_maths(given) and is_maths(expected) and not have_bases:
        return maths.are_equal(*(text.replace("%", r"\%") for text in (given, expected)))
    have_one_sign = given.startswith("-") == expected.startswith("-")
    return have_one_sign and bool(words(expected)) and words(given) == words(expected)


def _as_number(text: str) -> Decimal | None:
    text = re.sub(r"^- ", "-", text.strip("%+ "))
    return _last_number(text) if _NUMBER.fullmatch(text) else None


def _last_number(text: str) -> Decimal | None:
    if not (numbers := _NUMBER.findall(text)):
        return None
    minus, digits = numbers[-1]
    return Decimal(minus + digits.replace(",", ""))
