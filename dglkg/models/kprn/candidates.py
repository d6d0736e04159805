"""The items that KPRN scores when it recommends alone. Paths to a whole catalogue would cost too much."""

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.models.kprn.inputs import Graph
from dglkg.paths.count.counts import SparseRows, follow
from dglkg.scoring.queries import Queries

FACT_WEIGHT = 0.1  # of the count through facts, beside the count through users
TIE_BREAK = 1e-12  # the weight of popularity
EDGE_LIMIT = 50_000  # for each hop from a user's facts, since half of all users may share one


class Candidates:
    def __init__(self, data: Dataset, graph: Graph) -> None:
        self.data, self.graph, self.popularity = data, graph, data.history.sum(0)
        ends = np.concatenate([data.triples[:, [0, 2]], data.triples[:, [2, 0]]])
        users, others = ends[ends[:, 0] < data.n_users].T
        # [users + 1, nodes]: what each user's facts name. The empty last row serves visitors, who are -1.
        shape = (data.n_users + 1, data.n_nodes)
        self.profiles = sp.csr_array((np.ones(len(users), bool), (users, others)), shape).astype(np.float32)
        # From a node in a profile to users: those who share it, and the node itself if it is a friend.
        friends = sp.csr_array(sp.eye(data.n_nodes, data.n_users))
        self.to_users = _shared_out(self.profiles[:-1].T + friends)
        self.to_items = _shared_out(data.item_facts.T)
        self.histories = _shared_out(data.history)

    def has_facts(self, queries: Queries) -> np.ndarray:
        return np.diff(self.profiles[queries.users].indptr) > 0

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
