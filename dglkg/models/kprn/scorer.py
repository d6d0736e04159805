"""A trained KPRN, in one process: its scores, the candidates that it scores, and its reasons."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import LIKES
from dglkg.errors import DglkgError
from dglkg.graph.devices import choose_device
from dglkg.graph.paths import Paths
from dglkg.models.kprn.inputs import Graph, Guests, PathBatch, pairs_at_once
from dglkg.models.kprn.network import KPRN, PairScores
from dglkg.models.kprn.settings import KPRNConfig
from dglkg.models.kprn.timing import Recent
from dglkg.paths.count.counts import SparseRows, follow
from dglkg.paths.count.routes import Routes
from dglkg.paths.sample.walk_graph import Visit
from dglkg.registry import Weights
from dglkg.runs.shards import load_into
from dglkg.scoring.lists import Lists, batches, has_cells
from dglkg.scoring.pieces import item_totals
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
        if not config.ordered:
            self.network.guest_length = float(self.table[: data.n_users].norm(dim=1).mean())
        self.graph = Graph.of(config, data)
        self.finder = self.graph.finder(config, data)
        self.candidates = KPRNCandidates(data, self.graph)

    @property
    def explainer(self) -> "KPRNExplainer":
        return KPRNExplainer(self)

    def knows(self, queries: Queries) -> np.ndarray:
        known = queries.has_history
        return known if known.all() else known | self.candidates.routes.has_facts[queries.users]

    def top(self, queries: Queries, excluded: sp.csr_array, allowed: np.ndarray | None, k: int) -> Lists:
        scores = self.candidates.scores(queries.users, self._starts(queries))
        lists = best_of(scores, excluded, allowed, max(k, self.shortlist))
        return lists.rescored(self.score_pairs(queries, *lists.entries()))

    def score_pairs(self, queries: Queries, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        counts = self.graph.counts(self.config, self._starts(queries), rows, columns)
        has_own_walks = queries.is_stored & (self.graph.clock is None)
        self.finder.prepare(queries.users[has_own_walks], self.data.catalogue.nodes(columns))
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
        catalogue, starts = self.data.catalogue, queries.start_nodes(self.data)
        items = catalogue.nodes(columns)
        if self.graph.clock:
            return self.graph.recent_paths(self.finder, starts, self._recent(queries), rows, items)
        if queries.is_stored.all():
            paths = self.finder(queries.users[rows], items)
        else:
            new_items = np.split(catalogue.nodes(queries.visit.indices), queries.visit.indptr[1:-1])
            paths = self.finder.for_visits(list(map(Visit, starts, new_items)), rows, items)
        # The graph still has a like that the user took back after training.
        stands = paths.relations[:, 0] != LIKES
        cells = rows[paths.pairs[~stands]], catalogue.columns(paths.nodes[~stands, 1])
        stands[~stands] = has_cells(queries.history, *cells)
        return paths.where(stands)

    @torch.no_grad()
    def read(
        self, queries: Queries, rows: np.ndarray, columns: np.ndarray, paths: Paths, counts: np.ndarray
    ) -> PairScores:
        """The network's scores for the pairs, given these paths and `Graph.counts`."""
        batch = self._batch(queries, rows, self.data.catalogue.nodes(columns), paths, counts)
        return self.network(batch, self.table[batch.numbers.to(self.device)])

    def _batch(
        self, queries: Queries, rows: np.ndarray, items: np.ndarray, paths: Paths, counts: np.ndarray
    ) -> PathBatch:
        if self.graph.clock:
            return self.graph.timed_batch(self._recent(queries), rows, items, paths, counts)
        is_guest = ~queries.is_stored
        users = np.where(is_guest, self.data.n_nodes + np.cumsum(is_guest) - 1, queries.users)
        likes = SparseRows.of(queries.history).take(np.flatnonzero(is_guest))
        return self.graph.batch(users[rows], items, paths, counts, Guests(likes, likes.lengths))

    def _recent(self, queries: Queries) -> Recent:
        return Recent.of(queries, self.config.history)

    def _starts(self, queries: Queries) -> sp.csr_array:
        """[queries, items]: the weights from which paths are counted."""
        return self._recent(queries).likes.to_scipy() if self.graph.clock else queries.history


class KPRNCandidates:
    """Proposes the items that KPRN scores when it recommends alone. Paths to all would cost too much."""

    def __init__(self, data: Dataset, graph: Graph) -> None:
        self.graph, self.routes, self.popularity = graph, Routes(data), item_totals(data).weights

    def scores(self, users: np.ndarray, history: sp.csr_array) -> np.ndarray:
        """[queries, items]: how promising each item is."""
        graph = self.graph
        scores = graph.through_users.rows(history) + FACT_WEIGHT * graph.through_facts.rows(history)
        if len(newcomers := np.flatnonzero(np.diff(history.indptr) == 0)):
            scores[newcomers] = self._from_facts(users[newcomers])
        return scores + TIE_BREAK * self.popularity

    def _from_facts(self, users: np.ndarray) -> np.ndarray:
        """For users with no history: the items of their friends and peers, and items with their facts."""
        routes, scores = self.routes, np.zeros((len(users), len(self.popularity)), np.float32)
        profiles = routes.profiles.take(users)
        for route in (routes.friends, routes.peers, routes.interests):
            shared = follow(profiles.scaled(1 / route.start_degrees), route.first, EDGE_LIMIT)
            reached = follow(shared.scaled(1 / route.shared_degrees), route.onward, EDGE_LIMIT)
            scores += reached.to_scipy().toarray()
        return scores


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
