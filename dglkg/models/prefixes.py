"""Paths as a tree of their shared prefixes, so that the LSTM meets no padding and no step twice."""

from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from dglkg.graph.paths import Paths


class Level(NamedTuple):
    """The distinct steps at one depth: first those that go on, then the last steps of paths."""

    parents: Tensor  # among the steps that go on from the level before
    nodes: Tensor  # places in `Tree.numbers`
    relations: Tensor  # to the next node
    going_on: int


class Tree(NamedTuple):
    numbers: Tensor  # the distinct nodes, sorted
    levels: list[Level]
    ends: Tensor  # each path's place among the last steps of all levels
    pairs: Tensor  # each path's pair
    log_weights: Tensor
    users: Tensor  # each pair's places in `numbers`
    items: Tensor

    @classmethod
    def grow(cls, paths: Paths, users: np.ndarray, items: np.ndarray, end_relation: int) -> "Tree":
        numbers, steps, sizes, ends = _grow(paths.nodes, paths.relations, users, items, end_relation)
        levels = []
        for level, (going_on, ending) in zip(steps, sizes.tolist(), strict=True):
            parents, nodes, relations = torch.from_numpy(level[:, : going_on + ending])
            levels.append(Level(parents, nodes, relations, going_on))
        rest = ends, paths.pairs, paths.log_weights, *np.searchsorted(numbers, [users, items])
        return cls(torch.from_numpy(numbers), levels, *map(torch.from_numpy, rest))

    def to(self, device: torch.device) -> "Tree":
        def move(tensor: Tensor) -> Tensor:
            return tensor.to(device, non_blocking=True)

        levels = [
            Level(move(each.parents), move(each.nodes), move(each.relations), each.going_on)
            for each in self.levels
        ]
        return Tree(move(self.numbers), levels, *map(move, self[2:]))


@numba.njit(cache=True, nogil=True)
def _grow(
    nodes: np.ndarray, relations: np.ndarray, users: np.ndarray, items: np.ndarray, end_relation: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    n_paths, depth = nodes.shape
    place = np.zeros(1 + max(nodes.max() if n_paths else 0, items.max() if len(items) else 0), np.int32)
    for node in nodes.ravel():
        if node >= 0:
            place[node] = 1
    place[users], place[items] = 1, 1
    numbers = np.flatnonzero(place)
    place[numbers] = np.arange(len(numbers))

    steps, sizes = np.empty((depth, 3, n_paths), np.int32), np.zeros((depth, 2), np.int64)
    at, ends = np.zeros(n_paths, np.int32), np.empty(n_paths, np.int64)
    mask = 2 ** int(np.log2(2 * n_paths + 2) + 1) - 1
    table, ended = np.empty(mask + 1, np.int32), 0
    for level in range(depth):
        parent, node_at, relation_at = steps[level, 0], steps[level, 1], steps[level, 2]
        table[:], count = -1, 0
        for path in range(n_paths if level < depth - 1 else 0):
            relation = relations[path, level]
            if relation < 0:
                continue
            node = place[nodes[path, level]]
            slot = ((at[path] * 0x9E3779B1 + node * 0x85EBCA6B + relation * 0xC2B2AE35) >> 7) & mask
            while table[slot] >= 0:
                step = table[slot]
                if parent[step] == at[path] and node_at[step] == node and relation_at[step] == relation:
                    break
                slot = (slot + 1) & mask
            if table[slot] < 0:
                table[slot] = count
                parent[count], node_at[count], relation_at[count] = at[path], node, relation
                count += 1
            at[path] = table[slot]
        sizes[level, 0] = count
        for path in range(n_paths):
            if nodes[path, level] >= 0 and (level == depth - 1 or relations[path, level] < 0):
                parent[count], node_at[count], relation_at[count] = (
                    at[path],
                    place[nodes[path, level]],
                    end_relation,
                )
                ends[path] = ended
                count, ended = count + 1, ended + 1
        sizes[level, 1] = count - sizes[level, 0]
    return numbers, steps, sizes, ends
