"""Find paths for pairs of node numbers. This file puts the stages of the search together."""

from collections.abc import Callable, Sequence

import numpy as np

from dglkg.config import PathSettings
from dglkg.data.dataset import Dataset
from dglkg.graph.paths import Paths
from dglkg.graph.randomness import derive_seed
from dglkg.paths.sample.joining import Ends, PathSlots, hops_from_user, join_walks
from dglkg.paths.sample.patterns import parse_patterns
from dglkg.paths.sample.short_paths import add_short_paths
from dglkg.paths.sample.walk_graph import Adjacency, Visit, WalkGraph
from dglkg.paths.sample.walks import CACHE_BYTES, WalkCache, Walker
from dglkg.scoring.lists import batches

PATHS_AT_ONCE = 2**17


class PathFinder:
    """Finds up to `settings.per_pair` distinct paths for each (user, item) pair.

    A pair's paths depend on the seed and the draw, and never on the other pairs or on the thread that asks.
    Any number of threads may share a finder.

    Args:
        data: The data set.
        settings: The limits on paths, and the seed.
        graph: The edges that paths may use. By default, every triple and training interaction.
        draw: Each number gives other random walks. Training takes a new draw for every epoch.
        fill: Whether the exact search for short paths fills a pair's budget. Otherwise it adds one path, and
            only to a pair for which the walks found no short one.
        cache_bytes: The most memory for the cache of walks.
    """

    def __init__(
        self,
        data: Dataset,
        settings: PathSettings,
        graph: WalkGraph | None = None,
        draw: int = 0,
        fill: bool = False,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self.settings, self._fill = settings, fill
        self.graph = graph or WalkGraph.of(data, settings.max_degree)
        self._patterns = parse_patterns(settings.patterns, data.relations, settings.max_hops)
        self._seed = derive_seed(settings.seed, draw, "paths")
        depth = (settings.max_hops + 1) // 2  # the hops of a walk, which is the longer half of a path
        self._walker = Walker(self.graph.choices, settings.walks, depth, self._seed)
        self._cache = WalkCache(self._walker, data.n_users + data.n_items, cache_bytes)

    def __call__(self, users: np.ndarray, items: np.ndarray) -> Paths:
        """The paths from `users[n]` to `items[n]` for each n. Both are node numbers."""
        return self._in_chunks(lambda chunk: self._ends(users[chunk]), items)

    def for_visits(self, visits: Sequence[Visit], rows: np.ndarray, items: np.ndarray) -> Paths:
        """The paths from `visits[rows[n]]` to the node `items[n]` for each n.

        A visit's items count as interactions of its user. A known user who brings no new item gets the
        same paths as from a plain call.
        """
        visits = [self.graph.without_known_items(visit) for visit in visits]
        users = np.array([visit.user for visit in visits], np.int64)[rows]
        n_nodes = len(self.graph.log_degrees)
        unchanged = np.array([0 <= user < n_nodes and not len(liked) for user, liked in visits], bool)[rows]

        places = [np.flatnonzero(unchanged)]
        found = [self(users[unchanged], items[unchanged])]
        changed = np.flatnonzero(~unchanged)
        for chunk in self.chunks(len(changed)):
            pairs = changed[chunk]
            used, used_rows = np.unique(rows[pairs], return_inverse=True)
            some = [visits[row] for row in used]
            walks, edges = self._walker.walk_visits(some), self.graph.neighbours_of(some)
            user_ends = Ends(users[pairs], walks, used_rows, edges, used_rows)
            found.append(self._search(user_ends, self._ends(items[pairs])))
            places.append(pairs)
        return Paths.merged(found, places)

    def from_first_hops(
        self, users: np.ndarray, first_hops: Adjacency, rows: np.ndarray, items: np.ndarray
    ) -> Paths:
        """The paths from `users[rows[n]]` to `items[n]` that begin with one of that row's `first_hops`."""
        users, rows = users.astype(np.int64), rows.astype(np.int64)
        walks = self._walker.walk_on(users, first_hops, hops_from_user(self.settings.max_hops))
        return self._in_chunks(lambda at: Ends(users[rows[at]], walks, rows[at], first_hops, rows[at]), items)

    def chunks(self, pairs: int) -> list[slice]:
        """Divide this many pairs into runs that are searched at once, and whose walks fit the cache."""
        size = max(1, PATHS_AT_ONCE // self.settings.per_pair)
        if not self._cache.holds_every_node:
            size = min(size, max(1, self._cache.capacity // 8))
        return list(batches(pairs, size))

    def prepare(self, users: np.ndarray, items: np.ndarray) -> None:
        """Walk these nodes now, as far as the cache has room. That costs less than a few at a time."""
        nodes = np.concatenate([np.unique(items), np.unique(users)], dtype=np.int64)
        self._cache.load(nodes[: self._cache.capacity])

    def _ends(self, nodes: np.ndarray) -> Ends:
        """Users or items as the graph has them."""
        nodes = nodes.astype(np.int64)
        walks, rows = self._cache.walks(nodes)
        return Ends(nodes, walks, rows, self.graph.neighbours, nodes)

    def _in_chunks(self, users_of: Callable[[slice], Ends], items: np.ndarray) -> Paths:
        """The paths to these items. `users_of` gives the other ends of a chunk of the pairs."""
        chunks = self.chunks(len(items)) or [slice(0, 0)]
        found = [self._search(users_of(chunk), self._ends(items[chunk])) for chunk in chunks]
        return Paths.merged(found, [np.arange(len(items))[chunk] for chunk in chunks])

    def _search(self, users: Ends, items: Ends) -> Paths:
        slots = PathSlots.empty(len(items.nodes), self.settings.per_pair, self.settings.max_hops)
        join_walks(slots, users, items, self._patterns, self._seed)
        add_short_paths(slots, users, items, self._patterns, self._fill)
        return slots.paths(self.graph.log_degrees)
