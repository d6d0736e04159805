"""FMG, a factorisation machine with a group lasso on meta-graphs (Zhao and others, KDD 2017).

Each meta-graph gives a matrix of path counts between users and items, which is factorised. A
factorisation machine then learns from the user's and the item's factors of all meta-graphs.
"""

from typing import Annotated, Self

from pydantic import Field

from dglkg.config import Count, Range, Rate, Weight, Width
from dglkg.data.dataset import Dataset
from dglkg.models.fmg.meta_graphs import check_meta_graph, default_meta_graphs
from dglkg.registry import ModelSpec, lazy
from dglkg.training.towers.settings import TowerConfig, sparsity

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


SPEC = ModelSpec(
    FMGConfig,
    fit=lazy("dglkg.models.fmg.network:fit"),
    scorer=lazy("dglkg.models.fmg.network:FMGScorer"),
    prepare=lazy("dglkg.models.fmg.network:prepare"),
    row_kinds=None,
)
