"""Read the interactions of a few users, or of all of them a piece at a time.

A large data set's arrays are mapped from files, so nothing here builds an array of their size.
"""

from collections.abc import Callable, Iterator
from functools import wraps
from itertools import pairwise
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.data.timeline import SPLITS, TEST, TRAIN, Events, Pairs, starts_of_runs
from dglkg.scoring.lists import batches

ROWS_AT_ONCE = 2**20
LARGE_ROWS = 2**23  # With more interactions or triples than this, nothing is computed ahead for all of them.
SAMPLED_USERS = 2_000

T = TypeVar("T")


def is_large(data: Dataset) -> bool:
    return max(_n_events(data), len(data.triples)) > LARGE_ROWS


def _n_events(data: Dataset) -> int:
    return sum(len(getattr(data, split)) for split in SPLITS) if data.log is None else len(data.timeline)


def user_batches(data: Dataset, count: int) -> Iterator[slice]:
    """Batches of `count` users that have about `ROWS_AT_ONCE` events each. There is always at least one."""
    return batches(max(count, 1), max(1, ROWS_AT_ONCE * data.n_users // max(_n_events(data), 1)))


def triple_pieces(data: Dataset) -> Iterator[np.ndarray]:
    """The triples, a piece at a time. There is always at least one."""
    return (data.triples[piece] for piece in batches(max(len(data.triples), 1), ROWS_AT_ONCE))


def facts_of(data: Dataset, is_wanted: Callable[[np.ndarray], np.ndarray]) -> Iterator[np.ndarray]:
    """Pieces of the triples that have a wanted node at either end, turned so that it is the head."""
    for triples in triple_pieces(data):
        for facts in (triples, triples[:, ::-1]):
            yield facts[is_wanted(facts[:, 0])]


def training_pieces(data: Dataset) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
    """Pieces of the training interactions, as users, item columns and any weights."""
    weights = data.extras.get("train", {}).get("weight")
    for rows in batches(len(data.train), ROWS_AT_ONCE):
        users, items = data.train[rows].T
        yield users, data.catalogue.columns(items), None if weights is None else weights[rows]


def training_likes(data: Dataset) -> Iterator[Events]:
    """Pieces of the training events that are likes, with their repeats. There is always at least one."""
    return (events.where(events.stands & (events["split"] == TRAIN)) for events in data.timeline_pieces())


def has_order(data: Dataset, asked: bool | None) -> bool:
    """By default: whether the split respects time, and most likes that could follow an earlier one do."""
    return data.is_split_in_time and keeps_order(data) if asked is None else asked


def keeps_order(data: Dataset) -> bool:
    """The same, judged from a sample of the users alone."""
    if data.times() is None or not (events := _sampled_events(data, TEST)) or not events.is_split_in_time:
        return False
    events = events.where(events.stands & (events["split"] == TRAIN))
    is_first = starts_of_runs(events["user"])
    first_times = events["time"][is_first][is_first.cumsum() - 1]
    return 2 * int((events["time"] > first_times).sum()) > int((~is_first).sum())


def _sampled_events(data: Dataset, split: int) -> Events:
    return events_of(data, np.arange(0, data.n_users, -(-data.n_users // SAMPLED_USERS)), split)


def whole_rows(offsets: np.ndarray, entries: int) -> Iterator[slice]:
    """Runs of a CSR layout's rows that have about so many entries each. There is always at least one."""
    cuts = np.unique(offsets.searchsorted(np.arange(entries, offsets[-1], entries)))
    return (slice(*ends) for ends in pairwise([0, *cuts.tolist(), len(offsets) - 1]))


def spans(starts: np.ndarray, stops: np.ndarray) -> np.ndarray | slice:
    """An index that takes each of these spans in turn. If they adjoin it is a slice, which copies nothing."""
    if len(starts) == 1 or (len(starts) and (starts[1:] == stops[:-1]).all()):
        return slice(starts[0], stops[-1])
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)


def span_numbers(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """For each row that `spans` takes, the place of its span."""
    return np.arange(len(starts), dtype=np.int32).repeat(stops - starts)


def expanded(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every number in these ranges: which range it is in, and the number."""
    members = span_numbers(starts, stops)
    return members, np.arange(len(members)) + (stops - np.cumsum(stops - starts))[members]


def _bounds(owners: np.ndarray, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    users = np.asarray(users, owners.dtype)  # With a wider type, NumPy would copy the whole column.
    return owners.searchsorted(users), owners.searchsorted(users, "right")


def pairs_of(data: Dataset, users: np.ndarray, split: int) -> Pairs:
    """These users' pairs in one split. A pair's user is given as a place among `users`."""
    pairs, extras = getattr(data, SPLITS[split]), data.extras.get(SPLITS[split], {})
    bounds = _bounds(pairs[:, 0], users)
    rows = spans(*bounds)
    found = np.stack([span_numbers(*bounds), pairs[rows, 1]], 1)
    return Pairs(found, {name: column[rows] for name, column in extras.items()})


def events_of(data: Dataset, users: np.ndarray, split: int = TEST) -> Events:
    """These users' events up to the end of a split. An event's "user" is a place among `users`."""
    if data.log is None:  # The splits' pairs are then all the events.
        return Events.of_pairs([pairs_of(data, users, number) for number in range(split + 1)])
    bounds = _bounds(data.timeline["user"], users)
    events = Events({**data.timeline.where(spans(*bounds)).columns, "user": span_numbers(*bounds)})
    return events if split == TEST else events.where(events["split"] <= split)


def first_event(data: Dataset, user: int) -> int:
    """The row of the data's log at which this user's events begin."""
    return 0 if data.log is None else int(_bounds(data.timeline["user"], np.array(user))[0])


def matrix_of(data: Dataset, pairs: Pairs, n_rows: int) -> sp.csr_array:
    """[rows, items]: the weight of each of these pairs."""
    weights, (rows, items) = pairs.extras.get("weight", np.ones(len(pairs.rows), np.float32)), pairs.rows.T
    offsets = rows.searchsorted(np.arange(n_rows + 1)).astype(np.int32)
    return sp.csr_array(
        (np.array(weights), data.catalogue.columns(items).astype(np.int32), offsets), (n_rows, data.n_items)
    )


def training_rows(data: Dataset, users: np.ndarray) -> sp.csr_array:
    """`data.history[users]`."""
    return matrix_of(data, pairs_of(data, users, TRAIN), len(users))


def once_per_dataset(compute: Callable[[Dataset], T]) -> Callable[[Dataset], T]:
    """Like `functools.cache`, but it does not keep the data set alive."""
    results: WeakKeyDictionary[Dataset, T] = WeakKeyDictionary()

    @wraps(compute)
    def cached(data: Dataset) -> T:
        if data not in results:
            results[data] = compute(data)
        return results[data]

    return cached


@once_per_dataset
def usual_gap(data: Dataset) -> float:
    """The median time between a user's consecutive training moments, in a fixed sample. It is 1 if none."""
    if data.times() is None:
        return 1.0
    events = _sampled_events(data, TRAIN)
    gaps = np.diff(events["time"])[np.diff(events["user"]) == 0]
    return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0


class ItemTotals(NamedTuple):
    users: np.ndarray  # each item's number of training interactions
    weights: np.ndarray  # and their total weight


@once_per_dataset
def item_totals(data: Dataset) -> ItemTotals:
    """The arrays are shared, so do not change them."""
    users, totals = np.zeros(data.n_items, np.int64), np.zeros(data.n_items, np.float32)
    for _, columns, weights in training_pieces(data):
        np.add.at(users, columns, 1)
        np.add.at(totals, columns, np.float32(1) if weights is None else weights)
    return ItemTotals(users, totals)
