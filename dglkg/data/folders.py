"""Data set folders in the KGAT authors' layout and in RecBole's, recognised by their file names."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from dglkg.data.columns import TRIPLES
from dglkg.data.dataset import SPLITS
from dglkg.data.delimited import Layout, read_rows
from dglkg.data.files import UNPACKERS, open_bytes, text_lines
from dglkg.data.options import Options
from dglkg.data.prepare import read_tables
from dglkg.data.report import Report
from dglkg.data.table import Column, Table
from dglkg.errors import DglkgError


def read_folder(folder: Path, options: Options, report: Report) -> dict[str, Table]:
    if not folder.is_dir():
        raise DglkgError(
            f"{folder} is not a folder; give a data set's folder, or a table with --interactions"
        )
    if _find(folder, "train.txt"):
        return _read_kgat(folder, options, report)
    stems = {path.name.partition(".inter")[0] for path in folder.glob("[!.]*.inter*")}
    names = {stem.rpartition(".")[0] if stem.rpartition(".")[2] in SPLITS else stem for stem in stems}
    if len(names) > 1:
        raise DglkgError(f"{folder} holds several data sets ({', '.join(sorted(names))}); keep one in it")
    for name in names:
        sources = {split: _find(folder, f"{name}.{split}.inter") for split in SPLITS}
        if not sources["train"]:
            sources = {"train": _find(folder, f"{name}.inter")}
        sources |= {"triples": _find(folder, f"{name}.kg"), "items": _find(folder, f"{name}.item")}
        if sources["triples"]:
            sources["links"] = _find(folder, f"{name}.link")
        if sources["train"]:
            return read_tables(sources, options, report)
    raise DglkgError(
        f"{folder} has neither train.txt (KGAT's layout) nor NAME.inter or NAME.train.inter (RecBole's); "
        "give other tables with --interactions, --triples and --items"
    )


def _find(folder: Path, name: str) -> Path | None:
    return next((path for end in ("", *UNPACKERS) if (path := folder / (name + end)).is_file()), None)


def _read_kgat(folder: Path, options: Options, report: Report) -> dict[str, Table]:
    if options.item_name or options.attributes or options.columns:
        raise DglkgError(f"{folder} has no named columns; leave out --item-name, --attributes and --column")
    tables = {}
    for split in SPLITS:
        if path := _find(folder, f"{split}.txt"):
            tables[split] = _user_lines(path, options.encoding, report)
    if path := _find(folder, "item_list.txt"):
        tables["items"] = _names(path, "item", options.encoding, report)
    if path := _find(folder, "kg_final.txt"):
        tables["triples"] = _triples(path, _find(folder, "relation_list.txt"), options.encoding, report)
        if path := _find(folder, "entity_list.txt"):
            tables["entities"] = _names(path, "id", options.encoding, report)
    return tables


def _words(path: Path, encoding: str) -> Iterator[tuple[int, list[str]]]:
    with open_bytes(path) as file:
        for number, line in enumerate(text_lines(file, path, encoding), 1):
            if words := line.split():
                yield number, words


def _user_lines(path: Path, encoding: str, report: Report) -> Table:
    """Each line is a user, then that user's items."""
    lines: list[int] = []
    users: list[str] = []
    items: list[str] = []
    alone = 0
    for number, (user, *liked) in _words(path, encoding):
        lines += [number] * len(liked)
        users += [user] * len(liked)
        items += liked
        alone += not liked
    report.drop("lines_with_no_item", alone, f"{path}: lines with a user and no item, left out")
    return _numbers_only(Table.of(str(path), lines, user=users, item=items))


def _names(path: Path, role: str, encoding: str, report: Report) -> Table:
    """Each line is an original id and its number. An item's has its Freebase id after those."""
    lines, numbers, names = [], [], []
    unread = 0
    for line, words in _words(path, encoding):
        *name, number = words[:2] if role == "item" else words  # an entity's original id may hold spaces
        if name and not number.isdecimal():
            number = number.removesuffix(name[0])  # some lists have no space before the third column
        if number.isdecimal():
            lines.append(line)
            numbers.append(number)
            names.append(" ".join(name))
        else:
            unread += line > 1  # the first is the header
    report.drop("lines_with_no_number", unread, f"{path}: lines with no number, left out")
    return Table.of(str(path), lines, **{role: numbers, "name": names})


def _triples(path: Path, relation_list: Path | None, encoding: str, report: Report) -> Table:
    layout = Layout(" ", [""] * 3, {role: place for place, role in enumerate(TRIPLES.roles)})
    with open_bytes(path) as file:
        lines = (line.replace("\t", " ") for line in text_lines(file, path, encoding))
        table = read_rows(lines, str(path), layout, quotes=False)
    table = _numbers_only(table)
    if relation_list is None:
        return table
    listed, relation = _names(relation_list, "id", encoding, report), table["relation"]
    names = listed["name"].texts().take(pc.index_in(relation.values, listed["id"].texts()))
    named = Column.of(pc.coalesce(names, relation.values))[relation.codes]
    return replace(table, columns={**table.columns, "relation": named})


def _numbers_only(table: Table) -> Table:
    """The layout has no header to check, so this is what tells it from any other file of that name."""
    for role, column in table.columns.items():
        if (rows := ~np.asarray(pc.ascii_is_decimal(column.values))[column.codes]).any():
            raise DglkgError(
                f"{table.where(rows)}: the {role} {column[rows].texts()[0].as_py()[:60]!r} is not a whole "
                "number, as KGAT's layout needs; give other tables with --interactions and --triples"
            )
    return table
