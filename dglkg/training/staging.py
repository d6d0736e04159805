"""What needs the whole graph, done once by one process before training: the checks, the run's copy of
the data, METIS, the starting weights and the validation sample."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save_file

from dglkg.config import Config, KGATConfig, KPRNConfig
from dglkg.data.dataset import Dataset, as_dataset
from dglkg.errors import DglkgError
from dglkg.evaluation.protocols import Task
from dglkg.graph.part import Sizes
from dglkg.graph.partitioning import write_parts
from dglkg.storage import MANIFEST, Manifest, checksums, is_ours, new_folder
from dglkg.training.run import LOCK, WORK, Progress, Run, refuse_other_settings, remove
from dglkg.training.shards import write_shard
from dglkg.training.start import kgat_start, kprn_start

START, VALIDATION = f"{WORK}/start.safetensors", f"{WORK}/validation.safetensors"


def stage(config: Config, source: Dataset | Path, out: Path, ranks: int, resume: bool) -> dict[str, Any]:
    """Make `out` ready to train in. Returns the graph's sizes, and the folder of its parts if it has any."""
    data = as_dataset(source)
    if not len(data.train):
        raise DglkgError("this data has no training interactions; prepare it with --interactions")
    if isinstance(config, KPRNConfig) and config.init and config.init.resolve().is_relative_to(out.resolve()):
        raise DglkgError(f"--out {out} holds the run to start from; choose another --out")
    parts = None
    if isinstance(source, Path):
        if source.resolve().is_relative_to(out.resolve()) and not resume:
            raise DglkgError(f"--out {out} holds the data to train on; choose another --out")
        parts = _given_parts(source, ranks) if isinstance(config, KGATConfig) else None
    config = _settle(config, data)

    run = _resumed(config, data, out) if resume and is_ours(out) else None
    # Before anything is replaced, since a bad --init fails here.
    weights = None if run and run.progress.last else _start(config, data)
    run = run or _begun(config, data, out)
    if f"data/{MANIFEST}" not in run.manifest.files:
        data.save(out / "data", overwrite=True)
        run.commit({f"data/{name}": sha for name, sha in checksums(out / "data").items()})

    (out / WORK).mkdir(exist_ok=True)
    for draft in (out / WORK).glob(".*"):
        remove(draft)
    if weights:
        write_shard(out / START, weights, torch.arange(data.n_nodes), with_shared=True)
    if isinstance(config, KGATConfig):
        if len(data.valid):
            save_file(_validation_sample(data, config.valid_size), out / VALIDATION)
        if ranks > 1 and not parts:
            parts = out / WORK / f"parts-{ranks}"
            if not parts.exists():
                with new_folder(parts, overwrite=False) as draft:
                    write_parts(data, ranks, draft, "metis", seed=0)
    return {"sizes": list(Sizes.of(data)), "parts": parts and str(parts.resolve())}


def _start(config: Config, data: Dataset) -> dict[str, torch.Tensor]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # an SVD magnifies the rounding that the thread count changes
    try:
        return kgat_start(config, data) if isinstance(config, KGATConfig) else kprn_start(config, data)
    finally:
        torch.set_num_threads(threads)


def _given_parts(source: Path, ranks: int) -> Path | None:
    manifest = Manifest.read(source, "data", "parts", "run")
    if manifest.kind != "parts":
        return None
    if ranks not in (1, parts := manifest.details["parts"]):
        raise DglkgError(
            f"{source} has {parts} parts and this job has {ranks} ranks; start {parts} ranks, "
            f"or partition again with --parts {ranks}"
        )
    manifest.verify()
    return source if ranks > 1 else None


def _settle(config: Config, data: Dataset) -> Config:
    """Fill in the settings that follow from the data."""
    warm = np.unique(data.train[:, 1])
    density = len(data.train) / data.n_users / len(warm)
    dense = float(np.interp(math.log10(density), [-3, -1.5], [0, 1]))
    items = np.arange(data.n_users, data.n_users + data.n_items)
    new = np.setdiff1d(items[np.isin(items, data.triples[:, [0, 2]])], warm)
    found = {
        "temperature": round(0.1 + 0.11 * dense, 3),
        "lr": round(0.03 - 0.018 * dense, 4),
        "cold_share": round(min(0.4, max(0.001, 3 * len(new) / data.n_items)), 3) if len(new) else 0.0,
    }
    if not getattr(config, "hold_out", True):
        found["cold_share"] = 0.0
    return config.model_copy(
        update={name: value for name, value in found.items() if getattr(config, name, 0) is None}
    )


def _resumed(config: Config, data: Dataset, out: Path) -> Run:
    run = Run.open(out)
    if run.manifest.fingerprint != data.fingerprint:
        raise DglkgError(
            f"{out} was trained on other data (fingerprint {run.manifest.fingerprint[:12]}, not "
            f"{data.fingerprint[:12]}); give the same data, or start anew with --overwrite"
        )
    refuse_other_settings(run, config)
    run.manifest.verify()
    run.config, run.progress.result = config, None
    run.commit({})
    return run


def _begun(config: Config, data: Dataset, out: Path) -> Run:
    run = Run(Manifest(out, "run", data.fingerprint, {}, {}), config, Progress())
    run.commit({})
    for path in out.iterdir():
        if path.name not in (LOCK, MANIFEST):
            remove(path)
    return run


def _validation_sample(data: Dataset, size: int) -> dict[str, np.ndarray]:
    task = Task.of(data, "valid", limit=size)
    items = np.arange(data.n_items) if task.allowed is None else np.flatnonzero(task.allowed)
    return {"pairs": data.valid[np.isin(data.valid[:, 0], task.users)], "items": items + data.n_users}
