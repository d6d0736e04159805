"""The other users on a path, who are not named: merge the paths that differ only in them, and count them."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import scipy.sparse as sp
from numba import types
from numba.typed import Dict

from dglkg.compiled import compiled
from dglkg.data.dataset import Dataset
from dglkg.data.numbering import FRIEND, LIKED_BY, LIKES, encode_relation, reverse_relation
from dglkg.graph.paths import Paths

NO_EVENT = -1  # of a fact, of an item of a visit, and of every hop in data without events
HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)
SMALLEST_WEIGHT = 1e-300  # keeps a logarithm or a quotient finite


class CountedPath(NamedTuple):
    """A path without its padding, and how many of the graph's paths differ from it only in other users."""

    nodes: list[int]
    relations: list[int]
    events: list[int]
    alike: int  # the number of those paths, itself included
    groups: dict[int, int]  # for each place that holds an unnamed user: how many users could be there

    def rests_on(self, min_people: int) -> bool:
        return all(size >= min_people for size in self.groups.values())


class People:
    """Knows the users next to each node. Threads may share it."""

    def __init__(self, data: Dataset) -> None:
        self.n_users, self.has_events = data.n_users, data.events() is not None

        # For each directed relation, the one that it is worded as. Only friendship differs from itself.
        self.worded_as = np.arange(2 * len(data.relations), dtype=np.int32)
        if FRIEND in data.relations:
            forward = encode_relation(data.relations.index(FRIEND))
            self.worded_as[reverse_relation(forward)] = forward

        # For each directed relation that leads to users, a matrix of [nodes, users] that holds the events.
        shape, (users, items) = (data.n_nodes, data.n_users), data.train.T
        events = data.events() if self.has_events else np.full(len(users), NO_EVENT, np.int8)
        self.users_by = {LIKED_BY: sp.csr_array((events, (items, users)), shape)}
        heads, relations, tails = data.triples[(data.triples[:, [0, 2]] < self.n_users).any(1)].T
        directed = encode_relation(relations)
        hops = np.hstack([[heads, directed, tails], [tails, reverse_relation(directed), heads]])
        sources, directed, users = hops[:, hops[2] < self.n_users]
        for relation in np.unique(self.worded_as[directed]).tolist():
            rows = self.worded_as[directed] == relation
            # Booleans, because a friendship that is stored both ways would otherwise be added up.
            ties = sp.csr_array((rows[rows], (sources[rows], users[rows])), shape)
            self.users_by[relation] = ties.astype(np.int8) * NO_EVENT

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
            users, their_events = self._users(node, directed)
            return users[(their_events == event) & (users != nodes[0])]

        # The users who could be in each place, as seen from the node before it and from the node after it.
        before = [others(nodes[place - 1], relations[place - 1], events[place - 1]) for place in places]
        after = [
            others(nodes[place + 1], reverse_relation(relations[place]), events[place]) for place in places
        ]
        if places[-1] == places[0] + 1:  # such as a friend of a friend
            ties = self.users_by[self.worded_as[relations[places[0]]]][before[0]].tocoo()
            pairs = np.stack([before[0][ties.row], ties.col])
            pairs = pairs[:, np.isin(pairs[1], after[1]) & (pairs[0] != pairs[1])]
            count, sizes = pairs.shape[1], [len(set(users)) for users in pairs]
        else:
            groups = list(map(_in_both, before, after))
            sizes = [len(users) for users in groups]
            # One person cannot be in both places.
            count = sizes[0] if len(places) == 1 else sizes[0] * sizes[1] - len(_in_both(*groups))
        return CountedPath(nodes, relations, events, count, dict(zip(places, sizes, strict=True)))

    def _commonest_events(self, nodes: list[int], relations: list[int], place: int) -> tuple[int, int]:
        """The events on either side of this place that the most people have."""
        before, events_before = self._users(nodes[place - 1], relations[place - 1])
        after, events_after = self._users(nodes[place + 1], reverse_relation(relations[place]))
        users = _in_both(before[before != nodes[0]], after)
        into, onward = events_before[before.searchsorted(users)], events_after[after.searchsorted(users)]
        return Counter(zip(into.tolist(), onward.tolist(), strict=True)).most_common(1)[0][0]

    def _event(self, source: int, directed: int, target: int) -> int:
        if not self.has_events or directed not in (LIKES, LIKED_BY):
            return NO_EVENT
        user, item = (source, target) if directed == LIKES else (target, source)
        users, events = self._users(item, LIKED_BY)
        place = users.searchsorted(user)
        return int(events[place]) if place < len(users) and users[place] == user else NO_EVENT

    def _users(self, node: int, directed: int) -> tuple[np.ndarray, np.ndarray]:
        """The users, in order, whom this relation leads to from the node, and their events."""
        matrix = self.users_by[self.worded_as[directed]]
        span = slice(matrix.indptr[node], matrix.indptr[node + 1])
        return matrix.indices[span], matrix.data[span]


def _in_both(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The users in two sorted arrays. A stable sort merges sorted runs, so it is fast here."""
    merged = np.sort(np.concatenate([one, other]), kind="stable")
    return merged[1:][merged[1:] == merged[:-1]]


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
