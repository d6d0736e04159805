"""Read a run whole, even while a training is still writing to it."""

import time
from pathlib import Path
from typing import NamedTuple

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from dglkg.registry import Weights
from dglkg.runs.claim import MOVING, NEXT
from dglkg.runs.run import DATA_MANIFEST, Run
from dglkg.storage import PathLike

PROMOTION_SECONDS = 2.0  # far longer than its few renames take


class StoredModel(NamedTuple):
    run: Run
    data: Dataset
    weights: Weights


def read_run(folder: PathLike) -> StoredModel:
    """The run's settings, data and served weights, all from one commit.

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
