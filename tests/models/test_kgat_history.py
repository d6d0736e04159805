"""KGAT with users who are computed from their histories: the network, and what a step may see."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import leaky_relu, normalize

import dglkg
from dglkg.data.timeline import TRAIN
from dglkg.models.kgat.explainer import attention_on_likes
from dglkg.models.kgat.inference import whole_histories
from dglkg.models.kgat.network import AGGREGATOR_GAIN, SCALAR_GAIN
from dglkg.scoring.queries import Queries
from dglkg.training.carrying import Previous
from tests.models.kgat_data import scrambled, social, timed, timed_tables, trainer_for
from tests.models.test_kgat import assert_same_with_gradients, on_blocks, scorer_of
from tests.support import generated, hops, small, stored


def training_likes(data, user):
    events = data.timeline
    events = events.where((events["user"] == user) & (events["split"] == TRAIN))
    return [dict(zip(events.columns, row, strict=True)) for row in zip(*events.columns.values(), strict=True)]


def recent(likes, limit):
    """The likes that fewer than `limit` others follow, each with that number."""
    counted = [(like, sum(other["time"] > like["time"] for other in likes)) for like in likes]
    return [(like, since) for like, since in counted if since < limit]


def plain_user(model, likes, vectors):
    """The attention on each of the recent likes, and the user's vector. `vectors` are by node."""
    net, kept = model.history, recent(likes, model.config.history)
    scalars = {name: SCALAR_GAIN * each for name, each in net.scalars.items()}
    latest = torch.stack([vectors[like["item"]] for like, since in kept if since == 0]).mean(0)
    logits = []
    for like, since in kept:
        x, age = vectors[like["item"]], int(likes[-1]["time"] - like["time"])
        prior = scalars["places"][int(4 * math.log2(1 + since))] + scalars["ages"][age.bit_length()]
        prior = (
            prior + scalars["kinds"][like["kind"]] + scalars["weight_power"][0] * math.log(like["strength"])
        )
        logits.append(prior + SCALAR_GAIN * x @ net.salience + (x @ net.key) @ (latest @ net.query))
    attention = torch.stack(logits).softmax(0)
    around = attention @ torch.stack([vectors[like["item"]] for like, _ in kept])
    scale, layer, centred = math.sqrt(len(around)), net.aggregator, around - net.centre
    own, other = scale * latest, scale * normalize(centred, dim=0)
    hidden = leaky_relu((own + other) @ layer.w1, 0.2) + leaky_relu((own * other) @ layer.w2, 0.2)
    vector = centred + centred @ net.from_history + latest @ net.from_latest
    return attention, normalize(vector + AGGREGATOR_GAIN / scale * hidden @ net.from_aggregator, dim=0)


@pytest.mark.parametrize("kernel", ["dgl", "torch"])
@pytest.mark.parametrize("limit", [3, 50])
def test_a_user_is_attention_over_the_order_age_and_kind_of_their_likes(kernel, limit):
    data = timed()
    trainer, users = scrambled(data, kernel=kernel, history=limit, layers=[]), np.arange(data.n_users)
    model, vectors = trainer.model, torch.randn(data.n_nodes, 8, requires_grad=True)
    items, histories = whole_histories(model, trainer.sampler, Queries.of_users(data, users).likes)
    wanted = torch.stack([plain_user(model, training_likes(data, user), vectors)[1] for user in users])
    found = model.users(histories, vectors[items], None)
    assert_same_with_gradients(found, wanted, [vectors, *model.history.parameters()])


@pytest.mark.parametrize("kernel", ["dgl", "torch"])
def test_an_item_is_its_row_its_facts_and_its_own_vector(kernel):
    given = np.random.default_rng(0).normal(size=(20, 5))
    data = timed().updated(
        vectors=pd.DataFrame({"item": [f"i{n}" for n in range(20)], "vector": list(given)})
    )
    trainer = scrambled(data, kernel=kernel, layers=[])
    model, counts = trainer.model, np.bincount(data.train[:, 1], minlength=data.n_nodes)
    rows = torch.cat([torch.zeros(data.n_users, 8), model.entities])
    facts = [(h, k, t) for h, k, t in hops(data) if k > 1 and data.catalogue.holds(h)]
    degrees, directions = Counter(t for _, _, t in facts), normalize(torch.tensor(given).float())
    own_vectors = dict(
        zip(
            data.numbers(1, [f"i{n}" for n in range(20)]),
            normalize(directions - directions.sum(0) / 21),
            strict=True,
        )
    )
    wanted = []
    for item in data.catalogue.node_range:
        own = [(k, t) for h, k, t in facts if h == item and (degrees[t] > 1 or data.catalogue.holds(t))]
        priors, powers = model.scalars["relation_priors"], model.scalars["degree_powers"]
        logits = [
            priors[k] + powers[k] * math.log(degrees[t]) + rows[t].detach() @ model.fact_salience
            for k, t in own
        ]
        roots = (SCALAR_GAIN * torch.stack(logits)).softmax(0).sqrt()
        vector = counts[item] / (counts[item] + 3) * rows[item] + roots @ rows[[t for _, t in own]]
        wanted.append(vector + own_vectors.get(item, torch.zeros(5)) @ model.from_features)
    inputs = [model.entities, model.fact_salience, model.from_features, priors, powers]
    found = on_blocks(trainer, torch.tensor(data.catalogue.node_range))
    assert_same_with_gradients(found, normalize(torch.stack(wanted)), inputs)


def test_reasons_and_the_export_show_the_attention_that_made_the_score(tmp_path):
    data = timed()
    trainer = scrambled(data, history=6, layers=[])
    scorer, likes, query = (
        scorer_of(trainer, data),
        training_likes(data, 1),
        Queries.of_users(data, np.array([1])),
    )
    vectors = torch.cat([torch.zeros(data.n_users, 8), scorer.item_vectors[:, :8]])
    attention, user = plain_user(trainer.model, likes, vectors)
    torch.testing.assert_close(scorer.query_vectors(query)[0, :8], user, atol=1e-4, rtol=0)
    wanted = np.bincount([like["item"] for like, _ in recent(likes, 6)], attention.detach(), data.n_nodes)
    np.testing.assert_allclose(
        attention_on_likes(scorer, query)[0].toarray()[0], wanted[data.catalogue.rows], atol=1e-5
    )

    scorer.export(tmp_path, query)
    table = pd.read_parquet(tmp_path / "attention.parquet")
    np.testing.assert_allclose(table.groupby(["head", "head_type"])["attention"].sum(), 1, atol=1e-5)
    own = table[table["head"] == data.ids[1].as_py()]
    np.testing.assert_allclose(own["attention"], wanted[data.numbers(1, own["tail"])], atol=1e-5)
    shown = dict(zip(hops(data), table["attention"], strict=True))
    paths = scorer.explainer.paths(query, np.array([23]), 3)[0]
    for nodes, relations, log_weight in zip(*paths[1:], strict=True):
        weights = [shown[hop] for hop in zip(nodes, relations, nodes[1:], strict=False) if hop[1] >= 0]
        assert log_weight == pytest.approx(np.log(weights).sum(), abs=1e-3)
    assert len(paths.pairs)


def seen_in_epoch(trainer, epoch=1):
    """For each target of an epoch: its item, and the sorted items that its head's block holds."""
    found = []
    for step in trainer.batches.planner.plan(epoch):
        batch = trainer.batches.draw(step)
        block, (offsets, places, _) = batch.histories.likes, batch.liked
        for head in range(block.n_heads):
            history = tuple(sorted(batch.nodes[block.tails[block.heads == head].numpy()].tolist()))
            found += [
                (int(batch.nodes[place]), history) for place in places[offsets[head] : offsets[head + 1]]
            ]
        # Nothing else that the step reads is an interaction.
        assert all(
            (each.data["relations"] > 1).all() for each in (batch.subgraph.facts, *batch.subgraph.layers)
        )
    return found


def targets_with_their_past(data, limit, wanted=lambda like: True):
    for user in range(data.n_users):
        likes = training_likes(data, user)
        for like in filter(wanted, likes):
            if past := recent([other for other in likes if other["time"] < like["time"]], limit):
                yield like["item"], tuple(sorted(each["item"] for each, _ in past))


@pytest.mark.parametrize("seed", range(4))
def test_a_step_sees_exactly_the_recent_past_of_each_target(seed):
    data, limit = timed(seed), [1, 3, 5, 50][seed]
    trainer = trainer_for(small("kgat", history=limit, batch_size=7 + 9 * seed, seed=seed), data)
    assert sorted(seen_in_epoch(trainer)) == sorted(targets_with_their_past(data, limit))


def test_the_epochs_of_a_huge_graph_share_out_its_likes(monkeypatch):
    monkeypatch.setattr("dglkg.models.kgat.settings.EPOCH_LIKES", 70)
    data = timed()
    assert dglkg.KGATConfig().fitted_to(data).patience == 3 * math.ceil(len(data.train) / 70) > 3
    trainer = trainer_for(small("kgat"), data)
    epochs = [seen_in_epoch(trainer, epoch) for epoch in (1, 2, 3)]
    assert sorted(sum(epochs, [])) == sorted(targets_with_their_past(data, 50)) and max(map(len, epochs)) < 70


@pytest.mark.parametrize("seed", range(3))
def test_without_times_each_like_is_predicted_once_from_a_sample_of_the_others(seed):
    data = generated(seed, each=14)
    trainer = trainer_for(small("kgat", history=3, seed=seed), data)
    found, owned = (
        seen_in_epoch(trainer),
        [set(data.train[data.train[:, 0] == user, 1]) for user in range(30)],
    )
    assert Counter(item for item, _ in found) == Counter(data.train[:, 1].tolist())
    for item, history in found:
        assert item not in history and len(history) <= 3 and any({item, *history} <= each for each in owned)
    assert set(found) != set(seen_in_epoch(trainer, 2))


def test_the_blocks_of_users_with_rows_never_hold_a_targets_edge():
    data = generated()
    batches = trainer_for(small("kgat", recipe="paper", fanout=100, batch_size=20), data).batches
    for batch in map(batches.draw, batches.planner.plan(1)):
        users = batch.nodes[batch.users.repeat_interleave(batch.liked.offsets.diff())]
        targets = set(zip(users, batch.nodes[batch.liked.columns], strict=True))
        for block in batch.subgraph.layers:
            numbers = block.data["numbers"].tolist()
            found = {
                (numbers[head], numbers[tail]) for head, tail in zip(block.heads, block.tails, strict=True)
            }
            wanted = {(h, t) for h, _, t in hops(data) if h in numbers[: block.n_heads]}
            assert found == {edge for edge in wanted if tuple(sorted(edge)) not in targets} != wanted


def test_a_split_that_ignores_time_or_a_log_of_single_baskets_has_no_order_to_learn():
    tables = timed_tables()
    baskets = tables | {"interactions": tables["interactions"].assign(timestamp=1_700_000_000)}
    assert small("kgat").fitted_to(timed()).ordered
    assert not small("kgat").fitted_to(dglkg.Dataset.from_tables(**tables, split_by="random")).ordered
    assert not small("kgat").fitted_to(dglkg.Dataset.from_tables(**baskets, split="100/0/0")).ordered
    for data, history in ((generated(), 50), (timed(), 0)):
        with pytest.raises(dglkg.DglkgError, match="ordered = true needs"):
            trainer_for(small("kgat", ordered=True, history=history), data)


@pytest.mark.parametrize("data", [timed, social])
def test_a_users_own_likes_are_marked_among_their_negatives(data):
    batches = trainer_for(small("kgat", cold_share=0), data()).batches
    for batch in map(batches.draw, batches.planner.plan(1)):
        panels, block, (offsets, places, _) = batch.negatives, batch.histories.likes, batch.liked
        for panel, seat in (panels.users >= 0).nonzero():
            head = panels.users[panel, seat]
            own = torch.cat([block.tails[block.heads == head], places[offsets[head] : offsets[head + 1]]])
            assert torch.equal(panels.is_own[panel, seat].bool(), torch.isin(panels.items[panel], own))
        assert (panels.own_shifts > -10).all() == (data is timed)  # With repeats they stay possible.


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
def test_a_step_moves_only_the_rows_that_its_blocks_name(recipe):
    data = generated(users=200, items=300, entities=100)
    settings = {"batch_size": 8, "fanout": 2, "layers": [4], "negative_pool": 8}
    trainer = trainer_for(small("kgat", recipe=recipe, **settings), data)
    losses, model = trainer.epoch(1)[0].losses, trainer.model
    for step in trainer.batches.planner.plan(1)[:5]:
        before, named = model.entities.detach().clone(), trainer.batches.draw(step).subgraph.numbers
        next(losses)
        moved = (model.entities != before).any(1).nonzero().flatten() + model.sizes.first_row
        assert set(moved.tolist()) <= set(named) and 0 < len(named) < len(before) / 2 and len(moved)


def test_the_loss_trains_every_part_of_the_attention(tmp_path):
    config = small("kgat", layers=[], epochs=1)
    dglkg.train(config, timed(), tmp_path / "run")
    start, end = trainer_for(config, timed()).model.state_dict(), stored(tmp_path / "run")
    assert [name for name in start if torch.equal(start[name], end[name])] == []
    assert len(end["entities"]) == timed().n_nodes - timed().n_users


def test_an_update_predicts_every_new_like_and_a_sample_of_the_old(tmp_path, monkeypatch):
    monkeypatch.setattr("dglkg.models.kgat.settings.EPOCH_LIKES", 500)  # That must not hide any new like.
    log = timed_tables(users=100)["interactions"]
    is_late = log["user"].isin(["u1", "u2", "u3"]) & (
        log["timestamp"] > log.groupby("user")["timestamp"].transform("median")
    )
    old = dglkg.Dataset.from_tables(log[~is_late & (log["user"] != "u4")], split="100/0/0")
    new, config = dglkg.Dataset.from_tables(log, split="100/0/0"), small("kgat", batch_size=50, history=5)
    dglkg.train(config, old, tmp_path / "old")
    late = log[is_late | (log["user"] == "u4")]
    late = set(zip(new.numbers(0, late["user"]), late["timestamp"], strict=True))
    wanted = Counter(targets_with_their_past(new, 5, lambda like: (like["user"], like["time"]) in late))
    found = Counter(seen_in_epoch(trainer_for(config.for_update(None), new, Previous(tmp_path / "old"))))
    assert wanted <= found <= Counter(targets_with_their_past(new, 5))
    assert 1.5 * wanted.total() < found.total() < len(log) / 4
