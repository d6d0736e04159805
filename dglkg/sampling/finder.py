"""Paths for pairs of numbers. A pair's paths depend on the seed, and never on the other pairs."""

import numpy as np

from dglkg.config import PathSettings
from dglkg.data.dataset import Dataset
from dglkg.graph.hetero import Edges
from dglkg.graph.paths import Paths
from dglkg.graph.randomness import derive_seed
from dglkg.sampling.joining import join_halves
from dglkg.sampling.patterns import parse_patterns
from dglkg.sampling.walks import Halves, WalkGraph

PATHS_AT_ONCE = 2**17


class PathFinder:
    def __init__(
        self, data: Dataset, settings: PathSettings, edges: Edges | None = None, draw: int = 0
    ) -> None:
        self.settings = settings
        self.patterns = parse_patterns(settings.patterns, data.relations, settings.max_hops)
        self.seed = derive_seed(settings.seed, draw, "paths")
        self.graph = WalkGraph(data, edges or Edges.of(data), settings.max_degree)
        self.halves = Halves(self.graph, settings, self.seed)

    def chunks(self, pairs: int) -> list[slice]:
        step = max(1, PATHS_AT_ONCE // self.settings.per_pair)
        return [slice(start, start + step) for start in range(0, pairs, step)]

    def __call__(self, users: np.ndarray, items: np.ndarray) -> Paths:
        """DGL seeds each thread apart, so call `halves.ensure` on the main thread before using another."""
        halves, settings = self.halves, self.settings
        halves.ensure(np.concatenate([users, items]))
        return Paths(
            *join_halves(
                users.astype(np.int64),
                items.astype(np.int64),
                halves.steps,
                halves.index,
                halves.counts,
                self.graph.log_degrees,
                settings.max_hops,
                settings.per_pair,
                self.patterns,
                self.seed,
            )
        )
