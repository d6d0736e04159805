"""Train a hybrid: its models first, each as a run of its own in the work folder, and then its rankers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dglkg.config import PLACEMENT, ModelConfig
from dglkg.data.dataset import Dataset
from dglkg.data.timeline import TRAIN, VALID
from dglkg.distributed.host_memory import shared_on_host
from dglkg.evaluation.protocols import Task
from dglkg.models.hybrid.choosing import choose
from dglkg.models.hybrid.design import ROUTES, Design, nested, own_weights
from dglkg.models.hybrid.evidence import Evidence
from dglkg.models.hybrid.examples import Cut, earlier_cuts, likes_in, split_method
from dglkg.models.hybrid.parts import given_runs, part_configs
from dglkg.models.hybrid.ranker import Examples, Fitter
from dglkg.paths.count.route_counts import PathCounts
from dglkg.progress import log
from dglkg.registry import Weights, scorer_on
from dglkg.runs.run import Run
from dglkg.scoring.pieces import is_large
from dglkg.scoring.scorer import Scorer
from dglkg.training.job import Job
from dglkg.training.staging import Staging

# The share of the training interactions that stands in for a missing validation split.
HELD_OUT_SHARE = 0.1
LEAST_LISTS = 200  # A cut that gives fewer is not worth training the models for.
# A cut goes by an earlier one's models if they have learned this share of its interactions.
FRESH_SHARE = 0.9


def check_parts(staging: Staging) -> dict[str, Any]:
    """Refuse wrong settings or runs before anything is written."""
    config = staging.config
    # In a refit, the run that chose on validation has checked them already, against its own data.
    if len(staging.data.valid) or not config.refit:
        part_configs(config, given_runs(config, staging.data.fingerprint))
    return {}


def fit(job: Job) -> None:
    given, selection = {}, job.selection
    job.share_data()
    if not (job.selection or job.previous):
        given = given_runs(job.config, job.run.manifest.fingerprint)
        given = {name: job.keep(run) for name, run in given.items()}
        selection = _select_on_held_out(job, given)

    if selection and not job.selection:  # The validation split is still there to stop each model.
        _keep_rankers(job, selection, given, lambda config, _: config)
    elif selection:
        latest = _select_on_latest(job, selection) or selection
        _keep_rankers(job, latest, given, lambda config, result: config.for_refit(result))
    elif job.previous:
        earlier = Run.open(job.previous.folder)
        _keep_rankers(job, earlier, {}, lambda config, _: config.for_update(job.config.epochs))
    else:
        runs = _train_models(job, part_configs(job.config, given), given)
        _choose_and_finish(job, runs)


def _choose_and_finish(job: Job, runs: dict[str, Run]) -> None:
    """The ranks gather the examples together, and the first then keeps the parts that they speak for."""
    config, data = job.config, job.data
    with job.group.patiently():
        cut = _cut(job, data, _scorers(job, data, runs))
        sources = cut.source_weights()
        fitter = Fitter(_examples(job, cut, sources, runs), cut.evidence.inputs, config.seed)

    def solve() -> Weights:
        design, rankers = choose(config, cut, sources, fitter)
        kept = {name: run for name, run in runs.items() if name not in design.left_out}
        weights = _with_parts(design, kept, data, cut.evidence.counts.routes.arrays)
        for name, ranker in rankers.items():
            weights |= ranker.weights(name)
        return weights

    job.finish(solve, _report)


def _scorers(job: Job, data: Dataset, runs: dict[str, Run]) -> dict[str, Scorer]:
    return {name: scorer_on(job.config.device, run.config, data, run.weights()) for name, run in runs.items()}


def _cut(job: Job, data: Dataset, models: dict[str, Scorer], like: Evidence | None = None) -> Cut:
    """The data's validation split, with the same inputs as `like`. Each host builds the routes once."""
    config = job.config
    relations, names = (like.counts.relations, [each.name for each in like.inputs]) if like else (None, None)

    def evidence(arrays: Weights) -> Evidence:
        return Evidence(PathCounts(data, config.leave_out, relations, names, arrays), models, names)

    arrays = shared_on_host(job.group, lambda: evidence({}).counts.routes.arrays)
    return Cut(evidence(arrays), min(config.candidates, data.n_items), config.seed, job.group)


def _examples(job: Job, cut: Cut, sources: dict[str, float], runs: dict[str, Run]) -> Iterator[Examples]:
    """Validation's lists, and if those are too few then earlier cuts', with models that predate them."""
    config, found = job.config, 0
    for piece in cut.examples(sources, config.lists):
        found += len(piece.users)
        yield piece
    wanted = min(config.cuts, math.ceil(config.lists / found)) - 1 if found >= LEAST_LISTS else 0
    pasts, learned, models = earlier_cuts(cut.data, wanted, config.seed), 0, {}
    configs = {name: runs[name].config.changed(**_as_part(job)) for name in cut.evidence.models}
    for number, data in reversed(list(enumerate(pasts, 1))):
        log.info(f"the ranker also learns at an earlier cut in time, {number} of {len(pasts)} back")
        if learned < FRESH_SHARE * len(data.train):
            twins = {name: job.train_part(f"{name}, cut {number}", configs[name], data) for name in configs}
            learned, models = len(data.train), _scorers(job, data, twins)
        earlier = _cut(job, data, models, cut.evidence)
        yield from earlier.examples(sources, (config.lists - found) // len(pasts))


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
    job.select(_with_twins(job, {name: run.config for name, run in given.items()}), data)
    selection = job.selection
    if has_validation:  # The models will still not have seen that split, so this is no refit.
        job.selection = None
    return selection


def _select_on_latest(job: Job, selection: Run) -> Run | None:
    """When a split by date is folded in, choose again on its newest events, which are most like the next."""
    if not job.config.fold_in or job.previous or is_large(job.data):
        return None
    measured, design = Dataset.load(selection.folder), Design.from_weights(selection.weights())
    if split_method(measured) != "date" or not len(measured.test):
        return None
    share = likes_in(measured, VALID) / likes_in(job.data, TRAIN)
    if not len((data := job.data.one_cut_earlier("date", share)).valid):
        return None
    log.info("the hybrid fits its ranker again, on the newest events")
    config = _with_twins(job, {name: design.config(name) for name in design.models})
    return job.train_part("newest", config, data)


def _with_twins(job: Job, models: dict[str, ModelConfig]) -> ModelConfig:
    """The job's settings for a hybrid on other data, which trains its own models with these settings."""
    config = job.config
    twins = {name: each.model_dump(mode="json") | _as_part(job) for name, each in models.items()}
    changes = {"models": (*config.models, *twins), "part_settings": config.part_settings | twins}
    return config.changed(kgat=None, kprn=None, runs=(), refit=False, fold_in=False, **changes)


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

    `adapt` makes a model's new settings from its old ones and their result.
    """
    weights = own_weights(earlier.weights())
    design = Design.from_weights(weights)
    configs = {name: adapt(design.config(name), design.results[name]) for name in design.models}
    runs = _train_models(job, configs, given)
    job.finish(lambda: weights | _with_parts(design, runs, job.data, {}), _report)


def _train_models(job: Job, configs: dict[str, ModelConfig], given: dict[str, Run]) -> dict[str, Run]:
    runs: dict[str, Run] = {}
    for name, config in configs.items():
        changes = _as_part(job)
        if getattr(config, "init", None) and name not in given:
            # It starts from the hybrid's own KGAT, which has seen the same interactions as it will.
            changes["init"] = runs["kgat"].folder.resolve()
        runs[name] = given.get(name) or job.train_part(name, config.changed(**changes))
        job.run.progress.inner_runs |= runs[name].progress.curves(name)
    return runs


def _as_part(job: Job) -> dict[str, Any]:
    """What overrides a model's stored settings: where the job runs, and that the hybrid does any refit."""
    return {name: getattr(job.config, name) for name in PLACEMENT} | {"refit": False, "fold_in": False}


def _with_parts(design: Design, runs: dict[str, Run], data: Dataset, built: Weights) -> Weights:
    """The weights of these runs, and of the design with their settings and results.

    Small routes are built whenever a run is loaded. Large ones are stored, so that all servers map one copy.
    `built` has any of their arrays that exist already.
    """
    models = {name: run.config.model_dump(mode="json") for name, run in runs.items()}
    results = {name: _summary(run) for name, run in runs.items()}
    weights = replace(design, models=models, results=results).weights()
    for name, run in runs.items():
        weights |= nested(name, run.weights())
    if is_large(data):
        weights |= nested(ROUTES, Evidence(design.counts(data, built), {}).counts.routes.arrays)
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
