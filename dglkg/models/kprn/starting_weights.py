"""KPRN's starting weights."""

import math
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError, option
from dglkg.graph.kernels import Rows
from dglkg.graph.randomness import generator
from dglkg.models.kprn.network import KPRN
from dglkg.models.kprn.settings import KPRNConfig
from dglkg.paths.sample.patterns import parse_patterns
from dglkg.runs.run import read_run
from dglkg.runs.shards import TABLE
from dglkg.training.carrying import with_user_rows
from dglkg.training.staging import Staging
from dglkg.training.starting_weights import write_start, xavier

SCALE = 0.1  # of one coordinate of a starting embedding
SVD_ROUNDS = 12
INPUT_GAIN = 3  # An LSTM learns sooner from embeddings that are this much longer than usual.


def prepare(staging: Staging) -> dict[str, Any]:
    config, data = staging.config, staging.data
    parse_patterns(config.patterns, data.relations, config.max_hops)  # A mistake in them should fail now.
    if not staging.checkpoint:
        write_start(staging.work, lambda: starting_weights(config, data))
    return {}


@torch.no_grad()
def starting_weights(config: KPRNConfig, data: Dataset) -> dict[str, Tensor]:
    network = KPRN(config, data, data.n_nodes)
    random = generator(config.seed, "start")
    for weight in network.parameters():
        if weight.dim() == 2:
            xavier(weight, random)
    network.degree.mul_(0.2)  # It multiplies a log degree, which is often 5 or more.
    network.bias[config.hidden : 2 * config.hidden] = 1  # The forget gate starts open.
    if config.init:
        network.entities.copy_(INPUT_GAIN * _embeddings_of_run(config.init, data, config.dim))
    elif config.start != "xavier":
        network.entities.copy_(INPUT_GAIN * svd_embeddings(data, config.dim, random))
    return network.state_dict()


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


def _embeddings_of_run(folder: Path, data: Dataset, dim: int) -> Tensor:
    """Another run's embeddings, along the `dim` principal directions of its users and items."""
    init, name = read_run(folder), f"{option('init')} {folder}"
    if TABLE not in init.weights:
        raise DglkgError(f"{name} is a {init.run.config.model} run, with no embeddings; give a KGAT run")
    # A refit trains on the other run's data with held-out splits added.
    refits = (init.data.merged(*splits) for splits in (["valid"], ["valid", "test"]))
    if not any(data.fingerprint == each.fingerprint for each in chain([init.data], refits)):
        raise DglkgError(f"{name} was trained on other data; train both models on the same DATA")
    rows = init.weights[TABLE]
    table = torch.from_numpy(with_user_rows(rows, data) if len(rows) == data.n_nodes - data.n_users else rows)
    ends = normalize(table[: data.n_users + data.n_items])
    directions = torch.linalg.eigh(ends.T @ ends).eigenvectors.flip(1)[:, :dim]
    return pad(SCALE * math.sqrt(dim) * normalize(table @ directions), (0, dim - directions.shape[1]))
