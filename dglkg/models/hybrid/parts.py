"""The models in a hybrid: the runs that were given, and the settings of those that it trains."""

from typing import Any

from dglkg.config import PLACEMENT, ModelConfig
from dglkg.errors import DglkgError, option
from dglkg.models.hybrid.settings import HybridConfig
from dglkg.registry import model_spec
from dglkg.runs.run import Run

# The hybrid's settings that reach each model that has them, unless they are None.
PASSED_ON = ("seed", "epochs", "max_steps", *PLACEMENT)
# Where a model's settings in a hybrid differ from its own defaults. KPRN sees only the best candidates, so it
# trains on hard negatives alone. Only the ranker can judge what it adds, so it trains for a fixed time.
PART_DEFAULTS: dict[str, dict[str, Any]] = {
    "kprn": {
        "dim": 16,
        "hidden": 32,
        "scorer_dim": 16,
        "hard_share": 1.0,
        "negatives": 8,
        "batch_size": 128,
        "max_hops": 3,
        "walks": 64,
        "fill_paths": True,
        "lr": 0.01,
        "entity_lr": 0.01,
        "shrinkage": 3.0,
        "epochs": 3,
        "valid_size": 0,
    }
}


def given_runs(config: HybridConfig, fingerprint: str) -> dict[str, Run]:
    """The runs that the user gave, by the name of their model. They must be on the data of `fingerprint`."""
    named = [("kgat", config.kgat), ("kprn", config.kprn), *(("runs", folder) for folder in config.runs)]
    runs: dict[str, Run] = {}
    for setting, folder in named:
        if folder is None:
            continue
        run = Run.open(folder)
        model = run.config.model
        if setting not in ("runs", model):
            raise DglkgError(f"{option(setting)} takes a {setting} run, and {folder} is a {model} run")
        if model in runs:
            raise DglkgError(f"{runs[model].folder} and {folder} are both {model} runs; give one of them")
        if run.manifest.fingerprint != fingerprint:
            cause = (
                "is a refit, and has seen the validation split" if run.config.refit else "is on other data"
            )
            raise DglkgError(
                f"{folder} {cause}; give a run on this data, or let the hybrid train its {model}"
            )
        run.served_shards()  # This refuses a run with no checkpoint, or a damaged one.
        runs[model] = run
    return runs


def part_configs(config: HybridConfig, given: dict[str, Run]) -> dict[str, ModelConfig]:
    """The settings of every model in the hybrid, with KGAT first. Settings for KPRN ask for one."""
    wanted = dict.fromkeys(["kgat", *({"kprn"} & set(config.part_settings)), *config.models, *given])
    if config.model in wanted:
        raise DglkgError("a hybrid cannot be a part of a hybrid; name its models instead")
    if unused := set(config.part_settings) - set(wanted):
        raise DglkgError(f"part_settings names {min(unused)!r}, but the models are {', '.join(wanted)}")
    return {
        name: given[name].config if name in given else _new_config(config, name)
        for name in wanted
        if name not in config.leave_out
    }


def _new_config(config: HybridConfig, name: str) -> ModelConfig:
    settings_class, own = model_spec(name).config, config.part_settings.get(name, {})
    # A recipe is a whole set of defaults, so it takes the place of ours.
    defaults = {} if "recipe" in own else PART_DEFAULTS.get(name, {})
    passed = {key: getattr(config, key) for key in PASSED_ON if key in settings_class.model_fields}
    settings = defaults | {key: value for key, value in passed.items() if value is not None}
    if "epochs" in defaults:
        settings["epochs"] = min(settings["epochs"], defaults["epochs"])
    settings |= own | {"refit": False}  # The hybrid refits its models itself, once it has chosen them.
    return settings_class(**settings)
