"""A query says whom to recommend for: a known user, the items of a visit, or both."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.data.timeline import TRAIN, Events
from dglkg.scoring.pieces import events_of, spans, training_rows, usual_gap

VISITOR = -1  # in place of a user's number, for someone who is not in the data
VISITOR_ID = "(new user)"


class Likes(NamedTuple):
    """Each query's likes as events, oldest first and with repeats. Those of one time have no order."""

    offsets: np.ndarray  # int64. The likes of query n are from offsets[n] up to offsets[n + 1].
    columns: np.ndarray  # int32
    times: np.ndarray  # float64. In data with no times, those of the stored likes are 0.
    kinds: np.ndarray  # int32: a place in the data's `event_names`, or -1 if there is none
    weights: np.ndarray  # float32

    @classmethod
    def of_events(cls, data: Dataset, events: Events, n_queries: int) -> "Likes":
        """From events whose "user" is the place of their query."""
        return cls(
            events["user"].searchsorted(np.arange(n_queries + 1)),
            data.catalogue.columns(events["item"]).astype(np.int32),
            events["time"].astype(np.float64) if "time" in events else np.zeros(len(events)),
            events["kind"].astype(np.int32) if "kind" in events else np.full(len(events), -1, np.int32),
            events["strength"].astype(np.float32),
        )

    @classmethod
    def of_request(cls, columns: np.ndarray, after: float, gap: float) -> "Likes":
        """For one query: each of these items as a moment of its own, `gap` after the one before."""
        count = len(columns)
        times = after + gap * np.arange(1.0, count + 1)
        kinds, weights = np.full(count, -1, np.int32), np.ones(count, np.float32)
        return cls(np.array([0, count]), np.array(columns, np.int32), times, kinds, weights)

    def rows(self, rows: np.ndarray | slice | list[int]) -> "Likes":
        """The likes of these queries."""
        starts, stops = self.offsets[:-1][rows], self.offsets[1:][rows]
        taken, offsets = spans(starts, stops), np.zeros(len(starts) + 1, np.int64)
        (stops - starts).cumsum(out=offsets[1:])
        return Likes(offsets, *(each[taken] for each in self[1:]))

    def where(self, kept: np.ndarray) -> "Likes":
        """The same queries, with only the likes that a mask marks."""
        return Likes(np.append(0, kept.cumsum())[self.offsets], *(each[kept] for each in self[1:]))


@dataclass(frozen=True)
class Queries:
    """A batch of queries, with a row for each. The matrices have a column for each item."""

    users: np.ndarray
    """Each query's user as a row of `Dataset.history`, or -1 for a visitor."""
    history: sp.csr_array
    """All the items to go by, with their weights: what the user likes, and the items of the request."""
    visit: sp.csr_array
    """Only those that training did not see for this user: their later likes, and the request's."""
    likes: Likes
    """The likes that make up `history`, in order of time. The request's come last."""
    gap: float = 1.0
    """The time between the items of a request, which is the usual one between a user's events."""
    requested: int = 0
    """How many of each query's last likes are the request's. Their times are made up, and they are new."""
    vectors: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    """What each scorer has made of these queries, since a hybrid asks its models about them twice."""

    @classmethod
    def of_users(cls, data: Dataset, users: np.ndarray) -> "Queries":
        """A query for each of these known users, as training saw them."""
        history, events = training_rows(data, users), events_of(data, users, TRAIN)
        visit = sp.csr_array(history.shape, dtype=np.float32)
        likes = Likes.of_events(data, events.where(events.stands), len(users))
        return cls(np.asarray(users, np.int64), history, visit, likes, usual_gap(data))

    @classmethod
    def of_visit(cls, data: Dataset, columns: np.ndarray) -> "Queries":
        """One query, for a visitor who has liked the items in these columns, in this order."""
        visit, gap = item_row(columns, data.n_items), usual_gap(data)
        return cls(np.array([VISITOR]), visit, visit, Likes.of_request(columns, 0, gap), gap, len(columns))

    @classmethod
    def of_items(cls, data: Dataset, columns: np.ndarray) -> "Queries":
        """For each of these items, a visitor who liked it and nothing else."""
        visit, gap, count = one_item_each(columns, data.n_items), usual_gap(data), len(columns)
        likes = Likes.of_request(columns, gap, 0)._replace(offsets=np.arange(count + 1))
        return cls(np.full(count, VISITOR), visit, visit, likes, gap, 1)

    def adding(self, columns: np.ndarray) -> "Queries":
        """This one query, after its user has also liked the items in these columns, in this order."""
        new, old = item_row(np.setdiff1d(columns, self.history.indices), self.history.shape[1]), self.likes
        added = Likes.of_request(columns, old.times[-1] if len(old.times) else 0, self.gap)
        likes = Likes(old.offsets + added.offsets, *map(np.append, old[1:], added[1:]))
        requested = self.requested + len(columns)
        return Queries(self.users, self.history + new, self.visit + new, likes, self.gap, requested)

    def leaning_on(self, columns: np.ndarray) -> "Queries":
        """This one query, with these of its items weighing at least as much as all the others together."""
        weights, is_latest = self.history.data, np.isin(self.history.indices, columns)
        if (factor := weights[~is_latest].sum() / weights[is_latest].sum()) <= 1:
            return self
        history, visit = self.history.copy(), self.visit.copy()
        history.data[is_latest] *= factor
        history.data *= weights.sum() / history.data.sum()  # Counts of paths then keep their usual size.
        visit.data[np.isin(visit.indices, columns)] *= factor
        return replace(self, history=history, visit=visit)

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: np.ndarray | slice | list[int]) -> "Queries":
        history, visit = take_rows(self.history, rows), take_rows(self.visit, rows)
        return Queries(self.users[rows], history, visit, self.likes.rows(rows), self.gap, self.requested)

    @property
    def is_stored(self) -> np.ndarray:
        """Which queries are a known user and nothing more, so that what training learned of them holds."""
        return (self.users != VISITOR) & (np.diff(self.visit.indptr) == 0)

    @property
    def has_history(self) -> np.ndarray:
        return np.diff(self.history.indptr) > 0

    def start_nodes(self, data: Dataset) -> np.ndarray:
        """The node at which each query's paths begin. For a visitor that is `visitor_node`."""
        return np.where(self.users == VISITOR, visitor_node(data), self.users)


def visitor_node(data: Dataset) -> int:
    """The number that stands for a visitor in a path. It is the first that no node of the graph has."""
    return data.n_nodes


def take_rows(matrix: sp.csr_array, rows: np.ndarray | slice | list[int]) -> sp.csr_array:
    """`matrix[rows]`. A single row, which is the usual request, is a slice and takes a third of the time."""
    starts, stops = matrix.indptr[:-1][rows], matrix.indptr[1:][rows]
    if len(starts) != 1:
        return matrix[rows]
    start, stop = starts[0], stops[0]
    bounds = np.array([0, stop - start], matrix.indices.dtype)
    entries = matrix.data[start:stop].copy(), matrix.indices[start:stop].copy()
    return sp.csr_array((*entries, bounds), (1, matrix.shape[1]))


def item_row(columns: np.ndarray, n_items: int) -> sp.csr_array:
    """A matrix of one row, with a 1 in each of these columns."""
    columns = np.unique(columns).astype(np.int64)
    return sp.csr_array((np.ones(len(columns), np.float32), columns, [0, len(columns)]), (1, n_items))


def one_item_each(columns: np.ndarray, n_items: int) -> sp.csr_array:
    """A matrix with a row for each of these columns, which has a 1 there."""
    ones = np.ones(len(columns), np.float32)
    return sp.csr_array((ones, columns, np.arange(len(columns) + 1)), (len(columns), n_items))
