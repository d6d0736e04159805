"""What a data set holds: every node numbered, with its triples and its split interactions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from dglkg.data.id_index import IdIndex
from dglkg.data.numbering import GUEST, ITEM, USER, Catalogue, id_text
from dglkg.data.store import TIMELINE, as_matrix, vectors_at_once, width_of
from dglkg.data.timeline import SPLITS, Events, Pairs, user_slices, whole_users
from dglkg.errors import DglkgError, option
from dglkg.storage.arrays import Spool, joined

PIECE = 1 << 21  # about the most events of one split that are put in order at once


class Found(NamedTuple):
    """The result of looking ids up."""

    numbers: np.ndarray  # of the known ids, in the order given
    known: np.ndarray  # for each id given, whether it is in the data
    unknown: list[str]  # the other ids, each once


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    """The arrays of a `Dataset`, and what can be read from them.

    Nodes are numbered users first, then items, then the other entities. Every array holds those numbers as
    int32, with distinct rows in sorted order.
    """

    ids: pa.Array  # the user's own text for each node
    names: pa.Array  # null where a node has no name
    types: np.ndarray  # each node's place in `type_names`
    type_names: list[str]  # "user", "item", then the entity types
    relations: list[str]  # "interact", then the triples' relations
    triples: np.ndarray  # head, relation, tail
    train: np.ndarray  # user, item
    valid: np.ndarray
    test: np.ndarray
    dropped: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    sources: tuple[Path, ...] = ()  # what it was read from, which no output may replace
    # For each split, the "weight", "event" and "time" of its rows. All splits have the same columns.
    extras: Mapping[str, Mapping[str, np.ndarray]] = field(default_factory=dict)
    event_names: list[str] = field(default_factory=list)
    reading: Mapping[str, Any] = field(default_factory=dict)  # the options that it was prepared with
    log: pa.Table | None = None  # the events, unless the splits hold all that there is to know of them
    tables: Mapping[str, pa.Table] = field(default_factory=dict)  # those of `store.KEPT` that have rows
    preview: str = ""  # how each table was read, if it was just prepared

    @cached_property
    def n_users(self) -> int:
        return int((self.types == USER).sum())

    @cached_property
    def n_items(self) -> int:
        return int((self.types == ITEM).sum())

    @property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.n_users, self.n_items)

    @property
    def n_nodes(self) -> int:
        return len(self.types)

    @cached_property
    def history(self) -> sp.csr_array:
        """[users, items]: the weight of each training interaction. It is shared, so do not change it."""
        places = self.train[:, 0], self.catalogue.columns(self.train[:, 1])
        return sp.csr_array((self.weights(), places), (self.n_users, self.n_items))

    @cached_property
    def item_facts(self) -> sp.csr_array:
        """[items, nodes]: 1 where a triple ties the item to the node. It is shared, so do not change it."""
        ends = np.concatenate([self.triples[:, [0, 2]], self.triples[:, [2, 0]]])
        items, others = ends[self.catalogue.holds(ends[:, 0])].T
        cells = np.ones(len(items), bool), (self.catalogue.columns(items), others)
        return sp.csr_array(cells, (self.n_items, self.n_nodes)).astype(np.float32)

    @cached_property
    def item_vectors(self) -> np.ndarray | None:
        """[items, width] in float32: the given vectors, if there are any. An item with none has zeros."""
        if not (table := self.tables.get("vectors")):
            return None
        width = width_of(table.schema)
        stored = joined(chain(map(as_matrix, table["vector"].chunks), [np.zeros((1, width), np.float32)]))
        rows = pc.index_in(self.ids[self.catalogue.rows], table["item"].cast(self.ids.type))
        rows, step = rows.fill_null(len(table)).to_numpy(), vectors_at_once(width)
        return joined(stored[rows[start : start + step]] for start in range(0, len(rows) + 1, step))

    @cached_property
    def timeline(self) -> Events:
        """Every event of every split, with repeats and with what was only seen."""
        spools: dict[str, Spool] = defaultdict(Spool)
        for piece in self._read_events():
            for name, column in piece.columns.items():
                spools[name].add(column)
        return Events({name: spool.finish() for name, spool in spools.items()})

    def timeline_pieces(self) -> Iterator[Events]:
        """The `timeline` in bounded pieces of whole users. There is at least one, perhaps empty."""
        is_small = self.log is None and sum(len(getattr(self, split)) for split in SPLITS) <= PIECE
        if is_small or "timeline" in vars(self):  # The events are then sorted only once.
            return (self.timeline.where(rows) for [rows] in user_slices([self.timeline["user"]], PIECE))
        return self._read_events()

    def _read_events(self) -> Iterator[Events]:
        if self.log is None:
            splits = [Pairs(getattr(self, name), dict(self.extras.get(name, {}))) for name in SPLITS]
            for slices in user_slices([pairs.rows[:, 0] for pairs in splits], PIECE):
                yield Events.of_pairs(list(map(Pairs.where, splits, slices)))
            return
        log = self.log.select([name for name in TIMELINE if name in self.log.column_names])
        for table in whole_users(filter(len, log.to_batches(PIECE))) if len(log) > PIECE else [log]:
            yield Events({name: table[name].to_numpy() for name in table.column_names})

    @cached_property
    def is_split_in_time(self) -> bool:
        """Whether the data has times, and no user has an event that is newer than one of a later split."""
        return self.times() is not None and all(piece.is_split_in_time for piece in self.timeline_pieces())

    @cached_property
    def is_retired(self) -> np.ndarray:
        """For each item's column, whether it may never be listed."""
        retired = np.zeros(self.n_items, bool)
        if "retired" in self.tables:
            nodes = self.find(ITEM, self.tables["retired"]["item"].to_pylist()).numbers
            retired[self.catalogue.columns(nodes)] = True
        return retired

    @cached_property
    def is_guest(self) -> np.ndarray:
        """For each user, whether they are only a basket that had no user."""
        return np.asarray(pc.starts_with(self.ids[: self.n_users], GUEST))

    def weights(self, split: str = "train") -> np.ndarray:
        """The positive float32 weight of each row of a split. They are ones without weights or repeats."""
        weights = self._extra(split, "weight")
        return np.ones(len(getattr(self, split)), np.float32) if weights is None else weights

    def times(self, split: str = "train") -> np.ndarray | None:
        """The time of each row of a split in float64 seconds, or None if the data has no times."""
        return self._extra(split, "time")

    def events(self, split: str = "train") -> np.ndarray | None:
        """Each row's place in `event_names`, or None if the data has no events."""
        return self._extra(split, "event")

    def _extra(self, split: str, name: str) -> np.ndarray | None:
        return self.extras.get(split, {}).get(name)

    @cached_property
    def _user_index(self) -> IdIndex:
        return IdIndex(self.ids[: self.n_users])

    @cached_property
    def _item_index(self) -> IdIndex:
        return IdIndex(self.ids[self.catalogue.rows])

    def find(self, node_type: int, ids: Iterable[Any]) -> Found:
        """Look up users (`USER`) or items (`ITEM`) by id, skipping and listing the unknown ones."""
        index, first = (self._user_index, 0) if node_type == USER else (self._item_index, self.n_users)
        texts = [id_text(one) for one in ids]
        places = index.places(texts)
        # pandas saves 7 as 7.0. Tables lose that ending now, and data of format 2 may still have it.
        for ending in ("", ".0"):
            if again := [
                at
                for at in np.flatnonzero(places < 0)
                if texts[at].removesuffix(".0").lstrip("-").isdecimal()
            ]:
                places[again] = index.places([texts[at].removesuffix(".0") + ending for at in again])
        known = places >= 0
        unknown = list(dict.fromkeys(texts[at] for at in np.flatnonzero(~known)))
        return Found(first + places[known], known, unknown)

    def numbers(self, node_type: int, ids: Iterable[Any]) -> np.ndarray:
        """The node numbers of these users or items. An unknown id is an error."""
        numbers, _, unknown = self.find(node_type, ids)
        if unknown:
            raise DglkgError(self.not_found(node_type, unknown))
        return numbers

    def numbers_or(self, node_type: int, ids: Iterable[Any], otherwise: int) -> np.ndarray:
        """The same, with this number for an unknown id."""
        found = self.find(node_type, ids)
        numbers = np.full(len(found.known), otherwise)
        numbers[found.known] = found.numbers
        return numbers

    def not_found(self, node_type: int, unknown: list[str]) -> str:
        """The message for ids that are not in the data."""
        more = f" (and {len(unknown) - 1:,} more)" if len(unknown) > 1 else ""
        advice = f"; for someone new, give their items with {option('liked')}" if node_type == USER else ""
        return f"{self.type_names[node_type]} {unknown[0]!r}{more} is not in the data{advice}"

    def labels(self, numbers: np.ndarray) -> list[str]:
        """Each node's name, or its id where it has none."""
        return self.names.take(numbers).fill_null(self.ids.take(numbers)).to_pylist()
