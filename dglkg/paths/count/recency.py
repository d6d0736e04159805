"""What the times of the training likes say: which items are in demand, and what a user did last.

"Now" is the last training like, or the user's own last like if that is later.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.data.timeline import TRAIN, Events, starts_of_runs
from dglkg.paths.count.counts import SparseRows
from dglkg.paths.count.routes import Routes
from dglkg.scoring.pieces import LARGE_ROWS
from dglkg.scoring.queries import Queries

# An age is the share of all training interactions that came later, so it does not depend on the unit of
# time or on a few wrong dates.
HALF_LIVES = {"recent popularity": 1 / 8, "very recent popularity": 1 / 64, "lasting popularity": 1 / 3}
NOW_SHARE = 0.9999  # of the likes, which are not later than "now". The others may have wrong dates.
LEAST_WEIGHT = 1e-3  # A like that has faded below this share of its weight is left out.


class Recency:
    """The statistics of items that need times."""

    def __init__(self, routes: Routes) -> None:
        data, times = routes.data, routes.data.times()
        assert times is not None
        self.data = data
        self._times = routes.array("times", lambda: np.sort(times[:: len(times) // LARGE_ROWS + 1]))
        self.now = self._times[int(NOW_SHARE * (len(self._times) - 1) + 0.5)]
        table = routes.array("item-times", self._item_table)
        self.item_ages, self.idle_ages, self.likes, self.returning = table[:4]
        self.popularity = dict(zip(HALF_LIVES, table[4:], strict=True))

    def ages(self, times: np.ndarray) -> np.ndarray:
        earlier, not_later = self._times.searchsorted(times), self._times.searchsorted(times, "right")
        return 1 - (earlier + not_later - 1) / (2 * len(self._times))

    def _item_table(self) -> np.ndarray:
        """For each item: the ages of its first and its last like, its numbers of likes and of users who came
        back to it, and for each of `HALF_LIVES` the weight of its likes, discounted by their age."""
        size = self.data.n_items
        table = np.zeros((4 + len(HALF_LIVES), size))
        table[1] = 1
        for events in _training_likes(self.data):
            columns, ages = self.data.catalogue.columns(events["item"]), self.ages(events["time"])
            np.maximum.at(table[0], columns, ages)
            np.minimum.at(table[1], columns, ages)
            table[2] += np.bincount(columns, minlength=size)
            keys = np.sort(events.keys)
            is_first = starts_of_runs(keys)
            second_likes = keys[1:][is_first[:-1] & ~is_first[1:]]
            table[3] += np.bincount(self.data.catalogue.columns(second_likes % 2**32), minlength=size)
            for totals, half_life in zip(table[4:], HALF_LIVES.values(), strict=True):
                totals += np.bincount(columns, events["strength"] * 0.5 ** (ages / half_life), size)
        return table.astype(np.float32)


def _training_likes(data: Dataset) -> Iterator[Events]:
    """Pieces of the likes. Several lines for one item at one moment are one like."""
    for events in data.timeline_pieces():
        events = events.where(events.stands & (events["split"] == TRAIN))
        yield events.where(starts_of_runs(events["user"], events["time"], events["item"]))


class TimedLikes:
    """The likes of a batch of queries, and the ways to weigh them. Those of one moment weigh alike."""

    def __init__(self, queries: Queries, now: float) -> None:
        likes = queries.likes
        self.queries, self.lengths = queries, np.diff(likes.offsets)
        self.rows = np.arange(len(queries)).repeat(self.lengths)
        stops = likes.offsets[1:][self.rows]
        is_first = starts_of_runs(self.rows, likes.times)
        moments, firsts = is_first.cumsum() - 1, np.append(np.flatnonzero(is_first), len(is_first))
        self.moments = np.bincount(self.rows[is_first], minlength=len(queries))
        self.beside, self.later = np.diff(firsts)[moments] - 1, stops - firsts[moments + 1]
        self.is_requested = self.later < queries.requested
        # Several lines for one item at one moment are one like.
        self.is_distinct = starts_of_runs(moments, likes.columns)
        self.now = now

    @cached_property
    def ages(self) -> np.ndarray:
        """The time since each like, in the usual gaps between a user's moments."""
        ages = np.maximum(self.now - self.queries.likes.times, 0) / self.queries.gap
        return np.where(self.is_requested, 0, ages)

    def weighted(self, factors: np.ndarray) -> SparseRows:
        """Queries × items: each like's weight times its factor. An item has an entry for each like."""
        likes, is_kept = self.queries.likes, self.is_distinct & (factors > LEAST_WEIGHT)
        values = (likes.weights * factors * is_kept).astype(np.float32)
        return SparseRows(
            likes.offsets, likes.columns.astype(np.uint32), values, self.queries.history.shape[1]
        )
