"""Lay one user's events from the journal over their stored ones.

A request cannot wait for the database, so this is the plain twin of `meaning` and `undoing`, a row at a time.
A property test holds the two to the same results.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dglkg.data.contents import Contents
from dglkg.data.events.log import JOURNAL
from dglkg.data.events.meaning import MAX_EVENTS, PLAIN_EVENT, is_measured, rating_scale, usual_weight
from dglkg.data.journal import Event
from dglkg.data.numbering import ITEM
from dglkg.data.timeline import NEVER, TRAIN, Events
from dglkg.errors import DglkgError

# What an event says of its item. At one moment, a return comes after the others.
LIKED, RATED_LOW, TAKEN_BACK = range(3)


class Kind(NamedTuple):
    """What follows from an event's name."""

    weight: float
    is_measured: bool  # whether its quantity is a number of pieces that are bought or returned
    code: int  # a place in the data's `event_names`, or -1


class Step(NamedTuple):
    """An event, as it bears on the balance of its pair."""

    verdict: int
    time: float
    amount: float | None
    is_rated: bool


class Meaning:
    """Reads events as one data set's rows were read. Threads may share it."""

    def __init__(self, data: Contents, ratings: Callable[[], Sequence[float]]) -> None:
        """`ratings` gives a sample of the journal's, which show the scale if the data has none."""
        reading, self.data, self.ratings = data.reading, data, ratings
        self.weights = {name.lower(): each for name, each in (reading.get("event_weights") or {}).items()}
        self.least, self.middle = reading.get("min_rating"), reading.get("found_middle_rating")
        names = reading.get("found_events", len(data.event_names))
        self.reads_names = bool(self.weights) or names <= MAX_EVENTS
        # With more names than the most, an update would read none of them, and so take returns for likes.
        self.most_new_names = MAX_EVENTS - 1 - names if self.reads_names and not self.weights else 10**6
        self.kind = lru_cache(4 * MAX_EVENTS)(self._kind)

    def _kind(self, name: str | None) -> Kind:
        names, text = [each.lower() for each in self.data.event_names], (name or PLAIN_EVENT).lower()
        code = names.index(text) if text in names else -1
        if name is None or not self.reads_names:
            return Kind(1.0, True, code)
        is_left_out = not name and any(each > 0 for each in self.weights.values())
        weight = self.weights.get(name.lower(), 0.0 if is_left_out else usual_weight(name))
        return Kind(weight, is_measured(name), code)

    def check(self, name: str | None) -> None:
        """Refuse an event that an update would refuse."""
        if name and self.weights and name.lower() not in self.weights and usual_weight(name) > 0:
            raise DglkgError(
                f"the data has no weight for the event {name!r}, only for {', '.join(self.weights)}"
            )

    def _lowest_like(self, events: Sequence[Event]) -> float:
        known = self.middle if self.least is None else self.least
        if known is not None or all(each.rating is None for each in events):
            return known or 0
        scale = rating_scale(*np.unique(np.minimum(self.ratings(), 101).round(2), return_counts=True))
        return sum(scale) / 2 if scale else 0

    def _verdict(self, row: Event, lowest_like: float) -> int | None:
        """None for an event that says nothing."""
        weight = self.kind(row.event).weight
        if weight == 0:
            return None
        if weight < 0 or (row.quantity or 0) < 0:
            return TAKEN_BACK
        if row.rating is not None and (row.rating < lowest_like or (self.least is None and row.rating <= 0)):
            return RATED_LOW
        return None if row.quantity == 0 and not (row.event and self.reads_names) else LIKED

    def _step(self, row: Event, verdict: int) -> Step:
        amount = min(abs(row.quantity), 1e12) if row.quantity and self.kind(row.event).is_measured else None
        return Step(verdict, row.time or 0, amount, row.rating is not None and not math.isnan(row.rating))

    def over(self, stored: Events, first_row: int, events: Sequence[Event]) -> Events:
        """One user's `stored` events, which begin at `first_row` of the data's log, and then these.

        The new ones are in the training split, and the column "is_new" marks them. Those that say nothing,
        or are of items that the data lacks, are left out.
        """
        lowest_like, found = self._lowest_like(events), self.data.find(ITEM, [each.item for each in events])
        times = stored["time"] if "time" in stored else np.zeros(len(stored))
        moments = set(zip(stored["item"].tolist(), times.tolist(), strict=True))

        def stored_rows(item: int) -> dict[int, tuple[Event, int]]:
            places = np.flatnonzero(stored["item"] == item).tolist()
            return {place: self._stored_row(first_row + place, times[place]) for place in places}

        known = (event for event, is_known in zip(events, found.known.tolist(), strict=True) if is_known)
        new = [
            (item, row, verdict)
            for item, row in zip(found.numbers.tolist(), known, strict=True)
            if (verdict := self._verdict(row, lowest_like)) is not None
            and not (
                (item, row.time) in moments and any(_repeats(row, *old) for old in stored_rows(item).values())
            )
        ]
        kinds = [self.kind(row.event) for _, row, _ in new]
        added = {
            "item": [item for item, _, _ in new],
            "split": [TRAIN] * len(new),
            "liked": [verdict == LIKED for _, _, verdict in new],
            "strength": [kind.weight for kind in kinds],
            "undone_in": [NEVER] * len(new),
            **({"kind": [kind.code for kind in kinds]} if "kind" in stored else {}),
        }
        columns = {
            name: np.append(stored[name], np.array(each, stored[name].dtype)) for name, each in added.items()
        }
        columns["time"] = np.append(times, [row.time for _, row, _ in new])
        columns["user"] = np.zeros(len(columns["time"]), np.int32)
        columns["is_new"] = np.arange(len(stored) + len(new)) >= len(stored)

        against, steps = set(columns["item"][~columns["liked"]].tolist()), defaultdict[int, dict](dict)
        for place, (item, row, verdict) in enumerate(new, len(stored)):
            if item in against:
                steps[item][place] = self._step(row, verdict)
        for item, later in steps.items():
            earlier = {
                place: self._step(
                    row, LIKED if stored["liked"][place] else self._verdict(row, lowest_like) or RATED_LOW
                )
                for place, (row, _) in stored_rows(item).items()
            }
            for place, is_undone in _undone(earlier | later).items():
                columns["undone_in"][place] = TRAIN if is_undone else NEVER
        return Events(columns).where(np.lexsort((columns["item"], columns["time"])))

    def _stored_row(self, place: int, time: float) -> tuple[Event, int]:
        """A stored event's cells as they were given, and its source."""
        log, names = self.data.log, ("event", "rating", "quantity", "source")
        cells = {name: log[name][place].as_py() for name in names if log and name in log.column_names}
        source = cells.pop("source", 0)
        return Event("", "", **cells, time=time), source


def _repeats(new: Event, stored: Event, source: int) -> bool:
    """Whether a row of the user's files says all that an event of the same pair does."""
    cells = zip(new[2:], stored[2:], strict=True)
    return source != JOURNAL and all(ours is None or ours == theirs for ours, theirs in cells)


def _undone(steps: dict[int, Step]) -> dict[int, bool]:
    """For each like among one pair's events, whether another takes it back."""
    undone: dict[int, bool] = {}
    balance, is_low = 0.0, False
    for place, step in sorted(steps.items(), key=lambda each: (each[1].time, each[1].verdict == TAKEN_BACK)):
        is_low = step.verdict == RATED_LOW if step.is_rated else is_low
        if step.verdict == LIKED:
            undone[place], balance = is_low, balance + (step.amount or 0)
            continue
        returned = step.amount if step.verdict == TAKEN_BACK and step.amount else math.inf
        balance = max(round(balance - returned, 6), 0)
        if not balance:
            undone = dict.fromkeys(undone, True)
    return undone
