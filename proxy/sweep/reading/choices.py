"""The options of a multiple-choice question, and which of them an answer means."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_uppercase as LETTERS
from typing import Any

from proxy.core.codec import dumps
from proxy.sweep.reading.columns import LETTERED_OPTION, OPTION_LISTS, WRONG_OPTION, Cells
from proxy.sweep.reading.rows import BadLine, as_text, is_filled, structure_in

_ROLE = "the options"
_OWN_LETTER = re.compile(r"\(?([A-Z])(?:\)|[.:]\s)\s*(.+)", re.DOTALL)
_ONE_LETTER = re.compile(r"\(?([A-Za-z])[.)]?")


@dataclass(frozen=True, slots=True)
class Choices:
    options: tuple[str, ...]
    # The option that the answer means, by each way in which it can be read. "2" may be an index or a text.
    readings: dict[str, int]

    def lettered(self) -> str:
        return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, self.options, strict=False))

    def answers(self, habits: Counter[str]) -> tuple[str, ...]:
        """The right letter. Of several readings, it takes the one that fits most of the file's rows."""
        if not self.readings:
            return ()
        return (LETTERS[self.readings[max(self.readings, key=habits.__getitem__)]],)


def choices_in(cells: Cells, question: str, answer: Any) -> Choices | None:
    labels: list[str] = []
    if name := cells.first_filled(OPTION_LISTS):
        labels, given = _from_one_cell(cells.line, name, structure_in(cells.take(name, _ROLE)))
    elif not (given := _from_lettered_columns(cells)):
        return _shuffled(cells, question, answer)
    options = _checked(cells.line, given)
    if answer is None:
        return Choices(options, {})
    if readings := _readings(answer, options, labels):
        return Choices(options, readings)
    last = len(options) - 1
    expected = f"a letter from A to {LETTERS[last]}, an index from 0 to {last}, or an option's text"
    raise BadLine(
        cells.line, f"the answer {str(answer)[:40]!r} is none of the options; it should be {expected}"
    )


def _from_one_cell(line: int, name: str, value: Any) -> tuple[list[str], list[Any]]:
    """The file's own labels, if it has any, and the options."""
    match value:
        case {"label": [*labels], "text": [*texts]} if len(labels) == len(texts):
            return list(map(str, labels)), texts
        case dict() if all(len(label) == 1 for label in value):
            labels = sorted(value)
            return labels, [value[label] for label in labels]
        case [*entries] if all(
            isinstance(each, dict) and {"label", "text"} <= each.keys() for each in entries
        ):
            return [str(each["label"]) for each in entries], [each["text"] for each in entries]
        case [_, _, *_]:
            return [], value
    raise BadLine(line, f'`{name}` should be a list of two or more options, such as ["red", "green"]')


def _from_lettered_columns(cells: Cells) -> list[Any]:
    names = {found[1].upper(): name for name in cells.spellings if (found := LETTERED_OPTION.fullmatch(name))}
    run = [names[letter] for letter in takewhile(names.__contains__, LETTERS)]
    # A pair of columns `a` and `b` is more often the terms of a sum.
    if len(run) < 2 or [cells.spellings[name] for name in run] == ["a", "b"]:
        return []
    options = [cells.take(name, _ROLE) for name in run]
    while options and options[-1] is None:
        options.pop()
    return options


def _shuffled(cells: Cells, question: str, answer: Any) -> Choices | None:
    """A correct answer among incorrect ones. A hash orders them, so every run asks the same question."""
    wrong = []
    for name in [name for name in cells.spellings if WRONG_OPTION.fullmatch(name)]:
        value = cells.take(name, _ROLE)
        listed = structure_in(value) if name.endswith("s") else value
        wrong += listed if isinstance(listed, list) else [] if value is None else [value]
    if not wrong:
        return None
    if answer is None:
        cause = "this row has incorrect answers and no correct one; --answer-column can name its column"
        raise BadLine(cells.line, cause)
    given = _checked(cells.line, [answer, *wrong])
    options = sorted(given, key=lambda option: hashlib.sha256(dumps([question, option])).digest())
    return Choices(tuple(options), {"given": options.index(given[0])})


def _checked(line: int, given: Sequence[Any]) -> tuple[str, ...]:
    if not 2 <= len(given) <= len(LETTERS):
        raise BadLine(line, f"a question needs from 2 to {len(LETTERS)} options, and this has {len(given)}")
    for letter, option in zip(LETTERS, given, strict=False):
        if isinstance(option, list | dict | bytes) or not is_filled(option):
            raise BadLine(line, f"option {letter} is empty, or is not text or a number")
    options = tuple(map(as_text, given))
    # Some files letter their options themselves.
    found = list(takewhile(bool, map(_OWN_LETTER.fullmatch, options)))
    if "".join(each[1] for each in found if each) == LETTERS[: len(options)]:
        return tuple(each[2] for each in found if each)
    return options


def _readings(answer: Any, options: tuple[str, ...], labels: list[str]) -> dict[str, int]:
    """Where the file's other rows settle nothing, the first reading holds."""
    if isinstance(answer, list) and len(answer) == 1:
        answer = answer[0]
    text = as_text(answer)
    index = int(text) if re.fullmatch(r"[0-9]{1,2}", text) else -1
    if not isinstance(answer, str) and text not in labels and 0 <= index < len(options):
        return {"integer": index}
    letter, both = _ONE_LETTER.fullmatch(text), _OWN_LETTER.fullmatch(text)
    if both and both[2] in options:
        letter = both
    folded = [option.casefold() for option in options]
    readings = {
        "label": _place(text, labels),
        "letter": LETTERS.find(letter[1].upper()) if letter else -1,
        "text": options.index(text) if text in options else _place(text.casefold(), folded),
        "index": -1 if any(map(str.isdigit, labels)) else index,
    }
    return {way: at for way, at in readings.items() if 0 <= at < len(options)}


def _place(text: str, texts: list[str]) -> int:
    return texts.index(text) if text in texts else -1
