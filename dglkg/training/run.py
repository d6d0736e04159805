"""The RUN folder. Replacing its manifest is the one step that commits a checkpoint."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dglkg.config import CONFIGS, Config
from dglkg.errors import DglkgError
from dglkg.storage import MANIFEST, Manifest, PathLike, is_ours, new_file

LOCK, HISTORY, WORK = ".lock", "history.jsonl", "work"


@dataclass
class Progress:
    """Checkpoints are named by their folder under checkpoints/."""

    epochs: int = 0
    steps: int = 0
    best_epoch: int = 0  # among finished epochs
    best_score: float | None = None
    last: str | None = None  # the last finished epoch, where a resume starts
    best: str | None = None
    served: str | None = None  # `best`, unless an epoch cut short by max_steps beat it
    history: list[dict[str, Any]] = field(default_factory=list)
    result: dict[str, Any] | None = None  # set once training has ended


@dataclass
class Run:
    manifest: Manifest
    config: Config
    progress: Progress

    @classmethod
    def open(cls, folder: PathLike) -> "Run":
        manifest = Manifest.read(folder, "run")
        details = manifest.details
        return cls(manifest, CONFIGS[details["model"]](**details["config"]), Progress(**details["progress"]))

    @property
    def folder(self) -> Path:
        return self.manifest.folder

    def shards(self, checkpoint: str, kind: str) -> list[Path]:
        prefix = f"checkpoints/{checkpoint}/{kind}-"
        return [self.manifest.file(name) for name in self.manifest.files if name.startswith(prefix)]

    def served(self) -> list[Path]:
        """The shards of the weights that the run serves."""
        if self.progress.served is None:
            raise DglkgError(f"{self.folder} has not finished an epoch yet; continue it with --resume")
        return self.shards(self.progress.served, "weights")

    def commit(self, files: dict[str, str]) -> None:
        """Record the progress and these new files, then delete whatever is no longer needed."""
        progress, manifest = self.progress, self.manifest
        kept = (
            "data/",
            f"checkpoints/{progress.last}/",
            f"checkpoints/{progress.best}/weights-",
            f"checkpoints/{progress.served}/weights-",
            # It is rewritten after each commit, so it can be vouched for only at the end.
            *([HISTORY] if progress.result else []),
        )
        manifest.files = {
            name: sha for name, sha in (manifest.files | files).items() if name.startswith(kept)
        }
        config = self.config.model_dump(mode="json")
        manifest.details = {"model": self.config.model, "config": config, "progress": asdict(progress)}
        manifest.write()
        with new_file(self.folder / HISTORY, overwrite=True) as draft:
            draft.write_text("".join(json.dumps(row) + "\n" for row in progress.history))
        self._sweep()

    def _sweep(self) -> None:
        for path in [*self.folder.glob(".draft-*"), *self.folder.glob("checkpoints/*/*")]:
            if path.relative_to(self.folder).as_posix() not in self.manifest.files:
                remove(path)
        for path in self.folder.glob("checkpoints/*"):
            if path.is_dir() and not any(path.iterdir()):
                path.rmdir()
        if self.progress.result:
            remove(self.folder / WORK)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def refuse_other_settings(run: Run, config: Config) -> None:
    mend = "give the same settings to resume it, or start anew with --overwrite"
    if run.config.model != config.model:
        raise DglkgError(f"{run.folder} is a {run.config.model} run; {mend}")
    before = run.config.model_dump(mode="json")
    changes = [
        f"{name} = {before[name]}, not {value}"
        for name, value in config.model_dump(mode="json").items()
        if name not in config.circumstances and value != before[name]
    ]
    if changes:
        raise DglkgError(f"{run.folder} was trained with {'; '.join(changes)}; {mend}")


@contextmanager
def claim(folder: Path, resume: bool, overwrite: bool) -> Iterator[None]:
    """Hold the folder against a second training, if we may write to it."""
    if resume and overwrite:
        raise DglkgError("--resume continues a run and --overwrite replaces it; give one of them")
    fresh = not folder.exists()
    if (folder / MANIFEST).exists() and resume:
        Manifest.read(folder, "run")
    # A kill before the first manifest leaves only the lock and a draft.
    elif not (fresh or is_ours(folder)) and (
        not folder.is_dir() or any(not path.name.startswith((LOCK, ".draft-")) for path in folder.iterdir())
    ):
        raise DglkgError(f"{folder} exists and dglkg did not write it; choose another --out")
    if link := next((path for path in folder.rglob("*") if path.is_symlink()), None):
        raise DglkgError(f"{link} is a link, and training writes only inside its own folder; remove it")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise DglkgError(f"another training is using {folder}; let it end, or choose another --out") from None
    try:
        if is_ours(folder) and not (resume or overwrite):
            raise DglkgError(f"{folder} exists; continue it with --resume, or replace it with --overwrite")
        yield
    finally:
        if fresh and not is_ours(folder):
            remove(folder)
        lock.release()
