"""A trained NFM. Every pair of a user and an item passes through the hidden layer."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from dglkg.data.dataset import Dataset
from dglkg.models.nfm import NFMConfig
from dglkg.models.nfm.network import NFM
from dglkg.registry import Weights
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer
from dglkg.scoring.towers import FoldIn

PAIRS_AT_ONCE = 2**13


class NFMScorer(Scorer):
    def __init__(self, config: NFMConfig, data: Dataset, weights: Weights) -> None:
        super().__init__(config, data, weights)
        self.network = network = NFM.trained(config, data, weights)
        self.users, self.items = network()
        sums, crossed, item_weights = self.items.split([config.dim, config.dim, 1], 1)
        self.sums, self.item_weights = sums.contiguous(), item_weights.flatten()
        self.item_inputs = linear(crossed, network.layer, network.bias)  # [items, hidden]
        self.fold_in = FoldIn(data, self.users, self.sums)

    def _query_vectors(self, queries: Queries) -> Tensor:
        device, stored = self.users.device, queries.is_stored
        vectors = self.users[torch.from_numpy(queries.users).to(device)]
        if not stored.all():
            vectors[torch.from_numpy(~stored).to(device)] = self.fold_in(queries.history[~stored])
        return vectors

    def scores(self, queries: Queries) -> np.ndarray:
        vectors, network = self._query_vectors(queries), self.network
        scores = self.item_weights + vectors[:, -1:]
        # One user at a time, so that the hidden layer of the whole catalogue stays in the processor's cache.
        for row, vector in zip(scores, vectors, strict=True):
            hidden = torch.addmm(self.item_inputs, self.sums, (network.layer * vector[:-1]).T)
            row.addmv_(hidden.relu_(), network.output)
        return scores.cpu().numpy()

    def score_pairs(self, queries: Queries, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        vectors = self._query_vectors(queries)
        pairs = torch.tensor(np.stack([rows, columns]), dtype=torch.int64, device=vectors.device)
        scores = [
            self.network.pair_scores(vectors[users], self.items[items])
            for users, items in pairs.split(PAIRS_AT_ONCE, 1)
        ]
        return torch.cat(scores).cpu().numpy()
