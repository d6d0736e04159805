"""The rule for every output path that a user gives, in Python or on the command line.

An output never replaces or enters one of its inputs, never enters another dglkg folder, and replaces only
a dglkg folder of its own kind. Replacing a folder keeps the files in it that dglkg did not write.

The rule is checked before the work, and again after it, since another command may have taken the path.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from dglkg.errors import DglkgError, option
from dglkg.storage.atomic import PathLike, atomic_file, atomic_folder, hidden_sibling
from dglkg.storage.manifest import MANIFEST, kind_of, unchecked_manifest

# Drafts, and what a run holds before its first manifest.
_EXPERIMENT = [r"\.lock", r"(results/)?\.draft-.*", r"runs/[^/]+/(\.work|\.draft-[^/]*)(/.*)?"]
# Files that dglkg writes without listing them in the manifest, for each kind of folder.
_UNLISTED = {
    "run": [
        r"\.lock",
        r"history\.jsonl",
        r"(\.work|\.next|\.draft-[^/]*)(/.*)?",
        r"checkpoints/[^/]+/((weights|optimiser)-\d+\.safetensors|mapped/[^/]+\.npy|(mapped/)?\.draft-.*)",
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


def paths_of(*inputs: object) -> tuple[Path, ...]:
    """The resolved paths behind these inputs.

    An input is a path, a list or tuple of inputs, or something that was read from files and lists them in
    `sources`, as a `Dataset` does. Anything else, such as a data frame, has no path.
    """
    found: list[Path] = []
    for each in inputs:
        if isinstance(each, str | os.PathLike):
            found.append(Path(each).resolve())
        elif isinstance(each, list | tuple):
            found += paths_of(*each)
        elif isinstance(sources := getattr(each, "sources", None), tuple):
            found += sources
    return tuple(found)


def check_place(out: PathLike, inputs: object, name: str = "out") -> None:
    """Refuse an output that overlaps an input, or lies inside a dglkg folder. `name` is its option's."""
    advice = f"choose another {option(name)}"
    # If `out` is a link, both the link's own place and its target count.
    for place in (Path(out).resolve(), Path(os.path.normpath(Path(out).parent.resolve() / Path(out).name))):
        for source in paths_of(inputs):
            if source.is_relative_to(place):
                raise DglkgError(f"writing {out} would replace the input {source}; {advice}")
            if place.is_relative_to(source):
                raise DglkgError(f"{out} is inside the input {source}; {advice}")
        for outer in place.parents:
            if kind := kind_of(outer):
                raise DglkgError(f"{out} is inside the {kind.upper()} folder {outer}; {advice}")


def check_kind(folder: Path, kind: str) -> None:
    """Refuse an existing folder that is not a dglkg folder of this kind."""
    found, advice = kind_of(folder), f"choose another {option('out')}"
    if found is None:
        raise DglkgError(f"{folder} exists and dglkg did not write it; {advice}")
    if found != kind:
        raise DglkgError(
            f"{folder} is a {found.upper()} folder, which a {kind.upper()} folder never replaces; {advice}"
        )


def check_folder(folder: PathLike, kind: str, overwrite: bool, inputs: object = ()) -> None:
    """Refuse an output folder that we may not write. Call it before the work, to fail early."""
    folder = Path(folder)
    check_place(folder, inputs)
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    check_kind(folder, kind)
    if not overwrite:
        raise DglkgError(
            f"{folder} exists; choose another {option('out')}, or replace it with {option('overwrite', True)}"
        )


def check_file(path: PathLike, overwrite: bool, inputs: object = ()) -> None:
    """Refuse an output file that we may not write. Call it before the work, to fail early."""
    check_place(path, inputs)
    if Path(path).is_dir():
        raise DglkgError(f"{path} is a folder; give a file name")
    if Path(path).exists() and not overwrite:
        raise DglkgError(
            f"{path} exists; choose another name, or replace it with {option('overwrite', True)}"
        )


def check_no_collision(folder: Path, kept: Collection[Path], new: Collection[Path]) -> None:
    """Refuse to replace a folder if a file that must be kept has a name that the new contents need."""
    new_folders = {parent for path in new for parent in path.parents}
    for path in sorted(kept):
        if path in new or path in new_folders or any(parent in new for parent in path.parents):
            raise DglkgError(f"{folder / path} is in the way, and dglkg did not write it; move it elsewhere")


@contextmanager
def new_file(path: PathLike, overwrite: bool, inputs: object = ()) -> Iterator[Path]:
    """Check the path, then yield a draft that becomes it if the block ends without an error."""
    check_file(path, overwrite, inputs)
    with atomic_file(Path(path), replace=overwrite) as draft:
        yield draft
        check_file(path, overwrite)


@contextmanager
def new_folder(folder: PathLike, kind: str, overwrite: bool, inputs: object = ()) -> Iterator[Path]:
    """Check the path, then yield a draft folder that becomes it if the block ends without an error."""
    check_folder(folder, kind, overwrite, inputs)
    folder = Path(folder).resolve()
    old, kept = hidden_sibling(folder, "old"), set[Path]()
    with atomic_folder(folder) as draft:
        yield draft
        check_folder(folder, kind, overwrite)
        if overwrite and folder.exists():
            kept = foreign_files(folder)
            check_no_collision(folder, kept, files_under(draft))
            folder.rename(old)
    for path in kept:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (old / path).rename(folder / path)
    shutil.rmtree(old, ignore_errors=True)
