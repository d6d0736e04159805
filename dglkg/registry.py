"""The models that dglkg knows, by name.

Shared code reaches a model only through its spec. Other packages add their models with `register_model`.
"""

import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, Literal

from dglkg.config import Config, ModelConfig
from dglkg.errors import DglkgError
from dglkg.progress import log

if TYPE_CHECKING:
    from dglkg.data.dataset import Dataset
    from dglkg.scoring.scorer import Scorer

ENTRY_POINT_GROUP = "dglkg.models"
# Where each of our own models keeps its spec, under `dglkg.models`.
BUILT_IN = {
    "hybrid": "hybrid:SPEC",
    "kgat": "kgat:SPEC",
    "kprn": "kprn:SPEC",
    "popularity": "baselines.popularity:SPEC",
    "walk": "baselines.walk:SPEC",
    "itemknn": "baselines.itemknn:SPEC",
    "ease": "baselines.ease:SPEC",
    "mf": "baselines.settings:MF_SPEC",
    "cke": "baselines.settings:CKE_SPEC",
    "nfm": "baselines.settings:NFM_SPEC",
    "fmg": "baselines.settings:FMG_SPEC",
}

# Arrays by name. A value may also be a dictionary, which the run keeps in its manifest.
Weights = dict[str, Any]
# A "relation" is a directed one. A table of "last nodes" may leave out the users.
RowKind = Literal["node", "last nodes", "item", "relation", "type", "event"]
NODE_TABLE_ONLY: dict[str, RowKind] = {"entities": "node"}


@dataclass(frozen=True)
class ModelSpec:
    """All that shared code knows of a model. Importing a spec must not import torch; see `lazy`."""

    # The settings. Their `model` is the model's name, and their docstring's first line describes it.
    config: type[ModelConfig]
    # Trains a `Job`, on every rank. It ends by calling `run_epochs` or `job.finish`; see also `closed_form`.
    fit: Callable[[Any], None]
    # Makes the scorer from the stored settings, the data and the stored weights.
    scorer: Callable[[Any, "Dataset", Weights], "Scorer"]
    # Work on the whole graph, done once before `fit`. It takes a `Staging`, and returns the job's `plan`.
    # With several ranks it runs in a child process, so that no rank has to hold the whole graph.
    prepare: Callable[[Any], dict[str, Any]] | None = None
    # The weights whose size depends on the data, and what they have a row for. `update` carries those rows
    # over by id, and the other weights whole. With None, an update trains from the start.
    row_kinds: Mapping[str, RowKind] | None = field(default_factory=NODE_TABLE_ONLY.copy)


def lazy(target: str) -> Callable[..., Any]:
    """The function or class "module:name", imported at its first call, which keeps `--help` fast."""
    return lambda *arguments: pkgutil.resolve_name(target)(*arguments)


def closed_form(solve: Callable[[Any, "Dataset"], Mapping[str, Any]]) -> Callable[[Any], None]:
    """The `fit` of a model whose weights come from one call of `solve(config, data)`."""
    return lambda job: job.finish(lambda: solve(job.config, job.data))


_registered: dict[str, ModelSpec] = {}


def register_model(
    name: str,
    config: type[Config],
    fit: Callable[[Config, "Dataset"], Mapping[str, Any]],
    scorer: Callable[[Config, "Dataset", Weights], "Scorer"],
) -> None:
    """Add a model, which can then be trained, evaluated and served like those that come with dglkg.

    Args:
        name: The model's name in `dglkg train NAME` and in its runs: lower-case letters, digits, - and _.
        config: Its settings: a subclass of `ModelConfig` that no other model uses.
        fit: Takes the settings and the data, and returns the weights as arrays or tensors by name.
        scorer: A subclass of `Scorer`. It is made from the settings, the data and those weights.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise DglkgError(f"a model cannot be named {name!r}; use lower-case letters, digits, - and _")
    if name in BUILT_IN:
        raise DglkgError(f"dglkg has a model named {name!r} already; choose another name")
    is_own_class = isinstance(config, type) and issubclass(config, ModelConfig) and config is not ModelConfig
    if not is_own_class or vars(config).get("model", name) != name:
        raise DglkgError(f"the settings of {name!r} must be a subclass of dglkg.ModelConfig of their own")
    config.model = name
    _registered[name] = ModelSpec(config, closed_form(fit), scorer)


@cache
def load_plugins() -> None:
    """Import the modules that installed packages list under our entry-point group, so that they register."""
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry.load()
        except Exception as error:  # One broken package must not stop the other models from working.
            log.warning(f"the plugin {entry.value} could not be loaded: {error!r}")


def model_names() -> list[str]:
    load_plugins()
    return [*BUILT_IN, *_registered]


def model_spec(name: str) -> ModelSpec:
    if name in BUILT_IN:
        return pkgutil.resolve_name(f"dglkg.models.{BUILT_IN[name]}")
    if name not in (names := model_names()):
        raise DglkgError(
            f"there is no model {name!r}; the models are {', '.join(names)}. If another package adds it, "
            "install that package, or import the module that calls dglkg.register_model"
        )
    return _registered[name]


def scorer_on(device: str, config: ModelConfig, data: "Dataset", weights: Weights) -> "Scorer":
    """A model's scorer on this device, which need not be the one that the model was trained on."""
    return model_spec(config.model).scorer(config.model_copy(update={"device": device}), data, weights)
