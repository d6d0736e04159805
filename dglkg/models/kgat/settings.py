"""KGAT's settings, and the names of its aggregators, to which users can add their own."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field

from dglkg.config import Count, Decay, Range, Rate, Share, TrainConfig, Weight, Width
from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from dglkg.registry import load_plugins
from dglkg.scoring.pieces import has_order

if TYPE_CHECKING:
    from torch import nn

LARGE_GRAPH = 50_000  # From this many nodes, bfloat16 is worth its cost, and checkpoints are less frequent.
LARGE_BATCH = 4_096  # the default from about 400,000 likes
# An epoch takes about this many likes at most, so that a huge graph is validated and saved every few minutes.
EPOCH_LIKES = 2**25
LEAST_STEPS = 32  # in an epoch, however many ranks there are
MOST_SVD_TRIPLES = 2**24  # An SVD holds the graph in memory, so a larger one starts at random.
BUILT_IN = ("bi-interaction", "gcn", "graphsage")
registered: dict[str, Callable[[int, int], "nn.Module"]] = {}


def register_aggregator(name: str, layer: Callable[[int, int], "nn.Module"]) -> None:
    """Add an aggregator, which `KGATConfig(aggregator=name)` then selects.

    A run stores only the name, so register it again before loading the run, or do so in a plugin.

    Args:
        name: Its name in the settings.
        layer: A subclass of `torch.nn.Module`, made as `layer(inputs, outputs)`. Its `forward(own, around)`
            takes the nodes' vectors and the weighted sums of their neighbours' vectors, both
            [nodes, inputs], and returns [nodes, outputs]. It must treat each row separately.
    """
    if name in BUILT_IN:
        raise DglkgError(f"KGAT has an aggregator named {name!r} already; choose another name")
    registered[name] = layer


def check_aggregator(name: str) -> str:
    if name not in BUILT_IN:
        load_plugins()
        if name not in registered:
            known = ", ".join([*BUILT_IN, *registered])
            raise DglkgError(f"there is no aggregator {name!r}; choose among {known}, or register it first")
    return name


# The recipe that gives each user a row, and propagates over every edge in each step.
WHOLE_GRAPH = {
    "history": 0,
    "fanout": 0,
    "layers": (32,),
    "graph_loss": True,
    "negative_pool": 32_768,
    "edge_dropout": 0.5,
    "epochs": 100,
    "lr_decay": 0.95,
}


class KGATConfig(TrainConfig):
    """KGAT: attention over the graph, for ranking a whole catalogue."""

    model = "kgat"
    flags = (*TrainConfig.flags, "kernel", "dropout", "edge_dropout", "warm_start")
    resumable_settings = TrainConfig.resumable_settings | {"kernel"}
    values_in_older_runs = {"fact_weight": 0.0, "popularity": False, "history": 0, "fanout": 0}
    update_settings = {"warm_start": False}
    search_space = {
        "lr": Range(0.01, 0.4, log=True),
        "temperature": Range(0.06, 0.35, log=True),
        "fact_weight": Range(0.2, 3.0, log=True),
        "cold_share": Range(0.0, 0.7),
        "dropout": Range(0.0, 0.5),
    }
    paper = WHOLE_GRAPH | {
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

    recipe: Literal["tuned", "whole-graph", "paper"] = "tuned"  # type: ignore[assignment]
    """The set of defaults: tuned, whole-graph, or paper for the model as it was published."""
    history: Annotated[int, Field(ge=0, le=4_096)] = 50
    """How many likes a user is computed from in training. With 0, each user has a row instead."""
    ordered: bool | None = None
    """Predict each like from those before it. By default, if the data is split in time."""
    fanout: Annotated[int, Field(ge=0)] = 16
    """The most facts or neighbours that a step draws for a node. 0 is no limit."""
    dim: Width = 128
    """The size of a node's embedding."""
    relation_dim: Width = 64
    """The size of a relation's embedding."""
    layers: tuple[Width, ...] = ()
    """The output size of each later layer."""
    aggregator: Annotated[str, AfterValidator(check_aggregator)] = "bi-interaction"
    """How a layer joins a node with its neighbours: bi-interaction, gcn, graphsage, or your own."""
    attention: bool = True
    """Weigh likes, facts and neighbours by attention, not equally."""
    fact_weight: Weight = 1.0
    """How much a user's or item's facts add to its layer 0. With 0 they reach it only through the layers."""
    popularity: bool = True
    """Add a learned multiple of the item's log popularity to the score."""
    new_item_popularity: Weight | None = None
    """How far to trust the popularity that a new item's facts predict. By default, more on dense data."""
    graph_loss: bool = False
    """Train TransR on the triples."""
    cosine: bool = True
    """Scale layer 0, and the whole vector, to unit length."""
    layer_weight: Rate = 0.2
    """The length of each later layer's output."""
    kernel: Literal["auto", "dgl", "torch"] = "auto"
    """What sums over edges: auto, dgl or torch."""

    start: Literal["svd", "xavier"] | None = None
    """The starting embeddings: svd, or xavier, which is the default for a very large graph."""
    warm_start: bool = False
    """Begin by training the embeddings alone, as matrix factorisation."""
    warm_epochs: Count = 20
    """The epochs of that warm start."""

    loss: Literal["softmax", "bpr"] = "softmax"
    """The interaction loss: softmax or bpr."""
    negatives: Count = 256
    """About how many items each user's softmax runs over. By default it rises with the data's density."""
    negative_pool: Count = 512
    """How many items a step draws at random as negatives, for all users together."""
    temperature: Rate | None = None
    """The softmax's temperature. By default it follows from the data's density and size."""
    user_balance: Weight | None = None
    """A like is divided by its user's number of likes to this power. By default, more on dense data."""
    batches: Count | None = None
    """Interaction steps in an epoch, where there is no `batch_size`."""
    batch_size: Count | None = None
    """Interactions in a step. It counts those of all ranks. By default it follows from their number."""
    lr: Rate | None = None
    """The embeddings' learning rate. By default it follows from the data's density."""
    layer_lr: Rate | None = None
    """The learning rate of all weights but the embeddings."""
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

    dropout: Share | None = None
    """The dropout rate on the items of a history, and on the later layers' outputs."""
    edge_dropout: Share = 0.0
    """The share of edges that each step leaves out."""
    cold_share: Share | None = None
    """The share of users and items whose history each step hides, so that their facts learn to stand in."""

    epochs: Count = 30
    """The most epochs. Training stops sooner when validation stops improving."""
    patience: Count = 3
    """Stop after this many epochs without a better validation score. By default it rises with the density."""
    lr_decay: Decay = 0.85
    """The factor on every learning rate after each epoch."""

    @property
    def width(self) -> int:
        """Of a node's vector, which has all its layers side by side."""
        return self.dim + sum(self.layers)

    @property
    def is_whole_graph(self) -> bool:
        """Whether every step has the same blocks, which hold the whole graph."""
        return not (self.history or self.fanout)

    @property
    def follows_order(self) -> bool:
        return bool(self.history and self.ordered and self.attention)

    @property
    def has_transr(self) -> bool:
        return self.graph_loss or not self.history

    @property
    def reads_edges(self) -> bool:
        """Whether anything reads more of the graph than the facts of layer 0."""
        return self.has_transr or bool(self.layers)

    @property
    def score_per_logit(self) -> float:
        """A score divided by this is a logit."""
        return (self.temperature or 1.0) if self.loss == "softmax" else 1.0

    def epochs_a_pass(self, n_likes: int) -> int:
        """Among how many epochs the users are shared."""
        return 1 if self.is_whole_graph else math.ceil(n_likes / EPOCH_LIKES)

    @classmethod
    def recipe_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        # Whoever asks for a number of batches does not want the recipe's batch size.
        defaults = WHOLE_GRAPH if given.get("recipe") == "whole-graph" else super().recipe_defaults(given)
        return defaults | ({"batch_size": None} if "batches" in given else {})

    @classmethod
    def from_stored(cls, settings: dict[str, Any]) -> Self:
        # A user's own aggregator need be registered only in a process that builds the network.
        config = super().from_stored(settings | {"aggregator": BUILT_IN[0]})
        return config.model_copy(update={"aggregator": settings["aggregator"]})

    def for_update(self, epochs: int | None) -> Self:
        """Adagrad has slowed the rows already. A small run trains for few epochs, and so must its update."""
        if not self.history:
            return super().for_update(epochs)
        usual = 2 if (self.batch_size or 0) >= LARGE_BATCH else 1
        return super().for_update(usual if epochs is None else epochs).changed(lr_scale=0.7)

    def fitted_to(self, data: Dataset) -> Self:
        """The defaults were chosen on validation. Each runs from a value for sparse data to one for dense."""
        is_liked = np.zeros(data.n_nodes, bool)
        is_liked[data.train[:, 1]] = True
        density = len(data.train) / data.n_users / is_liked.sum()
        new_items = 1 - is_liked.sum() / data.n_items

        def by_density(sparse: float, dense: float, digits: int | None = None) -> float:
            return round(float(np.interp(math.log10(density), [-3, -1.5], [sparse, dense])), digits)

        # With many interactions, sparse data can support a sharper softmax, and needs less holding back.
        large = float(np.interp(math.log10(len(data.train)), [5.3, 5.7], [0, 1]))
        fitted: dict[str, Any] = {
            "ordered": False,
            "user_balance": 0.0,
            "dropout": 0.1,
            "layer_lr": 1e-3,
            "temperature": by_density(0.15 - 0.04 * large, 0.27, 3),
            "lr": by_density(0.03, 0.02, 4),
            "negatives": round(2 ** by_density(8 + large, 10, 9)),
            "patience": by_density(3, 8),
            "new_item_popularity": by_density(0.0, 1.0, 2),
            "cold_share": 0.3 if self.fact_weight else 0.0,
            "start": "svd" if len(data.train) + len(data.triples) <= MOST_SVD_TRIPLES else "xavier",
            # A large graph's checkpoint takes a quarter as long as its epoch.
            "checkpoint_seconds": 60.0 if data.n_nodes >= LARGE_GRAPH else None,
        }
        steps = by_density(128, 80)  # in an epoch
        if self.history:
            cold_share = max(by_density(0.2, 0.05, 2), round(min(2 * float(new_items), 0.4), 2))
            fitted |= {
                "history": by_density(50, 100),
                "negatives": 512,
                "user_balance": by_density(0, 0.5, 2),
                "cold_share": cold_share if self.fact_weight else 0.0,
            }
            if has_order(data, self.ordered):
                steps = by_density(128, 256)
                fitted |= {
                    "ordered": True,
                    "temperature": by_density(0.09, 0.08, 3),
                    "dropout": by_density(0.3, 0.15, 2),
                    "lr": 0.1,
                    "layer_lr": 2e-3,
                    "lr_decay": 0.8,
                    "epochs": round(30 - 20 * large),
                    "patience": 3,
                }
            else:
                fitted |= {
                    "temperature": by_density(0.14 - 0.035 * large, 0.25, 3),
                    "dropout": round(0.3 - 0.2 * large, 2),
                    "lr": by_density(0.1, 0.2, 3),
                    "layer_lr": by_density(3e-4 + 7e-4 * large, 1e-3, 5),
                    "lr_decay": by_density(0.85, 0.9, 2),
                    "fanout": by_density(16, 64),
                }
            if data.item_vectors is not None:  # The map from those vectors has much to learn.
                fitted["layer_lr"] = 2e-3
        if self.is_whole_graph:
            fitted["batches"] = 8
        elif not self.batches:
            fitted["batch_size"] = 2 ** min(max(round(math.log2(len(data.train) / steps)), 6), 14)
        passes = self.epochs_a_pass(len(data.train))
        fitted |= {name: passes * fitted.get(name, getattr(self, name)) for name in ("epochs", "patience")}
        unset = (name for name in fitted if getattr(self, name) is None or not self.is_chosen(name))
        return self.model_copy(update={name: fitted[name] for name in unset})

    def fitted_to_ranks(self, data: Dataset, ranks: int) -> Self:
        """By default each rank takes as many likes a step as one would alone, if that leaves enough steps."""
        fitted = self.fitted_to(data)
        if self.batch_size or not fitted.batch_size:
            return fitted
        factor = min(ranks, max(1, len(data.train) // (LEAST_STEPS * fitted.batch_size)))
        return fitted.model_copy(update={"batch_size": factor * fitted.batch_size})
