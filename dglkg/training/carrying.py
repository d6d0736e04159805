"""Start a training from an earlier run's weights, on data that has changed since. Rows carry over by id."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import encode_relation
from dglkg.data.timeline import TRAIN, is_among, pair_keys
from dglkg.registry import RowKind
from dglkg.runs.run import read_run
from dglkg.runs.shards import NUMBERS, TABLE, VECTORS, read_weights, write_tensors
from dglkg.scoring.lists import Lists
from dglkg.scoring.pieces import events_of, span_numbers, training_rows, user_batches
from dglkg.scoring.queries import VISITOR, Likes, Queries
from dglkg.scoring.scorer import Scorer

NEW = -1  # in place of an old row's number, for something that the earlier data did not have


class Previous(NamedTuple):
    """The run to start from. A model that is a part of another has a prefix on its weights' names there."""

    folder: Path
    prefix: str = ""


def carry_over(previous: Previous, data: Dataset, start: Path, row_kinds: Mapping[str, RowKind]) -> None:
    """Rewrite the file of fresh starting weights `start` with all that the previous run has learned."""
    _, old_data, stored = read_run(previous.folder)
    old = {
        name.removeprefix(previous.prefix): each
        for name, each in stored.items()
        if name.startswith(previous.prefix)
    }
    weights, nodes = read_weights([start]), old_numbers(old_data, data)
    # The last nodes of either data set may begin after its users.
    first, old_first = (
        each.n_nodes - len(table) if row_kinds[TABLE] == "last nodes" else 0
        for each, table in ((data, weights[TABLE]), (old_data, old[TABLE]))
    )
    old_rows = {
        "node": nodes,
        "last nodes": np.where(nodes < old_first, NEW, nodes - old_first)[first:],
        "item": np.where(nodes == NEW, NEW, old_data.catalogue.columns(nodes))[data.catalogue.rows],
        "relation": _old_directed_relations(old_data, data),
        "type": _places(old_data.type_names, data.type_names),
        "event": _places(old_data.event_names, data.event_names),
    }
    old.pop(VECTORS, None)
    for name, values in old.items():
        if name not in row_kinds:
            weights[name] = values
            continue
        fresh = weights[name]
        rows = old_rows[row_kinds[name]][: len(fresh)]  # A table may leave out the entities.
        fresh[: len(rows)][rows != NEW] = values[rows[rows != NEW]]
        # Any further rows, such as that of KPRN's end relation, keep their place at the end.
        fresh[len(rows) :] = values[len(values) - (len(fresh) - len(rows)) :]
    known = old_rows[row_kinds[TABLE]][: len(weights[TABLE])] != NEW
    table = with_user_rows(weights[TABLE], data, known) if first else weights[TABLE]
    _place_new_nodes(table, np.append(table[:first].any(1), known), data)
    write_tensors(start, {**weights, TABLE: table[first:], NUMBERS: np.arange(first, len(table))})


def with_user_rows(table: np.ndarray, data: Dataset, known: np.ndarray | None = None) -> np.ndarray:
    """For a table that leaves out the users: one in which each has the mean row of their `known` items."""
    liked = data.history.sign() if known is None else data.history.sign() * known[: data.n_items]
    means = liked @ table[: data.n_items] / liked.sum(1).clip(1)[:, None]
    return np.concatenate([means, table], dtype=np.float32)


def new_likes(previous: Previous, data: Dataset, likes: Likes) -> Iterator[np.ndarray]:
    """Which of all users' training likes the previous run has not learned from, a piece at a time.

    Those are the likes of new pairs, and those that are later than all that their user had.
    """
    old_data = Dataset.load(previous.folder)
    numbers = old_numbers(old_data, data)
    for piece in user_batches(data, data.n_users):
        users, some = numbers[: data.n_users][piece], likes.rows(piece)
        rows = span_numbers(some.offsets[:-1], some.offsets[1:])
        learned = events_of(old_data, users, TRAIN)  # A new user's number finds none.
        learned, latest = learned.where(learned.stands), np.full(len(users), -np.inf)
        is_old = is_among(
            pair_keys(rows, numbers[data.catalogue.nodes(some.columns)].clip(0)), np.sort(learned.keys)
        )
        if "time" in learned and some.times.any():
            np.maximum.at(latest, learned["user"], learned["time"])
            is_old &= some.times <= latest[rows]
        yield ~is_old


def old_numbers(old: Dataset, new: Dataset) -> np.ndarray:
    """For each node of the new data, its number in the old data, or `NEW`."""

    def keys(data: Dataset) -> pd.MultiIndex:
        nodes = pd.DataFrame({"type": np.array(data.type_names)[data.types], "id": data.ids.to_pandas()})
        # Two attributes may give the same id to different entities, which then keep their order.
        return pd.MultiIndex.from_frame(nodes.assign(repeat=nodes.groupby(["type", "id"]).cumcount()))

    return keys(old).get_indexer(keys(new))


class Renumbered(Scorer):
    """An earlier run's scorer, asked about newer data. It is given each user's history as that has it.

    New users are visitors to it, and it never lists a new item.
    """

    def __init__(self, earlier: Scorer, data: Dataset, numbers: np.ndarray) -> None:
        super().__init__(earlier.config, data, {})
        self.earlier, self.shortlist, old = earlier, earlier.shortlist, earlier.data
        self.old_users, items = np.append(numbers[: data.n_users], VISITOR), numbers[data.catalogue.rows]
        kept = np.flatnonzero(items != NEW)
        self.old_columns = np.where(items == NEW, NEW, old.catalogue.columns(items))
        self.new_columns = np.full(old.n_items + 1, -1)  # The last is for a list's padding.
        self.new_columns[self.old_columns[kept]] = kept
        ones = np.ones(len(kept), np.float32)
        self.to_old = sp.csr_array((ones, (kept, self.old_columns[kept])), (data.n_items, old.n_items))
        self.old_kinds = np.append(_places(old.event_names, data.event_names), -1).astype(np.int32)

    def _asked(self, queries: Queries) -> Queries:
        users, history = self.old_users[queries.users], (queries.history @ self.to_old).sorted_indices()
        learned = training_rows(self.earlier.data, users).sign()  # A visitor's row is empty.
        likes, columns = queries.likes, self.old_columns[queries.likes.columns].astype(np.int32)
        likes = likes._replace(columns=columns, kinds=self.old_kinds[likes.kinds]).where(columns != NEW)
        return Queries(users, history, sp.csr_array(history - history * learned), likes, queries.gap)

    def knows(self, queries: Queries) -> np.ndarray:
        return self.earlier.knows(self._asked(queries))

    def top(self, queries: Queries, excluded: sp.csr_array, allowed: np.ndarray | None, k: int) -> Lists:
        old_columns = self.new_columns[:-1]
        among = (old_columns >= 0) & (True if allowed is None else allowed[old_columns])
        found = self.earlier.top(self._asked(queries), (excluded @ self.to_old).sorted_indices(), among, k)
        return Lists(self.new_columns[found.columns], found.scores)

    def score_pairs(self, queries: Queries, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        scores, old = np.full(len(rows), -np.inf, np.float32), self.old_columns[columns]
        scores[old != NEW] = self.earlier.score_pairs(self._asked(queries), rows[old != NEW], old[old != NEW])
        return scores


def _places(old: Sequence[str], new: Sequence[str]) -> np.ndarray:
    return pd.Index(old).get_indexer(pd.Index(new))


def _old_directed_relations(old: Dataset, new: Dataset) -> np.ndarray:
    stored, rows = _places(old.relations, new.relations), np.empty(2 * len(new.relations), np.int64)
    for inverse in (False, True):
        places = encode_relation(np.arange(len(stored)), inverse)
        rows[places] = np.where(stored == NEW, NEW, encode_relation(stored, inverse))
    return rows


def _place_new_nodes(table: np.ndarray, known: np.ndarray, data: Dataset) -> None:
    """Point each new node's row the way that its known neighbours' rows point, at the usual length."""
    ends = np.concatenate([data.train, data.triples[:, [0, 2]]])
    ends = np.concatenate([ends, ends[:, ::-1]])
    ends = ends[(ends < len(table)).all(1)]
    heads, tails = ends[~known[ends[:, 0]] & known[ends[:, 1]]].T
    lengths = np.linalg.norm(table, axis=1)
    shares = 1 / np.maximum(lengths[tails], 1e-12)
    placed = np.unique(heads)
    sums = sp.csr_array((shares, (heads, tails)), shape=(len(table), len(table)))[placed] @ table
    if len(placed):
        scale = np.median(lengths[known]) / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
        table[placed] = scale * sums
