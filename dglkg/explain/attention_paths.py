"""The paths from a user to an item along which KGAT's attention is highest."""

from collections.abc import Iterator

import numpy as np

from dglkg.config import MAX_HOPS
from dglkg.graph.hetero import Edges
from dglkg.graph.paths import Paths

BEAM = 200_000  # steps tried from one depth, the heaviest paths first


class AttentionPaths:
    """A beam search from the user. A path's weight is the product of the attention on its hops."""

    def __init__(self, edges: Edges, attention: np.ndarray, n_nodes: int) -> None:
        self.edges, self.offsets = edges, edges.offsets(n_nodes)
        self.log_attention = np.log(np.maximum(attention, 1e-30))
        self.by_tail = np.argsort(edges.tails, kind="stable")

    def __call__(self, user: int, items: np.ndarray, wanted: int) -> list[Paths]:
        """Candidates for each item: the paths of 2 and 3 hops, and longer ones while it has too few."""
        liked = self.edges.tails[self.offsets[user] : self.offsets[user + 1]]
        found: dict[int, list[Paths]] = {item: [] for item in items.tolist()}
        # The best way to a node may pass through an item that the user has, so those are searched apart.
        searches = [([item], item) for item in found if item in liked]
        for targets, avoided in [*searches, ([item for item in found if item not in liked], -1)]:
            for depth, (steps, weights) in enumerate(self._frontiers(user, avoided), 1):
                ends = self.edges.tails[steps[:, -1]]
                for item in targets:
                    found[item].append(self._finish(user, steps, ends, weights, item))
                if depth > 1:
                    targets = [item for item in targets if sum(len(p.pairs) for p in found[item]) < wanted]
                if not targets:
                    break
        return [Paths(*map(np.concatenate, zip(*found[item], strict=True))) for item in items.tolist()]

    def _frontiers(self, user: int, avoided: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each depth, the edges of paths from the user that repeat no node, and their log weights."""
        tails = self.edges.tails
        steps, weights, ends = np.empty((1, 0), np.int64), np.zeros(1, np.float32), np.array([user])
        for _ in range(MAX_HOPS - 1):
            order = np.argsort(-weights, kind="stable")
            order = order[np.sort(np.unique(ends[order], return_index=True)[1])]  # the best way to each node
            counts = self.offsets[ends[order] + 1] - self.offsets[ends[order]]
            within = np.cumsum(counts) - counts < BEAM
            rows, onward = self._edges_of(ends[order[within]])
            rows, ends = order[rows], tails[onward]
            simple = (ends != user) & (ends != avoided) & (tails[steps][rows] != ends[:, None]).all(1)
            rows, onward, ends = rows[simple], onward[simple], ends[simple]
            steps, weights = (
                np.column_stack([steps[rows], onward]),
                weights[rows] + self.log_attention[onward],
            )
            yield steps, weights

    def _edges_of(self, heads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _runs(self.offsets[heads], self.offsets[heads + 1])

    def _finish(
        self, user: int, steps: np.ndarray, ends: np.ndarray, weights: np.ndarray, item: int
    ) -> Paths:
        """Extend to the item each path that is one hop from it."""
        tails, into = self.edges.tails, self._into(item)
        sources = self.edges.heads[into]
        near = np.zeros(len(self.offsets), bool)
        near[sources] = True
        rows = np.flatnonzero(near[ends])
        rows = rows[(tails[steps[rows]] != item).all(1)]
        which, last = _runs(
            np.searchsorted(sources, ends[rows]), np.searchsorted(sources, ends[rows], "right")
        )
        rows, last = rows[which], into[last]
        path = np.column_stack([steps[rows], last])
        nodes, relations = np.full((len(rows), MAX_HOPS + 1), -1), np.full((len(rows), MAX_HOPS), -1)
        nodes[:, 0], nodes[:, 1 : path.shape[1] + 1] = user, tails[path]
        relations[:, : path.shape[1]] = self.edges.relations[path]
        return Paths(
            np.zeros(len(rows), np.int64), nodes, relations, weights[rows] + self.log_attention[last]
        )

    def _into(self, item: int) -> np.ndarray:
        """The edges whose tail is `item`, in order."""
        # Every edge has its inverse, so a node has as many edges in as out.
        return self.by_tail[self.offsets[item] : self.offsets[item + 1]]


def _runs(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every number in each range, with the range that it belongs to."""
    counts = stops - starts
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) + (stops - np.cumsum(counts))[rows]
