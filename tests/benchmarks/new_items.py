"""Accuracy among items that are held out whole: KGAT, and the TF-IDF similarity of their facts."""

import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import dglkg
from dglkg.evaluation.metrics import ranking_metrics
from dglkg.evaluation.protocols import Task
from dglkg.scoring.top import best_of
from tests.benchmarks.common import options, show


def tf_idf(data, task):
    """Score an item by the summed cosine between its attributes and those of the user's items."""
    items, _, values = data.triples[data.catalogue.holds(data.triples[:, 0])].T
    pairs = (data.catalogue.columns(items), values)
    has = sp.csr_array((np.ones(len(items), bool), pairs), (data.n_items, data.n_nodes)) * 1.0
    weighted = has * (np.log((1 + data.n_items) / (1 + has.sum(0))) + 1)
    unit = (weighted / np.maximum(np.sqrt(weighted.power(2).sum(1)), 1e-12)[:, None]).tocsr()
    scores = data.history[task.users] @ (unit @ unit.T).toarray().astype(np.float32)
    return ranking_metrics(*task.ranks(best_of(scores, task.excluded(slice(None)), task.allowed, 20)), [20])


if __name__ == "__main__":
    chosen = options(__doc__, "data", threads=1, split="test")
    data = dglkg.Dataset.load(chosen.data)
    rows = {"TF-IDF": tf_idf(data, Task.of(data, chosen.split))}
    with tempfile.TemporaryDirectory() as folder:
        dglkg.train(dglkg.KGATConfig(threads=chosen.threads, device=chosen.device), data, Path(folder, "run"))
        rows["KGAT"] = dglkg.load(Path(folder, "run")).evaluate(chosen.split, 20)["metrics"]
    show({name: {key: row[key] for key in ("recall@20", "ndcg@20")} for name, row in rows.items()})
