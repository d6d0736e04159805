"""A bounded cache of the walks of users and items. A node is walked once, not once for each pair."""

import threading

import numpy as np

from dglkg.graph.randomness import derive_seed
from dglkg.paths.sample.walker import Walker
from dglkg.paths.sample.walks import Walks, store_walks

CACHE_BYTES = 256 * 2**20
# Consecutive nodes are walked under one seed, since each call to DGL has a fixed cost. Changing this
# number would change the paths, and so the scores of stored runs.
BLOCK = 32
ABSENT = -1


class WalkCache:
    """Keeps the walks of the nodes that were used most recently, in `limit` bytes. Threads may share it.

    A node's walks depend only on the seed, so eviction never changes a path.
    """

    def __init__(self, walker: Walker, n_nodes: int, walks: int, depth: int, seed: int, limit: int) -> None:
        self.walker, self.seed = walker, seed
        self.capacity = max(2, min(n_nodes, limit // Walks.bytes_per_row(walks, depth)))
        self.holds_every_node = self.capacity >= n_nodes
        self.table = Walks.empty(self.capacity, walks, depth)
        self.row_of_node = np.full(n_nodes, ABSENT, np.int32)
        self.node_of_row = np.full(self.capacity, ABSENT, np.int32)
        self.last_used = np.zeros(self.capacity, np.int64)
        self.clock = 0
        self.lock = threading.Lock()

    def load(self, nodes: np.ndarray) -> None:
        """Walk these nodes now. At most `capacity` of them may be distinct."""
        with self.lock:
            self._rows(nodes)

    def walks(self, nodes: np.ndarray) -> tuple[Walks, np.ndarray]:
        """A table that has the walks of these nodes, and each node's row in it."""
        with self.lock:
            rows = self._rows(nodes)
            if self.holds_every_node:
                return self.table, rows
            # Another thread could evict these rows while the caller reads them, so it gets a copy.
            used, rows = np.unique(rows, return_inverse=True)
            return Walks(*(array.take(used, axis=0) for array in self.table)), rows

    def _rows(self, nodes: np.ndarray) -> np.ndarray:
        """The row of each node, after walking those that are absent."""
        self.clock += 1
        rows = self.row_of_node[nodes]
        self.last_used[rows[rows != ABSENT]] = self.clock
        if len(missing := np.unique(nodes[rows == ABSENT])):
            free_rows = self._evict(len(missing))
            self._walk(missing, free_rows)
            self.node_of_row[free_rows], self.row_of_node[missing] = missing, free_rows
            self.last_used[free_rows] = self.clock
        return self.row_of_node[nodes].astype(np.int64)

    def _evict(self, count: int) -> np.ndarray:
        """Empty the `count` rows that were used least recently."""
        # Among unused rows the lowest go first, so that the memory in use stays in one piece.
        age_order = self.last_used * self.capacity + np.arange(self.capacity)
        rows = np.argpartition(age_order, count - 1)[:count]
        evicted = self.node_of_row[rows]
        self.row_of_node[evicted[evicted != ABSENT]] = ABSENT
        self.node_of_row[rows] = ABSENT
        return rows

    def _walk(self, nodes: np.ndarray, rows: np.ndarray) -> None:
        """Fill `rows` with the walks of these sorted nodes. Each block is walked up to its last such node."""
        _, walks, depth = self.table.steps.shape
        blocks, starts = np.unique(nodes // BLOCK, return_index=True)
        by_block = zip(blocks.tolist(), np.split(nodes, starts[1:]), np.split(rows, starts[1:]), strict=True)
        for block, block_nodes, block_rows in by_block:
            first = block * BLOCK
            walked = np.arange(first, block_nodes[-1] + 1).repeat(walks)
            traces = self.walker.walk(walked, depth, derive_seed(self.seed, block))
            store_walks(self.table, block_rows, traces, (block_nodes - first).astype(np.int64))
