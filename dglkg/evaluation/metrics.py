"""Ranking metrics, computed from the rank of each held-out item, and tests of their differences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

AUTHORS_DEPTH = 100


class Ranks(NamedTuple):
    """One entry for each held-out item. Metrics are computed for each case, and then averaged."""

    cases: np.ndarray  # its user under full ranking; under sampled negatives or `next`, a number of its own
    ranks: np.ndarray  # from 1, or infinite if the item was not listed

    def where(self, chosen: np.ndarray) -> "Ranks":
        return Ranks(self.cases[chosen], self.ranks[chosen])


def metrics_by_case(found: Ranks, ks: Sequence[int], authors_ndcg: bool = False) -> dict[str, np.ndarray]:
    """Each metric's value for each case, in ascending order of the cases.

    The KGAT authors' NDCG builds its ideal list from the hits in the model's own top 100, not from all
    held-out items.
    """
    _, cases, held = np.unique(found.cases, return_inverse=True, return_counts=True)
    ranks, first = found.ranks, np.full(len(held), np.inf)
    np.minimum.at(first, cases, ranks)
    ideal = np.append(0, np.cumsum(1 / np.log2(np.arange(held.max()) + 2)))  # by the number of hits
    metrics: dict[str, np.ndarray] = {}
    for k in ks:
        hits = np.bincount(cases, ranks <= k)
        gain = np.bincount(cases, (ranks <= k) / np.log2(ranks + 1))
        metrics |= {
            f"recall@{k}": hits / held,
            f"ndcg@{k}": gain / ideal[np.minimum(held, k)],
            f"hit@{k}": (hits > 0).astype(float),
            f"precision@{k}": hits / k,
            f"mrr@{k}": (first <= k) / first,
        }
        if authors_ndcg:
            listed = np.bincount(cases, ranks <= max(AUTHORS_DEPTH, k)).astype(int)
            metrics[f"authors_ndcg@{k}"] = gain / ideal[listed.clip(1, k)]
    return metrics


def ranking_metrics(
    cases: np.ndarray, ranks: np.ndarray, ks: Sequence[int], authors_ndcg: bool = False
) -> dict[str, float]:
    """The mean of each metric over the cases. See `Ranks` for the first two arguments."""
    by_case = metrics_by_case(Ranks(cases, ranks), ks, authors_ndcg)
    return {name: float(values.mean()) for name, values in by_case.items()}


def ranks_among(rows: np.ndarray, own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The rank, from 1, of each held-out item. A tie with an item that is not held out counts against it.

    Args:
        rows: Each held-out item's row of `others`, in ascending order.
        own: Each held-out item's score. One that is −inf or NaN gets an infinite rank.
        others: [rows, length], the best scores among the items that are not held out. A rank is exact
            up to that length.
    """
    order = np.lexsort((-own, rows))
    ahead = np.empty(len(own))
    ahead[order] = np.arange(len(own)) - np.searchsorted(rows, rows)  # the row's other held-out items
    ahead += (~(others[rows] < own[:, None])).sum(1)
    return np.where(own > -np.inf, ahead + 1, np.inf)


def paired_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """The two-sided p-value of Student's paired t-test, on one value for each user from each model.

    It is 1 if the models agree on every user, or if there is only one user.
    """
    differences = first - second
    if len(differences) < 2 or np.allclose(differences, 0, atol=1e-12):
        return 1.0
    if np.ptp(differences) < 1e-12:  # The same difference for every user leaves no variance to divide by.
        return 0.0
    return float(scipy.stats.ttest_rel(first, second).pvalue)


def holm(p_values: dict[str, float]) -> dict[str, float]:
    """The p-values, corrected for their number by Holm's method."""
    corrected, highest = {}, 0.0
    for place, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - place) * p_values[name])
        corrected[name] = min(highest, 1.0)
    return corrected
