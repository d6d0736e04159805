"""What the times of the training likes say: which items are in demand, and what a user did last.

"Now" is the last training like, or the user's own last like if that is later.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from dglkg.data.timeline import Events, pair_keys, starts_of_runs
from dglkg.paths.count.counts import SparseRows
from dglkg.paths.count.matrices import Cells
from dglkg.paths.count.routes import PathRoute, Routes
from dglkg.scoring.pieces import LARGE_ROWS, training_likes
from dglkg.scoring.queries import Queries

# An age is the share of all training interactions that came later, so it does not depend on the unit of
# time or on a few wrong dates.
HALF_LIVES = {"recent popularity": 1 / 8, "very recent popularity": 1 / 64, "lasting popularity": 1 / 3}
NOW_SHARE = 0.9999  # of the likes, which are not later than "now". The others may have wrong dates.
LEAST_WEIGHT = 1e-3  # A like that has faded below this share of its weight is left out.


class Recency:
    """The statistics of items, and the route, that go by the ages of likes."""

    def __init__(self, routes: Routes) -> None:
        times = routes.data.times()
        assert times is not None
        self.routes, self.data = routes, routes.data
        self._times = routes.array("times", lambda: np.sort(times[:: len(times) // LARGE_ROWS + 1]))
        self.now = self._times[round(NOW_SHARE * (len(self._times) - 1))]
        table = routes.array("item-times", self._item_table)
        # The ages of each item's first and last like, its number of likes, and of users who came back to it.
        self.item_ages, self.idle_ages, self.likes, self.returning = table[:4]
        # The weight of its likes, discounted by their age: of all, of regular users', and of repeats.
        self.popularity, self.among_regulars, self.as_repeat = (
            dict(zip(HALF_LIVES, rows, strict=True)) for rows in np.split(table[4:], 3)
        )

    def ages(self, times: np.ndarray) -> np.ndarray:
        earlier, not_later = self._times.searchsorted(times), self._times.searchsorted(times, "right")
        return 1 - (earlier + not_later - 1) / (2 * len(self._times))

    @cached_property
    def users_lately(self) -> PathRoute:
        """An item, another user who has it, and their other items, discounted by the age of those likes."""

        def cells() -> Iterator[Cells]:
            for events in self._likes():
                half_lives = self.ages(events["time"]) / HALF_LIVES["recent popularity"]
                faded = events["strength"] * 0.5**half_lives
                yield events["user"], self.data.catalogue.columns(events["item"]), faded

        return self.routes.users_by("users-lately", cells)

    def _likes(self) -> Iterator[Events]:
        """Pieces of the training likes. Several lines for one item at one moment are one like."""
        for lines in training_likes(self.data):
            yield lines.where(starts_of_runs(lines["user"], lines["time"], lines["item"]))

    def _item_table(self) -> np.ndarray:
        size = self.data.n_items
        table = np.zeros((4 + 3 * len(HALF_LIVES), size))
        table[1] = 1
        for events in self._likes():
            columns, ages = self.data.catalogue.columns(events["item"]), self.ages(events["time"])
            np.maximum.at(table[0], columns, ages)
            np.minimum.at(table[1], columns, ages)
            earlier = pd.Series(columns).groupby(events.keys).cumcount().to_numpy()
            moments = np.bincount(events["user"][starts_of_runs(events["user"], events["time"])])
            faded = [events["strength"] * 0.5 ** (ages / half_life) for half_life in HALF_LIVES.values()]
            trends = (
                each * kept for kept in (True, moments[events["user"]] > 1, earlier > 0) for each in faded
            )
            table[2:] += [np.bincount(columns, each, size) for each in (None, earlier == 1, *trends)]
        return table.astype(np.float32)


class TimedLikes:
    """The likes of a batch of queries, with what says how recent each is. Those of one moment are alike."""

    def __init__(self, queries: Queries, now: float) -> None:
        likes, self.queries, self.now = queries.likes, queries, now
        self.lengths = np.diff(likes.offsets)
        self.rows = np.arange(len(queries)).repeat(self.lengths)
        self.lasts = likes.offsets[1:][self.rows] - 1  # for each like, the place of its query's last
        is_first = starts_of_runs(self.rows, likes.times)
        moments, firsts = is_first.cumsum() - 1, np.append(np.flatnonzero(is_first), len(is_first))
        self.moments = np.bincount(self.rows[is_first], minlength=len(queries))
        # How many of its query's likes are at the same moment, how many are later, and at how many moments.
        self.beside, self.later = np.diff(firsts)[moments] - 1, self.lasts + 1 - firsts[moments + 1]
        self.later_moments = moments[self.lasts] - moments
        self.is_requested = self.later < queries.requested
        self.is_distinct = starts_of_runs(moments, likes.columns)

    @cached_property
    def ages(self) -> np.ndarray:
        """The time since each like, in the usual gaps between a user's moments."""
        times = self.queries.likes.times
        ages = (np.maximum(self.now, times[self.lasts]) - times) / self.queries.gap
        return np.where(self.is_requested, 0, ages)

    @property
    def moments_since_first(self) -> np.ndarray:
        """For each like, its query's moments since the first like of that item."""
        keys = pair_keys(self.rows, self.queries.likes.columns)
        _, firsts, pairs = np.unique(keys, return_index=True, return_inverse=True)
        return self.later_moments[firsts][pairs]

    def weighted(self, factors: np.ndarray) -> SparseRows:
        """Queries × items: each like's weight times its factor. An item has an entry for each like."""
        likes, width = self.queries.likes, self.queries.history.shape[1]
        values = likes.weights * factors * (self.is_distinct & (factors > LEAST_WEIGHT))
        return SparseRows(likes.offsets, likes.columns.astype(np.uint32), values.astype(np.float32), width)
