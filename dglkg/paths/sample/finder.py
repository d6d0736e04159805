"""Find paths for pairs of node numbers. This file puts the stages of the search together."""

from collections.abc import Sequence

import numpy as np

from dglkg.config import PathSettings
from dglkg.data.dataset import Dataset
from dglkg.graph.edges import Edges
from dglkg.graph.paths import Paths
from dglkg.graph.randomness import derive_seed
from dglkg.paths.sample.joining import join_walks
from dglkg.paths.sample.patterns import parse_patterns
from dglkg.paths.sample.short_paths import Rules, add_short_paths
from dglkg.paths.sample.slots import Ends, PathSlots
from dglkg.paths.sample.visits import Visit, new_items, visit_neighbours, visit_walks
from dglkg.paths.sample.walk_cache import CACHE_BYTES, WalkCache
from dglkg.paths.sample.walk_graph import Adjacency, WalkGraph
from dglkg.paths.sample.walker import Walker
from dglkg.paths.sample.weights import log_weights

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
        self.settings = settings
        self.graph = graph or WalkGraph.of(data, Edges.of(data), settings.max_degree)
        self._patterns = parse_patterns(settings.patterns, data.relations, settings.max_hops)
        self._short_rules = Rules(self._patterns, settings.walks, fill)
        self._seed = derive_seed(settings.seed, draw, "paths")
        self._depth = (settings.max_hops + 1) // 2  # the hops of a walk, which is the longer half of a path
        self._walker = Walker(self.graph.choices)
        users_and_items = data.n_users + data.n_items
        self._cache = WalkCache(
            self._walker, users_and_items, settings.walks, self._depth, self._seed, cache_bytes
        )

    def __call__(self, users: np.ndarray, items: np.ndarray) -> Paths:
        """The paths from `users[n]` to `items[n]` for each n. Both are node numbers."""
        users, items = users.astype(np.int64), items.astype(np.int64)
        chunks = self.chunks(len(users)) or [slice(0, 0)]
        found = [self._for_known_users(users[chunk], items[chunk]) for chunk in chunks]
        return Paths.merged(found, [np.arange(len(users))[chunk] for chunk in chunks])

    def for_visits(self, visits: Sequence[Visit], rows: np.ndarray, items: np.ndarray) -> Paths:
        """The paths from `visits[rows[n]]` to the node `items[n]` for each n.

        A visit's items count as interactions of its user. A known user who brings no new item gets the
        same paths as from a plain call.
        """
        visits = [Visit(int(user), new_items(self.graph, user, liked)) for user, liked in visits]
        users = np.array([visit.user for visit in visits], np.int64)[rows]
        n_nodes = len(self.graph.log_degrees)
        unchanged = np.array([0 <= user < n_nodes and not len(liked) for user, liked in visits], bool)[rows]

        places = [np.flatnonzero(unchanged)]
        found = [self(users[unchanged], items[unchanged])]
        changed = np.flatnonzero(~unchanged)
        for chunk in self.chunks(len(changed)):
            pairs = changed[chunk]
            used, used_rows = np.unique(rows[pairs], return_inverse=True)
            ends = Ends(users[pairs], used_rows.astype(np.int64))
            found.append(
                self._for_new_edges([visits[row] for row in used], ends, items[pairs].astype(np.int64))
            )
            places.append(pairs)
        return Paths.merged(found, places)

    def chunks(self, pairs: int) -> list[slice]:
        """Divide this many pairs into runs that are searched at once, and whose walks fit the cache."""
        size = max(1, PATHS_AT_ONCE // self.settings.per_pair)
        if not self._cache.holds_every_node:
            size = min(size, max(1, self._cache.capacity // 8))
        return [slice(start, start + size) for start in range(0, pairs, size)]

    def prepare(self, users: np.ndarray, items: np.ndarray) -> None:
        """Walk these nodes now, as far as the cache has room. That costs less than a few at a time."""
        nodes = np.concatenate([np.unique(items), np.unique(users)])
        self._cache.load(nodes[: self._cache.capacity])

    def _for_known_users(self, users: np.ndarray, items: np.ndarray) -> Paths:
        slots = PathSlots.empty(len(items), self.settings.per_pair, self.settings.max_hops)
        walks, rows = self._cache.walks(np.concatenate([users, items]))
        user_ends, item_ends = Ends(users, rows[: len(users)]), Ends(items, rows[len(users) :])
        join_walks(slots, user_ends, walks, item_ends, walks, self._patterns, self._seed)
        return self._finish(slots, Ends(users, users), self.graph.neighbours, items)

    def _for_new_edges(self, visits: Sequence[Visit], users: Ends, items: np.ndarray) -> Paths:
        """`users.rows` are places in `visits`."""
        slots = PathSlots.empty(len(items), self.settings.per_pair, self.settings.max_hops)
        user_walks = visit_walks(
            self.graph, self._walker, visits, self.settings.walks, self._depth, self._seed
        )
        item_walks, item_rows = self._cache.walks(items)
        join_walks(slots, users, user_walks, Ends(items, item_rows), item_walks, self._patterns, self._seed)
        return self._finish(slots, users, visit_neighbours(self.graph, visits), items)

    def _finish(self, slots: PathSlots, users: Ends, user_edges: Adjacency, items: np.ndarray) -> Paths:
        add_short_paths(slots, users, user_edges, items, self.graph.neighbours, self._short_rules)
        return slots.paths(log_weights(slots, self.graph.log_degrees))
