"""New rows are read as the first ones were, and forgotten users leave nothing behind."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from dglkg.data.dataset import SPLITS, Dataset
from dglkg.errors import DglkgError
from tests.data.views import extras, facts, frame, names, nodes, pairs

VERSION_1 = Path(__file__).parents[1] / "formats" / "v1" / "data"


def reloaded(data, folder):
    """Loading checks that the nodes are in order and every number is in range."""
    data.save(folder)
    again = Dataset.load(folder)
    for name in ("triples", *SPLITS):
        rows = list(map(tuple, getattr(again, name).tolist()))
        assert rows == sorted(set(rows))
    return again


def test_an_update_gives_what_preparing_everything_would(write, tmp_path):
    log = ["Who;What;Did;time\n", "a;1;view;1\nb;2;buy;2\n", "a;1;buy;3\nc;3;view;4\nb;1;peek;5\n"]
    items = ["code,Called,Tags,Folk\n", '1,One,"x, Zoé",0\n2,Two,y,1\n', '3,Three,"Zoe\u0301, z",1\n']
    triples = ["head,relation,tail\n", "m1,sequel,m3\nm3,by,k\n", "m2,by,k\nm3,in,p\n"]
    links = frame("item entity", [(1, "m1"), (2, "m2"), (3, "m3")])
    options = {
        "columns": {"user": "Who", "item": "What", "event": "Did"},
        "event_weights": "view=1,buy=5,peek=0",
        "item_name": "Called",
        "attributes": "Tags:tag,Folk",
        "value_separator": ",",
    }

    def files(*parts):
        tables = {"interactions": log, "items": items, "triples": triples}
        return {
            name: write(f"{name}{parts}.csv", text[0] + "".join(text[n] for n in parts))
            for name, text in tables.items()
        }

    first = reloaded(
        Dataset.from_tables(**files(1), links=links, split="100/0/0", **options), tmp_path / "first"
    )
    later = reloaded(first.updated(**files(2)), tmp_path / "later")
    whole = Dataset.from_tables(**files(1, 2), links=links, split="100/0/0", **options)
    assert sorted(nodes(later)) == sorted(nodes(whole))
    assert (facts(later), names(later), extras(later)) == (facts(whole), names(whole), extras(whole))
    assert ("item:1", "sequel", "item:3") in facts(later) and extras(later)["a", "1"] == (5, "buy", 1)


def test_held_out_rows_stay_and_a_low_rating_takes_a_row_back():
    rows = frame("user item rating", [(user, item, 5) for user in "ab" for item in range(10)])
    data = Dataset.from_tables(rows, min_rating=4)
    held, regretted = min(pairs(data, "test")), min(pairs(data, "train"))
    later = data.updated(
        frame("user item rating", [(*held, 5), (*regretted, 1), ("0", "new", 4), ("z", "0", 2)])
    )
    assert pairs(later, "train") == pairs(data, "train") - {regretted} | {("0", "new")}
    assert [pairs(later, split) for split in SPLITS[1:]] == [pairs(data, split) for split in SPLITS[1:]]
    assert later.dropped == {"below_min_rating": 2, "rerated": 1}
    with pytest.raises(DglkgError, match="leave out --seed"):
        data.updated(rows, seed=1)


def test_rows_without_weights_or_times_join_rows_that_have_them():
    data = Dataset.from_tables(
        frame("user item event time", [("a", "x", "buy", 7)]), event_weights={"buy": 5}
    )
    assert extras(data.updated(frame("user item", ["by"]))) == {
        ("a", "x"): (5, "buy", 7),
        ("b", "y"): (1, "interact", 7),
    }


def test_a_forgotten_user_is_in_no_file(tmp_path):
    data = Dataset.from_tables(
        frame("user item", [(user, item) for user in ("ann", "zed") for item in range(10)]),
        users=frame("user town", [("ann", "Hidden|Oslo"), ("zed", "Oslo")]),
        user_attributes="town",
        friends=frame("user friend", [("zed", "ann")]),
    )
    later = reloaded(
        data.updated(frame("user item", [("ann", "new")]), forget_users=["ann", "nobody"]), tmp_path / "data"
    )
    assert {text for _, text in nodes(later)} == {"zed", "Oslo", "new", *map(str, range(10))}
    assert facts(later) == {("user:zed", "town", "town:Oslo")}
    for split in SPLITS:
        assert pairs(later, split) == {pair for pair in pairs(data, split) if pair[0] == "zed"}
    assert "ann" not in (tmp_path / "data" / "manifest.json").read_text()
    assert later.warnings[-1] == "users to forget who are not in the data: 1"


def test_an_erasure_lasts_and_one_that_matches_nobody_fails(tmp_path):
    log = frame(
        "user item time", [(user, item, 10**9 + item) for user in ("ann", "zed") for item in range(5)]
    )
    about = {
        "users": frame("user town", [("ann", "Hidden")]),
        "friends": frame("user friend", [("zed", "ann")]),
    }
    data = Dataset.from_tables(log, **about, user_attributes="town").updated(forget_users=["ann"])
    again = reloaded(data, tmp_path / "data").updated(log, **about)
    assert again.fingerprint == data.fingerprint == again.updated(forget_users=["ann"]).fingerprint
    assert again.dropped == {"rows_of_forgotten_users": 5, "already_taken": 5}
    stored = [pd.read_parquet(path).astype(str) for path in (tmp_path / "data").glob("*.parquet")]
    assert not any(table.isin(["ann", "Hidden"]).any(axis=None) for table in stored)

    grown = pd.concat([log, frame("user item time", [("ann", 1, 10**9 + 9)])])
    assert pairs(again.updated(grown)) == pairs(data) | {("ann", "1")}
    with pytest.raises(DglkgError, match="no user to forget.*'anne'"):
        data.updated(forget_users=["anne"])


def test_ids_that_format_2_stored_with_a_point_still_match():
    data = Dataset.from_tables(frame("user item", ["1a", "2a"]), split="100/0/0")
    data = replace(data, ids=pa.array(["1.0", "2.0", "a"], data.ids.type), reading={})
    assert pairs(data.updated(frame("user item", ["2b"]), forget_users=[1])) == {("2.0", "a"), ("2.0", "b")}


def test_a_new_row_replaces_the_values_in_its_columns():
    items = frame("item name genre price", [("a", "Old", "x|y", 1), ("b", "Bee", "y", 2)])
    data = Dataset.from_tables(frame("user item", ["ua"]), items=items, attributes="genre,price")
    later = data.updated(items=frame("item genre", [("a", "z"), ("b", "")])).updated(
        items=frame("item name", [("a", "?"), ("a", "New"), ("a", "New"), ("a", "Damaged")]),
        retire_items=["b"],
    )
    assert facts(later) == {
        ("item:a", "genre", "genre:z"),
        ("item:a", "price", "price:1"),
        ("item:b", "price", "price:2"),
    }
    assert names(later).items() >= {"a": "New", "b": "Bee"}.items()
    assert later.updated(items=items).is_retired.tolist() == [False, True]


def test_the_parts_of_a_long_table_add_up():
    parts = [frame("item tag", ["ax", "ay", "bx"]), frame("item tag", ["az"])]
    assert len(Dataset.from_tables(frame("user item", ["ua"]), items=parts, attributes="tag").triples) == 4


@pytest.mark.parametrize(
    "stored", sorted(VERSION_1.parents[1].glob("v*/data")), ids=lambda path: path.parent.name
)
def test_deriving_a_stored_data_set_again_changes_nothing(stored):
    data = Dataset.load(stored)
    again = data.updated().updated()
    assert sorted(nodes(again)) == sorted(nodes(data))
    assert (facts(again), names(again)) == (facts(data), names(data))
    assert [extras(again, split) for split in SPLITS] == [extras(data, split) for split in SPLITS]


def test_a_log_that_format_2_took_is_known_when_it_comes_again():
    data = Dataset.load(VERSION_1.parents[1] / "v2" / "data")
    rows = [
        (*pair, event, time) for split in SPLITS for pair, (_, event, time) in extras(data, split).items()
    ]
    log = frame("user item event time", rows).assign(rating=5)
    for _ in range(2):
        data = data.updated(log)
        assert sum(data.summary()["events"].values()) == len(log) == data.dropped["already_taken"]


def test_version_1_finds_its_attributes_by_its_relations():
    data = Dataset.from_tables(
        frame("user item", ["ux"]), items=frame("item Cast", [("x", "Kim")]), attributes="Cast:person"
    )
    later = replace(data, reading={}).updated(items=frame("item Cast price", [("y", "Kim|Lee", 3)]))
    assert facts(later) - facts(data) == {("item:y", "Cast", "person:Kim"), ("item:y", "Cast", "person:Lee")}
    assert later.n_nodes == 5

    stored = Dataset.load(VERSION_1)
    later = stored.updated(
        frame("user item", [("new", "i0")]), triples=frame("head relation tail", [("i0", "r9", "e0")])
    )
    assert later.n_nodes == stored.n_nodes + 1 and len(facts(later) - facts(stored)) == 1
    assert pairs(later) == pairs(stored) | {("new", "i0")}


def test_a_user_whom_min_count_left_out_can_be_forgotten():
    about = {
        "users": frame("user town", [("ada", "Hidden")]),
        "friends": frame("user friend", [("a", "ada")]),
    }
    data = Dataset.from_tables(
        frame("user item", ["ax", "ay", "bx", "by"]), **about, user_attributes="town", min_count=2
    )
    assert {"users", "friends"} <= data.tables.keys() and data.updated(
        forget_users=["ada"]
    ).tables.keys() == {"forgotten"}


def test_version_1_takes_its_old_files_again_with_the_times_that_it_did_not_keep():
    data = Dataset.load(VERSION_1)
    log = frame("user item", sorted(pairs(data))).assign(time=lambda rows: 10**9 + rows.index)
    later = data.updated([log[:15], log[15:30], log[30:]]).updated(log)
    assert [pairs(later, split) for split in SPLITS] == [pairs(data, split) for split in SPLITS]
    assert sorted(later.timeline["time"]) == log["time"].tolist()
