"""KPRN on the paths of one graph, for training, validation and serving alike."""

import numpy as np
import torch
from torch import Tensor

from dglkg.data.dataset import INTERACT, Dataset
from dglkg.graph.hetero import Edges
from dglkg.graph.paths import Paths
from dglkg.models.kprn import KPRN, Nodes
from dglkg.models.prefixes import Tree
from dglkg.sampling.finder import PathFinder

PATHS_AT_ONCE = 2**14


class PathScoring:
    def __init__(self, model: KPRN, data: Dataset, edges: Edges, draw: int = 0) -> None:
        self.model, self.device = model, model.entities.device
        self.finder = PathFinder(data, model.config, edges, draw)
        interactions = np.bincount(edges.heads[edges.relations // 2 == INTERACT], minlength=data.n_nodes)
        self.interactions = torch.from_numpy(interactions).to(self.device, torch.float32)
        self.types = torch.tensor(data.types, device=self.device)

    def tree(self, users: np.ndarray, items: np.ndarray, paths: Paths | None = None) -> Tree:
        paths = paths or self.finder(users, items)
        return Tree.grow(paths, users.astype(np.int64), items.astype(np.int64), self.model.end_relation)

    def __call__(self, tree: Tree, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Pair scores and path shares, given the embeddings of `tree.numbers`."""
        tree = tree.to(self.device)
        return self.model(tree, Nodes(embeddings, self.types[tree.numbers], self.interactions[tree.numbers]))

    @torch.no_grad()
    def weigh(
        self, table: Tensor, users: np.ndarray, items: np.ndarray, paths: Paths | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        tree = self.tree(users, items, paths)
        scores, shares = self(tree, table[tree.numbers])
        return scores.cpu().numpy(), shares.cpu().numpy()

    def score(self, table: Tensor, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        step = max(1, PATHS_AT_ONCE // self.model.config.per_pair)
        chunks = [slice(start, start + step) for start in range(0, max(len(users), 1), step)]
        return np.concatenate([self.weigh(table, users[chunk], items[chunk])[0] for chunk in chunks])
