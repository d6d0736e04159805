"""From interaction tables to users, a catalogue and three splits."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dglkg.data import splits, values
from dglkg.data.options import Options
from dglkg.data.report import Report
from dglkg.data.splits import TEST, TRAIN, VALID
from dglkg.data.table import Table, sorted_ids
from dglkg.errors import DglkgError


@dataclass(frozen=True)
class Interactions:
    users: pa.Array
    items: pa.Array
    pairs: np.ndarray  # distinct and sorted: a place in `users`, a place in `items`
    splits: np.ndarray


def gather(
    tables: Mapping[int, Table], listed: Table | None, options: Options, report: Report
) -> Interactions:
    """`tables` holds each given split's table, and `listed` is the items table."""
    users = sorted_ids(table["user"].distinct() for table in tables.values())
    items = sorted_ids(table["item"].distinct() for table in (*tables.values(), listed) if table is not None)
    if not tables:
        return Interactions(users, items, np.empty((0, 2), np.int32), np.empty(0, np.int8))
    if options.min_rating is not None and "rating" not in tables[TRAIN].columns:
        raise DglkgError(
            f"--min-rating needs a rating column, and {tables[TRAIN].origin} has none; "
            "name it with --column rating=HEADING"
        )
    tables = {split: _liked(table, options.min_rating, report) for split, table in sorted(tables.items())}
    pairs, given, times = _distinct_pairs(tables, users, items, options, report)
    if options.min_count > 1:
        core = _core(pairs, options.min_count)
        report.drop("below_min_count", len(core) - core.sum())
        pairs, given, times = pairs[core], given[core], None if times is None else times[core]
        items, pairs[:, 1] = _only_used(items, pairs[:, 1], "items_below_min_count", report)
    if not (given == TRAIN).any():
        why = (
            ", ".join(f"{reason}: {count:,}" for reason, count in report.dropped.items()) or "it has no rows"
        )
        raise DglkgError(
            f"{tables[TRAIN].origin} leaves no interactions to train on ({why}); "
            "check the table, --min-rating and --min-count"
        )
    users, pairs[:, 0] = _only_used(users, pairs[:, 0], "users_left_with_nothing", report)
    divided = _divide(pairs, given, times, set(tables), options)
    for column, name in enumerate(("users", "items")):
        trained = np.bincount(pairs[divided == TRAIN, column], minlength=pairs[:, column].max() + 1) > 0
        if options.split_by != "item" or name == "users":
            unseen = np.unique(pairs[~trained[pairs[:, column]], column])
            report.warn(len(unseen), f"{name} seen only in validation or test")
    return Interactions(users, items, pairs, divided)


def _liked(table: Table, min_rating: float | None, report: Report) -> Table:
    if "label" in table.columns:
        liked = values.numbers(table, "label", strict=True) > 0
        warning = f"{table.origin}: rows whose label is zero, negative or empty, left out"
        report.drop("zero_label", len(table) - liked.sum(), warning)
        table = table.keep(liked)
    if "rating" not in table.columns:
        return table
    ratings = values.numbers(table, "rating", strict=min_rating is not None)
    if min_rating is not None:
        report.drop("below_min_rating", (ratings < min_rating).sum())
        report.drop("no_rating", np.isnan(ratings).sum(), f"{table.origin}: rows with no rating, left out")
        return table.keep(ratings >= min_rating)
    warning = f"{table.origin}: rows rated zero or less, left out (--min-rating can keep them)"
    report.drop("zero_rating", (ratings <= 0).sum(), warning)
    return table.keep(~(ratings <= 0))


def _distinct_pairs(
    tables: Mapping[int, Table], users: pa.Array, items: pa.Array, options: Options, report: Report
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each pair once, with the earliest split and time that it has."""
    keys = np.concatenate(
        [
            t["user"].places(users).astype(np.int64) * len(items) + t["item"].places(items)
            for t in tables.values()
        ]
    )
    given = np.concatenate([np.full(len(table), split, np.int8) for split, table in tables.items()])
    order = np.argsort(keys, kind="stable")
    keys, given = keys[order], given[order]
    first = np.diff(keys, prepend=-1) != 0
    overlaps = (~first & (np.diff(given, prepend=TRAIN) != 0)).sum()
    report.drop("repeated_interactions", (~first).sum() - overlaps, "repeated interactions, kept once")
    report.drop("in_two_splits", overlaps, "interactions in two splits, kept in the earlier one")
    times = None
    if options.split_by == "time" and VALID not in tables and len(tables[TRAIN]):
        times = np.full(len(keys), np.inf)
        times[: len(tables[TRAIN])] = values.times(tables[TRAIN], options.date_format)
        times = np.minimum.reduceat(times[order], np.flatnonzero(first))
    return np.stack(np.divmod(keys[first], len(items)), axis=1).astype(np.int32), given[first], times


def _core(pairs: np.ndarray, least: int) -> np.ndarray:
    """The rows left when users and items with fewer than `least` are removed, over and over."""
    rows = np.arange(len(pairs))
    while True:
        users, items = pairs[rows].T
        enough = (np.bincount(users)[users] >= least) & (np.bincount(items)[items] >= least)
        if enough.all():
            return np.bincount(rows, minlength=len(pairs)) > 0
        rows = rows[enough]


def _only_used(ids: pa.Array, places: np.ndarray, reason: str, report: Report) -> tuple[pa.Array, np.ndarray]:
    used = np.bincount(places, minlength=len(ids)) > 0
    report.drop(reason, len(ids) - used.sum())
    return ids.filter(pa.array(used)), (np.cumsum(used) - 1)[places]


def _divide(
    pairs: np.ndarray, given: np.ndarray, times: np.ndarray | None, files: set[int], options: Options
) -> np.ndarray:
    rng = np.random.default_rng(options.seed)
    valid, test = options.shares()
    if options.split_by == "item":
        if files != {TRAIN}:
            raise DglkgError("--split-by item makes its own splits; give all interactions as one table")
        return splits.by_item(pairs[:, 1], (valid, test), rng)
    if VALID in files:
        return given
    rows = given == TRAIN
    shares = (valid, 0.0 if TEST in files else test)
    divided = given.copy()
    divided[rows] = splits.by_user(pairs[rows, 0], None if times is None else times[rows], shares, rng)
    return divided
