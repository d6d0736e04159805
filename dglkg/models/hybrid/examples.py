"""The lists that the ranker learns from: users' candidates at a cut in time, and which they went on to like.

All that is known of a candidate comes from the cut's training split, so none of it is from the future.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from dglkg.data.dataset import Dataset
from dglkg.data.timeline import TRAIN, VALID, starts_of_runs
from dglkg.distributed.group import Group
from dglkg.evaluation.protocols import Task
from dglkg.models.hybrid.candidates import Candidates
from dglkg.models.hybrid.evidence import QUERIES_AT_ONCE, Evidence
from dglkg.models.hybrid.ranker import Examples
from dglkg.paths.count.route_counts import Reach
from dglkg.scoring.lists import has_cells, tracked_batches, without_cells
from dglkg.scoring.pieces import is_large, item_totals

# These sources can fill any list, so they always stay.
FILLING_SOURCES = ("kgat", "popularity")
LEAST_SOURCE_WEIGHT = 0.01
SOURCE_USERS = 2_000
USERS_PER_LIST = 2  # A user teaches nothing unless a held-out item is among their candidates.
LEAST_PAST = 1 / 3  # the share of the training likes that must come before the earliest cut


class Batch(NamedTuple):
    """Some validation users. The matrices are users × items."""

    reach: Reach
    held: sp.csr_array
    seen: sp.csr_array


class Cut:
    """The validation split of the evidence's data. Every rank must make the same calls, and does a share."""

    def __init__(self, evidence: Evidence, depth: int, seed: int, group: Group) -> None:
        self.evidence, self.candidates = evidence, Candidates(evidence)
        self.data = evidence.counts.routes.data
        self.depth, self.seed, self.group = depth, seed, group

    def source_weights(self) -> dict[str, float]:
        """A source's weight is the square of its recall, over the users to whom it proposes anything,
        relative to the best source's."""
        names, depth = list(self.candidates.sources), (self.depth + 1) // 2

        def measured(batch: Batch) -> list[np.ndarray]:
            new, found = without_cells(batch.held, batch.seen), np.zeros((1, 2, len(names)))
            shares = 1 / np.maximum(np.diff(new.indptr), 1)
            for place, name in enumerate(names):
                proposed = self.candidates.propose(name, batch.reach, depth, batch.seen, self._allowed)
                hits = has_cells(new, proposed.rows, proposed.columns.astype(int))
                found[0, :, place] = shares[proposed.rows] @ hits, np.count_nonzero(proposed.lengths)
            return [found]

        # Each starts with one user for whom it found something, so that a handful of users rules none out.
        totals = np.array([[0.5], [1]]).repeat(len(names), 1)
        recalls, users = sum((found[0] for (found,) in self._in_batches(measured, SOURCE_USERS)), totals)
        means = recalls / users
        best = means[users * 4 >= users.max()].max()
        weights = dict(zip(names, np.minimum(means / best, 1) ** 2, strict=True))
        weights |= {name: max(weights[name], LEAST_SOURCE_WEIGHT) for name in FILLING_SOURCES}
        return {name: round(float(each), 3) for name, each in weights.items() if each >= LEAST_SOURCE_WEIGHT}

    def examples(self, sources: Mapping[str, float], limit: int) -> Iterator[Examples]:
        """In pieces, the lists of up to `limit` users who have a held-out item among their candidates.

        There is always at least one piece.
        """
        sources = {name: weight for name, weight in sources.items() if name in self.candidates.sources}

        def lists(batch: Batch) -> list[np.ndarray]:
            queries, held = batch.reach.queries, batch.held
            excluded = without_cells(batch.seen, queries.history) if self._task.include_seen else batch.seen
            columns = self.candidates(sources, batch.reach, self.depth, excluded, self._allowed)
            rows = np.arange(len(columns))[:, None]
            hits, repeats = has_cells(held, rows, columns), has_cells(batch.seen, rows, columns)
            is_useful, n_new = hits.sum(1) > 0, np.diff(without_cells(held, batch.seen).indptr)
            values = self.evidence.values(batch.reach, np.where(is_useful[:, None], columns, -1))
            sizes = np.column_stack([n_new, np.diff(held.indptr) - n_new]).astype(np.int64)
            return list(Examples(queries.users, columns, values, hits, repeats, sizes).where(is_useful))

        yield Examples.none(self.depth, len(self.evidence.inputs))
        for arrays in self._in_batches(lists, USERS_PER_LIST * limit):
            yield Examples(*arrays).where(slice(limit))
            if (limit := limit - len(arrays[0])) <= 0:
                return

    @cached_property
    def _task(self) -> Task:
        """Repeats count, unless the data cannot show any."""
        has_repeats = any(each.part == "repeats" for each in self.evidence.inputs)
        return Task.of(self.data, "valid", include_seen=has_repeats and self.data.is_split_in_time)

    @cached_property
    def _allowed(self) -> np.ndarray | None:
        """In a split by item, the test's items are new too, and are never a hit here. If they competed, the
        ranker would learn to tell them from the validation's, and to rank them low."""
        if self._task.allowed is None and self.data.reading.get("split_by") != "item":
            return None
        return self._task.held.sum(0) + item_totals(self.data).users > 0

    def _in_batches(
        self, work: Callable[[Batch], list[np.ndarray]], limit: int
    ) -> Iterator[list[np.ndarray]]:
        """The work's results for up to `limit` of the users whom the hybrid serves, in a random order."""
        if not len(self.data.valid):
            return
        task, counts, group = self._task, self.evidence.counts, self.group
        is_known = counts.knows(task.users, task.has_history)
        rows = np.random.default_rng(self.seed).permutation(np.flatnonzero(is_known))[:limit]
        for turn in tracked_batches(len(rows), QUERIES_AT_ONCE * group.size, "candidates"):
            shares = np.split(rows[turn], range(QUERIES_AT_ONCE, len(rows[turn]), QUERIES_AT_ONCE))
            own = shares[min(group.rank, len(shares) - 1)]  # A spare rank's result is not used.
            seen = task.history.seen(task.askers[own])
            batch = Batch(Reach(counts, task.queries(own)), task.held[own], seen)
            gathered = [group.gather(torch.from_numpy(array)) for array in work(batch)]
            for rank in range(len(shares)):
                yield [each[rank].numpy() for each in gathered]


def earlier_cuts(data: Dataset, most: int, seed: int) -> list[Dataset]:
    """Up to `most` copies of the data, each cut one validation period earlier than the one before."""
    if not most or not (method := split_method(data)):
        return []
    cuts, held, whole = [data], likes_in(data, VALID), likes_in(data, TRAIN)
    while len(cuts) <= most and (left := likes_in(cuts[-1], TRAIN)) - held >= LEAST_PAST * whole:
        cut = cuts[-1].one_cut_earlier(method, held / left, seed)
        if not len(cut.valid):
            break
        cuts.append(cut)
    return cuts[1:]


def split_method(data: Dataset) -> str | None:
    """How validation follows training in time, even if it was given. None if the data cannot be cut again."""
    if is_large(data) or not data.is_split_in_time or not len(data.valid):
        return None
    events = data.timeline.where(data.timeline["liked"])
    past, held = (events.where(events["split"] == split) for split in (TRAIN, VALID))
    if past["time"].max() < held["time"].min():
        return "date"
    is_one_moment = (starts_of_runs(held["user"], held["time"]) == starts_of_runs(held["user"])).all()
    # A share of each user's latest may be one moment too, but then only some users have it.
    return "last" if is_one_moment and data.reading.get("split_by") != "time" else "time"


def likes_in(data: Dataset, split: int) -> int:
    return int((data.timeline["liked"] & (data.timeline["split"] == split)).sum())
