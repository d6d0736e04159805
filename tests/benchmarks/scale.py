"""Generate a graph with planted communities, prepare it, and cut it into one part for each community.

The default is a billion edges. If the disk cannot hold that, the largest graph that fits is used.
"""

import json
import shutil
import tempfile
from pathlib import Path

from tests.benchmarks.common import command, options, show

DISK_BYTES_PER_EDGE = 32  # the peak, with DATA, the temporary files and the parts

if __name__ == "__main__":
    defaults = {"edges": 10**9, "parts": 16, "memory": "6GB", "folder": tempfile.gettempdir()}
    chosen = options(__doc__, methods="auto", **defaults)
    edges = min(chosen.edges, shutil.disk_usage(chosen.folder).free // DISK_BYTES_PER_EDGE)
    if edges < chosen.edges:
        print(f"The disk of {chosen.folder} cannot hold {chosen.edges:,} edges; using {edges:,}.")

    rows, threads = {}, {"OMP_NUM_THREADS": str(chosen.threads)}
    with tempfile.TemporaryDirectory(dir=chosen.folder) as folder:
        tables, data, parts = (Path(folder, name) for name in ("tables", "data", "parts"))
        planted, _ = command(
            "-m", "tests.benchmarks.planted", tables, "--edges", edges, "--communities", chosen.parts
        )
        flags = [f"--{name}={tables / name}.parquet" for name in ("interactions", "triples")]
        flags += ["--split", "100/0/0", "--memory", chosen.memory, "--out", data, "--json"]
        summary, rows["`prepare`"] = command("-m", "dglkg", "prepare", *flags, **threads)
        shutil.rmtree(tables)
        nodes = summary["users"] + summary["items"] + summary["entities"]
        edges = 2 * (summary["triples"] + summary["interactions"]["train"])
        print(json.dumps({"nodes": nodes, "distinct edges": edges, **planted, **rows}), flush=True)

        for method in chosen.methods.split(","):
            flags = ["--parts", chosen.parts, "--method", method, "--out", parts, "--json"]
            flags += [] if method == "metis" else ["--memory", chosen.memory]
            report, cost = command("-m", "dglkg", "partition", data, *flags, **threads)
            rows[f"`partition`, {method}"] = cost | {
                **{name: report[name] for name in ("edge_cut", "edge_imbalance", "node_imbalance")},
                "GB written": sum(path.stat().st_size for path in parts.glob("*.dgl")) / 2**30,
            }
            shutil.rmtree(parts)
    show(rows)
