"""No public call loses an input, or a file that dglkg did not write, however its paths overlap."""

import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import dglkg
from dglkg import DglkgError
from dglkg.storage import Manifest, checksums, kind_of
from tests.support import small, tables

PAIRS = [("u0", "i1")]
# Each takes an input and an output, and is allowed to overwrite.
CALLS = {
    "prepare": lambda source, out: dglkg.Dataset.from_tables(source).save(out, overwrite=True),
    "copy": lambda source, out: dglkg.Dataset.load(source).save(out, overwrite=True),
    "partition": lambda source, out: dglkg.partition(source, 2, out, method="random", overwrite=True),
    "partition loaded": lambda source, out: dglkg.partition(
        dglkg.Dataset.load(source), 2, out, method="random", overwrite=True
    ),
    "train": lambda source, out: dglkg.train(dglkg.PopularityConfig(), source, out, overwrite=True),
    "train loaded": lambda source, out: dglkg.train(
        dglkg.PopularityConfig(), dglkg.Dataset.load(source), out, overwrite=True
    ),
    "export": lambda source, out: dglkg.load(source).export(out, overwrite=True),
    "report": lambda source, out: dglkg.load(source).report(out, overwrite=True),
    "explain": lambda source, out: dglkg.load(source).explain("u0", "i1", html=out, overwrite=True),
    "per user": lambda source, out: dglkg.load(source).evaluate(per_user=out, overwrite=True),
    "paths": lambda source, out: dglkg.PathSampler(source).write(PAIRS, out, overwrite=True),
    "paths of a file": lambda source, out: dglkg.PathSampler("data").write(source, out, overwrite=True),
}
FOLDERS = [
    "data",
    "run",
    "run/data",
    "parts",
    "parts/data",
    "link",
    "link/data",
    "data/../run",
    "mine",
    "new",
]
FILES = ["data/ratings.parquet", "mine/ratings.parquet", "run/data/train.parquet"]
PLACES = [
    *FOLDERS,
    *FILES,
    ".",
    "run/manifest.json",
    "run/checkpoints",
    "run/notes",
    "data/x",
    "new/x.parquet",
]
CALL = st.tuples(st.sampled_from(list(CALLS)), st.sampled_from(FOLDERS + FILES), st.sampled_from(PLACES))


@pytest.fixture(scope="module")
def home(data, runs, tmp_path_factory):
    """Folders of each kind, with a user's files inside them and beside them."""
    home = tmp_path_factory.mktemp("home")
    data.save(home / "data")
    dglkg.partition(data, 2, home / "parts", method="random")
    shutil.copytree(runs["kgat"], home / "run")
    for name in FILES[:2]:
        (home / name).parent.mkdir(exist_ok=True)
        tables()["interactions"].to_parquet(home / name)
    for name in ("run/notes/a.txt", "run/data/b.txt", "run/checkpoints/1/c.txt", "run/work/d.txt", "parts/e"):
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text("mine")
    (home / "link").symlink_to("run")
    return home


def contents(path):
    return checksums(path) if path.is_dir() else path.read_bytes()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(CALL, min_size=1, max_size=6))
@example([("export", "run", "run"), ("copy", "run", "run"), ("partition loaded", "run", "link")])
@example([("train", "run", "run/data"), ("report", "run", "run/manifest.json"), ("export", "run", "data")])
@example([("paths", "run", "run/data/train.parquet"), ("prepare", "data/ratings.parquet", "data")])
@example(
    [("paths of a file", "mine/ratings.parquet", "mine/ratings.parquet"), ("train loaded", "run", "run")]
)
@example([("train", "data", "run"), ("copy", "run", "data"), ("partition", "data", "parts")])
def test_no_sequence_of_calls_loses_an_input_or_a_users_file(home, calls):
    with tempfile.TemporaryDirectory() as scratch, chdir(shutil.copytree(home, Path(scratch, "home"), True)):
        users_files = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
        users_files = {
            path: held
            for path, held in users_files.items()
            if held == b"mine" or path.name == "ratings.parquet"
        }
        for name, source, out in calls:
            before = contents(Path(source)) if Path(source).exists() else None
            try:
                CALLS[name](source, out)
                # A file that is named as the output, and is not the input, is replaced on purpose.
                users_files.pop(Path(out), None)
            except DglkgError:
                pass
            assert before is None or contents(Path(source)) == before
            assert {path: path.read_bytes() for path in users_files} == users_files
            for folder in Path().iterdir():
                if kind := kind_of(folder):
                    Manifest.read(folder, kind).verify()


def test_replacing_a_folder_does_replace_it_and_keeps_the_users_files(home, tmp_path):
    with chdir(shutil.copytree(home, tmp_path / "home", symlinks=True)):
        CALLS["train"]("data", "run")
        CALLS["prepare"]("mine/ratings.parquet", "data")
        assert Manifest.read("run", "run").details["model"] == "popularity"
        assert dglkg.Dataset.load("data").summary()["triples"] == 0
        assert Path("run/data/b.txt").read_text() == "mine" and Path("data/ratings.parquet").exists()
        assert not list(Path("run").glob("tensorboard/*")) and not list(Path("run").glob("checkpoints/2/*"))


def test_a_users_file_in_the_way_of_a_new_one_stops_the_replacement(data, tmp_path):
    dglkg.partition(data, 2, tmp_path / "parts", method="random")
    (tmp_path / "parts/part-2.dgl").write_text("mine")
    before = checksums(tmp_path)
    with pytest.raises(DglkgError, match="part-2.dgl is in the way"):
        dglkg.partition(data, 3, tmp_path / "parts", method="random", overwrite=True)
    assert checksums(tmp_path) == before


def test_the_command_line_has_the_same_rule(cli, runs):
    shutil.copytree(runs["kgat"], "run")
    pd.DataFrame(PAIRS, columns=["user", "item"]).to_csv("pairs.csv", index=False)
    before = checksums(Path())
    for words in (
        "score run --pairs pairs.csv --out pairs.csv",
        "recommend run --all-users --out run/data/test.parquet",
        "explain run --user u0 --item i1 --html run/manifest.json",
    ):
        assert "choose another --out" in cli(*words.split(), "--overwrite", code=2)
    assert checksums(Path()) == before


def test_the_umask_decides_who_may_read(data, tmp_path):
    before = os.umask(0o027)
    try:
        dglkg.partition(data, 2, tmp_path / "parts")
        dglkg.train(small("kgat", epochs=1), data, tmp_path / "run")
    finally:
        os.umask(before)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.stat().st_mode & 0o777 for path in files} == {0o640}
