"""The rows of JSON: one on each line, an array, an object with one list of them, or a batch file."""

import json
import re
from collections.abc import Iterator
from typing import Any

from proxy.core.codec import Json, object_in
from proxy.sweep.reading.columns import Columns, listed
from proxy.sweep.reading.rows import BadLine, Row

# An array of objects, or an object that is spread over lines.
DOCUMENT = re.compile(r'\s*(\[\s*\{\s*"|\{\s*\n\s*")')

_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


def json_rows(text: str, lines: list[tuple[int, str]], columns: Columns) -> Iterator[Row]:
    """`lines` are those that are not blank, with their numbers."""
    first = lines[0][1]
    if len(lines) > 1 and (object_in(first) is not None or _is_cut_short(first, lines[1][1])):
        values: Iterator[tuple[int, Any]] = ((line, _parse(each, line)) for line, each in lines)
    else:
        values = _with_lines(text, _rows_of_document(text, columns))
    for line, value in values:
        if not isinstance(value, dict):
            raise BadLine(line, 'each row should be one object, such as {"prompt": "..."}')
        yield Row(line, _request_in_batch(line, value) if {"custom_id", "body"} <= value.keys() else value)


def _is_cut_short(first: str, second: str) -> bool:
    """Whether these look like JSON Lines whose first line is broken."""
    return first.startswith("{") and not first.endswith("[") and object_in(second) is not None


def _parse(text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"this is not JSON ({error.msg}, column {error.colno})"
        advice = "the file should be one array, or have one whole object on each line"
        raise BadLine(first_line + error.lineno - 1, f"{cause}; {advice}") from None
    except (ValueError, RecursionError):
        raise BadLine(
            first_line, "this JSON is nested too deeply, or has a number that is too long"
        ) from None


def _rows_of_document(text: str, columns: Columns) -> Iterator[tuple[int, Any]]:
    """Each row, with the place in the text at which it starts."""
    document, start = _parse(text, 1), len(text) - len(text.lstrip())
    if isinstance(document, list):
        return _members(text, start)
    if isinstance(document, dict) and not columns.has_prompt(document):
        lists = [name for name, value in document.items() if _is_list_of_objects(value)]
        lists = [name for name in lists if columns.has_prompt(document[name][0])] or lists
        if len(lists) > 1:
            cause = f"there are several lists of rows ({listed(lists)}); keep only one in the file"
            raise BadLine(text.count("\n", 0, start) + 1, cause)
        if lists:
            members = _members(text, start)  # a name, its value, the next name, and so on
            places = {name: at for (_, name), (at, _) in zip(members, members, strict=True)}
            return _members(text, places[lists[0]])
    return iter([(start, document)])


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _members(text: str, start: int) -> Iterator[tuple[int, Any]]:
    """What is in the valid array or object at `start`, with the place of each. `json` keeps no places."""
    end = start + 1
    while (gap := _BETWEEN_VALUES.match(text, end)) and text[gap.end()] not in "]}":
        value, end = _DECODER.raw_decode(text, gap.end())
        yield gap.end(), value


def _with_lines(text: str, placed: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    line, counted = 1, 0
    for at, value in placed:
        line, counted = line + text.count("\n", counted, at), at
        yield line, value


def _request_in_batch(line: int, row: Json) -> Json:
    body, url = row["body"], str(row.get("url", "/chat/completions"))
    if not (isinstance(body, dict) and url.endswith("/chat/completions")):
        raise BadLine(line, "in a batch file, each `body` should be a request to /v1/chat/completions")
    return {name: value for name, value in row.items() if name != "body"} | body
