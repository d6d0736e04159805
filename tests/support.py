"""Small generated data sets, and ways to run dglkg as its users do."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file

import dglkg
from dglkg.registry import model_spec

ROOT = Path(__file__).parent.parent
ENVIRONMENT = {
    **os.environ,
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": str(ROOT),
    "OMP_NUM_THREADS": "1",
    **({"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}),
}
SMALL = {
    "kgat": {
        "dim": 8,
        "relation_dim": 6,
        "layers": [8, 4],
        "batches": 3,
        "negatives": 8,
        "graph_batch_size": 64,
    },
    "kprn": {"dim": 8, "hidden": 8, "scorer_dim": 4, "walks": 32, "per_pair": 6, "batch_size": 16},
}
SMALL["hybrid"] = {"part_settings": dict(SMALL), "ranker_steps": 30}
SMALL |= {model: {"dim": 6, "batches": 3, "negatives": 4} for model in ("mf", "nfm", "cke", "fmg")}
SMALL["cke"] |= {"relation_dim": 5, "graph_batch_size": 32}
SMALL["fmg"] |= {"rank": 4}


def small(model, **settings):
    """Settings under which any registered model trains on the generated data in a moment."""
    config = model_spec(model).config
    brief = {"epochs": 2} if "epochs" in config.model_fields else {}
    return config(**{**brief, **SMALL.get(model, {}), "threads": 1, "device": "cpu", **settings})


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {toml(each)}" for name, each in value.items()) + "}"
    return json.dumps(value)


def small_flags(model):
    sets = [
        word for name, value in SMALL.get(model, {}).items() for word in ("--set", f"{name}={toml(value)}")
    ]
    return [*sets, "--threads", "1", "--device", "cpu"]


def tables(seed=0, users=30, items=24, each=7, entities=8):
    """Random interactions and triples, with parallel edges, a self-loop, a leaf and an untouched item."""
    random = np.random.default_rng(seed)
    liked = [(f"u{u}", f"i{i}") for u in range(users) for i in random.choice(items - 1, each, replace=False)]
    triples = [
        (f"i{i}", f"r{random.integers(3)}", f"e{random.integers(entities)}")
        for i in range(items)
        for _ in "ab"
    ]
    triples += [
        ("i0", "r0", "e0"),
        ("i0", "r1", "e0"),
        ("e0", "r2", "e1"),
        ("e1", "r2", "e1"),
        ("i1", "sequel", "i2"),
    ]
    return {
        "interactions": pd.DataFrame(liked, columns=["user", "item"]),
        "triples": pd.DataFrame([*triples, ("i3", "r0", "leaf")], columns=["head", "relation", "tail"]),
        "items": pd.DataFrame(
            {"item": [f"i{i}" for i in range(items)], "title": [f"Film {i}" for i in range(items)]}
        ),
    }


def generated(seed=0, split="70/15/15", **sizes):
    return dglkg.Dataset.from_tables(**tables(seed, **sizes), item_name="title", split=split)


def hops(data):
    """Every (head, relation, tail) of the training graph by number, with inverse r as 2r + 1."""
    stored = [(u, 0, i) for u, i in data.train.tolist()] + data.triples.tolist()
    return sorted([(h, 2 * r, t) for h, r, t in stored] + [(t, 2 * r + 1, h) for h, r, t in stored])


def named_hops(data):
    nodes = list(zip(data.ids.to_pylist(), [data.type_names[kind] for kind in data.types], strict=True))
    return {(nodes[h], data.relations[r // 2], bool(r % 2), nodes[t]) for h, r, t in hops(data)}


def assert_real_path(path, graph):
    """The graph has this path. A group such as "3 people" stands for any user."""
    nodes = list(zip(path["nodes"], path["types"], strict=True))
    named = [node for node in nodes if not re.fullmatch(r"[\d,]+ people|someone", node[0])]
    assert 1 <= len(nodes) - 1 <= 6 and len(set(named)) == len(named)
    reached = {nodes[0]}
    for relation, inverse, node in zip(path["relations"], path["inverse"], nodes[1:], strict=True):
        tails = {tail for head, *hop, tail in graph if head in reached and hop == [relation, bool(inverse)]}
        reached = (
            tails & {node} if node in named else {tail for tail in tails if tail[1] == "user"} - {*named}
        )
    assert reached == {nodes[-1]}


def stored(run, kind="weights", which="last"):
    """A checkpoint's tensors, with the ranks' rows put back in order."""
    checkpoint = json.loads((Path(run) / "manifest.json").read_text())["details"]["progress"][which]
    shards = [load_file(path) for path in sorted(Path(run).glob(f"checkpoints/{checkpoint}/{kind}-*"))]
    order = torch.cat([shard.pop("numbers") for shard in shards]).argsort()
    return {
        name: torch.cat([shard[name] for shard in shards])[order] if name.endswith("entities") else tensor
        for name, tensor in shards[0].items()
    }


def assert_same_weights(run, other, tolerance=0.0):
    torch.testing.assert_close(stored(run), stored(other), rtol=tolerance, atol=tolerance)


def history(run):
    path = Path(run) / "history.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def start(*words, cwd=None, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job ignores Ctrl-C, and would pass that on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen(list(map(str, words)), env=ENVIRONMENT | variables, cwd=cwd, **pipes)


def finish(process, code=0):
    try:
        out, errors = process.communicate(timeout=400)
    finally:
        process.terminate()  # torchrun ends its ranks
    assert process.returncode == code, errors[-4000:]
    return out, errors


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(ranks, *words, restarts=0, **variables):
    where = ["--master-addr", "127.0.0.1", "--master-port", free_port(), "--max-restarts", restarts]
    return start(
        sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks, *where, *words, **variables
    )


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.02)


def assert_same_training(run, other, tolerance=1e-4):
    """The same losses, validation, weights and gradients (Adam's running means of them)."""
    for ours, theirs in zip(history(run), history(other), strict=True):
        torch.testing.assert_close(
            ours | {"seconds": 0}, theirs | {"seconds": 0}, rtol=tolerance, atol=tolerance / 10
        )
    assert_same_weights(run, other, tolerance)
    torch.testing.assert_close(
        stored(run, "optimiser"), stored(other, "optimiser"), rtol=10 * tolerance, atol=tolerance / 50
    )
