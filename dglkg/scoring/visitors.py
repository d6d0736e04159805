"""Vectors for the items that training did not see in a history: a visitor's, or a user's later ones."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from dglkg.graph.kernels import Rows
from dglkg.scoring.queries import Queries
from dglkg.scoring.vectors import VectorScorer

SAMPLE = 20_000  # users to fit on
RIDGE = 1.0


def row_sums(matrix: sp.csr_array) -> np.ndarray:
    """`matrix.sum(1)`, without the sparse product that SciPy would set up for each request."""
    running = np.concatenate([[0], np.cumsum(matrix.data, dtype=np.float64)])
    return np.diff(running[matrix.indptr])


class VisitorMap:
    """A linear map from a summary of someone's items to their vector, fitted to the trained users.

    Applying it reads only those items' vectors, so its cost does not grow with the catalogue.
    """

    def __init__(self, scorer: VectorScorer, has_facts: np.ndarray, width: int) -> None:
        """Fit to the scorer's trained users. Past the first `width` columns, a user's vector holds ones."""
        history, items = scorer.data.history, scorer.item_vectors
        self.items, self.width = items, width
        # How much each user's trained vector rests on, counted in interactions. Facts count as one more.
        # The last entry is for visitors, whose number is -1.
        self.evidence = np.append(history.sum(1) + has_facts, 0).astype(np.float32)
        known = np.flatnonzero(np.diff(history.indptr))
        sample = known[:: -(-len(known) // SAMPLE)]
        targets = scorer.trained_vectors(sample)[:, :width]
        self.length = float(targets.norm(dim=1).mean())
        self.centre = items[:, :width].mean(0)
        inputs = self._summaries(history[sample]).double()
        # Where the users are too few to say otherwise, the ridge leaves a summary as it is.
        ridge = RIDGE * torch.diag(torch.ones(width, dtype=torch.float64, device=items.device))
        self.matrix = torch.linalg.solve(
            inputs.T @ inputs + ridge, inputs.T @ normalize(targets).double() + ridge
        ).float()

    def knows(self, queries: Queries) -> np.ndarray:
        return queries.has_history | (self.evidence[queries.users] > 0)

    def __call__(self, queries: Queries, trained: Tensor) -> Tensor:
        """A visitor's vector comes from their items. A user's `trained` one moves by the visit's share."""
        vectors, evidence = (
            normalize(self._summaries(queries.visit) @ self.matrix),
            self.evidence[queries.users],
        )
        if evidence.any():
            shares = torch.from_numpy(evidence / (evidence + row_sums(queries.visit)).clip(1e-6)).to(vectors)
            vectors = normalize(vectors.lerp(normalize(trained[:, : self.width]), shares[:, None]))
        return pad(vectors * self.length, (0, self.items.shape[1] - self.width), value=1.0)

    def _summaries(self, liked: sp.csr_array) -> Tensor:
        """The direction in which each row's items differ from the average item."""
        arrays = (liked.indptr.astype(np.int64), liked.indices.astype(np.int64), liked.data)
        rows = Rows(*(torch.from_numpy(array).to(self.items.device) for array in arrays))
        totals = torch.from_numpy(row_sums(liked)).to(self.items)
        return normalize(rows.times(self.items)[:, : self.width] - totals[:, None] * self.centre)
