"""The walk: an item's score is the weighted number of three-hop paths that lead to it."""

from functools import cached_property
from typing import Literal, Self

import numpy as np

from dglkg.config import ModelConfig, Range, Weight
from dglkg.data.dataset import Dataset
from dglkg.evaluation.evaluating import validation_metrics
from dglkg.explain.select.count_paths import CountExplainer
from dglkg.paths.count.walk import Walk
from dglkg.registry import ModelSpec, Weights, closed_form
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer

POWERS = (0.5, 1.0)
CHOOSING_USERS = 1_000


class WalkConfig(ModelConfig):
    """The walk: counts of three-hop paths, with nothing to learn."""

    model = "walk"
    uses_seed = False
    search_space = {"through": ["users", "facts"], "power": Range(0.0, 1.5)}

    through: Literal["users", "facts"] = "users"
    """What two items on a path share: users, or facts."""
    power: Weight | None = None
    """How much the degrees on a path count against it. By default validation chooses 0.5 or 1."""

    def fitted_to(self, data: Dataset) -> Self:
        choices = [self.with_defaults(power=power) for power in POWERS]
        if self.power is not None or not len(data.valid):
            return choices[0]
        return max(
            choices,
            key=lambda each: validation_metrics(WalkScorer(each, data, {}), CHOOSING_USERS)["ndcg@20"],
        )


class WalkScorer(Scorer):
    def __init__(self, config: WalkConfig, data: Dataset, weights: Weights) -> None:
        super().__init__(config, data, weights)
        self.walk = Walk(data, config.through == "facts", config.power or 0.0)

    def scores(self, queries: Queries) -> np.ndarray:
        return self.walk.rows(queries.history)

    @cached_property
    def explainer(self) -> CountExplainer:
        return CountExplainer.of(self.data, [self.config.through])


SPEC = ModelSpec(WalkConfig, closed_form(lambda config, data: {}), WalkScorer)
