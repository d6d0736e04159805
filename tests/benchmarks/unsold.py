"""Keep the interactions of a sixth of the items. Does KGAT suffer from the unsold rest of the catalogue?

It trains with the whole catalogue, and with only the items that were kept. It also checks the unsold items'
neighbours: how often the five most similar items share a value of --relation, beside five random items.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import dglkg
from dglkg.data.dataset import SPLITS
from tests.benchmarks.common import options, show


def sold_sixth(data):
    """The data without the unsold items, and with them."""
    items = np.array(data.catalogue.node_range)
    kept = np.ones(data.n_nodes, bool)
    kept[np.random.default_rng(0).permutation(items)[len(items) // 6 :]] = False
    splits = {split: getattr(data, split)[kept[getattr(data, split)[:, 1]]] for split in SPLITS}
    whole = replace(data, extras={}, **splits)

    numbers, triples = (
        (np.cumsum(kept) - 1).astype(np.int32),
        data.triples[kept[data.triples[:, [0, 2]]].all(1)],
    )
    triples[:, [0, 2]] = numbers[triples[:, [0, 2]]]
    nodes = {"ids": data.ids.filter(kept), "names": data.names.filter(kept), "types": data.types[kept]}
    return replace(
        whole, triples=triples, **nodes, **{name: numbers[pairs] for name, pairs in splits.items()}
    ), whole


def sharing(model, data, relation):
    """For 300 unsold items: the share of their similar items, and of random ones, with a value in common."""
    values = {item: set() for item in data.ids[data.catalogue.rows].to_pylist()}
    for head, _, tail in data.triples[data.triples[:, 1] == data.relations.index(relation)]:
        values[data.ids[head].as_py()].add(tail)
    random, items = np.random.default_rng(0), np.array(list(values))
    unsold = random.choice(items[data.history.sum(0) == 0], 300, replace=False).tolist()
    found = {
        "similar": lambda item: model.similar(item, k=5)["item"],
        "random": lambda item: random.choice(items, 5),
    }
    return {
        name: np.mean([bool(values[item] & values[other]) for item in unsold for other in others(item)])
        for name, others in found.items()
    }


if __name__ == "__main__":
    chosen = options(__doc__, "data", threads=1, relation="Genre")
    rows, sets = {}, sold_sixth(dglkg.Dataset.load(chosen.data))
    with tempfile.TemporaryDirectory() as folder:
        for name, data in zip(("sold items", "whole catalogue"), sets, strict=True):
            dglkg.train(
                dglkg.KGATConfig(threads=chosen.threads, device=chosen.device), data, Path(folder, name)
            )
            model = dglkg.load(Path(folder, name))
            metrics = model.evaluate(k=20)["metrics"]
            rows[name] = {key: metrics[key] for key in ("recall@20", "ndcg@20")}
        show(rows)
        show({f"share a {chosen.relation}": sharing(model, data, chosen.relation)})
