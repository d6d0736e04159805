"""The RUN folder. Replacing its manifest is the one step that commits a checkpoint."""

import json
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from dglkg.config import ModelConfig
from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError, option
from dglkg.registry import ModelSpec, Weights, model_spec
from dglkg.runs.shards import read_weights
from dglkg.storage import Manifest, PathLike, atomic_file, checksum, kind_of, remove
from dglkg.storage.arrays import mapped
from dglkg.storage.outputs import own_files, remove_empty_folders

DATA_MANIFEST = "data/manifest.json"
HISTORY = "history.jsonl"
WORK = ".work"  # files that are needed only until training ends
SELECTION = f"{WORK}/selection"  # in a refit, the run that chooses the settings on validation
LOCK, NEXT = ".lock", ".next"
# This file in `.next` says that its promotion has begun, and so must be finished.
MOVING = ".moving"
PROMOTION_SECONDS = 2.0  # far longer than its few renames take


@dataclass
class Progress:
    """How far training has come. Checkpoints are named by their folder under checkpoints/."""

    epochs: int = 0  # finished epochs
    steps: int = 0  # interaction steps in them
    best_epoch: int = 0
    best_score: float | None = None
    last: str | None = None  # the last finished epoch, where a resume starts
    best: str | None = None  # the finished epoch that validated best
    served: str | None = None  # `best`, unless an epoch that max_steps cut short beat it
    history: list[dict[str, Any]] = field(default_factory=list)  # a row for each finished epoch
    result: dict[str, Any] | None = None  # set once training has ended
    # The `history` and `best_epoch` of each run that this one was made from, such as a hybrid's KGAT.
    inner_runs: dict[str, dict[str, Any]] = field(default_factory=dict)
    structure: dict[str, dict[str, Any]] = field(default_factory=dict)  # the weights that are not arrays
    # Whether held-out events are history, where they have times. Runs of older versions keep their scores.
    serves_all_events: bool = False

    @property
    def seconds(self) -> float:
        """How long the run has trained. If it was killed, only its finished epochs count."""
        return self.result["seconds"] if self.result else sum(row["seconds"] for row in self.history)

    def curves(self, name: str) -> dict[str, dict[str, Any]]:
        """Like `inner_runs`, with this run's own entry under `name`."""
        own = {name: {"history": self.history, "best_epoch": self.best_epoch}} if self.history else {}
        return self.inner_runs | own


@dataclass
class Run:
    manifest: Manifest
    config: ModelConfig
    progress: Progress

    @classmethod
    def open(cls, folder: PathLike) -> "Run":
        manifest = Manifest.read(folder, "run")
        details = manifest.details
        config = model_spec(details["model"]).config.from_stored(details["config"])
        return cls(manifest, config, Progress(**details["progress"]))

    @property
    def folder(self) -> Path:
        return self.manifest.folder

    @property
    def spec(self) -> ModelSpec:
        return model_spec(self.config.model)

    def shards(self, checkpoint: str, kind: str) -> list[Path]:
        """The checked files, one for each rank, of a checkpoint's "weights" or "optimiser"."""
        prefix = f"checkpoints/{checkpoint}/{kind}-"
        return [self.manifest.file(name) for name in self.manifest.files if name.startswith(prefix)]

    def served_shards(self) -> list[Path]:
        if self.progress.served is None:
            raise DglkgError(
                f"{self.folder} has no checkpoint yet; continue it with {option('resume', True)}"
            )
        return self.shards(self.progress.served, "weights")

    def for_serving(self) -> Manifest:
        """The manifest with only the files that `read_run` needs."""
        needed = "data/", f"checkpoints/{self.progress.served}/weights-", self.mapped_prefix
        files = {name: sha for name, sha in self.manifest.files.items() if name.startswith(needed)}
        return replace(self.manifest, files=files)

    def weights(self) -> Weights:
        """The weights that the run serves. No optimiser state is read."""
        weights = {name: mapped(self.manifest.file(file)) for name, file in self.mapped_files.items()}
        return (weights or read_weights(self.served_shards())) | self.progress.structure

    @property
    def mapped_prefix(self) -> str:
        return f"checkpoints/{self.progress.served}/mapped/"

    @property
    def mapped_files(self) -> dict[str, str]:
        """A finished large run has its served weights whole, each in a file that can be mapped."""
        files = [name for name in self.manifest.files if name.startswith(self.mapped_prefix)]
        return {unquote(Path(name).stem): name for name in files}

    def write_mapped(self, arrays: Weights) -> dict[str, str]:
        """Write those files, and return their checksums."""
        files = {f"{self.mapped_prefix}{quote(name, safe='')}.npy": array for name, array in arrays.items()}
        for name, array in files.items():
            with atomic_file(self.folder / name) as draft, draft.open("wb") as file:
                np.save(file, array)
        return {name: checksum(self.folder / name) for name in files}

    def unused_checkpoint_name(self, wanted: str) -> str:
        """`wanted`, or a variant of it if the manifest lists it, since committed files never change."""
        while any(name.startswith(f"checkpoints/{wanted}/") for name in self.manifest.files):
            wanted += "-again"
        return wanted

    def commit(self, files: dict[str, str]) -> dict[str, str]:
        """Record the progress and these new files with their checksums, then delete what is not needed.

        Returns the files that the manifest now lists.
        """
        progress, manifest = self.progress, self.manifest
        kept = (
            "data/",
            f"checkpoints/{progress.last}/",
            f"checkpoints/{progress.best}/weights-",
            f"checkpoints/{progress.served}/weights-",
            self.mapped_prefix,
            # The history is rewritten after each commit, so its checksum holds only at the end.
            *([HISTORY] if progress.result else []),
        )
        manifest.files = {
            name: sha for name, sha in (manifest.files | files).items() if name.startswith(kept)
        }
        config = self.config.model_dump(mode="json")
        manifest.details = {"model": self.config.model, "config": config, "progress": asdict(progress)}
        manifest.write()
        with atomic_file(self.folder / HISTORY) as draft:
            draft.write_text("".join(json.dumps(row) + "\n" for row in progress.history))
        self._sweep()
        return manifest.files

    def _sweep(self) -> None:
        """Delete old checkpoints, the drafts that a kill left behind, and at the end the work folder."""
        for draft in self.folder.glob(".draft-*"):
            remove(draft)
        if self.progress.result:
            remove(self.folder / WORK)
        for path in own_files(self.folder):
            if path.parts[0] in ("checkpoints", "work") and path.as_posix() not in self.manifest.files:
                remove(self.folder / path)
        remove_empty_folders(self.folder / "checkpoints")

    def resumed_with(self, config: ModelConfig) -> ModelConfig:
        """The settings with which this run continues, when a user resumes it with `config`.

        A setting that the user left out keeps its stored value, even if its default has changed since.
        """
        advice = f"give the same settings to resume it, or start anew with {option('overwrite', True)}"
        if self.config.model != config.model:
            raise DglkgError(f"{self.folder} is a {self.config.model} run; {advice}")
        stored, wanted = (each.model_dump(mode="json") for each in (self.config, config))
        changes = [
            f"{name} = {stored[name]}, not {wanted[name]}"
            for name, value in config.given.items()
            # None leaves the choice to the data, and the run has made it.
            if name not in config.resumable_settings and value is not None and wanted[name] != stored[name]
        ]
        if changes:
            raise DglkgError(f"{self.folder} was trained with {'; '.join(changes)}; {advice}")
        given = {name: value for name, value in config.given.items() if name in config.resumable_settings}
        if self.progress.result and "epochs" in given:
            given = {"max_steps": None} | given  # The limit that ended the run would allow no more of them.
        return self.config.model_copy(update=given)


def settings_begun_in(folder: Path) -> ModelConfig | None:
    """The settings of the training that was begun in this folder, if any was."""
    if kind_of(folder) == "run":
        return Run.open(folder).config
    if kind_of(folder / SELECTION) == "run":  # A refit has no manifest until it has chosen its settings.
        return Run.open(folder / SELECTION).config.model_copy(update={"refit": True})
    return None


def seconds_trained_in(folder: Path) -> float:
    return Run.open(folder).progress.seconds if kind_of(folder) else 0.0


class StoredModel(NamedTuple):
    run: Run
    data: Dataset
    weights: Weights


def read_run(folder: PathLike) -> StoredModel:
    """The run's settings, data and served weights, all from one commit, even if it is still training.

    A training deletes a checkpoint as soon as it has committed a better one. So when a file is missing or
    changed, and the manifest has changed too, we read again.
    """
    data, data_checksum = None, None
    while True:
        run = Run.open(folder)
        try:
            # The data is slow to read and rarely changes, so a second attempt keeps it.
            if data is None or data_checksum != run.manifest.files.get(DATA_MANIFEST):
                data, data_checksum = Dataset.load(folder), run.manifest.files.get(DATA_MANIFEST)
                run.manifest.file(DATA_MANIFEST)
            return StoredModel(run, data, run.weights())
        except (DglkgError, OSError):
            if not _has_changed(run):
                raise


def _has_changed(run: Run) -> bool:
    deadline = time.monotonic() + PROMOTION_SECONDS
    while Path(run.folder, NEXT, MOVING).exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    return Run.open(run.folder).manifest != run.manifest
