"""Read CSV and TSV text: find the header, then take the wanted columns."""

import csv
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal

import numpy as np

from dglkg.data.columns import Kind, find_columns, missing_columns, no_such_column, plain
from dglkg.data.options import Options
from dglkg.data.report import Report
from dglkg.data.table import ColumnBuilder, Table
from dglkg.errors import DglkgError

SEPARATORS = "\t,;|"
WHOLE_LINE = "\x1f"  # a separator that no text holds, for a table of one column
HEADER_WITHIN = 20  # lines
CHUNK = 150_000  # cells


class BareQuotes(Exception):
    """A tab-separated file whose quotes are part of its text, as many programs write them."""


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str]  # empty texts where the file has none
    places: Mapping[str, int]
    skip: int = 0  # lines before the first row


def read_delimited(
    lines: Iterator[str], origin: str, kind: Kind, options: Options, report: Report, quotes: bool
) -> Table:
    top = list(islice(lines, HEADER_WITHIN))
    layout = _find_layout(top, origin, kind, options)
    table = read_rows(chain(top, lines), origin, layout, quotes)
    above = sum(not _is_blank(line) for line in top[: max(layout.skip - 1, 0)])
    report.drop("lines_above_header", above, f"{origin}: lines above the header, left out")
    if not quotes:
        report.warnings.append(
            f"{origin} has quotes that do not pair up, so all were read as part of its text"
        )
    if not layout.skip and not kind.is_query:
        report.warnings.append(f"{origin} has no header; its columns were read as {', '.join(layout.places)}")
    return table


def _is_blank(line: str) -> bool:
    return not line.strip(SEPARATORS + ' "\r\n')


def _cells(line: str, separator: str) -> list[str]:
    row = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in row]


def _splits(line: str) -> list[tuple[str, list[str]]]:
    """The ways to split a line, the one with most cells first."""
    ways = [(separator, _cells(line, separator)) for separator in SEPARATORS]
    ways = sorted((way for way in ways if len(way[1]) > 1), key=lambda way: -len(way[1]))
    return ways or [(WHOLE_LINE, _cells(line, WHOLE_LINE))]


def _find_layout(top: list[str], origin: str, kind: Kind, options: Options) -> Layout:
    filled = [(number, line) for number, line in enumerate(top, 1) if not _is_blank(line)]
    if not filled:
        raise DglkgError(f"{origin} is empty; give a table with the columns {', '.join(kind.required)}")
    tried = []
    for number, line in filled:
        ways = _splits(line)
        if ways[0][0] == WHOLE_LINE and len(kind.required) > 1:
            ways.append((" ", _cells(line.rstrip(), " ")))
        for separator, header in ways:
            places = find_columns(kind, header, options.columns, f"{origin}, line {number}", False)
            layout = Layout(separator, header, places, number)
            if not missing_columns(kind, places) and (number == filled[0][0] or _is_sure(layout, kind)):
                return layout
            tried.append(layout)
    if kind.is_query and len(kind.roles) == 1:
        return Layout(WHOLE_LINE, [""], {kind.roles[0]: 0})
    if options.no_header and not kind.extra:
        separator, cells = _splits(filled[0][1])[0]
        if len(cells) < len(kind.required):
            separator, cells = " ", _cells(filled[0][1].rstrip(), " ")
        if len(cells) >= len(kind.required):
            return Layout(
                separator, [""] * len(cells), dict(zip(kind.roles, range(len(cells)), strict=False))
            )
    nearest = max(tried, key=lambda layout: (len(layout.places), layout.separator not in (WHOLE_LINE, " ")))
    raise no_such_column(kind, nearest.header, nearest.places, origin)


def _is_sure(layout: Layout, kind: Kind) -> bool:
    """Whether a line below the first is a header. One word alone, such as `book`, may well be an id."""
    role = kind.required[0]
    heading = plain(layout.header[layout.places[role]])
    return len(layout.places) > 1 or heading in (role, "id", f"{role}id")


def read_rows(lines: Iterator[str], origin: str, layout: Layout, quotes: bool) -> Table:
    """The rows under the header. Arrow's parser is faster, but lets an open quote swallow rows unseen."""
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    rest = islice(lines, layout.skip, None)
    reader = csv.reader(rest, delimiter=layout.separator, quoting=quoting, skipinitialspace=True, strict=True)
    width = len(layout.header)
    needed = 1 + max(chain(layout.places.values(), (at for at, text in enumerate(layout.header) if text)))
    builders = {role: ColumnBuilder() for role in layout.places}
    ends = array("I")
    try:
        while True:
            cells: list[str] = []
            before = reader.line_num
            for row in islice(reader, CHUNK // width + 1):
                if len(row) != width:
                    if not "".join(row).strip():
                        continue
                    if len(row) < needed or "".join(row[width:]).strip():
                        raise DglkgError(
                            f"{origin}, line {layout.skip + reader.line_num} should have {width} cells "
                            f"and has {len(row)}; fill or remove the row, and put quotes around a cell "
                            f"that holds {layout.separator!r}"
                        )
                    row = (row + [""] * width)[:width]
                cells += row
                ends.append(reader.line_num)
            if reader.line_num == before:
                break
            for role, place in layout.places.items():
                builders[role].add(cells[place::width])
    except csv.Error as error:
        if quotes and layout.separator == "\t":
            raise BareQuotes from None
        raise DglkgError(
            f"{origin}, line {layout.skip + (ends[-1] if ends else 0) + 1} cannot be read ({error}); close "
            f"its quotes, double any inside a quoted cell, and keep cells under {csv.field_size_limit():,} "
            "characters"
        ) from None
    columns = {role: builders.pop(role).finish() for role in layout.places}
    headings = {role: layout.header[place] for role, place in layout.places.items()}
    return Table(origin, columns, np.asarray(ends) + np.uint32(layout.skip), "line", headings)
