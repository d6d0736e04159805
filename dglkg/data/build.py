"""What every step of building a data set works with."""

from dataclasses import dataclass, field

from dglkg.data.database import Database
from dglkg.data.options import Options
from dglkg.data.read.table import Table
from dglkg.data.report import Report


@dataclass(frozen=True)
class Build:
    database: Database
    options: Options
    report: Report
    # By name: train, valid, test, triples, links, entities, items, users and friends.
    # In an addition, catalogue lists the items that the data set already has.
    tables: dict[str, Table] = field(default_factory=dict)
    # Whether the tables only add to a data set. They need not then make sense alone.
    is_addition: bool = False

    @property
    def has_rdf(self) -> bool:
        """Whether an RDF file was read, which leaves a table of labels in the database."""
        return "triples" in self.tables and any(part.is_rdf for part in self.tables["triples"].parts)
