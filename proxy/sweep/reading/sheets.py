"""The rows of a CSV file, as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from proxy.sweep.reading.columns import Columns, name_of
from proxy.sweep.reading.rows import BadLine, Row

_SEPARATORS = ",;\t|"
_ROWS_TO_JUDGE_BY = 1000

Record = tuple[int, list[str]]  # the line on which it starts, and its cells


def is_header(line: str, columns: Columns) -> bool:
    """Whether a line names both a prompt and an answer, which no line of plain prompts would."""
    cells = [cell.strip('" ') for cell in re.split(f"[{_SEPARATORS}]", line)]
    return columns.has_prompt(cells) and any(name_of(cell) in columns.answer_names for cell in cells)


def sheet_rows(text: str, columns: Columns) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)  # a prompt may be a whole document
    records = _records(text, max(_SEPARATORS, key=lambda separator: _fit(text, separator, columns)))
    if not (found := _header(records, columns)):
        line, first = next((n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip())
        cause = f"no column is named {columns.wanted}; the file starts with {first[:80]!r}"
        raise BadLine(line, f"{cause}. It needs a header, and --prompt-column can name any column")
    line, header = found
    columns.refuse_twins(line, header)
    lowered = [name.lower() for name in header]
    for line, cells in records:
        if any(cells[len(header) :]):
            raise BadLine(line, "this row has more cells than the header; put its text in double quotes")
        if [cell.lower() for cell in cells] != lowered:  # files that were joined repeat their header
            yield Row(line, dict(zip(header, cells + [""] * len(header), strict=False)))


def _header(records: Iterator[Record], columns: Columns) -> Record | None:
    """The first record that names the prompt. A title may stand above it."""
    line_above, width_above = 0, 0
    for line, cells in records:
        width = sum(map(bool, cells))
        if columns.has_prompt(cells):
            # Below a row as wide as itself, this may be data that happens to say "question" or "problem".
            is_data = line_above == line - 1 and width_above >= width > 1
            is_surely_a_header = not {"prompt", *columns.answer_names}.isdisjoint(map(name_of, cells))
            return (line, cells) if is_surely_a_header or columns.prompt_column or not is_data else None
        line_above, width_above = line, width
    return None


def _fit(text: str, separator: str, columns: Columns) -> tuple[int, int]:
    """How well a separator suits: it splits the header most, and then the rest least."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        records = list(islice(reader, _ROWS_TO_JUDGE_BY))
    except csv.Error:
        return 0, 0
    return len(next(filter(columns.has_prompt, records), ())), -sum(map(len, records))


def _records(text: str, separator: str) -> Iterator[Record]:
    """Each record that is not blank."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadLine(line, f"this row is not valid CSV ({error}); check its quotes") from None
