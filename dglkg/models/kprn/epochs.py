"""Choose what an epoch predicts, and the graph in which it looks for paths."""

import math
from typing import NamedTuple

import numpy as np
import torch

from dglkg.data.dataset import Dataset
from dglkg.graph.randomness import generator
from dglkg.models.kprn.settings import KPRNConfig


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
