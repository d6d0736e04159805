"""Facts from the words of a text, and from the bands of a column of numbers."""

import re

import numpy as np
import pandas as pd
import pytest

from dglkg.data.dataset import Dataset
from dglkg.data.graph.numbers import BANDS, are_amounts, bands_of, read_numbers
from dglkg.data.graph.words import MAX_WORDS, folded, words_in
from dglkg.errors import DglkgError
from tests.data.views import facts, frame, names

LIKES = frame("user item", ["u0", "u1"])


def catalogue(**columns):
    return pd.DataFrame(columns).rename_axis("item").reset_index()


def values(data, relation):
    found = {}
    for head, name, tail in facts(data):
        if name == relation:
            found.setdefault(int(head.partition(":")[2]), set()).add(tail.partition(":")[2])
    return found


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Women's T-Shirt, ＸＬ", "women shirt xl"),
        ('<p class="big">Caf&eacute;&nbsp;cups</p><style>p {color: red}</style>', "café cups"),
        ("&lt;b&gt;salt &amp;amp; pepper https://shop.example/a?b=c www.shop.example", "salt pepper"),
        ("size < 10 and > 20", "size 10 and 20"),
        ("सूती कुर्ता", "सूती कुर्ता"),
        ("防水手表USB 鞋", "防水 水手 手表 usb 鞋"),
        ("เสื้อ", "เสื้ สื้อ"),
        ("방수 시계", "방수 시계"),
    ],
)
def test_words_are_found_in_any_script(text, words):
    assert words_in(text) == words.split()


def test_only_what_does_not_change_a_word_is_folded():
    for one, other in (("Café", "cafe"), ("Straße", "STRASSE"), ("ёлка", "елка"), ("καφές", "ΚΑΦΕΣ")):
        assert folded(one) == folded(other)
    for one, other in (("कुल", "कल"), ("мой", "мои"), ("バス", "ハス")):
        assert folded(one) != folded(other)


def test_words_that_say_nothing_are_left_out():
    titles = ["Acme café for two", "ACME CAFE mug", "Acme Café mug for Ada", "Acme lamp", "N/A", "Acme"]
    data = Dataset.from_tables(LIKES, items=catalogue(title=titles), text="title")
    assert values(data, "title word") == {0: {"café"}, 1: {"café", "mug"}, 2: {"café", "mug"}}
    assert names(data)["3"] == "Acme lamp"


def test_a_long_text_keeps_a_few_words():
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in random.integers(3_000, size=5_000)) for _ in range(12)]
    found = values(Dataset.from_tables(LIKES, items=catalogue(about=texts), text="about"), "about word")
    assert len(found) == 12 and max(map(len, found.values())) <= MAX_WORDS


@pytest.mark.parametrize("seed", range(2))
def test_an_update_gives_the_words_and_bands_of_the_whole(seed):
    random, words = (
        np.random.default_rng(seed),
        ["thé", "the", "Thé", "été", "ete", *map("w{}".format, range(60))],
    )
    title, about = ([" ".join(random.choice(words, 3)) for _ in range(60)] for _ in range(2))
    items = catalogue(title=title, about=about, price=random.lognormal(3, 1, 60).round(2))
    options, cut = {"text": "title,about", "attributes": "price"}, 15 + 30 * seed
    outdated = pd.concat([items[:cut], items[-3:].assign(title="w1 gone", price=1.0)])
    updated = Dataset.from_tables(LIKES, items=outdated, **options).updated(items=items[cut:])
    whole = Dataset.from_tables(LIKES, items=items, **options)
    assert whole.relations == ["interact", "price", "about word", "title word"]
    assert facts(updated) == facts(whole) and updated.fingerprint == whole.fingerprint


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (
            ["1,299.00", "$25", "-3", "1,299", "1,29,999", ".5", "1e-05"],
            [1299, 25, -3, 1299, 129999, 0.5, 1e-5],
        ),
        (["12,50 €", "1.299,00", "1.299", "1\u00a0299,5", "EUR 7"], [12.5, 1299, 1299, 1299.5, 7]),
        (["12.50", "12,50", "0,125"], [12.5, 12.5, 0.125]),
        (["", "N/A", "inf", "1.2.3", "5-10", "A12", "5k", "1|2", "2024-01-02", "$"], [np.nan] * 10),
    ],
)
def test_numbers_are_read_as_people_save_them(texts, numbers):
    np.testing.assert_array_equal(read_numbers(texts), numbers)


@pytest.mark.parametrize(
    ("heading", "form", "expected"),
    [
        *((name, "{}", True) for name in ("UnitPrice", "release_year", "Age", "price_usd")),
        *((name, "{}", False) for name in ("category", "city", "tags", "brand", "zip", "price_id", "image")),
        ("anything", "{}.25", True),
        ("anything", "¥{}", True),
        ("icd_code", "{}.25", False),
        ("price", "{}|7", False),
    ],
)
def test_codes_are_told_from_amounts(heading, form, expected):
    texts = [form.format(number) for number in range(100, 150)]
    assert are_amounts(heading, texts, read_numbers(texts)) == expected


@pytest.mark.parametrize("seed", range(20))
def test_a_bands_name_is_true_of_its_numbers(seed):
    random = np.random.default_rng(seed)
    numbers = (random.lognormal(seed % 7, 1, 500) - seed % 3 * 10).round(seed % 2 * 2)
    numbers[: 400 * (seed % 5 == 0)] = 0
    bands = bands_of(numbers)
    assert 2 <= len(set(bands)) <= BANDS
    for band, number in zip(bands, numbers, strict=True):
        ends = [float(end) for end in re.findall(r"-?[\d.]+", band)]
        low, high = -np.inf if band[0] == "u" else ends[0], np.inf if band.endswith("up") else ends[-1]
        assert low <= number <= high


def test_many_numbers_get_round_bands_unless_the_user_says_otherwise():
    prices = [f"${number * 1.01:.2f}" for number in range(120)]
    items = catalogue(price=["N/A", "ask us", *prices[2:]], shelf=range(120), few=[1.5, 2.5] * 60)
    users = pd.DataFrame({"user": range(60), "age": range(18, 78)})
    tables = {"items": items, "attributes": "price,shelf,few", "users": users, "user_attributes": "age"}

    def distinct(data, relation):
        return set().union(*values(data, relation).values())

    data = Dataset.from_tables(LIKES, **tables)
    bands = {"under 20", "20 to 40", "40 to 60", "60 to 80", "80 to 100", "100 and up"}
    assert distinct(data, "price") == bands and values(data, "price").keys() == set(range(2, 120))
    assert {"up to 29", "30 to 39", "70 and up"} < distinct(data, "age")
    assert (len(distinct(data, "shelf")), distinct(data, "few")) == (120, {"1.5", "2.5"})
    assert "'ask us'" in data.warnings[0] and "'price' was cut into bands" in data.warnings[1]

    data = Dataset.from_tables(LIKES, **tables, numbers="shelf")
    assert [len(distinct(data, name)) for name in ("price", "shelf", "age")] == [119, BANDS, 60]
    with pytest.raises(DglkgError, match="numbers names 'cost'"):
        Dataset.from_tables(LIKES, **tables, numbers="cost")
