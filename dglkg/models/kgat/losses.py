"""KGAT's losses. Each is a sum over the targets or the triples of a batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from dglkg.graph.kernels import Rows, TorchKernel
from dglkg.models.kgat.network import KGAT
from dglkg.models.kgat.settings import KGATConfig
from dglkg.scoring.lists import batches

LOGITS_AT_ONCE = {"cpu": 2**17, "cuda": 2**27}  # On a CPU, a chunk should fit in the cache.


class Panels(NamedTuple):
    """The negatives of a step. A panel is some users, who are all scored against the same items."""

    users: Tensor  # [panels, seats]: places among the batch's users, padded with -1
    items: Tensor  # [panels, negatives]: places among the batch's items
    log_chances: Tensor  # [panels, negatives]: how likely each item was to be in a given panel
    widths: list[int]  # for each panel, a number of seats after which it has only padding
    # Where the negatives are other targets of the step, a user's own likes are sure to be among them.
    is_own: Tensor | None = None  # [panels, seats, negatives]: 1 for those
    own_shifts: Tensor | None = None  # [panels, negatives]: what is added to the logit of such a negative


def _with_targets(users: Tensor, items: Tensor, liked: Rows) -> tuple[Tensor, Tensor]:
    """The user's and the item's vector for each entry of `liked`."""
    heads = torch.repeat_interleave(liked.offsets.diff(), output_size=len(liked.columns))
    return users.index_select(0, heads), items.index_select(0, liked.columns)


def _squares(liked: Rows, *vectors: Tensor) -> Tensor:
    return torch.cat(vectors, 1).square().sum(1) @ liked.weights


def bpr_loss(
    users: Tensor, items: Tensor, terms: Tensor, liked: Rows, negatives: Tensor, l2: float
) -> Tensor:
    """Σ w · −ln σ(s(u, i) − s(u, j)), with a negative j for each target. `softmax_loss` has the rest."""
    (users, targets), others = _with_targets(users, items, liked), items.index_select(0, negatives)
    gaps = (users * (others - targets)).sum(1)
    gaps = gaps + terms.index_select(0, negatives) - terms.index_select(0, liked.columns)
    return softplus(gaps) @ liked.weights + l2 / 2 * _squares(liked, users, targets, others)


def softmax_loss(
    users: Tensor,
    items: Tensor,
    terms: Tensor,
    liked: Rows,
    panels: Panels,
    config: KGATConfig,
    precision: torch.dtype,
) -> Tensor:
    """Σ w · (ln Σ_j exp(s(u, j) / T) / q_j − s(u, i) / T) over targets (u, i), with j over the user's panel.

    Dividing by q_j, the chance that j is in the panel, makes the sum an estimate of that over all items.

    Args:
        users: [users, width].
        items: [items, width].
        terms: [items]. The score s is the inner product plus the item's term.
        liked: [users, items], the weight of each target.
        precision: The number format of the logits.
    """
    temperature = config.score_per_logit
    biases = _gather(terms, panels.items) / temperature - panels.log_chances
    loss = _SoftmaxLoss.apply(users, items, biases, liked, panels, temperature, precision)
    loss = loss - terms.index_select(0, liked.columns) @ liked.weights / temperature
    return loss + config.l2 / 2 * _squares(liked, *_with_targets(users, items, liked)) if config.l2 else loss


class _SoftmaxLoss(torch.autograd.Function):
    """Computes the loss and its gradient together, in chunks, so that the logits are never held whole."""

    @staticmethod
    def forward(
        ctx: Any,
        users: Tensor,
        items: Tensor,
        biases: Tensor,
        liked: Rows,
        panels: Panels,
        temperature: float,
        precision: torch.dtype,
    ) -> Tensor:
        users, items, device = users.detach() / temperature, items.detach(), users.device
        # The liked items' term is bilinear, so two sparse products give it and both of its gradients.
        heads = torch.repeat_interleave(liked.offsets.diff(), output_size=len(liked.columns))
        edges, negated = TorchKernel(liked.columns, heads.int(), len(items), len(users)), -liked.weights
        user_gradient = liked._replace(weights=negated).times(items)
        item_gradient = edges.to_tails(negated, users)
        total = user_gradient.flatten() @ users.flatten()

        # The other term is the same for all of a user's targets, so it is computed once for each user.
        user_weights = users.new_zeros(len(users), 1).index_add_(0, heads, liked.weights[:, None])
        (n_panels, n_seats), n_negatives = panels.users.shape, panels.items.shape[1]
        seats_at_once = max(1, LOGITS_AT_ONCE[device.type] // n_negatives)
        panels_at_once, bias_gradient = max(1, seats_at_once // max(n_seats, 1)), torch.zeros_like(biases)
        for first in range(0, n_panels if n_seats else 0, panels_at_once):
            group = slice(first, first + panels_at_once)
            seats, places = panels.users[group, : max(panels.widths[group])], panels.items[group]
            negatives = _gather(items, places).to(precision)  # [panels, negatives, width]
            by_item = torch.zeros_like(negatives, dtype=items.dtype)
            for span in batches(seats.shape[1], seats_at_once):
                chunk = seats[:, span]
                rows = chunk.clamp_min(0)
                some = _gather(users, rows)  # [panels, seats, width]
                weights = _gather(user_weights, rows) * (chunk >= 0)[..., None]
                logits = torch.baddbmm(biases[group, None].to(precision), some.to(precision), negatives.mT)
                if panels.is_own is not None and panels.own_shifts is not None:
                    is_own = panels.is_own[group, : seats.shape[1]][:, span].to(precision)
                    logits.addcmul_(is_own, panels.own_shifts[group, None].to(precision))
                shares = logits.softmax(2)  # [panels, seats, negatives]
                # At the largest logit, ln Σ exp = logit − ln share. This saves a second pass of exp.
                log_sums = logits.amax(2).to(some) - shares.amax(2).to(some).log()
                total += log_sums.flatten() @ weights.flatten()
                by_user = (shares @ negatives).to(some).mul_(weights)
                user_gradient.index_add_(0, rows.flatten(), by_user.flatten(0, 1))
                by_item += shares.mT @ some.mul_(weights).to(precision)
                bias_gradient[group] += (weights.mT.to(precision) @ shares).squeeze(1)
            item_gradient.index_add_(0, places.flatten(), by_item.flatten(0, 1))
        ctx.gradients = user_gradient.div_(temperature), item_gradient, bias_gradient
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * upstream for gradient in ctx.gradients), None, None, None, None


def graph_loss(model: KGAT, heads: Tensor, tails: Tensor, relations: Tensor, counts: Sequence[int]) -> Tensor:
    """TransR's Σ −ln σ(g(h, r, t′) − g(h, r, t)), with the energy g = ‖W_r e_h + e_r − W_r e_t‖².

    Args:
        heads: [triples, dim], with the triples grouped by relation.
        tails: [triples, 2, dim]: the true tail, then the corrupted one.
        relations: The relation of each group.
        counts: The number of triples in each group.
    """
    gaps, shifts = heads[:, None] - tails, model.relations[relations]
    if not counts:  # This still depends on the inputs, as autograd needs.
        return gaps.sum()
    groups = gaps.flatten(0, 1).split([2 * count for count in counts])
    each_group = zip(shifts.unbind(), groups, model.projections[relations].unbind(), strict=True)
    energies = torch.cat([torch.addmm(*each) for each in each_group]).square().sum(1)
    true, corrupted = energies.view(-1, 2).unbind(1)
    repeats = torch.tensor(counts).to(heads.device, non_blocking=True)
    squares = heads.square().sum() + tails.square().sum() + (shifts.square().sum(1) * repeats).sum()
    return softplus(true - corrupted).sum() + model.config.graph_l2 / 2 * squares


def _gather(table: Tensor, places: Tensor) -> Tensor:
    return table.index_select(0, places.flatten()).unflatten(0, places.shape)
