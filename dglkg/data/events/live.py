"""Lay one user's events from the journal over their stored ones.

A request cannot wait for the database, so this is the plain twin of `meaning` and `undoing`, a row at a time.
A property test holds the two to the same results.
"""

import math
from collections.abc import Callable, Sequence, Set
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dglkg.data.contents import Contents
from dglkg.data.events.log import JOURNAL
from dglkg.data.events.meaning import MAX_EVENTS, PLAIN_EVENT, is_measured, rating_scale, usual_weight
from dglkg.data.journal import Event
from dglkg.data.numbering import ITEM
from dglkg.data.timeline import NEVER, TRAIN, Events
from dglkg.errors import DglkgError

# What an event says of its item.
LIKED, RATED_LOW, TAKEN_BACK, NOTHING = range(4)
REMEMBERED_ITEMS, REMEMBERED_EFFECTS = 200_000, 10_000
Cells = tuple[str | None, float | None, float | None]  # an event's name, rating and quantity


class Effect(NamedTuple):
    verdict: int
    strength: float
    kind: int  # a place in the data's `event_names`, or -1
    amount: float  # the pieces that it buys or returns, or 0 if it does not count them
    is_rated: bool


class Meaning:
    """Reads events as one data set's rows were read. Threads may share it."""

    def __init__(self, data: Contents, ratings: Callable[[], Sequence[float]]) -> None:
        """`ratings` gives a sample of the journal's, which show the scale if the data has none."""
        reading, self.data, self.ratings = data.reading, data, ratings
        self.weights = {name.lower(): each for name, each in (reading.get("event_weights") or {}).items()}
        self.least, self.middle = reading.get("min_rating"), reading.get("found_middle_rating")
        self.kinds = {name.lower(): kind for kind, name in enumerate(data.event_names)}
        self.names = reading.get("found_events", list(self.kinds))  # None if they were too many to read
        self.reads_names = bool(self.weights) or self.names is not None
        self.effect = lru_cache(REMEMBERED_EFFECTS)(self._effect)
        self._known_nodes: dict[str, int] = {}

    def check_names(self, new: Set[str], journals: Set[str]) -> None:
        """Refuse names of events, in lower case, that an update could not read as they are meant."""
        if self.weights:
            if unlisted := [name for name in new - self.weights.keys() if usual_weight(name) > 0]:
                listed = ", ".join(self.weights)
                raise DglkgError(f"the data has no weight for the event {min(unlisted)!r}, only for {listed}")
        elif self.names is not None and len({*self.names, *journals, *new, ""}) > MAX_EVENTS:
            raise DglkgError("there are too many kinds of event; use a few names, such as view and buy")

    def _effect(self, cells: Cells, lowest_like: float) -> Effect:
        name, rating, quantity = cells
        name, weight, verdict = name if self.reads_names else None, 1.0, LIKED
        if name is not None:
            # Given weights leave out every other event that would be a like.
            is_left_out = bool(self.weights) if name else any(each > 0 for each in self.weights.values())
            weight = self.weights.get(name.lower(), min(usual_weight(name), 0 if is_left_out else 1))
        if weight == 0:
            verdict = NOTHING
        elif weight < 0 or (quantity or 0) < 0:
            verdict = TAKEN_BACK
        elif rating is not None and (rating < lowest_like or (self.least is None and rating <= 0)):
            verdict = RATED_LOW
        elif quantity == 0 and not name:
            verdict = NOTHING
        amount = min(abs(quantity), 1e12) if quantity and is_measured(name or "") else 0
        kind = self.kinds.get((name or PLAIN_EVENT).lower(), -1)
        return Effect(verdict, weight, kind, amount, rating is not None and not math.isnan(rating))

    def _lowest_like(self, ratings: Sequence[float | None]) -> float:
        known = self.middle if self.least is None else self.least
        if known is not None or set(ratings) == {None}:
            return known or 0
        sample = np.minimum(self.ratings() or [0], 101).round(2)
        return sum(rating_scale(*np.unique(sample, return_counts=True)) or [0]) / 2

    def _nodes(self, items: Sequence[str]) -> np.ndarray:
        """Each item's node, or -1."""
        if len(self._known_nodes) > REMEMBERED_ITEMS:
            self._known_nodes = {}
        nodes = self._known_nodes
        if missing := [item for item in items if item not in nodes]:
            nodes.update(zip(missing, self.data.numbers_or(ITEM, missing, -1).tolist(), strict=True))
        return np.array([nodes[item] for item in items], np.int32)

    def over(self, stored: Events, first_row: int, events: Sequence[Event]) -> Events:
        """One user's `stored` events, which begin at `first_row` of the data's log, and then these.

        The new ones are in the training split, and the column "is_new" marks them. Those that say nothing,
        or are of items that the data lacks, are left out.
        """
        _, ids, names, ratings, quantities, times = zip(*events, strict=True)
        cells, lowest_like = list(zip(names, ratings, quantities, strict=True)), self._lowest_like(ratings)
        effects = [self.effect(each, lowest_like) for each in cells]
        columns, count = _appended(stored, self._nodes(ids), times, effects), len(stored)
        items, moments, is_kept = columns["item"], columns["time"], columns["item"] >= 0
        is_kept[count:] &= [effect.verdict != NOTHING for effect in effects]

        # A file may hold the same row, if the run was prepared from a log that the server was sent too.
        for place in count + np.flatnonzero(moments[count:] <= moments[:count].max(initial=-np.inf)):
            twins = np.flatnonzero((items[:count] == items[place]) & (moments[:count] == moments[place]))
            is_kept[place] &= not any(
                self._is_in_a_file(cells[place - count], row) for row in (first_row + twins).tolist()
            )

        def effect_at(place: int) -> Effect:
            return (
                effects[place - count]
                if place >= count
                else self.effect(self._stored_cells(first_row + place), lowest_like)
            )

        # Only where some event is no like can another be undone.
        for item in set(items[is_kept & ~columns["liked"]].tolist()).intersection(items[count:].tolist()):
            places = np.flatnonzero(is_kept & (items == item)).tolist()
            undone = _undone(list(map(effect_at, places)), moments[places].tolist())
            columns["undone_in"][places] = np.where(undone, TRAIN, NEVER)
        order = np.lexsort((items, moments))
        return Events(columns).where(order[is_kept[order]])

    def _stored(self, column: str, row: int) -> Any:
        log = self.data.log
        return log[column][row].as_py() if log and column in log.column_names else None

    def _stored_cells(self, row: int) -> Cells:
        return self._stored("event", row), self._stored("rating", row), self._stored("quantity", row)

    def _is_in_a_file(self, cells: Cells, row: int) -> bool:
        """Whether this row of the log is from a file, and has every cell that an event states."""
        pairs = zip(cells, self._stored_cells(row), strict=True)
        return (self._stored("source", row) or 0) > JOURNAL and all(
            ours in (None, theirs) for ours, theirs in pairs
        )


def _appended(
    stored: Events, nodes: np.ndarray, times: Sequence[float], effects: list[Effect]
) -> dict[str, np.ndarray]:
    """The columns of the stored events, and then of the new ones."""
    verdicts, strengths, kinds, *_ = zip(*effects, strict=True)
    count, columns = len(stored), {}
    for name, dtype, default, added in (
        ("user", np.int32, 0, 0),
        ("item", np.int32, 0, nodes),
        ("time", np.float64, 0, times),
        ("split", np.int8, TRAIN, TRAIN),
        ("liked", bool, True, np.equal(verdicts, LIKED)),
        ("strength", np.float32, 1, strengths),
        ("kind", np.int32, -1, kinds),
        ("undone_in", np.int8, NEVER, NEVER),
        ("is_new", bool, False, True),
    ):
        columns[name] = column = np.empty(count + len(nodes), dtype)
        column[:count], column[count:] = stored.columns.get(name, default), added
    return columns


def _undone(effects: list[Effect], times: list[float]) -> np.ndarray:
    """Which of one pair's events are likes that another takes back. In one moment, returns come last."""
    undone, standing, balance, is_low = np.zeros(len(times), bool), [], 0.0, False
    for place in sorted(range(len(times)), key=lambda at: (times[at], effects[at].verdict == TAKEN_BACK)):
        verdict, _, _, amount, is_rated = effects[place]
        is_low = verdict == RATED_LOW if is_rated else is_low
        if verdict == LIKED:
            undone[place], balance = is_low, balance + amount
            standing.append(place)
        elif verdict == TAKEN_BACK and 0 < amount < balance:
            balance = round(balance - amount, 6)
        else:
            undone[standing], standing, balance = True, [], 0.0
    return undone
