"""Rules on a shop's numbers, flags and changed values, reasons through its words, and its retired items."""

import operator
import re

import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg.serving.http.served_run import ServedRun, Wording
from tests.support import small

SIZE, KINDS = 60, ["waterproof", "woollen", "防水", "xl", "500ml", "leather"]
ITEMS = pd.DataFrame(
    {
        "item": [f"i{item}" for item in range(SIZE)],
        "title": [f"Acme {KINDS[item % 6]} no{item}" for item in range(SIZE)],
        "price": [np.nan, *np.arange(1, SIZE) * 1.5],
        "size": [36, 38, 40] * 20,
        "category": ["socks", None, *["shoes", "hats"] * 29],
        "in_stock": ["yes", "yes", "no"] * 20,
        "a<=b": ["<5", "=x", ">=5"] * 20,
    }
)
RETIRED = ["i1", "i6", "i7"]


def train(model, data, folder):
    dglkg.train(small(model), data, folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def shop():
    random = np.random.default_rng(0)
    sales = [(f"u{u}", f"i{6 * i + u % 6}") for u in range(90) for i in random.choice(10, 4, replace=False)]
    # An item's commonest price is the one that counts.
    items = pd.concat([ITEMS, ITEMS[5:6], ITEMS[5:6].assign(price=900.0)])
    return dglkg.Dataset.from_tables(
        pd.DataFrame(sales, columns=["user", "item"]), items=items, attributes=ITEMS.columns[2:], text="title"
    )


@pytest.fixture(scope="module")
def run(shop, tmp_path_factory):
    return train("itemknn", shop, tmp_path_factory.mktemp("shop"))


def passing(model, where):
    return set(model.recommend(liked=[], k=SIZE, where=where)["item"])


def test_conditions_agree_with_pandas(run):
    model = dglkg.load(run, threads=1)
    signs = {"=": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
    cases = [(*case, sign) for case in (("price", 7.5), ("price", 31), ("size", 38)) for sign in signs]
    texts = [("category", "shoes"), ("in_stock", "no"), ("in_stock", "yes"), ("a<=b", "<5"), ("a<=b", "=x")]
    for column, value, sign in cases + [(*case, sign) for case in texts for sign in ("=", "!=")]:
        wanted = set(ITEMS["item"][getattr(operator, signs[sign])(ITEMS[column], value)])
        for where in (f"{column}{sign}{value}", [f"{column} {sign} {value}"], {column + sign: value}):
            assert passing(model, where) == wanted, where
    assert passing(model, ["price>3", "price<=$9", "price<20", "size=36", "size=38"]) == {"i3", "i4", "i6"}
    assert passing(model, {"category!=": ["shoes", "hats"], "a<=b": "=x", "in_stock": True}) == {"i1"}
    assert passing(model, "price=under 15") == passing(model, "price<15")


def test_similar_takes_rules_on_the_command_line(cli, run):
    flags = "--item i0 --where price<30 --where category!=hats --exclude i6 --max-per size=2 --json"
    rows = cli("similar", run, *flags.split())["similar"]
    found = ITEMS.set_index("item").loc[[row["item"] for row in rows]]
    assert found["price"].max() < 30 and "hats" not in set(found["category"]) and "i6" not in found.index
    assert list(found["size"].value_counts()) == [2, 2, 2]


def test_a_value_that_no_item_has_any_more_is_no_mistake(shop, tmp_path):
    data = shop.updated(items=ITEMS.assign(category="hats", in_stock="no")).updated(items=ITEMS[2:3])
    model = dglkg.load(train("popularity", data.updated(items=ITEMS[2:3].assign(price=2)), tmp_path))
    assert passing(model, "category=socks") == passing(model, "in_stock=yes") == set()
    assert passing(model, "category!=socks") == passing(model, "in_stock=no") == set(ITEMS["item"])
    assert passing(model, "category=shoes") == passing(model, "price=2") == {"i2"}
    with pytest.raises(dglkg.DglkgError, match="no item has 'sock'"):
        passing(model, "category=sock")


def test_reasons_cite_only_words_that_can_be_read(run):
    frame = dglkg.load(run, threads=1).recommend([f"u{user}" for user in range(12)], 3, explain=True, paths=9)
    assert set(re.findall(r"(\w+)” in its", " ".join(frame["reason"]))) == {KINDS[n] for n in (0, 1, 5)}


def test_retired_items_are_in_no_list(shop, tmp_path):
    run = train("kgat", shop.updated(retire_items=RETIRED), tmp_path)
    model, others = dglkg.load(run, threads=1), set(ITEMS["item"]) - set(RETIRED)
    model.export(tmp_path / "vectors")
    for found in (
        model.recommend(k=SIZE, include_seen=True),
        model.recommend(liked=[], k=SIZE, candidates=ITEMS["item"]),
        model.recommend(liked=RETIRED, k=SIZE),
        model.similar(RETIRED, SIZE),
        pd.DataFrame(ServedRun(run, Wording()).items("", SIZE)["items"]),
        pd.read_parquet(tmp_path / "vectors" / "items.parquet"),
    ):
        assert set(found["item"]) == others
