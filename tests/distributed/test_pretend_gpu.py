"""Every model and verb obeys the device rules of CUDA and NCCL. These need no GPU; see pretend_gpu.py."""

import json
import sys
from functools import partial

import pytest

from tests.distributed.every_verb import PRETEND_COMMAND
from tests.support import finish, start, torchrun


def outcomes_in(folder, rank=0):
    return json.loads((folder / f"rank-{rank}.json").read_text())


def test_one_process(tmp_path):
    """One test checks everything, since it all shares a process that is slow to start."""
    finish(start(sys.executable, *PRETEND_COMMAND, tmp_path, CUDA_VISIBLE_DEVICES=""))
    outcomes = outcomes_in(tmp_path)

    assert "DeviceMistake" in outcomes.pop("planted fault")["failure"]

    failures = [f"{name}: {outcome['failure']}" for name, outcome in outcomes.items() if "failure" in outcome]
    assert not failures, "\n".join(failures)
    assert outcomes["kgat"]["result"] > 1000 and outcomes["kprn"]["result"] > 1000  # operations on the GPU


def test_two_ranks(tmp_path):
    finish(torchrun(2, *PRETEND_COMMAND, tmp_path, CUDA_VISIBLE_DEVICES=""))
    for rank in range(2):
        assert outcomes_in(tmp_path, rank)["kgat"]["result"] > 1000
    manifest = json.loads((tmp_path / "kgat/manifest.json").read_text())
    assert manifest["details"]["progress"]["result"]["backend"] == "nccl"


# The host's last GPU is too old for torch. With two ranks, the first has a GPU that works.
WITH_AN_OLD_GPU = """
import json, os, pathlib, sys, torch, dglkg
from dglkg.distributed.group import connect
from dglkg.graph.devices import choose_device
from dglkg.progress import log
from tests.distributed import pretend_gpu

ranks, seen = int(os.environ.get("WORLD_SIZE", 1)), {"warnings": []}
pretend_gpu.install(gpus=ranks, too_old=[ranks - 1])
log.warning = seen["warnings"].append
try:
    connect("cuda")
except dglkg.DglkgError as error:
    seen["error"] = str(error)
group = connect("auto")
seen["devices"] = [group.device.type, choose_device("auto").type]
seen["sum"] = group.sum(torch.ones(1)).item()
pathlib.Path(sys.argv[1], f"rank-{group.rank}.json").write_text(json.dumps(seen))
"""


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_gpu_without_kernels_is_refused_or_sends_every_rank_to_the_cpu(tmp_path, ranks):
    script = tmp_path / "script.py"
    script.write_text(WITH_AN_OLD_GPU)
    begin = partial(torchrun, ranks) if ranks > 1 else partial(start, sys.executable)
    finish(begin(script, tmp_path, CUDA_VISIBLE_DEVICES="", DGLKG_REQUIRE_GPU=""))
    cause = (
        f"cuda:{ranks - 1} failed with: CUDA error: no kernel image is available for execution on the device)"
    )
    for rank in range(ranks):
        seen = outcomes_in(tmp_path, rank)
        assert seen["error"].endswith(f"{cause}; see `dglkg doctor`, or use device='cpu'")
        assert len(seen["warnings"]) == 1 and seen["warnings"][0].endswith(f"{cause}; using the CPU")
        assert (seen["devices"], seen["sum"]) == (["cpu", "cpu"], ranks)
