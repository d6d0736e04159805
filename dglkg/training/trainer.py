"""What the epoch loop asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor, nn


class Phase(NamedTuple):
    """A series of steps of one kind. Each value drawn from `losses` takes a step, and is its loss."""

    name: str
    steps: int
    losses: Iterator[Tensor]  # summed over all ranks
    rate_setting: str = "lr"  # the setting to lower if this phase diverges


class Trainer(ABC):
    goal: str  # the validation metric that chooses the best epoch
    owned: Tensor  # the node numbers of this rank's rows of the table
    model: nn.Module

    @abstractmethod
    def optimiser_state(self) -> dict[str, Tensor]:
        """The tensors, besides the weights, that a resume must restore."""

    def warm_up(self) -> list[Phase]:
        """What a new run does before its first epoch."""
        return []

    def refresh(self) -> None:  # noqa: B027 (Most models derive nothing.)
        """Recompute whatever is derived from the weights."""

    @abstractmethod
    def epoch(self, epoch: int) -> list[Phase]:
        """Plan an epoch: the interaction phase, then any others."""

    @abstractmethod
    def validate(self) -> dict[str, float]:
        """The same metrics on every rank, or none if there is no validation split."""
