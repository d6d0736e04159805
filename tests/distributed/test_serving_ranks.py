"""A KGAT run, loaded across real ranks, against one process."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg.cli import main
from tests.evaluation import events
from tests.models.kgat_data import social
from tests.support import finish, small, torchrun

COMMANDS = [
    "recommend run --all-users --k 5 --out top.parquet --json",
    "export run --out vectors --json",
    "evaluate run --k 5 --per-user users.csv --json",
    "evaluate run --k 5 --negatives 10 --json",
    "evaluate timed --k 5 --json",
    "evaluate timed --k 5 --next --include-seen --json",
    "recommend timed --all-users --k 5 --out later.parquet --json",
    "recommend timed --user u0 --liked i1,i2 --only-seen --out again.parquet --json",
    "recommend timed --liked i1,i2 --out visitor.parquet --json",
    "export timed --out later --json",
]


def test_three_ranks_recommend_export_and_evaluate_as_one_process_does(cli, tmp_path):
    dglkg.train(small("kgat"), social(), "run")
    Path("ranks").mkdir()
    dglkg.train(small("kgat"), events.prepared(events.log()), "timed")
    for name in ("run", "timed"):
        Path("ranks", name).symlink_to(tmp_path / name)
    out, errors = finish(torchrun(3, __file__, cwd=tmp_path / "ranks"))
    together, alone = list(map(json.loads, out.splitlines())), [cli(*line.split()) for line in COMMANDS]
    assert len(together) == len(alone) and "--explain needs the whole graph" in errors
    for ours, theirs in zip(together[2:6], alone[2:6], strict=True):
        assert ours["metrics"] == pytest.approx(theirs["metrics"])
    assert Path("ranks/users.csv").read_text() == Path("users.csv").read_text()

    edge = ["head", "head_type", "relation", "inverse", "tail", "tail_type"]
    lists = "top", "later", "again", "visitor"
    for name in (*lists, "later/users", "vectors/users", "vectors/items", "vectors/attention"):
        ours, theirs = (pd.read_parquet(f"{folder}/{name}.parquet") for folder in ("ranks", "."))
        if "vector" in ours:
            np.testing.assert_allclose(
                np.stack(ours.pop("vector")), np.stack(theirs.pop("vector")), atol=1e-5
            )
        if "attention" in ours:
            ours, theirs = (table.sort_values(edge, ignore_index=True) for table in (ours, theirs))
        pd.testing.assert_frame_equal(ours, theirs, atol=1e-5)


def test_a_model_that_cannot_be_divided_says_so(runs):
    with pytest.raises(dglkg.DglkgError, match="without torchrun"):
        dglkg.load(runs["popularity"], across_ranks=True)


if __name__ == "__main__":  # Starting ranks costs the most, so one job runs all the commands.
    for line in [*COMMANDS, "recommend run --user u0 --explain"]:
        sys.argv[1:] = line.split()
        try:
            main()
        except SystemExit as end:
            assert (end.code or 0) == (2 if "--explain" in line else 0)
