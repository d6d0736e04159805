"""Run the GPU tests, time training and serving on a generated graph, and print one table.

Without a GPU it runs the tests of the pretend GPU, and times the CPU on a smaller graph. Whatever has not
ended after `--minutes` is stopped and marked, so the table always appears in time.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import dglkg
from dglkg.graph.backend import dgl, dgl_has_cuda
from tests.benchmarks.common import options, seconds, show, torchrun
from tests.benchmarks.planted import write_planted

STEPS = {"kgat": 40, "kprn": 24}


def run(*words):
    """Run `python WORDS` until the deadline. Returns its outcome in a word, and its last line of output."""
    if time.monotonic() > deadline:
        return "out of time", ""
    variables = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", **os.environ}
    with subprocess.Popen(
        [sys.executable, *map(str, words)], stdout=subprocess.PIPE, text=True, env=variables
    ) as process:
        try:
            output, _ = process.communicate(timeout=deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            process.terminate()
            return "out of time", ""
    if process.returncode:
        print(output, file=sys.stderr)
    return "FAILED" if process.returncode else "ok", "".join(output.splitlines()[-1:])


def train(folder, model, ranks, **settings):
    launcher = torchrun(ranks)
    flags = [
        "--out",
        folder / model,
        "--overwrite",
        "--max-steps",
        STEPS[model],
        "--device",
        device,
        "--json",
    ]
    flags += [f"--set={name}={value}" for name, value in {"valid_size": 100, **settings}.items()]
    outcome, line = run(*launcher * (ranks > 1), "-m", "dglkg", "train", model, folder / "data", *flags)
    if outcome != "ok":
        return {"outcome": outcome}
    result = json.loads(line)
    return {"outcome": outcome, "ms a step": 1000 * result["seconds_per_step"], "loss": result["loss"]}


def serve(folder, model):
    outcome, line = run("-m", __spec__.name, "--only", folder / model)
    return {"outcome": outcome, **(json.loads(line) if outcome == "ok" else {})}


def time_serving(run):
    loaded, data = dglkg.load(run, device=device), dglkg.Dataset.load(run)
    users = data.ids[: min(data.n_users, 5000)].to_pylist()
    loaded.recommend(users[:10])  # the first call compiles and allocates
    print(json.dumps({"users a second": len(users) / seconds(lambda: loaded.recommend(users))}))


def measure(folder):
    """Yields each row's name and its figures. The most important come first."""
    outcome, summary = run(
        "-m", "pytest", "-q", f"tests/distributed/test_{'gpu' if gpus else 'pretend_gpu'}.py"
    )
    yield "tests" if gpus else "tests of the pretend GPU", {"outcome": f"{outcome}: {summary}"}

    write_planted(folder, chosen.edges, communities=8)
    tables = {name: folder / f"{name}.parquet" for name in ("interactions", "triples")}
    dglkg.Dataset.from_tables(**tables).save(folder / "data")
    for model in STEPS:
        yield f"{model}, float32", train(folder, model, 1, precision="float32")
    yield "kgat, recommending", serve(folder, "kgat")
    for model in STEPS:
        ranks = max(gpus, 2)
        yield f"{model}, float32, {ranks} ranks", train(folder, model, ranks, precision="float32")
        if gpus:
            yield f"{model}, bfloat16", train(folder, model, 1, precision="bfloat16")
    yield "kgat, float32, whole graph", train(folder, "kgat", 1, precision="float32", recipe="whole-graph")
    if dgl_has_cuda():
        yield "kgat, float32, torch kernel", train(folder, "kgat", 1, precision="float32", kernel="torch")


if __name__ == "__main__":
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    device = "cuda" if gpus else "cpu"
    chosen = options(
        __doc__, threads=torch.get_num_threads(), edges=8_000_000 if gpus else 400_000, minutes=9.5
    )
    deadline = time.monotonic() + 60 * chosen.minutes
    if chosen.only:
        time_serving(chosen.only)
        sys.exit()
    with tempfile.TemporaryDirectory() as temporary:
        rows = dict(measure(Path(temporary)))
    hardware = f"{gpus} × {torch.cuda.get_device_name()}" if gpus else "No GPU: these are figures of the CPU"
    print(
        f"\n{hardware}. torch {torch.__version__}, DGL {dgl.__version__}, {chosen.edges:,} generated edges."
    )
    show(rows)
    sys.exit(not all(row["outcome"].startswith("ok") for row in rows.values()))
