"""`update`: bring a run up to date with new data, without training from the start."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dglkg.data.dataset import Dataset, data_manifest
from dglkg.data.journal import Backlog, Journal, JournalUnavailable, plain_id
from dglkg.data.preparing import changes_to, prepare_in_memory
from dglkg.data.read.reader import Source
from dglkg.data.splits import IN_TIME
from dglkg.data.timeline import is_among, pair_keys
from dglkg.errors import DglkgError, option
from dglkg.progress import log
from dglkg.registry import scorer_on
from dglkg.runs.run import WORK, Run, StoredModel, read_run, settings_begun_in
from dglkg.scoring.pieces import training_likes
from dglkg.storage import Manifest, PathLike, atomic_folder, kind_of, remove
from dglkg.training.carrying import NEW, Previous, Renumbered, old_numbers
from dglkg.training.job import train_in
from dglkg.training.publishing import Link, compare, is_no_worse, validation_by_case
from dglkg.training.train import snapshot, training_folder

CHECKED_SHARE = 0.1  # of the new pairs, held out where the data has no validation split and no order
UPDATED = f"{WORK}/updated"  # the data to train on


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
    journal: PathLike | None = None,
    publish: PathLike | None = None,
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
        journal: A server's journal. Its erasures apply, and its events that the old run has not learned.
        publish: A link to point at the new run, unless validation shows that to be worse beyond noise.
        fold_in: Also learn from the validation and test splits, for deployment.
        epochs: The most epochs. The default is a few.
        device: "cpu", "cuda", or "auto" for a GPU if there is one.
        threads: Threads for each process.
        resume: Continue an update that was interrupted.
        overwrite: Replace the run in `out`.

    Returns:
        The result of `train`, with the old run's validation metrics as `valid_before`, the `change`
        in NDCG and its `noise`, whether it was `published`, and `data`.
    """
    tables = {"interactions": interactions, "items": items, "triples": triples, "users": users}
    tables |= {"friends": friends, "vectors": vectors}
    lists = {"forget_users": forget_users, "retire_items": retire_items}
    changes = tables | lists | {"journal": journal}
    if not fold_in and all(change is None for change in changes.values()):
        raise DglkgError(
            f"there is nothing to update; give {', '.join(map(option, changes))} or {option('fold_in')}"
        )
    # These lists hold ids, where every other list holds paths.
    inputs = [
        *tables.values(),
        journal,
        *(each for each in lists.values() if not isinstance(each, list | tuple)),
    ]
    if resume and (begun := settings_begun_in(Path(out))):
        epochs, threads = epochs or getattr(begun, "epochs", None), threads or begun.threads
        device = begun.device if device == "auto" else device
    link = None if publish is None else Link(Path(publish), Path(out))
    stored = Run.open(Path(run).resolve())
    config = stored.config.for_update(epochs).changed(device=device, threads=threads)
    with (
        training_folder(config, Path(out), resume, overwrite, (run, *inputs)) as (group, folder),
        snapshot(stored.for_serving, folder, group) as old,
    ):
        with group.patiently():
            plan = group.first(lambda: _write_new_data(read_run(old), tables, lists, journal, folder))
        config = config.changed(refit=fold_in or plan["refit"], fold_in=fold_in)
        judge = partial(compare, plan["before"], plan["unmeasured"])
        done = train_in(folder, config, folder / UPDATED, group, resume, previous=Previous(old), judge=judge)
        group.first(lambda: remove(done.folder / WORK))
        result = done.progress.result or {}
        with group.patiently():
            # A refit has been judged already, before it learned the validation split.
            verdict = result if "change" in result else group.first(lambda: judge(done))
            change = {name: verdict[name] for name in ("change", "noise")}
            is_published = group.first(lambda: is_no_worse(**change) and _publish(link, journal))
    before = {name: float(np.mean(each)) for name, each in plan["before"].items()}
    return result | change | {"valid_before": before, "published": is_published, "data": plan["summary"]}


def _write_new_data(
    old: StoredModel, tables: dict[str, Any], lists: dict[str, Any], journal: PathLike | None, folder: Path
) -> dict[str, Any]:
    """Write the data to train on, and measure the old run on its validation split."""
    inputs, options = changes_to(old.data, tables, **lists)
    if journal is not None:
        inputs = inputs._replace(backlog=_backlog(journal, old.data, folder))
    data = Dataset(**prepare_in_memory(inputs, options))
    if journal is not None and inputs.forget:  # The erasure then holds whether or not this run is served.
        with closing(Journal(journal)) as opened:
            opened.forget(list(map(plain_id, inputs.forget)))
    summary, numbers = data.summary(), old_numbers(old.data, data)
    for warning in summary.pop("warnings"):
        log.warning(warning)
    # With no validation split, some new interactions serve as one, and a refit then learns from them too.
    if refit := not len(data.valid):
        data = _with_new_rows_held_out(data, old.data, numbers)
    remove(folder / UPDATED)
    with atomic_folder(folder / UPDATED) as draft:
        data.write(draft)
    earlier = scorer_on("cpu", old.run.config, old.data, old.weights).for_validation()
    before = validation_by_case(Renumbered(earlier, data, numbers))
    new_items = np.flatnonzero(numbers[data.catalogue.rows] == NEW)
    unmeasured = np.setdiff1d(new_items, data.catalogue.columns(data.valid[:, 1])).tolist()
    return {"refit": refit, "summary": summary, "before": before, "unmeasured": unmeasured}


def _backlog(path: PathLike, old: Dataset, folder: Path) -> Backlog:
    """What the old data has yet to take. A resumed update takes no more than it began with."""
    with closing(Journal(path)) as journal:
        begun = [Manifest.read(each, "data") for each in (folder / UPDATED, folder / "data") if kind_of(each)]
        journal.warn_of_gap(mark := journal.mark_of(old.reading))
        return journal.backlog(mark, journal.mark_of(begun[0].details["reading"]) if begun else None)


def _publish(link: Link | None, journal: PathLike | None) -> bool:
    if link is None or not link.repoint():
        return False
    if journal is not None:
        try:
            with closing(Journal(journal)) as opened:
                opened.prune(opened.mark_of(data_manifest(link.out).details["reading"]))
        except JournalUnavailable as error:  # The run is live, and the next update will prune.
            log.warning(error)
    return True


def _with_new_rows_held_out(data: Dataset, old: Dataset, numbers: np.ndarray) -> Dataset:
    """Hold out some of what the old run has not learned: half the users' latest events, or else random pairs.

    A cut by date would not do. One flood of junk could fill the held-out part, and be learned unchecked.
    """
    if data.reading["split_by"] in IN_TIME and "time" in old.timeline:
        events, latest = data.timeline, _latest_likes(data)
        is_chosen = latest > np.append(_latest_likes(old), -np.inf)[numbers[: data.n_users]]
        is_chosen &= np.random.default_rng(0).random(data.n_users) < 0.5
        return data.holding_out_events(events["time"] >= np.where(is_chosen, latest, np.inf)[events["user"]])
    pairs = numbers[data.train]
    candidates = (pairs != NEW).all(1) & ~is_among(pair_keys(*pairs.T), pair_keys(*old.train.T))
    return data.holding_out(candidates & (np.random.default_rng(0).random(len(pairs)) < CHECKED_SHARE))


def _latest_likes(data: Dataset) -> np.ndarray:
    """The time of each user's last like in training."""
    latest = np.full(data.n_users, -np.inf)
    for likes in training_likes(data):
        np.maximum.at(latest, likes["user"], likes["time"])
    return latest
