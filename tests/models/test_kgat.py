"""KGAT with a row for each user, against dense computations written straight from its formulas."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import leaky_relu, logsigmoid, normalize

from dglkg.graph.kernels import Rows
from dglkg.models.kgat import inference, losses, network
from dglkg.models.kgat.explainer import edges_with_attention
from dglkg.models.kgat.network import SCALAR_GAIN, Noise
from dglkg.models.kgat.scorer import KGATScorer
from dglkg.models.kgat.start import svd_embeddings
from tests.models.kgat_data import scrambled, social
from tests.support import hops, small

# The tuned recipe as runs of format version 1 have it.
OLDER = {"fact_weight": 0, "popularity": False, "cold_share": 0.2}


@pytest.fixture(scope="module")
def data():
    return social()


def build(data, **settings):
    trainer = scrambled(data, **{"recipe": "whole-graph", **settings})
    return trainer.model, trainer


def on_whole_graph(trainer, nodes, noise=None):
    trainer.refresh()
    return trainer.model(trainer.whole, trainer.model.entities, trainer.transr, nodes, noise)


def on_blocks(trainer, nodes, **options):
    """The same, from the blocks that the sampler draws around these nodes."""
    model, subgraph = trainer.model, trainer.sampler.around(nodes.numpy(), **options)
    rows = model.entities[subgraph.numbers - model.sizes.first_row]
    return model(subgraph, rows, model.all_transr_logits(subgraph, rows))


def scorer_of(trainer, data):
    weights = {name: each.numpy().copy() for name, each in trainer.model.state_dict().items()}
    return KGATScorer(trainer.config, data, weights)


def shown_attention(trainer, data):
    return torch.from_numpy(
        np.concatenate([each for _, each in edges_with_attention(scorer_of(trainer, data))])
    )


def scored(data):
    return torch.arange(data.n_users + data.n_items)


def history_lengths(data):
    return torch.tensor(np.bincount(data.train.ravel(), minlength=data.n_nodes))


@torch.no_grad()
def plain_logits(model, data):
    e, r, w = model.entities.clone(), model.relations, model.projections.transpose(1, 2)
    if model.config.fact_weight:
        e[scored(data)] *= history_lengths(data)[scored(data), None] > 0
    return {(h, k, t): (w[k] @ e[t]) @ torch.tanh(w[k] @ e[h] + r[k]) for h, k, t in hops(data)}


def plain_softmax(logits):
    totals = Counter()
    for (h, _, _), logit in logits.items():
        totals[h] = totals[h] + logit.exp()
    return {edge: logit.exp() / totals[edge[0]] for edge, logit in logits.items()}


def as_matrix(weights, data):
    heads, _, tails = torch.tensor(list(weights)).T
    empty = torch.zeros(data.n_nodes, data.n_nodes)
    return empty.index_put((heads, tails), torch.stack(list(weights.values())), accumulate=True)


def plain_fact_attention(model, data, removed=()):
    logits, n_scored = plain_logits(model, data), len(scored(data))
    facts = [(h, k, t) for h, k, t in logits if k > 1 and h < n_scored]
    degrees = Counter(t for _, _, t in facts)
    priors, powers = (SCALAR_GAIN * model.scalars[name] for name in ("relation_priors", "degree_powers"))
    return plain_softmax(
        {
            (h, k, t): logits[h, k, t] + priors[k] + powers[k] * np.log(degrees[t])
            for h, k, t in facts
            if (degrees[t] > 1 or t < n_scored) and (h, k, t) not in removed
        }
    )


def plain_vectors(model, data, hidden=(), removed=()):
    """The users' and items' vectors, without the column for popularity."""
    config, e, counts = model.config, model.entities, history_lengths(data)
    kept = {
        (h, k, t): logit
        for (h, k, t), logit in plain_logits(model, data).items()
        if (h, k, t) not in removed and (k > 1 or not {h, t} & set(hidden))
    }
    matrix = as_matrix(plain_softmax(kept), data)
    if config.fact_weight:
        own = torch.where(torch.arange(len(e)) < len(scored(data)), counts / (counts + 3), 1)
        own[list(hidden)] = 0
        roots = {edge: share.sqrt() for edge, share in plain_fact_attention(model, data, removed).items()}
        fading = torch.where(torch.arange(len(e)) < data.n_users, (1 - own) ** 2, 1)
        e = own[:, None] * e + config.fact_weight * fading[:, None] * as_matrix(roots, data) @ e
    tails = e
    if config.cold_share and not config.fact_weight:
        new = [item for item in data.catalogue.node_range if not counts[item] or item in hidden]
        e = torch.stack([(matrix @ e)[node] if node in new else e[node] for node in range(len(e))])
    outputs = [normalize(e) if config.cosine else e]
    for layer in model.layers:
        n = matrix @ tails
        if config.aggregator == "gcn":
            e = leaky_relu((e + n) @ layer.w1, 0.2)
        elif config.aggregator == "graphsage":
            e = leaky_relu(torch.cat([e, n], 1) @ layer.w1, 0.2)
        else:
            e = leaky_relu((e + n) @ layer.w1, 0.2) + leaky_relu((e * n) @ layer.w2, 0.2)
        outputs.append(config.layer_weight * normalize(e))
        tails = e
    return (normalize(torch.cat(outputs, 1)) if config.cosine else torch.cat(outputs, 1))[scored(data)]


def assert_same_with_gradients(found, wanted, inputs):
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)
    upstream = torch.randn_like(wanted)
    gradients = [torch.autograd.grad(each, inputs, upstream) for each in (found, wanted)]
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-3)


def test_attention(data, monkeypatch):
    monkeypatch.setattr(network, "EDGES_AT_ONCE", 17)
    model, trainer = build(data, recipe="paper")
    wanted = torch.stack(list(plain_softmax(plain_logits(model, data)).values()))
    torch.testing.assert_close(shown_attention(trainer, data), wanted)


def test_the_attention_that_is_shown_includes_that_of_layer_zero(data):
    model, trainer = build(data)
    overall, on_facts = plain_softmax(plain_logits(model, data)), plain_fact_attention(model, data)
    has_facts = {h for h, _, _ in on_facts}
    wanted = [
        (share + on_facts.get(edge, 0)) / (1 + (edge[0] in has_facts)) for edge, share in overall.items()
    ]
    torch.testing.assert_close(shown_attention(trainer, data), torch.stack(wanted))


@pytest.mark.parametrize("kernel", ["dgl", "torch"])
@pytest.mark.parametrize(
    "settings",
    [
        {"layers": []},
        {"layers": [4], "fact_weight": 0.7},
        {"layers": [8, 6, 4], "aggregator": "gcn"},
        {"layers": [8, 6, 4], "recipe": "paper"},
        {"layers": [4], "recipe": "paper", "aggregator": "graphsage"},
        {"layers": [4], **OLDER},
        {"layers": [8, 4], **OLDER},
    ],
)
def test_the_whole_graph_its_blocks_and_its_pieces_give_the_same(data, kernel, settings, monkeypatch):
    monkeypatch.setattr(inference, "EDGES_AT_ONCE", 40)
    monkeypatch.setattr(inference, "NODES_AT_ONCE", 20)
    model, trainer = build(data, kernel=kernel, **{**settings, "popularity": False})
    rows = torch.tensor([31, 0, 40]) if "recipe" in settings else scored(data)
    inputs = [model.entities, *model.layers.parameters(), *model.scalars.values()]
    for compute in (on_whole_graph, on_blocks, partial(on_blocks, fanout=1_000)):
        assert_same_with_gradients(compute(trainer, rows), plain_vectors(model, data)[rows], inputs)
    served = inference.node_vectors(model, trainer.sampler, trainer.exchange)
    np.testing.assert_allclose(served, plain_vectors(model, data).detach(), atol=1e-4)


@pytest.mark.parametrize("settings", [{"popularity": False, "cold_share": 0.2}, OLDER])
def test_a_hidden_node_is_built_from_its_facts_alone(data, settings):
    model, trainer = build(data, dropout=0, edge_dropout=0, **settings)
    noise = Noise(torch.Generator(), 1)
    nodes = model.hidden(trainer.whole.facts, data.n_nodes, noise).nonzero().flatten().tolist()
    assert any(node < data.n_users for node in nodes) == bool(model.config.fact_weight) and nodes
    found = on_whole_graph(trainer, scored(data), noise)
    assert_same_with_gradients(found, plain_vectors(model, data, hidden=nodes), [model.entities])


def test_propagating_without_some_edges(data):
    model, trainer = build(data, popularity=False)
    removed = hops(data)[::5]

    def keep(edges):
        return np.array([edge not in removed for edge in zip(*edges, strict=True)], bool)

    torch.testing.assert_close(
        on_blocks(trainer, scored(data), keep=keep), plain_vectors(model, data, (), removed)
    )


def test_a_fan_out_draws_real_edges_evenly_and_follows_its_seed(data):
    _, trainer = build(data, layers=[4])
    nodes, edges, drawn = np.array([40, 3, 31]), hops(data), Counter()

    def draw(seed):
        block = trainer.sampler.around(nodes, 2, seed).layers[0]
        numbers = block.data["numbers"]
        ends = numbers[block.heads], block.data["relations"], numbers[block.tails]
        return list(zip(*(each.tolist() for each in ends), strict=True))

    for seed in range(300):
        assert [head for head, _, _ in draw(seed)] == nodes.repeat(2).tolist() and draw(seed) == draw(seed)
        drawn.update(set(draw(seed)))
    degrees = Counter(head for head, _, _ in edges)
    assert drawn == {
        edge: pytest.approx(600 / degrees[edge[0]], rel=0.45) for edge in edges if edge[0] in nodes
    }


def test_the_last_column_adds_a_learned_multiple_of_weighted_log_popularity(data):
    model, trainer = build(data)
    weights = data.weights("train")
    totals = np.bincount(data.train[:, 1], weights / weights.mean(), len(scored(data)))
    wanted = 0.2 * SCALAR_GAIN * model.scalars["popularity"].item() * np.log1p(totals)
    found = scorer_of(trainer, data).vectors[:, -1]
    assert (found[: data.n_users] == 1).all()
    np.testing.assert_allclose(found[totals > 0], wanted[totals > 0], rtol=1e-5)


def test_a_new_items_own_row_changes_neither_vectors_nor_reasons(data):
    model, trainer = build(data)

    def shown():
        scorer = scorer_of(trainer, data)
        return scorer.vectors, scorer.explainer.directions, scorer.explainer.attention

    before = shown()
    model.entities.data[data.numbers(1, ["i23"])] += 5
    torch.testing.assert_close(shown(), before)


def test_the_papers_model_with_no_layers_is_matrix_factorisation(data):
    model, trainer = build(data, recipe="paper", layers=[])
    assert torch.equal(on_whole_graph(trainer, torch.arange(5)), model.entities[:5])


@pytest.mark.parametrize("layers", [[], [4]])
def test_attention_alone_changes_the_scores_and_can_be_switched_off(data, layers):
    for attends in (True, False):
        model, trainer = build(data, attention=attends, layers=layers)
        before = on_whole_graph(trainer, torch.arange(40))
        model.projections.data *= -2  # Only attention reads these.
        assert torch.equal(before, on_whole_graph(trainer, torch.arange(40))) != attends


def test_dropout_drops_its_share(data):
    _, trainer = build(data, layers=[400], dropout=0.25)
    vectors = on_whole_graph(trainer, torch.arange(20), Noise(torch.Generator().manual_seed(0), 0))
    assert (vectors[:, 8:] == 0).float().mean() == pytest.approx(0.25, abs=0.02)


def test_the_start_has_the_angles_of_an_exact_svd(data, monkeypatch):
    monkeypatch.setattr("dglkg.models.kgat.start.SVD_ROUNDS", 150)
    model, trainer = build(data)
    counts, matrix = history_lengths(data), np.zeros((data.n_nodes, data.n_nodes))
    shared = {t for _, _, t in plain_fact_attention(model, data)}
    for h, k, t in hops(data):
        if data.catalogue.holds(t) and counts[t] and (k <= 1 or h in shared):
            matrix[h, t] += 1 if k <= 1 else 0.5
    matrix /= np.sqrt(np.outer(matrix.sum(1).clip(1), matrix.sum(0).clip(1)))
    left, values, _ = np.linalg.svd(matrix)
    others = [node for node in range(data.n_nodes) if not data.catalogue.holds(node)]
    exact = normalize(torch.tensor(left[others, :8] * values[:8]).float())
    found = normalize(svd_embeddings(data, trainer.graph, torch.randn(data.n_items, 8))[others])
    torch.testing.assert_close(found @ found.T, exact @ exact.T, atol=0.01, rtol=0)


def test_lower_precision_is_close(data):
    model, trainer = build(data)
    exact = on_whole_graph(trainer, torch.arange(40))
    model.precision = torch.bfloat16
    assert 0 < (on_whole_graph(trainer, torch.arange(40)) - exact).abs().max() < 0.02


def test_graph_loss(data):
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
    wanted = sum(
        -logsigmoid(g(h, k, f) - g(h, k, t)) + 0.05 * sum(v.square().sum() for v in (e[h], r[k], e[t], e[f]))
        for h, k, t, f in quads
    )
    assert_same_with_gradients(
        losses.graph_loss(model, *inputs[:3], [2, 1]), wanted, [e, r, model.projections]
    )


PAIRS = [(0, 0), (0, 2), (1, 2), (2, 1), (2, 4), (2, 5)]


def loss_inputs():
    torch.manual_seed(0)
    vectors, terms = torch.randn(3 + 6, 4, requires_grad=True), torch.randn(6, requires_grad=True)
    liked = Rows(torch.tensor([0, 2, 3, 6]).int(), torch.tensor(PAIRS)[:, 1].int(), torch.rand(6))
    return [vectors, terms], *vectors.split([3, 6]), terms, liked


def test_bpr_loss():
    (inputs, users, items, terms, liked), others = loss_inputs(), [3, 3, 0, 0, 2, 3]
    scores = users @ items.T + terms
    wanted = sum(
        w
        * (
            0.05 * torch.cat([users[u], items[i], items[j]]).square().sum()
            - logsigmoid(scores[u, i] - scores[u, j])
        )
        for (u, i), j, w in zip(PAIRS, others, liked.weights, strict=True)
    )
    assert_same_with_gradients(
        losses.bpr_loss(users, items, terms, liked, torch.tensor(others), 0.1), wanted, inputs
    )


@pytest.mark.parametrize("at_once", [4, 1_000])
def test_softmax_loss(monkeypatch, at_once):
    monkeypatch.setitem(losses.LOGITS_AT_ONCE, "cpu", at_once)
    inputs, users, items, terms, liked = loss_inputs()
    seats = torch.tensor([[-1, -1], [1, -1], [0, 2]])  # No one sits at the first panel.
    negatives, log_chances = torch.tensor([[3, 4, 5], [1, 2, 5], [0, 3, 4]]), -torch.rand(3, 3)
    is_own, shifts = (torch.rand(3, 2, 3) < 0.5).byte(), -torch.rand(3, 3)
    logits, wanted = (users @ items.T + terms) / 0.3, 0
    for (u, i), w in zip(PAIRS, liked.weights, strict=True):
        panel, seat = (seats == u).nonzero()[0]
        others = logits[u, negatives[panel]] - log_chances[panel] + is_own[panel, seat] * shifts[panel]
        wanted += w * (
            others.logsumexp(0) - logits[u, i] + 0.05 * torch.cat([users[u], items[i]]).square().sum()
        )
    panels = losses.Panels(seats, negatives, log_chances, [0, 1, 2], is_own, shifts)
    found = losses.softmax_loss(
        users, items, terms, liked, panels, small("kgat", temperature=0.3, l2=0.1), torch.float32
    )
    assert_same_with_gradients(found, wanted, inputs)
