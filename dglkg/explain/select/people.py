"""The other users on a path, who are not named: merge the paths that differ only in them, and count them."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numba import types
from numba.typed import Dict

from dglkg.compiled import compiled
from dglkg.data.dataset import Dataset
from dglkg.data.numbering import FRIEND, LIKED_BY, LIKES, encode_relation, reverse_relation
from dglkg.graph.paths import Paths
from dglkg.paths.count.counts import SparseRows
from dglkg.paths.count.matrices import Cells, from_cells
from dglkg.scoring.lists import batches
from dglkg.scoring.pieces import ROWS_AT_ONCE, triple_pieces

NO_EVENT = -1  # of a fact, of an item of a visit, and of every hop in data without events
MARK = 2  # A matrix holds an event plus this, so that `NO_EVENT` is a plain 1.
HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)
SMALLEST_WEIGHT = 1e-300  # keeps a logarithm or a quotient finite


class CountedPath(NamedTuple):
    """A path without its padding, and how many of the graph's paths differ from it only in other users."""

    nodes: list[int]
    relations: list[int]
    events: list[int]
    alike: int  # the number of those paths, itself included
    groups: dict[int, int]  # for each place that holds an unnamed user: how many users could be there
    people: np.ndarray | None = None  # those users, in order, if there is just one such place

    def rests_on(self, min_people: int) -> bool:
        return all(size >= min_people for size in self.groups.values())


class People:
    """Knows the users next to each node. Threads may share it."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.n_users, self.has_events = data, data.n_users, data.events() is not None

        # For each directed relation, the one that it is worded as. Only friendship differs from itself.
        self.worded_as = np.arange(2 * len(data.relations), dtype=np.int32)
        if FRIEND in data.relations:
            forward = encode_relation(data.relations.index(FRIEND))
            self.worded_as[reverse_relation(forward)] = forward

        self.likers = from_cells(self._likes, data.n_items, data.n_users)  # items × users
        self._tied: dict[int, SparseRows] = {}

        # An entity with a user's id, as from a column `referred_by`, is that user under another node number.
        # Plain numbers are left out, because they match by chance.
        entities = data.ids[data.n_users + data.n_items :]
        is_user = pc.and_not(pc.is_in(entities, data.ids[: data.n_users]), pc.utf8_is_digit(entities))
        self.aliases = set((data.n_users + data.n_items + np.flatnonzero(is_user)).tolist())

    def merge(
        self, paths: Paths, support: np.ndarray | float, first_named: int
    ) -> tuple[Paths, np.ndarray, np.ndarray]:
        """Merge those of one item's paths that differ only in the nodes numbered below `first_named`.

        `support` is what `Explainer.support` gave. For each set of merged paths, this returns the one that
        speaks most for the item, the sum of their weights, and their *evidence*: the log of that sum, with
        each path's support added.
        """
        # Each further array type would be compiled anew.
        nodes, relations = (array.astype(np.int32, copy=False).T for array in (paths.nodes, paths.relations))
        evidence = np.exp(paths.log_weights + support, dtype=np.float64)
        merged, best = _merge(nodes, relations, evidence, first_named, self.worded_as)
        weights = np.bincount(merged, np.exp(paths.log_weights, dtype=np.float64))
        return paths.where(best), weights, np.log(np.bincount(merged, evidence) + SMALLEST_WEIGHT)

    def counted(self, paths: Paths, row: int, min_people: int | None) -> CountedPath:
        """One of the paths, with its people counted. `min_people` is None if users are named instead.

        People count only if their events are the path's. If those are too few, as when one bought what many
        viewed, the path takes the events that most people have.
        """
        nodes = [node for node in paths.nodes[row].tolist() if node >= 0]
        relations = paths.relations[row, : len(nodes) - 1].tolist()
        events = list(map(self._event, nodes, relations, nodes[1:]))
        if min_people is None:
            return CountedPath(nodes, relations, events, 1, {})
        path = self._count(nodes, relations, events)
        if self.has_events and not path.rests_on(min_people):
            for place in path.groups:
                events[place - 1 : place + 1] = self._commonest_events(nodes, relations, place)
            path = self._count(nodes, relations, events)
        return path

    def _count(self, nodes: list[int], relations: list[int], events: list[int]) -> CountedPath:
        """Count the paths with these relations and events, the same named nodes, and no node twice.

        A path through more than two other people stands only for itself.
        """
        places = [place for place in range(1, len(nodes)) if nodes[place] < self.n_users]
        if not 1 <= len(places) <= 2:
            return CountedPath(nodes, relations, events, 1, dict.fromkeys(places, 1))

        def others(node: int, directed: int, event: int) -> np.ndarray:
            return _others(*self._users(node, directed), event + MARK, nodes[0])

        # The users who could be in each place, as seen from the node before it and from the node after it.
        before = [others(nodes[place - 1], relations[place - 1], events[place - 1]) for place in places]
        after = [
            others(nodes[place + 1], reverse_relation(relations[place]), events[place]) for place in places
        ]
        if places[-1] == places[0] + 1:  # such as a friend of a friend
            ties = self._ties(relations[places[0]]).take(before[0])
            pairs = np.stack([before[0][ties.rows], ties.columns])
            pairs = pairs[:, np.isin(pairs[1], after[1]) & (pairs[0] != pairs[1])]
            sizes = {place: len(set(users)) for place, users in zip(places, pairs, strict=True)}
            return CountedPath(nodes, relations, events, pairs.shape[1], sizes)
        groups = list(map(_in_both, before, after))
        sizes = {place: len(users) for place, users in zip(places, groups, strict=True)}
        if len(groups) == 1:
            return CountedPath(nodes, relations, events, len(groups[0]), sizes, groups[0])
        # One person cannot be in both places.
        count = len(groups[0]) * len(groups[1]) - len(_in_both(*groups))
        return CountedPath(nodes, relations, events, count, sizes)

    def _commonest_events(self, nodes: list[int], relations: list[int], place: int) -> tuple[int, int]:
        """The events on either side of this place that the most people have."""
        before, events_before = self._users(nodes[place - 1], relations[place - 1])
        after, events_after = self._users(nodes[place + 1], reverse_relation(relations[place]))
        users = _in_both(before[before != nodes[0]], after)
        into, onward = events_before[before.searchsorted(users)], events_after[after.searchsorted(users)]
        one, other = Counter(zip(into.tolist(), onward.tolist(), strict=True)).most_common(1)[0][0]
        return int(one) - MARK, int(other) - MARK

    def _event(self, source: int, directed: int, target: int) -> int:
        if not self.has_events or directed not in (LIKES, LIKED_BY):
            return NO_EVENT
        user, item = (source, target) if directed == LIKES else (target, source)
        users, events = self._users(item, LIKED_BY)
        place = users.searchsorted(user)
        return int(events[place]) - MARK if place < len(users) and users[place] == user else NO_EVENT

    def _users(self, node: int, directed: int) -> tuple[np.ndarray, np.ndarray]:
        """The users, in order, whom this relation leads to from the node, and their events plus `MARK`."""
        if directed == LIKED_BY:
            return self.likers.row(node - self.n_users)
        return self._ties(directed).row(node)

    def _likes(self) -> Iterator[Cells]:
        events = self.data.events()
        for rows in batches(len(self.data.train), ROWS_AT_ONCE):
            users, items = self.data.train[rows].T
            yield self.data.catalogue.columns(items), users, None if events is None else events[rows] + MARK

    def _ties(self, directed: int) -> SparseRows:
        """Nodes × users, for the relation of a fact. It is built when a path first takes that relation."""
        worded_as = self.worded_as[directed]

        def cells() -> Iterator[Cells]:
            for heads, relations, tails in (piece.T for piece in triple_pieces(self.data)):
                for sources, users, inverse in ((heads, tails, False), (tails, heads, True)):
                    is_tie = self.worded_as[encode_relation(relations, inverse)] == worded_as
                    is_tie &= users < self.n_users
                    yield sources[is_tie], users[is_tie], None

        if worded_as not in self._tied:
            self._tied[worded_as] = from_cells(cells, self.data.n_nodes, self.n_users)
        return self._tied[worded_as]


@compiled()
def _others(users: np.ndarray, marks: np.ndarray, mark: int, user: int) -> np.ndarray:
    """The users who have this mark, other than one."""
    kept, size = np.empty_like(users), 0
    for place, other in enumerate(users):
        kept[size] = other
        size += marks[place] == mark and other != user
    return kept[:size]


@compiled()
def _in_both(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The users in two sorted arrays."""
    both, size, left, right = np.empty_like(one), 0, 0, 0
    while left < len(one) and right < len(other):
        # Write every user, and advance only past a common one. A branch here is often mispredicted.
        both[size] = user = one[left]
        size += user == other[right]
        left, right = left + (user <= other[right]), right + (user >= other[right])
    return both[:size]


@compiled()
def _merge(
    nodes: np.ndarray, relations: np.ndarray, evidence: np.ndarray, first_named: int, worded_as: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Number the paths so that those that read alike share a number, and find the best row of each number.

    `nodes` is [hops + 1, paths] and `relations` is [hops, paths].
    """
    merged, best = np.empty(len(evidence), np.int64), np.empty(len(evidence), np.int64)
    number_of = Dict.empty(types.uint64, types.int64)
    number, previous = -1, np.uint64(0)
    for path in range(len(evidence)):
        # A 64-bit hash of how the path reads.
        key = np.uint64(1)
        for hop in range(len(relations)):
            if relations[hop, path] < 0:
                break
            node = nodes[hop + 1, path] + 1 if nodes[hop + 1, path] >= first_named else 0
            key = (key ^ np.uint64((node << 32) + worded_as[relations[hop, path]])) * HASH_FACTOR
            key ^= key >> np.uint64(29)

        # Paths that read alike usually come together, which saves most of the look-ups.
        if number < 0 or key != previous:
            if key not in number_of:
                new = len(number_of)
                number_of[key], best[new] = new, path
            number, previous = number_of[key], key
        merged[path] = number
        if evidence[path] > evidence[best[number]]:
            best[number] = path
    return merged, best[: len(number_of)]
