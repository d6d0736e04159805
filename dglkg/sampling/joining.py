"""Join a user's walks with an item's where they end on the same node."""

import numba
import numpy as np

TRIES = 64  # joins tried for each path of the budget, which bounds the work at a hub
HOP_DECAY = 0.3  # on a path's weight: a long path is weaker evidence, and a noisier estimate


@numba.njit(cache=True, nogil=True)
def join_halves(
    users: np.ndarray,
    items: np.ndarray,
    steps: np.ndarray,
    index: np.ndarray,
    counts: np.ndarray,
    log_degrees: np.ndarray,
    max_hops: int,
    budget: int,
    patterns: np.ndarray,
    seed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each path's pair, nodes, relations (both padded with -1) and log weight.

    Lengths take turns at the budget, the short ones first, and within a length the meeting nodes
    do, so that no hub gives a second path before each other node has given one. A hub beside the
    meeting nodes spreads its walks over many, so the one that most of the item's walks reach goes first.
    """
    walks, lengths = steps.shape[1], max_hops - 1
    pair_of = np.empty(len(users) * budget, np.int64)
    nodes = np.full((len(pair_of), max_hops + 1), -1, np.int32)
    relations = np.full((len(pair_of), max_hops), -1, np.int32)
    log_weights = np.empty(len(pair_of), np.float32)

    meetings = np.empty((lengths, walks, 4), np.int32)  # each side's first half and number of halves
    met, found = np.zeros(lengths, np.int64), np.zeros(lengths, np.int64)
    tried, cursor = np.zeros(lengths, np.int64), np.zeros(lengths, np.int64)
    chosen = np.empty(lengths, np.int64)  # the row of the path that was not left to chance
    total = 0
    for pair in range(len(users)):
        user, item, first = users[pair], items[pair], total
        salt = _mix(_mix(seed + user) + item)
        for length in range(lengths):
            near, far = _split(length + 2)
            left, right = (
                index[user, near - 1, : counts[user, near - 1]],
                index[item, far - 1, : counts[item, far - 1]],
            )
            met[length], found[length] = _meet(left, right, meetings[length], salt + length)
            tried[length] = cursor[length] = 0
            chosen[length] = -1

        progress = True
        while progress and total - first < budget:
            progress = False
            for length in range(lengths):
                hops = length + 2
                near, far = _split(hops)
                while total - first < budget and tried[length] < min(found[length], TRIES * budget):
                    turn, meeting = divmod(cursor[length], met[length])
                    cursor[length] += 1
                    left_at, lefts, right_at, rights = meetings[length, meeting]
                    if turn >= lefts * rights:
                        continue
                    tried[length] += 1
                    turn = (turn + salt % 65_521) % (lefts * rights)
                    ours = index[user, near - 1, left_at + turn % lefts]
                    theirs = index[item, far - 1, right_at + turn // lefts]
                    path, hop_relations = nodes[total], relations[total]
                    path[0], path[hops] = user, item
                    for hop in range(near):
                        path[hop + 1], hop_relations[hop] = (
                            steps[user, ours[1], hop, 0],
                            steps[user, ours[1], hop, 1],
                        )
                    for hop in range(far):
                        path[hops - 1 - hop] = steps[item, theirs[1], hop, 0]
                        hop_relations[hops - 1 - hop] = steps[item, theirs[1], hop, 1] ^ 1  # walked backwards
                    if _is_simple(path, near, hops) and _is_allowed(hop_relations, patterns):
                        # In proportion to the chance that the user's walk takes this path, ÷ √degree(item).
                        mass = np.log(ours[2] * theirs[2]) + log_degrees[item] / 2 - log_degrees[path[near]]
                        for hop in range(1, hops):  # that chance alone is too hard on busy nodes
                            mass += log_degrees[path[hop]] / (hops - 1)
                        pair_of[total], log_weights[total] = pair, mass
                        if cursor[length] == 1:
                            chosen[length] = total
                        total += 1
                        progress = True
                        break
                    path[:], hop_relations[:] = -1, -1
        for row in range(first, total):
            length = lengths - 1
            while nodes[row, length + 2] < 0:
                length -= 1
            stands_for = 1 if row == chosen[length] else found[length] / tried[length]
            log_weights[row] += np.log(stands_for * HOP_DECAY ** (length - 1))
    return pair_of[:total], nodes[:total], relations[:total], log_weights[:total]


@numba.njit(cache=True, inline="always")
def _split(hops: int) -> tuple[int, int]:
    """The hops walked from the user, and from the item. An odd path meets on an item, where walks crowd."""
    near = 1 if hops <= 3 else 3 if hops >= 5 else 2
    return near, hops - near


@numba.njit(cache=True, inline="always")
def _mix(value: int) -> int:
    value = (value ^ (value >> 31)) * 0x2545F4914F6CDD1D
    return (value ^ (value >> 29)) & (2**62 - 1)


@numba.njit(cache=True, nogil=True)
def _meet(left: np.ndarray, right: np.ndarray, meetings: np.ndarray, salt: int) -> tuple[int, int]:
    """List the nodes on which both sides end: the right side's likeliest, then the rest shuffled.

    Returns their count and that of the joins.
    """
    at_left = at_right = met = found = 0
    while at_left < len(left) and at_right < len(right):
        ours, theirs = left[at_left, 0], right[at_right, 0]
        if ours != theirs:
            at_left += ours < theirs
            at_right += theirs < ours
            continue
        left_at, right_at = at_left, at_right
        while at_left < len(left) and left[at_left, 0] == ours:
            at_left += 1
        while at_right < len(right) and right[at_right, 0] == ours:
            at_right += 1
        place = _mix(salt + ours * 7_919) % (met + 1)
        for column in range(4):
            meetings[met, column] = meetings[place, column]
        meetings[place, 0], meetings[place, 1] = left_at, at_left - left_at
        meetings[place, 2], meetings[place, 3] = right_at, at_right - right_at
        met += 1
        found += (at_left - left_at) * (at_right - right_at)
    likeliest = 0
    for place in range(1, met):
        if right[meetings[place, 2], 2] > right[meetings[likeliest, 2], 2]:
            likeliest = place
    for column in range(4):
        meetings[0, column], meetings[likeliest, column] = meetings[likeliest, column], meetings[0, column]
    return met, found


@numba.njit(cache=True, inline="always")
def _is_simple(path: np.ndarray, near: int, hops: int) -> bool:
    """Each half is simple already. This also keeps a pair's own edge out of its paths."""
    for ours in range(near):
        for theirs in range(near + 1, hops + 1):
            if path[ours] == path[theirs]:
                return False
    return True


@numba.njit(cache=True, inline="always")
def _is_allowed(relations: np.ndarray, patterns: np.ndarray) -> bool:
    for pattern in range(len(patterns)):
        same = True
        for hop in range(len(relations)):
            same &= patterns[pattern, hop] == relations[hop]
        if same:
            return True
    return len(patterns) == 0
