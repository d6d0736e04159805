"""No list, reason or page gives away another person."""

import json
import re
from dataclasses import replace

import pandas as pd
import pytest

import dglkg
from dglkg.registry import model_names
from tests.explain.test_reasons import AllPaths, reasons_for, social
from tests.support import small


def users_in(value):
    return set(re.findall(r"\bu\d+\b", str(value)))


def trained(model, folder, rows, **tables):
    frame = pd.DataFrame(rows, columns=["user", "item", "event"][: len(rows[0])])
    dglkg.train(small(model), dglkg.Dataset.from_tables(frame, split="100/0/0", **tables), folder / "run")
    return dglkg.load(folder / "run")


@pytest.mark.parametrize("model", model_names())
def test_no_output_names_another_user_unless_asked(model, runs, cli, tmp_path):
    run, ask = runs[model], ["--user", "u3", "--paths", 10, "--min-people", 1]
    outputs = [
        cli("recommend", run, *ask, "--explain", "--json"),
        cli("explain", run, *ask, "--item", "i1", "--html", "why.html", "--json"),
        (tmp_path / "why.html").read_text(),
        dglkg.load(run).recommend("u3", explain=True, paths=10, min_people=1).to_json(),
    ]
    for name in ("top.csv", "top.jsonl", "top.parquet"):
        cli("recommend", run, *ask, "--explain", "--out", name)
    outputs += [(tmp_path / name).read_text() for name in ("top.csv", "top.jsonl")]
    outputs.append(pd.read_parquet("top.parquet").to_json())
    assert [users_in(output) for output in outputs] == [{"u3"}] * len(outputs)
    assert not users_in(cli("recommend", run, "--liked", "i1,i5", "--explain", "--json"))
    if model != "popularity":
        assert len(users_in(cli("recommend", run, *ask, "--explain", "--show-users", "--json"))) > 1


def test_a_report_names_its_sample_users_only_when_asked(runs, cli, tmp_path):
    cli("report", runs["walk"], "--out", "plain.html")
    cli("report", runs["walk"], "--out", "named.html", "--show-users")
    assert not users_in((tmp_path / "plain.html").read_text())
    assert len(users_in((tmp_path / "named.html").read_text())) == 3


def test_a_report_leaves_out_warnings_that_may_quote_users(data, tmp_path):
    dglkg.train(dglkg.PopularityConfig(), replace(data, warnings=["odd rows, as of u7"]), tmp_path / "run")
    for show_users in (False, True):
        dglkg.load(tmp_path / "run").report(tmp_path / "page.html", show_users=show_users, overwrite=True)
        assert ("as of u7" in (tmp_path / "page.html").read_text()) == show_users


def test_an_analysts_explanation_can_be_made_anonymous(runs):
    named = dglkg.load(runs["kgat"]).explain("u3", "i1", 30, show_users=True)
    passed_on = named.anonymous()
    assert len(users_in(named.to_dict())) > 1
    assert passed_on.paths and users_in(json.dumps(passed_on.to_dict())) == {"u3"}


@pytest.mark.parametrize("model", ["kgat", "kprn", "walk", "hybrid", "ease"])
@pytest.mark.parametrize("buyers", [1, 2, 3])
def test_a_reason_through_other_people_needs_three_of_them(model, buyers, tmp_path):
    rows = [(f"u{user}", item) for user in range(buyers) for item in ("rare", "secret")]
    loaded = trained(model, tmp_path, [*rows, ("me", "rare"), ("other", "third")])
    wanted = {3: "3 people who liked rare also liked secret"}.get(
        buyers, "there is no reason to show for this item"
    )
    assert loaded.explain("me", "secret").text == wanted
    assert loaded.recommend(liked="rare", candidates=["secret"], explain=True)["reason"].tolist() == [wanted]
    assert "also liked secret" in loaded.explain("me", "secret", min_people=buyers).text
    assert not loaded.explain("me", "secret", min_people=buyers + 1).paths


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("least", [2, 3])
def test_every_group_on_a_path_is_large_enough_and_other_reasons_fill_in(seed, least):
    """The paths go through friends, friends of friends, shared facts and other people's events."""
    data = social(seed)
    explainer = AllPaths(data, most_hops=4)

    def smallest_group(reason):
        groups = [text for text, kind in zip(reason.captions, reason.types, strict=True) if kind == "user"]
        return min((1 if text == "someone" else int(text.split()[0]) for text in groups[1:]), default=least)

    for user in range(3):
        every = reasons_for(explainer, user, 2, paths=10_000, min_people=1).reasons
        safe = {reason.sentence for reason in every if smallest_group(reason) >= least}
        allowed = reasons_for(explainer, user, 2, paths=10_000, min_people=least).reasons
        assert len(safe) < len(every) and all(smallest_group(reason) >= least for reason in allowed)
        assert safe <= {reason.sentence for reason in allowed}
        assert len(reasons_for(explainer, user, 2, min_people=least).reasons) == min(3, len(allowed))


@pytest.mark.parametrize("friends", [1, 2, 3])
def test_a_reason_through_friends_needs_three_of_them(friends, tmp_path):
    rows = [("me", "mine"), *((f"u{n}", "secret" if n < friends else "other") for n in range(5))]
    ties = pd.DataFrame({"user": "me", "friend": [f"u{n}" for n in range(4)]})
    # A friendship that is stored both ways is still one friend.
    ties = pd.concat([ties, ties.rename(columns={"user": "friend", "friend": "user"})])
    reasons = trained("kgat", tmp_path, rows, friends=ties).explain("me", "secret").paths
    assert [each.sentence for each in reasons] == (["3 of your friends liked secret"] if friends == 3 else [])


@pytest.mark.parametrize("source", ["users", "items", "triples"])
def test_a_value_that_is_a_users_id_is_not_named(source, tmp_path):
    rows = [("me", "mine"), ("u9", "other"), *((f"u{n}", "secret") for n in range(3))]
    tables = {
        "users": {
            "users": pd.DataFrame({"user": ["me", "u0", "u1", "u2"], "referrer": "u9"}),
            "user_attributes": "referrer",
        },
        "items": {
            "items": pd.DataFrame({"item": ["mine", "secret"], "seller": "u9"}),
            "attributes": "seller",
        },
        "triples": {"triples": pd.DataFrame({"head": "u9", "relation": "wants", "tail": ["mine", "secret"]})},
    }
    loaded = trained("kgat", tmp_path, rows, **tables[source])
    assert not users_in(loaded.explain("me", "secret", min_people=1).to_dict())
    named = loaded.explain("me", "secret", show_users=True)
    assert "user u9" in named.text and not users_in(named.anonymous().to_dict())
    assert named.anonymous().text == "there is no reason to show for this item"


def test_a_number_is_not_taken_for_the_user_with_that_id(tmp_path):
    items = pd.DataFrame({"item": ["a", "b"], "year": "1979"})
    loaded = trained("ease", tmp_path, [("1", "a"), ("1979", "b")], items=items, attributes="year")
    assert loaded.explain("1", "b").text == "you liked a, whose year is 1979, also the year of b"


@pytest.mark.parametrize("model", ["kgat", "walk", "ease"])
def test_a_light_path_through_enough_people_is_found_behind_many_private_ones(model, tmp_path):
    private = [(user, f"rare {n}") for n in range(40) for user in ("me", f"u{n}")]
    private += [(f"u{n}", "wanted") for n in (*range(40), 100, 101, 102)]
    popular = [("me", "hit"), *((f"u{n}", "hit") for n in range(100, 400))]
    explanation = trained(model, tmp_path, private + popular).explain("me", "wanted")
    assert explanation.text == "3 people who liked hit also liked wanted"


@pytest.mark.parametrize("model", ["kgat", "walk"])
def test_a_longer_path_is_found_when_the_short_ones_are_private(model, tmp_path):
    rows = [(user, item) for user in ("me", "u0", "u1", "u2") for item in ("a", "b", "c")]
    rows += [("u0", "wanted"), *((f"u{n}", "sibling") for n in range(3))]
    items = pd.DataFrame({"item": ["sibling", "wanted"], "brand": "Acme"})
    loaded = trained(model, tmp_path, rows, items=items, attributes="brand")
    assert loaded.explain("me", "wanted").text.endswith(
        "3 people who liked it also liked sibling, whose brand is Acme, also the brand of wanted"
    )
    assert not loaded.explain("me", "wanted", max_hops=4).paths


def test_one_persons_event_gives_way_to_that_of_many(tmp_path):
    rows = [("me", "a", "view"), ("u0", "a", "buy"), ("u0", "b", "buy")]
    rows += [(f"u{n}", item, "view") for n in (1, 2, 3) for item in "abc"]
    loaded = trained("walk", tmp_path, rows)
    assert loaded.explain("me", "b", min_people=1).text == "someone who bought a also bought b"
    assert loaded.explain("me", "b").text == "3 people who viewed a also viewed b"
