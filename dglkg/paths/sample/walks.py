"""The random walks of some nodes, indexed by where they end, so that two nodes' walks can be joined.

A *half* is the first hops of a walk. It becomes one half of a path when it is joined to a half from the
other end. Halves that visit a node twice are dropped, and equal halves are kept once, with their count.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from dglkg.compiled import compiled
from dglkg.paths.sample.walker import Traces

STEP = np.dtype([("node", np.int32), ("relation", np.int32)])  # the node reached, and the relation followed
HALF = np.dtype(
    [
        ("end", np.int32),  # the node on which it ends
        ("walk", np.int16),  # the first walk that begins with it
        ("draws", np.int16),  # how many walks begin with it
    ]
)
DROPPED = -1


class Walks(NamedTuple):
    """A row for each start node. The index `hops - 1` selects the halves that have that many hops."""

    steps: np.ndarray  # STEP [rows, walks, depth]
    halves: np.ndarray  # HALF [rows, depth, walks], sorted by end; only the first `counts` are in use
    counts: np.ndarray  # [rows, depth]

    @classmethod
    def empty(cls, rows: int, walks: int, depth: int) -> "Walks":
        """Room for `rows` nodes. The system gives it memory only as it is written."""
        return cls(
            np.empty((rows, walks, depth), STEP),
            np.empty((rows, depth, walks), HALF),
            np.empty((rows, depth), np.int32),
        )

    @staticmethod
    def bytes_per_row(walks: int, depth: int) -> int:
        return walks * depth * (STEP.itemsize + HALF.itemsize)


@compiled()
def store_walks(table: Walks, rows: np.ndarray, traces: Traces, groups: np.ndarray) -> None:
    """Fill `rows` of `table`. `traces` holds a group of walks for each start; row n takes `groups[n]`."""
    _, walks, depth = table.steps.shape
    for row, group in zip(rows, groups):  # noqa: B905  numba's zip has no `strict`.
        span = slice(group * walks, (group + 1) * walks)
        steps = table.steps[row]
        # For each walk, the first walk that has had the same steps so far.
        leaders = np.zeros(walks, np.int32)
        for hop in range(depth):
            _take_step(traces.nodes[span], traces.relations[span], hop, steps, leaders)
            table.counts[row, hop] = _index_halves(steps[:, hop], leaders, table.halves[row, hop])


@register_jitable
def _take_step(
    nodes: np.ndarray, relations: np.ndarray, hop: int, steps: np.ndarray, leaders: np.ndarray
) -> None:
    """Record each walk's step. Drop the walks that have met a dead end or come back to a node."""
    for walk in range(len(leaders)):
        node = nodes[walk, hop + 1]
        steps[walk, hop].node = node
        steps[walk, hop].relation = relations[walk, hop]
        for earlier in range(hop + 1):
            if node < 0 or node == nodes[walk, earlier]:
                leaders[walk] = DROPPED


@register_jitable
def _index_halves(last_steps: np.ndarray, leaders: np.ndarray, halves: np.ndarray) -> int:
    """Write the distinct halves in order of their ends, update `leaders`, and return the halves' count."""
    alive = np.flatnonzero(leaders != DROPPED)
    # Two walks are equal so far if they had the same leader and then took the same step. A leader needs
    # 12 bits and a relation 16, so one integer holds all three.
    keys = np.empty(len(alive), np.int64)
    for place, walk in enumerate(alive):
        step = last_steps[walk]
        keys[place] = (np.int64(step.node) << 28) | (leaders[walk] << 16) | step.relation

    count, previous_key = 0, -1
    for place in np.argsort(keys, kind="mergesort"):
        walk = alive[place]
        if keys[place] != previous_key:
            new = halves[count]
            new.end, new.walk, new.draws = last_steps[walk].node, walk, 0
            count, previous_key = count + 1, keys[place]
        halves[count - 1].draws += 1
        leaders[walk] = halves[count - 1].walk
    return count
