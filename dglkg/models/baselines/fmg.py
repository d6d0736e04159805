"""FMG, a factorisation machine with a group lasso on meta-graphs (Zhao and others, KDD 2017).

Each meta-graph gives a matrix of path counts between users and items, which is factorised. A
factorisation machine then learns from the user's and the item's factors of all meta-graphs.
"""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from dglkg.data.dataset import Dataset
from dglkg.models.baselines.meta_graphs import path_counts
from dglkg.models.baselines.settings import FMGConfig
from dglkg.models.baselines.towers import Towers, log_popularity
from dglkg.progress import track

SVD_ROUNDS, SVD_EXTRA = 4, 8


class FMG(Towers):
    """The score is b + w · x + Σ_{j<k} (v_j · v_k) x_j x_k, where x is the user's factors, then the item's.

    Its terms are the user's alone, the item's alone, and (Σ x v over the user's) · (Σ x v over the item's).
    So it is the inner product of [Σ x v, own terms, 1] and [Σ x v, 1, own terms].
    """

    log_counts: Tensor  # [items, 1], and zeros without the setting `popularity`

    def __init__(self, config: FMGConfig, data: Dataset) -> None:
        super().__init__(config, data)
        width = len(self.config.meta_graphs) * self.config.rank
        factors = torch.empty(data.n_users + data.n_items, width)
        self.entities = nn.Parameter(factors, requires_grad=False)
        # The first dimension is the side: the user's factors, then the item's.
        self.embeddings = nn.Parameter(torch.empty(2, width, config.dim))
        self.linear = nn.Parameter(torch.empty(2, width))
        self.bias = nn.Parameter(torch.empty(()))
        self.popularity = nn.Parameter(torch.empty(()))
        log_counts = log_popularity(data) if config.popularity else torch.zeros(data.n_items, 1)
        self.register_buffer("log_counts", log_counts, persistent=False)

    def start(self, data: Dataset, random: torch.Generator) -> None:
        config, blocks = self.config, self.entities.split(self.config.rank, 1)
        work = zip(blocks, config.meta_graphs, strict=True)
        for block, relations in track(work, "meta-graphs", len(blocks)):
            counts = path_counts(data, relations, config.power, config.kept)
            block.copy_(factorise(counts, config.rank, config.unit_factors, random))
        self.linear.zero_()
        self.popularity.fill_(0.5)
        self.embeddings.mul_(0.1)

    def forward(self) -> tuple[Tensor, Tensor]:
        sides = zip(self.users_and_items(self.entities), self.embeddings, self.linear, strict=True)
        (users, user_terms), (items, item_terms) = (self._side(*side) for side in sides)
        item_terms = item_terms + self.popularity * self.log_counts
        return (
            torch.cat([users, user_terms + self.bias, torch.ones_like(user_terms)], 1),
            torch.cat([items, torch.ones_like(item_terms), item_terms], 1),
        )

    def _side(self, factors: Tensor, embeddings: Tensor, linear: Tensor) -> tuple[Tensor, Tensor]:
        """Σ x v as [rows, dim], and as [rows, 1] the terms of the score that need only this side."""
        sums, terms = factors @ embeddings, factors @ linear
        if self.config.same_side:
            terms = terms + (sums.square().sum(1) - factors.square() @ embeddings.square().sum(1)) / 2
        return sums, terms[:, None]

    def own_loss(self, random: torch.Generator) -> Tensor:
        """The group lasso: the length of w, and of V, in each side's block of each meta-graph."""
        groups = 2 * len(self.config.meta_graphs)
        lengths = (weights.view(groups, -1).norm(dim=1).sum() for weights in (self.linear, self.embeddings))
        return self.config.lasso * sum(lengths)


def factorise(counts: sp.csr_array, rank: int, unit: bool, random: torch.Generator) -> Tensor:
    """[users + items, rank]: the factors of a randomised, truncated SVD.

    Each user's counts are first scaled to unit length, so that the most active users do not decide the
    factors. The users' rows then have a mean length of 1, as do the items'; with `unit`, every row has that
    length. Columns beyond the matrix's own rank are zero.
    """
    lengths = np.sqrt(counts.power(2).sum(1))
    counts = sp.csr_array(sp.diags_array(1 / np.maximum(lengths, 1e-15)) @ counts, dtype=np.float32)
    basis = torch.randn(counts.shape[1], min(rank + SVD_EXTRA, *counts.shape), generator=random)
    for _ in range(SVD_ROUNDS):
        basis = torch.linalg.qr(torch.from_numpy(counts.T @ (counts @ basis.numpy()))).Q
    left, values, right = torch.linalg.svd(torch.from_numpy(counts @ basis.numpy()), full_matrices=False)
    scale = values.sqrt() * (values > 1e-5 * values[0])
    found = (torch.cat([left, basis @ right.T]) * scale)[:, :rank]
    # A row with no counts holds only rounding errors, which must not be scaled up.
    found[torch.from_numpy(np.concatenate([lengths, counts.sum(0)]) == 0)] = 0
    if unit:
        found = normalize(found, eps=1e-4)
    else:
        for side in found.split(list(counts.shape)):
            side /= (side.norm(dim=1).sum() / side.any(1).sum().clamp_min(1)).clamp_min(1e-4)
    return pad(found, (0, rank - found.shape[1]))
