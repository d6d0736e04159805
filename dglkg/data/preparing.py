"""`prepare`: from tables straight to a DATA folder."""

import os
import tempfile
from dataclasses import fields
from pathlib import Path
from typing import Any

from dglkg.data import store
from dglkg.data.build import Inputs
from dglkg.data.contents import Contents
from dglkg.data.derive import derive
from dglkg.data.kinds import KINDS
from dglkg.data.options import Options
from dglkg.data.queries import read_ids
from dglkg.data.read.reader import Source, files_of, refuse_graph
from dglkg.errors import DglkgError, option
from dglkg.storage import Manifest, PathLike, new_folder, paths_of

TABLES = ("interactions", "valid", "test", *(name for name in KINDS if name != "interactions"))
_OF_THE_SPLIT = ("split", "split_by", "seed", "min_count", "valid", "test")


def prepare(
    folder: PathLike | None = None, *, out: PathLike, overwrite: bool = False, **given: Any
) -> dict[str, Any]:
    """Prepare a DATA folder without loading it, which suits tables that are larger than memory.

    Args:
        folder: A folder in the layout of the KGAT authors, RecBole or OpenKE.
        out: The DATA folder to write. Scratch files go beside it.
        overwrite: Replace a DATA folder that exists.
        **given: The tables and options of `Dataset.from_tables`, such as `interactions` and `memory`.

    Returns:
        What `Dataset.summary` gives, and under "preview" a text that shows how each table was read.
    """
    inputs, options = inputs_and_options(folder, given)
    with new_folder(out, "data", overwrite, inputs=sources_of(inputs)) as draft:
        return derive(inputs, options, draft)


def prepare_in_memory(inputs: Inputs, options: Options) -> dict[str, Any]:
    """The fields of a `Dataset`, by way of a temporary DATA folder."""
    with tempfile.TemporaryDirectory(prefix="dglkg-") as scratch:
        folder = Path(scratch) / "data"
        folder.mkdir()
        preview = derive(inputs, options, folder)["preview"]
        return store.read(Manifest.read(folder, "data")) | {"sources": sources_of(inputs), "preview": preview}


def inputs_and_options(folder: PathLike | None, given: dict[str, Any]) -> tuple[Inputs, Options]:
    """Tell the tables from the options among keyword arguments."""
    refuse_graph(folder)
    tables: dict[str, Source | None] = {
        name.replace("interactions", "train"): given.get(name) for name in TABLES
    }
    options = Options.of(**{name: value for name, value in given.items() if name not in TABLES})
    return Inputs(tables, None if folder is None else Path(folder)), options


def changes_to(
    data: Contents, given: dict[str, Any], forget_users: Any, retire_items: Any
) -> tuple[Inputs, Options]:
    """The same for an update, whose options are those that the data remembers unless others are given."""
    given = {name: value for name, value in given.items() if value is not None}
    if refused := [name for name in _OF_THE_SPLIT if name in given]:
        raise DglkgError(f"an update splits as the data was first split; leave out {option(refused[0])}")
    remembered = {each.name: data.reading[each.name] for each in fields(Options) if each.name in data.reading}
    columns = {**remembered.get("columns", {}), **given.get("columns", {})}
    inputs, options = inputs_and_options(None, remembered | given | {"columns": columns})
    forget, retire = (
        [] if ids is None else read_ids(ids, role, options.encoding)
        for ids, role in ((forget_users, "user"), (retire_items, "item"))
    )
    lists = [files_of(ids) for ids in (forget_users, retire_items) if isinstance(ids, str | os.PathLike)]
    others = data.sources + paths_of(lists)
    return inputs._replace(previous=data, forget=forget, retire=retire, other_files=others), options


def sources_of(inputs: Inputs) -> tuple[Path, ...]:
    """The paths that no output may replace. A benchmark's folder may hold outputs beside its files."""
    in_folder = [path for path in inputs.folder.glob("*") if path.is_file()] if inputs.folder else []
    return paths_of(in_folder, [files_of(source) for source in inputs.tables.values()], inputs.other_files)
