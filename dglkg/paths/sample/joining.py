"""Make paths by joining a user's halves to an item's halves where they end on the same node.

A pair has a budget of paths. The lengths take turns at it, the short ones first. Within a length the
meeting nodes take turns, so that a hub gives a second path only after every other node has given one.

Stored KPRN runs are scored on these paths, so a change to their choice or order changes stored scores.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from dglkg.compiled import compiled
from dglkg.data.numbering import reverse_relation
from dglkg.graph.paths import Paths
from dglkg.paths.sample.walk_graph import Adjacency
from dglkg.paths.sample.walks import Walks

TRIES_PER_PATH = 64  # joins tried for each path of the budget, which bounds the work at a hub
HOP_DECAY = 0.3  # for each hop past three: a long path is weaker evidence, and a noisier estimate

# A node on which halves from both ends finish. Those halves are a run in each end's sorted list.
MEETING = np.dtype([(name, np.int32) for name in ("user_first", "user_count", "item_first", "item_count")])
# The progress of the search for one pair's paths of one length.
SEARCH = np.dtype(
    [
        ("hops", np.int64),
        ("meetings", np.int64),  # how many meeting nodes there are
        ("joins", np.int64),  # how many ways there are to join two halves, over all meeting nodes
        ("tried", np.int64),  # how many of those joins have been tried
        ("turns", np.int64),  # how many turns the meeting nodes have had
        ("certain_slot", np.int64),  # the path from the first turn, which was not left to chance; or -1
    ]
)

# Marks a function that compiled code calls, and that makes no new arrays. It is compiled into its callers,
# which is much quicker than compiling it for Python too. `_nrt=False` turns off numba's reference counts,
# which would otherwise be updated for every array that is passed to it.
subroutine = register_jitable(_nrt=False)
reverse = subroutine(reverse_relation)


class Ends(NamedTuple):
    """The users of some pairs, or their items. The int64 arrays have an entry for each pair."""

    nodes: np.ndarray
    walks: Walks
    walk_rows: np.ndarray
    edges: Adjacency  # each row is sorted by tail
    edge_rows: np.ndarray


class PathSlots(NamedTuple):
    """`per_pair` slots for each pair. A pair's first `counts` slots hold paths, padded with -1."""

    nodes: np.ndarray  # [pairs, per_pair, max_hops + 1]
    relations: np.ndarray  # [pairs, per_pair, max_hops]
    hops: np.ndarray  # [pairs, per_pair]
    draws: np.ndarray  # [pairs, per_pair]: how many pairs of walks the path stands for
    counts: np.ndarray  # [pairs]

    @classmethod
    def empty(cls, pairs: int, per_pair: int, max_hops: int) -> "PathSlots":
        return cls(
            np.empty((pairs, per_pair, max_hops + 1), np.int32),
            np.empty((pairs, per_pair, max_hops), np.int32),
            np.empty((pairs, per_pair), np.int32),
            np.empty((pairs, per_pair), np.float64),
            np.zeros(pairs, np.int64),
        )

    def paths(self, log_degrees: np.ndarray) -> Paths:
        """The slots that are in use, with their weights."""
        per_pair = self.hops.shape[1]
        used = np.flatnonzero(np.arange(per_pair) < self.counts[:, None])
        nodes, relations = (
            array.reshape(-1, array.shape[2]).take(used, axis=0) for array in (self.nodes, self.relations)
        )
        return Paths(used // per_pair, nodes, relations, _log_weights(self, log_degrees).take(used))


class End(NamedTuple):
    """One end of one pair, with its row of `Walks`."""

    node: int
    steps: np.ndarray
    halves: np.ndarray
    counts: np.ndarray


class Pair(NamedTuple):
    user: End
    item: End
    salt: int  # the pair's own random number, which depends on no other pair


def join_walks(slots: PathSlots, users: Ends, items: Ends, patterns: np.ndarray, seed: int) -> None:
    """Fill each pair's slots with paths that repeat no node and match one of `patterns`, if there are any."""
    max_hops, walks = slots.relations.shape[2], items.walks.steps.shape[1]
    # The working space has a row for each length.
    searches, meetings = np.zeros(max_hops - 1, SEARCH), np.zeros((max_hops - 1, walks), MEETING)
    searches["hops"] = np.arange(2, max_hops + 1)
    _join_all(slots, users, items, patterns, seed, searches, meetings)


@compiled(_nrt=False)
def _join_all(
    slots: PathSlots, users: Ends, items: Ends, patterns: np.ndarray, seed: int, searches: Any, meetings: Any
) -> None:
    for index in range(len(slots.counts)):
        user, item = _end(users, index), _end(items, index)
        pair = Pair(user, item, _hash(_hash(seed + user.node) + item.node))
        for length in range(len(searches)):
            _begin_search(pair, searches[length], meetings[length], pair.salt + length)
        _fill_slots(slots, index, pair, searches, meetings, patterns)
        _count_untried_joins(slots, index, searches)


@subroutine
def _end(ends: Ends, index: int) -> End:
    walks, row = ends.walks, ends.walk_rows[index]
    return End(ends.nodes[index], walks.steps[row], walks.halves[row], walks.counts[row])


@subroutine
def hops_from_user(hops: int) -> int:
    """How many of a path's hops come from the user's walk.

    Paths of three and five hops mostly meet on an item, where the walks of both ends are dense.
    """
    return 1 if hops <= 3 else 2 if hops == 4 else 3


@subroutine
def _hash(value: int) -> int:
    value = (value ^ (value >> 31)) * 0x2545F4914F6CDD1D
    return (value ^ (value >> 29)) & (2**62 - 1)


@subroutine
def _begin_search(pair: Pair, search: Any, meetings: np.ndarray, salt: int) -> None:
    """List the nodes on which halves from both ends finish, in a random order."""
    user_hops = hops_from_user(search.hops)
    item_hops = search.hops - user_hops
    user_halves = pair.user.halves[user_hops - 1, : pair.user.counts[user_hops - 1]]
    item_halves = pair.item.halves[item_hops - 1, : pair.item.counts[item_hops - 1]]
    count = joins = at_user = at_item = 0
    while at_user < len(user_halves) and at_item < len(item_halves):
        user_end, item_end = user_halves[at_user].end, item_halves[at_item].end
        if user_end != item_end:
            # Advance the side that is behind. Adding the comparisons avoids a branch that is hard to predict.
            at_user += user_end < item_end
            at_item += item_end < user_end
            continue
        # This is an inside-out shuffle: the new meeting takes a random place, and what was there goes last.
        place = _hash(salt + user_end * 7_919) % (count + 1)
        meetings[count] = meetings[place]
        meeting = meetings[place]
        meeting.user_first, meeting.user_count = at_user, _run_length(user_halves, at_user)
        meeting.item_first, meeting.item_count = at_item, _run_length(item_halves, at_item)
        at_user, at_item = at_user + meeting.user_count, at_item + meeting.item_count
        count, joins = count + 1, joins + meeting.user_count * meeting.item_count
    _put_likeliest_first(meetings[:count], item_halves)
    search.meetings, search.joins = count, joins
    search.tried, search.turns, search.certain_slot = 0, 0, -1


@subroutine
def _run_length(halves: np.ndarray, first: int) -> int:
    """How many halves, from `first` on, end on the same node."""
    last = first
    while last < len(halves) and halves[last].end == halves[first].end:
        last += 1
    return last - first


@subroutine
def _put_likeliest_first(meetings: np.ndarray, item_halves: np.ndarray) -> None:
    """Give the first turn to the meeting whose first item half was drawn most often.

    A hub next to the item spreads its walks over many meeting nodes. A small entity sends all of its walks
    to a few, and this keeps those from being lost among the hub's.
    """
    best = 0
    for place in range(1, len(meetings)):
        if item_halves[meetings[place].item_first].draws > item_halves[meetings[best].item_first].draws:
            best = place
    if best:
        one, other = meetings[0], meetings[best]
        one.user_first, other.user_first = other.user_first, one.user_first
        one.user_count, other.user_count = other.user_count, one.user_count
        one.item_first, other.item_first = other.item_first, one.item_first
        one.item_count, other.item_count = other.item_count, one.item_count


@subroutine
def _fill_slots(
    slots: PathSlots, index: int, pair: Pair, searches: np.ndarray, meetings: np.ndarray, patterns: np.ndarray
) -> None:
    """Let the lengths add one path each in turn, until the slots are full or no length has more."""
    per_pair, before = slots.hops.shape[1], -1
    while before < slots.counts[index] < per_pair:
        before = slots.counts[index]
        for length in range(len(searches)):
            if slots.counts[index] < per_pair:
                _add_path(slots, index, pair, searches[length], meetings[length], patterns)


@subroutine
def _add_path(
    slots: PathSlots, index: int, pair: Pair, search: Any, meetings: np.ndarray, patterns: np.ndarray
) -> None:
    """Try the search's next joins until one is a valid path, and put that in the pair's next slot."""
    slot, user_hops = slots.counts[index], hops_from_user(search.hops)
    nodes, relations = slots.nodes[index, slot], slots.relations[index, slot]
    while search.tried < min(search.joins, TRIES_PER_PATH * slots.hops.shape[1]):
        lap, place = divmod(search.turns, search.meetings)
        search.turns += 1
        meeting = meetings[place]
        joins_here = meeting.user_count * meeting.item_count
        if lap >= joins_here:
            continue
        search.tried += 1
        # Each lap takes the meeting's next join, starting from a random one.
        item_offset, user_offset = divmod((lap + pair.salt % 65_521) % joins_here, meeting.user_count)
        user_half = pair.user.halves[user_hops - 1, meeting.user_first + user_offset]
        item_half = pair.item.halves[search.hops - user_hops - 1, meeting.item_first + item_offset]
        _write_path(nodes, relations, search.hops, pair, user_half.walk, item_half.walk)
        if _repeats_no_node(nodes, search.hops) and matches_a_pattern(relations, patterns):
            slots.hops[index, slot] = search.hops
            slots.draws[index, slot] = user_half.draws * item_half.draws
            slots.counts[index] += 1
            if search.turns == 1:
                search.certain_slot = slot
            return


@subroutine
def _write_path(
    nodes: np.ndarray, relations: np.ndarray, hops: int, pair: Pair, user_walk: int, item_walk: int
) -> None:
    """Write the user's walk forwards and the item's walk backwards, and pad the rest."""
    user_hops = hops_from_user(hops)
    nodes[0], nodes[hops] = pair.user.node, pair.item.node
    for hop in range(user_hops):
        taken = pair.user.steps[user_walk, hop]
        nodes[hop + 1], relations[hop] = taken.node, taken.relation
    for hop in range(hops - user_hops):
        taken = pair.item.steps[item_walk, hop]
        nodes[hops - 1 - hop], relations[hops - 1 - hop] = taken.node, reverse(taken.relation)
    for hop in range(hops, len(relations)):
        nodes[hop + 1], relations[hop] = -1, -1


@subroutine
def _repeats_no_node(nodes: np.ndarray, hops: int) -> bool:
    """Neither half repeats a node, so it is enough to compare the halves. A pair's own edge fails this."""
    meeting = hops_from_user(hops)
    for before in range(meeting):
        for after in range(meeting + 1, hops + 1):
            if nodes[before] == nodes[after]:
                return False
    return True


@subroutine
def matches_a_pattern(relations: np.ndarray, patterns: np.ndarray) -> bool:
    """Whether a path's padded relations equal a row of `patterns`. With no patterns, every path matches."""
    for pattern in patterns:
        same = True
        for hop in range(len(relations)):
            same &= pattern[hop] == relations[hop]
        if same:
            return True
    return len(patterns) == 0


@subroutine
def _count_untried_joins(slots: PathSlots, index: int, searches: np.ndarray) -> None:
    """A path that was chosen at random also stands for its share of the joins that were not tried."""
    for slot in range(slots.counts[index]):
        search = searches[slots.hops[index, slot] - 2]
        if slot != search.certain_slot:
            slots.draws[index, slot] *= search.joins / search.tried


@compiled()
def _log_weights(slots: PathSlots, log_degrees: np.ndarray) -> np.ndarray:
    """The log of each slot's weight, which tells KPRN how much of the graph the path stands for.

    The weight is the product of:

    - draws × √degree(item) ÷ degree(meeting node). Summed over a pair's paths of one length, this is in
      proportion to the chance that a walk from the user ends on the item, divided by √degree(item).
    - The geometric mean of the inner nodes' degrees, because that chance alone is too hard on busy nodes.
    - `HOP_DECAY` to the power of (hops − 3).
    """
    result = np.zeros(slots.hops.shape, np.float32)
    for pair, count in enumerate(slots.counts):
        for slot in range(count):
            nodes, hops = slots.nodes[pair, slot], slots.hops[pair, slot]
            ends = log_degrees[nodes[hops]] / 2 - log_degrees[nodes[hops_from_user(hops)]]
            inner = 0.0
            for hop in range(1, hops):
                inner += log_degrees[nodes[hop]] / (hops - 1)
            decay = (hops - 3) * np.log(HOP_DECAY)
            result[pair, slot] = np.log(slots.draws[pair, slot]) + ends + inner + decay
    return result
