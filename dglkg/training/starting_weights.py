"""Starting weights that several models use. They depend on the seed, and never on the number of ranks."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from dglkg.data.dataset import Dataset
from dglkg.graph.devices import using_threads
from dglkg.graph.kernels import Rows
from dglkg.runs.shards import TABLE, write_shard

START = "start.safetensors"  # in the run's work folder
SCALE = 0.1  # of one coordinate of a starting embedding
SVD_ROUNDS = 12


def svd_embeddings(data: Dataset, dim: int, random: torch.Generator) -> Tensor:
    """Users and items from a truncated SVD of the degree-normalised interactions; the rest at random.

    This is a randomised SVD. KGAT has one of its own, which also takes the facts.
    """
    matrix = data.history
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
    embeddings[warm, : found.shape[1]] += SCALE * math.sqrt(dim) * normalize(found[warm])
    return embeddings


def xavier(weight: Tensor, random: torch.Generator) -> None:
    bound = math.sqrt(6 / sum(weight.shape[-2:]))
    weight.uniform_(-bound, bound, generator=random)


@torch.no_grad()
def write_start(work: Path, make_weights: Callable[[], dict[str, Tensor]], first_row: int = 0) -> None:
    """Compute the starting weights, the whole table among them, and store them for the ranks to load.

    A weight that is left out keeps the value that the trainer gave it.
    """
    with using_threads(1):  # An SVD magnifies rounding, and the rounding depends on the number of threads.
        weights = make_weights()
    write_shard(work / START, weights, first_row + torch.arange(len(weights[TABLE])), with_shared=True)
