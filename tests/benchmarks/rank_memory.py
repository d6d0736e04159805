"""The largest process of each step from `prepare` to `export`, for KGAT alone and on several ranks.

The graph is generated. Training takes two steps.
"""

import tempfile
from pathlib import Path

from tests.benchmarks.common import command, options, show, torchrun

IDLE = "import dglkg.models.kgat.trainer; print(0)"
USERS = 10_000  # They are served in batches, as `--all-users` would serve them.


def peak(*words, ranks=1):
    """The peak of the command's largest process, in MB."""
    launcher = torchrun(ranks) if ranks > 1 else []
    _, cost = command(*launcher, "-m", "dglkg", *words, "--json", OMP_NUM_THREADS="1")
    print(words[0], ranks, cost, flush=True)
    return cost["peak MB"]


def job(data, users, folder, ranks):
    parts, run = folder / "parts", folder / "run"
    settings = ["--set", f"dim={chosen.dim}", "--set", "max_steps=2", "--threads", 1]
    return {
        "partition": peak("partition", data, "--parts", ranks, "--memory", "1GB", "--out", parts),
        "train": peak("train", "kgat", parts, "--out", run, *settings, ranks=ranks),
        "evaluate": peak("evaluate", run, "--sample", 1000, ranks=ranks),
        "recommend": peak("recommend", run, "--users", users, "--out", folder / "top.parquet", ranks=ranks),
        "export": peak("export", run, "--out", folder / "vectors", ranks=ranks),
    }


if __name__ == "__main__":
    chosen = options(__doc__, threads=1, edges=64_000_000, ranks=4, dim=64)
    idle, rows = command("-c", IDLE)[1]["peak MB"], {}
    with tempfile.TemporaryDirectory() as name:
        tables, data, users = Path(name, "tables"), Path(name, "data"), Path(name, "users.txt")
        users.write_text("".join(f"{user}\n" for user in range(USERS)))
        command("-m", "tests.benchmarks.planted", tables, "--edges", chosen.edges)
        flags = [f"--{table}={tables / table}.parquet" for table in ("interactions", "triples")]
        prepare = peak("prepare", *flags, "--split", "98/1/1", "--memory", "1GB", "--out", data)
        for ranks in (1, chosen.ranks):
            rows[f"{ranks} ranks"] = {"prepare": prepare, **job(data, users, Path(name, str(ranks)), ranks)}
    above_idle = {label: max(row.values()) - idle for label, row in rows.items()}
    show({label: rows[label] | {"share": above_idle[label] / above_idle["1 ranks"]} for label in rows})
    print(f"An idle process holds {idle:.0f} MB. The share compares the largest peaks above that.")
