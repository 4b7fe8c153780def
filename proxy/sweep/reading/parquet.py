"""The rows of a Parquet file."""

from typing import Any

from proxy.sweep.reading.rows import Row

_MAGIC = b"PAR1"


class BadParquet(Exception):
    """The whole file cannot be read."""


def is_parquet(data: bytes, suffix: str) -> bool:
    return suffix == ".parquet" or (data.startswith(_MAGIC) and data.endswith(_MAGIC))


def parquet_rows(data: bytes) -> list[Row]:
    try:
        import pyarrow.parquet  # type: ignore[import-untyped]
    except ImportError:
        raise BadParquet("Parquet needs an extra: pip install 'thinkgate[parquet]'") from None
    try:
        records = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read().to_pylist()
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise BadParquet(f"this is not a whole Parquet file ({error})") from None
    return [
        Row(number, {column: _without_nulls(value) for column, value in record.items()})
        for number, record in enumerate(records, 1)
    ]


def _without_nulls(value: Any) -> Any:
    """Parquet gives each object of a column the fields of all the others, as nulls."""
    if isinstance(value, dict):
        return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
