"""Recall@20 among items held out whole: KGAT without triples and with them, two stages, and TF-IDF."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch

import dglkg
from dglkg.evaluation.metrics import ranking_metrics
from dglkg.evaluation.protocols import Task
from tests.benchmarks.common import options, show


def tf_idf(data, task):
    """The summed cosine similarity of an item's attributes to those of the user's items."""
    items, _, values = data.triples.T
    has = (
        sp.csr_array(
            (np.ones(len(items), bool), (items - data.n_users, values)), (data.n_items, data.n_nodes)
        )
        * 1.0
    )
    weighted = has * (np.log((1 + data.n_items) / (1 + has.sum(0))) + 1)
    unit = (weighted / np.maximum(np.sqrt(weighted.power(2).sum(1)), 1e-12)[:, None]).tocsr()
    similarity, liked = (unit @ unit.T).toarray(), Task.of(data, "valid").earlier
    return ranking_metrics(
        *task.full_ranks(lambda users: torch.from_numpy(liked[users] @ similarity), 20), [20]
    )


if __name__ == "__main__":
    chosen = options(__doc__, "data", out="runs", split="test")
    data, where = dglkg.Dataset.load(chosen.data), {"threads": chosen.threads, "device": chosen.device}
    bare, kgat, kprn = (
        Path(chosen.out, f"{Path(chosen.data).name}-{name}") for name in ("bare", "kgat", "kprn")
    )
    dglkg.train(dglkg.KGATConfig(**where), replace(data, triples=data.triples[:0]), bare, resume=True)
    dglkg.train(dglkg.KGATConfig(**where), data, kgat, resume=True)
    dglkg.train(dglkg.KPRNConfig(**where, epochs=2, init=kgat), data, kprn, resume=True)
    result = dglkg.load(kgat, rerank=kprn).evaluate(chosen.split, 20, baselines=True)
    rows = {
        "kgat, no triples": dglkg.load(bare).evaluate(chosen.split, 20)["metrics"],
        **result["stages"],
        "facts walk": result["baselines"]["facts"],
        "TF-IDF": tf_idf(data, Task.of(data, chosen.split)),
    }
    print(result["blend"])
    show({name: {key: row[key] for key in ("recall@20", "ndcg@20")} for name, row in rows.items()})
