"""Divide interactions into training, validation and test. Each function gives every row its split."""

import numpy as np

TRAIN, VALID, TEST = 0, 1, 2


def by_user(
    users: np.ndarray, times: np.ndarray | None, shares: tuple[float, float], rng: np.random.Generator
) -> np.ndarray:
    """Hold out each user's latest interactions, or random ones. Each user keeps one for training."""
    counts = np.bincount(users)
    spare = np.maximum(counts - 1, 0)
    test = np.minimum(_rounded(counts * shares[1], rng), spare)
    valid = np.minimum(_rounded(counts * shares[0], rng), spare - test)
    order = rng.permutation(len(users))
    if times is not None:
        order = order[np.argsort(times[order], kind="stable")]
    order = order[np.argsort(users[order], kind="stable")]
    sizes = np.stack([counts - valid - test, valid, test], axis=1)
    splits = np.empty(len(users), np.int8)
    splits[order] = np.repeat(np.tile(np.array([TRAIN, VALID, TEST], np.int8), len(counts)), sizes.ravel())
    return splits


def by_item(items: np.ndarray, shares: tuple[float, float], rng: np.random.Generator) -> np.ndarray:
    """Hold out whole items. The shares are of the items that have interactions."""
    present, codes = np.unique(items, return_inverse=True)
    return by_user(np.zeros(len(present), np.int64), None, shares, rng)[codes]


def _rounded(amounts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Round each amount up or down at random, so that the total is within one of the exact total."""
    order = rng.permutation(len(amounts))
    running = np.floor(np.cumsum(amounts[order]) + rng.random())
    rounded = np.empty(len(amounts), np.int64)
    rounded[order] = np.diff(running, prepend=0)
    return rounded
