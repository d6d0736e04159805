"""One part of a partitioned graph, as PARTS stores it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dglkg.errors import DglkgError
from dglkg.graph.backend import dgl, writing

MAX_PART_EDGES = 2**31 - 1  # local indices are int32


@dataclass(frozen=True)
class Part:
    """A DGL graph of the nodes that one rank owns, all edges into them, and its halo.

    The halo is the other ranks' nodes that those edges come from. The owned nodes are first, in the order
    of their numbers. The halo follows, grouped by owner. An edge runs from its tail to its head, and the
    edges keep the order of `Edges`.
    """

    graph: Any
    n_owned: int

    @classmethod
    def assemble(
        cls,
        index: int,
        owners: np.ndarray,
        types: np.ndarray,
        offsets: np.ndarray,
        tails: np.ndarray,
        relations: np.ndarray,
    ) -> "Part":
        """The part of the nodes whose owner is `index`.

        Args:
            index: Which part.
            owners: The part of every node of the graph.
            types: The type of every node of the graph.
            offsets: Where every node's edges start in the whole graph, and where the last one's end.
            tails: The tail of each edge whose head is in this part, in the order of `Edges`.
            relations: The directed relations of the same edges.
        """
        if len(tails) > MAX_PART_EDGES:
            raise DglkgError(f"a part may have {MAX_PART_EDGES:,} edges at most; use more parts and ranks")
        is_owned = owners == index
        is_tail = np.zeros_like(is_owned)
        is_tail[tails] = True
        owned, halo = np.flatnonzero(is_owned), np.flatnonzero(is_tail & ~is_owned)
        numbers = np.concatenate([owned, halo[np.argsort(owners[halo], kind="stable")]])
        places = np.empty(len(owners), np.int32)
        places[numbers] = np.arange(len(numbers), dtype=np.int32)
        heads = np.repeat(places[owned], offsets[owned + 1] - offsets[owned])

        ends = torch.from_numpy(places[tails]), torch.from_numpy(heads)
        graph = dgl.graph(ends, num_nodes=len(numbers), idtype=torch.int32)
        graph.edata["relation"] = torch.from_numpy(relations.astype(np.int16, copy=False))
        graph.ndata["number"] = torch.from_numpy(numbers)
        graph.ndata["type"] = torch.from_numpy(types[numbers])
        graph.ndata["owned"] = torch.from_numpy(is_owned[numbers].astype(np.uint8))
        graph.ndata["first_edge"] = torch.from_numpy(offsets[numbers])
        return cls(graph, len(owned))

    def save(self, path: Path) -> None:
        with writing(path) as name:
            dgl.save_graphs(name, [self.graph])

    @property
    def numbers(self) -> Tensor:
        """The number in the whole graph of each of this part's nodes."""
        return self.graph.ndata["number"]

    @property
    def owned(self) -> Tensor:
        return self.numbers[: self.n_owned]

    @property
    def halo(self) -> Tensor:
        return self.numbers[self.n_owned :]

    @property
    def tails(self) -> Tensor:
        """Each edge's tail, as a place in `numbers`."""
        return self.graph.edges()[0]

    @property
    def heads(self) -> Tensor:
        """Each edge's head, as a place in `numbers`. They are sorted."""
        return self.graph.edges()[1]

    @property
    def relations(self) -> Tensor:
        """Each edge's directed relation."""
        return self.graph.edata["relation"]
