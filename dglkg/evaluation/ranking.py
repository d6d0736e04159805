"""Where held-out items rank. Ties never favour them."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

SCORES_AT_ONCE = 8_000_000  # just under 32 MB, the largest block that glibc reuses
GROUP = 32


def pair_matrix(pairs: np.ndarray, n_users: int, n_items: int) -> sp.csr_array:
    """Users by items, from rows of (user number, item number)."""
    ones = np.ones(len(pairs), np.float32)
    return sp.csr_array((ones, (pairs[:, 0], pairs[:, 1] - n_users)), shape=(n_users, n_items))


def user_chunks(n_users: int, n_items: int) -> Iterator[slice]:
    step = max(1, SCORES_AT_ONCE // max(n_items, 1))
    return (slice(start, start + step) for start in range(0, n_users, step))


def cells(matrix: sp.csr_array) -> tuple[Tensor, Tensor]:
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return torch.from_numpy(rows), torch.from_numpy(matrix.indices.astype(np.int64))


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`torch.topk` along rows, several times as fast for a small k.

    The k best lie in the k groups of columns with the largest maxima, and a maximum is vectorised.
    """
    rows, columns = scores.shape
    groups = columns // GROUP
    if groups < 4 * k:
        return scores.topk(min(k, columns))
    best = scores[:, : groups * GROUP].view(rows, groups, GROUP).amax(2).topk(k, sorted=False).indices
    members = (best[:, :, None] * GROUP + torch.arange(GROUP, device=scores.device)).flatten(1)
    rest = torch.arange(groups * GROUP, columns, device=scores.device).expand(rows, -1)
    members = torch.cat([members, rest], 1)
    values, places = scores.gather(1, members).topk(k)
    return values, members.gather(1, places)


def bar(scores: Tensor, barred: sp.csr_array, allowed: np.ndarray | None) -> Tensor:
    """Put −inf, in place, on each user's barred items and on every item that is not allowed."""
    scores[cells(barred)] = -torch.inf
    if allowed is not None:
        scores.masked_fill_(torch.from_numpy(~allowed).to(scores.device), -torch.inf)
    return scores


def contest(scores: Tensor, held: sp.csr_array, depth: int) -> tuple[Tensor, Tensor]:
    """The held-out items' scores, and each user's `depth` best among the rest. Overwrites `scores`."""
    held_cells = cells(held)
    own = scores[held_cells]
    scores[held_cells] = -torch.inf
    return own, top_k(scores, depth)[0]


def ranks_among(users: np.ndarray, own: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """The rank, from 1, of each held-out item. `users` is sorted, and gives each one's row of `rivals`.

    A rank is exact up to the number of rivals. An item that scores −inf or NaN is never ranked.
    """
    order = np.lexsort((-own, users))
    ahead = np.empty(len(own))
    ahead[order] = np.arange(len(own)) - np.searchsorted(users, users)  # the user's other held-out items
    ahead += (~(rivals[users] < own[:, None])).sum(1)
    return np.where(own > -np.inf, ahead + 1, np.inf)
