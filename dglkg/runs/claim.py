"""Take a folder for a training: check it, lock it, and keep an old run safe until the new one can serve.

A run that replaces another trains in the hidden folder `.next` inside it. At its first checkpoint it is
*promoted*: its files move up, in place of the old ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLock, Timeout

from dglkg.errors import DglkgError, option
from dglkg.runs.run import LOCK, MOVING, NEXT, WORK
from dglkg.storage import MANIFEST, Manifest, kind_of, remove
from dglkg.storage.outputs import (
    check_kind,
    check_no_collision,
    check_place,
    files_under,
    foreign_files,
    own_files,
    remove_empty_folders,
)


@contextmanager
def claim(out: Path, resume: bool, overwrite: bool, inputs: object) -> Iterator[Path]:
    """Hold `out` against a second training, and yield the folder to train in."""
    _check(out, resume, overwrite, inputs)
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    try:
        with locked(out):
            _check(out, resume, overwrite, inputs)  # Another command may have written here meanwhile.
            _tidy(out)
            if not kind_of(out):
                if not resume:
                    remove(out / WORK)
                yield out
            elif overwrite:
                (out / NEXT).mkdir()
                try:
                    yield out / NEXT
                finally:
                    _tidy(out)
            elif resume:
                yield out
            else:
                raise DglkgError(
                    f"{out} exists; continue it with {option('resume', True)}, "
                    f"or replace it with {option('overwrite', True)}"
                )
    except BaseException as error:
        if is_new and not isinstance(error, Busy) and files_under(out) <= {Path(LOCK)}:
            remove(out)
        raise


class Busy(DglkgError):
    """Another training holds the folder."""


def _check(out: Path, resume: bool, overwrite: bool, inputs: object) -> None:
    if resume and overwrite:
        raise DglkgError(
            f"{option('resume', True)} continues a run and {option('overwrite', True)} replaces it; "
            "give one of them"
        )
    check_place(out, inputs)
    if not out.exists():
        return
    # A kill before the first manifest leaves only these.
    leftovers = (LOCK, WORK, NEXT, ".draft-")
    if resume and (out / MANIFEST).exists():
        Manifest.read(out, "run")
    elif not (out.is_dir() and all(path.name.startswith(leftovers) for path in out.iterdir())):
        check_kind(out, "run")
    if link := next((path for path in out.rglob("*") if path.is_symlink()), None):
        raise DglkgError(f"{link} is a link, and training writes only inside its own folder; remove it")


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Hold the folder's lock, or refuse at once if another process has it."""
    lock = FileLock(out / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        # Without flock, as on some Lustre mounts, the lock is the file itself, and it outlives a kill.
        stale = f". If none is running, remove {out / LOCK}" if isinstance(lock, SoftFileLock) else ""
        raise Busy(
            f"another training is using {out}; let it end, or choose another {option('out')}{stale}"
        ) from None
    try:
        yield
    finally:
        lock.release()


def _tidy(out: Path) -> None:
    """Finish a promotion that was interrupted, or else drop a replacement that never got a checkpoint."""
    if (out / NEXT / MOVING).exists():
        promote(out)
    remove(out / NEXT)


def promote(out: Path) -> None:
    """Replace the run in `out` with the one in its `.next`. If this is interrupted, call it again.

    The manifest moves last, so a reader that meets a mixture of files finds soon after that it has changed.
    """
    new = out / NEXT
    if not (new / MOVING).exists():
        check_no_collision(out, foreign_files(out), files_under(new))
        (new / MOVING).touch()
    arriving = files_under(new) - {Path(MOVING)}
    leaving = {path for path in own_files(out) - arriving if path.parts[0] not in (NEXT, LOCK)}
    for path in sorted(arriving, key=lambda path: path == Path(MANIFEST)):
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        (new / path).replace(out / path)
    # After an interruption, some of the files that were already here belong to the new run.
    for path in leaving - set(map(Path, Manifest.read(out, "run").files)):
        remove(out / path)
    remove(new)
    remove_empty_folders(out / "checkpoints")
