"""KGAT's attention logits: (W_r e_t)ᵀ tanh(W_r e_h + e_r) for the edge (h, r, t)."""

from typing import NamedTuple

import torch
from torch import Tensor

from dglkg.graph.devices import dgl_device
from dglkg.graph.kernels import KERNELS, Kernel
from dglkg.models.kgat.local_graph import LocalGraph
from dglkg.models.kgat.network import KGAT

EDGES_AT_ONCE = 2**18


def attention_kernel(tails: Tensor, heads: Tensor, n_tails: int, n_heads: int) -> Kernel:
    """DGL's kernel wherever the installed DGL can run on the edges' device, and otherwise torch's."""
    name = "dgl" if dgl_device(heads.device).type == heads.device.type else "torch"
    return KERNELS[name](tails, heads, n_tails, n_heads)


class _Piece(NamedTuple):
    """Some edges that share a relation."""

    relation: int
    heads: Tensor  # their distinct heads
    kernel: Kernel  # whose heads are places in `heads`


class Attention:
    """Attention on the first `n_edges` edges of a rank's graph, which must be all the edges of their heads.

    The logit equals e_t · W_rᵀ tanh(W_r e_h + e_r). So each distinct pair of head and relation is projected
    once, into a query, and an edge costs only one inner product.
    """

    def __init__(self, graph: LocalGraph, n_edges: int) -> None:
        tails, heads, n_places = graph.tails[:n_edges], graph.heads[:n_edges], len(graph.numbers)
        self.graph, self.fetch_halo = graph, graph.exchange.halo(graph.numbers[graph.n_owned :])
        self.softmax = attention_kernel(tails, heads, n_places, graph.n_owned).softmax
        relations, order = graph.relations[:n_edges].sort(stable=True)
        self.order = order.int()
        present, counts = relations.unique_consecutive(return_counts=True)
        self.pieces = []
        for relation, edges in zip(present.tolist(), order.split(counts.tolist()), strict=True):
            for piece in edges.split(EDGES_AT_ONCE):
                distinct, places = heads[piece].unique_consecutive(return_inverse=True)
                kernel = attention_kernel(tails[piece], places.int(), n_places, len(distinct))
                self.pieces.append(_Piece(relation, distinct, kernel))

    @torch.no_grad()
    def logits(self, model: KGAT) -> Tensor:
        """One logit for each edge. They are all 0 if attention is switched off."""
        config, graph = model.config, self.graph
        logits = model.entities.new_zeros(len(self.order))
        if not config.attention or not (config.layers or config.fact_weight):
            return logits
        entities = model.entities.detach()
        if config.fact_weight:
            # The own row of a user or item with no history is not served, so it must not steer attention.
            unused = ~graph.has_history[graph.owned]
            unused[graph.n_scored :] = False
            entities = entities.masked_fill(unused[:, None], 0)
        if self.fetch_halo:
            entities = torch.cat([entities, self.fetch_halo(entities)])
        found = []
        for relation, heads, kernel in self.pieces:
            projection = model.projections[relation].detach()  # [dim, relation_dim]
            keys = torch.addmm(model.relations[relation], entities.index_select(0, heads), projection).tanh_()
            found.append(kernel.dots(entities, keys @ projection.T))
        if found:
            logits[self.order] = torch.cat(found)
        return logits
