"""Data that is read in pieces and mapped is the same as data that is held in memory."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dglkg.data import id_index, store
from dglkg.data.dataset import SPLITS, Dataset
from dglkg.errors import DglkgError


def prepared(has_log, split_by):
    random = np.random.default_rng(0)
    users = np.append(random.integers(30, size=500), np.full(100, 7))
    rows = pd.DataFrame({"user": users, "item": random.integers(90, size=600), "time": np.arange(600) % 97})
    rows = (
        rows.assign(rating=random.integers(1, 6, 600)) if has_log else rows.drop_duplicates(["user", "item"])
    )
    items = pd.DataFrame({"item": range(80), "genre": list("abcd") * 20})
    vectors = pd.DataFrame({"item": range(5, 95), "vector": list(random.normal(size=(90, 8)))})
    return Dataset.from_tables(rows, items=items, attributes="genre", vectors=vectors, split_by=split_by)


def shrink(monkeypatch):
    monkeypatch.setattr("dglkg.storage.arrays.LARGE_BYTES", 100)
    monkeypatch.setattr("dglkg.data.store.ROW_GROUP", 32)
    monkeypatch.setattr("dglkg.data.contents.PIECE", 20)


@pytest.mark.parametrize("split_by", ["time", "random"])
@pytest.mark.parametrize("has_log", [False, True])
def test_mapped_data_is_the_same(has_log, split_by, tmp_path, monkeypatch):
    small = prepared(has_log, split_by)
    small.save(tmp_path / "data")
    summary, events, vectors = small.summary(), small.timeline.columns, small.item_vectors
    assert (small.log is not None) == has_log
    shrink(monkeypatch)
    large = Dataset.load(tmp_path / "data")

    assert large.summary() == summary and large.is_split_in_time == (split_by == "time")
    read = list(large.timeline_pieces())
    assert "timeline" not in vars(large)
    assert large.timeline.columns.keys() == events.keys()
    for pieces in read, list(large.timeline_pieces()):
        assert len(pieces) > 10 and sum(len(set(piece["user"])) for piece in pieces) == 30
        for name, column in events.items():
            assert np.array_equal(np.concatenate([piece[name] for piece in pieces]), column)
    arrays = [(getattr(large, name), getattr(small, name)) for name in ("triples", *SPLITS)]
    arrays += [(large.times(), small.times()), (large.item_vectors, vectors)]
    for found, wanted in arrays + [(large.timeline[name], events[name]) for name in events]:
        assert isinstance(found.base, np.memmap)
        assert found.dtype == wanted.dtype and np.array_equal(found, wanted)
    assert large.log == small.log and large.tables == small.tables
    assert replace(large).fingerprint == small.fingerprint
    assert large.without_test().fingerprint == small.without_test().fingerprint
    assert large.updated(forget_users=[3]).fingerprint == small.updated(forget_users=[3]).fingerprint


def test_data_with_no_events_has_one_empty_piece():
    data = Dataset.from_tables(triples=pd.DataFrame({"head": ["a"], "relation": "r", "tail": "b"}))
    assert [len(piece) for piece in data.timeline_pieces()] == [0]


@pytest.mark.parametrize("name", ["train", "events"])
def test_a_number_out_of_range_is_found_in_the_last_batch(name, tmp_path, monkeypatch):
    data = prepared(True, "time")
    data.save(tmp_path / "data")
    table = data.log if name == "events" else pa.table(data._columns(name))
    wrong = table[-1:].set_column(1, "item", pa.array([data.n_nodes], pa.int32()))
    store.write_all(tmp_path / "data", name, [table[:-1], wrong])
    store.write_manifest(tmp_path / "data", data._description, data.summary())
    shrink(monkeypatch)
    with pytest.raises(DglkgError, match=f"{name}.parquet is damaged: it holds numbers out of range"):
        Dataset.load(tmp_path / "data")


def test_only_a_changed_copy_of_loaded_data_computes_its_fingerprint(tmp_path, monkeypatch):
    data = prepared(False, "time")
    data.save(tmp_path / "data")
    stored = data.fingerprint
    monkeypatch.setattr(store, "fingerprint", lambda *_: "computed")
    loaded = Dataset.load(tmp_path / "data")
    assert (loaded.fingerprint, loaded.merged("valid").fingerprint) == (stored, "computed")


def test_ids_that_share_a_hash_are_told_apart(monkeypatch):
    """The CRC of plumless is that of buckeroo, and the CRC of codding is that of gnu."""
    monkeypatch.setattr(id_index, "PIECE", 2)
    index = id_index.IdIndex(pa.array(["é", "plumless", "?", "buckeroo", "codding"]))
    asked = ["buckeroo", "gnu", "plumless", "codding", "\ud800", "é", ""]
    assert index.places(asked).tolist() == [3, -1, 1, 4, -1, 0, -1]
