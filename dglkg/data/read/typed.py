"""Read Parquet files and data frames, whose typed columns become the text that a CSV file would hold."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dglkg.data.read.cells import cell_text
from dglkg.data.read.files import check_unpacked
from dglkg.data.read.table import SAMPLE_ROWS, Batch, ReadRequest, TablePart
from dglkg.errors import DglkgError

TEXT = pa.large_string()
_LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)
INEXACT = "holds floating-point numbers too large to be exact ids; store it as text or integers"


def read_parquet(file: Path, origin: str, request: ReadRequest, size: int = 0) -> TablePart:
    """`size` is that of the user's file, which limits what it may unpack to."""
    parquet = pq.ParquetFile(file, pre_buffer=False)  # else it keeps all that it has read
    if size:
        groups = [parquet.metadata.row_group(group) for group in range(parquet.num_row_groups)]
        check_unpacked(origin, size, sum(max(group.total_byte_size, group.num_rows) for group in groups))
    # pandas stores a named index last, though its user sees it first. Of a range it stores only the ends.
    index = (parquet.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    stored = sorted(parquet.schema_arrow.names, key=lambda name: name not in index or name.startswith("__"))
    ranges = {each["name"]: each for each in index if isinstance(each, dict) and each["name"]}
    header = [name for name in ranges if name not in stored] + stored

    def batches(places: Sequence[int], size: int) -> Iterator[dict[int, Any]]:
        done = 0
        wanted = [header[place] for place in places if header[place] in stored]
        for batch in parquet.iter_batches(size, columns=wanted, use_threads=False):
            rows = np.arange(done, done := done + batch.num_rows)
            columns = {name: pa.array(ends["start"] + ends["step"] * rows) for name, ends in ranges.items()}
            columns |= zip(batch.schema.names, batch.columns, strict=True)
            yield {place: columns[header[place]] for place in places}

    return _read(origin, header, batches, request)


def read_frame(frame: pd.DataFrame, request: ReadRequest) -> TablePart:
    frame = with_named_index(frame)

    def batches(places: Sequence[int], size: int) -> Iterator[dict[int, Any]]:
        for start in range(0, len(frame), size):
            yield {place: frame.iloc[start : start + size, place] for place in places}

    return _read(f"the {request.kind.name} table", [str(name) for name in frame.columns], batches, request)


def with_named_index(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame whose index, if it has a name, is its first column."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        return frame.reset_index(allow_duplicates=True)
    return frame


def _read(
    origin: str,
    header: list[str],
    batches: Callable[[Sequence[int], int], Iterator[dict[int, Any]]],
    request: ReadRequest,
) -> TablePart:
    """`batches` gives the columns at some places, so many rows at a time."""
    top = next(batches(range(len(header)), SAMPLE_ROWS), {})
    part = request.describe(origin, header, [_sample_texts(top.get(at, [])) for at in range(len(header))])
    ids = {part.places.get(role) for role in request.kind.required}

    def texts() -> Iterator[Batch]:
        done = 0
        for batch in batches(part.used(len(header)), part.batch_rows):
            cells = {at: as_text(batch[at], at in ids, f"{origin}: column {header[at]!r}") for at in batch}
            yield 1 + np.arange(done, done := done + len(cells[min(cells)])), cells

    return request.insert(part, texts(), len(header))


def _sample_texts(cells: pa.Array | pd.Series) -> list[str]:
    with suppress(DglkgError):  # nothing in a column that is not used may stop the work
        return as_text(cells, False, "").fill_null("").to_pylist() if len(cells) else []
    return []


def as_text(cells: pa.Array | pd.Series, is_id: bool, where: str) -> pa.Array:
    """A column as text. Whole numbers have no decimal point, and lists and records become JSON."""
    if isinstance(cells, pd.Series):
        try:
            cells = pa.table({"cells": pa.array(cells, from_pandas=True)})["cells"].combine_chunks()
        except (pa.ArrowException, OverflowError):  # mixed types, or integers past 64 bits
            return pa.array(cells.map(cell_text, na_action="ignore"), TEXT, from_pandas=True)
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if isinstance(cells, _LISTS) and pa.types.is_floating(cells.type.value_type):
        # For vectors, this is several times as fast as JSON. Floats of any size are exact as 64 bits.
        lists = cells.cast(pa.large_list(pa.float64()))
        numbers = lists.values.cast(TEXT).fill_null("null")
        start, comma, end, nothing = (pa.scalar(text, TEXT) for text in ("[", ", ", "]", ""))
        inside = pc.binary_join(pa.LargeListArray.from_arrays(lists.offsets, numbers), comma)
        return pc.if_else(cells.is_valid(), pc.binary_join_element_wise(start, inside, end, nothing), nothing)
    if pa.types.is_nested(cells.type) or isinstance(cells.type, pa.BaseExtensionType):
        return pa.array([cell_text(cell) for cell in cells.to_pylist()], TEXT)
    try:
        if not pa.types.is_floating(cells.type):
            return cells.cast(TEXT)
        # One missing value turns a column of integers into floats: 7.0 is then the id 7.
        numbers = cells.to_numpy(zero_copy_only=False)
        if is_id and (np.abs(numbers) > 2 ** (np.finfo(numbers.dtype).nmant + 1)).any():
            raise DglkgError(f"{where} {INEXACT}")
        whole = (numbers == np.trunc(numbers)) & (np.abs(numbers) < 2**63)
        integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(TEXT)
        return pc.if_else(whole, integers, pa.array(numbers, from_pandas=True).cast(TEXT))
    except pa.ArrowException:
        raise DglkgError(f"{where} holds {cells.type}; store it as text") from None
