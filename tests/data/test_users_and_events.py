"""Facts about users; weights, events and times; and the split by date."""

import numpy as np
import pytest

from dglkg.data.dataset import SPLITS, Dataset
from dglkg.errors import DglkgError
from tests.data.views import extras, facts, frame, pairs

WEIGHTS = "view=1,cart=3,buy=5,search=0,return=-1"
EVENTS = frame(
    "user item event time",
    [
        *[("u", "a", "view", 10), ("u", "a", "Buy", 30), ("u", "a", "cart", 20)],
        *[("u", "b", "buy", 10), ("u", "b", "return", 20)],
        *[("u", "c", "buy", 10), ("u", "c", "return", 20), ("u", "c", "cart", 30)],
        *[("v", "a", "search", 40), ("v", "b", "view", 50), ("v", "b", "search", 60)],
    ],
)


def test_users_get_their_attributes_and_friends_and_the_split_stays():
    likes = frame("user item", [(user, item) for user in "bdf" for item in "vwxyz"])
    about = {
        "items": frame("item city", [("x", "Oslo")]),
        "attributes": "city",
        "users": frame("account city age", [("a", "Oslo", 30), ("b", "Rome|Oslo", None)]),
        "user_attributes": "city,age",
        "friends": frame("from to", ["bd", "eb", "ff"]),
    }
    data, bare = Dataset.from_tables(likes, **about), Dataset.from_tables(likes)
    assert facts(data) == {
        ("item:x", "city", "city:Oslo"),
        ("user:a", "user city", "city:Oslo"),
        ("user:b", "user city", "city:Oslo"),
        ("user:b", "user city", "city:Rome"),
        ("user:a", "age", "age:30"),
        ("user:b", "friend", "user:d"),
        ("user:e", "friend", "user:b"),
    }
    assert (data.n_users, data.dropped) == (5, {"friendships": 1})
    assert [pairs(data, split) for split in SPLITS] == [pairs(bare, split) for split in SPLITS]


def test_a_pair_has_its_strongest_event_and_its_earliest_time():
    data = Dataset.from_tables(EVENTS, event_weights=WEIGHTS, split="100/0/0")
    assert extras(data) == {
        ("u", "a"): (5, "buy", 10),
        ("u", "c"): (3, "cart", 30),
        ("v", "b"): (1, "view", 50),
    }
    assert data.dropped == {
        "ignored_event": 2,
        "cancelling_event": 2,
        "cancelled": 2,
    }
    with pytest.raises(DglkgError, match="events 'search'.*does not list"):
        Dataset.from_tables(EVENTS, event_weights={"view": 1, "cart": 1, "buy": 1, "return": 0})


def test_events_without_weights_are_kept_and_pointed_out():
    data = Dataset.from_tables(EVENTS[:3], split="100/0/0")
    assert data.weights() == pytest.approx([1 + np.log(3)]) and len(data.event_names) == 3
    assert "--event-weights" in data.warnings[0]


def test_a_weight_column():
    rows = frame("user item weight", [("u", "a", "2,5"), ("u", "a", 1), ("u", "b", 0), ("v", "a", 7)])
    data = Dataset.from_tables(rows, split="100/0/0")
    assert (data.weights().tolist(), data.dropped["zero_weight"]) == ([2.5, 7], 1)
    assert (
        Dataset.from_tables(rows[1:], columns={"weight": "none"}, split="100/0/0").weights().tolist()
        == [1] * 3
    )
    parcels = rows.assign(weight="2 kg")
    assert "no weights were kept" in Dataset.from_tables(parcels).warnings[0]
    with pytest.raises(DglkgError, match="row 1: the weight '2 kg'"):
        Dataset.from_tables(parcels, columns={"weight": "weight"})


@pytest.mark.parametrize(
    "time", [1704153600, 1704153600000, 1704153600 * 10**9, 20240102, "2024-01-02T01:00+01:00"]
)
def test_times_are_seconds(time):
    assert Dataset.from_tables(frame("user item timestamp", [("u", "a", time)])).times().tolist() == [
        1704153600
    ]


def test_numbers_as_spreadsheets_save_them():
    assert Dataset.from_tables(frame("user item date", [("u", "a", 45293)])).times().tolist() == [1704153600]
    with pytest.raises(DglkgError, match="'1.200' has a point"):
        Dataset.from_tables(frame("user item rating", [("u", "a", "1,5"), ("u", "b", "1.200")]), min_rating=1)


def test_a_split_by_date_cuts_everyone_at_the_same_moments():
    random = np.random.default_rng(0)
    rows = [(n % 7, n, random.integers(50)) for n in range(200)]
    data = Dataset.from_tables(frame("user item time", rows), split_by="date", split="60/20/20")
    train, valid, test = (data.times(split) for split in SPLITS)
    moments = sorted(time for _, _, time in rows)
    assert (train.max(), valid.max()) == (moments[119], moments[159])
    assert train.max() < valid.min() and valid.max() < test.min() and len(pairs(data)) == 200
    again = data.with_validation(0.5)
    assert again.times().max() < again.times("valid").min() and len(again.train) < 0.6 * len(train)


def test_nothing_after_the_cut_changes_a_training_row():
    rows = [
        ("u", "a", "view", 1),
        ("u", "b", "buy", 2),
        ("u", "a", "buy", 8),
        ("u", "b", "return", 9),
        ("u", "c", "view", 9),
    ]
    data = Dataset.from_tables(
        frame("user item event time", rows), event_weights=WEIGHTS, split_by="date", split="50/0/50"
    )
    assert extras(data) == {("u", "a"): (1, "view", 1), ("u", "b"): (5, "buy", 2)}
    assert (len(data.valid), pairs(data, "test")) == (0, {("u", "c")})


@pytest.mark.parametrize(
    ("heading", "cells", "advice"),
    [
        ("returned", "01", "--column event=returned and --event-weights 0=1,1=0"),
        ("status", ["paid", "lost"], "--column event=status"),
        ("price", [2, 3], None),
    ],
)
def test_an_unused_column_that_may_decide_what_counts(heading, cells, advice):
    data = Dataset.from_tables(frame("user item", ["ua", "ub"]).assign(**{heading: list(cells)}))
    about_it = [warning for warning in data.warnings if "is not used" in warning]
    assert [advice in warning for warning in about_it] == [True] * bool(advice)
