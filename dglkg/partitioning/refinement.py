"""Improve a partition by moving single nodes.

A node moves to the part that holds most of its neighbours, after two corrections. Each part charges a price
for nodes and for edges, which rises steeply once the part has more than its share, and this keeps both in
balance. And early sweeps add noise to the counts of neighbours, as in simulated annealing, which gets the
partition out of poor local optima.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dglkg.compiled import compiled
from dglkg.partitioning.disk_graph import Block, DiskGraph
from dglkg.partitioning.moves import EDGES, NODES, gather, move, total_loads, uniform, visited
from dglkg.progress import track

# At this much above its share, a part charges as much for an edge as cutting that edge would cost.
SLACK = 0.1
# A gentle price that also applies below the share, so that a part is not drained for a small gain.
SLOPE = 0.1
# Each sweep's noise, as a multiple of the square root of a node's degree. The last still breaks ties.
NOISES = [*np.linspace(1, 0, 13, endpoint=False), 1e-3, 1e-3, 1e-3]


class State(NamedTuple):
    """A partition under way."""

    owners: np.ndarray  # each node's part
    loads: np.ndarray  # (nodes, 2)
    totals: np.ndarray  # (parts, 2): each part's load
    shares: np.ndarray  # (2,): a part's load under perfect balance
    part_edges: float  # a part's share of this graph's edges, which may be a sample of the input's


class Moves(NamedTuple):
    """The proposals for a block's nodes."""

    targets: np.ndarray  # the part to move to, which may be the node's own
    gains: np.ndarray  # how many more neighbours the node has there, noise included


def refine(
    graph: DiskGraph, loads: np.ndarray, owners: np.ndarray, parts: int, random: np.random.Generator
) -> None:
    """Lower the cut and restore the balance, by changing `owners` in place.

    Args:
        graph: The input graph, or a graph of clusters.
        loads: Each node's load, with shape (nodes, 2).
        owners: Each node's part, as int16.
        parts: The number of parts.
        random: The source of the noise.
    """
    totals = total_loads(loads, owners, parts)
    state = State(owners, loads, totals, totals.mean(axis=0), max(graph.n_edges, 1) / parts)
    for noise in track(NOISES, "Refining", len(NOISES)):
        for first, moves in graph.sweep(partial(_propose, state, noise, random.integers(2**62))):
            _apply(state, first, moves)


@compiled(inline="always")
def _penalty(fullness: float) -> float:
    """The cost of a part that holds `fullness` times its share of one load, in units of `part_edges`."""
    return SLOPE * (fullness - 1) ** 2 / 2 + SLACK * (max(fullness - 1, 0) / SLACK) ** 4 / 4


@compiled(error_model="numpy")
def _prices(state: State) -> np.ndarray:
    """What each part charges for a node and for an edge, in cut edges. This is the slope of `_penalty`."""
    prices = np.empty_like(state.totals)
    for part in range(len(prices)):
        for kind in (NODES, EDGES):
            excess = state.totals[part, kind] / state.shares[kind] - 1
            slope = SLOPE * excess + (max(excess, 0) / SLACK) ** 3
            prices[part, kind] = slope * state.part_edges / state.shares[kind]
    return prices


@compiled(error_model="numpy")
def _propose(state: State, noise: float, seed: int, block: Block) -> Moves:
    """For each node of the block, the best part at the present prices."""
    prices, size = _prices(state), len(block.offsets) - 1
    parts = len(prices)
    targets, gains = state.owners[block.first : block.first + size].copy(), np.zeros(size, np.float32)
    tail_parts = gather(state.owners, block.tails)
    neighbours, candidates = np.zeros(parts, np.int32), np.empty(parts + 2, np.int32)
    for place in range(size):
        node, n_candidates = block.first + place, 0
        start, stop = block.offsets[place], block.offsets[place + 1]
        for edge in range(start, stop):
            tail, part = block.tails[edge], tail_parts[edge]
            if visited(block.first, node, tail):
                if tail == node:
                    continue
                part = targets[tail - block.first]
            candidates[n_candidates] = part
            n_candidates += neighbours[part] == 0
            neighbours[part] += 1

        # A random part is a candidate too, so a node can leave a full part that has all its neighbours.
        own = state.owners[node]
        candidates[n_candidates], candidates[n_candidates + 1] = own, int(uniform(seed, node, parts) * parts)
        spread = noise * np.sqrt(stop - start)
        nodes, edges = state.loads[node, NODES], state.loads[node, EDGES]
        best_score, best_count = -np.inf, 0.0
        for index in range(n_candidates + 2):
            part = candidates[index]
            count = neighbours[part] + spread * uniform(seed, node, part)
            score = count - nodes * prices[part, NODES] - edges * prices[part, EDGES]
            if score > best_score:
                best_score, best_count, targets[place] = score, count, part
        gains[place] = best_count - neighbours[own] - spread * uniform(seed, node, own)
        for index in range(n_candidates):
            neighbours[candidates[index]] = 0
    return Moves(targets, gains)


@compiled(error_model="numpy")
def _apply(state: State, first: int, moves: Moves) -> None:
    """Make the proposed moves that still pay. Each one changes the prices for those after it."""
    for place, target in enumerate(moves.targets):
        node = first + place
        own = state.owners[node]
        if target == own:
            continue
        cost = 0.0
        for kind in (NODES, EDGES):
            share = state.shares[kind]
            load = state.loads[node, kind] / share
            there, here = state.totals[target, kind] / share, state.totals[own, kind] / share
            cost += _penalty(there + load) - _penalty(there) + _penalty(here - load) - _penalty(here)
        if moves.gains[place] > cost * state.part_edges:
            move(state.owners, state.loads, state.totals, node, target)
