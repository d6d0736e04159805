"""One rank's share of the graph. In one process the whole graph is the only part."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from dglkg.graph.backend import dgl
from dglkg.graph.hetero import Edges

MAX_PART_EDGES = 2**31 - 1  # local indices are int32


class Sizes(NamedTuple):
    """The whole graph's counts, which every rank knows. Relations and edges include the inverses."""

    users: int
    items: int
    nodes: int
    relations: int
    interactions: int
    edges: int

    @classmethod
    def of(cls, data: Dataset) -> "Sizes":
        edges = 2 * (len(data.train) + len(data.triples))
        return cls(data.n_users, data.n_items, data.n_nodes, 2 * len(data.relations), len(data.train), edges)


@dataclass(frozen=True)
class Part:
    """A DGL graph of the owned nodes, all edges into them, and the halo that those edges come from.

    Owned nodes come first, in the order of their numbers, then the halo by owner, as its rows arrive.
    An edge runs from tail to head, and edges keep the order of `Edges`.
    """

    graph: Any
    n_owned: int

    @classmethod
    def cut(cls, data: Dataset, edges: Edges, owners: np.ndarray | None = None, index: int = 0) -> "Part":
        """The part of the nodes whose owner is `index`, or of all nodes."""
        first_edge = edges.offsets(data.n_nodes)
        owners = np.zeros(data.n_nodes, np.int16) if owners is None else owners
        owned = owners == index
        if not owned.all():
            edges = edges.where(owned[edges.heads])
        if len(edges.heads) > MAX_PART_EDGES:
            raise DglkgError(f"a part may have {MAX_PART_EDGES:,} edges at most; use more parts and ranks")
        needed = np.zeros_like(owned)
        needed[edges.tails] = True
        halo = np.flatnonzero(needed & ~owned)
        numbers = np.concatenate([np.flatnonzero(owned), halo[np.argsort(owners[halo], kind="stable")]])
        local = np.empty(data.n_nodes, np.int32)
        local[numbers] = np.arange(len(numbers))
        ends = torch.from_numpy(local[edges.tails]), torch.from_numpy(local[edges.heads])
        graph = dgl.graph(ends, num_nodes=len(numbers), idtype=torch.int32)
        graph.edata["relation"] = torch.from_numpy(edges.relations.astype(np.int16))
        graph.ndata["number"] = torch.from_numpy(numbers)
        graph.ndata["type"] = torch.from_numpy(data.types[numbers])
        graph.ndata["owned"] = torch.from_numpy(owned[numbers].astype(np.uint8))
        graph.ndata["first_edge"] = torch.from_numpy(first_edge[numbers])
        return cls(graph, int(owned.sum()))

    def save(self, path: Path) -> None:
        dgl.save_graphs(str(path), [self.graph])

    @classmethod
    def load(cls, path: Path, sizes: Sizes) -> "Part":
        try:
            graph = dgl.load_graphs(str(path))[0][0]
            part = cls(graph, int(graph.ndata["owned"].sum()))
            # Compiled code indexes with these, and a stranger can forge a checksum.
            if graph.formats()["created"] != ["coo"] or len(part.tails) != len(part.heads):
                raise ValueError
            limits = (
                (part.tails, len(part.numbers)),
                (part.heads, part.n_owned),
                (part.relations, sizes.relations),
                (part.numbers, sizes.nodes),
            )
            if any(len(array) and not 0 <= array.min() <= array.max() < limit for array, limit in limits):
                raise ValueError
        except (dgl.DGLError, KeyError, IndexError, ValueError):
            raise DglkgError(f"{path} is damaged; partition the data again") from None
        return part

    @property
    def numbers(self) -> Tensor:
        return self.graph.ndata["number"]

    @property
    def owned(self) -> Tensor:
        return self.numbers[: self.n_owned]

    @property
    def halo(self) -> Tensor:
        return self.numbers[self.n_owned :]

    @property
    def tails(self) -> Tensor:
        return self.graph.edges()[0]

    @property
    def heads(self) -> Tensor:
        return self.graph.edges()[1]

    @property
    def relations(self) -> Tensor:
        return self.graph.edata["relation"]

    def groups(self) -> Tensor:
        """Where each run of edges with one head and one relation begins, and the last one's end."""
        heads, relations = self.heads, self.relations
        begins = torch.ones(len(heads) + 1, dtype=torch.bool)
        begins[1:-1] = (heads[1:] != heads[:-1]) | (relations[1:] != relations[:-1])
        return begins.nonzero().squeeze(1)
