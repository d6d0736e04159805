"""The manifest that marks a folder as dglkg's, and holds the checksum of each of its files."""

import hashlib
import json
import os
import shutil
import stat
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from dglkg.errors import DglkgError
from dglkg.storage.atomic import PathLike, atomic_file

FORMAT = 3  # the newest version that we read
# The version that we write for each kind of folder, where it is not 2.
FORMAT_OF_KIND = {"data": 3, "run": 3}
MANIFEST = "manifest.json"


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums(folder: Path) -> dict[str, str]:
    """The checksum of every file under the folder, by its relative path."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): checksum(path) for path in files}


def digest(value: Any) -> str:
    """The checksum of any value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass
class Manifest:
    """What one of our folders holds. Read its files through `file`, which checks them first."""

    folder: Path
    kind: str  # such as "data", "parts" or "run"
    fingerprint: str  # of the data set that the folder was made from
    details: dict[str, Any]
    files: dict[str, str]  # each file's checksum, by its relative path

    @classmethod
    def read(cls, folder: PathLike, *kinds: str) -> "Manifest":
        """The manifest of a folder, which must be of one of these kinds."""
        folder = Path(folder)
        path = folder / MANIFEST
        wanted = " or ".join(kind.upper() for kind in kinds)
        if not folder.exists():
            raise DglkgError(f"{folder} does not exist; give a {wanted} folder that dglkg wrote")
        if not path.is_file():
            raise DglkgError(f"{path} is missing; give a {wanted} folder that dglkg wrote")
        refuse_outside(folder, path)
        try:
            stored = json.loads(path.read_bytes())
            if stored["dglkg_format"] > FORMAT:
                raise DglkgError(
                    f"{path} has format version {stored['dglkg_format']} and this dglkg reads up to "
                    f"{FORMAT}; upgrade dglkg"
                )
            if stored.pop("checksum") != digest(stored):
                raise ValueError("its checksum does not match")
            manifest = cls(folder, stored["kind"], stored["fingerprint"], stored["details"], stored["files"])
        except (ValueError, KeyError, TypeError) as error:
            raise DglkgError(f"{path} is damaged or edited ({error}); restore it from a copy") from None
        if manifest.kind not in kinds:
            raise DglkgError(f"{folder} is a {manifest.kind.upper()} folder; give a {wanted} folder")
        return manifest

    def write(self) -> None:
        stored = {"dglkg_format": FORMAT_OF_KIND.get(self.kind, 2), **asdict(self)}
        del stored["folder"]
        with atomic_file(self.folder / MANIFEST) as draft:
            draft.write_text(json.dumps({**stored, "checksum": digest(stored)}, indent=1))

    def file(self, name: str) -> Path:
        """The path of a listed file, once it is known to be inside the folder and unchanged."""
        path = self.folder / name
        refuse_outside(self.folder, path)
        if not path.is_file():
            raise DglkgError(f"{path} is missing; restore it from a copy")
        if checksum(path) != self.files.get(name):
            raise DglkgError(f"{path} is damaged or edited (its checksum differs); restore it from a copy")
        return path

    def verify(self) -> None:
        for name in self.files:
            self.file(name)


def link_folder(manifest: Manifest, target: Path, is_private: bool = False) -> dict[str, str]:
    """Make `target` a copy of the manifest's folder, with hard links where that is possible and safe.

    dglkg replaces files and never edits them, but `cp` writes into a file, and so into all of its links.
    Linked files are therefore made read-only. That does not stop root, who gets copies.

    Args:
        manifest: Of the folder to copy. Each file is checked against it first.
        target: A folder that is missing or empty.
        is_private: One of the two folders is a training's scratch, or both belong to one output. Then root
            gets links too.

    Returns:
        The checksum of each file in `target`, the manifest included, by its relative path.
    """
    place = _link_or_copy if is_private or os.geteuid() != 0 else shutil.copyfile
    for name in [*manifest.files, MANIFEST]:
        refuse_outside(target, target / name)
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        place(manifest.folder / name if name == MANIFEST else manifest.file(name), target / name)
    return {**manifest.files, MANIFEST: checksum(target / MANIFEST)}


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        source.chmod(source.stat().st_mode & ~(stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))
        os.link(source.resolve(), target)
    except FileExistsError:
        raise  # A copy would write through the existing file, which may be a link to something else.
    except OSError:  # The target is on another disk, or the file belongs to another account.
        shutil.copyfile(source, target)


def refuse_outside(folder: Path, path: Path) -> None:
    if not path.resolve().is_relative_to(folder.resolve()):
        raise DglkgError(f"{path} leads outside {folder}; dglkg reads only files inside the folder")


def unchecked_manifest(folder: Path) -> dict[str, Any]:
    """The manifest's contents, or nothing if dglkg did not write the folder.

    The checksum is ignored, so that a damaged folder is still known as ours and can be replaced.
    """
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        return stored if stored["dglkg_format"] else {}
    except (OSError, ValueError, TypeError, KeyError):
        return {}


def kind_of(folder: Path) -> str | None:
    """The kind of a folder that dglkg wrote, and None for any other path."""
    return unchecked_manifest(folder).get("kind")
