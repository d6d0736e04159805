"""Random walks from users and items: once per node, not per pair."""

import mmap
import sys
import threading

import numba
import numpy as np
import torch

from dglkg.config import PathSettings
from dglkg.data.dataset import INTERACT, Dataset
from dglkg.graph.backend import dgl, one_thread
from dglkg.graph.hetero import Edges
from dglkg.graph.randomness import derive_seed

BLOCK = 32  # nodes walked under one seed
MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0  # Python names it only from 3.13
FACT_SHARE = 0.25  # of the steps out of an item, at least


class WalkGraph:
    """The edges that a path may use, and the DGL graph that is walked."""

    def __init__(self, data: Dataset, edges: Edges, max_degree: int | None) -> None:
        self.n_ends = n_ends = data.n_users + data.n_items
        edges = edges.where(edges.heads != edges.tails)
        offsets = edges.offsets(data.n_nodes)
        degrees = np.diff(offsets)
        # No path can cross an entity that has only one neighbour.
        differs = edges.tails != edges.tails[offsets[edges.heads]]
        usable = (np.bincount(edges.heads[differs], minlength=data.n_nodes) > 0) & (
            degrees <= (max_degree or np.inf)
        )
        usable[:n_ends] = True
        self.edges = edges = edges.where(usable[edges.heads] & usable[edges.tails])
        self.degrees = np.diff(edges.offsets(data.n_nodes))
        self.log_degrees = np.log(np.maximum(self.degrees, 1), dtype=np.float32)

        self.edge_of_slot = np.repeat(np.arange(len(edges.heads)), self._copies())
        ends = (torch.from_numpy(end[self.edge_of_slot]) for end in (edges.heads, edges.tails))
        self.graph = dgl.graph(tuple(ends), num_nodes=data.n_nodes).formats("csr")

    def _copies(self) -> np.ndarray:
        """How often each edge stands in the walked graph.

        An item's thousand interactions would drown its five facts, so those are repeated, the more
        so the smaller the entity. (DGL's own edge weights cost a pass over a hub's edges each step.)
        """
        heads, relations, tails = self.edges
        facts = np.flatnonzero((heads < self.n_ends) & (relations // 2 != INTERACT))
        items, appeal = heads[facts], self.degrees[tails[facts]] ** -0.5
        interactions = self.degrees[items] - np.bincount(items)[items]
        slots = interactions * FACT_SHARE / (1 - FACT_SHARE) * appeal / np.bincount(items, appeal)[items]
        copies = np.ones(len(heads), np.int64)
        copies[facts] = np.maximum(slots.round(), 1)
        return copies


class Halves:
    """For each user and item, its distinct walks of each depth that repeat no node, sorted by their end.

    A block of nodes is walked when first needed. The arrays are shared with forked workers, and a
    block is the same whoever fills it.
    """

    def __init__(self, graph: WalkGraph, settings: PathSettings, seed: int) -> None:
        self.graph, self.seed = graph, seed
        nodes, depth, walks = graph.n_ends, (settings.max_hops + 1) // 2, settings.walks
        self.steps = _shared((nodes, walks, depth, 2), np.int32)  # each step's node and relation
        self.index = _shared((nodes, depth, walks, 3), np.int32)  # each half's end, walk and times drawn
        self.counts = _shared((nodes, depth), np.int32)
        self.ready = _shared((nodes // BLOCK + 1,), np.uint8)

    def ensure(self, nodes: np.ndarray) -> None:
        blocks = np.unique(nodes // BLOCK)
        missing = blocks[self.ready[blocks] == 0]
        if not len(missing):
            return
        with _seeding, one_thread():
            # Workers that want the same blocks start at different places, and so share the work.
            for block in np.random.default_rng().permutation(missing).tolist():
                if not self.ready[block]:
                    self._walk(block)
                    self.ready[block] = 1

    def _walk(self, block: int) -> None:
        _, walks, depth, _ = self.steps.shape
        span = slice(block * BLOCK, min((block + 1) * BLOCK, self.graph.n_ends))
        starts = torch.arange(span.start, span.stop, dtype=torch.int32).repeat_interleave(walks)
        dgl.seed(derive_seed(self.seed, block))
        nodes, slots, _ = dgl.sampling.random_walk(self.graph.graph, starts, length=depth, return_eids=True)
        found = _sort_halves(
            nodes.numpy(), slots.numpy(), self.graph.edge_of_slot, self.graph.edges.relations, walks
        )
        self.steps[span], self.index[span], self.counts[span] = found


_seeding = threading.Lock()


def _shared(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that take memory only once written."""
    size = int(np.prod(shape))
    memory = mmap.mmap(-1, max(size * np.dtype(dtype).itemsize, 1), mmap.MAP_SHARED | MAP_NORESERVE)
    return np.frombuffer(memory, dtype, size).reshape(shape)


@numba.njit(cache=True, nogil=True)
def _sort_halves(
    nodes: np.ndarray, slots: np.ndarray, edge_of_slot: np.ndarray, relations: np.ndarray, walks: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts, depth = len(nodes) // walks, slots.shape[1]
    steps = np.zeros((starts, walks, depth, 2), np.int32)
    index = np.zeros((starts, depth, walks, 3), np.int32)
    counts = np.zeros((starts, depth), np.int32)
    keys = np.empty(walks, np.int64)
    for start in range(starts):
        twin = np.zeros(walks, np.int32)  # the first walk with the same steps so far; -1 once it is spoilt
        for hop in range(depth):
            alive = 0
            for walk in range(walks):
                row = start * walks + walk
                node = nodes[row, hop + 1]
                for before in range(hop + 1):
                    if node < 0 or node == nodes[row, before]:  # DGL pads a dead end with -1
                        twin[walk] = -1
                if twin[walk] >= 0:
                    steps[start, walk, hop, 0] = node
                    steps[start, walk, hop, 1] = relations[edge_of_slot[slots[row, hop]]]
                    keys[alive] = (np.int64(node) << 28) | (twin[walk] << 16) | steps[start, walk, hop, 1]
                    alive += 1
            order = np.argsort(keys[:alive], kind="mergesort")
            living = np.flatnonzero(twin >= 0)
            count = 0
            for place in range(alive):
                walk = living[order[place]]
                if place == 0 or keys[order[place]] != keys[order[place - 1]]:
                    index[start, hop, count, 0], index[start, hop, count, 1] = (
                        steps[start, walk, hop, 0],
                        walk,
                    )
                    count += 1
                index[start, hop, count - 1, 2] += 1
                twin[walk] = index[start, hop, count - 1, 1]
            counts[start, hop] = count
    return steps, index, counts
