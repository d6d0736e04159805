"""Test accuracy over seeds, beside the baselines. Each variant is a TOML inline table of settings.

`{facts=false}` trains on the data without its triples. Runs are kept in --out and resumed from there, so
other benchmarks can use them. KPRN is measured against 100 sampled negatives, and others by full ranking.
`--next 1` predicts each held-out event, repeats included, from those before it.
"""

import time
import tomllib
from pathlib import Path

import numpy as np

import dglkg
from dglkg.registry import model_spec
from tests.benchmarks.common import options, show

if __name__ == "__main__":
    chosen = options(
        __doc__, "model", "data", seeds="0,1,2", variants="{}", out="runs", k=20, sample=0, next=0
    )
    whole, rows, baselines = dglkg.Dataset.load(chosen.data), {}, {}
    protocol, names = (
        {"k": chosen.k, "sample": chosen.sample or None},
        [f"recall@{chosen.k}", f"ndcg@{chosen.k}"],
    )
    if chosen.next:
        protocol, names = (
            protocol | {"next": True, "include_seen": True},
            [f"hit@{chosen.k}", f"mrr@{chosen.k}"],
        )
    if chosen.model == "kprn":
        protocol, names = protocol | {"k": 10, "negatives": 100}, ["hit@10", "ndcg@10"]
    for variant in tomllib.loads(f"all = [{chosen.variants}]")["all"]:
        label, found = ",".join(f"{name}={value}" for name, value in variant.items()) or "default", []
        data = whole if variant.pop("facts", True) else whole.without_facts()
        for seed in map(int, chosen.seeds.split(",")):
            run = Path(chosen.out, f"{Path(chosen.data).name}-{chosen.model}-{label}-{seed}")
            config = model_spec(chosen.model).config(
                **variant, seed=seed, threads=chosen.threads, device=chosen.device
            )
            wall, cpu = time.perf_counter(), time.process_time()
            trained = dglkg.train(config, data, run, resume=True)
            cost = [trained["best_epoch"], time.perf_counter() - wall, time.process_time() - cpu]
            result = dglkg.load(run, device=chosen.device).evaluate(**protocol, baselines=not baselines)
            baselines |= result["baselines"]
            found.append([*(result["metrics"][name] for name in names), *cost])
        means, deviations = np.mean(found, 0), np.std(found, 0)
        rows[label] = {name: f"{means[n]:.4f} ± {deviations[n]:.4f}" for n, name in enumerate(names)}
        rows[label] |= {"seeds": len(found), "best epoch": means[2], "wall s": means[3], "CPU s": means[4]}
    print(chosen.model, Path(chosen.data).name, end="")
    show(
        rows | {baseline: {name: metrics[name] for name in names} for baseline, metrics in baselines.items()}
    )
