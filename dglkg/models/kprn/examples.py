"""What an epoch trains on: the targets that it predicts, and the negatives that each is compared with.

A negative is *hard* with the probability `hard_share`. A hard one is drawn from the user's candidates: the
items that path counts would propose. The others are drawn uniformly. The loss subtracts each item's log
chance of being drawn from its score, as a sampled softmax does, so the model is not taught that being a
candidate counts against an item.

Candidates come only from the epoch's graph. A trained KGAT is a poor source, because it has learned the
targets and so gives them away.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from dglkg.data.dataset import Dataset
from dglkg.distributed.group import Group
from dglkg.graph.randomness import derive_seed, draw_unseen, generator
from dglkg.models.kprn.inputs import Graph
from dglkg.models.kprn.settings import KPRNConfig
from dglkg.paths.count.counts import SparseRows, strongest

CANDIDATES = 50  # from each of the two counts, for one user
# The weight of each place in a count's list. Integers add up exactly, however the ranks divide the users.
PLACE_WEIGHTS = 10_000 // (10 + np.arange(CANDIDATES))
EDGE_LIMIT = 5_000  # the last hops that are followed for one user and one count
TARGETS_AT_ONCE = 1_024


class Targets(NamedTuple):
    rows: np.ndarray  # the training interactions to predict, in a random order
    hidden: np.ndarray  # a mask of the training interactions that leave the graph for this epoch


def choose_targets(config: KPRNConfig, data: Dataset, epoch: int) -> Targets:
    """With `hold_out` the targets leave the graph, so paths and degrees look as they will for a new pair."""
    random = generator(config.seed, epoch, "targets")
    rows = torch.randperm(len(data.train), generator=random).numpy()[: config.epoch_size]
    hidden = np.zeros(len(data.train), bool)
    if config.hold_out:
        rows = rows[: math.ceil(config.hold_out * len(data.train))]
        hidden[rows] = True
        # Some items lose every interaction, so that the model learns to reach new items through facts.
        is_cold = torch.rand(data.n_nodes, generator=random).numpy() < (config.cold_share or 0)
        hidden |= is_cold[data.train[:, 1]]
    return Targets(rows.copy(), hidden)


class KPRNExamples(NamedTuple):
    """A row for each target. In `columns` and `log_chances`, the target comes first, then its negatives."""

    rows: np.ndarray  # [targets]: the target's row of the training split
    columns: np.ndarray  # [targets, 1 + negatives]: item columns
    log_chances: np.ndarray  # [targets, 1 + negatives]: of being drawn, relative to a uniform draw

    def where(self, keep: np.ndarray | slice) -> "KPRNExamples":
        return KPRNExamples(*(array[keep] for array in self))


class Negatives:
    """Draws negatives for training interactions. None of a user's training items is ever a negative."""

    def __init__(self, config: KPRNConfig, data: Dataset) -> None:
        self.config, self.data = config, data

    def draw(self, targets: np.ndarray, graph: Graph, epoch: int, group: Group) -> KPRNExamples:
        """Examples for these rows of the training split, in their order, and the same on every rank.

        A target is left out if it has no negative, or if its own chance of being drawn is zero, since its
        loss would then be zero too. With a `hard_share` of 1, that is so unless it is a candidate.
        """
        random = np.random.default_rng(derive_seed(self.config.seed, epoch, "negatives"))
        uniform = random.random((len(targets), 2, self.config.negatives))
        # The training split is sorted by user, so each rank works on its own range of users.
        by_user = np.argsort(targets)
        own = np.array_split(by_user, group.size)[group.rank]
        shares = np.array_split(own, len(own) // TARGETS_AT_ONCE + 1)
        drawn = [self._draw(targets[places], graph, uniform[places]) for places in shares]
        gathered = (
            torch.cat(group.gather(torch.from_numpy(np.concatenate(arrays)))).numpy()
            for arrays in zip(*drawn, strict=True)
        )
        examples = KPRNExamples(*gathered).where(np.argsort(by_user))
        return examples.where(np.isfinite(examples.log_chances).all(1))

    def _draw(self, targets: np.ndarray, graph: Graph, uniform: np.ndarray) -> KPRNExamples:
        """`uniform` is [targets, 2, negatives]: whether each negative is hard, and which item it is."""
        data, hard_share = self.data, self.config.hard_share or 0.0
        users, rows = np.unique(data.train[targets, 0], return_inverse=True)
        liked = data.history[users]
        negatives = _draw_uniformly(liked, rows, uniform[:, 1])
        columns = np.column_stack([data.catalogue.columns(data.train[targets, 1]), negatives])
        unseen = (data.n_items - np.diff(liked.indptr))[rows, None]
        chances = np.broadcast_to(unseen > 0, columns.shape).astype(float)

        if hard_share and len(targets):
            candidates = self._candidates(graph, graph.history[users])
            drawable = _without(candidates, liked)
            totals = drawable.sum(1)[rows, None]
            is_hard = (uniform[:, 0] < hard_share) & (totals > 0)
            hard_rows = rows[is_hard.nonzero()[0]]
            columns[:, 1:][is_hard] = _draw_by_weight(drawable, hard_rows, uniform[:, 1][is_hard])
            weights = candidates[rows.repeat(columns.shape[1]), columns.ravel()].reshape(columns.shape)
            hard_chances = np.where(totals > 0, weights / np.maximum(totals, 1) * unseen, 0)
            chances = hard_share * hard_chances + (1 - hard_share) * chances
        with np.errstate(divide="ignore"):
            return KPRNExamples(targets, columns, np.log(chances, dtype=np.float32))

    def _candidates(self, graph: Graph, history: sp.csr_array) -> sp.csr_array:
        """[users, items]: the weight of each candidate, going by the part of the history that is visible."""
        total = sp.csr_array(history.shape, dtype=np.int64)
        for walk in (graph.through_users, graph.through_facts):
            counts = walk.nearby(history, EDGE_LIMIT).to_scipy()
            best = strongest(SparseRows.of(_without(counts, history)), CANDIDATES)
            total += sp.csr_array((PLACE_WEIGHTS[best.places], (best.rows, best.columns)), history.shape)
        return total


def _without(matrix: sp.csr_array, excluded: sp.csr_array) -> sp.csr_array:
    """The matrix without the cells in which `excluded` has an entry."""
    return matrix - matrix * excluded.astype(bool)


def _draw_uniformly(liked: sp.csr_array, rows: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """For each number in the [rows, n] `uniform`, a column that its row of `liked` lacks, or else 0."""
    offsets, each = torch.from_numpy(liked.indptr).long(), torch.from_numpy(rows.repeat(uniform.shape[1]))
    known, allowed = torch.from_numpy(liked.sorted_indices().indices), range(liked.shape[1])
    numbers = torch.tensor(uniform.ravel())
    drawn, exists = draw_unseen(known, offsets[each], offsets[each + 1], allowed, numbers)
    return torch.where(exists, drawn, 0).numpy().reshape(uniform.shape)


def _draw_by_weight(weights: sp.csr_array, rows: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """For each of `rows`, a column drawn in proportion to its weight."""
    weights = weights.sorted_indices()
    running = np.append(0, np.cumsum(weights.data))
    low, high = running[weights.indptr[rows]], running[weights.indptr[rows + 1]]
    tickets = low + (uniform * (high - low)).astype(np.int64)
    return weights.indices[np.searchsorted(running, tickets, "right") - 1]
