"""What the stages of a search share: the pairs that are asked about, and the room for their paths."""

from typing import NamedTuple

import numpy as np

from dglkg.graph.paths import Paths


class Ends(NamedTuple):
    """The users of some pairs, or their items. Both arrays are int64, with an entry for each pair."""

    nodes: np.ndarray
    rows: np.ndarray  # where its walks, or its neighbours, are in the table that is passed beside this


class PathSlots(NamedTuple):
    """`per_pair` slots for each pair. A pair's first `counts` slots hold paths, padded with -1."""

    nodes: np.ndarray  # [pairs, per_pair, max_hops + 1]
    relations: np.ndarray  # [pairs, per_pair, max_hops]
    hops: np.ndarray  # [pairs, per_pair]
    draws: np.ndarray  # [pairs, per_pair]: how many pairs of walks the path stands for
    counts: np.ndarray  # [pairs]

    @classmethod
    def empty(cls, pairs: int, per_pair: int, max_hops: int) -> "PathSlots":
        return cls(
            np.empty((pairs, per_pair, max_hops + 1), np.int32),
            np.empty((pairs, per_pair, max_hops), np.int32),
            np.empty((pairs, per_pair), np.int32),
            np.empty((pairs, per_pair), np.float64),
            np.zeros(pairs, np.int64),
        )

    def paths(self, log_weights: np.ndarray) -> Paths:
        """The slots that are in use, given the [pairs, per_pair] log weights."""
        per_pair = self.hops.shape[1]
        used = np.flatnonzero(np.arange(per_pair) < self.counts[:, None])
        nodes, relations = (
            array.reshape(-1, array.shape[2]).take(used, axis=0) for array in (self.nodes, self.relations)
        )
        return Paths(used // per_pair, nodes, relations, log_weights.take(used))
