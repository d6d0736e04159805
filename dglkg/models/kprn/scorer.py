"""A trained KPRN, in one process: its scores, the candidates that it scores, and its reasons."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from dglkg.graph.devices import choose_device
from dglkg.graph.paths import Paths
from dglkg.models.kprn.inputs import Graph, pairs_at_once
from dglkg.models.kprn.network import KPRN, PairScores
from dglkg.models.kprn.settings import KPRNConfig
from dglkg.paths.count.counts import SparseRows, follow
from dglkg.paths.count.routes import Routes
from dglkg.paths.sample.walk_graph import Visit
from dglkg.registry import Weights
from dglkg.runs.shards import load_into
from dglkg.scoring.lists import Lists, batches
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Explainer, Scorer
from dglkg.scoring.top import best_of
from dglkg.scoring.vectors import nearest

FACT_WEIGHT = 0.1  # of the count through facts, beside the count through users
TIE_BREAK = 1e-12  # the weight of popularity
EDGE_LIMIT = 50_000  # for each hop from a user's facts, since half of all users may share one


class KPRNScorer(Scorer):
    """In the methods below, pair n is the query `rows[n]` with the item `columns[n]`."""

    shortlist: int = 100

    def __init__(self, config: KPRNConfig, data: Dataset, weights: Weights) -> None:
        super().__init__(config, data, weights)
        self.device = choose_device(config.device)
        self.network = load_into(KPRN(config, data, data.n_nodes), weights, self.device)
        self.table: Tensor = self.network.entities
        self.user_length = self.table[: data.n_users].norm(dim=1).mean()
        self.graph = Graph.of(config, data)
        self.finder = self.graph.finder(config, data)

    @cached_property
    def candidates(self) -> "KPRNCandidates":
        return KPRNCandidates(self.data, self.graph)

    @property
    def explainer(self) -> "KPRNExplainer":
        return KPRNExplainer(self)

    def knows(self, queries: Queries) -> np.ndarray:
        known = queries.has_history
        return known if known.all() else known | self.candidates.has_facts[queries.users]

    def top(self, queries: Queries, excluded: sp.csr_array, allowed: np.ndarray | None, k: int) -> Lists:
        lists = best_of(self.candidates.scores(queries), excluded, allowed, max(k, self.shortlist))
        return lists.rescored(self.score_pairs(queries, *lists.entries()))

    def score_pairs(self, queries: Queries, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        counts = self.graph.counts(self.config, queries.history, rows, columns)
        self.finder.prepare(queries.users[queries.is_stored], self.data.catalogue.nodes(columns))
        scores = np.empty(len(rows), np.float32)
        for pairs in batches(len(rows), pairs_at_once(self.config, self.device)):
            used, used_rows = np.unique(rows[pairs], return_inverse=True)
            some = queries if len(used) == len(queries) else queries[used]
            paths = self.find_paths(some, used_rows, columns[pairs])
            found = self.read(some, used_rows, columns[pairs], paths, counts[pairs])
            scores[pairs] = found.pairs.cpu().numpy()
        return scores

    def similar(
        self, columns: np.ndarray, excluded: sp.csr_array, allowed: np.ndarray | None, k: int
    ) -> Lists:
        items = self.data.catalogue.rows
        learned = self.graph.interactions[items] > 0
        if not learned[columns].all():
            raise DglkgError("KPRN has no vector for an item with no interactions; ask a KGAT run")
        directions, allowed = normalize(self.table[items]), learned if allowed is None else learned & allowed
        return nearest(directions[torch.from_numpy(columns)], directions, excluded, allowed, k)

    def find_paths(self, queries: Queries, rows: np.ndarray, columns: np.ndarray) -> Paths:
        """Each pair's paths. They begin at the query's `start_nodes`."""
        nodes = self.data.catalogue.nodes
        if queries.is_stored.all():
            return self.finder(queries.users[rows], nodes(columns))
        new_items = np.split(nodes(queries.visit.indices), queries.visit.indptr[1:-1])
        visits = list(map(Visit, queries.start_nodes(self.data), new_items))
        return self.finder.for_visits(visits, rows, nodes(columns))

    @torch.no_grad()
    def read(
        self, queries: Queries, rows: np.ndarray, columns: np.ndarray, paths: Paths, counts: np.ndarray
    ) -> PairScores:
        """The network's scores for the pairs, given these paths and `Graph.counts`."""
        n_nodes, is_guest = self.data.n_nodes, ~queries.is_stored
        users = np.where(is_guest, n_nodes + np.cumsum(is_guest) - 1, queries.users)[rows]
        paths = paths._replace(nodes=np.column_stack([users[paths.pairs], paths.nodes[:, 1:]]))
        guest_interactions = np.diff(queries.history.indptr)[is_guest]
        batch = self.graph.batch(users, self.data.catalogue.nodes(columns), paths, counts, guest_interactions)

        numbers = batch.numbers.numpy()
        embeddings = self.table[batch.numbers[batch.numbers < n_nodes].to(self.device)]
        if len(guests := numbers[numbers >= n_nodes] - n_nodes):
            histories = queries.history[np.flatnonzero(is_guest)[guests]]
            embeddings = torch.cat([embeddings, self._embed(histories)])
        return self.network(batch, embeddings)

    def _embed(self, histories: sp.csr_array) -> Tensor:
        """[histories, dim]: the weighted mean of each history's items, at the length of an average user."""
        arrays = histories.indices.astype(np.int64), histories.indptr[:-1].astype(np.int64), histories.data
        columns, offsets, weights = (torch.from_numpy(array).to(self.device) for array in arrays)
        items = self.table[self.data.catalogue.rows]
        sums = embedding_bag(columns, items, offsets, mode="sum", per_sample_weights=weights.float())
        return self.user_length * normalize(sums)


class KPRNCandidates:
    """Proposes the items that KPRN scores when it recommends alone. Paths to all would cost too much."""

    def __init__(self, data: Dataset, graph: Graph) -> None:
        routes = Routes(data)
        self.graph, self.popularity = graph, data.history.sum(0)
        self.profiles, self.has_facts = routes.profiles.to_scipy(), routes.has_facts
        # From a node in a profile to users: those who share it, and the node itself if it is a friend.
        friends = sp.eye_array(data.n_nodes, data.n_users, format="csr")[routes.profile_nodes]
        self.to_users = _shared_out(self.profiles[:-1].T + friends)
        self.to_items = _shared_out(data.item_facts[:, routes.profile_nodes].T)
        self.histories = _shared_out(data.history)

    def scores(self, queries: Queries) -> np.ndarray:
        """[queries, items]: how promising each item is."""
        graph, history = self.graph, queries.history
        scores = graph.through_users.rows(history) + FACT_WEIGHT * graph.through_facts.rows(history)
        if len(newcomers := np.flatnonzero(~queries.has_history)):
            scores[newcomers] = self._from_facts(queries.users[newcomers])
        return scores + TIE_BREAK * self.popularity

    def _from_facts(self, users: np.ndarray) -> np.ndarray:
        """For users with no history: the items of their friends and peers, and items with their facts."""
        profiles = SparseRows.of(self.profiles[users])
        liked_by_peers = follow(follow(profiles, self.to_users, EDGE_LIMIT), self.histories, EDGE_LIMIT)
        with_same_facts = follow(profiles, self.to_items, EDGE_LIMIT)
        return liked_by_peers.to_scipy().toarray() + with_same_facts.to_scipy().toarray()


def _shared_out(hop: sp.sparray) -> SparseRows:
    """The hop as a random walk takes it, with each row divided by its sum."""
    return SparseRows.of(hop / np.maximum(hop.sum(1), 1)[:, None])


class KPRNExplainer(Explainer):
    name = "kprn"
    weight_meaning = (
        "A KPRN path’s weight is its share of the pooled score. Paths that are not shown hold any remainder."
    )

    def __init__(self, scorer: KPRNScorer) -> None:
        self.scorer = scorer

    def paths(self, query: Queries, columns: np.ndarray, wanted: int) -> list[Paths]:
        paths = self.scorer.find_paths(query, np.zeros_like(columns), columns)
        shares = self._read(query, columns, paths).shares.cpu().numpy()
        paths = paths._replace(log_weights=np.log(np.maximum(shares, 1e-30)))
        return [paths.of_pair(pair) for pair in range(len(columns))]

    def score_drop(self, query: Queries, column: int, removed: Paths) -> float:
        """The pair keeps those of its paths that use none of the edges. New ones would only add noise."""
        columns, gone = np.array([column]), removed.edges()
        paths = self.scorer.find_paths(query, np.zeros_like(columns), columns)
        edges_by_path = (paths.where(slice(row, row + 1)).edges() for row in range(len(paths.pairs)))
        intact = paths.where(np.array([gone.isdisjoint(edges) for edges in edges_by_path], bool))
        return float(self._read(query, columns, paths).pairs - self._read(query, columns, intact).pairs)

    def _read(self, query: Queries, columns: np.ndarray, paths: Paths) -> PairScores:
        """Scores without the counts, which belong to no path, and so change no share and no difference."""
        no_counts = np.zeros((len(columns), 2), np.float32)
        return self.scorer.read(query, np.zeros_like(columns), columns, paths, no_counts)
