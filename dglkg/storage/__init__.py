"""Folders with a checked manifest, atomic writes, and the rule for where an output may go."""

# ruff: noqa: F401

from dglkg.storage.atomic import PathLike, atomic_file, atomic_folder, remove
from dglkg.storage.manifest import MANIFEST, Manifest, checksum, checksums, digest, kind_of, link_folder
from dglkg.storage.outputs import check_file, check_folder, new_file, new_folder, paths_of
