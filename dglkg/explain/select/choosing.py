"""Choose the few reasons to show for an item, from its merged paths.

A path's *appeal* is the model's log weight for it, less a cost for each hop, plus a bonus if it is short and
goes through a telling fact. The first choice is such a path, if there is one. After each choice, the paths
that resemble it lose appeal, so that the reasons differ.
"""

from collections.abc import Callable

import numpy as np

from dglkg.compiled import compiled
from dglkg.data.numbering import INTERACT, decode_relation
from dglkg.data.timeline import pair_keys
from dglkg.explain.options import ReasonOptions
from dglkg.explain.select.values import COMMON, ValueRatings
from dglkg.graph.paths import Paths

SHORT = 3  # hops
SHORT_WITH_FACT, SHORT_WITHOUT_FACT, LONG = range(3)  # the tiers of paths, in the order that they are shown
# The strength of a fact that has no value to measure, because it ties two items or two users directly.
DIRECT_STRENGTH = 2.5
# Two relations that meet at a value, as when an actor in one film directs another, tell less than one.
MIXED_FACTOR = 0.75

# These are in units of log weight. Raising LATER_GAIN or SAME_RELATIONS_COST gives more varied reasons, but
# less faithful ones.
FIRST_GAIN = 3.0  # what a strength of 1 is worth in the first choice
LATER_GAIN = 1.5  # in the other choices
PLAIN_GAIN = 0.5  # in those, for a word or a band
ORDER_GAIN = 5.0  # and in the order of the chosen, where the model's weight decides between similar values
HOP_COST = 0.5
LONG_COST = 2.0  # for a path that is not short
LONE_VALUE_COST = 2.0  # One word in common may be chance, as "water" is for a balloon and a hot water bottle.
SAME_NODE_COST = 2.0
SAME_VALUE_COST = 30.0  # so that a value is cited twice only when nothing else is left
SAME_RELATIONS_COST = 1.0


def choose(
    paths: Paths,
    evidence: np.ndarray,
    may_show: Callable[[int], bool],
    values: ValueRatings,
    first_named: int,
    options: ReasonOptions,
) -> list[int]:
    """The rows of up to `options.paths` of one item's merged paths, the most telling first.

    `evidence` and `first_named` are those of `People.merge`. `may_show` is costly, so it is asked only about
    a row that would otherwise be chosen.
    """
    nodes = np.ascontiguousarray(paths.nodes, np.int32)
    relations = np.ascontiguousarray(decode_relation(paths.relations)[0], np.int32)
    hops, verdicts, strengths = _rate(nodes, relations, values)
    # A shared word or price band is no news, so it never leads for being a fact, and one of them is enough.
    is_plain = values.is_plain[nodes[:, 1:].clip(0)].any(1)

    allowed = (hops <= options.max_hops) & (verdicts != COMMON)
    if options.hidden:
        # Hiding interactions hides other people's. A path still begins with the user's own.
        is_hidden = np.isin(relations, options.hidden)
        is_hidden[:, 0] &= relations[:, 0] != INTERACT
        allowed &= ~is_hidden.any(1)

    is_long = hops > SHORT
    tiers = np.where(is_long, LONG, np.where((strengths < 0) | is_plain, SHORT_WITHOUT_FACT, SHORT_WITH_FACT))
    bonuses = np.where(tiers == SHORT_WITH_FACT, strengths, 0)
    appeal = np.where(allowed, evidence - HOP_COST * hops - LONG_COST * is_long, -np.inf)
    if len(plain := np.flatnonzero(is_plain)):
        keys = pair_keys(nodes[plain, 1], relations[plain, 1])
        _, places, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        appeal[plain[sizes[places] == 1]] -= LONE_VALUE_COST

    # The first choice has the best verdict, then the best tier, and then the most appeal.
    ranks, first_appeal = verdicts * (LONG + 1) + tiers, appeal + FIRST_GAIN * bonuses
    while allowed.any():
        best = int(np.where(allowed & (ranks == ranks[allowed].min()), first_appeal, -np.inf).argmax())
        if may_show(best):
            break
        allowed[best] = False
    else:
        return []
    appeal[verdicts > verdicts[best]] = -np.inf  # An unpredictive value is only a last resort.

    appeal += LATER_GAIN * bonuses + np.where(is_plain & ~is_long, PLAIN_GAIN * strengths, 0)
    chosen: list[int] = []
    while len(chosen) < options.paths and appeal[best] > -np.inf:
        if may_show(best):
            chosen.append(best)
            _discourage_resemblance(appeal, nodes, relations, best, first_named, values.first_entity)
            appeal[is_plain & (is_plain[best] | (nodes[:, 1] == nodes[best, 1]))] -= SAME_VALUE_COST
        appeal[best] = -np.inf
        best = int(appeal.argmax())
    prominence = evidence + ORDER_GAIN * bonuses
    return sorted(chosen, key=lambda row: (tiers[row], -prominence[row]))


@compiled()
def _rate(nodes: np.ndarray, relations: np.ndarray, values: ValueRatings) -> tuple[np.ndarray, ...]:
    """Each path's hops, the worst verdict on its values, and its weakest value's strength (-1 with no fact).

    `nodes` is [paths, hops + 1], and `relations` is [paths, hops] of stored relations.
    """
    count = len(nodes)
    hops, verdicts, strengths = np.zeros(count, np.int64), np.zeros(count, np.int8), np.full(count, -1.0)
    for path in range(count):
        weakest, has_fact = np.inf, False
        for hop in range(relations.shape[1]):
            relation, node = relations[path, hop], nodes[path, hop + 1]
            if relation < 0:
                break
            hops[path] += 1
            has_fact |= relation != INTERACT
            if node >= values.first_entity:  # A path ends at an item, so another hop follows.
                factor = 1.0 if relations[path, hop + 1] == relation else MIXED_FACTOR
                weakest = min(weakest, factor * values.strength[node])
                verdicts[path] = max(verdicts[path], values.verdict[node])
        if weakest < np.inf:
            strengths[path] = weakest
        elif has_fact:  # Each further direct tie, as to a friend of a friend, halves the strength.
            strengths[path] = DIRECT_STRENGTH / 2 ** (hops[path] - 2)
    return hops, verdicts, strengths


@compiled()
def _discourage_resemblance(
    appeal: np.ndarray,
    nodes: np.ndarray,
    relations: np.ndarray,
    chosen: int,
    first_named: int,
    first_entity: int,
) -> None:
    """Lower the appeal of each path by how much it resembles the one that was just chosen."""
    for path in range(len(nodes)):
        same_nodes = same_relations = True
        for hop in range(relations.shape[1]):
            node, other = nodes[path, hop + 1], nodes[chosen, hop + 1]
            same_relations &= relations[path, hop] == relations[chosen, hop]
            same_nodes &= node == other or (0 <= node < first_named and 0 <= other < first_named)
            # Every path ends at the recommended item, which therefore costs them all the same.
            for place in range(1, nodes.shape[1] if node >= first_named else 0):
                if node == nodes[chosen, place]:
                    appeal[path] -= SAME_VALUE_COST if node >= first_entity else SAME_NODE_COST
        if same_relations:
            appeal[path] -= SAME_RELATIONS_COST
        if same_nodes:  # It is the chosen path itself, or the same fact stored under another relation.
            appeal[path] = -np.inf
