"""Checkpoints, resuming and faults in one process. Every test holds for both models."""

import json
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dglkg
from dglkg import DglkgError
from dglkg.storage import Manifest, checksum
from dglkg.training.adam import Adam
from tests.support import (
    ROOT,
    assert_same_weights,
    finish,
    generated,
    history,
    small,
    small_flags,
    start,
    stored,
    wait_for,
)


def unlisted(run):
    files = {path.relative_to(run).as_posix() for path in run.rglob("*") if path.is_file()}
    listed = {*Manifest.read(run, "run").files, "manifest.json", ".lock"}
    return {name for name in files - listed if not name.startswith("tensorboard/")}


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
def test_stopping_and_resuming_equals_an_unbroken_run(model, recipe, data, tmp_path):
    def train(name, **settings):
        return dglkg.train(
            small(model, recipe=recipe, batch_size=16, patience=9, **settings),
            data,
            tmp_path / name,
            resume=True,
        )

    train("whole", epochs=4)
    assert train("broken", epochs=4, max_steps=1)["epochs"] == 1 and not history(tmp_path / "broken")
    assert len(dglkg.load(tmp_path / "broken").recommend("u0", 3)) == 3
    train("broken", epochs=2)
    train("broken", epochs=4)
    assert train("broken", epochs=4)["epochs"] == 4  # nothing is left to do
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")
    assert [row["loss"] for row in history(tmp_path / "whole")] == [
        row["loss"] for row in history(tmp_path / "broken")
    ]
    assert not unlisted(tmp_path / "broken")


def test_training_stops_early_and_serves_its_best_epoch(model, data, tmp_path):
    result = dglkg.train(small(model, epochs=60, patience=2), data, tmp_path / "run")
    scores = [row.get("ndcg@20", row.get("ndcg@10")) for row in history(tmp_path / "run")]
    assert result["epochs"] == len(scores) == result["best_epoch"] + 2 < 60
    assert scores.index(max(scores)) + 1 == result["best_epoch"]
    dglkg.train(small(model, epochs=result["best_epoch"]), data, tmp_path / "best")
    torch.testing.assert_close(
        stored(tmp_path / "run", which="served"), stored(tmp_path / "best"), rtol=0, atol=0
    )


def test_tensorboard_has_the_history(model, runs):
    events = EventAccumulator(str(runs[model] / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx([row["loss"] for row in history(runs[model])])


@pytest.mark.parametrize(("fault", "code"), [("kill-in-checkpoint", -9), ("full-disk", 2)])
def test_a_fault_in_a_checkpoint_keeps_the_one_before(model, fault, code, data_folder, runs, tmp_path):
    run = tmp_path / "run"
    command = ["train", model, data_folder, "--out", run, "--epochs", 2, *small_flags(model)]
    _, errors = finish(
        start(sys.executable, ROOT / "tests/faulty.py", fault, 0, tmp_path / "struck", *command), code
    )
    assert "Traceback" not in errors and len(history(run)) == 1
    assert len(dglkg.load(run).recommend("u0", 3)) == 3
    dglkg.train(small(model), data_folder, run, resume=True)
    assert_same_weights(run, runs[model])
    assert not unlisted(run)


@pytest.mark.parametrize(("model", "stop"), [("kgat", signal.SIGTERM), ("kprn", signal.SIGINT)])
def test_a_second_training_is_refused_and_a_signal_ends_the_first(model, stop, data_folder, tmp_path):
    run, endless = tmp_path / "run", ["--epochs", 10**6, "--set", "patience=1000000"]
    process = start(
        sys.executable,
        "-m",
        "dglkg",
        "train",
        model,
        data_folder,
        "--out",
        run,
        *endless,
        *small_flags(model),
    )
    try:
        wait_for(lambda: history(run), process)
        with pytest.raises(DglkgError, match="another training"):
            dglkg.train(small(model), data_folder, run, overwrite=True)
    finally:
        process.send_signal(stop)
    assert "Traceback" not in finish(process, 128 + stop)[1]
    config = small(model, epochs=len(history(run)) + 2, patience=10**6)
    dglkg.train(config, data_folder, run, resume=True)
    dglkg.train(config, data_folder, tmp_path / "whole")
    assert_same_weights(run, tmp_path / "whole")


@pytest.mark.parametrize(
    ("model", "phase"), [("kgat", "interaction"), ("kgat", "graph"), ("kprn", "interaction")]
)
def test_nan_names_its_phase_and_keeps_the_checkpoint(model, phase, data, tmp_path, monkeypatch):
    settings, descend = {"graph_loss": True} if phase == "graph" else {}, Adam.descend
    dglkg.train(small(model, **settings), data, tmp_path / "before")
    run = shutil.copytree(tmp_path / "before", tmp_path / "run")

    def spoilt(self, loss, *arguments):
        return descend(
            self,
            loss * float("nan") if ("projections" in self.weights) == (phase == "graph") else loss,
            *arguments,
        )

    monkeypatch.setattr(Adam, "descend", spoilt)
    with pytest.raises(DglkgError, match=f"NaN.* {phase} phase of epoch 3"):
        dglkg.train(small(model, epochs=3), data, run, resume=True)
    assert_same_weights(run, tmp_path / "before")


def test_what_may_not_be_resumed_or_replaced_is_refused(model, data, runs, tmp_path):
    run = shutil.copytree(runs[model], tmp_path / "run")
    other = "kprn" if model == "kgat" else "kgat"
    for config, source, options, message in [
        (small(model), data, {}, "resume=True.*overwrite=True"),
        (small(model, dim=4), data, {"resume": True}, "dim = 8, not 4"),
        (small(model), generated(1), {"resume": True}, "other data"),
        (small(other), data, {"resume": True}, f"is a {model} run"),
        (small(model), run, {"overwrite": True}, "would replace the input"),
        (small(model), tmp_path / "absent", {"overwrite": True}, "does not exist"),
    ]:
        with pytest.raises(DglkgError, match=message):
            dglkg.train(config, source, run, **options)
    assert_same_weights(run, runs[model])
    with pytest.raises(DglkgError, match="did not write it"):
        dglkg.train(small(model), data, tmp_path, overwrite=True)
    dglkg.train(small(other, epochs=1), generated(1), run, overwrite=True)
    assert len(history(run)) == 1 and not unlisted(run)


def test_any_damaged_file_is_named(model, runs, tmp_path):
    run = shutil.copytree(runs[model], tmp_path / "run", copy_function=shutil.copyfile)  # not read-only
    served = Manifest.read(run, "run").details["progress"]["served"]
    for name in [*Manifest.read(run, "run").files, "manifest.json"]:
        whole = (run / name).read_bytes()
        for damaged in (whole[:-9], whole.replace(b"e", b"f", 1) + b" "):
            (run / name).write_bytes(damaged)
            with pytest.raises(DglkgError, match=Path(name).name):
                Manifest.read(run, "run").verify()
            if name.startswith(("data/", "manifest", f"checkpoints/{served}/weights")):
                with pytest.raises(DglkgError, match=Path(name).name):
                    dglkg.load(run)
            else:  # Serving reads nothing else.
                assert len(dglkg.load(run).recommend("u0", 1)) == 1
        (run / name).write_bytes(whole)
    (run / "manifest.json").write_text(json.dumps({"dglkg_format": 99}))
    with pytest.raises(DglkgError, match="format version 99"):
        dglkg.load(run)


def test_a_strangers_run_cannot_reach_outside_its_folder(data, runs, tmp_path):
    run, secret = shutil.copytree(runs["kgat"], tmp_path / "run"), tmp_path / "outside" / "secret"
    secret.parent.mkdir()
    secret.write_text("mine")
    (run / ".work").symlink_to(secret.parent)
    with pytest.raises(DglkgError, match="link"):
        dglkg.train(small("kgat", epochs=3), data, run, resume=True)
    manifest = Manifest.read(run, "run")
    served = manifest.details["progress"]["served"]
    (run / f"checkpoints/{served}/weights-1").mkdir()
    manifest.files[f"checkpoints/{served}/weights-1/../../../../outside/secret"] = checksum(secret)
    manifest.write()
    with pytest.raises(DglkgError, match="outside"):
        dglkg.load(run)
    assert list(secret.parent.iterdir()) == [secret]


def test_a_signal_that_arrives_in_a_finaliser_still_ends_the_command():
    script = """
import signal, time, dglkg.cli
class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
def command(prog_name):
    Garbage()
    time.sleep(20)
dglkg.cli.app = command
dglkg.cli.main()
"""
    assert "Traceback" not in finish(start(sys.executable, "-c", script), 128 + signal.SIGTERM)[1]
