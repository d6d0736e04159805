"""The one way in for every kind of table."""

import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from dglkg.data.columns import Kind
from dglkg.data.delimited import BareQuotes, read_delimited
from dglkg.data.files import is_parquet, open_bytes, text_lines
from dglkg.data.options import Options
from dglkg.data.report import Report
from dglkg.data.table import Table
from dglkg.data.typed import read_frame, read_parquet
from dglkg.errors import DglkgError
from dglkg.storage import PathLike

Source: TypeAlias = pd.DataFrame | PathLike


def read_table(source: Source, kind: Kind, options: Options, report: Report) -> Table:
    """The columns of this kind, as text. Every row that comes back has all its ids."""
    if isinstance(source, pd.DataFrame):
        table = read_frame(source, kind, options.columns)
    elif isinstance(source, str | os.PathLike):
        try:
            table = _read_file(Path(source), kind, options, report, quotes=True)
        except BareQuotes:
            if not Path(source).is_file():  # a pipe cannot be read again
                raise DglkgError(f"{source} has stray quotes; save it to a file and give that") from None
            table = _read_file(Path(source), kind, options, report, quotes=False)
    else:
        raise DglkgError(f"the {kind.name} table is a {type(source).__name__}; give a data frame or a path")
    return _whole_rows(table, kind, report)


def _read_file(path: Path, kind: Kind, options: Options, report: Report, quotes: bool) -> Table:
    with open_bytes(path) as file:
        if is_parquet(file):
            return read_parquet(file, path, kind, options.columns)
        return read_delimited(
            text_lines(file, path, options.encoding), str(path), kind, options, report, quotes
        )


def _whole_rows(table: Table, kind: Kind, report: Report) -> Table:
    blank = np.logical_and.reduce([column.equals("") for column in table.columns.values()])
    if table.unit == "line":
        table = table.keep(~blank)
        _refuse_line_breaks(table, kind)
        if len(table.columns) > 1:
            again = np.logical_and.reduce([table[role].equals(text) for role, text in table.headings.items()])
            report.drop("repeated_headers", again.sum(), f"{table.origin}: repeats of the header, left out")
            table = table.keep(~again)
    for role in kind.required:
        if (empty := table[role].equals("")).any():
            if kind.is_query:
                raise DglkgError(f"{table.where(empty)} has no {role}; fill or remove the row")
            warning = f"rows with no {role}, left out (the first is {table.where(empty)})"
            report.drop("rows_with_empty_id", empty.sum(), warning)
            table = table.keep(~empty)
    return table


def _refuse_line_breaks(table: Table, kind: Kind) -> None:
    """Two stray quotes are valid CSV, and make one id of all the rows between them."""
    for role in kind.required:
        broken = pc.match_substring(table[role].values, "\n").to_numpy(zero_copy_only=False)
        if (rows := broken[table[role].codes]).any():
            raise DglkgError(
                f"{table.where(rows)} ends a {role} that runs over several lines; remove its stray quotes"
            )
