"""DGL's random walks, made to depend on their seed alone."""

import ctypes
from typing import NamedTuple

import numpy as np
import torch

from dglkg.graph.backend import dgl, one_thread
from dglkg.paths.sample.walk_graph import Adjacency

# The C++ name of DGL's generator for the calling thread, which PyPI's and conda-forge's builds export.
THREAD_GENERATOR = "_ZZN4dmlc16ThreadLocalStoreIN3dgl12RandomEngineEE3GetEvE4inst"
PCG_MULTIPLIER = 6364136223846793005


class Traces(NamedTuple):
    """A row for each walk. After a dead end, its nodes are -1."""

    nodes: np.ndarray  # [walks, hops + 1], from the start
    relations: np.ndarray  # [walks, hops]


class Walker:
    """Walks a graph from any thread. The DGL graph shares the memory of `choices`."""

    def __init__(self, choices: Adjacency) -> None:
        offsets, tails = torch.from_numpy(choices.offsets), torch.from_numpy(choices.tails)
        self.graph = dgl.graph(("csr", (offsets, tails, tails[:0])), num_nodes=len(offsets) - 1)
        self.relations = choices.relations

    def walk(self, starts: np.ndarray, hops: int, seed: int) -> Traces:
        """One walk from each start. The first walks do not depend on how many follow them."""
        starts = starts.astype(np.int32)
        if not hops or not len(self.relations):
            dead_ends = np.full((len(starts), hops), -1, np.int32)
            return Traces(np.column_stack([starts, dead_ends]), dead_ends)
        with one_thread():
            _seed_this_thread(seed)
            visited, edges, _ = dgl.sampling.random_walk(
                self.graph, torch.from_numpy(starts), length=hops, return_eids=True
            )
        return Traces(visited.numpy(), self.relations[edges.numpy()])


class _PCG32(ctypes.Structure):
    _fields_ = [("increment", ctypes.c_uint64), ("state", ctypes.c_uint64)]

    @staticmethod
    def seeded_state(seed: int, increment: int) -> int:
        return ((seed + increment) * PCG_MULTIPLIER + increment) % 2**64


def _seed_this_thread(seed: int) -> None:
    """`dgl.seed`, with the same numbers on every thread.

    DGL gives each thread its own stream of a PCG32 generator, in the order in which threads were first
    seeded, and has no call that chooses a stream. So we move this thread's generator to the first stream.
    """
    dgl.seed(seed)
    generator = _PCG32.in_dll(dgl._ffi.base._LIB, THREAD_GENERATOR)
    if generator.state != _PCG32.seeded_state(seed, generator.increment):
        raise RuntimeError(f"DGL {dgl.__version__} has a random generator that dglkg does not know")
    generator.increment, generator.state = 1, _PCG32.seeded_state(seed, increment=1)
