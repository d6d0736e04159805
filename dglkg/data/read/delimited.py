"""Read CSV, TSV and other delimited text. Arrow splits it, unless it has quotes."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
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
BATCH = 50_000  # rows with quotes
TOO_LONG = (
    f"has a cell of more than {MAX_CELL:,} characters, which is the limit; shorten it, or close its quotes"
)

# The line on which each row ends, and the list of its cells.
Rows = Iterator[tuple[np.ndarray, pa.Array]]


def read_delimited(text: Path, origin: str, request: ReadRequest, layout: Layout | None = None) -> TablePart:
    """Read a text table with the first meaning of its quotes that fits all of it."""
    lines = next(text_blocks(text), "").split("\n", SAMPLE_ROWS)[:-1]
    part, layout = describe_text(lines, origin, request, layout)
    blocks, width = partial(text_blocks, text, layout.skip), len(layout.header)
    if not any('"' in block for block in blocks()):
        return request.insert(part, _columns(_split(blocks(), layout), part, width), width)

    # Programs that separate with commas or semicolons always quote. Others often leave quotes as they are.
    may_be_bare = layout.separator not in (",", ";", " ", STAND_IN)
    refusals, suspects = [], list[int]()
    for has_backslashes in {False, any('\\"' in block for block in blocks())}:
        suspects.clear()
        try:
            rows = _parse(blocks(), layout, has_backslashes, origin, suspects)
            request.insert(part, _columns(rows, part, width), width)
        except DglkgError as refusal:
            refusals.append(refusal)
        else:
            refusals.clear()
            break
    if may_be_bare and (refusals or suspects):
        with suppress(DglkgError):
            deque(_columns(_split(blocks(), layout), part, width), 0)  # if this fails, the rows above stay
            request.report.warnings.append(
                f"{origin} has quotes that do not pair up, so all were read as part of its text"
            )
            return request.insert(part, _columns(_split(blocks(), layout), part, width), width)
    if refusals:
        raise refusals[0]
    if suspects:
        request.report.warnings.append(
            f"{origin}, line {suspects[0]} ends a quoted cell that seems to hold whole rows; if those are "
            "rows, remove its stray quotes"
        )
    return part


def _split(blocks: Iterator[str], layout: Layout) -> Rows:
    """The rows of a text in which a quote is a character like any other."""
    done = layout.skip
    for block in blocks:
        lines = pc.split_pattern(pa.array([block[:-1]]), "\n").values
        if layout.separator == " ":
            rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        else:
            rows = pc.split_pattern(lines, layout.separator)
        yield 1 + np.arange(done, done := done + len(lines)), rows


def _parse(
    blocks: Iterator[str], layout: Layout, has_backslashes: bool, origin: str, suspects: list[int]
) -> Rows:
    """The rows of a text with quoted cells. Adds to `suspects` the lines of cells that seem to hold rows."""
    separator, width = layout.separator, len(layout.header)
    mark = separator if len(separator) == 1 else STAND_IN
    after_quotes = re.compile(rf'"(?<!"") +(?=[{re.escape(mark)}\n])')

    def lines_of(block: str) -> Iterator[str]:
        if has_backslashes:
            block = re.sub(r'\\([\\"])', lambda match: match[1].replace('"', '""'), block)
        return io.StringIO(after_quotes.sub('"', block.replace(separator, mark)))

    lines = chain.from_iterable(map(lines_of, blocks))
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=True)
    ends = [0]
    while True:
        rows, ends = [], ends[-1:]
        try:
            for row in islice(reader, BATCH):
                rows.append(row if mark == separator else [cell.replace(mark, separator) for cell in row])
                ends.append(reader.line_num)
        except csv.Error as error:
            fault = "cannot be read; close its quotes, and double any inside a quoted cell"
            where = f"{origin}, line {layout.skip + ends[-1] + 1}"
            raise DglkgError(f"{where} {TOO_LONG if 'limit' in str(error) else fault}") from None
        if not rows:
            return
        # Two stray quotes are valid CSV. The cell between them has a row's separators for each line break.
        for at in np.flatnonzero(np.diff(ends) > 1):
            if any(0 < cell.count("\n") * (width - 1) == cell.count(separator) for cell in rows[at]):
                suspects.append(layout.skip + ends[at + 1])
        yield layout.skip + np.array(ends[1:]), pa.array(rows, pa.list_(pa.string()))


def _columns(batches: Rows, part: TablePart, width: int) -> Iterator[Batch]:
    """The columns that are used, without blank lines. A row may have empty cells beyond the header's."""
    for lines, rows in batches:
        if (pc.max(pc.utf8_length(rows.values)).as_py() or 0) > MAX_CELL:
            at = pc.list_parent_indices(rows).to_numpy()[np.argmax(pc.utf8_length(rows.values))]
            raise DglkgError(f"{part.origin}, line {lines[at]} {TOO_LONG}")
        widths = pc.list_value_length(rows).to_numpy()
        if width == 1 or (widths != width).any():
            filled = _has_text(rows)
            for at in np.flatnonzero(np.where(widths < width, filled, _has_text(pc.list_slice(rows, width)))):
                raise DglkgError(
                    f"{part.origin}, line {lines[at]} should have {width} cells and has {widths[at]}; make "
                    "the header and all rows as wide as each other, with one separator, and put quotes "
                    "around a cell that holds it"
                )
            lines, rows = lines[filled], rows.filter(filled)
        yield lines, {place: pc.list_element(rows, place) for place in part.used(width)}


def _has_text(rows: pa.Array) -> np.ndarray:
    return pc.binary_length(pc.ascii_trim(pc.binary_join(rows, ""), BLANK)).to_numpy() > 0
