"""KGAT's starting weights. Each rank computes its own rows, and the number of ranks does not change them."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dglkg.data.dataset import Dataset
from dglkg.graph.devices import choose_kernel
from dglkg.graph.kernels import WeightedSum
from dglkg.graph.randomness import generator
from dglkg.models.kgat.local_graph import LocalGraph
from dglkg.models.kgat.network import KGAT
from dglkg.models.kgat.propagation import Propagation
from dglkg.models.kgat.settings import KGATConfig

NODES_AT_ONCE = 2**15
SVD_ROUNDS = 8
SVD_FACT_WEIGHT = 0.5  # of a fact, where an interaction has 1
LENGTH = 0.8  # of a starting embedding
NOISE = 0.01  # in each of its coordinates


@torch.no_grad()
def set_starting_weights(propagation: Propagation) -> None:
    """Fill in the table and TransR's weights. The layers and scalars start when the network is made."""
    model, graph, config = propagation.model, propagation.graph, propagation.config
    _start_transr(model)
    uniform = _uniform_rows(model, graph)
    if config.start == "xavier":
        model.entities.copy_(_xavier(uniform, graph.sizes.nodes, config.dim))
        return
    noise = uniform.sub_(0.5).mul_(math.sqrt(12))  # Its variance is 1.
    model.entities.copy_(normalize(svd_embeddings(propagation, noise)).mul_(LENGTH).add_(noise, alpha=NOISE))


def weights_for_update(config: KGATConfig, data: Dataset) -> dict[str, Tensor]:
    """The whole network's weights. An update keeps only the rows of new nodes and new relations."""
    model = KGAT(config.model_copy(update={"layers": ()}), data.n_nodes, 2 * len(data.relations))
    _start_transr(model)
    model.entities.normal_(std=NOISE, generator=generator(config.seed, "update"))
    return model.state_dict()


def _start_transr(model: KGAT) -> None:
    random = generator(model.config.seed, "start")
    for weight in (model.relations, model.projections):
        weight.copy_(_xavier(torch.rand(weight.shape, generator=random), *weight.shape[-2:]))
    if model.config.start == "svd":
        # Attention grows with the square of the projections. At full size it would start sharp and random.
        model.projections.mul_(0.25)


def svd_embeddings(propagation: Propagation, noise: Tensor) -> Tensor:
    """The owned nodes' rows of a truncated SVD, up to a rotation. `noise` is [owned, dim].

    The matrix has a column for each item with a history. It has a row for each user and each shared entity,
    and is normalised by the square roots of the degrees. A library's SVD needs that whole matrix in one
    process, so this is subspace iteration, which needs only the sums that the ranks compute anyway.
    """
    graph, facts = propagation.graph, propagation.facts
    is_column = graph.catalogue.holds(graph.numbers) & graph.has_history[graph.numbers]
    is_shared = graph.totals(facts.tails)[graph.numbers] > 0 if facts else torch.zeros_like(is_column)

    def product(columns: Tensor, rows: Tensor) -> tuple[WeightedSum, Tensor]:
        """The sum along the matrix's entries, and each head's degree to the power −½, as [owned, 1]."""
        edges = (is_column[columns] & (~graph.is_fact | is_shared[rows])).nonzero().squeeze(1)
        weights, heads = torch.where(graph.is_fact[edges], SVD_FACT_WEIGHT, 1.0), graph.heads[edges]
        degrees = weights.new_zeros(graph.n_owned).index_add_(0, heads, weights)
        kernel = choose_kernel(propagation.config.kernel, graph.device)
        neighbourhood = graph.neighbourhood(graph.tails[edges], heads, graph.n_owned, kernel)
        return neighbourhood.weighted(weights), degrees.clamp_min(1).rsqrt()[:, None]

    to_rows, row_scale = product(columns=graph.tails, rows=graph.heads)
    to_columns, column_scale = product(columns=graph.heads, rows=graph.tails)
    items, columns = slice(graph.n_users, graph.n_scored), noise.clone()
    for _ in range(SVD_ROUNDS):
        rows = to_rows(columns.mul_(column_scale), None).mul_(row_scale.square())
        columns = to_columns(rows, None).mul_(column_scale)
        columns[items] = _orthonormal(columns[items], graph)
    rows = to_rows(columns.mul_(column_scale), None).mul_(row_scale)
    rows[items] = to_columns(rows * row_scale, None)[items]
    return rows


def _orthonormal(basis: Tensor, graph: LocalGraph) -> Tensor:
    """Make the columns of all ranks' rows together orthonormal, as B (BᵀB)^−½.

    Unlike eigenvectors, this changes little when its input does, so rounding cannot make ranks disagree.
    """
    values, vectors = torch.linalg.eigh(graph.group.sum(basis.double().T @ basis.double()))
    # A small graph has fewer directions than the basis has columns. The floor keeps the others near 0.
    scales = (values.clamp_min(0) + 1e-4 * values[-1]).rsqrt()
    return basis @ ((vectors * scales) @ vectors.T).float()


def _uniform_rows(model: KGAT, graph: LocalGraph) -> Tensor:
    """The owned nodes' rows of a random table in [0, 1), which is drawn a piece at a time."""
    owned, rows = graph.owned.cpu(), torch.empty_like(model.entities)
    for start in range(0, graph.sizes.nodes, NODES_AT_ONCE):
        count = min(NODES_AT_ONCE, graph.sizes.nodes - start)
        piece = torch.rand(count, model.config.dim, generator=generator(model.config.seed, "start", start))
        first, end = torch.searchsorted(owned, torch.tensor([start, start + count])).tolist()
        rows[first:end].copy_(piece[owned[first:end] - start])
    return rows


def _xavier(uniform: Tensor, fan_in: int, fan_out: int) -> Tensor:
    return (2 * uniform - 1) * math.sqrt(6 / (fan_in + fan_out))
