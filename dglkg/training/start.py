"""Starting weights, for all nodes at once. They depend on the seed and never on the number of ranks."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from dglkg.config import KGATConfig, KPRNConfig
from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from dglkg.evaluation.ranking import pair_matrix
from dglkg.graph.kernels import Rows
from dglkg.graph.randomness import generator
from dglkg.models.kgat import KGAT
from dglkg.models.lengths import join
from dglkg.sampling.patterns import parse_patterns
from dglkg.training.adam import TABLE
from dglkg.training.run import Run
from dglkg.training.shards import read_shards

SCALE = 0.1  # of one coordinate of a starting embedding
SVD_ROUNDS = 12


def svd_embeddings(data: Dataset, dim: int, random: torch.Generator) -> Tensor:
    """Users and items from a truncated SVD of the degree-normalised interactions; the rest at random."""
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
    embeddings[warm, : found.shape[1]] += join([SCALE * math.sqrt(dim)], [found[warm]])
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
        # Attention grows with the square of these. At full size it would begin sharp, and at random.
        model.projections.mul_(0.25)
        for name, weight in model.layers.named_parameters():
            nn.init.orthogonal_(weight, 1.0 if name.endswith("w1") else 0.1, random)
    return model.state_dict()


@torch.no_grad()
def kprn_start(config: KPRNConfig, data: Dataset) -> dict[str, Tensor]:
    from dglkg.models.kprn import KPRN  # KGAT need not wait for its compiler

    parse_patterns(config.patterns, data.relations, config.max_hops)
    model = KPRN(config, data.n_nodes, len(data.type_names), 2 * len(data.relations))
    random = generator(config.seed, "start")
    for weight in model.parameters():
        if weight.dim() == 2:
            xavier(weight, random)
    model.degree.mul_(0.2)
    model.bias[config.hidden : 2 * config.hidden] = 1  # the forget gate starts open
    if config.init:
        model.entities.copy_(_from_kgat(Run.open(config.init), data, config.dim))
    elif config.start == "svd":
        model.entities.copy_(svd_embeddings(data, config.dim, random))
    if config.init or config.start == "svd":
        model.entities.mul_(3)  # an LSTM learns sooner from inputs of this size
    return model.state_dict()


def _from_kgat(run: Run, data: Dataset, dim: int) -> Tensor:
    """A KGAT run's embeddings, along their `dim` principal directions."""
    if not isinstance(run.config, KGATConfig):
        raise DglkgError(f"--init {run.folder} is a KPRN run; give a KGAT run")
    if run.manifest.fingerprint != data.fingerprint:
        raise DglkgError(f"--init {run.folder} was trained on other data; train both models on the same DATA")
    table = torch.empty(data.n_nodes, run.config.dim)
    read_shards(run.served(), {TABLE: table}, torch.arange(data.n_nodes))
    ends = join([1.0], [table[: data.n_users + data.n_items]])
    directions = torch.linalg.eigh(ends.T @ ends).eigenvectors.flip(1)[:, :dim]
    return pad(join([SCALE * math.sqrt(dim)], [table @ directions]), (0, dim - directions.shape[1]))
