"""The values that items have under each relation, such as their genres. Rules are stated in these."""

from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError

LISTED_RELATIONS = 12


class Values(NamedTuple):
    """One relation's ties between items and their values, with an entry for each tie, sorted by item."""

    columns: np.ndarray
    nodes: np.ndarray

    def of_item(self, column: int) -> list[int]:
        start, stop = self.columns.searchsorted(np.array([column, column + 1], self.columns.dtype))
        return self.nodes[start:stop].tolist()

    def items_with(self, nodes: list[int]) -> np.ndarray:
        """The columns of the items that have any of these values."""
        return self.columns[np.isin(self.nodes, nodes)]


class ItemValues:
    """An item's value is the other end of a triple, whichever end the item is.

    Between two items, only the tail is a value of the head. A user is never a value.
    """

    def __init__(self, data: Dataset) -> None:
        self.data, catalogue = data, data.catalogue
        heads, _, tails = data.triples.T
        forward = data.triples[catalogue.holds(heads) & (tails >= data.n_users)]
        backward = data.triples[catalogue.holds(tails) & ~catalogue.holds(heads) & (heads >= data.n_users)]
        items, relations, nodes = np.concatenate([forward, backward[:, ::-1]]).T
        order = np.lexsort((items, relations))
        ties = Values(catalogue.columns(items[order]), nodes[order])
        bounds = np.searchsorted(relations[order], np.arange(len(data.relations) + 1))
        self._by_relation = {
            name: Values(ties.columns[start:stop], ties.nodes[start:stop])
            for name, start, stop in zip(data.relations, bounds[:-1], bounds[1:], strict=True)
            if start < stop
        }
        self._nodes_by_text: dict[str, dict[str, list[int]]] = {}

    @property
    def relations(self) -> list[str]:
        """The relations under which any item has a value."""
        return list(self._by_relation)

    def under(self, relation: str) -> Values:
        if relation not in self._by_relation:
            closest = get_close_matches(str(relation), self.relations, LISTED_RELATIONS, cutoff=0)
            more = ", ..." if len(self.relations) > len(closest) else ""
            choices = f"they have {', '.join(closest)}{more}" if closest else "this data has no item facts"
            raise DglkgError(f"the items have no relation {relation!r}; {choices}")
        return self._by_relation[relation]

    def nodes_by_text(self, relation: str) -> dict[str, list[int]]:
        """A relation's values by their ids and by their names. Several values may share a name."""
        if relation not in self._nodes_by_text:
            found: dict[str, list[int]] = {}
            nodes = np.unique(self.under(relation).nodes)
            ids, labels = self.data.ids.take(nodes).to_pylist(), self.data.labels(nodes)
            for node, *texts in zip(nodes.tolist(), ids, labels, strict=True):
                for text in set(texts):
                    found.setdefault(text, []).append(node)
            # Two threads may both get here. They store equal dictionaries, so no lock is needed.
            self._nodes_by_text[relation] = found
        return self._nodes_by_text[relation]
