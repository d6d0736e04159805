"""A trained KGAT, in one process."""

from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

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
SUPPORT = 10.0  # log weight for a cosine of 1
FOLD_IN_STEPS = 20


class KGATScorer:
    name = "kgat"

    def __init__(self, model: KGAT, data: Dataset) -> None:
        self.model, self.data = model.requires_grad_(False), data
        self.config: KGATConfig = model.config
        # A score over this is a logit.
        self.temperature = (self.config.temperature or 1.0) if self.config.loss == "softmax" else 1.0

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

    def support(self, paths: Paths) -> np.ndarray:
        """Attention does not know which pair is asked about. A path speaks for the pair when its first
        step leads to something like the item, and its last comes from something like the user."""
        if not len(paths.pairs):
            return np.zeros(0)
        rows, hops = np.arange(len(paths.pairs)), paths.hops
        user, item = paths.nodes[0, [0, hops[0]]]
        likeness = np.zeros(len(rows))
        for steps, end in ((paths.nodes[:, 1], item), (paths.nodes[rows, hops - 1], user)):
            places, distinct = pd.factorize(steps)  # np.unique would sort
            likeness += (self._directions[distinct] @ self._directions[end]).cpu().numpy()[places]
        return SUPPORT * likeness

    @cached_property
    def _directions(self) -> Tensor:
        return normalize(self.model.entities)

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

    def _fold_in(self, liked: Tensor) -> Tensor:
        """The vector of someone new: a few steps down the softmax loss, with the items held still."""
        items, length = self.item_vectors(), self.vectors[: self.data.n_users].norm(dim=1).mean()
        target, rate = self.vectors[liked].mean(0), 0.5 / items.norm(dim=1).mean()
        direction = normalize(target - items.mean(0), dim=0)
        for _ in range(FOLD_IN_STEPS):
            expected = (items @ direction * length / self.temperature).softmax(0) @ items
            direction = normalize(direction + rate * (target - expected), dim=0)
        return length * direction

    def with_user(self, data: Dataset) -> "KGATScorer":
        user = self.data.n_users
        liked = torch.from_numpy(data.train[data.train[:, 0] == user, 1]).long() - 1
        model = KGAT(self.config, data.n_nodes, len(self.model.relations))
        table = insert_row(self.model.entities, user, self.model.entities[liked].mean(0))
        model.load_state_dict(self.model.state_dict() | {"entities": table}, assign=True)

        scorer = KGATScorer(model, data)
        scorer.vectors = insert_row(self.vectors, user, self._fold_in(liked))
        return scorer
