"""Starting weights that several models use. They depend on the seed, and never on the number of ranks."""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from dglkg.graph.devices import using_threads
from dglkg.runs.shards import TABLE, write_shard

START = "start.safetensors"  # in the run's work folder


def xavier(weight: Tensor, random: torch.Generator) -> None:
    bound = math.sqrt(6 / sum(weight.shape[-2:]))
    weight.uniform_(-bound, bound, generator=random)


@torch.no_grad()
def write_start(work: Path, make_weights: Callable[[], dict[str, Tensor]], first_row: int = 0) -> None:
    """Compute the starting weights, the whole table among them, and store them for the ranks to load.

    A weight that is left out keeps the value that the trainer gave it.
    """
    with using_threads(1):  # An SVD magnifies rounding, and the rounding depends on the number of threads.
        weights = make_weights()
    write_shard(work / START, weights, first_row + torch.arange(len(weights[TABLE])), with_shared=True)
