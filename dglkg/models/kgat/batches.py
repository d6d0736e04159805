"""KGAT's batches. Every rank draws the same global batch, and keeps the edges whose heads it owns.

An epoch is planned before its first step, on the training device, so that no step waits for a size.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from dglkg.distributed.exchange import Route
from dglkg.graph.kernels import Rows, row_offsets
from dglkg.graph.randomness import draw_unseen
from dglkg.models.kgat.local_graph import LocalGraph
from dglkg.models.kgat.losses import Panels

EDGES_AT_ONCE = 2**18
# The CPU backend caches a bfloat16 kernel for each shape, so many different shapes would waste memory.
SEAT_MULTIPLE = 16


class PairwiseBatch(NamedTuple):
    route: Route  # fetches the users, then their liked items, then a negative for each
    size: int  # the number of interactions on all ranks together
    weights: Tensor


class SoftmaxBatch(NamedTuple):
    users: Tensor  # the places of its distinct users, who all belong to this rank
    route: Route  # fetches its distinct items
    size: int
    liked: Rows  # [users, items]: the interactions' weights
    panels: Panels


class TripleBatch(NamedTuple):
    route: Route  # fetches the head, the tail and a corrupted tail for each triple in turn
    size: int
    relations: Tensor  # The triples are grouped by relation. This lists the groups' relations.
    counts: list[int]  # the number of triples in each group


class Batches:
    def __init__(self, graph: LocalGraph, negatives: Tensor) -> None:
        """`negatives` are the node numbers of the items that the softmax loss may use as negatives."""
        self.graph, self.negatives = graph, negatives
        self.sizes, self.device, self.route = graph.sizes, graph.device, graph.exchange.route
        self.tail_numbers = graph.numbers.int().index_select(0, graph.tails)
        self.offsets = row_offsets(graph.heads, graph.n_owned).long()

    def pairwise(self, size: int, random: torch.Generator) -> list[PairwiseBatch]:
        """An epoch of interactions, each with an item that its user does not have."""
        graph, batches = self.graph, []
        uniform = self._uniform(self.sizes.interactions, random)[graph.interaction_rows]
        nodes, usable = self._corrupt(graph.interaction_edges.long(), graph.catalogue.node_range, uniform)
        for ours, count in self._shuffled_interactions(size, random):
            ours = ours[usable[ours]]
            batches.append(
                PairwiseBatch(self.route(nodes[ours].T.flatten()), count, graph.interaction_weights[ours])
            )
        return batches

    def softmax(self, size: int, negatives: int, pool: int, random: torch.Generator) -> list[SoftmaxBatch]:
        """An epoch of interactions. Each step divides a random pool into panels of about `negatives` items.

        A user meets only one panel. That costs no more than a single panel for everyone, and gives every item
        of the pool a gradient.
        """
        graph, batches = self.graph, []
        pool = min(max(pool, negatives), len(self.negatives))
        n_panels = max(1, pool // negatives)
        for ours, count in self._shuffled_interactions(size, random):
            order = torch.randperm(len(self.negatives), generator=random, device=self.device)
            drawn = self.negatives[order[: pool - pool % n_panels]]
            edges = graph.interaction_edges[ours]
            places, user_of = graph.heads[edges].unique_consecutive(return_inverse=True)
            users = graph.owned[places]
            items, columns = graph.exchange.distinct(torch.cat([self.tail_numbers[edges], drawn]))
            liked = Rows(
                row_offsets(user_of, len(users)), columns[: len(edges)].int(), graph.interaction_weights[ours]
            )
            panels = _panels(users % n_panels, columns[len(edges) :].view(n_panels, -1))
            batches.append(SoftmaxBatch(places.long(), self.route(items), count, liked, panels))
        return batches

    def triples(self, size: int, count: int, random: torch.Generator) -> Iterator[TripleBatch]:
        """`count` batches of random edges, or of every edge once if the graph has no more than that."""
        if count * size < self.sizes.edges:
            drawn = torch.randint(self.sizes.edges, (count * size,), generator=random, device=self.device)
        else:
            drawn = torch.randperm(self.sizes.edges, generator=random, device=self.device)
        # Planning all the batches at once could take more memory than the graph.
        for block in drawn.split(size * max(1, EDGES_AT_ONCE // size)):
            yield from list(self._plan_triples(block, size, random))

    def _plan_triples(self, drawn: Tensor, size: int, random: torch.Generator) -> Iterator[TripleBatch]:
        positions, edges = self._own_edges(drawn)
        nodes, usable = self._corrupt(
            edges, range(self.sizes.nodes), self._uniform(len(drawn), random)[positions]
        )
        starts = range(0, len(drawn), size)
        counts = (positions[usable] // size).bincount(minlength=len(starts)).tolist()
        for start, ours, triples in zip(
            starts, edges[usable].split(counts), nodes[usable].split(counts), strict=True
        ):
            relations, order = self.graph.relations[ours].long().sort(stable=True)
            present, group_sizes = relations.unique_consecutive(return_counts=True)
            route = self.route(triples[order].flatten())
            yield TripleBatch(route, min(size, len(drawn) - start), present, group_sizes.tolist())

    def _uniform(self, count: int, random: torch.Generator) -> Tensor:
        return torch.rand(count, generator=random, dtype=torch.float64, device=self.device)

    def _shuffled_interactions(self, size: int, random: torch.Generator) -> Iterator[tuple[Tensor, int]]:
        """For each batch: which of this rank's interactions it holds, in order, and its size on all ranks."""
        total = self.sizes.interactions
        shuffled = torch.randperm(
            total, generator=random, dtype=torch.int32 if total < 2**31 else torch.int64, device=self.device
        )
        steps, order = (shuffled[self.graph.interaction_rows] // size).sort(stable=True)
        counts = steps.bincount(minlength=math.ceil(total / size)).tolist()
        return ((ours, min(size, total - step * size)) for step, ours in enumerate(order.split(counts)))

    def _own_edges(self, drawn: Tensor) -> tuple[Tensor, Tensor]:
        """Which of these edges of the whole graph this rank holds, and their indices among its edges."""
        first_edges = self.graph.first_edges
        if not len(first_edges):
            return drawn[:0], drawn[:0]
        heads = (torch.searchsorted(first_edges, drawn, right=True) - 1).clamp_min(0)
        edges = self.offsets[heads] + drawn - first_edges[heads]
        positions = ((edges >= self.offsets[heads]) & (edges < self.offsets[heads + 1])).nonzero().squeeze(1)
        return positions, edges[positions]

    def _corrupt(self, edges: Tensor, allowed: range, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """For each edge, draw another tail from `allowed` that makes no known triple.

        Returns the node numbers of the head, the tail and the other tail, as [edges, 3], and a mask of the
        edges for which there is such a tail.
        """
        graph, starts = self.graph, self.graph.run_starts
        run = torch.searchsorted(starts, edges, right=True)
        others, exists = draw_unseen(self.tail_numbers, starts[run - 1], starts[run], allowed, uniform)
        return torch.stack(
            [graph.owned[graph.heads[edges]], self.tail_numbers[edges].long(), others], 1
        ), exists


def _panels(panel_of_user: Tensor, items: Tensor) -> Panels:
    """Seat the users at the panels of `items`, which is [panels, negatives].

    The panels are put in order of size, so that those which are computed together need little padding.
    """
    panels, users = panel_of_user.sort(stable=True)
    starts = row_offsets(panels, len(items))
    sizes, order = starts.diff().sort(stable=True)
    widths = [SEAT_MULTIPLE * math.ceil(size / SEAT_MULTIPLE) for size in sizes.tolist()]
    seats = users.new_full((len(items), widths[-1]), -1)
    seats[panels, torch.arange(len(users), device=users.device) - starts[panels]] = users
    return Panels(seats[order], items[order], widths)
