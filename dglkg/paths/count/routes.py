"""Routes: the kinds of path that are counted, as sparse matrices.

A route has two hops. The first leads from a *start* node to a *shared* node, and the second from there to
an item. A start is an item in the user's history, or a node that one of the user's facts names. On some
routes the start is itself the shared node, and so the path is one hop shorter.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.paths.count.counts import SparseRows

# A start or an item with more edges than this keeps a random sample of them, which bounds its cost.
MAX_DEGREE = 4_096


@dataclass(frozen=True, eq=False)
class PathRoute:
    first: SparseRows  # starts × shared nodes
    back: SparseRows  # items × shared nodes
    onward: SparseRows  # shared nodes × items
    shared_nodes: np.ndarray  # the node number of each shared node
    start_degrees: np.ndarray
    shared_degrees: np.ndarray
    item_degrees: np.ndarray

    @classmethod
    def between_items(cls, ties: sp.csr_array, min_items: int) -> "PathRoute":
        """From an item to the others that share a node with it.

        Args:
            ties: Items × node numbers.
            min_items: A node that is tied to fewer items is left out.
        """
        nodes = np.flatnonzero(np.bincount(ties.indices) >= min_items)
        ties = ties[:, nodes]
        sampled, onward, degrees = _sampled(ties), SparseRows.of(ties.T), _degrees(ties)
        return cls(sampled, sampled, onward, nodes, degrees, _degrees(ties.T), degrees)

    def entered_by(self, first: sp.csr_array) -> "PathRoute":
        """This route with another first hop, given as starts × node numbers."""
        first = first[:, self.shared_nodes]
        return replace(self, first=_sampled(first), start_degrees=_degrees(first))


class Routes:
    """The routes of a data set. Each is built when it is first asked for."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.catalogue, self.interactions = data, data.catalogue, data.history
        # A fact can be followed either way, so each triple is here twice.
        self.facts = np.concatenate([data.triples, data.triples[:, ::-1]])
        self.item_facts = self.facts[self.catalogue.holds(self.facts[:, 0])]

        user_facts = self.facts[self.facts[:, 0] < data.n_users]
        # The nodes that users' facts name: attributes, friends and perhaps items.
        self.profile_nodes, columns = np.unique(user_facts[:, 2], return_inverse=True)
        # Users × profile nodes. The last row is empty, and serves visitors, whose number is -1.
        self.profiles = _marks(user_facts[:, 0], columns, (data.n_users + 1, len(self.profile_nodes)))
        self.has_facts = np.diff(self.profiles.indptr) > 0

    @cached_property
    def users(self) -> PathRoute:
        """An item, another user who has it, and their other items."""
        return PathRoute.between_items(self.interactions.T.tocsr(), min_items=1)

    @cached_property
    def all_facts(self) -> PathRoute:
        """An item, a node that a fact ties to it, and the other items that are tied to that node."""
        return PathRoute.between_items(self.data.item_facts, min_items=2)

    def relation(self, relation: int) -> PathRoute:
        """Like `all_facts`, for one relation."""
        facts = self.item_facts[self.item_facts[:, 1] == relation]
        return PathRoute.between_items(self._ties(facts), min_items=2)

    @cached_property
    def links(self) -> PathRoute:
        """An item, and the items that a fact ties to it directly, such as its sequel."""
        return self._to_neighbours(self.catalogue.nodes(np.arange(self.catalogue.size)))

    @cached_property
    def interests(self) -> PathRoute:
        """A node in the user's profile, such as their city, and the items that a fact ties to it."""
        return self._to_neighbours(self.profile_nodes)

    @cached_property
    def friends(self) -> PathRoute:
        """A user in the user's profile, and their items."""
        return self.users.entered_by(self._staying(self.profile_nodes))

    @cached_property
    def peers(self) -> PathRoute:
        """A node in the user's profile, the users who have it in theirs, and their items."""
        return self.users.entered_by(self.profiles[:-1].T.tocsr())

    def most_shared_relations(self, count: int) -> list[int]:
        """The relations with the most facts that tie an item to a node that it shares with another."""
        _, relations, nodes = self.item_facts.T
        keys = nodes.astype(np.int64) * len(self.data.relations) + relations
        keys, items = np.unique(keys, return_counts=True)
        shared = np.bincount(keys % len(self.data.relations), items * (items > 1))
        return np.argsort(-shared, kind="stable")[: min(count, np.count_nonzero(shared))].tolist()

    def _ties(self, facts: np.ndarray) -> sp.csr_array:
        """Items × node numbers."""
        shape = (self.catalogue.size, self.data.n_nodes)
        return _marks(self.catalogue.columns(facts[:, 0]), facts[:, 2], shape)

    def _staying(self, starts: np.ndarray) -> sp.csr_array:
        """The first hop on a route whose starts are its shared nodes."""
        return _marks(np.arange(len(starts)), starts, (len(starts), self.data.n_nodes))

    def _to_neighbours(self, starts: np.ndarray) -> PathRoute:
        facts = self.item_facts[np.isin(self.item_facts[:, 2], starts)]
        return PathRoute.between_items(self._ties(facts), min_items=1).entered_by(self._staying(starts))


def _marks(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sp.csr_array:
    """A matrix with a 1 in each of these cells, however often the cell is named."""
    return sp.csr_array((np.ones(len(rows), bool), (rows, columns)), shape).astype(np.float32)


def _degrees(matrix: sp.sparray) -> np.ndarray:
    """The entries in each row, or 1 for an empty row, so that a count can be divided by them."""
    return np.maximum(np.bincount(matrix.nonzero()[0], minlength=matrix.shape[0]), 1).astype(np.float32)


def _sampled(matrix: sp.csr_array) -> SparseRows:
    """The matrix with at most MAX_DEGREE entries in a row. A row that is cut is scaled up to make up."""
    matrix, rng = matrix.copy(), np.random.default_rng(0)
    for row in np.flatnonzero(np.diff(matrix.indptr) > MAX_DEGREE):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        values *= (rng.permutation(len(values)) < MAX_DEGREE) * (len(values) / MAX_DEGREE)
    matrix.eliminate_zeros()
    return SparseRows.of(matrix)
