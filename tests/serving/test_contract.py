"""What every recommender does: each model that comes with dglkg, and the manual's example."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

import dglkg
from dglkg import DglkgError
from dglkg.data.demo import demo_catalogue
from dglkg.evaluation.protocols import Task
from dglkg.registry import BUILT_IN
from tests.support import assert_real_path, named_hops, small

MODELS = [*BUILT_IN, "cooccurrence"]


@pytest.fixture(scope="module", params=MODELS)
def load(request, runs, example_plugin):
    return lambda: dglkg.load(runs[request.param])


@pytest.fixture(scope="module")
def loaded(load):
    return load()


@pytest.fixture(scope="module")
def explaining(loaded):
    if not loaded._scorer.is_personal:
        assert loaded.explain("u0", "i2").text == "popular with other people"
        pytest.skip("this model gives everyone the same list, so no path explains it")
    return loaded


@pytest.fixture(params=MODELS)
def model(request, example_plugin):
    return request.param


def items_of(data, user, splits=("train", "valid", "test")):
    pairs = np.array(data.ids.to_pylist())[np.concatenate([getattr(data, split) for split in splits])]
    return set(pairs[pairs[:, 0] == user, 1].tolist())


def has_long_paths(loaded):
    return getattr(loaded._scorer.explainer, "name", None) in ("kgat", "kprn")


def catalogue(data):
    return data.ids.to_pylist()[data.n_users :][: data.n_items]


def test_recommendations_are_the_best_scores_among_unseen_items(loaded, data):
    frame = loaded.recommend(["u7", "u2"], k=4)
    assert frame["user"].tolist() == ["u7"] * 4 + ["u2"] * 4 and frame["rank"].tolist() == [1, 2, 3, 4] * 2
    for user, rows in frame.groupby("user"):
        unseen = set(catalogue(data)) - items_of(data, user)
        scores = loaded.score([(user, item) for item in unseen]).set_index("item")["score"]
        assert rows["item"].is_unique
        for wanted in (scores[rows["item"]], scores.nlargest(4)):
            assert rows["score"].tolist() == pytest.approx(wanted.tolist(), abs=1e-4)
        assert rows["name"].tolist() == [f"Film {item[1:]}" for item in rows["item"]]


def test_k_may_exceed_the_catalogue_and_candidates_restrict_it(loaded, data):
    had, everything = items_of(data, "u0"), set(catalogue(data))
    assert set(loaded.recommend("u0", 10**6)["item"]) == everything - had
    assert set(loaded.recommend("u0", 10**6, include_seen=True)["item"]) == everything
    some = [min(had), *sorted(everything - had)[:2]]
    assert set(loaded.recommend("u0", candidates=some)["item"]) == set(some[1:])
    assert loaded.recommend("u0", candidates=had).empty and loaded.recommend([]).empty
    assert loaded.recommend(k=1)["user"].nunique() == data.n_users


def test_a_score_is_independent_of_the_other_rows(loaded):
    pairs = [("u9", "i3"), ("u1", "i23"), ("u9", "i3"), ("u0", "i0")]
    together = loaded.score(pairs)
    assert list(zip(together["user"], together["item"], strict=True)) == pairs
    assert together["score"].tolist() == pytest.approx(
        [loaded.score([pair])["score"][0] for pair in pairs], abs=1e-4
    )


def test_evaluation_is_what_the_scores_give(loaded, data):
    recalls = []
    for user in data.ids.to_pylist()[: data.n_users]:
        if held := items_of(data, user, ["test"]):
            others = set(catalogue(data)) - items_of(data, user, ["train", "valid"])
            scored = loaded.score([(user, item) for item in others])
            scored["held"] = scored["item"].isin(held)  # A held-out item loses a tie.
            top = scored.sort_values(["score", "held"], ascending=[False, True])["item"][:5]
            recalls.append(len(held & set(top)) / len(held))
    result = loaded.evaluate(k=np.int64(5), baselines=True)
    assert result["metrics"]["recall@5"] == pytest.approx(np.mean(recalls))
    assert (result["protocol"], result["users"], set(result["baselines"])) == (
        "full ranking",
        len(recalls),
        {"popularity", "walk"},
    )


def test_sampled_evaluation_is_what_the_scores_give(loaded, data):
    hits = []
    for user, item in np.array(data.ids.to_pylist())[data.test].tolist():
        own, *others = loaded.score(
            [(user, each) for each in [item, *set(catalogue(data)) - items_of(data, user)]]
        )["score"]
        hits.append(sum(other >= own for other in others) < 5)
    assert loaded.evaluate(k=5, negatives=100)["metrics"]["hit@5"] == pytest.approx(np.mean(hits))


@pytest.mark.parametrize("min_people", [1, 3])
def test_explanations_are_real_paths_with_the_pairs_score(explaining, data, min_people):
    loaded, graph = explaining, named_hops(data)
    frame = loaded.recommend(["u3", "u4"], 24, explain=True, include_seen=True, min_people=min_people)
    assert loaded.recommend("u0", candidates=items_of(data, "u0"), explain=True).empty
    # A pair has few paths of three hops in so small a graph, but plenty of longer ones through one person.
    assert frame["paths"].map(len).ge(3 if has_long_paths(loaded) and min_people == 1 else 1).mean() > 0.9
    for row in frame.to_dict("records"):
        explanation = loaded.explain(row["user"], row["item"], min_people=min_people)
        assert (
            explanation.score == pytest.approx(row["score"], abs=1e-4) and explanation.text == row["reason"]
        )
        weights = [path["weight"] for path in row["paths"]]
        assert sum(weights) <= 1 + 1e-5
        for path in row["paths"]:
            assert_real_path(path, graph)
            assert (path["nodes"][0], path["nodes"][-1], path["names"][-1]) == (
                row["user"],
                row["item"],
                row["name"],
            )
            assert set(re.findall(r"\bu\d+\b", str(path))) == {row["user"]}
            assert not re.search(r"\bu\d+\b", path["sentence"])


def test_explanations_are_measured(explaining, data):
    quality = explaining.evaluate(k=2, explanations=True, sample=5)["explanations"]
    users = data.ids.take(Task.of(data, "test", limit=5).users).to_pylist()
    reasons = [
        paths
        for user in users
        for paths in explaining.recommend(
            user, 2, include_seen=True, exclude=items_of(data, user, ["train", "valid"]), explain=True
        )["paths"]
    ]
    assert quality["recommendations"] == len(reasons) == 10
    assert quality["coverage"] == np.mean([bool(paths) for paths in reasons]) >= 0.9
    assert quality["short_first"] == np.mean([len(paths[0]["relations"]) <= 3 for paths in reasons if paths])
    if has_long_paths(explaining):
        assert quality["coverage"] == 1 and quality["patterns"] > 1
    falls = quality["faithfulness"]
    if explaining._scorer.explainer is None:  # Borrowed paths have no part in the score.
        assert falls["pairs"] == 0 and falls["ratio"] is None
    else:
        assert falls["pairs"] > 0 and falls["fall_shown"] != 0


def test_a_visit_is_served_alone_and_with_a_known_user(loaded, data):
    everything, had = set(catalogue(data)), items_of(data, "u0")
    assert set(loaded.recommend(liked=["i1", "i5", "i1"], k=30)["item"]) == everything - {"i1", "i5"}
    new = min(everything - had)
    assert set(loaded.recommend("u0", 30, liked=new)["item"]) == everything - had - {new}
    nothing_new = loaded.recommend("u0", liked=items_of(data, "u0", ["train"]))
    pd.testing.assert_frame_equal(nothing_new, loaded.recommend("u0"), atol=1e-5)


def test_eight_threads_get_the_answers_of_one(load, loaded):
    def ask(model, n):
        return [
            model.recommend(f"u{n}", 5, explain=True).to_json(),
            model.recommend(liked=[f"i{n}", f"i{n + 1}"], k=5, explain=True).to_json(),
            model.score([(f"u{n + 8}", "i3")]).to_json(),
            model.similar(f"i{n}", 3).to_json(),
        ]

    fresh = load()  # Nothing in it has been computed or cached yet.
    # OpenMP keeps a thread count for each thread, and conda's BLAS rounds differently with another count.
    count = torch.get_num_threads()
    with ThreadPoolExecutor(8, initializer=torch.set_num_threads, initargs=[count]) as threads:
        assert list(threads.map(ask, [fresh] * 16, range(16))) == [ask(loaded, n) for n in range(16)]


def test_someone_new_gets_paths_from_what_they_liked(explaining, data):
    loaded = explaining
    before = loaded.recommend("u0")
    frame, graph = loaded.recommend(liked=["i1", "i5", "i1"], k=30, explain=True), named_hops(data)
    assert set(frame["item"]) == set(catalogue(data)) - {"i1", "i5"}
    for path in frame["paths"].explode().dropna():
        assert path["nodes"][1] in ("i1", "i5")
        assert_real_path(
            path, graph | {(("(new user)", "user"), "interact", False, (path["nodes"][1], "item"))}
        )
    pd.testing.assert_frame_equal(before, loaded.recommend("u0"))


def test_mistakes_get_clear_messages(loaded):
    for call, message in [
        (lambda: loaded.recommend("nobody"), "user 'nobody' is not in the data.*with liked"),
        (lambda: loaded.score([("u0", "nothing")]), "item 'nothing'"),
        (lambda: loaded.recommend("u0", 0), "^k must be at least 1"),
        (lambda: loaded.recommend(["u0", "u1"], liked=["i0"]), "exactly one"),
        (lambda: loaded.evaluate("train"), "valid or test"),
        (lambda: loaded.evaluate(new_items=True), "split_by='item'"),
    ]:
        with pytest.raises(DglkgError, match=message):
            call()


def test_each_users_metrics_average_to_the_result(loaded, tmp_path):
    result = loaded.evaluate(k=5, per_user=tmp_path / "users.csv")
    table = pd.read_csv(tmp_path / "users.csv", index_col="user")
    assert len(table) == result["users"] and table.index[0].startswith("u")
    assert table.mean().to_dict() == pytest.approx({name: result["metrics"][name] for name in table})


def test_a_moved_run_stands_alone(model, runs, tmp_path):
    moved = dglkg.load(shutil.copytree(runs[model], tmp_path / "moved"))
    pd.testing.assert_frame_equal(moved.recommend(), dglkg.load(runs[model]).recommend())


def test_awkward_ids_survive_and_what_lacks_evidence_is_marked(model, tmp_path):
    ids = ["007", "7", "7.0", "1e3", "NA", "null", "12345678901234567890", "周璇", 'a, "b" c', "=cmd()"]
    liked = pd.DataFrame(
        [(user, ids[(n + step) % 10]) for n, user in enumerate(ids) for step in (0, 1, 3)],
        columns=["user", "item"],
    )
    test = pd.DataFrame({"user": ["only in test"], "item": ["island"]})
    dglkg.train(small(model), dglkg.Dataset.from_tables(liked, test=test, split="100/0/0"), tmp_path / "run")
    loaded = dglkg.load(tmp_path / "run")
    frame = loaded.recommend(k=20, include_seen=True)
    assert set(frame["user"]) == {*ids, "only in test"} and set(frame["item"]) == {*ids, "island"}
    assert set(frame[frame["fallback"]]["user"]) == {"only in test"} and np.isfinite(frame["score"]).all()
    assert loaded.explain("only in test", "7").text == "popular with other people"
    if loaded._scorer.is_personal:
        alone = loaded.explain("007", "island")
        assert alone.paths == [] and "no path" in alone.text and np.isfinite(alone.score)
    # The held-out item is the least popular of the eleven, and that is how this user is served.
    result = loaded.evaluate(k=[10, 11], new_items=False)
    assert (result["metrics"]["recall@10"], result["metrics"]["mrr@11"]) == (0, 1 / 11)
    assert result["groups"]["users_without_history"]["metrics"] == result["metrics"]
    assert result["groups"]["items_with_history"] == {"users": 0, "interactions": 0, "metrics": {}}


@pytest.mark.parametrize(("model", "epochs"), [("kgat", 5), ("kprn", 1)])
def test_default_settings_learn_the_tastes_of_a_generated_catalogue(model, epochs, tmp_path):
    config = (dglkg.KGATConfig if model == "kgat" else dglkg.KPRNConfig)(epochs=epochs, valid_size=20)
    data = demo_catalogue()
    dglkg.train(config, data, tmp_path / "run")
    loaded = dglkg.load(tmp_path / "run")
    result = loaded.evaluate(k=10, negatives=100, baselines=True, sample=100)
    assert result["metrics"]["ndcg@10"] > 2 * result["baselines"]["popularity"]["ndcg@10"]

    # Removing the paths that are shown lowers a score, and by more than removing random ones does.
    falls = loaded.evaluate(k=5, explanations=True, sample=12)["explanations"]["faithfulness"]
    assert falls["fall_shown"] > max(falls["fall_random"], 0)

    def overlap(user):
        own = loaded.recommend(user, 20, include_seen=True)["item"]
        return len(
            set(own)
            & set(loaded.recommend(liked=items_of(data, user, ["train"]), k=20, include_seen=True)["item"])
        )

    assert np.mean([overlap(user) for user in data.ids.to_pylist()[:5]]) > 10  # chance is 1.3
