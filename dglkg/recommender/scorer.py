"""What serving asks of a model. Everything here is by number; only `Recommender` speaks ids."""

from typing import Protocol

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dglkg.data.dataset import Dataset
from dglkg.evaluation.protocols import Task
from dglkg.evaluation.ranking import bar, top_k, user_chunks
from dglkg.explain.quality import Explainer
from dglkg.progress import track

Shortlists = tuple[np.ndarray, np.ndarray]  # item columns, padded with -1, and their scores, with −inf


class Scorer(Explainer, Protocol):
    name: str
    data: Dataset

    def pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray: ...

    def shortlists(
        self, users: np.ndarray, barred: sp.csr_array, allowed: np.ndarray | None, depth: int
    ) -> Shortlists:
        """Up to `depth` candidates for each user, in any order."""

    def item_vectors(self) -> Tensor: ...

    def with_user(self, data: Dataset) -> "Scorer":
        """The same model on `data`, which has one more user, the last."""


def best_of(scores: Tensor, barred: sp.csr_array, allowed: np.ndarray | None, depth: int) -> Shortlists:
    values, columns = top_k(bar(scores, barred, allowed), depth)
    return columns.masked_fill_(values == -torch.inf, -1).cpu().numpy(), values.cpu().numpy()


def listed_pairs(data: Dataset, users: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The users and items of the entries that are not padding, row by row."""
    return users[(columns >= 0).nonzero()[0]], columns[columns >= 0] + data.n_users


def spread(columns: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Put the scores of `listed_pairs` back in their places."""
    grid = np.full(columns.shape, -np.inf, np.float32)
    grid[columns >= 0] = scores
    return grid


def insert_row(table: Tensor, place: int, row: Tensor) -> Tensor:
    return torch.cat([table[:place], row[None], table[place:]])


def shortlists_for(scorer: Scorer, task: Task, depth: int) -> Shortlists:
    chunks = [task.users[chunk] for chunk in user_chunks(len(task.users), task.data.n_items)]
    found = [
        scorer.shortlists(users, task.earlier[users], task.allowed, depth)
        for users in track(chunks, "ranking", len(chunks))
    ]
    columns, scores = map(np.concatenate, zip(*found, strict=True))
    return columns, scores


def in_order(columns: np.ndarray, scores: np.ndarray, k: int) -> Shortlists:
    """The k best of each list, with ties in the catalogue's order."""
    order = np.lexsort((columns, -scores))[:, :k]
    return np.take_along_axis(columns, order, 1), np.take_along_axis(scores, order, 1)
