"""Scale each layer's vectors to a set length and concatenate them, in a third of autograd's passes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def join(lengths: Sequence[float], pieces: Sequence[Tensor]) -> Tensor:
    """`cat([length * normalize(piece), ...], 1)`. A zero row stays zero."""
    return _Join.apply(lengths, *pieces)


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, lengths: Sequence[float], *pieces: Tensor) -> Tensor:
        widths = [piece.shape[1] for piece in pieces]
        joined = pieces[0].new_empty(len(pieces[0]), sum(widths))
        norms = [torch.linalg.vector_norm(piece, dim=1, keepdim=True) for piece in pieces]
        ctx.inverses = [torch.where(norm > 1e-12, 1 / norm, 0) for norm in norms]
        for piece, length, inverse, out in zip(
            pieces, lengths, ctx.inverses, joined.split(widths, 1), strict=True
        ):
            torch.mul(piece, length * inverse, out=out)
        ctx.lengths, ctx.widths = lengths, widths
        ctx.save_for_backward(*pieces)
        return joined

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients = []
        every = zip(ctx.saved_tensors, ctx.lengths, ctx.inverses, upstream.split(ctx.widths, 1), strict=True)
        for piece, length, inverse, gradient in every:
            # Scaling removes the part of the gradient that lies along the vector.
            out = piece * gradient
            along = out.sum(1, keepdim=True).mul_(inverse.square())
            gradients.append(torch.addcmul(gradient, piece, along, value=-1, out=out).mul_(length * inverse))
        return None, *gradients
