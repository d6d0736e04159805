"""What the networks of MF, CKE, NFM and FMG share, and MF itself, which adds nothing to it.

Each has two towers: one gives each user a vector, the other each item, and a score needs only those.
"""

from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from dglkg.data.dataset import Dataset
from dglkg.graph.devices import choose_device
from dglkg.models.baselines.settings import MFConfig, TowerConfig
from dglkg.registry import Weights
from dglkg.runs.shards import load_into
from dglkg.scoring.queries import Queries
from dglkg.scoring.vectors import VectorScorer

FOLD_IN_USERS, FOLD_IN_RIDGE = 20_000, 1e-3


class Towers(nn.Module):
    """A network of two towers. The score is the inner product, unless a subclass defines another."""

    entities: nn.Parameter  # a row for each node that has one, by node number

    def __init__(self, config: Any, data: Dataset) -> None:
        super().__init__()
        self.config, self.catalogue = config, data.catalogue

    def start(self, data: Dataset, random: torch.Generator) -> None:
        """Replace those starting weights for which Xavier's rule does not do."""

    def forward(self) -> tuple[Tensor, Tensor]:
        """The vectors of all users and of all items, as [users, width] and [items, width]."""
        raise NotImplementedError

    def grid_scores(self, users: Tensor, items: Tensor, random: torch.Generator | None = None) -> Tensor:
        """Scores as [groups, u, i], from vectors [groups, u, width] and [groups, i, width].

        `random` is given in training, for dropout.
        """
        return users @ items.transpose(1, 2)

    def pair_scores(self, users: Tensor, items: Tensor, random: torch.Generator | None = None) -> Tensor:
        """The score of each pair of vectors. The leading dimensions of the two broadcast."""
        return (users * items).sum(-1)

    def own_loss(self, random: torch.Generator) -> Tensor | float:
        """What this model adds to the loss on interactions in each step."""
        return 0.0

    def users_and_items(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The users' and the items' rows of a tensor that has a row for each node."""
        users, items = self.catalogue.first_node, self.catalogue.size
        return rows.split([users, items, len(rows) - users - items])[:2]


class MF(Towers):
    """Matrix factorisation: the score is u · i. Its `paper` recipe is BPR-MF (Rendle and others, 2009)."""

    def __init__(self, config: MFConfig, data: Dataset) -> None:
        super().__init__(config, data)
        self.entities = nn.Parameter(torch.empty(data.n_users + data.n_items, config.dim))

    def forward(self) -> tuple[Tensor, Tensor]:
        return self.users_and_items(self.entities)


def new_network(config: TowerConfig, data: Dataset) -> Towers:
    """The network of the model that these settings are for. Its weights have no values yet."""
    return resolve_name(config.network)(config, data)


def log_popularity(data: Dataset) -> Tensor:
    """ln(1 + the weight of each item's interactions), as [items, 1]."""
    return torch.tensor(data.history.sum(0), dtype=torch.float32).log1p()[:, None]


class TowerScorer(VectorScorer):
    """Serves the inner products of a trained network's vectors.

    A query that training did not see is folded in: its vector is a linear map of the mean of its items'
    vectors, or of their first `fold_width` numbers.
    """

    def __init__(self, config: Any, data: Dataset, weights: Weights, fold_width: int | None = None) -> None:
        super().__init__(config, data, weights)
        self.network: Any = load_into(new_network(config, data), weights, choose_device(config.device))
        self.user_vectors, self.item_vectors = self.network()
        self._fold_in_items = self.item_vectors[:, :fold_width].contiguous().cpu().numpy()

    def visit_vectors(self, queries: Queries) -> Tensor:
        vectors = self._mean_items(queries.history) @ self._fold_in_map
        return torch.tensor(vectors, dtype=torch.float32, device=self.user_vectors.device)

    def _mean_items(self, history: sp.csr_array) -> np.ndarray:
        return history @ self._fold_in_items / np.maximum(history.sum(1), 1e-30)[:, None]

    @cached_property
    def _fold_in_map(self) -> np.ndarray:
        """Ridge regression of the trained users' vectors on the means of their items."""
        active = np.flatnonzero(np.diff(self.data.history.indptr))
        users = np.random.default_rng(0).permutation(active)[:FOLD_IN_USERS]
        means = self._mean_items(self.data.history[users]).astype(np.float64)
        gram = means.T @ means
        gram += (FOLD_IN_RIDGE * gram.diagonal().mean() + 1e-12) * np.eye(len(gram))
        return np.linalg.solve(gram, means.T @ self.user_vectors[users].cpu().numpy())
