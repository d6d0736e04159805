"""Read CSV, TSV and other delimited text with DuckDB."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from dglkg.data.columns import column_option, columns_in_order, qualified
from dglkg.data.database import file_literal, literal
from dglkg.data.read.files import MAX_LINE
from dglkg.data.read.headers import STAND_IN, Layout, cells_of, find_layout, is_blank
from dglkg.data.read.table import PART, SAMPLE_ROWS, SPACES, ReadRequest, TablePart, trimmed
from dglkg.errors import DglkgError

MAX_CELL = 131_072  # characters
TOO_LONG, HOLDS_ROWS, LAST = 1, 2, 3  # the faults that a row can have, and the mark of the last row
# DuckDB can drop the rows after an open quote with no error. So a row with this text ends every copy, and
# must be found.
END = "\x1eend"
_UNTIDY = re.compile(r"\n[\t,;|]+\n")


class Quoting(NamedTuple):
    quote: str
    escape: str


DOUBLED, BACKSLASH, UNQUOTED = Quoting('"', '"'), Quoting('"', "\\"), Quoting("", "")


class Copy(NamedTuple):
    """A tidy UTF-8 copy of a file's rows, in the scratch folder, which is what DuckDB reads."""

    path: Path
    origin: str
    separator: str
    long_separator: str  # the file's own, if `separator` stands in for it
    width: int
    skip: int  # the lines that were left off its top
    spaces: str  # the kinds of space that its cells may hold
    quotings: list[Quoting]  # the ways in which its quotes could be meant, the likeliest first


def read_delimited(
    blocks: Iterator[str], origin: str, request: ReadRequest, layout: Layout | None = None
) -> TablePart:
    """Put the rows of a text table into the database. `blocks` is its text, in whole lines."""
    top = next(blocks, "")
    lines = top.split("\n", SAMPLE_ROWS)[:-1]
    if layout is None and all(map(is_blank, lines)):
        raise DglkgError(
            f"{origin} is empty; give a table with the columns {', '.join(request.kind.required)}"
        )
    is_found = layout is None
    layout = layout or find_layout(lines, origin, request)
    sample = [cells_of(line, layout.separator) for line in lines[layout.skip :] if not is_blank(line)]

    # A separator at the end of the header makes no column, unless the rows have something under it.
    width = max(
        (
            place + 1
            for row in (layout.header, *sample)
            for place, cell in enumerate(row[: len(layout.header)])
            if cell
        ),
        default=len(layout.header),
    )
    if layout.skip and is_found:
        part = request.describe(origin, layout.header[:width], sample)
    else:
        places = columns_in_order(request.kind, len(layout.header), request.named)
        width = max(width, max(places.values()) + 1)
        part = TablePart(origin, [""] * width + list(request.constants), places, sample)
    if is_found:
        _report_layout(lines, layout, part, request)

    rows = chain(top.split("\n", layout.skip)[layout.skip :], blocks)
    copy = _copy(rows, request.database.new_file(), origin, layout, width)
    quoting = _load(copy, part, request)
    return part._replace(line_of=partial(_line_of, copy, quoting))


def _report_layout(lines: list[str], layout: Layout, part: TablePart, request: ReadRequest) -> None:
    above = sum(not is_blank(line) for line in lines[: max(layout.skip - 1, 0)])
    request.report.drop("lines_above_header", above, f"{part.origin}: lines above the header, left out")
    if layout.skip or request.kind.is_query:
        return
    roles = {
        place: role if role in request.kind.roles else "attribute" for role, place in part.places.items()
    }
    read_as = ", ".join(roles.get(place, "(not used)") for place in range(min(len(layout.header), 12)))
    example = column_option(qualified(request.kind, request.kind.required[-1]), "N")
    request.report.warnings.append(
        f"{part.origin} has no header; its columns were read as {read_as}; if that is wrong, name them by "
        f"position, as in {example}"
    )


def _copy(blocks: Iterable[str], path: Path, origin: str, layout: Layout, width: int) -> Copy:
    """Write the rows without the stray spaces and half-blank lines that DuckDB would refuse."""
    separator = layout.separator if len(layout.separator.encode()) == 1 else STAND_IN
    has_quotes = has_backslashes = False
    spaces: set[str] = set()
    with path.open("w", encoding="utf-8", newline="") as file:
        for block in blocks:
            if separator != layout.separator:
                block = block.replace(layout.separator, separator)
            if " \n" in block or _UNTIDY.search("\n" + block):
                block = "\n".join(
                    "" if not line.strip("\t,;| ") else line.rstrip(" ") for line in block.split("\n")
                )
            if separator == " " and ("  " in block or "\n " in "\n" + block):
                block = re.sub(r'("[^"\n]*")|(?<![^ \n]) ', r"\1", block)
            if '"' in block:
                has_quotes, has_backslashes = True, has_backslashes or '\\"' in block
                if '  "' in block:
                    block = re.sub(rf'(?<![^{re.escape(separator)}\n]) +(?=")', "", block)
            spaces.update(space for space in SPACES if space in block)
            file.write(block)
        file.write(END + separator * (width - 1) + "\n")
    # Programs that separate with commas or semicolons always quote. Others often leave quotes as they are.
    may_be_bare = has_quotes and layout.separator not in (",", ";", " ", STAND_IN)
    quotings = [DOUBLED, BACKSLASH] if has_backslashes else [DOUBLED]
    if may_be_bare:
        quotings.append(UNQUOTED)
    long_separator = layout.separator if separator != layout.separator else ""
    in_cells = "".join(sorted(spaces if has_quotes else spaces - {separator, "\n"}))
    quotings = quotings if has_quotes else [UNQUOTED]
    return Copy(path, origin, separator, long_separator, width, layout.skip, in_cells, quotings)


def _load(copy: Copy, part: TablePart, request: ReadRequest) -> Quoting:
    """Read the copy with the first quoting that fits all of it, and return that quoting."""
    database, report = request.database, request.report
    refusals, suspect = [], None
    for quoting in copy.quotings:
        if refusal := _try(copy, quoting, part, request):
            refusals.append(refusal)
            continue
        faults = dict(database.rows(f"SELECT fault, min(rowid) FROM {PART} WHERE fault > 0 GROUP BY fault"))
        if TOO_LONG in faults:
            raise DglkgError(
                f"{copy.origin}, line {_line_of(copy, quoting, faults[TOO_LONG])} has a cell of more than "
                f"{MAX_CELL:,} characters, which is the limit; shorten it, or close its quotes"
            )
        suspect = faults.get(HOLDS_ROWS)
        if suspect is not None and UNQUOTED in copy.quotings and not _try(copy, UNQUOTED, part, request):
            quoting, suspect = UNQUOTED, None
        break
    else:
        raise DglkgError(refusals[0])
    if quoting == UNQUOTED and len(copy.quotings) > 1:
        report.warnings.append(
            f"{copy.origin} has quotes that do not pair up, so all were read as part of its text"
        )
    if suspect is not None:
        report.warnings.append(
            f"{copy.origin}, line {_line_of(copy, quoting, suspect)} ends a quoted cell that seems to hold "
            "whole rows; if those are rows, remove its stray quotes"
        )
    database.run(f"ALTER TABLE {PART} DROP COLUMN fault")
    return quoting


def _try(copy: Copy, quoting: Quoting, part: TablePart, request: ReadRequest) -> str | None:
    """Make the table of rows, or return why that cannot be done."""
    import duckdb

    cells = [f"c{place}" for place in range(copy.width)]
    # Counting bytes is much faster than counting characters, and settles nearly every row.
    longest = [f"greatest({', '.join(f'{size}({cell})' for cell in cells)})" for size in ("strlen", "length")]
    fault = f"WHEN {longest[0]} > {MAX_CELL} AND {longest[1]} > {MAX_CELL} THEN {TOO_LONG}"
    fault += f" WHEN c0 = {literal(END)} THEN {LAST}"
    if quoting.quote and copy.width > 1:
        # Two stray quotes are valid CSV. The cell between them has a row's separators for each line break.
        for cell in cells:
            breaks, separators = (
                f"len(split({cell}, {literal(mark)})) - 1" for mark in ("\n", copy.separator)
            )
            fault += f"""
                WHEN contains({cell}, chr(10)) AND {separators} = ({breaks}) * {copy.width - 1}
                THEN {HOLDS_ROWS}"""
    if copy.long_separator and quoting.quote:  # a quoted cell may hold it
        texts = [f"replace({cell}, {literal(STAND_IN)}, {literal(copy.long_separator)})" for cell in cells]
    else:
        texts = cells
    roles = request.select(part, lambda place: trimmed(texts[place], copy.spaces))
    try:
        request.database.run(f"""
            CREATE OR REPLACE TABLE {PART} AS
            SELECT {roles}, (CASE {fault} ELSE 0 END)::TINYINT AS fault
            FROM read_csv(
                {file_literal(copy.path)}, columns = {dict.fromkeys(cells, "VARCHAR")},
                delim = {literal(copy.separator)}, quote = {literal(quoting.quote)},
                escape = {literal(quoting.escape)}, new_line = '\\n', header = false, auto_detect = false,
                strict_mode = true, hive_partitioning = false, parallel = {not quoting.quote},
                max_line_size = {MAX_LINE}, buffer_size = {MAX_LINE})""")
    except duckdb.InvalidInputException as error:
        return _refusal(str(error), copy)
    if request.database.value(f"DELETE FROM {PART} WHERE fault = {LAST}"):
        return None
    rows = request.database.count(PART)
    return _open_quote(
        f"{copy.origin}, line {(_line_of(copy, quoting, rows - 1) if rows else copy.skip) + 1}"
    )


def _refusal(error: str, copy: Copy) -> str:
    """DuckDB's error in our words, since its advice names options that dglkg does not have."""
    line = re.search(r"Error on Line: (\d+)", error)
    where = f"{copy.origin}, line {copy.skip + int(line[1])}" if line else copy.origin
    if found := re.search(r"^Expected Number of Columns: \d+ Found: (\d+)", error, re.MULTILINE):
        return (
            f"{where} should have {copy.width} cells and has {found[1]}; make the header and all rows as "
            "wide as each other, with one separator, and put quotes around a cell that holds it"
        )
    return _open_quote(where)


def _open_quote(where: str) -> str:
    return f"{where} cannot be read; close its quotes, and double any inside a quoted cell"


def _line_of(copy: Copy, quoting: Quoting, row: int) -> int:
    """The line on which a row ends. DuckDB does not count blank lines, or the lines inside a cell."""
    with copy.path.open(encoding="utf-8", newline="") as file:
        reader = csv.reader(
            file,
            delimiter=copy.separator,
            quoting=csv.QUOTE_MINIMAL if quoting.quote else csv.QUOTE_NONE,
            escapechar="\\" if quoting == BACKSLASH else None,
        )
        with suppress(csv.Error):  # a cell past the limit, whose line is the one we want
            next(islice((cells for cells in reader if cells or copy.width == 1), row, None), None)
        return copy.skip + reader.line_num
