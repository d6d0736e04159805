"""Weighted path counts along the routes. The hybrid's ranker, KPRN and the walk model read them.

With x the user's weights on a route's starts, A and B its two hops, and D the degrees of the starts, the
shared nodes and the items, a count is the vector

    x · Ds^−a · A · Dm^−m · B · Di^−c

The powers (a, m, c) say how much a path through a well-connected node is discounted.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.paths.count.counts import SparseRows, excluding, follow, meet, strongest
from dglkg.paths.count.recency import Recency
from dglkg.paths.count.routes import PathRoute, Routes
from dglkg.scoring.lists import batches, rows_at_once
from dglkg.scoring.queries import Queries

# What a count starts from. It may also name another count, whose best items are then the starts.
HISTORY, RECENT, PROFILE = "history", "recent history", "profile"
# The most edges that one hop forward follows for one query.
EDGE_LIMIT = 50_000
FURTHER_STARTS = 100  # how many of one count's best items another count starts from
RELATIONS = 10  # the most relations that get a count of their own
LOYALTY_USERS = 20_000  # the most histories from which loyalty is estimated
ONE_PATH = 1e-3  # about what a single path between ordinary nodes counts for


class PathCount(NamedTuple):
    name: str
    part: str  # the part of the hybrid that it belongs to, which is kept or left out whole
    start: str
    route: PathRoute
    start_factors: np.ndarray
    shared_factors: np.ndarray
    item_factors: np.ndarray


def _count(name: str, part: str, start: str, route: PathRoute, a: float, m: float, c: float) -> PathCount:
    factors = route.start_degrees**-a, route.shared_degrees**-m, route.item_degrees**-c
    return PathCount(name, part, start, route, *factors)


class PathCounts:
    """The counts that a data set allows, by name.

    Args:
        data: The training interactions and the facts are read.
        without: Parts whose counts are not built.
        relations: The relations that get a count of their own. By default, the most shared.
    """

    def __init__(self, data: Dataset, without: Collection[str], relations: list[str] | None = None) -> None:
        self.routes = Routes(data)
        self.recency = None if data.times("train") is None or "time" in without else Recency(data)
        if relations is None:
            shared = self.routes.most_shared_relations(RELATIONS)
            relations = [data.relations[relation] for relation in shared] if len(shared) > 1 else []
        self.relations = [name for name in relations if name in data.relations and "relations" not in without]
        self.counts = {count.name: count for count in self._counts() if count.part not in without}

    def knows(self, queries: Queries) -> np.ndarray:
        """Which queries have a history, or facts that are counted."""
        if "friends" not in self.counts:
            return queries.has_history
        return queries.has_history | self.routes.has_facts[queries.users]

    def _counts(self) -> Iterator[PathCount]:
        routes = self.routes
        users, facts = routes.users, routes.all_facts
        yield _count("users", "counts", HISTORY, users, 0.5, 1, 0.25)
        yield _count("users, rare items", "counts", HISTORY, users, 0.5, 0.5, 0.5)
        yield _count("users, random walk", "counts", HISTORY, users, 1, 1, 0)
        yield _count("users, then users", "counts", "users", users, 0.5, 1, 0.25)
        if len(facts.shared_nodes):
            yield _count("facts", "counts", HISTORY, facts, 0.5, 1, 0.25)
            yield _count("facts, common ones", "counts", HISTORY, facts, 0.5, 0.5, 0.5)
            telling = _count("facts, by loyalty", "counts", HISTORY, facts, 0, 1, 0)
            yield telling._replace(shared_factors=telling.shared_factors * loyalty(routes))
            yield _count("users, then facts", "counts", "users", facts, 0.5, 1, 0.25)
            yield _count("facts, then users", "counts", "facts", users, 0.5, 1, 0.25)
            yield _count("facts, then facts", "counts", "facts", facts, 0.5, 1, 0.25)
        if len(routes.links.shared_nodes):
            yield _count("links", "counts", HISTORY, routes.links, 0, 0, 0)
        for name in self.relations:
            route = routes.relation(routes.data.relations.index(name))
            yield _count(f"relation {name}", "relations", HISTORY, route, 0.5, 1, 0)
        if len(routes.profile_nodes):
            yield _count("peers", "user facts", PROFILE, routes.peers, 1, 0.5, 0.25)
            yield _count("friends", "user facts", PROFILE, routes.friends, 0, 0.5, 0.25)
            yield _count("friends, then users", "user facts", "friends", users, 0.5, 1, 0.25)
        if len(routes.interests.shared_nodes):
            yield _count("interests", "user facts", PROFILE, routes.interests, 0, 1, 0)
        if self.recency:
            yield _count("recent, users", "time", RECENT, users, 0.5, 1, 0.25)
            yield _count("recent, facts", "time", RECENT, facts, 0.5, 1, 0.25)


def loyalty(routes: Routes) -> np.ndarray:
    """For each shared node of `routes.all_facts`, how well it predicts interactions.

    That is the chance that a user's next item is tied to the node, given that one of their items is, less
    what the items' popularity would give. It is high for an author, and near zero for a language.
    """
    ties, interactions = routes.all_facts.back, (routes.interactions > 0).astype(np.float32)
    chance = interactions.sum(0) @ ties.to_scipy() / interactions.nnz
    histories = interactions[np.flatnonzero(interactions.sum(1) > 1)]
    histories = histories[:: histories.shape[0] // LOYALTY_USERS + 1]
    others = histories.sum(1) - 1
    tied = follow(SparseRows.of(histories), ties, EDGE_LIMIT)  # users × nodes: how many of their items
    trials = np.bincount(tied.columns, tied.values, ties.width)
    repeats = np.bincount(tied.columns, tied.values * (tied.values - 1) / others[tied.rows], ties.width)
    excess = np.maximum(repeats - trials * chance, 0)
    # A node that has been seen only a few times gets something of the mean.
    return ((excess + excess.sum() / max(trials.sum(), 1) + 1e-3) / (trials + 3)).astype(np.float32)


class Reach:
    """How far a batch of queries reaches along each count. Hops are taken once, when first needed."""

    def __init__(self, counts: PathCounts, queries: Queries) -> None:
        self.counts, self.queries = counts, queries
        self.history = SparseRows.of(queries.history)
        self._starts: dict[str, SparseRows] = {}
        self._shared: dict[str, SparseRows] = {}
        self._items: dict[str, SparseRows] = {}

    def starts(self, start: str) -> SparseRows:
        """Queries × start nodes. A row is divided by the square root of its number of entries."""
        if start not in self._starts:
            if start == HISTORY:
                rows = self.history
            elif start == PROFILE:
                rows = SparseRows.of(self.counts.routes.profiles[self.queries.users])
            elif start == RECENT and self.counts.recency:
                rows = SparseRows.of(self.counts.recency.recent_history(self.queries))
            else:
                rows = strongest(self.items(start), FURTHER_STARTS)
            self._starts[start] = rows.with_values(rows.values / np.sqrt(rows.lengths)[rows.rows])
        return self._starts[start]

    def shared(self, name: str) -> SparseRows:
        """Queries × shared nodes: the count after its first hop."""
        if name not in self._shared:
            count = self.counts.counts[name]
            starts = self.starts(count.start).scaled(count.start_factors)
            self._shared[name] = follow(starts, count.route.first, EDGE_LIMIT).scaled(count.shared_factors)
        return self._shared[name]

    def items(self, name: str) -> SparseRows:
        """Queries × items: the count for the items in easy reach, other than those in the history."""
        if name not in self._items:
            count = self.counts.counts[name]
            reached = follow(self.shared(name), count.route.onward, EDGE_LIMIT)
            self._items[name] = excluding(reached.scaled(count.item_factors), self.history)
        return self._items[name]

    def at(self, name: str, columns: np.ndarray) -> np.ndarray:
        """The count for each of (queries, n) item columns, which are padded with -1."""
        count = self.counts.counts[name]
        return meet(self.shared(name), count.route.back, columns) * count.item_factors[columns]


class Walk:
    """One count, through users or with `facts` through facts, at the powers (power, power, power / 2).

    At a power of 1 it is a random walk's chance ÷ √degree, which suits dense data. Sparse data does better
    with 0.5. Unlike a `PathCount` it is exact: it samples no hub and has no limit on edges. Its degrees, and
    the length by which a history is divided, are sums of weights. Stored KPRN runs depend on these numbers.

    A `history` is a matrix [histories, items] of interaction weights.
    """

    def __init__(self, data: Dataset, facts: bool = False, power: float = 0.5) -> None:
        ties = data.item_facts if facts else data.history.T.tocsr()  # [items, shared nodes]
        ties = ties[:, np.flatnonzero(np.bincount(ties.indices))]
        item_degrees, shared_degrees = np.maximum(ties.sum(1), 1)[:, None], np.maximum(ties.sum(0), 1)
        last_hop = ties * shared_degrees**-power * item_degrees ** (-power / 2)
        self.outward = SparseRows.of(ties * item_degrees**-power)  # [items, shared nodes]
        self.onward = SparseRows.of(last_hop.T)  # [shared nodes, items]
        self.back = SparseRows.of(last_hop)  # the same hop, reversed

    def rows(self, history: sp.csr_array) -> np.ndarray:
        """The counts for every item, as [histories, items]."""
        counts = np.zeros(history.shape, np.float32)
        for batch in batches(len(counts), rows_at_once(max(self.outward.width, self.onward.width))):
            follow(self._shared(history[batch]), self.onward).to_scipy().toarray(out=counts[batch])
        return counts

    def nearby(self, history: sp.csr_array, edge_limit: int) -> SparseRows:
        """Lower bounds on the counts, from the `edge_limit` last hops that leave the best shared nodes."""
        return follow(self._shared(history), self.onward, edge_limit)

    def evidence(self, history: sp.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The counts from history `rows[n]` to item `columns[n]`, on a log scale that is 0 for no path."""
        order = np.argsort(rows, kind="stable")
        distinct, starts, places = np.unique(rows[order], return_index=True, return_inverse=True)
        turns = np.arange(len(rows)) - starts[places]  # each pair's place among those of its history
        counts = np.empty(len(rows), np.float32)
        for batch in batches(len(distinct), rows_at_once(max(self.outward.width, turns.max(initial=0)))):
            span = slice(*np.searchsorted(places, [batch.start, batch.stop]))
            cells = places[span] - batch.start, turns[span]
            ends = np.full((len(distinct[batch]), turns[span].max() + 1), -1)
            ends[cells] = columns[order[span]]
            counts[order[span]] = meet(self._shared(history[distinct[batch]]), self.back, ends)[cells]
        return np.log1p(counts / ONE_PATH)

    def _shared(self, history: sp.csr_array) -> SparseRows:
        """The counts after two hops, as [histories, shared nodes]."""
        starts = SparseRows.of(history)
        totals = np.maximum(np.bincount(starts.rows, starts.values), 1)
        return follow(starts.with_values(starts.values / totals[starts.rows]), self.outward)
