import pytest
from hypothesis import given
from hypothesis import strategies as st

from dglkg.explain.sentences import relation_label, sentence

FREEBASE = "http://rdf.freebase.com/ns/"


def through(relation: str, inverse: tuple[bool, bool]) -> str:
    types = ["user", "item", "entity", "item"]
    return sentence(["u1", "A", "X", "B"], types, ["interact", relation, relation], [False, *inverse])


@pytest.mark.parametrize(
    ("relation", "expected"),
    [
        ("Director", "whose director is X, also the director of B"),
        ("Cast", "whose cast includes X, also in the cast of B"),
        ("has_genre", "whose genre is X, also the genre of B"),
        (
            "productionCompanies",
            "whose production companies include X, also among the production companies of B",
        ),
        ("country_of_origin", "whose country of origin is X, also the country of origin of B"),
        ("made_by", "made by X, who also made B"),
        ("WAS_DIRECTED_BY", "directed by X, who also directed B"),
        ("film.film.written_by", "written by X, who also wrote B"),
        ("music_by", "which has music by X, as does B"),
        ("belongs_to", "which belongs to X, as does B"),
        ("belongsToCategory", "which belongs to X, as does B"),
        ("is_part_of", "which is part of X, as is B"),
        ("based on", "which is based on X, as is B"),
        ("contains", "which contains X, as does B"),
        ("dbo:starring", "which stars X, as does B"),
        (FREEBASE + "book.written_work.part_of_series", "which is part of X, as is B"),
        (FREEBASE + "book.written_work.author", "whose author is X, also the author of B"),
        ("http://www.w3.org/1999/02/22-rdf-syntax-ns#type", "whose type is X, also the type of B"),
        ("P31", "which is linked by “P31” to X, as is B"),
    ],
)
def test_items_that_point_at_one_entity(relation: str, expected: str) -> None:
    assert through(relation, (False, True)) == f"you liked A, {expected}"


@pytest.mark.parametrize(
    ("relation", "expected"),
    [
        ("sequel", "the sequel of X, whose sequel is also B"),
        ("inspired_by", "which inspired X, also inspired by B"),
        ("acted_in", "which X acted in, which also acted in B"),
        ("is_part_of", "which X is part of, which is also part of B"),
        ("film.director.film", "whose director is X, also the director of B"),
        ("film.film_genre.films_in_this_genre", "whose genre is X, also the genre of B"),
    ],
)
def test_an_entity_that_points_at_both_items(relation: str, expected: str) -> None:
    assert through(relation, (True, False)) == f"you liked A, {expected}"


def test_other_users_are_named_only_on_request() -> None:
    path = (
        ["u1", "A", "u2", "B", "u3", "C"],
        ["user", "item"] * 3,
        ["interact"] * 5,
        [False, True] * 2 + [False],
    )
    assert (
        sentence(*path)
        == "you liked A, as did someone who also liked B, as did someone else who also liked C"
    )
    assert sentence(*path, show_users=True) == (
        "you liked A, as did user u2, who also liked B, as did user u3, who also liked C"
    )


def test_six_hops_of_mixed_relations() -> None:
    names = ["u1", "Alien", "Aliens", "James Cameron", "Titanic", "u2", "Avatar"]
    types = ["user", "item", "item", "person", "item", "user", "item"]
    relations = ["interact", "sequel", "Director", "written_by", "interact", "interact"]
    assert sentence(names, types, relations, [False, False, False, True, True, False]) == (
        "you liked Alien, whose sequel is Aliens, whose director is James Cameron, who wrote Titanic, "
        "liked by someone who also liked Avatar"
    )


def test_labels_read_from_head_to_tail() -> None:
    relations = ["interact", "hasGenre", FREEBASE + "film.film.directed_by", "film.director.film"]
    assert [relation_label(name) for name in relations] == [
        "liked",
        "has genre",
        "directed by",
        "director of",
    ]


GRAMMAR = st.lists(st.sampled_from(["has", "is", "by", "of", "a", "made", "film", "this", ".", "/"])).map(
    "_".join
)


@given(st.text() | GRAMMAR, st.tuples(st.booleans(), st.booleans()))
def test_any_relation_name_gives_a_sentence(relation: str, inverse: tuple[bool, bool]) -> None:
    text = through(relation, inverse)
    assert text.startswith("you liked A, ")
    assert " X" in text
    assert " B" in text
