"""A run survives a failed replacement, an interruption and readers, and says what it serves."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import pytest
import torch

import dglkg
from dglkg import DglkgError
from dglkg.data.demo import demo_catalogue
from dglkg.runs import claim
from dglkg.runs.run import Run
from dglkg.storage import checksums
from tests.support import assert_same_weights, generated, history, small, stored


def test_a_failed_replacement_leaves_the_old_run_and_its_advice_works(data, runs, tmp_path):
    run = shutil.copytree(runs["kgat"], tmp_path / "run")
    before = checksums(run)
    with pytest.raises(DglkgError, match="epoch 1.*lower lr and overwrite=True"):
        dglkg.train(small("kgat", lr=1e30), generated(1), run, overwrite=True)
    assert checksums(run) == before
    dglkg.train(small("kgat", lr=0.01), generated(1), run, overwrite=True)
    assert dglkg.Dataset.load(run).fingerprint == generated(1).fingerprint and len(history(run)) == 2


@pytest.mark.parametrize("moves", [0, 3, 7])
def test_a_replacement_that_is_killed_while_its_files_move_is_finished_by_a_resume(
    moves, runs, tmp_path, monkeypatch
):
    run, other, replace = shutil.copytree(runs["popularity"], tmp_path / "run"), generated(1), Path.replace
    dglkg.train(small("kgat"), other, tmp_path / "whole")
    shutil.copytree(tmp_path / "whole", run / claim.NEXT, ignore=shutil.ignore_patterns(".lock"))
    left = iter(range(moves))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(Path, "replace", lambda *paths: (next(left), replace(*paths)))
        claim.promote(run)
    dglkg.train(small("kgat"), other, run, resume=True)
    assert_same_weights(run, tmp_path / "whole")
    assert not (run / claim.NEXT).exists()


def test_the_reported_metrics_are_those_of_the_served_weights(tmp_path):
    data, run, config = demo_catalogue(), tmp_path / "run", small("kgat", batches=4, start="xavier")
    assert dglkg.train(config.model_copy(update={"max_steps": 7}), data, run)["best_epoch"] == 2
    result = dglkg.train(config.model_copy(update={"epochs": 1}), data, run, resume=True)
    assert result["valid"] == pytest.approx(dglkg.load(run).evaluate("valid", 20)["metrics"])


def test_a_committed_checkpoint_is_never_written_again(data, tmp_path):
    names = []
    for _ in range(2):
        dglkg.train(small("kgat", max_steps=1), data, tmp_path / "run", resume=True)
        names.append(Run.open(tmp_path / "run").progress.served)
    assert names[0] != names[1] and [path.name for path in tmp_path.glob("run/checkpoints/*")] == names[1:]


def test_a_run_loads_while_it_trains(data, tmp_path):
    data, run, enough = data.merged("valid"), tmp_path / "run", threading.Event()
    dglkg.train(small("kgat", epochs=1), data, run)

    def stop(row):
        if enough.is_set():
            raise InterruptedError

    with ThreadPoolExecutor(1) as thread:
        training = thread.submit(
            dglkg.train, small("kgat", epochs=10**6), data, run, resume=True, on_epoch=stop
        )
        try:
            scores = set()
            while len(scores) < 15 and not training.done():
                scores.add(dglkg.load(run).score([("u0", "i0")])["score"][0])
        finally:
            enough.set()
    assert isinstance(training.exception(), InterruptedError)


def test_a_checkpoint_that_vanishes_under_a_reader_is_read_again(data, tmp_path, monkeypatch):
    data, run, weights = data.merged("valid"), tmp_path / "run", Run.weights
    dglkg.train(small("kgat", epochs=1), data, run)

    def train_on_first(self):
        monkeypatch.setattr(Run, "weights", weights)
        dglkg.train(small("kgat", epochs=2), data, run, resume=True)
        return weights(self)

    monkeypatch.setattr(Run, "weights", train_on_first)
    assert dglkg.load(run).recommend("u0").equals(dglkg.load(run).recommend("u0")) and len(history(run)) == 2


def test_rare_checkpoints_keep_the_best_epoch_and_the_same_weights(data, tmp_path):
    on_disk, config = [], small("kgat", epochs=60, patience=3)
    dglkg.train(config, data, tmp_path / "often")
    dglkg.train(
        config.model_copy(update={"checkpoint_seconds": 1e6}),
        data,
        tmp_path / "rarely",
        on_epoch=lambda row: on_disk.append(len(history(tmp_path / "rarely"))),
    )
    assert on_disk == [0] * (len(on_disk) - 1) + [len(history(tmp_path / "often"))]
    for which in ("served", "last"):
        torch.testing.assert_close(
            *(stored(tmp_path / name, which=which) for name in ("often", "rarely")), rtol=0, atol=0
        )


def test_a_resume_keeps_the_stored_value_of_a_setting_that_is_left_out(data, runs, tmp_path):
    run = shutil.copytree(runs["kgat"], tmp_path / "run")
    dglkg.train(dglkg.KGATConfig(epochs=3), data, run, resume=True)
    assert Run.open(run).config.dim == small("kgat").dim != dglkg.KGATConfig().dim and len(history(run)) == 3


def test_a_refit_trains_again_on_train_and_valid_for_the_best_number_of_epochs(data, tmp_path):
    config = small("kgat", epochs=60, patience=2)
    chosen = dglkg.train(config, data, tmp_path / "chosen")
    for _ in range(2):  # The second call finds nothing left to do.
        result = dglkg.train(config.model_copy(update={"refit": True}), data, tmp_path / "refit", resume=True)
        assert (result["epochs"], result["valid"]) == (chosen["best_epoch"], chosen["valid"])
    again = Run.open(tmp_path / "chosen").config.model_copy(update={"epochs": chosen["best_epoch"]})
    dglkg.train(again, data.merged("valid"), tmp_path / "by hand")
    assert_same_weights(tmp_path / "refit", tmp_path / "by hand")
    assert dglkg.load(tmp_path / "refit").evaluate()["interactions"] == len(data.test)
    with pytest.raises(DglkgError, match="refit"):
        dglkg.load(tmp_path / "refit").evaluate("valid")


def test_an_interrupted_refit_resumes_in_either_stage(data, tmp_path):
    config = small("kgat", epochs=3, refit=True)
    dglkg.train(config, data, tmp_path / "whole")

    def interrupt(row):
        raise KeyboardInterrupt

    interruptions = 0
    while True:
        try:
            dglkg.train(config, data, tmp_path / "broken", resume=True, on_epoch=interrupt)
            break
        except KeyboardInterrupt:
            interruptions += 1
    assert interruptions == 3 + len(history(tmp_path / "whole"))
    assert_same_weights(tmp_path / "broken", tmp_path / "whole")


def test_without_flock_a_stale_lock_is_named(data, tmp_path, monkeypatch):
    monkeypatch.setattr(claim, "FileLock", filelock.SoftFileLock)
    (tmp_path / "run").mkdir()
    (tmp_path / "run/.lock").write_text("1\nanother-host\n")
    with pytest.raises(DglkgError, match="remove .*run/.lock"):
        dglkg.train(small("popularity"), data, tmp_path / "run", resume=True)
