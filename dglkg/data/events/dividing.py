"""Choose how the database's table `events` is split, at first and in an update."""

from functools import cache, partial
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
BINS = 16_384  # Two passes then tell the seconds of several years apart.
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
    times = _Times(database, likes) if "time" in columns else None
    method = method or ("random" if previous else _suitable_method(build, likes, times))
    build.findings["split_by"] = method
    if times and (dates := options.dates()):
        # Updates will move the cuts forward, and keep the shares that these dates gave.
        train, before_test = (times.before(date) / times.count for date in dates)
        build.findings["split"] = f"{train}/{before_test - train}/{1 - before_test}"
        return Plan(cuts=np.nextafter(dates, -np.inf).tolist())

    shares = _shares(build, method)
    if not any(shares):
        return Plan()
    if method != "date" or not times:
        return Plan(splits.by_census(method, census, shares, options.seed, partial(_on_disk, database)))
    cuts = times.cuts(shares)
    if previous:  # No cut moves back, or the updated run would be measured on what it has learned.
        latest = f"SELECT coalesce(max(time), '-inf') FROM events WHERE split = {TRAIN} AND was <= "
        cuts = [max(cuts[split], database.value(f"{latest}{split}")) for split in (TRAIN, VALID)]
    return Plan(cuts=cuts)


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


def _suitable_method(build: Build, likes: str, times: "_Times | None") -> str:
    """The split that is most like the use that a model will be put to."""
    database = build.database
    is_new = f"""
        SELECT avg((item NOT IN (SELECT DISTINCT item FROM {likes}))::INT) FROM events WHERE split = {TEST}"""
    if "test" in build.tables and (database.value(is_new) or 0) >= NEW_ITEM_SHARE:
        return "item"
    if not times or not database.has_rows(f"events WHERE time != {double(times.first)}"):
        return "random"
    shares = _shares(build, "date")
    cut = double(times.cuts(shares if any(shares) else Shares(0.1, 0.0))[TRAIN])
    [(users, came_back, across, from_the_start)] = database.rows(f"""
        SELECT count(*), count(*) FILTER (first < last), count(*) FILTER (last > {cut}),
            count(*) FILTER (first = {double(times.first)})
        FROM (SELECT min(time) AS first, max(time) AS last FROM {likes} GROUP BY user)
        WHERE first <= {cut}""")
    if (
        times.last < LEAST_DATE and from_the_start > users / 2
    ):  # Each user's times count from their own start.
        return "time"
    if not came_back:  # Then nobody has a latest event to hold out.
        return "date" if users >= ACROSS_USERS[0] else "time"
    return "date" if across >= np.clip(ACROSS_SHARE * came_back, *ACROSS_USERS) else "time"


class _Times:
    """Answers about the sorted times of some events. Histograms give them in a few passes, with no sort."""

    def __init__(self, database: Database, rows: str) -> None:
        self.database, self.rows = database, rows
        [(self.count, self.first, self.last)] = database.rows(
            f"SELECT count(*), min(time), max(time) FROM {rows}"
        )
        self._bins = cache(self._histogram)

    def cuts(self, shares: Shares) -> list[float]:
        return splits.date_cuts(self.count, shares, self.at, self.before)

    def at(self, place: int) -> float:
        low, high = self.first, self.last
        while low < high:
            bins = self._bins(low, high)
            ends = np.cumsum(bins[:, 2])
            chosen = np.searchsorted(ends, place, "right")
            low, high, count = bins[chosen]
            place -= ends[chosen] - count
        return low

    def before(self, time: float) -> int:
        """How many are earlier than this."""
        low, high, count = self.first, self.last, self.count
        earlier = 0
        while low < time <= high:
            bins = self._bins(low, high)
            chosen = np.searchsorted(bins[:, 1], time)
            (low, high, count), earlier = bins[chosen], earlier + bins[:chosen, 2].sum()
        return int(earlier + count if time > high else earlier)

    def _histogram(self, low: float, high: float) -> np.ndarray:
        """The least time, the greatest and the count in each bin."""
        return np.array(
            self.database.rows(f"""
            SELECT min(time), max(time), count(*) FROM {self.rows}
            AND time BETWEEN {double(low)} AND {double(high)}
            GROUP BY floor((time - {double(low)}) / {double(high - low)} * {BINS}) ORDER BY 1""")
        )


def _on_disk(database: Database, size: int) -> np.ndarray:
    return np.asarray(np.memmap(database.new_file(), np.uint32, "w+", shape=size + 1))[:size]
