"""Data set folders in the layouts of the KGAT authors, RecBole and OpenKE, known by their file names."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dglkg.data.kinds import KINDS
from dglkg.data.read.delimited import Rows, split_lines
from dglkg.data.read.files import UNPACKERS, plain_copy, text_blocks, unpacked
from dglkg.data.read.reader import read_parts
from dglkg.data.read.table import Batch, ReadRequest, Table, as_batches
from dglkg.data.timeline import SPLITS
from dglkg.errors import DglkgError, option

# The names that RecBole's benchmark files give to each split.
_RECBOLE_SPLITS = {
    "train": ("train", "part1"),
    "valid": ("valid", "dev", "val", "part2"),
    "test": ("test", "part3"),
}
_OPENKE_TRIPLES = ("train2id.txt", "valid2id.txt", "test2id.txt")


def is_numbered(folder: Path) -> bool:
    """Whether a folder has KGAT's or OpenKE's layout, whose files have numbers and no named columns."""
    return bool(_find(folder, "train.txt") or _find(folder, _OPENKE_TRIPLES[0]))


def recbole_sources(folder: Path) -> dict[str, Path]:
    """The tables of a RecBole folder, which are ordinary files."""
    if not folder.is_dir():
        raise DglkgError(
            f"{folder} is not a folder; give a data set's folder, or a table with {option('interactions')}"
        )
    split_suffix = rf"\.({'|'.join(chain(*_RECBOLE_SPLITS.values()))})$"
    names = {
        re.sub(split_suffix, "", path.name.partition(".inter")[0]) for path in folder.glob("[!.]*.inter*")
    }
    if len(names) > 1:
        raise DglkgError(
            f"{folder} holds several data sets ({', '.join(sorted(names))}); keep one in it, or give its "
            f"files with {option('interactions')}, {option('valid')} and {option('test')}"
        )
    for name in names:
        sources = {
            split: _find(folder, *(f"{name}.{word}.inter" for word in words))
            for split, words in _RECBOLE_SPLITS.items()
        }
        if not sources["train"]:
            sources = {"train": _find(folder, f"{name}.inter")}
        endings = {"triples": "kg", "items": "item", "links": "link", "users": "user"}
        sources |= {table: _find(folder, f"{name}.{ending}") for table, ending in endings.items()}
        if not sources["triples"]:
            del sources["links"]
        if sources["train"]:
            return {table: path for table, path in sources.items() if path}
    raise DglkgError(
        f"{folder} has neither train.txt (KGAT's layout), NAME.inter (RecBole's) nor train2id.txt "
        f"(OpenKE's); give other tables with {option('interactions')}, {option('triples')} and "
        f"{option('items')}"
    )


def read_numbered(folder: Path, request: ReadRequest) -> dict[str, Table]:
    """The tables of a folder in KGAT's or OpenKE's layout. Ids are the numbers; the lists give names."""
    tables = {}

    def read(name: str, batches: Callable[[Path, ReadRequest], Iterator[Batch]], *paths: Path | None) -> None:
        kind = KINDS["interactions" if name in SPLITS else name]
        asked, roles = replace(request, kind=kind), (*kind.required, "name")[: max(len(kind.required), 2)]
        if any(paths):
            parts = (asked.insert_roles(str(path), roles, batches(path, asked)) for path in paths if path)
            tables[name] = read_parts(parts, asked)

    is_openke = any(triples := [_find(folder, name) for name in _OPENKE_TRIPLES])
    if not is_openke:
        for split in SPLITS:
            read(split, _user_lines, _find(folder, f"{split}.txt"))
        read("items", _names, _find(folder, "item_list.txt"))
        triples = [_find(folder, "kg_final.txt")]
    if any(triples):
        listed = _find(folder, "relation_list.txt", "relation2id.txt")
        names = [columns for _, columns in _names(listed, request)] if listed else []
        read("triples", partial(_triples, names, is_openke), *triples)
        read("entities", _names, _find(folder, "entity_list.txt", "entity2id.txt"))
    return tables


def _find(folder: Path, *names: str) -> Path | None:
    paths = (folder / (name + ending) for name in names for ending in ("", *UNPACKERS))
    return next((path for path in paths if path.is_file()), None)


def _words(path: Path, request: ReadRequest) -> Rows:
    """The lines that are not blank, as lists of words."""
    with unpacked(path, request.database.new_file()) as file:
        text = plain_copy(file, path, request.options.encoding, request.database.new_file())
    for lines, rows in split_lines(text_blocks(text), " "):
        if (filled := np.asarray(pc.not_equal(pc.list_element(rows, 0), ""))).any():
            yield lines[filled], rows.filter(filled)


def _check_numbers(path: Path, lines: np.ndarray, rows: pa.Array) -> None:
    """The layouts have no header to check, so this is what tells their files from others of those names."""
    for at in np.flatnonzero(~np.asarray(pc.ascii_is_decimal(words := rows.flatten()))):
        line, word = lines[pc.list_parent_indices(rows)[at].as_py()], words[at].as_py()
        raise DglkgError(f"{path}, line {line}: {word[:60]!r} is not a whole number; {_other_tables()}")


def _other_tables() -> str:
    flags = f"{option('interactions')} and {option('no_header', True)}"
    return f"give a table of one interaction a line with {flags}, and triples with {option('triples')}"


def _user_lines(path: Path, request: ReadRequest) -> Iterator[Batch]:
    """Each line is a user, then that user's items."""
    users, widths, has_times = [], Counter[int](), True
    for lines, rows in _words(path, request):
        _check_numbers(path, lines, rows)
        owners, sizes = pc.list_element(rows, 0), pc.list_value_length(rows).to_numpy()
        of_items = np.arange(len(rows)).repeat(sizes - 1)
        yield lines[of_items], {0: owners.take(of_items), 1: pc.list_slice(rows, 1).flatten()}
        users += owners.to_pylist()
        widths.update(sizes.tolist())
        has_times &= pc.min(pc.binary_length(rows.flatten().take(np.cumsum(sizes) - 1))).as_py() > 8
    # Lines of one width could be user, item, rating and time. In KGAT's layout, each user has one line.
    if len(widths) == 1 and min(widths) > 2 and (has_times or len(set(users)) < len(users)):
        raise DglkgError(f"{path} is not in KGAT's layout, of one line for each user; {_other_tables()}")
    request.report.drop("lines_with_no_item", widths[1], f"{path}: lines with a user and no item, left out")


def _names(path: Path, request: ReadRequest) -> Iterator[Batch]:
    """Each line is an original id and its number. An item's has its Freebase id after those."""
    found, unread = [], 0
    for line, words in chain(
        *(zip(lines, rows.to_pylist(), strict=True) for lines, rows in _words(path, request))
    ):
        *name, number = words[:2] if request.kind.name == "items" else words  # an entity's id may hold spaces
        if name and not number.isdecimal():
            number = number.removesuffix(name[0])  # some lists have no space before the third column
        if number.isdecimal() and (name or line > 1):
            found.append((line, number, " ".join(name)))
        else:
            unread += line > 1  # the first is a header, or in OpenKE's files a count
    request.report.drop("lines_with_no_number", unread, f"{path}: lines with no number, left out")
    return as_batches(iter(found))


def _triples(names: list[Mapping], relation_last: bool, path: Path, request: ReadRequest) -> Iterator[Batch]:
    """Three numbers on each line, perhaps under a header or a count. `names` lists the relations."""
    for lines, rows in _words(path, request):
        first = rows[0].as_py()
        if lines[0] == 1 and (len(first) == 1 or not any(word.isdecimal() for word in first)):
            relation_last |= len(first) == 3 and first[2].lower().startswith("r")
            lines, rows = lines[1:], rows.take(np.arange(1, len(rows)))
        _check_numbers(path, lines, rows)
        for at in np.flatnonzero((sizes := pc.list_value_length(rows).to_numpy()) != 3):
            raise DglkgError(f"{path}, line {lines[at]} should have 3 cells and has {sizes[at]}; correct it")
        heads, relations, tails = (
            pc.list_element(rows, at) for at in ((0, 2, 1) if relation_last else range(3))
        )
        named = [batch[1].take(pc.index_in(relations, batch[0])) for batch in names]
        yield lines, {0: heads, 1: pc.coalesce(*named, relations), 2: tails}
