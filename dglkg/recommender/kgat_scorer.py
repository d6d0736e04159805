"""A trained KGAT, in one process."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dglkg.config import KGATConfig
from dglkg.data.dataset import Dataset
from dglkg.explain.attention_paths import AttentionPaths
from dglkg.graph.hetero import Edges
from dglkg.graph.part import Part, Sizes
from dglkg.graph.paths import Paths
from dglkg.models.kgat import KGAT
from dglkg.models.propagation import Propagation
from dglkg.recommender.scorer import Shortlists, best_of, insert_row

PAIRS_AT_ONCE = 2**14
RIDGE = 1.0  # of the fold-in, relative to the item vectors' mean eigenvalue


class KGATScorer:
    name = "kgat"

    def __init__(self, model: KGAT, data: Dataset) -> None:
        self.model, self.data = model.requires_grad_(False), data
        self.config: KGATConfig = model.config

    @cached_property
    def edges(self) -> Edges:
        return Edges.of(self.data)

    @cached_property
    def propagation(self) -> Propagation:
        propagation = Propagation(self.model, Part.cut(self.data, self.edges), Sizes.of(self.data))
        propagation.refresh()
        return propagation

    @cached_property
    def vectors(self) -> Tensor:
        """Of users, then items."""
        return self.propagation(
            torch.arange(self.data.n_users + self.data.n_items, device=self.model.entities.device)
        )

    def item_vectors(self) -> Tensor:
        return self.vectors[self.data.n_users :]

    def rows(self, users: np.ndarray) -> Tensor:
        return self.vectors[users.astype(np.int64)] @ self.item_vectors().T

    def pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        chunks = torch.from_numpy(np.stack([users, items]).astype(np.int64)).split(PAIRS_AT_ONCE, 1)
        return (
            torch.cat([(self.vectors[some] * self.vectors[others]).sum(1) for some, others in chunks])
            .cpu()
            .numpy()
        )

    def shortlists(
        self, users: np.ndarray, barred: sp.csr_array, allowed: np.ndarray | None, depth: int
    ) -> Shortlists:
        return best_of(self.rows(users), barred, allowed, depth)

    @cached_property
    def _search(self) -> AttentionPaths:
        return AttentionPaths(self.edges, self.propagation.attention.cpu().numpy(), self.data.n_nodes)

    def paths(self, user: int, items: np.ndarray, wanted: int) -> list[Paths]:
        return self._search(user, items, wanted)

    def fall(self, user: int, item: int, removed: Paths) -> float:
        propagation, offsets = self.propagation, self._search.offsets
        keep = torch.ones(len(self.edges.heads))
        for head, relation, tail in removed.edges():
            span = slice(offsets[head], offsets[head + 1])
            keep[span][
                torch.from_numpy((self.edges.relations[span] == relation) & (self.edges.tails[span] == tail))
            ] = 0
        device = self.vectors.device
        ours, theirs = propagation.without(
            keep.to(device), torch.tensor([user, item], device=device), propagation.cold, None
        )
        return float(self.vectors[user] @ self.vectors[item] - ours @ theirs)

    @cached_property
    def _fold_in(self) -> Tensor:
        """Ridge regression: maps the mean of some centred item vectors to the user who best fits them."""
        items = self.item_vectors().double()
        gram = torch.cov(items.T, correction=0).view(items.shape[1], -1)
        ridge = RIDGE * gram.diagonal().mean() + 1e-12
        return torch.linalg.inv(gram + ridge * torch.eye(len(gram), device=gram.device)).float()

    def with_user(self, data: Dataset) -> "KGATScorer":
        user = self.data.n_users
        liked = torch.from_numpy(data.train[data.train[:, 0] == user, 1]).long() - 1
        model = KGAT(self.config, data.n_nodes, len(self.model.relations))
        table = insert_row(self.model.entities, user, self.model.entities[liked].mean(0))
        model.load_state_dict(self.model.state_dict() | {"entities": table}, assign=True)

        vector = self._fold_in @ (self.vectors[liked].mean(0) - self.item_vectors().mean(0))
        vector *= self.vectors[:user].norm(dim=1).mean() / vector.norm().clamp_min(1e-12)
        scorer = KGATScorer(model, data)
        scorer.vectors = insert_row(self.vectors, user, vector)
        return scorer
