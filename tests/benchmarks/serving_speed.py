"""The time of one request in Python, beside the same request to implicit's ALS (pip install implicit).

OMP_NUM_THREADS=1 python -m tests.benchmarks.serving_speed KGAT_RUN [--hybrid RUN]
"""

import time

import numpy as np
import scipy.sparse as sp

import dglkg
from dglkg.scoring.queries import Queries
from tests.benchmarks.common import options, show

ROUNDS = 5


def latencies(contenders, count):
    """Each contender's times over `count` people. They take turns, so that a slow spell hits them all."""
    wall, cpu = ({name: [] for name in contenders} for _ in range(2))
    for people in np.array_split(np.arange(count), ROUNDS):
        for name, ask in contenders.items():
            ask(people[0])
            for person in people.tolist():
                wall_start, cpu_start = time.perf_counter(), time.process_time()
                ask(person)
                cpu[name].append(time.process_time() - cpu_start)
                wall[name].append(time.perf_counter() - wall_start)
    return {
        name: {
            "median ms": 1e3 * np.median(wall[name]),
            "95th percentile ms": 1e3 * np.percentile(wall[name], 95),
            "median CPU ms": 1e3 * np.median(cpu[name]),
        }
        for name in contenders
    }


def requests(name, model, users, **extra):
    """A known user, and a new one who liked all the same items."""
    data = model._data
    ids = data.ids.take(users).to_pylist()
    liked = [data.ids.take(data.catalogue.nodes(data.history[[user]].indices)).to_pylist() for user in users]
    return {
        f"{name}, known user": lambda person: model.recommend(ids[person], **extra),
        f"{name}, new user": lambda person: model.recommend(liked=liked[person], **extra),
    }


def als_requests(model, users):
    """ALS with KGAT's vectors as its factors. What the factors hold does not change its speed."""
    from implicit.cpu.als import AlternatingLeastSquares

    scorer, history = model._scorer, sp.csr_matrix(model._data.history)
    als = AlternatingLeastSquares(scorer.item_vectors.shape[1], num_threads=1)
    als.user_factors = scorer.query_vectors(Queries.of_users(model._data, users)).numpy()
    als.item_factors = scorer.item_vectors.numpy().copy()
    history.indices, history.indptr = history.indices.astype(np.int32), history.indptr.astype(np.int32)
    # ALS is given each row ready, as it has no ids to look up.
    rows = [history[user] for user in users]
    return {
        "ALS, known user": lambda person: als.recommend(person, rows[person]),
        "ALS, new user": lambda person: als.recommend(0, rows[person], recalculate_user=True),
    }


if __name__ == "__main__":
    chosen = options(__doc__, "run", threads=1, hybrid="", people=500)
    kgat = dglkg.load(chosen.run, device="cpu", threads=1)
    active = np.unique(kgat._data.train[:, 0])
    users = np.random.default_rng(0).permutation(active)[: chosen.people]
    print(f"{kgat._data.n_items:,} items, width {kgat._scorer.item_vectors.shape[1]}")
    show(latencies(als_requests(kgat, users) | requests("KGAT", kgat, users), len(users)))

    users = users[: len(users) // 5]
    explained = requests("KGAT with reasons", kgat, users, explain=True)
    if chosen.hybrid:
        hybrid = dglkg.load(chosen.hybrid, device="cpu", threads=1)
        explained |= requests("hybrid", hybrid, users)
        explained |= requests("hybrid with reasons", hybrid, users, explain=True)
    show(latencies(explained, len(users)))
