import pytest
from hypothesis import given
from hypothesis import strategies as st

from dglkg import DglkgError
from dglkg.explain.wording.grammar import event_phrase, relation_label
from dglkg.explain.wording.phrases import Phrases
from dglkg.explain.wording.sentences import Node, Step, sentence

FREEBASE = "http://rdf.freebase.com/ns/"


YOU, A, B, X = Node("you", "user"), Node("A", "item"), Node("B", "item"), Node("X", "entity")
ONE, MANY, NAMED = Node("someone", "user", 1), Node("42 people", "user", 42), Node("user u2", "user")


def say(*path, phrases=None):
    """The sentence for alternating nodes and hops. "<" marks an inverse hop, and "!" an event."""
    steps = []
    for source, hop, target in zip(path[::2], path[1::2], path[2::2], strict=False):
        name = hop.lstrip("<!")
        relation, event = ("interact", name) if "!" in hop[:2] else (name, None)
        steps.append(Step(source, relation, hop.startswith("<"), target, event))
    return sentence(steps, Phrases.of(phrases))


def test_words_and_bands_read_naturally():
    word, price, age = Node("wool", "word"), Node("5 to 10", "UnitPrice range"), Node("25 to 34", "age range")
    start = (YOU, "!interact", A, "title word", word)
    assert say(*start, "<title word", B) == "you liked A, which has “wool” in its title, as does B"
    assert say(*start, "<Long_Text word", B).endswith("in its title, which B has in its long text")
    own = {"sentences": {"separator": "; "}}
    assert say(*start, "<title word", B, phrases=own).endswith("; B has “wool” in its title")
    assert say(YOU, "!interact", A, "UnitPrice", price, "<UnitPrice", B) == (
        "you liked A, whose unit price range is 5 to 10, also the unit price range of B"
    )
    assert say(YOU, "age", age, "<age", MANY, "!interact", B) == (
        "42 people who share your age range (25 to 34) liked B"
    )


def test_a_word_in_both_names_grows_into_their_phrase():
    def ending(one, other, word):
        path = Node(one, "item"), "title word", Node(word, "word"), "<title word", Node(other, "item")
        return say(YOU, "!interact", *path).partition("which has ")[2].partition(", as")[0]

    assert (
        ending("RED HOT WATER BOTTLE", "Hot Water Bottle Cover", "water") == "“hot water bottle” in its name"
    )
    assert ending("Set of 6 Cups", "Set of 6 Plates", "set") == "“set” in its title"


@pytest.mark.parametrize(
    ("name", "caption"),
    [
        ("Matrix, The (1999)", "The Matrix (1999)"),
        ("RED  HARMONICA ", "RED HARMONICA"),
        ("Tea, Then Cake", "Tea, Then Cake"),
    ],
)
def test_an_items_name_is_made_readable(name, caption):
    assert Node.of(name, "item", 0, Phrases()).caption == caption


def through(relation, inverse):
    facts = [Step(A, relation, inverse[0], X), Step(X, relation, inverse[1], B)]
    return sentence([Step(YOU, "interact", False, A, "interact"), *facts], Phrases())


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


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ((A, "<!interact", MANY, "!interact", B), "42 people who liked A also liked B"),
        ((A, "<!view", ONE, "!cart", B), "someone who viewed A also added B to the cart"),
        ((A, "<!buy", NAMED, "!buy", B), "you viewed A, and user u2, who bought it, also bought B"),
        ((A, "sequel", B), "you viewed A, whose sequel is B"),
        (
            (A, "author", X, "<written_by", A, "<!buy", MANY, "!buy", B),
            "you viewed A, whose author is X, who wrote A, and 42 people who bought it also bought B",
        ),
        (
            (A, "<!view", MANY, "<friend", ONE, "!buy", B),
            "you viewed A, as did 42 people who are friends with someone who bought B",
        ),
    ],
)
def test_paths_that_begin_with_an_interaction(path, expected):
    assert say(YOU, "!view", *path) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (("friend", MANY), "42 of your friends bought B"),
        (("<friend", ONE), "one of your friends bought B"),
        (("friend", NAMED), "your friend user u2 bought B"),
        (("friend", ONE, "<friend", MANY), "42 friends of your friends bought B"),
        (("follows", MANY), "42 people linked to you by “follows” bought B"),
        (("Age", X, "<Age", MANY), "42 people who share your age (X) bought B"),
        (("hobbies", X, "<hobbies", ONE), "someone who shares one of your hobbies (X) bought B"),
        (("lives_in", X, "<lives_in", MANY), "42 people who, like you, live in X bought B"),
        (("born_in", X, "<born_in", ONE), "someone who, like you, was born in X bought B"),
        (("city", X, "<birthplace", MANY), "your city is X, the birthplace of 42 people who bought B"),
    ],
)
def test_paths_through_people_like_the_user(path, expected):
    assert say(YOU, *path, "!buy", B) == expected


def test_a_fact_that_the_user_shares_with_the_item():
    assert say(YOU, "city", X, "<city", B) == "your city is X, also the city of B"
    assert say(YOU, "lives_in", X, "<located_in", B) == "you live in X, which B is located in"


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ("PageView", "viewed {item}"),
        ("purchased", "bought {item}"),
        ("add_to_cart", "added {item} to the cart"),
        ("downloads", "downloaded {item}"),
        ("printed", "printed {item}"),
        ("remove_from_cart", "interacted with {item} (remove_from_cart)"),
        ("{item}3", "interacted with {item} ((item)3)"),
    ],
)
def test_an_event_gets_its_verb(event, expected):
    assert event_phrase(event) == expected


GERMAN = {
    "sentences": {
        "you_did": "Sie haben {did}",
        "many_also_did": "{count} Leute haben {did} und auch {also_did}",
        "other_did": "{who} hat {did}",
        "separator": ", und ",
    },
    "events": {"buy": "{item} gekauft", "view": "{item} angesehen"},
    "relations": {
        "Director": {"fact": "{head} ist von {tail}", "shared": "{value} drehte auch {second}"},
        "Cast": "zeigt",
        "friend": {"one": "Ein Freund hat {did}", "many": "{count} Freunde haben {did}"},
        "city": {"many": "{count} Leute aus {value} haben {did}"},
    },
}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (("!buy", A, "Director", X, "<Director", B), "Sie haben A gekauft, und X drehte auch B"),
        (("!buy", A, "Director", X, "<Cast", B), "Sie haben A gekauft, und A ist von X, und B zeigt X"),
        (("!buy", A, "<!view", MANY, "!buy", B), "42 Leute haben A angesehen und auch B gekauft"),
        (
            ("!buy", A, "<!buy", NAMED, "!buy", B),
            "Sie haben A gekauft, und user u2 hat A gekauft, und user u2 hat B gekauft",
        ),
        (("friend", ONE, "!buy", B), "Ein Freund hat B gekauft"),
        (("<friend", MANY, "!buy", B), "42 Freunde haben B gekauft"),
        (("city", X, "<city", MANY, "!view", B), "42 Leute aus X haben B angesehen"),
        (("!buy", A, "sequel", B), "Sie haben A gekauft, und the sequel of A is B"),
    ],
)
def test_phrases_in_another_language(path, expected):
    assert say(YOU, *path, phrases=GERMAN) == expected


def test_a_verb_of_ones_own_keeps_the_english_sentence():
    said = say(YOU, "!buy", A, "made_by", X, "<made_by", B, phrases={"events": {"buy": "ordered"}})
    assert said == "you ordered A, made by X, who also made B"


def test_names_and_phrases_are_never_interpreted():
    odd = Node(r"{tail} \1 {count} %s", "item")
    said = say(YOU, "!buy", odd, "r", B, phrases={"relations": {"r": "{head.__class__} {} {head} > {tail}"}})
    assert said == f"you bought {odd.caption}, and {{head.__class__}} {{}} {odd.caption} > B"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[relation]", "unknown entry 'relation'; the entries are sentences, events, relations"),
        ("[events]\nbuy = '{thing}'", "events.buy has the unknown placeholder {thing}; it may use {item}"),
        ("[events]\nbuy = 3", "events.buy must be text"),
        ("[relations]\nfilm.genre = 'x'", "relations.film has an unknown entry 'genre'.*in quotes"),
        ("events = 'x'", "events must be a table"),
        ("buy = ", "is not valid TOML"),
    ],
)
def test_a_mistake_in_a_phrases_file_is_named(text, message, tmp_path):
    (tmp_path / "f.toml").write_text(text)
    with pytest.raises(DglkgError, match=message):
        Phrases.of(tmp_path / "f.toml")


def test_labels_read_from_head_to_tail() -> None:
    relations = ["hasGenre", FREEBASE + "film.film.directed_by", "film.director.film"]
    assert [relation_label(name) for name in relations] == [
        "has genre",
        "directed by",
        "director of",
    ]


@pytest.mark.parametrize("name", ["Director <b>and</b> lighting", "Size/Fit", "Avg. rating", "Ratio 16:9"])
def test_a_name_that_is_no_address_is_kept_whole(name: str) -> None:
    assert relation_label(name) == name.lower()


GRAMMAR = st.lists(st.sampled_from(["has", "is", "by", "of", "a", "made", "film", "this", ".", "/"])).map(
    "_".join
)


@given(st.text() | GRAMMAR, st.tuples(st.booleans(), st.booleans()))
def test_any_relation_name_gives_a_sentence(relation: str, inverse: tuple[bool, bool]) -> None:
    text = through(relation, inverse)
    assert text.startswith("you liked A, ")
    assert " X" in text
    assert " B" in text
