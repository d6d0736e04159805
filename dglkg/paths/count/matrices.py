"""Build sparse matrices that may be larger than memory. Large ones are mapped, and are read in pieces."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from dglkg.compiled import compiled
from dglkg.paths.count.counts import SparseRows
from dglkg.scoring.pieces import ROWS_AT_ONCE, whole_rows
from dglkg.storage.arrays import Spool, zeros

# Rows, columns and values. With None for the values, a cell is 1 however often it is named.
Cells = tuple[np.ndarray, np.ndarray, np.ndarray | None]


def from_cells(pieces: Callable[[], Iterable[Cells]], height: int, width: int, least: int = 1) -> SparseRows:
    """The matrix of these cells, each row sorted by column. The values of equal cells are added up.

    `pieces` is called twice. A row with fewer than `least` distinct cells is left empty.
    """
    offsets, are_marks = np.zeros(height + 1, np.int64), False
    for rows, _, _ in pieces():
        np.add.at(offsets[1:], rows, 1)
    size, free = offsets.cumsum(out=offsets)[-1], offsets.copy()
    matrix = SparseRows(offsets, zeros(size, np.uint32), zeros(size, np.float32), width)
    for rows, columns, values in pieces():
        are_marks = values is None
        values = np.ones(len(rows), np.float32) if values is None else values.astype(np.float32)
        _place(matrix, free, rows.astype(np.int64), columns.astype(np.uint32), values)
    matrix = _tidied(matrix, least)
    if are_marks:
        matrix.values[:] = 1
    return matrix


def stacked(pieces: Iterable[SparseRows]) -> SparseRows:
    """The rows of one piece after another. There must be at least one."""
    offsets, columns, values, size, width = Spool(), Spool(), Spool(), 0, 0
    offsets.add(np.zeros(1, np.int64))
    for piece in pieces:
        offsets.add(size + piece.offsets[1:])
        columns.add(piece.columns)
        values.add(piece.values)
        size, width = size + len(piece.columns), piece.width
    return SparseRows(offsets.finish(), columns.finish(), values.finish(), width)


def row_slices(matrix: SparseRows, entries: int = ROWS_AT_ONCE) -> Iterator[slice]:
    return whole_rows(matrix.offsets, entries)


def transposed(matrix: SparseRows) -> SparseRows:
    def cells() -> Iterator[Cells]:
        for rows in row_slices(matrix):
            piece = matrix.take(rows)
            yield piece.columns, rows.start + piece.rows, piece.values

    return from_cells(cells, matrix.width, matrix.height)


def column_lengths(matrix: SparseRows) -> np.ndarray:
    """The number of entries in each column."""
    lengths = np.zeros(matrix.width, np.int64)
    for rows in row_slices(matrix):
        np.add.at(lengths, matrix.take(rows).columns, 1)
    return lengths


def without_empty_rows(matrix: SparseRows) -> tuple[np.ndarray, SparseRows]:
    """The numbers of the rows that have entries, and those rows. No entry is copied."""
    rows = np.flatnonzero(matrix.lengths)
    return rows, matrix._replace(offsets=np.append(matrix.offsets[rows], matrix.offsets[-1]))


def thinned(matrix: SparseRows, most: int) -> SparseRows:
    """Cut each row of a new matrix, in place, to a random `most` entries. Those are scaled up to make up."""
    rng = np.random.default_rng(0)
    for row in np.flatnonzero(matrix.lengths > most).tolist():
        values = matrix.row(row)[1]
        values *= (rng.permutation(len(values)) < most) * (len(values) / most)
    return _tidied(matrix, 1)


def _tidied(matrix: SparseRows, least: int) -> SparseRows:
    size = _tidy(matrix, least)
    return matrix._replace(columns=matrix.columns[:size], values=matrix.values[:size])


@compiled()
def _place(
    matrix: SparseRows, free: np.ndarray, rows: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> None:
    """Write each cell at the first free place of its row."""
    for cell, row in enumerate(rows):
        matrix.columns[free[row]], matrix.values[free[row]] = columns[cell], values[cell]
        free[row] += 1


@compiled()
def _tidy(matrix: SparseRows, least: int) -> int:
    """Sort each row, add up its equal cells and drop its zeros, in place. Returns the entries left."""
    offsets, columns, values, _ = matrix
    start = size = 0
    for row in range(len(offsets) - 1):
        stop = offsets[row + 1]
        for entry in range(start + 1, stop):
            if columns[entry] < columns[entry - 1]:
                order = start + np.argsort(columns[start:stop], kind="mergesort")
                own_columns, own_values = columns[order], values[order]
                for place in range(len(order)):
                    columns[start + place], values[start + place] = own_columns[place], own_values[place]
                break
        for entry in range(start, stop):
            if size > offsets[row] and columns[size - 1] == columns[entry]:
                values[size - 1] += values[entry]
            elif values[entry]:
                columns[size], values[size] = columns[entry], values[entry]
                size += 1
        if size - offsets[row] < least:
            size = offsets[row]
        start, offsets[row + 1] = stop, size
    return size
