"""How much a value, such as a genre or a director, tells a reader. It is measured from the data.

Two things make a value telling. It is *rare* if few items have it. It *predicts* interactions if people
who chose one item with the value choose another more often than the items' popularity would explain. The
ratio of the two rates is the value's *lift*. A value of users, such as an age, is measured in the same
way, with users and items changing places.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.data.graph.numbers import RANGE
from dglkg.data.graph.words import WORD, is_readable
from dglkg.paths.count.counts import SparseRows, follow
from dglkg.paths.count.matrices import Cells, column_lengths, from_cells, row_slices, stacked
from dglkg.paths.count.routes import Routes
from dglkg.scoring.lists import batches
from dglkg.scoring.pieces import facts_of, triple_pieces

# What a reason may do with a value.
TELLING = 0  # offer it
UNPREDICTIVE = 1  # offer it only if there is nothing else, since it is not rare and predicts little
COMMON = 2  # never offer it, since most have it or it is a dull word

COMMON_SHARE = 0.5  # of the items that have any fact
RARE_HOLDERS = 10  # A value is rare if no more items than this have it.
RARE_SHARE = 0.02  # It is also rare up to this share, if its relation as a whole predicts interactions.
LEAST_LIFT = 1.15
RARITY_WEIGHT = 0.25  # of log(1 / share), beside log(lift)

SAMPLED_INTERACTIONS = 200_000
SAMPLED_PER_HISTORY = 20  # Without this limit, the few longest histories would hold most of the pairs.
HISTORIES_AT_ONCE = 1_000
PRIOR_PAIRS = 5.0  # A value's lift starts at its relation's, with the weight of this many expected pairs.
ENOUGH_PAIRS = 500.0  # With fewer expected pairs in its relation, no value is judged unpredictive.


class ValueRatings(NamedTuple):
    """Arrays with an entry for each node. Users and items are `TELLING`, with a strength of 0."""

    strength: np.ndarray  # float32: log(lift) + RARITY_WEIGHT * log(1 / share), at least 0
    verdict: np.ndarray  # int8: TELLING, UNPREDICTIVE or COMMON
    is_plain: np.ndarray  # a word or a band of numbers, which a reader can see that two items share
    first_entity: int  # the first node that is neither a user nor an item


def rate_values(routes: Routes) -> ValueRatings:
    """Measure every entity, on a fixed sample of the training interactions."""
    data = routes.data
    first_entity, degrees = data.n_users + data.n_items, np.zeros(data.n_nodes, np.int64)
    strength, verdict = np.zeros(data.n_nodes, np.float32), np.zeros(data.n_nodes, np.int8)
    relation_of = np.zeros(data.n_nodes, np.int32)  # The last of its relations, where a value has several.
    for heads, relations, tails in (piece.T for piece in triple_pieces(data)):
        for ends in (heads, tails):
            np.maximum.at(relation_of, ends, relations)
            np.add.at(degrees, ends, 1)
    # A hub that only other entities point at, such as the type "person", says little too.
    verdict[degrees > max(data.n_items, RARE_HOLDERS)] = COMMON

    # Items come last, so a value that users and items share is judged by its items.
    for is_item in (False, True):
        holders = data.catalogue.node_range if is_item else range(data.n_users)
        facts = from_cells(partial(_values_held, data, holders), len(holders), data.n_nodes)
        if len(facts.columns):
            histories = _sample(routes.users.onward) if is_item else _sampled_audiences(routes)
            values, strength[values], verdict[values] = _judge(facts, histories, relation_of)
    # A word is cited only if it can be read alone, and never as a last resort.
    is_word = np.array([name.endswith(f" {WORD}") for name in data.relations])[relation_of]
    is_word[:first_entity] = False
    words = np.flatnonzero(is_word)
    is_dull = ~np.array([is_readable(word) for word in data.labels(words)], bool)
    verdict[words[is_dull | (verdict[words] != TELLING)]] = COMMON
    verdict[:first_entity] = TELLING
    is_band = np.array([name.endswith(f" {RANGE}") for name in data.type_names])[data.types]
    return ValueRatings(strength, verdict, is_word | is_band, first_entity)


def _values_held(data: Dataset, holders: range) -> Iterator[Cells]:
    """The cells of holders × nodes, for the facts that tie a holder to an entity."""
    for facts in facts_of(data, lambda nodes: (nodes >= holders.start) & (nodes < holders.stop)):
        owners, _, values = facts[facts[:, 2] >= data.catalogue.node_range.stop].T
        yield owners - holders.start, values, None


def _judge(facts: SparseRows, histories: SparseRows, relation_of: np.ndarray) -> tuple[np.ndarray, ...]:
    """The values, their strengths and their verdicts, from holders × nodes and histories × holders."""
    values = np.flatnonzero(holders := column_lengths(facts))
    holders, relations = holders[values], relation_of[values]
    # Holders with no facts at all are left out of a share, unless they are nearly everyone.
    population = max(int(np.count_nonzero(facts.lengths)), facts.height / 5)

    observed, expected = (each[values] for each in _pairs(facts, histories))
    relation_expected = np.bincount(relations, expected)[relations]
    relation_lift = (np.bincount(relations, observed)[relations] + 1) / (relation_expected + 1)
    lift = (observed + PRIOR_PAIRS * relation_lift) / (expected + PRIOR_PAIRS)

    share = holders / population
    is_rare = (holders <= RARE_HOLDERS) | ((share <= RARE_SHARE) & (relation_lift >= LEAST_LIFT))
    # The more widespread a value is, the more it must predict to be worth a mention.
    predicts_little = (lift < LEAST_LIFT + share) & (relation_expected >= ENOUGH_PAIRS)
    verdict = np.where(predicts_little & ~is_rare, UNPREDICTIVE, TELLING).astype(np.int8)
    # The two holders on a path have the value in any case. Leaving them out matters in a tiny catalogue.
    verdict[holders - 2 > COMMON_SHARE * population] = COMMON
    return values, np.maximum(np.log(lift) - RARITY_WEIGHT * np.log(share), 0), verdict


def _sample(histories: SparseRows) -> SparseRows:
    """Some random histories, each cut to a random few of its entries. The entries become ones."""
    random, lengths = np.random.default_rng(0), histories.lengths
    rows = random.permutation(np.flatnonzero(lengths > 1))
    rows = rows[np.cumsum(np.minimum(lengths[rows], SAMPLED_PER_HISTORY)) <= SAMPLED_INTERACTIONS]

    def cut(piece: SparseRows) -> SparseRows:
        is_kept = random.random(len(piece.columns)) < SAMPLED_PER_HISTORY / piece.lengths[piece.rows]
        offsets, columns = np.append(0, is_kept.cumsum())[piece.offsets], piece.columns[is_kept]
        return SparseRows(offsets, columns, np.ones(len(columns), np.float32), piece.width)

    return stacked(cut(histories.take(rows[some])) for some in batches(max(len(rows), 1), HISTORIES_AT_ONCE))


def _sampled_audiences(routes: Routes) -> SparseRows:
    """The same for the users of some items. The route numbers only those users who have a history."""
    sample = _sample(routes.users.back)
    users = routes.users.shared_nodes[sample.columns].astype(np.uint32)
    return sample._replace(columns=users, width=routes.data.n_users)


def _pairs(facts: SparseRows, histories: SparseRows) -> tuple[np.ndarray, np.ndarray]:
    """For each node, how many pairs within one history share it, and how many would by popularity alone."""
    popularity = column_lengths(histories) / max(len(histories.columns), 1)
    observed, sums, squares = np.zeros((3, facts.width))
    for rows in batches(histories.height, HISTORIES_AT_ONCE):
        having = follow(histories.take(rows), facts)  # how many of a history's entries have the value
        np.add.at(observed, having.columns, having.values * (having.values - 1.0) / np.float64(2))
    for rows in row_slices(facts):
        piece = facts.take(rows)
        np.add.at(sums, piece.columns, shares := popularity[rows][piece.rows])
        np.add.at(squares, piece.columns, shares**2)

    # The chance that two different holders, each drawn by its popularity, both have the value.
    chance = np.maximum(sums**2 - squares, 0) / max(1 - popularity @ popularity, 1e-12)
    return observed, chance * (histories.lengths * (histories.lengths - 1.0) / 2).sum()
