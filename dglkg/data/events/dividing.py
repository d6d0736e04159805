"""Choose how the database's view `events` is split, at first and in an update."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from dglkg.data import splits
from dglkg.data.build import Build
from dglkg.data.database import Database, double
from dglkg.data.kinds import column_option
from dglkg.data.splits import IN_TIME, Census, Divide, Shares
from dglkg.data.timeline import LEAST_DATE, NEVER, TEST, TRAIN, VALID, Events
from dglkg.errors import DglkgError, option

# A split by date needs users with events on both sides of it: a fifth of those who ever came back, but no
# fewer than the first number here, and no more than the second.
ACROSS_SHARE, ACROSS_USERS = 0.2, (10, 1_000)
BINS = 16_384  # Two passes then tell the seconds of several years apart.
NEW_ITEM_SHARE = 0.9  # A given test with this share of its rows on new items is a test of new items.


class Plan(NamedTuple):
    """How to split the events that no table of the user's holds out. With no `divide`, they stay put."""

    divide: Callable[[Events, np.ndarray], np.ndarray] | None = None
    is_in_time: bool = False

    def apply(self, events: Events, earlier: np.ndarray) -> Events:
        """These events in their splits. `earlier` has the split that each had before an update, or -1."""
        is_free, found = events["split"] == TRAIN, events["split"].copy()
        if self.divide:
            found[is_free] = self.divide(events.where(is_free), earlier[is_free])
        elif (earlier > TRAIN).any():
            found[is_free] = splits.as_before(events, earlier)[is_free]
        undone_in = np.array(events["undone_in"])
        if self.is_in_time and (is_undone := undone_in < NEVER).any():
            # A return after a cut must not reach back and change what was trained on. Complex numbers sort
            # by their real part first, which finds the user's moment.
            moments = events["user"] + 1j * events["time"]
            undoing = np.searchsorted(
                moments, events["user"][is_undone] + 1j * events["undone_at"][is_undone]
            )
            undone_in[is_undone] = np.maximum(undone_in[is_undone], found[undoing])
        return events.in_splits(found, undone_in)


def _by_date(cuts: list[float]) -> Plan:
    return Plan(lambda events, _: splits.by_date(cuts, events["time"]), is_in_time=True)


def _by_user(divide: Divide, events: Events, earlier: np.ndarray) -> np.ndarray:
    return splits.moved_forward(events, divide(events), earlier) if (earlier >= 0).any() else divide(events)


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
        dates[1] = np.inf if "test" in build.tables else dates[1]
        # Updates will move the cuts forward, and keep the shares that these dates gave.
        train, before_test = (times.before(date) / times.count for date in dates)
        build.findings["split"] = f"{train}/{before_test - train}/{1 - before_test}"
        return _by_date(np.nextafter(dates, -np.inf).tolist())

    shares = _shares(build, method)
    if not any(shares):
        return Plan()
    if method != "date" or not times:
        divide = splits.by_census(method, census, shares, options.seed, partial(_on_disk, database))
        return Plan(partial(_by_user, divide), method in IN_TIME)
    cuts = times.cuts(shares)
    if previous:  # No cut moves back, or the updated run would be measured on what it has learned.
        latest = f"SELECT coalesce(max(time), '-inf') FROM events WHERE split = {TRAIN} AND was <= "
        cuts = [max(cuts[split], database.value(f"{latest}{split}")) for split in (TRAIN, VALID)]
    return _by_date(cuts)


def _shares(build: Build, method: str) -> Shares:
    """The shares to hold out anew."""
    previous, given = build.inputs.previous, build.findings["given_splits"]
    if previous and (method not in IN_TIME or not (previous.is_split_in_time or given)):
        return Shares(0.0, 0.0)
    return build.options.shares()._replace(**dict.fromkeys([*given, *build.findings["folded"]], 0.0))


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
