"""NFM, the neural factorisation machine (He and Chua, SIGIR 2017).

The features x mark the user, the item, and the nodes that the item's triples tie it to. With
z = ½[(Σ x v)² − Σ x² v²], the score is w · x + h · dropout(ReLU(W z + b)).
The default recipe keeps only those terms of z that involve the user, and adds the item's log popularity.
"""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from dglkg.data.dataset import Dataset
from dglkg.graph.kernels import TorchKernel, WeightedSum
from dglkg.models.baselines.settings import NFMConfig
from dglkg.models.baselines.towers import Towers, TowerScorer, log_popularity
from dglkg.registry import Weights
from dglkg.scoring.lists import cells
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer

PAIRS_AT_ONCE = 2**13


class NFM(Towers):
    """A row of the table is the node's embedding v, and then its linear weight w.

    A user's vector is that row. With s = Σ x v and q = Σ x² v² over an item's features, the item's vector is
    s, then ½(s² − q), then w · x. So z = u ⊙ s + ½(s² − q) for a user with the embedding u.
    """

    offsets: Tensor  # [items, 1]: what each item's popularity adds to its score

    def __init__(self, config: NFMConfig, data: Dataset) -> None:
        super().__init__(config, data)
        self.entities = nn.Parameter(torch.empty(data.n_nodes, config.dim + 1))
        self.layer = nn.Parameter(torch.empty(config.hidden, config.dim))
        self.bias = nn.Parameter(torch.empty(config.hidden))
        self.output = nn.Parameter(torch.empty(config.hidden))
        self.features = item_features(data, config.fact_power)
        self.register_buffer("offsets", config.popularity * log_popularity(data), persistent=False)

    @cached_property
    def feature_sums(self) -> tuple[WeightedSum, WeightedSum]:
        """Sums over each item's features, weighted by x and by x². They are made after a move to a GPU."""
        device = self.entities.device
        columns, nodes = torch.tensor(np.stack(cells(self.features)), dtype=torch.int32, device=device)
        values = torch.tensor(self.features.data, dtype=torch.float32, device=device)
        kernel = TorchKernel(nodes, columns, len(self.entities), self.catalogue.size)
        return kernel.weighted(values), kernel.weighted(values.square())

    def start(self, data: Dataset, random: torch.Generator) -> None:
        self.output.fill_(1)
        if self.config.start == "fm" and (pairs := self.config.hidden // 2):
            # ReLU(a) − ReLU(−a) = a. Each pair of units adds up its share of z, so the output is Σ z.
            shares = (torch.arange(self.config.dim) % pairs == torch.arange(pairs)[:, None]).float()
            self.layer[: 2 * pairs] = torch.cat([shares, -shares])
            self.output[pairs:] = -1

    def forward(self) -> tuple[Tensor, Tensor]:
        by_value, by_square = self.feature_sums
        s, weight = by_value(self.entities, None).split([self.config.dim, 1], 1)
        if self.config.same_side:
            crossed = (s.square() - by_square(self.entities.square(), None)[:, :-1]) / 2
        else:
            crossed = torch.zeros_like(s)
        items = torch.cat([s, crossed, weight + self.offsets], 1)
        return self.users_and_items(self.entities)[0], items

    def pair_scores(self, users: Tensor, items: Tensor, random: torch.Generator | None = None) -> Tensor:
        u, user_weight = users.split([self.config.dim, 1], -1)
        s, crossed, item_weight = items.split([self.config.dim, self.config.dim, 1], -1)
        hidden = linear(torch.addcmul(crossed, u, s), self.layer, self.bias)
        return self._output(hidden, random) + (user_weight + item_weight).squeeze(-1)

    def grid_scores(self, users: Tensor, items: Tensor, random: torch.Generator | None = None) -> Tensor:
        u, user_weight = users.split([self.config.dim, 1], -1)
        s, crossed, item_weight = items.split([self.config.dim, self.config.dim, 1], -1)
        # W (u ⊙ s) = (W ⊙ u) s, which is one matrix product for all of a group's pairs.
        layers = (u[:, :, None] * self.layer).flatten(1, 2)  # [groups, users × hidden, dim]
        hidden = (s @ layers.transpose(1, 2)).unflatten(2, (u.shape[1], -1))  # [groups, items, users, hidden]
        hidden = hidden + linear(crossed, self.layer, self.bias)[:, :, None]
        return (self._output(hidden, random) + item_weight).transpose(1, 2) + user_weight

    def _output(self, hidden: Tensor, random: torch.Generator | None) -> Tensor:
        hidden, rate = hidden.relu_(), self.config.dropout
        if random is not None and rate:
            kept = torch.rand(hidden.shape, generator=random, device=hidden.device) >= rate
            hidden = hidden * kept / (1 - rate)
        return hidden @ self.output


def item_features(data: Dataset, fact_power: float) -> sp.csr_array:
    """[items, nodes]: the value of x for the item itself and for each node that its triples tie it to."""
    scale = np.maximum(np.diff(data.item_facts.indptr), 1.0) ** -fact_power
    itself = sp.eye_array(data.n_items, data.n_nodes, k=data.catalogue.first_node)
    return (data.item_facts * scale[:, None]).maximum(itself).tocsr()


class NFMScorer(Scorer):
    """Passes every pair of a user and an item through the hidden layer."""

    def __init__(self, config: NFMConfig, data: Dataset, weights: Weights) -> None:
        super().__init__(config, data, weights)
        self.towers = TowerScorer(config, data, weights, fold_width=config.dim)
        self.network: NFM = self.towers.network
        sums, crossed, item_weights = self.towers.item_vectors.split([config.dim, config.dim, 1], 1)
        self.sums, self.item_weights = sums.contiguous(), item_weights.flatten()
        self.item_inputs = linear(crossed, self.network.layer, self.network.bias)  # [items, hidden]

    def scores(self, queries: Queries) -> np.ndarray:
        vectors, network = self.towers.query_vectors(queries), self.network
        scores = self.item_weights + vectors[:, -1:]
        # One user at a time, so that the hidden layer of the whole catalogue stays in the processor's cache.
        for row, vector in zip(scores, vectors, strict=True):
            hidden = torch.addmm(self.item_inputs, self.sums, (network.layer * vector[:-1]).T)
            row.addmv_(hidden.relu_(), network.output)
        return scores.cpu().numpy()

    def score_pairs(self, queries: Queries, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        vectors = self.towers.query_vectors(queries)
        pairs = torch.tensor(np.stack([rows, columns]), dtype=torch.int64, device=vectors.device)
        scores = [
            self.network.pair_scores(vectors[users], self.towers.item_vectors[items])
            for users, items in pairs.split(PAIRS_AT_ONCE, 1)
        ]
        return torch.cat(scores).cpu().numpy()
