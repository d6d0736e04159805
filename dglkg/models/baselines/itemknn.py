"""ItemKNN: an item's score is the sum of its similarities to its nearest neighbours in the user's history.

With U the set of an item's users, the similarity is |Ui ∩ Uj| / (√(|Ui| |Uj|) + shrink).
"""

import numpy as np
import scipy.sparse as sp

from dglkg.config import Count, ModelConfig, Range, Weight
from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from dglkg.paths.count.counts import SparseRows, follow, strongest
from dglkg.registry import ModelSpec, Weights, closed_form
from dglkg.scoring.lists import batches, rows_at_once
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer


class ItemKNNConfig(ModelConfig):
    """ItemKNN: the items that share the most users with the user's own."""

    model = "itemknn"
    flags = (*ModelConfig.flags, "neighbours", "shrink")
    uses_seed = False
    search_space = {"neighbours": Range(5, 1_000, log=True), "shrink": Range(0.1, 1_000.0, log=True)}

    neighbours: Count = 100
    """How many of its most similar items each item keeps."""
    shrink: Weight = 20.0
    """Added to the cosine's denominator, so that a few shared users count for less."""


def solve(config: ItemKNNConfig, data: Dataset) -> Weights:
    """The similarities as a CSR matrix, with a row for each liked item and a column for each scored one."""
    liked = data.history.sign()
    by_user, by_item = SparseRows.of(liked), liked.T.tocsr()
    lengths, nearest = np.sqrt(np.diff(by_item.indptr)), []
    for block in batches(data.n_items, rows_at_once(data.n_items)):
        shared = follow(SparseRows.of(by_item[block]), by_user)
        items = shared.rows + block.start
        cosines = shared.values / (lengths[items] * lengths[shared.columns] + config.shrink)
        cosines[items == shared.columns] = 0
        nearest.append(strongest(shared.with_values(cosines), config.neighbours).to_scipy())
    matrix = sp.vstack(nearest).T.tocsr()
    return {"similarities": matrix.data, "columns": matrix.indices, "offsets": matrix.indptr}


class ItemKNNScorer(Scorer):
    def __init__(self, config: ItemKNNConfig, data: Dataset, weights: Weights) -> None:
        super().__init__(config, data, weights)
        arrays = weights["similarities"], weights["columns"], weights["offsets"]
        try:
            self.similarities = sp.csr_array(arrays, (data.n_items, data.n_items))
            self.similarities.check_format()  # SciPy's product trusts the indices.
        except ValueError as error:
            raise DglkgError(f"the stored similarities do not fit this run's data: {error}") from None

    def scores(self, queries: Queries) -> np.ndarray:
        return (queries.history @ self.similarities).toarray()


SPEC = ModelSpec(ItemKNNConfig, closed_form(solve), ItemKNNScorer)
