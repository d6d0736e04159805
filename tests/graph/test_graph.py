import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import dglkg
from dglkg.graph.edges import Edges
from dglkg.graph.kernels import KERNELS, Rows, TorchKernel
from dglkg.graph.randomness import draw_unseen
from tests.distributed.pretend_gpu import entries_in_backward
from tests.support import hops, named_hops


def test_edges_are_the_training_graph_in_both_directions(data):
    assert list(zip(*(column.tolist() for column in Edges.of(data)), strict=True)) == hops(data)


def test_the_heterograph_holds_the_same_edges_by_type(data):
    graph, found = dglkg.heterograph(data), []
    for head_type, name, tail_type in graph.canonical_etypes:
        for head, tail in zip(*graph.edges(etype=(head_type, name, tail_type)), strict=True):
            ends = (graph.ids[head_type][head], head_type), (graph.ids[tail_type][tail], tail_type)
            found.append((ends[0], name.removeprefix("inverse:"), name.startswith("inverse:"), ends[1]))
    assert sorted(found) == sorted(named_hops(data))
    assert graph.num_nodes("item") == data.n_items


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("rows", [None, [3, 77], list(range(0, 100, 2)), []])
@pytest.mark.parametrize(("edges", "learned"), [(0, True), (900, False), (900, True)])
def test_each_kernel_is_the_dense_product_with_its_gradient(kernel, rows, edges, learned):
    torch.manual_seed(0)
    tails, heads = torch.randint(70, (edges,)), torch.randint(100, (edges,)).sort().values
    weights = (torch.rand(edges) * (torch.rand(edges) < 0.7)).requires_grad_(learned)
    vectors = torch.randn(70, 5, requires_grad=True)
    rows = None if rows is None else torch.tensor(rows, dtype=torch.int64)

    found = KERNELS[kernel](tails.int(), heads.int(), 70, 100).weighted(weights)(vectors, rows)
    wanted = torch.zeros(100, 70).index_put_((heads, tails), weights, accumulate=True) @ vectors
    wanted = wanted if rows is None else wanted[rows]
    torch.testing.assert_close(found, wanted)
    upstream, inputs = torch.randn_like(wanted), [vectors, weights] if learned else [vectors]
    torch.testing.assert_close(*(torch.autograd.grad(each, inputs, upstream) for each in (found, wanted)))


def test_torchs_edge_softmax_and_inner_products_are_dgls():
    torch.manual_seed(0)
    tails, heads = torch.randint(70, (300,)).int(), torch.randint(100, (300,)).sort().values.int()
    logits = (3 * torch.randn(300) + 200).requires_grad_()  # Without care, exp would overflow.
    ends, upstream = (torch.randn(70, 5), torch.randn(100, 5)), torch.randn(300)
    found = []
    for kernel in KERNELS.values():
        edges = kernel(tails, heads, 70, 100)
        shares = edges.softmax(logits)
        found.append([shares, torch.autograd.grad(shares, logits, upstream), edges.dots(*ends)])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("lengths", [[0, 4, 0, 0, 11, 1, 8, 0], [4], [3, 1, 4]])
def test_cutting_long_rows_into_pieces_changes_nothing(lengths, monkeypatch):
    monkeypatch.setattr("dglkg.graph.kernels.LONG_ROW", 4)
    offsets = torch.tensor([0, *np.cumsum(lengths)]).int()
    matrix = Rows(offsets, torch.randint(9, (sum(lengths),)).int(), torch.rand(sum(lengths)))
    vectors = torch.randn(9, 3)
    torch.testing.assert_close(matrix.times_in_pieces(vectors), matrix.times(vectors))


class BackwardSizes(TorchDispatchMode):
    """Notes the most entries that one call for the gradient of `embedding_bag`'s weights was given."""

    largest = 0

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.largest = max(self.largest, entries_in_backward(operation, args))
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("way", ["all rows", "a few rows", "the matrix"])
@pytest.mark.parametrize("limit", [1, 7, 300])
def test_the_gradient_of_the_weights_is_computed_in_chunks(way, limit, monkeypatch):
    monkeypatch.setattr("dglkg.graph.kernels.BACKWARD_CHUNK", limit)
    torch.manual_seed(0)
    tails, heads = torch.randint(70, (900,)), torch.randint(100, (900,)).sort().values
    weights, vectors = torch.rand(900, requires_grad=True), torch.randn(70, 5, requires_grad=True)
    rows = torch.tensor([3, 77, 40]) if way == "a few rows" else torch.arange(100)
    wanted = (torch.zeros(100, 70).index_put_((heads, tails), weights, accumulate=True) @ vectors)[rows]
    kernel, upstream = TorchKernel(tails.int(), heads.int(), 70, 100), torch.randn_like(wanted)
    kernel.is_reused = True  # It then takes the way that a GPU does.

    with BackwardSizes() as sizes:
        if way == "the matrix":
            found = Rows(kernel.offsets, kernel.tails, weights).times(vectors)
        else:
            found = kernel.weighted(weights)(vectors, rows)
        gradients = torch.autograd.grad(found, [weights, vectors], upstream)
    assert 0 < sizes.largest <= limit
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(gradients, torch.autograd.grad(wanted, [weights, vectors], upstream))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sets(st.integers(5, 14)))
def test_unseen_draws_cover_exactly_what_is_missing(known):
    missing = sorted(set(range(5, 15)) - known)
    count = max(len(missing), 1)
    run = torch.tensor([99, *sorted(known), 0])
    starts, ends = torch.full((count,), 1), torch.full((count,), 1 + len(known))
    drawn, exists = draw_unseen(
        run, starts, ends, range(5, 15), torch.from_numpy((np.arange(count) + 0.5) / count)
    )
    assert drawn[exists].tolist() == missing
