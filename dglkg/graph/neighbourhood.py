"""Weighted sums over some of a part's edges, whose tails may belong to other ranks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dglkg.graph.kernels import KERNELS, WeightedSum


class Halo(NamedTuple):
    """A planned fetch of the vectors of a rank's halo."""

    rows: Tensor  # the places of the owned nodes that other ranks need, in the order in which they are sent
    start: Callable[[Tensor], Callable[[], Tensor]]  # sends those rows; the result waits for the halo's

    def __call__(self, vectors: Tensor) -> Tensor:
        return self.start(vectors.index_select(0, self.rows))()


class Neighbourhood:
    def __init__(
        self, tails: Tensor, heads: Tensor, n_owned: int, n_heads: int, kernel: str, halo: Halo | None
    ) -> None:
        """
        Args:
            tails: Each edge's tail: an owned node's place, or `n_owned` plus a place in the halo.
            heads: Each edge's head, in ascending order and below `n_heads`.
            n_owned: How many nodes this rank owns.
            n_heads: How many rows a sum has.
            kernel: A name in `KERNELS`.
            halo: None in a process that trains alone, which has no halo.
        """
        self.halo, make_kernel = halo, KERNELS[kernel]
        if halo is None:
            self.inner = make_kernel(tails, heads, n_owned, n_heads)
            return
        is_inner = tails < n_owned
        self.inner_edges = is_inner.nonzero().squeeze(1).int()
        self.outer_edges = (~is_inner).nonzero().squeeze(1).int()
        self.inner = make_kernel(tails[is_inner], heads[is_inner], n_owned, n_heads)

        # The outer sum has a row only for each head with an outer edge, and one empty row for all the others.
        outer_tails = tails[~is_inner] - n_owned
        self.outer_heads, rows = heads[~is_inner].long().unique_consecutive(return_inverse=True)
        n_halo, n_rows = int(outer_tails.max()) + 1 if len(outer_tails) else 0, len(self.outer_heads)
        self.outer = make_kernel(outer_tails, rows.int(), n_halo, n_rows + 1)
        self.outer_row = rows.new_full((n_heads,), n_rows)
        self.outer_row[self.outer_heads] = torch.arange(n_rows, device=rows.device)

    def weighted(self, weights: Tensor) -> WeightedSum:
        """The sum with one weight for each edge. It takes the owned nodes' vectors, on every rank at once."""
        halo = self.halo
        if halo is None:
            return self.inner.weighted(weights)
        inner = self.inner.weighted(weights.index_select(0, self.inner_edges))
        outer = self.outer.weighted(weights.index_select(0, self.outer_edges))

        def total(vectors: Tensor, rows: Tensor | None) -> Tensor:
            vectors, sent = with_rows(vectors, halo.rows)
            wait = halo.start(sent)  # The halo travels while the inner edges are summed.
            sums = inner(vectors, rows)
            if rows is None:
                return sums.index_add_(0, self.outer_heads, outer(wait(), None)[:-1])
            return sums.add_(outer(wait(), self.outer_row[rows]))

        return total


def with_rows(table: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The table itself, to be passed to a weighted sum, and a copy of these rows of it.

    The backward pass adds the rows' gradient into the one that the sum has just made. `index_select` would
    fill a second table with zeros and add the two, which takes three more passes over memory.
    """
    return _WithRows.apply(table, rows)


class _WithRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        ctx.rows = rows
        return table.view_as(table), table.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, table_gradient: Tensor, rows_gradient: Tensor) -> tuple[Tensor, None]:
        return table_gradient.contiguous().index_add_(0, ctx.rows, rows_gradient), None
