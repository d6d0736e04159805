import math

import torch
from torch import Tensor


def keep_mask(shape: torch.Size, rate: float, random: torch.Generator, dtype: torch.dtype) -> Tensor:
    """Ones, with a zero at each place with probability `rate`.

    Four masks come from each 64-bit draw, which on a CPU is several times as fast as torch's dropout.
    """
    count = math.prod(shape)
    words = torch.empty((count + 3) // 4, dtype=torch.int64, device=random.device)
    draws = words.random_(-(2**63), None, generator=random).view(torch.int16)[:count].view(shape)
    return draws.ge_(int(rate * 2**16) - 2**15).to(dtype)


def dropout(values: Tensor, rate: float, random: torch.Generator | None) -> Tensor:
    if random is None or not rate:
        return values
    return values * keep_mask(values.shape, rate, random, values.dtype).div_(1 - rate)
