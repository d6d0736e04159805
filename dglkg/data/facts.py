"""The knowledge graph: triples and item attributes, tied to the catalogue.

Nodes are numbered here with the items first, from zero.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dglkg.data.columns import extra_key
from dglkg.data.report import Report
from dglkg.data.table import TEXT, Column, Table, places, sorted_ids
from dglkg.errors import DglkgError

MAX_RELATIONS = 2_000  # each has a matrix in KGAT; also the limit on entity types
SAME_AS = "same_as"


@dataclass
class Facts:
    items: pa.Array
    report: Report
    item_names: pa.Array
    ids: list[pa.Array] = field(default_factory=list)  # these three grow by a block of entities at a time
    names: list[pa.Array] = field(default_factory=list)
    types: list[np.ndarray] = field(default_factory=list)
    type_names: dict[str, int] = field(default_factory=dict)
    relations: dict[str, int] = field(default_factory=dict)
    triples: list[np.ndarray] = field(default_factory=list)

    @property
    def n_nodes(self) -> int:
        return len(self.items) + sum(map(len, self.ids))

    def add_triples(self, table: Table, links: Table | None, entities: Table | None) -> None:
        relations = sorted_ids([table["relation"].distinct()])
        _check_count(len(relations), "relations", table)
        linked, linked_items, shared, shared_items = self._links(links)
        mentioned = sorted_ids([table["head"].distinct(), table["tail"].distinct()])
        link = places(mentioned, linked)
        is_entity = link < 0
        ids, start = mentioned.filter(pa.array(is_entity)), self.n_nodes
        numbers = (start + np.cumsum(is_entity) - 1).astype(np.int32)
        numbers[~is_entity] = linked_items[link[~is_entity]]
        heads, tails = (numbers[table[end].places(mentioned)] for end in ("head", "tail"))
        relation = table["relation"].places(relations)
        self._connect(heads, _number(self.relations, relations.to_pylist())[relation], tails)

        stands_for = places(shared, ids)
        if (known := stands_for >= 0).any():
            self._connect(shared_items[known], _number(self.relations, [SAME_AS]), start + stands_for[known])
        if len(self.items) and len(table) and is_entity.all() and not known.any():
            self.report.warnings.append(
                f"no head or tail in {table.origin} (such as {mentioned[0].as_py()!r}) is an item (such as "
                f"{self.items[0].as_py()!r}); use the items' ids there, or tie items to entities with "
                "--links, a table of item and entity"
            )

        pointing = _commonest(tails - start, relation, len(ids), len(relations))
        labels = ["entity", *map(_last_word, relations.to_pylist())]
        self._add_entities(ids, labels, pointing + 1, entities)
        if entities is not None:
            self._name_items(entities, linked, linked_items)
            listed = entities["id"].distinct()
            unused = (places(listed, mentioned) < 0) & (places(listed, linked) < 0)
            warning = f"{entities.origin}: entities that are in no triple, left out"
            self.report.drop("entities_in_no_triple", unused.sum(), warning)
            self.report.warn(len(entities) - len(listed), f"{entities.origin}: repeated ids, read once")

    def add_attributes(self, table: Table, types: dict[str, str]) -> None:
        """Each column becomes a relation. Columns of one type share their values."""
        table = table.keep(table["item"].places(self.items) >= 0)
        items = table["item"].places(self.items)
        for type_name in dict.fromkeys(types.values()):
            columns = {name: _split(table, name) for name, kind in types.items() if kind == type_name}
            ids, start = sorted_ids(values.distinct() for _, values in columns.values()), self.n_nodes
            for name, (rows, values) in columns.items():
                if len(rows):
                    self._connect(items[rows], _number(self.relations, [name]), start + values.places(ids))
                else:
                    self.report.warnings.append(f"{table.origin}: column {name!r} has no values")
            if len(ids):
                self._add_nodes(ids, ids, [type_name], np.zeros(len(ids), np.int64))

    def _links(self, links: Table | None) -> tuple[pa.Array, np.ndarray, pa.Array, np.ndarray]:
        """Entities that are one item, with those items; then entities that items share, with theirs."""
        if links is None:
            return self.items, np.arange(len(self.items)), self.items[:0], np.empty(0, np.int64)
        items = links["item"].places(self.items)
        warning = f"{links.origin}: links to items that are not in the catalogue, left out"
        self.report.drop("links_to_unknown_items", (items < 0).sum(), warning)
        codes, items = np.unique(np.stack([links["entity"].codes, items])[:, items >= 0], axis=1)
        entities, shared = links["entity"].values.take(codes), np.bincount(codes)[codes] > 1
        warning = f"{links.origin}: items that share an entity, kept distinct and tied to it by {SAME_AS!r}"
        self.report.warn(len(np.unique(items[shared])), warning)
        alone, together = np.flatnonzero(~shared), np.flatnonzero(shared)
        return entities.take(alone), items[alone], entities.take(together), items[together]

    def _add_entities(self, ids: pa.Array, labels: list[str], kinds: np.ndarray, table: Table | None) -> None:
        """`kinds` gives each entity a place in `labels`, for where the entities table states no type."""
        if table is not None and "type" in table.columns:
            stated = table["type"].distinct()
            _check_count(len(stated), "types", table)
            kind = places(lookup(table, "id", "type", ids), stated)
            kinds, labels = np.where(kind >= 0, len(labels) + kind, kinds), labels + stated.to_pylist()
        used, kinds = np.unique(kinds, return_inverse=True)
        self._add_nodes(ids, lookup(table, "id", "name", ids), [labels[one] for one in used], kinds)

    def _name_items(self, entities: Table, linked: pa.Array, items: np.ndarray) -> None:
        """An item with no name of its own takes its entity's."""
        link = np.full(len(self.items), -1)
        link[items] = np.arange(len(items))
        names = lookup(entities, "id", "name", linked).take(pa.array(link, mask=link < 0))
        self.item_names = pc.coalesce(self.item_names, names)

    def _add_nodes(self, ids: pa.Array, names: pa.Array, labels: list[str], kinds: np.ndarray) -> None:
        self.ids.append(ids)
        self.names.append(names)
        self.types.append(_number(self.type_names, labels)[kinds])

    def _connect(self, heads: np.ndarray, relations: np.ndarray, tails: np.ndarray) -> None:
        self.triples.append(np.stack(np.broadcast_arrays(heads, relations, tails), axis=1, dtype=np.int32))


def lookup(table: Table | None, key: str, role: str, ids: pa.Array) -> pa.Array:
    """The first text that a table gives each id, or null."""
    if table is None or role not in table.columns:
        return pa.nulls(len(ids), TEXT)
    table = table.keep(~table[role].equals(""))
    return table[role].texts().take(pc.index_in(ids, table[key].texts()))


def _last_word(relation: str) -> str:
    """The end of a URL, or the whole of any other name."""
    return re.split("[/#]", relation.rstrip("/>"))[-1] if "://" in relation else relation


def _number(known: dict[str, int], names: Iterable[str]) -> np.ndarray:
    return np.array([known.setdefault(name, len(known)) for name in names], np.int32)


def _split(table: Table, heading: str) -> tuple[np.ndarray, Column]:
    """The values in an attribute column, and the row of each."""
    key = extra_key(heading)
    separator = " " if table.headings[key].endswith(":token_seq") else "|"  # RecBole's lists
    lists = pc.split_pattern(table[key].texts(), separator)
    values = Column.of(lists.flatten())
    filled = ~values.equals("")
    return pc.list_parent_indices(lists).to_numpy()[filled], values[filled]


def _commonest(nodes: np.ndarray, relations: np.ndarray, n_nodes: int, n_relations: int) -> np.ndarray:
    """For each node the relation listed with it most often, the first among equals, or -1."""
    keys, counts = np.unique(
        (nodes.astype(np.int64) * n_relations + relations)[nodes >= 0], return_counts=True
    )
    nodes, relations = np.divmod(keys, n_relations)
    best = np.zeros(n_nodes, np.int64)
    np.maximum.at(best, nodes, counts * n_relations + (n_relations - 1 - relations))
    return np.where(best > 0, n_relations - 1 - best % max(n_relations, 1), -1)


def _check_count(count: int, what: str, table: Table) -> None:
    if count > MAX_RELATIONS:
        raise DglkgError(
            f"{table.origin} has {count:,} distinct {what} and the limit is {MAX_RELATIONS:,}; "
            "check that its columns are not swapped, or drop the rare ones"
        )
