"""Routes: the kinds of path that are counted, as sparse matrices.

A route has two hops. The first leads from a *start* node to a *shared* node, and the second from there to
an item. A start is an item in the user's history, or a node that one of the user's facts names. On some
routes one of the hops stays where it is, and so the shared node is the start or the item.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Literal

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from dglkg.paths.count.counts import SparseRows
from dglkg.paths.count.matrices import (
    Cells,
    column_lengths,
    from_cells,
    row_slices,
    thinned,
    transposed,
    without_empty_rows,
)
from dglkg.paths.count.sequences import Groups, baskets_of, has_baskets, moments_of, nearby, together
from dglkg.scoring.pieces import facts_of, item_totals, training_pieces

# A start or an item with more edges than this keeps a random sample of them, which bounds its cost.
MAX_DEGREE = 4_096
NEIGHBOUR_POWER = 0.25  # by which an item's number of users is discounted as a neighbour of another

# What a route's paths say. On the last four the shared node is the item itself. "after", "before" and
# "together" pass through someone who chose the item after the start, before it, or in one basket with it.
# "again" leads from an item of the history to that very item.
Kind = Literal["users", "facts", "after", "before", "together", "again"]


@dataclass(frozen=True, eq=False)
class PathRoute:
    kind: Kind
    first: SparseRows  # starts × shared nodes
    back: SparseRows  # items × shared nodes
    onward: SparseRows  # shared nodes × items
    shared_nodes: np.ndarray  # the node number of each shared node
    start_degrees: np.ndarray
    shared_degrees: np.ndarray
    item_degrees: np.ndarray

    @property
    def is_empty(self) -> bool:
        return not len(self.first.columns)


class Routes:
    """The routes of a data set. Each is built when it is first asked for.

    What grows with the graph's edges is kept in `arrays`. Given those again, nothing is built twice.
    """

    def __init__(self, data: Dataset, arrays: Mapping[str, np.ndarray] | None = None) -> None:
        self.data, self.catalogue, self.arrays = data, data.catalogue, dict(arrays or {})

    def array(self, name: str, build: Callable[[], np.ndarray]) -> np.ndarray:
        if name not in self.arrays:
            self.arrays[name] = build()
        return self.arrays[name]

    def matrix(self, name: str, width: int, build: Callable[[], SparseRows]) -> SparseRows:
        names = [f"{name}-{part}" for part in SparseRows._fields[:3]]
        if names[0] not in self.arrays:
            self.arrays.update(zip(names, build()[:3], strict=True))
        offsets, columns, values = (self.arrays[each] for each in names)
        # Compiled code indexes with these numbers, and a stranger can forge a run's checksums.
        in_order = offsets[0] == 0 and (offsets[1:] >= offsets[:-1]).all()
        in_range = columns.dtype == np.uint32 and (not len(columns) or columns.max() < width)
        if not (in_order and in_range and offsets[-1] == len(columns) == len(values)):
            raise DglkgError("the stored path counts do not fit this run's data")
        return SparseRows(offsets, columns, values, width)

    @cached_property
    def users(self) -> PathRoute:
        """An item, another user who has it, and their other items."""
        return self._between_items("users", "users", partial(training_pieces, self.data), 1)

    def users_by(self, name: str, cells: Callable[[], Iterable[Cells]]) -> PathRoute:
        """Like `users`, with other weights on the last hop. The cells are of the same users and items."""
        return replace(self._between_items(name, "users", cells, 1), first=self.users.first)

    @cached_property
    def all_facts(self) -> PathRoute:
        """An item, a node that a fact ties to it, and the other items that are tied to that node."""
        return self._between_items("facts", "facts", partial(fact_cells, self.data), 2)

    def relation(self, relation: int) -> PathRoute:
        """Like `all_facts`, for one relation."""
        ties = partial(fact_cells, self.data, lambda facts: facts[:, 1] == relation)
        return self._between_items(f"relation-{relation}", "facts", ties, 2)

    @cached_property
    def links(self) -> PathRoute:
        """An item, and the items that a fact ties to it directly, such as its sequel."""
        return self._to_neighbours("links", self.catalogue.nodes(np.arange(self.catalogue.size)))

    @cached_property
    def interests(self) -> PathRoute:
        """A node in the user's profile, such as their city, and the items that a fact ties to it."""
        return self._to_neighbours("interests", self.profile_nodes)

    @cached_property
    def friends(self) -> PathRoute:
        """A user in the user's profile, and their items."""
        return self._entered(self.users, "friends", _staying(self.profile_nodes, self.data.n_nodes))

    @cached_property
    def peers(self) -> PathRoute:
        """A node in the user's profile, the users who have it in theirs, and their items."""
        return self._entered(self.users, "peers", self._holders)

    @cached_property
    def again(self) -> PathRoute:
        """An item of the history, as itself."""
        stay, nodes = SparseRows.identity(self.catalogue.size), np.array(self.catalogue.node_range)
        degrees = _degrees(item_totals(self.data).users)
        return PathRoute("again", stay, stay, stay, nodes, degrees, degrees, degrees)

    def nearby(self, window: int) -> PathRoute:
        """An item, and those that people chose within `window` likes after it, or before it if negative."""
        first = self.matrix(
            f"within-{window}", self.catalogue.size, lambda: nearby(*self.moments, self._discounts, window)
        )
        return replace(self.again, kind="after" if window > 0 else "before", first=first)

    @cached_property
    def together(self) -> PathRoute:
        """An item, and those that were in one basket with it."""
        first = self.matrix("together", self.catalogue.size, lambda: together(*self.baskets, self._discounts))
        return replace(self.again, kind="together", first=first)

    @cached_property
    def moments(self) -> tuple[Groups, SparseRows]:
        """The moments of data that has times, and items × moments."""
        return self._groups("moments", moments_of)

    @cached_property
    def baskets(self) -> tuple[Groups, SparseRows]:
        """The same for the baskets. With no column for them, a user's moment is a basket."""
        return self._groups("baskets", baskets_of) if has_baskets(self.data) else self.moments

    @cached_property
    def profile_nodes(self) -> np.ndarray:
        """The nodes that users' facts name: attributes, friends and perhaps items."""
        return without_empty_rows(self._holders_by_node)[0]

    @cached_property
    def profiles(self) -> SparseRows:
        """Users × profile nodes. The last row is empty, and serves visitors, whose number is -1."""
        holders = self._holders._replace(width=self.data.n_users + 1)
        return self.matrix("profiles", len(self.profile_nodes), lambda: transposed(holders))

    @cached_property
    def has_facts(self) -> np.ndarray:
        return self.profiles.lengths > 0

    @cached_property
    def fact_counts(self) -> np.ndarray:
        """Each item's number of facts."""

        def count() -> np.ndarray:
            counts = np.zeros(self.catalogue.size, np.int64)
            for facts in facts_of(self.data, self.catalogue.holds):
                np.add.at(counts, self.catalogue.columns(facts[:, 0]), 1)
            return counts

        return self.array("fact-counts", count)

    def most_shared_relations(self, count: int) -> list[int]:
        """The relations with the most facts that tie an item to a node that it shares with another."""

        def shared() -> np.ndarray:
            def cells() -> Iterator[Cells]:
                for facts in facts_of(self.data, self.catalogue.holds):
                    yield facts[:, 2], facts[:, 1], np.ones(len(facts), np.float32)

            items = from_cells(cells, self.data.n_nodes, len(self.data.relations))
            totals = np.zeros(items.width)
            for piece in map(items.take, row_slices(items)):
                totals += np.bincount(piece.columns, piece.values * (piece.values > 1), items.width)
            return totals

        totals = self.array("shared-facts", shared)
        return np.argsort(-totals, kind="stable")[: min(count, np.count_nonzero(totals))].tolist()

    @cached_property
    def _discounts(self) -> np.ndarray:
        return self.again.item_degrees**-NEIGHBOUR_POWER

    @cached_property
    def _holders_by_node(self) -> SparseRows:
        """Nodes × users: who has the node in their profile."""
        data = self.data

        def cells() -> Iterator[Cells]:
            return ((each[:, 2], each[:, 0], None) for each in facts_of(data, lambda at: at < data.n_users))

        return self.matrix("holders", data.n_nodes, lambda: from_cells(cells, data.n_nodes, data.n_nodes))

    @property
    def _holders(self) -> SparseRows:
        """The same, with a row for each profile node."""
        return without_empty_rows(self._holders_by_node)[1]

    def _between_items(
        self, name: str, kind: Kind, cells: Callable[[], Iterable[Cells]], min_items: int
    ) -> PathRoute:
        """From an item to the others that share a node with it. A node must have `min_items` to count."""
        size, n_nodes = self.catalogue.size, self.data.n_nodes
        ties = self.matrix(name, size, lambda: from_cells(cells, n_nodes, size, min_items))
        nodes, onward = without_empty_rows(ties)
        back = self.matrix(f"{name}-back", len(nodes), lambda: thinned(transposed(onward), MAX_DEGREE))
        degrees = self.array(f"{name}-degrees", lambda: _degrees(column_lengths(onward)))
        return PathRoute(kind, back, back, onward, nodes, degrees, _degrees(onward.lengths), degrees)

    def _entered(self, route: PathRoute, name: str, first: SparseRows) -> PathRoute:
        """The route with another first hop, given as starts × node numbers."""
        places, width = np.full(self.data.n_nodes, -1), len(route.shared_nodes)
        places[route.shared_nodes] = np.arange(width)

        def cells() -> Iterator[Cells]:
            for rows in row_slices(first):
                piece = first.take(rows)
                columns = places[piece.columns]
                yield rows.start + piece.rows[columns >= 0], columns[columns >= 0], None

        @cache
        def whole() -> SparseRows:
            return from_cells(cells, first.height, width)

        degrees = self.array(f"{name}-first-degrees", lambda: _degrees(whole().lengths))
        hop = self.matrix(f"{name}-first", width, lambda: thinned(whole(), MAX_DEGREE))
        return replace(route, first=hop, start_degrees=degrees)

    def _to_neighbours(self, name: str, starts: np.ndarray) -> PathRoute:
        is_start = np.zeros(self.data.n_nodes, bool)
        is_start[starts] = True
        ties = partial(fact_cells, self.data, lambda facts: is_start[facts[:, 2]])
        route = self._between_items(name, "facts", ties, 1)
        return self._entered(route, name, _staying(starts, self.data.n_nodes))

    def _groups(self, name: str, build: Callable[[Dataset], Groups]) -> tuple[Groups, SparseRows]:
        def items() -> SparseRows:
            self.arrays[f"{name}-users"], found = build(self.data)
            return found

        matrix = self.matrix(name, self.catalogue.size, items)
        by_item = self.matrix(f"{name}-back", matrix.height, lambda: transposed(matrix))
        return Groups(self.arrays[f"{name}-users"], matrix), by_item


def fact_cells(data: Dataset, is_chosen: Callable[[np.ndarray], np.ndarray] | None = None) -> Iterator[Cells]:
    """The cells of nodes × items, for the items' facts or the chosen ones among them."""
    for facts in facts_of(data, data.catalogue.holds):
        items, _, nodes = (facts[is_chosen(facts)] if is_chosen else facts).T
        yield nodes, data.catalogue.columns(items), None


def _staying(starts: np.ndarray, n_nodes: int) -> SparseRows:
    """The first hop on a route whose starts are its shared nodes."""
    return SparseRows.identity(len(starts))._replace(columns=starts.astype(np.uint32), width=n_nodes)


def _degrees(lengths: np.ndarray) -> np.ndarray:
    """These numbers of edges, with 1 in place of 0, so that a count can be divided by them."""
    return np.maximum(lengths, 1).astype(np.float32)
