"""Folders with a checked manifest, and writes that happen whole or not at all."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from dglkg.errors import DglkgError

FORMAT = 1
MANIFEST = "manifest.json"

PathLike = str | os.PathLike[str]


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): checksum(path) for path in files}


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass
class Manifest:
    """What a folder of ours holds. Files are read only through `file`, which vouches for them."""

    folder: Path
    kind: str
    fingerprint: str
    details: dict[str, Any]
    files: dict[str, str]

    @classmethod
    def read(cls, folder: PathLike, *kinds: str) -> "Manifest":
        folder = Path(folder)
        path = folder / MANIFEST
        wanted = " or ".join(kind.upper() for kind in kinds)
        if not folder.exists():
            raise DglkgError(f"{folder} does not exist; give a {wanted} folder that dglkg wrote")
        if not path.is_file():
            raise DglkgError(f"{path} is missing; give a {wanted} folder that dglkg wrote")
        _refuse_outside(folder, path)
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
        with new_file(self.folder / MANIFEST, overwrite=True) as draft:
            draft.write_text(json.dumps({**stored, "checksum": digest(stored)}, indent=1))

    def file(self, name: str) -> Path:
        path = self.folder / name
        _refuse_outside(self.folder, path)
        if not path.is_file():
            raise DglkgError(f"{path} is missing; restore it from a copy")
        if checksum(path) != self.files.get(name):
            raise DglkgError(f"{path} is damaged or edited (its checksum differs); restore it from a copy")
        return path

    def verify(self) -> None:
        for name in self.files:
            self.file(name)


def _refuse_outside(folder: Path, path: Path) -> None:
    if not path.resolve().is_relative_to(folder.resolve()):
        raise DglkgError(f"{path} leads outside {folder}; dglkg reads only files inside the folder")


def is_ours(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / MANIFEST).read_bytes())["dglkg_format"])
    except (OSError, ValueError, TypeError, KeyError):
        return False


def is_vacant(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def check_folder(folder: PathLike, overwrite: bool, source: Any = None) -> None:
    """Refuse an output folder that we may not write, before any work is spent on it."""
    folder = Path(folder)
    if isinstance(source, str | os.PathLike) and Path(source).resolve().is_relative_to(folder.resolve()):
        raise DglkgError(f"writing {folder} would delete the input {source}; choose another --out")
    if is_vacant(folder):
        return
    if not is_ours(folder):
        raise DglkgError(f"{folder} exists and dglkg did not write it; choose another --out")
    outer = folder.resolve().parent
    if is_ours(outer) and f"{folder.name}/{MANIFEST}" in json.loads((outer / MANIFEST).read_bytes())["files"]:
        raise DglkgError(f"{folder} is a piece of {outer}; choose another --out")
    if not overwrite:
        raise DglkgError(f"{folder} exists; choose another --out, or replace it with --overwrite")


def check_file(path: PathLike, overwrite: bool) -> None:
    if Path(path).is_dir():
        raise DglkgError(f"{path} is a folder; give a file name")
    if Path(path).exists() and not overwrite:
        raise DglkgError(f"{path} exists; choose another name, or replace it with --overwrite")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _beside(path: Path, purpose: str) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DglkgError(
            f"cannot make the folder {path.parent} ({error.strerror}); choose another --out"
        ) from None
    return path.with_name(f".{purpose}-{secrets.token_hex(4)}-{path.name}")


@contextmanager
def new_file(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a draft that becomes `path` only if the block ends well."""
    check_file(path, overwrite)
    draft = _beside(Path(path), "draft")
    try:
        yield draft
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def new_folder(folder: PathLike, overwrite: bool, source: Any = None) -> Iterator[Path]:
    """Yield a draft that becomes `folder` only if the block ends well."""
    check_folder(folder, overwrite, source)
    folder = Path(folder).resolve()
    draft, old = _beside(folder, "draft"), _beside(folder, "old")
    draft.mkdir()
    try:
        yield draft
        if folder.exists():
            folder.rename(old)
        draft.rename(folder)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
