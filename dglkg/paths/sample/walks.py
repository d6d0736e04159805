"""Draw random walks with DGL, index them by where they end, and keep them. A node is walked only once.

A *half* is the first hops of a walk. It becomes one half of a path when it is joined to a half from the
other end. Halves that visit a node twice are dropped, and equal halves are kept once, with their count.
"""

import ctypes
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from numba.extending import register_jitable

from dglkg.compiled import compiled
from dglkg.errors import DglkgError
from dglkg.graph.backend import dgl, one_thread
from dglkg.graph.randomness import derive_seed
from dglkg.paths.sample.walk_graph import Adjacency, Visit

STEP = np.dtype([("node", np.int32), ("relation", np.int32)])  # the node reached, and the relation followed
HALF = np.dtype(
    [
        ("end", np.int32),  # the node on which it ends
        ("walk", np.int16),  # the first walk that begins with it
        ("draws", np.int16),  # how many walks begin with it
    ]
)
DEAD_END = -1  # the node that DGL gives to the steps of a walk that had nowhere to go
DROPPED = -1  # in place of a walk's leader
ABSENT = -1  # in the cache's index
CACHE_BYTES = 256 * 2**20
# Consecutive nodes are walked under one seed, since each call to DGL has a fixed cost. Changing this
# number would change the paths, and so the scores of stored runs.
BLOCK = 32
# The C++ name of DGL's generator for the calling thread, which PyPI's and conda-forge's builds export.
THREAD_GENERATOR = "_ZZN4dmlc16ThreadLocalStoreIN3dgl12RandomEngineEE3GetEvE4inst"
PCG_MULTIPLIER = 6364136223846793005


class Walks(NamedTuple):
    """A row for each start node. The index `hops - 1` selects the halves that have that many hops."""

    steps: np.ndarray  # STEP [rows, walks, depth]
    halves: np.ndarray  # HALF [rows, depth, walks], sorted by end; only the first `counts` are in use
    counts: np.ndarray  # [rows, depth]

    @classmethod
    def empty(cls, rows: int, walks: int, depth: int) -> "Walks":
        """Room for `rows` nodes. The system gives it memory only as it is written."""
        return cls(
            np.empty((rows, walks, depth), STEP),
            np.empty((rows, depth, walks), HALF),
            np.empty((rows, depth), np.int32),
        )


class Walker:
    """Draws `walks` walks of `depth` hops from each start. They depend on the seed, and not on the thread."""

    def __init__(self, choices: Adjacency, walks: int, depth: int, seed: int) -> None:
        self.choices, self.walks, self.depth, self.seed = choices, walks, depth, seed
        # The DGL graph shares the memory of `choices`.
        offsets, tails = torch.from_numpy(choices.offsets), torch.from_numpy(choices.tails)
        self.graph = dgl.graph(("csr", (offsets, tails, tails[:0])), num_nodes=len(offsets) - 1)

    def walk_nodes(self, nodes: np.ndarray, table: Walks, rows: np.ndarray) -> None:
        """Put the walks of these sorted nodes in `rows` of `table`."""
        blocks, starts = np.unique(nodes // BLOCK, return_index=True)
        by_block = zip(blocks.tolist(), np.split(nodes, starts[1:]), np.split(rows, starts[1:]), strict=True)
        for block, block_nodes, block_rows in by_block:
            # A block is always walked from its first node, so a node's walks are the same in any company.
            walked = np.arange(block * BLOCK, block_nodes[-1] + 1)
            steps = self.steps(walked.repeat(self.walks), self.depth, derive_seed(self.seed, block))
            table.steps[block_rows] = steps.reshape(-1, self.walks, self.depth).take(block_nodes % BLOCK, 0)
        _index_walks(table, rows, nodes)

    def walk_visits(self, visits: Sequence[Visit]) -> Walks:
        """A row for each visit. DGL lacks a visit's edges, so we draw the first hop and DGL walks on."""
        table = Walks.empty(len(visits), self.walks, self.depth)
        for visit, steps in zip(visits, table.steps, strict=True):
            tails, relations = self.choices.edges_of(visit)
            if not len(tails):
                steps["node"] = DEAD_END
                continue
            seed = derive_seed(self.seed, visit.user, visit.items.tobytes().hex())
            taken = np.random.default_rng(seed).integers(len(tails), size=self.walks)
            steps["node"][:, 0], steps["relation"][:, 0] = tails[taken], relations[taken]
            steps[:, 1:] = self.steps(tails[taken], self.depth - 1, seed)
        _index_walks(table, np.arange(len(visits)), np.array([visit.user for visit in visits]))
        return table

    def walk_on(self, users: np.ndarray, first_hops: Adjacency, hops: int) -> Walks:
        """A row for each user. The walks share that row's first hops evenly, and DGL takes them to `hops`."""
        table, counts = Walks.empty(len(users), self.walks, hops), np.diff(first_hops.offsets)
        table.steps["node"], rows = DEAD_END, np.flatnonzero(counts)
        taken = first_hops.offsets[rows, None] + np.arange(self.walks) * counts[rows, None] // self.walks
        tails = first_hops.tails[taken]
        table.steps["node"][rows, :, 0] = tails
        table.steps["relation"][rows, :, 0] = first_hops.relations[taken]
        if hops > 1:
            for row, starts in zip(rows, tails, strict=True):
                seed = derive_seed(self.seed, starts.tobytes().hex())
                table.steps[row, :, 1:] = self.steps(starts, hops - 1, seed)
        _index_walks(table, np.arange(len(users)), users)
        return table

    def steps(self, starts: np.ndarray, hops: int, seed: int) -> np.ndarray:
        """One walk from each start, as STEP [starts, hops]. A walk does not depend on those after it."""
        steps = np.empty((len(starts), hops), STEP)
        if not hops or not len(self.choices.tails):
            steps["node"] = DEAD_END
            return steps
        with one_thread():
            _seed_this_thread(seed)
            nodes, edges, _ = dgl.sampling.random_walk(
                self.graph, torch.from_numpy(starts.astype(np.int32)), length=hops, return_eids=True
            )
        steps["node"], steps["relation"] = nodes.numpy()[:, 1:], self.choices.relations[edges.numpy()]
        return steps


def _seed_this_thread(seed: int) -> None:
    """`dgl.seed`, with the same numbers on every thread.

    DGL gives each thread its own stream of a PCG32 generator, in the order in which threads were first
    seeded, and has no call that chooses a stream. So we move this thread's generator to the first stream.
    We write to it only after we have found in it the state that `dgl.seed` should leave.
    """

    def seeded_state(increment: int) -> int:
        return ((seed + increment) * PCG_MULTIPLIER + increment) % 2**64

    dgl.seed(seed)
    generator = None
    with suppress(AttributeError, ValueError):  # This DGL lacks the library's handle, or the C++ name.
        generator = _PCG32.in_dll(dgl._ffi.base._LIB, THREAD_GENERATOR)
    if generator is None or generator.state != seeded_state(generator.increment):
        raise DglkgError(
            f"cannot seed the random walks of this build of DGL {dgl.__version__}, so paths would differ "
            "from run to run; install DGL from PyPI or conda-forge"
        )
    generator.increment, generator.state = 1, seeded_state(1)


class _PCG32(ctypes.Structure):
    _fields_ = [("increment", ctypes.c_uint64), ("state", ctypes.c_uint64)]


@compiled()
def _index_walks(table: Walks, rows: np.ndarray, starts: np.ndarray) -> None:
    """Fill in the halves of these rows from their steps. The walks of `rows[n]` began at `starts[n]`."""
    _, walks, depth = table.steps.shape
    for place, row in enumerate(rows):
        steps = table.steps[row]
        # For each walk, the first walk that has had the same steps so far.
        leaders = np.zeros(walks, np.int32)
        for hop in range(depth):
            # Drop the walks that meet a dead end here, or come back to a node.
            for walk in range(walks):
                node = steps[walk, hop].node
                if node == DEAD_END or node == starts[place]:
                    leaders[walk] = DROPPED
                for earlier in range(hop):
                    if node == steps[walk, earlier].node:
                        leaders[walk] = DROPPED
            table.counts[row, hop] = _index_halves(steps[:, hop], leaders, table.halves[row, hop])


@register_jitable
def _index_halves(last_steps: np.ndarray, leaders: np.ndarray, halves: np.ndarray) -> int:
    """Write the distinct halves in order of their ends, update `leaders`, and return the halves' count."""
    alive = np.flatnonzero(leaders != DROPPED)
    # Two walks are equal so far if they had the same leader and then took the same step. A leader needs
    # 12 bits and a relation 16, so one integer holds all three.
    keys = np.empty(len(alive), np.int64)
    for place, walk in enumerate(alive):
        step = last_steps[walk]
        keys[place] = (np.int64(step.node) << 28) | (leaders[walk] << 16) | step.relation

    count, previous_key = 0, -1
    for place in np.argsort(keys, kind="mergesort"):
        walk = alive[place]
        if keys[place] != previous_key:
            new = halves[count]
            new.end, new.walk, new.draws = last_steps[walk].node, walk, 0
            count, previous_key = count + 1, keys[place]
        halves[count - 1].draws += 1
        leaders[walk] = halves[count - 1].walk
    return count


class WalkCache:
    """Keeps the walks of the nodes that were used most recently, in `limit` bytes. Threads may share it.

    A node's walks depend only on the seed, so eviction never changes a path.
    """

    def __init__(self, walker: Walker, n_nodes: int, limit: int) -> None:
        self.walker = walker
        row_bytes = walker.walks * walker.depth * (STEP.itemsize + HALF.itemsize)
        self.capacity = max(2, min(n_nodes, limit // row_bytes))
        self.holds_every_node = self.capacity >= n_nodes
        self.table = Walks.empty(self.capacity, walker.walks, walker.depth)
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
            self.walker.walk_nodes(missing, self.table, free_rows)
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
