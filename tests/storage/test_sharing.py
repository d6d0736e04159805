"""Commands that write at the same time, and folders that share files, do each other no harm."""

import os
import shutil
import stat
from contextlib import suppress

import pytest

import dglkg
from dglkg import DglkgError
from dglkg.runs import claim
from dglkg.storage import Manifest, atomic, checksums, link_folder, new_file, new_folder, outputs
from tests.support import generated


def train(data, out):
    dglkg.train(dglkg.PopularityConfig(), data, out)


@pytest.mark.parametrize(
    ("kind", "overwrite"), [("parts", False), ("parts", True), ("data", False), ("run", False)]
)
def test_a_run_that_appears_during_other_work_is_kept(kind, overwrite, data, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(DglkgError, match="choose another"), new_folder(out, kind, overwrite) as draft:
        Manifest(draft, kind, "", {}, {}).write()
        train(data, out)
        before = checksums(out)
    assert checksums(out) == before and list(tmp_path.iterdir()) == [out]


def test_a_file_that_appears_during_other_work_is_kept(tmp_path):
    out = tmp_path / "lists.csv"
    with pytest.raises(DglkgError, match="exists"), new_file(out, False) as draft:
        draft.write_text("ours")
        out.write_text("theirs")
    assert out.read_text() == "theirs" and list(tmp_path.iterdir()) == [out]


def test_an_output_that_appears_after_the_last_check_is_kept(data, tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "sync", lambda _: (tmp_path / "file").write_text("theirs"))
    with pytest.raises(DglkgError, match="meanwhile"), new_file(tmp_path / "file", False) as draft:
        draft.write_text("ours")
    assert (tmp_path / "file").read_text() == "theirs"

    monkeypatch.setattr(outputs, "check_folder", lambda *_: None)
    with pytest.raises(DglkgError, match="meanwhile"), new_folder(tmp_path / "folder", "parts", False):
        train(data, tmp_path / "folder")
    assert len(dglkg.load(tmp_path / "folder").recommend("u0", 3)) == 3


@pytest.mark.parametrize("options", [{}, {"overwrite": True}, {"resume": True}])
def test_a_training_keeps_out_of_a_folder_that_appears_before_its_lock(options, data, tmp_path, monkeypatch):
    locked = claim.locked
    monkeypatch.setattr(claim, "locked", lambda out: (data.save(out), locked(out))[1])
    with pytest.raises(DglkgError, match="is a DATA folder"):
        dglkg.train(dglkg.PopularityConfig(), data, tmp_path / "out", **options)
    assert Manifest.read(tmp_path / "out", "data").fingerprint == data.fingerprint


def test_copying_newer_data_over_a_folder_harms_nothing_made_from_it(data, tmp_path):
    source, newer = tmp_path / "data", tmp_path / "newer"
    data.save(source)
    generated(1).save(newer)
    train(source, tmp_path / "run")
    dglkg.partition(source, 2, tmp_path / "parts", method="random")
    for path in newer.iterdir():
        with suppress(PermissionError):
            shutil.copyfile(path, source / path.name)  # Like cp, this writes into the file that is there.
    for made in ("run", "parts"):
        assert dglkg.Dataset.load(tmp_path / made).fingerprint == data.fingerprint


@pytest.mark.parametrize(("user", "can_link"), [(1000, True), (1000, False), (0, True)])
def test_files_are_shared_only_when_read_only_and_outlive_their_source(
    user, can_link, data, tmp_path, monkeypatch
):
    def refuse(*_):
        raise OSError("Invalid cross-device link")

    source, target = tmp_path / "source", tmp_path / "deep/target"
    data.save(source)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    if not can_link:
        monkeypatch.setattr(os, "link", refuse)
    assert link_folder(Manifest.read(source, "data"), target) == checksums(source)
    for path in target.iterdir():
        is_shared = path.samefile(source / path.name)
        assert is_shared == (can_link and user != 0)
        assert not (is_shared and path.stat().st_mode & stat.S_IWUSR)
    shutil.rmtree(source)
    assert dglkg.Dataset.load(target).fingerprint == data.fingerprint
