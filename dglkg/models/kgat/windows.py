"""Which likes each training step predicts, and from which others.

An epoch is a shuffled list of *windows*, each a run of one user's likes. In a step on the whole graph, every
rank draws the same windows and keeps its own users'. Otherwise each rank draws from its own users alone.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dglkg.data.timeline import starts_of_runs
from dglkg.graph.blocks import pieces_of
from dglkg.graph.loops import first_at_least
from dglkg.graph.randomness import derive_seed
from dglkg.models.kgat.graph import Graph
from dglkg.models.kgat.sampling import MOST_EXTRA_LIKES, Spans
from dglkg.models.kgat.settings import KGATConfig
from dglkg.scoring.lists import batches
from dglkg.scoring.pieces import ROWS_AT_ONCE, expanded
from dglkg.scoring.queries import Likes

# An epoch of an update takes so many old likes for each new one, and at least this share of them.
OLD_PER_NEW, LEAST_OLD_SHARE = 5.0, 0.05
# Multiplying by a large prime permutes the numbers below any length, and needs no array of them.
PRIMES = np.array([2_147_483_647, 2_147_483_629, 1_999_999_973, 1_610_612_741, 1_073_741_827, 805_306_457])


class Windows(NamedTuple):
    users: np.ndarray
    starts: np.ndarray  # places among the graph's likes
    stops: np.ndarray
    is_whole: np.ndarray  # False where an update predicts only the window's new likes

    def where(self, rows: np.ndarray | slice) -> "Windows":
        return Windows(*(column[rows] for column in self))


class Step(NamedTuple):
    epoch: int
    number: int
    windows: Windows
    size: float  # about how many targets it has on all ranks


class Targets(NamedTuple):
    """The likes that a step predicts. A *head* is a user, at the moment of some of them."""

    likes: Likes  # the targets, and any others that the heads are computed from
    rows: np.ndarray  # each target's place in `likes`
    heads: np.ndarray  # each target's head, in ascending order
    users: np.ndarray  # each head's user
    spans: Spans | None  # each head's history, unless users have rows

    def where(self, kept: np.ndarray) -> "Targets":
        """Only these targets, and only their heads."""
        is_first = starts_of_runs(self.heads[kept])
        heads = self.heads[kept][is_first]
        spans = self.spans and Spans(*(column[heads] for column in self.spans))
        return Targets(self.likes, self.rows[kept], is_first.cumsum() - 1, self.users[heads], spans)


class Planner:
    def __init__(self, graph: Graph, config: KGATConfig, rank: int) -> None:
        self.graph, self.config, self.likes = graph, config, graph.likes
        self.is_own = graph.arrays["owners"] == rank
        self.stream = -1 if config.is_whole_graph else rank  # Ranks with the same stream draw the same.

        # Only an update has new likes. With a fixed number of steps it would gain nothing by leaving any out.
        self.is_new = graph.arrays.get("like_is_new") if config.batch_size else None
        self.epochs_a_pass = config.epochs_a_pass(len(self.likes.columns)) if self.is_new is None else 1
        self.new_share = 1.0 if self.is_new is None else float(self.is_new.mean())
        wanted = OLD_PER_NEW * self.new_share / max(1 - self.new_share, 1e-9)
        self.old_share = min(max(wanted, LEAST_OLD_SHARE), 1.0)

    def random(self, *key: int | str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.config.seed, self.stream, *key))

    def plan(self, epoch: int) -> list[Step]:
        """The epoch's steps. Every rank has the same number."""
        config, offsets, random = self.config, self.likes.offsets, self.random(epoch, "windows")
        users = np.arange((epoch - 1) % self.epochs_a_pass, self.graph.sizes.users, self.epochs_a_pass)
        share = self.new_share + self.old_share * (1 - self.new_share)
        targets = math.ceil(max(share * (offsets[users + 1] - offsets[users]).sum(), 1))
        count = (
            math.ceil(targets / config.batch_size) if config.batch_size else min(config.batches or 1, targets)
        )

        users = users if config.is_whole_graph else users[self.is_own[users]]
        lengths, longest = offsets[users + 1] - offsets[users], min(config.history, targets // count)
        # A window has a like more than a history, so a user with a row has windows of one.
        per_user = -(-lengths // (longest + 1))
        order = random.permutation(per_user.sum())
        rows, numbers = (each[order] for each in expanded(0 * per_user, per_user))
        # A user's windows are of one length, so that none is left with a short history.
        starts, stops = (
            offsets[users[rows]] + lengths[rows] * (numbers + end) // per_user[rows] for end in (0, 1)
        )
        windows = Windows(users[rows], starts, stops, random.random(len(rows)) < self.old_share)
        pieces = enumerate(pieces_of(stops - starts, count))
        return [Step(epoch, number, windows.where(piece), targets / count) for number, piece in pieces]

    def targets(self, step: Step) -> Targets:
        if not self.config.history:
            return self._pairs(step.windows)
        return self._moments(step.windows) if self.config.ordered else self._samples(step.windows, step.epoch)

    def _pairs(self, windows: Windows) -> Targets:
        """For users who have rows. A window is then a single like."""
        windows = windows.where(windows.starts.argsort())
        windows = windows.where(self._is_target(windows.starts, windows.is_whole))
        is_first, likes = starts_of_runs(windows.users), self._gathered(windows.starts)
        return Targets(likes, np.arange(len(is_first)), is_first.cumsum() - 1, windows.users[is_first], None)

    def _samples(self, windows: Windows, epoch: int) -> Targets:
        """With no order, a window is a random sample of its user's likes, each predicted from the others."""
        members, positions = expanded(windows.starts, windows.stops)
        users, offsets = windows.users[members], self.likes.offsets
        firsts, lengths = offsets[users], offsets[users + 1] - offsets[users]
        # All of a user's windows in an epoch share one permutation, so each like is in exactly one.
        mixed = (users * 0x9E3779B1 + derive_seed(self.config.seed, epoch, "samples")) * 0x5851F42D >> 20
        positions = firsts + ((positions - firsts) * PRIMES[mixed % len(PRIMES)] + (mixed >> 4)) % lengths
        is_target = self._is_target(positions, windows.is_whole[members])
        is_used = np.bincount(members, is_target)[members] > 0
        members, rows = members[is_used], np.flatnonzero(is_target[is_used])
        spans = Spans(members.searchsorted(members[rows]), members.searchsorted(members[rows], "right"), rows)
        return Targets(
            self._gathered(positions[is_used]), rows, np.arange(len(rows)), users[is_target], spans
        )

    def _moments(self, windows: Windows) -> Targets:
        """With an order, the likes of each moment are predicted from those of the moments before it."""
        members, positions = expanded(windows.starts, windows.stops)
        windows = windows.where(np.unique(members[self._is_target(positions, windows.is_whole[members])]))
        times, firsts = self.likes.times, self.likes.offsets[windows.users]

        def moment_starts(positions: np.ndarray) -> np.ndarray:
            return first_at_least(times, firsts, positions, times[positions])

        earliest = np.maximum(moment_starts(windows.starts) - self.config.history, firsts)
        earliest = np.maximum(moment_starts(earliest), earliest - MOST_EXTRA_LIKES)
        members, positions = expanded(earliest, windows.stops)
        is_inside = positions >= windows.starts[members]
        rows = np.flatnonzero(is_inside & self._is_target(positions, windows.is_whole[members]))
        likes = self._gathered(positions)
        is_first = starts_of_runs(members, likes.times)
        stops, heads = np.unique(np.flatnonzero(is_first)[is_first.cumsum()[rows] - 1], return_inverse=True)
        spans = Spans(members.searchsorted(members[stops]), stops, np.full(len(stops), -1))
        return Targets(likes, rows, heads, windows.users[members[stops]], spans)

    def _gathered(self, positions: np.ndarray) -> Likes:
        return Likes(positions[:0], *(column[positions] for column in self.likes[1:]))

    def _is_target(self, positions: np.ndarray, is_whole: np.ndarray) -> np.ndarray:
        return is_whole if self.is_new is None else is_whole | self.is_new[positions]

    @cached_property
    def item_shares(self) -> np.ndarray:
        """Each item's share of the targets that this rank takes."""
        counts, likes = np.zeros(self.graph.sizes.items), self.likes
        for span in batches(len(likes.columns), ROWS_AT_ONCE):
            columns = likes.columns[span]
            users = likes.offsets.searchsorted(span.start + np.arange(len(columns)), "right") - 1
            chances = 1.0 if self.is_new is None else np.where(self.is_new[span], 1, self.old_share)
            np.add.at(counts, columns, self.is_own[users] * chances)
        return (counts / max(counts.sum(), 1)).astype(np.float32)
