"""Ranking metrics, from the rank of each held-out item."""

from collections.abc import Sequence

import numpy as np

AUTHORS_DEPTH = 100


def ranking_metrics(
    cases: np.ndarray, ranks: np.ndarray, ks: Sequence[int], authors_ndcg: bool = False
) -> dict[str, float]:
    """Means over cases. `cases` says whose each rank is: a user's, or under sampled negatives its own.

    The KGAT authors' NDCG builds its ideal list from the hits in the model's own top 100, not from
    all held-out items.
    """
    _, cases, held = np.unique(cases, return_inverse=True, return_counts=True)
    first = np.full(len(held), np.inf)
    np.minimum.at(first, cases, ranks)
    ideal = np.append(0, np.cumsum(1 / np.log2(np.arange(held.max()) + 2)))
    metrics: dict[str, float] = {}
    for k in ks:
        hits = np.bincount(cases, ranks <= k)
        gain = np.bincount(cases, (ranks <= k) / np.log2(ranks + 1))
        per_case = {
            "recall": hits / held,
            "ndcg": gain / ideal[np.minimum(held, k)],
            "hit": hits > 0,
            "precision": hits / k,
            "mrr": (first <= k) / first,
        }
        if authors_ndcg:
            found = np.bincount(cases, ranks <= max(AUTHORS_DEPTH, k)).astype(int)
            per_case["authors_ndcg"] = gain / ideal[found.clip(1, k)]
        metrics |= {f"{name}@{k}": float(values.mean()) for name, values in per_case.items()}
    return metrics
