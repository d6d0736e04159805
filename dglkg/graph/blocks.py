"""Blocks, and DGL's sampler that draws them. A block is the edges along which some heads get messages."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dglkg.graph.backend import dgl, one_thread
from dglkg.graph.edges import Edges
from dglkg.graph.kernels import KERNELS
from dglkg.graph.loops import renumber

NO_LIMIT = 0  # in place of a fan-out
# Takes edges by their nodes' numbers, and gives a mask of those to keep.
EdgeFilter = Callable[[Edges], np.ndarray]


@dataclass(frozen=True)
class Adjacency:
    """A graph's edges in the order of `Edges`. The arrays may be mapped files, which DGL does not copy."""

    offsets: np.ndarray  # where each head's edges begin, in the same type as `tails`
    tails: np.ndarray
    relations: np.ndarray

    @cached_property
    def _graph(self) -> Any:
        offsets, tails = torch.from_numpy(self.offsets), torch.from_numpy(self.tails)
        return dgl.graph(("csc", (offsets, tails, tails[:0])), num_nodes=len(offsets) - 1)

    def degrees(self, heads: np.ndarray) -> np.ndarray:
        return self.offsets[heads + 1] - self.offsets[heads]

    def of_heads(self, heads: range) -> Edges:
        """All the edges of these consecutive heads."""
        offsets = self.offsets[heads.start : heads.stop + 1]
        span = slice(offsets[0], offsets[-1])
        numbers = np.arange(heads.start, heads.stop, dtype=np.int32)
        return Edges(numbers.repeat(np.diff(offsets)), self.relations[span], self.tails[span])

    def draw(
        self, nodes: np.ndarray, n_heads: int, fanout: int, seed: int = 0, keep: EdgeFilter | None = None
    ) -> tuple[np.ndarray, Edges]:
        """Up to `fanout` random edges of each of the first `n_heads` of these distinct nodes.

        Returns the nodes, followed by any other tails, and the edges, whose ends are places among those.
        """
        heads = nodes[:n_heads]
        seeds, counts = torch.from_numpy(heads.astype(self.tails.dtype)), self.degrees(heads)
        if fanout:
            with one_thread():
                dgl.seed(seed)
                chosen = dgl.sampling.sample_neighbors(self._graph, seeds, fanout).edata[dgl.EID].numpy()
        else:  # The sampler would shuffle each head's edges.
            chosen = self._graph.in_edges(seeds, "eid").numpy()
        places = np.arange(n_heads, dtype=np.int32).repeat(counts.clip(None, fanout) if fanout else counts)
        edges = Edges(places, self.relations[chosen].astype(np.int32), self.tails[chosen])
        if keep:
            edges = edges.where(keep(edges._replace(heads=heads[places])))
        numbers, tails = renumber(nodes, edges.tails, len(self.offsets) - 1)
        return numbers, edges._replace(tails=tails)


def pieces_of(sizes: np.ndarray, count: int) -> Iterator[slice]:
    """Exactly `count` consecutive slices, over which these sizes add up to about the same."""
    totals = np.cumsum(sizes, dtype=np.int64)
    bounds = [0, *totals.searchsorted(totals[-1:].sum() * np.arange(1, count) // count, "right"), len(sizes)]
    return map(slice, bounds, bounds[1:])


class Block:
    """Edges on the device that computes with them, with any data about each edge and each tail."""

    # On a rank that propagates over its whole part: takes its own nodes' vectors, and gives the other tails'.
    halo: Callable[[Tensor], Tensor] | None = None

    def __init__(
        self,
        tails: np.ndarray,
        heads: np.ndarray,
        shape: tuple[int, int],
        kernel: str,
        device: torch.device,
        **data: np.ndarray,
    ) -> None:
        """`heads` are in ascending order, and `shape` is the number of tails and of heads."""
        self.tails, self.heads = (torch.from_numpy(end).to(device) for end in (tails, heads))
        self.n_tails, self.n_heads = shape
        self.kernel = KERNELS[kernel](self.tails, self.heads, *shape)
        self.data: Mapping[str, Tensor] = {
            name: torch.from_numpy(values).to(device) for name, values in data.items()
        }

    @property
    def degrees(self) -> Tensor:
        return self.kernel.offsets.diff()

    def inputs(self, vectors: Tensor) -> Tensor:
        """A vector for each tail, from those of the nodes that this rank has computed."""
        if self.halo:
            return torch.cat([vectors, self.halo(vectors)])
        return vectors if len(vectors) == self.n_tails else vectors[: self.n_tails]
