"""KGAT's work on the whole graph before training: the validation sample and the parts."""

from pathlib import Path
from typing import Any

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError, option
from dglkg.evaluation.protocols import Task
from dglkg.graph.part import Sizes
from dglkg.models.kgat.start import weights_for_update
from dglkg.partitioning import write_parts
from dglkg.resources import usable_cores
from dglkg.runs.shards import write_tensors
from dglkg.scoring.lists import cells
from dglkg.storage import Manifest, atomic_folder, link_folder
from dglkg.training.staging import Staging
from dglkg.training.starting_weights import write_start

VALIDATION = "validation.safetensors"  # in the run's work folder


def prepare(staging: Staging) -> dict[str, Any]:
    """Returns the graph's sizes, and the folder of its parts if there are several ranks."""
    config, data = staging.config, staging.data
    parts = _parts(staging)
    if staging.needs_start and staging.is_update:  # Otherwise the ranks compute their own starting weights.
        write_start(staging.work, lambda: weights_for_update(config, data))
    if len(data.valid):
        write_tensors(staging.work / VALIDATION, _validation_sample(data, config.valid_size))
    return {"sizes": list(Sizes.of(data)), "parts": parts and str(parts.resolve())}


def _parts(staging: Staging) -> Path | None:
    """A folder with the parts that the user gave, or with some that are made now. One process needs none."""
    if staging.ranks == 1:
        return None
    given = _given_parts(staging)
    folder = staging.work / f"parts-{staging.ranks}"
    if not folder.exists():
        with atomic_folder(folder) as draft:
            if given:  # The links keep its files for us, even if the folder is replaced.
                link_folder(given, draft, is_private=True)
            else:
                write_parts(staging.source, staging.ranks, draft, "auto", seed=0, threads=usable_cores())
    return folder


def _given_parts(staging: Staging) -> Manifest | None:
    """The PARTS that the user gave, unless they are in DGL's format, or of the data before a refit."""
    if staging.parts is None:
        return None
    manifest = Manifest.read(staging.parts, "parts")
    if manifest.details.get("format") == "distdgl" or manifest.fingerprint != staging.data.fingerprint:
        return None
    if (count := manifest.details["parts"]) != staging.ranks:
        raise DglkgError(
            f"{staging.parts} has {count} parts and this job has {staging.ranks} ranks; start {count} "
            f"ranks, or partition again with {option('parts', staging.ranks)}"
        )
    return manifest


def _validation_sample(data: Dataset, size: int) -> dict[str, np.ndarray]:
    task = Task.of(data, "valid", limit=size)
    columns = np.arange(data.n_items) if task.allowed is None else np.flatnonzero(task.allowed)
    matrices = {"pairs": task.held, "seen": task.excluded(slice(None))}
    sample = {name: np.stack(task.nodes(*cells(matrix)), 1) for name, matrix in matrices.items()}
    return sample | {"items": data.catalogue.nodes(columns)}
