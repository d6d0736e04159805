"""Walks for a query that brings items of its own: a visitor's list, or a known user's latest items.

The query's new edges are not added to the graph. They matter only for the first hop from the user, because
a path never comes back to the user. So we draw that hop here, and let DGL walk on from where it lands.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dglkg.data.numbering import LIKES
from dglkg.graph.randomness import derive_seed
from dglkg.paths.sample.walk_graph import Adjacency, WalkGraph
from dglkg.paths.sample.walker import Traces, Walker
from dglkg.paths.sample.walks import Walks, store_walks


class Visit(NamedTuple):
    """A user, and items that the graph does not tie to that user."""

    user: int  # a node of the graph, or a visitor's stand-in, which has no edges
    items: np.ndarray  # sorted node numbers


def new_items(graph: WalkGraph, user: int, items: np.ndarray) -> np.ndarray:
    """Those of `items` that are not yet in the user's history, sorted and distinct."""
    tails, relations = _edges(graph.neighbours, Visit(user, items[:0]))
    return np.setdiff1d(items, tails[relations == LIKES]).astype(np.int32)


def visit_neighbours(graph: WalkGraph, visits: Sequence[Visit]) -> Adjacency:
    """A row for each visit, with the user's old and new edges sorted by tail."""
    rows = []
    for visit in visits:
        tails, relations = _edges(graph.neighbours, visit)
        order = np.argsort(tails, kind="stable")
        rows.append((tails[order], relations[order]))
    offsets = np.cumsum([0] + [len(tails) for tails, _ in rows], dtype=np.int32)
    return Adjacency(offsets, *map(np.concatenate, zip(*rows, strict=True)))


def visit_walks(
    graph: WalkGraph, walker: Walker, visits: Sequence[Visit], walks: int, depth: int, seed: int
) -> Walks:
    """A row of walks for each visit. They depend on the seed, the user and the set of items."""
    table = Walks.empty(len(visits), walks, depth)
    for row, visit in enumerate(visits):
        tails, relations = _edges(graph.choices, visit)
        if not len(tails):
            table.counts[row] = 0
            continue
        visit_seed = derive_seed(seed, visit.user, visit.items.tobytes().hex())
        first_hops = np.random.default_rng(visit_seed).integers(len(tails), size=walks)
        onward = walker.walk(tails[first_hops], depth - 1, visit_seed)
        traces = Traces(
            np.column_stack([np.full(walks, visit.user, np.int32), onward.nodes]),
            np.column_stack([relations[first_hops], onward.relations]),
        )
        store_walks(table, np.array([row]), traces, np.array([0]))
    return table


def _edges(adjacency: Adjacency, visit: Visit) -> tuple[np.ndarray, np.ndarray]:
    """The tails and relations of the user's edges in the graph, and then of the visit's."""
    tails, relations = visit.items.astype(np.int32), np.full(len(visit.items), LIKES, np.int32)
    if not 0 <= visit.user < len(adjacency.offsets) - 1:
        return tails, relations
    old_tails, old_relations = adjacency.row(visit.user)
    return np.concatenate([old_tails, tails]), np.concatenate([old_relations, relations])
