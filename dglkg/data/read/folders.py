"""Data set folders in the layouts of the KGAT authors, RecBole and OpenKE, known by their file names."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa

from dglkg.data.columns import KINDS
from dglkg.data.read.delimited import read_delimited
from dglkg.data.read.files import UNPACKERS, open_bytes, plain_copy, text_blocks
from dglkg.data.read.headers import Layout
from dglkg.data.read.reader import read_parts
from dglkg.data.read.table import ReadRequest, Table, TablePart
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

    def read(kind: str, reader: Callable[[Path, ReadRequest], TablePart], *paths: Path) -> Table:
        return read_parts([partial(reader, path) for path in paths], replace(request, kind=KINDS[kind]))

    tables = {}
    if triples := [path for name in _OPENKE_TRIPLES if (path := _find(folder, name))]:
        tables["triples"] = read("triples", partial(_triples, relation_last=True), *triples)
    else:
        for split in SPLITS:
            if path := _find(folder, f"{split}.txt"):
                tables[split] = read("interactions", _user_lines, path)
        if path := _find(folder, "item_list.txt"):
            tables["items"] = read("items", _names, path)
        if path := _find(folder, "kg_final.txt"):
            tables["triples"] = read("triples", _triples, path)
    if "triples" in tables:
        _check_numbers(tables["triples"], request)
        if path := _find(folder, "entity_list.txt", "entity2id.txt"):
            tables["entities"] = read("entities", _names, path)
        if path := _find(folder, "relation_list.txt", "relation2id.txt"):
            tables["triples"] = _with_relation_names(
                tables["triples"], read("entities", _names, path), request
            )
    return tables


def _find(folder: Path, *names: str) -> Path | None:
    paths = (folder / (name + ending) for name in names for ending in ("", *UNPACKERS))
    return next((path for path in paths if path.is_file()), None)


def _copy(path: Path, request: ReadRequest) -> Path:
    with open_bytes(path) as file:
        return plain_copy(file, path, request.options.encoding, request.database.new_file())


def _words(path: Path, request: ReadRequest) -> Iterator[tuple[int, list[str]]]:
    """Each line that is not blank, with its number."""
    with _copy(path, request).open(encoding="utf-8") as lines:
        yield from ((number, line.split()) for number, line in enumerate(lines, 1) if line.strip())


def _insert(path: Path, request: ReadRequest, **columns: list[str]) -> TablePart:
    part = TablePart(str(path), ["", ""], {role: place for place, role in enumerate(columns)})
    batch = {place: pa.array(cells, pa.string()) for place, cells in enumerate(columns.values())}
    return request.insert(part, [(range(1, len(batch[0]) + 1), batch)], 2)


def _user_lines(path: Path, request: ReadRequest) -> TablePart:
    """Each line is a user, then that user's items."""
    users: list[str] = []
    items: list[str] = []
    lines, alone, widths = 0, 0, set()
    advice = (
        f"give a table of one interaction a line with {option('interactions')} and "
        f"{option('no_header', True)}"
    )
    for number, (user, *liked) in _words(path, request):
        if not (user + "".join(liked)).isdecimal():
            word = next(word for word in (user, *liked) if not word.isdecimal())
            raise DglkgError(
                f"{path}, line {number}: {word[:60]!r} is not a whole number, as KGAT's layout needs; "
                f"{advice}"
            )
        users += [user] * len(liked)
        items += liked
        lines, alone = lines + 1, alone + (not liked)
        widths.add(len(liked))
    # Lines of one width could be user, item, rating and time. In KGAT's layout, each user has one line.
    if len(widths) == 1 and (width := min(widths)) > 1:
        has_times = min(map(int, items[width - 1 :: width])) > 100_000_000
        if has_times or len(set(users)) < lines:
            raise DglkgError(
                f"{path} is not in KGAT's layout, of one line for each user with their items; {advice}"
            )
    request.report.drop("lines_with_no_item", alone, f"{path}: lines with a user and no item, left out")
    return _insert(path, request, user=users, item=items)


def _names(path: Path, request: ReadRequest) -> TablePart:
    """Each line is an original id and its number. An item's has its Freebase id after those."""
    role = request.kind.required[0]
    numbers, names, unread = [], [], 0
    for line, words in _words(path, request):
        *name, number = words[:2] if role == "item" else words  # an entity's original id may hold spaces
        if name and not number.isdecimal():
            number = number.removesuffix(name[0])  # some lists have no space before the third column
        if number.isdecimal() and (name or line > 1):
            numbers.append(number)
            names.append(" ".join(name))
        else:
            unread += line > 1  # the first is a header, or in OpenKE's files a count
    request.report.drop("lines_with_no_number", unread, f"{path}: lines with no number, left out")
    return _insert(path, request, **{role: numbers}, name=names)


def _triples(path: Path, request: ReadRequest, relation_last: bool = False) -> TablePart:
    """Three numbers on each line, perhaps under a header or a count."""
    text = _copy(path, request)
    first = next(text_blocks(text), "").partition("\n")[0].split()
    is_header = len(first) == 1 or not any(word.isdecimal() for word in first)
    if relation_last or (is_header and len(first) == 3 and first[2].lower().startswith("r")):
        request = replace(request, named={"head": "1", "tail": "2", "relation": "3"})
    return read_delimited(text, str(path), request, Layout(" ", [""] * 3, int(is_header)))


def _check_numbers(table: Table, request: ReadRequest) -> None:
    """The layout has no header to check, so this is what tells it from any other file of that name."""
    for role in table.kind.required:
        wrong = f"SELECT row, {role} FROM {table.view} WHERE NOT regexp_full_match({role}, '[0-9]+') LIMIT 1"
        for row, text in request.database.rows(wrong):
            raise DglkgError(
                f"{table.where(row)}: the {role} {text[:60]!r} is not a whole number, as this layout needs; "
                f"give other tables with {option('interactions')} and {option('triples')}"
            )


def _with_relation_names(triples: Table, names: Table, request: ReadRequest) -> Table:
    view = request.database.new_name()
    request.database.run(f"""
        CREATE VIEW {view} AS
        SELECT triples.* REPLACE (coalesce(names.name, relation) AS relation) FROM {triples.view} AS triples
        LEFT JOIN (SELECT id, arg_min(name, row) AS name FROM {names.view} GROUP BY id) AS names
        ON relation = id""")
    return replace(triples, view=view)
