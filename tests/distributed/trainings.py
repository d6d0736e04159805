"""Several trainings in one job, since starting ranks costs the most: `trainings.py FOLDER DEVICE`."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import dglkg
from dglkg.data.timeline import SPLITS
from dglkg.distributed.group import connect
from dglkg.paths.sample import finder
from tests.models import kgat_data
from tests.support import generated, small

STEADY = {"recipe": "whole-graph", "dropout": 0, "edge_dropout": 0, "precision": "float32"}


def tiny():
    """Fewer users than ranks, so some rank has an empty share of every batch."""
    liked = pd.DataFrame([("u", "a"), ("u", "b"), ("u", "c")], columns=["user", "item"])
    items = pd.DataFrame({"item": list("abcde")})
    return dglkg.Dataset.from_tables(liked[:2], valid=liked[2:], items=items)


def social():
    """Interactions have weights, and users have a fact and a friend."""
    data, users = generated(), np.arange(30)
    facts = [
        np.column_stack([users, 0 * users + 1, tails])
        for tails in (data.n_nodes - 1 - users % 3, users[::-1])
    ]
    triples = np.unique(np.concatenate([data.triples, *facts]), axis=0).astype(np.int32)
    weights = {split: {"weight": np.float32(1 + getattr(data, split)[:, 1] % 4)} for split in SPLITS}
    return replace(data, triples=triples, extras=weights)


CASES = {
    "tuned-torch": ("kgat", generated, {**STEADY, "kernel": "torch", "cold_share": 0.2}),
    "tuned-dgl": ("kgat", generated, {**STEADY, "kernel": "dgl", "aggregator": "graphsage", "l2": 0.01}),
    "social": ("kgat", kgat_data.social, {**STEADY, "layers": [4]}),
    "facts-in-layers": (
        "kgat",
        kgat_data.social,
        {**STEADY, "fact_weight": 0, "cold_share": 0.2, "loss": "bpr"},
    ),
    "paper-torch": (
        "kgat",
        generated,
        {**STEADY, "recipe": "paper", "batch_size": 40, "warm_start": True, "warm_epochs": 1},
    ),
    "paper-dgl": ("kgat", generated, {**STEADY, "recipe": "paper", "batch_size": 40, "kernel": "dgl"}),
    # Here the layers' gradient is nearly 0, and Adam turns its rounding into steps of the learning rate.
    "empty-torch": ("kgat", tiny, {**STEADY, "kernel": "torch", "layer_lr": 1e-5}),
    "empty-dgl": ("kgat", tiny, {**STEADY, "kernel": "dgl", "recipe": "paper"}),
    "kprn-tuned": ("kprn", generated, {"precision": "float32"}),
    "kprn-paper": (
        "kprn",
        generated,
        {"precision": "float32", "recipe": "paper", "batch_size": 60, "scorer_dim": 16},
    ),
    "kprn-social": ("kprn", social, {"precision": "float32", "hard_share": 1, "cold_share": 0.1}),
    "kprn-empty": ("kprn", tiny, {"precision": "float32"}),
}
# Each rank draws its own blocks, so these depend on the number of ranks.
SAMPLED = {
    "in-order": ("kgat", kgat_data.timed, {"layers": [], "history": 4, "fanout": 1}),
    "sampled-dgl": (
        "kgat",
        kgat_data.timed,
        {"kernel": "dgl", "graph_loss": True, "warm_start": True, "warm_epochs": 1},
    ),
    "sampled-social": ("kgat", kgat_data.social, {"loss": "bpr", "edge_dropout": 0.2}),
    "sampled-paper": ("kgat", generated, {"recipe": "paper", "batch_size": 40, "fanout": 3}),
    "sampled-empty": ("kgat", tiny, {}),
}
ALL_CASES = CASES | SAMPLED


def train_all(folder, device="cpu", cases=CASES):
    for name in cases:
        model, data, settings = ALL_CASES[name]
        dglkg.train(small(model, device=device, **settings), data(), folder / name)


def sample(out, workers=1):
    pairs = [(f"u{user}", f"i{item}") for user in range(30) for item in range(23)]
    return dglkg.PathSampler(generated(), workers=workers).write(pairs, out)


if __name__ == "__main__":
    folder, device, *cases = sys.argv[1:]
    train_all(Path(folder), device, cases or ALL_CASES)
    if device == "cpu":
        finder.PATHS_AT_ONCE = 1_600
        report = sample(Path(folder, "paths.parquet"), workers=2)
        connect().first(lambda: Path(folder, "paths.txt").write_text(str(report["by_pattern"])))
