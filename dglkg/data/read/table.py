"""A request to read a table, and the table that results."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dglkg.data.columns import first_column, places_of
from dglkg.data.database import Database, literal, literals
from dglkg.data.kinds import Kind, is_usual
from dglkg.data.options import Options
from dglkg.data.read.cells import cell_text
from dglkg.data.read.fields import FieldPath, field_sql, find_fields
from dglkg.data.report import Report

SAMPLE_ROWS, BATCH = 2_000, 100_000  # rows
BATCH_TEXT = 2**25  # characters

# Some rows: the number of each one's line, and an array of text for each place.
Batch = tuple[Sequence[int] | np.ndarray, Mapping[int, pa.Array]]


class TablePart(NamedTuple):
    """How one file or data frame was read."""

    origin: str  # its path, or words for a data frame
    header: list[str]  # its own columns, those in its folders' names, then its records' fields
    places: Mapping[str, int]  # each role's column
    sample: Sequence[Sequence[str]] = ()  # the first cells of each column, whether it is used or not
    fields: Mapping[int, FieldPath] = {}  # for the places that are fields
    file: Path = Path()  # the scratch file with each row's `line` and its text for each role, once it is read
    is_text: bool = False  # it has lines, where other formats have rows
    is_rdf: bool = False

    def heading(self, role: str) -> str:
        return self.header[self.places[role]] if role in self.places else ""

    def cells(self, place: int) -> Sequence[str]:
        return self.sample[place] if place < len(self.sample) else ()

    @property
    def batch_rows(self) -> int:
        """How many rows to read at once. They are fewer where cells are long, as vectors are."""
        row_text = sum(sum(map(len, cells)) // len(cells) for cells in self.sample if cells)
        return min(BATCH, BATCH_TEXT // (row_text + 1) + 1)

    def used(self, width: int) -> list[int]:
        """The places among the file's own `width` columns that must be read."""
        holding = {int(path[0][1:]) for path in self.fields.values()}
        return sorted(place for place in {*self.places.values(), *holding} if place < width)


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

    def describe(self, origin: str, header: Sequence[str], sample: Sequence[Sequence[str]]) -> TablePart:
        """Find the columns of a table that has this header, and these cells at the top of each column."""
        header, sample = [*header, *self.constants], [*sample, *([cell] for cell in self.constants.values())]
        paths = {}
        for place in range(len(header)):
            for (heading, path), values in find_fields(header[place], f"c{place}", sample[place]).items():
                paths[len(header)] = path
                header.append(heading)
                sample.append([cell_text(value) for value in values[:SAMPLE_ROWS]])
        places = places_of(self.kind, header, sample, len(paths), self.named, origin)
        used = {place: path for place, path in paths.items() if place in places.values()}
        return self._with_best_id(TablePart(origin, header, places, sample, used))

    def known(self, ids: Iterable[str]) -> set[str]:
        """Those of these ids that the table is expected to describe."""
        query = f"SELECT DISTINCT id FROM ({self.known_ids}) t(id) WHERE id IN {literals({'', *ids})}"
        return set(self.database.column(query)) if self.known_ids else set()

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
        known = self.known([*in_first, *in_named])
        if sum(cell in known for cell in in_first) > 2 * sum(cell in known for cell in in_named):
            return part._replace(places={**part.places, role: first})
        return part

    def select(self, part: TablePart, source: str, width: int) -> str:
        """A query for each role's text. `source` has `line`, and the file's columns as `c0`, `c1`..."""
        constants = zip(count(width), self.constants.values(), strict=False)
        ids = [part.places[role] for role in self.kind.required if role in part.places]
        texts, source = field_sql(part.fields, ids, source)
        texts |= {place: literal(cell.strip()) for place, cell in constants}
        roles = (
            f"""coalesce({texts.get(at, f"c{at}")}, '') AS "{role}" """ for role, at in part.places.items()
        )
        return f"SELECT line::UINTEGER AS line, {', '.join(roles)} FROM {source}"

    def insert(self, part: TablePart, batches: Iterable[Batch], width: int) -> TablePart:
        """The part with its rows, from a file that has `width` columns."""

        def trimmed() -> Iterator[pa.Table]:
            for lines, cells in batches:
                texts = {f"c{place}": pc.utf8_trim_whitespace(column) for place, column in cells.items()}
                yield pa.table({"line": pa.array(lines, pa.int64()), **texts})

        schema = pa.schema({"line": pa.uint32()} | dict.fromkeys(part.places, pa.string()))
        return part._replace(
            file=self.database.keep_each(self.select(part, "batch", width), trimmed(), schema)
        )

    def insert_roles(self, origin: str, roles: Sequence[str], batches: Iterable[Batch]) -> TablePart:
        """The same for a file with no header, whose columns are these roles."""
        places = {role: place for place, role in enumerate(roles)}
        return self.insert(TablePart(origin, [""] * len(roles), places), batches, len(roles))


def as_batches(rows: Iterator[Sequence[Any]]) -> Iterator[Batch]:
    """Each row is the number of its line, and then its texts."""
    while batch := list(islice(rows, BATCH)):
        lines, *columns = zip(*batch, strict=True)
        yield lines, dict(enumerate(map(pa.array, columns)))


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
    line_of: Callable[[int], int]  # a row's line or row in its own file

    @property
    def origin(self) -> str:
        more = len(self.parts) - 1
        return self.parts[0].origin + (f" (and {more:,} more)" if more else "")

    def has(self, role: str) -> bool:
        return any(role in part.places for part in self.parts)

    def where(self, row: int) -> str:
        """The file and line of a row, for a message."""
        part = self.parts[bisect_right(self.first_rows, row) - 1]
        return f"{part.origin}, {'line' if part.is_text else 'row'} {self.line_of(row)}"
