"""Batches, the optimiser and validation."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

import dglkg
from dglkg.distributed.exchange import Exchange
from dglkg.distributed.group import connect
from dglkg.models.kprn.starting_weights import svd_embeddings
from dglkg.training.adam import Adam, RowAdagrad
from tests.models.kgat_data import social, trainer_for
from tests.support import generated, history, hops, small, stored


def batches_of(data, **settings):
    return trainer_for(small("kgat", recipe="whole-graph", **settings), data).batches


def epoch_of(batches):
    """Each batch, with a row of user, item and weight for each of its targets."""
    for step in batches.planner.plan(1):
        batch = batches.draw(step)
        offsets, places, weights = batch.liked
        users = batch.nodes[batch.users.repeat_interleave(offsets.diff())]
        yield batch, np.column_stack([users, batch.nodes[places], weights * step.size])


def weighted_interactions(data):
    weights = data.weights("train")
    return np.column_stack([data.train, weights / weights.mean()])


def test_an_epoch_of_pairwise_batches_is_each_interaction_with_an_unseen_item():
    data, rows = social(), []
    for batch, targets in epoch_of(batches_of(data, loss="bpr", batch_size=16)):
        assert 15 <= len(targets) <= 16
        rows += np.column_stack([targets, batch.nodes[batch.negatives]]).tolist()
    train = set(map(tuple, data.train.tolist()))
    np.testing.assert_allclose(np.array(sorted(rows))[:, :3], weighted_interactions(data), rtol=1e-5)
    assert all((user, other) not in train and data.catalogue.holds(other) for user, _, _, other in rows)


def test_an_epoch_of_softmax_batches_is_each_interaction_with_one_panel():
    data, rows = social(), []
    for batch, targets in epoch_of(batches_of(data, batch_size=50, fact_weight=0)):
        rows += targets.tolist()
        seats, negatives = batch.negatives[:2]
        assert sorted(seats[seats >= 0].tolist()) == list(range(len(batch.users)))
        assert (
            sorted(batch.nodes[negatives.flatten()]) == list(data.catalogue.node_range)
            and len(negatives) == 3
        )
    np.testing.assert_allclose(sorted(rows), weighted_interactions(data), rtol=1e-5)


def test_an_epoch_of_triples_is_each_edge_with_a_tail_that_makes_no_known_triple(data):
    edges, found = hops(data), []
    for batch in batches_of(data, graph_batch_size=50).triples(1, 10**6):
        relations = batch.relations.repeat_interleave(torch.tensor(batch.counts)).tolist()
        for (head, tail, false), relation in zip(batch.nodes[batch.places].tolist(), relations, strict=True):
            found.append((head, relation, tail))
            assert (head, relation, false) not in edges and 0 <= false < data.n_nodes
    assert sorted(found) == edges


def test_row_adagrad_follows_its_formula():
    torch.manual_seed(0)
    weights = {"entities": torch.randn(6, 3, requires_grad=True), "w": torch.randn(3, requires_grad=True)}
    table, totals = weights["entities"].detach().clone(), torch.zeros(6)
    optimiser = RowAdagrad(weights, torch.zeros(6), 0.1, 0.01, connect())
    for numbers in torch.tensor([[3, 2], [3, 6], [2, 7], [6, 3]]):  # The table begins at node 2.
        w, places = weights["w"].detach().clone(), numbers - 2
        rows, taken = optimiser.fetch(Exchange(connect(), torch.zeros(8), 2), numbers)
        optimiser.descend((rows @ weights["w"]).sin().sum(), 0.5, taken)
        gradient = (table[places] @ w).cos()[:, None] * w
        totals[places] += gradient.square().mean(1)
        table[places] -= 0.05 * gradient / totals[places, None].sqrt()
    torch.testing.assert_close([weights["entities"].detach(), optimiser.totals], [table, totals])


@pytest.mark.parametrize("sparse", [False, True])
def test_adam_is_torchs(sparse):
    torch.manual_seed(0)
    ours = {"entities": torch.randn(6, 3, requires_grad=True), "w": torch.randn(3, requires_grad=True)}
    table, w = (weight.detach().clone().requires_grad_() for weight in ours.values())
    adam = Adam(ours, 0.1, 0.01, connect())
    theirs = (
        (torch.optim.SparseAdam if sparse else torch.optim.Adam)([table], 0.1),
        torch.optim.Adam([w], 0.01),
    )
    for rows in torch.tensor([[0, 1], [1, 4], [0, 5], [1, 4]]):
        leaf = adam.take(rows) if sparse else ours["entities"][rows]
        adam.descend((leaf @ ours["w"]).sin().sum(), 1.0, (rows, leaf) if sparse else None)
        (torch.nn.functional.embedding(rows, table, sparse=sparse) @ w).sin().sum().backward()
        for optimiser in theirs:
            optimiser.step()
            optimiser.zero_grad()
    torch.testing.assert_close(list(ours.values()), [table, w], atol=1e-4, rtol=1e-4)


def test_the_svd_start_has_the_angles_of_an_exact_svd(data):
    matrix = np.zeros((data.n_users, data.n_items))
    matrix[data.train[:, 0], data.train[:, 1] - data.n_users] = 1
    matrix /= np.sqrt(np.maximum(np.outer(matrix.sum(1), matrix.sum(0)), 1))
    left, values, _ = np.linalg.svd(matrix)
    exact = torch.nn.functional.normalize(torch.tensor(left[:, :8] * values[:8]).float())
    found = torch.nn.functional.normalize(svd_embeddings(data, 8, torch.Generator())[: data.n_users])
    assert (found @ found.T - exact @ exact.T).abs().max() < 0.2  # it has a little noise


def test_validation_in_training_is_what_evaluate_says(runs):
    for model, options in (("kgat", {"k": 20}), ("kprn", {"k": 10, "negatives": 100})):
        metrics = dglkg.load(runs[model]).evaluate("valid", **options)["metrics"]
        best = max(history(runs[model]), key=lambda row: row[f"ndcg@{options['k']}"])
        assert metrics == pytest.approx({name: best[name] for name in metrics})


def test_the_graph_loss_trains_transr_and_can_be_switched_off(data, tmp_path):
    for name, settings in {
        "on": {"graph_lr": 0.03},
        "sampled": {"graph_lr": 0.03, "graph_loss": True, "recipe": "tuned"},
        "off": {"graph_loss": False},
        "start": {"graph_loss": False, "epochs": 1},
    }.items():
        dglkg.train(
            small("kgat", **{"epochs": 5, "recipe": "whole-graph", **settings}), data, tmp_path / name
        )
    for name in ("on", "sampled"):
        assert history(tmp_path / name)[-1]["graph_loss"] < history(tmp_path / name)[0]["graph_loss"]
    on, off, start = (stored(tmp_path / name)["projections"] for name in ("on", "off", "start"))
    assert torch.equal(off, start) and not torch.equal(on, start)


def test_the_warm_start_begins_far_ahead(data, tmp_path):
    cold, warm = (
        dglkg.train(small("kgat", recipe="paper", epochs=1, warm_start=warm), data, tmp_path / str(warm))[
            "loss"
        ]
        for warm in (False, True)
    )
    assert warm < 0.7 * cold


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
def test_a_user_with_every_item_and_a_head_with_every_tail_train(model, recipe, tmp_path):
    liked = pd.DataFrame([("all", "a"), ("all", "b"), ("all", "c"), ("one", "a")], columns=["user", "item"])
    triples = pd.DataFrame([("a", "near", tail) for tail in "abc"], columns=["head", "relation", "tail"])
    data = dglkg.Dataset.from_tables(liked, triples=triples, split="100/0/0")
    result = dglkg.train(small(model, recipe=recipe, batch_size=1_024), data, tmp_path / "run")
    assert result["best_epoch"] == 2 and np.isfinite(result["loss"])
    assert Counter(dglkg.load(tmp_path / "run").recommend(k=1_000)["user"]) == {"one": 2}


def test_kprn_is_no_better_than_chance_on_random_interactions(tmp_path):
    data = generated(users=300, items=120, each=12)
    dglkg.train(small("kprn", epochs=3, batch_size=64, valid_size=30, lr=0.01), data, tmp_path / "run")
    hit = dglkg.load(tmp_path / "run").evaluate(k=10, negatives=49)["metrics"]["hit@10"]
    assert hit < 0.2 + 3 * (0.2 * 0.8 / len(data.test)) ** 0.5


def test_kprn_starts_from_a_kgat_runs_embeddings(data, runs, tmp_path):
    dglkg.train(small("kprn", init=runs["kgat"], epochs=1, entity_lr=1e-9), data, tmp_path / "run")
    ours, theirs = (
        torch.nn.functional.normalize(stored(run, which="served")["entities"])
        for run in (tmp_path / "run", runs["kgat"])
    )
    ours = ours[data.n_users :]  # KGAT's users have no rows.
    torch.testing.assert_close(ours @ ours.T, theirs @ theirs.T, atol=1e-4, rtol=0)
    with pytest.raises(dglkg.DglkgError, match="other data"):
        dglkg.train(small("kprn", init=runs["kgat"]), generated(1), tmp_path / "run", overwrite=True)
    assert history(tmp_path / "run")
