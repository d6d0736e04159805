"""The entries of a comparison: what its table calls each, and with which settings it trains."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dglkg.config import PLACEMENT, ModelConfig
from dglkg.errors import DglkgError, option
from dglkg.registry import model_spec

Models = str | Sequence[str | ModelConfig] | Mapping[str, str | ModelConfig]
NO_FACTS = "-no-facts"


class Entry(NamedTuple):
    label: str
    config: ModelConfig
    with_facts: bool = True

    def runs(self, seeds: int) -> dict[str, ModelConfig]:
        """The name and the settings of each of its runs. The seeds count up from the one in its settings."""
        first = self.config.seed
        return {
            f"{self.label}-seed-{seed}": self.config.model_copy(update={"seed": seed})
            for seed in range(first, first + (seeds if self.config.uses_seed else 1))
        }


def entries_of(models: Models, settings: Mapping[str, Any], without_facts: bool) -> list[Entry]:
    """The entries for the arguments of `compare`, which describes them."""
    labelled = dict(models) if isinstance(models, Mapping) else _labelled(models)
    if not labelled:
        raise DglkgError(f"{option('models')} names no model; give some, such as mf,ease,kgat")
    tables = {name: value for name, value in settings.items() if name in labelled and isinstance(value, dict)}
    common = {name: value for name, value in settings.items() if name not in tables}
    entries = [
        Entry(label, _config(label, each, common, tables.get(label, {}))) for label, each in labelled.items()
    ]
    for name in common:
        if not any(name in type(entry.config).model_fields for entry in entries):
            raise DglkgError(f"{name!r} is not one of the models compared, nor a setting of any of them")
    if without_facts:
        entries += [Entry(entry.label + NO_FACTS, entry.config, False) for entry in entries]
    # A label is part of a folder's name, and some file systems ignore letter case.
    labels = [entry.label.lower() for entry in entries]
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise DglkgError(f"two of the models would be called {repeated[0]!r}; rename one")
    return entries


def _labelled(models: str | Sequence[str | ModelConfig]) -> dict[str, str | ModelConfig]:
    """Each model under its name. A second one of the same name is NAME-2."""
    if isinstance(models, str):
        models = [name.strip() for name in models.split(",") if name.strip()]
    names = [each if isinstance(each, str) else getattr(each, "model", "") for each in models]
    counts = [names[: place + 1].count(name) for place, name in enumerate(names)]
    labels = [name if count == 1 else f"{name}-{count}" for name, count in zip(names, counts, strict=True)]
    return dict(zip(labels, models, strict=True))


def _config(label: str, model: str | ModelConfig, common: dict[str, Any], own: dict[str, Any]) -> ModelConfig:
    own = dict(own)
    settings_class, given = settings_of(own.pop("model", model))
    if not (isinstance(label, str) and re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}", label)):
        raise DglkgError(f"a model cannot be called {label!r}; use letters, digits and _ . + -")
    shared = {name: value for name, value in common.items() if name in settings_class.model_fields}
    try:
        return settings_class(**shared | given | own)
    except DglkgError as error:
        raise DglkgError(f"{label}: {error}") from None


def settings_of(model: str | ModelConfig) -> tuple[type[ModelConfig], dict[str, Any]]:
    """The settings class of a model that is given by its name or its settings, and the values given."""
    if isinstance(model, str):
        return model_spec(model).config, {}
    if not (isinstance(model, ModelConfig) and hasattr(model, "model")):
        raise DglkgError(f"a model is a name such as 'mf', or settings such as MFConfig(), not {model!r}")
    return type(model), model.given


def stored_values(config: ModelConfig) -> dict[str, Any]:
    """The given settings as JSON holds them, less those that do not change what a run learns."""
    incidental = {*PLACEMENT, "checkpoint_seconds"}
    return config.model_dump(mode="json", include=config.given.keys() - incidental)
