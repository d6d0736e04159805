"""Measure scorers on a task, each as it would be served."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.evaluation.metrics import AUTHORS_DEPTH, Ranks, metrics_by_case, ranking_metrics
from dglkg.evaluation.protocols import SampledNegatives, Task
from dglkg.registry import model_spec
from dglkg.scoring.fallback import WithFallback
from dglkg.scoring.lists import Lists, batches, cells, rows_at_once, stack_lists, tracked_batches
from dglkg.scoring.pieces import item_totals, training_rows, triple_pieces, user_batches
from dglkg.scoring.scorer import Scorer

if TYPE_CHECKING:  # It imports torch, which `--help` must not wait for.
    from dglkg.distributed.group import Group

# Lists are this much longer than k, so that a tie across the k-th place counts against a held-out item.
TIE_MARGIN = 10
VALIDATED_USERS, VALIDATED_K = 5_000, 20
DIVERSITY_USERS = 1_000
# Each baseline's model and settings. These models have no weights, so they need no training.
BASELINES: dict[str, tuple[str, dict[str, Any]]] = {"popularity": ("popularity", {}), "walk": ("walk", {})}
# The two above know nothing about an item with no interactions.
NEW_ITEM_BASELINES = {**BASELINES, "facts": ("walk", {"through": "facts", "power": 0.5})}


def _as_served(scorer: Scorer, task: Task, group: "Group | None") -> WithFallback:
    return WithFallback(scorer.for_validation() if task.split == "valid" else scorer, group)


def served_lists(scorer: Scorer, task: Task, k: int, group: "Group | None" = None) -> Lists:
    """At least the k best items for each of the task's rows."""
    served, found = _as_served(scorer, task, group), []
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
        group: "Group | None" = None,
    ) -> None:
        self.task, self.ks, self.negatives, self.authors_ndcg = task, ks, negatives, authors_ndcg
        self.group = group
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
            served = _as_served(scorer, self.task, self.group)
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
        return served_lists(
            scorer, self.task, self.depth + (0 if scorer.shortlist else TIE_MARGIN), self.group
        )

    def metrics(self, found: Ranks) -> dict[str, float]:
        return ranking_metrics(*found.where(self.counts), self.ks, self.authors_ndcg)

    def _metrics_of(self, scorers: dict[str, Scorer]) -> dict[str, dict[str, float]]:
        return {name: self.metrics(self.ranks(each)) for name, each in scorers.items()}

    def _groups(self, found: Ranks) -> dict[str, dict[str, Any]]:
        """The metrics for the held-out interactions of users, and of items, with and without a history."""
        user_has = self.task.has_history[self.rows]
        item_has = item_totals(self.task.data).users[self.columns] > 0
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
    bits = -np.log2((item_totals(data).users + 1) / (data.n_users + 1))
    sample = tops[np.random.default_rng(0).permutation(len(tops))[:DIVERSITY_USERS]]
    diversities = _diversities(data, sample, ks)
    metrics: dict[str, float] = {}
    for k in ks:
        listed = tops[:, :k][tops[:, :k] >= 0]
        metrics |= {
            f"coverage@{k}": len(np.unique(listed)) / competing,
            f"novelty@{k}": float(bits[listed].sum() / max(len(listed), 1)),
            f"diversity@{k}": diversities[k],
        }
    return metrics


def _profiles(data: Dataset, columns: np.ndarray) -> tuple[np.ndarray, Iterator[sp.csr_array]]:
    """The size of each item's set of facts, and a matrix that marks them, in blocks of its columns.

    In data with no facts the sets are of training users, and a popular item may have most of them.
    """
    catalogue, places = data.catalogue, np.full(data.n_nodes, -1, np.int32)
    places[catalogue.nodes(columns)] = np.arange(len(columns))
    ties, has_facts = [], False
    for triples in triple_pieces(data):
        for own, other in (triples.T[::2], triples.T[::-2]):
            has_facts = has_facts or catalogue.holds(own).any()
            is_listed = places[own] >= 0
            ties.append(np.stack([places[own[is_listed]], other[is_listed]]))
    if not has_facts:
        users = np.arange(data.n_users)
        blocks = (training_rows(data, users[batch]) for batch in user_batches(data, len(users)))
        return item_totals(data).users[columns], (block[:, columns].T.tocsr().sign() for block in blocks)
    rows, nodes = np.hstack(ties)
    facts, nodes = np.unique(nodes, return_inverse=True)
    marks = sp.csr_array((np.ones(len(rows), bool), (rows, nodes)), (len(columns), len(facts)))
    return np.diff(marks.indptr), iter([marks.astype(np.float32)])


def _diversities(data: Dataset, tops: np.ndarray, ks: Sequence[int]) -> dict[int, float]:
    """Lists with fewer than two items do not count. If all are such, it is 0."""
    columns = np.unique(tops[tops >= 0])
    sizes, blocks = _profiles(data, columns)
    members = {k: _members(tops[:, :k], columns) for k in ks}
    # The cosines of all ordered pairs add up to the squared length of the sum, less each item's with itself.
    cosines = {k: -(each @ (sizes > 0)) for k, each in members.items()}
    for marks in blocks:
        units = sp.csr_array(marks / np.sqrt(np.maximum(sizes, 1))[:, None])
        for k, each in members.items():
            for batch in batches(each.shape[0], rows_at_once(units.shape[1])):
                cosines[k][batch] += (each[batch] @ units).power(2).sum(1)
    lengths = {k: np.diff(each.indptr) for k, each in members.items()}
    return {k: float((1 - cosines[k] / (n * (n - 1.0))).sum() / max(len(n), 1)) for k, n in lengths.items()}


def _members(tops: np.ndarray, columns: np.ndarray) -> sp.csr_array:
    """[lists of at least two items, columns]: 1 where the list holds the item."""
    tops = tops[(tops >= 0).sum(1) > 1]
    rows, places = (tops >= 0).nonzero()[0], columns.searchsorted(tops[tops >= 0])
    return sp.csr_array((np.ones(len(rows)), (rows, places)), (len(tops), len(columns)))
