"""The paths from a user to an item along which a model's attention is highest."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dglkg.config import MAX_HOPS
from dglkg.graph.edges import Edges
from dglkg.graph.paths import Paths
from dglkg.scoring.pieces import expanded

BEAM = 200_000  # About this many hops are tried from each depth, starting from the heaviest paths.


class _Frontier(NamedTuple):
    """Paths of one length. Each path is a column, because NumPy is slow along a short last axis."""

    nodes: np.ndarray  # [hops + 1, paths]
    relations: np.ndarray  # [hops, paths]
    log_weights: np.ndarray  # [paths]


class AttentionPaths:
    """A beam search from the user. A path's weight is the product of the attention on its hops."""

    def __init__(self, edges: Edges, attention: np.ndarray, n_nodes: int) -> None:
        self.edges, self.offsets = edges, edges.offsets(n_nodes)
        self.log_attention = _logarithm(attention)
        self.by_tail = np.argsort(edges.tails, kind="stable")

    def __call__(
        self,
        user: int,
        relations: np.ndarray,
        tails: np.ndarray,
        attention: np.ndarray,
        items: np.ndarray,
        wanted: int,
    ) -> list[Paths]:
        """Candidates for each item: the paths of 2 and 3 hops, and longer ones while it has too few.

        The next three arguments are the edges out of `user`, who may be the stand-in for a visitor.
        """
        nodes = np.stack([np.full_like(tails, user), tails]).astype(np.int32)
        first = _Frontier(nodes, relations[None].astype(np.int32), _logarithm(attention))
        liked = first.nodes[1]
        found: dict[int, list[Paths]] = {item: [] for item in items.tolist()}
        # The best way to a node may pass through an item that the user has, so those are searched apart.
        searches = [([item], item) for item in found if item in liked]
        for targets, avoided in [*searches, ([item for item in found if item not in liked], -1)]:
            for depth, frontier in enumerate(self._frontiers(first, avoided), 1):
                for item in targets:
                    found[item].append(self._finish(frontier, item))
                if depth > 1:
                    targets = [item for item in targets if sum(len(p.pairs) for p in found[item]) < wanted]
                if not targets:
                    break
        return [_joined(found[item]) for item in items.tolist()]

    def _frontiers(self, first: _Frontier, avoided: int) -> Iterator[_Frontier]:
        """For each depth, paths from the user that repeat no node."""
        kept = (first.nodes[1] != avoided) & (first.nodes[1] != first.nodes[0])
        nodes, relations, weights = first.nodes[:, kept], first.relations[:, kept], first.log_weights[kept]
        yield _Frontier(nodes, relations, weights)
        for _ in range(MAX_HOPS - 2):
            ends, order = nodes[-1], np.argsort(-weights, kind="stable")
            order = order[np.sort(np.unique(ends[order], return_index=True)[1])]  # the best way to each node
            starts, stops = self.offsets[ends[order]], self.offsets[ends[order] + 1]
            counts = stops - starts
            within = np.cumsum(counts) - counts < BEAM
            rows, onward = expanded(starts[within], stops[within])
            rows, ends = order[rows], self.edges.tails[onward]
            simple = (ends != avoided) & (nodes.take(rows, 1) != ends).all(0)
            rows, onward = rows[simple], onward[simple]
            nodes = np.vstack([nodes.take(rows, 1), ends[simple]])
            relations = np.vstack([relations.take(rows, 1), self.edges.relations[onward]])
            weights = weights[rows] + self.log_attention[onward]
            yield _Frontier(nodes, relations, weights)

    def _finish(self, frontier: _Frontier, item: int) -> Paths:
        """Extend to the item each path that is one hop from it."""
        # Every edge has its inverse, so a node has as many edges in as out.
        into = self.by_tail[self.offsets[item] : self.offsets[item + 1]]
        sources, first, counts = np.unique(self.edges.heads[into], return_index=True, return_counts=True)
        places = np.zeros(len(self.offsets), np.int32)  # among the sources, from 1
        places[sources] = np.arange(1, len(sources) + 1)
        rows = np.flatnonzero(places[frontier.nodes[-1]])
        rows = rows[(frontier.nodes.take(rows, 1) != item).all(0)]
        source = places[frontier.nodes[-1, rows]] - 1
        which, last = expanded(first[source], (first + counts)[source])
        rows, last, depth = rows[which], into[last], len(frontier.relations)
        nodes, relations = (np.full((MAX_HOPS + more, len(rows)), -1, np.int32) for more in (1, 0))
        nodes[: depth + 1], nodes[depth + 1] = frontier.nodes.take(rows, 1), item
        relations[:depth], relations[depth] = frontier.relations.take(rows, 1), self.edges.relations[last]
        weights = frontier.log_weights[rows] + self.log_attention[last]
        return Paths(np.zeros(len(rows), np.int64), nodes.T, relations.T, weights)


def _logarithm(attention: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(attention, 1e-30), dtype=np.float32)


def _joined(parts: list[Paths]) -> Paths:
    """Concatenate, keeping the memory layout of `_Frontier`, which makes choosing among them fast."""
    return Paths(*(np.hstack([each.T for each in field]).T for field in zip(*parts, strict=True)))
