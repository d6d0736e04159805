"""Read Parquet files and data frames, whose typed columns become the text that a CSV file would hold."""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dglkg.data.columns import Kind, find_columns, missing_columns, no_such_column
from dglkg.data.files import check_unpacked
from dglkg.data.table import TEXT, Column, ColumnBuilder, Table
from dglkg.errors import DglkgError

BATCH = 65_536  # rows


def read_parquet(file: io.BufferedReader, path: Path, kind: Kind, named: Mapping[str, str]) -> Table:
    parquet = pq.ParquetFile(file if file.seekable() else io.BytesIO(file.read()))
    groups = [parquet.metadata.row_group(group) for group in range(parquet.num_row_groups)]
    if path.is_file():
        unpacked = sum(max(group.total_byte_size, group.num_rows) for group in groups)
        check_unpacked(path, path.stat().st_size, unpacked)
    # pandas stores a named index last, though its user sees it first, and a run of numbers as its ends.
    index = (parquet.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    runs = {run["name"]: run for run in index if isinstance(run, dict) and run["name"]}
    stored = sorted(parquet.schema_arrow.names, key=lambda name: name not in index or name.startswith("__"))
    header = [name for name in runs if name not in stored] + stored
    rows = np.arange(parquet.metadata.num_rows)
    headings = {role: header[place] for role, place in _places(kind, header, named, str(path)).items()}
    columns = {}
    for role, heading in headings.items():
        chunks: Iterable[pa.Array]
        if heading in stored:
            chunks = (batch.column(0) for batch in parquet.iter_batches(BATCH, columns=[heading]))
        else:
            chunks = [pa.array(runs[heading]["start"] + runs[heading]["step"] * rows)]
        columns[role] = _column(chunks, role in kind.required, f"{path}: column {heading!r}")
    return Table(str(path), columns, rows + 1, "row", headings)


def read_frame(frame: pd.DataFrame, kind: Kind, named: Mapping[str, str]) -> Table:
    origin = f"the {kind.name} table"
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    header = [str(name) for name in frame.columns]
    places = _places(kind, header, named, origin)
    columns = {}
    for role, place in places.items():
        cells = frame.iloc[:, place]
        try:
            whole = pa.table({"cells": pa.array(cells, from_pandas=True)})["cells"]
        except (pa.ArrowException, OverflowError):  # mixed types, or integers past 64 bits
            whole = pa.chunked_array([pa.array(cells.map(str, na_action="ignore"), from_pandas=True)])
        columns[role] = _column(whole.chunks, role in kind.required, f"{origin}: column {header[place]!r}")
    headings = {role: header[place] for role, place in places.items()}
    return Table(origin, columns, np.arange(1, len(frame) + 1), "row", headings)


def _places(kind: Kind, header: Sequence[str], named: Mapping[str, str], origin: str) -> dict[str, int]:
    places = find_columns(kind, header, named, origin, is_header=True)
    if missing_columns(kind, places):
        raise no_such_column(kind, header, places, origin)
    return places


def _column(chunks: Iterable[pa.Array], is_id: bool, where: str) -> Column:
    builder = ColumnBuilder()
    for chunk in chunks:
        builder.add(_as_text(chunk, is_id, where))
    return builder.finish()


def _as_text(cells: pa.Array, is_id: bool, where: str) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    try:
        if not is_id and (pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type)):
            return pc.binary_join(cells.cast(pa.large_list(TEXT)), pa.scalar("|", TEXT))
        if pa.types.is_floating(cells.type):
            # One missing value turns a column of integers into floats: 7.0 is then the id 7.
            numbers = cells.to_numpy(zero_copy_only=False)
            if is_id and (np.abs(numbers) > 2 ** (np.finfo(numbers.dtype).nmant + 1)).any():
                raise DglkgError(
                    f"{where} holds floating-point numbers too large to be exact ids; "
                    "store it as text or integers"
                )
            whole = (numbers == np.trunc(numbers)) & (np.abs(numbers) < 2**63)
            integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(TEXT)
            return pc.if_else(whole, integers, pa.array(numbers, from_pandas=True).cast(TEXT))
        return cells.cast(TEXT)
    except pa.ArrowException:
        raise DglkgError(f"{where} holds {cells.type}; store it as text") from None
