"""Two stages: KGAT retrieves, and path evidence re-ranks."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from dglkg.evaluation.baselines import Popularity, Walk
from dglkg.evaluation.metrics import ranking_metrics
from dglkg.evaluation.protocols import Task
from dglkg.graph.paths import Paths
from dglkg.recommender.kgat_scorer import KGATScorer
from dglkg.recommender.scorer import Scorer, Shortlists, listed_pairs, shortlists_for, spread

# The score is KGAT's logit plus these, each times its weight.
FEATURES = ("walk", "facts", "popularity", "kprn")
FIXED = {"walk": 0.5, "facts": 0.1, "popularity": 0.0, "kprn": 0.2}
FIT_USERS = 3_000


class TwoStage:
    name = "kprn"  # whose paths explain it

    def __init__(
        self, first: KGATScorer, second: Scorer, depth: int, blend: Mapping[str, float] | None
    ) -> None:
        if blend is not None and (unknown := set(blend) - set(FEATURES)):
            raise DglkgError(f"--blend has no feature {min(unknown)!r}; they are {', '.join(FEATURES)}")
        if blend and not np.isfinite(list(blend.values())).all():
            raise DglkgError("--blend takes finite numbers")
        self.first, self.second, self.data, self.depth, self.given = first, second, first.data, depth, blend
        self.walks, self.popularity = (Walk(self.data), Walk(self.data, facts=True)), Popularity(self.data)

    def features(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """A row a pair: KGAT's logit, then `FEATURES`."""
        logits = self.first.pairs(users, items) / self.first.temperature
        walks = (walk.evidence(users, items) for walk in self.walks)
        popularity = np.log1p(self.popularity.pairs(users, items))
        return np.column_stack([logits, *walks, popularity, self.second.pairs(users, items)])

    @cached_property
    def weights(self) -> dict[str, np.ndarray]:
        """The weights of `features`, for each stage that a report shows."""
        if self.given is None and len(self.data.valid):
            task = Task.of(self.data, "valid", limit=FIT_USERS)
            columns, _ = shortlists_for(self.first, task, self.depth)
            features = np.zeros((*columns.shape, 1 + len(FEATURES)))
            features[columns >= 0] = self.features(*listed_pairs(self.data, task.users, columns))
            alone = np.eye(1 + len(FEATURES))[0]
            walk = _fit(task, columns, features, alone, used=len(FEATURES))
            whole = _fit(task, columns, features, walk, used=1 + len(FEATURES))
        else:
            blend = FIXED if self.given is None else self.given
            whole = np.array([1.0, *(blend.get(name, 0.0) for name in FEATURES)])
            walk = np.append(whole[:-1], 0)
        return {"kgat+walk": walk, "kgat+walk+kprn": whole}

    @property
    def blend(self) -> dict[str, float]:
        return dict(zip(FEATURES, self.weights["kgat+walk+kprn"][1:].tolist(), strict=True))

    def pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.features(users, items) @ self.weights["kgat+walk+kprn"]

    def shortlists(
        self, users: np.ndarray, barred: sp.csr_array, allowed: np.ndarray | None, depth: int
    ) -> Shortlists:
        columns, _ = self.first.shortlists(users, barred, allowed, depth)
        return columns, spread(columns, self.pairs(*listed_pairs(self.data, users, columns)))

    def item_vectors(self) -> Tensor:
        return self.first.item_vectors()

    def paths(self, user: int, items: np.ndarray, wanted: int) -> list[Paths]:
        return self.second.paths(user, items, wanted)

    def support(self, paths: Paths) -> np.ndarray | float:
        return self.second.support(paths)

    def fall(self, user: int, item: int, removed: Paths) -> float:
        return self.second.fall(user, item, removed)

    def with_user(self, data: Dataset) -> "TwoStage":
        return TwoStage(self.first.with_user(data), self.second.with_user(data), self.depth, self.blend)


def _fit(task: Task, columns: np.ndarray, features: np.ndarray, simpler: np.ndarray, used: int) -> np.ndarray:
    """Fit the first `used` weights by a softmax over each list, then go as far towards them from
    `simpler` as serves NDCG@20, which may be not at all."""
    hits = task.hits(columns)
    rows = hits.any(1)
    if not rows.any():
        return simpler
    padding = np.where(columns >= 0, 0, -1e9)
    inputs, targets = features[rows, :, :used], hits[rows] / np.diff(task.held.indptr)[rows, None]
    targets /= targets.sum()

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_shares = log_softmax(inputs @ weights + padding[rows], 1)
        errors = np.exp(log_shares) * targets.sum(1, keepdims=True) - targets
        return -(targets * log_shares).sum() + 1e-4 * weights @ weights, np.tensordot(
            errors, inputs
        ) + 2e-4 * weights

    fitted = np.zeros_like(simpler)
    fitted[:used] = minimize(loss, simpler[:used], jac=True).x
    fitted /= max(fitted[0], 0.05)  # KGAT keeps a weight of 1
    fitted[0] = 1

    def ndcg(weights: np.ndarray) -> float:
        return ranking_metrics(*task.shortlist_ranks(hits, features @ weights + padding), [20])["ndcg@20"]

    return max(
        (simpler + share * (fitted - simpler) for share in (0, 0.1, 0.25, 0.5, 0.75, 1)), key=ndcg
    ).round(4)
