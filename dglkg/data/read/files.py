"""Find input files and open them, plain or compressed, within the limits on their size."""

import bz2
import glob
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from dglkg.errors import DglkgError, option

MAX_LINE = 16_000_000  # characters
MAX_RATIO = 200  # unpacked bytes for each packed byte; real tables stay under 50
FREE_BYTES = 16_000_000  # any file may unpack to this much
BLOCK = 1 << 22

_UNREADABLE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def parts_of(path: Path) -> dict[Path, dict[str, str]]:
    """The files that a file, folder or pattern stands for, in order.

    With each come the columns that its folders' names hold, as Spark and Hive write them: `day=2024-01-02`.
    """
    if path.is_dir():
        root, found = path, list(path.rglob("*"))
    elif not path.exists() and glob.has_magic(str(path)):
        root = next(folder for folder in path.parents if folder.exists() or not glob.has_magic(str(folder)))
        found = list(root.glob(str(path.relative_to(root))))
        found += [inner for match in found if match.is_dir() for inner in match.rglob("*")]
    else:
        return {path: {}}
    parts: dict[Path, dict[str, str]] = {}
    for file in sorted(found):
        names = file.relative_to(root).parts
        is_note = file.stem.lower() in ("readme", "license") or any(name[0] in "._" for name in names)
        if file.is_file() and file.stat().st_size and not is_note:
            columns = [name.split("=", 1) for name in names[:-1] if "=" in name]
            parts[file] = {unquote(heading): unquote(cell) for heading, cell in columns}
    if not parts:
        raise DglkgError(f"there is no table in {path}; check the path")
    return parts


def format_of(path: Path) -> str:
    """A file's extension, without that of its compression."""
    return (path.with_suffix("") if path.suffix.lower() in UNPACKERS else path).suffix.lower()


def check_unpacked(path: Path | str, packed: int, unpacked: int) -> None:
    if unpacked > FREE_BYTES + MAX_RATIO * packed:
        raise DglkgError(
            f"{path} unpacks to more than {MAX_RATIO} times its size, which is the limit; "
            "if you trust it, store it as a plain CSV file"
        )


def _only_member(packed: io.BufferedReader) -> Any:
    archive = zipfile.ZipFile(packed)
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
    if len(names) != 1:
        raise DglkgError(f"{packed.name} holds {len(names)} files; unpack it and give the one you mean")
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # a password, or a method that Python lacks
        raise DglkgError(f"{packed.name} cannot be unpacked ({error}); unpack it yourself") from None


UNPACKERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda packed: pa.CompressedInputStream(packed, "zstd"),
    ".zip": _only_member,
}


@contextmanager
def unpacked(path: Path, scratch: Path) -> Iterator[Path]:
    """A file's plain bytes, in `scratch` if it is packed or a pipe. A failure to read them names the file."""
    if not path.exists():
        raise DglkgError(f"{path} does not exist; check the path")
    try:
        unpack = UNPACKERS.get(path.suffix.lower())
        if path.is_file() and (unpack is None or is_parquet(path)):
            yield path
            return
        with path.open("rb") as file, unpack(file) if unpack else file as stream, scratch.open("wb") as out:
            while out.write(stream.read(BLOCK)):
                check_unpacked(path, file.tell() if unpack else out.tell(), out.tell())
        yield scratch
        scratch.unlink()
    except _UNREADABLE as error:
        raise DglkgError(f"{path} cannot be read ({error}); check that it is whole and readable") from None


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(5)


def is_parquet(path: Path) -> bool:
    # The byte after the mark is never printable, which tells it from a heading that starts with PAR1.
    return bool(re.match(rb"PAR1[^ -~]", first_bytes(path)))


def plain_copy(file: Path, path: Path, encoding: str, copy: Path) -> Path:
    """Copy the text of `path`, which is unpacked in `file`, as UTF-8 with a line feed after every line."""
    line, other_encoding = 1, f"name its encoding with {option('encoding')} (such as cp1252 or utf-16)"
    try:
        with file.open(encoding=encoding) as text, copy.open("w", encoding="utf-8", newline="") as out:
            while block := text.read(BLOCK):
                rest = text.readline(MAX_LINE)
                if len(block) - block.rfind("\n") + len(rest) > MAX_LINE:
                    raise DglkgError(
                        f"{path} has a line of more than {MAX_LINE:,} characters, which is the limit; "
                        "give a table with one row on each line"
                    )
                block, nul, _ = (block + rest).replace("\ufeff", "").partition("\0")
                line += block.count("\n")
                if nul:
                    raise DglkgError(
                        f"{path}, line {line} holds a NUL character; remove it, or {other_encoding}"
                    )
                out.write(block if block.endswith("\n") else block + "\n")
    except LookupError:
        raise DglkgError(
            f"{option('encoding')} {encoding!r} is unknown; give one such as cp1252 or utf-16"
        ) from None
    except UnicodeError:
        raise DglkgError(f"{path} is not {encoding} text; save it as UTF-8, or {other_encoding}") from None
    return copy


def text_blocks(copy: Path, skip: int = 0) -> Iterator[str]:
    """A plain copy's text after its first `skip` lines, in blocks of whole lines."""
    with copy.open(encoding="utf-8") as text:
        for _ in range(skip):
            text.readline()
        while block := text.read(BLOCK):
            yield block + text.readline()
