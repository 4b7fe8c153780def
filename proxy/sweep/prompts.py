"""Reading a file of prompts: CSV, JSON Lines or plain text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from proxy.core.codec import Json, object_in
from proxy.core.errors import StartupError

_PROMPT_COLUMNS = ("prompt", "question", "messages")
_COLUMNS = (*_PROMPT_COLUMNS, "answer")
_NAMES = "`prompt`, `question` or `messages`"
_SEPARATORS = ",;\t|"
_CODE_FENCE = re.compile(r"\A```\w*$|^```\s*\Z", re.MULTILINE)  # around a file copied from a chat

Row = tuple[int, Json]  # the line on which it starts, and its values by column


@dataclass(frozen=True)
class Prompt:
    line: int
    messages: list[Json]
    answer: str | None = None

    @property
    def text(self) -> str:
        """The last thing that the user said."""
        said = [message for message in self.messages if message["role"] == "user"] or self.messages
        content = said[-1].get("content")
        if isinstance(content, list):
            return "\n".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
        return str(content or "")


class _BadLine(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def read_prompts(path: Path) -> list[Prompt]:
    """Raises a StartupError that names the line and the cause."""
    try:
        return _prompts_in(path.read_text(encoding="utf-8-sig"), path.suffix.lower())
    except OSError as error:
        raise StartupError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise StartupError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None
    except _BadLine as error:
        raise StartupError(f"{path}, {error}") from None


def _prompts_in(text: str, suffix: str) -> list[Prompt]:
    text = _CODE_FENCE.sub("", text)
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise _BadLine(1, "the file is empty, so there are no prompts")
    rows: Iterable[Row]
    if suffix in (".csv", ".tsv"):
        rows = _csv_rows(text)
    elif suffix in (".jsonl", ".ndjson", ".json") or object_in(lines[0][1]):
        rows = (_json_row(number, line) for number, line in lines)
    else:
        rows = ((number, {"prompt": line}) for number, line in lines)
    if prompts := [_prompt(number, values) for number, values in rows]:
        return prompts
    raise _BadLine(lines[-1][0], "there are no rows below the header, so there are no prompts")


def _json_row(number: int, line: str) -> Row:
    try:
        row = json.loads(line)
    except json.JSONDecodeError as error:
        cause = f"this is not JSON ({error.msg}, column {error.colno})"
        raise _BadLine(number, f"{cause}; each line should be one whole object") from None
    if not isinstance(row, dict):
        raise _BadLine(number, 'each line should be one object, such as {"prompt": "..."}')
    return number, {_column(name): value for name, value in row.items()}


def _csv_rows(text: str) -> Iterator[Row]:
    records = _records(text, max(_SEPARATORS, key=lambda separator: _fit(text, separator)))
    # A title may stand above the header.
    number, header = next(((n, _header(cells)) for n, cells in records if _header(cells)), (0, []))
    if not header:
        number, first = next((n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip())
        raise _BadLine(number, f"no column is named {_NAMES}; the file starts with {first[:80]!r}")
    if twice := [name for name in _COLUMNS if header.count(name) > 1]:
        raise _BadLine(number, f"two columns are named `{twice[0]}`")
    for number, cells in records:
        if any(cells[len(header) :]):
            raise _BadLine(number, "this row has more cells than the header; put its text in double quotes")
        if _header(cells) != header:
            yield number, dict(zip(header, cells, strict=False))


def _fit(text: str, separator: str) -> tuple[int, int]:
    """How well a separator suits: it splits the header most, and then the rest least."""
    try:
        records = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return 0, 0
    return len(next(filter(_header, records), ())), -sum(map(len, records))


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it starts."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise _BadLine(number, f"this row is not valid CSV ({error}); check its quotes") from None


def _header(cells: list[str]) -> list[str]:
    """The names of the columns, or nothing if these cells are not a header."""
    names = [_column(cell) for cell in cells]
    return names if any(name in _PROMPT_COLUMNS for name in names) else []


def _column(name: str) -> str:
    return name.strip().lower()


def _prompt(number: int, values: Json) -> Prompt:
    given = {name: values[name] for name in _COLUMNS if _is_filled(values.get(name))}
    answer = given.get("answer")
    if isinstance(answer, list | dict):
        raise _BadLine(number, "`answer` should be text or a number")
    return Prompt(number, _messages(number, given), None if answer is None else str(answer).strip())


def _is_filled(value: Any) -> bool:
    return value is not None and bool(str(value).strip())


def _messages(number: int, given: Json) -> list[Json]:
    if (text := given.get("prompt", given.get("question"))) is not None:
        if not isinstance(text, str):
            raise _BadLine(number, "the prompt should be text; a conversation goes under `messages`")
        return [{"role": "user", "content": text.strip()}]
    if (messages := given.get("messages")) is None:
        raise _BadLine(number, f"this row has no {_NAMES}, or it is empty")
    if isinstance(messages, str):  # as in a cell of a spreadsheet
        messages = (object_in(f'{{"messages": {messages}}}') or {}).get("messages")
    if not (isinstance(messages, list) and messages and all(map(_is_message, messages))):
        raise _BadLine(number, "`messages` should be a list of objects, each with a `role`")
    return messages


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("role"), str)
