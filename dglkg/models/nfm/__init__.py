"""NFM, the neural factorisation machine (He and Chua, SIGIR 2017).

The features x mark the user, the item, and the nodes that the item's triples tie it to. With
z = ½[(Σ x v)² − Σ x² v²], the score is w · x + h · dropout(ReLU(W z + b)).
The default recipe keeps only those terms of z that involve the user, and adds the item's log popularity.
"""

from typing import Literal

from dglkg.config import Count, Range, Rate, Share, Weight, Width
from dglkg.registry import ModelSpec, lazy
from dglkg.training.towers.settings import TowerConfig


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


SPEC = ModelSpec(
    NFMConfig,
    fit=lazy("dglkg.models.nfm.network:fit"),
    scorer=lazy("dglkg.models.nfm.scorer:NFMScorer"),
    prepare=lazy("dglkg.models.nfm.network:prepare"),
)
