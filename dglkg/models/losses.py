"""KGAT's interaction losses, each summed over its interactions."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

LOGITS_AT_ONCE = {"cpu": 2**20, "cuda": 2**27}


def bpr_loss(users: Tensor, liked: Tensor, unseen: Tensor) -> Tensor:
    return softplus((users * (unseen - liked)).sum(1)).sum()


def softmax_loss(
    users: Tensor,
    counts: Tensor,
    liked: Tensor,
    negatives: Tensor,
    temperature: float,
    precision: torch.dtype,
) -> Tensor:
    """Σ over interactions (u, i) of log Σ_j exp(u·j / T) − u·i / T, with j over the shared negatives.

    `users` are distinct; each has `counts` interactions, whose items' vectors sum to `liked`.
    """
    users = users / temperature
    return _Normalisers.apply(users, counts, negatives, precision) - (users * liked).sum()


class _Normalisers(torch.autograd.Function):
    """Σ_u count_u · log Σ_j exp(u·j) and its gradient, in chunks, so the logits are never held whole."""

    @staticmethod
    def forward(ctx: Any, users: Tensor, counts: Tensor, negatives: Tensor, precision: torch.dtype) -> Tensor:
        total, counts = users.new_zeros(()), counts[:, None].to(users.dtype)
        by_user, by_negative = torch.empty_like(users), torch.zeros_like(negatives)
        negatives = negatives.to(precision)
        step = max(1, LOGITS_AT_ONCE[users.device.type] // len(negatives))
        for start in range(0, len(users), step):
            chunk = slice(start, start + step)
            logits = users[chunk].to(precision) @ negatives.T
            shares = logits.softmax(1)
            # At the largest logit, log Σ exp = logit − log share, which saves a second pass of exp.
            normalisers = logits.amax(1).to(users.dtype) - shares.amax(1).to(users.dtype).log()
            total += normalisers @ counts[chunk, 0]
            torch.mul(shares @ negatives, counts[chunk], out=by_user[chunk])
            by_negative += shares.T @ (users[chunk] * counts[chunk]).to(precision)
        ctx.save_for_backward(by_user, by_negative)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor, None]:
        by_user, by_negative = ctx.saved_tensors
        return by_user * gradient, None, by_negative * gradient, None
