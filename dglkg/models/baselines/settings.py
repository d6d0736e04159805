"""The settings and specs of MF, CKE, NFM and FMG. They stand apart from the networks, which import torch."""

import math
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from dglkg.config import Count, Decay, Range, Rate, Share, TrainConfig, Weight, Width
from dglkg.data.dataset import Dataset
from dglkg.models.baselines.meta_graphs import check_meta_graph, default_meta_graphs
from dglkg.registry import ModelSpec, lazy

SPARSEST_L2 = 0.3  # the default `l2` for the sparsest data

MetaGraph = Annotated[tuple[str, ...], Field(min_length=1)]


class TowerConfig(TrainConfig):
    """The settings that the four models share."""

    # Where the model's network is, as "module:class".
    network: ClassVar[str]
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
    search_space = {"lr": Range(0.003, 0.1, log=True), "l2": Range(0.02, 0.6, log=True)}

    dim: Width = 64
    """The size of an embedding."""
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

    @property
    def rate_of_layers(self) -> float:
        """The learning rate of every weight but the table."""
        return self.lr

    def fitted_to(self, data: Dataset) -> Self:
        # L2 on each interaction's vectors removes the directions whose singular values are small.
        return self.with_defaults(l2=round(SPARSEST_L2 * sparsity(data), 3))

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
    network = "dglkg.models.baselines.towers:MF"
    search_space = {"dim": [32, 64, 128, 256], **TowerConfig.search_space}


class CKEConfig(TowerConfig):
    """CKE: matrix factorisation whose items also have vectors trained on the triples."""

    model = "cke"
    network = "dglkg.models.baselines.cke:CKE"
    search_space = MFConfig.search_space | {"graph_weight": Range(0.01, 10.0, log=True)}

    relation_dim: Width = 64
    """The size of a relation's embedding."""
    graph_weight: Weight = 1.0
    """The weight of TransR's loss beside the loss on interactions."""
    graph_batch_size: Count = 2_048
    """Triples drawn in each step."""


class NFMConfig(TowerConfig):
    """NFM: a neural factorisation machine on the user, the item and the item's facts."""

    model = "nfm"
    network = "dglkg.models.baselines.nfm:NFM"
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
    search_space = TowerConfig.search_space | {"dropout": [0.0, 0.1, 0.3], "fact_power": Range(0.0, 1.0)}

    hidden: Width = 8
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
    layer_lr: Rate = 2e-5
    """The learning rate of the hidden layer and the output. At higher rates they grow, and so undo `l2`."""
    valid_size: Count = 1_000
    """How many users are validated after each epoch."""

    @property
    def rate_of_layers(self) -> float:
        return self.layer_lr


class FMGConfig(TowerConfig):
    """FMG: a factorisation machine on the factors of path counts along meta-graphs."""

    model = "fmg"
    network = "dglkg.models.baselines.fmg:FMG"
    paper = TowerConfig.paper | {
        "loss": "logistic",
        "negatives": 4,
        "lr": 1e-3,
        "l2": 0.0,
        "power": 0.0,
        "rank": 10,
        "dim": 10,
        "same_side": True,
        "popularity": False,
        "unit_factors": True,
        "lasso": 1e-3,
    }
    values_in_older_runs = {"unit_factors": True}
    search_space = {
        "rank": [32, 96, 192],
        "power": [0.0, 0.25, 0.5],
        "lr": Range(0.001, 0.03, log=True),
        "l2": Range(0.005, 0.4, log=True),
        "lasso": Range(1e-5, 0.03, log=True),
    }

    meta_graphs: Annotated[tuple[MetaGraph, ...], Field(min_length=1)] | None = None
    """Each is a list of the relations that a path must share. By default they follow from the data."""
    relations: Annotated[int, Field(ge=0)] = 6
    """The default meta-graphs use this many of the most shared relations."""
    kept: Count = 500
    """How many of a user's largest counts are kept for each meta-graph."""
    power: Weight = 0.5
    """A path is divided by the degree of each of its items and values, to this power. 0 counts paths."""
    rank: Width = 96
    """The rank at which each matrix of counts is factorised."""
    unit_factors: bool = False
    """Scale each user's and item's factors to unit length, which hides how much evidence they rest on."""
    same_side: bool = False
    """Also multiply the user's factors with each other, and the item's with each other."""
    popularity: bool = True
    """Add a learned multiple of the item's log popularity to the score."""
    lasso: Weight = 1e-4
    """The weight of the group lasso on each meta-graph's weights."""
    lr: Rate = 0.005
    """The learning rate."""
    lr_decay: Decay = 0.85
    """The factor on the learning rate after each epoch."""

    def fitted_to(self, data: Dataset) -> Self:
        for relations in self.meta_graphs or ():
            check_meta_graph(data, relations)
        meta_graphs = self.meta_graphs or default_meta_graphs(data, self.relations)
        return super().fitted_to(data).with_defaults(meta_graphs=meta_graphs)

    def for_update(self, epochs: int | None) -> Self:
        # New data has factors in another basis, so an update trains from the start.
        return self.changed(epochs=epochs or self.epochs, max_steps=None)


_spec = partial(
    ModelSpec,
    fit=lazy("dglkg.models.baselines.trainer:fit"),
    scorer=lazy("dglkg.models.baselines.towers:TowerScorer"),
    prepare=lazy("dglkg.models.baselines.trainer:prepare"),
)
MF_SPEC = _spec(MFConfig)
CKE_SPEC = _spec(
    CKEConfig,
    row_kinds={"entities": "node", "items": "item", "relations": "relation", "projections": "relation"},
)
NFM_SPEC = _spec(NFMConfig, scorer=lazy("dglkg.models.baselines.nfm:NFMScorer"))
FMG_SPEC = _spec(FMGConfig, row_kinds=None)
