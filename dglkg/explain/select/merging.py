"""Merge the paths that read the same, because they differ only in other users who are not named."""

from typing import NamedTuple

import numpy as np
from numba import types
from numba.typed import Dict

from dglkg.compiled import compiled
from dglkg.graph.paths import Paths

HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)
SMALLEST_WEIGHT = 1e-300  # keeps a logarithm or a quotient finite


class Merged(NamedTuple):
    """Groups of paths, with a row for each."""

    paths: Paths  # the path of each group that speaks most for the item
    weights: np.ndarray  # the sum of the group's weights
    evidence: np.ndarray  # how much the whole group speaks for the item, as a log weight


def merge(paths: Paths, support: np.ndarray | float, unnamed: int, worded_as: np.ndarray) -> Merged:
    """Group one item's paths.

    Args:
        paths: The candidates, of which there may be tens of thousands.
        support: What `Explainer.support` gave for them.
        unnamed: Nodes numbered below this read alike. It is the number of users, or 0 if they are named.
        worded_as: For each directed relation, the one that it is worded as.
    """
    # Each further array type would be compiled anew.
    nodes, relations = paths.nodes.astype(np.int32, copy=False), paths.relations.astype(np.int32, copy=False)
    evidence = np.exp(paths.log_weights + support, dtype=np.float64)
    groups, best = _group(nodes.T, relations.T, evidence, unnamed, worded_as)
    weights = np.bincount(groups, np.exp(paths.log_weights, dtype=np.float64))
    return Merged(paths.where(best), weights, np.log(np.bincount(groups, evidence) + SMALLEST_WEIGHT))


@compiled()
def _group(
    nodes: np.ndarray, relations: np.ndarray, evidence: np.ndarray, unnamed: int, worded_as: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each path's group, and for each group the row of its path with the most evidence.

    `nodes` is [hops + 1, paths] and `relations` is [hops, paths].
    """
    groups, best = np.empty(len(evidence), np.int64), np.empty(len(evidence), np.int64)
    group_of = Dict.empty(types.uint64, types.int64)
    group, previous = -1, np.uint64(0)
    for path in range(len(evidence)):
        # A 64-bit hash of how the path reads.
        key = np.uint64(1)
        for hop in range(len(relations)):
            if relations[hop, path] < 0:
                break
            node = nodes[hop + 1, path] + 1 if nodes[hop + 1, path] >= unnamed else 0
            key = (key ^ np.uint64((node << 32) + worded_as[relations[hop, path]])) * HASH_FACTOR
            key ^= key >> np.uint64(29)

        # The paths of a group usually come together, which saves most of the look-ups.
        if group < 0 or key != previous:
            if key not in group_of:
                new = len(group_of)
                group_of[key], best[new] = new, path
            group, previous = group_of[key], key
        groups[path] = group
        if evidence[path] > evidence[best[group]]:
            best[group] = path
    return groups, best[: len(group_of)]
