"""What /items and /relations offer."""

import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg.serving.http import search as searching
from dglkg.serving.http.search import Search
from dglkg.serving.rules import ItemValues

# The most popular come first.
TITLES = [
    "Grand Hotel", "Rancho Deluxe", "The Boy Who Ran Away", "Ran (1985)", "Ran", "Mad Max", "M",
    "Les Misérables", "Schindler’s List", "Ocean's  Eleven", "Straße nach Łódź", "ΟΔΥΣΣΕΑΣ", "七人の侍",
    "Hamlet", "Hamlet", "Hamlet", "Spider–Man", None, *(f"Film {number}" for number in range(12)),
]  # fmt: skip
IDS = [f"i{number}" for number in range(len(TITLES))]


@pytest.fixture(scope="module")
def search():
    liked = [(f"ann{user}@example.com", item) for user in range(len(IDS)) for item in IDS[: user + 1]]
    items = pd.DataFrame({"item": IDS, "title": TITLES, "price": np.arange(len(IDS)) * 1.5 + 1})
    triples = [(item, "genre", "Comedy" if item < "i13" else "Drama") for item in IDS]
    triples += [("i13", "cast", "Winslet"), ("i13", "cast", "Jacobi"), ("i13", "director", "Branagh")]
    triples += [("Olivier", "director", "i14"), ("i0", "discs", "2"), ("i1", "discs", "1")]
    data = dglkg.Dataset.from_tables(
        pd.DataFrame(liked, columns=["user", "item"]),
        items=items,
        users=pd.DataFrame({"user": [user for user, _ in liked[:2]], "town": "Leeds"}),
        triples=pd.DataFrame(triples, columns=["head", "relation", "tail"]),
        item_name="title",
        attributes=["price"],
        user_attributes=["town"],
        split="100/0/0",
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(searching, "NAMES_AT_ONCE", 7)
        return Search(ItemValues(data))


def found(search, text, k=50, hidden=()):
    return search.items(text, k, np.zeros(len(IDS), bool), hidden).items


def test_the_closest_matches_come_first_and_then_the_most_popular(search):
    closest = ["Ran", "Ran (1985)", "The Boy Who Ran Away", "Rancho Deluxe", "Grand Hotel"]
    assert [each.name for each in found(search, " RAN ")] == closest
    assert [each.name for each in found(search, "m", k=2)] == ["M", "Mad Max"]
    assert [each.item for each in found(search, "i2", k=2)] == ["i2", "i20"]
    assert [each.item for each in found(search, "")] == IDS


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("miserables", "Les Misérables"),
        ("MISE\u0301RABLES les", "Les Misérables"),
        ("schindler's", "Schindler’s List"),
        ("schindlers", "Schindler’s List"),
        ("“ocean’s eleven”", "Ocean's  Eleven"),
        ("ocean´s", "Ocean's  Eleven"),
        ("strasse lodz", "Straße nach Łódź"),
        ("Οδυσσέας", "ΟΔΥΣΣΕΑΣ"),
        ("の侍", "七人の侍"),
        ("spider-man", "Spider–Man"),
        ("I17", "i17"),
    ],
)
def test_case_accents_and_quotes_do_not_matter(search, text, name):
    assert [" ".join(each.name.split()) for each in found(search, text)] == [" ".join(name.split())]


@pytest.mark.parametrize("text", [".*", "\\", "\0", "no such film", "example.com", "Drama"])
def test_nothing_but_items_is_found(search, text):
    assert found(search, text) == []


def test_unlisted_items_make_room_for_others(search):
    is_unlisted = np.isin(np.arange(len(IDS)), search.data.catalogue.columns(search.nodes[4:5]))
    assert [each.name for each in search.items("ran", 1, is_unlisted, []).items] == ["Ran (1985)"]


def test_namesakes_are_told_apart_by_facts_that_are_not_hidden(search):
    def facts(text, hidden):
        return [each.fact for each in found(search, text, hidden=hidden)]

    assert facts("hamlet", ["price"]) == ["director: Branagh", "director: Olivier", None]
    assert facts("hamlet", ["price", "director"])[0] in ("cast: Winslet", "cast: Jacobi")
    assert facts("ran", []) == [None] * 5


def test_relations_have_their_commonest_values_and_nothing_about_users(search):
    relations = {each.name: each for each in search.relations(["cast"]).relations}
    numeric = {name: each.numeric for name, each in relations.items()}
    assert numeric == {"price": True, "discs": True, "genre": False, "director": False}
    assert relations["genre"].values == ["Drama", "Comedy"]
    assert sorted(relations["director"].values) == ["Branagh", "Olivier"]
