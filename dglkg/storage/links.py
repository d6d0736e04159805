"""Give one folder the files of another without storing them twice."""

import os
import shutil
from pathlib import Path

from dglkg.storage.manifest import MANIFEST, Manifest, checksum, refuse_outside


def link_folder(manifest: Manifest, target: Path) -> dict[str, str]:
    """Make `target` a copy of the manifest's folder, with hard links where the file system allows them.

    dglkg replaces files and never edits them, so either folder may later be moved, replaced or deleted
    without harm to the other.

    Args:
        manifest: Of the folder to copy. Each file is checked against it first.
        target: A folder that is missing or empty.

    Returns:
        The checksum of each file in `target`, the manifest included, by its relative path.
    """
    for name in manifest.files:
        refuse_outside(target, target / name)
        _link_or_copy(manifest.file(name), target / name)
    _link_or_copy(manifest.folder / MANIFEST, target / MANIFEST)
    return {**manifest.files, MANIFEST: checksum(target / MANIFEST)}


def _link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source.resolve(), target)
    except FileExistsError:
        raise  # A copy would write through the existing file, which may be a link to something else.
    except OSError:  # The target is on another disk, or the file belongs to another account.
        shutil.copyfile(source, target)
