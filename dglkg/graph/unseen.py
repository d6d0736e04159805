"""Draw from what is *not* in a sorted list, without rejection, so that it always ends at once."""

import torch
from torch import Tensor


def draw_unseen(
    known: Tensor, starts: Tensor, ends: Tensor, allowed: range, uniform: Tensor
) -> tuple[Tensor, Tensor]:
    """For each run known[start:end], one of the numbers in `allowed` that it lacks, and whether there is any.

    Runs are sorted, distinct and inside `allowed`. `uniform` holds the randomness, in [0, 1).
    """
    free = len(allowed) - (ends - starts)
    wanted = allowed.start + (uniform.double() * free).long()
    # The wanted free number is `wanted` plus the known ones below it: find how many those are.
    low, high = starts, ends
    for _ in range(int((ends - starts).max()).bit_length() if len(starts) else 0):
        middle = (low + high) // 2
        below = (low < high) & (known[middle.clamp_max(len(known) - 1)] - (middle - starts) <= wanted)
        low, high = torch.where(below, middle + 1, low), torch.where(below, high, middle)
    return wanted + low - starts, free > 0
