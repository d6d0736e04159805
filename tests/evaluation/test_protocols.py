"""Each protocol against a plain computation from the log's rows."""

from math import log2

import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg.evaluation.evaluating import served_lists
from dglkg.evaluation.protocols import SampledNegatives, Task
from dglkg.runs.run import read_run
from tests.evaluation import events
from tests.evaluation.events import ITEMS, STARTS, before, weights
from tests.support import small

K = 5


def plain_scores(loaded, rows):
    """ItemKNN's scores as a function of the likes, with the popular items for someone who has none."""
    data = loaded._data
    ids = data.ids[data.catalogue.rows].to_pylist()
    similar = pd.DataFrame(loaded._scorer.similarities.toarray(), ids, ids).to_dict("index")
    trained = [weights(before(rows, user, STARTS["valid"])[0]) for user in rows["user"].unique()]

    def scores(likes):
        if not likes:
            return {item: round(sum(each.get(item, 0) for each in trained), 5) for item in ITEMS}
        liked = weights(likes).items()
        return {item: sum(weight * similar[own][item] for own, weight in liked) for item in ITEMS}

    return scores


def plain_cases(rows, split, next, include_seen):
    """Each case as its user, their likes, the items to leave out, and the items to find."""
    start, end = STARTS[split], STARTS["test" if split == "valid" else "end"]
    for user in rows["user"].unique():
        held = [(item, time) for item, time in before(rows, user, end)[0] if time >= start]
        cases = [({item}, time) for item, time in held] if next else [({item for item, _ in held}, start)]
        for items, time in cases:
            likes, seen = before(rows, user, time)
            left_out = set() if include_seen else seen
            if items - left_out:
                yield user, likes, left_out, items - left_out


def plain_metrics(scores, rivals, wanted):
    order = sorted(rivals | wanted, key=lambda item: (-scores[item], item in wanted))
    places = [place for place, item in enumerate(order[:K], 1) if item in wanted]
    ideal = sum(1 / log2(place + 2) for place in range(min(K, len(wanted))))
    ndcg = sum(1 / log2(place + 1) for place in places) / ideal
    return {f"recall@{K}": len(places) / len(wanted), f"ndcg@{K}": ndcg}


@pytest.mark.parametrize("negatives", [None, 100])  # So many are all that a user has never seen.
@pytest.mark.parametrize("include_seen", [False, True])
@pytest.mark.parametrize("next", [False, True])
@pytest.mark.parametrize("split", ["valid", "test"])
def test_a_protocol_is_its_plain_computation(
    rows, timed_runs, tmp_path, split, next, include_seen, negatives
):
    loaded, found = dglkg.load(timed_runs["itemknn"]), []
    scores = plain_scores(loaded, rows)
    for user, likes, left_out, wanted in plain_cases(rows, split, next, include_seen):
        rivals = set(ITEMS) - (before(rows, user, STARTS["end"])[1] if negatives else left_out)
        for items in [{item} for item in wanted] if negatives else [wanted]:
            case = {"user": user, "known": bool(likes), "items": len(items)}
            found.append(case | plain_metrics(scores(likes), rivals, items))
    cases, names = pd.DataFrame(found), [f"recall@{K}", f"ndcg@{K}"]
    protocol = {"next": next, "include_seen": include_seen, "negatives": negatives}
    result = loaded.evaluate(split, K, **protocol, per_user=tmp_path / "users.csv")

    counted = cases[cases["known"]] if next else cases
    for figures, wanted in (
        (result, counted),
        (result["groups"]["users_with_history"], cases[cases["known"]]),
        (result["groups"]["users_without_history"], cases[~cases["known"]]),
    ):
        assert (figures["users"], figures["interactions"]) == (
            wanted["user"].nunique(),
            wanted["items"].sum(),
        )
        assert [figures["metrics"][name] for name in names] == pytest.approx(wanted[names].mean().tolist())
    of_users = pd.read_csv(tmp_path / "users.csv", index_col="user")[names].sort_index()
    pd.testing.assert_frame_equal(of_users, counted.groupby("user")[names].mean(), check_dtype=False)


@pytest.mark.parametrize("model", ["kgat", "kprn", "hybrid"])
def test_no_event_at_or_after_a_target_reaches_its_score(rows, timed_runs, model):
    run, _, trained = read_run(timed_runs[model])

    def lists(rows, time):
        data = events.prepared(rows)
        task = Task.of(data, "test", next=True, include_seen=True)
        found = served_lists(run.spec.scorer(run.config, data, trained), task, 24).best(24)
        at = task.history._before(task.askers)[1] == time
        return dict(zip(task.users[at], np.hstack(found)[at], strict=True))

    for seed, time in enumerate((15, 17, 18)):
        random, changed, later = np.random.default_rng(seed), rows.copy(), rows["timestamp"] >= time
        changed.loc[later, "item"] = random.choice(ITEMS, later.sum())
        changed.loc[later, "event"] = random.choice(["buy", "buy", "return"], later.sum())
        one, other = lists(rows, time), lists(changed, time)
        assert len(both := one.keys() & other.keys()) > 5
        for user in both:
            np.testing.assert_allclose(one[user], other[user], atol=1e-4)
    one, other = lists(rows, time + 1), lists(changed, time + 1)
    assert any(not np.allclose(one[user], other[user]) for user in one.keys() & other.keys())


def test_a_few_negatives_avoid_all_that_was_seen(rows, timed):
    sample = SampledNegatives(Task.of(timed, "valid", next=True), 3, seed=0)
    users, items = (timed.ids.take(nodes[len(sample.rows) :]).to_pylist() for nodes in sample.pairs)
    assert users and not set(zip(users, items, strict=True)) & set(
        zip(rows["user"], rows["item"], strict=True)
    )


def test_next_combines_with_a_sample_baselines_and_explanations(cli, timed_runs):
    words = "--next", "--sample", 7, "--baselines", "--explanations", "--k", 2
    result = cli("evaluate", timed_runs["walk"], *words, "--json")
    assert result["users"] == 7 and result["baselines"]["walk"] == result["metrics"]
    assert result["explanations"]["coverage"] > 0
    assert "users without history" in cli("evaluate", timed_runs["walk"], "--next")


def test_next_says_what_it_needs(cli, runs, rows):
    assert "times" in cli("evaluate", runs["popularity"], "--next", code=2)
    dglkg.train(small("popularity"), dglkg.Dataset.from_tables(rows, split_by="random"), "run")
    assert "training has seen events that follow" in cli("evaluate", "run", "--next", code=2)


def test_in_a_random_split_the_test_goes_by_training_alone(rows):
    data = dglkg.Dataset.from_tables(rows, split_by="random")
    task = Task.of(data, "test")
    queries = task.queries(slice(None))
    assert queries.is_stored.all() and not (queries.history != data.history[task.users]).nnz


def test_kgat_validates_as_evaluate_does(timed_runs):
    run, _, _ = read_run(timed_runs["kgat"])
    assert run.progress.result["valid"] == pytest.approx(
        dglkg.load(run.folder).evaluate("valid", 20)["metrics"]
    )


@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize("protocol", [{}, {"next": True, "include_seen": True}])
def test_compare_gives_the_figures_of_evaluate(timed, tmp_path, protocol, refit):
    result = dglkg.compare(timed, "itemknn", tmp_path / "out", settings={"refit": refit}, **protocol)
    own = dglkg.load(tmp_path / "out/runs/itemknn-seed-0").evaluate(**protocol)
    assert result["models"]["itemknn"]["metrics"] == pytest.approx(own["metrics"])
    assert (result["protocol"], result["interactions"]) == (own["protocol"], own["interactions"])


def test_tune_judges_by_the_protocol(timed, timed_runs, tmp_path):
    protocol = {"next": True, "include_seen": True}
    result = dglkg.tune("itemknn", timed, tmp_path / "study", trials=2, **protocol)
    wanted = dglkg.load(timed_runs["itemknn"]).evaluate("valid", 20, **protocol)["metrics"]
    assert result["default"] == pytest.approx(wanted)
    with pytest.raises(dglkg.DglkgError, match="other protocol"):
        dglkg.tune("itemknn", timed, tmp_path / "study", trials=3)


def test_another_tools_repeats_are_hits_only_with_include_seen(rows, timed):
    cases = list(plain_cases(rows, "test", False, True))
    lists = pd.DataFrame(
        [(user, item) for user, *_, items in cases for item in items], columns=["user", "item"]
    )
    with_repeats, without = (dglkg.evaluate_lists(timed, lists, include_seen=each) for each in (True, False))
    assert with_repeats["metrics"]["recall@20"] == 1
    assert without["interactions"] < with_repeats["interactions"] == len(lists)
