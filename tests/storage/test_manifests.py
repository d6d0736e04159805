import hashlib
import json

import pytest

from dglkg.errors import DglkgError
from dglkg.storage import Manifest, checksums, new_file, new_folder


def store(folder, text="abc", overwrite=False):
    with new_folder(folder, "data", overwrite) as draft:
        (draft / "a.txt").write_text(text)
        Manifest(draft, "data", "print", {"size": 3}, checksums(draft)).write()


@pytest.fixture
def folder(tmp_path):
    store(tmp_path / "data")
    return tmp_path / "data"


def test_a_moved_folder_reads_back(folder):
    manifest = Manifest.read(folder.rename(folder.with_name("moved")), "data")
    assert (manifest.fingerprint, manifest.details) == ("print", {"size": 3})
    assert manifest.files == {"a.txt": hashlib.sha256(b"abc").hexdigest()}
    assert manifest.file("a.txt").read_text() == "abc"


def test_the_wrong_folder_is_named(folder):
    with pytest.raises(DglkgError, match="is a DATA folder; give a PARTS or RUN folder"):
        Manifest.read(folder, "parts", "run")
    with pytest.raises(DglkgError, match="does not exist"):
        Manifest.read(folder / "absent", "data")
    with pytest.raises(DglkgError, match="manifest.json is missing"):
        Manifest.read(folder.parent, "data")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:-5], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"size": 3', '"size": 4'), "checksum"),
        (lambda text: json.dumps({**json.loads(text), "dglkg_format": 99}), "upgrade dglkg"),
    ],
)
def test_a_changed_manifest_is_refused(folder, edit, message):
    path = folder / "manifest.json"
    path.write_text(edit(path.read_text()))
    with pytest.raises(DglkgError, match=message):
        Manifest.read(folder, "data")


def test_a_changed_or_missing_file_is_refused(folder):
    manifest = Manifest.read(folder, "data")
    (folder / "a.txt").write_text("abd")
    with pytest.raises(DglkgError, match="a.txt is damaged"):
        manifest.verify()
    (folder / "a.txt").unlink()
    with pytest.raises(DglkgError, match="a.txt is missing"):
        manifest.verify()


def test_nothing_outside_the_folder_is_read(folder, tmp_path):
    (folder / "a.txt").rename(tmp_path / "a.txt")
    (folder / "a.txt").symlink_to(tmp_path / "a.txt")
    for name in ("a.txt", "../a.txt", str(tmp_path / "a.txt")):
        with pytest.raises(DglkgError, match="leads outside"):
            Manifest.read(folder, "data").file(name)


def test_our_folder_is_replaced_only_on_request(folder, tmp_path):
    with pytest.raises(DglkgError, match="overwrite=True"):
        store(folder, "new")
    store(folder, "new", overwrite=True)
    assert ((folder / "a.txt").read_text(), list(tmp_path.iterdir())) == ("new", [folder])


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_folder_of_someone_else_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(DglkgError, match="did not write it"):
        store(tmp_path, overwrite=True)
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_an_interrupted_write_changes_nothing(folder, tmp_path):
    before = checksums(tmp_path)
    with pytest.raises(KeyboardInterrupt), new_folder(folder, "data", overwrite=True) as draft:
        (draft / "a.txt").write_text("half")
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt), new_file(tmp_path / "b.txt", overwrite=True) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert (checksums(tmp_path), list(tmp_path.iterdir())) == (before, [folder])


def test_a_file_replaces_neither_a_folder_nor_another_unasked(folder):
    folder.with_name("b.txt").touch()
    with pytest.raises(DglkgError, match="is a folder"), new_file(folder, overwrite=True):
        pass
    with (
        pytest.raises(DglkgError, match="overwrite=True"),
        new_file(folder.with_name("b.txt"), overwrite=False),
    ):
        pass
