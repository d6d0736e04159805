"""What an epoch trains on: the targets that it predicts, and the negatives that each is compared with.

A negative is *hard* with the probability `hard_share`. A hard one is drawn from the user's candidates: the
items that path counts would propose. The others are drawn uniformly. The loss subtracts each item's log
chance of being drawn from its score, as a sampled softmax does, so the model is not taught that being a
candidate counts against an item.

Candidates come only from the epoch's graph. A trained KGAT is a poor source, because it has learned the
targets and so gives them away.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from dglkg.data.dataset import Dataset
from dglkg.data.store import TIMELINE
from dglkg.data.timeline import LEAST_DATE, TRAIN, Pairs
from dglkg.distributed.group import Group
from dglkg.graph.randomness import derive_seed, draw_unseen_on_host, generator
from dglkg.models.kprn.inputs import Graph
from dglkg.models.kprn.settings import KPRNConfig
from dglkg.models.kprn.timing import Recent, standing_before
from dglkg.paths.count.counts import SparseRows, excluding, strongest
from dglkg.scoring.lists import batches, rows_at_once, without_cells
from dglkg.scoring.pieces import LARGE_ROWS, ROWS_AT_ONCE, matrix_of, pairs_of, training_likes, training_rows
from dglkg.storage.arrays import Spool

CANDIDATES = 50  # from each of the two counts, for one user
# The weight of each place in a count's list. Integers add up exactly, however the ranks divide the users.
PLACE_WEIGHTS = 10_000 // (10 + np.arange(CANDIDATES))
EDGE_LIMIT = 5_000  # the last hops that are followed for one user and one count
TARGETS_AT_ONCE = 1_024
EDGES_AN_EPOCH = 2**22  # A graph serves one epoch for so many of its edges, since it is slow to build.


class Targets(NamedTuple):
    rows: np.ndarray  # the training interactions to predict, in a random order
    visible: Dataset  # the data whose training split makes the graph


def epochs_a_graph(config: KPRNConfig, data: Dataset) -> int:
    """How many epochs in a row share one graph, and divide its targets among them."""
    if not (config.hold_out and config.epoch_size):
        return 1
    filled = int(config.hold_out * len(data.train)) // config.epoch_size
    return max(1, min(1 + (len(data.train) + len(data.triples)) // EDGES_AN_EPOCH, filled))


def choose_targets(config: KPRNConfig, data: Dataset, epoch: int) -> Targets:
    """With `hold_out` the targets leave the graph, so paths and degrees look as they will for a new pair.

    An ordered model's targets are the likes after a cut in time, and all that follows the cut leaves too.
    """
    random, n_pairs = generator(config.seed, epoch, "targets"), len(data.train)
    count = (config.epoch_size or n_pairs) * epochs_a_graph(config, data)
    rows = torch.randperm(n_pairs, generator=random).numpy()
    if not config.hold_out:
        return Targets(rows[:count].copy(), data)
    count = min(count, math.ceil(config.hold_out * n_pairs))
    # Some items lose every interaction, so that the model learns to reach new items through facts.
    is_warm = torch.rand(data.n_nodes, generator=random).numpy() >= (config.cold_share or 0)
    if config.ordered and (times := data.times()) is not None:
        cuts = _cuts(config, data, times, count / n_pairs, epoch)
        rows = rows[(times >= cuts[data.train[:, 0]])[rows]]
        pieces = (standing_before(each, cuts[each["user"]]).pairs() for each in data.timeline_pieces())
    else:
        is_kept, pairs = np.ones(n_pairs, bool), Pairs(data.train, dict(data.extras.get("train", {})))
        is_kept[rows[:count]] = False
        pieces = (pairs.where(piece).where(is_kept[piece]) for piece in batches(n_pairs, ROWS_AT_ONCE))
    warm = (piece.where(is_warm[piece.rows[:, 1]]) for piece in pieces)
    return Targets(rows[:count].copy(), _with_training(data, warm))


def _cuts(config: KPRNConfig, data: Dataset, times: np.ndarray, share: float, epoch: int) -> np.ndarray:
    """[users]: the time from which each one's events are hidden.

    With dates it is the same for all. Other times cannot be compared between users, so each loses a random
    number of their last likes, and `share` of them on average.
    """
    if times.max() >= LEAST_DATE:
        sample = times[:: len(times) // LARGE_ROWS + 1]
        return np.full(data.n_users, np.quantile(sample, 1 - config.hold_out, method="higher"))
    random = np.random.default_rng(derive_seed(config.seed, epoch, "cuts"))
    cuts = np.full(data.n_users, np.inf)
    for likes in training_likes(data):
        users, starts, counts = np.unique(likes["user"], return_index=True, return_counts=True)
        hidden = counts * share * random.exponential(size=len(users)) + random.random(len(users))
        kept = np.maximum(counts - hidden.astype(int), 1)
        cuts[users[kept < counts]] = likes["time"][(starts + kept)[kept < counts]]
    return cuts


def _with_training(data: Dataset, pieces: Iterator[Pairs]) -> Dataset:
    """The data with these as its only interactions. Many of them are mapped."""
    rows, extras = Spool(), defaultdict[str, Spool](Spool)
    for piece in pieces:
        rows.add(piece.rows)
        for name, column in piece.extras.items():
            extras[name].add(column)
    columns, none = {name: spool.finish() for name, spool in extras.items()}, data.train[:0]
    return replace(data, train=rows.finish(), valid=none, test=none, extras={"train": columns}, log=None)


class KPRNExamples(NamedTuple):
    """A row for each target. In `columns` and `log_chances`, the target comes first, then its negatives."""

    rows: np.ndarray  # [targets]: the target's row of the training split
    columns: np.ndarray  # [targets, 1 + negatives]: item columns
    log_chances: np.ndarray  # [targets, 1 + negatives]: of being drawn, relative to a uniform draw

    def where(self, keep: np.ndarray | slice) -> "KPRNExamples":
        return KPRNExamples(*(array[keep] for array in self))


class Negatives:
    """Draws negatives for training interactions. None of a user's training items is ever a negative,
    except that an ordered model must not know which of them came after the target.
    """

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
        # A target's counts may reach every node, and it has a copy of each column of its user's events.
        longest = int(graph.history.lengths.max())
        at_once = min(TARGETS_AT_ONCE, rows_at_once(max(self.data.n_nodes, len(TIMELINE) * longest)))
        shares = np.array_split(own, len(own) // at_once + 1)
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
        rows, liked, starts, known = self._askers(targets, graph)
        negatives = _draw_uniformly(liked, rows, uniform[:, 1])
        columns = np.column_stack([data.catalogue.columns(data.train[targets, 1]), negatives])
        unseen = (data.n_items - np.diff(liked.indptr))[rows, None]
        chances = np.broadcast_to(unseen > 0, columns.shape).astype(float)

        if hard_share and len(targets):
            candidates = self._candidates(graph, starts, known)
            drawable = without_cells(candidates, liked)
            totals = drawable.sum(1)[rows, None]
            is_hard = (uniform[:, 0] < hard_share) & (totals > 0)
            hard_rows = rows[is_hard.nonzero()[0]]
            columns[:, 1:][is_hard] = _draw_by_weight(drawable, hard_rows, uniform[:, 1][is_hard])
            weights = candidates[rows.repeat(columns.shape[1]), columns.ravel()].reshape(columns.shape)
            hard_chances = np.where(totals > 0, weights / np.maximum(totals, 1) * unseen, 0)
            chances = hard_share * hard_chances + (1 - hard_share) * chances
        with np.errstate(divide="ignore"):
            return KPRNExamples(targets, columns, np.log(chances, dtype=np.float32))

    def _askers(
        self, targets: np.ndarray, graph: Graph
    ) -> tuple[np.ndarray, sp.csr_array, SparseRows, SparseRows]:
        """Each target's row in three matrices of [rows, items], and those.

        They hold the items that are no negatives, the weights from which paths are counted, and the items
        that are no candidates. The last two have only what the model may know.
        """
        data, users, times = self.data, self.data.train[targets, 0], self.data.times()
        if not graph.clock or times is None:
            users, rows = np.unique(users, return_inverse=True)
            visible = graph.history.take(users)
            return rows, training_rows(data, users), visible, visible
        pairs = pairs_of(data, users, TRAIN)
        lead = times[targets][pairs.rows[:, 0]] - pairs.extras["time"]
        liked, earlier = (matrix_of(data, pairs.where(kept), len(users)) for kept in (lead >= 0, lead > 0))
        recent = Recent.before(data, users, times[targets], self.config.history)
        return np.arange(len(users)), liked, recent.likes, SparseRows.of(earlier)

    def _candidates(self, graph: Graph, starts: SparseRows, known: SparseRows) -> sp.csr_array:
        """[rows, items]: the weight of each candidate."""
        shape = (starts.height, starts.width)
        total = sp.csr_array(shape, dtype=np.int64)
        for walk in (graph.through_users, graph.through_facts):
            best = strongest(excluding(walk.nearby(starts.to_scipy(), EDGE_LIMIT), known), CANDIDATES)
            total += sp.csr_array((PLACE_WEIGHTS[best.places], (best.rows, best.columns)), shape)
        return total


def _draw_uniformly(liked: sp.csr_array, rows: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """For each number in the [rows, n] `uniform`, a column that its row of `liked` lacks, or else 0."""
    offsets, each = liked.indptr.astype(np.int64), rows.repeat(uniform.shape[1])
    known, allowed = liked.sorted_indices().indices, range(liked.shape[1])
    drawn, exists = draw_unseen_on_host(known, offsets[each], offsets[each + 1], allowed, uniform.ravel())
    return np.where(exists, drawn, 0).reshape(uniform.shape)


def _draw_by_weight(weights: sp.csr_array, rows: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """For each of `rows`, a column drawn in proportion to its weight."""
    weights = weights.sorted_indices()
    running = np.append(0, np.cumsum(weights.data))
    low, high = running[weights.indptr[rows]], running[weights.indptr[rows + 1]]
    tickets = low + (uniform * (high - low)).astype(np.int64)
    return weights.indices[np.searchsorted(running, tickets, "right") - 1]
