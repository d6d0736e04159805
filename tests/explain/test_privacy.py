"""No list, reason or page gives away another person."""

import json
import re

import pandas as pd
import pytest

import dglkg
from dglkg.registry import model_names
from tests.explain.test_reasons import AllPaths, reasons_for, social
from tests.support import small


def users_in(value):
    return set(re.findall(r"\bu\d+\b", str(value)))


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


def test_an_analysts_explanation_can_be_made_anonymous(runs):
    named = dglkg.load(runs["kgat"]).explain("u3", "i1", 30, show_users=True)
    passed_on = named.anonymous()
    assert len(users_in(named.to_dict())) > 1
    assert passed_on.paths and users_in(json.dumps(passed_on.to_dict())) == {"u3"}


@pytest.mark.parametrize("model", ["kgat", "kprn", "walk", "hybrid", "ease"])
@pytest.mark.parametrize("buyers", [1, 2, 3])
def test_a_reason_through_other_people_needs_three_of_them(model, buyers, tmp_path):
    rows = [(f"u{user}", item) for user in range(buyers) for item in ("rare", "secret")]
    frame = pd.DataFrame([*rows, ("me", "rare"), ("other", "third")], columns=["user", "item"])
    dglkg.train(small(model), dglkg.Dataset.from_tables(frame, split="100/0/0"), tmp_path / "run")
    loaded = dglkg.load(tmp_path / "run")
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
        shown = {reason.sentence for reason in reasons_for(explainer, user, 2, min_people=least).reasons}
        assert len(safe) < len(every) and shown <= safe and len(shown) == min(3, len(safe))
