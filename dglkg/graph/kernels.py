"""Computations over edges: weighted sums, inner products and the softmax, by either of two kernels.

`DglKernel` is the definition. `TorchKernel` gives the same results with torch alone, so it also runs on a
GPU that the installed DGL cannot use. Its sum is many times as fast on a CPU, where DGL does not vectorise
an edge weight.

An edge carries a vector from its tail to its head. The edges must be sorted by head.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from dglkg.graph import loops
from dglkg.graph.backend import dgl

# Takes the tails' vectors, [tails, width], and the heads that are wanted, or None for all.
WeightedSum = Callable[[Tensor, Tensor | None], Tensor]

LONG_ROW = 512  # On a GPU, no thread adds up more entries than this.
# CUDA computes the gradient of `embedding_bag`'s weights with 32 threads for each entry, and numbers those
# threads with an `int`. That overflows above 2^26 entries, so no call gets more than this.
BACKWARD_CHUNK = 2**25


class _Edges:
    # Set this for edges that serve many steps. Sorting them by tail then pays on a CPU too, since all
    # threads can share the backward pass.
    is_reused = False

    def __init__(self, tails: Tensor, heads: Tensor, n_tails: int, n_heads: int) -> None:
        self.tails, self.heads, self.n_tails, self.n_heads = tails, heads, n_tails, n_heads

    @cached_property
    def offsets(self) -> Tensor:
        return row_offsets(self.heads, self.n_heads)


class DglKernel(_Edges):
    """DGL's built-in message functions and edge softmax, on a DGL block."""

    @cached_property
    def block(self) -> Any:
        return dgl.create_block(
            (self.tails, self.heads), self.n_tails, self.n_heads, device=self.tails.device
        )

    def weighted(self, weights: Tensor) -> WeightedSum:
        """The sum n_h = Σ w(h, t) e_t, for one weight on each edge."""

        def total(vectors: Tensor, rows: Tensor | None) -> Tensor:
            if len(weights):
                sums = dgl.ops.u_mul_e_sum(self.block, vectors.to(weights.dtype), weights[:, None])
            else:  # DGL would skip the sum. These zeros still depend on the inputs, as autograd needs.
                sums = (vectors.sum(0) * weights.sum()).repeat(self.block.num_dst_nodes(), 1)
            return (sums if rows is None else sums.index_select(0, rows)).to(vectors.dtype)

        return total

    def dots(self, tail_vectors: Tensor, head_vectors: Tensor) -> Tensor:
        """For each edge, the inner product of its tail's vector and its head's."""
        if not self.block.num_edges():
            return tail_vectors[:0, 0] + head_vectors[:0, 0]
        return dgl.ops.u_dot_v(self.block, tail_vectors, head_vectors).squeeze(1)

    def softmax(self, logits: Tensor) -> Tensor:
        """One weight for each edge, by a softmax over the edges of each head."""
        return dgl.ops.edge_softmax(self.block, logits[:, None]).squeeze(1) if len(logits) else logits


class TorchKernel(_Edges):
    """The same methods as `DglKernel`."""

    @cached_property
    def by_tail(self) -> tuple[Tensor, Tensor, Tensor]:
        """The edges sorted by tail: the tails' offsets, each edge's head, and its place in `tails`."""
        tails, order = self.tails.sort(stable=True)
        return row_offsets(tails, self.n_tails), self.heads[order], order.int()

    def weighted(self, weights: Tensor) -> WeightedSum:
        matrix = Rows(self.offsets, self.tails, weights).without_zeros()

        def total(vectors: Tensor, rows: Tensor | None) -> Tensor:
            if rows is not None and not rows.is_cuda and 16 * len(rows) < self.n_heads:
                return matrix.pick(rows).times(vectors)  # So few rows are not worth a pass over all edges.
            sums = _Product.apply(vectors, weights, matrix, self)
            return sums if rows is None else sums.index_select(0, rows)

        return total

    def dots(self, tail_vectors: Tensor, head_vectors: Tensor) -> Tensor:
        return _Dots.apply(tail_vectors, head_vectors, self)

    def has_loops_for(self, values: Tensor) -> bool:
        return values.is_cpu and values.dtype == torch.float32 and not self.is_reused

    def to_tails(self, weights: Tensor, head_vectors: Tensor) -> Tensor:
        """The weighted sum along the edges reversed, with no gradient."""
        if self.has_loops_for(head_vectors):
            totals = head_vectors.new_zeros(self.n_tails, head_vectors.shape[1])
            loops.add_to_tails(*_arrays(totals, self.offsets, self.tails, weights, head_vectors))
            return totals
        offsets, heads, order = self.by_tail
        return Rows(offsets, heads, weights.index_select(0, order)).without_zeros().times(head_vectors)

    def plain_dots(self, tail_vectors: Tensor, head_vectors: Tensor) -> Tensor:
        """`dots`, with no gradient."""
        if self.has_loops_for(tail_vectors):
            arrays = _arrays(self.offsets, self.tails, tail_vectors, head_vectors)
            return torch.from_numpy(loops.edge_dots(*arrays))
        # This is `embedding_bag`'s gradient for its weights. Unlike indexing, it copies no row for an edge.
        backward = torch.ops.aten._embedding_bag_per_sample_weights_backward
        dots = tail_vectors.new_empty(len(self.tails))
        for start in range(0, len(dots), BACKWARD_CHUNK):
            chunk = slice(start, start + BACKWARD_CHUNK)
            tails, heads = self.tails[chunk], self.heads[chunk]
            dots[chunk] = backward(head_vectors, tail_vectors, tails, self.offsets, heads, 0)
        return dots

    def softmax(self, logits: Tensor) -> Tensor:
        if not len(logits):
            return logits
        if logits.is_cpu and logits.dtype == torch.float32:
            return _Softmax.apply(logits, self.offsets)
        largest = torch.segment_reduce(logits.detach(), "max", offsets=self.offsets, unsafe=True)
        return shares_by_head((logits - largest[self.heads]).exp(), self.heads, self.offsets)


KERNELS: dict[str, type[DglKernel | TorchKernel]] = {"dgl": DglKernel, "torch": TorchKernel}


def row_offsets(sorted_rows: Tensor, n_rows: int) -> Tensor:
    """Where each row's entries begin, and where the last row's end."""
    bounds = torch.arange(n_rows + 1, dtype=sorted_rows.dtype, device=sorted_rows.device)
    return torch.searchsorted(sorted_rows, bounds, out_int32=True)


def shares_by_head(weights: Tensor, heads: Tensor, offsets: Tensor) -> Tensor:
    """Scale the edges' weights so that each head's add up to 1, unless they are all 0."""
    if not len(weights):
        return weights
    totals = torch.segment_reduce(weights, "sum", offsets=offsets, unsafe=True)
    return weights / totals.clamp_min(1e-30).index_select(0, heads)


class Rows(NamedTuple):
    """A sparse matrix in CSR form."""

    offsets: Tensor
    columns: Tensor
    weights: Tensor

    def times(self, vectors: Tensor) -> Tensor:
        """The product with a dense matrix of [columns, width]."""
        if not len(self.columns):  # These zeros still depend on the inputs, as autograd needs.
            return (vectors.sum(0) * self.weights.sum().to(vectors.dtype)).repeat(len(self.offsets) - 1, 1)
        if self.weights.requires_grad and len(self.columns) > BACKWARD_CHUNK:
            first, rest = self._split(len(self.columns) // 2)
            return first.times(vectors) + rest.times(vectors)
        return self.times_in_pieces(vectors) if vectors.is_cuda else self._times(vectors)

    def _split(self, count: int) -> tuple["Rows", "Rows"]:
        """Two matrices that add up to this one, of which the first has its first `count` entries."""
        first = Rows(self.offsets.clamp_max(count), self.columns[:count], self.weights[:count])
        return first, Rows(self.offsets - first.offsets, self.columns[count:], self.weights[count:])

    def _times(self, vectors: Tensor) -> Tensor:
        offsets, columns, weights = self.offsets, self.columns, self.weights.to(vectors.dtype)
        return embedding_bag(
            columns, vectors, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
        )

    def times_in_pieces(self, vectors: Tensor) -> Tensor:
        """The same product, with long rows cut into pieces that are summed apart and then added up.

        CUDA's `embedding_bag` gives a whole row to one thread for each column, so a hub would stall it.
        """
        offsets = self.offsets
        cuts = torch.arange(0, len(self.columns), LONG_ROW, dtype=offsets.dtype, device=offsets.device)
        pieces = self._replace(offsets=torch.cat([offsets, cuts]).sort().values)._times(vectors)
        numbers = torch.arange(len(pieces), dtype=offsets.dtype, device=offsets.device)
        # A row's first piece comes after one piece for each earlier row and one for each earlier cut.
        rows = torch.arange(len(offsets), dtype=offsets.dtype, device=offsets.device)
        first_pieces = rows + (offsets + (LONG_ROW - 1)) // LONG_ROW
        return embedding_bag(numbers, pieces, first_pieces, mode="sum", include_last_offset=True)

    def without_zeros(self) -> "Rows":
        # On a GPU, counting the other entries would stall the host for longer than the zeros cost.
        if self.weights.is_cuda or self.weights.requires_grad or self.weights.all():
            return self
        kept = self.weights.nonzero().squeeze(1)
        offsets = torch.searchsorted(kept, self.offsets.long(), out_int32=True)
        return Rows(offsets, self.columns.index_select(0, kept), self.weights.index_select(0, kept))

    def pick(self, rows: Tensor) -> "Rows":
        """The matrix of only these rows."""
        starts = self.offsets[rows]
        counts = self.offsets[rows + 1] - starts
        offsets = pad(counts.cumsum(0, dtype=counts.dtype), (1, 0))
        entries = (starts - offsets[:-1]).repeat_interleave(counts)
        entries += torch.arange(len(entries), dtype=entries.dtype)
        return Rows(offsets, self.columns.index_select(0, entries), self.weights.index_select(0, entries))


class _Product(torch.autograd.Function):
    """`embedding_bag` in both passes. Its own backward pass would sort the edges again in every step."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, weights: Tensor, matrix: Rows, edges: TorchKernel) -> Tensor:
        ctx.edges, ctx.weights = edges, weights.detach()
        ctx.save_for_backward(vectors if ctx.needs_input_grad[1] else None)
        # With detached inputs, `embedding_bag` skips the indexes that only its backward pass needs.
        return matrix._replace(weights=matrix.weights.detach()).times(vectors.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        edges, (vectors,), gradient = ctx.edges, ctx.saved_tensors, gradient.contiguous()
        by_vector = edges.to_tails(ctx.weights, gradient) if ctx.needs_input_grad[0] else None
        return by_vector, None if vectors is None else edges.plain_dots(vectors, gradient), None, None


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tail_vectors: Tensor, head_vectors: Tensor, edges: TorchKernel) -> Tensor:
        ctx.edges = edges
        ctx.save_for_backward(tail_vectors, head_vectors)
        return edges.plain_dots(tail_vectors, head_vectors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        edges, (tail_vectors, head_vectors) = ctx.edges, (each.detach() for each in ctx.saved_tensors)
        by_head = Rows(edges.offsets, edges.tails, gradient.contiguous()).times(tail_vectors)
        return edges.to_tails(gradient, head_vectors), by_head, None


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, offsets: Tensor) -> Tensor:
        shares = torch.from_numpy(loops.edge_softmax(*_arrays(offsets, logits)))
        ctx.save_for_backward(offsets, shares)
        return shares

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(loops.edge_softmax_gradient(*_arrays(*ctx.saved_tensors, gradient))), None


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def with_first(table: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The table itself, to be passed to a weighted sum, and its first rows.

    The backward pass adds those rows' gradient into the one that the sum has just made. A plain slice would
    fill a second table with zeros and add the two, which takes three more passes over memory.
    """
    return _WithFirst.apply(table, count)


class _WithFirst(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, count: int) -> tuple[Tensor, Tensor]:
        return table.view_as(table), table[:count]

    @staticmethod
    def backward(ctx: Any, table_gradient: Tensor, first_gradient: Tensor) -> tuple[Tensor, None]:
        table_gradient = table_gradient.contiguous()
        table_gradient[: len(first_gradient)] += first_gradient
        return table_gradient, None
