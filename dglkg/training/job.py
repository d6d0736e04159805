"""A job: what a model's `fit` is given, and the steps that lead up to calling it."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from dglkg.config import ModelConfig
from dglkg.data.dataset import Dataset, data_manifest
from dglkg.distributed.group import Group
from dglkg.distributed.host_memory import shared_on_host
from dglkg.evaluation.evaluating import Evaluation, validation_metrics
from dglkg.evaluation.protocols import Task
from dglkg.registry import Weights, model_spec
from dglkg.runs.claim import promote
from dglkg.runs.run import (
    HISTORY,
    NEXT,
    SELECTION,
    WORK,
    Run,
    read_run,
    seconds_trained_in,
    settings_begun_in,
)
from dglkg.runs.shards import write_tensors
from dglkg.storage import checksum, kind_of, link_folder, remove
from dglkg.training.carrying import Previous
from dglkg.training.child import call_in_child
from dglkg.training.staging import StagingRequest, stage

TEST_KS = (10, 20)
MAPPED_BYTES = 2**28  # Weights that are larger than this are stored so that they can be mapped.
OnEpoch = Callable[[dict[str, Any]], object]


@dataclass
class Job:
    """A run that is ready to train. Every rank has one, and must make the same calls on it."""

    run: Run
    group: Group
    plan: dict[str, Any]  # what the model's `prepare` returned
    on_epoch: OnEpoch | None = None
    selection: Run | None = None  # in a refit, the finished run that chose the settings on validation
    previous: Previous | None = None  # in an update, the run to start from
    began: float = 0.0  # by `time.perf_counter`, less the time that the run had trained before
    verdict: dict[str, Any] = field(default_factory=dict)  # on the selection, for the result

    @property
    def config(self) -> Any:
        return self.run.config

    @property
    def work(self) -> Path:
        """A folder for files that are needed only until training ends. A resume finds them again."""
        return self.run.folder / WORK

    @cached_property
    def data(self) -> Dataset:
        """The whole data set. A model that divides the graph among the ranks never asks for it."""
        return Dataset.load(self.run.folder)

    def share_data(self) -> None:
        """Hold `data` once on each host. Every rank must call this before it asks for it."""

        def load() -> Dataset:
            if self.data.log is not None or self.data.times() is not None:
                self.data.timeline  # noqa: B018 (It is cached, and each rank would make its own.)
            return self.data

        self.data = shared_on_host(self.group, load)

    def train_part(self, name: str, config: ModelConfig, data: Dataset | None = None) -> Run:
        """Train another model in the work folder, by default on this job's data, and return its run.

        In an update, the part starts from those of the previous run's weights whose names begin "NAME.".
        """
        previous = self.previous and Previous(self.previous.folder, f"{self.previous.prefix}{name}.")
        return self._train_inner(self.work / name, config, data or self.run.folder, previous)

    def select(self, config: ModelConfig, data: Dataset) -> None:
        """Make this job a refit of a run that is trained now, on data that has a validation split."""
        self.selection = self._train_inner(self.work / "held-out", config, data, None)

    def _train_inner(
        self, folder: Path, config: ModelConfig, source: Dataset | Path, previous: Previous | None
    ) -> Run:
        self.began -= self.group.first(lambda: seconds_trained_in(folder))
        return train_in(folder, config, source, self.group, True, self.on_epoch, previous)

    def keep(self, run: Run) -> Run:
        """A copy of another run in the work folder, which stays as it is whatever becomes of the original."""
        copy = self.work / f"given-{run.config.model}"

        def link() -> None:
            remove(copy)
            link_folder(run.for_serving(), copy, is_private=True)

        self.group.first(link)
        return Run.open(copy)

    def commit(self, files: dict[str, str]) -> None:
        """Record the progress and these files. A run that replaces another takes its place once it serves."""
        run = self.run
        run.manifest.files = self.group.first(lambda: run.commit(files))
        if run.folder.name == NEXT and run.progress.served:
            self.group.first(lambda: promote(run.folder.parent))
            run.manifest.folder = run.folder.parent

    def finish(
        self, solve: Callable[[], Mapping[str, Any]], report: Callable[[Any], dict] | None = None
    ) -> None:
        """End a training that has no epochs, with the weights that `solve` computes on rank 0.

        `report` takes those weights, and gives further entries for the result.
        """
        progress, name = self.run.progress, "checkpoints/1/weights-0.safetensors"

        def store() -> tuple[dict[str, str], Weights, dict[str, Any]]:
            solved = solve()
            structure = {key: value for key, value in solved.items() if isinstance(value, dict)}
            arrays = {
                key: torch.as_tensor(value).detach().cpu().numpy()
                for key, value in solved.items()
                if key not in structure
            }
            scorer = self.run.spec.scorer(self.config, self.data, arrays | structure)
            outcome = {"valid": validation_metrics(scorer), **(report(solved) if report else {})}
            if sum(each.nbytes for each in arrays.values()) > MAPPED_BYTES:
                return self.run.write_mapped(arrays), structure, outcome
            return {name: write_tensors(self.run.folder / name, arrays)}, structure, outcome

        progress.best = progress.served = "1"
        with self.group.patiently():
            files, progress.structure, outcome = self.group.first(store)
        self.end({"epochs": 0, "best_epoch": 0, "loss": None, **outcome}, files)

    def end(self, result: dict[str, Any], files: dict[str, str] | None = None) -> None:
        """Store the result, with what every result holds, and mark the run as finished."""
        result = (
            result
            | self.verdict
            | {"seconds": time.perf_counter() - self.began, "device": self.group.device.type}
        )
        if self.group.connected:
            result |= {"ranks": self.group.size, "backend": self.group.backend}
        if self.selection and (chosen := self.selection.progress.result):
            # These weights have learned from the validation split, so the metrics are from before the refit.
            result |= {"valid": chosen["valid"], "refit": True}
            if self.config.fold_in:
                folder = self.selection.folder
                with self.group.patiently():
                    result["test"] = self.group.first(lambda: _test_metrics(folder))
            earlier = self.selection.progress.curves(self.config.model).items()
            self.run.progress.inner_runs |= {f"{name}, before the refit": curves for name, curves in earlier}
        self.run.progress.result = result
        history = self.group.first(lambda: checksum(self.run.folder / HISTORY))
        self.commit({**(files or {}), HISTORY: history})


def train_in(
    folder: Path,
    config: ModelConfig,
    source: Dataset | Path,
    group: Group,
    resume: bool,
    on_epoch: OnEpoch | None = None,
    previous: Previous | None = None,
    parts: Path | None = None,
    judge: Callable[[Run], dict[str, Any]] | None = None,
) -> Run:
    """Train into a folder that has been claimed already, and return the finished run.

    `source` must not change meanwhile, so a folder that the user gave goes through `snapshot` first.
    `parts` is a PARTS folder of the same data. In a refit, `judge` is given the run that chose the settings,
    and what it returns joins the result.
    """
    if resume and "refit" not in config.given and (begun := settings_begun_in(folder)):
        config = config.model_copy(update={"refit": begun.refit, "fold_in": begun.fold_in})
    refit = config.refit and group.first(lambda: _has_any(source, config.refit_splits) or _is_refit(folder))
    selection = None
    if refit and group.first(lambda: kind_of(folder)):
        stored = Run.open(folder)
        config = stored.resumed_with(config)
        selection = None if stored.progress.result else Run.open(folder / SELECTION)
    elif refit:
        choosing = config.model_copy(update={"refit": False})
        selection = train_in(folder / SELECTION, choosing, source, group, True, on_epoch, previous, parts)
        config = selection.config.model_copy(update={"refit": True})
    if selection:
        config = config.for_refit(selection.progress.result or {})

    spec = model_spec(config.model)
    request = StagingRequest(config, source, parts, folder, group.size, resume, refit, previous)
    in_child = spec.prepare is not None and group.size > 1 and isinstance(source, Path)
    earlier = group.first(lambda: seconds_trained_in(folder))
    began = time.perf_counter() - earlier - (selection.progress.seconds if selection else 0)
    with group.patiently():
        plan = group.first(lambda: call_in_child(stage, request) if in_child else stage(request))
        verdict = group.first(lambda: judge(selection) if judge and selection else {})
    job = Job(Run.open(folder), group, plan, on_epoch, selection, previous, began, verdict)
    group.agree(lambda: None)  # No rank may commit before all have read the manifest.
    if not job.run.progress.result:
        spec.fit(job)
    return job.run


def _test_metrics(folder: Path) -> dict[str, float]:
    """A run's metrics as `evaluate` gives them, or none if it has no test split."""
    run, data, weights = read_run(folder)
    if not len(data.test):
        return {}
    evaluation = Evaluation(Task.of(data, "test"), TEST_KS)
    return evaluation.metrics(evaluation.ranks(run.spec.scorer(run.config, data, weights)))


def _has_any(source: Dataset | Path, splits: tuple[str, ...]) -> bool:
    summary = source.summary() if isinstance(source, Dataset) else data_manifest(source).details["summary"]
    likes = summary.get("events", summary["interactions"])  # Older formats have no repeats to count.
    return any(likes[split] for split in splits)


def _is_refit(folder: Path) -> bool:
    """Whether the folder holds a refit, which can then be resumed from its own, merged, data."""
    result = kind_of(folder) and Run.open(folder).progress.result
    return bool(result.get("refit") if result else kind_of(folder / SELECTION))
