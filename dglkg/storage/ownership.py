"""Which files in a dglkg folder are dglkg's own, and so may be deleted when the folder is replaced."""

import re
from pathlib import Path

from dglkg.storage.manifest import MANIFEST, unchecked_manifest

# Drafts, and what a run holds before its first manifest.
_EXPERIMENT = [r"\.lock", r"(results/)?\.draft-.*", r"runs/[^/]+/(\.work|\.draft-[^/]*)(/.*)?"]
# Files that dglkg writes without listing them in the manifest, for each kind of folder.
_UNLISTED = {
    "run": [
        r"\.lock",
        r"history\.jsonl",
        r"(\.work|\.next|\.draft-[^/]*)(/.*)?",
        r"checkpoints/[^/]+/((weights|optimiser)-\d+\.safetensors|\.draft-.*)",
        r"tensorboard/events\.out\.tfevents\..*",
        r"logs/rank-\d+\.log",
        r"work/((start|validation)\.safetensors|parts-\d+/.*)",  # format version 1 kept its work here
    ],
    "comparison": _EXPERIMENT,
    "study": [*_EXPERIMENT, r"study\.log\.lock.*"],
    "demo": [r"report\.html"],
}
# A demo folder of format version 1 does not list the folders inside it.
_UNLISTED_FOLDERS = {"demo": ["data", "parts", "kgat", "kprn"]}


def files_under(folder: Path) -> set[Path]:
    """Every file and link under the folder, relative to it. Links are not followed."""
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()}


def own_files(folder: Path) -> set[Path]:
    """The files under the folder that dglkg wrote as a part of it, relative to the folder."""
    stored = unchecked_manifest(folder)
    kind, listed = stored.get("kind", ""), {*stored.get("files", ()), *([MANIFEST] if stored else [])}
    unlisted = re.compile("|".join(_UNLISTED.get(kind, [])))
    own = {
        path
        for path in files_under(folder)
        if path.as_posix() in listed or unlisted.fullmatch(path.as_posix())
    }
    nested = {path.parent for path in own if path.name == MANIFEST and path.parent.name}
    nested |= {Path(name) for name in _UNLISTED_FOLDERS.get(kind, []) if not (folder / name).is_symlink()}
    return own.union(*({inner / path for path in own_files(folder / inner)} for inner in nested))


def foreign_files(folder: Path) -> set[Path]:
    """The files that someone else put under the folder, relative to it."""
    return files_under(folder) - own_files(folder)


def remove_empty_folders(folder: Path) -> None:
    """Remove the empty folders under this one, the deepest first."""
    for path in sorted(folder.rglob("*"), reverse=True):
        if path.is_dir() and not path.is_symlink() and not any(path.iterdir()):
            path.rmdir()
