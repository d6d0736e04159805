"""KPRN on the paths of one graph, for training, validation and serving alike."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dglkg.data.dataset import INTERACT, Dataset
from dglkg.evaluation.baselines import Walk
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
        self.walks = []
        if model.config.walk_counts:
            liked = edges.where(edges.relations == 2 * INTERACT)
            walked = replace(data, train=np.column_stack([liked.heads, liked.tails]))
            self.walks = [Walk(walked), Walk(walked, facts=True)]

    def walk_counts(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Through users, and through facts. The cost is by distinct user, so ask for many pairs at once."""
        counts = np.zeros((len(users), 2), np.float32)
        for column, walk in enumerate(self.walks):
            counts[:, column] = walk.evidence(users, items)
        return counts

    def tree(self, users: np.ndarray, items: np.ndarray, paths: Paths | None = None) -> Tree:
        paths = paths or self.finder(users, items)
        return Tree.grow(paths, users.astype(np.int64), items.astype(np.int64), self.model.end_relation)

    def __call__(self, tree: Tree, embeddings: Tensor, walk_counts: np.ndarray) -> tuple[Tensor, Tensor]:
        """Pair scores and path shares, given the embeddings of `tree.numbers`."""
        tree = tree.to(self.device)
        nodes = Nodes(embeddings, self.types[tree.numbers], self.interactions[tree.numbers])
        return self.model(tree, nodes, torch.from_numpy(walk_counts).to(self.device, non_blocking=True))

    @torch.no_grad()
    def weigh(
        self, table: Tensor, users: np.ndarray, items: np.ndarray, paths: Paths
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pair scores and path shares, on these paths."""
        tree = self.tree(users, items, paths)
        scores, shares = self(tree, table[tree.numbers], self.walk_counts(users, items))
        return scores.cpu().numpy(), shares.cpu().numpy()

    @torch.no_grad()
    def score(self, table: Tensor, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        step = max(1, PATHS_AT_ONCE // self.model.config.per_pair)
        walk_counts, scores = self.walk_counts(users, items), np.empty(len(users), np.float32)
        for start in range(0, len(users), step):
            chunk = slice(start, start + step)
            tree = self.tree(users[chunk], items[chunk])
            scores[chunk] = self(tree, table[tree.numbers], walk_counts[chunk])[0].cpu().numpy()
        return scores
