"""KGAT's events a second at several numbers of ranks of one thread. `--batch-size` is for all ranks together.

The jobs take turns, and each figure is the median over the rounds.
"""

import json
import statistics
import tempfile
from pathlib import Path

from tests.benchmarks.common import command, options, show, torchrun


def job(source, run, ranks):
    """The figures of a job that ends after `--steps`."""
    settings = {"dim": chosen.dim, "precision": chosen.precision, "start": "xavier", "valid_size": 1}
    settings |= {"batch_size": chosen.batch_size} if chosen.batch_size else {}
    flags = [f"--set={name}={value}" for name, value in settings.items()]
    flags += ["--max-steps", chosen.steps, "--threads", 1, "--device", chosen.device, "--overwrite", "--json"]
    launcher = torchrun(ranks) if ranks > 1 else []
    result, cost = command(
        *launcher, "-m", "dglkg", "train", "kgat", source, "--out", run, *flags, OMP_NUM_THREADS="1"
    )
    size = json.loads((run / "manifest.json").read_text())["details"]["config"]["batch_size"]
    step = result["seconds_per_step"]
    return {
        "batch": size,
        "ms a step": 1000 * step,
        "events a second": size / step,
        "peak MB": cost["peak MB"],
    }


if __name__ == "__main__":
    flags = {"ranks": "1,2", "dim": 64, "precision": "float32", "batch_size": 0, "steps": 100, "rounds": 3}
    chosen = options(__doc__, "data", threads=1, **flags)
    with tempfile.TemporaryDirectory() as folder:
        sources = {int(ranks): chosen.data for ranks in chosen.ranks.split(",")}
        for ranks in set(sources) - {1}:
            sources[ranks] = Path(folder, f"parts-{ranks}")
            command(
                "-m", "dglkg", "partition", chosen.data, "--parts", ranks, "--out", sources[ranks], "--json"
            )
        rounds = [
            {ranks: job(source, Path(folder, "run"), ranks) for ranks, source in sources.items()}
            for _ in range(chosen.rounds)
        ]
    rows = {
        f"{ranks} ranks": {name: statistics.median(each[ranks][name] for each in rounds) for name in figures}
        for ranks, figures in rounds[0].items()
    }
    first = next(iter(rows.values()))["events a second"]
    show({name: row | {"speed-up": row["events a second"] / first} for name, row in rows.items()})
