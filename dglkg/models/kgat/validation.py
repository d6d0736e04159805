"""Full-ranking validation on a fixed sample of users. Each rank scores the items that it owns."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dglkg.evaluation.metrics import ranking_metrics, ranks_among
from dglkg.models.kgat.propagation import Propagation
from dglkg.scoring.lists import batches, cells, rows_at_once
from dglkg.scoring.top import exclude, top_k

K = 20


class Validation:
    def __init__(
        self, pairs: np.ndarray, seen: np.ndarray, candidates: np.ndarray, propagation: Propagation
    ) -> None:
        """As nodes: the held-out (user, item) in order, those to leave out, and the items to rank."""
        graph = propagation.graph
        self.propagation, self.group = propagation, graph.group
        users, self.user_of_pair = np.unique(pairs[:, 0], return_inverse=True)
        items = np.intersect1d(graph.owned.cpu().numpy(), candidates)
        self.route = graph.exchange.route(torch.from_numpy(np.concatenate([users, items])))

        def matrix(user: np.ndarray, item: np.ndarray) -> sp.csr_array:
            """Those of these pairs that fall among the sampled users and this rank's items."""
            ours = np.isin(user, users) & np.isin(item, items)
            places = np.searchsorted(users, user[ours]), np.searchsorted(items, item[ours])
            return sp.csr_array((np.ones(ours.sum(), bool), places), shape=(len(users), len(items)))

        self.seen, self.held = matrix(*seen.T), matrix(*pairs.T)
        self.is_our_pair = torch.from_numpy(np.isin(pairs[:, 1], items))

    @torch.no_grad()
    def __call__(self) -> dict[str, float]:
        """Recall, NDCG and the other metrics at K, the same on every rank."""
        users, items = self.route(self.propagation(self.route.rows)).split(self.held.shape)
        found = [
            _held_and_others(exclude(users[chunk] @ items.T, self.seen[chunk], None), self.held[chunk])
            for chunk in batches(len(users), rows_at_once(len(items)))
        ]
        our_held, our_others = (torch.cat(column).cpu() for column in zip(*found, strict=True))
        held = self.group.sum(
            our_held.new_zeros(len(self.is_our_pair)).masked_scatter_(self.is_our_pair, our_held)
        )
        others: Tensor = torch.cat(self.group.gather(our_others.T.contiguous())).T  # [users, ranks × K]
        return ranking_metrics(
            self.user_of_pair, ranks_among(self.user_of_pair, held.numpy(), others.numpy()), [K]
        )


def _held_and_others(scores: Tensor, held: sp.csr_array) -> tuple[Tensor, Tensor]:
    """The held-out items' scores, and each user's K best among the rest. It overwrites `scores`."""
    rows, columns = map(torch.from_numpy, cells(held))
    held_scores = scores[rows, columns]
    return held_scores, top_k(exclude(scores, held, None), K)[0]
