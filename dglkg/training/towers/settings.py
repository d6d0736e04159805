"""The settings that all models with two towers have."""

import math
from typing import Any, ClassVar, Literal, Self

import numpy as np

from dglkg.config import Count, Decay, Rate, TrainConfig, Weight
from dglkg.data.dataset import Dataset


class TowerConfig(TrainConfig):
    # The default `l2` for the sparsest data.
    l2_factor: ClassVar[float] = 0.3
    # The settings under which the KGAT authors train their baselines.
    paper = {
        "epochs": 1_000,
        "patience": 50,
        "lr_decay": 1.0,
        "loss": "bpr",
        "negatives": 1,
        "batch_size": 1_024,
        "lr": 1e-4,
        "l2": 1e-5,
    }

    patience: Count = 5
    """Stop after this many epochs without a better validation score."""
    lr_decay: Decay = 0.95
    """The factor on the learning rate after each epoch."""
    precision: Literal["auto", "float32"] = "auto"
    """The number format. These models always compute in float32."""
    loss: Literal["softmax", "bpr", "logistic"] = "softmax"
    """The loss on interactions: softmax, bpr, or logistic on labels of 1 and 0."""
    negatives: Count = 256
    """Items drawn for each user under the softmax, and for each interaction under the other losses."""
    group_size: Count = 32
    """How many users share one draw of negatives under the softmax."""
    batches: Count = 16
    """Steps in an epoch."""
    batch_size: Count | None = None
    """Interactions in a step. If given, it replaces `batches`."""
    lr: Rate = 0.02
    """The learning rate."""
    l2: Weight | None = None
    """L2 on the vectors of a batch's users and items. By default it is higher for sparser data."""

    def fitted_to(self, data: Dataset) -> Self:
        # L2 on each interaction's vectors removes the directions whose singular values are small.
        return self.with_defaults(l2=round(self.l2_factor * sparsity(data), 3))

    @property
    def dense_lr(self) -> float:
        """The learning rate of the weights that are not in the table."""
        return self.lr

    @classmethod
    def recipe_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        # The softmax's many negatives would take far too much memory if each interaction had its own.
        negatives = {"negatives": 1} if given.get("loss", "softmax") != "softmax" else {}
        batch_size = {"batch_size": None} if "batches" in given else {}
        return negatives | super().recipe_defaults(given) | batch_size


def sparsity(data: Dataset) -> float:
    """1/√a + 1/√b, at most 1, for the mean interactions a of a user and b of an item.

    Random interactions would give the degree-normalised matrix singular values up to about this.
    """
    return min(sum(math.sqrt(len(np.unique(nodes)) / len(nodes)) for nodes in data.train.T), 1.0)
