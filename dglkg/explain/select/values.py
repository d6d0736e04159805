"""How much a value, such as a genre or a director, tells a reader. It is measured from the data.

Two things make a value telling. It is *rare* if few items have it. It *predicts* interactions if people
who chose one item with the value choose another more often than the items' popularity would explain. The
ratio of the two rates is the value's *lift*. A value of users, such as an age, is measured in the same
way, with users and items changing places.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.data.graph.words import WORD, is_readable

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
PRIOR_PAIRS = 5.0  # A value's lift starts at its relation's, with the weight of this many expected pairs.
ENOUGH_PAIRS = 500.0  # With fewer expected pairs in its relation, no value is judged unpredictive.


class ValueRatings(NamedTuple):
    """Arrays with an entry for each node. Users and items are `TELLING`, with a strength of 0."""

    strength: np.ndarray  # float32: log(lift) + RARITY_WEIGHT * log(1 / share), at least 0
    verdict: np.ndarray  # int8: TELLING, UNPREDICTIVE or COMMON
    first_entity: int  # the first node that is neither a user nor an item


def rate_values(data: Dataset) -> ValueRatings:
    """Measure every entity, on a fixed sample of the training interactions."""
    first_entity, (heads, relations, tails) = data.n_users + data.n_items, data.triples.T
    strength, verdict = np.zeros(data.n_nodes, np.float32), np.zeros(data.n_nodes, np.int8)
    relation_of = np.zeros(data.n_nodes, np.int32)  # One of its relations, where a value has several.
    relation_of[heads], relation_of[tails] = relations, relations

    # A hub that only other entities point at, such as the type "person", says little too.
    degrees = np.bincount(heads, minlength=data.n_nodes) + np.bincount(tails, minlength=data.n_nodes)
    verdict[degrees > max(data.n_items, RARE_HOLDERS)] = COMMON

    # Items come last, so a value that users and items share is judged by its items.
    for facts, histories in ((_user_facts(data), data.history.T), (data.item_facts, data.history)):
        values = first_entity + np.flatnonzero(np.bincount(facts.indices)[first_entity:])
        if len(values):
            judged = _judge(facts[:, values], histories.tocsr(), relation_of[values])
            strength[values], verdict[values] = judged
    # A word is cited only if it can be read alone, and never as a last resort.
    for relation in (number for number, name in enumerate(data.relations) if name.endswith(f" {WORD}")):
        words = np.unique(tails[relations == relation])
        is_dull = ~np.array([is_readable(word) for word in data.labels(words)], bool)
        verdict[words[is_dull | (verdict[words] != TELLING)]] = COMMON
    verdict[:first_entity] = TELLING
    return ValueRatings(strength, verdict, first_entity)


def _user_facts(data: Dataset) -> sp.csr_array:
    """[users, nodes], with a 1 where a triple leads from the user to the node."""
    users, _, values = data.triples[data.triples[:, 0] < data.n_users].T
    ties = sp.csr_array((np.ones(len(users), bool), (users, values)), (data.n_users, data.n_nodes))
    return ties.astype(np.float32)


def _judge(facts: sp.csr_array, histories: sp.csr_array, relations: np.ndarray) -> tuple[np.ndarray, ...]:
    """Strengths and verdicts, from [holders, values] facts, [histories, holders] and relations by value."""
    holders = np.bincount(facts.indices, minlength=facts.shape[1])
    # Holders with no facts at all are left out of a share, unless they are nearly everyone.
    population = max(np.count_nonzero(np.diff(facts.indptr)), facts.shape[0] / 5)

    observed, expected = _pairs(facts, _sample(histories))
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
    return np.maximum(np.log(lift) - RARITY_WEIGHT * np.log(share), 0), verdict


def _sample(histories: sp.csr_array) -> sp.csr_array:
    """Some random histories, each cut to a random few of its entries. The entries become ones."""
    random, lengths = np.random.default_rng(0), np.diff(histories.indptr)
    rows = random.permutation(np.flatnonzero(lengths > 1))
    rows = rows[np.cumsum(np.minimum(lengths[rows], SAMPLED_PER_HISTORY)) <= SAMPLED_INTERACTIONS]
    sample = histories[rows]
    chance = np.repeat(SAMPLED_PER_HISTORY / lengths[rows], lengths[rows])
    sample.data = (random.random(sample.nnz) < chance).astype(np.float64)
    sample.eliminate_zeros()
    return sample


def _pairs(facts: sp.csr_array, histories: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """For each value, how many pairs within one history share it, and how many would by popularity alone."""
    in_history = histories @ facts  # [histories, values]: how many entries have the value
    observed = np.bincount(in_history.indices, in_history.data * (in_history.data - 1) / 2, facts.shape[1])

    # The chance that two different holders, each drawn by its popularity, both have the value.
    popularity = histories.sum(0) / max(histories.nnz, 1)
    both = (popularity @ facts) ** 2 - popularity**2 @ facts
    chance = np.maximum(both, 0) / max(1 - popularity @ popularity, 1e-12)
    lengths = np.diff(histories.indptr)
    return observed, chance * (lengths * (lengths - 1.0) / 2).sum()
