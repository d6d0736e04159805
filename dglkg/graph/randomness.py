"""Random draws. They derive from (seed, epoch, step, purpose), so a resume needs no generator state."""

import hashlib

import numpy as np
import torch
from torch import Tensor


def derive_seed(*key: int | str) -> int:
    """A seed that depends only on the key, in every process and on every machine."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4]) >> 1  # DGL takes 31 bits


def generator(*key: int | str, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator on this device, seeded from the key."""
    return torch.Generator(device).manual_seed(derive_seed(*key))


def draw_unseen(
    known: Tensor, starts: Tensor, ends: Tensor, allowed: range, uniform: Tensor
) -> tuple[Tensor, Tensor]:
    """For each run known[start:end], draw one of the numbers in `allowed` that is not in the run.

    Args:
        known: Runs of numbers. Each run is sorted, has no repeats, and lies inside `allowed`.
        starts: Where each draw's run begins.
        ends: Where it ends.
        allowed: The numbers to draw from.
        uniform: A random number in [0, 1) for each draw.

    Returns:
        The numbers drawn, and a mask of the draws whose run left any number free.
    """
    free = len(allowed) - (ends - starts)
    wanted = allowed.start + (uniform.double() * free).long()
    # The answer is `wanted` plus the count of known numbers below the answer. A binary search finds that.
    low, high = starts, ends
    for _ in range(int((ends - starts).max()).bit_length() if len(starts) else 0):
        middle = (low + high) // 2
        below = (low < high) & (known[middle.clamp_max(len(known) - 1)] - (middle - starts) <= wanted)
        low, high = torch.where(below, middle + 1, low), torch.where(below, high, middle)
    return wanted + low - starts, free > 0


def draw_unseen_on_host(
    known: np.ndarray, starts: np.ndarray, ends: np.ndarray, allowed: range, uniform: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    tensor = torch.from_numpy
    drawn, exists = draw_unseen(tensor(known), tensor(starts), tensor(ends), allowed, tensor(uniform))
    return drawn.numpy(), exists.numpy()


def uniform_of(numbers: Tensor, seed: int) -> Tensor:
    """For each number, a value in [0, 1) that looks random, and is the same wherever it is computed."""
    mixed = (numbers + seed) * 0x5851F42D4C957F2D
    mixed = (mixed ^ (mixed >> 29)) * 0x2545F4914F6CDD1D
    return ((mixed >> 32) & (2**24 - 1)) / 2**24
