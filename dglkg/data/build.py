"""What every step of deriving a data set works with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from dglkg.data.contents import Contents
from dglkg.data.database import Database
from dglkg.data.journal import Backlog
from dglkg.data.options import Options
from dglkg.data.read.reader import Source
from dglkg.data.read.table import Table
from dglkg.data.report import Report

# Under this key, a data set remembers the node number at which its attributes' values begin. One that lacks
# it has no current tables of items, users and entities, which must then be read off its facts.
FIRST_VALUE = "first_value"


class Inputs(NamedTuple):
    """What a data set is derived from."""

    tables: Mapping[str, Source | None]  # by name, where the interactions are called train
    folder: Path | None = None  # a benchmark's folder, which holds tables of its own
    previous: Contents | None = None  # the data set that the tables add to
    forget: Sequence[str] = ()  # users
    retire: Sequence[str] = ()  # items
    backlog: Backlog = Backlog()  # what to take from a journal
    is_partial: bool = False  # the caller will add the facts
    other_files: tuple[Path, ...] = ()  # that were read, and so must not be replaced


@dataclass(frozen=True)
class Build:
    database: Database
    inputs: Inputs
    options: Options
    report: Report = field(default_factory=Report)
    # The tables that were given now, by the name of their kind. The interactions are train, valid and test.
    tables: dict[str, Table] = field(default_factory=dict)
    # For the items and the users, the attributes to read from those tables, each COLUMN[:TYPE].
    attributes: dict[str, Sequence[str]] = field(default_factory=dict)
    # For both, every attribute that they have ever had, with its stated type or else "".
    columns: dict[str, dict[str, str]] = field(default_factory=lambda: {"items": {}, "users": {}})
    findings: dict[str, Any] = field(default_factory=dict)  # what to remember beside the options

    @property
    def is_addition(self) -> bool:
        """Whether the tables are only a part of the data set. They need not then make sense alone."""
        return self.inputs.previous is not None or self.inputs.is_partial

    def remembered(self, name: str, otherwise: Any = None) -> Any:
        """One of the previous data set's options or findings."""
        return self.inputs.previous.reading.get(name, otherwise) if self.inputs.previous else otherwise

    def origin(self, name: str) -> str:
        return self.tables[name].origin if name in self.tables else f"the stored {name}"

    def report_on(self, name: str) -> Report:
        """The report for what concerns a table. If none was given now, that has all been said before."""
        return self.report if name in self.tables else Report()

    def rewrite(self, name: str, columns: str) -> None:
        """Replace some columns of a table, given as a list of `EXPRESSION AS column`."""
        view = self.database.new_name()
        self.database.run(f"CREATE VIEW {view} AS SELECT * REPLACE ({columns}) FROM {self.tables[name].view}")
        self.tables[name] = replace(self.tables[name], view=view)


def part_of(table: Table) -> str:
    """SQL for the number of the file that a row is from, as a binary search."""

    def search(low: int, high: int) -> str:
        if (middle := (low + high) // 2) == low:
            return str(low)
        below, above = search(low, middle), search(middle, high)
        return f"(CASE WHEN row < {table.first_rows[middle]} THEN {below} ELSE {above} END)"

    return search(0, len(table.parts))
