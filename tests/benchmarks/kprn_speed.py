"""A KPRN training step at the paper's sizes, beside a padded nn.LSTM on the very same paths."""

import numpy as np
import torch

import dglkg
from tests.benchmarks.baselines import PaddedKPRN
from tests.benchmarks.common import answer, apart, median_seconds, options, show
from tests.benchmarks.trainers import trainer_for


def step_of(name, data):
    precision = "float32" if name.endswith("float32") else "auto"
    trainer = trainer_for(dglkg.KPRNConfig(recipe="paper", device=chosen.device, precision=precision), data)
    size, scoring = trainer.config.batch_size, trainer.scoring
    targets = np.random.default_rng(0).permutation(data.train)[:size]
    items = trainer._with_negatives(targets, torch.Generator())
    users, labels = np.repeat(targets[:, 0], items.shape[1]), (items == items[:, :1]).ravel()
    paths = scoring.finder(users, items.ravel())
    if name != "padded LSTM":
        return len(paths.pairs), lambda: trainer.step(
            scoring,
            scoring.tree(users, items.ravel(), paths),
            scoring.walk_counts(users, items.ravel()),
            size,
            1.0,
        )

    end = trainer.model.end_relation
    model = PaddedKPRN(data.n_nodes, len(data.type_names), end + 1, torch.device(chosen.device))
    relations = np.pad(paths.relations, ((0, 0), (0, 1)), constant_values=-1)
    arrays = (
        paths.nodes,
        data.types[paths.nodes],
        np.where(relations < 0, end, relations),
        paths.hops + 1,
        paths.pairs,
    )
    batch = [torch.tensor(array, dtype=torch.int64, device=chosen.device) for array in arrays]
    return len(paths.pairs), lambda: model.step(
        *batch, torch.tensor(labels, dtype=torch.float32, device=chosen.device)
    )


if __name__ == "__main__":
    chosen = options(__doc__, "data", repeats=5)
    if chosen.only:
        paths, step = step_of(chosen.only, dglkg.Dataset.load(chosen.data))
        answer(paths=paths, **{"step s": median_seconds(step, chosen.repeats)})
    else:
        rows = {name: apart(name) for name in ("dglkg", "dglkg, float32", "padded LSTM")}
        show({name: row | {"÷ ours": row["step s"] / rows["dglkg"]["step s"]} for name, row in rows.items()})
