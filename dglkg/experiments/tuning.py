"""`tune`: search a model's settings on the validation split, with Optuna."""

import itertools
import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
import pandas as pd
from optuna.pruners import MedianPruner, NopPruner
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from dglkg.arguments import at_least_one
from dglkg.config import ModelConfig, SearchSpace
from dglkg.data.dataset import Dataset, as_dataset
from dglkg.errors import DglkgError, option
from dglkg.evaluation.evaluating import Evaluation
from dglkg.evaluation.protocols import Task
from dglkg.experiments.entries import settings_of, stored_values
from dglkg.experiments.folder import Experiment, open_experiment
from dglkg.experiments.spaces import as_toml, draw, search_space
from dglkg.graph.devices import using_threads
from dglkg.graph.randomness import derive_seed
from dglkg.progress import log
from dglkg.storage import PathLike
from dglkg.training.train import paths_in

DEFAULT_TRIALS = 20
RANDOM_TRIALS = 5  # finish before the sampler begins to follow the results
UNPRUNED_TRIALS, UNPRUNED_EPOCHS = 3, 3


def tune(
    model: str | ModelConfig,
    data: Dataset | PathLike,
    out: PathLike,
    *,
    trials: int | None = None,
    minutes: float | None = None,
    space: Mapping[str, Any] | PathLike | None = None,
    next: bool = False,
    include_seen: bool = False,
    prune: bool = True,
    resume: bool = True,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Search for the settings with the best validation NDCG. The first trial has the defaults.

    Args:
        model: A model's name, or its settings. Those that were given keep their values in every trial.
        data: A `Dataset`, or a DATA folder. The trials get a copy that has no test split.
        out: The folder for the study, `trials.csv` and `best.toml`.
        trials: How many the study has in the end, with those of earlier calls. The default is 20, or no
            limit if `minutes` is given.
        minutes: Start no trial after this time, and end the running one at its next epoch. The study's
            first trial always finishes.
        space: A dictionary or a TOML file in place of the model's search space. For each setting it has a
            list of choices, or a range such as {"low": 0.001, "high": 0.1, "log": True}.
        next: Judge the trials as `Recommender.evaluate` does with this option.
        include_seen: The same.
        prune: End a trial early when it is behind the median of the finished ones at the same epoch. Epochs
            are not measured under `next` or `include_seen`, so with those every trial finishes.
        resume: Continue the study in `out`, if there is one.
        overwrite: Replace the study in `out`.

    Returns:
        The `best` settings and their `valid` metrics, the `default` settings' metrics, and the number of
        `trials`, with how many of them were `pruned` and `failed`.
    """
    at_least_one(trials=trials)
    if minutes is not None and not (isinstance(minutes, int | float) and 0 < minutes < math.inf):
        raise DglkgError(f"{option('minutes')} must be a number above 0, not {minutes!r}")
    deadline = time.monotonic() + 60 * (minutes or math.inf)
    settings_class, fixed = settings_of(model)
    base, searched = settings_class(**fixed), search_space(settings_class, fixed, space)
    data = as_dataset(data).without_test()
    if not len(data.valid):
        raise DglkgError(
            f"this data has no validation interactions; prepare it with a {option('split')} that has some"
        )
    (k, negatives, users), evaluation = base.validation_protocol, None
    if next or include_seen:
        task = Task.of(data, "valid", limit=users or None, next=next, include_seen=include_seen)
        evaluation, prune = Evaluation(task, [k], negatives), False
    request = {"model": base.model, "settings": stored_values(base), "space": searched}
    request = json.loads(json.dumps(request | {"protocol": evaluation and evaluation.describe()}))
    with (
        open_experiment(
            Path(out),
            "study",
            data,
            request,
            differences=lambda stored: [
                name for name in request if stored.details.get(name) != request[name]
            ],
            resume=resume,
            overwrite=overwrite,
            inputs=(data, space, paths_in(base)),
        ) as experiment,
        using_threads(base.threads),
        _quiet_optuna(),
    ):
        stored, study = experiment.store("data", data), _open_study(experiment, base.model, prune)
        search = _Search(experiment, stored, study, base, searched, f"ndcg@{k}", deadline, evaluation)
        search.run(trials or (math.inf if minutes else DEFAULT_TRIALS))
        return {"out": str(out), **search.report()}


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)


def _whole_records(journal: Path) -> Iterator[str]:
    """The journal's lines up to one that a kill or a full disk cut short, which Optuna cannot read past."""
    for line in journal.read_bytes().splitlines():
        try:
            json.loads(line)
        except ValueError:
            return
        yield line.decode() + "\n"


def _open_study(experiment: Experiment, name: str, prune: bool) -> optuna.Study:
    """Begin the folder's study, or continue it without the trial that was interrupted."""
    journal = experiment.reserve("study.log")
    # We hold the folder's lock, so a lock on the journal is one that a kill left behind.
    journal.with_name("study.log.lock").unlink(missing_ok=True)
    if journal.exists():
        experiment.write_text(journal.name, "".join(_whole_records(journal)))
    study = optuna.create_study(
        storage=JournalStorage(JournalFileBackend(str(journal))),
        study_name=name,
        direction="maximize",
        pruner=MedianPruner(UNPRUNED_TRIALS, UNPRUNED_EPOCHS) if prune else NopPruner(),
        load_if_exists=True,
    )
    for interrupted in study.get_trials(states=[TrialState.RUNNING]):
        experiment.discard(f"trial-{interrupted.number}")
        study.tell(interrupted.number, state=TrialState.FAIL)
    return study


class _OutOfTime(Exception):
    """The budget in minutes ended during a trial."""


@dataclass
class _Search:
    experiment: Experiment
    data: Path
    study: optuna.Study
    base: ModelConfig
    space: SearchSpace
    metric: str
    deadline: float
    evaluation: Evaluation | None  # of a finished trial, in place of the validation that its training did

    @property
    def ended(self) -> list[FrozenTrial]:
        """The trials that count. One that was interrupted has failed with no error, and is made up for."""
        return [
            trial
            for trial in self.study.get_trials(deepcopy=False)
            if trial.state in (TrialState.COMPLETE, TrialState.PRUNED) or "error" in trial.user_attrs
        ]

    def run(self, trials: float) -> None:
        while len(self.ended) < trials and not self._is_late():
            # Each trial has a seed of its own, so that a resumed study does not repeat its first draws.
            seed = derive_seed(self.base.seed, len(self.ended))
            self.study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
            self._try(self.study.ask())
            self.report()

    def _is_late(self) -> bool:
        return bool(self.ended) and time.monotonic() > self.deadline

    def _try(self, trial: optuna.Trial) -> None:
        name, number = f"trial-{trial.number}", len(self.ended)
        epochs, began = itertools.count(1), time.monotonic()
        drawn = draw(trial, self.space) if number else {}
        trial.set_user_attr("settings", drawn)

        def on_epoch(row: dict[str, Any]) -> None:
            if self.metric in row:
                trial.report(row[self.metric], next(epochs))
            if trial.should_prune():
                raise optuna.TrialPruned
            if self._is_late():
                raise _OutOfTime

        try:
            # A refit reports the metrics from before it, so it would only cost time.
            settings: dict[str, Any] = {**self.base.given, **drawn, "refit": False, "fold_in": False}
            config = type(self.base)(**settings)
            run = self.experiment.train(name, config, self.data, on_epoch)
            valid = (run.progress.result or {})["valid"]
            if self.evaluation:
                scorer = run.spec.scorer(run.config, self.evaluation.task.data, run.weights())
                valid = self.evaluation.metrics(self.evaluation.ranks(scorer))
            if self.metric not in valid:
                raise DglkgError(f"with these settings {config.model} does not measure {self.metric}")
        except _OutOfTime:
            self.study.tell(trial, state=TrialState.FAIL)
        except optuna.TrialPruned:
            trial.set_user_attr("seconds", time.monotonic() - began)
            self.study.tell(trial, state=TrialState.PRUNED)
            log.info(f"trial {number}: pruned, with {drawn}")
        except (DglkgError, MemoryError, RuntimeError) as error:
            if not number:  # If the defaults fail, the cause is not in the search.
                raise
            trial.set_user_attr("error", str(error))
            self.study.tell(trial, state=TrialState.FAIL)
            log.warning(f"trial {number} failed, with {drawn}: {error}")
        else:
            # The run has filled in the defaults that depend on the data.
            trial.set_user_attr("settings", run.config.model_dump(mode="json", include=set(self.space)))
            trial.set_user_attr("valid", valid)
            trial.set_user_attr("seconds", time.monotonic() - began)
            self.study.tell(trial, valid[self.metric])
            log.info(
                f"trial {number}: {self.metric} {valid[self.metric]:.4f}, with {drawn or 'the defaults'}"
            )
        finally:
            self.experiment.discard(name)

    def report(self) -> dict[str, Any]:
        """The result so far, which is also written to `best.toml` and `trials.csv`."""
        ended, best = self.ended, self.study.best_trial
        settings = stored_values(self.base) | best.user_attrs["settings"]
        self.experiment.write_text("best.toml", as_toml(settings))
        rows = [self._row(number, trial) for number, trial in enumerate(ended)]
        self.experiment.write_text("trials.csv", pd.DataFrame(rows).to_csv(index=False))
        return {
            "model": self.base.model,
            "metric": self.metric,
            "best": settings,
            "valid": best.user_attrs["valid"],
            "default": ended[0].user_attrs["valid"],
            "trials": len(ended),
            "pruned": sum(trial.state == TrialState.PRUNED for trial in ended),
            "failed": sum(trial.state == TrialState.FAIL for trial in ended),
        }

    def _row(self, number: int, trial: FrozenTrial) -> dict[str, Any]:
        return {
            "trial": number,
            "state": trial.state.name.lower(),
            self.metric: trial.value,
            "epochs": len(trial.intermediate_values),
            "seconds": trial.user_attrs.get("seconds"),
            **{f"setting_{name}": json.dumps(value) for name, value in trial.user_attrs["settings"].items()},
        }
