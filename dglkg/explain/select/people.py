"""The other people on a path: what they did, and how many more the graph has like them."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import FRIEND, INTERACT, decode_relation, encode_relation, reverse_relation

NO_EVENT = -1


class Headcount(NamedTuple):
    """The paths of the graph that differ from one path only in who its other people are."""

    paths: int
    people: dict[int, int]  # for each place on the path that holds another user: how many could be there

    def reaches(self, least: int) -> bool:
        """Whether every group of other people on the path has at least this many."""
        return all(count >= least for count in self.people.values())


class People:
    """Finds the users next to a node. Threads may share it."""

    def __init__(self, data: Dataset) -> None:
        self.catalogue, self.n_users = data.catalogue, data.n_users
        history, events = data.history, data.events()
        # The entries of `history` are in the order of the training rows.
        codes = np.full(history.nnz, NO_EVENT, np.int8) if events is None else events
        self.by_item = sp.csr_array((codes, history.indices, history.indptr), history.shape).tocsc()
        self.has_events = events is not None

        # For each directed relation, the one that it is worded as. Only friendship differs from itself.
        self.worded_as = np.arange(2 * len(data.relations), dtype=np.int32)
        if FRIEND in data.relations:
            forward = encode_relation(data.relations.index(FRIEND))
            self.worded_as[reverse_relation(forward)] = forward

        # Every fact that leads to a user, sorted by a key for its source and relation, and then by user.
        heads, relations, tails = data.triples[(data.triples[:, [0, 2]] < self.n_users).any(1)].T
        keys = np.concatenate(
            [
                self._key(heads.astype(np.int64), encode_relation(relations)),
                self._key(tails.astype(np.int64), encode_relation(relations, inverse=True)),
            ]
        )
        users = np.concatenate([tails, heads])
        pairs = np.stack([keys, users])[:, users < self.n_users]
        pairs = pairs[:, np.lexsort(pairs[::-1])]
        is_new = np.diff(pairs, prepend=-1).any(0)  # A friendship may be stored both ways.
        self.fact_keys, self.fact_users = np.ascontiguousarray(pairs[:, is_new])

    def events(self, nodes: list[int], relations: list[int]) -> list[int]:
        """The event of each hop of a path. A fact has `NO_EVENT`, and so has an item of a visit."""
        events = [NO_EVENT] * len(relations)
        for hop, directed in enumerate(relations if self.has_events else ()):
            relation, inverse = decode_relation(directed)
            if relation == INTERACT:
                user, item = (nodes[hop + 1], nodes[hop]) if inverse else (nodes[hop], nodes[hop + 1])
                users, codes = self._interactions(item)
                place = users.searchsorted(user)
                if place < len(users) and users[place] == user:
                    events[hop] = int(codes[place])
        return events

    def count(self, nodes: list[int], relations: list[int], events: list[int]) -> Headcount:
        """Count the paths with these relations and events, the same named nodes, and no node twice.

        A path through more than two other people stands only for itself.
        """
        places = [place for place in range(1, len(nodes)) if nodes[place] < self.n_users]
        if not 1 <= len(places) <= 2:
            return Headcount(1, dict.fromkeys(places, 1))

        def reached_from_before(place: int) -> np.ndarray:
            return self._users(nodes[place - 1], relations[place - 1], events[place - 1])

        def reached_from_after(place: int) -> np.ndarray:
            return self._users(nodes[place + 1], reverse_relation(relations[place]), events[place])

        first, last = places[0], places[-1]
        if last == first + 1:  # such as a friend of a friend
            pairs = self._links(reached_from_before(first), relations[first], reached_from_after(last))
            pairs = pairs[:, (pairs != nodes[0]).all(0)]
            return Headcount(pairs.shape[1], {first: len(set(pairs[0])), last: len(set(pairs[1]))})

        groups = [_in_both(reached_from_before(place), reached_from_after(place)) for place in places]
        groups = [group[group != nodes[0]] for group in groups]
        people = {place: len(group) for place, group in zip(places, groups, strict=True)}
        if first == last:
            return Headcount(people[first], people)
        # One person cannot be in both places.
        return Headcount(people[first] * people[last] - len(_in_both(*groups)), people)

    def _users(self, node: int, directed: int, event: int) -> np.ndarray:
        """The users, in order, whom this relation and event lead to from the node."""
        if decode_relation(directed)[0] == INTERACT:
            users, codes = self._interactions(node)
            return users[codes == event] if self.has_events else users
        key = self._key(node, directed)
        return self.fact_users[slice(*self.fact_keys.searchsorted([key, key + 1]))]

    def _links(self, sources: np.ndarray, directed: int, targets: np.ndarray) -> np.ndarray:
        """[2, pairs]: the pairs of a source and a different target that the relation joins."""
        keys = self._key(sources.astype(np.int64), directed)
        starts, stops = self.fact_keys.searchsorted([keys, keys + 1])
        lengths = stops - starts
        rows = np.arange(lengths.sum()) + np.repeat(stops - lengths.cumsum(), lengths)
        pairs = np.stack([np.repeat(sources, lengths), self.fact_users[rows]])
        return pairs[:, np.isin(pairs[1], targets) & (pairs[0] != pairs[1])]

    def _interactions(self, item: int) -> tuple[np.ndarray, np.ndarray]:
        """An item's users, in order, and their events."""
        column, matrix = self.catalogue.columns(item), self.by_item
        span = slice(matrix.indptr[column], matrix.indptr[column + 1])
        return matrix.indices[span], matrix.data[span]

    def _key(self, node: int | np.ndarray, directed: int | np.ndarray) -> np.ndarray:
        return node * np.int64(len(self.worded_as)) + self.worded_as[directed]


def _in_both(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The users in two sorted arrays. A stable sort merges sorted runs, so it is fast here."""
    merged = np.sort(np.concatenate([one, other]), kind="stable")
    return merged[1:][merged[1:] == merged[:-1]]
