"""Find the separator and the header of a text table, by looking for the headings that its kind needs."""

import csv
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from dglkg.data.columns import columns_in_order, find_columns, missing_columns, no_such_column, positions
from dglkg.data.kinds import Kind, is_id, is_usual, plain
from dglkg.data.read.table import ReadRequest, TablePart
from dglkg.errors import DglkgError, option

SEPARATORS = ("::", "\t", ",", ";", "|")
STAND_IN = "\x1f"  # a separator that no text holds: it leaves a line whole, or stands in for a long one
BLANK = '\t,;| "'  # what a line may hold, and still be blank
HEADER_WITHIN = 20  # lines


class Layout(NamedTuple):
    separator: str
    header: list[str]  # empty texts if the file has none
    skip: int = 0  # the lines before the first row: 0 only if there is no header


def cells_of(line: str, separator: str) -> list[str]:
    line = line[:100_000].rstrip(" ")
    if len(separator) > 1:
        line, separator = line.replace(separator, STAND_IN), STAND_IN
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def is_blank(line: str) -> bool:
    return not line.strip(BLANK)


def describe_text(lines: Sequence[str], origin: str, request: ReadRequest) -> tuple[TablePart, Layout]:
    """The columns and the layout of a text that starts with these lines."""
    kind = request.kind
    if all(map(is_blank, lines)):
        raise DglkgError(f"{origin} is empty; give a table with the columns {', '.join(kind.required)}")
    separator, header, skip = _find_layout(lines, origin, request)
    rows = [cells_of(line, separator) for line in lines[skip:] if not is_blank(line)]
    columns = list(zip_longest(header, *rows, fillvalue=""))[: len(header)]
    while len(columns) > len(kind.required) and not any(columns[-1]):  # after a separator that ends a line
        columns.pop()
    header, sample = header[: len(columns)], [column[1:] for column in columns]
    if skip:
        above = sum(not is_blank(line) for line in lines[: skip - 1])
        request.report.drop("lines_above_header", above, f"{origin}: lines above the header, left out")
        part = request.describe(origin, header, sample)
    else:
        part = TablePart(origin, header, columns_in_order(kind, len(header), request.named, sample), sample)
    return part._replace(is_text=True), Layout(separator, header, skip)


def _find_layout(lines: Sequence[str], origin: str, request: ReadRequest) -> Layout:
    """The layout of a file that starts with these lines, of which at least one is not blank."""
    kind, named = request.kind, request.named
    filled = [(number, line) for number, line in enumerate(lines, 1) if not is_blank(line)]
    tried: list[tuple[Layout, dict[str, int]]] = []
    for number, line in filled[:HEADER_WITHIN]:
        for separator in _separators(line, request):
            header = cells_of(line, separator)
            layout, all_headings = Layout(separator, header, number), [*header, *request.constants]
            found = find_columns(kind, all_headings, named, f"{origin}, line {number}", is_header=False)
            by_heading = found.keys() - positions(kind, all_headings, named).keys()
            is_first = number == filled[0][0]
            is_sure = len(by_heading) > 1 or (by_heading and (is_first or _names_the_id(header, kind)))
            if is_sure and not missing_columns(kind, found):
                return layout
            tried.append((layout, found))
    if kind.is_query and len(kind.roles) == 1:
        return Layout(STAND_IN, [""])

    # No line has the usual headings, so the first is either an unusual header or a row of data.
    number, line = filled[0]
    separator = _steadiest([line for _, line in filled[:HEADER_WITHIN]], _separators(line, request))
    first, *rest = (cells_of(line, separator) for _, line in filled[:200])
    if not kind.is_query:
        by_position = not missing_columns(kind, positions(kind, first, named))
        has_data = any(cell[:1].isdigit() for cell in first)
        if _looks_like_header(first, rest, kind) or (
            by_position and not has_data and not request.options.no_header
        ):
            if not missing_columns(kind, find_columns(kind, first, named, origin)):
                return Layout(separator, first, number)
        elif by_position or request.options.no_header:
            found = columns_in_order(kind, len(first), named)
            if missing_columns(kind, found):
                raise no_such_column(kind, first, found, origin, _separator_advice(first))
            return Layout(separator, [""] * len(first))

    # The line that comes nearest to a header is the one to show.
    layout, found = max(tried, key=lambda each: (len(each[1]), each[0].separator not in (STAND_IN, " ")))
    if not missing_columns(kind, found):
        found = {}
    advice = _separator_advice(layout.header)
    if kind.is_query:
        unused = [f"column{place + 1}" for place in range(len(kind.required), len(first))]
        advice = f": if it has none, start it with the line {separator.join([*kind.required, *unused])!r}"
    elif not _looks_like_header(first, rest, kind) and not request.options.no_header:
        advice += f"; if the file has no header, give {option('no_header', True)}"
    raise no_such_column(kind, layout.header, found, origin, advice)


def _separator_advice(cells: Sequence[str]) -> str:
    return f"; if that is several cells, give {option('separator')}" if len(cells) == 1 else ""


def _separators(line: str, request: ReadRequest) -> list[str]:
    """The separators that could be this line's, with the one that gives most cells first.

    A separator that the user gave applies to the files that hold it, so that files may differ.
    """
    given = request.options.separator
    if given and given != " " and given in line:
        return [given]
    widths = {separator: len(cells_of(line, separator)) for separator in SEPARATORS}
    splitting = sorted((each for each in SEPARATORS if widths[each] > 1), key=lambda each: -widths[each])
    if given == " " and " " in line.strip():
        return [" ", *splitting]
    return splitting or ([STAND_IN, " "] if len(request.kind.required) > 1 else [STAND_IN])


def _steadiest(lines: Sequence[str], separators: Sequence[str]) -> str:
    """The separator of a file that has no header to go by: the one that splits its lines most evenly."""

    def unevenness(separator: str) -> tuple[bool, bool, bool]:
        widths = {len(cells_of(line, separator)) for line in lines}
        # A cell is far more likely to hold a comma than a tab or two colons.
        return widths == {1}, len(widths) > 1, separator not in ("::", "\t")

    return min(separators, key=unevenness)


def _names_the_id(header: Sequence[str], kind: Kind) -> bool:
    """Below the first line, one word alone such as `book` may well be an id and not a heading."""
    role = kind.required[0]
    return any(plain(heading) in (role, "id", f"{role}id") for heading in header)


def _looks_like_header(first: Sequence[str], rest: Sequence[Sequence[str]], kind: Kind) -> bool:
    """Whether a first row reads as headings: words, of which some are usual or stand above numbers."""
    if any(cell[:1].isdigit() for cell in first):
        return False
    for place, cell in enumerate(first):
        below = [row[place] for row in rest if place < len(row) and row[place]]
        if not cell or cell in below:
            continue
        if place < len(kind.required) and is_usual(cell, kind.required[place]):
            return True
        if len(cell) > 2 and is_id(cell) and not any(map(is_id, below)):
            return True
        numbers_below = len(below) > 1 and all(re.search(r"\d", text) for text in below)
        if numbers_below and (
            cell[0].isalpha() and all(map(str.isdecimal, below)) or not re.search(r"\d", cell)
        ):
            return True
    return False
