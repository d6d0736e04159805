"""KGAT's interaction losses. Each is a weighted sum over the interactions of a batch."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from dglkg.graph.kernels import Rows

LOGITS_AT_ONCE = {"cpu": 2**18, "cuda": 2**27}  # On a CPU, a chunk should fit in the cache.


class Panels(NamedTuple):
    """The negatives of a step. A panel is some users, who are all scored against the same items."""

    users: Tensor  # [panels, seats]: places among the batch's users, padded with -1
    items: Tensor  # [panels, negatives]: places among the batch's items
    widths: list[int]  # for each panel, a number of seats after which it has only padding


def bpr_loss(users: Tensor, liked: Tensor, negatives: Tensor, weights: Tensor) -> Tensor:
    """Σ w · −ln σ(u·i − u·j), for three tensors of [interactions, width]."""
    return softplus((users * (negatives - liked)).sum(1)) @ weights


def softmax_loss(
    users: Tensor, items: Tensor, liked: Rows, panels: Panels, temperature: float, precision: torch.dtype
) -> Tensor:
    """Σ w · (ln Σ_j exp(u·j / T) − u·i / T) over interactions (u, i), with j over the user's panel.

    Args:
        users: [users, width], the batch's distinct users.
        items: [items, width], its distinct items.
        liked: [users, items], the weight of each interaction.
        precision: The number format of the logits.
    """
    return _SoftmaxLoss.apply(users, items, liked, panels, temperature, precision)


class _SoftmaxLoss(torch.autograd.Function):
    """Computes the loss and its gradient together, in chunks, so that the logits are never held whole."""

    @staticmethod
    def forward(
        ctx: Any,
        users: Tensor,
        items: Tensor,
        liked: Rows,
        panels: Panels,
        temperature: float,
        precision: torch.dtype,
    ) -> Tensor:
        users, items = users.detach(), items.detach()
        # The liked items' term is bilinear, so two sparse products give it and both of its gradients.
        negated = liked._replace(weights=-liked.weights)
        user_gradient, item_gradient = negated.times(items), negated.transposed(len(items)).times(users)
        total = user_gradient.flatten() @ users.flatten() / temperature

        # The other term is the same for all of a user's interactions, so it is computed once for each user.
        user_weights = liked.times(items.new_ones(len(items), 1))
        (n_panels, n_seats), n_negatives = panels.users.shape, panels.items.shape[1]
        seats_at_once = max(1, LOGITS_AT_ONCE[users.device.type] // n_negatives)
        panels_at_once = max(1, seats_at_once // max(n_seats, 1))
        for first in range(0, n_panels if n_seats else 0, panels_at_once):
            group = slice(first, first + panels_at_once)
            seats, places = panels.users[group, : max(panels.widths[group])], panels.items[group]
            negatives = _gather(items, places).to(precision)  # [panels, negatives, width]
            for chunk in seats.split(seats_at_once, 1):
                rows = chunk.clamp_min(0)
                some = _gather(users, rows)  # [panels, seats, width]
                weights = _gather(user_weights, rows) * (chunk >= 0)[..., None]
                logits = (some / temperature).to(precision) @ negatives.mT  # [panels, seats, negatives]
                shares = logits.softmax(2)
                # At the largest logit, ln Σ exp = logit − ln share. This saves a second pass of exp.
                log_sums = logits.amax(2).to(some) - shares.amax(2).to(some).log()
                total += log_sums.flatten() @ weights.flatten()
                by_user = (shares @ negatives).to(some).mul_(weights)
                by_item = (shares.mT @ some.mul_(weights).to(precision)).to(some)
                user_gradient.index_add_(0, rows.flatten(), by_user.flatten(0, 1))
                item_gradient.index_add_(0, places.flatten(), by_item.flatten(0, 1))
        ctx.gradients, ctx.temperature = (user_gradient, item_gradient), temperature
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return (
            *(gradient * (upstream / ctx.temperature) for gradient in ctx.gradients),
            None,
            None,
            None,
            None,
        )


def _gather(table: Tensor, places: Tensor) -> Tensor:
    return table.index_select(0, places.flatten()).unflatten(0, places.shape)
