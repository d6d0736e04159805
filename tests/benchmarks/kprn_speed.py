"""A KPRN training step on paths that are already sampled, with each way of running the LSTM.

"padded LSTM" is a plain nn.LSTM at the paper's sizes, so it is run only with `--recipe paper`.
"""

import time

import numpy as np
import torch

import dglkg
from dglkg.distributed.group import connect
from dglkg.models.kprn import lstm, network
from dglkg.models.kprn.starting_weights import starting_weights
from dglkg.models.kprn.trainer import KPRNTrainer
from tests.benchmarks.baselines import PaddedKPRN
from tests.benchmarks.common import answer, apart, median_seconds, options, show


def our_step(trainer, users, items, paths):
    graph, size = trainer.whole_graph, len(users) // (1 + trainer.config.negatives)
    counts = graph.counts(trainer.config, trainer.data.history, users, trainer.data.catalogue.columns(items))
    log_chances, weights = (
        np.zeros((size, len(users) // size), np.float32),
        np.full(size, 1 / size, np.float32),
    )
    return lambda: trainer.step(graph.batch(users, items, paths, counts), log_chances, weights, 1.0)


def padded_step(trainer, users, items, paths):
    data, end, device = trainer.data, trainer.whole_graph.end_relation, torch.device(chosen.device)
    model = PaddedKPRN(data.n_nodes, len(data.type_names), end + 1, device)
    relations = np.pad(paths.relations, ((0, 0), (0, 1)), constant_values=-1)
    arrays = paths.nodes, data.types[paths.nodes], np.where(relations < 0, end, relations), paths.hops + 1
    batch = [torch.tensor(array, dtype=torch.int64, device=device) for array in (*arrays, paths.pairs)]
    labels = torch.arange(len(users), device=device) % (1 + trainer.config.negatives) == 0
    return lambda: model.step(*batch, labels.float())


def measure(name):
    data = dglkg.Dataset.load(chosen.data)
    precision = "float32" if name.endswith("float32") else "auto"
    config = dglkg.KPRNConfig(recipe=chosen.recipe, device=chosen.device, precision=precision, valid_size=0)
    trainer = KPRNTrainer(config, data, connect(chosen.device))
    trainer.model.load_state_dict(starting_weights(config, data))
    targets = np.random.default_rng(0).permutation(len(data.train))[: config.batch_size]
    examples = trainer.negatives.draw(targets, trainer.whole_graph, 1, trainer.group)
    users = data.train[examples.rows, 0].repeat(1 + config.negatives)
    items = data.catalogue.nodes(examples.columns.ravel())
    paths = trainer.whole_graph.finder(config, data)(users, items)
    if name == "plain torch":
        network.fused_lstm = lstm.plain_lstm
    step = (padded_step if name == "padded LSTM" else our_step)(trainer, users, items, paths)
    step()
    began = time.process_time()
    wall = median_seconds(step, chosen.repeats, warm_up=0)
    answer(
        paths=len(paths.pairs), **{"step s": wall, "CPU s": (time.process_time() - began) / chosen.repeats}
    )


if __name__ == "__main__":
    chosen = options(__doc__, "data", repeats=5, recipe="paper")
    if chosen.only:
        measure(chosen.only)
    else:
        others = ["dglkg, float32", "padded LSTM"] if chosen.recipe == "paper" else ["plain torch"]
        rows = {name: apart(name) for name in ("dglkg", *others)}
        show({name: row | {"÷ ours": row["step s"] / rows["dglkg"]["step s"]} for name, row in rows.items()})
