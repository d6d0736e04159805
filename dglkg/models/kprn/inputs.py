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
from dglkg.graph.edges import Edges
from dglkg.graph.paths import Paths
from dglkg.models.kprn.lstm import PrefixTree
from dglkg.models.kprn.settings import KPRNConfig
from dglkg.paths.count.walk import Walk
from dglkg.paths.sample.finder import PathFinder
from dglkg.paths.sample.walk_graph import WalkGraph
from dglkg.paths.sample.walks import CACHE_BYTES
from dglkg.resources import map_ahead

# An epoch visits users in a random order, so it is much faster if all their walks fit in the cache.
EPOCH_CACHE_BYTES = 2**30
NO_GUESTS = np.empty(0, np.float32)


class PathBatch(NamedTuple):
    """Some pairs and their paths. Nodes are given by their places in `numbers`."""

    numbers: Tensor  # [nodes]: the distinct nodes, in ascending order
    types: Tensor  # [nodes]
    interactions: Tensor  # [nodes]: how many each has in the graph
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
    history: sp.csr_array  # [users, items]
    types: np.ndarray  # [nodes]
    interactions: np.ndarray  # [nodes]
    through_users: Walk
    through_facts: Walk
    end_relation: int

    @classmethod
    def of(cls, config: KPRNConfig, data: Dataset) -> "Graph":
        return cls(
            edges=WalkGraph.of(data, Edges.of(data), config.max_degree),
            history=data.history,
            types=data.types,
            interactions=np.bincount(data.train.ravel(), minlength=data.n_nodes).astype(np.float32),
            through_users=Walk(data),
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

    def batch(
        self,
        users: np.ndarray,
        items: np.ndarray,
        paths: Paths,
        counts: np.ndarray,
        guest_interactions: np.ndarray = NO_GUESTS,
    ) -> PathBatch:
        """The network's input for these pairs of node numbers.

        A *guest* is a user as the graph does not have them: a visitor, or a known user with more items.
        Guest g has the number n_nodes + g, and `guest_interactions[g]` interactions.
        """
        # Both tables have a spare last entry, which the padding of -1 selects.
        size = len(self.types) + len(guest_interactions) + 1
        is_used, places = np.zeros(size, bool), np.empty(size, np.int64)
        is_used[users] = is_used[items] = is_used[paths.nodes] = True
        numbers = np.flatnonzero(is_used[:-1])
        places[numbers], places[-1] = np.arange(len(numbers)), -1

        nodes, guests = np.split(numbers, [np.searchsorted(numbers, len(self.types))])
        interactions = [self.interactions[nodes], guest_interactions[guests - len(self.types)]]
        arrays = {
            "numbers": numbers,
            "types": np.concatenate([self.types[nodes], np.full(len(guests), USER)]),
            "interactions": np.concatenate(interactions, dtype=np.float32),
            "users": places[users],
            "items": places[items],
            "counts": counts,
            "pairs": paths.pairs,
            "log_weights": paths.log_weights,
        }
        tree = PrefixTree.of(places.take(paths.nodes), paths.relations, self.end_relation)
        return PathBatch(tree=tree, **{name: torch.from_numpy(array) for name, array in arrays.items()})


def end_relation(data: Dataset) -> int:
    """The relation of a path's last step. It comes after all directed relations."""
    return encode_relation(len(data.relations))


class BatchMaker:
    """Makes batches from these pairs of known users and items, as node numbers.

    The walks and counts of all the pairs are found at once, which costs far less than a batch at a time.
    """

    def __init__(
        self, config: KPRNConfig, data: Dataset, graph: Graph, users: np.ndarray, items: np.ndarray, draw: int
    ) -> None:
        self.graph, self.users, self.items = graph, users, items
        self.counts = graph.counts(config, graph.history, users, data.catalogue.columns(items))
        self.finder = graph.finder(config, data, draw)
        self.finder.prepare(users, items)

    def batches(self, sizes: Iterable[int], device: torch.device) -> Iterator[PathBatch]:
        """The pairs in order, in batches of these sizes. Threads make them while the caller computes."""
        # One thread keeps a CPU busy. A GPU needs more, and leaves all of this process's threads free.
        threads = 1 if device.type == "cpu" else torch.get_num_threads()
        ends = np.cumsum([0, *sizes])
        with ThreadPoolExecutor(threads) as pool:
            yield from map_ahead(pool, self._batch, map(slice, ends[:-1], ends[1:]), threads)

    def _batch(self, pairs: slice) -> PathBatch:
        users, items = self.users[pairs], self.items[pairs]
        return self.graph.batch(users, items, self.finder(users, items), self.counts[pairs])


def pairs_at_once(config: KPRNConfig, device: torch.device) -> int:
    """How many pairs to score in one batch. A CPU is fastest with a batch that fits its cache."""
    paths = 2**14 if device.type == "cpu" else 2**17
    return max(1, paths // config.per_pair)
