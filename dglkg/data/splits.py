"""Divide events into training, validation and test.

The events may come in batches of whole users, in order, and get the same splits as they would together.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dglkg.data.timeline import TEST, TRAIN, VALID, Events, starts_of_runs

METHODS = ("random", "time", "last", "date", "item")
IN_TIME = ("time", "last", "date")
_BLOCK = 1 << 20

# It gives a split for each of the next events, which are all in training so far.
Divide = Callable[[Events], np.ndarray]
NewArray = Callable[[int], np.ndarray]  # It makes room for so many integers.
IN_MEMORY: NewArray = partial(np.empty, dtype=np.int64)


class Shares(NamedTuple):
    """The parts of the whole that are held out, each between 0 and 1."""

    valid: float
    test: float


class Census(NamedTuple):
    """What must be known of all the events before the first is divided. Each array is by node."""

    is_active: np.ndarray  # whether a user has a like in any split
    likes: np.ndarray  # how many each user has in training
    pairs: np.ndarray  # the same without repeats, for users and for items
    n_users: int
    has_repeats: bool

    @classmethod
    def of(cls, batches: Iterable[Events], n_users: int, n_items: int) -> "Census":
        is_active, likes, pairs = (np.zeros(n_users + n_items, kind) for kind in (bool, np.int64, np.int64))
        has_repeats = False
        for events in batches:
            is_active[events["user"][events.stands]] = True
            has_repeats = has_repeats or not starts_of_runs(np.sort(events.keys[events["liked"]])).all()
            keys = np.sort(events.keys[events.liked_through(TRAIN)])
            np.add.at(likes, keys >> 32, 1)
            for nodes in np.divmod(keys[starts_of_runs(keys)], 1 << 32):
                np.add.at(pairs, nodes, 1)
        return cls(is_active, likes, pairs, n_users, has_repeats)


def by_census(
    method: str, census: Census, shares: Shares, seed: int, new_array: NewArray = IN_MEMORY
) -> Divide:
    """The way to divide by any of `METHODS` but date."""
    if method == "item":
        items = census.n_users + np.flatnonzero(census.pairs[census.n_users :])
        of_item = np.zeros(len(census.pairs), np.int8)
        of_item[items] = _Shuffle(np.array([len(items)]), shares, seed).next_rows(np.zeros_like(items))
        return partial(_by_pair, lambda keys: of_item[keys % (1 << 32)])
    if method == "last":
        return partial(_by_moment, partial(_last_moments, shares))
    # Users who only have facts are left out here, so that the facts do not change the split.
    places = np.cumsum(census.is_active) - 1
    if method == "time":
        sizes = _sizes(census.likes[census.is_active], shares, np.random.default_rng(seed))
        return partial(_by_moment, partial(_latest_share, sizes, places))
    shuffle = _Shuffle(np.trim_zeros(census.pairs[census.is_active], "b"), shares, seed, new_array)
    return partial(_by_pair, lambda keys: shuffle.next_rows(places[keys >> 32]))


def date_cuts(
    count: int, shares: Shares, time_of: Callable[[int], float], rows_before: Callable[[float], Any]
) -> list[float]:
    """The last moment of training and of validation, among `count` rows that `time_of` gives in order.

    Rows of one moment stay together on the earlier side, unless that would leave the later side empty.
    """
    cuts, later, held = [], time_of(count - 1), 0.0
    for share in (shares.test, shares.valid):
        held += share
        if share and (before := rows_before(later)):
            later = time_of(min(max(round(count * (1 - held)), 1), before) - 1)
        cuts.append(later if held else np.inf)
    return cuts[::-1]


def by_date(cuts: list[float], times: np.ndarray) -> np.ndarray:
    return np.searchsorted(cuts, times).astype(np.int8)


def latest_by_date(events: Events, shares: Shares) -> np.ndarray:
    """The splits by date of events that are all in memory."""
    times = np.sort(events["time"][events["liked"]])
    cuts = date_cuts(len(times), shares, times.item, times.searchsorted) if len(times) else []
    return by_date(cuts, events["time"])


def as_before(events: Events, earlier: np.ndarray) -> np.ndarray:
    """Each event gets the split that its pair had, given the events' `earlier` ones. New pairs train."""
    _, pairs = np.unique(events.keys, return_inverse=True)
    of_pair = np.zeros(len(events), np.int8)
    np.maximum.at(of_pair, pairs, earlier)
    return np.where(earlier < 0, of_pair[pairs], earlier)


def moved_forward(events: Events, splits: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """New splits of each user's latest, changed so that no event is held out later than it was.

    `earlier` is negative for a new event. A user who has none keeps their splits.
    """
    users = events["user"].astype(np.int64)
    has_news = np.isin(users, users[earlier < 0])
    splits = np.where(earlier < 0, splits, np.where(has_news, np.minimum(splits, earlier), earlier))
    # What comes before a trained event is trained on too. The offsets keep the users apart.
    splits = np.minimum.accumulate((4 * users + splits)[::-1])[::-1] - 4 * users
    is_first = starts_of_runs(users, events["time"])
    return splits[is_first][np.cumsum(is_first) - 1]


def _by_pair(choose: Callable[[np.ndarray], np.ndarray], events: Events) -> np.ndarray:
    """All the events of a liked pair go where `choose` puts its key. The others stay in training."""
    keys, pairs = np.unique(events.keys, return_inverse=True)
    is_liked = np.bincount(pairs[events.stands], minlength=len(keys)) > 0
    of_pair = np.zeros(len(keys), np.int8)
    of_pair[is_liked] = choose(keys[is_liked])
    return of_pair[pairs]


def _by_moment(choose: Callable[[np.ndarray, np.ndarray], np.ndarray], events: Events) -> np.ndarray:
    """All that a user did at one moment goes to one split, and their first moment to training.

    `choose` takes the user and the number of likes of each moment that has any.
    """
    is_first = starts_of_runs(events["user"], events["time"])
    moments, users = np.cumsum(is_first) - 1, events["user"][is_first].astype(np.int64)
    likes, splits = np.bincount(moments[events.stands], minlength=len(users)), np.zeros(len(users), np.int8)
    liking = users[likes > 0]
    splits[likes > 0] = np.where(starts_of_runs(liking), TRAIN, choose(liking, likes[likes > 0]))
    # A moment with no like goes with the one before. The offsets keep the users apart.
    return (np.maximum.accumulate(4 * users + splits) - 4 * users)[moments]


def _last_moments(shares: Shares, users: np.ndarray, _: np.ndarray) -> np.ndarray:
    later = np.searchsorted(users, users, "right") - 1 - np.arange(len(users))
    from_the_end = [split for split, share in ((TEST, shares.test), (VALID, shares.valid)) if share]
    return np.array([*from_the_end, TRAIN])[np.minimum(later, len(from_the_end))]


def _latest_share(sizes: np.ndarray, places: np.ndarray, users: np.ndarray, likes: np.ndarray) -> np.ndarray:
    """A moment goes to the split into which its middle like falls."""
    before = np.cumsum(likes) - likes
    middles = before - before[np.searchsorted(users, users)] + likes // 2
    return (middles[:, None] >= np.cumsum(sizes[places[users], :TEST], axis=1)).sum(1)


class _Shuffle:
    """Holds out random rows of each user. `counts` has each user's number of rows."""

    def __init__(
        self, counts: np.ndarray, shares: Shares, seed: int, new_array: NewArray = IN_MEMORY
    ) -> None:
        random = np.random.default_rng(seed)
        self._sizes = _sizes(counts, shares, random)
        self._places = _shuffled_places(int(counts.sum()), random, new_array)

    def next_rows(self, users: np.ndarray) -> np.ndarray:
        places, self._places = self._places[: len(users)], self._places[len(users) :]
        sizes, splits = self._sizes[np.unique(users)], np.empty(len(users), np.int8)
        splits[np.lexsort((places, users))] = np.tile([TRAIN, VALID, TEST], len(sizes)).repeat(sizes.ravel())
        return splits


def _sizes(counts: np.ndarray, shares: Shares, random: np.random.Generator) -> np.ndarray:
    """How many of each user's rows go to each split. Each user keeps one for training."""
    spare = np.maximum(counts - 1, 0)
    test = np.minimum(_rounded(counts * shares.test, random), spare)
    valid = np.minimum(_rounded(counts * shares.valid, random), spare - test)
    return np.stack([counts - valid - test, valid, test], axis=1, dtype=np.int32)


def _rounded(amounts: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Round each amount up or down at random, so that the total is within one of the exact total."""
    order = random.permutation(len(amounts))
    running = np.floor(np.cumsum(amounts[order]) + random.random())
    rounded = np.empty(len(amounts), np.int64)
    rounded[order] = np.diff(running, prepend=0)
    return rounded


def _shuffled_places(count: int, random: np.random.Generator, new_array: NewArray) -> np.ndarray:
    """Where each of `count` rows comes in a shuffle of them. Only the two new arrays are large."""
    order, places = new_array(count), new_array(count)
    blocks = [slice(start, min(start + _BLOCK, count)) for start in range(0, count, _BLOCK)]
    for block in blocks:
        order[block] = np.arange(block.start, block.stop)
    random.shuffle(order)
    for block in blocks:
        places[order[block]] = np.arange(block.start, block.stop)
    return places
