"""KGAT's settings."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field

from dglkg.config import Count, Decay, Range, Rate, Share, TrainConfig, Weight, Width
from dglkg.data.dataset import Dataset
from dglkg.models.kgat.aggregators import BUILT_IN, check_aggregator

LARGE_GRAPH = 50_000  # From this many nodes, bfloat16 is worth its cost, and checkpoints are less frequent.


class KGATConfig(TrainConfig):
    """KGAT: attention over the graph, for ranking a whole catalogue."""

    model = "kgat"
    flags = (*TrainConfig.flags, "kernel", "dropout", "edge_dropout", "warm_start")
    resumable_settings = TrainConfig.resumable_settings | {"kernel"}
    values_in_older_runs = {"fact_weight": 0.0, "popularity": False}
    update_settings = {"warm_start": False}
    search_space = {
        "lr": Range(0.005, 0.08, log=True),
        "temperature": Range(0.08, 0.35, log=True),
        "fact_weight": Range(0.2, 3.0, log=True),
        "cold_share": Range(0.0, 0.7),
        "edge_dropout": Range(0.0, 0.8),
    }
    paper = {
        "epochs": 1_000,
        "patience": 50,
        "lr_decay": 1.0,
        "dim": 64,
        "layers": (64, 32, 16),
        "fact_weight": 0.0,
        "popularity": False,
        "start": "xavier",
        "cosine": False,
        "layer_weight": 1.0,
        "loss": "bpr",
        "batch_size": 1_024,
        "lr": 1e-4,
        "layer_lr": 1e-4,
        "l2": 1e-5,
        "graph_batch_size": 2_048,
        "graph_batches": 0,
        "graph_lr": 1e-4,
        "edge_dropout": 0.0,
        "cold_share": 0.0,
    }

    dim: Width = 128
    """The size of a node's embedding."""
    relation_dim: Width = 64
    """The size of a relation's embedding."""
    layers: tuple[Width, ...] = (32,)
    """The output size of each propagation layer."""
    aggregator: Annotated[str, AfterValidator(check_aggregator)] = "bi-interaction"
    """How a layer joins a node with its neighbours: bi-interaction, gcn, graphsage, or your own."""
    attention: bool = True
    """Weigh neighbours by attention, not equally."""
    fact_weight: Weight = 1.0
    """How much a user's or item's facts add to its layer 0. With 0 they reach it only through the layers."""
    popularity: bool = True
    """Add a learned multiple of the item's log popularity to the score."""
    new_item_popularity: Weight | None = None
    """How far to trust the popularity that a new item's facts predict. By default, more on dense data."""
    graph_loss: bool = True
    """Train TransR on the triples."""
    cosine: bool = True
    """Scale layer 0, and the whole vector, to unit length."""
    layer_weight: Rate = 0.2
    """The length of each later layer's output."""
    kernel: Literal["auto", "dgl", "torch"] = "auto"
    """What sums over edges: auto, dgl or torch."""

    start: Literal["svd", "xavier"] = "svd"
    """The starting embeddings: svd or xavier."""
    warm_start: bool = False
    """Begin by training the embeddings alone, as matrix factorisation."""
    warm_epochs: Count = 20
    """The epochs of that warm start."""

    loss: Literal["softmax", "bpr"] = "softmax"
    """The interaction loss: softmax or bpr."""
    negatives: Count = 256
    """About how many items each user's softmax runs over. By default it rises with the data's density."""
    negative_pool: Count = 32_768
    """How many items are drawn as negatives in a step, for all users together."""
    temperature: Rate | None = None
    """The softmax's temperature. By default it follows from the data's density and size."""
    batches: Count = 8
    """Interaction steps in an epoch."""
    batch_size: Count | None = None
    """Interactions in a step. If given, it replaces `batches`."""
    lr: Rate | None = None
    """The embeddings' learning rate. By default it follows from the data's density."""
    layer_lr: Rate = 1e-3
    """The layers' learning rate."""
    l2: Weight = 0.0
    """L2 on a batch's vectors in the interaction loss."""

    graph_batch_size: Count = 8_192
    """Triples in a graph step."""
    graph_batches: Annotated[int, Field(ge=0)] = 3
    """Graph steps in an epoch. 0 takes every triple."""
    graph_lr: Rate = 1e-3
    """The learning rate of the graph steps."""
    graph_l2: Weight = 1e-5
    """L2 on a batch's vectors in the graph loss."""

    dropout: Share = 0.1
    """The dropout rate on the layers' outputs."""
    edge_dropout: Share = 0.5
    """The share of edges that each step leaves out."""
    cold_share: Share | None = None
    """The share of users and items whose history each step hides, so that their facts learn to stand in."""

    patience: Count = 3
    """Stop after this many epochs without a better validation score. By default it rises with the density."""
    lr_decay: Decay = 0.95
    """The factor on every learning rate after each epoch."""

    @property
    def score_per_logit(self) -> float:
        """A score divided by this is a logit."""
        return (self.temperature or 1.0) if self.loss == "softmax" else 1.0

    @classmethod
    def recipe_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        # Whoever asks for a number of batches does not want the recipe's batch size.
        return super().recipe_defaults(given) | ({"batch_size": None} if "batches" in given else {})

    @classmethod
    def from_stored(cls, settings: dict[str, Any]) -> Self:
        # A user's own aggregator need be registered only in a process that builds the network.
        config = super().from_stored(settings | {"aggregator": BUILT_IN[0]})
        return config.model_copy(update={"aggregator": settings["aggregator"]})

    def fitted_to(self, data: Dataset) -> Self:
        """Dense data takes a softer softmax over more negatives, in smaller steps, and for longer."""
        density = len(data.train) / data.n_users / len(np.unique(data.train[:, 1]))

        def by_density(sparse: float, dense: float) -> float:
            return float(np.interp(math.log10(density), [-3, -1.5], [sparse, dense]))

        # With many interactions, sparse data can support a sharper softmax without overfitting.
        large = float(np.interp(math.log10(len(data.train)), [5.3, 5.7], [0, 1]))
        fitted = self.with_defaults(
            temperature=round(by_density(0.15 - 0.04 * large, 0.27), 3),
            lr=round(by_density(0.03, 0.02), 4),
            new_item_popularity=round(by_density(0.0, 1.0), 2),
            cold_share=0.3 if self.fact_weight else 0.0,
            # A large graph's checkpoint takes a quarter as long as its epoch.
            checkpoint_seconds=60.0 if data.n_nodes >= LARGE_GRAPH else None,
        )
        counts = {"negatives": round(2 ** by_density(8 + large, 10)), "patience": round(by_density(3, 8))}
        return fitted.model_copy(
            update={name: count for name, count in counts.items() if not self.is_chosen(name)}
        )
