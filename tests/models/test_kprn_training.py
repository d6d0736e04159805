"""What KPRN trains on, and how it scores queries that training did not see."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

import dglkg
from dglkg.distributed.group import connect
from dglkg.graph import devices
from dglkg.models.kprn.examples import Negatives
from dglkg.models.kprn.scorer import KPRNScorer
from dglkg.models.kprn.starting_weights import starting_weights
from dglkg.models.kprn.trainer import KPRNTrainer
from dglkg.paths.count.walk import Walk
from dglkg.scoring.queries import Likes, Queries
from tests.support import hops, small


def epoch_of(config, data):
    return KPRNTrainer(config, data, connect())._targets_and_graph(1)


def test_targets_leave_the_graph_in_both_directions(data):
    targets, graph = epoch_of(small("kprn", hold_out=0.3), data)
    edges = graph.edges.neighbours
    heads = np.repeat(np.arange(data.n_nodes), np.diff(edges.offsets))
    kept = set(zip(heads.tolist(), edges.relations.tolist(), edges.tails.tolist(), strict=True))
    gone = {edge for edge in hops(data) if edge[1] < 2} - kept
    assert len(targets) == pytest.approx(0.3 * len(data.train), abs=1)
    assert gone == {edge for u, i in data.train[targets].tolist() for edge in [(u, 0, i), (i, 1, u)]}
    assert len(graph.history.columns) == graph.interactions.sum() / 2 == len(data.train) - len(targets)


@pytest.mark.parametrize("hard_share", [0, 0.5, 1])
def test_negatives_are_unseen_and_drawn_with_their_stated_chances(data, monkeypatch, hard_share):
    monkeypatch.setattr("dglkg.models.kprn.examples.CANDIDATES", 6)
    config = small("kprn", hard_share=hard_share, negatives=20_000)
    targets, graph = epoch_of(config, data)
    examples = Negatives(config, data).draw(targets, graph, 1, connect())
    assert examples.rows.tolist() == [row for row in targets if row in examples.rows]
    assert 0 < len(examples.rows) < len(targets) if hard_share == 1 else len(examples.rows) == len(targets)
    for row, columns, log_chances in zip(*examples, strict=True):
        user, item = data.train[row]
        liked = data.history[[user]].indices
        assert columns[0] == data.catalogue.columns(item) and not np.isin(columns[1:], liked).any()
        frequencies = np.bincount(columns[1:])[columns[1:]] / config.negatives
        np.testing.assert_allclose(
            frequencies, np.exp(log_chances[1:]) / (data.n_items - len(liked)), atol=0.02
        )


def test_hard_negatives_are_what_the_counts_propose(data, monkeypatch):
    monkeypatch.setattr("dglkg.models.kprn.examples.CANDIDATES", 3)
    config = small("kprn", hard_share=1, negatives=200, hold_out=0.4)
    targets, graph = epoch_of(config, data)
    visible = data.holding_out(np.isin(np.arange(len(data.train)), targets))
    examples = Negatives(config, data).draw(targets, graph, 1, connect())
    counts = [
        Walk(visible, facts).rows(visible.history) * (visible.history.toarray() == 0) for facts in (0, 1)
    ]
    assert len(examples.rows)
    for user, columns in zip(data.train[examples.rows, 0], examples.columns, strict=True):
        best = [np.flatnonzero(each[user] >= np.sort(each[user])[-3] - 1e-7) for each in counts]
        assert set(columns) <= set(np.concatenate(best))


def test_the_loss_is_the_weighted_mean_of_corrected_softmaxes(data):
    weights = np.random.default_rng(0).choice([1, 5], len(data.train)).astype(np.float32)
    extras = {
        split: {"weight": np.ones(len(getattr(data, split)), np.float32)} for split in ("valid", "test")
    }
    data = replace(data, extras={"train": {"weight": weights}, **extras})
    config = small("kprn", batch_size=1_000, l2=0, hard_share=0.5)
    trainer = KPRNTrainer(config, data, connect())
    trainer.model.load_state_dict(starting_weights(config, data))

    targets, graph = trainer._targets_and_graph(1)
    rows, columns, log_chances = trainer.negatives.draw(targets, graph, 1, connect())
    users, items = data.train[rows, 0].repeat(5), data.catalogue.nodes(columns.ravel())
    counts = graph.counts(config, graph.history.to_scipy(), users, columns.ravel())
    batch = graph.batch(users, items, graph.finder(config, data, draw=1)(users, items), counts)
    scores = trainer.model(batch, trainer.model.entities[batch.numbers]).pairs.detach().numpy()
    odds = np.exp(scores.reshape(-1, 5) - log_chances)
    wanted = np.mean(-np.log(odds[:, 0] / odds.sum(1)) * weights[rows]) / weights.mean()
    assert float(next(trainer.epoch(1)[0].losses)) == pytest.approx(wanted, rel=1e-4)


def test_the_epochs_that_share_a_large_graph_divide_its_targets(data, monkeypatch):
    monkeypatch.setattr("dglkg.models.kprn.examples.EDGES_AN_EPOCH", len(data.train))
    config = small("kprn", epoch_size=10)
    trainer = KPRNTrainer(config, data, connect())
    (first, graph), (second, same), (_, other) = map(trainer._targets_and_graph, (1, 2, 3))
    assert graph is same is not other and len({*first, *second}) == 20
    kept = np.column_stack([graph.history.rows, data.catalogue.nodes(graph.history.columns)])
    np.testing.assert_array_equal(kept, np.delete(data.train, [*first, *second], 0))
    resumed = KPRNTrainer(config, data, connect())._targets_and_graph(2)[0]
    np.testing.assert_array_equal(resumed, second)


def test_a_gpu_takes_larger_batches_of_large_data(data, monkeypatch):
    large = replace(data, train=np.tile(data.train, (1_000_000 // len(data.train) + 1, 1)))
    assert dglkg.KPRNConfig(device="cpu").fitted_to(large).batch_size == 256
    monkeypatch.setattr(devices, "choose_device", torch.device)
    fitted = dglkg.KPRNConfig(device="cuda").fitted_to(large)
    assert (fitted.batch_size, fitted.epoch_size) == (5 * 256, 5 * 40_000)
    assert dglkg.KPRNConfig(device="cuda").fitted_to(data).batch_size == 256
    assert dglkg.KPRNConfig(device="cuda", batch_size=64).fitted_to(large).batch_size == 64


def test_a_mixed_batch_of_queries_scores_as_each_does_alone(data):
    config = small("kprn")
    weights = {name: tensor.numpy() for name, tensor in starting_weights(config, data).items()}
    scorer, columns = KPRNScorer(config, data, weights), np.arange(data.n_items)
    alone = [
        Queries.of_visit(data, np.array([1, 2])),
        Queries.of_users(data, np.array([3])),
        Queries.of_users(data, np.array([3])).adding(np.arange(8)),
        Queries.of_visit(data, np.array([5])),
    ]
    stacked = (sp.vstack([getattr(each, name) for each in alone], "csr") for name in ("history", "visit"))
    offsets = np.cumsum([0, *(len(each.likes.columns) for each in alone)])
    likes = Likes(offsets, *map(np.concatenate, zip(*(each.likes[1:] for each in alone), strict=True)))
    together = Queries(np.concatenate([each.users for each in alone]), *map(sp.csr_array, stacked), likes)
    wanted = np.stack([scorer.score_pairs(each, 0 * columns, columns) for each in alone])
    found = scorer.score_pairs(together, np.arange(4).repeat(len(columns)), np.tile(columns, 4))
    np.testing.assert_allclose(found, wanted.ravel(), atol=1e-4)
    assert len(np.unique(wanted.round(3), axis=0)) == 4


@pytest.mark.parametrize("through", ["a shared fact", "friends"])
def test_users_with_facts_and_no_history_get_their_own_groups_items(tmp_path, through):
    """Even users like even items, and odd users odd ones. Users 0 and 1 have no history."""
    random = np.random.default_rng(0)
    liked = [
        (f"u{u:02}", f"i{2 * i + u % 2:02}") for u in range(40) for i in random.choice(10, 4, replace=False)
    ]
    triples = pd.DataFrame([("i00", "r", "even"), ("i01", "r", "odd")], columns=["head", "relation", "tail"])
    data = dglkg.Dataset.from_tables(
        pd.DataFrame(liked, columns=["user", "item"]), triples=triples, split="100/0/0"
    )
    users = data.numbers(0, [f"u{u:02}" for u in range(40)])
    if through == "friends":
        facts = [(users[u], 1, users[(u + step) % 40]) for u in range(40) for step in (2, 4)]
    else:
        facts = [(users[u], 1, data.n_nodes - 1 - u % 2) for u in range(40)]
    data = replace(data, triples=np.unique(np.int32(facts), axis=0))
    data = data.holding_out(np.isin(data.train[:, 0], users[:2]))
    dglkg.train(small("kprn", epochs=3, valid_size=0), data, tmp_path / "run")
    found = dglkg.load(tmp_path / "run").recommend(["u00", "u01"], k=5)
    assert [int(item[1:]) % 2 for item in found["item"]] == [0] * 5 + [1] * 5
