"""NFM's network.

Let s = Σ x v and q = Σ x² v² run over the item's features alone, and let u be the user's embedding. Then
z = u ⊙ s + ½(s² − q), so each item's part is computed once for all users.
"""

from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from dglkg.data.dataset import Dataset
from dglkg.graph.kernels import TorchKernel, WeightedSum
from dglkg.models.nfm import NFMConfig
from dglkg.scoring.lists import cells
from dglkg.scoring.towers import Towers, log_popularity
from dglkg.training.towers import trainer


class NFM(Towers):
    """A row of the table is the node's embedding v, and then its linear weight w.

    A user's vector is that row. An item's vector is s, then ½(s² − q), then its features' w · x.
    """

    # The entries of the items' features, sorted by item.
    columns: Tensor
    nodes: Tensor
    values: Tensor
    offsets: Tensor  # [items, 1]: what each item's popularity adds to its score

    def __init__(self, config: NFMConfig, data: Dataset) -> None:
        super().__init__(config, data)
        self.entities = nn.Parameter(torch.empty(data.n_nodes, config.dim + 1))
        self.layer = nn.Parameter(torch.empty(config.hidden, config.dim))
        self.bias = nn.Parameter(torch.empty(config.hidden))
        self.output = nn.Parameter(torch.empty(config.hidden))
        features = item_features(data, config.fact_power)
        for name, numbers in zip(("columns", "nodes"), cells(features), strict=True):
            self.register_buffer(name, torch.tensor(numbers, dtype=torch.int32), persistent=False)
        self.register_buffer("values", torch.tensor(features.data, dtype=torch.float32), persistent=False)
        self.register_buffer("offsets", config.popularity * log_popularity(data), persistent=False)

    @cached_property
    def feature_sums(self) -> tuple[WeightedSum, WeightedSum]:
        """Sums over each item's features, weighted by x and by x². They are made after a move to a GPU."""
        kernel = TorchKernel(self.nodes, self.columns, len(self.entities), self.catalogue.size)
        return kernel.weighted(self.values), kernel.weighted(self.values.square())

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


prepare, fit = partial(trainer.prepare, NFM), partial(trainer.fit, NFM)
