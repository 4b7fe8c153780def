"""Which column holds what, and which of a file's columns were used."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from proxy.sweep.reading.rows import BadLine, Row, is_filled

# Each in order of precedence.
_PROMPT = ("prompt", "question", "messages", "problem", "instruction", "input")
_ANSWER = ("answer", "target", "ideal", "expected", "expected answer", "correct answer")
OPTION_LISTS = ("choices", "options")
LETTERED_OPTION = re.compile(r"(?:option ?|choice ?)?([a-j])")
WRONG_OPTION = re.compile(r"(?:(?:incorrect|wrong) answer|distractor)s? ?\d*")
REQUEST_FIELDS: dict[str, tuple[type, ...]] = {
    "tools": (list,),
    "tool_choice": (str, dict),
    "parallel_tool_calls": (bool,),
    "response_format": (dict,),
}

_MOST_LISTED = 100


@lru_cache(maxsize=1024)
def name_of(column: str) -> str:
    """`Expected_Answer` and `expected answer` are one name."""
    return " ".join(re.split(r"[\s_-]+", column.lower())).strip()


def _shapes_question(name: str) -> bool:
    is_option = name in OPTION_LISTS or LETTERED_OPTION.fullmatch(name) or WRONG_OPTION.fullmatch(name)
    return bool(is_option) or name in ("system", "context") or name in map(name_of, REQUEST_FIELDS)


@dataclass
class Columns:
    """The columns of one file. It learns of them as the rows are read."""

    prompt_column: str | None = None
    answer_column: str | None = None
    seen: dict[str, None] = field(default_factory=dict)  # in the file's order
    used: dict[str, str] = field(default_factory=dict)  # each with what it gave, such as "the prompt"

    @property
    def prompt_names(self) -> tuple[str, ...]:
        return (name_of(self.prompt_column),) if self.prompt_column else _PROMPT

    @property
    def answer_names(self) -> tuple[str, ...]:
        return (name_of(self.answer_column),) if self.answer_column else _ANSWER

    @property
    def wanted(self) -> str:
        """The names under which a prompt is looked for, for a message."""
        *others, last = (f"`{name}`" for name in self.prompt_names)
        return f"{', '.join(others)} or {last}" if others else last

    def has_prompt(self, columns: Iterable[str]) -> bool:
        return not set(self.prompt_names).isdisjoint(map(name_of, columns))

    def refuse_twins(self, line: int, columns: Iterable[str]) -> None:
        """Of two columns with one name, only one could be read."""
        for name, count in Counter(map(name_of, columns)).items():
            if count > 1 and (name in (*self.prompt_names, *self.answer_names) or _shapes_question(name)):
                raise BadLine(line, f"two columns are named `{name}`")

    def learn(self, rows: Sequence[Row]) -> None:
        """Raises if the user named a column that no row has."""
        for row in rows:
            self.seen |= dict.fromkeys(row.values)
        for named in filter(None, (self.prompt_column, self.answer_column)):
            if name_of(named) not in map(name_of, self.seen):
                raise BadLine(rows[0].line, f"no column is named `{named}`; the file has {listed(self.seen)}")

    def describe(self) -> str:
        by_role: dict[str, list[str]] = {}
        for column, role in self.used.items():
            by_role.setdefault(role, []).append(column)
        used = "; ".join(f"{listed(columns)} for {role}" for role, columns in by_role.items())
        unused = [column for column in self.seen if column.strip() and column not in self.used]
        return f"Columns used: {used}." + (f" Not used: {listed(unused)}." if unused else "")


class Cells:
    """One row's values, by the names of their columns. Taking one marks its column as used."""

    def __init__(self, row: Row, columns: Columns) -> None:
        self.line, self._values, self._used = row.line, row.values, columns.used
        self.spellings = {name_of(column): column for column in row.values}
        if len(self.spellings) < len(row.values):
            columns.refuse_twins(row.line, row.values)

    def first_filled(self, names: Iterable[str]) -> str | None:
        present = (name for name in names if name in self.spellings)
        return next((name for name in present if is_filled(self._values[self.spellings[name]])), None)

    def take(self, name: str | None, role: str) -> Any:
        """None for a cell that is empty or missing. No cell is given twice."""
        if name not in self.spellings:
            return None
        column = self.spellings.pop(name)
        if not is_filled(value := self._values[column]):
            return None
        self._used.setdefault(column, role)
        return value


def listed(columns: Iterable[str]) -> str:
    names = [f"`{column[:40]}`" for column in columns if column.strip()]
    return ", ".join(names[:_MOST_LISTED]) + (" and more" if len(names) > _MOST_LISTED else "")
