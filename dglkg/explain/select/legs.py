"""The paths that a count adds up, in compiled loops.

A *leg* is a path's last two hops: from a start, through a shared node, to an item.
"""

from typing import NamedTuple

import numpy as np

from dglkg.compiled import VECTORISED, compiled
from dglkg.paths.count.counts import SparseRows, edges_to_follow
from dglkg.paths.count.route_counts import EDGE_LIMIT, PROFILE, PathCount, Reach

NONE = -1  # in place of a step that a path does not have
SOMEONE = -2  # in place of a user who has the items on both sides, and has yet to be found
FACT = -2  # in place of a relation that has yet to be looked up
PEOPLE_COMPARED = 16  # The heaviest of this many people is the one on a path.


class Legs(NamedTuple):
    """Legs from one query to a few items. Starts and shared nodes are node numbers."""

    starts: np.ndarray
    shared: np.ndarray
    values: np.ndarray  # [legs, items]: what the leg adds to each item's count, or 0

    def where(self, rows: np.ndarray) -> "Legs":
        return Legs(*(array[rows] for array in self))


def find_legs(
    reach: Reach, count: PathCount, columns: np.ndarray, by_start: bool = False, avoided: int = NONE
) -> Legs:
    """The legs of a count for a single query, other than those whose shared node is `avoided`.

    With `by_start`, those of one start are added up, and their shared node is `SOMEONE`.
    """
    route, routes = count.route, reach.counts.routes
    starts = reach.starts(count.start).scaled(count.start_factors)
    edges = edges_to_follow(starts, route.first, EDGE_LIMIT)
    inward = _inward(
        route.back, route.shared_nodes, count.shared_factors, count.item_factors, columns, avoided
    )
    rows, shared, values = _join(starts, edges, route.first, *inward, by_start)
    return Legs(
        routes.profile_nodes[rows] if count.start == PROFILE else routes.catalogue.nodes(rows),
        np.full(len(rows), SOMEONE) if by_start else route.shared_nodes[shared],
        values,
    )


@compiled()
def _inward(
    back: SparseRows,
    shared_nodes: np.ndarray,
    shared_factors: np.ndarray,
    item_factors: np.ndarray,
    columns: np.ndarray,
    avoided: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The last hop to these items as a dense table, and each shared node's row of it. Row 0 is for none."""
    room = min((back.offsets[columns + 1] - back.offsets[columns]).sum(), back.width) + 1
    row_of, table, size = np.zeros(back.width, np.uint32), np.zeros((room, len(columns)), np.float32), 0
    for place, item in enumerate(columns):
        for entry in range(back.offsets[item], back.offsets[item + 1]):
            shared = back.columns[entry]
            if shared_nodes[shared] == avoided:
                continue
            if not row_of[shared]:
                row_of[shared] = size = size + 1
            table[row_of[shared], place] = back.values[entry] * shared_factors[shared] * item_factors[item]
    return row_of, table


@compiled(fastmath=VECTORISED)
def _join(
    starts: SparseRows,
    edges: np.ndarray,
    first: SparseRows,
    row_of: np.ndarray,
    table: np.ndarray,
    by_start: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Follow so many edges from each start, and keep those that meet the table."""
    room, size = (len(edges) if by_start else edges.sum()), 0
    rows, shared = np.empty(room, np.int64), np.empty(room, np.int64)
    values = np.empty((room, table.shape[1]), np.float32)
    for entry, start in enumerate(starts.columns):
        span = slice(first.offsets[start], first.offsets[start] + edges[entry])
        nodes, weights, is_open = first.columns[span], first.values[span], False
        for edge in range(len(nodes)):
            row = row_of[nodes[edge]]
            if not row:
                continue
            if not is_open:
                rows[size], shared[size] = start, nodes[edge]
                values[size] = 0
                size, is_open = size + 1, by_start
            weight, last = starts.values[entry] * weights[edge], np.uint64(size - 1)
            for place in range(table.shape[1]):
                values[last, place] += weight * table[row, place]
    return rows[:size], shared[:size], values[:size]


class Graph(NamedTuple):
    """What it takes to fill in a path's people and relations."""

    triples: np.ndarray
    users_of: SparseRows  # items × the users' places in the next two arrays
    user_nodes: np.ndarray
    user_degrees: np.ndarray
    first_item: int


@compiled()
def whole_paths(
    user: int, steps: np.ndarray, hops: np.ndarray, graph: Graph
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and relations of real paths, from [paths, n] nodes after the user and the hops into them.

    A path is all padding if it would visit a node twice, or if nobody fits its `SOMEONE`.
    """
    count, width = steps.shape
    nodes, relations = np.full((count, width + 1), NONE, np.int32), np.full((count, width), NONE, np.int32)
    for path in range(count):
        own, length = nodes[path], 0
        own[0] = user
        for step in range(width):
            if steps[path, step] != NONE:
                own[length + 1], relations[path, length] = steps[path, step], hops[path, step]
                length += 1
        for hop in range(length):
            if own[hop + 1] == SOMEONE:
                own[hop + 1] = _person_between(graph, own[hop], own[hop + 2], own[:hop])
            if own[hop + 1] == NONE or own[hop + 1] in own[: hop + 1]:
                own[:], relations[path] = NONE, NONE
                break
            if relations[path, hop] == FACT:
                forward = _relation(graph.triples, own[hop], own[hop + 1])
                backward = _relation(graph.triples, own[hop + 1], own[hop])
                relations[path, hop] = min(2 * forward, 2 * backward + 1)  # as in `encode_relation`
    return nodes, relations


@compiled()
def _person_between(graph: Graph, one: int, other: int, taken: np.ndarray) -> int:
    """A user who has both items and is not `taken`, or `NONE`."""
    offsets, users, weights, _ = graph.users_of
    one, other = one - graph.first_item, other - graph.first_item
    left, right, best, most, found = offsets[one], offsets[other], NONE, 0.0, 0
    while left < offsets[one + 1] and right < offsets[other + 1] and found < PEOPLE_COMPARED:
        user, other_user = users[left], users[right]
        if user == other_user and graph.user_nodes[user] not in taken:
            weight, found = weights[left] * weights[right] / graph.user_degrees[user], found + 1
            if weight > most:
                best, most = graph.user_nodes[user], weight
        left, right = left + (user <= other_user), right + (other_user <= user)
    return best


@compiled()
def _relation(triples: np.ndarray, head: int, tail: int) -> int:
    """The first relation that the sorted triples have from head to tail, or a number above all relations."""
    row = _first_from(triples, head, 0, tail)
    while row < len(triples) and triples[row, 0] == head:
        if triples[row, 2] == tail:
            return triples[row, 1]
        row = _first_from(triples, head, triples[row, 1] + (triples[row, 2] > tail), tail)
    return 2**29


@compiled()
def _first_from(triples: np.ndarray, head: int, relation: int, tail: int) -> int:
    """The first row that does not sort before this triple."""
    low, high = 0, len(triples)
    while low < high:
        middle = (low + high) // 2
        if (triples[middle, 0], triples[middle, 1], triples[middle, 2]) < (head, relation, tail):
            low = middle + 1
        else:
            high = middle
    return low
