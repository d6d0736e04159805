"""Events as arrays, in each user's order of time, and the distinct liked pairs that follow from them."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST = 0, 1, 2
LEAST_DATE = 1e7  # Times under so many seconds only say in which order things happened.
NEVER = 3  # in place of the split in which a like is taken back
# What a column holds for every event, where the data has no need of it.
_DEFAULTS = {
    "liked": np.True_,
    "strength": np.float32(1),
    "undone_in": np.int8(NEVER),
    "undone_at": np.float64("inf"),
    "is_new": np.False_,
}


class Pairs(NamedTuple):
    """Distinct rows of (user, item) in sorted order, and any "weight", "event" and "time" of each."""

    rows: np.ndarray
    extras: dict[str, np.ndarray]

    def where(self, rows: np.ndarray | slice) -> "Pairs":
        return Pairs(self.rows[rows], {name: column[rows] for name, column in self.extras.items()})


@dataclass(frozen=True)
class Events:
    """Events sorted by user, time and item. Those of one moment have no order among themselves.

    The columns are:
        user, item: Node numbers.
        split: The event's place in `SPLITS`.
        time, kind: Seconds, and a place in the data's `event_names`. The data may have neither.
        liked: False for an item that was only seen, as when it was rated low or returned.
        strength: The event's weight.
        undone_in, undone_at: The split and the time in which a later event takes this like back.
        is_new: True for one that a server has from its journal.
    """

    columns: Mapping[str, np.ndarray]

    @classmethod
    def of_pairs(cls, splits: list[Pairs]) -> "Events":
        """The events of data in which each pair is one like."""
        users, items = np.concatenate([pairs.rows for pairs in splits]).T
        numbers = np.arange(len(splits), dtype=np.int8).repeat([len(pairs.rows) for pairs in splits])
        columns = {"user": users, "item": items, "split": numbers}
        for name, extra in (("strength", "weight"), ("kind", "event"), ("time", "time")):
            if extra in splits[TRAIN].extras:
                columns[name] = np.concatenate([pairs.extras[extra] for pairs in splits])
        keys = [columns[name] for name in ("item", "time", "user") if name in columns]
        return cls(columns).where(np.lexsort(keys))

    def __len__(self) -> int:
        return len(self.columns["user"])

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name] if name in self else np.broadcast_to(_DEFAULTS[name], len(self))

    def where(self, rows: np.ndarray | slice) -> "Events":
        return Events({name: column[rows] for name, column in self.columns.items()})

    @property
    def keys(self) -> np.ndarray:
        """One integer for each event's pair."""
        return pair_keys(self["user"], self["item"])

    @property
    def stands(self) -> np.ndarray:
        """Which events are likes that nothing in their own split takes back."""
        return self["liked"] & (self["undone_in"] > self["split"])

    @property
    def is_split_in_time(self) -> bool:
        """Whether no user has an event that is newer than one of a later split."""
        starts = np.flatnonzero(starts_of_runs(self["user"], self["time"]))
        lowest, highest = (each.reduceat(self["split"], starts) for each in (np.minimum, np.maximum))
        return bool((starts_of_runs(self["user"][starts])[1:] | (highest[:-1] <= lowest[1:])).all())

    def liked_through(self, split: int) -> np.ndarray:
        """Which events are likes that still stand at the end of this split."""
        return self["liked"] & (self["split"] <= split) & (self["undone_in"] > split)

    def in_splits(self, splits: np.ndarray, undone_in: np.ndarray | None = None) -> "Events":
        """These events in other splits. A like cannot be taken back in a split before its own."""
        moved = {"split": splits.astype(np.int8)}
        if "undone_in" in self:
            undone_in = self["undone_in"] if undone_in is None else undone_in
            moved["undone_in"] = np.maximum(undone_in, splits).astype(np.int8)
        return Events({**self.columns, **moved})

    def pairs(self) -> Pairs:
        """One row for each pair of these events, with its strongest event and its earliest time.

        Its weight is that event's, times 1 + ln n if there are n such events. Repeats thus count, but a
        hundred of them do not drown the rest of a history.
        """
        order = np.argsort(keys := self.keys, kind="stable")
        is_first = starts_of_runs(keys[order])
        starts, extras = np.flatnonzero(is_first), {}
        if "strength" in self:
            strengths = self["strength"][order]
            top = np.maximum.reduceat(strengths, starts)
            repeats = np.add.reduceat(strengths == top[np.cumsum(is_first) - 1], starts, dtype=np.int64)
            extras["weight"] = (top * (1 + np.log(repeats))).astype(np.float32)
        if "kind" in self:
            extras["event"] = np.maximum.reduceat(self["kind"][order], starts)
        if "time" in self:
            extras["time"] = self["time"][order[starts]]
        return Pairs(np.stack([self[end][order[starts]] for end in ("user", "item")], axis=1), extras)

    def pairs_by_split(self) -> list[Pairs]:
        """Each split's liked pairs. A pair belongs to the earliest split that has it."""
        found: list[Pairs] = []
        for split in range(len(SPLITS)):
            events = self.where(self.stands & (self["split"] == split))
            for earlier in found:
                events = events.where(~is_among(events.keys, pair_keys(*earlier.rows.T)))
            found.append(events.pairs())
        return found


@dataclass
class Tally:
    """Each split's number of likes with their repeats, and the time of its first."""

    likes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(SPLITS, 0))
    first_times: dict[str, float] = field(default_factory=dict)

    def add(self, events: Events) -> "Tally":
        for number, split in enumerate(SPLITS):
            is_in = events["split"] == number
            self.likes[split] += int((is_in & events.stands).sum())
            if "time" in events and is_in.any():
                self.first_times[split] = min(
                    events["time"][is_in].min(), self.first_times.get(split, np.inf)
                )
        return self


def pair_keys(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """One integer for each pair, which sorts as the pairs do."""
    return users.astype(np.int64) << 32 | items


def is_among(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    return np.append(sorted_keys, -1)[np.searchsorted(sorted_keys, keys)] == keys


def starts_of_runs(*columns: np.ndarray) -> np.ndarray:
    """Which rows differ from the one before in any of these columns."""
    starts = np.ones(len(columns[0]), bool)
    starts[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return starts


def user_slices(columns: Sequence[np.ndarray], size: int) -> Iterator[list[slice]]:
    """Cut sorted columns of users at the same users, into slices of at most `size` rows and one more user."""
    cuts = sorted({user for column in columns for user in column[size::size].tolist()})
    for start, stop in pairwise([0, *cuts, 2**31 - 1]):
        # np.searchsorted would copy a column that is part of a wider array.
        yield [slice(bisect_left(column, start), bisect_left(column, stop)) for column in columns]


def whole_users(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Batches that are sorted by user, cut again so that no user is divided between two."""
    waiting: list[pa.Table] = []
    for batch in batches:
        table, users = pa.Table.from_batches([batch]), batch["user"].to_numpy()
        if last_user := int(np.searchsorted(users, users[-1])):
            yield pa.concat_tables([*waiting, table[:last_user]])
            waiting = []
        waiting.append(table[last_user:])
    if waiting:
        yield pa.concat_tables(waiting)
