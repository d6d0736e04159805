"""KGAT's attention: π(h, r, t) = softmax over the triples of h of (W_r e_t)ᵀ tanh(W_r e_h + e_r)."""

from typing import Any

import torch
from torch import Tensor

from dglkg.graph.backend import dgl
from dglkg.graph.part import Part

EDGES_AT_ONCE = 2**18


class Attention:
    """The logit equals e_t · W_rᵀ tanh(W_r e_h + e_r), so each distinct (head, relation) is projected once,
    into a query, and an edge costs one inner product."""

    def __init__(self, part: Part, device: torch.device) -> None:
        self.graph, self.device = part.graph.to(device), device
        relations, order = part.relations.sort(stable=True)
        self.order = order.to(device, torch.int32)
        present, counts = relations.unique_consecutive(return_counts=True)
        tails, heads = part.tails, part.heads
        self.pieces: list[tuple[int, Tensor, Any]] = []
        for relation, edges in zip(present.tolist(), order.split(counts.tolist()), strict=True):
            for piece in edges.split(EDGES_AT_ONCE):
                asking, query = heads[piece].unique_consecutive(return_inverse=True)
                block = dgl.create_block((tails[piece], query.int()), len(part.numbers), len(asking))
                self.pieces.append((relation, asking.to(device), block.to(device)))

    @torch.no_grad()
    def __call__(self, entities: Tensor, relations: Tensor, projections: Tensor) -> Tensor:
        """One weight for each of the part's edges. `entities` has the owned nodes' rows, then the halo's."""
        if not self.pieces:
            return entities.new_zeros(0)
        home = entities.device
        entities, relations, projections = (
            weight.detach().to(self.device) for weight in (entities, relations, projections)
        )
        found = []
        for relation, asking, block in self.pieces:
            projection = projections[relation]
            keys = torch.addmm(relations[relation], entities.index_select(0, asking), projection).tanh_()
            with block.local_scope():
                block.srcdata["e"], block.dstdata["query"] = entities, keys @ projection.T
                block.apply_edges(dgl.function.u_dot_v("e", "query", "logit"))
                found.append(block.edata["logit"])
        logits = entities.new_empty(len(self.order), 1)
        logits[self.order] = torch.cat(found)
        return dgl.ops.edge_softmax(self.graph, logits).squeeze(1).to(home)


def uniform_attention(part: Part) -> Tensor:
    heads = part.heads
    return 1 / heads.bincount()[heads]
