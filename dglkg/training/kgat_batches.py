"""KGAT's batches. Every rank draws the same global batch and keeps the edges that it owns.

An epoch is planned before its first step, on the training device, so that no step waits for a size.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from dglkg.distributed.exchange import Exchange, Route
from dglkg.graph.kernels import row_offsets
from dglkg.graph.part import Part, Sizes
from dglkg.graph.unseen import draw_unseen

EDGES_AT_ONCE = 2**18


class PairwiseBatch(NamedTuple):
    route: Route  # fetches the users, their liked items, then their unseen items
    size: int  # over all ranks


class SoftmaxBatch(NamedTuple):
    route: Route  # fetches the distinct users, then the distinct items
    size: int
    offsets: Tensor  # where each user's run of `liked` begins
    liked: Tensor  # places among the items
    panels: list[tuple[Tensor, Tensor]]  # some users, and the items that are their negatives


class TripleBatch(NamedTuple):
    route: Route  # fetches head, tail and corrupted tail for each triple
    size: int
    relations: Tensor
    runs: list[int]


class Batches:
    def __init__(self, part: Part, sizes: Sizes, exchange: Exchange, rivals: Tensor) -> None:
        """`rivals` are the items that the softmax loss may use as negatives."""
        self.sizes, self.exchange, self.rivals = sizes, exchange, rivals
        self.device = device = exchange.group.device
        self.owned = exchange.owned
        self.heads, self.relations = part.heads.to(device), part.relations.to(device)
        self.tails = part.numbers.int().index_select(0, part.tails).to(device)
        self.groups = part.groups().to(device)
        self.offsets = row_offsets(self.heads, part.n_owned).long()
        self.first_edge = part.graph.ndata["first_edge"][: part.n_owned].to(device)

    def _locate(self, edges: Tensor) -> tuple[Tensor, Tensor]:
        """Which of these global edges are ours, and their local indices."""
        if len(self.heads) in (0, self.sizes.edges):
            mine = torch.arange(len(edges) if len(self.heads) else 0, device=self.device)
            return mine, edges[mine]
        heads = (torch.searchsorted(self.first_edge, edges, right=True) - 1).clamp_min(0)
        local = self.offsets[heads] + edges - self.first_edge[heads]
        mine = ((local >= self.offsets[heads]) & (local < self.offsets[heads + 1])).nonzero().squeeze(1)
        return mine, local[mine]

    def _corrupted(
        self, edges: Tensor, size: int, allowed: range, random: torch.Generator
    ) -> Iterator[tuple[Tensor, Tensor, int]]:
        """For each batch: our edges, their (head, tail, false tail) numbers, and the batch's global size."""
        for block in edges.split(size * max(1, EDGES_AT_ONCE // size)):
            uniform = torch.rand(len(block), generator=random, dtype=torch.float64, device=self.device)
            mine, local = self._locate(block)
            group = torch.searchsorted(self.groups, local, right=True)
            false, exists = draw_unseen(
                self.tails, self.groups[group - 1], self.groups[group], allowed, uniform[mine]
            )
            numbers = torch.stack([self.owned[self.heads[local]], self.tails[local].long(), false], 1)[exists]
            starts = range(0, len(block), size)
            counts = (mine[exists] // size).bincount(minlength=len(starts)).tolist()
            for start, ours, rows in zip(
                starts, local[exists].split(counts), numbers.split(counts), strict=True
            ):
                yield ours, rows, min(size, len(block) - start)

    def pairwise(self, size: int, random: torch.Generator) -> list[PairwiseBatch]:
        users, items = self.sizes.users, self.sizes.items
        edges = torch.randperm(self.sizes.interactions, generator=random, device=self.device)
        return [
            PairwiseBatch(self.exchange.route(numbers.T.flatten()), count)
            for _, numbers, count in self._corrupted(edges, size, range(users, users + items), random)
        ]

    def softmax(self, size: int, negatives: int, pool: int, random: torch.Generator) -> list[SoftmaxBatch]:
        """A step's pool of items is dealt into panels of about `negatives`, and each user meets one panel.

        That costs no more than one panel for all, and each item's gradient is far less noisy.
        """
        sizes, batches = self.sizes, []
        pool = min(max(pool, negatives), len(self.rivals))
        n_panels = max(1, pool // negatives)
        for edges in torch.randperm(sizes.interactions, generator=random, device=self.device).split(size):
            drawn = self.rivals[torch.randperm(len(self.rivals), generator=random, device=self.device)[:pool]]
            local = self._locate(edges)[1].sort().values
            users, which = self.heads[local].unique_consecutive(return_inverse=True)
            users = self.owned[users]
            items, places = torch.cat([self.tails[local], drawn]).unique(return_inverse=True)
            liked, rivals = places.split([len(local), pool])
            seats, members = (users % n_panels).sort(stable=True)
            members = members.split(seats.bincount(minlength=n_panels).tolist())
            panels = list(zip(members, rivals.tensor_split(n_panels), strict=True))
            route = self.exchange.route(torch.cat([users, items]))
            batches.append(
                SoftmaxBatch(route, len(edges), row_offsets(which, len(users)), liked.int(), panels)
            )
        return batches

    def triples(self, size: int, count: int, random: torch.Generator) -> Iterator[TripleBatch]:
        """`count` batches of random triples, or of every triple once where that is no more."""
        if count * size < self.sizes.edges:
            edges = torch.randint(self.sizes.edges, (count * size,), generator=random, device=self.device)
        else:
            edges = torch.randperm(self.sizes.edges, generator=random, device=self.device)
        planned = []
        for local, numbers, whole in self._corrupted(edges, size, range(self.sizes.nodes), random):
            relations, order = self.relations[local].long().sort(stable=True)
            present, runs = relations.unique_consecutive(return_counts=True)
            planned.append(
                TripleBatch(self.exchange.route(numbers[order].flatten()), whole, present, runs.tolist())
            )
            if len(planned) * size >= EDGES_AT_ONCE:  # all of them at once would outweigh the graph
                yield from planned
                planned = []
        yield from planned
