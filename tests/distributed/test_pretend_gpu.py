"""Every model and verb obeys the device rules of CUDA and NCCL. These need no GPU; see pretend_gpu.py."""

import json
import sys

from tests.distributed.every_verb import PRETEND_COMMAND
from tests.support import finish, start, torchrun


def outcomes_in(folder, rank=0):
    return json.loads((folder / f"rank-{rank}.json").read_text())


def test_one_process(tmp_path):
    """One test checks all three things, since they share a process that is slow to start."""
    finish(start(sys.executable, *PRETEND_COMMAND, tmp_path, CUDA_VISIBLE_DEVICES=""))
    outcomes = outcomes_in(tmp_path)

    assert "DeviceMistake" in outcomes.pop("planted fault")["failure"]

    failures = [f"{name}: {outcome['failure']}" for name, outcome in outcomes.items() if "failure" in outcome]
    assert not failures, "\n".join(failures)
    assert outcomes["kgat"]["result"] > 1000 and outcomes["kprn"]["result"] > 1000  # operations on the GPU

    # Any work that touches each edge takes at least a byte for each.
    sparse, dense = outcomes["host work"]["result"]
    growth = {
        name: dense.get(name, 0) - sparse.get(name, 0) for name in ("host bytes", "copied bytes", "numpy")
    }
    assert max(growth.values()) < (dense["edges"] - sparse["edges"]) / 2, growth


def test_two_ranks(tmp_path):
    finish(torchrun(2, *PRETEND_COMMAND, tmp_path, CUDA_VISIBLE_DEVICES=""))
    for rank in range(2):
        assert outcomes_in(tmp_path, rank)["kgat"]["result"] > 1000
    manifest = json.loads((tmp_path / "kgat/manifest.json").read_text())
    assert manifest["details"]["progress"]["result"]["backend"] == "nccl"
