"""Reading a file of prompts, whatever its format."""

import io
import re
from pathlib import Path

from proxy.core.codec import object_in
from proxy.core.errors import StartupError
from proxy.sweep.prompts import Prompt
from proxy.sweep.reading.columns import Columns
from proxy.sweep.reading.documents import DOCUMENT, json_rows
from proxy.sweep.reading.parquet import BadParquet, is_parquet, parquet_rows
from proxy.sweep.reading.questions import prompts_of
from proxy.sweep.reading.rows import BadLine, Row
from proxy.sweep.reading.sheets import is_header, sheet_rows

_CODE_FENCE = re.compile(r"\A```\w*$|^```\s*\Z", re.MULTILINE)  # around a file copied from a chat


def read_prompts(
    path: Path, prompt_column: str | None = None, answer_column: str | None = None
) -> tuple[list[Prompt], str]:
    """The prompts, and a sentence on the columns used. Raises a StartupError with the line and the cause."""
    columns, suffix, unit = Columns(prompt_column, answer_column), path.suffix.lower(), "line"
    try:
        data = path.read_bytes()
        if is_parquet(data, suffix):
            rows, unit = parquet_rows(data), "row"
        else:
            rows = _text_rows(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read(), suffix, columns)
        if not rows:
            raise BadLine(1, "there are no rows, so there are no prompts")
        return prompts_of(rows, columns), columns.describe()
    except OSError as error:
        raise StartupError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = "this is not UTF-8 text; save the file as CSV, JSON or plain text, in UTF-8"
        raise StartupError(f"{path}, line {line}: {cause}") from None
    except BadParquet as error:
        raise StartupError(f"{path}: {error}") from None
    except BadLine as error:
        raise StartupError(f"{path}, {unit} {error.line}: {error}") from None


def _text_rows(text: str, suffix: str, columns: Columns) -> list[Row]:
    text = _CODE_FENCE.sub("", text)
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise BadLine(1, "the file is empty, so there are no prompts")
    first = lines[0][1]
    if suffix in (".csv", ".tsv"):
        return list(sheet_rows(text, columns))
    if suffix in (".jsonl", ".ndjson", ".json") or object_in(first) or DOCUMENT.match(text):
        return list(json_rows(text, lines, columns))
    if columns.prompt_column or is_header(first, columns):
        return list(sheet_rows(text, columns))
    return [Row(number, {"prompt": line}) for number, line in lines]
