"""KGAT's reasons: the paths along which its attention is highest."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import LIKED_BY, LIKES
from dglkg.explain.select.attention_paths import AttentionPaths
from dglkg.graph.edges import Edges
from dglkg.graph.paths import Paths
from dglkg.models.kgat.graph import is_fact
from dglkg.models.kgat.inference import likes_of, user_vectors, whole_histories
from dglkg.models.kgat.network import KGAT
from dglkg.models.kgat.sampling import Sampler
from dglkg.partitioning import sorted_edges
from dglkg.scoring.pieces import user_batches
from dglkg.scoring.queries import VISITOR, Queries
from dglkg.scoring.scorer import Explainer

SUPPORT = 10.0  # the log weight that a cosine of 1 is worth


class Trained(Protocol):
    """What the reasons need of a `KGATScorer`."""

    data: Dataset
    model: KGAT
    sampler: Sampler
    item_vectors: Tensor

    def vectors_of(self, nodes: np.ndarray) -> Tensor: ...

    def query_vectors(self, queries: Queries) -> Tensor: ...


def _rows(trained: Trained, numbers: np.ndarray) -> Tensor:
    table, places = trained.model.entities, numbers - trained.model.sizes.first_row
    return table.index_select(0, torch.from_numpy(places).to(table.device)).to(trained.sampler.device)


def attention_on_likes(trained: Trained, queries: Queries) -> tuple[sp.csr_array, np.ndarray]:
    """[queries, items]: the attention that made each query's vector. Also the weight of its facts."""
    model, config = trained.model, trained.model.config
    items, histories = whole_histories(model, trained.sampler, likes_of(queries, config))
    vectors, block = trained.vectors_of(items)[:, : config.width].contiguous(), histories.likes
    attention, _ = model.history.attention(histories, vectors)
    heads, tails, weights = (each.cpu().numpy() for each in (block.heads, block.tails, attention))
    columns = trained.data.catalogue.columns(items[tails])
    matrix = sp.csr_array((weights, (heads, columns)), queries.history.shape)
    return matrix, model.fading(histories).cpu().numpy()


def edges_with_attention(trained: Trained) -> Iterator[tuple[Edges, np.ndarray]]:
    """Every edge with one weight, in pieces. Each head's weights add up to 1.

    A head may attend to an edge in layer 0 and again in the later layers, and the edge then gets the mean.
    """
    data, model, sampler, config = trained.data, trained.model, trained.sampler, trained.model.config
    for edges in sorted_edges(data, True, None):
        heads, places = np.unique(edges.heads.astype(np.int64), return_inverse=True)
        nodes, weights = heads[heads >= model.sizes.first_row], np.zeros(len(places), np.float32)
        if config.fact_weight:
            numbers, block = sampler.facts(nodes)
            rows = _rows(trained, numbers)
            attention = model.fact_attention(block, rows, model.transr_logits(block, rows))
            weights[is_fact(edges, sampler.graph.traits, model.sizes.scored)] += attention.cpu().numpy()
        if config.reads_edges:
            numbers, block = sampler.neighbours(nodes, len(nodes))
            attention = model.later_attention(block, model.transr_logits(block, _rows(trained, numbers)))
            weights[(edges.relations > LIKED_BY) | (not config.history)] += attention.cpu().numpy()
        if config.history:
            n_users, is_user = int(heads.searchsorted(data.n_users)), edges.heads < data.n_users
            # No attention runs from an item to its users, or out of an entity. Paths do, by equal shares.
            weights[~is_user] += 1 / np.bincount(places)[places[~is_user]]
            if n_users:
                on_likes, fading = attention_on_likes(trained, Queries.of_users(data, heads[:n_users]))
                weights[is_user] *= fading[places[is_user]]
                if (liked := edges.relations == LIKES).any():
                    weights[liked] = on_likes[places[liked], data.catalogue.columns(edges.tails[liked])]
        weights += 1e-30  # A head that attends to none of its edges gives them equal shares.
        yield edges, (weights / np.bincount(places, weights)[places]).astype(np.float32)


class KGATExplainer(Explainer):
    name = "kgat"
    weight_meaning = (
        "A KGAT path’s weight is the product of the attention along it: evidence, and not a decomposition "
        "of the score."
    )

    def __init__(self, trained: Trained) -> None:
        self.trained, self.data, self.config = trained, trained.data, trained.model.config
        pieces, attention = zip(*edges_with_attention(trained), strict=True)
        self.edges = Edges(*(np.concatenate(column, dtype=np.int32) for column in zip(*pieces, strict=True)))
        self.attention, data = np.concatenate(attention), self.data
        self.search = AttentionPaths(self.edges, self.attention, data.n_nodes)
        # These follow the vectors that are served, so a new item's direction comes from its facts.
        everyone = np.arange(data.n_users)
        users = (
            trained.query_vectors(Queries.of_users(data, everyone[rows]))
            for rows in user_batches(data, len(everyone))
        )
        entities = _rows(trained, np.arange(data.n_users + data.n_items, data.n_nodes))
        self.directions = np.concatenate(
            [self._directions(each) for each in (*users, trained.item_vectors, entities)]
        )

    def _directions(self, vectors: Tensor) -> np.ndarray:
        return normalize(vectors[:, : self.config.dim]).cpu().numpy()

    def paths(self, query: Queries, columns: np.ndarray, wanted: int) -> list[Paths]:
        start, items = int(query.start_nodes(self.data)[0]), self.data.catalogue.nodes(columns)
        return self.search(start, *self._first_hops(query), items, wanted)

    def _first_hops(self, query: Queries) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The relation, the tail and the attention of each edge out of the query's user."""
        user, nodes = query.users[0], self.data.catalogue.nodes
        own = slice(0) if user == VISITOR else slice(*self.search.offsets[user : user + 2])
        (_, relations, tails), weights = self.edges.where(own), self.attention[own]
        if self.config.history:  # The query's own attention takes the place of that on the training likes.
            on_likes, fading = attention_on_likes(self.trained, query)
            facts, added, added_weights = relations != LIKES, nodes(on_likes.indices), on_likes.data
            relations, tails = relations[facts], tails[facts]
            weights = fading * weights[facts] / max(weights[facts].sum(), 1e-30)
        else:  # Each item of a visit gets the average attention.
            added, weights = nodes(query.visit.indices), weights * len(weights)
            added_weights = np.ones(len(added))
        weights = np.append(weights, added_weights)
        relations, tails = np.append(relations, np.full(len(added), LIKES)), np.append(tails, added)
        return relations, tails, weights / weights.sum()

    def support(self, query: Queries, paths: Paths) -> np.ndarray:
        """Attention does not depend on the item that is asked about, so this adds what does.

        A path speaks for the pair when its first step leads to something like the item, and its last step
        comes from something like the user.
        """
        if not len(paths.pairs):
            return np.zeros(0)
        rows, hops = np.arange(len(paths.pairs)), paths.hops
        item = self.directions[paths.nodes[0, hops[0]]]
        user = self._directions(self.trained.query_vectors(query))[0]
        likeness = np.zeros(len(rows))
        for steps, end in ((paths.nodes[:, 1], item), (paths.nodes[rows, hops - 1], user)):
            places, distinct = pd.factorize(steps)  # np.unique would sort, which takes longer.
            likeness += (self.directions[distinct] @ end)[places]
        return SUPPORT * likeness

    def score_drop(self, query: Queries, column: int, removed: Paths) -> float:
        """Compute the user and the item again without the edges."""
        trained, model, item = self.trained, self.trained.model, np.array([self.data.catalogue.nodes(column)])
        gone = pd.MultiIndex.from_tuples(removed.edges(), names=list(Edges._fields))

        def vectors_without(nodes: np.ndarray) -> Tensor:
            subgraph = trained.sampler.around(
                nodes, keep=lambda edges: ~pd.MultiIndex.from_arrays(edges).isin(gone)
            )
            rows = _rows(trained, subgraph.numbers)
            return model(subgraph, rows, model.all_transr_logits(subgraph, rows))

        user = before = trained.query_vectors(query)
        if self.config.history:
            likes, start = likes_of(query, self.config), query.start_nodes(self.data)[0]
            lost = [tail for head, relation, tail in removed.edges() if (head, relation) == (start, LIKES)]
            likes = likes.where(~np.isin(self.data.catalogue.nodes(likes.columns), lost))
            user = user_vectors(model, trained.sampler, vectors_without, query.users, likes)
        elif query.is_stored[0]:
            user = vectors_without(query.users)
        width = self.config.width  # The item's popularity stays as it is.
        after = user[0, :width] @ vectors_without(item)[0]
        return float(before[0, :width] @ trained.item_vectors[column, :width] - after)
