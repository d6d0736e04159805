from math import log2

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dglkg
from dglkg.evaluation.evaluating import Evaluation, validation_metrics
from dglkg.evaluation.metrics import ranking_metrics
from dglkg.evaluation.protocols import SampledNegatives, Task
from dglkg.models.baselines.walk import WalkScorer
from dglkg.paths.count.walk import ONE_PATH, Walk
from dglkg.scoring import lists
from dglkg.scoring.lists import Lists
from dglkg.scoring.top import top_k
from dglkg.scoring.vectors import nearest
from tests.support import generated


def items_of(pairs, user, data):
    return set((pairs[pairs[:, 0] == user, 1] - data.n_users).tolist())


def test_metrics_worked_by_hand():
    # One user has hits at 1 and 3 and an item past the top 100. Another has one item, at 7.
    metrics = ranking_metrics(np.array([0, 0, 0, 1]), np.array([3, 1, 500, 7.0]), [3, 10], authors_ndcg=True)
    gain, ideal = 1 + 1 / log2(4), 1 + 1 / log2(3) + 1 / log2(4)
    assert metrics == pytest.approx(
        {
            "recall@3": (2 / 3 + 0) / 2,
            "ndcg@3": gain / ideal / 2,
            "hit@3": 1 / 2,
            "precision@3": 2 / 3 / 2,
            "mrr@3": 1 / 2,
            "authors_ndcg@3": gain / (1 + 1 / log2(3)) / 2,
            "recall@10": (2 / 3 + 1) / 2,
            "ndcg@10": (gain / ideal + 1 / log2(8)) / 2,
            "hit@10": 1,
            "precision@10": (2 / 10 + 1 / 10) / 2,
            "mrr@10": (1 + 1 / 7) / 2,
            "authors_ndcg@10": (gain / (1 + 1 / log2(3)) + 1 / log2(8)) / 2,
        }
    )


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=8, unique=True))
def test_turning_a_miss_into_a_hit_never_lowers_a_metric(ranks):
    hit, *others = ranks
    cases = np.zeros(len(ranks), int)
    before, after = (
        ranking_metrics(cases, np.array([rank, *others], float), [5, 30]) for rank in (np.inf, hit)
    )
    assert all(after[name] >= before[name] for name in before)
    assert after["recall@30"] > before["recall@30"]


@pytest.mark.parametrize("split", ["valid", "test"])
def test_full_ranks_are_those_of_a_sort_with_ties_against_the_held_out(data, monkeypatch, split):
    monkeypatch.setattr(lists, "SCORES_AT_ONCE", 100)
    scores = torch.randint(
        4, (data.n_users, data.n_items), generator=torch.Generator().manual_seed(0)
    ).float()
    task = Task.of(data, split)
    scorer = dglkg.Scorer(None, data, {})
    scorer.scores = lambda queries: scores[queries.users]
    cases, ranks = Evaluation(task, [data.n_items]).ranks(scorer)
    assert set(task.users) == set(getattr(data, split)[:, 0])
    for case, user in enumerate(task.users):
        held = items_of(getattr(data, split), user, data)
        earlier = items_of(data.train, user, data) | (
            items_of(data.valid, user, data) if split == "test" else set()
        )
        order = sorted(
            set(range(data.n_items)) - earlier, key=lambda item: (-scores[user, item], item in held)
        )
        assert sorted(ranks[cases == case]) == [place for place, item in enumerate(order, 1) if item in held]


@pytest.mark.parametrize("columns", [7, 640, 20_003])
def test_top_k_is_torchs(columns):
    scores = torch.randn(9, columns)
    scores[0, -1] = 9
    for found, wanted in zip(top_k(scores, 5), scores.topk(5), strict=True):
        assert torch.equal(found, wanted)


@pytest.mark.parametrize("count", [5, 100])
def test_sampled_negatives_are_distinct_unseen_and_fixed_by_the_seed(data, count):
    task = Task.of(data, "test")
    sample = SampledNegatives(task, count, seed=3)
    users, items = sample.pairs
    assert np.array_equal(np.column_stack(sample.pairs)[: len(data.test)], data.test)
    assert np.array_equal(items, SampledNegatives(task, count, seed=3).pairs[1])
    assert not np.array_equal(items, SampledNegatives(task, count, seed=4).pairs[1])
    drawn = np.column_stack(sample.pairs)[len(data.test) :]
    for user in task.users:
        unseen = set(range(data.n_items)) - items_of(
            np.concatenate([data.train, data.valid, data.test]), user, data
        )
        assert items_of(drawn, user, data) <= unseen
        assert len(items_of(drawn, user, data)) == (drawn[:, 0] == user).sum() == min(count, len(unseen))
    assert (sample.ranks(np.zeros(len(users)))[1] == 1 + min(count, data.n_items - 7)).all()  # all ties lose
    assert (sample.ranks(-np.arange(len(users)))[1] == 1).all()


@pytest.mark.parametrize("facts", [False, True])
@pytest.mark.parametrize("power", [0.5, 1])
def test_baselines_are_the_dense_formulas(data, facts, power):
    liked, ties = np.zeros((data.n_users, data.n_items)), np.zeros((data.n_nodes, data.n_nodes))
    liked[data.train[:, 0], data.train[:, 1] - data.n_users] = 1
    ties[data.triples[:, 0], data.triples[:, 2]] = ties[data.triples[:, 2], data.triples[:, 0]] = 1
    ties = ties[data.n_users :][: data.n_items] if facts else liked.T

    def divided(matrix, power):
        return matrix / np.maximum(matrix.sum(1, keepdims=True), 1) ** power

    wanted = divided(liked, 1) @ divided(ties, power) @ divided(ties.T, power)
    wanted /= np.sqrt(np.maximum(ties.sum(1), 1)) ** power
    walk, (users, items) = Walk(data, facts, power), data.test[::-1].T
    np.testing.assert_allclose(walk.rows(data.history), wanted, atol=1e-6)
    evidence = np.log1p(wanted[users, items - data.n_users] / ONE_PATH)
    np.testing.assert_allclose(walk.evidence(data.history, users, items - data.n_users), evidence, atol=1e-4)


def test_popularity_counts_training_interactions(data, runs):
    scores = dglkg.load(runs["popularity"]).score([("u0", f"i{item}") for item in range(24)])["score"]
    assert scores.tolist() == [
        (data.train[:, 1] == node).sum() for node in data.numbers(1, [f"i{n}" for n in range(24)])
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_walk_takes_the_better_power_on_validation(seed):
    data = generated(seed, users=60, items=80)
    ndcg = {
        power: validation_metrics(WalkScorer(dglkg.WalkConfig(power=power), data, {}))["ndcg@20"]
        for power in (0.5, 1)
    }
    assert ndcg[0.5] != ndcg[1] and dglkg.WalkConfig().fitted_to(data).power == max(ndcg, key=ndcg.get)


def test_a_held_out_item_outside_the_shortlist_is_a_miss(data):
    task = Task.of(data, "test", limit=2)
    first, second = (task.held[[row]].indices[0] for row in (0, 1))
    others = [np.setdiff1d(np.arange(data.n_items), task.held[[row]].indices)[:2] for row in (0, 1)]
    columns = np.array([[others[0][0], first, -1], [*others[1], -1]])
    cases, ranks = task.ranks(Lists(columns, np.array([[2, 1, -np.inf]] * 2)))
    assert second not in columns[1] and np.isinf(ranks[cases == 1]).all()
    assert ranks[cases == 0][0] == 2 and np.isinf(ranks[cases == 0][1:]).all()


def test_a_catalogue_taken_in_blocks_gives_the_same_lists(monkeypatch):
    torch.manual_seed(0)
    queries, items, allowed = torch.randn(5, 4), torch.randn(103, 4), np.arange(103) % 7 > 0
    excluded = sp.csr_array(np.random.default_rng(0).random((5, 103)) < 0.3)
    scores = np.where(excluded.toarray() | ~allowed, -np.inf, (queries @ items.T).numpy())
    monkeypatch.setattr(lists, "SCORES_AT_ONCE", 100)
    assert np.array_equal(nearest(queries, items, excluded, allowed, 6).columns, np.argsort(-scores)[:, :6])
