"""Weighted path counts along the routes. The hybrid's ranker and the reasons read them.

With x the user's weights on a route's starts, A and B its two hops, and D the degrees of the starts, the
shared nodes and the items, a count is the vector

    x · Ds^−a · A · Dm^−m · B · Di^−c

The powers (a, m, c) say how much a path through a well-connected node is discounted.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.data.timeline import LEAST_DATE
from dglkg.paths.count.counts import SparseRows, excluding, follow, meet, strongest
from dglkg.paths.count.matrices import row_slices
from dglkg.paths.count.recency import Recency, TimedLikes
from dglkg.paths.count.routes import PathRoute, Routes
from dglkg.paths.count.sequences import has_baskets
from dglkg.scoring.pieces import item_totals
from dglkg.scoring.queries import Queries

# What a count starts from. It may also be a weighting, or another count, whose best items are the starts.
HISTORY, RECENT, PROFILE = "history", "recent", "profile"
# Ways to weigh the history, each as a factor for every like.
BY_ORDER: dict[str, Callable[[TimedLikes], np.ndarray]] = {
    "latest": lambda likes: likes.later == 0,
    "last few": lambda likes: 0.7**likes.later,
    "last many": lambda likes: 0.97**likes.later,
}
# These serve only the count of an item's own likes.
FOR_REPEATS: dict[str, Callable[[TimedLikes], np.ndarray]] = {
    "ever": lambda likes: np.ones(len(likes.later)),
    "just now": lambda likes: 0.5 ** (likes.ages * 2),
    "lately": lambda likes: 0.5 ** (likes.ages / 2),
    "long ago": lambda likes: 0.5 ** (likes.ages / 8),
    "last few moments": lambda likes: 0.7**likes.later_moments,
    "last many moments": lambda likes: 0.9**likes.later_moments,
    "share of moments": lambda likes: 1 / (likes.moments[likes.rows] + 1),
    "share since the first": lambda likes: 1 / (likes.moments_since_first + 2),
}
WEIGHTINGS = BY_ORDER | FOR_REPEATS
WINDOWS = {"next": 1, "soon after": 8, "just before": -1, "shortly before": -8}
# The most edges that one hop forward follows for one query.
EDGE_LIMIT = 50_000
FURTHER_STARTS = 100  # how many of one count's best items another count starts from
RELATIONS = 10  # the most relations that get a count of their own
LOYALTY_USERS = 20_000  # the most histories from which loyalty is estimated


class Formula(NamedTuple):
    """A count whose route has not been built yet."""

    name: str
    part: str  # the part of the hybrid that it belongs to, which is kept or left out whole
    start: str
    route: Callable[[], PathRoute]
    powers: tuple[float, float, float]


class PathCount(NamedTuple):
    name: str
    part: str
    start: str
    route: PathRoute
    start_factors: np.ndarray
    shared_factors: np.ndarray
    item_factors: np.ndarray


class PathCounts:
    """The counts that a data set allows, by name.

    Args:
        data: The training interactions and the facts are read.
        without: Parts whose counts are not built.
        relations: The relations that get a count of their own. By default, the most shared.
        names: The only counts to build.
        arrays: Those of the `routes` of an earlier instance, on the same data.
    """

    def __init__(
        self,
        data: Dataset,
        without: Collection[str] = (),
        relations: list[str] | None = None,
        names: Collection[str] | None = None,
        arrays: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.routes = routes = Routes(data, arrays)
        self.without = without
        is_timed = data.times() is not None and not {"time", "repeats"} <= set(without)
        self.recency = Recency(routes) if is_timed else None
        if relations is None:
            shared = [] if "relations" in without else routes.most_shared_relations(RELATIONS)
            relations = [data.relations[relation] for relation in shared] if len(shared) > 1 else []
        self.relations = [name for name in relations if name in data.relations]

        @cache  # Many counts have the same.
        def factors(route: PathRoute, degrees: str, power: float) -> np.ndarray:
            return getattr(route, f"{degrees}_degrees") ** -power

        self.counts: dict[str, PathCount] = {}
        for name, part, start, build, powers in self._formulas():
            is_wanted = start != RECENT if names is None else name in names
            if is_wanted and part not in without and not (route := build()).is_empty:
                found = map(partial(factors, route), ("start", "shared", "item"), powers)
                self.counts[name] = PathCount(name, part, start, route, *found)
        if count := self.counts.get("facts, by loyalty"):
            loyalties = routes.array("loyalty", lambda: loyalty(routes))
            self.counts[count.name] = count._replace(shared_factors=count.shared_factors * loyalties)
        # A count cannot start from one that the data does not allow.
        starts = {HISTORY, RECENT, PROFILE, *WEIGHTINGS, *self.counts}
        self.counts = {name: count for name, count in self.counts.items() if count.start in starts}
        self.reads_profiles = any(count.start == PROFILE for count in self.counts.values())

    def knows(self, users: np.ndarray, has_history: np.ndarray) -> np.ndarray:
        """Which of these users have a history, or facts that are counted."""
        return has_history | self.routes.has_facts[users] if self.reads_profiles else has_history

    def _formulas(self) -> Iterator[Formula]:
        routes, usual = self.routes, (0.5, 1, 0.25)
        users, facts, links, peers, friends, interests, together, again = (
            partial(getattr, routes, name)
            for name in ("users", "all_facts", "links", "peers", "friends", "interests", "together", "again")
        )
        yield Formula("users", "counts", HISTORY, users, usual)
        yield Formula("users, rare items", "counts", HISTORY, users, (0.5, 0.5, 0.5))
        yield Formula("users, random walk", "counts", HISTORY, users, (1, 1, 0))
        yield Formula("users, then users", "counts", "users", users, usual)
        yield Formula("facts", "counts", HISTORY, facts, usual)
        yield Formula("facts, common ones", "counts", HISTORY, facts, (0.5, 0.5, 0.5))
        yield Formula("facts, by loyalty", "counts", HISTORY, facts, (0, 1, 0))
        yield Formula("users, then facts", "counts", "users", facts, usual)
        yield Formula("facts, then users", "counts", "facts", users, usual)
        yield Formula("facts, then facts", "counts", "facts", facts, usual)
        yield Formula("links", "counts", HISTORY, links, (0, 0, 0))
        for name in self.relations:
            relation = partial(routes.relation, routes.data.relations.index(name))
            yield Formula(f"relation {name}", "relations", HISTORY, relation, (0.5, 1, 0))
        yield Formula("peers", "user facts", PROFILE, peers, (1, 0.5, 0.25))
        yield Formula("friends", "user facts", PROFILE, friends, (0, 0.5, 0.25))
        yield Formula("friends, then users", "user facts", "friends", users, usual)
        yield Formula("interests", "user facts", PROFILE, interests, (0, 1, 0))
        if self.recency or has_baskets(routes.data):
            part = "counts" if has_baskets(routes.data) else "time"
            yield Formula("together", part, HISTORY, together, (0.5, 0, 0))
        if not self.recency:
            return
        # Runs of format version 2 read these two. A new run has the weightings by order in their place.
        yield Formula("recent, users", "time", RECENT, users, usual)
        yield Formula("recent, facts", "time", RECENT, facts, usual)
        nearby = {name: cache(partial(routes.nearby, window)) for name, window in WINDOWS.items()}
        for start in BY_ORDER:
            yield Formula(f"{start}, users", "time", start, users, usual)
            yield Formula(f"{start}, facts", "time", start, facts, usual)
            yield Formula(f"{start}, links", "time", start, links, (0, 0, 0))
            yield Formula(f"{start}, together", "time", start, together, (0.5, 0, 0))
            for name, route in nearby.items():
                yield Formula(f"{start}, {name}", "time", start, route, (0.5, 0, 0))
        # Times that are no dates only order each user's own likes, and say nothing of what is in season.
        for start in (HISTORY, "last many") if self.recency.now >= LEAST_DATE else ():
            lately = partial(getattr, self.recency, "users_lately")
            yield Formula(f"{start}, users lately", "time", start, lately, usual)
        for start in WEIGHTINGS if self.recency.returning.any() else ():
            yield Formula(f"{start}, again", "repeats", start, again, (0, 0, 0))


def loyalty(routes: Routes) -> np.ndarray:
    """For each shared node of `routes.all_facts`, how well it predicts interactions.

    That is the chance that a user's next item is tied to the node, given that one of their items is, less
    what the items' popularity would give. It is high for an author, and near zero for a language.
    """
    ties, histories, popularity = routes.all_facts.back, routes.users.onward, item_totals(routes.data).users
    chance, (trials, repeats) = np.zeros(ties.width), np.zeros((2, ties.width))
    for items in row_slices(ties):
        piece = ties.take(items)
        chance += np.bincount(piece.columns, piece.values * popularity[items][piece.rows], ties.width)
    users = np.flatnonzero(histories.lengths > 1)
    histories = histories.take(users[:: len(users) // LOYALTY_USERS + 1])
    for piece in map(histories.take, row_slices(histories, EDGE_LIMIT)):
        # Users × nodes: how many of their items are tied to it.
        tied = follow(piece.with_values(np.ones(len(piece.values))), ties, EDGE_LIMIT)
        others = piece.lengths - 1
        trials += np.bincount(tied.columns, tied.values, ties.width)
        repeats += np.bincount(tied.columns, tied.values * (tied.values - 1) / others[tied.rows], ties.width)
    excess = np.maximum(repeats - trials * chance / popularity.sum(), 0)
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

    @cached_property
    def likes(self) -> TimedLikes:
        assert self.counts.recency
        return TimedLikes(self.queries, self.counts.recency.now)

    def starts(self, start: str) -> SparseRows:
        """Queries × start nodes."""
        if start not in self._starts:
            weighting = WEIGHTINGS.get(start)
            self._starts[start] = self.weighted(weighting(self.likes)) if weighting else self._scaled(start)
        return self._starts[start]

    def weighted(self, factors: np.ndarray) -> SparseRows:
        """Queries × items: the sum of the weights of each item's `likes`, times their factors."""
        # A hop from each item to itself adds up its likes.
        return follow(self.likes.weighted(factors), self.counts.routes.again.first)

    def _scaled(self, start: str) -> SparseRows:
        """Starts whose weights do not fade. A row is divided by the square root of its number of entries."""
        if start == HISTORY:
            rows = self.history
        elif start == PROFILE:
            rows = self.counts.routes.profiles.take(self.queries.users)
        elif start == RECENT:
            likes = self.likes
            later = likes.later - self.queries.requested + likes.beside / 2
            rows = self.weighted(np.where(likes.is_requested, 1, 0.5 ** (later / 5)))
        else:
            rows = strongest(self.items(start), FURTHER_STARTS)
        return rows.with_values(rows.values / np.sqrt(rows.lengths)[rows.rows])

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
