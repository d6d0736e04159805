"""A model for dglkg: two items are alike when they share users or facts."""

import numpy as np
import scipy.sparse as sp

import dglkg


class CooccurrenceConfig(dglkg.ModelConfig):
    """Co-occurrence: items that share users or facts with a user's history."""

    fact_weight: float = 0.5
    """What a shared fact counts for, beside a shared user."""


def fit(config: CooccurrenceConfig, data: dglkg.Dataset) -> dict[str, np.ndarray]:
    """The cosine of every two items, as the three arrays of a sparse matrix."""
    features = sp.hstack([data.history.T, config.fact_weight * data.item_facts], format="csr")
    lengths = np.sqrt((features * features).sum(1))
    features = features / np.maximum(lengths, 1e-6)[:, None]
    cosines = sp.csr_array(features @ features.T, dtype=np.float32)
    return {"values": cosines.data, "columns": cosines.indices, "offsets": cosines.indptr}


class CooccurrenceScorer(dglkg.Scorer):
    def __init__(self, config: CooccurrenceConfig, data: dglkg.Dataset, weights: dict[str, np.ndarray]):
        super().__init__(config, data, weights)
        arrays = weights["values"], weights["columns"], weights["offsets"]
        self.cosines = sp.csr_array(arrays, shape=(data.n_items, data.n_items))

    def scores(self, queries: dglkg.Queries) -> np.ndarray:
        """For each query, every item's summed cosine with the items of its history."""
        return (queries.history @ self.cosines).toarray()


dglkg.register_model("cooccurrence", CooccurrenceConfig, fit, CooccurrenceScorer)
