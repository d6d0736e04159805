"""A request to read a table, and the table that results."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dglkg.data.columns import (
    Kind,
    column_and_type,
    column_option,
    find_columns,
    first_column,
    is_usual,
    missing_columns,
    qualified,
)
from dglkg.data.database import Database, literal, literals
from dglkg.data.options import Options
from dglkg.data.report import Report
from dglkg.errors import DglkgError, option

SAMPLE_ROWS = 2_000
PART = "part"  # the table into which a format's reader puts the rows of one file
SPACES = "".join(chr(code) for code in range(0x3001) if chr(code).isspace())


class NoSuchColumn(DglkgError):
    """A table lacks a column that its kind needs."""


class TablePart(NamedTuple):
    """How one file or data frame was read."""

    origin: str  # its path, or words for a data frame
    header: list[str]  # empty texts if it has none
    places: Mapping[str, int]  # each role's column
    sample: list[list[str]]  # its first rows, with the columns that are not used too
    line_of: Callable[[int], int] | None = None  # for text, the line of a row that is counted from 0
    is_rdf: bool = False

    def heading(self, role: str) -> str:
        return self.header[self.places[role]] if role in self.places else ""

    def cells(self, place: int) -> list[str]:
        """The sample's cells in one column."""
        return [row[place] for row in self.sample if place < len(row)]


@dataclass(frozen=True)
class ReadRequest:
    """What a format's reader needs to know."""

    database: Database
    kind: Kind
    options: Options
    report: Report
    named: Mapping[str, str] = field(default_factory=dict)  # the heading or position given for a role
    constants: Mapping[str, str] = field(default_factory=dict)  # columns in folders' names, such as day=1
    known_ids: str | None = None  # a query for the ids that this table is expected to describe

    def describe(self, origin: str, header: list[str], sample: list[list[str]]) -> TablePart:
        """Find the columns of a table that has this header. The constants come after its own columns."""
        header = [*header, *self.constants]
        places = find_columns(self.kind, header, self.named, origin)
        if missing_columns(self.kind, places):
            raise no_such_column(self.kind, header, places, origin)
        return self._with_best_id(TablePart(origin, header, places, sample))

    def _with_best_id(self, part: TablePart) -> TablePart:
        """A heading that names the id wins, unless far more cells of the first column are known ids."""
        role, first = self.kind.required[0], first_column(part.header)
        if not self.known_ids or first is None or first == part.places[role]:
            return part
        if self.named.get(role) in (part.heading(role), str(part.places[role] + 1)):
            return part
        if is_usual(part.header[first], "user" if role == "item" else "item"):
            return part
        in_first, in_named = part.cells(first), part.cells(part.places[role])
        asked = literals({"", *in_first, *in_named})
        known = set(
            self.database.column(f"SELECT DISTINCT id FROM ({self.known_ids}) t(id) WHERE id IN {asked}")
        )
        if sum(cell in known for cell in in_first) > 2 * sum(cell in known for cell in in_named):
            return part._replace(places={**part.places, role: first})
        return part

    def select(self, part: TablePart, cell: Callable[[int], str]) -> str:
        """An SQL list of each role's text, given the expression for the trimmed cell at a place."""
        constants = dict(enumerate(self.constants.values(), len(part.header) - len(self.constants)))
        cells = {
            role: literal(constants[place].strip()) if place in constants else cell(place)
            for role, place in part.places.items()
        }
        return ", ".join(f"""coalesce({text}, '') AS "{role}" """ for role, text in cells.items())


@dataclass(frozen=True)
class Table:
    """A table in the database, read from one or more parts.

    Its view has the column `row` and a column of text for each role that some part has. An empty cell is
    '', and the cells of a part that lacks a column are NULL.
    """

    view: str
    kind: Kind
    parts: Sequence[TablePart]
    first_rows: Sequence[int]  # where each part starts
    size: int

    @property
    def origin(self) -> str:
        more = len(self.parts) - 1
        return self.parts[0].origin + (f" (and {more:,} more)" if more else "")

    def has(self, role: str) -> bool:
        return any(role in part.places for part in self.parts)

    def where(self, row: int) -> str:
        """The file and line of a row, for a message."""
        number = bisect_right(self.first_rows, row) - 1
        part, row = self.parts[number], row - self.first_rows[number]
        return f"{part.origin}, line {part.line_of(row)}" if part.line_of else f"{part.origin}, row {row + 1}"


def no_such_column(
    kind: Kind, header: Sequence[str], found: Mapping[str, int], origin: str, advice: str = ""
) -> NoSuchColumn:
    """The error for a table that lacks a column. `advice` is for a text file that may have no header."""
    absent = missing_columns(kind, found)[0]
    seen = ", ".join(repr(heading[:40]) for heading in header[:12])
    if absent in kind.extra:
        absent = column_and_type(absent, header)[0]
        options = option("user_attributes")
        if kind.name == "items":
            options = f"{option('item_name')} and {option('attributes')}"
        remedy = f"give headings or positions in {options}"
    elif kind.is_query:
        remedy = f"its header must name {' and '.join(kind.required)}"
    else:
        role = qualified(kind, absent)
        remedy = f"name it with {column_option(role)}, or by its position, as in {column_option(role, '1')}"
    return NoSuchColumn(f"{origin} has no {absent!r} column (its first row reads {seen}); {remedy}{advice}")


def trimmed(text: str, spaces: str) -> str:
    """SQL for a cell without these spaces around it. Trimming is slow, so cells that need none skip it."""
    ends = [f"{end}({text}, {literal(space)})" for space in spaces for end in ("starts_with", "ends_with")]
    return (
        f"CASE WHEN {' OR '.join(ends)} THEN trim({text}, {literal(spaces)}) ELSE {text} END"
        if ends
        else text
    )
