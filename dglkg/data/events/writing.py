"""Write the events and each split's pairs.

Memory holds arrays with an entry for each user or item. The events pass through in batches.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from dglkg.data import store
from dglkg.data.build import Build
from dglkg.data.database import Database, rows_in
from dglkg.data.events.dividing import plan_split
from dglkg.data.events.log import AS_GIVEN, ONLY_PAIRS
from dglkg.data.events.meaning import COUNTS
from dglkg.data.numbering import Catalogue
from dglkg.data.splits import IN_TIME, Census
from dglkg.data.timeline import SPLITS, Events, Tally, whole_users
from dglkg.errors import DglkgError, option

_IN_PAIRS = {"user", "item", "time", "split", "was", "source"}  # what the splits' files can stand for


def write_events(build: Build, catalogue: Catalogue, folder: Path) -> Tally:
    database = build.database
    has_ignored = _sort_events(build, folder)
    columns = database.columns_of("events")
    census = Census.of((events for events, _ in _batches(database, store.TIMELINE)), *catalogue)
    plan = plan_split(build, census)
    one_file_each = f"count(DISTINCT source) = count(DISTINCT split) AND min(source) > {ONLY_PAIRS}"
    needs_log = has_ignored or census.has_repeats or not _IN_PAIRS.issuperset(columns)
    needs_log = needs_log or database.value(f"SELECT NOT ({one_file_each}) FROM events")
    is_weighted = "strength" in columns or census.has_repeats
    extras = {"weight": is_weighted, "event": "kind" in columns, "time": "time" in columns}
    schema = store.schema_of("train", filter(extras.get, extras))

    tally, (is_trained, is_held_out) = Tally(), np.zeros((2, catalogue.node_range.stop), bool)
    with ExitStack() as held:
        write_log = held.enter_context(store.writer(folder, "events"))
        write_splits = [held.enter_context(store.writer(folder, split, schema)) for split in SPLITS]
        for events, table in _batches(database, columns):
            if is_weighted:
                events = Events({**events.columns, "strength": np.array(events["strength"])})
            events = plan.apply(events, table["was"].fill_null(-1).to_numpy())
            tally.add(events)
            for split, (pairs, write) in enumerate(zip(events.pairs_by_split(), write_splits, strict=True)):
                write({"user": pairs.rows[:, 0], "item": pairs.rows[:, 1], **pairs.extras})
                (is_held_out if split else is_trained)[pairs.rows] = True
            if needs_log:
                write_log({name: table[name] for name in columns if name != "was"} | dict(events.columns))
    database.run("DROP TABLE all_users; DROP TABLE all_items")
    if "train" in build.tables and not build.is_addition:
        _check(build, tally, *np.split(is_held_out & ~is_trained, [catalogue.first_node]))
    return tally


def _sort_events(build: Build, folder: Path) -> bool:
    """Make the view `events` of the rows that count, in order. Store any others, and say if there are."""
    database = build.database
    judged = database.columns_of("judged")
    given = [name for name in ("split", "source", *AS_GIVEN, "untimed") if name in judged]
    derived = [name for name in store.TIMELINE[2:] if name in judged and name not in given]
    # The rows' order is kept where it can matter, as between two ratings. Sorting by it takes much room.
    last = "source" if _IN_PAIRS.issuperset(given) else "row"
    is_kept = f"{COUNTS} AND user NOT IN (FROM dropped_users) AND item NOT IN (FROM dropped_items)"
    events = database.keep(f"""
        SELECT user, item, was, {", ".join(given + derived)} FROM judged
        WHERE {is_kept} ORDER BY user, {"time," if "time" in given else ""} item, {last}""")
    database.run(f"CREATE VIEW events AS FROM {rows_in(events)}")
    if has_ignored := database.count("events") < database.count("log"):
        ignored = f"""
            SELECT all_users.id AS user, all_items.id AS item, {", ".join(given)} FROM verdicts
            JOIN all_users ON all_users.number = user JOIN all_items ON all_items.number = item
            WHERE NOT ({is_kept}) ORDER BY row, all_items.id"""
        store.write_all(folder, "ignored", database.batches(ignored))
    database.run("DROP TABLE log")
    return has_ignored


def _batches(database: Database, wanted: Sequence[str]) -> Iterator[tuple[Events, pa.Table]]:
    columns = [name for name in database.columns_of("events") if name in wanted]
    numbers = {end: _node_numbers(database, f"{end}s") for end in ("user", "item")}
    for table in whole_users(database.batches(f"SELECT {', '.join(columns)} FROM events")):
        for place, end in enumerate(numbers):  # This is several times as fast as a join.
            table = table.set_column(place, end, numbers[end].take(table[end]))
        yield Events({name: table[name].to_numpy() for name in store.TIMELINE if name in columns}), table


def _node_numbers(database: Database, name: str) -> pa.Array:
    """The node number of each user or item of the log, which is null for one that was dropped."""
    query = f"SELECT {name}.number FROM all_{name} AS found LEFT JOIN {name} USING (id) ORDER BY found.number"
    return pa.chunked_array([batch[0] for batch in database.batches(query)], pa.int32()).combine_chunks()


def _check(build: Build, tally: Tally, new_users: np.ndarray, new_items: np.ndarray) -> None:
    options, method, report = build.options, build.findings["split_by"], build.report
    if not tally.likes["train"]:
        why = ", ".join(f"{reason}: {count:,}" for reason, count in report.dropped.items())
        if options.dates() and any(tally.likes.values()):
            why = f"none is before the first date of {option('split')}"
        raise DglkgError(
            f"{build.origin('train')} leaves no interactions to train on ({why or 'it has no rows'}); check "
            f"the table, {option('min_rating')}, {option('event_weights')} and {option('min_count')}"
        )
    for split, is_wanted in zip(SPLITS[1:], options.dates() or options.shares(), strict=True):
        if is_wanted and not tally.likes[split] and method in IN_TIME and "valid" not in build.tables:
            report.warnings.append(f"the {split} split is empty, since too few events come after others")
    # Newcomers are what a split by date or by item is meant to hold.
    if method != "date":
        report.warn(new_users.sum(), "users seen only in validation or test")
    if method not in ("date", "item"):
        report.warn(new_items.sum(), "items seen only in validation or test")
