"""A training keeps to the data and the settings that it began with."""

import shutil

import pandas as pd
import pytest

import dglkg
from dglkg import partitioning
from dglkg.runs.run import Run
from dglkg.training import job
from tests.support import assert_same_weights, generated, history, small


class Stop(Exception):
    pass


def stop_after(epochs):
    rows = []

    def on_epoch(row):
        rows.append(row)
        if len(rows) == epochs:
            raise Stop

    return on_epoch


@pytest.mark.parametrize("model", ["kgat", "hybrid"])
@pytest.mark.parametrize("kind", ["data", "parts"])
def test_a_refit_keeps_to_data_that_is_replaced_meanwhile(model, kind, data, tmp_path):
    source, config = tmp_path / "source", small(model, refit=True, epochs=1)

    def store(data):
        if kind == "data":
            data.save(source, overwrite=True)
        else:
            dglkg.partition(data, 2, source, method="random", overwrite=True)

    store(data)
    other = generated(1)
    dglkg.train(config, source, tmp_path / "run", on_epoch=lambda _: store(other))
    assert dglkg.Dataset.load(source).fingerprint == other.fingerprint
    assert dglkg.Dataset.load(tmp_path / "run").fingerprint == data.merged("valid").fingerprint
    assert not (tmp_path / "run/.work").exists()


def test_an_update_keeps_to_a_run_that_is_replaced_meanwhile(runs, tmp_path, monkeypatch):
    old, stage = shutil.copytree(runs["kgat"], tmp_path / "old"), job.stage
    dglkg.update(old, tmp_path / "wanted", fold_in=True, threads=1)
    dglkg.train(small("kgat"), generated(1), tmp_path / "other")

    def replace_and_stage(request):
        shutil.rmtree(old)
        shutil.copytree(tmp_path / "other", old)
        return stage(request)

    monkeypatch.setattr(job, "stage", replace_and_stage)
    dglkg.update(old, tmp_path / "found", fold_in=True, threads=1)
    assert_same_weights(tmp_path / "found", tmp_path / "wanted")


@pytest.mark.parametrize("repeated", [{}, {"recipe": "paper"}])
def test_a_resume_keeps_the_settings_that_it_does_not_repeat(model, repeated, data, tmp_path):
    config = small(model, epochs=3, patience=50, precision="float32", checkpoint_seconds=0, **repeated)
    dglkg.train(config, data, tmp_path / "whole")
    with pytest.raises(Stop):
        dglkg.train(config, data, tmp_path / "run", on_epoch=stop_after(1))
    dglkg.train(type(config)(**repeated), data, tmp_path / "run", resume=True)
    assert Run.open(tmp_path / "run").config == Run.open(tmp_path / "whole").config
    assert_same_weights(tmp_path / "run", tmp_path / "whole")


@pytest.mark.parametrize("epochs_before_the_stop", [1, 4], ids=["while choosing", "while refitting"])
def test_a_resume_finishes_a_refit(epochs_before_the_stop, data, tmp_path):
    config = small("kgat", epochs=3, refit=True)
    whole = dglkg.train(config, data, tmp_path / "whole")
    with pytest.raises(Stop):
        dglkg.train(config, data, tmp_path / "run", on_epoch=stop_after(epochs_before_the_stop))
    resumed = dglkg.train(dglkg.KGATConfig(), data, tmp_path / "run", resume=True)
    assert resumed["refit"] and resumed["valid"] == whole["valid"]
    assert_same_weights(tmp_path / "run", tmp_path / "whole")


def test_a_limit_on_steps_is_kept_until_more_epochs_are_asked_for(data, tmp_path):
    dglkg.train(small("kgat", epochs=5, max_steps=3), data, tmp_path / "run")
    first = dglkg.train(dglkg.KGATConfig(), data, tmp_path / "run", resume=True)
    second = dglkg.train(dglkg.KGATConfig(epochs=2), data, tmp_path / "run", resume=True)
    assert (first["epochs"], second["epochs"]) == (1, 2)
    assert second["seconds"] > first["seconds"] + history(tmp_path / "run")[1]["seconds"]


def test_a_resumed_update_keeps_its_epochs(runs, tmp_path):
    new = pd.DataFrame({"user": ["new"], "item": ["i1"]})
    dglkg.update(runs["kgat"], tmp_path / "run", interactions=new, epochs=1)
    assert dglkg.update(runs["kgat"], tmp_path / "run", interactions=new, resume=True)["epochs"] == 1


def test_a_partition_keeps_to_data_that_is_replaced_meanwhile(data, tmp_path, monkeypatch):
    data.save(tmp_path / "data")
    wanted = dglkg.partition(tmp_path / "data", 2, tmp_path / "wanted", method="random")
    write_parts = partitioning.folder.write_parts

    def replace_and_write(*arguments, **options):
        generated(1).save(tmp_path / "data", overwrite=True)
        return write_parts(*arguments, **options)

    monkeypatch.setattr(partitioning.folder, "write_parts", replace_and_write)
    assert dglkg.partition(tmp_path / "data", 2, tmp_path / "found", method="random") == wanted


def test_a_hybrid_keeps_to_a_given_run_that_is_removed_meanwhile(data, runs, tmp_path):
    kgat = shutil.copytree(runs["kgat"], tmp_path / "kgat")
    config = small("hybrid", kgat=kgat, epochs=1)
    dglkg.train(config, data, tmp_path / "run", on_epoch=lambda _: shutil.rmtree(kgat))
    kept, given = (Run.open(run).weights() for run in (tmp_path / "run", runs["kgat"]))
    assert (kept["kgat.entities"] == given["entities"]).all()


def test_an_update_needs_no_optimiser_state(runs, tmp_path):
    old = shutil.copytree(runs["kgat"], tmp_path / "old", ignore=shutil.ignore_patterns("optimiser-*"))
    assert dglkg.update(old, tmp_path / "new", fold_in=True)["refit"]


def test_a_refit_resumed_from_its_own_data_keeps_its_validation_figures(data, tmp_path):
    config, run = small("kgat", epochs=3, refit=True), tmp_path / "run"
    whole = dglkg.train(config, data, tmp_path / "whole")
    with pytest.raises(Stop):
        dglkg.train(config, data, run, on_epoch=stop_after(4))
    for _ in range(2):
        assert dglkg.train(dglkg.KGATConfig(), run / "data", run, resume=True)["valid"] == whole["valid"]


def test_a_resumed_hybrid_counts_the_time_before_its_stop(data, tmp_path):
    config, run = small("hybrid", leave_out=["kprn"]), tmp_path / "run"
    with pytest.raises(Stop):
        dglkg.train(config, data, run, on_epoch=stop_after(1))
    inner = Run.open(run / ".work/kgat")
    inner.progress.history[0]["seconds"] = 1e6
    inner.commit({})
    assert dglkg.train(config, data, run, resume=True)["seconds"] > 1e6
