"""What a KGAT that was trained on events in order serves, on generated logs with a planted order."""

import json

import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg.models.kgat.graph import Graph
from dglkg.partitioning import disk_graph
from tests.models.kgat_data import social, timed
from tests.support import assert_same_weights, small

ITEMS = 40


def walks(users=200, each=12):
    """Each user goes round the items in their order, from a random one."""
    starts = np.random.default_rng(0).integers(ITEMS, size=users)
    rows = [
        (f"u{user}", f"i{(start + time) % ITEMS}", time)
        for user, start in enumerate(starts)
        for time in range(each)
    ]
    return pd.DataFrame(rows, columns=["user", "item", "timestamp"])


def trained(folder, **settings):
    data = dglkg.Dataset.from_tables(walks(), split_by="last")
    dglkg.train(dglkg.KGATConfig(dim=32, epochs=5, threads=1, device="cpu", **settings), data, folder)
    return dglkg.load(folder)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("walks") / "run")


def scores(model, *arguments, **options):
    frame = model.recommend(*arguments, k=ITEMS, include_seen=True, **options)
    return frame.set_index("item")["score"].to_dict()


def test_what_was_liked_last_decides_what_comes_next(model):
    assert model.evaluate(k=1)["metrics"]["hit@1"] > 0.95
    assert model.recommend(liked=["i3", "i4", "i20", "i21"], k=1)["item"].item() == "i22"
    assert model.recommend(liked=["i20", "i21", "i3", "i4"], k=1)["item"].item() == "i5"


def test_without_attention_the_order_does_not_count(tmp_path):
    model, liked = trained(tmp_path / "run", attention=False), [f"i{item}" for item in range(9)]
    assert scores(model, liked=liked) == pytest.approx(scores(model, liked=liked[::-1]), abs=1e-5)


def test_a_visitor_a_user_and_a_user_with_new_events_are_computed_alike(model):
    liked = walks().query("user == 'u5'")["item"].tolist()
    assert scores(model, "u5") == pytest.approx(scores(model, liked=liked), abs=1e-5)
    more = ["i7", liked[0], "i7"]
    assert scores(model, "u5", liked=more) == pytest.approx(scores(model, liked=liked + more), abs=1e-5)
    assert scores(model, "u5", liked=more) != pytest.approx(scores(model, "u5"), abs=0.05)


def test_items_with_only_a_vector_are_placed_by_it_also_after_an_update(tmp_path):
    random = np.random.default_rng(0)
    log = pd.DataFrame(
        [
            (f"u{user}", f"i{4 * item + user % 4}")
            for user in range(120)
            for item in random.choice(15, 5, False)
        ],
        columns=["user", "item"],
    )
    vectors = 7 + random.normal(size=(4, 20))[np.arange(68) % 4] + 0.3 * random.normal(size=(68, 20))
    table = pd.DataFrame({"item": [f"i{item}" for item in range(68)], "vector": list(vectors)})
    data = dglkg.Dataset.from_tables(log, vectors=table[:64], split="100/0/0")
    dglkg.train(dglkg.KGATConfig(dim=16, epochs=4, threads=1, device="cpu"), data, tmp_path / "run")
    dglkg.update(tmp_path / "run", tmp_path / "later", vectors=table[64:], threads=1, device="cpu")
    for run, first in (("run", 60), ("later", 60), ("later", 64)):
        new = [f"i{item}" for item in range(first, first + 4)]
        assert (
            dglkg.load(tmp_path / run).recommend(["u0", "u1", "u2", "u3"], 1, candidates=new)["item"].tolist()
            == new
        )


@pytest.mark.parametrize(("data", "recipe"), [(timed, "tuned"), (social, "tuned"), (social, "whole-graph")])
def test_a_large_run_is_built_on_disk_and_served_from_its_stored_vectors(data, recipe, tmp_path, monkeypatch):
    config, small_run, run = small("kgat", recipe=recipe), tmp_path / "small", tmp_path / "large"
    dglkg.train(config, data(), small_run)
    wanted = dglkg.load(small_run).recommend(k=3, explain=True)
    metrics = dglkg.load(small_run).evaluate()["metrics"]
    for module in ("storage.arrays", "models.kgat.trainer"):
        monkeypatch.setattr(f"dglkg.{module}.LARGE_BYTES", 100)
    monkeypatch.setattr(disk_graph, "TRIPLES_IN_MEMORY", 0)
    for name in ("scoring.pieces", "models.kgat.windows"):
        monkeypatch.setattr(f"dglkg.{name}.ROWS_AT_ONCE", 37)
    dglkg.train(config, data(), run)
    assert_same_weights(run, small_run, 1e-5)
    found = dglkg.load(run).recommend(k=3, explain=True)
    pd.testing.assert_frame_equal(found.drop(columns="paths"), wanted.drop(columns="paths"), atol=1e-4)

    with monkeypatch.context() as patched:
        patched.setattr("dglkg.models.kgat.scorer.node_vectors", None)
        if recipe == "tuned":
            patched.setattr(Graph, "of", None)
        assert dglkg.load(run).evaluate()["metrics"] == pytest.approx(metrics)

    dglkg.update(run, tmp_path / "later", forget_users=["u1"], epochs=1)
    dglkg.train(config.changed(epochs=6), data(), run, resume=True)
    served = json.loads((run / "manifest.json").read_text())["details"]["progress"]["served"]
    assert list(run.glob("checkpoints/*/mapped")) == [run / "checkpoints" / served / "mapped"]
