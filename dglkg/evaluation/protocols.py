"""What is held out, and what it is ranked against."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from dglkg.data.dataset import SPLITS, Dataset
from dglkg.errors import DglkgError
from dglkg.evaluation.ranking import bar, cells, contest, pair_matrix, ranks_among, user_chunks

Ranks = tuple[np.ndarray, np.ndarray]  # each held-out item's case, and its rank


def known(data: Dataset, splits: Sequence[str]) -> sp.csr_array:
    """The items that each user has in these splits."""
    pairs = np.concatenate([data.train[:0], *(getattr(data, split) for split in splits)])
    return pair_matrix(pairs, data.n_users, data.n_items)


@dataclass(frozen=True)
class Task:
    """The held-out items of one split. Items are columns, counted from 0."""

    data: Dataset
    users: np.ndarray
    held: sp.csr_array  # a row for each of `users`
    earlier: sp.csr_array  # a row for every user
    allowed: np.ndarray | None  # the only items that compete, where not all do

    @classmethod
    def of(cls, data: Dataset, split: str, new_items: bool | None = None, limit: int | None = None) -> "Task":
        """`new_items` keeps to items with no training interaction, as is the default for a split by item."""
        if split not in SPLITS[1:]:
            raise DglkgError(f"--split is valid or test, not {split!r}")
        pairs, allowed = getattr(data, split), None
        if not len(pairs):
            raise DglkgError(
                f"this data has no {split} interactions; try the other --split, or prepare it with some"
            )
        new = ~np.isin(pairs[:, 1], data.train[:, 1])
        if new.all() if new_items is None else new_items:
            if not new.any():
                raise DglkgError(
                    f"every {split} item has training interactions; prepare with --split-by item"
                )
            pairs, allowed = pairs[new], np.zeros(data.n_items, bool)
            allowed[pairs[:, 1] - data.n_users] = True
        users = np.sort(np.random.default_rng(0).permutation(np.unique(pairs[:, 0]))[:limit])
        held = pair_matrix(pairs, data.n_users, data.n_items)[users]
        return cls(data, users, held, known(data, SPLITS[: SPLITS.index(split)]), allowed)

    def full_ranks(self, score_rows: Callable[[np.ndarray], Tensor], depth: int) -> Ranks:
        """Against the catalogue less the user's earlier splits, a bounded chunk of users at a time."""
        ranks = []
        for chunk in user_chunks(len(self.users), self.data.n_items):
            users, held = self.users[chunk], self.held[chunk]
            own, rivals = contest(bar(score_rows(users), self.earlier[users], self.allowed), held, depth)
            ranks.append(ranks_among(cells(held)[0].numpy(), own.cpu().numpy(), rivals.cpu().numpy()))
        return cells(self.held)[0].numpy(), np.concatenate(ranks)

    def hits(self, shortlists: np.ndarray) -> np.ndarray:
        """Which entries of each user's list of columns (padded with -1) are held out."""
        rows, columns = (side.numpy() for side in cells(self.held))
        keys = np.arange(len(shortlists))[:, None] * self.data.n_items + shortlists
        return np.isin(keys, rows * self.data.n_items + columns) & (shortlists >= 0)

    def shortlist_ranks(self, hits: np.ndarray, scores: np.ndarray) -> Ranks:
        """Within each user's shortlist. A held-out item that missed the list is never ranked."""
        found = hits.nonzero()[0]
        ranks = ranks_among(found, scores[hits], np.where(hits, -np.inf, scores))
        missed = np.repeat(np.arange(len(hits)), np.diff(self.held.indptr) - hits.sum(1))
        return np.concatenate([found, missed]), np.concatenate([ranks, np.full(len(missed), np.inf)])


class SampledNegatives:
    """Each held-out interaction against `count` distinct items that its user has in no split.

    They are drawn once for each user, from the seed and the data alone, so every model meets the same.
    """

    def __init__(self, task: Task, count: int, seed: int) -> None:
        data, had = task.data, known(task.data, SPLITS)
        pool = np.arange(data.n_items) if task.allowed is None else np.flatnonzero(task.allowed)
        had = had[:, pool]
        had.sort_indices()
        negatives, random = np.full((len(task.users), min(count, len(pool))), -1), np.random.default_rng(seed)
        for row, user in zip(negatives, task.users, strict=True):
            taken = had.indices[had.indptr[user] : had.indptr[user + 1]]
            free = random.choice(len(pool) - len(taken), min(count, len(pool) - len(taken)), replace=False)
            row[: len(free)] = pool[free + np.searchsorted(taken - np.arange(len(taken)), free, "right")]
        self.drawn = negatives >= 0
        self.rows, columns = (side.numpy() for side in cells(task.held))
        users = task.users[np.concatenate([self.rows, self.drawn.nonzero()[0]])]
        self.pairs = users, np.concatenate([columns, negatives[self.drawn]]) + data.n_users

    def ranks(self, scores: np.ndarray) -> Ranks:
        """From the scores of `pairs`."""
        own, rivals = scores[: len(self.rows)], np.full(self.drawn.shape, -np.inf)
        rivals[self.drawn] = scores[len(own) :]
        ahead = [
            (~(rivals[self.rows[chunk]] < own[chunk, None])).sum(1)
            for chunk in user_chunks(len(own), rivals[:1].size)
        ]
        return np.arange(len(own)), np.concatenate(ahead) + 1.0
