"""What the network reads: a graph, and batches of (user, item) pairs with their paths in it."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import USER, encode_relation
from dglkg.data.timeline import starts_of_runs
from dglkg.graph.paths import Paths
from dglkg.models.kprn.lstm import PrefixTree
from dglkg.models.kprn.settings import KPRNConfig
from dglkg.models.kprn.timing import UNTIMED, Clock, Recent
from dglkg.paths.count.counts import SparseRows
from dglkg.paths.count.walk import Walk
from dglkg.paths.sample.finder import PathFinder
from dglkg.paths.sample.walk_graph import WalkGraph
from dglkg.paths.sample.walks import CACHE_BYTES
from dglkg.resources import map_ahead
from dglkg.scoring.pieces import item_totals, usual_gap

# An epoch visits users in a random order, so it is much faster if all their walks fit in the cache.
EPOCH_CACHE_BYTES = 2**30


class Guests(NamedTuple):
    """Users as the graph does not have them, such as visitors. Guest g has the number n_nodes + g."""

    likes: SparseRows  # [guests, items]: the weights of the items that make up each one's embedding
    interactions: np.ndarray  # [guests]


NO_GUESTS = Guests(SparseRows.identity(0), np.empty(0))


class PathBatch(NamedTuple):
    """Some pairs and their paths. Nodes are given by their places in `numbers`, and then guests."""

    numbers: Tensor  # the distinct nodes of the graph, in ascending order
    types: Tensor  # [nodes]
    interactions: Tensor  # [nodes]: how many each has in the graph
    guest_offsets: Tensor  # [guests]: where each one's entries begin in the next two
    guest_items: Tensor
    guest_weights: Tensor
    users: Tensor  # [pairs]
    items: Tensor  # [pairs]
    counts: Tensor  # [pairs, 2]: the log counts of three-hop paths through users, and through facts
    pairs: Tensor  # [paths]: each path's pair
    log_weights: Tensor  # [paths]
    tree: PrefixTree

    def to(self, device: torch.device) -> "PathBatch":
        """The batch on a device. `numbers` stays on the host, where the embeddings' owners are looked up."""
        moved = {name: getattr(self, name).to(device, non_blocking=True) for name in self._fields[1:-1]}
        return PathBatch(self.numbers, tree=self.tree.to(device), **moved)


class Graph(NamedTuple):
    """All that KPRN reads of a data set's training graph. It is arrays only, so ranks can share it."""

    edges: WalkGraph
    history: SparseRows  # [users, items]
    clock: Clock | None  # if the model is ordered
    types: np.ndarray  # [nodes]
    interactions: np.ndarray  # [nodes]
    through_users: Walk
    through_facts: Walk
    end_relation: int

    @classmethod
    def of(cls, config: KPRNConfig, data: Dataset, visible: Dataset | None = None) -> "Graph":
        """`visible` is the data without the interactions that training hides. Large arrays are mapped."""
        unit, data = usual_gap(data), visible or data
        through_users, times = Walk(data), data.times()
        # That count's ties are the history, with no row for a user who has none.
        offsets = data.train[:, 0].searchsorted(np.arange(data.n_users + 1, dtype=data.train.dtype))
        history = through_users.ties._replace(offsets=offsets)
        interactions = np.zeros(data.n_nodes, np.float32)
        interactions[: data.n_users] = history.lengths
        interactions[data.catalogue.rows] = item_totals(data).users
        return cls(
            edges=WalkGraph.of(data, config.max_degree),
            history=history,
            clock=Clock.of(history, times, unit) if config.ordered and times is not None else None,
            types=data.types,
            interactions=interactions,
            through_users=through_users,
            through_facts=Walk(data, facts=True),
            end_relation=end_relation(data),
        )

    def finder(self, config: KPRNConfig, data: Dataset, draw: int = 0) -> PathFinder:
        """`draw` is the epoch in training, and 0 for validation and serving."""
        cache_bytes = EPOCH_CACHE_BYTES if draw else CACHE_BYTES
        return PathFinder(data, config, self.edges, draw, config.fill_paths, cache_bytes)

    def counts(
        self, config: KPRNConfig, history: sp.csr_array, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """`PathBatch.counts` for history `rows[n]` and item `columns[n]`, or zeros if the model reads none.

        Most of the cost is for each distinct row, so ask for many pairs at once.
        """
        if not config.walk_counts:
            return np.zeros((len(rows), 2), np.float32)
        walks = self.through_users, self.through_facts
        return np.column_stack([walk.evidence(history, rows, columns) for walk in walks])

    def recent_paths(
        self, finder: PathFinder, users: np.ndarray, recent: Recent, rows: np.ndarray, items: np.ndarray
    ) -> Paths:
        """The paths from `users[rows[n]]` to `items[n]` that begin with a recent like, or with a fact."""
        liked = self.history.height + recent.likes.columns.astype(np.int64)
        first_hops = self.edges.first_hops(users, recent.likes.rows, liked)
        return finder.from_first_hops(users, first_hops, rows, items)

    def timed_batch(
        self, recent: Recent, rows: np.ndarray, items: np.ndarray, paths: Paths, counts: np.ndarray
    ) -> PathBatch:
        """`batch` for an ordered model, to which every query is a guest."""
        assert self.clock
        timings = self.clock.timings(paths, recent, rows)
        # A timed step has a relation of its own for each timing and direction. They follow the end relation.
        timed = self.end_relation + 1 + 2 * timings + paths.relations
        paths = paths._replace(relations=np.where(timings == UNTIMED, paths.relations, timed))
        return self.batch(len(self.types) + rows, items, paths, counts, Guests(recent.likes, recent.counts))

    def batch(
        self,
        users: np.ndarray,
        items: np.ndarray,
        paths: Paths,
        counts: np.ndarray,
        guests: Guests = NO_GUESTS,
    ) -> PathBatch:
        """The network's input for these pairs of node numbers, of which the users may be guests."""
        n_nodes, n_guests = len(self.types), len(guests.interactions)
        nodes = np.column_stack([users[paths.pairs], paths.nodes[:, 1:]])
        liked = self.history.height + guests.likes.columns.astype(np.int64)
        # Both tables have a spare last entry, which the padding of -1 selects.
        is_used, places = np.zeros(n_nodes + n_guests + 1, bool), np.empty(n_nodes + n_guests + 1, np.int64)
        is_used[users] = is_used[items] = is_used[nodes] = is_used[liked] = True
        numbers = np.flatnonzero(is_used[:n_nodes])
        places[numbers] = np.arange(len(numbers))
        places[n_nodes:] = np.append(len(numbers) + np.arange(n_guests), -1)
        arrays = {
            "numbers": numbers,
            "types": np.concatenate([self.types[numbers], np.full(n_guests, USER)]),
            "interactions": np.concatenate(
                [self.interactions[numbers], guests.interactions], dtype=np.float32
            ),
            "guest_offsets": guests.likes.offsets[:-1],
            "guest_items": places[liked],
            "guest_weights": guests.likes.values,
            "users": places[users],
            "items": places[items],
            "counts": counts,
            "pairs": paths.pairs,
            "log_weights": paths.log_weights,
        }
        tree = PrefixTree.of(places.take(nodes), paths.relations, self.end_relation)
        return PathBatch(tree=tree, **{name: torch.from_numpy(array) for name, array in arrays.items()})


def end_relation(data: Dataset) -> int:
    """The relation of a path's last step. It comes after all directed relations."""
    return encode_relation(len(data.relations))


class BatchMaker:
    """Makes batches from these pairs of known users and items, as node numbers.

    An ordered model sees each pair's user just before its entry in `times`. The walks of all the pairs are
    found at once, and so are an unordered model's counts, which costs far less than a batch at a time.
    """

    def __init__(
        self,
        config: KPRNConfig,
        data: Dataset,
        graph: Graph,
        users: np.ndarray,
        items: np.ndarray,
        times: np.ndarray,
        draw: int,
    ) -> None:
        self.config, self.data, self.graph = config, data, graph
        self.users, self.items, self.times = users, items, times
        self.finder = graph.finder(config, data, draw)
        self.finder.prepare(users[:0] if graph.clock else users, items)
        if not graph.clock:
            distinct, rows = np.unique(users, return_inverse=True)
            history = graph.history.take(distinct).to_scipy()
            self.counts = graph.counts(config, history, rows, data.catalogue.columns(items))

    def batches(self, sizes: Iterable[int], device: torch.device) -> Iterator[PathBatch]:
        """The pairs in order, in batches of these sizes. Threads make them while the caller computes."""
        # One thread keeps a CPU busy. A GPU needs more, and leaves all of this process's threads free.
        threads = 1 if device.type == "cpu" else torch.get_num_threads()
        ends = np.cumsum([0, *sizes])
        with ThreadPoolExecutor(threads) as pool:
            yield from map_ahead(pool, self._batch, map(slice, ends[:-1], ends[1:]), threads)

    def _batch(self, pairs: slice) -> PathBatch:
        config, data, graph = self.config, self.data, self.graph
        users, items, times = self.users[pairs], self.items[pairs], self.times[pairs]
        if not graph.clock:
            return graph.batch(users, items, self.finder(users, items), self.counts[pairs])
        is_first = starts_of_runs(users, times)
        users, rows = users[is_first], is_first.cumsum() - 1
        recent = Recent.before(data, users, times[is_first], config.history)
        counts = graph.counts(config, recent.likes.to_scipy(), rows, data.catalogue.columns(items))
        paths = graph.recent_paths(self.finder, users, recent, rows, items)
        return graph.timed_batch(recent, rows, items, paths, counts)


def pairs_at_once(config: KPRNConfig, device: torch.device) -> int:
    """How many pairs to score in one batch. A CPU is fastest with a batch that fits its cache."""
    paths = 2**14 if device.type == "cpu" else 2**17
    return max(1, paths // config.per_pair)
