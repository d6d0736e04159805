"""KGAT's forward pass over a rank's graph: from embeddings to the vectors whose inner products are scores."""

import math

import torch
from torch import Tensor

from dglkg.graph.devices import choose_kernel
from dglkg.graph.kernels import WeightedSum, row_offsets, shares_by_head
from dglkg.graph.neighbourhood import with_rows
from dglkg.models.kgat.attention import Attention
from dglkg.models.kgat.facts import Facts
from dglkg.models.kgat.lengths import concatenate_scaled
from dglkg.models.kgat.local_graph import LocalGraph
from dglkg.models.kgat.network import KGAT
from dglkg.models.kgat.popularity import log_popularity


class Propagation:
    """Every rank must make the same calls. `rows` always lists places of owned users and items."""

    def __init__(self, model: KGAT, graph: LocalGraph) -> None:
        self.model, self.graph, self.config = model, graph, model.config
        config, kernel = model.config, choose_kernel(model.config.kernel, graph.device)
        self.facts = Facts(graph, kernel) if config.fact_weight else None
        trust = config.new_item_popularity or 0.0
        self.log_popularity = log_popularity(graph, self.facts, trust) if config.popularity else None

        # The last layer is needed only for users and items. If it is the only one, so are the edges.
        deep = len(config.layers) > 1
        self.n_heads = graph.n_owned if deep else graph.n_scored
        self.n_edges = len(graph.heads) if deep else graph.n_scored_edges
        self.heads, self.tails = graph.heads[: self.n_edges], graph.tails[: self.n_edges]
        self.offsets = row_offsets(self.heads, self.n_heads)
        self.attention = Attention(graph, self.n_edges)
        self.neighbourhood = graph.neighbourhood(self.tails, self.heads, self.n_heads, kernel)

    def refresh(self) -> None:
        """Compute attention from the weights as they are now. It then stays fixed for an epoch."""
        self.logits = self.attention.logits(self.model)
        self.edge_weights = self.attention.softmax(self.logits)
        self.over_all_edges = self.neighbourhood.weighted(self.edge_weights)

    def __call__(self, rows: Tensor) -> Tensor:
        """The vectors that are served, as [rows, width]."""
        return self._forward(rows, self._layer_zero(None, None), self.over_all_edges)

    def without(self, keep: Tensor, rows: Tensor) -> Tensor:
        """The vectors if the graph had only those of its edges where `keep` is 1."""
        return self._forward(rows, self._layer_zero(None, keep), self._sum_over(keep[: self.n_edges]))

    def embeddings(self) -> Tensor:
        """Layer 0 as it is served, for all owned nodes."""
        return self._with_stand_ins(self._layer_zero(None, None), self.over_all_edges, None)

    def shown_attention(self) -> Tensor:
        """One weight for each edge of the graph, for reasons and for export. Each head's add up to 1.

        A user or item attends to its facts twice: in layer 0, and among all its edges in the later layers.
        It gets the mean of the two.
        """
        graph = self.graph
        attention = Attention(graph, len(graph.heads))
        logits = attention.logits(self.model)
        weights = attention.softmax(logits)
        if self.facts:
            weights = weights.index_add(0, self.facts.edges, self.facts.attention(self.model, logits))
            weights = shares_by_head(weights, graph.heads, row_offsets(graph.heads, graph.n_owned))
        return weights

    def choose_hidden(self, random: torch.Generator) -> Tensor | None:
        """Draw the nodes whose history a training step hides, as a mask over the whole graph's nodes."""
        graph = self.graph
        if not self.config.cold_share:
            return None
        hidden = torch.rand(graph.sizes.nodes, generator=random, device=graph.device) < self.config.cold_share
        if self.facts:
            return hidden & self.facts.has_facts
        return hidden & graph.catalogue.holds(torch.arange(len(hidden), device=graph.device))

    def training_pass(self, rows: Tensor, hidden: Tensor | None, random: torch.Generator) -> Tensor:
        """The vectors with dropout, and as if the `hidden` nodes had no interactions."""
        config, graph, neighbour_sum = self.config, self.graph, self.over_all_edges
        if config.layers and (config.edge_dropout or hidden is not None):
            keep = torch.empty_like(self.edge_weights).bernoulli_(1 - config.edge_dropout, generator=random)
            if hidden is not None:
                visible = ~hidden[graph.numbers]
                both_visible = visible.index_select(0, self.heads) & visible.index_select(0, self.tails)
                keep *= both_visible | graph.is_fact[: self.n_edges]
            neighbour_sum = self._sum_over(keep)
        return self._forward(rows, self._layer_zero(hidden, None), neighbour_sum, hidden, random)

    def _sum_over(self, keep: Tensor) -> WeightedSum:
        """The sum over the edges where `keep` is 1, with each head's attention adding up to 1 again."""
        return self.neighbourhood.weighted(shares_by_head(keep * self.edge_weights, self.heads, self.offsets))

    def _layer_zero(self, hidden: Tensor | None, keep: Tensor | None) -> Tensor:
        return (
            self.facts.layer_zero(self.model, self.logits, hidden, keep)
            if self.facts
            else self.model.entities
        )

    def _forward(
        self,
        rows: Tensor,
        vectors: Tensor,
        neighbour_sum: WeightedSum,
        hidden: Tensor | None = None,
        random: torch.Generator | None = None,
    ) -> Tensor:
        """Apply the layers to layer 0, which is `vectors`, as [owned, dim]. `random` turns dropout on."""
        config, layers, tails = self.config, self.model.layers, vectors
        vectors = self._with_stand_ins(vectors, neighbour_sum, hidden)
        if len(layers) == 1 and vectors is tails:  # Nothing but the one sum reads the other rows.
            tails, first = with_rows(vectors, rows)
        else:
            first = vectors.index_select(0, rows)
        outputs = [first]
        for layer in layers:
            is_last = layer is layers[-1]  # Only the output reads the last layer, so it needs only `rows`.
            around = neighbour_sum(tails.to(self.model.precision), rows if is_last else None)
            vectors = tails = layer((outputs[-1] if is_last else vectors).to(around.dtype), around)
            if random is not None and config.dropout:
                keep = torch.empty_like(vectors).bernoulli_(1 - config.dropout, generator=random)
                vectors = tails = vectors * keep.div_(1 - config.dropout)
            outputs.append(vectors if is_last else vectors.index_select(0, rows))
        return self._concatenate(rows, [output.float() for output in outputs])

    def _with_stand_ins(self, vectors: Tensor, neighbour_sum: WeightedSum, hidden: Tensor | None) -> Tensor:
        """Where `fact_weight` is 0, the sum over its neighbourhood stands in for a new item's embedding."""
        if self.facts or not (self.config.layers and self.config.cold_share):
            return vectors
        graph, owned = self.graph, self.graph.owned[: self.n_heads]
        is_new = graph.catalogue.holds(owned) & ~graph.has_history[owned] & (self.offsets.diff() > 0)
        if hidden is not None:
            is_new |= hidden[owned]
        first, rest = vectors[: self.n_heads], vectors[self.n_heads :]
        return torch.cat([torch.where(is_new[:, None], neighbour_sum(vectors, None), first), rest])

    def _concatenate(self, rows: Tensor, outputs: list[Tensor]) -> Tensor:
        """Put the layers side by side. A last column holds 1 for a user, and an item's popularity term."""
        config, depth = self.config, len(self.config.layers)
        whole = math.sqrt(1 + depth * config.layer_weight**2) if config.cosine else 1.0
        lengths = [1 / whole if config.cosine else None, *[config.layer_weight / whole] * depth]
        if self.log_popularity is not None:
            column = torch.where(
                rows < self.graph.n_users, 1, self.model.popularity_term(self.log_popularity[rows])
            )
            lengths, outputs = [*lengths, None], [*outputs, column[:, None]]
        return concatenate_scaled(lengths, outputs)
