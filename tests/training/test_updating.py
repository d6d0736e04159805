"""`update`, for every model."""

import json
import logging
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import dglkg
from dglkg import DglkgError
from dglkg.data.demo import demo_catalogue
from dglkg.registry import BUILT_IN
from dglkg.runs.run import Run
from dglkg.storage import checksums
from dglkg.training.adam import Adam, RowAdagrad
from tests.support import ROOT, assert_same_weights, finish, small, start, torchrun

# "a0" sorts before every known id, so the numbers of the old nodes change.
LIKED = pd.DataFrame([("a0", "i1"), ("a0", "i2"), ("a0", "fresh"), ("u3", "fresh")], columns=["user", "item"])
FACTS = pd.DataFrame(
    [("fresh", "a new relation", "e1"), ("i1", "r0", "new")], columns=["head", "relation", "tail"]
)


def rows_by_id(run, name="entities"):
    data, table = dglkg.Dataset.load(run), Run.open(run).weights()[name]
    return dict(zip(data.ids.to_pylist()[-len(table) :], table, strict=True))


@pytest.mark.parametrize("model", BUILT_IN)
def test_an_update_serves_new_users_and_items_and_forgets_others(model, runs, tmp_path):
    before, out = checksums(runs[model]), tmp_path / "new"
    result = dglkg.update(runs[model], out, interactions=LIKED, triples=FACTS, forget_users=["u17"], epochs=1)
    assert checksums(runs[model]) == before and not (out / ".work").exists()
    assert result["valid_before"].keys() == result["valid"].keys() != set()
    goal = next(name for name in result["valid"] if name.startswith("ndcg"))
    assert result["change"] == pytest.approx(result["valid"][goal] - result["valid_before"][goal], abs=1e-6)
    loaded = dglkg.load(out)
    top = loaded.recommend("a0", 100, include_seen=True)
    assert "fresh" in set(top["item"]) and not top["fallback"].any() and np.isfinite(top["score"]).all()
    with pytest.raises(DglkgError, match="'u17' is not in the data"):
        loaded.recommend("u17")
    assert "u17" not in pd.read_parquet(out / "data/nodes.parquet")["id"].tolist()


@pytest.mark.parametrize(("model", "settings"), [("kgat", {"recipe": "whole-graph"}), ("kprn", {})])
def test_rows_carry_over_by_id_and_a_new_user_starts_beside_their_items(
    model, settings, data, tmp_path, monkeypatch
):
    runs = {model: tmp_path / "old"}
    dglkg.train(small(model, **settings), data, runs[model])
    monkeypatch.setattr(Adam, "_step", lambda *_: None)
    dglkg.update(
        runs[model], tmp_path / "new", interactions=LIKED, triples=FACTS, forget_users=["u0"], epochs=1
    )
    old, new = rows_by_id(runs[model]), rows_by_id(tmp_path / "new")
    assert old.keys() - new.keys() == {"u0"} and new.keys() - old.keys() == {"a0", "fresh", "new"}
    assert all(np.array_equal(new[name], row) for name, row in old.items() if name != "u0")
    mean = sum(old[item] / np.linalg.norm(old[item]) for item in ("i1", "i2"))
    np.testing.assert_allclose(new["a0"] / np.linalg.norm(new["a0"]), mean / np.linalg.norm(mean), atol=1e-5)

    old, new = (Run.open(run).weights()["relations"] for run in (runs[model], tmp_path / "new"))
    kept = 2 * len(dglkg.Dataset.load(runs[model]).relations)
    assert np.array_equal(np.delete(new, [kept, kept + 1], 0), old)


@pytest.mark.parametrize("friends", [None, pd.DataFrame({"user": ["u1"], "friend": ["u2"]})])
def test_a_table_without_users_carries_over_with_its_optimisers_state(friends, runs, tmp_path, monkeypatch):
    """With friends, the users gain rows."""
    monkeypatch.setattr(RowAdagrad, "_step_table", lambda *_: None)
    changes = {"interactions": LIKED, "triples": FACTS, "friends": friends, "forget_users": ["u0"]}
    dglkg.update(runs["kgat"], tmp_path / "new", **changes, epochs=1)
    for name in ("entities", "adagrad.entities"):
        old, new = rows_by_id(runs["kgat"], name), rows_by_id(tmp_path / "new", name)
        assert all(np.array_equal(new[node], row) for node, row in old.items())
        assert ("u1" in new) == (friends is not None) and "fresh" in new and any(map(np.any, old.values()))
    assert new["fresh"] == 0


def test_folding_in_learns_from_every_split_and_later_updates_are_still_validated(tmp_path):
    data = demo_catalogue()
    pairs = pd.DataFrame(np.array(data.ids.to_pylist())[data.train], columns=["user", "item"])
    late = pairs.sample(frac=0.2, random_state=0)
    first = dglkg.Dataset.from_tables(pairs.drop(late.index))
    trained = dglkg.train(small("kgat", epochs=4), first, tmp_path / "first")
    folded = dglkg.update(tmp_path / "first", tmp_path / "folded", fold_in=True)
    later = dglkg.update(tmp_path / "folded", tmp_path / "later", interactions=late)
    assert folded["valid_before"] == trained["valid"] and later["valid_before"]["ndcg@20"] > 0
    counts = dglkg.Dataset.load(tmp_path / "later").summary()["interactions"]
    assert counts == {"train": len(pairs), "valid": 0, "test": 0}


def test_a_bad_update_is_seen(tmp_path, caplog):
    data, random = demo_catalogue(), np.random.default_rng(0)
    ids = np.array(data.ids.to_pylist())
    noise = pd.DataFrame({"user": random.choice(ids[: data.n_users], 30_000)})
    noise["item"] = random.choice(ids[data.catalogue.rows], len(noise))
    dglkg.train(dglkg.WalkConfig(), data, tmp_path / "old")
    with caplog.at_level(logging.WARNING, "dglkg"):
        result = dglkg.update(tmp_path / "old", tmp_path / "new", interactions=noise)
    assert result["valid"]["ndcg@20"] < 0.8 * result["valid_before"]["ndcg@20"] and "fell by" in caplog.text
    assert result["change"] == pytest.approx(result["valid"]["ndcg@20"] - result["valid_before"]["ndcg@20"])


def test_mistakes_write_nothing(runs, tmp_path):
    for out, changes, message in [
        (tmp_path / "new", {}, "nothing to update"),
        (runs["kgat"], {"interactions": LIKED, "overwrite": True}, "would replace the input"),
        (tmp_path / "new", {"interactions": tmp_path / "absent.csv"}, "absent.csv"),
    ]:
        with pytest.raises(DglkgError, match=message):
            dglkg.update(runs["kgat"], out, **changes)
    assert not list(tmp_path.iterdir())


def test_a_killed_update_resumes_and_two_ranks_agree_with_one(data, tmp_path):
    dglkg.train(small("kgat", recipe="whole-graph", dropout=0, edge_dropout=0), data, tmp_path / "old")
    LIKED.to_csv(tmp_path / "liked.csv", index=False)
    before = checksums(tmp_path / "old")
    dglkg.update(tmp_path / "old", tmp_path / "whole", interactions=tmp_path / "liked.csv", threads=1)
    command = [
        "update",
        tmp_path / "old",
        "--interactions",
        tmp_path / "liked.csv",
        "--out",
        tmp_path / "new",
    ]
    finish(
        start(sys.executable, ROOT / "tests/faulty.py", "kill-in-step", 0, tmp_path / "struck", *command), -9
    )
    out, _ = finish(torchrun(2, "-m", "dglkg", *command, "--resume", "--json"))
    assert json.loads(out)["ranks"] == 2 and checksums(tmp_path / "old") == before
    assert_same_weights(tmp_path / "new", tmp_path / "whole", 1e-4)
    assert not torch.equal(*(torch.tensor(rows_by_id(tmp_path / run)["u1"]) for run in ("old", "new")))


def test_the_figures_before_and_after_an_update_are_those_of_evaluate(model, runs, tmp_path):
    result = dglkg.update(runs[model], tmp_path / "new", interactions=LIKED, epochs=1)
    for key, run in (("valid_before", runs[model]), ("valid", tmp_path / "new")):
        k, negatives, _ = Run.open(run).config.validation_protocol
        assert result[key] == pytest.approx(
            dglkg.load(run).evaluate("valid", k, negatives=negatives)["metrics"]
        )


def test_an_update_with_no_validation_split_is_measured_on_new_rows_that_it_held_out(tmp_path, monkeypatch):
    data, held_out, holding_out = demo_catalogue(), [], dglkg.Dataset.holding_out
    pairs = pd.DataFrame(np.array(data.ids.to_pylist())[data.train], columns=["user", "item"])
    late = pairs.sample(frac=0.2, random_state=0)
    dglkg.train(
        dglkg.WalkConfig(),
        dglkg.Dataset.from_tables(pairs.drop(late.index), split="100/0/0"),
        tmp_path / "old",
    )
    monkeypatch.setattr(
        dglkg.Dataset, "holding_out", lambda *given: held_out.append(holding_out(*given)) or held_out[-1]
    )
    result = dglkg.update(tmp_path / "old", tmp_path / "new", interactions=late)
    checked = pd.DataFrame(np.array(held_out[0].ids.to_pylist())[held_out[0].valid], columns=["user", "item"])
    assert 0 < len(checked) == len(checked.merge(late)) < len(late)

    given = dglkg.Dataset.from_tables(
        pd.concat([pairs, checked]).drop_duplicates(keep=False), split="100/0/0"
    )
    dglkg.train(Run.open(tmp_path / "old").config, given, tmp_path / "plain")
    known = set(pairs.drop(late.index)["item"])
    histories = pd.concat([pairs, checked]).drop_duplicates(keep=False).groupby("user")["item"].agg(set)

    def recall(model, with_history):
        listed = pd.concat(
            model.recommend(user, 20, liked=sorted(histories[user] & known) if with_history else None)
            for user in checked["user"].unique()
        )
        return checked.merge(listed, how="left")["rank"].notna().groupby(checked["user"]).mean().mean()

    assert result["valid_before"]["recall@20"] == pytest.approx(recall(dglkg.load(tmp_path / "old"), True))
    assert result["valid"]["recall@20"] == pytest.approx(recall(dglkg.load(tmp_path / "plain"), False))


def dated_log(users=40, each=12, start=0, seed=0):
    random = np.random.default_rng(seed)
    rows = [(f"u{user}", f"i{random.integers(24)}") for user in range(users) for _ in range(each)]
    return pd.DataFrame(rows, columns=["user", "item"]).assign(
        time=10**9 + start + random.permutation(len(rows))
    )


@pytest.mark.parametrize("model", ["kgat", "hybrid", "itemknn"])
def test_a_training_that_folds_in_is_measured_first_and_then_learns_everything(model, tmp_path):
    data = dglkg.Dataset.from_tables(dated_log())
    plain = dglkg.train(small(model), data, tmp_path / "plain")
    folded = dglkg.train(small(model), data, tmp_path / "folded", fold_in=True)
    assert folded["valid"] == plain["valid"]
    assert folded["test"] == pytest.approx(dglkg.load(tmp_path / "plain").evaluate()["metrics"])
    assert dglkg.Dataset.load(tmp_path / "folded").summary()["events"] == {
        "train": 480,
        "valid": 0,
        "test": 0,
    }
    assert dglkg.train(small(model), data, tmp_path / "folded", resume=True) == folded

    # The next night is checked on its own latest rows, and then learned whole.
    night = dated_log(users=45, each=3, start=1000, seed=1).replace("i0", "new")
    for old in ("folded", "plain"):
        result = dglkg.update(tmp_path / old, tmp_path / f"after-{old}", interactions=night, epochs=1)
        assert result["valid_before"].keys() == result["valid"].keys() != set()
    assert dglkg.Dataset.load(tmp_path / "after-folded").summary()["events"]["train"] == 480 + 135


def test_folding_in_takes_splits_that_hold_only_repeats(tmp_path):
    log = dated_log()
    data = dglkg.Dataset.from_tables(pd.concat([log, log.assign(time=log["time"] + 1000)]))
    dglkg.train(dglkg.WalkConfig(), data, tmp_path / "run", fold_in=True)
    assert not len(data.valid) and dglkg.Dataset.load(tmp_path / "run").summary()["events"]["train"] == 960


def test_a_resumed_update_takes_a_corrected_name(runs, tmp_path):
    for name in ("Flim", "Film"):
        items = pd.DataFrame({"item": ["i1"], "title": [name]})
        dglkg.update(runs["kgat"], tmp_path / "new", items=items, epochs=1, resume=True)
    assert dglkg.load(tmp_path / "new").recommend(liked=["i2"], candidates=["i1"])["name"].tolist() == [
        "Film"
    ]


def test_no_one_row_can_drown_the_others(tmp_path):
    dglkg.train(dglkg.WalkConfig(), demo_catalogue(), tmp_path / "old")
    bulk = pd.DataFrame({"user": ["u1"], "item": ["f300"], "weight": [1e6]})
    result = dglkg.update(tmp_path / "old", tmp_path / "new", interactions=bulk)
    assert 5 < dglkg.Dataset.load(tmp_path / "new").weights().max() <= 10
    assert result["valid"]["ndcg@20"] > 0.99 * result["valid_before"]["ndcg@20"]
