"""The rules of a request. They apply before the cut to k, so a list is short only if nothing else passes."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dglkg.arguments import Ids, at_least_one, closest_names, id_list
from dglkg.data.dataset import Dataset
from dglkg.data.numbering import id_text
from dglkg.errors import DglkgError, option
from dglkg.scoring.lists import Lists, stack_lists
from dglkg.serving.lookup import Lookup


class Ties(NamedTuple):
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
        self.data = data
        self._nodes_by_text: dict[str, dict[str, list[int]]] = {}

    @cached_property
    def _by_relation(self) -> dict[str, Ties]:
        """The ties of each relation under which any item has a value."""
        data, catalogue = self.data, self.data.catalogue
        heads, _, tails = data.triples.T
        forward = data.triples[catalogue.holds(heads) & (tails >= data.n_users)]
        backward = data.triples[catalogue.holds(tails) & ~catalogue.holds(heads) & (heads >= data.n_users)]
        items, relations, nodes = np.concatenate([forward, backward[:, ::-1]]).T
        order = np.lexsort((items, relations))
        ties = Ties(catalogue.columns(items[order]), nodes[order])
        bounds = np.searchsorted(relations[order], np.arange(len(data.relations) + 1))
        return {
            name: Ties(ties.columns[start:stop], ties.nodes[start:stop])
            for name, start, stop in zip(data.relations, bounds[:-1], bounds[1:], strict=True)
            if start < stop
        }

    def under(self, relation: str) -> Ties:
        if relation not in self._by_relation:
            closest = closest_names(relation, list(self._by_relation))
            choices = f"they have {closest}" if closest else "this data has no item facts"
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

    def having(self, lookup: Lookup, relation: str, wanted: Ids) -> np.ndarray:
        """A mask of the items that have any of the wanted values under this relation."""
        by_text, texts = self.nodes_by_text(relation), [id_text(each) for each in id_list(wanted)]
        if unknown := [text for text in texts if text not in by_text]:
            lookup.skip(unknown, f"no item has {unknown[0]!r} as its {relation}")
        mask = np.zeros(self.data.n_items, bool)
        nodes = [node for text in texts for node in by_text.get(text, ())]
        mask[self.under(relation).items_with(nodes)] = True
        return mask


# Gives the best items for some rows of a batch (None for all), among the allowed items, to a given depth.
Top = Callable[[slice | None, np.ndarray | None, int], Lists]
# Under `max_per`, we rank this many items beyond twice k, so that one ranking is nearly always enough.
SPARE_ITEMS = 30


class Cap(NamedTuple):
    """A list may have at most `most` items with any one of these values."""

    values: Ties
    most: int


class Rules(NamedTuple):
    n_items: int
    allowed: np.ndarray | None  # a mask of the items that may be listed, or None for all
    caps: list[Cap]

    @classmethod
    def of(
        cls,
        values: ItemValues,
        lookup: Lookup,
        candidates: Ids | None,
        exclude: Ids | None,
        where: Mapping[str, Ids] | None,
        max_per: Mapping[str, int] | None,
    ) -> "Rules":
        """The rules for these arguments of a request."""
        masks = [values.having(lookup, *condition) for condition in _entries("where", where, "'Comedy'")]
        if candidates is not None:
            masks.append(lookup.mask(candidates))
        if exclude is not None:
            masks.append(~lookup.mask(exclude))
        caps = []
        for relation, most in _entries("max_per", max_per, "2"):
            at_least_one(max_per=0 if most is None else most)
            caps.append(Cap(values.under(relation), most))
        return cls(values.data.n_items, np.logical_and.reduce(masks) if masks else None, caps)

    def best(self, top: Top, k: int) -> Lists:
        """For every row of a batch, its k best items that obey the rules, in order."""
        if not self.caps:
            return top(None, self.allowed, k).best(k)
        depth = 2 * k + SPARE_ITEMS
        ranked = top(None, self.allowed, depth)
        rows = [slice(row, row + 1) for row in range(len(ranked.columns))]
        return stack_lists([self._capped(top, row, ranked.rows(row), depth, k) for row in rows])

    def _capped(self, top: Top, row: slice, ranked: Lists, depth: int, k: int) -> Lists:
        """Go down one query's ranking, and keep each item that no cap forbids."""
        kept: dict[int, float] = {}
        counts: list[Counter[int]] = [Counter() for _ in self.caps]
        allowed = self.allowed
        while True:
            ranked = ranked.best(ranked.columns.shape[1])
            columns, scores = (grid[ranked.columns >= 0].tolist() for grid in ranked)
            for column, score in zip(columns, scores, strict=True):
                if len(kept) < k and self._admit(column, counts):
                    kept[column] = score
            if len(kept) == k or len(columns) < depth:
                return Lists(np.array([list(kept)], int), np.array([list(kept.values())], np.float32)).best(k)
            # Rank again, without the items that we have met and those that can no longer be admitted.
            allowed = np.ones(self.n_items, bool) if allowed is None else allowed.copy()
            allowed[np.concatenate([columns, *self._blocked(counts)])] = False
            ranked = top(row, allowed, depth)

    def _admit(self, column: int, counts: list[Counter[int]]) -> bool:
        """Count this item's values and return True, unless one of them has reached its cap."""
        values = [cap.values.of_item(column) for cap in self.caps]
        for cap, count, nodes in zip(self.caps, counts, values, strict=True):
            if any(count[node] >= cap.most for node in nodes):
                return False
        for count, nodes in zip(counts, values, strict=True):
            count.update(set(nodes))
        return True

    def _blocked(self, counts: list[Counter[int]]) -> list[np.ndarray]:
        """For each cap, the columns of the items with a value that has reached it."""
        return [
            cap.values.items_with([node for node, times in count.items() if times >= cap.most])
            for cap, count in zip(self.caps, counts, strict=True)
        ]


def _entries(name: str, given: Mapping[str, Any] | None, example: str) -> list[tuple[str, Any]]:
    if given is not None and not isinstance(given, Mapping):
        raise DglkgError(f"{option(name)} takes a dictionary by relation, such as {{'Genre': {example}}}")
    return list((given or {}).items())
