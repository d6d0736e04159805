"""EASE (Steck, WWW 2019): a linear map from a user's items to all items, in closed form.

With X the interactions and P = (XᵀX + λI)⁻¹, the map is B = I − P / diag(P), and the scores are X B.
"""

import math
from typing import Self

import numpy as np

from dglkg.config import ModelConfig, Range, Rate
from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from dglkg.registry import ModelSpec, Weights, closed_form
from dglkg.resources import format_size, usable_memory
from dglkg.scoring.lists import batches, rows_at_once
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer

COPIES = 2  # of the map are in memory while it is stored or loaded


class EASEConfig(ModelConfig):
    """EASE: a linear item-to-item model in closed form. It needs memory for items × items."""

    model = "ease"
    flags = (*ModelConfig.flags, "l2")
    uses_seed = False
    search_space = {"l2": Range(1.0, 5_000.0, log=True)}

    l2: Rate | None = None
    """The ridge penalty λ. By default it grows with the interactions of an average item."""

    def fitted_to(self, data: Dataset) -> Self:
        items = len(np.unique(data.train[:, 1]))
        needed, available = COPIES * 4 * items**2, usable_memory()
        if needed > available:
            raise DglkgError(
                f"EASE needs {format_size(needed)} for {items:,} items with interactions, and there is "
                f"{format_size(available)} of memory; train itemknn, which needs far less"
            )
        mean_diagonal = float(np.square(data.weights(), dtype=np.float64).sum()) / items
        return self.with_defaults(l2=float(f"{40 * math.sqrt(mean_diagonal):.2g}"))


def solve(config: EASEConfig, data: Dataset) -> Weights:
    """The map B between the items in `columns`. For an item with no interactions, B is all zeros."""
    from scipy.linalg import lapack

    columns = np.unique(data.history.indices).astype(np.int64)
    history = data.history[:, columns]
    by_item, blocks = history.T.tocsr(), list(batches(len(columns), rows_at_once(len(columns))))
    matrix = np.empty((len(columns), len(columns)), np.float32)
    for block in blocks:
        matrix[block] = (by_item[block] @ history).toarray()
    np.fill_diagonal(matrix, matrix.diagonal() + np.float32(config.l2))

    # LAPACK takes the transpose without a copy, and leaves the inverse in our lower triangle.
    factor, failed = lapack.spotrf(matrix.T, overwrite_a=True)
    if failed:
        raise DglkgError(f"EASE cannot invert its matrix at l2 = {config.l2}; give a larger l2")
    matrix = lapack.spotri(factor, overwrite_c=True)[0].T
    for block in blocks:
        matrix[block] += np.triu(matrix[:, block].T, block.start + 1)

    matrix /= -matrix.diagonal()
    np.fill_diagonal(matrix, 0)
    return {"map": matrix, "columns": columns}


class EASEScorer(Scorer):
    def scores(self, queries: Queries) -> np.ndarray:
        columns, scores = self.weights["columns"], np.zeros(queries.history.shape, np.float32)
        scores[:, columns] = queries.history[:, columns] @ self.weights["map"]
        return scores


SPEC = ModelSpec(EASEConfig, closed_form(solve), EASEScorer)
