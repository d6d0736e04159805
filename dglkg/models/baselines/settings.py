"""The settings and specs of MF, CKE, NFM and FMG. They stand apart from the networks, which import torch."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from dglkg.config import Count, Decay, Range, Rate, Share, TrainConfig, Weight, Width
from dglkg.data.dataset import Dataset
from dglkg.models.baselines.meta_graphs import check_meta_graph, default_meta_graphs
from dglkg.registry import ModelSpec, lazy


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


class MFConfig(TowerConfig):
    """MF: matrix factorisation, from the interactions alone."""

    model = "mf"
    search_space = {
        "dim": [32, 64, 128, 256],
        "lr": Range(0.003, 0.1, log=True),
        "l2": Range(0.02, 0.6, log=True),
    }

    dim: Width = 64
    """The size of an embedding."""


MF_SPEC = ModelSpec(
    MFConfig,
    fit=lazy("dglkg.models.baselines.mf:fit"),
    scorer=lazy("dglkg.models.baselines.mf:MFScorer"),
    prepare=lazy("dglkg.models.baselines.mf:prepare"),
)


class CKEConfig(TowerConfig):
    """CKE: matrix factorisation whose items also have vectors trained on the triples."""

    model = "cke"
    paper = TowerConfig.paper | {"graph_weight": 1.0, "graph_batch_size": 2_048}
    search_space = MFConfig.search_space | {"graph_weight": Range(0.01, 10.0, log=True)}

    dim: Width = 64
    """The size of an embedding."""
    relation_dim: Width = 64
    """The size of a relation's embedding."""
    graph_weight: Weight = 1.0
    """The weight of TransR's loss beside the loss on interactions."""
    graph_batch_size: Count = 2_048
    """Triples drawn in each step."""


CKE_SPEC = ModelSpec(
    CKEConfig,
    fit=lazy("dglkg.models.baselines.cke:fit"),
    scorer=lazy("dglkg.models.baselines.cke:CKEScorer"),
    prepare=lazy("dglkg.models.baselines.cke:prepare"),
    row_kinds={"entities": "node", "items": "item", "relations": "relation", "projections": "relation"},
)


class NFMConfig(TowerConfig):
    """NFM: a neural factorisation machine on the user, the item and the item's facts."""

    model = "nfm"
    l2_factor = 0.25
    paper = TowerConfig.paper | {
        "dropout": 0.1,
        "fact_power": 0.0,
        "hidden": 64,
        "same_side": True,
        "popularity": 0.0,
        "start": "xavier",
        "layer_lr": 1e-4,
    }
    values_in_older_runs = {"popularity": 0.0}
    search_space = {
        "lr": Range(0.003, 0.1, log=True),
        "l2": Range(0.02, 0.6, log=True),
        "dropout": [0.0, 0.1, 0.3],
        "fact_power": Range(0.0, 1.0),
    }

    dim: Width = 64
    """The size of an embedding."""
    hidden: Width = 32
    """The size of the hidden layer."""
    dropout: Share = 0.0
    """The dropout rate on the hidden layer."""
    fact_power: Weight = 1.0
    """Each fact of an item with n facts has the value n^−fact_power in x."""
    same_side: bool = False
    """Also multiply the item's features with each other, and not only with the user."""
    popularity: Weight = 1.0
    """The multiple of the item's log popularity that is added to the score."""
    start: Literal["fm", "xavier"] = "fm"
    """How the hidden layer starts: fm, as a plain factorisation machine, or xavier."""
    layer_lr: Rate = 1e-3
    """The learning rate of the hidden layer and of the output."""
    negatives: Count = 64
    """Items drawn for each user under the softmax, and for each interaction under the other losses."""
    group_size: Count = 8
    """How many users share one draw of negatives under the softmax."""
    valid_size: Count = 1_000
    """How many users are validated after each epoch."""

    @property
    def dense_lr(self) -> float:
        return self.layer_lr


NFM_SPEC = ModelSpec(
    NFMConfig,
    fit=lazy("dglkg.models.baselines.nfm:fit"),
    scorer=lazy("dglkg.models.baselines.nfm:NFMScorer"),
    prepare=lazy("dglkg.models.baselines.nfm:prepare"),
)


MetaGraph = Annotated[tuple[str, ...], Field(min_length=1)]


class FMGConfig(TowerConfig):
    """FMG: a factorisation machine on the factors of path counts along meta-graphs."""

    model = "fmg"
    l2_factor = 0.15
    paper = TowerConfig.paper | {
        "loss": "logistic",
        "negatives": 4,
        "lr": 1e-3,
        "l2": 0.0,
        "kept": 500,
        "power": 0.0,
        "rank": 10,
        "dim": 10,
        "same_side": True,
        "popularity": False,
    }
    search_space = {
        "rank": [16, 32, 96],
        "power": [0.0, 0.25, 0.5],
        "lr": Range(0.001, 0.03, log=True),
        "l2": Range(0.005, 0.4, log=True),
        "lasso": Range(1e-5, 0.03, log=True),
    }

    meta_graphs: Annotated[tuple[MetaGraph, ...], Field(min_length=1)] | None = None
    """Each is a list of the relations that a path must share. By default they follow from the data."""
    relations: Annotated[int, Field(ge=0)] = 6
    """The default meta-graphs use this many of the most shared relations."""
    kept: Count = 200
    """How many of a user's largest counts are kept for each meta-graph."""
    power: Weight = 0.25
    """A path is divided by the degree of each of its items and values, to this power. 0 counts paths."""
    rank: Width | None = None
    """The rank at which each matrix of counts is factorised. By default 32, or 96 for sparse data."""
    dim: Width = 64
    """The rank of the factorisation machine."""
    same_side: bool = False
    """Also multiply the user's factors with each other, and the item's with each other."""
    popularity: bool = True
    """Add a learned multiple of the item's log popularity, which factors of unit length do not hold."""
    lasso: Weight = 1e-3
    """The weight of the group lasso on each meta-graph's weights."""
    lr: Rate = 0.004
    """The learning rate."""

    def fitted_to(self, data: Dataset) -> Self:
        for relations in self.meta_graphs or ():
            check_meta_graph(data, relations)
        meta_graphs = self.meta_graphs or default_meta_graphs(data, self.relations)
        rank = 96 if sparsity(data) > 0.5 else 32
        return super().fitted_to(data).with_defaults(meta_graphs=meta_graphs, rank=rank)

    def for_update(self, epochs: int | None) -> Self:
        # New data has factors in another basis, so an update trains from the start.
        return self.changed(epochs=epochs or self.epochs, max_steps=None)


FMG_SPEC = ModelSpec(
    FMGConfig,
    fit=lazy("dglkg.models.baselines.fmg:fit"),
    scorer=lazy("dglkg.models.baselines.fmg:FMGScorer"),
    prepare=lazy("dglkg.models.baselines.fmg:prepare"),
    row_kinds=None,
)
