"""The edges that a path may use, laid out for random walks and for exact searches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import INTERACT, LIKES, decode_relation, reverse_relation
from dglkg.graph.edges import Edges

FACT_SHARE = 0.25  # the least share of the steps out of a user or item that follow a fact, if it has any


class Visit(NamedTuple):
    """A user, and items that count as that user's interactions for one query.

    They are not added to the graph. A path never comes back to its user, so only its first hop needs them.
    """

    user: int  # a node of the graph, or a visitor's stand-in, which has no edges
    items: np.ndarray  # node numbers


class Adjacency(NamedTuple):
    """Outgoing edges in CSR form: those of row r are at `offsets[r]:offsets[r + 1]`. All are int32."""

    offsets: np.ndarray
    tails: np.ndarray
    relations: np.ndarray  # directed relations

    def edges_of(self, visit: Visit) -> tuple[np.ndarray, np.ndarray]:
        """The tails and relations of the user's edges in the graph, and then of the visit's."""
        is_known = 0 <= visit.user < len(self.offsets) - 1
        row = slice(self.offsets[visit.user], self.offsets[visit.user + 1]) if is_known else slice(0)
        tails = np.concatenate([self.tails[row], visit.items], dtype=np.int32)
        return tails, np.concatenate([self.relations[row], np.full(len(visit.items), LIKES, np.int32)])


class WalkGraph(NamedTuple):
    """The same edges in two layouts, each with a row for every node."""

    choices: Adjacency  # a walk picks uniformly from a row, so an edge that is repeated is likelier
    neighbours: Adjacency  # each edge once, and each row sorted by tail
    log_degrees: np.ndarray

    @classmethod
    def of(cls, data: Dataset, edges: Edges, max_degree: int | None = None) -> "WalkGraph":
        """Lay out `edges`, without the entities that have more than `max_degree` edges."""
        first_entity = data.catalogue.node_range.stop
        edges = _usable(edges, data.n_nodes, first_entity, max_degree)
        offsets = edges.offsets(data.n_nodes).astype(np.int32)
        degrees = np.diff(offsets)

        copies = _copies(edges, degrees, first_entity)
        choices = Adjacency(
            np.append(0, np.cumsum(copies))[offsets].astype(np.int32),
            np.repeat(edges.tails, copies),
            np.repeat(edges.relations, copies),
        )
        # Every edge is there in both directions, so the transpose is the same graph with sorted rows.
        shape = (data.n_nodes, data.n_nodes)
        transpose = sp.csr_array((reverse_relation(edges.relations), edges.tails, offsets), shape).tocsc()
        neighbours = Adjacency(offsets, transpose.indices.astype(np.int32, copy=False), transpose.data)
        return cls(choices, neighbours, np.log(np.maximum(degrees, 1), dtype=np.float32))

    def without_known_items(self, visit: Visit) -> Visit:
        """The visit with its items sorted and distinct, and without those in the user's history."""
        tails, relations = self.neighbours.edges_of(Visit(visit.user, visit.items[:0]))
        return Visit(int(visit.user), np.setdiff1d(visit.items, tails[relations == LIKES]).astype(np.int32))

    def neighbours_of(self, visits: Sequence[Visit]) -> Adjacency:
        """Like `neighbours`, with a row for each visit that has the user's old and new edges."""
        rows = []
        for visit in visits:
            tails, relations = self.neighbours.edges_of(visit)
            order = np.argsort(tails, kind="stable")
            rows.append((tails[order], relations[order]))
        offsets = np.cumsum([0] + [len(tails) for tails, _ in rows], dtype=np.int32)
        return Adjacency(offsets, *map(np.concatenate, zip(*rows, strict=True)))


def _usable(edges: Edges, n_nodes: int, first_entity: int, max_degree: int | None) -> Edges:
    """Drop self-loops, entities past `max_degree`, and entities with one neighbour, which no path crosses."""
    edges = edges.where(edges.heads != edges.tails)
    offsets = edges.offsets(n_nodes)
    differs_from_first = edges.tails != edges.tails[offsets[edges.heads]]
    usable = np.bincount(edges.heads[differs_from_first], minlength=n_nodes) > 0
    if max_degree:
        usable &= np.diff(offsets) <= max_degree
    usable[:first_entity] = True
    return edges.where(usable[edges.heads] & usable[edges.tails])


def _copies(edges: Edges, degrees: np.ndarray, first_entity: int) -> np.ndarray:
    """How many times each edge is repeated among a walk's choices.

    An item's thousand interactions would drown out its five facts. So the facts of a user or item are
    repeated until they make up `FACT_SHARE` of its choices, and a fact that few others share is repeated
    more. DGL's own edge weights would do the same, but cost a pass over a hub's edges at every step.
    """
    is_fact = decode_relation(edges.relations)[0] != INTERACT
    facts = np.flatnonzero(is_fact & (edges.heads < first_entity))
    heads, rarity = edges.heads[facts], degrees[edges.tails[facts]] ** -0.5
    interactions = degrees[heads] - np.bincount(heads)[heads]
    wanted = interactions * FACT_SHARE / (1 - FACT_SHARE) * rarity / np.bincount(heads, rarity)[heads]
    copies = np.ones(len(edges.heads), np.int64)
    copies[facts] = np.maximum(wanted.round(), 1)
    return copies
