"""The one way in for every kind of table, in every format."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from dglkg.data.columns import read_by_position
from dglkg.data.database import literal, literals, rows_in
from dglkg.data.kinds import EVENT_VALUES, plain
from dglkg.data.read import files, workbooks
from dglkg.data.read.cells import MISSING, WHOLE
from dglkg.data.read.delimited import read_delimited
from dglkg.data.read.json_lines import is_json, read_json
from dglkg.data.read.rdf import is_rdf, read_rdf
from dglkg.data.read.sql import read_sql
from dglkg.data.read.table import ReadRequest, Table, TablePart
from dglkg.data.read.typed import read_frame, read_parquet
from dglkg.errors import DglkgError, option
from dglkg.storage import PathLike

# A data frame; a file, folder or pattern; or a list of these, which are parts of one table.
Source: TypeAlias = pd.DataFrame | PathLike | Sequence[pd.DataFrame | PathLike]

# As ids these are text like any other, but they probably stand for no value.
_SUSPECT_IDS = ("\\N", "NULL", "null", "N/A", "#N/A", "NaN", "nan", "None", "<NA>")
_IS_RATING = "regexp_matches(lower(event), '(^|[^a-z])(rat(e|ed|ing)|review(ed)?)($|[^a-z])')"
_CASES = (str.capitalize, str.title, str.upper, str.lower)
_TOTAL_WORDS = ("Total", "Totals", "Grand total", "Subtotal", "Sum", "Summe", "Gesamt", "Gesamtergebnis")
_TOTALS = {case(word) + end for word in _TOTAL_WORDS for case in _CASES for end in ("", ":")}


def read_table(source: Source, request: ReadRequest) -> Table:
    """Read a table's columns as text. Every row of the result has all its ids."""
    return read_parts(_parts(source, request), request)


def files_of(source: Source | None) -> list[Path]:
    """The files that a source stands for, and the folders of parts among it."""
    paths = [
        workbooks.split_sheet(Path(one))[0] for one in _listed(source) if isinstance(one, str | os.PathLike)
    ]
    return [file for path in paths for file in ([path] if path.is_dir() else files.parts_of(path))]


def refuse_graph(given: Any) -> None:
    """Point someone who gives a DGL graph to the function that takes one."""
    if hasattr(given, "canonical_etypes"):
        raise DglkgError("this is a DGL graph; turn it into a data set with dglkg.Dataset.from_dgl(graph)")


def _listed(source: Source | None) -> Sequence[Any]:
    return source if isinstance(source, list | tuple) else [source]


def _parts(source: Source, request: ReadRequest) -> Iterator[TablePart]:
    """Read each part in turn."""
    kind = request.kind
    amending = replace(kind, needs_extra=False)  # a later part may have only some of the columns
    for one in _listed(source) or [source]:
        refuse_graph(one)
        if isinstance(one, pd.DataFrame):
            yield read_frame(one, replace(request, kind=kind))
        elif not isinstance(one, str | os.PathLike):
            raise DglkgError(f"the {kind.name} table is a {type(one).__name__}; give a data frame or a path")
        elif "://" in str(one):
            raise DglkgError(f"{one} is an address, and dglkg reads only local files; download it first")
        else:
            path, sheet = workbooks.split_sheet(Path(one))
            for file, constants in files.parts_of(path).items():
                yield _read_file(file, sheet, replace(request, kind=kind, constants=constants))
                kind = amending
        kind = amending


def _read_file(path: Path, sheet: str | None, request: ReadRequest) -> TablePart:
    extension = files.format_of(path)
    with files.unpacked(path, request.database.new_file()) as file:
        if files.is_parquet(file):
            return read_parquet(file, str(path), request, path.stat().st_size)
        # Some programs give delimited text a workbook's extension.
        if extension in workbooks.EXTENSIONS and files.first_bytes(file).startswith((b"PK", b"\xd0\xcf")):
            return workbooks.read_workbook(file, path, sheet, request)
        text = files.plain_copy(file, path, request.options.encoding, request.database.new_file())
    top = next(files.text_blocks(text), "")
    if path.name.endswith("2id.txt") and top.partition("\n")[0].strip().isdecimal():
        folder = shlex.quote(str(path.parent))
        raise DglkgError(f"{path} is in OpenKE's layout; give its folder, as in `dglkg prepare {folder}`")
    if extension == ".sql":
        return read_sql(text, path, request)
    if is_rdf(path, top):
        return read_rdf(text, path, request)
    return (read_json if is_json(path, top) else read_delimited)(text, str(path), request)


def read_parts(reading: Iterable[TablePart], request: ReadRequest) -> Table:
    """Read the parts one after another into one table."""
    database, name, kind = request.database, request.database.new_name(), request.kind
    parts: list[TablePart] = []
    first_rows, size = [], 0
    for part in (_settle(each, request) for each in reading):
        first_rows.append(size)
        size += database.count(rows_in(part.file))
        if part.sample and not any(part.header) and not kind.is_query:
            request.report.warnings.append(read_by_position(kind, part.origin, part.places, len(part.header)))
        parts.append(part._replace(sample=[]) if parts else part)
    database.run(f"""
        CREATE VIEW {name} AS SELECT {first_rows}[file_index::INTEGER + 1] + file_row_number AS row, *
        FROM {rows_in(*(part.file for part in parts))}""")

    def line_of(row: int) -> int:
        return database.value(f"SELECT line FROM {name} WHERE row = {row}")

    table = _whole_rows(Table(name, kind, parts, first_rows, size, line_of), request)
    if request.options.missing is None and not kind.is_query:
        _check_ids(table, request)
    return table


def _settle(part: TablePart, request: ReadRequest) -> TablePart:
    """Decide what only a whole column can tell, and rewrite the part if that changes anything."""
    places, rows, has_rows = dict(part.places), rows_in(part.file), request.database.has_rows
    texts = {"user": "''"} if "basket" in places and "user" not in places else {}
    # One gap in a column of whole numbers makes pandas save them all as 12347.0.
    for role in places.keys() & {*request.kind.required, "basket"}:
        is_id = f'"{role}" NOT IN {literals(["", part.heading(role), *MISSING])}'
        if not has_rows(f"""{rows} WHERE {is_id} AND NOT regexp_full_match("{role}", '{WHOLE}')"""):
            texts[role] = f"""regexp_replace("{role}", '[.]0$', '')"""
    if "rating" not in request.named and plain(part.heading("rating").rpartition(".")[2]) in EVENT_VALUES:
        texts["rating"] = f"CASE WHEN {_IS_RATING} THEN rating ELSE '' END"
        if not has_rows(f"{rows} WHERE {_IS_RATING} AND rating != ''"):
            del places["rating"], texts["rating"]
    is_guessed = "label" in places and not part.heading("label") and "label" not in request.named
    if is_guessed and not has_rows(f"{rows} WHERE label NOT IN ('', '0', '0.0')"):
        del places["label"]
    if texts or places != part.places:
        texts = {role: f'"{role}"' for role in places} | texts
        roles = ", ".join(f'{text} AS "{role}"' for role, text in texts.items())
        return part._replace(places=places, file=request.database.keep(f"SELECT line, {roles} FROM {rows}"))
    return part


def _whole_rows(table: Table, request: ReadRequest) -> Table:
    """The table without repeats of its header, totals, and rows that lack an id."""
    database, kind, first = request.database, request.kind, table.parts[0]
    no_value, columns = literals(["", *(request.options.missing or ())]), "* EXCLUDE (line)"
    faults = {}  # the condition for each reason and its words; a row has only the first that it meets
    if first.is_text and len(first.places) > 1 and any(first.header):
        is_header = (f'"{role}" = {literal(first.heading(role))}' for role in first.places)
        faults["repeated_headers", "repeats of the header"] = " AND ".join(is_header)
    if request.known_ids:
        faults["total_rows", "totals"] = (
            f'"{kind.required[0]}" IN {literals(_TOTALS - request.known(_TOTALS))}'
        )
    faults |= {("rows_with_empty_id", f"no {role}"): f'"{role}" IN {no_value}' for role in kind.required}
    if table.has("basket"):  # A row with a basket and no user is a guest's.
        faults["rows_with_empty_id", "no user"] += f" AND coalesce(basket, '') IN {no_value}"
        columns += f""" REPLACE (if("user" IN {no_value}, '', "user") AS "user")"""
    whole, size, view = "true", table.size, database.new_name()
    for (reason, what), condition in faults.items():
        [(count, row)] = database.rows(
            f"SELECT count(*), min(row) FROM {table.view} WHERE {condition} AND {whole}"
        )
        if not count:
            continue
        if kind.is_query and reason == "rows_with_empty_id":
            raise DglkgError(f"{table.where(row)} has {what}; fill or remove the row")
        request.report.drop(reason, count, f"rows with {what}, left out (the first is {table.where(row)})")
        whole, size = f"{whole} AND ({condition}) IS NOT TRUE", size - count
    database.run(f"CREATE VIEW {view} AS SELECT {columns} FROM {table.view} WHERE {whole}")
    return replace(table, view=view, size=size)


def _check_ids(table: Table, request: ReadRequest) -> None:
    """Point out an id that probably stands for no value. One that matters is common, so the top will do."""
    for role in table.kind.required:
        top = f'SELECT "{role}" AS id FROM {table.view} LIMIT 100000'
        if text := request.database.value(f"FROM ({top}) WHERE id IN {literals(_SUSPECT_IDS)} LIMIT 1"):
            request.report.warnings.append(
                f"{table.origin}: the {role} {text!r} was read as an id; if it stands for no value, give "
                f"{option('missing', text)}"
            )
