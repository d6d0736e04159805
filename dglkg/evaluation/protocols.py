"""What is held out, and what it is ranked against."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from dglkg.arguments import check_choice
from dglkg.data.contents import interaction_matrix
from dglkg.data.dataset import Dataset
from dglkg.data.timeline import SPLITS
from dglkg.errors import DglkgError, option
from dglkg.evaluation.metrics import Ranks, ranks_among
from dglkg.scoring.lists import Lists, batches, cells, has_cells, rows_at_once


def pair_matrix(data: Dataset, pairs: np.ndarray) -> sp.csr_array:
    """[users, items], with a 1 for each of these (user, item) pairs of node numbers."""
    return interaction_matrix(pairs, np.ones(len(pairs), np.float32), data.catalogue)


def items_in(data: Dataset, splits: Sequence[str]) -> sp.csr_array:
    """[users, items], with a 1 for each item that a user has in one of these splits."""
    return pair_matrix(data, np.concatenate([getattr(data, split) for split in splits]))


@dataclass(frozen=True)
class Task:
    """The held-out items of one split. Results for them are always in the order of `cells(held)`."""

    data: Dataset
    split: str
    users: np.ndarray  # those who are evaluated, in ascending order
    held: sp.csr_array  # a row for each of `users`
    earlier: sp.csr_array  # a row for every user in the data: their items in the earlier splits
    allowed: np.ndarray | None  # a mask of the items that compete, or None for all

    @classmethod
    def of(cls, data: Dataset, split: str, new_items: bool | None = None, limit: int | None = None) -> "Task":
        """The task for a fixed sample of up to `limit` users.

        With `new_items`, only the held-out items that have no training interaction count, and they compete
        among themselves. That is the default when all held-out items are such, as in a split by item.
        """
        check_choice("split", split, SPLITS[1:])
        pairs, allowed = getattr(data, split), None
        if not len(pairs):
            cause = " (a refit moves them into training)" if split == "valid" else ""
            raise DglkgError(
                f"this data has no {split} interactions; try the other {option('split')}, or prepare it with "
                f"some{cause}"
            )
        is_new = ~np.isin(pairs[:, 1], data.train[:, 1])
        if is_new.all() if new_items is None else new_items:
            if not is_new.any():
                raise DglkgError(
                    f"every {split} item has training interactions; prepare with {option('split_by', 'item')}"
                )
            pairs, allowed = pairs[is_new], np.zeros(data.n_items, bool)
            allowed[data.catalogue.columns(pairs[:, 1])] = True
        users = np.sort(np.random.default_rng(0).permutation(np.unique(pairs[:, 0]))[:limit])
        earlier = items_in(data, SPLITS[: SPLITS.index(split)])
        return cls(data, split, users, pair_matrix(data, pairs)[users], earlier, allowed)

    def ranks(self, lists: Lists) -> Ranks:
        """Where each held-out item ranks in its user's list. One that is not in the list is never ranked."""
        hits = has_cells(self.held, np.arange(len(lists.columns))[:, None], lists.columns)
        (rows, columns), hit_rows, width = cells(self.held), hits.nonzero()[0], self.data.n_items
        places = np.searchsorted(rows * width + columns, hit_rows * width + lists.columns[hits])
        ranks = np.full(len(rows), np.inf)
        ranks[places] = ranks_among(hit_rows, lists.scores[hits], np.where(hits, -np.inf, lists.scores))
        return Ranks(rows, ranks)


class SampledNegatives:
    """Each held-out interaction against `count` distinct items that its user has in no split.

    The negatives are drawn once for each user, from the seed and the data alone, so every model meets the
    same ones. Score `pairs`, and give the scores to `ranks`.
    """

    def __init__(self, task: Task, count: int, seed: int) -> None:
        data = task.data
        pool = np.arange(data.n_items) if task.allowed is None else np.flatnonzero(task.allowed)
        had = items_in(data, SPLITS)[:, pool]
        had.sort_indices()
        negatives, random = np.full((len(task.users), min(count, len(pool))), -1), np.random.default_rng(seed)
        for row, user in zip(negatives, task.users, strict=True):
            taken = had.indices[had.indptr[user] : had.indptr[user + 1]]
            free = random.choice(len(pool) - len(taken), min(count, len(pool) - len(taken)), replace=False)
            # The n-th free place in the pool is n plus the number of taken places before it.
            row[: len(free)] = pool[free + np.searchsorted(taken - np.arange(len(taken)), free, "right")]
        self.drawn = negatives >= 0
        self.rows, columns = cells(task.held)
        users = task.users[np.concatenate([self.rows, self.drawn.nonzero()[0]])]
        # The node numbers of the users and of the items: the held-out pairs, then the negative ones.
        self.pairs = users, data.catalogue.nodes(np.concatenate([columns, negatives[self.drawn]]))

    def ranks(self, scores: np.ndarray) -> Ranks:
        own, negatives = scores[: len(self.rows)], np.full(self.drawn.shape, -np.inf)
        negatives[self.drawn] = scores[len(own) :]
        ahead = [
            (~(negatives[self.rows[batch]] < own[batch, None])).sum(1)
            for batch in batches(len(own), rows_at_once(negatives[:1].size))
        ]
        return Ranks(np.arange(len(own)), np.concatenate(ahead) + 1.0)
