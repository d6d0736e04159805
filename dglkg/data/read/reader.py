"""The one way in for every kind of table, in every format."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from dglkg.data.database import literal, literals
from dglkg.data.read import workbooks
from dglkg.data.read.delimited import read_delimited
from dglkg.data.read.files import format_of, is_parquet, open_bytes, parts_of, text_blocks
from dglkg.data.read.json_lines import is_json, read_json
from dglkg.data.read.rdf import is_rdf, read_rdf
from dglkg.data.read.table import PART, ReadRequest, Table, TablePart
from dglkg.data.read.typed import read_frame, read_parquet
from dglkg.errors import DglkgError, option
from dglkg.storage import PathLike

# A data frame; a file, folder or pattern; or a list of these, which are parts of one table.
Source: TypeAlias = pd.DataFrame | PathLike | Sequence[pd.DataFrame | PathLike]
# It puts one part's rows into the database's table `PART`.
PartReader: TypeAlias = Callable[[ReadRequest], TablePart]

# As ids these are text like any other, but they probably stand for no value.
_SUSPECT_IDS = ("\\N", "NULL", "null", "N/A", "#N/A", "NaN", "nan", "None", "<NA>")


def read_table(source: Source, request: ReadRequest) -> Table:
    """Read a table's columns as text. Every row of the result has all its ids."""
    return read_parts(_part_readers(source, request.kind.name), request)


def files_of(source: Source | None) -> list[Path]:
    """The files that a source stands for, and the folders of parts among it."""
    paths = [
        workbooks.split_sheet(Path(one))[0] for one in _listed(source) if isinstance(one, str | os.PathLike)
    ]
    return [file for path in paths for file in ([path] if path.is_dir() else parts_of(path))]


def refuse_graph(given: Any) -> None:
    """Point someone who gives a DGL graph to the function that takes one."""
    if hasattr(given, "canonical_etypes"):
        raise DglkgError("this is a DGL graph; turn it into a data set with dglkg.Dataset.from_dgl(graph)")


def _listed(source: Source | None) -> Sequence[Any]:
    return source if isinstance(source, list | tuple) else [source]


def _part_readers(source: Source, name: str) -> Iterator[PartReader]:
    for one in _listed(source) or [source]:
        refuse_graph(one)
        if isinstance(one, pd.DataFrame):
            yield partial(read_frame, one)
        elif not isinstance(one, str | os.PathLike):
            raise DglkgError(f"the {name} table is a {type(source).__name__}; give a data frame or a path")
        elif "://" in str(one):
            raise DglkgError(f"{one} is an address, and dglkg reads only local files; download it first")
        else:
            path, sheet = workbooks.split_sheet(Path(one))
            for file, constants in parts_of(path).items():
                yield partial(_read_file, file, sheet, constants)


def _read_file(path: Path, sheet: str | None, constants: dict[str, str], request: ReadRequest) -> TablePart:
    request = replace(request, constants=constants)
    with open_bytes(path) as file:
        if is_parquet(file):
            return read_parquet(file, path, request)
        # Some programs give delimited text a workbook's extension.
        if format_of(path) in workbooks.EXTENSIONS and file.peek(2)[:2] in (b"PK", b"\xd0\xcf"):
            return workbooks.read_workbook(file.read(), path, sheet, request)
        rest = text_blocks(file, path, request.options.encoding)
        top = next(rest, "")
        blocks = chain([top], rest)
        if is_json(path, top):
            return read_json(blocks, str(path), request)
        if is_rdf(path, top):
            return read_rdf(blocks, path, request)
        return read_delimited(blocks, str(path), request)


def read_parts(readers: Iterable[PartReader], request: ReadRequest) -> Table:
    """Read the parts one after another into one table."""
    database, name = request.database, request.database.new_name()
    parts: list[TablePart] = []
    first_rows, size = [], 0
    for read in readers:
        part = read(replace(request, kind=replace(request.kind, needs_extra=False)) if parts else request)
        rows = database.count(PART)
        if parts:
            for role in part.places:
                database.run(f'ALTER TABLE {name} ADD COLUMN IF NOT EXISTS "{role}" VARCHAR')
            database.run(f"INSERT INTO {name} BY NAME FROM {PART}; DROP TABLE {PART}")
        else:
            database.run(f"ALTER TABLE {PART} RENAME TO {name}")
        first_rows.append(database.value(f"SELECT coalesce(max(rowid), -1) + 1 FROM {name}") - rows)
        size += rows
        parts.append(part._replace(sample=[]) if parts else part)
    table = _whole_rows(Table(name, request.kind, parts, first_rows, size), request)
    if request.options.missing is None and not request.kind.is_query:
        _check_ids(table, request)
    return table


def _whole_rows(table: Table, request: ReadRequest) -> Table:
    """The table without its blank rows, repeats of its header, and rows that lack an id."""
    database, report, kind, first = request.database, request.report, request.kind, table.parts[0]
    faults = {}  # the condition for each; a row has only the first that it meets
    if first.line_of:
        faults["blank"] = " AND ".join(f"\"{role}\" = ''" for role in first.places)
        if len(first.places) > 1 and any(first.header):
            faults["header"] = " AND ".join(
                f'"{role}" = {literal(first.heading(role))}' for role in first.places
            )
        faults |= {f"broken {role}": f'contains("{role}", chr(10))' for role in kind.required}
    no_value = literals(["", *(request.options.missing or ())])
    faults |= {f"empty {role}": f'"{role}" IN {no_value}' for role in kind.required}
    if table.has("basket"):  # A row with a basket and no user is a guest's.
        faults["empty user"] += f" AND coalesce(basket, '') IN {no_value}"
    cases = " ".join(f"WHEN {condition} THEN '{fault}'" for fault, condition in faults.items())
    found = database.rows(f"""
        SELECT fault, count(*), min(rowid) FROM (SELECT CASE {cases} END AS fault, rowid FROM {table.view})
        WHERE fault IS NOT NULL GROUP BY fault ORDER BY min(rowid)""")

    for fault, count, row in found:
        what, _, role = fault.partition(" ")
        if what == "header":
            report.drop("repeated_headers", count, f"{table.origin}: repeats of the header, left out")
        elif what == "broken":
            raise DglkgError(
                f"{table.where(row)} ends a {role} that runs over several lines; remove its stray quotes"
            )
        elif what == "empty" and kind.is_query:
            raise DglkgError(f"{table.where(row)} has no {role}; fill or remove the row")
        elif what == "empty":
            warning = f"rows with no {role}, left out (the first is {table.where(row)})"
            report.drop("rows_with_empty_id", count, warning)
    removed = {fault: count for fault, count, _ in found}
    whole = " AND ".join(f"({faults[fault]}) IS NOT TRUE" for fault in removed) or "true"
    view = database.new_name()
    database.run(f"CREATE VIEW {view} AS SELECT rowid AS row, * FROM {table.view} WHERE {whole}")
    return replace(table, view=view, size=table.size - sum(removed.values()))


def _check_ids(table: Table, request: ReadRequest) -> None:
    """Point out an id that probably stands for no value. One that matters is common, so the top will do."""
    for role in table.kind.required:
        top = f'SELECT "{role}" AS id FROM {table.view} LIMIT 100000'
        if text := request.database.value(f"FROM ({top}) WHERE id IN {literals(_SUSPECT_IDS)} LIMIT 1"):
            request.report.warnings.append(
                f"{table.origin}: the {role} {text!r} was read as an id; if it stands for no value, give "
                f"{option('missing', text)}"
            )
