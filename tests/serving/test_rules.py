"""Rules and unknown ids, for every model, against filtering a whole ranking by hand."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg.registry import model_names
from tests.support import small, tables

WHO = [{"users": "u3"}, {"liked": ["i1", "i5"]}, {"users": "u3", "liked": ["i22"]}, {"liked": []}]


def values_of(relation):
    found = {f"i{item}": set() for item in range(24)}
    for head, name, tail in tables()["triples"].itertuples(index=False):
        if name == relation and head in found:
            found[head].add(tail)
    return found


def capped(ranking, values, most):
    counts, kept = Counter(), []
    for item in ranking:
        if all(counts[value] < most for value in values[item]):
            counts.update(values[item])
            kept.append(item)
    return kept


@pytest.fixture(scope="module", params=model_names())
def loaded(request, runs):
    return dglkg.load(runs[request.param], threads=1)


@pytest.fixture(scope="module")
def kgat(runs):
    return dglkg.load(runs["kgat"], threads=1)


@pytest.mark.parametrize("who", WHO, ids=str)
def test_rules_apply_before_the_cut(loaded, who):
    whole = loaded.recommend(**who, k=100)
    ranking, scores = list(whole["item"]), whole.set_index("item")["score"]
    r0, r1 = values_of("r0"), values_of("r1")

    def check(wanted, **rules):
        assert len(wanted) >= 1
        assert set(loaded.recommend(**who, k=100, **rules)["item"]) == set(wanted)
        short = loaded.recommend(**who, k=3, **rules)
        assert set(short["item"]) <= set(wanted) and list(short["rank"]) == [1, 2, 3][: len(wanted)]
        assert list(short["score"]) == pytest.approx(list(scores[wanted[:3]]), abs=1e-4)

    check(ranking[2:], exclude=ranking[:2])
    some = {"e0", "e1", "e2", "e3", "e5"} & set().union(*r0.values())
    check([item for item in ranking if r0[item] & some], where={"r0": sorted(some)})
    check(capped(ranking, r1, 1), max_per={"r1": 1})
    check(capped(ranking[1:9], r0, 1), candidates=ranking[:9], exclude=ranking[0], max_per={"r0": 1})


def test_similar_takes_the_rules(loaded):
    asked, r0, r1 = ["i1", "i7"], values_of("r0"), values_of("r1")
    found = loaded.similar(asked, 100, exclude="i2", where="r0!=e1")
    short = loaded.similar(asked, 3, max_per={"r1": 1})
    for item in asked:
        whole = loaded.similar(item, 100).set_index("item")["score"]
        wanted = {each for each in whole.index if each != "i2" and "e1" not in r0[each]}
        assert set(found["item"][found["query"] == item]) == wanted
        scores = list(whole[capped(whole.index, r1, 1)[:3]])
        assert list(short["score"][short["query"] == item]) == pytest.approx(scores, abs=1e-4)


def test_a_shortlist_is_filled_from_the_items_that_qualify(runs):
    short = dglkg.load(runs["kprn"], rerank_depth=2, threads=1)
    ranking = list(short.recommend("u3", 100)["item"])
    assert set(short.recommend("u3", 2, exclude=ranking[:-2])["item"]) == set(ranking[-2:])


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Item n is less popular than item n - 1. One author wrote the first 150, and ten wrote the rest."""
    sales = [(f"u{user}", f"b{item}") for item in range(200) for user in range(200 - item)]
    facts = [(f"a{max(0, (item - 145) // 5)}", "wrote", f"b{item}") for item in range(200)]
    facts += [(f"b{item}", "year", str(2000 + item % 2)) for item in range(200)]
    data = dglkg.Dataset.from_tables(
        pd.DataFrame(sales, columns=["user", "item"]),
        triples=pd.DataFrame(facts, columns=["head", "relation", "tail"]),
        entities=pd.DataFrame({"entity": ["a1"], "name": ["Mary Shelley"]}),
        split="100/0/0",
    )
    run = tmp_path_factory.mktemp("shop") / "run"
    dglkg.train(small("popularity"), data, run)
    return dglkg.load(run, threads=1)


def test_a_cap_looks_as_deep_as_it_must(shop):
    found = shop.recommend(["u199", "u198"], 5, max_per={"wrote": 2}).groupby("user")["item"].agg(list)
    assert found["u199"] == ["b1", "b2", "b150", "b151", "b155"]
    assert found["u198"] == ["b2", "b3", "b150", "b151", "b155"]
    assert len(shop.recommend(liked=[], k=50, max_per={"wrote": 1})) == 11
    assert list(shop.recommend(liked=[], max_per={"wrote": 1, "year": 1})["item"]) == ["b0", "b151"]


def test_where_needs_one_value_of_each_relation_by_id_or_name(shop):
    found = shop.recommend(liked=[], where={"wrote": ["Mary Shelley", "a2"], "year": 2001})
    assert list(found["item"]) == ["b151", "b153", "b155", "b157", "b159"]


def test_an_empty_history_gets_popular_items(loaded, data):
    frame = loaded.recommend(liked=[], k=3)
    assert frame["fallback"].all()
    assert list(frame["score"]) == sorted(np.bincount(data.train[:, 1]), reverse=True)[:3]


def test_unknown_ids_are_skipped_and_listed_on_request(kgat):
    asked = {"liked": ["i1", "x"], "exclude": ["y", "x", "i2"], "candidates": ["i2", "i3", "i4", "z"]}
    frame = kgat.recommend("nobody", **asked, skip_unknown=True)
    assert sorted(frame.attrs["unknown"]) == ["nobody", "x", "y", "z"]
    assert frame.equals(kgat.recommend(liked="i1", candidates=["i3", "i4"]))
    assert kgat.recommend("nobody", skip_unknown=True).equals(kgat.recommend(liked=[]))
    assert kgat.recommend(["u1", "nobody", "u2"], skip_unknown=True).equals(kgat.recommend(["u1", "u2"]))
    nothing = kgat.recommend("u1", where={"r0": "horror"}, skip_unknown=True)
    assert nothing.empty and nothing.attrs["unknown"] == ["horror"]

    scores = kgat.score([("x", "i1"), ("u1", "i2"), ("u2", "y"), ("u3", "i4")], skip_unknown=True)
    assert scores.equals(kgat.score([("u1", "i2"), ("u3", "i4")])) and scores.attrs["unknown"] == ["x", "y"]
    assert kgat.similar(["x", "i1"], skip_unknown=True).equals(kgat.similar("i1"))
    assert kgat.similar("x", skip_unknown=True).empty and kgat.score([("x", "y")], skip_unknown=True).empty


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"exclude": ["x"]}, "item 'x' is not in the data.*skip_unknown=True"),
        ({"where": {"r0": "horror"}}, "no item has 'horror' as its r0"),
        ({"where": {"sequal": "i2"}}, "no relation 'sequal'; they have sequel"),
        ({"where": {"interact": "u1"}}, "no relation 'interact'"),
        ({"where": "r0"}, "give RELATION=VALUE"),
        ({"where": "r0!=horror"}, "no item has 'horror' as its r0"),
        ({"where": {"sequal<=": 3}}, "no relation 'sequal'"),
        ({"where": "r0<cheap"}, "r0< needs a number"),
        ({"where": "r0<3"}, "no item has a number as its r0"),
        ({"max_per": {"r0": 0}}, "max_per must be at least 1"),
        ({"max_per": {"r0": 1.5}}, "whole number"),
    ],
)
def test_a_mistaken_rule_is_refused(kgat, rules, message):
    with pytest.raises(dglkg.DglkgError, match=message):
        kgat.recommend("u1", **rules)


def test_the_command_line_asks_the_same(cli, runs, kgat):
    def rows(*flags):
        return cli("recommend", runs["kgat"], *flags, "--json")

    flags = "--user u3 --liked i1 --liked i2,x --exclude i3,i4 --where r0=e1 --where r0=e3 --max-per r1=1"
    wanted = kgat.recommend(
        "u3", liked=["i1", "i2"], exclude=["i3", "i4"], where={"r0": ["e1", "e3"]}, max_per={"r1": 1}
    )
    assert len(wanted)
    assert rows(*flags.split(), "--skip-unknown") == {
        "recommendations": wanted.to_dict("records"),
        "unknown": ["x"],
    }
    both = rows("--user", "u1", "--user", "u2", "--k", 1)["recommendations"]
    assert [row["user"] for row in both] == ["u1", "u2"]
    assert all(row["fallback"] for row in rows("--liked", "")["recommendations"])

    Path("users.txt").write_text("u1\nu2\n99\nu3\n")
    assert "--skip-unknown" in cli("recommend", runs["kgat"], "--users", "users.txt", code=2)
    written = rows("--users", "users.txt", "--k", 1, "--skip-unknown", "--out", "top.csv")
    assert written["unknown"] == ["99"] and list(pd.read_csv("top.csv")["user"]) == ["u1", "u2", "u3"]
    for flag, value in (("--where", "r0"), ("--max-per", "r0=two")):
        assert "give RELATION=" in cli("recommend", runs["kgat"], "--user", "u1", flag, value, code=2)
