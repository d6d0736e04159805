from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dglkg.data.database import Database
from dglkg.data.dataset import SPLITS, Dataset
from dglkg.errors import DglkgError
from tests.data.views import frame, nodes, pairs

quick = settings(max_examples=8, deadline=None, derandomize=True, database=None)
AWKWARD = [
    "007",
    "7",
    "7.0",
    "1e3",
    "NA",
    "null",
    "nan",
    "12345678901234567890",
    "周璇",
    'a "b", c',
    "=cmd()",
]


def grid(users: int, items: int):
    return frame("user item", [(f"u{user}", f"i{item}") for user in range(users) for item in range(items)])


def test_awkward_ids_stay_distinct():
    data = Dataset.from_tables(frame("user item", zip(AWKWARD, AWKWARD, strict=True)))
    assert sorted(nodes(data)) == sorted((kind, text) for kind in ("user", "item") for text in AWKWARD)


@quick
@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 9), st.integers(0, 3)), min_size=1, max_size=60),
    st.sampled_from(["random", "time", "last", "date", "item"]),
    st.sampled_from(["80/10/10", "2/49/49", "100/0/0"]),
    st.integers(0, 9),
)
def test_splits_never_overlap_and_ignore_row_order(rows, split_by, split, seed):
    data, backwards = (
        Dataset.from_tables(frame("user item time", order), split_by=split_by, split=split, seed=seed)
        for order in (rows, rows[::-1])
    )
    wanted = {(str(user), str(item)) for user, item, _ in rows}
    assert pairs(data) == wanted
    assert len(data.train) + len(data.valid) + len(data.test) == len(wanted)
    assert data.fingerprint == backwards.fingerprint
    assert split_by in ("item", "date") or set(data.train[:, 0]) == set(range(data.n_users))
    for name in SPLITS:
        array = getattr(data, name)
        assert array.dtype == np.int32 and array.tolist() == sorted(array.tolist())


@pytest.mark.parametrize("split_by", ["random", "time", "last", "date"])
def test_a_split_made_in_batches_equals_one_made_whole(monkeypatch, split_by):
    random = np.random.default_rng(0)
    rows = frame(
        "user item time", np.unique(random.integers(0, 30, (400, 2)), axis=0)[:, [0, 1, 1]] % [30, 30, 4]
    )
    whole = Dataset.from_tables(rows, split="100/0/0", split_by=split_by).with_validation(0.3, seed=5)
    batches = Database.batches

    def in_sevens(database, sql):
        return (
            batch[start : start + 7] for batch in batches(database, sql) for start in range(0, len(batch), 7)
        )

    monkeypatch.setattr(Database, "batches", in_sevens)
    streamed = Dataset.from_tables(rows, split="70/30/0", split_by=split_by, seed=5, memory="256MB")
    assert streamed.fingerprint == whole.fingerprint


def test_the_split_for_a_seed_is_that_of_release_0_1():
    assert Dataset.from_tables(grid(30, 7), seed=3).fingerprint.startswith("e9d7953d2b0cccbd")
    assert Dataset.from_tables(grid(30, 7), seed=3, split_by="item").fingerprint.startswith(
        "f83eb7d2003a010b"
    )


def test_shares_round_so_that_the_totals_match():
    data = Dataset.from_tables(grid(200, 3))
    assert data.summary()["interactions"] == {"train": 480, "valid": 60, "test": 60}
    assert pairs(Dataset.from_tables(grid(200, 3), seed=1), "test") != pairs(data, "test")


@pytest.mark.parametrize(
    ("files", "split", "sizes"),
    [
        (["test"], "80/10/10", [90, 10, 1]),
        (["test"], "100/0/0", [100, 0, 1]),
        (["valid"], "80/10/10", [100, 1, 0]),
        (["valid", "test"], "80/10/10", [100, 1, 1]),
    ],
)
def test_given_files_decide_which_splits_are_made(files, split, sizes):
    held_out = {name: frame("user item", [("u0", name)]) for name in files}
    data = Dataset.from_tables(grid(10, 10), split=split, **held_out)
    assert list(data.summary()["interactions"].values()) == sizes


def test_repeats_overlaps_and_newcomers_are_counted():
    train, test = frame("user item", ["ax", "ax", "ay"]), frame("user item", ["ax", "bz", "bz"])
    data = Dataset.from_tables(train, test=test, split="100/0/0")
    assert (pairs(data, "train"), pairs(data, "test")) == ({("a", "x"), ("a", "y")}, {("b", "z")})
    assert (data.summary()["events"], data.dropped) == ({"train": 3, "valid": 0, "test": 3}, {})
    assert {f"{kind} seen only in validation or test: 1" for kind in ("users", "items")} < set(data.warnings)


def test_held_out_items_are_whole_and_owe_nothing_to_the_facts():
    bare = Dataset.from_tables(grid(5, 20), split_by="item")
    items = frame("item genre", [("a", "x"), ("i3", "y"), ("i30", "y")])
    rich = Dataset.from_tables(grid(5, 20), split_by="item", items=items, attributes="genre")
    held = [Counter(item for _, item in pairs(bare, split)) for split in SPLITS]
    assert [list(counts.values()) for counts in held] == [[5] * 16, [5] * 2, [5] * 2]
    assert [pairs(bare, split) for split in SPLITS] == [pairs(rich, split) for split in SPLITS]


def test_validation_is_split_by_item_beside_a_test_table():
    data = Dataset.from_tables(grid(5, 20), test=frame("user item", [("u0", "new")]), split_by="item")
    train, valid = ({item for _, item in pairs(data, split)} for split in ("train", "valid"))
    assert (len(train), len(valid), train & valid, pairs(data, "test")) == (18, 2, set(), {("u0", "new")})


@pytest.mark.parametrize(
    ("times", "date_format"),
    [
        (["9", "10", "1e2"], None),
        (["2023-12-31", "2024-01-02 08:00", "2024-01-02T09:00:00Z"], None),
        (["2024-01-02T10:00+05:00", "2024-01-02T09:00+00:00", "2024-01-02T08:00-05:00"], None),
        (["31/12/2023", "02/01/2024", "01/02/2024"], None),
        (["12/31/2023", "01/02/2024", "02/01/2024"], None),
        (["03/01/2024", "02/02/2024", "01/03/2024"], "%d/%m/%Y"),
        (np.array(["2023-12-31", "2024-01-02", "2024-02-01"], "datetime64[ns]"), None),
    ],
)
def test_a_time_split_holds_out_the_latest(times, date_format):
    rows = frame("user item", ["uc", "ub", "ua"]).assign(timestamp=times)
    data = Dataset.from_tables(rows, split="33.4/33.3/33.3", split_by="time", date_format=date_format)
    assert [pairs(data, split) for split in SPLITS] == [{("u", "c")}, {("u", "b")}, {("u", "a")}]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "03/04/2024"], "row 1.*day-first or month-first.*--date-format"),
        (["2024-01-02", "soon"], "row 2: the timestamp 'soon'"),
        (["1", "soon"], "row 2: the timestamp 'soon'"),
    ],
)
def test_unclear_times_are_refused_unless_the_column_is_left_out(times, message):
    rows = frame("user item", ["ua", "ub"]).assign(date=times)
    with pytest.raises(DglkgError, match=message):
        Dataset.from_tables(rows)
    assert len(pairs(Dataset.from_tables(rows, columns={"timestamp": "none"}))) == 2


def test_zero_labels_are_not_interactions():
    data = Dataset.from_tables(frame("user item label", ["ua1", "ub0", ("u", "c", "TRUE"), ("v", "d", "no")]))
    assert pairs(data) == {("u", "a"), ("u", "c")}
    assert (data.n_users, data.n_items) == (1, 4)
    assert data.dropped == {"zero_label": 2, "users_left_with_nothing": 1}


@pytest.mark.parametrize(
    ("min_rating", "kept", "dropped"),
    [
        (None, "abd", {"zero_rating": 1}),
        (0, "abcd", {}),
        (3.5, "a", {"below_min_rating": 2, "no_rating": 1}),
    ],
)
def test_ratings(write, min_rating, kept, dropped):
    path = write("a.csv", "user;item;rating\nu;a;3,5\nu;b;3\nu;c;0\nu;d;\n")
    data = Dataset.from_tables(path, min_rating=min_rating)
    assert (pairs(data), data.dropped) == ({("u", item) for item in kept}, dropped)


@pytest.mark.parametrize("rating", ["good", "1,000"])
def test_an_unclear_rating_is_refused(write, rating):
    with pytest.raises(DglkgError, match=f"line 3: the rating '{rating}'"):
        Dataset.from_tables(write("a.csv", f"user;item;rating\nu;a;3\nu;b;{rating}\n"), min_rating=1)


def test_the_core_is_peeled_until_nothing_changes():
    # Losing z leaves d with one item, then w with one user, then c with one item.
    rows = frame("user item", ["ax", "ay", "bx", "by", "cx", "cw", "dw", "dz"])
    data = Dataset.from_tables(rows, min_count=2)
    assert pairs(data) == {("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")}
    assert data.dropped == {"below_min_count": 4, "items_below_min_count": 2, "users_left_with_nothing": 2}
    with pytest.raises(DglkgError, match="below_min_count: 8"):
        Dataset.from_tables(rows, min_count=3)
