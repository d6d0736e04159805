"""KGAT's weights, and the formulas that need no graph. Vectors are rows, so W e is written `e @ W`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, softplus

from dglkg.graph.randomness import derive_seed, generator
from dglkg.models.kgat.aggregators import BUILT_IN, check_aggregator, registered
from dglkg.models.kgat.settings import KGATConfig

SLOPE = 0.2  # of the leaky ReLU
# Scalar weights are stored divided by this, which makes Adam move them that many times as fast as the layers.
SCALAR_GAIN = 30.0
STARTING_DEGREE_POWER = -0.5  # Attention starts by preferring rare facts.


class Aggregator(nn.Module):
    """Combines a node's vector with the sum over its neighbourhood."""

    def __init__(self, kind: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.kind = kind
        self.w1 = nn.Parameter(torch.empty(2 * inputs if kind == "graphsage" else inputs, outputs))
        self.w2 = nn.Parameter(torch.empty(inputs, outputs)) if kind == "bi-interaction" else None

    def forward(self, own: Tensor, around: Tensor) -> Tensor:
        """Two tensors of [nodes, inputs] give one of [nodes, outputs]."""
        joined = torch.cat([own, around], 1) if self.kind == "graphsage" else own + around
        output = leaky_relu(joined @ self.w1.to(own.dtype), SLOPE, inplace=True)
        if self.w2 is None:
            return output
        return output + leaky_relu((own * around) @ self.w2.to(own.dtype), SLOPE, inplace=True)


class OwnAggregator(nn.Module):
    """A user's aggregator, which always computes in the type of its weights."""

    def __init__(self, name: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.layer = registered[check_aggregator(name)](inputs, outputs)

    def forward(self, own: Tensor, around: Tensor) -> Tensor:
        return self.layer(own.float(), around.float()).to(own.dtype)


@torch.no_grad()
def make_layers(config: KGATConfig) -> nn.ModuleList:
    """The propagation layers, with starting weights that follow from the seed and so agree on all ranks."""
    sizes = list(zip((config.dim, *config.layers), config.layers, strict=False))
    if config.aggregator not in BUILT_IN:
        with torch.random.fork_rng(devices=[]):  # torch's own layers draw from the global generator.
            torch.default_generator.manual_seed(derive_seed(config.seed, "layers"))
            return nn.ModuleList(OwnAggregator(config.aggregator, *size) for size in sizes)
    layers = nn.ModuleList(Aggregator(config.aggregator, *size) for size in sizes)
    random = generator(config.seed, "layers")
    for name, weight in layers.named_parameters():
        if config.start == "svd":  # An orthogonal layer keeps the angles that the SVD found.
            nn.init.orthogonal_(weight, 1.0 if name.endswith("w1") else 0.1, random)
        else:
            nn.init.xavier_uniform_(weight, generator=random)
    return layers


class KGAT(nn.Module):
    """Holds the embeddings of one rank's nodes, and the weights that all ranks share."""

    def __init__(self, config: KGATConfig, n_owned: int, n_relations: int) -> None:
        """`n_relations` counts each direction of a relation."""
        super().__init__()
        self.config = config
        self.precision = torch.float32  # of the layers; weights and outputs stay float32
        self.entities = nn.Parameter(torch.empty(n_owned, config.dim))
        self.relations = nn.Parameter(torch.empty(n_relations, config.relation_dim))
        self.projections = nn.Parameter(torch.empty(n_relations, config.dim, config.relation_dim))
        self.layers = make_layers(config)
        self.scalars = nn.ParameterDict()
        if config.fact_weight:
            self.scalars["relation_priors"] = torch.zeros(n_relations)
            self.scalars["degree_powers"] = torch.full((n_relations,), STARTING_DEGREE_POWER / SCALAR_GAIN)
        if config.popularity:
            self.scalars["popularity"] = torch.zeros(1)

    def fact_prior(self, relations: Tensor, log_degrees: Tensor) -> Tensor:
        """The learned part of each fact's attention logit: b_r + p_r ln(degree of its entity)."""
        priors, powers = (
            self.scalars[name].index_select(0, relations) for name in ("relation_priors", "degree_powers")
        )
        return SCALAR_GAIN * (priors + powers * log_degrees)

    def popularity_term(self, log_popularity: Tensor) -> Tensor:
        """What popularity adds to each item's score. The learned weight is on the scale of logits."""
        return SCALAR_GAIN * self.config.score_per_logit * self.scalars["popularity"] * log_popularity

    def energy(self, heads: Tensor, tails: Tensor, relations: Tensor, counts: Sequence[int]) -> Tensor:
        """TransR's ‖W_r e_h + e_r − W_r e_t‖², as [triples, alternatives].

        Args:
            heads: [triples, dim], with the triples grouped by relation.
            tails: [triples, alternatives, dim].
            relations: The relation of each group.
            counts: The number of triples in each group.
        """
        gaps = heads[:, None] - tails
        if not counts:  # This empty result still depends on the inputs, as autograd needs.
            return gaps.sum(2)
        groups = gaps.flatten(0, 1).split([count * tails.shape[1] for count in counts])
        shifts, projections = self.relations[relations].unbind(), self.projections[relations].unbind()
        moved = torch.cat([torch.addmm(*each) for each in zip(shifts, groups, projections, strict=True)])
        return moved.square().sum(1).view(tails.shape[:2])

    def graph_loss(self, heads: Tensor, tails: Tensor, relations: Tensor, counts: Sequence[int]) -> Tensor:
        """TransR's loss, summed over triples. Each has two tails: the true one, then the corrupted one."""
        true, corrupted = self.energy(heads, tails, relations, counts).unbind(1)
        repeats = torch.tensor(counts).to(heads.device, non_blocking=True)
        squares = heads.square().sum() + tails.square().sum()
        squares = squares + (self.relations[relations].square().sum(1) * repeats).sum()
        return softplus(true - corrupted).sum() + self.config.graph_l2 / 2 * squares
