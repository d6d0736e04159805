"""The finder's promises: short paths, weights, threads, the cache, and queries that bring their own items."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import dglkg
from dglkg.config import PathSettings
from dglkg.graph.backend import dgl, one_thread
from dglkg.paths.sample.finder import PathFinder
from dglkg.paths.sample.walk_graph import Visit, WalkGraph
from dglkg.paths.sample.walks import HALF, STEP, Walker
from tests.support import generated, hops


def every_pair(data):
    users, items = np.meshgrid(np.arange(data.n_users), data.catalogue.node_range, indexing="ij")
    return users.ravel(), items.ravel()


def listed(paths):
    """Each path as (nodes, relations), without its padding."""
    return [
        (tuple(nodes[: count + 1]), tuple(relations[:count]))
        for nodes, relations, count in zip(
            paths.nodes.tolist(), paths.relations.tolist(), paths.hops, strict=True
        )
    ]


def all_paths(edges, user, item, max_hops):
    onward, found = defaultdict(list), set()
    for head, relation, tail in edges:
        onward[head].append((relation, tail))

    def extend(nodes, relations):
        if nodes[-1] == item and len(relations) >= 2:
            found.add((nodes, relations))
        for relation, tail in onward[nodes[-1]] if len(relations) < max_hops else []:
            if tail not in nodes:
                extend((*nodes, tail), (*relations, relation))

    extend((user,), ())
    return found


def assert_same_paths(paths, others):
    for column, other in zip(paths, others, strict=True):
        np.testing.assert_array_equal(column, other)


def from_rows(liked, triples):
    return dglkg.Dataset.from_tables(
        pd.DataFrame(liked, columns=["user", "item"]),
        triples=pd.DataFrame(triples, columns=["head", "relation", "tail"]),
        split="100/0/0",
    )


@pytest.fixture(scope="module")
def social():
    """Users 0, 1 and 2 share a fact, and there are friends. User 4 has a friend and no history."""
    data = generated(3, users=6, items=9, each=3, entities=5)
    entity = data.catalogue.node_range.stop
    about_users = [(0, 1, entity), (1, 1, entity), (2, 1, entity), (0, 2, 3), (3, 2, 0), (4, 2, 5)]
    triples = np.unique(np.concatenate([data.triples, about_users]), axis=0).astype(np.int32)
    return replace(data, triples=triples, train=data.train[data.train[:, 0] != 4])


@pytest.mark.parametrize("max_hops", [2, 3])
def test_the_exact_search_alone_finds_every_short_path(social, max_hops):
    users, items = every_pair(social)
    paths = PathFinder(social, PathSettings(max_hops=max_hops, walks=1, per_pair=200), fill=True)(
        users, items
    )
    assert (paths.nodes[:, 0] == 4).any()
    for pair, ends in enumerate(zip(users, items, strict=True)):
        assert sorted(listed(paths.of_pair(pair))) == sorted(all_paths(hops(social), *ends, max_hops))


@pytest.mark.parametrize("per_pair", [1, 4])
def test_a_pair_with_a_short_path_gets_one_even_when_long_paths_fill_its_budget(data, per_pair):
    users, items = every_pair(data)
    paths, edges = PathFinder(data, PathSettings(walks=6, per_pair=per_pair))(users, items), hops(data)
    for pair, ends in enumerate(zip(users, items, strict=True)):
        short, found = all_paths(edges, *ends, 3), listed(paths.of_pair(pair))
        assert len(set(found)) == len(found) <= per_pair
        assert {path for path in found if len(path[1]) <= 3} <= short
        assert bool(short) == bool(short & set(found))


def test_paths_through_a_hub_are_all_found():
    liked = [(f"u{n // 3}", f"i{n}") for n in range(30)]
    data = from_rows(liked, [(f"i{n}", "genre", "Folk") for n in range(20_000)])
    pairs = [(f"u{user}", f"i{item}") for user in range(9) for item in range(27, 30)]
    frame = dglkg.PathSampler(data, max_hops=3).sample(pairs)
    assert frame.groupby(["user", "item"]).size().tolist() == [3] * len(pairs)


def test_weights_follow_their_formula():
    """With every path kept and many walks, a path's draws are its halves' probabilities × walks²."""
    liked = [
        (0, "a"),
        (0, "b"),
        (1, "a"),
        (1, "c"),
        (2, "a"),
        (2, "b"),
        (2, "d"),
        (3, "d"),
        (3, "c"),
        (3, "e"),
    ]
    data = dglkg.Dataset.from_tables(pd.DataFrame(liked, columns=["user", "item"]), split="100/0/0")
    degrees = np.bincount([head for head, _, _ in hops(data)])

    def wanted_weight(nodes, walks):
        count = len(nodes) - 1
        meeting = {3: 1, 5: 3}[count]
        draws = (
            walks / degrees[list(nodes[:meeting])].prod() * walks / degrees[list(nodes[meeting + 1 :])].prod()
        )
        inner = degrees[list(nodes[1:-1])].prod() ** (1 / (count - 1))
        return draws * degrees[nodes[-1]] ** 0.5 / degrees[nodes[meeting]] * inner * 0.3 ** (count - 3)

    paths = PathFinder(data, PathSettings(walks=4_096, per_pair=100))(*every_pair(data))
    assert set(paths.hops) == {3, 5}
    wanted = [wanted_weight(nodes, 4_096) for nodes, _ in listed(paths)]
    np.testing.assert_allclose(np.exp(paths.log_weights), wanted, rtol=0.2)

    # A path from the exact search has its expected draws. A single walk gives a path one draw.
    paths = PathFinder(data, PathSettings(walks=1, max_hops=3), fill=True)(*every_pair(data))
    exact = np.isclose(np.exp(paths.log_weights), [wanted_weight(nodes, 1) for nodes, _ in listed(paths)])
    assert exact.mean() > 0.7


def test_a_few_paths_stand_for_those_that_were_not_tried():
    liked = [("me", "shared")] + [(f"u{n}", item) for n in range(8) for item in ("shared", "wanted")]
    data = dglkg.Dataset.from_tables(pd.DataFrame(liked, columns=["user", "item"]), split="100/0/0")
    pair = data.numbers(0, ["me"]), data.numbers(1, ["wanted"])
    every, few = (
        PathFinder(data, PathSettings(walks=4_096, max_hops=3, per_pair=budget))(*pair) for budget in (8, 2)
    )
    whole = dict(zip(listed(every), np.exp(every.log_weights), strict=True))
    # The first path is certain to be taken. The second stands for 8 joins found ÷ 2 tried.
    np.testing.assert_allclose(np.exp(few.log_weights) / [whole[path] for path in listed(few)], [1, 4], 1e-5)


def test_any_thread_walks_as_dgl_does_on_the_main_thread(data):
    walker = Walker(PathFinder(data, PathSettings()).graph.choices, walks=1, depth=3, seed=0)
    starts = np.arange(30, dtype=np.int32)
    with one_thread():
        dgl.seed(7)
        wanted = dgl.sampling.random_walk(walker.graph, torch.from_numpy(starts), length=3)[0]
    with ThreadPoolExecutor(1) as other:
        np.testing.assert_array_equal(
            other.submit(walker.steps, starts, 3, 7).result()["node"], wanted[:, 1:]
        )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dglkg.paths.sample.walks.THREAD_GENERATOR", "a_name_that_dgl_lacks"),
        ("dglkg.paths.sample.walks.PCG_MULTIPLIER", 5),
    ],
    ids=["no such name", "another kind of generator"],
)
def test_a_dgl_whose_generator_cannot_be_set_is_refused(data, monkeypatch, name, value):
    monkeypatch.setattr(name, value)
    with pytest.raises(dglkg.DglkgError, match=r"cannot seed the random walks .* install DGL from"):
        dglkg.PathSampler(data).sample([("u0", "i1")])


@pytest.mark.parametrize("cached_nodes", [5, 1_000])
def test_eight_threads_and_a_small_cache_change_no_path(data, cached_nodes):
    users, items = every_pair(data)
    requests = np.array_split(np.random.default_rng(0).permutation(len(users)), 32)
    alone = PathFinder(data, PathSettings())
    wanted = [alone(users[request], items[request]) for request in requests]

    limit = cached_nodes * 128 * 3 * (STEP.itemsize + HALF.itemsize)
    shared = PathFinder(data, PathSettings(), cache_bytes=limit)
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(lambda request: shared(users[request], items[request]), requests))
    for paths, others in zip(found, wanted, strict=True):
        assert_same_paths(paths, others)
    assert sum(array.nbytes for array in shared._cache.table[:2]) <= limit


def test_only_the_nodes_that_were_asked_about_are_kept(data):
    finder = PathFinder(data, PathSettings())
    finder(np.array([3, 3]), np.array([35, 50]))
    assert sorted(finder._cache.node_of_row[finder._cache.node_of_row >= 0]) == [3, 35, 50]


@pytest.mark.parametrize(("max_hops", "walks"), [(3, 1), (5, 4_096)])
def test_a_visits_items_are_edges_of_its_user(social, max_hops, walks):
    catalogue, visitor = np.array(social.catalogue.node_range), social.n_nodes
    visits = [Visit(visitor, catalogue[[1, 4]]), Visit(0, catalogue[:3]), Visit(4, catalogue[:0])]
    visits.append(Visit(visitor, catalogue[:0]))
    rows, items = np.tile(np.arange(4), len(catalogue)), catalogue.repeat(4)
    finder = PathFinder(social, PathSettings(max_hops=max_hops, walks=walks, per_pair=2_000), fill=True)
    paths = finder.for_visits(visits, rows, items)
    assert set(rows[paths.pairs]) == {0, 1, 2}
    for pair, (row, item) in enumerate(zip(rows, items, strict=True)):
        user, liked = visits[row]
        edges = {*hops(social), *((user, 0, node) for node in liked)}
        assert sorted(listed(paths.of_pair(pair))) == sorted(all_paths(edges, user, item, max_hops))


@pytest.mark.parametrize(("max_hops", "walks"), [(3, 1), (6, 4_096)])
def test_given_first_hops_replace_a_users_likes_and_leave_their_facts(social, max_hops, walks):
    catalogue, users = np.array(social.catalogue.node_range), np.array([social.n_nodes, 0, 4])
    owners, liked = np.array([0, 0, 1]), catalogue[[1, 4, 2]]
    finder = PathFinder(social, PathSettings(max_hops=max_hops, walks=walks, per_pair=2_000), fill=True)
    rows, items = np.tile(np.arange(3), 3), catalogue[:3].repeat(3)
    paths = finder.from_first_hops(users, finder.graph.first_hops(users, owners, liked), rows, items)
    assert set(rows[paths.pairs]) == {0, 1, 2} and paths.hops.max() == max_hops
    for pair, (row, item) in enumerate(zip(rows, items, strict=True)):
        edges = [edge for edge in hops(social) if edge[:2] != (users[row], 0)]
        edges += [(users[row], 0, node) for node in liked[owners == row]]
        assert sorted(listed(paths.of_pair(pair))) == sorted(all_paths(edges, users[row], item, max_hops))


def test_a_graph_that_is_built_in_mapped_pieces_is_the_same(data, monkeypatch):
    whole = WalkGraph.of(data, max_degree=6)
    monkeypatch.setattr("dglkg.paths.sample.walk_graph.ROWS_AT_ONCE", 7)
    monkeypatch.setattr("dglkg.storage.arrays.LARGE_BYTES", 64)
    pieced = WalkGraph.of(data, max_degree=6)
    assert isinstance(pieced.choices.tails.base, np.memmap)
    np.testing.assert_equal(pieced, whole)


def test_a_visits_paths_depend_only_on_its_new_items(data):
    finder, catalogue = (
        PathFinder(data, PathSettings(walks=16, per_pair=4)),
        np.array(data.catalogue.node_range),
    )
    rows, history = np.zeros(len(catalogue), int), data.train[data.train[:, 0] == 0, 1]
    assert_same_paths(finder.for_visits([Visit(0, history[:2])], rows, catalogue), finder(rows, catalogue))
    visit, other = Visit(data.n_nodes, catalogue[[2, 5]]), Visit(data.n_nodes, catalogue[[7]])
    assert_same_paths(
        finder.for_visits([visit], rows, catalogue),
        finder.for_visits([other, visit._replace(items=catalogue[[5, 2, 5]])], rows + 1, catalogue),
    )
