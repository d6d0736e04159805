"""Train a hybrid: its models first, each as a run of its own in the work folder, and then its rankers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dglkg.config import PLACEMENT, ModelConfig
from dglkg.data.dataset import Dataset
from dglkg.evaluation.protocols import Task
from dglkg.models.hybrid.choosing import choose
from dglkg.models.hybrid.design import Design, nested, own_weights
from dglkg.models.hybrid.parts import given_runs, part_configs
from dglkg.progress import log
from dglkg.registry import Weights, scorer_on
from dglkg.runs.run import Run
from dglkg.training.job import Job
from dglkg.training.staging import Staging

# The share of the training interactions that stands in for a missing validation split.
HELD_OUT_SHARE = 0.1


def check_parts(staging: Staging) -> dict[str, Any]:
    """Refuse wrong settings or runs before anything is written."""
    config = staging.config
    # In a refit, the run that chose on validation has checked them already, against its own data.
    if len(staging.data.valid) or not config.refit:
        part_configs(config, given_runs(config, staging.data.fingerprint))
    return {}


def fit(job: Job) -> None:
    given, selection = {}, job.selection
    if not (job.selection or job.previous):
        given = given_runs(job.config, job.run.manifest.fingerprint)
        given = {name: job.keep(run) for name, run in given.items()}
        selection = _select_on_held_out(job, given)

    if selection and not job.selection:  # The validation split is still there to stop each model.
        _keep_rankers(job, selection, given, lambda config, _: config)
    elif selection:
        _keep_rankers(job, selection, given, lambda config, result: config.for_refit(result))
    elif job.previous:
        earlier = Run.open(job.previous.folder)
        _keep_rankers(job, earlier, {}, lambda config, _: config.for_update(job.config.epochs))
    else:
        runs = _train_models(job, part_configs(job.config, given), given)
        job.finish(lambda: _choose(job, runs), _report)


def _choose(job: Job, runs: dict[str, Run]) -> Weights:
    """The weights of a hybrid with the parts that validation keeps."""
    device = job.config.device
    scorers = {name: scorer_on(device, run.config, job.data, run.weights()) for name, run in runs.items()}
    design, rankers = choose(job.config, job.data, scorers)
    weights = _with_models(design, {name: run for name, run in runs.items() if name not in design.left_out})
    for name, ranker in rankers.items():
        weights |= ranker.weights(name)
    return weights


def _select_on_held_out(job: Job, given: dict[str, Run]) -> Run | None:
    """Choose on some of the training interactions, if any can be spared and validation will not do.

    In a split by item no established item is ever a hit, so the ranker would learn to bury them all.
    """
    config, data, has_validation = job.config, job.data, len(job.data.valid) > 0
    if not has_validation:
        data = data.with_validation(HELD_OUT_SHARE, config.seed)
    elif Task.of(data, "valid").allowed is not None and not data.is_split_in_time:
        data = replace(data, reading={**data.reading, "split_by": "item"})
        data = data.holding_out(_spare_pairs(data, config.seed))
    if not (held := len(data.valid) - len(job.data.valid)):
        return None
    log.info(f"the hybrid holds out {held:,} training interactions to fit its ranker on")
    # A given run has learned from what is now held out, so a twin with its settings is trained.
    twins = {name: run.config.model_dump(mode="json") | _placement(job) for name, run in given.items()}
    changes = {"models": (*config.models, *twins), "part_settings": config.part_settings | twins}
    job.select(config.changed(kgat=None, kprn=None, runs=(), refit=False, fold_in=False, **changes), data)
    selection = job.selection
    if has_validation:  # The models will still not have seen that split, so this is no refit.
        job.selection = None
    return selection


def _spare_pairs(data: Dataset, seed: int) -> np.ndarray:
    """A mask of random training pairs, which leaves every user and item at least one."""
    chances = np.random.default_rng(seed).random(len(data.train))
    highest = np.zeros(data.n_nodes)
    np.maximum.at(highest, data.train, chances[:, None])
    return (chances < HELD_OUT_SHARE) & (chances < highest[data.train].min(1))


def _keep_rankers(
    job: Job, earlier: Run, given: dict[str, Run], adapt: Callable[[ModelConfig, dict], ModelConfig]
) -> None:
    """End a refit or an update, with the design and rankers of `earlier` and its models trained again.

    `adapt` makes a model's new settings from its old ones and their result. The counts need no training,
    since they are made from the data whenever a run is loaded.
    """
    weights = own_weights(earlier.weights())
    design = Design.from_weights(weights)
    configs = {name: adapt(design.config(name), design.results[name]) for name in design.models}
    runs = _train_models(job, configs, given)
    job.finish(lambda: weights | _with_models(design, runs), _report)


def _train_models(job: Job, configs: dict[str, ModelConfig], given: dict[str, Run]) -> dict[str, Run]:
    runs: dict[str, Run] = {}
    for name, config in configs.items():
        changes = _placement(job) | {"refit": False, "fold_in": False}
        if getattr(config, "init", None) and name not in given:
            # It starts from the hybrid's own KGAT, which has seen the same interactions as it will.
            changes["init"] = runs["kgat"].folder.resolve()
        runs[name] = given.get(name) or job.train_part(name, config.changed(**changes))
        job.run.progress.inner_runs |= runs[name].progress.curves(name)
    return runs


def _placement(job: Job) -> dict[str, Any]:
    """The settings that say where the job runs, which a model's stored settings must not override."""
    return {name: getattr(job.config, name) for name in PLACEMENT}


def _with_models(design: Design, runs: dict[str, Run]) -> Weights:
    """The weights of these runs, and of the design with their settings and results."""
    models = {name: run.config.model_dump(mode="json") for name, run in runs.items()}
    results = {name: _summary(run) for name, run in runs.items()}
    weights = replace(design, models=models, results=results).weights()
    for name, run in runs.items():
        weights |= nested(name, run.weights())
    return weights


def _summary(run: Run) -> dict[str, Any]:
    """A run's result without its timings. A given run may have been stopped before it had a result."""
    result = run.progress.result or {"epochs": run.progress.epochs, "best_epoch": run.progress.best_epoch}
    return {key: result.get(key) for key in ("epochs", "best_epoch", "loss")}


def _report(weights: Weights) -> dict[str, Any]:
    """The hybrid's entries in the result of its training. The epochs and the loss are KGAT's."""
    design = Design.from_weights(weights)
    chosen: dict[str, Any] = {"left_out": design.left_out, "gains": design.gains, "sources": design.sources}
    chosen["fallback"] = design.fallback or "popularity"
    return {**design.results["kgat"], "models": list(design.models), **chosen}
