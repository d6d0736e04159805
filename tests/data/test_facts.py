import numpy as np
import pytest

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from tests.data.views import facts, frame, names, nodes

LIKES = frame("user item", ["ua", "ub"])


def prepare(triples, **more):
    return Dataset.from_tables(LIKES, triples=frame("head relation tail", triples), **more)


def test_users_items_and_attribute_values_are_separate():
    data = Dataset.from_tables(frame("user item", ["77"]), items=frame("id size", ["77"]), attributes="size")
    assert nodes(data) == [("user", "7"), ("item", "7"), ("size", "7")]
    assert data.triples.tolist() == [[1, 1, 2]]


def test_columns_of_one_type_share_their_values():
    items = frame(
        "id Title Director Cast Tag", [("a", "A", "Kim", "Kim| Lee|", "Kim"), ("c", "C", "", None, "")]
    )
    data = Dataset.from_tables(
        LIKES, items=items, item_name="title", attributes="Director:person, Cast:person,Tag"
    )
    assert facts(data) == {
        ("item:a", "Director", "person:Kim"),
        ("item:a", "Cast", "person:Kim"),
        ("item:a", "Cast", "person:Lee"),
        ("item:a", "Tag", "Tag:Kim"),
    }
    assert (data.n_items, data.n_nodes, names(data)["c"]) == (3, 7, "C")
    assert "cover 1 of 3 items (33%)" in data.warnings[-1]


def test_a_missing_attribute_column_is_named():
    with pytest.raises(DglkgError, match="no 'Genre' column.*'Genres'"):
        Dataset.from_tables(LIKES, items=frame("id Genres", ["ax"]), attributes="Genre")


def test_an_entity_takes_its_type_from_the_commonest_relation_or_its_table():
    url = "http://example.org/terms#maker"
    triples = [("a", "likes", "k"), ("a", url, "k"), ("b", url, "k"), ("u", "owns", "a"), ("k", "in", "p")]
    data = prepare(triples, entities=frame("id type name", [("p", "place", "Paris"), ("b", "", "Bee")]))
    assert nodes(data)[3:] == [("maker", "k"), ("place", "p"), ("entity", "u")]
    assert names(data) == {"p": "Paris", "b": "Bee"}


def test_odd_triples_are_kept_once_and_reserved_names_stay_reserved(tmp_path):
    triples = [("a", "interact", "a"), ("b", "user", "x"), ("b", "user", "x"), ("x", "interact (fact)", "y")]
    prepare(triples, entities=frame("id type", [("y", "item")])).save(tmp_path / "data")
    data = Dataset.load(tmp_path / "data")
    assert facts(data) == {
        ("item:a", "interact (fact) (fact)", "item:a"),
        ("item:b", "user", "user (entity):x"),
        ("user (entity):x", "interact (fact)", "item (entity):y"),
    }
    assert (data.n_users, data.n_items, data.relations[0]) == (1, 2, "interact")
    assert data.dropped == {"repeated_triples": 1}
    assert data.triples.dtype == np.int32 and data.triples.tolist() == sorted(data.triples.tolist())


def test_with_links_only_linked_entities_are_items():
    data = prepare(
        [("m1", "r", "b"), ("m2", "r", "b")], links=frame("item entity", [("a", "m1"), ("z", "m2")])
    )
    assert facts(data) == {("item:a", "r", "r:b"), ("entity:m2", "r", "r:b")}
    assert data.dropped == {"links_to_unknown_items": 1}


def test_items_that_share_an_entity_stay_distinct():
    data = prepare(["mrx"], links=frame("item entity", ["am", "bm", "bm"]))
    assert facts(data) == {
        ("item:a", "same_as", "entity:m"),
        ("item:b", "same_as", "entity:m"),
        ("entity:m", "r", "r:x"),
    }
    assert "share an entity" in data.warnings[0] and data.warnings[0].endswith(": 2")


def test_tables_that_match_no_item_say_how_to_mend_that():
    assert "--links" in prepare(["mrx"]).warnings[0]
    assert "first column" in Dataset.from_tables(LIKES, items=frame("id", "z")).warnings[0]
    assert "no triples" in prepare([]).warnings[0]


def test_triples_alone_make_a_graph(tmp_path):
    Dataset.from_tables(triples=frame("head relation tail", ["xry"])).save(tmp_path / "data")
    data = Dataset.load(tmp_path / "data")
    assert (facts(data), data.train.shape, data.warnings) == ({("entity:x", "r", "r:y")}, (0, 2), [])
