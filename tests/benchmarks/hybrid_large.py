"""The memory of the default hybrid on DATA of a `planted` graph: training it, and serving it with reasons."""

from pathlib import Path

from tests.benchmarks.common import options, show
from tests.benchmarks.large_training import watched

USERS = 200

if __name__ == "__main__":
    chosen, rows = options(__doc__, "data", "folder", threads=1, ranks=1, epochs=1), {}
    run, users, top = (Path(chosen.folder, name) for name in ("run", "users", "top.parquet"))
    train = "train", "hybrid", chosen.data, "--out", run, "--epochs", chosen.epochs, "--overwrite"
    result, rows["train"] = watched(*train, "--threads", chosen.threads, ranks=chosen.ranks)
    print(result)
    users.write_text("user\n" + "".join(f"{user}\n" for user in range(USERS)))
    rows["recommend"] = watched("recommend", run, "--users", users, "--explain", "--out", top, "--overwrite")[
        1
    ]
    show(rows)
