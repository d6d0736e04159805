"""Measures of the lists themselves, whatever was held out: coverage, novelty and diversity."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.evaluation.protocols import Task
from dglkg.scoring.lists import Lists, batches, rows_at_once

DIVERSITY_USERS = 1_000


def list_metrics(task: Task, lists: Lists, ks: Sequence[int]) -> dict[str, float]:
    """For each k, three measures of the users' top k.

    Returns:
        coverage: The share of the competing items that are in some list.
        novelty: The mean of −log₂((the item's training users + 1) / (all users + 1)), in bits.
        diversity: The mean of 1 − cosine over the pairs of items in a list, for a fixed sample of users.
    """
    data, tops = task.data, lists.best(max(ks)).columns
    competing = data.n_items if task.allowed is None else int(task.allowed.sum())
    counts = np.bincount(data.history.indices, minlength=data.n_items)
    bits = -np.log2((counts + 1) / (data.n_users + 1))
    sample, profiles = np.random.default_rng(0).permutation(len(tops))[:DIVERSITY_USERS], item_profiles(data)
    metrics: dict[str, float] = {}
    for k in ks:
        listed = tops[:, :k][tops[:, :k] >= 0]
        metrics |= {
            f"coverage@{k}": len(np.unique(listed)) / competing,
            f"novelty@{k}": float(bits[listed].sum() / max(len(listed), 1)),
            f"diversity@{k}": _diversity(tops[sample, :k], profiles),
        }
    return metrics


def item_profiles(data: Dataset) -> sp.csr_array:
    """A row of unit length for each item: its facts, or in data that has none, its training users."""
    marks = data.item_facts if data.item_facts.nnz else data.history.T.tocsr().sign()
    return sp.csr_array(marks / np.sqrt(np.maximum(np.diff(marks.indptr), 1))[:, None])


def _diversity(tops: np.ndarray, profiles: sp.csr_array) -> float:
    """Lists with fewer than two items do not count. If all are such, it is 0."""
    tops = tops[(tops >= 0).sum(1) > 1]
    rows, sizes = (tops >= 0).nonzero()[0], (tops >= 0).sum(1)
    members = sp.csr_array((np.ones(len(rows)), (rows, tops[tops >= 0])), (len(tops), profiles.shape[0]))
    # The cosines of all ordered pairs add up to the squared length of the sum, less each item's with itself.
    cosines = -(members @ (np.diff(profiles.indptr) > 0))
    for batch in batches(len(tops), rows_at_once(profiles.shape[1])):
        cosines[batch] += (members[batch] @ profiles).power(2).sum(1)
    return float((1 - cosines / (sizes * (sizes - 1))).sum() / max(len(tops), 1))
