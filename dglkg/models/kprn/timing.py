"""What an ordered KPRN knows of time: a query's latest likes, and each interaction hop's age and gap.

Both are measured in the usual gap between a user's events, and rounded to a power of two.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import LIKED_BY, LIKES
from dglkg.data.timeline import LEAST_DATE, TRAIN, Events, pair_keys
from dglkg.graph.loops import first_at_least
from dglkg.graph.paths import Paths
from dglkg.paths.count.counts import SparseRows
from dglkg.paths.count.recency import TimedLikes
from dglkg.scoring.pieces import span_numbers, spans
from dglkg.scoring.queries import Likes, Queries

FADING = 0.7  # the factor on a like's weight for each like that came after it
OCTAVES = 16  # Longer times than 2 to this power are alike.
# A hop's timing is one number, for an age from 0 to OCTAVES, and a gap that may also be as far below 0.
AGES, GAPS = OCTAVES + 1, 2 * OCTAVES + 1
UNTIMED = -1


class Recent(NamedTuple):
    """The likes at which each query's paths may begin. An item counts once, with its last like."""

    likes: SparseRows  # [queries, items], sorted by column: the faded weights
    later: np.ndarray  # for each entry, how many likes came after it
    times: np.ndarray  # for each entry; infinite for an item of the request
    counts: np.ndarray  # [queries]: all likes, the older ones too

    @classmethod
    def of(cls, queries: Queries, most: int) -> "Recent":
        """Each query's last `most` likes. A moment has no order, so it is taken whole."""
        timed, likes = TimedLikes(queries, 0), queries.likes
        kept = np.flatnonzero(timed.later < most)[::-1]
        kept = kept[np.unique(pair_keys(timed.rows[kept], likes.columns[kept]), return_index=True)[1]]
        offsets, later = timed.rows[kept].searchsorted(np.arange(len(queries) + 1)), timed.later[kept]
        weights = (likes.weights[kept] * FADING**later).astype(np.float32)
        faded = SparseRows(offsets, likes.columns[kept].astype(np.uint32), weights, queries.history.shape[1])
        return cls(faded, later, np.where(timed.is_requested, np.inf, likes.times)[kept], timed.lengths)

    @classmethod
    def before(cls, data: Dataset, users: np.ndarray, times: np.ndarray, most: int) -> "Recent":
        """The same for these users' training likes, as they stood just before these times."""
        owners = data.timeline["user"]
        bounds = [owners.searchsorted(users.astype(owners.dtype), side) for side in ("left", "right")]
        events = Events({**data.timeline.where(spans(*bounds)).columns, "user": span_numbers(*bounds)})
        likes = Likes.of_events(data, standing_before(events, times[events["user"]]), len(users))
        nothing = sp.csr_array((len(users), data.n_items))
        return cls.of(Queries(users, nothing, nothing, likes), most)


def standing_before(events: Events, times: np.ndarray) -> Events:
    """The training likes that were made, and not yet taken back, before each event's entry in `times`."""
    stands = events.stands | (events["liked"] & (events["undone_at"] >= times))
    return events.where(stands & (events["split"] == TRAIN) & (events["time"] < times))


class Clock(NamedTuple):
    """When each of a graph's interactions first happened."""

    history: SparseRows  # [users, items], sorted by column
    times: np.ndarray  # for each entry
    latest: np.ndarray  # [users]: the time of each one's last entry
    now: float  # the latest of those
    unit: float

    @classmethod
    def of(cls, history: SparseRows, times: np.ndarray, unit: float) -> "Clock":
        latest, has_any = np.zeros(history.height), history.lengths > 0
        latest[has_any] = np.maximum.reduceat(times, history.offsets[:-1][has_any])
        return cls(history, times, latest, latest.max(), unit)

    def timings(self, paths: Paths, recent: Recent, rows: np.ndarray) -> np.ndarray:
        """[paths, hops]: each hop's timing, or `UNTIMED` for a fact. Pair n is of the query `rows[n]`.

        The first hop's age is the number of the query's likes that followed it. Where times are no dates
        they only order each user's own likes, so an age then ends at that user's last like, and there is no
        gap between two users' hops.
        """
        is_dated, n_users = self.now >= LEAST_DATE, self.history.height
        heads, tails, forward = paths.nodes[:, :-1], paths.nodes[:, 1:], paths.relations == LIKES
        users, columns = np.where(forward, heads, tails), np.where(forward, tails, heads) - n_users
        is_timed = forward | (paths.relations == LIKED_BY)
        times, ages = np.full((2, *users.shape), np.nan)

        first = forward[:, 0]
        entries = _entries(recent.likes, rows[paths.pairs[first]], columns[first, 0])
        times[first, 0] = np.where(np.isinf(recent.times[entries]), self.now, recent.times[entries])
        ages[first, 0] = recent.later[entries]

        others = is_timed & (np.arange(users.shape[1]) > 0)
        times[others] = self.times[_entries(self.history, users[others], columns[others])]
        ages[others] = ((self.now if is_dated else self.latest[users[others]]) - times[others]) / self.unit
        gaps = np.diff(times, axis=1, prepend=np.nan) / self.unit
        if not is_dated:
            gaps[~forward] = 0
        return np.where(is_timed, _octaves(ages) * GAPS + _octaves(gaps) + OCTAVES, UNTIMED)


def _octaves(values: np.ndarray) -> np.ndarray:
    """0 for 0 or nothing, 1 up to 1, 2 up to 3, 3 up to 7 and so on, with the value's sign."""
    values = np.nan_to_num(values)
    return (np.sign(values) * np.ceil(np.log2(1 + np.abs(values))).clip(max=OCTAVES)).astype(np.int64)


def _entries(matrix: SparseRows, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The places of these cells, which the matrix must have."""
    return first_at_least(matrix.columns, matrix.offsets[rows], matrix.offsets[rows + 1], columns)
