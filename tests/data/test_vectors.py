"""Items' vectors: how they are read, refused, stored and updated."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dglkg
from dglkg.data.dataset import Dataset
from dglkg.data.numbering import ITEM
from dglkg.errors import DglkgError
from tests.data.views import frame, run

LIKES = frame("user item", [(user, item) for user in range(4) for item in range(1, 6)])
IDS = ["10", "2", "1"]
NUMBERS = np.random.default_rng(0).normal(size=(3, 40)).astype(np.float32)
NUMBERS[0, :4] = 7.038531e-26, 3, 1e-45, np.finfo(np.float32).max


def table(**vectors):
    return pd.DataFrame({"item": [name[1:] for name in vectors], "vector": list(vectors.values())})


def by_id(data):
    ids = data.ids[data.catalogue.rows].to_pylist()
    return {item: row.tolist() for item, row in zip(ids, data.item_vectors, strict=True) if row.any()}


def saved(form, path):
    rows = pd.DataFrame({"item": IDS, "vector": NUMBERS.tolist()})
    if form == "export":
        vectors = pa.FixedSizeListArray.from_arrays(NUMBERS.ravel(), 40)
        pq.write_table(pa.table({"item": IDS, "name": ["a", None, "c"], "vector": vectors}), path)
    elif form == "parquet":
        rows.to_parquet(path)
    elif form == "json":
        path.write_text("\n".join(map(json.dumps, rows.to_dict("records"))))
    elif form == "csv":
        rows.set_axis(["id", "Embedding"], axis=1).to_csv(path, index=False)
    elif form == "numpy text":
        texts = [np.array2string(row, precision=17) for row in NUMBERS.astype(float)]
        rows.assign(vector=texts).to_csv(path)
    elif form == "numpy scalars":
        rows.assign(vector=list(map(list, NUMBERS.astype(float)))).to_csv(path, index=False)
    else:
        return rows.assign(vector=list(NUMBERS)) if form == "arrays" else rows
    return path


@pytest.mark.parametrize(
    "form", ["export", "parquet", "json", "csv", "numpy text", "numpy scalars", "arrays", "lists"]
)
def test_every_form_is_read_exactly(form, tmp_path, monkeypatch):
    monkeypatch.setattr("dglkg.data.read.table.BATCH_TEXT", 1_000)
    data = Dataset.from_tables(LIKES, vectors=saved(form, tmp_path / "vectors"))
    wanted = np.zeros((6, 40), np.float32)
    wanted[data.catalogue.columns(data.numbers(ITEM, IDS))] = NUMBERS
    assert data.item_vectors.dtype == np.float32 and np.array_equal(data.item_vectors, wanted)
    assert data.summary()["vectors"] == {"count": 3, "width": 40} and "vectors: " in data.preview
    assert data.warnings == []


@pytest.mark.parametrize(
    ("cell", "fault"),
    [
        ("[1, 2, 3]", "length 3 and the others have 2"),
        ("[1, nan]", "'nan' at place 2"),
        ("[-inf 1]", "'-inf' at place 1"),
        ("[1, 1e39]", "'1e39' at place 2"),
        ("[1, null]", "'null' at place 2"),
        ("[1,,2]", "'' at place 2"),
        ("[0,5 0,5]", "'5 0' at place 2"),
        ("[1 ... 2]", "'...' at place 2"),
        ("[]", "no vector"),
        ("", "no vector"),
    ],
)
def test_a_bad_vector_is_refused_with_its_line(cell, fault, write, tmp_path):
    path = write("v.csv", f'item,vector\n1,"{cell}"\n2,"[1, 2]"\n3,"[3, 4]"\n')
    with pytest.raises(DglkgError, match=f"v.csv, line 2 has .*{fault}"):
        dglkg.prepare(interactions=LIKES, vectors=path, out=tmp_path / "data")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "bad", [None, [], [1.0], [1.0, None], [1.0, np.nan], [1.0, 1e39], [1, "x"], [True, False]]
)
def test_a_bad_typed_vector_is_refused_with_its_row(bad):
    with pytest.raises(DglkgError, match="the vectors table, row 2 has"):
        Dataset.from_tables(LIKES, vectors=table(i1=[1, 2], i2=bad, i3=[3, 4]))


def test_numbers_in_several_columns_are_refused(write):
    with pytest.raises(DglkgError, match="v.csv has no 'vector' column"):
        Dataset.from_tables(LIKES, vectors=write("v.csv", "item,x,y\n1,0.5,0.5\n"))


def test_the_last_row_wins_and_ids_are_read_as_in_other_tables(write):
    first = write("a.csv", "item,vector\n1.0,[1 1]\n2.0,[2 2]\n1.0,[3 3]\n3.0,[9 9]\n")
    data = Dataset.from_tables(LIKES, vectors=[first, table(i3=[4, 4])])
    assert by_id(data) == {"1": [3, 3], "2": [2, 2], "3": [4, 4]} and data.n_items == 5
    assert "repeated items, which get their last vector: 1" in data.warnings[0]
    assert "no id in" in Dataset.from_tables(LIKES, vectors=table(ix=[1, 2])).warnings[0]


def test_an_update_adds_and_replaces_vectors_and_keeps_the_others():
    first, later = table(i1=[1, 1], i2=[2, 2]), table(i2=[5, 5], i0=[6, 6])
    data = Dataset.from_tables(LIKES, vectors=first).updated(vectors=later)
    assert by_id(data) == {"0": [6, 6], "1": [1, 1], "2": [5, 5]}
    copies = data.updated(forget_users=[0]), data.merged("valid"), data.holding_out(data.train[:, 0] == 1)
    assert [by_id(copy) for copy in copies] == 3 * [by_id(data)]
    with pytest.raises(DglkgError, match="row 1 has a vector of length 3 and the stored ones have 2"):
        data.updated(vectors=table(i1=[1, 2, 3]))


def test_a_vector_waits_for_an_item_that_is_too_rare():
    data = Dataset.from_tables(LIKES, vectors=table(i1=[1, 1], i0=[2, 2]), min_count=2)
    assert by_id(data) == {"1": [1, 1]}
    assert by_id(data.updated(frame("user item", ["00", "10"]))) == {"0": [2, 2], "1": [1, 1]}


def test_the_fingerprint_covers_vectors_only_where_there_are_some(tmp_path):
    given = [table(i1=[1, 2]), table(i1=[1, 3]), table(i2=[1, 2]), None]
    data, *_, plain = made = [Dataset.from_tables(LIKES, vectors=each) for each in given]
    assert len({each.fingerprint for each in made}) == 4
    assert data.without_facts().fingerprint == plain.fingerprint
    assert data.without_facts().item_vectors is None and "vectors" not in plain.summary()
    data.save(tmp_path / "data")
    loaded = Dataset.load(tmp_path / "data")
    assert loaded.fingerprint == replace(loaded).fingerprint == data.fingerprint


def test_vectors_go_from_a_benchmark_folder_to_parts_and_an_updated_run(write, tmp_path):
    folder = write("raw/train.txt", "0 0 1 2\n1 1 2 3\n2 0 2 3\n").parent
    vectors = write("v.csv", "item,vector\n1,[1 2]\n")
    assert run(f"prepare {folder} --vectors {vectors} --out {tmp_path}/data").exit_code == 0
    dglkg.partition(tmp_path / "data", parts=2, out=tmp_path / "parts", method="random")
    assert by_id(Dataset.load(tmp_path / "parts")) == {"1": [1, 2]}
    dglkg.train(dglkg.PopularityConfig(), tmp_path / "data", tmp_path / "run")
    dglkg.update(tmp_path / "run", tmp_path / "later", vectors=table(inew=[3, 4]))
    assert by_id(Dataset.load(tmp_path / "later")) == {"1": [1, 2], "new": [3, 4]}
