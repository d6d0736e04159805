"""The collaborative knowledge graph: as a DGL heterograph, and as the edge arrays that we compute on."""

from typing import Any, NamedTuple

import numpy as np
import torch

from dglkg.data.dataset import INTERACT, Dataset, as_dataset
from dglkg.graph.backend import dgl
from dglkg.storage import PathLike


class Edges(NamedTuple):
    """Every triple and training interaction in both directions, sorted by head, relation and tail.

    Stored relation r is 2r here, and its inverse is 2r + 1. Users are numbered first and have only
    interactions, so the first edges are exactly the training interactions.
    """

    heads: np.ndarray
    relations: np.ndarray
    tails: np.ndarray

    @classmethod
    def of(cls, data: Dataset) -> "Edges":
        triples = np.concatenate([np.insert(data.train, 1, INTERACT, axis=1), data.triples])
        heads, relations, tails = triples.T
        nodes, kinds = data.n_nodes, 2 * len(data.relations)
        both = [(heads, 2 * relations, tails), (tails, 2 * relations + 1, heads)]
        if nodes * nodes * kinds >= 2**63:
            columns = [np.concatenate(column) for column in zip(*both, strict=True)]
            order = np.lexsort(columns[::-1])
            return cls(*(column[order] for column in columns))
        # Sorting one packed key is ten times as fast.
        keys = np.concatenate([(h.astype(np.int64) * kinds + r) * nodes + t for h, r, t in both])
        keys.sort()
        tails = (keys % nodes).astype(np.int32)
        keys //= nodes
        return cls((keys // kinds).astype(np.int32), (keys % kinds).astype(np.int32), tails)

    def where(self, keep: np.ndarray) -> "Edges":
        return Edges(*(column[keep] for column in self))

    def offsets(self, n_nodes: int) -> np.ndarray:
        """Where each head's edges begin, and the last one's end."""
        return np.searchsorted(self.heads, np.arange(n_nodes + 1, dtype=np.int32))


def heterograph(data: Dataset | PathLike) -> Any:
    """The data's DGL heterograph, with an edge from head to tail for each triple and training interaction.

    Each relation also has its inverse, named `inverse:NAME`. `graph.ids[node_type]` lists the ids
    of that type's nodes, in the graph's order.
    """
    data = as_dataset(data)
    members = [np.flatnonzero(data.types == kind) for kind in range(len(data.type_names))]
    place = np.empty(data.n_nodes, np.int64)
    for numbers in members:
        place[numbers] = np.arange(len(numbers))

    edges, taken = Edges.of(data), set(data.relations)
    names = []
    for name in data.relations:
        inverse = f"inverse:{name}"
        while inverse in taken:
            inverse += "'"
        names += [name, inverse]
    shape = (len(members), len(names), len(members))
    kinds = np.ravel_multi_index((data.types[edges.heads], edges.relations, data.types[edges.tails]), shape)
    order = np.argsort(kinds, kind="stable")
    present, starts = np.unique(kinds[order], return_index=True)
    by_type = {}
    for kind, chosen in zip(present, np.split(order, starts[1:]), strict=False):
        head, relation, tail = np.unravel_index(kind, shape)
        ends = (torch.from_numpy(place[end[chosen]]) for end in (edges.heads, edges.tails))
        by_type[data.type_names[head], names[relation], data.type_names[tail]] = tuple(ends)

    groups = dict(zip(data.type_names, members, strict=True))
    graph = dgl.heterograph(by_type, {name: len(numbers) for name, numbers in groups.items()})
    graph.ids = {name: data.ids.take(numbers).to_pylist() for name, numbers in groups.items()}
    return graph
