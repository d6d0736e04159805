"""What one process does before the ranks train: it writes the graph, the owners and the starting weights."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from safetensors.numpy import load
from torch import Tensor
from torch.nn.functional import normalize

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError, option
from dglkg.graph.kernels import Rows
from dglkg.graph.randomness import generator
from dglkg.models.kgat.graph import INTERACTIONS, Graph, Sizes, first_row_for
from dglkg.models.kgat.inference import validation_sample
from dglkg.models.kgat.network import KGAT
from dglkg.models.kgat.settings import KGATConfig
from dglkg.partitioning import OWNERS, assign_owners
from dglkg.runs.shards import TABLE, first_stored_row
from dglkg.storage import Manifest, atomic_folder, remove
from dglkg.storage.arrays import joined
from dglkg.training.carrying import new_likes
from dglkg.training.staging import Staging
from dglkg.training.starting_weights import write_start

NODES_AT_ONCE = 2**15
SVD_ROUNDS = 8
SVD_FACT_WEIGHT = 0.5  # of a fact, where an interaction has 1
LENGTH = 0.8  # of a starting embedding
NOISE = 0.01  # in each of its coordinates


def prepare(staging: Staging) -> dict[str, Any]:
    """Write the arrays that the ranks map, unless a resume finds them. Returns their folder and sizes."""
    config, data, folder = staging.config, staging.data, staging.work / f"graph-{staging.ranks}"
    if config.ordered and not staging.previous and (data.times() is None or not config.history):
        raise DglkgError("ordered = true needs a log with times, and a history of at least 1")
    first_row = first_stored_row(staging.checkpoint) if staging.checkpoint else first_row_for(data, config)
    if not (folder.exists() and staging.checkpoint):
        for stale in staging.work.glob("graph-*"):
            remove(stale)
        with atomic_folder(folder) as draft:
            _write_arrays(staging, first_row, draft)
    graph = Graph.open(folder, Sizes.of(data, first_row))
    if not staging.checkpoint and staging.previous:
        write_start(staging.work, lambda: _weights_for_update(config, graph.sizes), first_row)
    elif not staging.checkpoint and config.start == "svd":
        write_start(staging.work, lambda: _weights_from_svd(config, data, graph), first_row)
    return {"graph": folder.name, "sizes": list(graph.sizes)}


def _write_arrays(staging: Staging, first_row: int, folder: Path) -> None:
    data = staging.data
    np.save(folder / "owners", _owners(staging))
    if len(data.valid):
        for name, array in validation_sample(data, staging.config).items():
            np.save(folder / f"valid_{name}", array)
    graph = Graph.of(data, staging.config, first_row, folder)
    if staging.previous:
        joined(new_likes(staging.previous, data, graph.likes), folder / "like_is_new.npy")


def _owners(staging: Staging) -> np.ndarray:
    """Each node's rank: from the PARTS that the user gave, unless those are of the data before a refit."""
    data, ranks = staging.data, staging.ranks
    if ranks == 1:
        return np.zeros(data.n_nodes, np.int16)
    manifest = staging.parts and Manifest.read(staging.parts, "parts")
    if not manifest or manifest.fingerprint != data.fingerprint:
        return assign_owners(data, ranks, staging.work)
    if (count := manifest.details["parts"]) != ranks:
        raise DglkgError(
            f"{staging.parts} has {count} parts and this job has {ranks} ranks; start {count} "
            f"ranks, or partition again with {option('parts', ranks)}"
        )
    path = manifest.file(OWNERS)
    owners = load(path.read_bytes())["owners"]
    if owners.shape != (data.n_nodes,) or not 0 <= owners.min() <= owners.max() < ranks:
        raise DglkgError(f"{path} is damaged; partition the data again")
    return owners


@torch.no_grad()
def set_random_weights(model: KGAT, owned: Tensor | None) -> None:
    """Fill in the weights that do not start when the network is made, with the rows of any `owned` nodes.

    The number of ranks does not change them. A file of starting weights then replaces some.
    """
    config, random = model.config, generator(model.config.seed, "start")
    if config.has_transr:
        for weight in (model.relations, model.projections):
            weight.copy_(_xavier(torch.rand(weight.shape, generator=random), *weight.shape[-2:]))
        if config.start == "svd":
            # Attention grows with the square of the projections. At full size it would start too sharp.
            model.projections.mul_(0.25)
    if model.sizes.features:  # An orthogonal map keeps the angles between the items' own vectors, roughly.
        rotation = torch.nn.init.orthogonal_(torch.empty(model.from_features.shape), generator=random)
        model.from_features.copy_(rotation * LENGTH * math.sqrt(max(1, len(rotation) / config.dim)))
    if owned is None:
        return
    for start in range(0, model.sizes.nodes, NODES_AT_ONCE):
        first, end = torch.searchsorted(owned, torch.tensor([start, start + NODES_AT_ONCE])).tolist()
        if first < end:
            piece = torch.rand(NODES_AT_ONCE, config.dim, generator=generator(config.seed, "start", start))
            rows = _xavier(piece[owned[first:end] - start], model.sizes.nodes, config.dim)
            model.entities[first:end].copy_(rows)


def _weights_for_update(config: KGATConfig, sizes: Sizes) -> dict[str, Tensor]:
    """The whole network's weights. An update keeps only the rows of new nodes and new relations."""
    model = KGAT(config, sizes, sizes.nodes - sizes.first_row)
    set_random_weights(model, None)
    model.entities.normal_(std=NOISE, generator=generator(config.seed, "update"))
    return model.state_dict()


def _weights_from_svd(config: KGATConfig, data: Dataset, graph: Graph) -> dict[str, Tensor]:
    noise = torch.randn(data.n_nodes, config.dim, generator=generator(config.seed, "start"))
    rows = normalize(svd_embeddings(data, graph, noise[data.catalogue.rows]))
    return {TABLE: rows.mul_(LENGTH).add_(noise, alpha=NOISE)[graph.sizes.first_row :]}


def svd_embeddings(data: Dataset, graph: Graph, noise: Tensor) -> Tensor:
    """Every node's row of a truncated SVD, up to a rotation, by subspace iteration from [items, dim] noise.

    The matrix has a column for each item with a history. It has a row for each user and each shared entity,
    and is normalised by the square roots of the degrees.
    """
    catalogue, has_history = data.catalogue, graph.traits[data.catalogue.rows, INTERACTIONS] > 0
    liked = np.ones(len(data.train), np.float32), (catalogue.columns(data.train[:, 1]), data.train[:, 0])
    facts = graph.fact_matrix() * np.float32(SVD_FACT_WEIGHT * has_history[:, None])
    matrix = sp.csr_array(sp.csr_array(liked, facts.shape) + facts)  # [items, nodes]
    item_scale, node_scale = (
        torch.from_numpy(matrix.sum(axis)).clamp_min(1).rsqrt()[:, None] for axis in (1, 0)
    )
    to_items, to_nodes = (
        Rows(*map(torch.from_numpy, (side.indptr, side.indices, side.data))).times
        for side in (matrix, matrix.T.tocsr())
    )
    items = noise.clone()
    for _ in range(SVD_ROUNDS):
        items = _orthonormal(
            to_items(to_nodes(items * item_scale).mul_(node_scale.square())).mul_(item_scale)
        )
    rows = to_nodes(items * item_scale).mul_(node_scale)
    rows[catalogue.rows] = to_items(rows * node_scale)
    return rows


def _orthonormal(basis: Tensor) -> Tensor:
    """Make the columns orthonormal, as B (BᵀB)^−½."""
    values, vectors = torch.linalg.eigh(basis.double().T @ basis.double())
    # A small graph has fewer directions than the basis has columns. The floor keeps the others near 0.
    scales = (values.clamp_min(0) + 1e-4 * values[-1]).rsqrt()
    return basis @ ((vectors * scales) @ vectors.T).float()


def _xavier(uniform: Tensor, fan_in: int, fan_out: int) -> Tensor:
    return (2 * uniform - 1) * math.sqrt(6 / (fan_in + fan_out))
