"""The manifest that marks a folder as dglkg's, and holds the checksum of each of its files."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from dglkg.errors import DglkgError
from dglkg.storage.atomic import PathLike, atomic_file

FORMAT = 2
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
        stored = {"dglkg_format": FORMAT, **asdict(self)}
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
