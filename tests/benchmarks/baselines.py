"""KGAT, KPRN and path search written plainly from the formulas, at the papers' settings, to time against."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import INTERACT
from dglkg.graph.backend import dgl

Device = torch.device | str
SIZES = (64, 64, 32, 16)
INTERACTION_BATCH, GRAPH_BATCH = 1024, 2048
DROPOUT, SLOPE, LEARNING_RATE, L2 = 0.1, 0.2, 1e-4, 1e-5


def directed_edges(data: Dataset) -> np.ndarray:
    """Head, relation and tail of every triple and training interaction, then of their inverses."""
    forward = np.concatenate([np.insert(data.train, 1, INTERACT, axis=1), data.triples]).astype(np.int64)
    return np.concatenate([forward, forward[:, ::-1] + [0, len(data.relations), 0]])


def _xavier(*shape: int) -> nn.Parameter:
    bound = (6 / sum(shape[-2:])) ** 0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def _penalty(*rows: Tensor) -> Tensor:
    return L2 * sum(part.square().sum(1).mean() for part in rows) / 2


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> Tensor:
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    return loss.detach()


class BiInteraction(nn.Module):
    def __init__(self, size_in: int, size_out: int) -> None:
        super().__init__()
        self.of_sum = nn.Linear(size_in, size_out)
        self.of_product = nn.Linear(size_in, size_out)

    def forward(self, own: Tensor, neighbourhood: Tensor) -> Tensor:
        added = F.leaky_relu(self.of_sum(own + neighbourhood), SLOPE)
        multiplied = F.leaky_relu(self.of_product(own * neighbourhood), SLOPE)
        return F.dropout(added + multiplied, DROPOUT, self.training)


class PlainKGAT(nn.Module, ABC):
    """All of KGAT but the attention softmax and the neighbourhood sum. A step returns its loss."""

    def __init__(self, data: Dataset, device: Device = "cpu") -> None:
        super().__init__()
        self.device = torch.device(device)
        self.n_nodes, self.n_relations = data.n_nodes, 2 * len(data.relations)
        self.items = range(data.n_users, data.n_users + data.n_items)
        self.pairs = torch.tensor(data.train, dtype=torch.int64, device=device)

        edges = torch.from_numpy(directed_edges(data)).to(device)
        # Sorted edges can be searched for known triples, and keep each head's neighbours together.
        self.known, order = self._key(*edges.T).sort()
        self.heads, self.relations, self.tails = edges[order].T.contiguous()

        size = SIZES[0]
        self.node_vectors = _xavier(self.n_nodes, size)
        self.relation_vectors = _xavier(self.n_relations, size)
        self.projections = _xavier(self.n_relations, size, size)
        self.layers = nn.ModuleList(BiInteraction(*sizes) for sizes in pairwise(SIZES))
        self.to(device)
        self.interaction_optimiser = torch.optim.Adam(self.parameters(), LEARNING_RATE)
        self.graph_optimiser = torch.optim.Adam(self.parameters(), LEARNING_RATE)

    @abstractmethod
    def set_attention(self, logits: Tensor) -> None:
        """Keep the softmax of one logit an edge over each head's edges."""

    @abstractmethod
    def neighbourhood(self, vectors: Tensor) -> Tensor:
        """Each head's attention-weighted sum of its tails."""

    def forward(self) -> Tensor:
        vectors = self.node_vectors
        outputs = [vectors]
        for layer in self.layers:
            vectors = layer(vectors, self.neighbourhood(vectors))
            outputs.append(F.normalize(vectors))
        return torch.cat(outputs, dim=1)

    def interaction_step(self) -> Tensor:
        users, liked = self.pairs[torch.randint(len(self.pairs), (INTERACTION_BATCH,), device=self.device)].T
        unseen = self._false_tails(users, INTERACT, self.items)
        user, positive, negative = self()[torch.stack([users, liked, unseen])]
        loss = -F.logsigmoid((user * (positive - negative)).sum(1)).mean()
        return _descend(self.interaction_optimiser, loss + _penalty(user, positive, negative))

    def graph_step(self) -> Tensor:
        batch = torch.randint(len(self.heads), (GRAPH_BATCH,), device=self.device)
        heads, relations, tails = self.heads[batch], self.relations[batch], self.tails[batch]
        corrupted = self._false_tails(heads, relations, range(self.n_nodes))
        vectors = self.node_vectors[torch.stack([heads, tails, corrupted], dim=1)]
        head, tail, false_tail = torch.bmm(vectors, self.projections[relations]).unbind(1)
        relation = self.relation_vectors[relations]
        energy, false_energy = ((head + relation - end).square().sum(1) for end in (tail, false_tail))
        loss = -F.logsigmoid(false_energy - energy).mean()
        return _descend(self.graph_optimiser, loss + _penalty(head, relation, tail, false_tail))

    @torch.no_grad()
    def refresh_attention(self) -> None:
        logits = torch.empty(len(self.heads), device=self.device)
        for relation, projection in enumerate(self.projections):
            (edges,) = torch.where(self.relations == relation)
            head = self.node_vectors[self.heads[edges]] @ projection
            tail = self.node_vectors[self.tails[edges]] @ projection
            logits[edges] = (tail * torch.tanh(head + self.relation_vectors[relation])).sum(1)
        self.set_attention(logits)

    def _key(self, heads: Tensor, relations: Tensor | int, tails: Tensor) -> Tensor:
        return (heads * self.n_nodes + tails) * self.n_relations + relations

    def _false_tails(self, heads: Tensor, relations: Tensor | int, choices: range) -> Tensor:
        tails = torch.randint_like(heads, choices.start, choices.stop)
        for _ in range(10):  # bounded, because a head may be joined to every choice
            keys = self._key(heads, relations, tails)
            is_known = self.known[torch.searchsorted(self.known[:-1], keys)] == keys
            if not is_known.any():
                break
            tails = torch.where(is_known, torch.randint_like(heads, choices.start, choices.stop), tails)
        return tails


class CooKGAT(PlainKGAT):
    """KGAT on torch's sparse COO products, as the common PyTorch ports have it."""

    def __init__(self, data: Dataset, device: Device = "cpu") -> None:
        super().__init__(data, device)
        self.set_attention(torch.zeros(len(self.heads), device=device))

    def set_attention(self, logits: Tensor) -> None:
        # The softmax comes before the matrix, which would merge two relations between the same nodes.
        weights = (logits - _largest(logits, self.heads, self.n_nodes)[self.heads]).exp()
        weights /= weights.new_zeros(self.n_nodes).index_add(0, self.heads, weights)[self.heads]
        places, shape = torch.stack([self.heads, self.tails]), (self.n_nodes, self.n_nodes)
        self.attention = torch.sparse_coo_tensor(places, weights, shape, check_invariants=False).coalesce()

    def neighbourhood(self, vectors: Tensor) -> Tensor:
        return torch.sparse.mm(self.attention, vectors)


class PlainDglKGAT(PlainKGAT):
    """KGAT on unmodified DGL message passing."""

    def __init__(self, data: Dataset, device: Device = "cpu") -> None:
        super().__init__(data, device)
        self.graph = dgl.graph((self.tails, self.heads), num_nodes=self.n_nodes)
        self.set_attention(torch.zeros(len(self.heads), device=device))

    def set_attention(self, logits: Tensor) -> None:
        self.graph.edata["attention"] = dgl.ops.edge_softmax(self.graph, logits[:, None])

    def neighbourhood(self, vectors: Tensor) -> Tensor:
        with self.graph.local_scope():
            self.graph.ndata["vector"] = vectors
            message = dgl.function.u_mul_e("vector", "attention", "message")
            self.graph.update_all(message, dgl.function.sum("message", "sum"))
            return self.graph.ndata["sum"]


def _largest(values: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    """Each group's maximum (0 if it is empty), to subtract before exp so that nothing overflows."""
    return values.new_zeros(n_groups).scatter_reduce(0, groups, values.detach(), "amax", include_self=False)


class PaddedKPRN(nn.Module):
    """KPRN on a padded nn.LSTM. `n_relations` counts every number that may appear, the end relation too."""

    def __init__(self, n_nodes: int, n_types: int, n_relations: int, device: Device = "cpu") -> None:
        super().__init__()
        self.node_vectors = nn.Embedding(n_nodes, 64)
        self.type_vectors = nn.Embedding(n_types, 32)
        self.relation_vectors = nn.Embedding(n_relations, 32)
        self.lstm = nn.LSTM(64 + 32 + 32, 256, batch_first=True)
        self.scorer = nn.Sequential(nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 1))
        self.to(device)
        self.optimiser = torch.optim.Adam(self.parameters(), 1e-3, weight_decay=L2)

    def forward(self, nodes: Tensor, types: Tensor, relations: Tensor, lengths: Tensor) -> Tensor:
        """Each path's score. `lengths` counts nodes; the padding after them may be -1 or any valid number."""
        steps = [
            self.node_vectors(nodes.clamp(min=0)),
            self.type_vectors(types.clamp(min=0)),
            self.relation_vectors(relations.clamp(min=0)),
        ]
        states, _ = self.lstm(torch.cat(steps, dim=2))
        return self.scorer(states[torch.arange(len(nodes), device=nodes.device), lengths - 1]).squeeze(1)

    def step(
        self,
        nodes: Tensor,
        types: Tensor,
        relations: Tensor,
        lengths: Tensor,
        pair_of_path: Tensor,
        labels: Tensor,
    ) -> Tensor:
        """Train on one batch of [paths, max_nodes] tensors, with one label a pair, and return the loss."""
        scores = self(nodes, types, relations, lengths)
        largest = _largest(scores, pair_of_path.long(), len(labels))
        total = torch.zeros_like(largest).index_add(0, pair_of_path, (scores - largest[pair_of_path]).exp())
        pooled = largest + torch.where(total > 0, total, 1).log()  # a pair with no path scores 0
        return _descend(self.optimiser, F.binary_cross_entropy_with_logits(pooled, labels.float()))


def python_adjacency(data: Dataset) -> list[list[int]]:
    """Each node's distinct neighbours, over triples and training interactions in both directions."""
    neighbours: list[set[int]] = [set() for _ in range(data.n_nodes)]
    heads, _, tails = directed_edges(data).T
    for head, tail in zip(heads.tolist(), tails.tolist(), strict=True):
        neighbours[head].add(tail)
    return [list(nodes) for nodes in neighbours]


def python_paths(
    adjacency: list[list[int]],
    user: int,
    item: int,
    max_hops: int,
    per_length: int,
    rng: random.Random,
    max_expansions: int = 2000,
) -> list[tuple[int, ...]]:
    """Up to `per_length` distinct paths of each length from 2 to `max_hops`, by random depth-first search.

    A path is its nodes, none repeated. Each length may visit `max_expansions` nodes.
    """
    beside_item = set(adjacency[item])

    def extend(path: tuple[int, ...], hops_left: int) -> Iterator[tuple[int, ...] | None]:
        """Yield each path that ends on the item, and None for each node visited on the way."""
        yield None
        neighbours = adjacency[path[-1]]
        # Starting at a random place costs nothing, where shuffling a hub's neighbours would.
        start = rng.randrange(len(neighbours)) if neighbours else 0
        for place in range(start - len(neighbours), start):
            node = neighbours[place]
            if hops_left == 2:
                if node in beside_item and node != item and node not in path:
                    yield (*path, node, item)
            elif node != item and node not in path:
                yield from extend((*path, node), hops_left - 1)

    paths = []
    for hops in range(2, max_hops + 1):
        wanted, expansions = len(paths) + per_length, 0
        for path in extend((user,), hops):
            if path:
                paths.append(path)
            else:
                expansions += 1
            if len(paths) >= wanted or expansions > max_expansions:
                break
    return paths
