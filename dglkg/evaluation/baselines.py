"""Scores that need no training. They are the baselines, and evidence for re-ranking."""

import numba
import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dglkg.data.dataset import Dataset
from dglkg.evaluation.metrics import ranking_metrics
from dglkg.evaluation.protocols import Task, known
from dglkg.evaluation.ranking import user_chunks

ONE_PATH = 1e-3  # about what a lone path between ordinary nodes counts for
CHOOSING_USERS = 1_000


class Popularity:
    def __init__(self, data: Dataset) -> None:
        self.n_users, self.counts = data.n_users, known(data, ["train"]).sum(0)

    def rows(self, users: np.ndarray) -> Tensor:
        return torch.from_numpy(self.counts).repeat(len(users), 1)

    def pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.counts[items - self.n_users]


class Walk:
    """Counts the paths user, item, something shared, item; each ÷ (its inner degrees × √ its last)^power.

    At a power of 1 that is a random walk's chance ÷ √degree, which suits dense data; sparse data wants less.
    What is shared is another user or, with `facts`, a node that a triple ties to the item.
    """

    def __init__(self, data: Dataset, facts: bool = False, power: float = 0.5) -> None:
        self.n_users, self.n_items = data.n_users, data.n_items
        liked = known(data, ["train"])
        ties = _facts(data) if facts else liked.T.tocsr()
        back = _divided(ties.T.tocsr(), power) * np.maximum(ties.sum(1), 1) ** (-power / 2)
        hops = _divided(liked, 1), _divided(ties, power), back.tocsr()
        self.hops = [
            (hop.indptr.astype(np.int64), hop.indices.astype(np.uint32), hop.data.astype(np.float32))
            for hop in hops
        ]

    def rows(self, users: np.ndarray) -> Tensor:
        scores = torch.zeros(len(users), self.n_items)
        first, second, third = self.hops
        _walk(users.astype(np.int64), first, second, third, scores.numpy())
        return scores

    def pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        order = np.argsort(users, kind="stable")
        distinct, starts, rows = np.unique(users[order], return_index=True, return_inverse=True)
        starts, scores = np.append(starts, len(users)), np.empty(len(users), np.float32)
        for chunk in user_chunks(len(distinct), self.n_items):
            span = slice(starts[chunk.start], starts[min(chunk.stop, len(distinct))])
            found = self.rows(distinct[chunk]).numpy()
            scores[order[span]] = found[rows[span] - chunk.start, items[order[span]] - self.n_users]
        return scores

    def evidence(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """`pairs` on a log scale, from 0 for no path."""
        return np.log1p(self.pairs(users, items) / ONE_PATH)


def stronger_walk(data: Dataset) -> Walk:
    """The baseline: the walk at whichever power ranks better on validation."""
    if not len(data.valid):
        return Walk(data)
    task = Task.of(data, "valid", limit=CHOOSING_USERS)
    return max(
        (Walk(data, power=power) for power in (0.5, 1)),
        key=lambda walk: ranking_metrics(*task.full_ranks(walk.rows, 20), [20])["ndcg@20"],
    )


def _facts(data: Dataset) -> sp.csr_array:
    """Items by nodes: which are tied by a triple, in either direction."""
    ends = np.concatenate([data.triples[:, [0, 2]], data.triples[:, [2, 0]]])
    items, others = ends[ends[:, 0] < data.n_users + data.n_items].T
    ties = sp.csr_array(
        (np.ones(len(items), bool), (items - data.n_users, others)), (data.n_items, data.n_nodes)
    )
    return ties.astype(np.float32)


def _divided(matrix: sp.csr_array, power: float) -> sp.csr_array:
    return (matrix * np.maximum(matrix.sum(1), 1)[:, None] ** -power).tocsr()


@numba.njit(cache=True, nogil=True)
def _walk(users: np.ndarray, first: tuple, second: tuple, third: tuple, scores: np.ndarray) -> None:
    mass, reached = np.zeros(len(third[0]), np.float32), np.empty(len(third[0]), np.uint32)
    for row, user in enumerate(users):
        count, out = 0, scores[row]
        for hop in range(first[0][user], first[0][user + 1]):
            item, chance = first[1][hop], first[2][hop]
            for tie in range(second[0][item], second[0][item + 1]):
                shared = second[1][tie]
                reached[count] = shared
                count += mass[shared] == 0
                mass[shared] += chance * second[2][tie]
        for shared in reached[:count]:
            span = slice(third[0][shared], third[0][shared + 1])
            items, chances, weight = third[1][span], third[2][span], mass[shared]
            for tie in range(len(items)):
                out[items[tie]] += weight * chances[tie]
            mass[shared] = 0
