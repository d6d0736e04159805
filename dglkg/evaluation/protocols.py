"""What is held out, and what it is ranked against."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp

from dglkg.arguments import check_choice
from dglkg.data.dataset import Dataset
from dglkg.data.timeline import SPLITS, TEST, is_among, pair_keys
from dglkg.errors import DglkgError, option
from dglkg.evaluation.metrics import Ranks, ranks_among
from dglkg.scoring.history import History, RunningHistory
from dglkg.scoring.lists import Lists, batches, cells, has_cells, rows_at_once
from dglkg.scoring.pieces import events_of, item_totals, pairs_of, user_batches
from dglkg.scoring.queries import Queries, one_item_each


@dataclass(frozen=True)
class Task:
    """The held-out items of one split. Results for them are always in the order of `cells(held)`.

    A row is one list to make: for a user, or under `next` for one moment of a user.
    """

    data: Dataset
    split: str
    next: bool
    include_seen: bool
    history: History | RunningHistory
    askers: np.ndarray  # each row as `history` takes it
    users: np.ndarray  # each row's user, in ascending order
    held: sp.csr_array  # [rows, items]. Under `next` it has an entry for each event, even for equal ones.
    allowed: np.ndarray | None  # a mask of the items that compete, or None for all

    @classmethod
    def of(
        cls,
        data: Dataset,
        split: str,
        new_items: bool | None = None,
        limit: int | None = None,
        *,
        next: bool = False,
        include_seen: bool = False,
        all_events: bool = True,
    ) -> "Task":
        """The task for a fixed sample of up to `limit` users.

        With `new_items`, only the held-out items that have no training interaction count, and they compete
        among themselves. That is the default when all held-out items are such, as in a split by item.
        `all_events` is the run's `serves_all_events`.
        """
        check_choice("split", split, SPLITS[1:])
        number, allowed, everyone = SPLITS.index(split), None, np.arange(data.n_users)
        history: History | RunningHistory
        if next:
            history, held_out = RunningHistory(data), partial(_held_out_events, data, number, include_seen)
        else:
            is_whole = number == TEST and all_events and tests_after_validation(data)
            history = History(data, number - 1, train_only=not is_whole)
            held_out = partial(_held_out_pairs, history, number, include_seen)

        def pieces(users: np.ndarray) -> Iterator[np.ndarray]:
            return (held_out(users[batch]) for batch in user_batches(data, len(users)))

        # Training must be able to validate on any split.
        if not next and not any(map(len, pieces(everyone))):
            held_out = partial(held_out, strict=False)
        is_new = item_totals(data).users == 0
        is_held, has_any, has_new = _survey(
            data, pieces(everyone), is_new, history.is_known if next else None
        )
        if not is_held.any():
            cause = " (a refit moves them into training)" if split == "valid" else ""
            raise DglkgError(
                f"this data has no {split} interactions; try the other {option('split')}, or prepare it with "
                f"some{cause}"
            )
        if is_new[is_held].all() if new_items is None else new_items:
            allowed = is_new & is_held
            if not allowed.any():
                raise DglkgError(
                    f"every {split} item has training interactions; prepare with {option('split_by', 'item')}"
                )
        measured = np.flatnonzero(has_any if allowed is None else has_new)
        if not len(measured):
            raise DglkgError(f"no {split} event follows a like by its user; leave out {option('next', True)}")
        chosen = (
            everyone if limit is None else np.sort(np.random.default_rng(0).permutation(measured)[:limit])
        )
        found = np.concatenate(list(pieces(chosen)))
        askers, users, columns = (found if allowed is None else found[allowed[found[:, 2]]]).T
        askers, firsts = np.unique(askers, return_index=True)
        entries = np.ones(len(columns), np.float32), columns.copy(), np.append(firsts, len(columns))
        held = sp.csr_array(entries, (len(askers), data.n_items))
        return cls(data, split, next, include_seen, history, askers, users[firsts], held, allowed)

    def queries(self, rows: np.ndarray | slice) -> Queries:
        return self.history.queries(self.askers[rows])

    def excluded(self, rows: slice) -> sp.csr_array:
        """The items that these rows' lists leave out."""
        askers = self.askers[rows]
        return (
            sp.csr_array((len(askers), self.data.n_items)) if self.include_seen else self.history.seen(askers)
        )

    @cached_property
    def has_history(self) -> np.ndarray:
        return self.history.is_known(self.askers)

    @property
    def counts(self) -> np.ndarray:
        """Which rows the main figures are about. A user's first event is the next of nothing."""
        return self.has_history if self.next else np.ones(len(self.users), bool)

    def ranks(self, lists: Lists) -> Ranks:
        """Where each held-out item ranks in its row's list. One that is not in the list is never ranked."""
        if not self.next:
            return ranks_in_lists(self.held, lists)
        rows, columns = cells(self.held)  # Each event is a case, with which the others of its moment compete.
        return ranks_in_lists(one_item_each(columns, self.data.n_items), lists.rows(rows))


def ranks_in_lists(held: sp.csr_array, lists: Lists) -> Ranks:
    """Where each entry of `held` ranks in its row's list."""
    (rows, columns), width = cells(held), held.shape[1]
    hits = has_cells(held, np.arange(len(lists.columns))[:, None], lists.columns)
    hit_rows = hits.nonzero()[0]
    places = np.searchsorted(rows * width + columns, hit_rows * width + lists.columns[hits])
    ranks = np.full(len(rows), np.inf)
    ranks[places] = ranks_among(hit_rows, lists.scores[hits], np.where(hits, -np.inf, lists.scores))
    return Ranks(rows, ranks)


def tests_after_validation(data: Dataset) -> bool:
    """Whether the test's histories hold the validation events, as a served list's would.

    Published figures for random splits leave them out, and without times so does `recommend`.
    """
    return data.is_split_in_time or (data.times() is not None and data.reading.get("split_by") == "item")


def _survey(
    data: Dataset,
    pieces: Iterator[np.ndarray],
    is_new: np.ndarray,
    counts: Callable[[np.ndarray], np.ndarray] | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Masks of the held-out items, of the users who have any that count, and of those with a new one."""
    is_held, (has_any, has_new) = np.zeros(data.n_items, bool), np.zeros((2, data.n_users), bool)
    for piece in pieces:
        is_held[piece[:, 2]] = True
        _, users, columns = (piece[counts(piece[:, 0])] if counts else piece).T
        has_any[users] = has_new[users[is_new[columns]]] = True
    return is_held, has_any, has_new


def _held_out_pairs(
    history: History, split: int, include_seen: bool, users: np.ndarray, strict: bool = True
) -> np.ndarray:
    """The sorted (user, user, item column) to predict from this history, for these users.

    Unless `strict`, it includes guests with no history, and items that were seen and not liked.
    """
    data, pairs, unliked = history.data, pairs_of(history.data, users, split).rows, None
    if data.log is not None:
        events = events_of(data, users)
        if include_seen:
            pairs = events.where(events.stands & (events["split"] == split)).pairs().rows
        else:
            unliked = events.where(~events.stands & (events["split"] < split)).keys
    owners = users[pairs[:, 0]]
    found = np.stack([owners, owners, data.catalogue.columns(pairs[:, 1])], 1)
    if not strict:
        return found
    # A guest with no history would measure only the popular items, once for every basket.
    wanted = ~data.is_guest[owners]
    wanted[~wanted] = history.is_known(owners[~wanted])
    if unliked is not None:
        wanted &= ~is_among(pair_keys(*pairs.T), np.sort(unliked))
    return found[wanted]


def _held_out_events(data: Dataset, split: int, include_seen: bool, users: np.ndarray) -> np.ndarray:
    """The sorted (moment, user, item column) of these users' likes to predict from the events before them."""
    if data.times() is None:
        raise DglkgError(f"{option('next', True)} needs the events' times; prepare a log that has them")
    if not data.is_split_in_time:
        raise DglkgError(
            f"{option('next', True)} needs a split in time, and here training has seen events that follow "
            f"held-out ones; prepare with {option('split_by', 'date')} or {option('split_by', 'last')}"
        )
    events = events_of(data, users)
    moments = RunningHistory.moments_of(events, users)
    wanted = events.stands & (events["split"] == split)
    if not include_seen:
        _, firsts, pairs = np.unique(events.keys, return_index=True, return_inverse=True)
        wanted &= moments[firsts[pairs]] == moments
    return np.stack([moments, users[events["user"]], data.catalogue.columns(events["item"])], 1)[wanted]


def _seen_places(data: Dataset, users: np.ndarray, pool: np.ndarray) -> Iterator[np.ndarray]:
    """For each user, the sorted places in the pool of the items that they have seen in any split."""
    history = History(data, TEST)
    for batch in user_batches(data, len(users)):
        had = history.seen(users[batch])[:, pool].sorted_indices()
        yield from np.split(had.indices, had.indptr[1:-1])


class SampledNegatives:
    """Each held-out interaction against `count` distinct items that its user has seen in no split.

    The negatives are drawn once for each row, from the seed and the data alone, so every model meets the
    same ones. Score `pairs`, and give the scores to `ranks`.
    """

    def __init__(self, task: Task, count: int, seed: int) -> None:
        data = task.data
        pool = np.arange(data.n_items) if task.allowed is None else np.flatnonzero(task.allowed)
        negatives, random = np.full((len(task.users), min(count, len(pool))), -1), np.random.default_rng(seed)
        for row, taken in zip(negatives, _seen_places(data, task.users, pool), strict=True):
            free = random.choice(len(pool) - len(taken), min(count, len(pool) - len(taken)), replace=False)
            # The n-th free place in the pool is n plus the number of taken places before it.
            row[: len(free)] = pool[free + np.searchsorted(taken - np.arange(len(taken)), free, "right")]
        self.drawn = negatives >= 0
        self.rows, columns = cells(task.held)
        # The task's rows and the item columns to score: the held-out pairs, then the negative ones.
        self.cells = np.append(self.rows, self.drawn.nonzero()[0]), np.append(columns, negatives[self.drawn])
        self.pairs = task.users[self.cells[0]], data.catalogue.nodes(self.cells[1])

    def ranks(self, scores: np.ndarray) -> Ranks:
        own, negatives = scores[: len(self.rows)], np.full(self.drawn.shape, -np.inf)
        negatives[self.drawn] = scores[len(own) :]
        ahead = [
            (~(negatives[self.rows[batch]] < own[batch, None])).sum(1)
            for batch in batches(len(own), rows_at_once(negatives[:1].size))
        ]
        return Ranks(np.arange(len(own)), np.concatenate(ahead) + 1.0)
