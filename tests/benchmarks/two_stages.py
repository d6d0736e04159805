"""KGAT alone, with the walks, and with KPRN too, on all test users.

With --whole, a DATA prepared from the same files with `--split 100/0/0`, the epochs and the blend chosen
on validation are used to train again on everything, as published results do.
"""

from pathlib import Path

import dglkg
from dglkg.config import CONFIGS
from tests.benchmarks.common import options, show


def trained(data, epochs):
    """The two runs and their best epochs. They share their folders with the accuracy benchmark."""
    runs = {model: Path(chosen.out, f"{Path(data).name}-{model}-default-0") for model in CONFIGS}
    where = {"threads": chosen.threads, "device": chosen.device}
    best = {
        model: dglkg.train(CONFIGS[model](**where, **epochs.get(model, {})), data, run, resume=True)[
            "best_epoch"
        ]
        for model, run in runs.items()
    }
    return runs, best


if __name__ == "__main__":
    chosen = options(__doc__, "data", whole="", out="runs", kprn_epochs=30)
    (runs, best), blend = trained(chosen.data, {"kprn": {"epochs": chosen.kprn_epochs}}), None
    if chosen.whole:
        blend = dglkg.load(runs["kgat"], rerank=runs["kprn"], device=chosen.device)._scorer.blend
        runs, _ = trained(chosen.whole, {model: {"epochs": epochs} for model, epochs in best.items()})
    result = dglkg.load(runs["kgat"], rerank=runs["kprn"], blend=blend, device=chosen.device).evaluate(
        k=20, baselines=True
    )
    print(Path(chosen.data).name, f"{result['users']} users, best epochs {best}, blend {result['blend']}")
    rows = result["stages"] | result["baselines"]
    show({name: {key: row[key] for key in ("recall@20", "ndcg@20")} for name, row in rows.items()})
