"""KPRN's settings."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from dglkg.config import (
    MAX_PER_PAIR,
    Count,
    Decay,
    PathSettings,
    Range,
    Rate,
    Share,
    TrainConfig,
    ValidationProtocol,
    Weight,
    Width,
)
from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from dglkg.scoring.pieces import has_order, is_large, item_totals, triple_pieces

GPU_BATCH_FACTOR = 16  # the most by which a GPU's default batch is larger than a CPU's


class KPRNConfig(TrainConfig, PathSettings):
    """KPRN: an LSTM over paths, for re-ranking and for reasons."""

    model = "kprn"
    flags = ("init", *TrainConfig.flags, "max_hops", "per_pair")
    values_in_older_runs = {"hard_share": 0.0, "ordered": False}
    search_space = {
        "lr": Range(5e-4, 0.01, log=True),
        "entity_lr": Range(5e-4, 0.03, log=True),
        "hidden": [32, 64, 128],
        "negatives": [2, 4, 8],
    }
    update_settings = {"start": "xavier", "init": None}
    paper = {
        "dim": 64,
        "type_dim": 32,
        "relation_dim": 32,
        "hidden": 256,
        "scorer_dim": 128,
        "start": "xavier",
        "path_weights": False,
        "affinity": False,
        "walk_counts": False,
        "per_pair": 16,
        "degrees": False,
        "shrinkage": 0.0,
        "loss": "bce",
        "hard_share": 0.0,
        "hold_out": 0.0,
        "epoch_size": None,
        "cold_share": 0.0,
        "lr": 2e-3,
        "entity_lr": 2e-3,
        "lr_decay": 1.0,
        "l2": 1e-5,
    }

    dim: Width = 32
    """The size of a node's embedding."""
    type_dim: Width = 8
    """The size of a node type's embedding."""
    relation_dim: Width = 16
    """The size of a relation's embedding."""
    hidden: Width = 64
    """The size of the LSTM's state."""
    scorer_dim: Width = 32
    """The size of the layer between the LSTM and a path's score."""
    relations: bool = True
    """Give the LSTM each step's relation."""
    pooling: Literal["weighted", "mean"] = "weighted"
    """How a pair's paths are pooled: weighted or mean."""
    gamma: Rate = 1.0
    """The temperature of weighted pooling."""
    path_weights: bool = True
    """Add each path's log sampling weight before weighted pooling."""
    affinity: bool = True
    """Add the two ends' cosine and the item's popularity to the score."""
    walk_counts: bool = True
    """Add the exact three-hop counts to the score. It needs `hold_out`."""
    degrees: bool = True
    """Give the LSTM each node's log number of interactions."""
    shrinkage: Weight = 30.0
    """Scale an embedding by n / (n + shrinkage), for a user or item with n interactions."""
    ordered: bool | None = None
    """Predict each like from those before it, on timed paths. By default, if the data is split in time."""
    history: Count = 8
    """If `ordered`, a path begins with one of this many of the latest likes."""

    start: Literal["svd", "xavier"] | None = None
    """The starting embeddings: svd, or xavier, which is the default for a large graph."""
    init: Path | None = None
    """Start the embeddings from this KGAT run."""

    loss: Literal["softmax", "bce"] = "softmax"
    """The loss over a target and its negatives: softmax or bce."""
    negatives: Count = 4
    """Negative items for each target."""
    hard_share: Annotated[float, Field(ge=0, le=1)] | None = None
    """The share of negatives that are drawn from the user's candidates. By default 0.5, with `hold_out`."""
    hold_out: Share = 0.2
    """The share of interactions that leave the graph in an epoch, to be its targets."""
    cold_share: Share | None = None
    """The share of items whose interactions an epoch hides. By default it follows from the data."""
    epoch_size: Count | None = 40_000
    """The most targets in an epoch."""
    batch_size: Count = 256
    """Targets in a step, over all ranks."""
    lr: Rate = 3e-3
    """The learning rate of the shared weights."""
    entity_lr: Rate = 3e-3
    """The learning rate of the embeddings."""
    l2: Weight = 1e-6
    """L2 on the shared weights and on a batch's embeddings."""
    lr_decay: Decay = 0.9
    """The factor on every learning rate after each epoch."""
    valid_size: Annotated[int, Field(ge=0)] = 1_000
    """How many users are validated after each epoch. With 0, every epoch is trained and the last is kept."""
    patience: Count = 3
    """Stop after this many epochs without a better validation score."""
    epochs: Count = 30
    """The most epochs. Training stops sooner when validation stops improving."""
    per_pair: Annotated[int, Field(ge=1, le=MAX_PER_PAIR)] = 10
    """The most paths for one pair."""
    fill_paths: bool = False
    """Fill a pair's budget with short paths from the exact search, where the walks find too few."""

    @model_validator(mode="after")
    def _check_hold_out(self) -> Self:
        for name in ("cold_share", "hard_share", "ordered"):
            if getattr(self, name) and not self.hold_out:
                raise DglkgError(f"{name} needs a hold_out above 0")
        if self.walk_counts and not self.hold_out:
            raise DglkgError(
                "with hold_out = 0 a target would count its own edge; set walk_counts = false too"
            )
        return self

    @property
    def validation_protocol(self) -> ValidationProtocol:
        return ValidationProtocol(k=10, negatives=100, users=self.valid_size)

    def fitted_to(self, data: Dataset) -> Self:
        if self.ordered and data.times() is None:
            raise DglkgError("ordered needs the interactions' times; prepare a log that has them")
        # An SVD holds all the interactions in memory.
        fitted = self.with_defaults(start="xavier" if is_large(data) else "svd")
        if not self.hold_out:
            return fitted.with_defaults(cold_share=0.0, hard_share=0.0, ordered=False)
        ordered = has_order(data, self.ordered)
        fitted = fitted.with_defaults(cold_share=_cold_share(data), hard_share=0.5, ordered=ordered)
        return fitted._sized_for_device(data)

    def _sized_for_device(self, data: Dataset) -> Self:
        """A batch of 256 leaves a GPU idle. Where the data allows, take as many steps with larger batches."""
        from dglkg.graph.devices import choose_device  # It imports torch, which `--help` must not wait for.

        is_chosen = self.is_chosen("batch_size") or self.is_chosen("epoch_size")
        if is_chosen or not self.epoch_size or choose_device(self.device).type == "cpu":
            return self
        factor = min(max(math.floor(self.hold_out * len(data.train) / self.epoch_size), 1), GPU_BATCH_FACTOR)
        return self.model_copy(
            update={"batch_size": factor * self.batch_size, "epoch_size": factor * self.epoch_size}
        )


def _cold_share(data: Dataset) -> float:
    """It follows the share of the items that are new, which have facts and no training interactions."""
    has_facts = np.zeros(data.n_nodes, bool)
    for triples in triple_pieces(data):
        has_facts[triples[:, 0]] = has_facts[triples[:, 2]] = True
    new = np.mean(has_facts[data.catalogue.rows] & (item_totals(data).users == 0))
    return round(float(np.clip(3 * new, 0.001, 0.4)), 3) if new else 0.0
