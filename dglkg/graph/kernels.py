"""The weighted neighbourhood sum n_h = Σ w(h, t) e_t, by either of two kernels.

`DglSum` is the definition. `TorchSum` is many times as fast on a CPU, where DGL does not
vectorise a broadcast edge weight, and it runs on a GPU that the installed DGL cannot use.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from dglkg.graph.backend import dgl

# Takes the tails' vectors and the heads that are wanted (None for all). Weights get no gradient.
WeightedSum = Callable[[Tensor, Tensor | None], Tensor]


class DglSum:
    def __init__(self, tails: Tensor, heads: Tensor, n_tails: int, n_heads: int) -> None:
        self.block = dgl.create_block((tails, heads), n_tails, n_heads, device=tails.device)

    def weighted(self, weights: Tensor) -> WeightedSum:
        def total(vectors: Tensor, rows: Tensor | None) -> Tensor:
            with self.block.local_scope():
                if not len(weights):  # DGL skips the reduction, and leaves no result
                    sums = vectors.sum(0).mul(0).expand(self.block.num_dst_nodes(), -1)
                else:
                    self.block.srcdata["e"] = vectors.to(weights.dtype)
                    self.block.edata["w"] = weights[:, None]
                    self.block.update_all(dgl.function.u_mul_e("e", "w", "m"), dgl.function.sum("m", "n"))
                    sums = self.block.dstdata["n"].to(vectors.dtype)
            return sums if rows is None else sums.index_select(0, rows)

        return total


class Rows(NamedTuple):
    """A sparse matrix in CSR form."""

    offsets: Tensor
    columns: Tensor
    weights: Tensor

    def times(self, vectors: Tensor) -> Tensor:
        if not len(vectors) or len(self.offsets) == 1:  # embedding_bag refuses these
            return vectors.sum(0).repeat(len(self.offsets) - 1, 1)
        return embedding_bag(
            self.columns,
            vectors,
            self.offsets,
            mode="sum",
            per_sample_weights=self.weights.to(vectors.dtype),
            include_last_offset=True,
        )

    def without_zeros(self) -> "Rows":
        # On a GPU, counting the survivors would stall the host for longer than the zeros cost.
        if self.weights.is_cuda or self.weights.all():
            return self
        kept = self.weights.nonzero().squeeze(1)
        offsets = torch.searchsorted(kept, self.offsets.long(), out_int32=True)
        return Rows(offsets, self.columns.index_select(0, kept), self.weights.index_select(0, kept))

    def transposed(self, n_columns: int) -> "Rows":
        columns, order = self.columns.sort(stable=True)
        rows = torch.repeat_interleave(self.offsets.diff(), output_size=len(columns))
        return Rows(row_offsets(columns, n_columns), rows[order].int(), self.weights[order])

    def pick(self, rows: Tensor) -> "Rows":
        starts = self.offsets[rows]
        counts = self.offsets[rows + 1] - starts
        offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0, dtype=counts.dtype)])
        entries = (starts - offsets[:-1]).repeat_interleave(counts)
        entries += torch.arange(len(entries), dtype=entries.dtype)
        return Rows(offsets, self.columns.index_select(0, entries), self.weights.index_select(0, entries))


def row_offsets(sorted_rows: Tensor, n_rows: int) -> Tensor:
    bounds = torch.arange(n_rows + 1, dtype=sorted_rows.dtype, device=sorted_rows.device)
    return torch.searchsorted(sorted_rows, bounds, out_int32=True)


class TorchSum:
    """`embedding_bag` forward, and on the transposed arrays backward. Edges come sorted by head."""

    def __init__(self, tails: Tensor, heads: Tensor, n_tails: int, n_heads: int) -> None:
        self.tails, self.heads, self.n_tails = tails, heads, n_tails
        self.offsets = row_offsets(heads, n_heads)

    @cached_property
    def transposed(self) -> tuple[Tensor, Tensor, Tensor]:
        tails, order = self.tails.sort(stable=True)
        return row_offsets(tails, self.n_tails), self.heads[order], order.int()

    def weighted(self, weights: Tensor) -> WeightedSum:
        return _WeightedRows(self, weights)


class _WeightedRows:
    def __init__(self, edges: TorchSum, weights: Tensor) -> None:
        self.edges, self.weights = edges, weights
        self.forward = Rows(edges.offsets, edges.tails, weights).without_zeros()

    @cached_property
    def backward(self) -> Rows:
        offsets, heads, order = self.edges.transposed
        return Rows(offsets, heads, self.weights.index_select(0, order)).without_zeros()

    def __call__(self, vectors: Tensor, rows: Tensor | None) -> Tensor:
        if rows is not None and not rows.is_cuda and 16 * len(rows) < len(self.edges.offsets):
            return self.forward.pick(rows).times(vectors)
        sums = _Product.apply(vectors, self)
        return sums if rows is None else sums.index_select(0, rows)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, matrix: _WeightedRows) -> Tensor:
        ctx.matrix = matrix
        return matrix.forward.times(vectors.detach())  # detached, it skips the index of bags

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.backward.times(gradient.contiguous()), None


KERNELS: dict[str, type[DglSum] | type[TorchSum]] = {"dgl": DglSum, "torch": TorchSum}
