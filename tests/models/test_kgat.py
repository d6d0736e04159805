"""KGAT against dense computations written straight from the paper's formulas."""

import pytest
import torch
from torch.nn.functional import leaky_relu, logsigmoid, normalize

from dglkg.graph.hetero import Edges
from dglkg.graph.part import Part, Sizes
from dglkg.models import attention, losses
from dglkg.models.dropout import dropout
from dglkg.models.kgat import KGAT
from dglkg.models.propagation import Propagation
from tests.support import hops, small


def build(data, **settings):
    torch.manual_seed(0)
    model = KGAT(small("kgat", **settings), data.n_nodes, 2 * len(data.relations))
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    propagation = Propagation(model, Part.cut(data, Edges.of(data)), Sizes.of(data))
    propagation.refresh()
    return model, propagation


@torch.no_grad()
def plain_attention(model, triples):
    e, r, w = model.entities, model.relations, model.projections.transpose(1, 2)
    masses = [((w[k] @ e[t]) @ torch.tanh(w[k] @ e[h] + r[k])).double().exp() for h, k, t in triples]
    totals = [
        sum(m for m, other in zip(masses, triples, strict=True) if other[0] == h) for h in range(len(e))
    ]
    return torch.tensor([mass / totals[h] for mass, (h, _, _) in zip(masses, triples, strict=True)]).float()


def plain_vectors(model, triples, cold=()):
    config, e = model.config, model.entities
    matrix = torch.zeros(len(e), len(e))
    for weight, (h, _, t) in zip(plain_attention(model, triples), triples, strict=True):
        matrix[h, t] += weight
    e = torch.stack([(matrix @ e)[node] if node in cold else e[node] for node in range(len(e))])
    outputs, source = [normalize(e) if config.cosine else e], model.entities
    for layer in model.layers:
        n = matrix @ source
        if config.aggregator == "gcn":
            e = leaky_relu((e + n) @ layer.w1, 0.2)
        elif config.aggregator == "graphsage":
            e = leaky_relu(torch.cat([e, n], 1) @ layer.w1, 0.2)
        else:
            e = leaky_relu((e + n) @ layer.w1, 0.2) + leaky_relu((e * n) @ layer.w2, 0.2)
        outputs.append(config.layer_weight * normalize(e))
        source = e
    return normalize(torch.cat(outputs, 1)) if config.cosine else torch.cat(outputs, 1)


def assert_same_with_gradients(found, wanted, inputs):
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)
    upstream = torch.randn_like(wanted)
    gradients = [torch.autograd.grad(each, inputs, upstream) for each in (found, wanted)]
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-3)


def test_attention(data, monkeypatch):
    monkeypatch.setattr(attention, "EDGES_AT_ONCE", 17)
    model, propagation = build(data)
    torch.testing.assert_close(propagation.attention, plain_attention(model, hops(data)))


@pytest.mark.parametrize("kernel", ["dgl", "torch"])
@pytest.mark.parametrize("recipe", ["tuned", "paper"])
@pytest.mark.parametrize("aggregator", ["gcn", "graphsage", "bi-interaction"])
def test_propagation(data, kernel, recipe, aggregator):
    model, propagation = build(data, kernel=kernel, recipe=recipe, aggregator=aggregator, layers=[8, 6, 4])
    rows = torch.tensor([0, 31, 40] if recipe == "paper" else range(data.n_nodes))
    wanted = plain_vectors(model, hops(data))[rows]
    assert_same_with_gradients(propagation(rows), wanted, [model.entities, *model.layers.parameters()])


def test_a_hidden_item_is_built_from_its_facts_alone(data):
    model, propagation = build(data, cold_share=0.2, dropout=0, edge_dropout=0)
    item, untouched = data.n_users + 4, data.numbers(1, ["i23"])[0]
    found = propagation.noisy(torch.arange(data.n_nodes), torch.Generator(), torch.arange(data.n_items) == 4)
    kept = [(h, r, t) for h, r, t in hops(data) if r > 1 or item not in (h, t)]
    assert_same_with_gradients(found, plain_vectors(model, kept, cold=(item, untouched)), [model.entities])


def test_no_layers_is_matrix_factorisation(data):
    model, propagation = build(data, recipe="paper", layers=[])
    assert torch.equal(propagation(torch.arange(5)), model.entities[:5])


def test_attention_alone_changes_the_scores_and_can_be_switched_off(data):
    for attends in (True, False):
        model, propagation = build(data, attention=attends)
        before = propagation(torch.arange(40))
        model.projections.data *= -2  # read by nothing but attention
        propagation.refresh()
        assert torch.equal(before, propagation(torch.arange(40))) != attends
    heads = [h for h, _, _ in hops(data)]
    torch.testing.assert_close(propagation.attention, torch.tensor([1 / heads.count(h) for h in heads]))


def test_lower_precision_is_close(data):
    model, propagation = build(data)
    exact = propagation(torch.arange(40))
    model.precision = torch.bfloat16
    assert 0 < (propagation(torch.arange(40)) - exact).abs().max() < 0.02


def test_energy_and_graph_loss(data):
    model, _ = build(data, graph_l2=0.1)
    e, r, w = model.entities, model.relations, model.projections.transpose(1, 2)
    quads = [(1, 0, 33, 5), (2, 0, 34, 6), (40, 3, 55, 7)]

    def g(h, k, t):
        return (w[k] @ e[h] + r[k] - w[k] @ e[t]).square().sum()

    inputs = (
        e[[1, 2, 40]],
        e[torch.tensor([[33, 5], [34, 6], [55, 7]])],
        torch.tensor([0, 3]),
        torch.tensor([2, 1]),
    )
    energies = torch.tensor([[g(h, k, t).item(), g(h, k, f).item()] for h, k, t, f in quads])
    torch.testing.assert_close(model.energy(*inputs[:3], [2, 1]), energies)
    wanted = sum(
        -logsigmoid(g(h, k, f) - g(h, k, t)) + 0.05 * sum(v.square().sum() for v in (e[h], r[k], e[t], e[f]))
        for h, k, t, f in quads
    )
    assert_same_with_gradients(model.graph_loss(*inputs[:3], [2, 1]), wanted, [e, r, model.projections])


def test_bpr_loss():
    vectors = torch.randn(3, 5, 4, requires_grad=True)
    wanted = sum(-logsigmoid(u @ i - u @ j) for u, i, j in vectors.unbind(1))
    assert_same_with_gradients(losses.bpr_loss(*vectors), wanted, [vectors])


def test_softmax_loss(monkeypatch):
    monkeypatch.setitem(losses.LOGITS_AT_ONCE, "cpu", 4)
    torch.manual_seed(0)
    vectors = torch.randn(3 + 6, 4, requires_grad=True)
    users, items = vectors.split([3, 6])
    liked, negatives = [[0, 2], [2], [1, 4, 5]], [[0, 3, 4], [1, 2], [0, 3, 4]]
    wanted = sum(
        (items[negatives[u]] @ users[u] / 0.3).logsumexp(0) - items[i] @ users[u] / 0.3
        for u in range(3)
        for i in liked[u]
    )
    panels = [(torch.tensor([0, 2]), torch.tensor([0, 3, 4])), (torch.tensor([1]), torch.tensor([1, 2]))]
    runs = torch.tensor([0, 2, 3, 6]).int(), torch.tensor([0, 2, 2, 1, 4, 5]).int()
    assert_same_with_gradients(
        losses.softmax_loss(vectors, *runs, panels, 0.3, torch.float32), wanted, [vectors]
    )


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    values = dropout(torch.ones(999, 101), rate, torch.Generator().manual_seed(0))
    assert (values == 0).float().mean() == pytest.approx(rate, abs=0.01)
    assert values.mean() == pytest.approx(1, abs=0.02)
