"""Runs that are loaded across real ranks, against one process."""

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
    "evaluate walk --k 5 --baselines --json",
    "recommend walk --all-users --k 5 --max-per r0=2 --explain --out reasons.parquet --json",
    "recommend timed --all-users --k 5 --out later.parquet --json",
    "recommend timed --user u0 --liked i1,i2 --only-seen --out again.parquet --json",
    "recommend timed --liked i1,i2 --out visitor.parquet --json",
    "export timed --out later --json",
]


def test_three_ranks_recommend_export_and_evaluate_as_one_process_does(cli, tmp_path):
    dglkg.train(small("kgat"), social(), "run")
    Path("ranks").mkdir()
    dglkg.train(small("kgat"), events.prepared(events.log()), "timed")
    dglkg.train(small("walk"), events.prepared(events.log()), "walk")
    for name in ("run", "timed", "walk"):
        Path("ranks", name).symlink_to(tmp_path / name)
    out, _ = finish(torchrun(3, __file__, cwd=tmp_path / "ranks"))
    together, alone = list(map(json.loads, out.splitlines())), [cli(*line.split()) for line in COMMANDS]
    assert len(together) == len(alone)
    for ours, theirs in zip(together[2:7], alone[2:7], strict=True):
        for part in ("metrics", "beyond_accuracy"):
            assert ours[part] == pytest.approx(theirs[part])
    assert Path("ranks/users.csv").read_text() == Path("users.csv").read_text()

    lists = "top", "later", "again", "visitor", "reasons"
    for name in (*lists, "later/users", "vectors/users", "vectors/items", "vectors/attention"):
        ours, theirs = (pd.read_parquet(f"{folder}/{name}.parquet") for folder in ("ranks", "."))
        if "vector" in ours:
            np.testing.assert_allclose(
                np.stack(ours.pop("vector")), np.stack(theirs.pop("vector")), atol=1e-5
            )
        if "paths" in ours:
            assert list(map(len, ours.pop("paths"))) == list(map(len, theirs.pop("paths")))
        pd.testing.assert_frame_equal(ours, theirs, atol=1e-5)


if __name__ == "__main__":  # Starting ranks costs the most, so one job runs all the commands.
    for line in COMMANDS:
        sys.argv[1:] = line.split()
        try:
            main()
        except SystemExit as end:
            assert not end.code
