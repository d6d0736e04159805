"""Layer 0 of the tuned recipe: a user's or item's own row, plus the rows of its facts under attention.

    x_h = n_h / (n_h + 3) · e_h + fact_weight · Σ sqrt(α(h, r, t)) e_t

n_h counts the node's interactions, so one that has none is built from its facts alone. α is a softmax over
the node's facts. Its square roots have unit length, so a node with many facts is not averaged away.
A user's sum is also multiplied by (3 / (n_h + 3))².
"""

import torch
from torch import Tensor

from dglkg.graph.kernels import row_offsets, shares_by_head
from dglkg.models.kgat.attention import attention_kernel
from dglkg.models.kgat.local_graph import LocalGraph
from dglkg.models.kgat.network import KGAT

HALF_WEIGHT_HISTORY = 3  # With this many interactions, a node's own row counts half.


class Facts:
    """The facts of the users and items that a rank owns."""

    def __init__(self, graph: LocalGraph, kernel: str) -> None:
        self.graph = graph
        edges = graph.is_fact[: graph.n_scored_edges].nonzero().squeeze(1)
        degrees = graph.totals(graph.tails[edges])[graph.numbers]
        # An entity that only one user or item has would be a second own row for it, and is left out.
        is_shared = (degrees > 1) | (graph.numbers < graph.sizes.users + graph.sizes.items)
        self.edges = edges[is_shared[graph.tails[edges]]].int()
        self.heads, self.tails = graph.heads[self.edges], graph.tails[self.edges]
        self.relations = graph.relations[self.edges].int()
        self.log_degrees = degrees[self.tails].log().float()
        self.offsets = row_offsets(self.heads, graph.n_scored)
        self.softmax = attention_kernel(self.tails, self.heads, len(graph.numbers), graph.n_scored).softmax
        self.has_facts = graph.totals(self.heads) > 0  # for every node of the whole graph

        counts = graph.n_interactions[graph.owned]
        self.own_weights = counts / (counts + HALF_WEIGHT_HISTORY)
        self.own_weights[graph.n_scored :] = 1  # An entity's layer 0 is simply its row.
        # With an edge from each node to itself, all of layer 0 is one pass over the table.
        loops = torch.arange(graph.n_owned, dtype=torch.int32, device=graph.device)
        heads, order = torch.cat([loops, self.heads]).sort(stable=True)
        self.order = order.int()
        self.neighbourhood = graph.neighbourhood(
            torch.cat([loops, self.tails])[order], heads, len(loops), kernel
        )

    def attention(self, model: KGAT, edge_logits: Tensor) -> Tensor:
        """α for each fact, given KGAT's logit for each edge of the graph. Only the prior gets a gradient."""
        logits = edge_logits.index_select(0, self.edges)
        if model.config.attention:
            logits = logits + model.fact_prior(self.relations, self.log_degrees)
        return self.softmax(logits)

    def layer_zero(
        self, model: KGAT, edge_logits: Tensor, hidden: Tensor | None, keep: Tensor | None
    ) -> Tensor:
        """The vectors of all owned nodes, as [owned, dim].

        Args:
            hidden: For every node of the whole graph, whether to do without its own row.
            keep: For each edge of the graph, 0 to do without it and otherwise 1.
        """
        attention, own_weights = self.attention(model, edge_logits), self.own_weights
        if keep is not None:
            attention = shares_by_head(attention * keep[self.edges], self.heads, self.offsets)
        if hidden is not None:
            own_weights = own_weights.masked_fill(hidden[self.graph.owned], 0)
        # A user's history says far more than their friends or their town, so those fade as it grows.
        fading = torch.where(self.heads < self.graph.n_users, (1 - own_weights[self.heads]).square(), 1)
        roots = attention.clamp_min(1e-20).sqrt()  # The square root has no gradient at 0.
        weights = torch.cat([own_weights, model.config.fact_weight * fading * roots])
        return self.neighbourhood.weighted(weights.index_select(0, self.order))(model.entities, None)
