"""The counts that go by order, baskets and repeats, against loops over the raw rows."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import dglkg
from dglkg.paths.count import matrices, sequences
from dglkg.paths.count.counts import strongest
from dglkg.paths.count.route_counts import WINDOWS, PathCounts, Reach
from dglkg.paths.count.routes import Routes
from dglkg.scoring.queries import Queries

USERS, ITEMS = 12, 9


def random_log(seed):
    """It has repeats, equal rows, moments of several items, and baskets that span moments."""
    rng = np.random.default_rng(seed)
    user, item, time, basket = rng.integers([USERS, ITEMS, 14, 4], size=(220, 4)).T
    baskets = np.where(basket > 0, (10 * user + basket).astype(str), "")
    return pd.DataFrame({"user": user, "item": item, "timestamp": time, "basket": baskets})


def prepared(log):
    """The data, and the log with the data's own numbers for users and items."""
    data = dglkg.Dataset.from_tables(log, split="100/0/0")
    users, items = data.numbers(0, log["user"]), data.catalogue.columns(data.numbers(1, log["item"]))
    return data, log.assign(user=users, item=items)


def moments(rows):
    return [set(items) for _, items in rows.groupby("timestamp")["item"]]


def counted(data, name, queries=None):
    queries = queries or Queries.of_users(data, np.arange(USERS))
    return Reach(PathCounts(data), queries).at(name, np.tile(np.arange(ITEMS), (len(queries), 1)))


def faded(log, factor):
    """Users × items: each like counts `factor` to the power of the user's rows at later times."""
    weights = np.zeros((USERS, ITEMS))
    for user, item, time in set(zip(log["user"], log["item"], log["timestamp"], strict=True)):
        weight = factor ** int(((log["user"] == user) & (log["timestamp"] > time)).sum())
        weights[user, item] += weight * (weight > 1e-3)
    return weights


def discounted(log, hop):
    degrees = log.groupby("item")["user"].nunique().to_numpy()
    return hop * (1 - np.eye(ITEMS)) * degrees[:, None] ** -0.5 * degrees**-0.25


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("name", "window"), WINDOWS.items())
def test_what_came_next_or_before(seed, name, window):
    (data, log), hop = prepared(random_log(seed)), np.zeros((ITEMS, ITEMS))
    for _, rows in log.groupby("user"):
        in_order = moments(rows)[:: np.sign(window)]
        for place, own in enumerate(in_order):
            gap = 1
            for other in in_order[place + 1 :]:
                if gap <= abs(window):
                    hop[np.ix_(list(own), list(other))] += gap**-0.7 / len(other)
                gap += len(other)
    for start, factor in {"latest": 0, "last few": 0.7, "last many": 0.97}.items():
        expected = faded(log, factor) @ discounted(log, hop)
        np.testing.assert_allclose(counted(data, f"{start}, {name}"), expected, 1e-4)


@pytest.mark.parametrize("key", ["basket", "timestamp"])
def test_items_of_one_basket_count_as_together_and_with_no_baskets_those_of_one_moment(key):
    log = random_log(0)
    (data, log), hop = (
        prepared(log if key == "basket" else log.drop(columns="basket")),
        np.zeros((ITEMS, ITEMS)),
    )
    for _, items in log[log[key] != ""].groupby(["user", key])["item"]:
        hop[np.ix_(items.unique(), items.unique())] += 1 / items.nunique()
    np.testing.assert_allclose(counted(data, "latest, together"), faded(log, 0) @ discounted(log, hop), 1e-4)


def test_baskets_count_in_a_log_with_no_times():
    data, log = prepared(random_log(0).drop(columns="timestamp"))
    pairs = {
        (x, y)
        for _, items in log[log["basket"] != ""].groupby("basket")["item"]
        for x in items
        for y in items
    }
    found = counted(data, "together", Queries.of_items(data, np.arange(ITEMS)))
    assert set(zip(*found.nonzero(), strict=True)) == {(x, y) for x, y in pairs if x != y}


def test_an_item_keeps_only_its_strongest_neighbours(monkeypatch):
    data, _ = prepared(random_log(0))
    whole = PathCounts(data).routes.nearby(8).first.to_scipy().toarray()
    monkeypatch.setattr(sequences, "NEIGHBOURS", 3)
    monkeypatch.setattr(sequences, "ENTRIES_AT_ONCE", 20)
    kept = PathCounts(data).routes.nearby(8).first
    np.testing.assert_allclose(kept.values.reshape(ITEMS, 3), -np.sort(-whole)[:, :3])


def test_other_users_likes_fade_with_their_age_where_times_are_dates():
    log = random_log(0).drop_duplicates(["user", "item"])
    assert "history, users lately" not in PathCounts(prepared(log)[0]).counts
    data, log = prepared(log.assign(timestamp=log["timestamp"] + 10**9))
    liked, lately = np.zeros((2, USERS, ITEMS))
    liked[log["user"], log["item"]] = 1
    lately[log["user"], log["item"]] = 0.5 ** (8 * log["timestamp"].rank(ascending=False, pct=True))
    starts = liked / np.sqrt(liked.sum(1, keepdims=True) * liked.sum(0))
    expected = starts @ liked.T / liked.sum(1) @ lately * liked.sum(0) ** -0.25
    np.testing.assert_allclose(counted(data, "history, users lately"), expected, 1e-4)


def test_one_huge_moment_is_read_in_bounded_pieces(monkeypatch):
    bulk = pd.DataFrame({"user": "importer", "item": range(300), "timestamp": 1})
    routes, sizes = Routes(dglkg.Dataset.from_tables(bulk, split="100/0/0")), []

    def recording(found, k):
        sizes.append(len(found.columns))
        return strongest(found, k)

    monkeypatch.setattr(sequences, "WORK_LIMIT", 3_000)
    monkeypatch.setattr(sequences, "strongest", recording)
    assert routes.together.first.lengths.tolist() == [299] * 300 and max(sizes) <= 3_300


def test_repeats_are_counted_by_moment_and_a_request_is_the_newest():
    data, log = prepared(random_log(1))
    times, shares = np.zeros((2, USERS, ITEMS))
    for user, rows in log.groupby("user"):
        places = defaultdict(list)
        for place, items in enumerate(in_order := moments(rows)):
            for item in items:
                places[item].append(place)
        for item, own in places.items():
            times[user, item], shares[user, item] = len(own), len(own) / (len(in_order) - own[0] + 1)
    np.testing.assert_allclose(counted(data, "ever, again"), times)
    np.testing.assert_allclose(counted(data, "share since the first, again"), shares, 1e-5)
    np.testing.assert_allclose(PathCounts(data).recency.returning, (times > 1).sum(0))

    query = Queries.of_users(data, np.array([0])).adding(np.array([3, 5]))
    assert counted(data, "latest, again", query)[0].tolist() == np.eye(ITEMS)[5].tolist()
    np.testing.assert_allclose(
        counted(data, "ever, again", query)[0], times[0] + np.isin(range(ITEMS), [3, 5])
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_matrix_that_is_built_in_mapped_pieces_is_scipys(seed, monkeypatch):
    monkeypatch.setattr("dglkg.storage.arrays.LARGE_BYTES", 64)
    rng = np.random.default_rng(seed)
    rows, columns, values = rng.integers([0, 0, 1], [40, 7, 5], size=(150, 3)).T
    expected = sp.coo_array((values, (rows, columns)), (42, 7)).toarray()
    expected[(expected > 0).sum(1) < 3] = 0

    def pieces():
        return ((rows[part], columns[part], values[part]) for part in np.array_split(np.arange(150), 4))

    found = matrices.from_cells(pieces, 42, 7, least=3)
    assert not found.columns.flags.owndata and found.to_scipy().has_canonical_format
    np.testing.assert_array_equal(found.to_scipy().toarray(), expected)
    np.testing.assert_array_equal(matrices.transposed(found).to_scipy().toarray(), expected.T)
    again = matrices.stacked(map(found.take, matrices.row_slices(found, 10)))
    np.testing.assert_array_equal(again.to_scipy().toarray(), expected)
