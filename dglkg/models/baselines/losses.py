"""Losses on a batch of interactions. Each returns a value for every interaction, its L2 penalty included."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad, softplus

from dglkg.models.baselines.towers import Towers


class Batch(NamedTuple):
    users: Tensor  # [interactions]
    items: Tensor  # [interactions], as columns
    # Columns, as [groups of users, negatives] for the softmax, and otherwise [interactions, negatives].
    negatives: Tensor


def softmax_losses(network: Towers, batch: Batch, random: torch.Generator | None) -> Tensor:
    """−log of the liked item's share in a softmax over itself and its user's negatives.

    The batch's distinct users, in ascending order, are cut into equal groups. A group shares one row of
    negatives, so that scoring them is a matrix product. A negative may be an item that the user has.
    """
    user_vectors, item_vectors = network()
    distinct, places = batch.users.unique(return_inverse=True)
    groups = len(batch.negatives)
    grouped = pad(distinct, (0, -len(distinct) % groups)).view(groups, -1)
    grid = network.grid_scores(
        embedding(grouped, user_vectors), embedding(batch.negatives, item_vectors), random
    )
    negative_total = grid.logsumexp(2).flatten().index_select(0, places)
    users, items = user_vectors.index_select(0, batch.users), item_vectors.index_select(0, batch.items)
    penalty = users.square().sum(1) + items.square().sum(1)
    own = network.pair_scores(users, items, random)
    return softplus(negative_total - own) + network.config.l2 / 2 * penalty


def paired_losses(network: Towers, batch: Batch, random: torch.Generator | None) -> Tensor:
    """BPR or the logistic loss, with each interaction against negatives of its own."""
    user_vectors, item_vectors = network()
    users = user_vectors.index_select(0, batch.users)
    items = embedding(torch.cat([batch.items[:, None], batch.negatives], 1), item_vectors)
    scores = network.pair_scores(users[:, None], items, random)
    own, others = scores[:, :1], scores[:, 1:]
    if network.config.loss == "bpr":
        losses = softplus(others - own).mean(1)
    else:
        losses = softplus(-own).sum(1) + softplus(others).sum(1)
    return losses + network.config.l2 / 2 * (users.square().sum(1) + items.square().sum((1, 2)))
