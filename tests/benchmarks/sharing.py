"""KGAT's epoch with one thread and with the default, on an idle machine and beside one busy process.

`--spins 0,300,300000` compares values of GOMP_SPINCOUNT; the last is OpenMP's own default.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import dglkg
from dglkg.resources import usable_cores
from tests.benchmarks.common import command, options, show


def epoch_seconds(threads):
    with tempfile.TemporaryDirectory() as run:
        dglkg.train(
            dglkg.KGATConfig(recipe="whole-graph", epochs=chosen.epochs, threads=threads, device="cpu"),
            chosen.data,
            run,
        )
        lines = Path(run, "history.jsonl").read_text().splitlines()
    return statistics.median(json.loads(line)["seconds"] for line in lines)


def measure():
    row = {"idle, 1 thread": epoch_seconds(1), "idle, default": epoch_seconds(None)}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            row |= {"busy, 1 thread": epoch_seconds(1), "busy, default": epoch_seconds(None)}
        finally:
            busy.kill()
    return row | {"busy: default ÷ 1 thread": row["busy, default"] / row["busy, 1 thread"]}


if __name__ == "__main__":
    # `options` sets torch's threads, which is what the default starts from.
    chosen = options(__doc__, "data", threads=usable_cores(), epochs=3, spins="")
    if chosen.only:
        print(json.dumps(measure()))
    elif chosen.spins:
        again = ["-m", __spec__.name, *sys.argv[1:], "--only", "one"]
        show({spins: command(*again, GOMP_SPINCOUNT=spins)[0] for spins in chosen.spins.split(",")})
    else:
        show({"seconds an epoch": measure()})
