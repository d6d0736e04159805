"""Training and serving a hybrid, as its users do."""

import json
import re
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg.errors import DglkgError
from dglkg.models.hybrid.design import Design, folds_of, nested, twin
from dglkg.models.hybrid.ranker import Fitter
from dglkg.paths.count.route_counts import Reach
from dglkg.runs.run import Run
from dglkg.scoring.queries import Queries
from tests.hybrid.shop import (
    BRANDS,
    number,
    settings,
    settings_that_keep_kprn,
    shop,
    with_extras,
    with_user_facts,
)
from tests.support import SMALL, assert_real_path, finish, generated, hops, named_hops, small, torchrun


def scorer_of(folder):
    run = Run.open(folder)
    return run.spec.scorer(run.config, dglkg.Dataset.load(folder), run.weights())


def assert_same_arrays(weights, others):
    assert weights.keys() == others.keys()
    for name in weights:
        np.testing.assert_array_equal(weights[name], others[name], name)


def weights_under(folder, prefix):
    return {name: array for name, array in Run.open(folder).weights().items() if name.startswith(prefix)}


@pytest.fixture(scope="module")
def data():
    """User u0 has friends, and no training interactions."""
    data = with_user_facts(shop())
    return data.holding_out(data.train[:, 0] == number(data, "u0"))


@pytest.fixture(scope="module")
def kgat(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hybrid") / "kgat"
    dglkg.train(small("kgat"), data, folder)
    return folder


@pytest.fixture(scope="module")
def run(data, kgat):
    copy = shutil.copytree(kgat, kgat.with_name("copy"))
    dglkg.train(settings(kgat=copy), data, kgat.with_name("run"))
    shutil.rmtree(copy)  # The hybrid's run must stand alone.
    return kgat.with_name("run")


def test_it_finds_the_brand_that_each_user_buys(run):
    # A brand has ten items, and five of each user's seven are of it. Chance would find a tenth.
    assert dglkg.load(run).evaluate(k=10)["metrics"]["recall@10"] > 0.6


def test_a_user_with_friends_and_no_history_gets_their_brand(run):
    items = dglkg.load(run).recommend("u0", k=5)["item"]
    assert all(int(item[1:]) % BRANDS == 0 for item in items)


def test_a_visitor_gets_the_brand_that_they_look_at(run):
    items = dglkg.load(run).recommend(liked=["i41", "i53"], k=5)["item"]
    assert all(int(item[1:]) % BRANDS == 5 for item in items)


def test_lists_obey_the_rules_and_agree_with_the_scores_of_pairs(data, run, monkeypatch):
    monkeypatch.setattr("dglkg.models.hybrid.scorer.PAIRS_IN_A_ROW", 7)
    scorer, queries = scorer_of(run), Queries.of_users(data, np.arange(data.n_users))
    allowed = np.arange(data.n_items) % 2 == 0
    lists = scorer.top(queries, queries.history, allowed, data.n_items)
    rows, columns = lists.entries()
    listed = np.zeros((data.n_users, data.n_items), bool)
    listed[rows, columns] = True
    assert (listed == (allowed & (queries.history.toarray() == 0))).all() and listed.sum() == len(rows)
    np.testing.assert_allclose(
        scorer.score_pairs(queries, rows, columns), lists.scores[lists.columns >= 0], atol=1e-4
    )


def test_reasons_are_real_paths_and_cite_the_brand_before_the_colour(data, run):
    recommender, graph, shares = dglkg.load(run), named_hops(data), Counter()
    for user in ("u0", "u1", "u3", "u20"):
        for paths in recommender.recommend(user, k=3, explain=True, min_people=1)["paths"]:
            assert len(paths) and sum(path["weight"] for path in paths) <= 1 + 1e-6
            for path in paths:
                assert_real_path(path, graph)
                shares[path["relations"][-1]] += path["weight"]
                shares[path["relations"][0]] += path["weight"]
    assert shares["friend"] > 0 and shares["brand"] > 3 * shares["colour"]


def test_every_offered_path_is_real(data, run):
    graph, query = set(hops(data)), Queries.of_users(data, np.array([number(data, "u3")]))
    unseen, lengths = np.flatnonzero(query.history.toarray()[0] == 0), set()
    for column, paths in zip(unseen, scorer_of(run).explainer.paths(query, unseen, 3), strict=True):
        assert paths.edges() <= graph
        lengths |= set(paths.hops.tolist())
        for nodes in paths.nodes:
            assert (nodes[0], nodes[nodes >= 0][-1]) == (query.users[0], data.n_users + column)
    assert lengths >= {2, 3, 5}


def test_removing_the_first_reason_lowers_the_score_more_than_the_last(data, run):
    scorer, drops = scorer_of(run), []
    for user in range(1, 15):
        query = Queries.of_users(data, np.array([user]))
        column = scorer.top(query, query.history, None, 1).best(1).columns[0]
        (paths,) = scorer.explainer.paths(query, column, 10)
        drops.append([scorer.explainer.score_drop(query, column[0], paths.where([row])) for row in (0, -1)])
    first, last = np.mean(drops, 0)
    assert first > max(last, 0)


def test_export_and_similar_use_the_kgat(run, kgat, tmp_path):
    for folder in (run, kgat):
        dglkg.load(folder).export(tmp_path / folder.name)
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(tmp_path / name / "items.parquet") for name in ("run", "kgat"))
    )
    pd.testing.assert_frame_equal(dglkg.load(run).similar("i1"), dglkg.load(kgat).similar("i1"))


def test_a_refit_keeps_the_ranker_and_learns_from_validation_but_not_from_test(data, kgat, run, tmp_path):
    result = dglkg.train(settings(kgat=kgat, refit=True), data, tmp_path / "refit")
    assert_same_arrays(weights_under(tmp_path / "refit", "ranker"), weights_under(run, "ranker"))
    assert result["valid"] == Run.open(run).progress.result["valid"]
    best = Run.open(kgat).progress.best_epoch
    dglkg.train(
        small("kgat", epochs=best), replace(data, test=data.test[:0]).merged("valid"), tmp_path / "all"
    )
    assert_same_arrays(
        weights_under(tmp_path / "refit", "kgat."), nested("kgat", Run.open(tmp_path / "all").weights())
    )


def test_with_no_validation_it_holds_out_some_and_then_serves_the_given_kgat(tmp_path):
    data = shop(split="85/0/15")
    dglkg.train(small("kgat"), data, tmp_path / "kgat")
    result = dglkg.train(settings(kgat=tmp_path / "kgat"), data, tmp_path / "run")
    assert result["valid"]["recall@20"] > 0.5
    assert_same_arrays(
        weights_under(tmp_path / "run", "kgat."), nested("kgat", Run.open(tmp_path / "kgat").weights())
    )
    assert dglkg.Dataset.load(tmp_path / "run").fingerprint == data.fingerprint


def test_a_resume_gives_the_same_weights_without_training_a_finished_part_again(data, run, tmp_path):
    epochs = []

    def interrupt(row):
        epochs.append(row["epoch"])
        if len(epochs) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dglkg.train(settings(), data, tmp_path / "run", on_epoch=interrupt)
    for _ in range(2):
        dglkg.train(settings(), data, tmp_path / "run", resume=True, on_epoch=interrupt)
    assert epochs == [1, 2]
    assert_same_arrays(weights_under(tmp_path / "run", "ranker"), weights_under(run, "ranker"))


def test_an_update_keeps_the_ranker_and_serves_new_users_and_items(run, tmp_path):
    bought = pd.DataFrame({"user": "newcomer", "item": ["i5", "i17", "i29"]})
    items = pd.DataFrame({"item": ["new3", "new5", "new7"]})
    facts = pd.DataFrame({"head": items["item"], "relation": "brand", "tail": ["b3", "b5", "b7"]})
    result = dglkg.update(run, tmp_path / "new", interactions=bought, items=items, triples=facts, epochs=1)
    assert result["epochs"] == 1
    assert_same_arrays(weights_under(tmp_path / "new", "ranker"), weights_under(run, "ranker"))
    updated = dglkg.load(tmp_path / "new")
    assert all(int(item[1:]) % BRANDS == 5 for item in updated.recommend("newcomer", k=4)["item"])
    assert updated.recommend("newcomer", k=1, candidates=items["item"])["item"].tolist() == ["new5"]


def test_inputs_that_the_data_no_longer_allows_read_as_zero(data, run):
    """An update can take away the last fact of a kind."""
    stored, user_facts = Run.open(run), data.triples[:, 0] < data.n_users
    scorer = stored.spec.scorer(
        stored.config, replace(data, triples=data.triples[~user_facts]), stored.weights()
    )
    query = Queries.of_users(data, np.array([number(data, "u1")]))
    values = scorer.evidence.values(Reach(scorer.evidence.counts, query), np.arange(data.n_items)[None])[0]
    by_name = dict(zip(scorer.design.inputs, values.T, strict=True))
    assert by_name["facts"].any() and not by_name["friends"].any()
    assert np.isfinite(scorer.top(query, query.history, None, 5).best(5).scores).all()


def test_kprn_and_a_further_model_are_tried_and_the_result_says_what_became_of_them(
    data, kgat, tmp_path, caplog
):
    config = settings((), kgat=kgat, models=("walk",), max_steps=2)
    with caplog.at_level("INFO", "dglkg"):
        result = dglkg.train(config, data, tmp_path / "run")
    assert {"kprn", "walk"} <= set(result["gains"])
    assert "kprn" in result["left_out"] and "leaves out kprn" in caplog.text
    assert not weights_under(tmp_path / "run", "kprn.")


def test_a_slow_model_that_helps_is_kept_and_scores_the_finalists(data, kgat, tmp_path, monkeypatch):
    held = {tuple(pair) for pair in np.concatenate([data.valid, data.test]) - [0, data.n_users]}

    class Oracle(dglkg.Scorer):
        shortlist = 10

        def scores(self, queries):
            return np.zeros((len(queries), data.n_items))

        def score_pairs(self, queries, rows, columns):
            return np.array(
                [pair in held for pair in zip(queries.users[rows], columns, strict=True)], np.float32
            )

    class OracleConfig(dglkg.ModelConfig):
        """Knows what is held out."""

    monkeypatch.setattr("dglkg.registry._registered", {})
    dglkg.register_model("oracle", OracleConfig, lambda config, data: {"none": np.zeros(1)}, Oracle)
    result = dglkg.train(settings(kgat=kgat, models=("oracle",), finalists=20), data, tmp_path / "run")
    assert result["models"] == ["kgat", "oracle"]
    assert dglkg.load(tmp_path / "run").evaluate(k=10)["metrics"]["mrr@10"] > 0.6


def test_in_a_split_by_item_the_ranker_never_sees_the_tests_items(tmp_path, monkeypatch):
    data, seen = shop(split_by="item"), set()

    def recording(*arguments):
        columns = (fitter := Fitter(*arguments)).lists.columns
        seen.update(data.catalogue.nodes(columns[columns >= 0]).tolist())
        return fitter

    monkeypatch.setattr("dglkg.models.hybrid.training.Fitter", recording)
    dglkg.train(settings(), data, tmp_path / "run")
    assert seen & set(data.train[:, 1]) and seen & set(data.valid[:, 1]) and not seen & set(data.test[:, 1])
    assert dglkg.load(tmp_path / "run").evaluate(k=3)["metrics"]["recall@3"] > 0.6


def test_a_split_by_item_buries_neither_established_items_nor_new_ones(tmp_path):
    data = shop(split_by="item")
    result = dglkg.train(settings(), data, tmp_path / "run")
    model, established = dglkg.load(tmp_path / "run"), data.ids.take(data.train[:, 1]).to_pylist()
    # Users have had about half of the established items of their brand, and none of the new ones.
    assert 0.25 < model.recommend(k=5)["item"].isin(established).mean() < 0.8
    assert "refit" not in result
    assert result["valid"]["recall@20"] == pytest.approx(model.evaluate("valid")["metrics"]["recall@20"])


def test_times_bring_what_is_in_demand_now_to_someone_with_no_history(tmp_path):
    # Each item sells for 20 days from the day of its number, and all sell equally well.
    rng = np.random.default_rng(0)
    rows = [(f"u{user}", f"i{item}") for user in range(300) for item in rng.choice(100, 12, replace=False)]
    data = dglkg.Dataset.from_tables(pd.DataFrame(rows, columns=["user", "item"]), split="100/0/0")
    launch = np.array([int(item[1:]) for item in data.ids[data.catalogue.rows].to_pylist()])
    data = with_extras(data, time=lambda rows: launch[rows[:, 1] - data.n_users] + 20 * rng.random(len(rows)))
    data = data.holding_out((data.times("train") > 60) & (data.times("train") < 64))
    later = data.times("train") > 60
    extras = data.extras | {"train": {"time": data.times("train")[~later]}}
    data = replace(data, train=data.train[~later], extras=extras)
    result = dglkg.train(settings(), data, tmp_path / "run")
    assert result["gains"]["time"] > 0 and "recent" in result["fallback"]
    found = dglkg.load(tmp_path / "run").recommend(liked=[], k=5, skip_unknown=True)
    assert found["fallback"].all() and all(int(item[1:]) > 35 for item in found["item"])


@pytest.mark.parametrize(
    "pairs", [[("a", "x"), ("b", "y")], [("a", "x"), ("a", "y"), ("b", "y"), ("b", "z")]]
)
def test_tiny_data_with_no_facts(pairs, tmp_path):
    data = dglkg.Dataset.from_tables(pd.DataFrame(pairs, columns=["user", "item"]), split="100/0/0")
    dglkg.train(settings(()), data, tmp_path / "run")
    found = dglkg.load(tmp_path / "run").recommend("a", explain=True)
    assert found["item"].tolist() == [pairs[-1][1]] and np.isfinite(found["score"]).all()


def test_wrong_parts_are_refused_before_anything_is_written(data, kgat, tmp_path):
    mistakes = [
        (settings(kprn=kgat), data, "is a kgat run"),
        (settings(kgat=kgat), shop(), "other data"),
        (settings(kgat=kgat, runs=(kgat,)), data, "both kgat runs"),
        (settings(models=("nothing",)), data, "no model 'nothing'"),
        (settings(models=("hybrid",)), data, "part of a hybrid"),
        (settings(part_settings={"kgat": {"dims": 3}}), data, "unknown setting 'dims'"),
        (settings(part_settings={"kgta": {}}), data, "'kgta'"),
    ]
    for config, source, message in mistakes:
        with pytest.raises(DglkgError, match=message):
            dglkg.train(config, source, tmp_path / "run")
        assert not (tmp_path / "run").exists()


def test_a_given_run_is_never_replaced(data, kgat, tmp_path):
    copy = shutil.copytree(kgat, tmp_path / "kgat")
    for config in (settings(kgat=copy), settings(runs=(copy,))):
        with pytest.raises(DglkgError):
            dglkg.train(config, data, copy, overwrite=True)
    assert Run.open(copy).config.model == "kgat"


def test_two_ranks_train_the_same_hybrid_as_one(data, tmp_path):
    """Dropout is off, since each rank draws its own masks."""
    steady = {"kgat": SMALL["kgat"] | {"recipe": "whole-graph", "dropout": 0, "edge_dropout": 0}}
    data.save(tmp_path / "data")
    script, run = tmp_path / "train.py", tmp_path / "alone"
    script.write_text(
        "import sys, dglkg\nfrom tests.hybrid.shop import settings\n"
        f"if __name__ == '__main__':\n    dglkg.train(settings(part_settings={steady}), *sys.argv[1:])\n"
    )
    job = torchrun(2, script, tmp_path / "data", tmp_path / "run")
    dglkg.train(settings(part_settings=steady), data, run)
    finish(job)
    queries = Queries.of_users(data, np.arange(20))
    pairs = np.divmod(np.arange(20 * data.n_items), data.n_items)
    scores = [scorer_of(folder).score_pairs(queries, *pairs) for folder in (run, tmp_path / "run")]
    np.testing.assert_allclose(*scores, atol=0.02)


def test_models_that_trained_on_a_gpu_are_served_on_the_device_asked_for(run, data):
    stored = Run.open(run)
    design = Design.from_weights(stored.weights())
    on_gpu = {name: config | {"device": "cuda"} for name, config in design.models.items()}
    weights = stored.weights() | replace(design, models=on_gpu).weights()
    scorer = stored.spec.scorer(stored.config.changed(device="cpu"), data, weights)
    assert {model.config.device for model in scorer.models.values()} == {"cpu"}


def test_validation_figures_come_from_rankers_that_have_not_seen_the_user(tmp_path, monkeypatch):
    # The interactions are random, so whatever a wide ranker gains on validation, it has memorised.
    data, fitted_on = generated(users=120, items=60, each=10), {}

    def recording(fitter, rows, *settings, fit=Fitter.fit):
        ranker = fit(fitter, rows, *settings)
        fitted_on[ranker.hidden.tobytes()] = set(fitter.lists.users[rows].tolist())
        return ranker

    monkeypatch.setattr("dglkg.models.hybrid.ranker.PENALTY", 0.0)
    monkeypatch.setattr(Fitter, "fit", recording)
    result = dglkg.train(settings(hidden=512, ranker_steps=120, candidates=60), data, tmp_path / "run")
    loaded = dglkg.load(tmp_path / "run")
    assert result["valid"] == pytest.approx(loaded.evaluate("valid", 20)["metrics"])

    rankers, users = loaded._scorer.rankers, np.unique(data.valid[:, 0])
    for user, fold in zip(users, folds_of(data, users), strict=True):
        assert user in fitted_on[rankers["ranker"].hidden.tobytes()]
        assert user not in fitted_on[rankers[twin("ranker", fold)].hidden.tobytes()]
    for negatives in (None, 20):
        honest = loaded.evaluate("valid", 5, negatives=negatives)["metrics"]["ndcg@5"]
        with monkeypatch.context() as patch:
            patch.setattr(type(loaded._scorer), "for_validation", lambda scorer: scorer)
            assert loaded.evaluate("valid", 5, negatives=negatives)["metrics"]["ndcg@5"] > 1.5 * honest


def test_a_real_kprn_is_kept_where_it_helps_and_the_design_is_in_the_manifest(tmp_path):
    data, run = shop(), tmp_path / "run"
    result = dglkg.train(settings_that_keep_kprn(), data, run)
    assert result["models"] == ["kgat", "kprn"] and result["gains"]["kprn"] > 0
    stored = json.loads((run / "manifest.json").read_text())["details"]["progress"]
    assert list(stored["structure"]["design"]["models"]) == ["kgat", "kprn"]

    loaded = dglkg.load(run)
    stages = loaded.evaluate(k=10)["stages"]
    assert stages["hybrid"]["ndcg@10"] > 1.2 * stages["kgat"]["ndcg@10"]
    top = loaded.recommend(["u0", "u1"], 5)
    assert loaded.score(top)["score"].tolist() == pytest.approx(top["score"].tolist(), abs=1e-4)

    loaded.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert re.findall("Learning curves: (.*)</h2>", page) == ["kgat", "kprn"]
    assert f"trained in <b>{result['seconds']:.1f} s</b>" in page
