"""Train every registered model on a GPU and call every verb on it: `every_verb.py real|pretend FOLDER`.

It also runs under torchrun. Each rank writes FOLDER/rank-N.json with the outcome of each check: the
traceback of a failure, or what the check measured.
"""

import json
import os
import re
import sys
import time
import traceback
import tracemalloc
from collections import Counter
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import dglkg
from dglkg.config import TrainConfig
from dglkg.distributed.group import connect
from dglkg.registry import model_names
from tests.distributed import pretend_gpu
from tests.distributed.trainings import CASES
from tests.support import generated, small, tables

PRETEND_COMMAND, REAL_COMMAND = (["-m", "tests.distributed.every_verb", kind] for kind in ("pretend", "real"))
PAIRS = [(f"u{user}", f"i{item}") for user in range(3) for item in range(8)]


def train_and_use(folder, model):
    """Returns how many operations ran on the pretend GPU."""
    before, run, group = pretend_gpu.counts["gpu operations"], folder / model, connect("cuda")
    config = small(model, device="cuda")
    if isinstance(config, TrainConfig):  # so that a checkpoint is loaded on the GPU too
        dglkg.train(config.model_copy(update={"epochs": 1}), generated(), run)
    dglkg.train(config, generated(), run, resume=True)

    loaded = dglkg.load(run, device="cuda")
    loaded.evaluate(baselines=True)
    loaded.evaluate(negatives=5)
    loaded.recommend(k=3)
    loaded.recommend("u0", k=2, candidates=[f"i{item}" for item in range(12)])
    loaded.recommend(liked=["i1", "i2"], k=2)
    on_gpu, on_cpu = (each.score(PAIRS)["score"] for each in (loaded, dglkg.load(run, device="cpu")))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3)
    for optional_verb in (
        partial(loaded.recommend, "u0", liked=["i1"], k=2, explain=True),
        partial(loaded.explain, "u0", "i3"),
        partial(loaded.similar, ["i0"]),
        *[partial(loaded.export, folder / f"{model}-vectors")] * (group.size == 1),
    ):
        try:
            optional_verb()
        except dglkg.DglkgError as refusal:
            assert re.search("vectors|no paths", str(refusal))  # some models have none
    if group.size == 1:
        loaded.report(folder / f"{model}.html")
    return pretend_gpu.counts["gpu operations"] - before


def train_case(folder, name):
    """Other recipes, and ranks that have nothing to do."""
    model, data, settings = CASES[name]
    dglkg.train(small(model, device="cuda", **settings), data(), folder / name)


def host_work_of_an_epoch(folder, edges_per_node):
    """What KGAT's second epoch does on the host, on a graph that always has the same nodes."""
    random, count = np.random.default_rng(0), 200 * edges_per_node
    facts = {
        "head": random.integers(200, size=count),
        "relation": 0,
        "tail": random.integers(200, size=count),
    }
    given = tables(users=200, items=200, each=edges_per_node)
    given["triples"] = pd.DataFrame(facts).astype(str).radd(["i", "r", "e"])
    marks = []

    def mark(_):
        marks.append(pretend_gpu.counts + Counter(numpy=tracemalloc.get_traced_memory()[1]))
        (tracemalloc.start if len(marks) == 1 else tracemalloc.stop)()

    # The same number of validation pairs for both graphs.
    valid = pd.DataFrame({"user": [f"u{user}" for user in range(200)], "item": "i199"})
    data = dglkg.Dataset.from_tables(**given, valid=valid, test=valid.assign(item="i198"))
    dglkg.train(
        small("kgat", device="cuda", epochs=3), data, folder / f"work-{edges_per_node}", on_epoch=mark
    )
    work = marks[1] - marks[0]
    return {"edges": 2 * (len(data.train) + len(data.triples)), **work}


def with_a_planted_fault(folder):
    """Forgets to move the network to the device."""
    with patch("torch.nn.Module.to", lambda network, *_, **__: network):
        dglkg.train(small("kgat", device="cuda"), generated(), folder / "faulty")


def checks(folder, pretend, alone):
    yield from ((model, partial(train_and_use, folder, model)) for model in model_names())
    yield from ((name, partial(train_case, folder, name)) for name in CASES if not name.endswith("-dgl"))
    if pretend and alone:
        yield "host work", lambda: [host_work_of_an_epoch(folder, count) for count in (10, 150)]
        yield "planted fault", partial(with_a_planted_fault, folder)


if __name__ == "__main__":
    folder, pretend = Path(sys.argv[2]), sys.argv[1] == "pretend"
    rank, ranks = (int(os.environ.get(name, alone)) for name, alone in (("RANK", 0), ("WORLD_SIZE", 1)))
    if pretend:
        # DGL, and the compiler that torch's optimisers import, must load before torch is patched.
        import torch._dynamo  # noqa: F401

        import dglkg.graph.backend

        pretend_gpu.install(gpus=ranks)
    outcomes = {}
    for name, check in checks(folder, pretend, ranks == 1):
        print(f"{name}, at {time.process_time():.1f} CPU s", file=sys.stderr, flush=True)
        try:
            outcomes[name] = {"result": check()}
        except Exception:
            if ranks > 1:
                raise  # the other ranks are waiting for this one
            outcomes[name] = {"failure": traceback.format_exc()}
    (folder / f"rank-{rank}.json").write_text(json.dumps(outcomes))
