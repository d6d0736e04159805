"""Train every registered model on a GPU and call every verb on it: `every_verb.py real|pretend FOLDER`.

It also runs under torchrun. Each rank writes FOLDER/rank-N.json with the outcome of each check: the
traceback of a failure, or what the check measured.
"""

import json
import os
import re
import sys
import threading
import time
import traceback
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import dglkg
from dglkg.config import TrainConfig
from dglkg.distributed.group import connect
from dglkg.models.kgat.batches import Batches
from dglkg.registry import model_names
from tests.distributed import pretend_gpu
from tests.distributed.trainings import ALL_CASES
from tests.models.kgat_data import trainer_for
from tests.support import assert_same_weights, generated, small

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
    model, data, settings = ALL_CASES[name]
    dglkg.train(small(model, device="cuda", **settings), data(), folder / name)


def with_the_table_on_the_host(folder):
    """A GPU with no room for the table trains to the same weights, and another thread draws its blocks."""
    drawing, draw = set(), Batches.draw

    def noting_the_thread(*arguments):
        drawing.add(threading.current_thread())
        return draw(*arguments)

    for name in ("in-order", "sampled-paper"):
        _, data, settings = ALL_CASES[name]
        # DGL's random draws depend on the thread, so this takes every edge.
        config = small("kgat", **settings | {"device": "cuda", "fanout": 1_000})
        for free, runs in ((2**40, folder / "roomy"), (0, folder / "full")):
            with patch("torch.cuda.mem_get_info", return_value=(free, 2**40)):
                assert trainer_for(config, data()).model.entities.is_cuda == bool(free)
                with patch.object(Batches, "draw", noting_the_thread):
                    dglkg.train(config, data(), runs / name)
        assert_same_weights(folder / "roomy" / name, folder / "full" / name, 1e-3)
    assert drawing and threading.main_thread() not in drawing


def with_a_planted_fault(folder):
    """Forgets to move the network to the device."""
    with patch("torch.nn.Module.to", lambda network, *_, **__: network):
        dglkg.train(small("kgat", device="cuda"), generated(), folder / "faulty")


def checks(folder, pretend, alone):
    yield from ((model, partial(train_and_use, folder, model)) for model in model_names())
    yield from ((name, partial(train_case, folder, name)) for name in ALL_CASES if not name.endswith("-dgl"))
    yield "table on the host", partial(with_the_table_on_the_host, folder)
    if pretend and alone:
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
