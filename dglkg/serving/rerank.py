"""Two stages: one run retrieves candidates, and path counts and a second run reorder them."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import log_softmax

from dglkg.errors import DglkgError, option
from dglkg.evaluation.evaluating import served_lists
from dglkg.evaluation.metrics import ranking_metrics
from dglkg.evaluation.protocols import Task
from dglkg.explain.explainer import Explainer
from dglkg.paths.three_hops import Walk
from dglkg.scoring.lists import Lists
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer

DEPTH = 100
# The weights of the features when there is no validation split to fit them on.
FIXED_WEIGHTS = (1.0, 0.5, 0.1, 0.0, 0.2)
FIT_USERS = 3_000
PADDING = -1e9  # the score of an empty place in a list, while fitting
L2 = 1e-4


class Features:
    """The evidence for a pair: the first run's logit, two walks, popularity, and the second run's score."""

    def __init__(self, first: Scorer, second: Scorer) -> None:
        self.first, self.second, data = first, second, first.data
        self.names = ("walk", "facts", "popularity", second.name)  # all but the logit, whose weight is 1
        self.walks = Walk(data), Walk(data, facts=True)
        self.popularity = np.log1p(data.history.sum(0))

    def __call__(
        self, queries: Queries, rows: np.ndarray, columns: np.ndarray, with_second: bool = True
    ) -> np.ndarray:
        """[pairs, 5]. The second run is the costly one, so a stage that gives it no weight can skip it."""
        return np.column_stack(
            [
                self.first.score_pairs(queries, rows, columns) / self.first.temperature,
                *(walk.evidence(queries.history, rows, columns) for walk in self.walks),
                self.popularity[columns],
                self.second.score_pairs(queries, rows, columns) if with_second else np.zeros(len(rows)),
            ]
        )


class TwoStage(Scorer):
    """Scores the first run's best items by a weighted sum of their features."""

    shortlist: int

    def __init__(
        self, features: Features, depth: int, blend: np.ndarray, simpler: "TwoStage | None" = None
    ) -> None:
        super().__init__(features.first.config, features.first.data, {})
        self.features, self.first, self.shortlist = features, features.first, depth
        self.blend, self.simpler = blend, simpler  # `simpler` is the same without the second run

    @property
    def name(self) -> str:
        return (
            f"{self.simpler.name}+{self.features.second.name}" if self.simpler else f"{self.first.name}+walk"
        )

    def knows(self, queries: Queries) -> np.ndarray:
        return self.first.knows(queries)

    def score_pairs(self, queries: Queries, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.features(queries, rows, columns, with_second=self.blend[-1] != 0) @ self.blend

    def top(self, queries: Queries, excluded: sp.csr_array, allowed: np.ndarray | None, k: int) -> Lists:
        candidates = self.first.top(queries, excluded, allowed, max(k, self.shortlist))
        return candidates.rescored(self.score_pairs(queries, *candidates.entries()))

    def similar(
        self, columns: np.ndarray, excluded: sp.csr_array, allowed: np.ndarray | None, k: int
    ) -> Lists:
        return self.first.similar(columns, excluded, allowed, k)

    @cached_property
    def explainer(self) -> Explainer | None:
        return self.features.second.explainer or self.first.explainer

    def export(self, folder: Path) -> dict[str, Any]:
        return self.first.export(folder)

    def earlier_stages(self) -> dict[str, Scorer]:
        return {stage.name: stage for stage in (self.first, self.simpler) if stage}

    def details(self) -> dict[str, Any]:
        return {"blend": dict(zip(self.features.names, self.blend[1:].tolist(), strict=True))}


def two_stages(
    first: Scorer, second: Scorer, depth: int | None, blend: Mapping[str, float] | str | None
) -> TwoStage:
    """Join two scorers, with the given blend or one that is fitted on validation."""
    if first.shortlist:
        raise DglkgError(
            f"the run to re-rank must be a KGAT run, or another that scores the whole catalogue, "
            f"and this is a {first.name} run"
        )
    features, depth = Features(first, second), depth or DEPTH
    if blend is None and len(first.data.valid):
        without_second, whole = _fit_both_stages(features, depth)
    else:
        whole = np.array(FIXED_WEIGHTS) if blend is None else _given_weights(blend, features.names)
        without_second = np.append(whole[:-1], 0)
    return TwoStage(features, depth, whole, TwoStage(features, depth, without_second))


def _given_weights(blend: Mapping[str, float] | str, names: tuple[str, ...]) -> np.ndarray:
    try:
        pairs = [each.split("=") for each in blend.split(",")] if isinstance(blend, str) else blend.items()
        weights = {name.strip(): float(weight) for name, weight in pairs}
    except ValueError:
        raise DglkgError(
            f"{option('blend')} is {blend!r}; give NAME=WEIGHT pairs, such as walk=0.5,kprn=0.2"
        ) from None
    if unknown := set(weights) - set(names):
        raise DglkgError(f"{option('blend')} has no feature {min(unknown)!r}; they are {', '.join(names)}")
    if not np.isfinite(list(weights.values())).all():
        raise DglkgError(f"{option('blend')} takes finite numbers")
    return np.array([1.0, *(weights.get(name, 0.0) for name in names)])


def _fit_both_stages(features: Features, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """The weights without the second run, and then with it."""
    data = features.first.data
    task = Task.of(data, "valid", limit=FIT_USERS)
    queries = Queries.of_users(data, task.users)
    columns = served_lists(features.first, task, depth).columns
    columns[~features.first.knows(queries)] = -1  # These users are served popular items instead.
    inputs = np.zeros((*columns.shape, len(FIXED_WEIGHTS)))
    inputs[columns >= 0] = features(queries, (columns >= 0).nonzero()[0], columns[columns >= 0])
    first_alone = np.eye(len(FIXED_WEIGHTS))[0]
    without_second = _fit(task, columns, inputs, first_alone, used=len(FIXED_WEIGHTS) - 1)
    return without_second, _fit(task, columns, inputs, without_second, used=len(FIXED_WEIGHTS))


def blend_loss(
    weights: np.ndarray, inputs: np.ndarray, padding: np.ndarray, targets: np.ndarray
) -> tuple[float, np.ndarray]:
    """The cross-entropy of a softmax over each list, with L2, and its gradient.

    `inputs` is [lists, length, features]. `padding` and `targets` are [lists, length].
    """
    log_shares = log_softmax(inputs @ weights + padding, 1)
    errors = np.exp(log_shares) * targets.sum(1, keepdims=True) - targets
    loss = -(targets * log_shares).sum() + L2 * weights @ weights
    return loss, np.tensordot(errors, inputs) + 2 * L2 * weights


def _fit(task: Task, columns: np.ndarray, inputs: np.ndarray, simpler: np.ndarray, used: int) -> np.ndarray:
    """Fit the first `used` weights, then move from `simpler` towards them only as far as NDCG@20 gains."""
    hits = task.hits(columns)
    rows = hits.any(1)
    if not rows.any():
        return simpler
    padding = np.where(columns >= 0, 0, PADDING)
    targets = hits[rows] / np.diff(task.held.indptr)[rows, None]  # Each user counts equally.
    examples = inputs[rows, :, :used], padding[rows], targets / targets.sum()

    fitted = np.zeros_like(simpler)
    fitted[:used] = minimize(blend_loss, simpler[:used], examples, jac=True).x
    # Only ratios matter for the order, so scale the weights until the first run's is 1.
    fitted /= max(fitted[0], 0.05)
    fitted[0] = 1

    def ndcg(weights: np.ndarray) -> float:
        return ranking_metrics(*task.ranks(Lists(columns, inputs @ weights + padding)), [20])["ndcg@20"]

    steps = (simpler + share * (fitted - simpler) for share in (0, 0.1, 0.25, 0.5, 0.75, 1))
    return max(steps, key=ndcg).round(4)
