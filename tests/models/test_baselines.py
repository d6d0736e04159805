"""The six baselines against dense computations from their formulas."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from torch.nn.functional import logsigmoid

import dglkg
from dglkg import DglkgError
from dglkg.data.demo import demo_catalogue
from dglkg.models.baselines import ease, trainer
from dglkg.models.baselines.fmg import factorise
from dglkg.models.baselines.meta_graphs import path_counts
from dglkg.models.baselines.trainer import TowerBatch, paired_losses, softmax_losses
from dglkg.registry import model_spec
from dglkg.scoring import lists
from dglkg.scoring.queries import Queries
from tests.support import assert_same_weights, finish, history, small, small_flags, stored, tables, torchrun

NETWORKS = ["mf", "cke", "nfm", "fmg"]


def all_scores(config, data, weights):
    scorer = model_spec(config.model).scorer(config, data, weights)
    return scorer.scores(Queries.of_users(data, np.arange(data.n_users)))


@pytest.fixture(scope="module")
def weighted(data):
    random, splits = np.random.default_rng(0), ("train", "valid", "test")
    weights = {split: random.uniform(1, 3, len(getattr(data, split))).astype(np.float32) for split in splits}
    return replace(data, extras={split: {"weight": each} for split, each in weights.items()})


def test_ease_is_its_formula(weighted, monkeypatch):
    monkeypatch.setattr(lists, "SCORES_AT_ONCE", 100)
    config, liked = small("ease", l2=3.0), weighted.history.toarray().astype(float)
    inverse = np.linalg.inv(liked.T @ liked + 3 * np.eye(weighted.n_items))
    wanted = liked @ (np.eye(weighted.n_items) - inverse / inverse.diagonal())
    np.testing.assert_allclose(all_scores(config, weighted, ease.solve(config, weighted)), wanted, atol=1e-4)


def test_ease_refuses_a_catalogue_that_cannot_fit_and_leaves_no_run(data, tmp_path, monkeypatch):
    monkeypatch.setattr(ease, "usable_memory", lambda: 1_000)
    with pytest.raises(DglkgError, match="EASE needs .* for 23 items .*itemknn"):
        dglkg.train(small("ease"), data, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_itemknn_keeps_each_items_nearest_by_the_shrunk_cosine(weighted, tmp_path, monkeypatch):
    monkeypatch.setattr(lists, "SCORES_AT_ONCE", 100)
    dglkg.train(small("itemknn", neighbours=4, shrink=2), weighted, tmp_path / "run")
    scorer, liked = dglkg.load(tmp_path / "run")._scorer, weighted.history.toarray()
    shared = np.sign(liked).T @ np.sign(liked)
    cosines = shared / (np.sqrt(np.outer(shared.diagonal(), shared.diagonal())) + 2)
    np.fill_diagonal(cosines, 0)
    kept = scorer.similarities.toarray()
    np.testing.assert_allclose(kept, np.where(kept > 0, cosines, 0), rtol=1e-5)
    # Ties at the fourth place may fall either way, so compare the values that each column keeps.
    np.testing.assert_allclose(np.sort(kept, 0)[-4:], np.sort(cosines, 0)[-4:], rtol=1e-5)
    assert (kept > 0).sum(0).max() == 4
    np.testing.assert_allclose(all_scores(scorer.config, weighted, scorer.weights), liked @ kept, rtol=1e-5)


def dense_mf(network, data, user, item):
    return network.entities[user] @ network.entities[data.n_users + item]


def dense_cke(network, data, user, item):
    return network.entities[user] @ (network.entities[data.n_users + item] + network.items[item])


def dense_nfm(network, data, user, item):
    node, x = data.n_users + item, torch.zeros(data.n_nodes)
    tied = {t if h == node else h for h, _, t in data.triples.tolist() if node in (h, t)}
    x[list(tied)] = len(tied) ** -network.config.fact_power
    x[[user, node]] = 1
    v, w = network.entities[:, :-1], network.entities[:, -1]
    z = ((x @ v) ** 2 - x**2 @ v**2) / 2
    if not network.config.same_side:
        x_item = x.index_fill(0, torch.tensor(user), 0)
        z = z - ((x_item @ v) ** 2 - x_item**2 @ v**2) / 2
    popularity = network.config.popularity * np.log1p((data.train[:, 1] == node).sum())
    return w @ x + network.output @ torch.relu(network.layer @ z + network.bias) + popularity


def dense_fmg(network, data, user, item):
    x, v = network.entities[[user, data.n_users + item]].flatten(), network.embeddings.flatten(0, 1)
    pairs, half = (v @ v.T) * x.outer(x), len(x) // 2
    kept = pairs.triu(1) if network.config.same_side else pairs[:half, half:]
    popularity = network.config.popularity * np.log1p((data.train[:, 1] == data.n_users + item).sum())
    return network.bias + network.linear.flatten() @ x + kept.sum() + network.popularity * popularity


DENSE = {"mf": dense_mf, "cke": dense_cke, "nfm": dense_nfm, "fmg": dense_fmg}


def random_network(model, data, **settings):
    network = trainer.started(small(model, **settings).fitted_to(data), data)
    random = torch.Generator().manual_seed(0)
    for weight in trained_weights(network):
        weight.data.normal_(0, 0.4, generator=random)
    return network


def trained_weights(network):
    return [weight for weight in network.parameters() if weight.requires_grad]


def assert_same_value_and_gradients(found, wanted, network):
    weights = trained_weights(network)
    ours, theirs = (torch.autograd.grad(loss, weights, materialize_grads=True) for loss in (found, wanted))
    assert any(gradient.any() for gradient in theirs)
    torch.testing.assert_close((found, ours), (wanted, theirs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
@pytest.mark.parametrize("model", NETWORKS)
def test_served_scores_are_the_formulas(model, recipe, data):
    network = random_network(model, data, recipe=recipe)
    weights = {name: weight.numpy() for name, weight in network.state_dict().items()}
    wanted = [[DENSE[model](network, data, user, item).item() for item in range(24)] for user in range(5)]
    np.testing.assert_allclose(all_scores(network.config, data, weights)[:5], wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("loss", ["softmax", "bpr", "logistic"])
@pytest.mark.parametrize("model", NETWORKS)
def test_losses_and_gradients_are_the_formulas(model, loss, data):
    network = random_network(model, data, loss=loss, l2=0.0, recipe="tuned" if loss == "softmax" else "paper")
    users, items = [7, 2, 7, 4], [1, 0, 3, 2]
    negatives = [[5, 1], [23, 2], [0, 9], [4, 4]]
    # Under the softmax, users 2 and 4 share the first row of negatives, and user 7 has the second.
    rows = [1, 0, 1, 0] if loss == "softmax" else range(4)
    wanted = 0
    for user, item, row in zip(users, items, rows, strict=True):
        scores = torch.stack([DENSE[model](network, data, user, each) for each in [item, *negatives[row]]])
        wanted -= {
            "softmax": scores.log_softmax(0)[0],
            "bpr": logsigmoid(scores[0] - scores[1:]).mean(),
            "logistic": logsigmoid(scores[0]) + logsigmoid(-scores[1:]).sum(),
        }[loss]
    batch = TowerBatch(*map(torch.tensor, (users, items, negatives[: max(rows) + 1])))
    found = (softmax_losses if loss == "softmax" else paired_losses)(network, batch, None).sum()
    assert_same_value_and_gradients(found, wanted, network)


@pytest.mark.parametrize(("losses", "rows"), [(softmax_losses, [3, 31]), (paired_losses, [3, 31, 35])])
def test_l2_falls_on_the_batchs_vectors(data, losses, rows):
    batch = TowerBatch(torch.tensor([3]), torch.tensor([1]), torch.tensor([[5]]))
    plain, penalised = (random_network("mf", data, l2=l2) for l2 in (0.0, 0.3))
    extra = losses(penalised, batch, None) - losses(plain, batch, None)
    torch.testing.assert_close(extra[0], 0.15 * plain.entities[rows].square().sum())


def test_ckes_transr_is_its_formula(data):
    network, triples = random_network("cke", data), torch.tensor(data.triples[::-5].copy()).long()
    wrong, losses = triples[:, 2].roll(1), []
    for (head, relation, tail), other in zip(triples, wrong, strict=True):
        projected = [
            network.entities[node] @ network.projections[2 * relation] for node in (head, tail, other)
        ]
        h, t, t2, r = (vector / vector.norm() for vector in [*projected, network.relations[2 * relation]])
        losses.append(-logsigmoid((h + r - t2).square().sum() - (h + r - t).square().sum()))
    assert_same_value_and_gradients(network.transr_loss(triples, wrong), torch.stack(losses).mean(), network)


def test_fmgs_lasso_has_a_group_for_each_side_of_each_meta_graph(data):
    network = random_network("fmg", data, lasso=0.3)
    rank, graphs = network.config.rank, len(network.config.meta_graphs)
    wanted = sum(
        weight[side, graph * rank : (graph + 1) * rank].square().sum().sqrt()
        for weight, side, graph in itertools.product(
            [network.linear, network.embeddings], [0, 1], range(graphs)
        )
    )
    assert_same_value_and_gradients(network.own_loss(None), 0.3 * wanted, network)


def test_nfms_dropout_keeps_the_mean(data):
    network = random_network("nfm", data, dropout=0.3)
    users, items = (vectors[:1].detach().expand(20_000, -1) for vectors in network())
    dropped = network.pair_scores(users, items, torch.Generator().manual_seed(0))
    assert dropped.std() > 0
    assert abs(dropped.mean() - network.pair_scores(users[0], items[0])) < 4 * dropped.std() / 20_000**0.5


@pytest.fixture(scope="module")
def social():
    people = [f"u{n}" for n in range(30)]
    return dglkg.Dataset.from_tables(
        **tables(),
        users=pd.DataFrame({"user": people, "town": [f"t{n % 4}" for n in range(30)]}),
        user_attributes="town",
        friends=pd.DataFrame({"user": people, "friend": np.roll(people, 3)}),
    )


@pytest.mark.parametrize("power", [0, 0.5])
def test_fmgs_counts_are_the_dense_products(social, power):
    data, liked = social, social.history.toarray()

    def ties(name, rows):
        matrix = np.zeros((data.n_nodes, data.n_nodes))
        heads, _, tails = data.triples[data.triples[:, 1] == data.relations.index(name)].T
        matrix[heads, tails] = matrix[tails, heads] = 1
        return matrix[rows]

    def discount(degrees):
        return np.diag(np.maximum(degrees, 1) ** -float(power))

    def through(a):
        return liked @ discount(a.sum(1)) @ a @ discount(a.sum(0)) @ a.T @ discount(a.sum(1))

    first, second = (ties(name, data.catalogue.rows) for name in ("r0", "r1"))
    friends, towns = (ties(name, slice(30)) for name in ("friend", "town"))
    both = np.einsum("ia,ib->iab", first, second).reshape(data.n_items, -1)
    np.testing.assert_array_equal(both @ both.T, (first @ first.T) * (second @ second.T))
    wanted = {
        ("interact",): through(liked.T),
        ("r0",): through(first),
        ("r0", "r1"): through(both),
        ("friend",): friends[:, :30] @ liked @ discount(liked.sum(0)),
        ("town",): towns @ discount(towns.sum(0)) @ towns.T @ liked @ discount(liked.sum(0)),
    }
    for relations, counts in wanted.items():
        np.testing.assert_allclose(path_counts(data, relations, power, 100).toarray(), counts, rtol=1e-5)
        top = np.sort(path_counts(data, relations, power, 3).toarray())
        np.testing.assert_allclose(top[:, -3:], np.sort(counts)[:, -3:], rtol=1e-5)
        assert counts.any() and not top[:, :-3].any()


def test_fmgs_meta_graphs_follow_from_the_data_and_are_checked(social):
    graphs = dglkg.FMGConfig().fitted_to(social).meta_graphs
    assert set(graphs[:-1]) == {(name,) for name in ("interact", "r0", "r1", "r2", "town", "friend")}
    assert len(graphs[-1]) == 2 and set(graphs[-1]) < {"r0", "r1", "r2"}
    assert dglkg.FMGConfig().fitted_to(social.without_facts()).meta_graphs == (("interact",),)
    for wrong, message in (([["colour"]], "names 'colour'"), ([["r0", "town"]], "items with one of users")):
        with pytest.raises(DglkgError, match=message):
            dglkg.FMGConfig(meta_graphs=wrong).fitted_to(social)


@pytest.mark.parametrize("unit", [False, True])
def test_fmgs_factors_are_those_of_an_svd(unit):
    random = np.random.default_rng(0)
    counts = random.random((20, 6)) @ random.random((6, 15))
    counts[3] = 0
    left, values, right = np.linalg.svd(counts / np.linalg.norm(counts, axis=1, keepdims=True).clip(1e-9))
    wanted = np.vstack([left[:, :3], right.T[:, :3]]) * np.sqrt(values[:3])
    lengths = np.linalg.norm(wanted, axis=1)
    mean_lengths = np.repeat([np.delete(lengths[:20], 3).mean(), lengths[20:].mean()], [20, 15])
    wanted /= (lengths.clip(1e-6) if unit else mean_lengths)[:, None]
    found = factorise(sp.csr_array(counts), 3, unit, torch.Generator().manual_seed(0)).numpy()
    np.testing.assert_allclose(found @ found.T, wanted @ wanted.T, atol=1e-3)  # Signs are arbitrary.


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
@pytest.mark.parametrize("model", NETWORKS)
def test_a_resumed_run_is_the_uninterrupted_one(model, recipe, data, tmp_path):
    dglkg.train(small(model, recipe=recipe), data, tmp_path / "whole")
    dglkg.train(small(model, recipe=recipe, epochs=1), data, tmp_path / "resumed")
    first = stored(tmp_path / "resumed")
    dglkg.train(small(model, recipe=recipe), data, tmp_path / "resumed", resume=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "resumed")
    unmoved = [name for name, weight in stored(tmp_path / "resumed").items() if weight.equal(first[name])]
    assert ("entities" in unmoved) == (model == "fmg") and set(unmoved) <= {"entities", "bias", "popularity"}


@pytest.mark.parametrize("loss", ["softmax", "bpr"])
def test_negatives_have_interactions_and_under_bpr_are_unseen(loss, data, tmp_path, monkeypatch):
    batches, draw = [], trainer.TowerTrainer.draw
    monkeypatch.setattr(
        trainer.TowerTrainer, "draw", lambda *given: batches.append(draw(*given)) or batches[-1]
    )
    dglkg.train(small("mf", loss=loss, negatives=5, group_size=1, epochs=1), data, tmp_path / "run")
    users, items, negatives = (torch.cat(column).numpy() for column in zip(*batches, strict=True))
    assert sorted(zip(users, items + data.n_users, strict=True)) == sorted(map(tuple, data.train))
    assert set(negatives.ravel()) == set(items) != set(range(data.n_items))
    assert loss == "softmax" or not data.history.toarray()[users[:, None], negatives].any()


def test_under_torchrun_rank_0_trains_as_one_process_would(data_folder, runs, tmp_path):
    command = ["-m", "dglkg", "train", "mf", data_folder, "--out", tmp_path / "run", "--epochs", 2, "--json"]
    out, errors = finish(torchrun(2, *command, *small_flags("mf")))
    assert "trains in one process" in errors and '"best_epoch"' in out and len(history(tmp_path / "run")) == 2
    assert_same_weights(tmp_path / "run", runs["mf"])


@pytest.mark.parametrize("model", NETWORKS)
def test_default_settings_learn_the_tastes_of_a_generated_catalogue(model, catalogue, tmp_path):
    dglkg.train(model_spec(model).config(epochs=4, valid_size=20, threads=1), catalogue, tmp_path / "run")
    loaded = dglkg.load(tmp_path / "run")
    result = loaded.evaluate(k=10, negatives=100, baselines=True, sample=100)
    assert result["metrics"]["ndcg@10"] > 1.5 * result["baselines"]["popularity"]["ndcg@10"]

    # A visitor with a user's items gets much the same list as that user. By chance they would share 1.3.
    def overlap(user):
        liked = catalogue.ids.take(catalogue.train[catalogue.train[:, 0] == user, 1]).to_pylist()
        own = loaded.recommend(catalogue.ids[user].as_py(), 20, include_seen=True)["item"]
        return own.isin(loaded.recommend(liked=liked, k=20, include_seen=True)["item"]).sum()

    assert np.mean([overlap(user) for user in range(5)]) > 10


@pytest.fixture(scope="module")
def catalogue():
    return demo_catalogue()


@pytest.fixture(scope="module")
def noisy_tastes():
    """Each user's 30 items follow from 16 hidden factors, popularity and chance. No fact helps."""
    random, users, items = np.random.default_rng(0), 500, 600
    tastes = random.normal(size=(users, 16)) @ random.normal(size=(16, items)) / 2
    appeal = tastes + 1.5 * random.normal(size=items) + random.gumbel(size=(users, items))
    liked = pd.DataFrame({"user": np.arange(users).repeat(30), "item": np.argsort(-appeal)[:, :30].ravel()})
    return dglkg.Dataset.from_tables(liked, split="70/30/0")


@pytest.mark.parametrize("model", ["nfm", "fmg"])
def test_default_settings_are_a_match_for_mf_without_facts(model, noisy_tastes, tmp_path):
    def ndcg(name):
        dglkg.train(model_spec(name).config(threads=1), noisy_tastes, tmp_path / name)
        return max(epoch["ndcg@20"] for epoch in history(tmp_path / name))

    assert ndcg(model) > 0.98 * ndcg("mf")


@pytest.mark.parametrize("model", [*NETWORKS, "ease", "itemknn"])
def test_an_update_serves_a_new_user_item_and_relation(model, runs, tmp_path):
    liked = pd.DataFrame({"user": ["new", "new", "u1", "u2"], "item": ["i1", "fresh", "fresh", "fresh"]})
    triples = pd.DataFrame({"head": ["fresh", "i1"], "relation": "colour", "tail": "red"})
    dglkg.update(runs[model], tmp_path / "run", interactions=liked, triples=triples, threads=1)
    frame = dglkg.load(tmp_path / "run").recommend("new", 30, include_seen=True)
    assert len(frame) == 25 and frame["score"].nunique() > 2 and not frame["fallback"].any()
