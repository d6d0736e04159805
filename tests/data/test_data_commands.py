import json

import pytest

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from tests.data.views import pairs, run


@pytest.fixture(autouse=True)
def tables(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a.csv", "Who,What,Score,Day\né,a,5,02/01/24\né,b,4,01/02/24\né,c,1,03/03/24\n".encode("cp1252"))
    write("b.csv", "code,Called,Genre\na,A,x|y\nb,B,y\nc,C,z\n")
    write("kgat/train.txt", "0 1\n")


def test_prepare_passes_on_its_flags():
    result = run(
        "prepare --interactions a.csv --items b.csv --item-name Called --attributes Genre --encoding cp1252 "
        "--column user=Who --column item=What --column rating=Score --column timestamp=Day --min-rating 3 "
        "--split 50/0/50 --split-by time --date-format %d/%m/%y --out data --json"
    )
    assert json.loads(result.stdout) == {
        "users": 1,
        "items": 3,
        "entities": 3,
        "relations": 1,
        "triples": 4,
        "interactions": {"train": 1, "valid": 0, "test": 1},
        "events": {"train": 1, "valid": 0, "test": 1},
        "split_by": "time",
        "cuts": {},
        "dropped": {"below_min_rating": 1},
        "warnings": ["items seen only in validation or test: 1"],
    }
    assert pairs(Dataset.load("data"), "test") == {("é", "b")}


def test_an_existing_output_is_refused_before_the_input_is_read():
    run("prepare kgat --out data")
    with pytest.raises(DglkgError, match="overwrite"):
        run("prepare absent --out data")
    with pytest.raises(DglkgError, match="would replace the input"):
        run("prepare --interactions data/train.parquet --out data --overwrite")
    assert run("prepare kgat --out data --overwrite").exit_code == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("prepare", "nothing to prepare"),
        ("prepare a.csv", "--interactions"),
        ("prepare kgat --items b.csv", "one or the other"),
        ("prepare --interactions a.csv --column Who", "ROLE=HEADING"),
        ("prepare --interactions a.csv", "--encoding"),
        ("fetch other", "no data set 'other'"),
    ],
)
def test_a_mistake_writes_nothing(tmp_path, line, message):
    with pytest.raises(DglkgError, match=message):
        run(f"{line} --out data")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "b.csv", "kgat"]
