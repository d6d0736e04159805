"""Full-ranking validation on a fixed sample of users. Each rank scores the items that it owns."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dglkg.data.dataset import INTERACT
from dglkg.distributed.exchange import Exchange
from dglkg.evaluation.metrics import ranking_metrics
from dglkg.evaluation.ranking import bar, contest, ranks_among, user_chunks
from dglkg.models.propagation import Propagation

K = 20


class Validation:
    def __init__(
        self, pairs: np.ndarray, allowed: np.ndarray, propagation: Propagation, exchange: Exchange
    ) -> None:
        self.propagation, self.group = propagation, exchange.group
        part = propagation.part
        users, self.cases = np.unique(pairs[:, 0], return_inverse=True)
        items = np.intersect1d(part.owned.numpy(), allowed)
        self.route = exchange.route(torch.from_numpy(np.concatenate([users, items])))

        def matrix(user: np.ndarray, item: np.ndarray) -> sp.csr_array:
            ours = np.isin(user, users) & np.isin(item, items)
            places = np.searchsorted(users, user[ours]), np.searchsorted(items, item[ours])
            return sp.csr_array((np.ones(ours.sum(), bool), places), shape=(len(users), len(items)))

        liked_by = part.relations == 2 * INTERACT + 1
        self.seen = matrix(*(part.numbers[end[liked_by]].numpy() for end in (part.tails, part.heads)))
        self.held = matrix(*pairs.T)
        self.ours = torch.from_numpy(np.isin(pairs[:, 1], items))

    @torch.no_grad()
    def __call__(self) -> dict[str, float]:
        users, items = self.route(self.propagation(self.route.rows)).split(self.held.shape)
        found = [
            contest(bar(users[chunk] @ items.T, self.seen[chunk], None), self.held[chunk], K)
            for chunk in user_chunks(len(users), len(items))
        ]
        ours, rivals = (torch.cat(column).cpu() for column in zip(*found, strict=True))
        own = self.group.sum(ours.new_zeros(len(self.ours)).masked_scatter_(self.ours, ours))
        all_rivals: Tensor = torch.cat(self.group.gather(rivals.T.contiguous())).T
        return ranking_metrics(self.cases, ranks_among(self.cases, own.numpy(), all_rivals.numpy()), [K])
