"""Which reasons are shown, in what order, and with what counts."""

import json
import tomllib
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dglkg
from dglkg import DglkgError
from dglkg.data.timeline import SPLITS
from dglkg.explain.options import ReasonOptions
from dglkg.explain.reasons import Reasons
from dglkg.explain.select.values import COMMON, TELLING, UNPREDICTIVE, rate_values
from dglkg.explain.wording.phrases import NOTES, SENTENCES, Phrases
from dglkg.graph.paths import Paths
from dglkg.paths.count.routes import Routes
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Explainer
from dglkg.serving.explaining import Explaining
from tests.support import ROOT, assert_real_path, generated, hops, named_hops, small


class AllPaths(Explainer):
    """Every path of a few hops, found by a plain search. `weigh` gives a path's weight from its nodes."""

    name, weight_meaning = "all", ""

    def __init__(self, data, most_hops=3, weigh=lambda nodes: 1.0):
        self.data, self.most_hops, self.weigh, self.edges = data, most_hops, weigh, defaultdict(list)
        for head, relation, tail in hops(data):
            self.edges[head].append((relation, tail))

    def search(self, nodes, relations, item):
        if nodes[-1] == item:
            yield nodes, relations
        elif len(relations) < self.most_hops:
            for relation, tail in self.edges[nodes[-1]]:
                if tail not in nodes:
                    yield from self.search([*nodes, tail], [*relations, relation], item)

    def paths(self, query, columns, wanted):
        answers = []
        for item in self.data.catalogue.nodes(columns):
            found = list(self.search([int(query.users[0])], [], item))
            nodes, relations = np.full((len(found), 7), -1), np.full((len(found), 6), -1)
            for row, (path, steps) in enumerate(found):
                nodes[row, : len(path)], relations[row, : len(steps)] = path, steps
            log_weights = np.log([self.weigh(path) for path, _ in found])
            answers.append(Paths(np.zeros(len(found), int), nodes, relations, log_weights))
        return answers

    def score_drop(self, query, column, removed):
        raise NotImplementedError


def reasons_for(explainer, user, column, **options):
    data = explainer.data
    query = Queries.of_users(data, np.array([user]))
    return Reasons(data).for_items(explainer, query, np.array([column]), ReasonOptions(**options))[0]


def social(seed):
    """A small data set with events, a fact about users, and friendships stored one way or both."""
    data, random = generated(seed, users=9, items=7, each=4, entities=3), np.random.default_rng(seed)
    city, friend, entity = len(data.relations), len(data.relations) + 1, data.n_users + data.n_items
    facts = [(user, city, entity + random.integers(2)) for user in range(data.n_users)]
    facts += [(one, friend, other) for one, other in random.integers(data.n_users, size=(22, 2))]
    return replace(
        data,
        relations=[*data.relations, "city", "friend"],
        triples=np.unique(np.concatenate([data.triples, facts]), axis=0).astype(np.int32),
        extras={split: {"event": random.integers(2, size=len(getattr(data, split)))} for split in SPLITS},
        event_names=["view", "buy"],
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("min_people", [1, 2])
def test_counts_and_verbs_are_true_of_the_graph(seed, min_people):
    data = social(seed)
    explainer, friend = AllPaths(data, most_hops=5), data.relations.index("friend")
    event_of = dict(zip(map(tuple, data.train.tolist()), data.events().tolist(), strict=True))

    def reading(nodes, relations):
        steps = zip(nodes, relations, nodes[1:], strict=False)
        return tuple(
            (
                "friend" if relation // 2 == friend else relation,
                event_of[min(head, tail), max(head, tail)] if relation < 2 else None,
                tail if tail >= data.n_users else "someone",
            )
            for head, relation, tail in steps
        )

    alike = defaultdict(set)
    for nodes, relations in explainer.search([0], [], data.n_users + 2):
        alike[reading(nodes, relations)].add(tuple(nodes))
    shown, counts = reasons_for(explainer, 0, 2, paths=10_000, min_people=min_people), defaultdict(list)
    assert len({reason.sentence for reason in shown.reasons}) == len(shown.reasons)
    for reason, nodes, relations in zip(shown.reasons, shown.paths.nodes, shown.paths.relations, strict=True):
        read = reading(nodes[nodes >= 0].tolist(), relations[relations >= 0].tolist())
        # The events are those that the reason states, which need not be those of the model's own path.
        read = tuple(
            (relation, None if event is None else ["viewed", "bought"].index(label), tail)
            for (relation, event, tail), label in zip(read, reason.labels, strict=True)
        )
        assert alike[read]
        others = [place for place, kind in enumerate(reason.types) if place and kind == "user"]
        assert reason.count == (len(alike[read]) if len(others) <= 2 else 1)
        for place in others if others and others[-1] - others[0] <= 1 else ():
            people = len({path[place] for path in alike[read]})
            assert reason.captions[place] == ("someone" if people == 1 else f"{people} people")
        assert "liked" not in reason.sentence and not any(f"u{n}" in reason.sentence for n in range(9))
        counts[len(others)].append(reason.count)
    assert max(counts[1]) > 1 and max(counts[2]) > 1


@pytest.mark.parametrize("model", ["kgat", "kprn", "walk"])
def test_a_repeated_reason_is_given_once_with_its_count(model, tmp_path):
    rows = [(user, item) for user in "abc" for item in ("11", "12")] + [("d", "11"), ("e", "13")]
    data = dglkg.Dataset.from_tables(pd.DataFrame(rows, columns=["user", "item"]), split="100/0/0")
    dglkg.train(small(model), data, tmp_path / "run")
    loaded = dglkg.load(tmp_path / "run")
    explanation = loaded.explain("d", "12")
    assert explanation.text == "3 people who liked 11 also liked 12"
    assert [(path.count, path.percent) for path in explanation.paths] == [(3, "100%")]
    assert explanation.paths[0].nodes == ["d", "11", "3 people", "12"]
    assert loaded.recommend(liked=["11"], k=1, explain=True)["reason"][0] == explanation.text
    for path in loaded.explain("d", "12", show_users=True).paths:
        assert path.count == 1 and f"user {path.nodes[2]}," in path.sentence


@pytest.fixture(scope="module")
def books():
    """Readers keep to a few authors of one genre. Nearly every book is in English, and years are random."""
    random, numbers = np.random.default_rng(0), np.arange(240)
    items = pd.DataFrame(
        {
            "item": [f"b{n}" for n in numbers],
            "author": [f"author {n // 4}" for n in numbers],
            "genre": [f"genre {n // 40}" for n in numbers],
            "year": random.integers(2000, 2008, 240).astype(str),
            "language": np.where(numbers % 60, "eng", "fre"),
        }
    )
    rows = [
        (f"u{user}", f"b{user % 6 * 40 + author * 4 + book}")
        for user in range(600)
        for author in random.choice(10, 3, replace=False)
        for book in random.choice(4, 2, replace=False)
    ]
    items.loc[240] = ["only English", None, None, None, "eng"]
    items.loc[241] = ["only a year", None, None, "2003", None]
    liked = pd.DataFrame(rows, columns=["user", "item"])
    return dglkg.Dataset.from_tables(
        liked, items=items, attributes="author,genre,year,language", split="100/0/0"
    )


def column_of(data, item):
    return data.catalogue.columns(data.ids.to_pylist().index(item))


def test_values_are_judged_from_the_data(books):
    values, place = rate_values(Routes(books)), books.labels(np.arange(books.n_nodes)).index
    names = ["author 7", "genre 1", "2003", "eng"]
    assert [values.verdict[place(name)] for name in names] == [TELLING, TELLING, UNPREDICTIVE, COMMON]
    # Everyone keeps to one of six genres, so a genre's lift is 6, and its share is a sixth.
    assert values.strength[place("genre 1")] == pytest.approx(1.25 * np.log(6), abs=0.05)
    assert values.strength[place("author 7")] > values.strength[place("genre 1")]


def test_a_value_of_users_is_judged_whichever_way_its_facts_point():
    liked = pd.DataFrame({"user": np.arange(20).repeat(3), "item": np.arange(60) % 30})
    users = pd.DataFrame({"user": range(20), "country": ["Peru"] * 18 + ["Chile"] * 2})
    data = dglkg.Dataset.from_tables(liked, users=users, user_attributes="country", split="100/0/0")
    turned = replace(data, triples=np.unique(data.triples[:, ::-1], axis=0))
    forward, backward = (rate_values(Routes(each)) for each in (data, turned))
    assert backward.verdict[data.ids.to_pylist().index("Peru")] == COMMON
    assert np.array_equal(forward.strength, backward.strength) and forward.strength.any()


def test_the_most_telling_fact_leads_although_others_weigh_more(books):
    labels = books.labels(np.arange(books.n_nodes))
    explainer = AllPaths(books, weigh=lambda nodes: 0.1 if "author" in labels[nodes[2]] else 1.0)
    own = books.history[[0]].indices
    number = int(labels[books.catalogue.nodes(own[0])][1:]) // 4 * 4
    column = next(c for n in range(number, number + 4) if (c := column_of(books, f"b{n}")) not in own)

    def relations(**options):
        return [reason.relations[1] for reason in reasons_for(explainer, 0, column, **options).reasons]

    assert relations(paths=1) == ["author"]
    assert relations()[0] == "author" and len(set(relations())) == 3
    assert set(relations(paths=100)) == {"author", "genre", "interact"}
    assert set(relations(paths=100, hidden=(0, books.relations.index("author")))) == {"genre"}


def test_a_weak_value_is_a_last_resort_and_a_common_one_is_never_offered(books):
    explainer = AllPaths(books)
    dated = [reasons_for(explainer, user, column_of(books, "only a year")).reasons for user in range(5)]
    assert {reason.relations[1] for each in dated for reason in each} == {"year"}
    english = reasons_for(explainer, 0, column_of(books, "only English"))
    assert len(english.candidates.pairs) and not english.reasons


def test_shared_words_give_one_reason_which_does_not_lead():
    titles = ["hot water bottle", "hot water bottle cover", "hot tea cover", "dice", "egg", "fan", "gum"]
    items = pd.DataFrame({"item": list("abcdefg"), "title": titles})
    rows = [("me", item) for item in "acde"] + [(f"u{n}", item) for n in range(3) for item in "bde"]
    liked = pd.DataFrame(rows, columns=["user", "item"])
    data = dglkg.Dataset.from_tables(liked, items=items, text="title", split="100/0/0")
    reasons = reasons_for(AllPaths(data), data.numbers(0, ["me"])[0], column_of(data, "b")).reasons
    assert [reason.relations[1] for reason in reasons] == ["interact", "interact", "title word"]


def test_a_short_reason_leads_although_long_ones_weigh_more(data):
    explainer = AllPaths(data, most_hops=4, weigh=lambda nodes: 1e6 if len(nodes) > 4 else 1.0)
    lengths = [len(reason.relations) for reason in reasons_for(explainer, 0, 2).reasons]
    assert lengths[0] <= 3 < lengths[1]
    assert reasons_for(explainer, 0, 2, max_hops=3).paths.hops.max() == 3


def test_reasons_go_through_different_nodes(books):
    column = next(c for n in range(40) if (c := column_of(books, f"b{n}")) not in books.history[[0]].indices)
    reasons = reasons_for(AllPaths(books), 0, column).reasons
    assert len({reason.nodes[1] for reason in reasons}) == 3


def test_items_with_one_name_do_not_repeat_a_sentence(data):
    names = data.ids.to_pylist()
    names[data.catalogue.rows] = ["Hamlet"] * data.n_items
    same = replace(data, names=pa.array(names, data.ids.type))
    sentences = [reason.sentence for reason in reasons_for(AllPaths(same), 0, 2, paths=50).reasons]
    assert 1 < len(sentences) == len(set(sentences))


def test_a_model_without_paths_borrows_real_ones_and_says_so(data):
    class Constant(dglkg.Scorer):
        pass

    explaining, query = Explaining(Constant(None, data, {})), Queries.of_users(data, np.array([0]))
    found = explaining.explain("u0", query, np.arange(5), np.zeros(5), explaining.options(min_people=1))
    assert all(each.borrowed and each.model == "walk" and each.paths for each in found)
    assert "evidence from the graph" in found[0].weight_meaning
    for path in (path for each in found for path in each.to_dict()["paths"]):
        assert_real_path(path, named_hops(data))


def test_a_popularity_run_says_that_its_items_are_popular(runs):
    loaded = dglkg.load(runs["popularity"])
    frame = loaded.recommend("u0", 2, explain=True)
    assert frame["reason"].tolist() == ["popular with other people"] * 2 and not frame["fallback"].any()
    assert loaded.explain("u0", "i2", phrases={"sentences": {"popular": "人気"}}).text == "人気"


def test_the_command_line_takes_the_options(runs, cli, tmp_path):
    phrases = '[sentences]\nyou_did = "您{did}"\nseparator = "，"\n[events]\ninteract = "喜欢{item}"\n'
    phrases += "[relations]\n" + "".join(f'r{n} = "<b>{{head}}属于{{tail}}"\n' for n in range(3))
    (tmp_path / "zh.toml").write_text(phrases, encoding="utf-8-sig")
    options = ["--hide-relations", "interact, sequel", "--max-hops", 3, "--phrases", "zh.toml"]
    rows = cli("recommend", runs["kgat"], "--user", "u0", "--explain", *options, "--json")["recommendations"]
    paths = [path for row in rows for path in row["paths"]]
    assert paths and all(path["sentence"].startswith("您喜欢Film") for path in paths)
    assert {name for path in paths for name in path["relations"][1:]} <= {"r0", "r1", "r2"}

    item = next(row["item"] for row in rows if row["paths"])
    text = cli("explain", runs["kgat"], "--user", "u0", "--item", item, *options, "--html", "why.html")
    assert "%  您喜欢" in text and "&lt;b&gt;Film" in (tmp_path / "why.html").read_text(encoding="utf-8")
    cli("recommend", runs["kgat"], "--user", "u0", "--explain", *options, "--out", "top.jsonl")
    written = [json.loads(line) for line in (tmp_path / "top.jsonl").read_text(encoding="utf-8").splitlines()]
    assert [path["count"] for row in written for path in row["paths"]] == [path["count"] for path in paths]


def test_mistaken_options_are_named(runs, tmp_path):
    loaded = dglkg.load(runs["walk"])
    for options, message in [
        ({"hide_relations": "sequal"}, "hide_relations names the relation 'sequal'.*it has sequel"),
        ({"max_hops": 0}, "max_hops must be at least 1"),
        ({"phrases": {"events": {"buy": "x"}}}, "the event 'buy', which is not in the data"),
        ({"phrases": {"relations": {"R0": "x"}}}, "the relation 'R0'"),
        ({"phrases": tmp_path / "none.toml"}, "cannot read the phrases"),
    ]:
        with pytest.raises(DglkgError, match=message):
            loaded.explain("u0", "i1", **options)
    assert loaded.explain("u0", "i2", max_hops=1).text == "there is no reason to show for this item"


def test_the_manuals_phrases_give_the_sentence_that_it_quotes():
    page = (ROOT / "docs/explanations.md").read_text(encoding="utf-8")
    phrases = Phrases.of(tomllib.loads(page.split("```toml")[1].split("```")[0]))
    films = pd.DataFrame({"item": ["Alien", "Blade Runner"], "Director": "Director:Ridley Scott"})
    liked = pd.DataFrame({"user": ["ada"], "item": ["Alien"]})
    data = dglkg.Dataset.from_tables(liked, items=films, attributes="Director", split="100/0/0")
    (reason,) = reasons_for(AllPaths(data), 0, column_of(data, "Blade Runner"), phrases=phrases).reasons
    assert f'"{reason.sentence}"' in page and reason.labels == ["gesehen", "Regie", "Regie"]
    assert all(
        f"`{name}`" in page and f"`{default}`" in page
        for name, default in SENTENCES.items()
        if name not in NOTES
    )
