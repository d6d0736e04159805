import csv
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dglkg.data.output import write_table
from dglkg.errors import DglkgError

ROWS = [
    {"item": "007", "score": 0.5, "paths": []},
    {"item": "=cmd()", "score": -1.5, "paths": [{"nodes": ["周", "b"]}]},
]
PATHS = pa.list_(pa.struct([("nodes", pa.list_(pa.string()))]))
SCHEMA = pa.schema([("item", pa.string()), ("score", pa.float64()), ("paths", PATHS)])


def frames():
    return (pd.DataFrame([row]) for row in ROWS)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_parquet_and_json_are_exact(tmp_path):
    assert write_table(frames(), tmp_path / "a.parquet", types={"paths": PATHS}) == 2
    assert write_table(frames(), tmp_path / "a.JSONL") == 2
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == ROWS
    assert [json.loads(line) for line in (tmp_path / "a.JSONL").read_bytes().splitlines()] == ROWS


def test_csv_has_one_header_and_json_for_lists(tmp_path):
    write_table(frames(), tmp_path / "a.csv")
    assert read_csv(tmp_path / "a.csv") == [
        ["item", "score", "paths"],
        ["007", "0.5", "[]"],
        ["'=cmd()", "-1.5", '[{"nodes": ["周", "b"]}]'],
    ]


def test_csv_guards_formulas_and_nothing_else(tmp_path, caplog):
    risky, safe = ["=1", "+a", "-1+a", "@a", "\ta", " =1"], ["-5", "a=b", "a\r=b", 'a,"b"']
    write_table([pd.DataFrame({"item": pd.Categorical(risky + safe)})], tmp_path / "a.csv")
    assert [cell for (cell,) in read_csv(tmp_path / "a.csv")[1:]] == [f"'{cell}" for cell in risky] + safe
    assert "apostrophe in front: 6" in caplog.text


def test_json_has_null_for_what_it_cannot_hold(tmp_path):
    write_table([pd.DataFrame({"score": [float("nan"), float("-inf")]})], tmp_path / "a.jsonl")
    assert (tmp_path / "a.jsonl").read_text() == '{"score": null}\n' * 2


def test_a_table_with_no_rows_keeps_its_columns(tmp_path):
    empty = [pd.DataFrame(ROWS)[:0]]
    assert write_table(empty, tmp_path / "a.parquet", types={"paths": PATHS}) == 0
    assert write_table(empty, tmp_path / "a.csv", types={"paths": PATHS}) == 0
    assert pq.read_schema(tmp_path / "a.parquet").names == SCHEMA.names
    assert read_csv(tmp_path / "a.csv") == [SCHEMA.names]


@pytest.mark.parametrize(("name", "message"), [("a.xlsx", "unknown extension"), ("old.csv", "overwrite")])
def test_a_bad_output_is_refused_before_the_work(write, tmp_path, name, message):
    write("old.csv", "old")
    work = frames()
    with pytest.raises(DglkgError, match=message):
        write_table(work, tmp_path / name)
    assert len(list(work)) == 2


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl"])
def test_a_failure_leaves_the_old_file(write, tmp_path, name):
    def failing():
        yield pd.DataFrame(ROWS)
        raise KeyboardInterrupt

    path = write(name, "old")
    with pytest.raises(KeyboardInterrupt):
        write_table(failing(), path, overwrite=True)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
