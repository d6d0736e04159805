"""Warnings about tables that could be read, but probably not in the way that their owner meant."""

import re

from dglkg.data.database import Database
from dglkg.data.kinds import UNUSED, column_option
from dglkg.data.options import Options
from dglkg.data.read.cells import unsplit_separator
from dglkg.data.read.table import Table
from dglkg.data.report import Report
from dglkg.data.values import NO, YES
from dglkg.errors import option

FEW_COLUMNS = 8
SAMPLE = 20_000  # distinct values
_FLAG_VALUES = {"0", "1", "-1", "0.0", "1.0", *YES, *NO}
_FLAG_HEADING = re.compile(
    r"click|like|bought|purchased|return|refund|cancel|watched|convert|target", re.IGNORECASE
)
_EVENT_HEADING = re.compile(
    r"event|action|status|type$|behaviou?r|feedback|activity|interaction", re.IGNORECASE
)
_EVENT_WORD = re.compile(
    r"view|click|cart|buy|purchase|order|return|refund|cancel|skip|like|impression|trailer|^pv$"
)
_AMOUNT_HEADING = re.compile(r"rating|score|quantity|qty|(?<!dis)(?<!ac)count(?!r?y)|plays", re.IGNORECASE)


def check_unused_columns(table: Table, options: Options, report: Report) -> None:
    """Point out the columns of an interaction table that look as if they decide which rows count."""
    part = table.parts[0]
    if UNUSED in options.columns.values():
        return
    unused = [place for place in range(len(part.header)) if place not in part.places.values()]
    # Among the many columns of a shop's export, some always look the part by their heading or cells alone.
    enough = all if len(unused) > FEW_COLUMNS else any
    for place in unused:
        heading, cells = part.header[place], {cell.lower() for cell in part.cells(place)}
        if len(cells) < 2:
            continue
        name, filled = heading or str(place + 1), cells - {""}
        has_event_words = any(_EVENT_WORD.search(cell) and len(cell) < 25 for cell in cells)
        if filled <= _FLAG_VALUES:
            if table.has("label") or not enough([_FLAG_HEADING.search(heading), len(filled) > 1]):
                continue
            remedy = f"if only its yes rows count, give {column_option('label', name)}"
            if re.search("return|refund|cancel|dislike|skip", heading.lower()):
                weights = ",".join(f"{cell}={int(cell in ('0', '0.0', *NO))}" for cell in sorted(filled))
                remedy = (
                    f"to leave out its yes rows, give {column_option('event', name)} and "
                    f"{option('event_weights', weights)}"
                )
        elif (
            not table.has("event")
            and len(filled) <= 12
            and any(cell[0].isalpha() or len(cell) < 3 for cell in filled)  # and so not times or prices
            and enough([has_event_words, _EVENT_HEADING.search(heading)])
        ):
            remedy = (
                f"to weigh or ignore its values, give {column_option('event', name)} and "
                f"{option('event_weights')}"
            )
        elif _AMOUNT_HEADING.search(heading) and any(
            re.fullmatch(r"-\d.*|0([.,]0*)?", cell) for cell in cells
        ):
            remedy = f"if its rows of zero or less do not count, give {column_option('label', name)}"
        else:
            continue
        report.warnings.append(f"{part.origin}: column {name!r} is not used, so every row counts; {remedy}")


def check_lists(database: Database, report: Report, table: Table, name: str, cells: str) -> None:
    """Point out a column whose values, given by a query, look like lists that were not split."""
    values = database.column(
        f"SELECT DISTINCT * FROM (FROM ({cells}) LIMIT {10 * SAMPLE}) ORDER BY ALL LIMIT {SAMPLE}"
    )
    if found := unsplit_separator(values):
        separator, example = found
        report.warnings.append(
            f"{table.origin}: cells of {name!r} such as {example[:60]!r} look like lists, and each was read "
            f"as one value; to split them, give {option('value_separator', separator)}"
        )
