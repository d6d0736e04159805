"""`update`: bring a run up to date with new data, without training from the start."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.data.read.reader import Source
from dglkg.errors import DglkgError, option
from dglkg.evaluation.evaluating import Evaluation
from dglkg.evaluation.protocols import Task
from dglkg.progress import log
from dglkg.runs.run import WORK, Run, StoredModel, read_run, settings_begun_in
from dglkg.storage import PathLike, atomic_folder, remove
from dglkg.training.carrying import NEW, Previous, old_numbers
from dglkg.training.job import train_in
from dglkg.training.train import snapshot, training_folder

CHECKED_SHARE = 0.1  # of the new interactions, held out where the data has no validation split
NOTABLE_DROP = 0.05  # in validation NDCG, as a share of the value before


def update(
    run: PathLike,
    out: PathLike,
    *,
    interactions: Source | None = None,
    items: Source | None = None,
    triples: Source | None = None,
    users: Source | None = None,
    friends: Source | None = None,
    forget_users: Any = None,
    fold_in: bool = False,
    epochs: int | None = None,
    device: str = "auto",
    threads: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a new RUN that continues from an old one with changed data. The old run is never touched.

    The tables are read as the run's first ones were. Under torchrun, every rank calls this.

    Args:
        run: The RUN folder to start from.
        out: The RUN folder to write.
        interactions: New interactions, which may bring new users and items.
        items: New items, or new names and attributes.
        triples: New facts.
        users: New facts about users.
        friends: New pairs of friends.
        forget_users: Users whose ids, rows, facts and interactions the new run must not hold.
        fold_in: Also learn from the validation and test splits, for deployment.
        epochs: The most epochs. The default is a few.
        device: "cpu", "cuda", or "auto" for a GPU if there is one.
        threads: Threads for each process.
        resume: Continue an update that was interrupted.
        overwrite: Replace the run in `out`.

    Returns:
        The result of `train`, with the old run's validation metrics as `valid_before`, and `data`.
    """
    changes = {"interactions": interactions, "items": items, "triples": triples, "users": users}
    changes |= {"friends": friends, "forget_users": forget_users}
    if not fold_in and all(change is None for change in changes.values()):
        raise DglkgError(
            f"there is nothing to update; give {', '.join(map(option, changes))} or {option('fold_in')}"
        )
    # A list of users to forget holds ids, and every other list holds paths.
    inputs = [
        each for each in changes.values() if each is not forget_users or not isinstance(each, list | tuple)
    ]
    if resume and (begun := settings_begun_in(Path(out))):
        epochs, threads = epochs or getattr(begun, "epochs", None), threads or begun.threads
        device = begun.device if device == "auto" else device
    stored = Run.open(run)
    config = stored.config.for_update(epochs).changed(device=device, threads=threads)
    with (
        training_folder(config, Path(out), resume, overwrite, (run, *inputs)) as (group, folder),
        snapshot(stored.for_serving, folder, group) as old,
    ):
        source = folder / WORK / "updated"
        with group.patiently():
            plan = group.first(lambda: _write_new_data(read_run(old), changes, fold_in, source))
        config = config.changed(refit=plan["refit"])
        done = train_in(folder, config, source, group, resume, previous=Previous(old))
        group.first(lambda: remove(done.folder / WORK))
    result = done.progress.result or {}
    if group.rank == 0:
        _compare(plan["valid_before"], result["valid"])
    return {**result, "valid_before": plan["valid_before"], "data": plan["summary"]}


def _write_new_data(old: StoredModel, changes: dict[str, Any], fold_in: bool, folder: Path) -> dict[str, Any]:
    """Write the data to train on, and measure the old run on its validation split."""
    data = old.data.updated(**changes)
    for warning in data.warnings:
        log.warning(warning)
    summary, numbers = data.summary(), old_numbers(old.data, data)
    if fold_in:
        data = data.merged("test")
    # With no validation split, some new interactions serve as one, and a refit then learns from them too.
    refit = fold_in or not len(data.valid)
    if not len(data.valid):
        data = data.holding_out(_rows_to_check(old.data, numbers[data.train]))
    remove(folder)
    with atomic_folder(folder) as draft:
        data.write(draft)
    del summary["warnings"]
    return {"refit": refit, "summary": summary, "valid_before": _validate(old, numbers[data.valid])}


def _rows_to_check(old: Dataset, pairs: np.ndarray) -> np.ndarray:
    """A random share of those pairs, given by their old numbers, that are new but join nodes that are not."""
    keys, old_keys = (each[:, 0].astype(np.int64) * old.n_nodes + each[:, 1] for each in (pairs, old.train))
    candidates = (pairs != NEW).all(1) & ~np.isin(keys, old_keys)
    return candidates & (np.random.default_rng(0).random(len(pairs)) < CHECKED_SHARE)


def _validate(old: StoredModel, pairs: np.ndarray) -> dict[str, float]:
    """The old run's metrics on these pairs, given by their old numbers, as its training would report them."""
    run, data, weights = old
    if not len(pairs):
        return {}
    if np.array_equal(pairs, data.valid) and run.progress.result and run.progress.result["valid"]:
        return run.progress.result["valid"]
    k, negatives, users = run.config.validation_protocol
    task = Task.of(replace(data, valid=np.unique(pairs, axis=0).astype(np.int32)), "valid", limit=users)
    evaluation = Evaluation(task, [k], negatives)
    scorer = run.spec.scorer(run.config.changed(device="cpu"), data, weights)
    return evaluation.metrics(evaluation.ranks(scorer))


def _compare(before: dict[str, float], after: dict[str, float]) -> None:
    goal = next((name for name in after if name.startswith("ndcg") and name in before), None)
    if goal is None:
        log.warning("this update was not validated, since the data has no interactions to hold out")
    elif after[goal] < (1 - NOTABLE_DROP) * before[goal]:
        log.warning(
            f"validation {goal} fell from {before[goal]:.4f} to {after[goal]:.4f}; check the new data "
            "before you serve this run"
        )
    else:
        log.info(f"validation {goal} was {before[goal]:.4f}, and is now {after[goal]:.4f}")
