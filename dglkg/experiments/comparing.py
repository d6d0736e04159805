"""`compare`: train and evaluate several models on one split, and test their differences."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dglkg.arguments import at_least_one, list_lengths
from dglkg.config import ModelConfig
from dglkg.data.dataset import Dataset, as_dataset
from dglkg.errors import DglkgError, option
from dglkg.evaluation.evaluating import Evaluation
from dglkg.evaluation.metrics import holm, paired_p_value, ranking_metrics
from dglkg.evaluation.protocols import Task, tests_after_validation
from dglkg.experiments.costs import measured
from dglkg.experiments.entries import Entry, Models, entries_of, stored_values
from dglkg.experiments.folder import Experiment, open_experiment
from dglkg.graph.devices import using_threads
from dglkg.progress import log
from dglkg.reports.comparison import table_files
from dglkg.runs.run import read_run, seconds_trained_in
from dglkg.storage import Manifest, PathLike, atomic_file
from dglkg.training.train import paths_in

COSTS = ("seconds", "cpu_seconds", "evaluation_seconds", "peak_mb")


def compare(
    data: Dataset | PathLike,
    models: Models,
    out: PathLike,
    *,
    seeds: int = 3,
    k: int | str | Sequence[int] = (10, 20),
    next: bool = False,
    include_seen: bool = False,
    negatives: int | None = None,
    split: str = "test",
    sample: int | None = None,
    new_items: bool | None = None,
    metric: str | None = None,
    without_facts: bool = False,
    settings: Mapping[str, Any] | None = None,
    resume: bool = True,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train each model with several seeds, evaluate all alike, and write the table into the folder `out`.

    Args:
        data: A `Dataset`, or a DATA folder.
        models: Names such as "mf,kgat", a list of names or settings, or a dictionary of them by label.
        out: The folder for the runs, each user's metrics, and the table in four formats.
        seeds: Runs of each model. A model that makes no random choice has one.
        k: One list length or several.
        next: As in `Recommender.evaluate`.
        include_seen: As in `Recommender.evaluate`.
        negatives: Rank each held-out item against this many unseen items, the same for every model.
        split: "test" or "valid".
        sample: Evaluate a fixed sample of this many users.
        new_items: As in `Recommender.evaluate`.
        metric: The one that picks the best model and is tested. By default NDCG at the first k.
        without_facts: Also train each model with no triples, under the label LABEL-no-facts.
        settings: Settings for every model that has them, such as {"epochs": 5}. Under a model's label, a
            dictionary of its own, whose `model` names the model if the label is not a model's name.
        resume: Continue the comparison in `out`, if there is one. It may gain models and seeds.
        overwrite: Replace the comparison in `out`.

    Returns:
        The protocol, `metric`, `best`, and `models`: for each label, the mean `metrics` over the seeds, their
        `std`, the `p_value` against the best model, and the `seconds` and `peak_mb` of a run. `failed` has
        the error of each run that failed. A model with no finished run is not in `models`.
    """
    at_least_one(seeds=seeds, negatives=negatives, sample=sample)
    ks, entries = list_lengths(k), entries_of(models, settings or {}, without_facts)
    metric, names = metric or f"ndcg@{ks[0]}", ranking_metrics(np.zeros(1), np.ones(1), ks)
    if metric not in names:
        raise DglkgError(f"{option('metric')} is one of {', '.join(names)}, not {metric!r}")
    if split == "valid" and any(entry.config.refit for entry in entries):
        raise DglkgError(
            f"a refit trains on the validation split, so {option('split', split)} would score its training "
            f"rows; leave out {option('refit', True)}, or compare on the test split"
        )
    data = as_dataset(data)

    @cache
    def evaluation(refit: bool) -> Evaluation:
        """As in `evaluate`, a refit's users have their validation items in their histories."""
        protocol = {"next": next, "include_seen": include_seen}
        task = Task.of(data.merged("valid") if refit else data, split, new_items, sample, **protocol)
        return Evaluation(task, ks, negatives)

    request = {
        "protocol": {"split": split, **evaluation(False).describe()},
        # The results of older versions had no validation events in their histories.
        "history": split == "test" and len(data.valid) > 0 and tests_after_validation(data),
        "k": ks,
        "seeds": int(seeds),
        "models": {
            each.label: {"model": each.config.model, **stored_values(each.config)} for each in entries
        },
    }
    with open_experiment(
        Path(out),
        "comparison",
        data,
        request,
        differences=lambda stored: _differences(stored, request),
        resume=resume,
        overwrite=overwrite,
        inputs=(data, [paths_in(entry.config) for entry in entries]),
    ) as experiment:
        comparison = _Comparison(experiment, data, evaluation, entries, seeds, metric)
        return {"out": str(out), **comparison.complete()}


def _differences(manifest: Manifest, request: dict[str, Any]) -> list[str]:
    """A comparison may gain models and seeds. A model with no result may also be changed or dropped."""
    stored, wanted = manifest.details, request["models"]
    finished = {
        name.removeprefix("results/").rpartition("-seed-")[0]
        for name in manifest.files
        if name.startswith("results/")
    }
    kept = {label: settings for label, settings in stored["models"].items() if label in finished}
    changed = [name for name in ("protocol", "k") if stored[name] != request[name]]
    if finished and stored.get("history", False) != request["history"]:
        changed.append("histories")
    if stored["seeds"] > request["seeds"]:
        changed.append(f"seeds ({stored['seeds']})")
    if not kept.keys() <= wanted.keys():
        return [*changed, f"models ({','.join(kept)})"]
    return changed + [f"settings for {label}" for label in kept if wanted[label] != kept[label]]


@dataclass
class _Comparison:
    experiment: Experiment
    data: Dataset
    evaluation: Callable[[bool], Evaluation]  # given whether the run is a refit
    entries: list[Entry]
    seeds: int
    metric: str
    failed: dict[str, str] = field(default_factory=dict)

    @property
    def results(self) -> Path:
        return self.experiment.manifest.folder / "results"

    def complete(self) -> dict[str, Any]:
        """Do every run that has no result yet, and bring the tables up to date after each."""
        self._discard_outdated_runs()
        work = [
            (place, name, config, entry)
            for entry in self.entries
            for place, (name, config) in enumerate(entry.runs(self.seeds).items())
            if not self._is_done(name)
        ]
        # Every model's first seed comes before any second. A run that was cut short comes last, in case it
        # is what ended the process, as by running out of memory.
        work.sort(key=lambda each: (self.experiment.run_folder(each[1]).exists(), each[0]))
        for number, (_, name, config, entry) in enumerate(work, 1):
            log.info(f"run {number} of {len(work)}: {name}")
            try:
                with using_threads(config.threads):
                    self._run(name, config, entry.with_facts)
            except Exception as error:
                self.failed[name] = str(error) if isinstance(error, DglkgError) else repr(error)
                log.warning(f"{name} failed: {self.failed[name]}")
            if number < len(work):
                self._report()
        if (result := self._report()) is None:
            raise DglkgError("every run failed; {}: {}".format(*next(iter(self.failed.items()))))
        return result

    def _discard_outdated_runs(self) -> None:
        """Delete the unfinished runs of models whose settings have changed, or which are new to this call."""
        before, now = self.experiment.earlier_request["models"], self.experiment.manifest.details["models"]
        for entry in self.entries:
            if before.get(entry.label) != now[entry.label]:
                for name in entry.runs(self.seeds):
                    self.experiment.discard(name)

    def _is_done(self, name: str) -> bool:
        manifest, file = self.experiment.manifest, f"results/{name}.json"
        return file in manifest.files and (manifest.folder / file).exists()

    def _run(self, name: str, config: ModelConfig, with_facts: bool) -> None:
        experiment, data = self.experiment, self.data if with_facts else self.data.without_facts()
        stored = experiment.store("data" if with_facts else "data-no-facts", data)
        folder = experiment.run_folder(name)
        earlier_seconds = seconds_trained_in(folder)
        with measured() as training:
            experiment.train(name, config, stored)
        with measured() as evaluating:
            run, own_data, weights = read_run(folder)
            scorer = run.spec.scorer(run.config, own_data, weights)
            result, of_users = self.evaluation(config.refit).measure(scorer)
        result |= {
            "seconds": earlier_seconds + training.seconds,
            "cpu_seconds": training.cpu_seconds * (1 + earlier_seconds / training.seconds),
            "evaluation_seconds": evaluating.seconds,
            "peak_mb": max(training.peak_mb, evaluating.peak_mb),
        }
        with atomic_file(experiment.reserve(f"results/{name}.parquet")) as draft:
            of_users.to_parquet(draft, index=False)
        experiment.write_text(f"results/{name}.json", json.dumps(result, indent=1))
        log.info(f"{name}: {self.metric} {result['metrics'][self.metric]:.4f}")

    def _report(self) -> dict[str, Any] | None:
        """The result from the runs that are done, which is also written as tables. None if there are none."""
        models: dict[str, dict[str, Any]] = {}
        of_users = {}
        for entry in self.entries:
            if names := list(filter(self._is_done, entry.runs(self.seeds))):
                results = [json.loads((self.results / f"{name}.json").read_bytes()) for name in names]
                models[entry.label] = _over_seeds(results) | {"runs": [f"runs/{name}" for name in names]}
                tables = [pd.read_parquet(self.results / f"{name}.parquet") for name in names]
                of_users[entry.label] = pd.concat(tables).groupby("user")[self.metric].mean()
        if not models:
            return None
        best = max(models, key=lambda label: models[label]["metrics"][self.metric])
        p_values = {
            label: paired_p_value(*(each.to_numpy() for each in values.align(of_users[best], join="inner")))
            for label, values in of_users.items()
        }
        corrected = holm({label: p for label, p in p_values.items() if label != best})
        for label, model in models.items():
            model |= {"p_value": corrected.get(label, 1.0), "uncorrected_p_value": p_values[label]}
        result = {
            **self.experiment.manifest.details["protocol"],
            "seeds": int(self.seeds),
            "metric": self.metric,
            "best": best,
            "models": models,
            "failed": self.failed,
        }
        for name, text in table_files(result).items():
            self.experiment.write_text(name, text)
        return result


def _over_seeds(results: list[dict[str, Any]]) -> dict[str, Any]:
    def table(key: str) -> pd.DataFrame:
        return pd.DataFrame([result[key] for result in results])

    return {
        "metrics": table("metrics").mean().to_dict(),
        "std": table("metrics").std().fillna(0.0).to_dict(),
        "beyond_accuracy": table("beyond_accuracy").mean().to_dict(),
        **{cost: float(np.mean([result[cost] for result in results])) for cost in COSTS},
        **({"shortlist": results[0]["shortlist"]} if "shortlist" in results[0] else {}),
    }
