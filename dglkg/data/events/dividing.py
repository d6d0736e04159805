"""Choose how the database's table `events` is split, at first and in an update."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dglkg.data import splits
from dglkg.data.build import Build
from dglkg.data.columns import column_option
from dglkg.data.database import Database, double
from dglkg.data.splits import IN_TIME, Census, Divide, Shares
from dglkg.data.timeline import LEAST_DATE, TEST, TRAIN, VALID, Events
from dglkg.errors import DglkgError, option

# A split by date needs users with events on both sides of it: a fifth of those who ever came back, but no
# fewer than the first number here, and no more than the second.
ACROSS_SHARE, ACROSS_USERS = 0.2, (10, 1_000)
NEW_ITEM_SHARE = 0.9  # A given test with this share of its rows on new items is a test of new items.


class Plan(NamedTuple):
    """How to split the events that no table of the user's holds out. With neither field, none is moved."""

    divide: Divide | None = None
    cuts: list[float] | None = None  # for a split by date

    def apply(self, events: Events, earlier: np.ndarray) -> Events:
        """These events in their splits. `earlier` has the split that each had before an update, or -1."""
        is_free, found = events["split"] == TRAIN, events["split"].copy()
        undone_in = events["undone_in"]
        if self.cuts:
            found[is_free] = splits.by_date(self.cuts, events["time"][is_free])
            # A return after a cut must not reach back and change what was trained on.
            undone_in = np.maximum(undone_in, splits.by_date(self.cuts, events["undone_at"]))
        elif self.divide:
            found[is_free] = self.divide(free := events.where(is_free))
            if (earlier >= 0).any():
                found[is_free] = splits.moved_forward(free, found[is_free], earlier[is_free])
        elif (earlier > TRAIN).any():
            found[is_free] = splits.as_before(events, earlier)[is_free]
        return events.in_splits(found, undone_in)


def plan_split(build: Build, census: Census) -> Plan:
    """The plan that the options or the data call for. Its method is remembered."""
    database, options, previous = build.database, build.options, build.inputs.previous
    columns = database.columns_of("events")
    likes = f"events WHERE split = {TRAIN}" + (" AND liked" if "liked" in columns else "")
    method = "date" if options.dates() else options.split_by
    if "valid" in build.findings["given_splits"] or not database.has_rows(likes):
        build.findings["split_by"] = "random"
        return Plan()
    if method in IN_TIME and "time" not in columns:
        if not previous:
            raise DglkgError(
                f"{option('split_by', method)} needs a timestamp column, and {build.origin('train')} has "
                f"none; name it with {column_option('timestamp')}"
            )
        method = "random"
    method = build.findings["split_by"] = method or ("random" if previous else _suitable_method(build, likes))
    if dates := options.dates():
        # Updates will move the cuts forward, and keep the shares that these dates gave.
        train, before_test = (_rows_before(database, likes, date) / database.count(likes) for date in dates)
        build.findings["split"] = f"{train}/{before_test - train}/{1 - before_test}"
        return Plan(cuts=np.nextafter(dates, -np.inf).tolist())

    shares = _shares(build, method)
    if not any(shares):
        return Plan()
    if method != "date":
        return Plan(splits.by_census(method, census, shares, options.seed, partial(_on_disk, database)))
    # No cut moves back, or a run that is updated would be measured on what it has learned.
    latest = f"SELECT coalesce(max(time), '-inf') FROM events WHERE split = {TRAIN} AND was <= "
    earliest_cuts = [database.value(f"{latest}{split}") for split in (TRAIN, VALID)]
    return Plan(cuts=np.maximum(_date_cuts(database, likes, shares), earliest_cuts).tolist())


def _shares(build: Build, method: str) -> Shares:
    """The shares to hold out anew."""
    (valid, test), previous = build.options.shares(), build.inputs.previous
    has_given_test = "test" in build.findings["given_splits"]
    if previous is None:
        return Shares(valid, 0.0 if has_given_test else test)
    if method not in IN_TIME or not (previous.is_split_in_time or has_given_test):
        return Shares(0.0, 0.0)
    held = np.unique(previous.timeline["split"])  # A split that was folded into training stays so.
    return Shares(valid if VALID in held else 0.0, test if TEST in held and not has_given_test else 0.0)


def _suitable_method(build: Build, likes: str) -> str:
    """The split that is most like the use that a model will be put to."""
    database = build.database
    is_new = f"""
        SELECT avg((item NOT IN (SELECT DISTINCT item FROM {likes}))::INT) FROM events WHERE split = {TEST}"""
    if "test" in build.tables and (database.value(is_new) or 0) >= NEW_ITEM_SHARE:
        return "item"
    if "time" not in database.columns_of("events"):
        return "random"
    [(first, last)] = database.rows("SELECT min(time), max(time) FROM events")
    if first == last:
        return "random"
    shares = _shares(build, "date")
    cut = double(_date_cuts(database, likes, shares if any(shares) else Shares(0.1, 0.0))[TRAIN])
    [(users, came_back, across, from_the_start)] = database.rows(f"""
        SELECT count(*), count(*) FILTER (first < last), count(*) FILTER (last > {cut}),
            count(*) FILTER (first = {double(first)})
        FROM (SELECT min(time) AS first, max(time) AS last FROM {likes} GROUP BY user)
        WHERE first <= {cut}""")
    if last < LEAST_DATE and from_the_start > users / 2:  # Each user's times count from their own start.
        return "time"
    if not came_back:  # Then nobody has a latest event to hold out.
        return "date" if users >= ACROSS_USERS[0] else "time"
    return "date" if across >= np.clip(ACROSS_SHARE * came_back, *ACROSS_USERS) else "time"


def _date_cuts(database: Database, likes: str, shares: Shares) -> list[float]:
    time_of, rows_before = (partial(function, database, likes) for function in (_time_of, _rows_before))
    return splits.date_cuts(database.count(likes), shares, time_of, rows_before)


def _rows_before(database: Database, likes: str, time: float) -> int:
    return database.count(f"{likes} AND time < {double(time)}")


def _time_of(database: Database, likes: str, place: int) -> float:
    """The time at a place in the sorted times. Narrowing a histogram takes a few passes, and no sort."""
    [(low, high)] = database.rows(f"SELECT min(time), max(time) FROM {likes}")
    while low < high:
        bins = database.rows(f"""
            SELECT min(time), max(time), count(*) FROM {likes}
            AND time BETWEEN {double(low)} AND {double(high)}
            GROUP BY floor((time - {double(low)}) / {double(high - low)} * 8192) ORDER BY 1""")
        before = np.cumsum([0] + [count for *_, count in bins])
        chosen = np.searchsorted(before, place, "right") - 1
        (low, high, _), place = bins[chosen], place - before[chosen]
    return low


def _on_disk(database: Database, size: int) -> np.ndarray:
    return np.asarray(np.memmap(database.new_file(), np.uint32, "w+", shape=size + 1))[:size]
