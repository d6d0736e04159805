"""Move each node to the group that holds most of its neighbours, in sweeps over a graph on disk.

`cluster` grows small groups in this way, and `refine` improves a partition's parts.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dglkg.compiled import compiled
from dglkg.partitioning.disk_graph import Block, DiskGraph
from dglkg.progress import track

# The columns of an array of loads. A node of the input counts as one node and its own edges. A cluster
# counts as all that its members do.
NODES, EDGES = 0, 1

CLUSTERING_SWEEPS = 4
MOST_VOTES = 64  # in clustering, a node with more neighbours asks an evenly spaced sample of them
SLOTS = 256  # in the hash table that counts the votes

# At this much above its share, a part charges as much for an edge as cutting that edge would cost.
SLACK = 0.1
# A gentle price that also applies below the share, so that a part is not drained for a small gain.
SLOPE = 0.1
# Each refining sweep's noise, as a multiple of the root of a node's degree. The last still breaks ties.
NOISES = [*np.linspace(1, 0, 13, endpoint=False), 1e-3, 1e-3, 1e-3]


class Grouping(NamedTuple):
    """Clusters or parts, while nodes move among them."""

    groups: np.ndarray  # each node's
    loads: np.ndarray  # (nodes, 2)
    totals: np.ndarray  # (groups, 2): each group's load
    capacity: np.ndarray  # (2,): the most load for a cluster, or a part's share under perfect balance


@compiled()
def total_loads(loads: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """The sum of the loads in each group, with shape (groups, 2)."""
    totals = np.zeros((n_groups, 2))
    for node, group in enumerate(groups):
        totals[group, NODES] += loads[node, NODES]
        totals[group, EDGES] += loads[node, EDGES]
    return totals


@compiled(inline="always")
def _move(state: Grouping, node: int, target: int) -> None:
    for kind in (NODES, EDGES):
        state.totals[state.groups[node], kind] -= state.loads[node, kind]
        state.totals[target, kind] += state.loads[node, kind]
    state.groups[node] = target


@compiled(inline="always")
def _visited(first: int, node: int, neighbour: int) -> bool:
    """Whether `first <= neighbour <= node`, in one comparison.

    A block's nodes are visited in order from `first`, so such a neighbour already has a proposal. Counting
    it in its proposed group stops two neighbours from swapping places for ever.
    """
    return bool(np.uint64(neighbour - first) <= np.uint64(node - first))


@compiled(inline="always")
def _uniform(seed: int, node: int, choice: int) -> float:
    """A number from 0 up to 1 that is a hash of the arguments, so any thread draws the same one."""
    bits = np.uint64(seed + (choice << 32)) + np.uint64(node) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits >> np.uint64(40)) / 2.0**24


def cluster(
    graph: DiskGraph, loads: np.ndarray, limits: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Each node's cluster, numbered from 0. `limits` are the most nodes and edges that one may grow to."""
    # Every node starts alone, in the cluster of its own number.
    state = Grouping(np.arange(graph.n_nodes, dtype=np.int32), loads, loads.copy(), limits)
    for _ in track(range(CLUSTERING_SWEEPS), "Clustering", CLUSTERING_SWEEPS):
        for first, targets in graph.sweep(partial(_propose_clusters, state, random.integers(2**62))):
            _move_to_clusters(state, first, targets)

    # Some nodes are still alone, such as the leaves of a hub whose cluster is full.
    _gather_lone_nodes(state, np.concatenate(list(graph.scan(_first_neighbours))))
    used = np.zeros(graph.n_nodes, bool)
    used[state.groups] = True
    return (np.cumsum(used, dtype=np.int32) - 1)[state.groups]


@compiled(inline="always")
def _fits(state: Grouping, node: int, target: int) -> bool:
    nodes_fit = state.totals[target, NODES] + state.loads[node, NODES] <= state.capacity[NODES]
    return nodes_fit & (state.totals[target, EDGES] + state.loads[node, EDGES] <= state.capacity[EDGES])


@compiled(error_model="numpy")
def _propose_clusters(state: Grouping, seed: int, block: Block) -> np.ndarray:
    """For each node of the block, the cluster with room that most of its neighbours are in."""
    targets = state.groups[block.first : block.first + len(block.offsets) - 1].copy()
    tail_clusters = state.groups[block.tails]  # Read all at once, so that the cache misses overlap.
    labels, votes = np.empty(SLOTS, np.int32), np.zeros(SLOTS, np.int32)
    used_slots = np.empty(MOST_VOTES + 1, np.int32)
    for place in range(len(targets)):
        node, n_used = block.first + place, 0
        start, stop = block.offsets[place], block.offsets[place + 1]
        stride = (stop - start) // MOST_VOTES + 1
        for edge in range(start + int(_uniform(seed, node, 0) * stride), stop, stride):
            tail, label = block.tails[edge], tail_clusters[edge]
            if _visited(block.first, node, tail):
                if tail == node:
                    continue
                label = targets[tail - block.first]
            slot = (label * 0x9E3779B1 >> 16) & (SLOTS - 1)
            while votes[slot] and labels[slot] != label:
                slot = (slot + 1) & (SLOTS - 1)
            used_slots[n_used] = slot
            n_used += votes[slot] == 0  # Keep the slot if it is new. An `if` would often be mispredicted.
            labels[slot] = label
            votes[slot] += 1

        best_score = 0.0
        for index in range(n_used):
            slot = used_slots[index]
            label = labels[slot]
            score = votes[slot] + _uniform(seed, node, label)  # the fraction breaks ties
            if score > best_score and (label == state.groups[node] or _fits(state, node, label)):
                best_score, targets[place] = score, label
            votes[slot] = 0
    return targets


@compiled()
def _move_to_clusters(state: Grouping, first: int, targets: np.ndarray) -> None:
    """Make the proposed moves for which there is still room."""
    for place, target in enumerate(targets):
        node = first + place
        if target != state.groups[node] and _fits(state, node, target):
            _move(state, node, target)


def _first_neighbours(block: Block) -> np.ndarray:
    """One neighbour of each node, or -1 if it has none."""
    none = np.int32(-1)
    return np.where(np.diff(block.offsets) > 0, np.append(block.tails, none)[block.offsets[:-1]], none)


@compiled()
def _gather_lone_nodes(state: Grouping, neighbours: np.ndarray) -> None:
    """Put lone nodes together if their neighbours are in the same cluster, or if they have no neighbours."""
    clusters = state.groups
    # For each cluster, the cluster that the lone nodes beside it join. The last entry is for isolated nodes.
    joined = np.full(len(clusters) + 1, -1, np.int32)
    for node, neighbour in enumerate(neighbours):
        if state.totals[clusters[node], NODES] == state.loads[node, NODES]:
            beside = clusters[neighbour] if neighbour >= 0 else len(clusters)
            if joined[beside] >= 0 and _fits(state, node, joined[beside]):
                _move(state, node, joined[beside])
            else:
                joined[beside] = clusters[node]


class Moves(NamedTuple):
    """The proposals for a block's nodes."""

    targets: np.ndarray  # the part to move to, which may be the node's own
    gains: np.ndarray  # how many more neighbours the node has there, noise included


def refine(
    graph: DiskGraph, loads: np.ndarray, owners: np.ndarray, parts: int, random: np.random.Generator
) -> None:
    """Lower the cut and restore the balance, by changing `owners`, each node's part, in place.

    The counts of neighbours get two corrections. Each part charges a price for nodes and for edges, which
    rises steeply once the part has more than its share, and this keeps both in balance. And early sweeps add
    noise, as in simulated annealing, which gets the partition out of poor local optima.
    """
    totals = total_loads(loads, owners, parts)
    state = Grouping(owners, loads, totals, totals.mean(axis=0))
    part_edges = max(graph.n_edges, 1) / parts  # of this graph, which may be a sample of the input
    for noise in track(NOISES, "Refining", len(NOISES)):
        propose = partial(_propose_parts, state, part_edges, noise, random.integers(2**62))
        for first, moves in graph.sweep(propose):
            _move_to_parts(state, part_edges, first, moves)


@compiled(inline="always")
def _penalty(fullness: float) -> float:
    """The cost of a part that holds `fullness` times its share of one load, in units of `part_edges`."""
    return SLOPE * (fullness - 1) ** 2 / 2 + SLACK * (max(fullness - 1, 0) / SLACK) ** 4 / 4


@compiled(error_model="numpy")
def _prices(state: Grouping, part_edges: float) -> np.ndarray:
    """What each part charges for a node and for an edge, in cut edges. This is the slope of `_penalty`."""
    prices = np.empty_like(state.totals)
    for part in range(len(prices)):
        for kind in (NODES, EDGES):
            excess = state.totals[part, kind] / state.capacity[kind] - 1
            slope = SLOPE * excess + (max(excess, 0) / SLACK) ** 3
            prices[part, kind] = slope * part_edges / state.capacity[kind]
    return prices


@compiled(error_model="numpy")
def _propose_parts(state: Grouping, part_edges: float, noise: float, seed: int, block: Block) -> Moves:
    """For each node of the block, the best part at the present prices."""
    prices, size = _prices(state, part_edges), len(block.offsets) - 1
    parts = len(prices)
    targets, gains = state.groups[block.first : block.first + size].copy(), np.zeros(size, np.float32)
    tail_parts = state.groups[block.tails]
    neighbours, candidates = np.zeros(parts, np.int32), np.empty(parts + 2, np.int32)
    for place in range(size):
        node, n_candidates = block.first + place, 0
        start, stop = block.offsets[place], block.offsets[place + 1]
        for edge in range(start, stop):
            tail, part = block.tails[edge], tail_parts[edge]
            if _visited(block.first, node, tail):
                if tail == node:
                    continue
                part = targets[tail - block.first]
            candidates[n_candidates] = part
            n_candidates += neighbours[part] == 0  # Keep the candidate if it is new.
            neighbours[part] += 1

        # A random part is a candidate too, so a node can leave a full part that has all its neighbours.
        own = state.groups[node]
        candidates[n_candidates], candidates[n_candidates + 1] = own, int(_uniform(seed, node, parts) * parts)
        spread = noise * np.sqrt(stop - start)
        nodes, edges = state.loads[node, NODES], state.loads[node, EDGES]
        best_score, best_count = -np.inf, 0.0
        for index in range(n_candidates + 2):
            part = candidates[index]
            count = neighbours[part] + spread * _uniform(seed, node, part)
            score = count - nodes * prices[part, NODES] - edges * prices[part, EDGES]
            if score > best_score:
                best_score, best_count, targets[place] = score, count, part
        gains[place] = best_count - neighbours[own] - spread * _uniform(seed, node, own)
        for index in range(n_candidates):
            neighbours[candidates[index]] = 0
    return Moves(targets, gains)


@compiled(error_model="numpy")
def _move_to_parts(state: Grouping, part_edges: float, first: int, moves: Moves) -> None:
    """Make the proposed moves that still pay. Each one changes the prices for those after it."""
    for place, target in enumerate(moves.targets):
        node = first + place
        own = state.groups[node]
        if target == own:
            continue
        cost = 0.0
        for kind in (NODES, EDGES):
            share = state.capacity[kind]
            load = state.loads[node, kind] / share
            there, here = state.totals[target, kind] / share, state.totals[own, kind] / share
            cost += _penalty(there + load) - _penalty(there) + _penalty(here - load) - _penalty(here)
        if moves.gains[place] > cost * part_edges:
            _move(state, node, target)
