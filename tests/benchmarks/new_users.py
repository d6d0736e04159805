"""NDCG@20 on test when each user comes as someone new with their training items, beside their own."""

import numpy as np
import torch

import dglkg
from dglkg.evaluation.metrics import ranking_metrics
from dglkg.evaluation.protocols import Task
from tests.benchmarks.common import options, show

if __name__ == "__main__":
    chosen = options(__doc__, "run", split="test")
    model, data = dglkg.load(chosen.run, device=chosen.device), dglkg.Dataset.load(chosen.run)

    def as_someone_new(users):
        scores = torch.full((len(users), data.n_items), -torch.inf)
        for row, user in zip(scores, users, strict=True):
            liked = data.ids.take(data.train[data.train[:, 0] == user, 1]).to_pylist()
            frame = model.recommend(liked=liked, k=200)
            row[data.numbers(1, frame["item"]) - data.n_users] = torch.tensor(
                frame["score"].to_numpy(np.float32)
            )
        return scores

    own = model.evaluate(chosen.split, 20)["metrics"]["ndcg@20"]
    new = ranking_metrics(*Task.of(data, chosen.split).full_ranks(as_someone_new, 20), [20])["ndcg@20"]
    show({"ndcg@20": {"own vector": own, "--liked": new, "ratio": new / own}})
