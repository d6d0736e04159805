"""Make paths by joining a user's halves to an item's halves where they end on the same node.

A pair has a budget of paths. The lengths take turns at it, the short ones first. Within a length the
meeting nodes take turns, so that a hub gives a second path only after every other node has given one.

Stored KPRN runs are scored on these paths, so a change to their choice or order changes stored scores.
"""

from typing import Any, NamedTuple

import numpy as np

from dglkg.compiled import compiled
from dglkg.paths.sample.loops import reverse, subroutine
from dglkg.paths.sample.patterns import matches_a_pattern
from dglkg.paths.sample.slots import Ends, PathSlots
from dglkg.paths.sample.walks import Walks

TRIES_PER_PATH = 64  # joins tried for each path of the budget, which bounds the work at a hub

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


def join_walks(
    slots: PathSlots,
    users: Ends,
    user_walks: Walks,
    items: Ends,
    item_walks: Walks,
    patterns: np.ndarray,
    seed: int,
) -> None:
    """Fill each pair's slots with paths that repeat no node and match one of `patterns`, if there are any."""
    max_hops, walks = slots.relations.shape[2], item_walks.steps.shape[1]
    searches = np.zeros(max_hops - 1, SEARCH)
    searches["hops"] = np.arange(2, max_hops + 1)
    meetings = np.zeros((len(searches), walks), MEETING)
    _join_all(slots, users, user_walks, items, item_walks, patterns, seed, searches, meetings)


@subroutine
def hops_from_user(hops: int) -> int:
    """How many of a path's hops come from the user's walk.

    Paths of three and five hops mostly meet on an item, where the walks of both ends are dense.
    """
    return 1 if hops <= 3 else 2 if hops == 4 else 3


@compiled(_nrt=False)
def _join_all(
    slots: PathSlots,
    users: Ends,
    user_walks: Walks,
    items: Ends,
    item_walks: Walks,
    patterns: np.ndarray,
    seed: int,
    searches: np.ndarray,
    meetings: np.ndarray,
) -> None:
    """`searches` and `meetings` are working space, with a row for each length."""
    for index in range(len(slots.counts)):
        user, item = _end(users, user_walks, index), _end(items, item_walks, index)
        pair = Pair(user, item, _hash(_hash(seed + user.node) + item.node))
        for length in range(len(searches)):
            _begin_search(pair, searches[length], meetings[length], pair.salt + length)
        _fill_slots(slots, index, pair, searches, meetings, patterns)
        _count_untried_joins(slots, index, searches)


@subroutine
def _end(ends: Ends, walks: Walks, index: int) -> End:
    row = ends.rows[index]
    return End(ends.nodes[index], walks.steps[row], walks.halves[row], walks.counts[row])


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
def _count_untried_joins(slots: PathSlots, index: int, searches: np.ndarray) -> None:
    """A path that was chosen at random also stands for its share of the joins that were not tried."""
    for slot in range(slots.counts[index]):
        search = searches[slots.hops[index, slot] - 2]
        if slot != search.certain_slot:
            slots.draws[index, slot] *= search.joins / search.tried
