"""The vectors that are served, and validation on them. Memory does not grow with the graph's edges."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import pad

from dglkg.data.dataset import Dataset
from dglkg.distributed.exchange import Exchange, Fetch
from dglkg.distributed.group import Group
from dglkg.evaluation.evaluating import TIE_MARGIN, VALIDATED_K
from dglkg.evaluation.metrics import ranking_metrics
from dglkg.evaluation.protocols import Task, ranks_in_lists
from dglkg.graph.blocks import Adjacency, pieces_of
from dglkg.graph.loops import renumber
from dglkg.models.kgat.graph import HAS_FACTS, Sizes
from dglkg.models.kgat.network import KGAT
from dglkg.models.kgat.sampling import Histories, Sampler, Spans
from dglkg.models.kgat.settings import KGATConfig
from dglkg.registry import Weights
from dglkg.runs.shards import TABLE, load_into
from dglkg.scoring.lists import Lists, batches, stack_lists
from dglkg.scoring.queries import VISITOR, Likes, Queries
from dglkg.scoring.vectors import LEAST_BATCH, nearest
from dglkg.storage.arrays import Spool, joined

EDGES_AT_ONCE = 2**18
NODES_AT_ONCE = 2**15
# Takes distinct users and items, and gives their rows of `node_vectors`.
VectorsOf = Callable[[np.ndarray], Tensor]


def load_model(config: KGATConfig, sizes: Sizes, weights: Weights, device: torch.device) -> KGAT:
    """The network with every node's row. The table stays on the host."""
    return load_into(KGAT(config, sizes, sizes.nodes - sizes.first_row), weights, device, TABLE)


@torch.no_grad()
def node_vectors(model: KGAT, sampler: Sampler, exchange: Exchange | None = None) -> np.ndarray:
    """The vectors of this rank's users and items that have rows. Every rank must call this.

    It computes one layer for all nodes before the next, a piece at a time, and with every edge. A last
    column holds an item's popularity term, and 1 for a user. A user who is computed from their history has
    here only what their facts say. With no `exchange`, this process has all the rows.
    """
    if exchange is None:
        owners = torch.zeros(model.sizes.nodes, dtype=torch.int16)
        exchange = Exchange(Group(sampler.device), owners, model.sizes.first_row)
    graph, config, table, owned = sampler.graph, model.config, model.entities.detach(), exchange.owned.numpy()
    scored = owned[: owned.searchsorted(graph.sizes.scored)]

    def fetch(values: Tensor | np.ndarray, numbers: np.ndarray) -> Tensor:
        return Fetch(exchange, torch.from_numpy(numbers)).rows_of(torch.as_tensor(values))

    def pieces(adjacency: Adjacency, depth: int) -> Iterator[np.ndarray]:
        nodes = owned if depth < len(config.layers) else scored
        work = adjacency.degrees(nodes) + EDGES_AT_ONCE // NODES_AT_ONCE
        count = max(exchange.group.agree(lambda: math.ceil(work.sum(dtype=np.int64) / EDGES_AT_ONCE)))
        return (nodes[piece] for piece in pieces_of(work, max(count, 1)))

    def first_layer(nodes: np.ndarray) -> np.ndarray:
        numbers, block = sampler.facts(nodes)
        rows = fetch(table, numbers)
        return model.first_layer(block, rows, model.transr_logits(block, rows)).cpu().numpy()

    outputs = [joined(map(first_layer, pieces(graph.facts, 0)))]
    for depth in range(len(config.layers)):
        spools = Spool(), Spool()
        for nodes in pieces(graph.edges, depth + 1):
            numbers, block = sampler.neighbours(nodes, len(nodes))
            logits = model.transr_logits(block, fetch(table, numbers)) if config.has_transr else None
            found = model.later_layer(depth, block, fetch(outputs[-1], numbers), logits)
            for spool, vectors in zip(spools, found, strict=True):
                spool.add(vectors.float().cpu().numpy())
        outputs[-1:] = [spool.finish() for spool in spools]

    def finished(rows: slice) -> np.ndarray:
        nodes, device = scored[rows], exchange.group.device
        is_user = nodes < graph.sizes.users
        vectors = model.joined([torch.from_numpy(each[: len(scored)][rows]) for each in outputs]).numpy()
        if config.history:
            vectors[is_user & (graph.traits[nodes, HAS_FACTS] == 0)] = 0
        if not config.popularity:
            return vectors
        log_popularity = graph.arrays["log_popularity"][graph.sizes.catalogue.columns(nodes).clip(0)]
        terms = model.popularity_term(torch.from_numpy(log_popularity).to(device)).cpu().numpy()
        return np.column_stack([vectors, np.where(is_user, np.float32(1), terms)])

    return joined(map(finished, batches(max(len(scored), 1), NODES_AT_ONCE)))


def likes_of(queries: Queries, config: KGATConfig) -> Likes:
    """The queries' likes in the form that training saw: events, or else distinct items with their weights."""
    if config.ordered:
        return queries.likes
    history, count = queries.history, queries.history.nnz
    columns, weights = history.indices.astype(np.int32), history.data.astype(np.float32)
    return Likes(
        history.indptr.astype(np.int64), columns, np.zeros(count), np.full(count, -1, np.int32), weights
    )


def whole_histories(model: KGAT, sampler: Sampler, likes: Likes) -> tuple[np.ndarray, Histories]:
    """The distinct items' nodes, and the blocks in which each query is a head with all its likes."""
    columns, places = renumber(likes.offsets[:0], likes.columns, model.sizes.items)
    spans = Spans(likes.offsets[:-1], likes.offsets[1:], np.full(len(likes.offsets) - 1, -1))
    histories = sampler.histories(likes._replace(columns=places), spans, len(columns))
    return model.sizes.catalogue.nodes(columns), histories


@torch.no_grad()
def user_vectors(
    model: KGAT, sampler: Sampler, vectors_of: VectorsOf, users: np.ndarray, likes: Likes
) -> Tensor:
    """The vectors of users who are computed from their likes. A visitor differs only in having no facts."""
    width, facts = model.config.width, None
    items, histories = whole_histories(model, sampler, likes)
    if model.sizes.first_row == 0:
        known, places = np.unique(users.clip(0), return_inverse=True)
        facts = vectors_of(known)[torch.from_numpy(places), :width]
        facts[torch.from_numpy(users == VISITOR).to(facts.device)] = 0
    vectors = model.users(histories, vectors_of(items)[:, :width].contiguous(), facts)
    return pad(vectors, (0, int(model.config.popularity)), value=1.0)


def validation_sample(data: Dataset, config: KGATConfig) -> dict[str, np.ndarray]:
    """What `validate` needs of the data, for a fixed sample of users."""
    task = Task.of(data, "valid", limit=config.valid_size)
    allowed = np.ones(data.n_items, bool) if task.allowed is None else task.allowed
    sample = {"users": task.users, "allowed": allowed}
    for name, matrix in {"held": task.held, "seen": task.excluded(slice(None))}.items():
        sample |= {f"{name}_offsets": matrix.indptr, f"{name}_columns": matrix.indices}
    return sample | likes_of(task.queries(slice(None)), config)._asdict()


def validate(
    model: KGAT, sampler: Sampler, exchange: Exchange, sample: Mapping[str, np.ndarray]
) -> dict[str, float]:
    """The metrics under full ranking, the same on every rank. Each rank scores the items that it owns."""
    sizes, group, users = model.sizes, exchange.group, sample["users"]
    served, owned = torch.from_numpy(node_vectors(model, sampler, exchange)), exchange.owned.numpy()

    def vectors_of(nodes: np.ndarray) -> Tensor:
        return Fetch(exchange, torch.from_numpy(nodes).long()).rows_of(served)

    def matrix(name: str) -> sp.csr_array:
        columns, offsets = sample[f"{name}_columns"], sample[f"{name}_offsets"]
        return sp.csr_array((np.ones(len(columns), np.float32), columns, offsets), (len(users), sizes.items))

    own = slice(*owned.searchsorted([sizes.users, sizes.scored]))
    columns, items = sizes.catalogue.columns(owned[own]), served[own].to(group.device)
    likes, seen, found = Likes(*(sample[name] for name in Likes._fields)), matrix("seen")[:, columns], []
    allowed, depth = sample["allowed"][columns], VALIDATED_K + TIE_MARGIN
    for rows in batches(len(users), 4 * LEAST_BATCH):
        if model.config.history:
            vectors = user_vectors(model, sampler, vectors_of, users[rows], likes.rows(rows))
        else:
            vectors = vectors_of(users[rows])
        found.append(nearest(vectors, items, seen[rows], None if allowed.all() else allowed, depth))
    places, scores = stack_lists(found).padded(depth).best(depth)
    grids = (torch.from_numpy(grid.T.copy()) for grid in (np.append(columns, -1)[places], scores))
    lists = Lists(*(torch.cat(group.gather(grid)).numpy().T for grid in grids)).best(depth)
    return ranking_metrics(*ranks_in_lists(matrix("held"), lists), [VALIDATED_K])
