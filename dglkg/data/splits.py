"""Divide interactions into training, validation and test."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST = 0, 1, 2
METHODS = ("random", "time", "date", "item")
_BLOCK = 1 << 20


class Shares(NamedTuple):
    """The parts of the whole that are held out, each between 0 and 1."""

    valid: float
    test: float


def divide(method: str, pairs: np.ndarray, times: np.ndarray | None, shares: Shares, seed: int) -> np.ndarray:
    """Split sorted rows of (user, item) by one of `METHODS`. Splits by time and by date need `times`."""
    users, items = pairs.T
    if method == "date" and times is not None:
        return by_date(times, shares)
    if method == "item":
        return by_item(np.bincount(items), shares, seed)[items]
    return ByUser(np.bincount(users), shares, seed).next_rows(users, times if method == "time" else None)


class ByUser:
    """Holds out each user's latest rows, or random ones. Each user keeps one for training.

    The rows may come in batches of whole users, in order, and get the same splits as they would together.
    """

    def __init__(
        self,
        counts: np.ndarray,
        shares: Shares,
        seed: int,
        new_array: Callable[[int], np.ndarray] | None = None,
    ) -> None:
        """`counts` has each user's number of rows. `new_array` makes room for an integer for each row."""
        random = np.random.default_rng(seed)
        spare = np.maximum(counts - 1, 0)
        test = np.minimum(_rounded(counts * shares.test, random), spare)
        valid = np.minimum(_rounded(counts * shares.valid, random), spare - test)
        self._sizes = np.stack([counts - valid - test, valid, test], axis=1, dtype=np.int32)
        self._places = _shuffled_places(
            int(counts.sum()), random, new_array or partial(np.empty, dtype=np.int64)
        )

    def next_rows(self, users: np.ndarray, times: np.ndarray | None) -> np.ndarray:
        """The splits of the next rows. Without times, and between equal times, the shuffle decides."""
        places, self._places = self._places[: len(users)], self._places[len(users) :]
        order = np.lexsort((places, users) if times is None else (places, times, users))
        sizes = self._sizes[np.unique(users)]
        splits = np.empty(len(users), np.int8)
        splits[order] = np.repeat(np.tile([TRAIN, VALID, TEST], len(sizes)), sizes.ravel())
        return splits


def by_item(counts: np.ndarray, shares: Shares, seed: int) -> np.ndarray:
    """Each item's split, given its number of rows. The shares are of the items that have rows."""
    present = np.flatnonzero(counts)
    splits = np.zeros(len(counts), np.int8)
    splits[present] = ByUser(np.array([len(present)]), shares, seed).next_rows(np.zeros_like(present), None)
    return splits


def by_date(times: np.ndarray, shares: Shares) -> np.ndarray:
    """Cut all users at the same two moments. Rows with equal times stay together, on the earlier side."""
    last_moments = np.sort(times)[last_rows(len(times), shares)]
    return np.searchsorted(last_moments, times).astype(np.int8)


def last_rows(count: int, shares: Shares) -> list[int]:
    """The places of the last training row and the last validation row, among `count` in order of time."""
    return [max(round(count * (1 - later)), 1) - 1 for later in (shares.valid + shares.test, shares.test)]


def _rounded(amounts: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Round each amount up or down at random, so that the total is within one of the exact total."""
    order = random.permutation(len(amounts))
    running = np.floor(np.cumsum(amounts[order]) + random.random())
    rounded = np.empty(len(amounts), np.int64)
    rounded[order] = np.diff(running, prepend=0)
    return rounded


def _shuffled_places(
    count: int, random: np.random.Generator, new_array: Callable[[int], np.ndarray]
) -> np.ndarray:
    """Where each of `count` rows comes in a shuffle of them. Only the two new arrays are large."""
    order, places = new_array(count), new_array(count)
    blocks = [slice(start, min(start + _BLOCK, count)) for start in range(0, count, _BLOCK)]
    for block in blocks:
        order[block] = np.arange(block.start, block.stop)
    random.shuffle(order)
    for block in blocks:
        places[order[block]] = np.arange(block.start, block.stop)
    return places
