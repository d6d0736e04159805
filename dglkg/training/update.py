"""`update`: bring a run up to date with new data, without training from the start."""

from pathlib import Path
from typing import Any

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.data.read.reader import Source
from dglkg.data.splits import IN_TIME, Shares, latest_by_date
from dglkg.data.timeline import TRAIN, VALID, is_among, pair_keys
from dglkg.errors import DglkgError, option
from dglkg.evaluation.evaluating import Evaluation
from dglkg.evaluation.protocols import Task
from dglkg.progress import log
from dglkg.registry import scorer_on
from dglkg.runs.run import WORK, Run, StoredModel, read_run, settings_begun_in
from dglkg.storage import PathLike, atomic_folder, remove
from dglkg.training.carrying import NEW, Previous, Renumbered, old_numbers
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
    vectors: Source | None = None,
    forget_users: Any = None,
    retire_items: Any = None,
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
        items: New items, or names and attributes that replace the old.
        triples: New facts.
        users: New facts about users.
        friends: New pairs of friends.
        vectors: Vectors for new items, or ones that replace the old.
        forget_users: Users whose ids, rows, facts and interactions the new run must not hold.
        retire_items: Items that no list may hold again. Their history still teaches.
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
    lists = {"forget_users": forget_users, "retire_items": retire_items}
    # These lists hold ids, where every other list holds paths.
    inputs = [
        *changes.values(),
        friends,
        vectors,
        *(each for each in lists.values() if not isinstance(each, list | tuple)),
    ]
    changes |= {"friends": friends, "vectors": vectors, **lists}
    if not fold_in and all(change is None for change in changes.values()):
        raise DglkgError(
            f"there is nothing to update; give {', '.join(map(option, changes))} or {option('fold_in')}"
        )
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
            plan = group.first(lambda: _write_new_data(read_run(old), changes, source))
        config = config.changed(refit=fold_in or plan["refit"], fold_in=fold_in)
        done = train_in(folder, config, source, group, resume, previous=Previous(old))
        group.first(lambda: remove(done.folder / WORK))
    result = done.progress.result or {}
    if group.rank == 0:
        _compare(plan["valid_before"], result["valid"])
    return {**result, "valid_before": plan["valid_before"], "data": plan["summary"]}


def _write_new_data(old: StoredModel, changes: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Write the data to train on, and measure the old run on its validation split."""
    data = old.data.updated(**changes)
    summary, numbers = data.summary(), old_numbers(old.data, data)
    for warning in summary.pop("warnings"):
        log.warning(warning)
    # With no validation split, some new interactions serve as one, and a refit then learns from them too.
    if refit := not len(data.valid):
        data = _with_new_rows_held_out(data, old.data, numbers)
    remove(folder)
    with atomic_folder(folder) as draft:
        data.write(draft)
    return {"refit": refit, "summary": summary, "valid_before": _validate(old, data, numbers)}


def _with_new_rows_held_out(data: Dataset, old: Dataset, numbers: np.ndarray) -> Dataset:
    """Hold out a share of what the old run has not learned: the latest events, or else random pairs."""
    if data.reading["split_by"] in IN_TIME and "time" in old.timeline:
        events, learned = data.timeline, old.timeline["time"][old.timeline["split"] == TRAIN].max()
        is_new = (events["split"] == TRAIN) & (events["time"] > learned)
        marked = np.zeros(len(events), bool)
        marked[is_new] = latest_by_date(events.where(is_new), Shares(CHECKED_SHARE, 0.0)) == VALID
        return data.holding_out_events(marked)
    pairs = numbers[data.train]
    candidates = (pairs != NEW).all(1) & ~is_among(pair_keys(*pairs.T), pair_keys(*old.train.T))
    return data.holding_out(candidates & (np.random.default_rng(0).random(len(pairs)) < CHECKED_SHARE))


def _validate(old: StoredModel, data: Dataset, numbers: np.ndarray) -> dict[str, float]:
    """The old run's metrics on the new data's validation split, as its training would report them."""
    run, reported = old.run, (old.run.progress.result or {}).get("valid")
    if not len(data.valid):
        return {}
    if np.array_equal(numbers[data.valid], old.data.valid) and reported:
        return reported
    k, negatives, users = run.config.validation_protocol
    evaluation = Evaluation(Task.of(data, "valid", limit=users), [k], negatives)
    scorer = scorer_on("cpu", run.config, old.data, old.weights).for_validation()
    return evaluation.metrics(evaluation.ranks(Renumbered(scorer, data, numbers)))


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
