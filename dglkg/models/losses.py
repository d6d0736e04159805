"""KGAT's interaction losses, each summed over its interactions."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from dglkg.graph.kernels import Rows

LOGITS_AT_ONCE = {"cpu": 2**20, "cuda": 2**27}
ROUND = 16

Panels = list[tuple[Tensor, Tensor]]


def bpr_loss(users: Tensor, liked: Tensor, unseen: Tensor) -> Tensor:
    return softplus((users * (unseen - liked)).sum(1)).sum()


def softmax_loss(
    vectors: Tensor,
    offsets: Tensor,
    liked: Tensor,
    panels: Panels,
    temperature: float,
    precision: torch.dtype,
) -> Tensor:
    """Σ over interactions (u, i) of log Σ_j exp(u·j / T) − u·i / T, with j over the user's negatives.

    `vectors` holds the distinct users, then the items. `liked` lists places among those items, and
    `offsets` says where each user's run begins. A panel is some users, and their negatives' places.
    """
    return _Softmax.apply(vectors, offsets, liked, panels, temperature, precision)


class _Softmax(torch.autograd.Function):
    """The loss and its gradient together, once per user and in chunks, so the logits are never held whole."""

    @staticmethod
    def forward(
        ctx: Any,
        vectors: Tensor,
        offsets: Tensor,
        liked: Tensor,
        panels: Panels,
        temperature: float,
        precision: torch.dtype,
    ) -> Tensor:
        counts = offsets.diff()
        sizes = [len(counts), len(vectors) - len(counts)]
        ctx.gradient, ctx.temperature = torch.empty_like(vectors), temperature
        (users, items), (by_user, by_item) = vectors.split(sizes), ctx.gradient.split(sizes)

        # The liked items' term is bilinear, so two sparse products give it and both its gradients.
        pairs = Rows(offsets, liked, vectors.new_full((len(liked),), -1.0))
        counts = counts[:, None].to(vectors.dtype)
        by_item.copy_(pairs.transposed(len(items)).times(users))
        by_user.copy_(pairs.times(items))
        total = by_item.flatten() @ items.flatten() / temperature

        for members, places in panels:
            rivals = items.index_select(0, places)
            by_rival, scaled = torch.zeros_like(rivals), (rivals / temperature).to(precision)
            rivals = rivals.to(precision)
            for rows in members.split(max(1, LOGITS_AT_ONCE[vectors.device.type] // len(places))):
                # A CPU compiles and keeps a bfloat16 product for each shape, so rows of no weight round it.
                padding = (0, 0, 0, -len(rows) % ROUND)
                some, weights = (pad(each.index_select(0, rows), padding) for each in (users, counts))
                logits = some.to(precision) @ scaled.T
                shares = logits.softmax(1)
                # At the largest logit, log Σ exp = logit − log share, which saves a second pass of exp.
                total += (logits.amax(1).to(some) - shares.amax(1).to(some).log()) @ weights[:, 0]
                by_user.index_add_(0, rows, ((shares @ rivals) * weights)[: len(rows)])
                by_rival += shares.T @ (some * weights).to(precision)
            by_item.index_add_(0, places, by_rival)
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.gradient * (upstream / ctx.temperature), None, None, None, None, None
