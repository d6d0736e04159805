"""A trained KPRN, in one process."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from dglkg.data.dataset import Dataset
from dglkg.evaluation.baselines import Popularity, Walk
from dglkg.graph.hetero import Edges
from dglkg.graph.paths import Paths
from dglkg.models.kprn import KPRN
from dglkg.recommender.scorer import Shortlists, best_of, insert_row, listed_pairs, spread
from dglkg.training.path_scoring import PathScoring


class KPRNScorer:
    name = "kprn"

    def __init__(self, model: KPRN, data: Dataset, table: Tensor) -> None:
        self.model, self.data, self.table = model.requires_grad_(False), data, table
        self.scoring = PathScoring(model, data, Edges.of(data))

    def item_vectors(self) -> Tensor:
        return self.table[self.data.n_users : self.data.n_users + self.data.n_items]

    def pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.scoring.score(self.table, users, items)

    @cached_property
    def _retrievers(self) -> tuple[Walk, Walk, Popularity]:
        return Walk(self.data), Walk(self.data, facts=True), Popularity(self.data)

    def shortlists(
        self, users: np.ndarray, barred: sp.csr_array, allowed: np.ndarray | None, depth: int
    ) -> Shortlists:
        """Paths to a whole catalogue would cost too much, so walks propose the candidates."""
        by_users, by_facts, popularity = (each.rows(users) for each in self._retrievers)
        columns, _ = best_of(by_users + 0.1 * by_facts + 1e-12 * popularity, barred, allowed, depth)
        return columns, spread(columns, self.pairs(*listed_pairs(self.data, users, columns)))

    def paths(self, user: int, items: np.ndarray, wanted: int) -> list[Paths]:
        users = np.full(len(items), user)
        paths = self.scoring.finder(users, items)
        shares = self.scoring.weigh(self.table, users, items, paths)[1]
        paths = paths._replace(log_weights=np.log(np.maximum(shares, 1e-30)))
        return [paths.of_pair(pair) for pair in range(len(items))]

    def support(self, paths: Paths) -> float:
        return 0.0  # a share of the score says it all

    def fall(self, user: int, item: int, removed: Paths) -> float:
        """The pair keeps those of its paths that use none of the edges; new ones would only add noise."""
        users, items = np.array([user]), np.array([item])
        paths, gone = self.scoring.finder(users, items), removed.edges()
        intact = [
            gone.isdisjoint(paths.where(slice(row, row + 1)).edges()) for row in range(len(paths.pairs))
        ]
        before, after = (
            self.scoring.weigh(self.table, users, items, each)[0]
            for each in (paths, paths.where(np.array(intact)))
        )
        return float(before[0] - after[0])

    def with_user(self, data: Dataset) -> "KPRNScorer":
        user = self.data.n_users
        liked = data.train[data.train[:, 0] == user, 1].astype(np.int64) - 1
        row = self.table[liked].mean(0)
        row *= self.table[:user].norm(dim=1).mean() / row.norm().clamp_min(1e-12)
        return KPRNScorer(self.model, data, insert_row(self.table, user, row))
