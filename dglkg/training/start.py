"""Starting weights, for all nodes at once. They depend on the seed and never on the number of ranks."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dglkg.config import KGATConfig
from dglkg.data.dataset import Dataset
from dglkg.evaluation.ranking import pair_matrix
from dglkg.graph.kernels import Rows
from dglkg.graph.randomness import generator
from dglkg.models.kgat import KGAT, unit

SCALE = 0.1  # of one coordinate of a starting embedding
SVD_ROUNDS = 12


def svd_embeddings(data: Dataset, dim: int, random: torch.Generator) -> Tensor:
    """Users and items from a truncated SVD of the degree-normalised interaction matrix; the rest at random."""
    matrix = pair_matrix(data.train, data.n_users, data.n_items)
    users, items = (np.maximum(matrix.sum(axis), 1) ** -0.5 for axis in (1, 0))
    matrix = (matrix * users[:, None] * items).astype(np.float32)
    forward, backward = (
        Rows(*(torch.from_numpy(array) for array in (side.indptr, side.indices, side.data)))
        for side in (matrix.tocsr(), matrix.T.tocsr())
    )
    basis = torch.randn(data.n_items, min(dim + 16, data.n_users, data.n_items), generator=random)
    for _ in range(SVD_ROUNDS):
        basis = torch.linalg.qr(backward.times(forward.times(basis))).Q.contiguous()
    projected = forward.times(basis)
    squares, rotation = torch.linalg.eigh(projected.double().T @ projected.double())
    values, rotation = squares.flip(0)[:dim].clamp_min(0).sqrt().float(), rotation.flip(1)[:, :dim].float()
    found = torch.cat([projected @ rotation, basis @ rotation * values])

    embeddings = SCALE * torch.randn(data.n_nodes, dim, generator=random)
    warm = torch.from_numpy(np.unique(data.train)).long()
    embeddings[warm] *= 0.1
    embeddings[warm, : found.shape[1]] += unit(found[warm], SCALE * math.sqrt(dim))
    return embeddings


def xavier(weight: Tensor, random: torch.Generator) -> None:
    bound = math.sqrt(6 / sum(weight.shape[-2:]))
    weight.uniform_(-bound, bound, generator=random)


@torch.no_grad()
def kgat_start(config: KGATConfig, data: Dataset) -> dict[str, Tensor]:
    model = KGAT(config, data.n_nodes, 2 * len(data.relations))
    random = generator(config.seed, "start")
    for weight in model.parameters():
        xavier(weight, random)
    if config.start == "svd":
        model.entities.copy_(svd_embeddings(data, config.dim, random))
        for name, weight in model.layers.named_parameters():
            nn.init.orthogonal_(weight, 1.0 if name.endswith("w1") else 0.1, random)
    return model.state_dict()


def kprn_start(config, data):
    raise NotImplementedError
