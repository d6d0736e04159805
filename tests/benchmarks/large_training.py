"""Train KGAT on DATA or PARTS of a `planted` graph, stop it, resume it, and serve it from one process.

The first job is ended at its first checkpoint after `--minutes` of epochs, and the second adds one epoch.
`--edges` and `--communities` must be those that generated the graph.
"""

import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from tests.benchmarks.common import options, show, torchrun
from tests.benchmarks.planted import planted_ids
from tests.support import ENVIRONMENT, history

USERS = 500


def watched(*words, ranks=1, until=lambda: False):
    """A command's JSON, and its cost. The system can drop mapped files, so memory is also given without."""
    launcher, began = torchrun(ranks) if ranks > 1 else [], time.perf_counter()
    command = map(str, [sys.executable, *launcher, "-m", "dglkg", *words, "--json"])
    process, peaks = psutil.Popen(list(command), stdout=subprocess.PIPE, env=ENVIRONMENT), np.zeros(3)
    while process.poll() is None and not until():
        with suppress(psutil.Error):
            sizes = [each.memory_info() for each in (process, *process.children(recursive=True))]
            heaps = [each.rss - each.shared for each in sizes]
            peaks = np.maximum(peaks, [max(each.rss for each in sizes), max(heaps), sum(heaps)])
        time.sleep(0.1)
    if process.poll() is None:
        process.terminate()
    elif process.returncode:
        sys.exit(f"{words} failed")
    output = process.communicate()[0]
    names = ["largest process GB", "without mapped files", "the same, all processes"]
    cost = {"wall s": time.perf_counter() - began, **dict(zip(names, peaks / 2**30, strict=True))}
    print(words[0], cost, flush=True)
    return json.loads(output) if not process.returncode else {}, cost


def share_in_own_community(users, items):
    """Of these pairs of ids. A list that is the same for everyone gets one in `--communities`."""
    members = planted_ids(np.random.default_rng(0), chosen.edges, chosen.communities)[:2]
    of_user, of_item = (each.ravel().argsort() // each.shape[1] for each in members)
    return float(np.mean(of_user[users.astype(int)] == of_item[items.astype(int)]))


if __name__ == "__main__":
    flags = {"edges": 10**9, "communities": 16, "ranks": 2, "minutes": 20.0, "dim": 64, "export": 0}
    chosen, rows = options(__doc__, "data", "folder", threads=1, **flags), {}
    run, users, top, vectors = (
        Path(chosen.folder, name) for name in ("run", "users", "top.parquet", "vectors")
    )
    settings = {
        "dim": chosen.dim,
        "precision": "float32",
        "valid_size": 1_000,
        "checkpoint_seconds": 0,
        "patience": 100,
    }
    train = [
        "train",
        "kgat",
        chosen.data,
        "--out",
        run,
        "--threads",
        1,
        *(f"--set={k}={v}" for k, v in settings.items()),
    ]

    def long_enough():
        return sum(row["seconds"] for row in history(run)) > 60 * chosen.minutes

    _, rows["train"] = watched(*train, ranks=chosen.ranks, until=long_enough)
    result, rows["resume"] = watched(
        *train, "--resume", "--epochs", len(history(run)) + 1, ranks=chosen.ranks
    )
    size = json.loads((run / "manifest.json").read_text())["details"]["config"]["batch_size"]
    print(*history(run), sep="\n")
    print(f"{size / result['seconds_per_step']:,.0f} events a second, in steps of {size:,}")

    users.write_text("user\n" + "".join(f"{user}\n" for user in range(USERS)))
    _, rows["recommend"] = watched("recommend", run, "--users", users, "--out", top, "--overwrite")
    lists = pd.read_parquet(top)
    print("in the user's own community:", share_in_own_community(lists["user"], lists["item"]))
    found, rows["evaluate"] = watched("evaluate", run, "--sample", 1_000)
    print("KGAT", found["metrics"])
    if chosen.export:
        _, rows["export"] = watched("export", run, "--out", vectors)
        shutil.rmtree(vectors)

    popular = Path(chosen.folder, "popular")
    watched("train", "popularity", chosen.data, "--out", popular)
    watched("recommend", popular, "--users", users, "--out", top, "--overwrite")
    lists = pd.read_parquet(top)
    print("popularity, in the user's own community:", share_in_own_community(lists["user"], lists["item"]))
    print("popularity", watched("evaluate", popular, "--sample", 1_000)[0]["metrics"])
    show(rows)
