"""Vectors for people whom training did not see, from the items that they liked."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from dglkg.graph.kernels import Rows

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

    def __init__(self, users: Tensor, items: Tensor, history: sp.csr_array, width: int) -> None:
        """Fit to the users' vectors and `history`. Only the first `width` columns of a vector are used."""
        self.items, self.width = items, width
        known = np.flatnonzero(np.diff(history.indptr))
        sample = known[:: -(-len(known) // SAMPLE)]
        targets = users[torch.from_numpy(sample).to(users.device), :width]
        self.length = float(targets.norm(dim=1).mean())
        self.centre = items[:, :width].mean(0)
        inputs = self._summaries(history[sample]).double()
        # Where the users are too few to say otherwise, the ridge leaves a summary as it is.
        ridge = RIDGE * torch.diag(torch.ones(width, dtype=torch.float64, device=users.device))
        self.matrix = torch.linalg.solve(
            inputs.T @ inputs + ridge, inputs.T @ normalize(targets).double() + ridge
        ).float()

    def __call__(self, liked: sp.csr_array) -> Tensor:
        """Unit vectors, as [people, width], for the rows of `liked`."""
        return normalize(self._summaries(liked) @ self.matrix)

    def _summaries(self, liked: sp.csr_array) -> Tensor:
        """The direction in which each row's items differ from the average item."""
        arrays = (liked.indptr.astype(np.int64), liked.indices.astype(np.int64), liked.data)
        rows = Rows(*(torch.from_numpy(array).to(self.items.device) for array in arrays))
        totals = torch.from_numpy(row_sums(liked)).to(self.items)
        return normalize(rows.times(self.items)[:, : self.width] - totals[:, None] * self.centre)
