"""KPRN against torch's own LSTM, run on one path at a time."""

import numpy as np
import pytest
import torch

from dglkg.graph.paths import Paths
from dglkg.models.kprn import lstm, network
from dglkg.models.kprn.inputs import Graph
from dglkg.models.kprn.network import KPRN, SCALAR_GAIN
from dglkg.paths.count.walk import ONE_PATH, Walk
from tests.support import small


def build(data, **settings):
    torch.manual_seed(0)
    plain = dict.fromkeys(["shrinkage", "degrees", "affinity", "path_weights", "walk_counts"], 0)
    config = small("kprn", **plain | settings)
    model = KPRN(config, data, data.n_nodes)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.6)
    users, items = np.repeat([0, 1, 2], 4), data.n_users + np.tile([0, 1, 2, 3], 3)
    paths = Graph.of(config, data).finder(config, data)(users, items)
    return model, users, items, paths.where(paths.pairs != 5)  # One pair has no path.


def batch_of(model, data, users, items, paths):
    graph = Graph.of(model.config, data)
    counts = graph.counts(model.config, data.history, users, data.catalogue.columns(items))
    return graph.batch(users, items, paths, counts)


def forward(model, data, users, items, paths):
    batch = batch_of(model, data, users, items, paths)
    return model(batch, model.entities[batch.numbers])


def interactions(data, node):
    return float((data.train == node).sum())


def trust(model, data, node):
    count, shrinkage = interactions(data, node), model.config.shrinkage
    return count / (count + shrinkage) if shrinkage and data.types[node] < 2 else 1


def plain_path_score(model, data, nodes, relations):
    nodes, relations = (
        nodes[nodes >= 0].tolist(),
        [*relations[relations >= 0].tolist(), 2 * len(data.relations)],
    )
    onward = model.relations[relations] if model.config.relations else 0 * model.relations[relations]
    counts = torch.tensor([[interactions(data, node)] for node in nodes])
    kinds = model.types[data.types[nodes].tolist()]
    if model.config.degrees:
        kinds = kinds + counts.log1p() * model.degree
    trusted = torch.stack([trust(model, data, node) * model.entities[node] for node in nodes])
    steps = torch.cat([trusted, kinds, onward], 1)
    weights = {
        "weight_ih_l0": model.inputs.T,
        "weight_hh_l0": model.recurrent.T,
        "bias_ih_l0": model.bias,
        "bias_hh_l0": torch.zeros_like(model.bias),
    }
    states, _ = torch.func.functional_call(torch.nn.LSTM(steps.shape[1], model.config.hidden), weights, steps)
    return (model.w2.T @ (model.w1.T @ states[-1]).relu())[0]


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"gamma": 0.1},
        {"pooling": "mean"},
        {"relations": False},
        {"path_weights": True, "affinity": True, "degrees": True, "shrinkage": 3},
        {"walk_counts": True},
    ],
    ids=str,
)
def test_scores_shares_and_gradients(data, monkeypatch, fused, settings):
    if not fused:
        monkeypatch.setattr(network, "fused_lstm", lstm.plain_lstm)
    model, users, items, paths = build(data, **settings)
    config, wanted, wanted_shares = model.config, [], []
    assert len(set(paths.hops)) > 2
    for pair, (user, item) in enumerate(zip(users, items, strict=True)):
        own, score = paths.of_pair(pair), SCALAR_GAIN * model.no_path
        if len(own.pairs):
            s = torch.stack(
                [plain_path_score(model, data, *path) for path in zip(own.nodes, own.relations, strict=True)]
            )
            s = s / config.gamma + (torch.from_numpy(own.log_weights) if config.path_weights else 0)
            score = s.mean() if config.pooling == "mean" else s.exp().sum().log()
            wanted_shares.append(s.softmax(0))
        if config.walk_counts:
            counts = [
                torch.tensor(Walk(data, facts).rows(data.history)[user, item - data.n_users])
                for facts in (False, True)
            ]
            evidence = (1 + torch.stack(counts) / ONE_PATH).log()
            score = score * (SCALAR_GAIN * model.log_scale).exp() + SCALAR_GAIN * model.walk_counts @ evidence
        if config.affinity:
            cosine = torch.cosine_similarity(model.entities[user], model.entities[item], 0)
            cosine = cosine * trust(model, data, user) * trust(model, data, item)
            popularity = np.log1p(interactions(data, item))
            weight = model.affinity[1] + model.affinity[2] * (1 - trust(model, data, user))
            score = score + SCALAR_GAIN * (model.affinity[0] * cosine + weight * popularity)
        wanted.append(score)

    scores, shares = forward(model, data, users, items, paths)
    torch.testing.assert_close(scores, torch.stack(wanted), atol=2e-4, rtol=1e-4)
    torch.testing.assert_close(shares, torch.cat(wanted_shares), atol=2e-4, rtol=1e-3)
    upstream, weights = torch.randn(len(users)), list(model.parameters())
    gradients = [
        torch.autograd.grad(each, weights, upstream, materialize_grads=True)
        for each in (scores, torch.stack(wanted))
    ]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)


def test_padding_changes_nothing(data):
    model, users, items, paths = build(data)
    wider = (np.pad(array, ((0, 0), (0, 3)), constant_values=-1) for array in (paths.nodes, paths.relations))
    padded = Paths(paths.pairs, *wider, paths.log_weights)
    assert torch.equal(
        forward(model, data, users, items, paths)[0], forward(model, data, users, items, padded)[0]
    )


def test_a_shared_prefix_is_one_step(data):
    model, users, items, paths = build(data)
    steps = [
        list(zip(nodes, relations, strict=False))
        for nodes, relations in zip(paths.nodes, paths.relations, strict=True)
    ]
    prefixes = {
        tuple(path[:length])
        for path, hops in zip(steps, paths.hops, strict=True)
        for length in range(1, hops + 1)
    }
    assert (
        sum(level.continuing for level in batch_of(model, data, users, items, paths).tree.levels)
        == len(prefixes)
        < paths.hops.sum()
    )


def test_the_fast_tanh_is_close_everywhere():
    points = np.linspace(-30, 30, 6001, dtype=np.float32)
    assert np.abs([lstm._tanh(x) for x in points] - np.tanh(points)).max() < 2e-6


@pytest.mark.parametrize("implementation", [lstm.fused_lstm, lstm.plain_lstm])
def test_bfloat16_rounds_the_scores_and_gradients_and_no_more(data, monkeypatch, implementation):
    monkeypatch.setattr(network, "fused_lstm", implementation)
    model, users, items, paths = build(data)
    found = []
    for model.precision in (torch.float32, torch.bfloat16):
        scores = forward(model, data, users, items, paths).pairs
        weights = [model.recurrent, model.inputs, model.entities]
        found.append([scores.detach(), *torch.autograd.grad(scores.sin().sum(), weights)])
    for exact, rounded in zip(*found, strict=True):
        assert rounded.dtype == torch.float32
        assert 1e-5 < (rounded - exact).norm() / exact.norm() < 2e-2
