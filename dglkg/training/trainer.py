"""What the epoch loop asks of a model."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from torch import Tensor, nn


class Phase(NamedTuple):
    """A run of steps. Drawing from `losses` takes one step, and gives its loss over all ranks."""

    name: str
    steps: int
    losses: Iterator[Tensor]


class Trainer(Protocol):
    goal: str  # the validation metric that chooses the best epoch
    owned: Tensor  # the numbers of this rank's table rows

    @property
    def model(self) -> nn.Module: ...

    def optimiser_state(self) -> dict[str, Tensor]: ...

    def warm_up(self) -> list[Phase]:
        """What a new run does before its first epoch."""

    def refresh(self) -> None:
        """Recompute whatever follows from the weights."""

    def epoch(self, epoch: int) -> list[Phase]:
        """Plan the interaction phase, then any others."""

    def validate(self) -> dict[str, float]:
        """The same metrics on every rank; none where there is no validation split."""
