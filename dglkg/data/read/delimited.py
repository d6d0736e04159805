"""Read CSV, TSV and other delimited text. Arrow splits it, unless it has quotes."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dglkg.data.read.files import text_blocks
from dglkg.data.read.headers import BLANK, STAND_IN, Layout, describe_text
from dglkg.data.read.table import SAMPLE_ROWS, Batch, ReadRequest, TablePart
from dglkg.errors import DglkgError

MAX_CELL = 131_072  # characters, which is also the limit of Python's csv module
# Programs that write these separators always quote. Others often leave quotes as they are.
_ALWAYS_QUOTED = (",", ";", " ", STAND_IN)
_HOLDS_ROWS = "ends a quoted cell that seems to hold whole rows; if those are rows, remove its stray quotes"
_TOO_LONG = f"has a cell of more than {MAX_CELL:,} characters, the limit; shorten it, or close its quotes"

# The line on which each row ends, and the list of its cells.
Rows = Iterator[tuple[np.ndarray, pa.Array]]


def read_delimited(text: Path, origin: str, request: ReadRequest) -> TablePart:
    """Read a text table with the first meaning of its quotes that fits all of it."""
    part, layout = describe_text(next(text_blocks(text), "").split("\n", SAMPLE_ROWS)[:-1], origin, request)
    blocks, width = partial(text_blocks, text, layout.skip), len(layout.header)
    as_they_are = split_lines(blocks(), layout.separator, layout.skip)
    readings, refusals = [as_they_are], list[DglkgError]()
    if any('"' in block for block in blocks()):
        quoted = [_parse(each, layout, part, request) for each in (blocks(), map(_unescape, blocks()))]
        readings = quoted if layout.separator in _ALWAYS_QUOTED else [*quoted, as_they_are]
    for rows in readings:
        try:
            read = request.insert(part, _columns(rows, part, width), width)
        except DglkgError as refusal:
            refusals.append(refusal)
            continue
        if refusals and rows is as_they_are:
            warning = f"{origin} has quotes that do not pair up, so all were read as part of its text"
            request.report.warnings.append(warning)
        return read
    raise refusals[0]


def _unescape(block: str) -> str:
    """Text in which a quote follows a backslash, with that quote doubled instead."""
    return re.sub(r'\\([\\"])', lambda match: match[1].replace('"', '""'), block)


def split_lines(blocks: Iterator[str], separator: str, done: int = 0) -> Rows:
    """The rows of a text in which a quote is a character like any other, after `done` earlier lines."""
    for block in blocks:
        lines = pc.split_pattern(pa.array([block[:-1]]), "\n").values
        if separator == " ":
            rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        else:
            rows = pc.split_pattern(lines, separator)
        yield 1 + np.arange(done, done := done + len(lines)), rows


def _parse(blocks: Iterator[str], layout: Layout, part: TablePart, request: ReadRequest) -> Rows:
    """The rows of a text with quoted cells."""
    separator, width = layout.separator, len(layout.header)
    mark = separator if len(separator) == 1 else STAND_IN
    spaces = re.compile(rf'" (?<!"" ) *(?=[{re.escape(mark)}\n])')  # after a closing quote
    lines = chain.from_iterable(
        io.StringIO(spaces.sub('"', text.replace(separator, mark))) for text in blocks
    )
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=True)
    ends, is_doubted, batch_rows = [0], False, part.batch_rows
    ids = {part.places.get(role) for role in request.kind.required}
    while True:
        rows, ends = [], ends[-1:]
        try:
            for row in islice(reader, batch_rows):
                rows.append(tuple(row))  # lists would keep the garbage collector busy
                ends.append(reader.line_num)
        except csv.Error as error:
            fault = "cannot be read; close its quotes, and double any inside a quoted cell"
            where = f"{part.origin}, line {layout.skip + ends[-1] + 1}"
            raise DglkgError(f"{where} {_TOO_LONG if 'limit' in str(error) else fault}") from None
        if not rows:
            return
        for at in np.flatnonzero(np.diff(ends) > 1):
            where = f"{part.origin}, line {layout.skip + ends[at + 1]}"
            # Two stray quotes are valid CSV. The cell between has a row's separators for each line break.
            holds_rows = any(0 < cell.count("\n") * (width - 1) == cell.count(mark) for cell in rows[at])
            breaks_an_id = any("\n" in cell.strip() for place, cell in enumerate(rows[at]) if place in ids)
            if breaks_an_id or (holds_rows and separator not in _ALWAYS_QUOTED):
                raise DglkgError(f"{where} ends a cell that runs over several lines; remove its stray quotes")
            if holds_rows and not is_doubted:
                is_doubted = True
                request.report.warnings.append(f"{where} {_HOLDS_ROWS}")
        cells = pa.array(rows, pa.list_(pa.string()))
        if mark != separator:
            cells = pa.ListArray.from_arrays(
                cells.offsets, pc.replace_substring(cells.values, mark, separator)
            )
        yield layout.skip + np.array(ends[1:]), cells


def _columns(batches: Rows, part: TablePart, width: int) -> Iterator[Batch]:
    """The columns that are used, without blank lines. A row may have empty cells beyond the header's."""
    for lines, rows in batches:
        if (pc.max(sizes := pc.utf8_length(rows.values)).as_py() or 0) > MAX_CELL:
            at = pc.list_parent_indices(rows).to_numpy()[np.argmax(sizes)]
            raise DglkgError(f"{part.origin}, line {lines[at]} {_TOO_LONG}")
        widths, filled = pc.list_value_length(rows).to_numpy(), _has_text(rows)
        too_wide = (widths > width).any() and _has_text(pc.list_slice(rows, width))
        for at in np.flatnonzero(filled & (widths < width) | too_wide):
            raise DglkgError(
                f"{part.origin}, line {lines[at]} should have {width} cells and has {widths[at]}; make the "
                "header and all rows as wide as each other, with one separator, and put quotes around a cell "
                "that holds it"
            )
        rows = rows if filled.all() else rows.filter(filled)
        yield lines[filled], {place: pc.list_element(rows, place) for place in part.used(width)}


def _has_text(rows: pa.Array) -> np.ndarray:
    return pc.binary_length(pc.ascii_trim(pc.binary_join(rows, ""), BLANK)).to_numpy() > 0
