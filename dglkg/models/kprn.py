"""KPRN (Wang, Wang, Xu, He, Cao and Chua, AAAI 2019)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from dglkg.config import KPRNConfig
from dglkg.data.dataset import ITEM
from dglkg.models.lstm import fused_lstm, plain_lstm
from dglkg.models.prefixes import Tree

# Adam moves a lone number by about its rate each step, too slowly for numbers that weigh whole scores.
BRISK = 5.0


class Nodes(NamedTuple):
    """What the model needs of the nodes `Tree.numbers`."""

    embeddings: Tensor
    types: Tensor
    interactions: Tensor  # how many each has in the graph that was walked


class KPRN(nn.Module):
    def __init__(self, config: KPRNConfig, n_owned: int, n_types: int, n_relations: int) -> None:
        super().__init__()
        self.config, self.end_relation = config, n_relations
        self.precision = torch.float32  # of the recurrent products
        gates = 4 * config.hidden
        self.entities = nn.Parameter(torch.empty(n_owned, config.dim))
        self.types = nn.Parameter(torch.empty(n_types, config.type_dim))
        self.degree = nn.Parameter(torch.empty(1, config.type_dim))
        self.relations = nn.Parameter(torch.empty(n_relations + 1, config.relation_dim))
        self.inputs = nn.Parameter(torch.empty(config.dim + config.type_dim + config.relation_dim, gates))
        self.recurrent = nn.Parameter(torch.empty(config.hidden, gates))
        self.bias = nn.Parameter(torch.zeros(gates))
        self.w1 = nn.Parameter(torch.empty(config.hidden, config.scorer_dim))
        self.w2 = nn.Parameter(torch.empty(config.scorer_dim, 1))
        self.no_path = nn.Parameter(torch.tensor(-0.4))
        self.affinity = nn.Parameter(torch.tensor([0.4, 0.0, 0.1]))
        self.log_scale = nn.Parameter(torch.tensor(-0.2))  # of the pooled paths beside the counts
        self.walk_counts = nn.Parameter(torch.tensor([0.3, 0.1]))

    def forward(self, tree: Tree, nodes: Nodes, walk_counts: Tensor) -> tuple[Tensor, Tensor]:
        """Each pair's score before the sigmoid, and each path's share of its pair's pooled score."""
        config, embeddings = self.config, nodes.embeddings
        counts = nodes.interactions[:, None].to(embeddings.dtype)
        # The embedding of a user or item with few interactions is mostly noise, and has seen its targets.
        trust = (
            torch.where(nodes.types[:, None] > ITEM, 1, counts / (counts + config.shrinkage))
            if config.shrinkage
            else torch.ones_like(counts)
        )
        inputs = [trust * embeddings, self.types.index_select(0, nodes.types)]
        if config.degrees:
            inputs[1] = inputs[1] + counts.log1p() * self.degree
        pooled, shares = self.pool(self.path_scores(tree, torch.cat(inputs, 1)), tree)
        if config.walk_counts:
            pooled = pooled * (BRISK * self.log_scale).exp() + walk_counts @ (BRISK * self.walk_counts)
        if config.affinity:
            users, items = (
                trust[end] * normalize(embeddings.index_select(0, end), eps=1e-6)
                for end in (tree.users, tree.items)
            )
            popularity, stranger = counts[tree.items, 0].log1p(), 1 - trust[tree.users, 0]
            evidence = torch.stack([(users * items).sum(1), popularity, stranger * popularity], 1)
            pooled = pooled + evidence @ (BRISK * self.affinity)
        return pooled, shares

    def path_scores(self, tree: Tree, inputs: Tensor) -> Tensor:
        """s = W₂ᵀ ReLU(W₁ᵀ p). A step's input is linear in its pieces, so each is projected once."""
        config = self.config
        of_node, of_relation = self.inputs.split([config.dim + config.type_dim, config.relation_dim])
        by_node = inputs @ of_node
        by_relation = self.bias + (self.relations * config.relations) @ of_relation
        lstm = fused_lstm if by_node.is_cpu and by_node.dtype == torch.float32 else plain_lstm
        states = lstm(by_node, by_relation, self.recurrent, tree.levels, self.precision)
        return ((states @ self.w1).relu() @ self.w2).squeeze(1).index_select(0, tree.ends)

    def pool(self, scores: Tensor, tree: Tree) -> tuple[Tensor, Tensor]:
        config, pairs = self.config, tree.pairs
        zeros = scores.new_zeros(len(tree.users))
        counts = zeros.index_add(0, pairs, torch.ones_like(scores))
        logits = scores
        if config.pooling == "weighted":
            logits = scores / config.gamma + (tree.log_weights if config.path_weights else 0)
        peaks = zeros.scatter_reduce(0, pairs, logits.detach(), "amax", include_self=False)
        masses = (logits - peaks[pairs]).exp()
        totals = zeros.index_add(0, pairs, masses)
        if config.pooling == "weighted":
            pooled = peaks + (totals + (counts == 0)).log()
        else:
            pooled = zeros.index_add(0, pairs, scores) / counts.clamp_min(1)
        return torch.where(counts > 0, pooled, BRISK * self.no_path), (masses / totals[pairs]).detach()
