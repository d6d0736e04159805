"""The rules of a request. They apply before the cut to k, so a list is short only if nothing else passes."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from dglkg.arguments import Ids, at_least_one, closest_names, id_list
from dglkg.data.dataset import Dataset
from dglkg.data.graph.numbers import read_numbers
from dglkg.data.numbering import ITEM, id_text
from dglkg.data.values import NO, YES
from dglkg.errors import DglkgError, option
from dglkg.scoring.lists import Lists, stack_lists
from dglkg.scoring.pieces import spans, triple_pieces
from dglkg.serving.lookup import Lookup

# Conditions such as "price<=25", or their values by relation and operator, such as {"price<=": 25}.
Where = str | Iterable[str] | Mapping[str, Ids]
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OPERATOR = re.compile("[!<>]=|[=<>]")


@dataclass(frozen=True)
class Ties:
    """One relation's ties between items and their values, with an entry for each tie, sorted by item."""

    columns: np.ndarray
    nodes: np.ndarray

    def of_item(self, column: int) -> list[int]:
        start, stop = self.columns.searchsorted(np.array([column, column + 1], self.columns.dtype))
        return self.nodes[start:stop].tolist()

    def items_with(self, nodes: list[int]) -> np.ndarray:
        """The columns of the items that have any of these values."""
        values, columns = self._by_value
        wanted = np.array(nodes, values.dtype)
        return columns[spans(values.searchsorted(wanted), values.searchsorted(wanted, "right"))]

    @cached_property
    def _by_value(self) -> tuple[np.ndarray, np.ndarray]:
        order = self.nodes.argsort(kind="stable")
        return self.nodes[order], self.columns[order]


class ItemValues:
    """An item's value is the other end of a triple, whichever end the item is.

    Between two items, only the tail is a value of the head. A user is never a value.
    """

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self._ties: dict[str, Ties] = {}
        self._nodes_by_text: dict[str, dict[str, list[int]]] = {}
        self._numbers: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def as_ties(self, triples: np.ndarray) -> np.ndarray:
        """Those of these triples that give an item a value, as (item, relation, value)."""
        (heads, _, tails), is_item, n_users = triples.T, self.data.catalogue.holds, self.data.n_users
        forward = triples[is_item(heads) & (tails >= n_users)]
        backward = triples[is_item(tails) & ~is_item(heads) & (heads >= n_users)]
        return np.concatenate([forward, backward[:, ::-1]])

    @cached_property
    def relations(self) -> list[str]:
        """Those under which any item has a value, or could have."""
        data, is_used = self.data, np.zeros(len(self.data.relations), bool)
        for triples in triple_pieces(data):
            is_used[self.as_ties(triples)[:, 1]] = True
        columns = data.reading.get("table_columns", {}).get("items", {})
        names = [name for name, stated_type in columns.items() if not stated_type]
        names += [name for name, _ in self._former] + [data.relations[at] for at in np.flatnonzero(is_used)]
        return list(dict.fromkeys(names))

    @cached_property
    def _former(self) -> set[tuple[str, str]]:
        """The (relation, value) pairs that items had before an update."""
        table = self.data.tables.get("former")
        return set(zip(*table.to_pydict().values(), strict=True)) if table else set()

    def under(self, relation: str) -> Ties:
        """A relation's ties, which are collected when they are first needed."""
        if relation not in self.relations:
            closest = closest_names(relation, self.relations)
            choices = f"they have {closest}" if closest else "this data has no item facts"
            raise DglkgError(f"the items have no relation {relation!r}; {choices}")
        if relation not in self._ties:
            data = self.data
            number = data.relations.index(relation) if relation in data.relations else -1
            ties = np.concatenate([self.as_ties(each[each[:, 1] == number]) for each in triple_pieces(data)])
            order = np.argsort(ties[:, 0], kind="stable")
            self._ties[relation] = Ties(data.catalogue.columns(ties[order, 0]), ties[order, 2])
        return self._ties[relation]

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

    def numbers(self, relation: str) -> tuple[np.ndarray, np.ndarray]:
        """Items' columns and their numbers, or NaN: those that were cut into bands, or else their values."""
        if relation not in self._numbers:
            data, ties = self.data, self.under(relation)
            columns, nodes = ties.columns, ties.nodes
            if relation in data.reading.get("banded", ()):
                cells = data.tables["items"].filter(
                    (pc.field("column") == relation) & (pc.field("rank") == 1)
                )
                found = data.find(ITEM, cells["id"].to_pylist())
                columns, texts = data.catalogue.columns(found.numbers), cells["cell"].filter(found.known)
                is_banded = np.isin(columns, self.under(relation).columns)  # -1 may have been called missing
                columns, texts = columns[is_banded], texts.filter(is_banded).combine_chunks()
            else:
                texts = data.names.take(nodes).fill_null(data.ids.take(nodes))
            coded = texts.dictionary_encode()
            self._numbers[relation] = columns, read_numbers(coded.dictionary.to_pylist())[coded.indices]
        return self._numbers[relation]

    def conditions(self, where: Where | None) -> dict[tuple[str, str], list[str]]:
        """The values that a request gives for each (relation, operator)."""
        found: dict[tuple[str, str], list[str]] = {}
        if isinstance(where, Mapping):
            for key, wanted in where.items():
                relation, sign, rest = self._split(f"{key}=" if key in self.relations else str(key))
                texts = found.setdefault((str(key), "=") if rest or not sign else (relation, sign), [])
                texts += map(id_text, id_list(wanted))
            return found
        for text in [] if where is None else id_list(where):
            relation, sign, value = self._split(str(text))
            if not sign:
                raise DglkgError(
                    f"{option('where')} is {text!r}; give RELATION=VALUE, or use !=, <, <=, > or >=, as in "
                    "'price<=25' with the quotes"
                )
            found.setdefault((relation, sign), []).append(value.strip())
        return found

    def _split(self, text: str) -> tuple[str, str, str]:
        """A relation, an operator and a value. The longest known name wins, since one may hold such signs."""
        known = [
            (name, match)
            for name in self.relations
            if text.lstrip().startswith(name)
            and (match := _OPERATOR.match(text.lstrip().removeprefix(name).lstrip()))
        ]
        if known:
            name, match = max(known, key=lambda each: len(each[0]))
            return name, match[0], match.string[match.end() :]
        match = _OPERATOR.search(text)
        return (text[: match.start()].strip(), match[0], text[match.end() :]) if match else (text, "", "")

    def passing(self, lookup: Lookup, relation: str, sign: str, texts: list[str]) -> np.ndarray:
        """A mask of the items with any of these values, none of them, or a number within these bounds."""
        mask = np.zeros(self.data.n_items, bool)
        if sign not in COMPARISONS:
            self._mark_holders(mask, lookup, relation, texts)
            return mask if sign == "=" else ~mask
        (columns, numbers), bounds = self.numbers(relation), read_numbers(texts)
        if np.isnan(bounds).any() or not texts:
            raise DglkgError(f"{relation}{sign} needs a number, and was given {', '.join(texts)!r}")
        if len(numbers) and np.isnan(numbers).all():
            raise DglkgError(f"no item has a number as its {relation}, so only = and != apply to it")
        mask[columns[COMPARISONS[sign](numbers, bounds.min() if "<" in sign else bounds.max())]] = True
        return mask

    def _mark_holders(self, mask: np.ndarray, lookup: Lookup, relation: str, texts: list[str]) -> None:
        by_text, ties = self.nodes_by_text(relation), self.under(relation)
        mask[ties.items_with([node for text in texts for node in by_text.get(text, ())])] = True
        is_flag = by_text.keys() <= {"yes"}
        for text in (text for text in texts if text not in by_text):
            if is_flag and text.lower() in ("1", "0", *YES, *NO):  # Only a yes is a fact.
                mask |= np.isin(np.arange(len(mask)), ties.columns) == (text.lower() in ("1", *YES))
            elif relation in self.data.reading.get("banded", ()) and np.isfinite(read_numbers([text])[0]):
                columns, numbers = self.numbers(relation)
                mask[columns[numbers == read_numbers([text])[0]]] = True
            elif (relation, text) not in self._former:
                lookup.skip([text], f"no item has {text!r} as its {relation}")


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
        where: Where | None,
        max_per: Mapping[str, int] | None,
    ) -> "Rules":
        """The rules for these arguments of a request."""
        masks = [values.passing(lookup, *key, wanted) for key, wanted in values.conditions(where).items()]
        if (unlisted := lookup.unlisted()) is not None:
            masks.append(~unlisted)
        if candidates is not None:
            masks.append(lookup.mask(candidates))
        if exclude is not None:
            masks.append(~lookup.mask(exclude))
        caps = []
        if not isinstance(max_per, Mapping | None):
            raise DglkgError(f"{option('max_per')} takes a dictionary by relation, such as {{'Genre': 2}}")
        for relation, most in (max_per or {}).items():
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
