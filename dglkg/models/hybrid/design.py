"""What validation chose for a hybrid, and how that is stored beside the weights."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from dglkg.config import ModelConfig
from dglkg.registry import Weights, model_spec

KEY = "design"
RANKER, FINAL_RANKER = "ranker", "final_ranker"


@dataclass(frozen=True)
class Design:
    """A hybrid's structure. A checkpoint holds only arrays, so this is stored as the bytes of its JSON."""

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
        return {KEY: np.frombuffer(bytearray(json.dumps(asdict(self)).encode()), np.uint8)}

    @classmethod
    def from_weights(cls, weights: Weights) -> "Design":
        return cls(**json.loads(weights[KEY].tobytes()))

    def config(self, model: str) -> ModelConfig:
        return model_spec(model).config.from_stored(self.models[model])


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
