"""The methods that give each node to a part."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dglkg.partitioning.clustering import cluster, contract
from dglkg.partitioning.disk_graph import Block, DiskGraph
from dglkg.partitioning.metis import METIS_BYTES_PER_EDGE, metis_bytes, metis_owners
from dglkg.partitioning.moves import node_loads, total_loads
from dglkg.partitioning.refinement import refine

CLUSTERS_PER_PART = 64  # a cluster holds at most this fraction of a part's nodes and of its edges
MOST_CLUSTERS = 50_000  # if there are more, they are clustered again before METIS sees them
SAMPLED_EDGES = 2**21  # about how many edges the graph of clusters keeps, or more if there are many clusters
METIS_DEGREE = 32  # how many of a cluster's edges METIS gets, on average
BALANCED = 1.1  # `auto` compares cuts among the results whose imbalances are at most this


class Assignment(NamedTuple):
    """Each node's part, and how good that is."""

    method: str
    owners: np.ndarray  # int16
    edge_cut: float
    node_imbalance: float
    edge_imbalance: float


def assign(graph: DiskGraph, parts: int, method: str, seed: int) -> Assignment:
    """Give each node to a part with one of `METHODS`, or with "auto".

    "auto" runs `stream`, and also `metis` if that fits in the workspace's memory, and keeps the better one.
    """
    names = [method]
    if method == "auto":
        metis_fits = metis_bytes(graph.n_nodes, graph.n_edges) <= graph.workspace.memory
        names = ["stream", "metis"] if metis_fits else ["stream"]
    loads, results = node_loads(graph.offsets), []
    for name in names:
        choose = METHODS[name] if parts > 1 and graph.n_edges else _random
        owners = choose(graph, loads, parts, np.random.default_rng(seed))
        totals = total_loads(loads, owners, parts)
        imbalances = totals.max(axis=0) * parts / totals.sum(axis=0).clip(min=1)
        results.append(Assignment(name, owners, _edge_cut(graph, owners), *imbalances.tolist()))
    return min(results, key=lambda one: (max(one.node_imbalance, one.edge_imbalance, BALANCED), one.edge_cut))


def _edge_cut(graph: DiskGraph, owners: np.ndarray) -> float:
    def count(block: Block) -> int:
        return int(np.count_nonzero(block.for_each_edge(owners) != owners.take(block.tails)))

    return sum(graph.scan(count)) / max(graph.n_edges, 1)


def _random(graph: DiskGraph, loads: np.ndarray, parts: int, random: np.random.Generator) -> np.ndarray:
    return (random.permutation(graph.n_nodes) % parts).astype(np.int16)


def _metis(graph: DiskGraph, loads: np.ndarray, parts: int, random: np.random.Generator) -> np.ndarray:
    return metis_owners(graph, loads, parts)


def _stream(graph: DiskGraph, loads: np.ndarray, parts: int, random: np.random.Generator) -> np.ndarray:
    """Cluster the nodes, partition the graph of clusters, and refine the result node by node."""
    limits = loads.sum(axis=0, dtype=np.float64) / parts / CLUSTERS_PER_PART
    clusters = cluster(graph, loads, limits, random)
    n_clusters = int(clusters.max()) + 1
    coarse = contract(graph, clusters, n_clusters, max(SAMPLED_EDGES, METIS_DEGREE * n_clusters))
    coarse_loads = total_loads(loads, clusters, n_clusters).astype(np.float32)

    # Clustering again helps only while it still shrinks the graph.
    again = MOST_CLUSTERS < n_clusters < 0.8 * graph.n_nodes
    owners = (_stream if again else _metis_on_a_sample)(coarse, coarse_loads, parts, random)[clusters]
    coarse.close()
    refine(graph, loads, owners, parts, random)
    return owners


def _metis_on_a_sample(
    graph: DiskGraph, loads: np.ndarray, parts: int, random: np.random.Generator
) -> np.ndarray:
    """Partition a graph of clusters.

    METIS cannot see how many edges tie two clusters. A thin sample keeps mostly the strong ties, and
    refining then counts all the edges.
    """
    n_edges = min(
        METIS_DEGREE * graph.n_nodes, max(SAMPLED_EDGES, graph.workspace.memory // 2 // METIS_BYTES_PER_EDGE)
    )
    sample = contract(graph, np.arange(graph.n_nodes, dtype=np.int32), graph.n_nodes, n_edges)
    owners = metis_owners(sample, loads, parts)
    sample.close()
    refine(graph, loads, owners, parts, random)
    return owners


METHODS: dict[str, Callable[[DiskGraph, np.ndarray, int, np.random.Generator], np.ndarray]] = {
    "metis": _metis,
    "stream": _stream,
    "random": _random,
}
