"""Paths as a tree of their shared prefixes, so that the LSTM reads no padding and no step twice.

A *step* is a node and the relation that leaves it. A path's last step has the special end relation.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor


class Level(NamedTuple):
    """The distinct steps at one depth. Those that continue come first, and then the last steps of paths."""

    parents: Tensor  # [steps]: the place of the step before, among the continuing steps of the level before
    nodes: Tensor  # [steps]
    relations: Tensor  # [steps]
    continuing: int  # how many steps continue


class PrefixTree(NamedTuple):
    steps: Tensor  # [3, all steps]: the levels' parents, nodes and relations, in one tensor for one transfer
    sizes: list[tuple[int, int]]  # for each level, how many steps continue and how many end
    ends: Tensor  # [paths]: each path's place among the last steps of all levels

    @classmethod
    def of(cls, nodes: np.ndarray, relations: np.ndarray, end_relation: int) -> "PrefixTree":
        """The tree of paths that have these [paths, hops + 1] nodes and [paths, hops] relations.

        Both are padded with -1.
        """
        nodes_by_depth, relations_by_depth = nodes.T, [*relations.T, np.full(len(nodes), -1)]
        n_nodes = nodes.max(initial=0) + 1
        levels, sizes, ended = [], [], []
        # The paths that reach this depth, and for each the place of its step in the level before.
        paths, parents = np.arange(len(nodes)), np.zeros(len(nodes), np.int64)
        for level_nodes, level_relations in zip(nodes_by_depth, relations_by_depth, strict=True):
            steps = np.stack([parents, level_nodes[paths], level_relations[paths]])
            continues = steps[2] >= 0
            onward, last = steps.compress(continues, 1), steps.compress(~continues, 1)
            last[2] = end_relation
            parents, distinct = pd.factorize((onward[0] * n_nodes + onward[1]) * end_relation + onward[2])
            examples = np.empty(len(distinct), np.int64)
            examples[parents] = np.arange(len(parents))
            levels += [onward.take(examples, 1), last]
            sizes.append((len(distinct), last.shape[1]))
            ended.append(paths.compress(~continues))
            paths = paths.compress(continues)

        ends = np.empty(len(nodes), np.int64)
        ends[np.concatenate(ended)] = np.arange(len(nodes))
        return cls(torch.from_numpy(np.concatenate(levels, 1)), sizes, torch.from_numpy(ends))

    @property
    def levels(self) -> list[Level]:
        pieces = self.steps.split([continuing + ending for continuing, ending in self.sizes], 1)
        return [
            Level(parents, nodes, relations, continuing)
            for (parents, nodes, relations), (continuing, _) in zip(pieces, self.sizes, strict=True)
        ]

    def to(self, device: torch.device) -> "PrefixTree":
        steps, ends = (tensor.to(device, non_blocking=True) for tensor in (self.steps, self.ends))
        return PrefixTree(steps, self.sizes, ends)
