"""Tests that need a real GPU. One is enough, and they use up to two."""

import json

import pytest
import torch

import dglkg
from dglkg.graph.backend import dgl_has_cuda
from tests.distributed.every_verb import REAL_COMMAND
from tests.distributed.trainings import CASES, train_all
from tests.support import assert_same_weights, finish, small, torchrun

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
USABLE = [name for name in CASES if dgl_has_cuda() or not name.endswith("-dgl")]


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    # A GPU adds in its own order, so a GPU run is compared with a GPU run.
    folder = tmp_path_factory.mktemp("gpu")
    train_all(folder, "cuda", USABLE)
    return folder


@pytest.mark.parametrize(
    ("ranks", "variables"),
    [(2, {"CUDA_VISIBLE_DEVICES": "0"}), (1, {"DGLKG_FORCE_COLLECTIVES": "1"})],
    ids=["two gloo ranks share a GPU", "one NCCL rank"],
)
def test_collectives_change_nothing(on_gpu, tmp_path, ranks, variables):
    finish(torchrun(ranks, "-m", "tests.distributed.trainings", tmp_path, "cuda", *USABLE, **variables))
    for name in USABLE:
        assert_same_weights(tmp_path / name, on_gpu / name, 2e-3)


@pytest.mark.parametrize("ranks", [1, 2])
def test_every_model_and_verb_works_and_scores_as_on_the_cpu(ranks, tmp_path):
    finish(torchrun(ranks, *REAL_COMMAND, tmp_path))
    outcomes = json.loads((tmp_path / "rank-0.json").read_text())
    assert {name: outcome["failure"] for name, outcome in outcomes.items() if "failure" in outcome} == {}


def test_lower_precision_trains_to_a_like_loss(model, data, tmp_path):
    exact, low = (
        dglkg.train(small(model, device="cuda", precision=precision), data, tmp_path / precision)["loss"]
        for precision in ("float32", "bfloat16")
    )
    assert low == pytest.approx(exact, rel=0.05)
