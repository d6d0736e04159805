"""The hybrid's counts, against their formulas on dense matrices."""

import numpy as np
import pytest

from dglkg.explain.select.count_paths import CountExplainer
from dglkg.paths.count import routes
from dglkg.paths.count.route_counts import PathCounts, Reach, loyalty
from dglkg.scoring.queries import Queries
from tests.hybrid.shop import number, shop, with_extras, with_user_facts


@pytest.fixture(scope="module")
def data():
    return with_extras(
        with_user_facts(shop()),
        weight=lambda rows: (1 + rows.sum(1) % 3).astype(np.float32),
        time=lambda rows: (rows[:, 1] * 1000 + rows[:, 0]).astype(np.float64),
    )


def counted(data, name, queries=None):
    queries = queries or Queries.of_users(data, np.arange(data.n_users))
    columns = np.tile(np.arange(data.n_items), (len(queries), 1))
    return Reach(PathCounts(data, names={name, "users"}), queries).at(name, columns)


def graph(data, relation=None):
    """Nodes × nodes: which are tied by a fact."""
    ties = np.zeros((data.n_nodes, data.n_nodes))
    for head, kind, tail in data.triples:
        if relation in (None, data.relations[kind]):
            ties[head, tail] = ties[tail, head] = 1
    return ties


def degrees(matrix):
    return np.maximum((matrix > 0).sum(1), 1).astype(float)


def formula(starts, first, second, a, m, c):
    starts = starts / np.sqrt(degrees(starts))[:, None]
    return (starts * degrees(first) ** -a) @ first * degrees(second) ** -m @ second * degrees(second.T) ** -c


def test_counts_through_users_carry_the_interactions_weights(data):
    liked = data.history.toarray()
    assert len(np.unique(liked)) == 4
    np.testing.assert_allclose(counted(data, "users"), formula(liked, liked.T, liked, 0.5, 1, 0.25), 1e-4)


@pytest.mark.parametrize(("name", "relation", "c"), [("facts", None, 0.25), ("relation brand", "brand", 0)])
def test_counts_through_facts(data, name, relation, c):
    ties = graph(data, relation)[data.catalogue.rows]
    ties = ties[:, ties.sum(0) > 1]
    np.testing.assert_allclose(
        counted(data, name), formula(data.history.toarray(), ties, ties.T, 0.5, 1, c), 1e-4
    )


def test_counts_through_links_and_the_users_own_facts(data):
    liked, ties, items = data.history.toarray(), graph(data), data.catalogue.rows
    profiles, stay = ties[: data.n_users], np.eye(data.n_nodes)
    expected = {
        "links": formula(liked, stay[items], ties[:, items], 0, 0, 0),
        "friends": formula(profiles, stay[:, : data.n_users], liked, 0, 0.5, 0.25),
        "peers": formula(profiles, profiles.T, liked, 1, 0.5, 0.25),
        "interests": formula(profiles, stay, ties[:, items], 0, 1, 0),
    }
    for name, counts in expected.items():
        assert counts.any()
        np.testing.assert_allclose(counted(data, name), counts, 1e-4, err_msg=name)


def test_five_hops_start_from_the_items_that_three_reach_outside_the_history(data):
    liked = data.history.toarray()
    near = formula(liked, liked.T, liked, 0.5, 1, 0.25) * (liked == 0)
    few = degrees(near) <= 100
    assert few.any()
    expected = formula(near, liked.T, liked, 0.5, 1, 0.25)
    np.testing.assert_allclose(counted(data, "users, then users")[few], expected[few], 1e-4)


def test_the_recent_history_halves_every_five_items_and_a_visit_is_the_newest(data):
    liked = data.history.toarray()
    own = np.flatnonzero(liked[0])  # Their times rise with their numbers.
    visit = np.flatnonzero(liked[0] == 0)[:1]
    recent = np.zeros((1, data.n_items))
    recent[0, own], recent[0, visit] = liked[0, own] * 0.5 ** (np.arange(len(own))[::-1] / 5), 1
    found = counted(data, "recent, users", Queries.of_users(data, np.array([0])).adding(visit))
    np.testing.assert_allclose(found, formula(recent, liked.T, liked, 0.5, 1, 0.25), 1e-4)


def test_a_familys_weight_is_its_share_of_the_count(data):
    liked, query = data.history.toarray(), Queries.of_users(data, np.array([1]))
    own, total = np.flatnonzero(liked[1]), counted(data, "users", query)[0] * (liked[1] == 0)
    column = total.argmax()
    each = formula(np.diag(liked[1])[own], liked.T, liked, 0.5, 1, 0.25)[:, column]
    (paths,) = CountExplainer.of(data, ["users"]).paths(query, np.array([column]), 10)
    found = dict(zip(paths.nodes[:, 1] - data.n_users, np.exp(paths.log_weights), strict=True))
    assert len(found) > 1
    assert found == pytest.approx(
        {item: share / each.sum() for item, share in zip(own, each, strict=True) if share}, 1e-4
    )


def test_a_visitor_has_no_facts_of_their_own(data):
    visitor = Queries.of_visit(data, np.array([3]))
    assert counted(data, "users", visitor).any()
    assert not counted(data, "friends", visitor).any()


def test_loyalty_tells_a_brand_from_a_colour(data):
    found = routes.Routes(data)
    by_node = dict(zip(found.all_facts.shared_nodes, loyalty(found), strict=True))
    brands, colours = ([by_node[number(data, f"{kind}{n}")] for n in range(5)] for kind in "bc")
    assert min(brands) > 3 * max(colours)


def test_a_hub_item_is_sampled_and_its_counts_keep_their_size(data, monkeypatch):
    unseen = data.history.toarray() == 0
    exact = counted(data, "users")[unseen]
    monkeypatch.setattr(routes, "MAX_DEGREE", 4)
    assert routes.Routes(data).users.back.lengths.max() == 4 < (~unseen).sum(0).max()
    assert counted(data, "users")[unseen].sum() == pytest.approx(exact.sum(), rel=0.1)
