"""Choose how the log is split, and write its events and each split's pairs.

Memory holds arrays with an entry for each user or item. The events pass through in batches.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from dglkg.data import splits, store
from dglkg.data.build import Build
from dglkg.data.columns import column_option
from dglkg.data.database import Database
from dglkg.data.events.log import AS_GIVEN, OLDER_FORMAT
from dglkg.data.events.meaning import COUNTS
from dglkg.data.numbering import Catalogue
from dglkg.data.splits import IN_TIME, Census, Divide, Shares
from dglkg.data.timeline import LEAST_DATE, SPLITS, TRAIN, VALID, Events, Tally, whole_users
from dglkg.errors import DglkgError, option

# A split by date needs users who were there before it and came back after: this share of all who ever came
# back, or this many.
RETURNING_SHARE, RETURNING_USERS = 0.2, 1_000
NEW_ITEM_SHARE = 0.9  # A given test that has this share of its rows on new items is a test of new items.


def write_events(build: Build, catalogue: Catalogue, folder: Path) -> Tally:
    database = build.database
    _sort_events(build, folder)
    columns = database.columns_of("events")
    census = Census.of((events for events, _ in _batches(database, store.TIMELINE)), *catalogue)
    divide, cuts = _divider(build, census)
    has_one_source = f"count(DISTINCT source) = count(DISTINCT split) AND min(source) > {OLDER_FORMAT}"
    is_in_splits = (
        {*columns} <= {"user", "item", "time", "split", "was", "source"}
        and not census.has_repeats
        and not (folder / "ignored.parquet").exists()
        and database.value(f"SELECT {has_one_source} FROM events") is not False
    )
    present = {
        "weight": "strength" in columns or census.has_repeats,
        "event": "kind" in columns,
        "time": "time" in columns,
    }
    schema = store.schema_of("train", [name for name in present if present[name]])

    tally, is_trained, is_liked = Tally(), *np.zeros((2, catalogue.node_range.stop), bool)
    with ExitStack() as held:
        write_log, *write_splits = (
            held.enter_context(store.writer(folder, name, schema if name in SPLITS else None))
            for name in ("events", *SPLITS)
        )
        for events, table in _batches(database, columns):
            if present["weight"]:
                events = Events({**events.columns, "strength": np.array(events["strength"])})
            events = _divided(events, table["was"].fill_null(-1).to_numpy(), divide, cuts)
            tally.add(events)
            for number, (pairs, write) in enumerate(zip(events.pairs_by_split(), write_splits, strict=True)):
                write({"user": pairs.rows[:, 0], "item": pairs.rows[:, 1], **pairs.extras})
                (is_liked if number else is_trained)[pairs.rows] = True
            if not is_in_splits:
                write_log({name: table[name] for name in columns if name != "was"} | dict(events.columns))
    database.run("DROP TABLE events")
    _check(build, tally, np.split(is_liked & ~is_trained, [catalogue.first_node]))
    return tally


def _sort_events(build: Build, folder: Path) -> None:
    """Make the table `events`, by node numbers and in order. Rows that count for nothing are only stored."""
    database = build.database
    judged = database.columns_of("judged")
    given = [name for name in ("split", "source", *AS_GIVEN, "untimed") if name in judged]
    columns = ", ".join(
        dict.fromkeys(["was", *given, *(name for name in store.TIMELINE[2:] if name in judged)])
    )
    order = [
        "1",
        *({"time"} & {*given}),
        "2",
        *(["row"] if {*given} - {"split", "source", "time"} else ["split"]),
    ]
    database.run(f"""
        CREATE TABLE events AS SELECT users.number AS user, items.number AS item, {columns} FROM judged
        JOIN users ON users.old = user JOIN items ON items.old = item WHERE {COUNTS} ORDER BY {", ".join(order)}""")
    if database.count("events") < database.count("log"):
        ignored = f"""
            SELECT all_users.id AS user, all_items.id AS item, {", ".join(given)} FROM verdicts
            JOIN all_users ON all_users.number = user JOIN all_items ON all_items.number = item
            WHERE NOT ({COUNTS} AND user IN (SELECT old FROM users) AND item IN (SELECT old FROM items))
            ORDER BY row, 2"""
        store.write_all(folder, "ignored", database.batches(ignored))
    database.run("DROP TABLE log; DROP TABLE all_users; DROP TABLE all_items")


def _batches(database: Database, wanted: tuple[str, ...] | list[str]) -> Iterator[tuple[Events, pa.Table]]:
    columns = [name for name in database.columns_of("events") if name in wanted]
    for table in whole_users(database.batches(f"SELECT {', '.join(columns)} FROM events")):
        yield Events({name: table[name].to_numpy() for name in store.TIMELINE if name in columns}), table


def _divided(events: Events, earlier: np.ndarray, divide: Divide | None, cuts: list[float] | None) -> Events:
    """The events in their splits. `earlier` has the split that each had before an update, or -1."""
    is_free, found = events["split"] == TRAIN, events["split"].copy()
    free, undone_in = events.where(is_free), events["undone_in"]
    if cuts:
        found[is_free] = splits.by_date(cuts, free["time"])
        # A return after a cut must not reach back and change what was trained on.
        undone_in = np.maximum(undone_in, splits.by_date(cuts, events["undone_at"]))
    elif divide is None:
        found[is_free] = splits.as_before(events, earlier)[is_free]
    elif (earlier < 0).all():
        found[is_free] = divide(free)
    else:
        found[is_free] = splits.moved_forward(free, divide(free), earlier[is_free])
    return events.in_splits(found, undone_in)


def _divider(build: Build, census: Census) -> tuple[Divide | None, list[float] | None]:
    """How to divide the training table's events, or else the cuts of a split by date. With neither, they stay."""
    database, options, previous = build.database, build.options, build.inputs.previous
    columns, given = database.columns_of("events"), build.findings["given_splits"]
    likes = f"events WHERE split = {TRAIN}" + (" AND liked" if "liked" in columns else "")
    method = "date" if options.dates() else options.split_by
    if method in IN_TIME and "time" not in columns:
        if not previous and "valid" not in given:
            raise DglkgError(
                f"{option('split_by', method)} needs a timestamp column, and {build.origin('train')} has none; "
                f"name it with {column_option('timestamp')}"
            )
        method = "random"
    if previous or "valid" in given or not database.has_rows(likes):
        method = method or "random"
    build.findings["split_by"] = method = method or _suitable_method(build, likes)
    if "valid" in given or not database.has_rows(likes):
        return None, None
    if (dates := options.dates()) and not previous:
        cuts = np.nextafter(dates, -np.inf).tolist()
        # Updates move the cuts forward, and keep the shares that these dates gave.
        after = [
            database.count(f"{likes} AND time > '{cut!r}'::DOUBLE") / database.count(likes) for cut in cuts
        ]
        build.findings["split"] = f"{1 - after[0]}/{after[0] - after[1]}/{after[1]}"
        return None, cuts

    shares = options.shares()._replace(test=0.0) if "test" in given else options.shares()
    if previous:
        if method not in IN_TIME or not (previous.is_split_in_time or given):
            return None, None
        # A split that was folded into training stays so.
        shares = Shares(
            *(share if len(getattr(previous, name)) else 0.0 for name, share in shares._asdict().items())
        )
    if not any(shares):
        return None, None
    if method == "date":
        cuts = _date_cuts(database, likes, shares)
        for split in (
            TRAIN,
            VALID,
        ):  # No cut moves back, or a model would be measured on what it has learned.
            latest = database.value(f"SELECT max(time) FROM events WHERE split = {TRAIN} AND was <= {split}")
            cuts[split] = max(cuts[split], -np.inf if latest is None else latest)
        return None, cuts

    def on_disk(size: int) -> np.ndarray:
        return np.asarray(np.memmap(database.new_file(), np.uint32, "w+", shape=size + 1))[:size]

    return splits.by_census(method, census, shares, options.seed, on_disk), None


def _suitable_method(build: Build, likes: str) -> str:
    """The split that is most like the use that a model will be put to."""
    database = build.database
    if "test" in build.tables:
        new = f"SELECT avg((item NOT IN (SELECT item FROM {likes}))::INT) FROM events WHERE split > {VALID}"
        if (database.value(new) or 0) >= NEW_ITEM_SHARE:
            return "item"
    if "time" not in database.columns_of("events"):
        return "random"
    [(first, last)] = database.rows(f"SELECT min(time), max(time) FROM {likes}")
    if first == last:
        return "random"
    shares = build.options.shares()
    cut = _date_cuts(database, likes, shares if any(shares) else Shares(0.1, 0.0))[TRAIN]
    [(came_back, across, from_the_start)] = database.rows(f"""
        SELECT count(*), count(*) FILTER (last > '{cut!r}'::DOUBLE), count(*) FILTER (first = '{first!r}'::DOUBLE)
        FROM (SELECT min(time) AS first, max(time) AS last FROM {likes} GROUP BY user)
        WHERE first < last AND first <= '{cut!r}'::DOUBLE""")
    # Times that count from the start for each user say nothing of who came first.
    is_own_order = last < LEAST_DATE and from_the_start > came_back / 2
    return (
        "date" if across >= min(RETURNING_SHARE * came_back, RETURNING_USERS) and not is_own_order else "time"
    )


def _date_cuts(database: Database, likes: str, shares: Shares) -> list[float]:
    def rows_before(time: float) -> int:
        return database.count(f"{likes} AND time < '{time!r}'::DOUBLE")

    return splits.date_cuts(database.count(likes), shares, partial(_time_of, database, likes), rows_before)


def _time_of(database: Database, likes: str, place: int) -> float:
    """The time at a place in the sorted times. Narrowing a histogram takes a few passes, and no sort."""
    [(low, high)] = database.rows(f"SELECT min(time), max(time) FROM {likes}")
    while low < high:
        start, stop = (f"'{end!r}'::DOUBLE" for end in (low, high))
        for low, high, count in database.rows(f"""
            SELECT min(time), max(time), count(*) FROM {likes} AND time BETWEEN {start} AND {stop}
            GROUP BY floor((time - {start}) / ({stop} - {start}) * 8192) ORDER BY 1"""):  # noqa: B007
            if place < count:
                break
            place -= count
    return low


def _check(build: Build, tally: Tally, only_held_out: list[np.ndarray]) -> None:
    options, method = build.options, build.findings["split_by"]
    if build.is_addition or "train" not in build.tables:
        return
    if not tally.likes["train"]:
        why = ", ".join(f"{reason}: {count:,}" for reason, count in build.report.dropped.items())
        why = "all come after the first date" if any(tally.likes.values()) and options.dates() else why
        raise DglkgError(
            f"{build.origin('train')} leaves no interactions to train on ({why or 'it has no rows'}); check "
            f"the table, {option('min_rating')}, {option('event_weights')} and {option('min_count')}"
        )
    if method in IN_TIME and "valid" not in build.tables:
        for split, wanted in zip(SPLITS[1:], options.dates() or options.shares(), strict=True):
            if wanted and not tally.likes[split]:
                build.report.warnings.append(
                    f"the {split} split is empty, since no event is late enough for it"
                )
    # Newcomers are what a split by date or by item is meant to hold.
    for role, nodes, expected_in in zip(
        ("users", "items"), only_held_out, (["date"], ["date", "item"]), strict=True
    ):
        if method not in expected_in:
            build.report.warn(nodes.sum(), f"{role} seen only in validation or test")
