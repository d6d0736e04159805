import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dglkg
from dglkg import DglkgError
from dglkg.evaluation.metrics import holm, paired_p_value
from dglkg.experiments.costs import measured
from dglkg.models.baselines import ease
from dglkg.runs.claim import locked
from dglkg.training.loop import Monitor
from tests.support import assert_same_weights, generated, small


@pytest.fixture(scope="module")
def compared(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("compared") / "out"
    models = {"my_mf": small("mf"), "ease": "ease", "popularity": "popularity"}
    return out, dglkg.compare(data, models, out, seeds=2, k=5)


def test_the_figures_are_those_of_evaluate_and_of_scipy(compared, tmp_path):
    out, result = compared
    models, of_users, p_values = result["models"], {}, {}
    assert [len(model["runs"]) for model in models.values()] == [2, 1, 1]
    for label, model in models.items():
        ndcgs, tables = [], []
        for run in model["runs"]:
            found = dglkg.load(out / run).evaluate(k=5, per_user=tmp_path / "users.parquet", overwrite=True)
            ndcgs.append(found["metrics"]["ndcg@5"])
            tables.append(pd.read_parquet(tmp_path / "users.parquet")["ndcg@5"])
        assert model["metrics"]["ndcg@5"] == pytest.approx(np.mean(ndcgs))
        assert model["std"]["ndcg@5"] == pytest.approx(np.std(ndcgs, ddof=1) if len(ndcgs) > 1 else 0)
        assert model["seconds"] > 0 and model["peak_mb"] > 100
        of_users[label] = np.mean(tables, axis=0)
    best = max(of_users, key=lambda label: of_users[label].mean())
    assert result["best"] == best and models[best]["p_value"] == 1 and models["my_mf"]["std"]["ndcg@5"] > 0
    for label in models.keys() - {best}:
        p_values[label] = stats.ttest_rel(of_users[label], of_users[best]).pvalue
        assert models[label]["uncorrected_p_value"] == pytest.approx(p_values[label])
    lowest = min(p_values, key=p_values.get)
    assert models[lowest]["p_value"] == pytest.approx(min(1, 2 * p_values[lowest]))


def test_the_table_is_written_in_four_formats(compared):
    out, result = compared
    table = pd.read_csv(out / "table.csv", index_col="model")
    for label, model in result["models"].items():
        wanted = [model["metrics"]["recall@5"], model["p_value"], model["beyond_accuracy"]["coverage@5"]]
        assert table.loc[label, ["recall@5", "p_value", "coverage@5"]].tolist() == pytest.approx(wanted)
    top = f"{result['models'][result['best']]['metrics']['ndcg@5']:.4f}"
    markdown, latex, page = ((out / f"table.{suffix}").read_text() for suffix in ("md", "tex", "html"))
    assert f"**{top}" in markdown and rf"\textbf{{{top}" in latex and f'class="top">{top}' in page
    assert r"my\_mf & " in latex and latex.isascii() and page.count("<rect") == 3


def test_holms_correction_and_the_paired_test_worked_by_hand():
    corrected = holm({"a": 0.04, "b": 0.01, "c": 0.03, "d": 0.6})
    assert corrected == pytest.approx({"b": 0.04, "c": 0.09, "a": 0.09, "d": 0.6})
    # The differences 1, 2 and 3 give t = 2√3 on two degrees of freedom, where p = 1 − t / √(t² + 2).
    assert paired_p_value(np.array([2.0, 4, 6]), np.array([1.0, 2, 3])) == pytest.approx(1 - (12 / 14) ** 0.5)
    assert paired_p_value(np.ones(4), np.zeros(4)) == 0 and paired_p_value(np.ones(1), np.zeros(1)) == 1


def test_a_model_does_not_differ_from_itself_under_sampled_negatives(data, tmp_path):
    result = dglkg.compare(data, [small("mf"), small("mf")], tmp_path / "out", seeds=1, negatives=5, k=2)
    first, second = result["models"]["mf"], result["models"]["mf-2"]
    assert first["p_value"] == second["p_value"] == 1 and first["metrics"] == second["metrics"]
    alone = dglkg.load(tmp_path / "out/runs/mf-seed-0").evaluate(k=2, negatives=5)
    assert first["metrics"] == pytest.approx(alone["metrics"])


def test_without_facts_changes_only_models_that_use_them(data, tmp_path):
    models = dglkg.compare(data, [small("mf"), small("nfm")], tmp_path / "out", seeds=1, without_facts=True)[
        "models"
    ]
    assert models["mf"]["metrics"] == models["mf-no-facts"]["metrics"]
    assert models["nfm"]["metrics"] != models["nfm-no-facts"]["metrics"]
    assert not len(dglkg.Dataset.load(tmp_path / "out/runs/nfm-no-facts-seed-0").triples)


def test_a_failure_loses_nothing_else_and_is_tried_again(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ease, "usable_memory", lambda: 1)
        result = dglkg.compare(data, "ease,popularity", tmp_path / "out")
        with pytest.raises(DglkgError, match="every run failed.*EASE needs"):
            dglkg.compare(data, "ease", tmp_path / "alone")
    assert list(result["models"]) == ["popularity"] and "EASE needs" in result["failed"]["ease-seed-0"]
    assert "EASE needs" in (tmp_path / "out/table.html").read_text()
    again = dglkg.compare(data, "ease,popularity", tmp_path / "out")
    assert list(again["models"]) == ["ease", "popularity"] and not again["failed"]
    assert again["models"]["popularity"]["seconds"] == result["models"]["popularity"]["seconds"]


def test_a_model_that_diverged_may_be_given_other_settings(data, runs, tmp_path):
    out = tmp_path / "out"
    assert "NaN" in dglkg.compare(data, ["ease", small("mf", lr=1e30)], out, seeds=1)["failed"]["mf-seed-0"]
    assert not dglkg.compare(data, ["ease", small("mf")], out, seeds=1)["failed"]
    assert_same_weights(out / "runs/mf-seed-0", runs["mf"])


def test_an_interrupted_comparison_continues_and_may_grow(data, runs, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    models, out = ["popularity", small("mf", checkpoint_seconds=0)], tmp_path / "out"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Monitor, "finish_epoch", interrupt)
        dglkg.compare(data, models, out, seeds=1)
    assert "popularity" in (out / "table.md").read_text()
    first_epoch = (out / "runs/mf-seed-0/history.jsonl").read_text()
    result = dglkg.compare(data, [*models, "ease"], out, seeds=2)
    assert list(result["models"]) == ["popularity", "mf", "ease"] and len(result["models"]["mf"]["runs"]) == 2
    assert first_epoch and (out / "runs/mf-seed-0/history.jsonl").read_text().startswith(first_epoch)
    assert_same_weights(out / "runs/mf-seed-0", runs["mf"])


def test_another_comparison_needs_overwrite_which_keeps_the_users_files(data, data_folder, tmp_path):
    out = tmp_path / "out"
    dglkg.compare(data, "ease", out)
    for name in ("notes.txt", "runs/ease-seed-0/notes.txt"):
        (out / name).write_text("mine")
    for arguments, options, message in [
        ((data, "popularity", out), {}, r"other models \(ease\).*overwrite=True"),
        ((data, "ease", out), {"negatives": 3}, "other protocol"),
        ((data, "ease", out), {"settings": {"l2": 3}}, "other settings for ease"),
        ((generated(1), "ease", out), {}, "other data"),
        ((data, "ease", out), {"resume": False}, "exists"),
        ((out / "data", "ease", out), {"overwrite": True}, "would replace the input"),
        ((data, "ease", data_folder), {"overwrite": True}, "is a DATA folder"),
        ((data, "ease", tmp_path), {"overwrite": True}, "dglkg did not write it"),
    ]:
        with pytest.raises(DglkgError, match=message):
            dglkg.compare(*arguments, **options)
    with locked(out), pytest.raises(DglkgError, match="is using"):
        dglkg.compare(data, "ease", out, overwrite=True)
    dglkg.compare(data, "popularity", out, overwrite=True)
    assert [path.name for path in (out / "runs/ease-seed-0").iterdir()] == ["notes.txt"]
    assert (out / "notes.txt").read_text() == "mine" and "ease" not in (out / "table.csv").read_text()


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ("ease,nothing", {}, "no model 'nothing'"),
        ("", {}, "names no model"),
        ({"../up": "ease"}, {}, "cannot be called"),
        ("ease", {"seeds": 0}, "seeds must be at least 1"),
        ("ease", {"metric": "ndcg@3"}, "metric is one of"),
        ("ease", {"settings": {"epochs": 3}}, "nor a setting of any"),
        ("ease", {"settings": {"ease": {"l2": -1}}}, "ease: setting l2"),
    ],
)
def test_a_mistake_is_refused_before_any_work(data, tmp_path, models, options, message):
    with pytest.raises(DglkgError, match=message):
        dglkg.compare(data, models, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_command_takes_settings_for_all_models_and_for_one(cli, data_folder, tmp_path):
    (tmp_path / "models.toml").write_text('dim = 4\n[bpr]\nmodel = "mf"\nrecipe = "paper"\n')
    words = ["compare", data_folder, "--models", "mf,bpr,ease", "--seeds", 1, "--epochs", 1, "--out", "out"]
    words += ["--config", "models.toml", "--set", "mf.dim=3"]
    assert set(cli(*words, "--json")["models"]["bpr"]) >= {"metrics", "std", "p_value", "seconds"}
    mf, bpr = (
        json.loads((tmp_path / f"out/runs/{name}-seed-0/manifest.json").read_text())["details"]["config"]
        for name in ("mf", "bpr")
    )
    assert (mf["dim"], mf["loss"], bpr["dim"], bpr["loss"], bpr["epochs"]) == (3, "softmax", 4, "bpr", 1)
    assert "Holm" in cli(*words) and "--overwrite" in cli(*words, "--k", 3, code=2)


def test_the_peak_memory_is_that_of_the_block_alone():
    with measured() as large:
        block = np.ones(2**24)  # 128 MB
    del block
    with measured() as little:
        pass
    assert large.peak_mb > little.peak_mb + 100


@pytest.mark.parametrize("negatives", [None, 5])
def test_refitted_models_score_as_evaluate_says(negatives, data, tmp_path):
    models = {"walk": small("walk", refit=True), "ease": small("ease", refit=True), "plain": small("ease")}
    result = dglkg.compare(data, models, tmp_path / "out", seeds=1, negatives=negatives)
    for each in result["models"].values():
        evaluated = dglkg.load(tmp_path / "out" / each["runs"][0]).evaluate(negatives=negatives)
        assert each["metrics"] == pytest.approx(evaluated["metrics"])


def test_a_refit_is_never_scored_on_its_training_rows(data_folder, cli, tmp_path):
    words = "compare", data_folder, "--models", "ease", "--out", "out", "--split", "valid"
    for refit in (["--refit"], ["--set", "ease.refit=true"]):
        assert "would score its training rows" in cli(*words, *refit, code=2)
    assert not (tmp_path / "out").exists()
