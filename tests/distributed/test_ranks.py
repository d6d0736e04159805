"""Real torchrun jobs on loopback, against one process."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

import dglkg
from dglkg.models.kgat.start import prepare
from dglkg.training.staging import Staging
from tests.distributed.trainings import CASES, SAMPLED, sample
from tests.support import (
    ROOT,
    assert_same_training,
    assert_same_weights,
    finish,
    free_port,
    history,
    small,
    small_flags,
    start,
    torchrun,
)

FAULTY = ROOT / "tests/faulty.py"
STEADY = ["--recipe", "whole-graph", "--dropout", 0, "--edge-dropout", 0]


@pytest.mark.parametrize("ranks", [2, 3])
def test_several_ranks_compute_what_one_does(ranks, alone, tmp_path):
    finish(torchrun(ranks, "-m", "tests.distributed.trainings", tmp_path, "cpu"))
    for name in CASES:
        print(name)
        assert len(list((tmp_path / name).glob("checkpoints/2/weights-*"))) == ranks
        assert_same_training(tmp_path / name, alone / name)
        ours, theirs = (dglkg.load(folder / name).recommend(k=2) for folder in (tmp_path, alone))
        assert ours["score"].tolist() == pytest.approx(theirs["score"].tolist(), abs=1e-3)
    for name in SAMPLED:  # What the ranks measured together is what one process serves.
        metrics = dglkg.load(tmp_path / name).evaluate("valid", k=20)["metrics"]
        best = max(history(tmp_path / name), key=lambda row: row["ndcg@20"])
        assert metrics == pytest.approx({metric: best[metric] for metric in metrics}), name
    report = sample(tmp_path / "alone.parquet")
    assert pq.read_table(tmp_path / "paths.parquet").equals(pq.read_table(tmp_path / "alone.parquet"))
    assert (tmp_path / "paths.txt").read_text() == str(report["by_pattern"])


FETCHING = """
import torch
from dglkg.distributed.exchange import Exchange, Fetch
from dglkg.distributed.group import connect

group, random = connect(), torch.Generator().manual_seed(0)
table, owners = torch.rand(40, 3, generator=random), torch.randint(3, (40,), generator=random)
asked = [4 + torch.randperm(36, generator=random)[:count] for count in (25, 0, 30)]
exchange = Exchange(group, owners, 4)
fetch = Fetch(exchange, asked[group.rank])
assert torch.equal(fetch.rows_of(table[exchange.owned]), table[asked[group.rank]])
wanted, found = torch.zeros(40, 3), torch.zeros(len(exchange.owned), 3)
for rank, numbers in enumerate(asked):
    wanted[numbers] += (rank + 1) * table[numbers]
for places, rows in fetch.send_back((group.rank + 1) * table[asked[group.rank]]):
    found.index_add_(0, places[places >= 0], rows[places >= 0])
torch.testing.assert_close(found, wanted[exchange.owned])
"""


def test_a_fetch_brings_the_rows_asked_for_and_takes_their_gradients_home(tmp_path):
    (tmp_path / "fetching.py").write_text(FETCHING)
    finish(torchrun(3, tmp_path / "fetching.py"))


def test_a_killed_job_restarts_and_equals_an_unbroken_one_on_two_hosts(data_folder, tmp_path):
    """Dropout is on: the masks, too, must come out the same."""
    dglkg.partition(data_folder, 2, tmp_path / "parts")
    flags = ["--epochs", 3, "--json", *small_flags("kgat")]
    hosts = [ROOT / "launch/several-hosts.sh", 2, 1, f"127.0.0.1:{free_port()}", "kgat", tmp_path / "parts"]
    agents = [
        start(*hosts, "--out", tmp_path / "whole", "--debug", *flags, LOCAL_ADDR="127.0.0.1", RESTARTS="0")
        for _ in "ab"
    ]
    result = json.loads("".join(finish(agent)[0] for agent in agents))  # one object, from rank 0
    assert [set(rank["interaction"]) for rank in result["seconds_by_rank"]] == [
        {"compute", "exchange", "waiting"}
    ] * 2
    assert "step 3: loss" in (tmp_path / "whole/logs/rank-1.log").read_text()

    command = ["train", "kgat", data_folder, "--out", tmp_path / "killed", "--resume", *flags]
    finish(torchrun(2, FAULTY, "kill-in-step", 1, tmp_path / "struck", *command, restarts=1))
    assert (tmp_path / "struck").exists()
    assert_same_weights(tmp_path / "killed", tmp_path / "whole")


def test_a_dead_rank_fails_the_job_which_resumes_at_another_size(model, data_folder, tmp_path):
    run, flags = tmp_path / "run", ["--epochs", 3, *small_flags(model), *(STEADY if model == "kgat" else [])]
    fault = [FAULTY, "kill-in-checkpoint", 1, tmp_path / "struck"]
    finish(torchrun(2, *fault, "train", model, data_folder, "--out", run, *flags), code=1)
    assert len(history(run)) == 1

    config = small(
        model,
        epochs=3,
        **({"recipe": "whole-graph", "dropout": 0, "edge_dropout": 0} if model == "kgat" else {}),
    )
    dglkg.train(config, data_folder, tmp_path / "whole")
    dglkg.train(config, data_folder, shutil.copytree(run, tmp_path / "one"), resume=True)
    assert_same_training(tmp_path / "one", tmp_path / "whole")
    if model == "kgat":
        finish(start(ROOT / "launch/one-host.sh", 3, model, data_folder, "--out", run, *flags, RESTARTS="0"))
        assert_same_training(run, tmp_path / "whole")
        assert not (run / ".work").exists()


def test_an_epoch_that_two_ranks_cut_short_is_replayed_by_one_process(data_folder, tmp_path):
    run, flags = tmp_path / "run", ["--max-steps", 2, *small_flags("kgat")]
    dglkg.train(small("popularity"), data_folder, run)
    finish(torchrun(2, "-m", "dglkg", "train", "kgat", data_folder, "--out", run, "--overwrite", *flags))
    assert len(list(run.glob("checkpoints/*/weights-*"))) == 2
    dglkg.train(small("kgat", max_steps=2), data_folder, run, resume=True)
    assert (
        len(list(run.glob("checkpoints/*/weights-*"))) == 1 and len(dglkg.load(run).recommend("u0", 3)) == 3
    )


def by_hand(*words, folders):
    """Ranks with no agent to end them: each must fail by itself."""
    where = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(len(folders))}
    return [
        start("python", *words, cwd=folder, RANK=str(rank), **where) for rank, folder in enumerate(folders)
    ]


@pytest.mark.parametrize(
    ("model", "fault", "codes", "message"),
    [
        ("kgat", "nan", (2, 2), "NaN or infinite in the interaction phase of epoch 2"),
        ("kprn", "full-disk", (2, 2), "could not write"),
        ("kgat", "kill-in-step", (1, -9), "lost touch with another rank"),
    ],
)
def test_one_ranks_fault_stops_every_rank(model, fault, codes, message, data_folder, tmp_path):
    command = ["train", model, data_folder, "--out", "run", *small_flags(model)]
    ranks = by_hand(FAULTY, fault, 1, "struck", *command, folders=[tmp_path] * 2)
    errors = [finish(rank, code)[1] for rank, code in zip(ranks, codes, strict=True)]
    assert message in errors[0] and "Traceback" not in errors[0]
    assert len(history(tmp_path / "run")) == 1 and len(dglkg.load(tmp_path / "run").recommend("u0", 1)) == 1


def test_a_folder_that_is_not_shared_is_refused_at_the_start(data_folder, tmp_path):
    folders = [tmp_path / "a", tmp_path / "b"]
    for folder in folders:
        folder.mkdir()
    for rank in by_hand("-m", "dglkg", "train", "kgat", data_folder, "--out", "run", folders=folders):
        assert "rank 1 cannot see run" in finish(rank, 2)[1]
    assert not list(tmp_path.glob("*/run"))


def test_parts_for_another_number_of_ranks_are_refused_and_one_process_opens_any(data, runs, tmp_path):
    dglkg.partition(data, 3, tmp_path / "parts")
    with pytest.raises(dglkg.DglkgError, match="3 parts and this job has 2 ranks"):
        prepare(Staging(small("kgat"), data, tmp_path, 2, tmp_path / "parts", [], None))
    dglkg.train(small("kgat"), tmp_path / "parts", tmp_path / "run")
    assert_same_weights(tmp_path / "run", runs["kgat"])
