"""A hybrid run's CPU milliseconds for each user: in a batch, alone, and with reasons for ten items."""

import statistics
import time

import numpy as np

import dglkg
from tests.benchmarks.common import options, show


def milliseconds(work):
    began = time.process_time()
    work()
    return 1000 * (time.process_time() - began)


def one_by_one(requests, **how):
    times = [milliseconds(lambda each=each: model.recommend(k=10, **each, **how)) for each in requests][5:]
    return {"median": statistics.median(times), "99th percentile": np.percentile(times, 99)}


if __name__ == "__main__":
    chosen = options(__doc__, "run", threads=1, users=200)
    model, data = dglkg.load(chosen.run, threads=chosen.threads), dglkg.Dataset.load(chosen.run)
    numbers = np.random.default_rng(0).permutation(np.flatnonzero(np.diff(data.history.indptr)))
    users = data.ids.take(numbers[: 10 * chosen.users]).to_pylist()
    likes = dglkg.Queries.of_users(data, numbers[: chosen.users]).likes  # in order of time, with repeats
    histories = np.split(data.catalogue.nodes(likes.columns), likes.offsets[1:-1])
    requests = {
        "known user": [{"users": user} for user in users[: chosen.users]],
        "visitor": [{"liked": data.ids.take(items).to_pylist()} for items in histories],
    }
    rows = {}
    for name, each in requests.items():
        rows[name], rows[f"{name}, with reasons"] = one_by_one(each), one_by_one(each, explain=True)
    rows["in a batch"] = {"mean": milliseconds(lambda: model.recommend(users, k=20)) / len(users)}
    show(rows)
