"""Each partitioning method's edge cut and imbalance, on DATA folders: `cuts DATA[,DATA...]`."""

import tempfile
import time
from pathlib import Path

import dglkg
from tests.benchmarks.common import options, show

if __name__ == "__main__":
    chosen = options(__doc__, "data", threads=1, parts="2,8,32")
    rows = {}
    for data in map(Path, chosen.data.split(",")):
        for parts in map(int, chosen.parts.split(",")):
            row = rows[f"`{data.name}`, {parts} parts"] = {}
            for method in ("metis", "stream"):
                with tempfile.TemporaryDirectory() as folder:
                    start = time.process_time()
                    report = dglkg.partition(data, parts, folder, method=method)
                row[f"{method} cut"] = report["edge_cut"]
                row[f"{method} imbalance"] = max(report["node_imbalance"], report["edge_imbalance"])
                row[f"{method} halo"] = report["halo_share"]
                row[f"{method} CPU s"] = time.process_time() - start
            row["stream ÷ metis"] = row["stream cut"] / row["metis cut"]
    show(rows)
