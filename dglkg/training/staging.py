"""Staging: the work that one process does before the ranks train.

It checks the request, begins or reopens the run, stores the run's data, and calls the model's `prepare`.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dglkg.config import ModelConfig, TrainConfig
from dglkg.data import store
from dglkg.data.dataset import Dataset, as_dataset, data_manifest
from dglkg.errors import DglkgError, option
from dglkg.runs.run import DATA_MANIFEST, WORK, Progress, Run
from dglkg.storage import Manifest, checksums, kind_of, link_folder, remove
from dglkg.training.carrying import Previous, carry_over
from dglkg.training.starting_weights import START


@dataclass(frozen=True)
class Staging:
    """What a model's `prepare` is given."""

    config: Any
    data: Dataset
    work: Path  # the folder for files that are needed only until training ends
    ranks: int
    parts: Path | None  # the PARTS folder that the user gave as the data
    checkpoint: list[Path]  # the files of the weights that the run continues from, if any
    previous: Previous | None  # the run whose weights will be carried into the file of starting weights


@dataclass(frozen=True)
class StagingRequest:
    config: ModelConfig
    source: Dataset | Path
    parts: Path | None
    folder: Path
    ranks: int
    resume: bool
    refit: bool  # train on the settings' `refit_splits` too
    previous: Previous | None  # the run whose weights an update starts from


def stage(request: StagingRequest) -> dict[str, Any]:
    """Make the folder ready to train in, and return what the model's `prepare` returned."""
    folder, data = request.folder, as_dataset(request.source)
    if not len(data.train):
        raise DglkgError(f"this data has no training interactions; prepare it with {option('interactions')}")
    # The source's files can stand for the data only while they hold the same splits.
    stored = request.source if isinstance(request.source, Path) and not request.refit else None
    if request.refit:
        data = data.merged(*request.config.refit_splits)
    run = _reopen(request, data) if request.resume and kind_of(folder) else _begin(request, data)
    if DATA_MANIFEST in run.manifest.files and _is_corrected(data, folder):
        run.manifest.files = {
            name: sha for name, sha in run.manifest.files.items() if not name.startswith("data/")
        }
    if run.progress.result:
        _store_data(run, data, stored)
        return {}

    work, plan = folder / WORK, {}
    work.mkdir(parents=True, exist_ok=True)
    for draft in work.glob(".*"):
        remove(draft)
    spec, checkpoint = run.spec, run.shards(run.progress.last, "weights") if run.progress.last else []
    if spec.prepare:  # It comes before the first commit, so that a mistake in the settings leaves no run.
        plan = spec.prepare(
            Staging(run.config, data, work, request.ranks, request.parts, checkpoint, request.previous)
        )
        if not checkpoint and request.previous and spec.row_kinds and (work / START).exists():
            carry_over(request.previous, data, work / START, spec.row_kinds)
    run.commit({})
    _store_data(run, data, stored)
    return plan


def _is_corrected(data: Dataset, folder: Path) -> bool:
    """Whether the run's copy of this data differs in what no fingerprint covers, such as a name."""
    kept = store.read(data_manifest(folder), with_triples=False)
    return not data.names.equals(kept["names"]) or data.tables != kept["tables"]


def _store_data(run: Run, data: Dataset, stored: Path | None) -> None:
    if DATA_MANIFEST in run.manifest.files:
        return
    run.commit({})  # The manifest must not list files that are being replaced.
    remove(run.folder / "data")
    if stored:
        files = link_folder(data_manifest(stored), run.folder / "data", is_private=True)
    else:
        data.write(run.folder / "data")
        files = checksums(run.folder / "data")
    run.commit({f"data/{name}": sha for name, sha in files.items()})


def _begin(request: StagingRequest, data: Dataset) -> Run:
    manifest = Manifest(request.folder, "run", data.fingerprint, {}, {})
    return Run(
        manifest, request.config.fitted_to_ranks(data, request.ranks), Progress(serves_all_events=True)
    )


def _reopen(request: StagingRequest, data: Dataset) -> Run:
    run = Run.open(request.folder)
    if run.manifest.fingerprint != data.fingerprint:
        raise DglkgError(
            f"{run.folder} was trained on other data (fingerprint {run.manifest.fingerprint[:12]}, not "
            f"{data.fingerprint[:12]}); give the same data, or start anew with {option('overwrite', True)}"
        )
    run.config = run.resumed_with(request.config)
    run.manifest.verify()
    # More epochs can extend a finished run, unless a refit has fixed their number.
    if isinstance(run.config, TrainConfig) and not request.refit:
        run.progress.result = None
    return run
