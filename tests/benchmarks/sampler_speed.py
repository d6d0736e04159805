"""Paths a second for training pairs, on one core and on two, beside a plain Python search.

Each time includes the walks. "sampled" stops at arrays of numbers; "written" ends with the Parquet file.
"""

import os
import random
import tempfile
import time

import numpy as np
import pandas as pd

import dglkg
from dglkg.distributed.group import connect
from tests.benchmarks.baselines import python_adjacency, python_paths
from tests.benchmarks.common import answer, apart, options, show


def ours(data, pairs, cores, written):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    dglkg.PathSampler(data).sample([data.ids.take(pairs[0]).to_pylist()])  # loads the compiled code
    sampler = dglkg.PathSampler(data, max_hops=chosen.max_hops, workers=cores)
    frame = pd.DataFrame(
        {name: data.ids.take(ends).to_pandas() for name, ends in zip(("user", "item"), pairs.T, strict=True)}
    )
    start = time.perf_counter()
    if written:
        with tempfile.TemporaryDirectory() as folder:
            paths = sampler.write(frame, f"{folder}/paths.parquet")["paths"]
    else:
        paths = sum(len(found.paths.pairs) for found in sampler._find(*pairs.T, connect()))
    return paths, time.perf_counter() - start


def plain(data, pairs):
    adjacency, rng = python_adjacency(data), random.Random(0)
    some = rng.sample(pairs.tolist(), 300)
    start = time.perf_counter()
    # 16 a pair, as ours; in a graph of items and attributes only odd lengths have paths.
    per_length = 16 // ((chosen.max_hops - 1) // 2)
    paths = sum(
        len(python_paths(adjacency, user, item, chosen.max_hops, per_length, rng)) for user, item in some
    )
    return paths, time.perf_counter() - start


CONTENDERS = {
    "sampled, 1 core": lambda *inputs: ours(*inputs, 1, False),
    "sampled, 2 cores": lambda *inputs: ours(*inputs, 2, False),
    "written, 1 core": lambda *inputs: ours(*inputs, 1, True),
    "written, 2 cores": lambda *inputs: ours(*inputs, 2, True),
    "plain Python": plain,
}

if __name__ == "__main__":
    chosen = options(__doc__, "data", threads=1, max_hops=5)
    if chosen.only:
        data = dglkg.Dataset.load(chosen.data)
        paths, spent = CONTENDERS[chosen.only](data, data.train.astype(np.int64))
        answer(paths=paths, **{"paths a second": paths / spent})
    else:
        rows = {name: apart(name) for name in CONTENDERS}
        slowest = rows["plain Python"]["paths a second"]
        show({name: row | {"÷ plain": row["paths a second"] / slowest} for name, row in rows.items()})
