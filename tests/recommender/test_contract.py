"""What every recommender does: KGAT, KPRN, and the two stages together."""

import shutil

import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg import DglkgError
from dglkg.data.demo import demo_catalogue
from tests.support import assert_real_path, named_hops, small


@pytest.fixture(scope="module", params=["kgat", "kprn", "both"])
def loaded(request, runs):
    return (
        dglkg.load(runs["kgat"], rerank=runs["kprn"])
        if request.param == "both"
        else dglkg.load(runs[request.param])
    )


def items_of(data, user, splits=("train", "valid", "test")):
    pairs = np.array(data.ids.to_pylist())[np.concatenate([getattr(data, split) for split in splits])]
    return set(pairs[pairs[:, 0] == user, 1].tolist())


def catalogue(data):
    return data.ids.to_pylist()[data.n_users :][: data.n_items]


def test_recommendations_are_the_best_scores_among_unseen_items(loaded, data):
    frame = loaded.recommend(["u7", "u2"], k=4)
    assert frame["user"].tolist() == ["u7"] * 4 + ["u2"] * 4 and frame["rank"].tolist() == [1, 2, 3, 4] * 2
    for user, rows in frame.groupby("user"):
        unseen = set(catalogue(data)) - items_of(data, user)
        best = loaded.score([(user, item) for item in unseen]).nlargest(4, "score")
        assert rows["item"].tolist() == best["item"].tolist()
        assert rows["score"].tolist() == pytest.approx(best["score"].tolist(), abs=1e-4)
        assert rows["name"].tolist() == [f"Film {item[1:]}" for item in rows["item"]]


def test_k_may_exceed_the_catalogue_and_candidates_restrict_it(loaded, data):
    had, everything = items_of(data, "u0"), set(catalogue(data))
    assert set(loaded.recommend("u0", 10**6)["item"]) == everything - had
    assert set(loaded.recommend("u0", 10**6, include_seen=True)["item"]) == everything
    some = [min(had), *sorted(everything - had)[:2]]
    assert set(loaded.recommend("u0", candidates=some)["item"]) == set(some[1:])
    assert loaded.recommend("u0", candidates=had, explain=True).empty and loaded.recommend([]).empty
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
            rivals = set(catalogue(data)) - items_of(data, user, ["train", "valid"])
            top = loaded.score([(user, item) for item in rivals]).nlargest(5, "score")["item"]
            recalls.append(len(held & set(top)) / len(held))
    result = loaded.evaluate(k=5, baselines=True)
    assert result["metrics"]["recall@5"] == pytest.approx(np.mean(recalls))
    assert (result["protocol"], result["users"], set(result["baselines"])) == (
        "full ranking",
        len(recalls),
        {"popularity", "walk"},
    )


def test_sampled_evaluation_is_what_the_scores_give(loaded, data):
    hits = []
    for user, item in np.array(data.ids.to_pylist())[data.test].tolist():
        own, *rivals = loaded.score(
            [(user, each) for each in [item, *set(catalogue(data)) - items_of(data, user)]]
        )["score"]
        hits.append(sum(rival >= own for rival in rivals) < 5)
    assert loaded.evaluate(k=5, negatives=100)["metrics"]["hit@5"] == pytest.approx(np.mean(hits))


def test_explanations_are_real_paths_with_the_pairs_score(loaded, data):
    graph, frame = named_hops(data), loaded.recommend(["u3", "u4"], 24, explain=True, include_seen=True)
    assert frame["paths"].map(len).eq(3).mean() > 0.9
    for row in frame.to_dict("records"):
        explanation = loaded.explain(row["user"], row["item"])
        assert (
            explanation.score == pytest.approx(row["score"], abs=1e-4) and explanation.text == row["reason"]
        )
        weights = [path["weight"] for path in row["paths"]]
        assert weights == sorted(weights, reverse=True) and sum(weights) <= 1 + 1e-5
        for path in row["paths"]:
            assert_real_path(path, graph)
            assert (path["nodes"][0], path["nodes"][-1], path["names"][-1]) == (
                row["user"],
                row["item"],
                row["name"],
            )
            others = {node for node, kind in zip(path["nodes"], path["types"], strict=True) if kind == "user"}
            assert not others & set(path["sentence"].replace(",", " ").split())


def test_explanations_are_measured(loaded):
    quality = loaded.evaluate(k=2, explanations=True, sample=5)["explanations"]
    assert quality["recommendations"] == 10 and quality["coverage"] == 1 and quality["patterns"] > 1
    falls = quality["faithfulness"]
    assert falls["pairs"] > 0 and falls["fall_shown"] != 0 and falls["fall_shown"] != falls["fall_random"]


def test_someone_new_gets_unseen_items_with_paths_from_what_they_liked(loaded, data):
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
        (lambda: loaded.recommend("nobody"), "user 'nobody' is not in the data.*--liked"),
        (lambda: loaded.score([("u0", "nothing")]), "item 'nothing'"),
        (lambda: loaded.recommend("u0", 0), "--k must be at least 1"),
        (lambda: loaded.recommend("u0", liked=["i0"]), "either"),
        (lambda: loaded.evaluate("train"), "valid or test"),
        (lambda: loaded.evaluate(new_items=True), "--split-by item"),
    ]:
        with pytest.raises(DglkgError, match=message):
            call()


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
    alone = loaded.explain("007", "island")
    assert alone.paths == [] and "no path" in alone.text and np.isfinite(alone.score)
    assert loaded.evaluate(k=20)["metrics"]["recall@20"] == 1


@pytest.mark.parametrize(("model", "epochs"), [("kgat", 5), ("kprn", 1)])
def test_default_settings_learn_the_tastes_of_a_generated_catalogue(model, epochs, tmp_path):
    config = (dglkg.KGATConfig if model == "kgat" else dglkg.KPRNConfig)(epochs=epochs, valid_size=20)
    data = demo_catalogue()
    dglkg.train(config, data, tmp_path / "run")
    loaded = dglkg.load(tmp_path / "run")
    result = loaded.evaluate(k=10, negatives=100, baselines=True, sample=100)
    assert result["metrics"]["ndcg@10"] > 2 * result["baselines"]["popularity"]["ndcg@10"]

    def overlap(user):
        own = loaded.recommend(user, 20, include_seen=True)["item"]
        return len(
            set(own)
            & set(loaded.recommend(liked=items_of(data, user, ["train"]), k=20, include_seen=True)["item"])
        )

    assert np.mean([overlap(user) for user in data.ids.to_pylist()[:5]]) > 10  # chance is 1.3
