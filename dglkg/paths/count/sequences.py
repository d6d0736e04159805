"""Hops from an item to those that people chose next, before it, or together with it.

An item keeps only its strongest neighbours, so a hop's size grows with the items and not with their pairs.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import scipy.sparse as sp

from dglkg.compiled import compiled
from dglkg.data.dataset import Dataset
from dglkg.data.timeline import TRAIN, Events, starts_of_runs
from dglkg.paths.count.counts import SparseRows, excluding, follow, strongest
from dglkg.paths.count.matrices import row_slices, stacked
from dglkg.scoring.pieces import whole_rows
from dglkg.storage.arrays import Spool

NEIGHBOURS = 512
GAP_POWER = 0.7  # A like that came n likes later counts n to the minus this.
WORK_LIMIT = 2**20  # the most likes that are read to find one item's neighbours
ENTRIES_AT_ONCE = 2**15


class Groups(NamedTuple):
    """The training likes in groups of one user each: their moments in order of time, or their baskets."""

    users: np.ndarray  # each group's user, in ascending order
    items: SparseRows  # groups × items. A group of n items gives each 1 / n.

    @classmethod
    def of(cls, data: Dataset, keys: Iterator[tuple[Events, np.ndarray]]) -> "Groups":
        """From pieces of the timeline, with a number for each event that is its group's."""
        users = Spool()

        def piece(events: Events, key: np.ndarray) -> SparseRows:
            rows = np.flatnonzero(events.stands & (events["split"] == TRAIN))
            rows = rows[np.lexsort((key[rows], events["user"][rows]))]
            is_first = starts_of_runs(events["user"][rows], key[rows])
            users.add(events["user"][rows[is_first]].astype(np.int32))
            cells = is_first.cumsum() - 1, data.catalogue.columns(events["item"][rows])
            marks = SparseRows.of(sp.csr_array((np.ones(len(rows)), cells), (is_first.sum(), data.n_items)))
            return marks.with_values(1 / marks.lengths[marks.rows])

        items = stacked(piece(*each) for each in keys)
        return cls(users.finish(), items)


def moments_of(data: Dataset) -> Groups:
    return Groups.of(data, ((events, events["time"]) for events in data.timeline_pieces()))


def has_baskets(data: Dataset) -> bool:
    return data.log is not None and "basket" in data.log.column_names


def baskets_of(data: Dataset) -> Groups:
    """The groups of the basket column. An event with no basket is alone."""

    def keys() -> Iterator[tuple[Events, np.ndarray]]:
        assert data.log is not None
        done = 0
        for events in data.timeline_pieces():
            names = data.log["basket"][done : done + len(events)].combine_chunks()
            numbers = pc.index_in(names, pc.unique(names.filter(pc.not_equal(names, "")))).fill_null(-1)
            yield events, np.where(np.asarray(numbers) < 0, -1 - np.arange(len(events)), numbers)
            done += len(events)

    return Groups.of(data, keys())


def together(groups: Groups, by_item: SparseRows, factors: np.ndarray) -> SparseRows:
    """Items × items: the groups that have both, each divided by its size. `by_item` is items × groups."""
    return _neighbours(groups, by_item, factors, lambda own: own.with_values(np.ones(len(own.values))))


def nearby(moments: Groups, by_item: SparseRows, factors: np.ndarray, window: int) -> SparseRows:
    """Items × items: how often the second followed within `window` likes. A negative window looks back.

    A moment has no order, so it is within the window whole or not at all.
    """
    return _neighbours(moments, by_item, factors, lambda own: _moments_near(own, moments, window))


def _neighbours(
    groups: Groups, by_item: SparseRows, factors: np.ndarray, reached: Callable[[SparseRows], SparseRows]
) -> SparseRows:
    """For each item, the other items of the groups that are `reached` from its own, times their `factors`."""
    identity, sizes = SparseRows.identity(by_item.height), groups.items.lengths

    def pieces() -> Iterator[SparseRows]:
        for items in row_slices(by_item, ENTRIES_AT_ONCE):
            near, themselves = reached(by_item.take(items)), identity.take(items)
            # One group may hold thousands of items, so the pieces are cut again by the likes that they read.
            work = np.append(0, sizes[near.columns].cumsum())[near.offsets]
            for rows in whole_rows(work, WORK_LIMIT):
                found = follow(near.take(rows), groups.items, WORK_LIMIT).scaled(factors)
                yield strongest(excluding(found, themselves.take(rows)), NEIGHBOURS)

    return stacked(pieces())


@compiled()
def _moments_near(own: SparseRows, moments: Groups, window: int) -> SparseRows:
    """In each row, replace every moment with those near it in its user's order, weighted by the gap."""
    step, room, size = (1 if window > 0 else -1), len(own.columns) * abs(window), 0
    offsets = np.zeros_like(own.offsets)
    columns, values = np.empty(room, np.uint32), np.empty(room, np.float32)
    for row in range(len(offsets) - 1):
        for moment in own.columns[own.offsets[row] : own.offsets[row + 1]]:
            other, gap = np.int64(moment) + step, 1
            while gap <= abs(window) and 0 <= other < len(moments.users):
                if moments.users[other] != moments.users[moment]:
                    break
                columns[size], values[size] = other, gap**-GAP_POWER
                gap += moments.items.offsets[other + 1] - moments.items.offsets[other]
                other, size = other + step, size + 1
        offsets[row + 1] = size
    return SparseRows(offsets, columns[:size], values[:size], own.width)
