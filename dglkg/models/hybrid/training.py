"""Train a hybrid: its models first, each as a run of its own in the work folder, and then its rankers."""

from dataclasses import replace
from typing import Any

from dglkg.config import ModelConfig
from dglkg.models.hybrid.choosing import choose
from dglkg.models.hybrid.design import FINAL_RANKER, RANKER, Design, nested, own_weights
from dglkg.models.hybrid.parts import given_runs, part_configs, part_scorer
from dglkg.progress import log
from dglkg.registry import Weights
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
    if job.selection:
        _refit(job, job.selection, {})
    elif job.previous:
        _update(job, Run.open(job.previous.folder))
    else:
        given = given_runs(job.config, job.run.manifest.fingerprint)
        if selection := _choose_on_held_out(job, given):
            _refit(job, selection, given)
        else:
            _choose(job, _train_models(job, part_configs(job.config, given), given))


def _choose(job: Job, runs: dict[str, Run]) -> None:
    """End the job with the parts that validation keeps."""
    weights: Weights = {}

    def solve() -> Weights:
        scorers = {
            name: part_scorer(run.config, job.data, run.weights(), job.config.device)
            for name, run in runs.items()
        }
        design, ranker, final_ranker = choose(job.config, job.data, scorers)
        kept = {name: run for name, run in runs.items() if name not in design.left_out}
        weights.update(_with_models(design, kept) | ranker.weights(RANKER))
        weights.update(final_ranker.weights(FINAL_RANKER) if final_ranker else {})
        return weights

    job.finish(solve, lambda: _report(Design.from_weights(weights)))


def _choose_on_held_out(job: Job, given: dict[str, Run]) -> Run | None:
    """For data with no validation split: a hybrid that chose on some training interactions instead."""
    config = job.config
    if len(job.data.valid) or not len((data := job.data.with_validation(HELD_OUT_SHARE, config.seed)).valid):
        return None
    log.info(f"there is no validation split, so the hybrid holds out {len(data.valid):,} interactions")
    # A given run has learned from what is now held out, so a twin with its settings is trained.
    twins = {name: run.config.model_dump(mode="json") | _placement(job) for name, run in given.items()}
    changes = {"models": (*config.models, *twins), "part_settings": config.part_settings | twins}
    return job.train_part(
        "selection", config.changed(kgat=None, kprn=None, runs=(), refit=False, **changes), data
    )


def _refit(job: Job, selection: Run, given: dict[str, Run]) -> None:
    """End the job with the rankers of `selection`, and with its models trained again on all of the data."""
    weights = own_weights(selection.weights())
    design = Design.from_weights(weights)
    configs = {name: design.config(name).for_refit(design.results[name]) for name in design.models}
    runs = _train_models(job, configs, given)
    report = _report(design) | {"valid": (selection.progress.result or {})["valid"]}
    job.finish(lambda: weights | _with_models(design, runs), lambda: report)


def _update(job: Job, previous: Run) -> None:
    """End the job with the rankers of `previous`, and with its models brought up to date.

    The counts need no update, since they are made from the data whenever a run is loaded.
    """
    weights = own_weights(previous.weights())
    design = Design.from_weights(weights)
    configs = {name: design.config(name).for_update(job.config.epochs) for name in design.models}
    weights |= _with_models(design, _train_models(job, configs, {}))
    job.finish(lambda: weights, lambda: _report(Design.from_weights(weights)))


def _train_models(job: Job, configs: dict[str, ModelConfig], given: dict[str, Run]) -> dict[str, Run]:
    runs: dict[str, Run] = {}
    for name, config in configs.items():
        changes = _placement(job) | {"refit": False}
        if getattr(config, "init", None) and name not in given:
            # It starts from the hybrid's own KGAT, which has seen the same interactions as it will.
            changes["init"] = runs["kgat"].folder.resolve()
        runs[name] = given.get(name) or job.train_part(name, config.changed(**changes))
    return runs


def _placement(job: Job) -> dict[str, Any]:
    """The settings that say where the job runs, which a model's stored settings must not override."""
    return {name: getattr(job.config, name) for name in ModelConfig.resumable_settings}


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


def _report(design: Design) -> dict[str, Any]:
    """The hybrid's entries in the result of its training. The epochs and the loss are KGAT's."""
    chosen: dict[str, Any] = {"left_out": design.left_out, "gains": design.gains, "sources": design.sources}
    chosen["fallback"] = design.fallback or "popularity"
    return {**design.results["kgat"], "models": list(design.models), **chosen}
