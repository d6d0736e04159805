"""Measure scorers on a task, each as it would be served."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.evaluation.metrics import AUTHORS_DEPTH, Ranks, metrics_by_case, ranking_metrics
from dglkg.evaluation.protocols import SampledNegatives, Task
from dglkg.registry import model_spec
from dglkg.scoring.fallback import WithFallback
from dglkg.scoring.lists import Lists, batches, cells, rows_at_once, stack_lists, tracked_batches
from dglkg.scoring.scorer import Scorer

# Lists are this much longer than k, so that a tie across the k-th place counts against a held-out item.
TIE_MARGIN = 10
VALIDATED_USERS, VALIDATED_K = 5_000, 20
DIVERSITY_USERS = 1_000
# Each baseline's model and settings. These models have no weights, so they need no training.
BASELINES: dict[str, tuple[str, dict[str, Any]]] = {"popularity": ("popularity", {}), "walk": ("walk", {})}
# The two above know nothing about an item with no interactions.
NEW_ITEM_BASELINES = {**BASELINES, "facts": ("walk", {"through": "facts", "power": 0.5})}


def _as_served(scorer: Scorer, task: Task) -> WithFallback:
    return WithFallback(scorer.for_validation() if task.split == "valid" else scorer)


def served_lists(scorer: Scorer, task: Task, k: int) -> Lists:
    """At least the k best items for each of the task's rows."""
    served, found = _as_served(scorer, task), []
    for batch in tracked_batches(len(task.users), scorer.batch_size, "ranking"):
        found.append(served.top(task.queries(batch), task.excluded(batch), task.allowed, k))
    return stack_lists(found)


def validation_metrics(scorer: Scorer, users: int = VALIDATED_USERS) -> dict[str, float]:
    """Metrics at 20 under full ranking, on a sample of validation users. Empty if there are none."""
    if not len(scorer.data.valid):
        return {}
    evaluation = Evaluation(Task.of(scorer.data, "valid", limit=users), [VALIDATED_K])
    return evaluation.metrics(evaluation.ranks(scorer))


class Evaluation:
    """A task and a protocol: full ranking, or sampled `negatives` that every scorer meets alike."""

    def __init__(
        self,
        task: Task,
        ks: Sequence[int],
        negatives: int | None = None,
        seed: int = 0,
        authors_ndcg: bool = False,
    ) -> None:
        self.task, self.ks, self.negatives, self.authors_ndcg = task, ks, negatives, authors_ndcg
        self.sample = SampledNegatives(task, negatives, seed) if negatives else None
        self.depth = max(*ks, AUTHORS_DEPTH if authors_ndcg else 0)
        self.rows, self.columns = cells(task.held)
        self.counts = task.counts[self.rows]

    def describe(self, scorer: Scorer | None = None) -> dict[str, Any]:
        """The protocol in words, what it measures on, and the length of the scorer's shortlist."""
        task = self.task
        parts = {
            f"{self.negatives} sampled negatives" if self.sample else "full ranking": True,
            "next event": task.next,
            "with seen items": task.include_seen,
            "new items only": task.allowed is not None,
        }
        described: dict[str, Any] = {"protocol": ", ".join(words for words, holds in parts.items() if holds)}
        if scorer and scorer.shortlist and not self.sample:
            described["shortlist"] = max(scorer.shortlist, self.depth)
        return described | self._sizes(self.counts)

    def _sizes(self, chosen: np.ndarray) -> dict[str, int]:
        return {
            "users": len(np.unique(self.task.users[self.rows[chosen]])),
            "interactions": int(chosen.sum()),
        }

    def ranks(self, scorer: Scorer) -> Ranks:
        """Where the scorer, as it is served, ranks each held-out item."""
        if self.sample:
            served = _as_served(scorer, self.task)
            return self.sample.ranks(served.score_pairs(self.task.queries, *self.sample.cells))
        return self.task.ranks(self._lists(scorer))

    def measure(self, scorer: Scorer, baselines: bool = False) -> tuple[dict[str, Any], pd.DataFrame]:
        """The result of `evaluate`, and a table of each user's metrics."""
        task = self.task
        if self.sample:  # Sampled negatives give no lists.
            ranks, beyond_accuracy = self.ranks(scorer), {}
        else:
            lists = self._lists(scorer)
            ranks, beyond_accuracy = task.ranks(lists), list_metrics(task, lists.rows(task.counts), self.ks)
        result = {
            **self.describe(scorer),
            "metrics": self.metrics(ranks),
            "beyond_accuracy": beyond_accuracy,
            "groups": self._groups(ranks),
            "baselines": self._metrics_of(_baselines(task)) if baselines else {},
        }
        if earlier := scorer.earlier_stages():
            result["stages"] = {**self._metrics_of(earlier), scorer.name: result["metrics"]}
        return result | scorer.details(), self._per_user(ranks)

    def _lists(self, scorer: Scorer) -> Lists:
        return served_lists(scorer, self.task, self.depth + (0 if scorer.shortlist else TIE_MARGIN))

    def metrics(self, found: Ranks) -> dict[str, float]:
        return ranking_metrics(*found.where(self.counts), self.ks, self.authors_ndcg)

    def _metrics_of(self, scorers: dict[str, Scorer]) -> dict[str, dict[str, float]]:
        return {name: self.metrics(self.ranks(each)) for name, each in scorers.items()}

    def _groups(self, found: Ranks) -> dict[str, dict[str, Any]]:
        """The metrics for the held-out interactions of users, and of items, with and without a history."""
        history, user_has = self.task.data.history, self.task.has_history[self.rows]
        item_has = np.bincount(history.indices, minlength=history.shape[1])[self.columns] > 0
        members = {
            "users_with_history": user_has,
            "users_without_history": ~user_has,
            "items_with_history": item_has & self.counts,
            "items_without_history": ~item_has & self.counts,
        }
        groups = {}
        for name, chosen in members.items():
            metrics = (
                ranking_metrics(*found.where(chosen), self.ks, self.authors_ndcg) if chosen.any() else {}
            )
            groups[name] = {**self._sizes(chosen), "metrics": metrics}
        return groups

    def _per_user(self, found: Ranks) -> pd.DataFrame:
        """Each user's id, and the mean of each metric over their cases."""
        found, users = found.where(self.counts), self.task.users[self.rows[self.counts]]
        by_case = pd.DataFrame(metrics_by_case(found, self.ks, self.authors_ndcg))
        means = by_case.groupby(users[np.unique(found.cases, return_index=True)[1]]).mean()
        means.insert(0, "user", self.task.data.ids.take(means.index.to_numpy()).to_pylist())
        return means.reset_index(drop=True)


def _baselines(task: Task) -> dict[str, Scorer]:
    scorers = {}
    for name, (model, settings) in (BASELINES if task.allowed is None else NEW_ITEM_BASELINES).items():
        spec = model_spec(model)
        scorers[name] = spec.scorer(spec.config(**settings).fitted_to(task.data), task.data, {})
    return scorers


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
