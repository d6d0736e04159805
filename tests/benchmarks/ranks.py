"""KGAT's default epoch at 1, 2 and 4 ranks of one thread: time, each rank's memory, and traffic."""

import json
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import dglkg
from dglkg.distributed.group import connect
from dglkg.models.kgat import trainer  # noqa: F401  An idle process has imported this.
from dglkg.partitioning import rank_bytes
from tests.benchmarks.common import command, options, peak_mb, show, torchrun


def one_rank(out):
    group = connect(chosen.device)
    idle = peak_mb()
    config = dglkg.KGATConfig(epochs=chosen.epochs, threads=1, device=chosen.device)
    clock = []
    dglkg.train(config, chosen.data, out, on_epoch=lambda row: clock.append(time.process_time()))
    # A rank's CPU time does not depend on other jobs, but leaves out its waits. The last epoch also saves.
    cpu = group.agree(lambda: statistics.median(later - earlier for earlier, later in pairwise(clock[:-1])))
    peaks, sent = zip(*group.agree(lambda: (peak_mb() - idle, group.bytes_sent / 2**20)), strict=True)
    epochs = [json.loads(line)["seconds"] for line in Path(out, "history.jsonl").read_text().splitlines()]
    if group.rank == 0:
        figures = {
            "epoch s": statistics.median(epochs),
            "CPU s an epoch": max(cpu),
            "MB above idle": max(peaks),
            "idle MB": idle,
        }
        print(json.dumps({**figures, "MB sent an epoch": max(sent) / len(epochs)}))


def job_of(ranks, data, folder, epochs, device):
    """Partition, then train. Returns the partition's report and cost, and the training's figures and cost."""
    parts = Path(folder, f"parts-{ranks}")
    report, partitioning = command(
        "-m", "dglkg", "partition", data, "--parts", ranks, "--out", parts, "--json"
    )
    flags = ["--only", Path(folder, f"run-{ranks}"), "--epochs", epochs, "--device", device]
    return (
        report,
        partitioning,
        *command(*torchrun(ranks), "-m", "tests.benchmarks.ranks", parts, *flags, OMP_NUM_THREADS="1"),
    )


if __name__ == "__main__":
    chosen = options(__doc__, "data", threads=1, epochs=5, ranks="1,2,4")
    if chosen.only:
        one_rank(chosen.only)
    else:
        rows = {}
        with tempfile.TemporaryDirectory() as folder:
            for ranks in chosen.ranks.split(","):
                report, _, row, _ = job_of(ranks, chosen.data, folder, chosen.epochs, chosen.device)
                first = next(iter(rows.values()), row)
                rows[f"{ranks} ranks"] = row | {
                    "speed-up": first["epoch s"] / row["epoch s"],
                    "by CPU time": first["CPU s an epoch"] / row["CPU s an epoch"],
                    "share of memory": row["MB above idle"] / first["MB above idle"],
                    "MB by formula": max(rank_bytes(**share) for share in report["shares"]) / 2**20,
                    **{name: report[name] for name in ("edge_cut", "edge_imbalance", "halo_share")},
                }
                print(report["shares"])
        show(rows)
