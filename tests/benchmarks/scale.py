"""Prepare, partition and one default epoch at 2 ranks, on the full-size graph and on ten times it."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.common import command, options, show
from tests.benchmarks.ranks import job_of

if __name__ == "__main__":
    chosen = options(__doc__, "amazon_book", scales="1,10")
    rows, first = {}, {}
    for scale in chosen.scales.split(","):
        with tempfile.TemporaryDirectory() as folder:
            tables, data = Path(folder, "tables"), Path(folder, "data")
            generate = [sys.executable, "-m", "tests.benchmarks.generated", chosen.amazon_book]
            subprocess.run([*generate, "--scale", scale, "--out", tables], check=True)
            flags = [
                word
                for name in ("interactions", "test", "triples")
                for word in (f"--{name}", tables / f"{name}.parquet")
            ]
            _, preparing = command("-m", "dglkg", "prepare", *flags, "--out", data, "--json")
            report, partitioning, figures, training = job_of(2, data, folder, 1, chosen.device)
        print(report, figures)
        stages = {"prepare": preparing, "partition": partitioning, "train command": training}
        stages["its epoch, a rank"] = {
            "wall s": figures["epoch s"],
            "peak MB": figures["idle MB"] + figures["MB above idle"],
        }
        for stage, cost in stages.items():
            base = first.setdefault(stage, cost)
            rows[f"{stage}, × {scale}"] = cost | {
                "time ×": cost["wall s"] / base["wall s"],
                "memory ×": cost["peak MB"] / base["peak MB"],
            }
    show(rows)
