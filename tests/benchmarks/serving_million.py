"""KGAT on a generated catalogue of a million items: one request, its recall, and ranking in batches.

python -m tests.benchmarks.serving_million FOLDER

The run is made in FOLDER if it is not there. It takes one training step, since only its speed matters.
"""

import statistics
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dglkg
from dglkg.scoring.lists import batches, rows_at_once
from tests.benchmarks.common import options, peak_mb, show
from tests.benchmarks.serving_speed import latencies, requests

USERS, ITEMS_EACH, GENRES = 20_000, 20, 50


def generated(items):
    random = np.random.default_rng(0)
    liked = {
        "user": np.repeat(np.arange(USERS), ITEMS_EACH),
        "item": (items * random.random(USERS * ITEMS_EACH) ** 3).astype(int),
    }
    genres = np.char.add("genre ", random.integers(GENRES, size=items).astype(str))
    catalogue = pd.DataFrame({"item": np.arange(items), "genre": genres})
    return dglkg.Dataset.from_tables(
        pd.DataFrame(liked), items=catalogue, attributes="genre", split="90/0/10"
    )


def share_found(model, ids, **rules):
    """Of the exact top ten, which a batch of users gets. An item that ties with the tenth is as good."""
    tenth = model.recommend(ids, 10, **rules).groupby("user")["score"].min()
    found = [model.recommend(user, 10, **rules)["score"] >= tenth[user] - 1e-5 for user in ids]
    return {"share of the exact top ten": sum(each.sum() for each in found) / (10 * len(ids))}


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


if __name__ == "__main__":
    chosen = options(__doc__, "folder", threads=1, items=1_000_000, people=25, ranked=512, repeats=3)
    run = Path(chosen.folder)
    if not run.exists():
        dglkg.train(
            dglkg.KGATConfig(max_steps=1, start="xavier", threads=1, device="cpu"),
            generated(chosen.items),
            run,
        )
    model = dglkg.load(run, device="cpu", threads=1)
    scorer, users = model._scorer, np.arange(chosen.people)
    print(f"{scorer.data.n_items:,} items, width {scorer.item_vectors.shape[1]}")
    rules = {"where": {"genre": ["genre 1", "genre 2"]}, "max_per": {"genre": 5}}
    ruled = requests("with rules", model, users, **rules)
    show(latencies(requests("KGAT", model, users) | ruled, len(users)))
    ids = scorer.data.ids[: chosen.ranked].to_pylist()
    some = ids[: chosen.people]
    show({"KGAT": share_found(model, some), "with rules": share_found(model, some, **rules)})

    queries = model._list_maker.history.queries(np.arange(chosen.ranked))

    def product():
        for batch in batches(chosen.ranked, scorer.batch_size):
            vectors = scorer.query_vectors(queries[batch])
            for block in batches(scorer.data.n_items, rows_at_once(len(vectors))):
                vectors @ scorer.item_vectors[block].T

    ways = {
        "blocked product": product,
        "recommend": lambda: model.recommend(ids, 20),
        "evaluate": lambda: model.evaluate(k=20, sample=chosen.ranked),
    }
    rounds = [{name: cpu_seconds(work) for name, work in ways.items()} for _ in range(chosen.repeats)]
    medians = {name: statistics.median(each[name] for each in rounds) for name in ways}
    show(
        {name: {"CPU s": each, "ratio": each / medians["blocked product"]} for name, each in medians.items()}
    )
    print(f"peak memory: {peak_mb():,.0f} MB")
