"""A query says whom to recommend for: a known user, the items of a visit, or both."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset

VISITOR = -1  # in place of a user's number, for someone who is not in the data
VISITOR_ID = "(new user)"


@dataclass(frozen=True)
class Queries:
    """A batch of queries, with a row for each. The matrices have a column for each item."""

    users: np.ndarray
    """Each query's user as a row of `Dataset.history`, or -1 for a visitor."""
    history: sp.csr_array
    """All the items to go by, with their weights: what the user likes, and the items of the request."""
    visit: sp.csr_array
    """Only those that training did not see for this user: their later likes, and the request's."""

    @classmethod
    def of_users(cls, data: Dataset, users: np.ndarray) -> "Queries":
        """A query for each of these known users, as training saw them."""
        history = take_rows(data.history, users)
        return cls(np.asarray(users, np.int64), history, sp.csr_array(history.shape, dtype=np.float32))

    @classmethod
    def of_visit(cls, data: Dataset, columns: np.ndarray) -> "Queries":
        """One query, for a visitor who has liked the items in these columns."""
        visit = item_row(columns, data.n_items)
        return cls(np.array([VISITOR]), visit, visit)

    @classmethod
    def of_items(cls, data: Dataset, columns: np.ndarray) -> "Queries":
        """For each of these items, a visitor who liked it and nothing else."""
        visit = one_item_each(columns, data.n_items)
        return cls(np.full(len(columns), VISITOR), visit, visit)

    def adding(self, columns: np.ndarray) -> "Queries":
        """This one query, after its user has also liked the items in these columns."""
        new = item_row(np.setdiff1d(columns, self.history.indices), self.history.shape[1])
        return Queries(self.users, self.history + new, self.visit + new)

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: np.ndarray | slice | list[int]) -> "Queries":
        return Queries(self.users[rows], self.history[rows], self.visit[rows])

    @property
    def is_stored(self) -> np.ndarray:
        """Which queries are a known user and nothing more, so that what training learned of them holds."""
        return (self.users != VISITOR) & (np.diff(self.visit.indptr) == 0)

    @property
    def has_history(self) -> np.ndarray:
        return np.diff(self.history.indptr) > 0

    def user_ids(self, data: Dataset) -> list[str]:
        return [VISITOR_ID if user == VISITOR else data.ids[user].as_py() for user in self.users.tolist()]

    def start_nodes(self, data: Dataset) -> np.ndarray:
        """The node at which each query's paths begin. For a visitor that is `visitor_node`."""
        return np.where(self.users == VISITOR, visitor_node(data), self.users)


def visitor_node(data: Dataset) -> int:
    """The number that stands for a visitor in a path. It is the first that no node of the graph has."""
    return data.n_nodes


def take_rows(matrix: sp.csr_array, rows: np.ndarray) -> sp.csr_array:
    """`matrix[rows]`. A single row, which is the usual request, is a slice and takes a third of the time."""
    if len(rows) != 1:
        return matrix[rows]
    start, stop = matrix.indptr[rows[0] : rows[0] + 2]
    bounds = np.array([0, stop - start], matrix.indices.dtype)
    entries = matrix.data[start:stop].copy(), matrix.indices[start:stop].copy()
    return sp.csr_array((*entries, bounds), (1, matrix.shape[1]))


def item_row(columns: np.ndarray, n_items: int) -> sp.csr_array:
    """A matrix of one row, with a 1 in each of these columns."""
    columns = np.unique(columns).astype(np.int64)
    return sp.csr_array((np.ones(len(columns), np.float32), columns, [0, len(columns)]), (1, n_items))


def one_item_each(columns: np.ndarray, n_items: int) -> sp.csr_array:
    """A matrix with a row for each of these columns, which has a 1 there."""
    ones = np.ones(len(columns), np.float32)
    return sp.csr_array((ones, columns, np.arange(len(columns) + 1)), (len(columns), n_items))
