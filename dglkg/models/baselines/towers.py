"""Models with two towers: one gives each user a vector, the other each item, and a score needs only those."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from dglkg.graph.devices import choose_device
from dglkg.scoring.queries import Queries
from dglkg.scoring.vectors import VectorScorer

FOLD_IN_USERS, FOLD_IN_RIDGE = 20_000, 1e-3


class Towers(nn.Module):
    """A network of two towers. The score is the inner product, unless a subclass defines another."""

    entities: nn.Parameter  # a row for each node that has one, by node number

    def __init__(self, config: Any, data: Dataset) -> None:
        super().__init__()
        self.config, self.catalogue = config, data.catalogue

    @classmethod
    def trained(cls, config: Any, data: Dataset, weights: dict[str, np.ndarray]) -> Self:
        """The network with its stored weights, ready to serve on the device in `config`."""
        network = cls(config, data)
        try:
            tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
            network.load_state_dict(tensors, assign=True)
        except RuntimeError as error:
            raise DglkgError(f"the stored weights do not fit this run's settings and data: {error}") from None
        return network.requires_grad_(False).to(choose_device(config.device))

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


def log_popularity(data: Dataset) -> Tensor:
    """ln(1 + the weight of each item's interactions), as [items, 1]."""
    return torch.tensor(data.history.sum(0), dtype=torch.float32).log1p()[:, None]


class FoldIn:
    """Estimates a user vector from a history, for a query that training did not see.

    It is a linear map of the mean of the history's item vectors, fitted to the trained users by ridge
    regression when it is first needed.
    """

    def __init__(self, data: Dataset, user_vectors: Tensor, item_vectors: Tensor) -> None:
        self.data, self.user_vectors, self.item_vectors = data, user_vectors, item_vectors

    def __call__(self, history: sp.csr_array) -> Tensor:
        """[queries, width], for histories as [queries, items]."""
        return self._means(history) @ self._map

    def _means(self, history: sp.csr_array) -> Tensor:
        arrays = (history.indices.astype(np.int64), history.indptr.astype(np.int64), history.data)
        columns, offsets, weights = (torch.tensor(each, device=self.item_vectors.device) for each in arrays)
        totals = torch.tensor(history.sum(1), device=weights.device).clamp_min(1e-30)
        sums = nn.functional.embedding_bag(
            columns, self.item_vectors, offsets[:-1], mode="sum", per_sample_weights=weights
        )
        return sums / totals[:, None]

    @cached_property
    def _map(self) -> Tensor:
        active = np.flatnonzero(np.diff(self.data.history.indptr))
        users = np.random.default_rng(0).permutation(active)[:FOLD_IN_USERS]
        means = self._means(self.data.history[users]).double()
        targets = self.user_vectors[torch.from_numpy(users).to(means.device)].double()
        gram = means.T @ means
        gram.diagonal().add_(FOLD_IN_RIDGE * gram.diagonal().mean() + 1e-12)
        return torch.linalg.solve(gram, means.T @ targets).float()


class TowerScorer(VectorScorer):
    """Serves a network whose score is the inner product. A subclass names the network's class."""

    network_class: type[Towers]

    def __init__(self, config: Any, data: Dataset, weights: dict[str, np.ndarray]) -> None:
        super().__init__(config, data, weights)
        self.user_vectors, self.item_vectors = self.network_class.trained(config, data, weights)()
        self.fold_in = FoldIn(data, self.user_vectors, self.item_vectors)

    def visit_vectors(self, queries: Queries) -> Tensor:
        return self.fold_in(queries.history)
