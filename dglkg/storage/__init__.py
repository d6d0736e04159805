"""Folders with a checked manifest, atomic writes, and the rule for where an output may go."""

from dglkg.storage.atomic import PathLike, atomic_file, atomic_folder, remove, sync
from dglkg.storage.manifest import (
    FORMAT,
    MANIFEST,
    Manifest,
    checksum,
    checksums,
    digest,
    kind_of,
    link_folder,
)
from dglkg.storage.outputs import check_file, check_folder, new_file, new_folder, paths_of

__all__ = [
    "FORMAT",
    "MANIFEST",
    "Manifest",
    "PathLike",
    "atomic_file",
    "atomic_folder",
    "check_file",
    "check_folder",
    "checksum",
    "checksums",
    "digest",
    "kind_of",
    "link_folder",
    "new_file",
    "new_folder",
    "paths_of",
    "remove",
    "sync",
]
