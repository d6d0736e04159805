"""Group nodes into small, well-connected clusters, and make the graph of those clusters."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dglkg.compiled import compiled
from dglkg.partitioning.disk_graph import Block, DiskGraph
from dglkg.partitioning.moves import EDGES, NODES, gather, move, uniform, visited
from dglkg.partitioning.source import Triples
from dglkg.progress import track

SWEEPS = 4
MOST_VOTES = 64  # a node with more neighbours asks an evenly spaced sample of them
SLOTS = 256  # in the hash table that counts the votes


class State(NamedTuple):
    """A clustering under way. A cluster has the number of the node that it started from."""

    clusters: np.ndarray  # each node's
    loads: np.ndarray  # (nodes, 2)
    totals: np.ndarray  # (nodes, 2): each cluster's load
    limits: np.ndarray  # (2,)


def cluster(
    graph: DiskGraph, loads: np.ndarray, limits: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Each node's cluster, numbered from 0, found by label propagation with a limit on a cluster's size.

    Every node starts alone, and then repeatedly joins the cluster that holds most of its neighbours.

    Args:
        graph: The input graph, or a graph of clusters.
        loads: Each node's load, with shape (nodes, 2).
        limits: The most nodes and the most edges that a cluster may grow to.
        random: Breaks ties.
    """
    state = State(np.arange(graph.n_nodes, dtype=np.int32), loads, loads.copy(), limits)
    for _ in track(range(SWEEPS), "Clustering", SWEEPS):
        for first, targets in graph.sweep(partial(_propose, state, random.integers(2**62))):
            _apply(state, first, targets)

    # Some nodes are still alone, such as the leaves of a hub whose cluster is full.
    _gather_lone_nodes(state, np.concatenate(list(graph.scan(_first_neighbours))))
    used = np.zeros(graph.n_nodes, bool)
    used[state.clusters] = True
    return (np.cumsum(used, dtype=np.int32) - 1)[state.clusters]


def contract(graph: DiskGraph, clusters: np.ndarray, n_clusters: int, most_edges: int) -> DiskGraph:
    """The graph of the clusters, from an evenly spaced sample of about `most_edges` of the edges.

    Parallel edges are kept, so their number says how strongly two clusters are tied.
    """
    stride = max(1, round(graph.n_edges / most_edges))

    def sample(block: Block) -> Triples:
        start = -graph.offsets[block.first] % stride
        heads, tails = block.for_each_edge(clusters)[start::stride], clusters.take(block.tails[start::stride])
        keep = heads < tails  # `build` adds the other direction
        return Triples(heads[keep], np.zeros(keep.sum(), np.int32), tails[keep])

    return DiskGraph.build(graph.workspace, n_clusters, graph.n_batches, lambda: graph.scan(sample))


@compiled(inline="always")
def _fits(state: State, node: int, target: int) -> bool:
    nodes_fit = state.totals[target, NODES] + state.loads[node, NODES] <= state.limits[NODES]
    return nodes_fit & (state.totals[target, EDGES] + state.loads[node, EDGES] <= state.limits[EDGES])


@compiled(error_model="numpy")
def _propose(state: State, seed: int, block: Block) -> np.ndarray:
    """For each node of the block, the cluster with room that most of its neighbours are in."""
    targets = state.clusters[block.first : block.first + len(block.offsets) - 1].copy()
    tail_clusters = gather(state.clusters, block.tails)
    labels, votes = np.empty(SLOTS, np.int32), np.zeros(SLOTS, np.int32)
    used_slots = np.empty(MOST_VOTES + 1, np.int32)
    for place in range(len(targets)):
        node, n_used = block.first + place, 0
        start, stop = block.offsets[place], block.offsets[place + 1]
        stride = (stop - start) // MOST_VOTES + 1
        for edge in range(start + int(uniform(seed, node, 0) * stride), stop, stride):
            tail, label = block.tails[edge], tail_clusters[edge]
            if visited(block.first, node, tail):
                if tail == node:
                    continue
                label = targets[tail - block.first]
            slot = (label * 0x9E3779B1 >> 16) & (SLOTS - 1)
            while votes[slot] and labels[slot] != label:
                slot = (slot + 1) & (SLOTS - 1)
            used_slots[n_used] = slot
            n_used += votes[slot] == 0
            labels[slot] = label
            votes[slot] += 1

        best_score = 0.0
        for index in range(n_used):
            slot = used_slots[index]
            label = labels[slot]
            score = votes[slot] + uniform(seed, node, label)  # the fraction breaks ties
            if score > best_score and (label == state.clusters[node] or _fits(state, node, label)):
                best_score, targets[place] = score, label
            votes[slot] = 0
    return targets


@compiled()
def _apply(state: State, first: int, targets: np.ndarray) -> None:
    """Make the proposed moves for which there is still room."""
    for place, target in enumerate(targets):
        node = first + place
        if target != state.clusters[node] and _fits(state, node, target):
            move(state.clusters, state.loads, state.totals, node, target)


def _first_neighbours(block: Block) -> np.ndarray:
    """One neighbour of each node, or -1 if it has none."""
    none = np.int32(-1)
    return np.where(np.diff(block.offsets) > 0, np.append(block.tails, none)[block.offsets[:-1]], none)


@compiled()
def _gather_lone_nodes(state: State, neighbours: np.ndarray) -> None:
    """Put lone nodes together if their neighbours are in the same cluster, or if they have no neighbours."""
    clusters = state.clusters
    # For each cluster, the cluster that the lone nodes beside it join. The last entry is for isolated nodes.
    joined = np.full(len(clusters) + 1, -1, np.int32)
    for node, neighbour in enumerate(neighbours):
        if state.totals[clusters[node], NODES] == state.loads[node, NODES]:
            beside = clusters[neighbour] if neighbour >= 0 else len(clusters)
            if joined[beside] >= 0 and _fits(state, node, joined[beside]):
                move(clusters, state.loads, state.totals, node, joined[beside])
            else:
                joined[beside] = clusters[node]
