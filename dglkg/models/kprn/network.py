"""The network, which scores a (user, item) pair by reading the paths between them.

For a path with the steps x₁ … xₙ, an LSTM gives the final state p, and the path scores s = W₂ᵀ ReLU(W₁ᵀ p).
A pair's paths are pooled as ln Σ exp(s / γ). Source: Wang, Wang, Xu, He, Cao and Chua, "Explainable
Reasoning over Knowledge Graphs for Recommendation", AAAI 2019. docs/kprn.md describes what we add.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import ITEM, LIKED_BY, LIKES
from dglkg.models.kprn.inputs import PathBatch, end_relation
from dglkg.models.kprn.lstm import fused_lstm, plain_lstm
from dglkg.models.kprn.settings import KPRNConfig
from dglkg.models.kprn.timing import AGES, GAPS, OCTAVES

# Scalar weights are stored divided by 5, which makes Adam move them five times as fast.
SCALAR_GAIN = 5.0


def _timing_features() -> Tensor:
    """[timings, features]: whether the age, and the gap in either direction, is past each octave."""
    ages, gaps = torch.cartesian_prod(torch.arange(AGES), torch.arange(GAPS) - OCTAVES).T
    return (torch.stack([ages, gaps, -gaps], 1)[:, :, None] > torch.arange(OCTAVES)).flatten(1).float()


TIMING_FEATURES = _timing_features()


class PairScores(NamedTuple):
    pairs: Tensor  # [pairs]: each pair's score, before any sigmoid
    shares: Tensor  # [paths]: each path's share of its pair's pooled score


class KPRN(nn.Module):
    """The weights' names are those of stored runs, so they must not change.

    Args:
        config: The sizes, and which terms the score has.
        data: Its node types and relations each get an embedding.
        n_rows: The node embeddings that this process holds.
    """

    def __init__(self, config: KPRNConfig, data: Dataset, n_rows: int) -> None:
        super().__init__()
        self.config = config
        self.precision = torch.float32  # of the LSTM's recurrent products
        self.guest_length = 1.0  # of a guest's embedding

        self.entities = nn.Parameter(torch.empty(n_rows, config.dim))
        self.types = nn.Parameter(torch.empty(len(data.type_names), config.type_dim))
        self.degree = nn.Parameter(torch.empty(1, config.type_dim))
        self.relations = nn.Parameter(torch.empty(end_relation(data) + 1, config.relation_dim))
        if config.ordered:  # What each of `TIMING_FEATURES` adds to an interaction's relation.
            self.timing = nn.Parameter(torch.empty(TIMING_FEATURES.shape[1], config.relation_dim))

        gates = 4 * config.hidden
        self.inputs = nn.Parameter(torch.empty(config.dim + config.type_dim + config.relation_dim, gates))
        self.recurrent = nn.Parameter(torch.empty(config.hidden, gates))
        self.bias = nn.Parameter(torch.zeros(gates))
        self.w1 = nn.Parameter(torch.empty(config.hidden, config.scorer_dim))
        self.w2 = nn.Parameter(torch.empty(config.scorer_dim, 1))

        # The scalar weights.
        self.no_path = nn.Parameter(torch.tensor(-0.4))  # the pooled score of a pair that has no path
        self.affinity = nn.Parameter(torch.tensor([0.4, 0.0, 0.1]))  # on the terms of `_affinity`
        self.log_scale = nn.Parameter(torch.tensor(-0.2))  # on the pooled score, when counts are added
        self.walk_counts = nn.Parameter(torch.tensor([0.3, 0.1]))  # on `PathBatch.counts`

    def forward(self, batch: PathBatch, embeddings: Tensor) -> PairScores:
        """Score a batch, given the [nodes, dim] embeddings of `batch.numbers`."""
        config, batch = self.config, batch.to(embeddings.device)
        if len(batch.guest_offsets):  # A guest is the weighted mean of their items.
            bags = batch.guest_items, embeddings, batch.guest_offsets
            sums = embedding_bag(*bags, mode="sum", per_sample_weights=batch.guest_weights)
            embeddings = torch.cat([embeddings, self.guest_length * normalize(sums)])
        trust = self._trust(batch)
        types = self.types.index_select(0, batch.types)
        if config.degrees:
            types = types + batch.interactions[:, None].log1p() * self.degree
        path_scores = self._path_scores(batch, torch.cat([trust[:, None] * embeddings, types], 1))

        scores, shares = self._pool(batch, path_scores)
        if config.walk_counts:
            scores = scores * (SCALAR_GAIN * self.log_scale).exp()
            scores = scores + batch.counts @ (SCALAR_GAIN * self.walk_counts)
        if config.affinity:
            scores = scores + _affinity(batch, embeddings, trust) @ (SCALAR_GAIN * self.affinity)
        return PairScores(scores, shares)

    def _trust(self, batch: PathBatch) -> Tensor:
        """[nodes]: the factor on each embedding.

        The embedding of a user or item with few interactions can only memorise them, so it is shrunk.
        """
        if not self.config.shrinkage:
            return torch.ones_like(batch.interactions)
        shrunk = batch.interactions / (batch.interactions + self.config.shrinkage)
        return torch.where(batch.types > ITEM, 1, shrunk)

    def _path_scores(self, batch: PathBatch, node_inputs: Tensor) -> Tensor:
        """[paths], from the [nodes, dim + type_dim] inputs.

        A step's gates are linear in its node and its relation, so each of those is projected only once.
        """
        config = self.config
        node_weights, relation_weights = self.inputs.split([node_inputs.shape[1], config.relation_dim])
        relations = self.relations if config.relations else 0 * self.relations
        if config.ordered:
            timings = TIMING_FEATURES.to(relations.device) @ self.timing
            relations = torch.cat(
                [relations, (timings[:, None] + relations[[LIKES, LIKED_BY]]).flatten(0, 1)]
            )
        node_gates, relation_gates = node_inputs @ node_weights, self.bias + relations @ relation_weights
        lstm = fused_lstm if node_gates.is_cpu else plain_lstm
        states = lstm(node_gates, relation_gates, self.recurrent, batch.tree.levels, self.precision)
        return ((states @ self.w1).relu() @ self.w2).squeeze(1).index_select(0, batch.tree.ends)

    def _pool(self, batch: PathBatch, path_scores: Tensor) -> PairScores:
        config, pairs = self.config, batch.pairs
        zeros = path_scores.new_zeros(len(batch.users))
        n_paths = zeros.index_add(0, pairs, torch.ones_like(path_scores))
        logits = path_scores
        if config.pooling == "weighted":
            logits = path_scores / config.gamma + (batch.log_weights if config.path_weights else 0)

        # A softmax over each pair's paths. Subtracting the largest logit keeps exp from overflowing.
        largest = zeros.scatter_reduce(0, pairs, logits.detach(), "amax", include_self=False)
        masses = (logits - largest[pairs]).exp()
        totals = zeros.index_add(0, pairs, masses)
        if config.pooling == "weighted":
            pooled = largest + (totals + (n_paths == 0)).log()
        else:
            pooled = zeros.index_add(0, pairs, path_scores) / n_paths.clamp_min(1)
        pooled = torch.where(n_paths > 0, pooled, SCALAR_GAIN * self.no_path)
        return PairScores(pooled, (masses / totals[pairs]).detach())


def _affinity(batch: PathBatch, embeddings: Tensor, trust: Tensor) -> Tensor:
    """[pairs, 3]: the two ends' cosine, the item's popularity, and that again for a little-known user."""
    users, items = (
        trust[ends, None] * normalize(embeddings.index_select(0, ends), eps=1e-6)
        for ends in (batch.users, batch.items)
    )
    popularity = batch.interactions[batch.items].log1p()
    return torch.stack([(users * items).sum(1), popularity, (1 - trust[batch.users]) * popularity], 1)
