"""The knowledge graph as it is gathered: entities, relations and facts, in the database."""

from collections.abc import Iterable, Iterator

import numpy as np

from dglkg.data.build import Build
from dglkg.data.numbering import ITEM, Catalogue

FIRST_ENTITY_TYPE, FIRST_RELATION = ITEM + 1, 1


class Facts:
    """Keeps count of what the database's tables `entities` and `facts` hold, all by node number."""

    def __init__(self, build: Build, catalogue: Catalogue) -> None:
        self.build, self.catalogue = build, catalogue
        self.n_nodes = catalogue.node_range.stop
        self._types: dict[str, int] = {}
        self._relations: dict[str, int] = {}
        build.database.run("""
            CREATE TABLE entities (number INTEGER, id VARCHAR, type INTEGER, name VARCHAR);
            CREATE TABLE facts (head INTEGER, relation INTEGER, tail INTEGER);
            CREATE TABLE names (number INTEGER, name VARCHAR)""")

    @property
    def type_names(self) -> list[str]:
        return after_reserved(["user", "item"], self._types, " (entity)")

    @property
    def relations(self) -> list[str]:
        return after_reserved(["interact"], self._relations, " (fact)")

    def type_number(self, name: str) -> int:
        return self._types.setdefault(name, FIRST_ENTITY_TYPE + len(self._types))

    def relation_number(self, name: str) -> int:
        return self._relations.setdefault(name, FIRST_RELATION + len(self._relations))

    def new_entities(self, ids: str) -> str:
        """Number the distinct ids that a query gives, after all other nodes. Returns their table's name."""
        name = self.build.database.new_name()
        self.n_nodes += self.build.database.number(name, ids, self.n_nodes)
        return name

    def connect(self, relation: str, ends: str) -> int:
        """Add a fact for each (head, tail) that a query gives, and return how many there were."""
        count = self.build.database.count(f"({ends})")
        if count:
            number = self.relation_number(relation)
            self.build.database.run(
                f"INSERT INTO facts SELECT head, {number}, tail FROM ({ends}) AS ends(head, tail)"
            )
        return count

    def give_names(self, names: str) -> None:
        """Give a name to each user or item that has none yet, from a query of (number, name)."""
        self.build.database.run(f"""
            INSERT INTO names SELECT number, min(name) FROM ({names}) AS given(number, name)
            ANTI JOIN names USING (number) WHERE name IS NOT NULL GROUP BY number""")

    def distinct_triples(self) -> Iterator[np.ndarray]:
        """The facts in sorted order without repeats, in batches of rows (head, relation, tail)."""
        previous = np.full((1, 3), -1, np.int32)
        for batch in self.build.database.batches("FROM facts ORDER BY head, relation, tail"):
            rows = np.stack([column.to_numpy() for column in batch.columns], axis=1)
            differs = rows != np.concatenate([previous, rows[:-1]])
            yield rows[differs[:, 0] | differs[:, 1] | differs[:, 2]]
            previous = rows[-1:]


def after_reserved(reserved: list[str], names: Iterable[str], mark: str) -> list[str]:
    """The reserved names, then the others; one that is reserved is marked until it is unique."""
    taken = {*reserved, *names}
    result = list(reserved)
    for name in names:
        if name in reserved:
            while name in taken:
                name += mark
        result.append(name)
    return result
