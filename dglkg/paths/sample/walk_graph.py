"""The edges that a path may use, laid out for random walks and for exact searches."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import INTERACT, LIKES, decode_relation, reverse_relation
from dglkg.errors import DglkgError
from dglkg.graph.edges import Edges
from dglkg.partitioning import sorted_edges
from dglkg.scoring.pieces import ROWS_AT_ONCE, expanded, whole_rows
from dglkg.storage.arrays import Spool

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

    @classmethod
    def of(cls, pieces: Iterable[Edges], n_nodes: int) -> "Adjacency":
        """From pieces of edges in the order of their heads. A large result is mapped."""
        offsets, tails, relations = np.zeros(n_nodes + 1, np.int64), Spool(), Spool()
        for edges in pieces:
            offsets[1:] += np.bincount(edges.heads, minlength=n_nodes)
            tails.add(edges.tails.astype(np.int32, copy=False))
            relations.add(edges.relations.astype(np.int32, copy=False))
        if offsets.cumsum(out=offsets)[-1] >= 2**31:
            raise DglkgError(f"paths can be sampled on 2³¹ edges at most, and this graph has {offsets[-1]:,}")
        return cls(offsets.astype(np.int32), tails.finish(), relations.finish())

    def pieces(self) -> Iterator[Edges]:
        """The edges again, in bounded pieces of whole rows. There is always at least one."""
        for rows in whole_rows(self.offsets, ROWS_AT_ONCE):
            start, stop = rows.start, rows.stop
            heads = np.arange(start, stop).repeat(np.diff(self.offsets[start : stop + 1]))
            span = slice(self.offsets[start], self.offsets[stop])
            yield Edges(heads, self.relations[span], self.tails[span])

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
    def of(cls, data: Dataset, max_degree: int | None = None) -> "WalkGraph":
        """Every triple and training interaction, without the entities of more than `max_degree` edges."""
        first_entity, n_nodes = data.catalogue.node_range.stop, data.n_nodes
        edges = _usable(sorted_edges(data, True, None), n_nodes, first_entity, max_degree)
        degrees = np.diff(edges.offsets)

        def repeated(piece: Edges) -> Edges:
            copies = _copies(piece, degrees, first_entity)
            return Edges(*(column.repeat(copies) for column in piece))

        choices = Adjacency.of(map(repeated, edges.pieces()), n_nodes)
        neighbours = Adjacency.of(map(_sorted_by_tail, edges.pieces()), n_nodes)
        return cls(choices, neighbours, np.log(np.maximum(degrees, 1), dtype=np.float32))

    def without_known_items(self, visit: Visit) -> Visit:
        """The visit with its items sorted and distinct, and without those in the user's history."""
        tails, relations = self.neighbours.edges_of(Visit(visit.user, visit.items[:0]))
        return Visit(int(visit.user), np.setdiff1d(visit.items, tails[relations == LIKES]).astype(np.int32))

    def first_hops(self, users: np.ndarray, rows: np.ndarray, items: np.ndarray) -> Adjacency:
        """Like `neighbours`, with a row for each of `users`: their facts, and as their only likes the `items`
        that `rows` gives them. A visitor's stand-in has no facts."""
        offsets, last = self.neighbours.offsets, len(self.log_degrees)
        owners, edges = expanded(offsets[users.clip(max=last)], offsets[(users + 1).clip(max=last)])
        own = Edges(owners, self.neighbours.relations[edges], self.neighbours.tails[edges])
        liked = Edges(rows.astype(np.int64), np.full(len(rows), LIKES), items)
        both = Edges(*map(np.append, own.where(own.relations != LIKES), liked))
        return Adjacency.of([_sorted_by_tail(both)], len(users))

    def neighbours_of(self, visits: Sequence[Visit]) -> Adjacency:
        """Like `neighbours`, with a row for each visit that has the user's old and new edges."""
        rows = []
        for visit in visits:
            tails, relations = self.neighbours.edges_of(visit)
            order = np.argsort(tails, kind="stable")
            rows.append((tails[order], relations[order]))
        offsets = np.cumsum([0] + [len(tails) for tails, _ in rows], dtype=np.int32)
        return Adjacency(offsets, *map(np.concatenate, zip(*rows, strict=True)))


def _usable(pieces: Iterable[Edges], n_nodes: int, first_entity: int, max_degree: int | None) -> Adjacency:
    """Drop self-loops, entities past `max_degree`, and entities with one neighbour, which no path crosses."""
    edges = Adjacency.of((piece.where(piece.heads != piece.tails) for piece in pieces), n_nodes)
    usable = np.zeros(n_nodes, bool)
    for heads, _, tails in edges.pieces():
        usable[heads[tails != edges.tails[edges.offsets[heads]]]] = True
    if max_degree:
        usable &= np.diff(edges.offsets) <= max_degree
    usable[:first_entity] = True
    return Adjacency.of(
        (each.where(usable[each.heads] & usable[each.tails]) for each in edges.pieces()), n_nodes
    )


def _sorted_by_tail(edges: Edges) -> Edges:
    """Parallel edges come in the order that they have at their other end."""
    order = np.argsort(edges.heads << 16 | reverse_relation(edges.relations), kind="stable")
    return edges.where(order[np.argsort((edges.heads << 32 | edges.tails)[order], kind="stable")])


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
