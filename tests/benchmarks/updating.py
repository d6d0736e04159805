"""Updates against a full training: `updating MODEL DATA [--full RUN]`.

A tenth of the training interactions comes late: all those of 3% of the users and of 3% of the items, which
the first training never hears of, and others at random. They arrive in one update, and in five smaller ones.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dglkg
from dglkg.registry import model_spec


def frames(data):
    ids = np.array(data.ids.to_pylist(), object)
    splits = {
        name: pd.DataFrame(ids[getattr(data, name)], columns=["user", "item"])
        for name in ("train", "valid", "test")
    }
    # Entities get a prefix, so that none is taken for an item with the same id.
    named = np.where(data.types > 1, "entity " + ids, ids)
    heads, relations, tails = data.triples.T
    facts = {"head": named[heads], "relation": np.array(data.relations)[relations], "tail": named[tails]}
    return splits, pd.DataFrame(facts)


def ndcg(run, splits, split):
    """NDCG@10 on the whole of a split, whichever part of it the run's own data holds."""
    held, seen = splits[split], pd.concat([splits[name] for name in ("train", "valid") if name != split])
    had, wanted = (frame.groupby("user")["item"].agg(set).to_dict() for frame in (seen, held))
    users = np.random.default_rng(0).permutation(sorted(wanted))[: ARGUMENTS.users]
    top = dglkg.load(run, threads=1).recommend(users, 40, skip_unknown=True, include_seen=True)
    gains, total = 1 / np.log2(np.arange(10) + 2), 0.0
    for user, items in top.groupby("user")["item"]:
        hits = [item in wanted[user] for item in items if item not in had.get(user, ())][:10]
        total += gains[: len(hits)] @ hits / gains[: len(wanted[user])].sum()
    return total / len(users)


def timed(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def main(folder):
    data, random = dglkg.Dataset.load(ARGUMENTS.data), np.random.default_rng(0)
    splits, facts = frames(data)
    train, config = splits["train"], model_spec(ARGUMENTS.model).config(threads=1)
    users, items = (
        random.permutation(train[side].unique())[: int(0.03 * train[side].nunique())] for side in train
    )

    def is_absent(frame):
        return frame["user"].isin(users) | frame["item"].isin(items)

    rest = (0.1 - is_absent(train).mean()) / (1 - is_absent(train).mean())
    late = is_absent(train) | (random.random(len(train)) < rest)
    late_facts = facts["head"].isin(items) | facts["tail"].isin(items)
    valid, seconds = splits["valid"], {}
    full = ARGUMENTS.full or folder / "full"
    if not ARGUMENTS.full:
        seconds["full"] = timed(lambda: dglkg.train(config, data, full))
    first = dglkg.Dataset.from_tables(
        train[~late], valid=valid[~is_absent(valid)], triples=facts[~late_facts], split="100/0/0"
    )
    dglkg.train(config, first, folder / "0 of 5", resume=True)

    def update(old, new, rows, triples):
        options = {"interactions": rows, "triples": triples, "threads": 1, "overwrite": True}
        seconds[new] = timed(lambda: dglkg.update(folder / old, folder / new, **options))

    update("0 of 5", "one update", train[late], facts[late_facts])
    runs = {"full": full, "0 of 5": folder / "0 of 5", "one update": folder / "one update"}
    if ARGUMENTS.five:
        batch, told = random.integers(5, size=late.sum()), ~late_facts
        for step in range(5):
            rows = train[late][batch == step]
            now = ~told & (facts["head"].isin(rows["item"]) | facts["tail"].isin(rows["item"]))
            update(f"{step} of 5", f"{step + 1} of 5", rows, facts[now] if now.any() else None)
            told |= now
        runs["5 of 5"] = folder / "5 of 5"
    for name, run in runs.items():
        score = ndcg(run, splits, ARGUMENTS.split)
        print(f"{name}: {ARGUMENTS.split} NDCG@10 {score:.4f}, {seconds.get(name, 0):.1f} CPU s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--full", type=Path, help="a run on all of DATA, in place of training one")
    parser.add_argument("--work", type=Path, help="a folder to keep the runs in")
    parser.add_argument("--split", default="test")
    parser.add_argument("--users", type=int)
    parser.add_argument("--no-five", dest="five", action="store_false")
    ARGUMENTS = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(ARGUMENTS.work or Path(scratch))
