"""The base classes of all settings. Each model keeps its own settings in its folder.

A setting's description is the string under it, which `--help` shows.
"""

import difflib
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from dglkg.errors import DglkgError
from dglkg.storage import PathLike

if TYPE_CHECKING:  # It imports pandas and DuckDB, which `--help` must not wait for.
    from dglkg.data.dataset import Dataset

MAX_HOPS = 6
MAX_PER_PAIR = 10_000
MAX_WALKS = 4_096

UPDATE_EPOCHS, UPDATE_LR_SCALE = 3, 0.5
PLACEMENT = frozenset({"device", "threads", "debug"})  # the settings that say where and how a job runs

Count = Annotated[int, Field(ge=1)]
Width = Annotated[int, Field(ge=1, le=8_192)]
Rate = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Decay = Annotated[float, Field(gt=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Range(NamedTuple):
    """The values that `tune` may try for a setting. They are whole numbers if both ends are."""

    low: float
    high: float
    log: bool = False  # draw evenly on a logarithmic scale


# For each setting that `tune` varies, a range or a list of choices.
SearchSpace = dict[str, Range | list[Any]]


class Settings(BaseModel):
    """Checked, immutable settings. A wrong name or value raises `DglkgError`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise DglkgError("; ".join(map(self._describe, error.errors()))) from None

    @classmethod
    def _describe(cls, problem: Any) -> str:
        if not problem["loc"]:
            return problem["msg"]
        name = str(problem["loc"][0])
        if problem["type"] != "extra_forbidden":
            return f"setting {name} = {problem['input']!r}: {problem['msg'].lower()}"
        close = difflib.get_close_matches(name, cls.model_fields, n=1)
        advice = f"did you mean {close[0]!r}?" if close else f"the settings are {', '.join(cls.model_fields)}"
        return f"unknown setting {name!r}; {advice}"


class PathSettings(Settings):
    """How paths between a user and an item are sampled."""

    max_hops: Annotated[int, Field(ge=2, le=MAX_HOPS)] = 5
    """The most hops in a path, from 2 to 6."""
    per_pair: Annotated[int, Field(ge=1, le=MAX_PER_PAIR)] = 16
    """The most paths for one pair."""
    walks: Annotated[int, Field(ge=1, le=MAX_WALKS)] = 128
    """Random walks from each user and each item."""
    max_degree: Count | None = None
    """Paths avoid entities with more edges than this."""
    patterns: tuple[str, ...] = ()
    """Keep only paths with these sequences of relations, such as interact>Genre>~Genre."""
    seed: Seed = 0
    """The seed of all random choices."""


class ValidationProtocol(NamedTuple):
    k: int = 20
    negatives: int | None = None  # None for full ranking
    users: int = 5_000


class ModelConfig(Settings):
    """The settings that every model has. Subclass it, with a field for each setting of your model."""

    # The model's name in the registry.
    model: ClassVar[str]
    # Settings with a flag of their own on the command line. `--set` reaches the others.
    flags: ClassVar[tuple[str, ...]] = ("seed", "device", "threads", "refit", "fold_in")
    # These say how long and where a run trains, not what it learns, so a resume may change them.
    resumable_settings: ClassVar[frozenset[str]] = PLACEMENT
    # For a setting that was added after a release: the value that describes runs stored without it.
    values_in_older_runs: ClassVar[dict[str, Any]] = {}
    # What `tune` searches unless it is given another space.
    search_space: ClassVar[SearchSpace] = {}
    # False for a model that makes no random choice, which `compare` then trains only once.
    uses_seed: ClassVar[bool] = True

    seed: Seed = 0
    """The seed of all random choices."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train: auto, cpu or cuda."""
    threads: Count | None = None
    """Threads for each process. By default the ranks share the host's cores."""
    refit: bool = False
    """Choose on validation, then train again with the validation interactions added."""
    fold_in: bool = False
    """Measure on the test split, then refit with every split added. This is the run to serve."""
    debug: bool = False
    """Check every step, and log and time each rank."""

    @classmethod
    def from_stored(cls, settings: dict[str, Any]) -> Self:
        """The settings in a run's manifest, whichever release wrote it."""
        return cls(**cls.values_in_older_runs | settings)

    def fitted_to(self, data: "Dataset") -> Self:
        """These settings, with those that depend on the data filled in. The run stores the result."""
        return self

    def fitted_to_ranks(self, data: "Dataset", ranks: int) -> Self:
        """`fitted_to`, for a job of so many ranks."""
        return self.fitted_to(data)

    def for_refit(self, result: dict[str, Any]) -> Self:
        """The settings for training on train and valid together, given the result of training on train."""
        return self

    def for_update(self, epochs: int | None) -> Self:
        """The settings for continuing from a run that has these, after its data has changed."""
        return self

    @property
    def refit_splits(self) -> tuple[str, ...]:
        """The held-out splits that a refit learns from."""
        return ("valid", "test") if self.fold_in else ("valid",)

    @property
    def validation_protocol(self) -> ValidationProtocol:
        """How training computes the `valid` metrics of its result."""
        return ValidationProtocol()

    @property
    def given(self) -> dict[str, Any]:
        """The settings that the user gave."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def changed(self, **values: Any) -> Self:
        """A checked copy with these values. What was left to follow from the data still does."""
        copy = type(self)(**dict(self) | values)
        copy.model_fields_set.intersection_update(self.model_fields_set | set(values))
        return copy

    def with_defaults(self, **values: Any) -> Self:
        """A copy in which those of these settings that are None take the given values."""
        unset = {name: value for name, value in values.items() if getattr(self, name) is None}
        return self.model_copy(update=unset)


class TrainConfig(ModelConfig):
    """The settings of a model that trains in epochs.

    A recipe is a named set of defaults. The defaults on the fields are the `tuned` recipe.
    """

    # The settings in which the `paper` recipe differs.
    paper: ClassVar[dict[str, Any]] = {}
    # The settings that an update changes besides, such as those of a start that it has no use for.
    update_settings: ClassVar[dict[str, Any]] = {}
    flags = ("recipe", "epochs", "max_steps", *ModelConfig.flags, "debug")
    resumable_settings = ModelConfig.resumable_settings | {
        "epochs",
        "max_steps",
        "patience",
        "precision",
        "checkpoint_seconds",
    }

    recipe: Literal["tuned", "paper"] = "tuned"
    """The set of defaults: tuned, or paper for the model as it was published."""
    epochs: Count = 100
    """The most epochs. Training stops sooner when validation stops improving."""
    max_steps: Count | None = None
    """Stop after this many interaction steps."""
    patience: Count = 8
    """Stop after this many epochs without a better validation score."""
    valid_size: Count = 5_000
    """How many users are validated after each epoch."""
    lr_decay: Decay = 0.98
    """The factor on every learning rate after each epoch."""
    lr_scale: Rate = 1.0
    """A factor on every learning rate. An update lowers it, to keep what the run has learned."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The number format of the large products. Weights are always float32."""
    checkpoint_seconds: Weight | None = None
    """The least time between checkpoints. By default 0 on a CPU, and 60 on a GPU."""

    def __init__(self, **given: Any) -> None:
        super().__init__(**self.recipe_defaults(given) | given)
        # A resume keeps the stored value of whatever the user did not give, so the recipe's must not count.
        self.model_fields_set.intersection_update(given)

    @classmethod
    def recipe_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """The defaults that the recipe among the given settings changes."""
        return cls.paper if given.get("recipe") == "paper" else {}

    def is_chosen(self, name: str) -> bool:
        """Whether the user or the recipe gave this setting, which `fitted_to` must then leave alone."""
        return name in self.given or name in self.recipe_defaults(self.given)

    def decay(self, epoch: float) -> float:
        """The factor on every learning rate. It ignores `epochs`, so that a run can be extended."""
        return self.lr_scale * self.lr_decay ** (epoch - 1)

    def for_refit(self, result: dict[str, Any]) -> Self:
        return self.model_copy(update={"epochs": result["best_epoch"]})

    def for_update(self, epochs: int | None) -> Self:
        brief = {"epochs": UPDATE_EPOCHS if epochs is None else epochs, "lr_scale": UPDATE_LR_SCALE}
        return self.changed(**brief, **self.update_settings, max_steps=None)

    @property
    def validation_protocol(self) -> ValidationProtocol:
        return ValidationProtocol(users=self.valid_size)


Config = TypeVar("Config", bound=ModelConfig)


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise DglkgError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise DglkgError(f"{path} is not valid TOML: {error}") from None


def read_config(settings_class: type[Config], file: Path | None, flags: dict[str, Any]) -> Config:
    """Settings from the recipe, overridden by the TOML file and then by the flags that were given."""
    settings = read_toml(file) if file else {}
    try:
        return settings_class(**settings | flags)
    except DglkgError as error:
        raise DglkgError(f"with {file}: {error}" if file else str(error)) from None
