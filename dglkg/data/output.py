"""Write a result table, a frame at a time, as Parquet, CSV or JSON Lines."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dglkg.errors import DglkgError
from dglkg.progress import log
from dglkg.storage import PathLike, check_file, new_file

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_PLAIN_NUMBER = r"^-\d+(\.\d+)?$"


def check_table(path: PathLike, overwrite: bool, inputs: object = ()) -> None:
    """Refuse an output table that we cannot write, before any work is spent on it."""
    if Path(path).suffix.lower() not in _WRITERS:
        raise DglkgError(f"{path} has an unknown extension; end it in {', '.join(_WRITERS)}")
    check_file(path, overwrite, inputs)


def write_table(
    frames: Iterable[pd.DataFrame],
    path: PathLike,
    overwrite: bool = False,
    types: Mapping[str, pa.DataType] | None = None,
) -> int:
    """Write the frames as one table, whole or not at all, and return its number of rows.

    Parquet takes its types from the first frame. Give in `types` those that it may not show, such
    as that of a column of empty lists.
    """
    check_table(path, overwrite)
    rows, types = 0, types or {}

    def tables() -> Iterator[pa.Table]:
        nonlocal rows
        for frame in frames:
            rows += len(frame)
            yield pa.table({name: pa.array(frame[name], types.get(name), from_pandas=True) for name in frame})

    with new_file(path, overwrite) as draft:
        _WRITERS[Path(path).suffix.lower()](tables(), draft)
    return rows


def write_parquet(tables: Iterator[pa.Table], path: Path) -> None:
    first = next(tables, pa.table({}))
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))


def _write_json_lines(tables: Iterator[pa.Table], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for table in tables:
            for place, column in enumerate(table.columns):
                if pa.types.is_floating(column.type):  # JSON has no infinity
                    finite = pc.if_else(pc.is_finite(column), column, None)
                    table = table.set_column(place, table.field(place), finite)
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in table.to_pylist())


def _write_csv(tables: Iterator[pa.Table], path: Path) -> None:
    guarded = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, table in enumerate(tables):
            columns, has_returns = {}, False
            for name, column in zip(table.column_names, table.columns, strict=True):
                if pa.types.is_nested(column.type):
                    column = pa.array([json.dumps(cell, ensure_ascii=False) for cell in column.to_pylist()])
                elif column.type in (pa.string(), pa.large_string()) or pa.types.is_dictionary(column.type):
                    column, count = _guard(column.cast(pa.string()))
                    guarded += count
                    has_returns |= bool(pc.any(pc.match_substring(column, "\r")).as_py())
                columns[name] = column
            # Before Python 3.11.9, minimal quoting misses a lone carriage return.
            quoting = csv.QUOTE_NONNUMERIC if has_returns else csv.QUOTE_MINIMAL
            frame = pa.table(columns).to_pandas(integer_object_nulls=True)
            frame.to_csv(file, header=number == 0, index=False, lineterminator="\n", quoting=quoting)
    if guarded:
        log.warning(
            f"cells that a spreadsheet would run as a formula got an apostrophe in front: {guarded:,}; "
            "write .parquet or .jsonl for the exact text"
        )


def _guard(texts: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
    risky = pc.and_not(
        pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _PLAIN_NUMBER)
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", texts, ""), texts), pc.sum(risky).as_py() or 0


_WRITERS = {".parquet": write_parquet, ".csv": _write_csv, ".jsonl": _write_json_lines}
