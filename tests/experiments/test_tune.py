import itertools
import tomllib
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest

import dglkg
from dglkg import DglkgError
from dglkg.config import read_config
from dglkg.experiments import tuning
from dglkg.experiments.spaces import as_toml, search_space
from dglkg.registry import BUILT_IN, model_spec
from dglkg.training.loop import Monitor
from tests.support import small


def trials_in(out):
    return pd.read_csv(out / "trials.csv").drop(columns="seconds")


def test_the_best_settings_are_a_config_file_that_gives_the_best_score(cli, data_folder, tmp_path):
    fixed = ["--epochs", 2, "--set", "batches=2", "--set", "dim=4", "--threads", 1]
    result = cli("tune", "mf", data_folder, "--trials", 4, "--out", "study", *fixed, "--json")
    trials, best = trials_in(tmp_path / "study"), tomllib.loads((tmp_path / "study/best.toml").read_text())
    assert best == result["best"] and set(best) == {"epochs", "batches", "dim", "lr", "l2"}
    assert result["trials"] == trials["setting_lr"].nunique() == 4 and not any(
        (tmp_path / "study/runs").iterdir()
    )
    assert result["valid"]["ndcg@20"] == pytest.approx(trials["ndcg@20"].max())
    again = cli("train", "mf", data_folder, "--config", "study/best.toml", "--out", "best", "--json")
    default = cli("train", "mf", data_folder, *fixed, "--out", "default", "--json")
    assert (again["valid"], default["valid"]) == (result["valid"], result["default"])


def test_a_study_continues_as_if_unbroken_and_ignores_the_test_split(data, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    dglkg.tune(small("mf"), data, tmp_path / "whole", trials=4)
    dglkg.tune(small("mf"), replace(data, test=data.test[:3]), tmp_path / "broken", trials=2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Monitor, "finish_epoch", interrupt)
        dglkg.tune(small("mf"), data, tmp_path / "broken", trials=4)
    assert dglkg.tune(small("mf"), data, tmp_path / "broken", trials=4)["trials"] == 4
    pd.testing.assert_frame_equal(trials_in(tmp_path / "whole"), trials_in(tmp_path / "broken"))
    assert not len(dglkg.Dataset.load(tmp_path / "whole/data").test)
    with pytest.raises(DglkgError, match="other space"):
        dglkg.tune(small("mf"), data, tmp_path / "whole", space={"lr": [0.1]})


def test_a_trial_behind_the_median_is_pruned(data, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "UNPRUNED_TRIALS", 1)
    # The defaults score 0.5 in each of their five epochs, and the next trial scores less.
    scores = itertools.chain([0.5] * 5, itertools.repeat(0.1))
    monkeypatch.setattr(
        "dglkg.models.baselines.trainer.TowerTrainer.validate", lambda _: {"ndcg@20": next(scores)}
    )
    assert dglkg.tune(small("mf", epochs=5), data, tmp_path / "out", trials=2)["pruned"] == 1
    assert trials_in(tmp_path / "out")["epochs"].tolist() == [5, tuning.UNPRUNED_EPOCHS]
    assert dglkg.tune(small("mf", epochs=5), data, tmp_path / "out", trials=3, prune=False)["pruned"] == 1


def test_a_trial_that_diverges_does_not_end_the_study(data, tmp_path):
    (tmp_path / "space.toml").write_text("lr = {low = 1e30, high = 1e31}")
    result = dglkg.tune(small("mf"), data, tmp_path / "out", trials=2, space=tmp_path / "space.toml")
    assert (result["trials"], result["failed"], result["best"]["lr"]) == (2, 1, dglkg.MFConfig().lr)


def test_a_budget_in_minutes_ends_the_study(data, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "time", SimpleNamespace(monotonic=itertools.count(step=6).__next__))
    assert 1 < dglkg.tune("ease", data, tmp_path / "minute", minutes=1)["trials"] < 10
    assert dglkg.tune(small("mf"), data, tmp_path / "instant", minutes=1e-9)["trials"] == 1


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("popularity", {}, "no setting of popularity to tune"),
        ("ease", {"space": {"l3": [1]}}, "unknown setting 'l3'"),
        ("ease", {"space": {"l2": {"low": -1, "high": 2}}}, "setting l2 = -1"),
        ("ease", {"space": {"l2": {"low": 3, "high": 2}}}, "list of choices, or a range"),
        ("ease", {"space": {"l2": 3}}, "list of choices, or a range"),
        (dglkg.EASEConfig(l2=3), {"space": {"l2": [1]}}, "also in the search space"),
        ("ease", {"trials": 0}, "at least 1"),
        ("ease", {"minutes": 0}, "above 0"),
    ],
)
def test_a_mistake_is_refused_before_any_work(data, tmp_path, model, options, message):
    with pytest.raises(DglkgError, match=message):
        dglkg.tune(model, data, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_data_with_no_validation_split_is_refused(data, tmp_path):
    with pytest.raises(DglkgError, match="no validation interactions"):
        dglkg.tune("ease", data.merged("valid"), tmp_path / "out")


@pytest.mark.parametrize("model", sorted(set(BUILT_IN) - {"popularity"}))
def test_every_model_has_a_legal_search_space_and_its_settings_survive_toml(model, tmp_path):
    config = small(model)
    assert search_space(model_spec(model).config, {}, None)
    (tmp_path / "all.toml").write_text(as_toml(config.model_dump(mode="json")))
    assert read_config(type(config), tmp_path / "all.toml", {}).model_dump() == config.model_dump()


@pytest.mark.parametrize("rest", [b"", b'{"op_code": 0}\n', b"\0" * 9], ids=["cut", "appended to", "zeros"])
@pytest.mark.parametrize("lost", [1, 25])
def test_a_study_continues_after_a_partly_written_line(lost, rest, data, tmp_path):
    dglkg.tune("ease", data, tmp_path / "out", trials=2)
    journal = tmp_path / "out/study.log"
    first = pd.read_csv(tmp_path / "out/trials.csv").loc[0, "seconds"]
    journal.write_bytes(journal.read_bytes()[:-lost] + rest)
    for trials in (3, 4):
        assert dglkg.tune("ease", data, tmp_path / "out", trials=trials)["trials"] == trials
    assert pd.read_csv(tmp_path / "out/trials.csv").loc[0, "seconds"] == first
