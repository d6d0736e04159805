"""The one way in for every kind of table, in every format."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from dglkg.data.columns import EVENT_VALUES, plain, read_by_position
from dglkg.data.database import literal, literals
from dglkg.data.read import workbooks
from dglkg.data.read.cells import MISSING, WHOLE
from dglkg.data.read.delimited import read_delimited
from dglkg.data.read.files import format_of, is_parquet, open_bytes, parts_of, plain_copy, text_blocks
from dglkg.data.read.json_lines import is_json, read_json
from dglkg.data.read.rdf import is_rdf, read_rdf
from dglkg.data.read.sql import read_sql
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
_IS_RATING = "regexp_matches(lower(event), '(^|[^a-z])(rat(e|ed|ing)|review(ed)?)($|[^a-z])')"
_TOTAL = r"(?i)(grand |sub[ -]?)?(totals?|sum)( général)?:?|summe|gesamt\w*"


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
            return read_parquet(file, str(path), request, path.stat().st_size)
        # Some programs give delimited text a workbook's extension.
        if format_of(path) in workbooks.EXTENSIONS and file.peek(2)[:2] in (b"PK", b"\xd0\xcf"):
            return workbooks.read_workbook(file.read(), path, sheet, request)
        text = plain_copy(file, path, request.options.encoding, request.database.new_file())
    top = next(text_blocks(text), "")
    if path.name.endswith("2id.txt") and top.partition("\n")[0].strip().isdecimal():
        folder = shlex.quote(str(path.parent))
        raise DglkgError(f"{path} is in OpenKE's layout; give its folder, as in `dglkg prepare {folder}`")
    if format_of(path) == ".sql":
        return read_sql(text, path, request)
    if is_rdf(path, top):
        return read_rdf(text, path, request)
    return (read_json if is_json(path, top) else read_delimited)(text, str(path), request)


def read_parts(readers: Iterable[PartReader], request: ReadRequest) -> Table:
    """Read the parts one after another into one table."""
    database, name, kind = request.database, request.database.new_name(), request.kind
    parts: list[TablePart] = []
    first_rows, size = [], 0
    for read in readers:
        part = read(replace(request, kind=replace(kind, needs_extra=False)) if parts else request)
        part = _settle(part, request)
        first_rows.append(size)
        size += database.count(PART)
        if parts:
            for role in part.places:
                database.run(f'ALTER TABLE {name} ADD COLUMN IF NOT EXISTS "{role}" VARCHAR')
            database.run(f"INSERT INTO {name} BY NAME FROM {PART}; DROP TABLE {PART}")
        else:
            database.run(f"ALTER TABLE {PART} RENAME TO {name}")
        if part.sample and not any(part.header) and not kind.is_query:
            request.report.warnings.append(read_by_position(kind, part.origin, part.places, len(part.header)))
        parts.append(part._replace(sample=[]) if parts else part)

    def line_of(row: int) -> int:
        return database.value(f"SELECT line FROM {name} WHERE rowid = {row}")

    table = _whole_rows(Table(name, kind, parts, first_rows, size, line_of), request)
    if request.options.missing is None and not kind.is_query:
        _check_ids(table, request)
    return table


def _settle(part: TablePart, request: ReadRequest) -> TablePart:
    """Decide what only a whole column can tell, and give the part a column for each required role."""
    places, texts = dict(part.places), {}

    def any_row(condition: str) -> bool:
        return bool(request.database.rows(f"FROM {PART} WHERE {condition} LIMIT 1"))

    # One gap in a column of whole numbers makes pandas save them all as 12347.0.
    for role in places.keys() & {*request.kind.required, "basket"}:
        others = literals(["", part.heading(role), *MISSING])
        if not any_row(f""""{role}" NOT IN {others} AND NOT regexp_full_match("{role}", '{WHOLE}')"""):
            texts[role] = f"""regexp_replace("{role}", '[.]0$', '')"""
    if "rating" not in request.named and plain(part.heading("rating").rpartition(".")[2]) in EVENT_VALUES:
        texts["rating"] = f"CASE WHEN {_IS_RATING} THEN rating ELSE '' END"
        if not any_row(f"{_IS_RATING} AND rating != ''"):
            del places["rating"]
    if "label" in places and not part.heading("label") and "label" not in request.named:
        if not any_row("label NOT IN ('', '0', '0.0')"):
            del places["label"]
    if texts or places != part.places:
        roles = ", ".join(f"""{texts.get(role, f'"{role}"')} AS "{role}" """ for role in places)
        request.database.run(f"CREATE OR REPLACE TABLE {PART} AS SELECT line, {roles} FROM {PART}")
    if "basket" in places:
        request.database.run(f"""ALTER TABLE {PART} ADD COLUMN IF NOT EXISTS "user" VARCHAR DEFAULT ''""")
    return part._replace(places=places)


def _whole_rows(table: Table, request: ReadRequest) -> Table:
    """The table without its blank rows, repeats of its header, totals, and rows that lack an id."""
    database, report, kind, first = request.database, request.report, request.kind, table.parts[0]
    faults = {}  # the condition for each; a row has only the first that it meets
    if first.is_text:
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
    if kind.id_first:
        role = kind.required[0]
        totals = database.column(
            f"""SELECT "{role}" FROM {table.view} WHERE regexp_full_match("{role}", '{_TOTAL}')"""
        )
        if totals and (unknown := set(totals) - request.known(totals)) and request.known_ids:
            faults["total"] = f'"{role}" IN {literals(unknown)}'
    cases = " ".join(f"WHEN {condition} THEN '{fault}'" for fault, condition in faults.items())
    found = database.rows(f"""
        SELECT fault, count(*), min(rowid) FROM (SELECT CASE {cases} END AS fault, rowid FROM {table.view})
        WHERE fault IS NOT NULL GROUP BY fault ORDER BY min(rowid)""")

    for fault, count, row in found:
        what, _, role = fault.partition(" ")
        if what == "header":
            report.drop("repeated_headers", count, f"{table.origin}: repeats of the header, left out")
        elif what == "total":
            report.drop("total_rows", count, f"rows of totals, left out (the first is {table.where(row)})")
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
    database.run(
        f"CREATE VIEW {view} AS SELECT rowid AS row, * EXCLUDE (line) FROM {table.view} WHERE {whole}"
    )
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
