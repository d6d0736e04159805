"""The 8-bit scan finds what a full product in float64 finds, and the index finds nearly all of it."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from dglkg.scoring import index
from dglkg.scoring.scan import Scan
from dglkg.scoring.vectors import VectorScorer
from tests.support import ROOT

ITEMS, WIDTH = 40_000, 32


def tables():
    random = np.random.default_rng(0)
    plain = random.normal(size=(5_000, 37))
    return {
        "plain": plain,
        # The codes of these items are nearly all the same, so only the error bound can find the best.
        "close together": 1 + 1e-3 * plain,
        "an outlier and an empty column": np.vstack([plain, np.full(37, 1e3)]) * (np.arange(37) > 0),
    }


@pytest.mark.parametrize("name", tables())
@pytest.mark.parametrize("k", [1, 20, 10**9])
def test_it_is_exact(name, k):
    items, random = tables()[name].astype(np.float32), np.random.default_rng(1)
    scan = Scan(items)
    for allowed in (None, random.random(len(items)) < 0.3):
        query = random.normal(size=37).astype(np.float32)
        scores = items.astype(np.float64) @ query
        ranking = np.argsort(-scores)
        excluded, wanted = ranking[:3], ranking[3:]
        wanted = (wanted if allowed is None else wanted[allowed[wanted]])[:k]
        found = scan.top(query, excluded, allowed, k).best(k)
        columns = found.entries()[1]
        assert set(columns) == set(wanted)
        assert found.scores[0, : len(columns)] == pytest.approx(scores[wanted], abs=1e-5, rel=1e-5)


def test_a_tie_goes_to_the_earlier_item():
    items = np.array([[1], [1], [1], [2], [1]], np.float32)
    found = Scan(items).top(np.ones(1, np.float32), np.array([0]), None, 2)
    assert found.best(2).columns.tolist() == [[3, 1]]


class Table(VectorScorer):
    """Its queries are their vectors, and its last column is popularity."""

    def __init__(self, items):
        self.item_vectors = torch.from_numpy(items)

    def _vectors(self, queries):
        return torch.from_numpy(queries)

    @property
    def item_directions(self):
        return self.item_vectors[:, :-1]


@cache
def catalogue(kind):
    """A scorer, its items and some queries."""
    random, size = np.random.default_rng(0), ITEMS + 20
    vectors = random.normal(size=(size, WIDTH))
    if kind == "tight groups":
        vectors = 0.05 * vectors + random.normal(size=(16, WIDTH))[random.integers(16, size=size)]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    if kind == "many lengths":
        vectors *= random.lognormal(size=(size, 1))
    popularity = 10 * random.random(size) * (kind == "wide popularity")
    if kind == "far outliers":  # The codes are then too coarse to say anything about the other items.
        popularity[::100] = -1e4 * random.random(len(popularity[::100]))
    items, queries = np.split(np.column_stack([vectors, popularity]).astype(np.float32), [ITEMS])
    queries[:, -1] = 1
    return Table(items), items, queries


@pytest.fixture
def indexed(monkeypatch):
    monkeypatch.setattr(index, "LEAST_ITEMS", ITEMS)


def share_found(search, scores, share, k):
    """Of the exact list, when the three best items are excluded and this share of all is allowed."""
    allowed = np.random.default_rng(1).random(ITEMS) < share
    ranking = np.argsort(-scores)
    ranking, excluded = ranking[allowed[ranking]], np.zeros((1, ITEMS), bool)
    excluded[0, ranking[:3]] = True
    found = search(sp.csr_array(excluded), None if share == 1 else allowed, k).best(k)
    columns, wanted = found.entries()[1], ranking[3:][:k]
    assert len(set(columns)) == len(columns) == len(wanted)
    assert allowed[columns].all() and not excluded[0, columns].any()
    assert found.scores[0, : len(columns)] == pytest.approx(scores[columns], abs=1e-4)
    return np.isin(wanted, columns).mean() if len(wanted) else 1


@pytest.mark.parametrize(
    "kind", ["random", "wide popularity", "tight groups", "many lengths", "far outliers"]
)
@pytest.mark.parametrize("share", [1, 0.2, 0.01])
def test_the_index_obeys_the_rules_and_finds_the_best(indexed, kind, share):
    scorer, items, queries = catalogue(kind)
    found = [
        share_found(partial(scorer.top, query[None]), items.astype(np.float64) @ query, share, 10)
        for query in queries
    ]
    assert np.mean(found) >= 0.95 and isinstance(scorer._search, index.Index)


@pytest.mark.parametrize(("share", "k"), [(0, 10), (0.0002, 10), (0.5, 10**9), (1, 3_000)])
def test_a_list_is_as_long_as_the_exact_one(indexed, share, k):
    scorer, items, queries = catalogue("random")
    assert share_found(partial(scorer.top, queries[:1]), items @ queries[0], share, k) >= 0.95


def test_a_query_of_zeros_gets_a_whole_list(indexed):
    scorer, _, queries = catalogue("random")
    share_found(partial(scorer.top, 0 * queries[:1]), np.zeros(ITEMS), 1, 10)


@pytest.mark.parametrize("share", [1, 0.01])
def test_similar_items_go_by_cosine(indexed, share):
    scorer, items, _ = catalogue("many lengths")
    unit = items[:, :-1] / np.linalg.norm(items[:, :-1], axis=1, keepdims=True)
    found = [
        share_found(partial(scorer.similar, np.array([n])), unit @ unit[n], share, 10) for n in range(20)
    ]
    assert np.mean(found) >= 0.95 and "_directions_index" in vars(scorer)


def test_without_faiss_the_search_is_exact(indexed, monkeypatch):
    _, items, queries = catalogue("random")
    monkeypatch.setitem(sys.modules, "faiss", None)
    assert share_found(partial(Table(items).top, queries[:1]), items @ queries[0], 1, 10) == 1


def test_another_index_gives_the_same_lists_to_many_threads():
    _, items, queries = catalogue("random")
    first, second = (partial(index.Index(items).top, excluded=[], allowed=None, k=100) for _ in range(2))
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_array_equal(list(threads.map(first, queries)), list(map(second, queries)))


def test_a_forked_process_can_build_and_search():
    # It would wait for ever if its parent had started OpenMP's threads.
    script = """
import os, signal, numpy as np, torch
from dglkg.scoring.index import Index
items = np.random.default_rng(0).random((20_000, 8), np.float32)
Index(items)
if not os.fork():
    signal.alarm(120)
    os._exit(Index(items).top(items[0], [], None, 10).columns.size)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 10
"""
    threads = {"OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=os.environ | threads, check=True)
