"""What times and baskets add to a reason: the user's own repeats, and the order in which others chose."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dglkg.compiled import compiled
from dglkg.data.dataset import Dataset
from dglkg.data.timeline import LEAST_DATE, Events, pair_keys
from dglkg.paths.count.counts import SparseRows
from dglkg.paths.count.matrices import transposed
from dglkg.paths.count.routes import Routes
from dglkg.paths.count.sequences import Groups, has_baskets
from dglkg.scoring.pieces import training_likes
from dglkg.scoring.queries import Queries

LAST_DATE = 1e11  # in seconds, as for `LEAST_DATE`
# "Often bought with" needs this many people, and this share of the buyers of the item that is explained.
OFTEN_PEOPLE, OFTEN_SHARE = 3, 0.1


class Repeats(NamedTuple):
    """How a user has had an item."""

    event: int  # the strongest of their events, as in `Likes.kinds`. Only those of that kind are counted.
    times: int
    month: int | None = None  # of the last one, from 1, if that has a real date
    year: int | None = None  # given only where the month alone would not say which


def is_log_of_purchases(data: Dataset) -> bool:
    """Whether data with no events has quantities, or baskets that are orders and not sessions."""
    columns = set(data.log.column_names if data.log else ())
    has_orders = "basket" in columns and not data.reading.get("found_sessions")
    return not data.event_names and ("quantity" in columns or has_orders)


class Timing:
    """Threads may share it."""

    def __init__(self, routes: Routes) -> None:
        self.routes, self.data = routes, routes.data
        self.is_timed = self.data.times() is not None

    def repeats(self, query: Queries, column: int) -> Repeats:
        """For an item that the query likes. Several lines at one moment are one time."""
        likes = query.likes
        rows = np.flatnonzero(likes.columns == column)
        event = int(likes.kinds[rows].max(initial=-1))
        rows = rows[likes.kinds[rows] == event]
        requested = int((rows >= len(likes.columns) - query.requested).sum())
        moments = np.unique(likes.times[rows[: len(rows) - requested]])
        # The time of a request's like is made up.
        if requested or not len(moments) or not LEAST_DATE <= abs(moments[-1]) < LAST_DATE:
            return Repeats(event, len(moments) + requested)
        year, month = divmod(last := _month(moments[-1]), 12)
        is_recent = _month(np.clip(self._newest, likes.times[-1 - query.requested], LAST_DATE)) - last < 12
        return Repeats(event, len(moments), month + 1, None if is_recent else 1970 + year)

    def went_on(self, people: np.ndarray, first: int, second: int) -> int:
        """How many of these people had the second item at a later moment than the first, if most did.

        `people` is sorted, and the items are columns.
        """
        if not self.is_timed:
            return 0
        users, by_item = self._moments
        count = _count_later(people, users, by_item.row(first)[0], by_item.row(second)[0])
        return count if 2 * count > len(people) else 0

    def together(self, people: np.ndarray, first: int, second: int, buyers: int) -> int:
        """How many had both in one basket, if most did and they are enough of the second item's `buyers`."""
        if has_baskets(self.data) and not self.data.event_names:
            (users, _), by_item = self.routes.baskets
        elif self.is_timed:
            users, by_item = self._moments
        else:
            return 0
        count = _count_together(people, users, by_item.row(first)[0], by_item.row(second)[0])
        return count if 2 * count > len(people) and count >= max(OFTEN_PEOPLE, OFTEN_SHARE * buyers) else 0

    @cached_property
    def _newest(self) -> float:
        pieces = self.data.timeline_pieces() if self.is_timed else ()  # A server's events have times anyway.
        return max((events["time"].max(initial=-np.inf) for events in pieces), default=-np.inf)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, SparseRows]:
        """Each moment's user, and items × moments."""
        if not self.data.event_names:
            moments, by_item = self.routes.moments
            return moments.users, by_item
        # A reason names each person's strongest event. A view after a purchase must not date the purchase.
        moments = Groups.of(self.data, ((events, events["time"]) for events in _strongest_events(self.data)))
        return moments.users, transposed(moments.items)


def _strongest_events(data: Dataset) -> Iterator[Events]:
    """Pieces of the training likes that are of their pair's strongest kind."""
    for events in training_likes(data):
        rows, extras = events.pairs()
        yield events.where(events["kind"] == extras["event"][pair_keys(*rows.T).searchsorted(events.keys)])


def _month(seconds: float) -> int:
    """The months since January 1970."""
    return int(np.datetime64(int(seconds), "s").astype("datetime64[M]").astype(int))


@compiled()
def _count_later(people: np.ndarray, users: np.ndarray, first: np.ndarray, second: np.ndarray) -> int:
    """`first` and `second` are two items' sorted moments, and `users` has each moment's user."""
    count, earliest, past_latest = 0, 0, 0
    for person in people:
        while earliest < len(first) and users[first[earliest]] < person:
            earliest += 1
        while past_latest < len(second) and users[second[past_latest]] <= person:
            past_latest += 1
        if earliest < len(first) and past_latest and first[earliest] < second[past_latest - 1]:
            count += 1
    return count


@compiled()
def _count_together(people: np.ndarray, users: np.ndarray, first: np.ndarray, second: np.ndarray) -> int:
    """As `_count_later`, for the people who have both items in one group."""
    count, left, right, place = 0, 0, 0, 0
    while left < len(first) and right < len(second):
        one, other = first[left], second[right]
        while one == other and place < len(people) and people[place] <= users[one]:
            count, place = count + (people[place] == users[one]), place + 1
        left, right = left + (one <= other), right + (other <= one)
    return count
