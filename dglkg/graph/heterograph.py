"""A data set as a DGL heterograph. `Dataset.from_dgl` is the way back."""

from typing import Any

import numpy as np
import torch

from dglkg.data.dataset import Dataset, as_dataset
from dglkg.data.from_dgl import INVERSE
from dglkg.data.numbering import INTERACT
from dglkg.graph.backend import dgl
from dglkg.storage import PathLike


def heterograph(data: Dataset | PathLike) -> Any:
    """The data's DGL heterograph, with an edge from head to tail for each triple and training interaction.

    Each relation also has its inverse, named `inverse:NAME`. Interactions carry the edge data `weight` and
    `time`, if the data has them.

    Args:
        data: A data set, or a DATA, PARTS or RUN folder.

    Returns:
        The graph. `graph.ids[node_type]` and `graph.names[node_type]` list the ids and names of that type's
        nodes in the graph's order, and `graph.relations` lists the relations that are not inverses.
    """
    data = as_dataset(data)
    members = {name: np.flatnonzero(data.types == kind) for kind, name in enumerate(data.type_names)}
    within_type = np.empty(data.n_nodes, np.int64)
    for numbers in members.values():
        within_type[numbers] = np.arange(len(numbers))

    # DGL has an edge type for each combination of head's type, relation and tail's type.
    heads, relations, tails = np.concatenate([np.insert(data.train, 1, INTERACT, axis=1), data.triples]).T
    shape = (len(members), len(data.relations), len(members))
    edge_types = np.ravel_multi_index((data.types[heads], relations, data.types[tails]), shape)
    order = np.argsort(edge_types, kind="stable")
    present, starts = np.unique(edge_types[order], return_index=True)
    edges = {}
    for edge_type, rows in zip(present, np.split(order, starts[1:]), strict=False):
        head_type, relation, tail_type = np.unravel_index(edge_type, shape)
        source, destination = data.type_names[head_type], data.type_names[tail_type]
        name = data.relations[relation]
        ends = tuple(torch.from_numpy(within_type[end[rows]]) for end in (heads, tails))
        edges[source, name, destination] = ends
        edges[destination, _inverse_name(name, data.relations), source] = ends[::-1]

    graph = dgl.heterograph(edges, {name: len(numbers) for name, numbers in members.items()})
    for name, values in data.extras.get("train", {}).items():
        if name != "event" and len(values):
            graph.edges["user", "interact", "item"].data[name] = torch.tensor(values)
    graph.ids = {name: data.ids.take(numbers).to_pylist() for name, numbers in members.items()}
    graph.names = {name: data.names.take(numbers).to_pylist() for name, numbers in members.items()}
    graph.relations = list(data.relations)
    return graph


def _inverse_name(relation: str, taken: list[str]) -> str:
    name = INVERSE + relation
    while name in taken:
        name += "'"
    return name
