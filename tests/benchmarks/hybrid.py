"""The hybrid's accuracy on one data set, whole and with one thing changed at a time.

--variants is a comma-separated choice of: default, refit, kprn, one-cut, no-facts, no-counts, no-time, and
sold and unsold, which keep the interactions of a sixth of the items, without and with the rest of the
catalogue. Variants of one seed share their KGAT run, and a finished run in --out is not trained again.
--kgat gives the KGAT run of the first seed. `--next 1` predicts each next event, with repeats.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd

import dglkg
from tests.benchmarks.common import options, show
from tests.benchmarks.unsold import sold_sixth

SETTINGS = {
    "refit": {"refit": True},
    "kprn": {"models": ["kprn"]},
    "one-cut": {"cuts": 1},
    "no-counts": {"leave_out": ["counts", "relations"]},
    "no-time": {"leave_out": ["time"]},
}
OTHER_DATA = {
    "no-facts": dglkg.Dataset.without_facts,
    "sold": lambda data: sold_sixth(data)[0],
    "unsold": lambda data: sold_sixth(data)[1],
}
METRICS, SHORT_HISTORY = ("recall", "ndcg", "mrr"), 2


def trained(config, data, name):
    folder = Path(chosen.out, f"{Path(chosen.data).name}-{name}-{config.seed}")
    began = time.process_time()
    dglkg.train(config, data, folder, resume=True)
    print(f"{folder.name}: {time.process_time() - began:.0f} CPU s", flush=True)
    return folder


def measure(data, variant, seed):
    common = {"seed": seed, "threads": chosen.threads, "device": chosen.device}
    if variant in OTHER_DATA:
        data = OTHER_DATA[variant](data)
        kgat = trained(dglkg.KGATConfig(**common), data, f"kgat-{variant}")
    else:
        kgat = (seed == 0 and chosen.kgat) or trained(dglkg.KGATConfig(**common), data, "kgat")
    run = trained(
        dglkg.HybridConfig(kgat=kgat, **SETTINGS.get(variant, {}), **common), data, f"hybrid-{variant}"
    )
    k, table = chosen.k, run.with_suffix(".parquet")
    result = dglkg.load(run).evaluate(
        chosen.split,
        sorted({k, 10}),
        next=bool(chosen.next),
        include_seen=bool(chosen.next),
        new_items=bool(chosen.new_items),
        sample=chosen.sample or None,
        baselines=bool(chosen.baselines),
        per_user=table,
        overwrite=True,
    )
    recall = result["metrics"][f"recall@{k}"]
    print(variant, seed, f"left out {result['left_out']}, {result['users']:,} users, recall {recall:.4f}")

    row = {name: result["metrics"][f"{name}@{k}"] for name in METRICS}
    row |= {f"{name}@10": result["metrics"][f"{name}@10"] for name in METRICS if chosen.next}
    row |= {f"KGAT's {name}": result["stages"]["kgat"][f"{name}@{k}"] for name in METRICS}
    for group in ("items_with_history", "items_without_history"):
        row[f"recall, {group}"] = result["groups"][group]["metrics"].get(f"recall@{k}", np.nan)
    row |= {
        f"popularity's {name}": result["baselines"]["popularity"][f"{name}@{k}"]
        for name in METRICS
        if chosen.baselines
    }
    users = pd.read_parquet(table)
    lengths = np.diff(data.history.indptr)[data.numbers(0, users["user"])]
    row["recall, short histories"] = users[f"recall@{k}"][lengths <= SHORT_HISTORY].mean()
    return row


if __name__ == "__main__":
    chosen = options(
        __doc__,
        "data",
        out="runs",
        variants="default",
        next=0,
        kgat="",
        seeds=1,
        k=20,
        split="test",
        sample=0,
        new_items=0,
        baselines=0,
    )
    whole, rows = dglkg.Dataset.load(chosen.data), {}
    for each in chosen.variants.split(","):
        found = pd.DataFrame([measure(whole, each, seed) for seed in range(chosen.seeds)])
        rows[each] = {**found.mean(), "recall's deviation": found["recall"].std()}
    show(rows)
