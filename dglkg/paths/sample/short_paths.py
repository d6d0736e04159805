"""An exact search for paths of two and three hops, which makes up for what the random walks miss.

Walks through a hub, such as a genre of 10,000 items, rarely meet. This search intersects sorted lists of
neighbours instead, and skips through a hub's list in logarithmic time.
"""

from typing import NamedTuple

import numpy as np

from dglkg.compiled import compiled
from dglkg.paths.sample.loops import reverse, subroutine
from dglkg.paths.sample.patterns import matches_a_pattern
from dglkg.paths.sample.slots import Ends, PathSlots
from dglkg.paths.sample.walk_graph import Adjacency

SHORT = 3  # the most hops of a short path


class Neighbours(NamedTuple):
    """The edges out of one node, sorted by tail."""

    node: int
    tails: np.ndarray
    relations: np.ndarray


class Rules(NamedTuple):
    patterns: np.ndarray
    walks: int  # how many walks were drawn from each end
    fill: bool  # whether to go on until a pair's slots are full, or to stop at its first short path


class Search(NamedTuple):
    """The search for one pair's short paths."""

    slots: PathSlots
    pair: int  # its place in `slots`
    user: Neighbours
    item: Neighbours
    graph: Adjacency
    rules: Rules
    candidate: np.ndarray  # [2, max_hops + 1]: working space for the nodes and relations of one path


def add_short_paths(
    slots: PathSlots,
    users: Ends,
    user_edges: Adjacency,
    items: np.ndarray,
    graph: Adjacency,
    rules: Rules,
) -> None:
    """Give a short path to each pair that has one in the graph, and none in its slots.

    If its slots are full of longer paths, the last of those is replaced.
    `users.rows` are rows of `user_edges`, whose rows are sorted by tail as those of `graph` are.
    """
    if len(rules.patterns) and ((rules.patterns >= 0).sum(1) > SHORT).all():
        return
    candidate = np.empty((2, slots.nodes.shape[2]), np.int32)
    _search_all(slots, users, user_edges, items, graph, rules, candidate)


@compiled(_nrt=False)
def _search_all(
    slots: PathSlots,
    users: Ends,
    user_edges: Adjacency,
    items: np.ndarray,
    graph: Adjacency,
    rules: Rules,
    candidate: np.ndarray,
) -> None:
    for pair in range(len(items)):
        if _is_complete(slots, pair, rules.fill):
            continue
        user = _neighbours(user_edges, users.rows[pair], users.nodes[pair])
        item = _neighbours(graph, items[pair], items[pair])
        search = Search(slots, pair, user, item, graph, rules, candidate)
        if not _find_two_hops(search) and slots.relations.shape[2] >= 3:
            _find_three_hops(search)


@subroutine
def _neighbours(edges: Adjacency, row: int, node: int) -> Neighbours:
    first, last = edges.offsets[row], edges.offsets[row + 1]
    return Neighbours(node, edges.tails[first:last], edges.relations[first:last])


@subroutine
def _is_complete(slots: PathSlots, pair: int, fill: bool) -> bool:
    """Whether the pair has a short path and, with `fill`, no free slot."""
    if fill and slots.counts[pair] < slots.hops.shape[1]:
        return False
    shortest = SHORT + 1
    for hops in slots.hops[pair, : slots.counts[pair]]:
        shortest = min(shortest, hops)
    return shortest <= SHORT


@subroutine
def _find_two_hops(search: Search) -> bool:
    """Offer a path through each common neighbour of the two ends. Returns whether the pair is complete."""
    user, item = search.user, search.item
    at_user, at_item = _next_match(user.tails, item.tails, 0, 0)
    while at_user < len(user.tails):
        for twin in range(at_item, _run_end(item.tails, at_item)):
            if _offer(search, at_user, -1, twin):
                return True
        at_user, at_item = _next_match(user.tails, item.tails, at_user + 1, at_item)
    return False


@subroutine
def _find_three_hops(search: Search) -> None:
    """Offer a path for each edge between a neighbour of the user and a neighbour of the item.

    The outer loop is over the neighbours of the end that has fewer.
    """
    from_user = len(search.user.tails) <= len(search.item.tails)
    near, far = (search.user, search.item) if from_user else (search.item, search.user)
    for at_near, node in enumerate(near.tails):
        if node == far.node:
            continue
        inner = _neighbours(search.graph, node, node)
        at_inner, at_far = _next_match(inner.tails, far.tails, 0, 0)
        while at_inner < len(inner.tails):
            relation = inner.relations[at_inner] if from_user else reverse(inner.relations[at_inner])
            for twin in range(at_far, _run_end(far.tails, at_far)):
                at_user, at_item = (at_near, twin) if from_user else (twin, at_near)
                if far.tails[twin] != near.node and _offer(search, at_user, relation, at_item):
                    return
            at_inner, at_far = _next_match(inner.tails, far.tails, at_inner + 1, at_far)


@subroutine
def _next_match(one: np.ndarray, other: np.ndarray, at_one: int, at_other: int) -> tuple[int, int]:
    """The next places at which two sorted arrays hold the same value, or their lengths if there are none."""
    while at_one < len(one) and at_other < len(other):
        if one[at_one] < other[at_other]:
            at_one = _skip_to(one, at_one, other[at_other])
        elif other[at_other] < one[at_one]:
            at_other = _skip_to(other, at_other, one[at_one])
        else:
            return at_one, at_other
    return len(one), len(other)


@subroutine
def _skip_to(values: np.ndarray, place: int, wanted: int) -> int:
    """The first place after `place` whose value is at least `wanted`, found by a galloping search."""
    stride = 1
    while place + stride < len(values) and values[place + stride] < wanted:
        place, stride = place + stride, 2 * stride
    while stride > 1:
        stride //= 2
        if place + stride < len(values) and values[place + stride] < wanted:
            place += stride
    return place + 1


@subroutine
def _run_end(tails: np.ndarray, first: int) -> int:
    """The end of a run of parallel edges, which have the same tail and different relations."""
    return _skip_to(tails, first, tails[first] + 1)


@subroutine
def _offer(search: Search, at_user: int, middle_relation: int, at_item: int) -> bool:
    """Keep this path if it is allowed and new. Returns whether the pair is then complete.

    The path takes the user's edge `at_user`, then `middle_relation` unless that is -1, and then the item's
    edge `at_item` backwards.
    """
    slots, pair, user, item = search.slots, search.pair, search.user, search.item
    hops = 2 if middle_relation < 0 else 3
    nodes, relations = search.candidate[0], search.candidate[1, :-1]
    search.candidate[:] = -1
    nodes[0], nodes[1] = user.node, user.tails[at_user]
    nodes[hops - 1], nodes[hops] = item.tails[at_item], item.node
    relations[0], relations[1] = user.relations[at_user], middle_relation
    relations[hops - 1] = reverse(item.relations[at_item])
    if not matches_a_pattern(relations, search.rules.patterns) or _is_known(slots, pair, nodes, relations):
        return False

    slot = min(slots.counts[pair], slots.hops.shape[1] - 1)
    slots.nodes[pair, slot, 0] = user.node
    for hop in range(len(relations)):
        slots.nodes[pair, slot, hop + 1], slots.relations[pair, slot, hop] = nodes[hop + 1], relations[hop]
    slots.hops[pair, slot], slots.counts[pair] = hops, slot + 1
    slots.draws[pair, slot] = _expected_draws(search, nodes, hops)
    return _is_complete(slots, pair, search.rules.fill)


@subroutine
def _is_known(slots: PathSlots, pair: int, nodes: np.ndarray, relations: np.ndarray) -> bool:
    """Whether the pair has this path already."""
    for slot in range(slots.counts[pair]):
        same = True
        for hop in range(len(relations)):
            same &= slots.nodes[pair, slot, hop + 1] == nodes[hop + 1]
            same &= slots.relations[pair, slot, hop] == relations[hop]
        if same:
            return True
    return False


@subroutine
def _expected_draws(search: Search, nodes: np.ndarray, hops: int) -> float:
    """The product of the times that uniform walks would draw the path's two halves, on average."""
    walks = search.rules.walks
    draws = walks / len(search.user.tails) * walks / len(search.item.tails)
    if hops == 3:
        draws /= search.graph.offsets[nodes[2] + 1] - search.graph.offsets[nodes[2]]
    return draws
