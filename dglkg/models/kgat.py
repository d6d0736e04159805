"""KGAT (Wang, He, Cao, Liu and Chua, KDD 2019). Vectors are rows, so W e is written `e @ W`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, softplus

from dglkg.config import KGATConfig
from dglkg.graph.kernels import WeightedSum
from dglkg.models.dropout import dropout
from dglkg.models.lengths import join

SLOPE = 0.2


class Aggregator(nn.Module):
    """Joins a node's vector with the sum over its neighbourhood."""

    def __init__(self, kind: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.kind = kind
        self.w1 = nn.Parameter(torch.empty(2 * inputs if kind == "graphsage" else inputs, outputs))
        self.w2 = nn.Parameter(torch.empty(inputs, outputs)) if kind == "bi-interaction" else None

    def forward(self, own: Tensor, around: Tensor) -> Tensor:
        joined = torch.cat([own, around], 1) if self.kind == "graphsage" else own + around
        output = leaky_relu(joined @ self.w1.to(own.dtype), SLOPE, inplace=True)
        if self.w2 is None:
            return output
        return output + leaky_relu((own * around) @ self.w2.to(own.dtype), SLOPE, inplace=True)


class KGAT(nn.Module):
    """Holds the embeddings of one part's owned nodes, and the weights that all parts share."""

    def __init__(self, config: KGATConfig, n_owned: int, n_relations: int) -> None:
        super().__init__()
        self.config = config
        self.precision = torch.float32  # of propagation; weights and outputs stay float32
        self.entities = nn.Parameter(torch.empty(n_owned, config.dim))
        self.relations = nn.Parameter(torch.empty(n_relations, config.relation_dim))
        self.projections = nn.Parameter(torch.empty(n_relations, config.dim, config.relation_dim))
        sizes = zip((config.dim, *config.layers), config.layers, strict=False)
        self.layers = nn.ModuleList(Aggregator(config.aggregator, *size) for size in sizes)

    def forward(
        self,
        rows: Tensor,
        neighbourhood: WeightedSum,
        cold: Tensor | None = None,
        random: torch.Generator | None = None,
    ) -> Tensor:
        """The vectors of the owned nodes `rows`, whose inner products are the scores.

        A node marked in `cold` has no interactions to learn an embedding from, so the sum over its
        neighbourhood stands in for one. `random` turns dropout on.
        """
        config, depth = self.config, len(self.layers)
        around = None
        vectors = self.entities.to(self.precision if depth else self.entities.dtype)
        if cold is not None and depth:
            around = neighbourhood(vectors, None)
            vectors = torch.where(cold[:, None], around, vectors)
        outputs = [vectors.index_select(0, rows)]
        for level, layer in enumerate(self.layers, 1):
            if around is None:
                # Nothing reads the last layer but the output, so it touches only the rows asked for.
                around = neighbourhood(vectors, rows if level == depth else None)
            elif level == depth:
                around = around.index_select(0, rows)
            vectors = dropout(
                layer(outputs[-1] if level == depth else vectors, around), config.dropout, random
            )
            outputs.append(vectors if level == depth else vectors.index_select(0, rows))
            around = None
        outputs = [output.to(self.entities.dtype) for output in outputs]
        if config.cosine:
            whole = math.sqrt(1 + depth * config.layer_weight**2)
            return join([1 / whole] + depth * [config.layer_weight / whole], outputs)
        return (
            torch.cat([outputs[0], join(depth * [config.layer_weight], outputs[1:])], 1)
            if depth
            else outputs[0]
        )

    def energy(self, heads: Tensor, tails: Tensor, relations: Tensor, runs: Sequence[int]) -> Tensor:
        """TransR's ‖W_r e_h + e_r − W_r e_t‖² for triples in runs of one relation each.

        `tails` is [triples, alternatives, dim], and the result [triples, alternatives].
        """
        gaps = (heads[:, None] - tails).flatten(0, 1).split([run * tails.shape[1] for run in runs])
        if not gaps:
            return (heads[:, None] - tails).sum(2)
        shifts, projections = self.relations[relations].unbind(), self.projections[relations].unbind()
        moved = torch.cat([torch.addmm(*each) for each in zip(shifts, gaps, projections, strict=True)])
        return moved.square().sum(1).view(tails.shape[:2])

    def graph_loss(self, heads: Tensor, tails: Tensor, relations: Tensor, runs: Sequence[int]) -> Tensor:
        """Summed over triples. Each has two tails: the true one, then the corrupted one."""
        true, corrupted = self.energy(heads, tails, relations, runs).unbind(1)
        counts = torch.tensor(runs).to(heads.device, non_blocking=True)
        size = heads.square().sum() + tails.square().sum()
        size = size + (self.relations[relations].square().sum(1) * counts).sum()
        return softplus(true - corrupted).sum() + self.config.graph_l2 / 2 * size
