"""What validation chose for a hybrid, and the names under which a run stores it."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from dglkg.config import ModelConfig
from dglkg.data.dataset import Dataset
from dglkg.paths.count.route_counts import PathCounts
from dglkg.registry import Weights, model_spec

KEY = "design"
RANKER, FINAL_RANKER = "ranker", "final_ranker"
ROUTES = "path counts"  # A large run stores the arrays of its routes as it stores a model's weights.
# The served rankers are fitted on the validation split, so they would flatter themselves there. To measure on
# it, users are divided into folds, and each fold has twins of the rankers that were fitted without it.
FOLDS = 4


@dataclass(frozen=True)
class Design:
    """A hybrid's structure, which its run keeps in the manifest."""

    left_out: list[str]
    gains: dict[str, float]  # for each part that was tried: how far it lowered the cross-validated loss
    relations: list[str]  # those with a count of their own
    sources: dict[str, float]  # the weight of each source of candidates
    inputs: list[str]  # the ranker's inputs, in order
    fallback: str | None  # the kind of recent popularity for those of whom nothing is known, if any
    # The settings of each model that is kept, and the result of its training, which a refit needs.
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    results: dict[str, dict[str, Any]] = field(default_factory=dict)

    def weights(self) -> Weights:
        return {KEY: asdict(self)}

    @classmethod
    def from_weights(cls, weights: Weights) -> "Design":
        stored = weights[KEY]  # Format version 2 kept it in the checkpoint, as the bytes of its JSON.
        return cls(**stored if isinstance(stored, dict) else json.loads(stored.tobytes()))

    def counts(self, data: Dataset, arrays: Mapping[str, np.ndarray]) -> PathCounts:
        return PathCounts(data, self.left_out, self.relations, self.inputs, arrays)

    def config(self, model: str) -> ModelConfig:
        return model_spec(model).config.from_stored(self.models[model])


def folds_of(data: Dataset, users: np.ndarray) -> np.ndarray:
    """Each user's fold. It follows from their id, which an update does not change."""
    ids = data.ids.take(np.maximum(users, 0))  # No ranker has seen a visitor, so any fold will do.
    return np.array([zlib.crc32(user.encode()) % FOLDS for user in ids.to_pylist()], int)


def twin(ranker: str, fold: int) -> str:
    """The name of the ranker that stands in for this one on a fold."""
    return f"{ranker}-{fold}"


def nested(model: str, weights: Mapping[str, np.ndarray]) -> Weights:
    """A model's weights, under the names that they have among the hybrid's."""
    return {f"{model}.{name}": array for name, array in weights.items()}


def own_weights(weights: Weights) -> Weights:
    """The design and the rankers, without the models."""
    return {name: array for name, array in weights.items() if "." not in name}


def weights_of(model: str, weights: Weights) -> Weights:
    """The inverse of `nested`."""
    prefix = f"{model}."
    return {name.removeprefix(prefix): array for name, array in weights.items() if name.startswith(prefix)}
