"""Lists of the best items for a batch of queries."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dglkg.progress import track

SCORES_AT_ONCE = 8_000_000  # Just under 32 MB, which is the largest block that glibc reuses.


class Lists(NamedTuple):
    """Item columns and their scores, both [queries, length]. A short list is padded with -1 and −inf."""

    columns: np.ndarray
    scores: np.ndarray

    @classmethod
    def empty(cls, queries: int, length: int) -> "Lists":
        return cls(np.full((queries, length), -1), np.full((queries, length), -np.inf, np.float32))

    @classmethod
    def of_cells(cls, matrix: sp.csr_array) -> "Lists":
        """Each row's stored entries, with no scores yet."""
        lengths = np.diff(matrix.indptr)
        lists = cls.empty(len(lengths), lengths.max(initial=0))
        lists.columns[np.arange(lists.columns.shape[1]) < lengths[:, None]] = matrix.indices
        return lists

    def rows(self, rows: np.ndarray | slice) -> "Lists":
        return Lists(self.columns[rows], self.scores[rows])

    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the item column of every entry that is not padding, row by row."""
        return (self.columns >= 0).nonzero()[0], self.columns[self.columns >= 0]

    def rescored(self, scores: np.ndarray) -> "Lists":
        """The same items with new scores, given in the order of `entries`."""
        grid = np.full(self.columns.shape, -np.inf, np.float32)
        grid[self.columns >= 0] = scores
        return Lists(self.columns, grid)

    def best(self, k: int) -> "Lists":
        """The k best of each list, in order. Items with equal scores come in the catalogue's order."""
        order = np.lexsort((self.columns, -self.scores))[:, :k]
        rows = np.arange(len(order))[:, None]
        return Lists(self.columns[rows, order], self.scores[rows, order])

    def padded(self, length: int) -> "Lists":
        wider = Lists.empty(len(self.columns), length)
        wider.columns[:, : self.columns.shape[1]], wider.scores[:, : self.columns.shape[1]] = self
        return wider


def stack_lists(lists: list[Lists]) -> Lists:
    """The rows of all these lists, one batch after another."""
    length = max(each.columns.shape[1] for each in lists)
    columns, scores = zip(*(each.padded(length) for each in lists), strict=True)
    return Lists(np.concatenate(columns), np.concatenate(scores))


def batches(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


def tracked_batches(count: int, size: int, description: str) -> Iterable[slice]:
    """`batches`, with a progress bar if there are several."""
    work = list(batches(count, size))
    return track(work, description, len(work)) if len(work) > 1 else work


def rows_at_once(row_length: int) -> int:
    """How many rows of scores fit in the memory that we allow for one batch."""
    return max(1, SCORES_AT_ONCE // max(row_length, 1))


def cells(matrix: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)), matrix.indices.astype(np.int64)


def without_cells(matrix: sp.csr_array, excluded: sp.csr_array) -> sp.csr_array:
    """The matrix without the cells in which `excluded` has an entry."""
    return matrix - matrix * excluded.astype(bool)


def has_cells(matrix: sp.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Which of these pairs of a row and a column are stored entries. A column may be the padding, -1."""
    width, (stored_rows, stored_columns) = matrix.shape[1], cells(matrix)
    return np.isin(rows * width + columns, stored_rows * width + stored_columns) & (columns >= 0)
