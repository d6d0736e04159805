"""A trained hybrid: its scores, and the paths behind them."""

from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.models.hybrid.candidates import Candidates
from dglkg.models.hybrid.design import (
    FINAL_RANKER,
    RANKER,
    ROUTES,
    Design,
    folds_of,
    own_weights,
    twin,
    weights_of,
)
from dglkg.models.hybrid.evidence import QUERIES_AT_ONCE, Evidence
from dglkg.models.hybrid.explainer import HybridExplainer
from dglkg.models.hybrid.ranker import Ranker
from dglkg.models.hybrid.settings import HybridConfig
from dglkg.paths.count.recency import Recency
from dglkg.paths.count.route_counts import Reach
from dglkg.progress import log
from dglkg.registry import Weights, scorer_on
from dglkg.scoring.lists import Lists, batches, rows_at_once, stack_lists
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer

PAIRS_IN_A_ROW = 1_024


class HybridScorer(Scorer):
    """Proposes candidates, gathers their evidence and ranks them. Nothing is fitted when it is made."""

    def __init__(self, config: HybridConfig, data: Dataset, weights: Weights) -> None:
        super().__init__(config, data, weights)
        self.design = design = Design.from_weights(weights)
        self.shortlist = config.candidates
        self.models = {
            name: scorer_on(config.device, design.config(name), data, weights_of(name, weights))
            for name in design.models
        }
        counts = design.counts(data, weights_of(ROUTES, weights))
        self.evidence = Evidence(counts, self.models, design.inputs)
        self.candidates = Candidates(self.evidence)
        self.sources = {
            name: each for name, each in design.sources.items() if name in self.candidates.sources
        }
        if design.fallback and data.times("train") is not None:
            self.fallback_scores = (counts.recency or Recency(counts.routes)).popularity[design.fallback]
        names = {name.partition("/")[0] for name in own_weights(weights) if "/" in name}
        self.rankers = {name: Ranker.from_weights(weights, name) for name in names}
        self.uses_twins = False

    def for_validation(self) -> Self:
        if twin(RANKER, 0) not in self.rankers:  # Format version 2 has no twins.
            log.warning(
                "this run's validation figures are too good, since its ranker learned from that split"
            )
            return self
        scorer = copy(self)
        scorer.uses_twins = True
        return scorer

    def _rank(self, name: str, queries: Queries, values: np.ndarray) -> np.ndarray:
        """One ranker's scores for (queries, n, inputs) values."""
        if not self.uses_twins:
            return self.rankers[name].scores(values)
        scores, folds = np.empty(values.shape[:-1], np.float32), folds_of(self.data, queries.users)
        for fold in np.unique(folds):
            scores[folds == fold] = self.rankers[twin(name, fold)].scores(values[folds == fold])
        return scores

    @property
    def batch_size(self) -> int:
        return QUERIES_AT_ONCE

    def knows(self, queries: Queries) -> np.ndarray:
        return self.evidence.counts.knows(queries.users, queries.has_history)

    def top(self, queries: Queries, excluded: sp.csr_array, allowed: np.ndarray | None, k: int) -> Lists:
        depth = min(max(k, self.shortlist or 0), self.data.n_items)
        size = min(QUERIES_AT_ONCE, rows_at_once(depth * len(self.evidence.inputs)))
        if len(queries) <= size:
            return self._top(queries, excluded, allowed, k, depth)
        work = batches(len(queries), size)
        return stack_lists([self._top(queries[rows], excluded[rows], allowed, k, depth) for rows in work])

    def _top(
        self, queries: Queries, excluded: sp.csr_array, allowed: np.ndarray | None, k: int, depth: int
    ) -> Lists:
        reach = Reach(self.evidence.counts, queries)
        columns = self.candidates(self.sources, reach, depth, excluded, allowed)
        values = self.evidence.values(reach, columns)
        scores = np.where(columns >= 0, self._rank(RANKER, queries, values), -np.inf)
        if FINAL_RANKER in self.rankers:
            best = np.argsort(-scores, 1, kind="stable")[:, : max(k, self.config.finalists)]
            chosen = np.arange(len(best))[:, None], best
            columns = columns[chosen]
            scores = np.where(columns >= 0, self._scores(queries, columns, values[chosen]), -np.inf)
        return Lists(columns, scores)

    def _scores(self, queries: Queries, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The served scores of (queries, n) item columns, given their evidence."""
        scores = self._rank(RANKER, queries, values)
        if FINAL_RANKER not in self.rankers:
            return scores
        return self._rank(FINAL_RANKER, queries, self.evidence.final_values(queries, columns, values, scores))

    def score_pairs(self, queries: Queries, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        # Lay the pairs out in a grid. A query with very many pairs takes several rows of it.
        places = (np.arange(len(rows)) - np.searchsorted(rows, rows)) % PAIRS_IN_A_ROW
        owners = rows[places == 0]
        grid = np.full((len(owners), places.max(initial=0) + 1), -1)
        grid[np.cumsum(places == 0) - 1, places] = columns
        scores = np.empty(grid.shape, np.float32)
        for batch in batches(len(grid), QUERIES_AT_ONCE):
            asked = queries[owners[batch]]
            values = self.evidence.values(Reach(self.evidence.counts, asked), grid[batch])
            scores[batch] = self._scores(asked, grid[batch], values)
        return scores[grid >= 0]

    def similar(
        self, columns: np.ndarray, excluded: sp.csr_array, allowed: np.ndarray | None, k: int
    ) -> Lists:
        return self.models["kgat"].similar(columns, excluded, allowed, k)

    @cached_property
    def explainer(self) -> HybridExplainer:
        return HybridExplainer(self.evidence, self.rankers[RANKER])

    def export(self, folder: Path, users: Queries) -> dict[str, Any]:
        return self.models["kgat"].export(folder, users)

    def earlier_stages(self) -> dict[str, Scorer]:
        return {"kgat": self.models["kgat"]}

    def details(self) -> dict[str, Any]:
        return {"left_out": self.design.left_out}
