"""KPRN against torch's own LSTM, run on one path at a time."""

import numpy as np
import pytest
import torch

from dglkg.evaluation.baselines import ONE_PATH, Walk
from dglkg.graph.hetero import Edges
from dglkg.graph.paths import Paths
from dglkg.models import kprn, lstm
from dglkg.training.path_scoring import PathScoring
from tests.support import small


def build(data, **settings):
    torch.manual_seed(0)
    plain = dict.fromkeys(["shrinkage", "degrees", "affinity", "path_weights", "walk_counts"], 0)
    config = small("kprn", **plain | settings)
    model = kprn.KPRN(config, data.n_nodes, len(data.type_names), 2 * len(data.relations))
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.6)
    scoring = PathScoring(model, data, Edges.of(data))
    users, items = np.repeat([0, 1, 2], 4), data.n_users + np.tile([0, 1, 2, 3], 3)
    paths = scoring.finder(users, items)
    return model, scoring, users, items, paths.where(paths.pairs != 5)  # one pair has no path


def forward(model, scoring, users, items, paths):
    tree = scoring.tree(users, items, paths)
    return scoring(tree, model.entities[tree.numbers], scoring.walk_counts(users, items))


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
    kinds = model.types[data.types[nodes].tolist()] + model.config.degrees * counts.log1p() * model.degree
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
        monkeypatch.setattr(kprn, "fused_lstm", lstm.plain_lstm)
    model, scoring, users, items, paths = build(data, **settings)
    config, wanted, wanted_shares = model.config, [], []
    assert len(set(paths.hops)) > 2
    for pair, (user, item) in enumerate(zip(users, items, strict=True)):
        own, score = paths.of_pair(pair), kprn.BRISK * model.no_path
        if len(own.pairs):
            s = torch.stack(
                [plain_path_score(model, data, *path) for path in zip(own.nodes, own.relations, strict=True)]
            )
            s = s / config.gamma + torch.from_numpy(own.log_weights) * config.path_weights
            score = s.mean() if config.pooling == "mean" else s.exp().sum().log()
            wanted_shares.append(s.softmax(0))
        if config.walk_counts:
            counts = [Walk(data, facts).rows(users)[pair, item - data.n_users] for facts in (False, True)]
            evidence = (1 + torch.stack(counts) / ONE_PATH).log()
            score = score * (kprn.BRISK * model.log_scale).exp() + kprn.BRISK * model.walk_counts @ evidence
        if config.affinity:
            cosine = torch.cosine_similarity(model.entities[user], model.entities[item], 0)
            cosine = cosine * trust(model, data, user) * trust(model, data, item)
            popularity = np.log1p(interactions(data, item))
            weight = model.affinity[1] + model.affinity[2] * (1 - trust(model, data, user))
            score = score + kprn.BRISK * (model.affinity[0] * cosine + weight * popularity)
        wanted.append(score)

    scores, shares = forward(model, scoring, users, items, paths)
    torch.testing.assert_close(scores, torch.stack(wanted), atol=2e-4, rtol=1e-4)
    torch.testing.assert_close(shares, torch.cat(wanted_shares), atol=2e-4, rtol=1e-3)
    upstream, weights = torch.randn(len(users)), list(model.parameters())
    gradients = [
        torch.autograd.grad(each, weights, upstream, materialize_grads=True)
        for each in (scores, torch.stack(wanted))
    ]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)


def test_padding_changes_nothing(data):
    model, scoring, users, items, paths = build(data)
    wider = (np.pad(array, ((0, 0), (0, 3)), constant_values=-1) for array in (paths.nodes, paths.relations))
    padded = Paths(paths.pairs, *wider, paths.log_weights)
    assert torch.equal(
        forward(model, scoring, users, items, paths)[0], forward(model, scoring, users, items, padded)[0]
    )


def test_a_shared_prefix_is_one_step(data):
    _, scoring, users, items, paths = build(data)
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
        sum(level.going_on for level in scoring.tree(users, items, paths).levels)
        == len(prefixes)
        < paths.hops.sum()
    )


def test_the_fast_tanh_is_close_everywhere():
    points = np.linspace(-30, 30, 6001, dtype=np.float32)
    assert np.abs([lstm._tanh(x) for x in points] - np.tanh(points)).max() < 2e-6
