"""Several trainings in one job, since starting ranks costs the most: `trainings.py FOLDER DEVICE`."""

import sys
from pathlib import Path

import pandas as pd

import dglkg
from dglkg.distributed.group import join
from dglkg.sampling import finder
from tests.support import generated, small

STEADY = {"dropout": 0, "edge_dropout": 0, "precision": "float32"}


def tiny():
    """Fewer users than ranks, so some rank has an empty share of every batch."""
    liked = pd.DataFrame([("u", "a"), ("u", "b"), ("u", "c")], columns=["user", "item"])
    items = pd.DataFrame({"item": list("abcde")})
    return dglkg.Dataset.from_tables(liked[:2], valid=liked[2:], items=items)


CASES = {
    "tuned-torch": ("kgat", generated, {**STEADY, "kernel": "torch", "cold_share": 0.2}),
    "tuned-dgl": ("kgat", generated, {**STEADY, "kernel": "dgl", "aggregator": "graphsage", "l2": 0.01}),
    "paper-torch": (
        "kgat",
        generated,
        {**STEADY, "recipe": "paper", "batch_size": 40, "warm_start": True, "warm_epochs": 1},
    ),
    "paper-dgl": ("kgat", generated, {**STEADY, "recipe": "paper", "batch_size": 40, "kernel": "dgl"}),
    "empty-torch": ("kgat", tiny, {**STEADY, "kernel": "torch"}),
    "empty-dgl": ("kgat", tiny, {**STEADY, "kernel": "dgl", "recipe": "paper"}),
    "kprn-tuned": ("kprn", generated, {"precision": "float32"}),
    "kprn-paper": ("kprn", generated, {"precision": "float32", "recipe": "paper", "batch_size": 60}),
    "kprn-empty": ("kprn", tiny, {"precision": "float32"}),
}


def train_all(folder, device="cpu", cases=CASES):
    for name in cases:
        model, data, settings = CASES[name]
        dglkg.train(small(model, device=device, **settings), data(), folder / name)


def sample(out, workers=1):
    pairs = [(f"u{user}", f"i{item}") for user in range(30) for item in range(23)]
    return dglkg.PathSampler(generated(), workers=workers).write(pairs, out)


if __name__ == "__main__":
    folder, device, *cases = sys.argv[1:]
    train_all(Path(folder), device, cases or CASES)
    if device == "cpu":
        finder.PATHS_AT_ONCE = 1_600
        report = sample(Path(folder, "paths.parquet"), workers=2)
        join().first(lambda: Path(folder, "paths.txt").write_text(str(report["by_pattern"])))
