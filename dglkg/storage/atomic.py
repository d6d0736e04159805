"""Writes that happen whole or not at all: fill a draft beside the target, then rename it.

These functions do not check the target. They are for files inside a folder that dglkg is writing. A path
that a user chose goes through `outputs`.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dglkg.errors import DglkgError, option

PathLike = str | os.PathLike[str]


def sync(path: Path) -> None:
    """Wait until the file, or the folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """Delete a file, a link or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def hidden_sibling(path: Path, purpose: str) -> Path:
    """An unused hidden name in the folder of `path`, which is made if it is missing."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DglkgError(
            f"cannot make the folder {path.parent} ({error.strerror}); choose another {option('out')}"
        ) from None
    return path.with_name(f".{purpose}-{secrets.token_hex(4)}-{path.name}")


@contextmanager
def atomic_file(path: Path, replace: bool = True) -> Iterator[Path]:
    """Yield the path of a draft, which becomes `path` if the block ends without an error."""
    draft = hidden_sibling(path, "draft")
    try:
        yield draft
        sync(draft)
        if not replace:
            try:
                path.touch(exist_ok=False)  # Of several processes, only one can make the file.
            except FileExistsError:
                raise _taken_meanwhile(path) from None
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty draft folder, which becomes `folder` if the block ends without an error.

    By then `folder` must be missing or empty.
    """
    draft = hidden_sibling(folder, "draft")
    draft.mkdir()
    try:
        yield draft
        try:
            draft.rename(folder)
        except OSError as error:
            raise _taken_meanwhile(folder) if folder.exists() else error from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _taken_meanwhile(path: Path) -> DglkgError:
    return DglkgError(f"something else has written {path} meanwhile; choose another {option('out')}")
