"""Kill a training at random moments and resume it each time. It must end as an unbroken run does."""

import random
import sys
import tempfile
import time
from pathlib import Path

import psutil

import dglkg
from dglkg.storage import Manifest
from tests.benchmarks.common import options
from tests.support import assert_same_weights, finish, generated, history, small_flags, start, torchrun


def launch(folder, out, epochs):
    words = [
        "-m",
        "dglkg",
        "train",
        chosen.model,
        folder / "data",
        "--out",
        out,
        "--epochs",
        epochs,
        "--resume",
    ]
    words += ["--set", "patience=1000000", *small_flags(chosen.model)]
    return start(sys.executable, *words) if chosen.ranks == 1 else torchrun(chosen.ranks, *words)


def last_change(run):
    return (run / "manifest.json").exists() and (run / "manifest.json").stat().st_mtime_ns


def epochs_done(run):
    return len(history(run))


def kill_somewhere(process, run, moments, sign):
    """Start-up dwarfs a small epoch, so the clock starts when this attempt changes `sign(run)`."""
    before = sign(run)
    while sign(run) == before:
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.005)
    time.sleep(moments.uniform(0, chosen.window))
    family = psutil.Process(process.pid).children(recursive=True)
    (moments.choice(family) if chosen.ranks > 1 else process).kill()
    process.communicate(timeout=60)
    assert not psutil.wait_procs(family, timeout=10)[1], "a process was left running"


if __name__ == "__main__":
    chosen = options(__doc__, "model", threads=1, kills=30, ranks=1, window=0.5)
    with tempfile.TemporaryDirectory() as name:
        folder, moments, reached = Path(name), random.Random(0), []
        generated().save(folder / "data")
        run, whole = folder / "run", folder / "whole"
        for kill in range(chosen.kills):
            # Half the kills fall while the run starts or resumes, and half once it has gained an epoch.
            kill_somewhere(launch(folder, run, 10**6), run, moments, (last_change, epochs_done)[kill % 2])
            reached.append(epochs_done(run))
        for out in (run, whole):
            finish(launch(folder, out, reached[-1] + 3))
        assert_same_weights(run, whole)
        assert dglkg.load(run).recommend().equals(dglkg.load(whole).recommend())
        files = {
            path.relative_to(run).as_posix()
            for path in run.rglob("*")
            if path.is_file() and "tensorboard" not in path.parts
        }
        assert files - {".lock", "manifest.json"} == set(Manifest.read(run, "run").files)
        print(
            f"killed after epochs {reached}; the weights equal an unbroken run's, and nothing is left behind"
        )
