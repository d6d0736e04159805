"""CPU seconds and peak memory of `dglkg prepare` on generated CSV files.

    python -m tests.benchmarks.preparing FOLDER [--triples N] [--interactions N] [--times] [--memory SIZE]

FOLDER keeps the generated files, so that another version of dglkg can be measured on them.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

BATCH = 2_000_000  # rows
RELATIONS = 40


def write_csv(path: Path, rows: int, columns: dict) -> None:
    """`columns` gives, for each heading, a function from a number of rows to that many ids."""
    if path.exists():
        return
    with pyarrow.csv.CSVWriter(path, pa.schema(dict.fromkeys(columns, pa.int64()))) as writer:
        for start in range(0, rows, BATCH):
            writer.write(pa.table({name: draw(min(BATCH, rows - start)) for name, draw in columns.items()}))


def measure(*arguments) -> dict[str, float]:
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("prepare failed")
    return {
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "wall_seconds": round(time.monotonic() - started, 1),
        "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--triples", type=int, default=26_000_000)
    parser.add_argument("--interactions", type=int, default=8_000_000)
    parser.add_argument("--times", action="store_true", help="give each interaction a second in two years")
    parser.add_argument("--memory")
    given = parser.parse_args()

    random = np.random.default_rng(0)
    nodes = (given.triples + given.interactions) // 20

    def skewed(count: int):
        return lambda rows: (count * random.random(rows) ** 2).astype(np.int64)

    given.folder.mkdir(exist_ok=True)
    triples, interactions = given.folder / "triples.csv", given.folder / "interactions.csv"
    entities, items, users = nodes * 7 // 10, nodes // 5, nodes * 3 // 10
    ends = {"head": skewed(entities), "relation": skewed(RELATIONS), "tail": skewed(entities)}
    write_csv(triples, given.triples, ends)
    times = {"timestamp": lambda rows: 1_700_000_000 + random.integers(63_000_000, size=rows)}
    columns = {"user": skewed(users), "item": skewed(items), **(times if given.times else {})}
    write_csv(interactions, given.interactions, columns)

    tables = ["--interactions", interactions, *(["--triples", triples] if given.triples else [])]
    output = ["--out", given.folder / "data", "--overwrite"]
    memory = ["--memory", given.memory] if given.memory else []
    idle = measure("-c", "import duckdb, dglkg.cli, dglkg.data.dataset")
    print(json.dumps({"idle": idle, "prepare": measure("-m", "dglkg", "prepare", *tables, *output, *memory)}))


if __name__ == "__main__":
    main()
