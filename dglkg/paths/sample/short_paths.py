"""An exact search for paths of two and three hops, which makes up for what the random walks miss.

Walks through a hub, such as a genre of 10,000 items, rarely meet. This search intersects sorted lists of
neighbours instead, and skips through a hub's list in logarithmic time.
"""

from typing import NamedTuple

import numpy as np

from dglkg.compiled import compiled
from dglkg.paths.sample.joining import Ends, PathSlots, matches_a_pattern, reverse, subroutine
from dglkg.paths.sample.walk_graph import Adjacency

SHORT = 3  # the most hops of a short path


class NodeEdges(NamedTuple):
    """The edges out of one node, sorted by tail."""

    node: int
    tails: np.ndarray
    relations: np.ndarray


class PairSearch(NamedTuple):
    """The search for one pair's short paths."""

    slots: PathSlots
    pair: int  # its place in `slots`
    user: NodeEdges
    item: NodeEdges
    graph: Adjacency
    patterns: np.ndarray
    walks: int  # how many walks were drawn from each end
    fill: bool
    candidate: np.ndarray  # [2, max_hops + 1]: working space for the nodes and relations of one path


def add_short_paths(slots: PathSlots, users: Ends, items: Ends, patterns: np.ndarray, fill: bool) -> None:
    """Give a short path to each pair that has one in the graph, and none in its slots.

    If its slots are full of longer paths, the last of those is replaced. With `fill`, the search goes on
    until no slot is free.
    """
    if len(patterns) and ((patterns >= 0).sum(1) > SHORT).all():
        return
    _search_all(slots, users, items, patterns, fill, np.empty((2, slots.nodes.shape[2]), np.int32))


@compiled(_nrt=False)
def _search_all(
    slots: PathSlots, users: Ends, items: Ends, patterns: np.ndarray, fill: bool, candidate: np.ndarray
) -> None:
    graph, walks = items.edges, items.walks.steps.shape[1]  # Only users have edges beyond the graph's.
    for pair in range(len(slots.counts)):
        if _is_complete(slots, pair, fill):
            continue
        user = _node_edges(users.edges, users.edge_rows[pair], users.nodes[pair])
        item = _node_edges(items.edges, items.edge_rows[pair], items.nodes[pair])
        search = PairSearch(slots, pair, user, item, graph, patterns, walks, fill, candidate)
        if not _find_two_hops(search) and slots.relations.shape[2] >= 3:
            _find_three_hops(search)


@subroutine
def _node_edges(edges: Adjacency, row: int, node: int) -> NodeEdges:
    first, last = edges.offsets[row], edges.offsets[row + 1]
    return NodeEdges(node, edges.tails[first:last], edges.relations[first:last])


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
def _find_two_hops(search: PairSearch) -> bool:
    """Offer a path through each common neighbour of the two ends. Returns whether the pair is complete."""
    user, item = search.user, search.item
    at_user, at_item = _next_match(user.tails, item.tails, 0, 0)
    while at_user < len(user.tails):
        for parallel in range(at_item, _run_end(item.tails, at_item)):
            if _offer(search, at_user, -1, parallel):
                return True
        at_user, at_item = _next_match(user.tails, item.tails, at_user + 1, at_item)
    return False


@subroutine
def _find_three_hops(search: PairSearch) -> None:
    """Offer a path for each edge between a neighbour of the user and a neighbour of the item.

    The outer loop is over the neighbours of the end that has fewer.
    """
    from_user = len(search.user.tails) <= len(search.item.tails)
    near, far = (search.user, search.item) if from_user else (search.item, search.user)
    for at_near, node in enumerate(near.tails):
        if node == far.node:
            continue
        inner = _node_edges(search.graph, node, node)
        at_inner, at_far = _next_match(inner.tails, far.tails, 0, 0)
        while at_inner < len(inner.tails):
            relation = inner.relations[at_inner] if from_user else reverse(inner.relations[at_inner])
            for parallel in range(at_far, _run_end(far.tails, at_far)):
                at_user, at_item = (at_near, parallel) if from_user else (parallel, at_near)
                if far.tails[parallel] != near.node and _offer(search, at_user, relation, at_item):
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
def _offer(search: PairSearch, at_user: int, middle_relation: int, at_item: int) -> bool:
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
    if not matches_a_pattern(relations, search.patterns) or _is_known(slots, pair, nodes, relations):
        return False

    slot = min(slots.counts[pair], slots.hops.shape[1] - 1)
    slots.nodes[pair, slot, 0] = user.node
    for hop in range(len(relations)):
        slots.nodes[pair, slot, hop + 1], slots.relations[pair, slot, hop] = nodes[hop + 1], relations[hop]
    slots.hops[pair, slot], slots.counts[pair] = hops, slot + 1
    slots.draws[pair, slot] = _expected_draws(search, nodes, hops)
    return _is_complete(slots, pair, search.fill)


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
def _expected_draws(search: PairSearch, nodes: np.ndarray, hops: int) -> float:
    """The product of the times that uniform walks would draw the path's two halves, on average."""
    draws = search.walks / len(search.user.tails) * search.walks / len(search.item.tails)
    if hops == 3:
        draws /= search.graph.offsets[nodes[2] + 1] - search.graph.offsets[nodes[2]]
    return draws
