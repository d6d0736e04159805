"""The folder of an experiment. It holds a copy of the data, the runs, and the results so far.

The manifest lists a file before the file is written, and so without a checksum. That way an experiment
that was killed can still tell its own files from the user's.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dglkg.config import ModelConfig
from dglkg.data.dataset import Dataset
from dglkg.distributed.group import connect
from dglkg.errors import DglkgError, option
from dglkg.runs.claim import locked
from dglkg.runs.run import LOCK, Run
from dglkg.storage import MANIFEST, Manifest, atomic_file, atomic_folder, kind_of, new_folder
from dglkg.storage.manifest import refuse_outside
from dglkg.storage.outputs import check_place, own_files, remove_empty_folders
from dglkg.training.job import OnEpoch, train_in

# A kill costs at most this much training, and short runs write only one checkpoint.
CHECKPOINT_SECONDS = 30.0


@dataclass
class Experiment:
    """An experiment's folder, while this process holds its lock."""

    manifest: Manifest  # Its details are the request.
    earlier_request: dict[str, Any]  # that of the call before this one, or this one's if it is the first

    def reserve(self, name: str) -> Path:
        """The path of a file that we will write. One that someone else put there is refused."""
        path = self.manifest.folder / name
        refuse_outside(self.manifest.folder, path)
        if name not in self.manifest.files:
            if path.exists():
                raise DglkgError(f"{path} is in the way, and dglkg did not write it; move it elsewhere")
            self.manifest.files[name] = ""
            self.manifest.write()
        return path

    def write_text(self, name: str, text: str) -> None:
        with atomic_file(self.reserve(name)) as draft:
            draft.write_text(text, encoding="utf-8")

    def store(self, name: str, data: Dataset) -> Path:
        """A DATA folder with this data. The runs link to its files, so they share one copy."""
        folder = self.reserve(f"{name}/{MANIFEST}").parent
        if not kind_of(folder):
            with atomic_folder(folder) as draft:
                data.write(draft)
        return folder

    def run_folder(self, name: str) -> Path:
        return self.manifest.folder / "runs" / name

    def train(self, name: str, config: ModelConfig, data: Path, on_epoch: OnEpoch | None = None) -> Run:
        """Train the run of this name, or continue it."""
        folder = self.reserve(f"runs/{name}/{MANIFEST}").parent
        if "checkpoint_seconds" in type(config).model_fields:
            config = config.with_defaults(checkpoint_seconds=CHECKPOINT_SECONDS)
        return train_in(folder, config, data, connect(config.device), True, on_epoch)

    def discard(self, name: str) -> None:
        """Delete the files of a run."""
        folder = self.run_folder(name)
        for path in own_files(self.manifest.folder):
            if (self.manifest.folder / path).is_relative_to(folder):
                (self.manifest.folder / path).unlink()
        remove_empty_folders(folder.parent)


@contextmanager
def open_experiment(
    out: Path,
    kind: str,
    data: Dataset,
    request: dict[str, Any],
    *,
    differences: Callable[[Manifest], list[str]],
    resume: bool,
    overwrite: bool,
    inputs: object,
) -> Iterator[Experiment]:
    """Begin the experiment in `out`, or continue the one that is there.

    Args:
        request: What is asked for, as JSON can hold it. The manifest stores it.
        differences: Given the stored manifest, the names of what in this request cannot continue it.
        inputs: What the experiment reads, which `out` must not replace or enter.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise DglkgError(f"a {kind} runs in one process; start it without torchrun")
    if overwrite or not resume or kind_of(out) != kind:
        if kind_of(out) == kind and (out / LOCK).exists():
            with locked(out):  # This refuses a folder that another process is using.
                pass
        with new_folder(out, kind, overwrite, inputs) as draft:
            Manifest(draft, kind, data.fingerprint, request, {}).write()
    check_place(out, inputs)
    with locked(out):
        manifest = Manifest.read(out, kind)
        changed = ["data"] if manifest.fingerprint != data.fingerprint else differences(manifest)
        if changed:
            raise DglkgError(
                f"{out} holds a {kind} with other {', '.join(changed)}; give the same to continue it, choose "
                f"another {option('out')}, or replace it with {option('overwrite', True)}"
            )
        earlier_request, manifest.details = manifest.details, request
        manifest.write()
        yield Experiment(manifest, earlier_request)
