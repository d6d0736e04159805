"""KPRN's default epoch, with its planning and validation, at 1 and 2 ranks of one thread each.

Each rank is kept to one core of its own. With `--pin 0`, a lone rank samples its paths on an idle core.
"""

import json
import os
import re
import statistics
import tempfile
from pathlib import Path

import dglkg
from dglkg.distributed.group import connect
from tests.benchmarks.common import command, options, show, torchrun


def proportional_mb():
    """This process's memory, with each shared page divided among the processes that map it."""
    return int(re.search(r"Pss:\s+(\d+)", Path("/proc/self/smaps_rollup").read_text())[1]) / 1024


def one_rank(out):
    if chosen.pin:
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[int(os.environ["LOCAL_RANK"]) % len(cores)]])
    group, seconds, memory = connect(chosen.device), [], []

    def record(row):
        seconds.append(row["seconds"])
        memory.append(proportional_mb())

    config = dglkg.KPRNConfig(epochs=chosen.epochs, threads=1, device=chosen.device)
    dglkg.train(config, chosen.data, out, on_epoch=record)
    largest = max(group.agree(lambda: max(memory, default=0)))
    if group.rank == 0:
        # The first epoch also loads the compiled code.
        print(json.dumps({"epoch s": statistics.median(seconds[1:] or seconds), "MB a rank": largest}))


if __name__ == "__main__":
    chosen = options(__doc__, "data", threads=1, epochs=2, ranks="1,2", pin=1)
    if chosen.only:
        one_rank(chosen.only)
    else:
        rows = {}
        for ranks in chosen.ranks.split(","):
            flags = ["--epochs", chosen.epochs, "--device", chosen.device, "--pin", chosen.pin]
            with tempfile.TemporaryDirectory() as folder:
                script = ["-m", "tests.benchmarks.kprn_ranks", chosen.data, "--only", Path(folder, "run")]
                row, cost = command(*torchrun(ranks), *script, *flags, OMP_NUM_THREADS="1")
            first = next(iter(rows.values()), row)
            rows[f"{ranks} ranks"] = row | {
                "speed-up": first["epoch s"] / row["epoch s"],
                "CPU s": cost["CPU s"],
            }
        show(rows)
