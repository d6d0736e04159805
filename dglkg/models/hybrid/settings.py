"""The hybrid's settings."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from dglkg.config import Count, ModelConfig

OptionalPart = Literal["kprn", "counts", "relations", "user facts", "time", "repeats"]


class HybridConfig(ModelConfig):
    """KGAT and path counts propose candidates, and a ranker fitted on held-out events orders them."""

    model = "hybrid"
    flags = ("kgat", "kprn", "epochs", "max_steps", *ModelConfig.flags)
    search_space = {"candidates": [100, 200, 400], "hidden": [0, 16, 32, 64]}

    kgat: Path | None = None
    """A KGAT run on the same data, to use in place of training one."""
    kprn: Path | None = None
    """A KPRN run on the same data, to score the finalists."""
    models: tuple[str, ...] = ()
    """Further models to train, such as kprn or ease, whose scores become inputs of the ranker."""
    runs: tuple[Path, ...] = ()
    """Runs of further models on the same data, whose scores become inputs of the ranker."""
    leave_out: tuple[OptionalPart, ...] = ()
    """Parts not to try: kprn, counts, relations, user facts, time or repeats."""
    epochs: Count | None = None
    """The most epochs for each model that the hybrid trains."""
    max_steps: Count | None = None
    """The most interaction steps for each model that the hybrid trains."""
    part_settings: dict[str, dict[str, Any]] = {}
    """Settings for the models that the hybrid trains, by the model's name."""
    candidates: Annotated[int, Field(ge=1, le=10_000)] = 200
    """How many candidates the ranker orders for each query."""
    finalists: Annotated[int, Field(ge=1, le=10_000)] = 50
    """How many of the best candidates a model that is slow for each pair, such as KPRN, also scores."""
    lists: Count = 20_000
    """The most lists of candidates that the ranker learns from. A user gives one at each cut."""
    cuts: Count = 6
    """The most cuts in time that it learns at, with validation's. Earlier ones train the models again."""
    hidden: Annotated[int, Field(ge=0, le=1_024)] = 32
    """The width of the ranker's hidden layer. At 0 the ranker is linear."""
    ranker_steps: Count = 2_000
    """The most steps in which the ranker is fitted."""

    def for_update(self, epochs: int | None) -> Self:
        """An update continues from the models inside the run, so the runs that were given are not needed."""
        return self.changed(kgat=None, kprn=None, runs=(), part_settings={}, epochs=epochs, max_steps=None)
