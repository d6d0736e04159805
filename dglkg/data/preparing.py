"""`prepare`: from tables straight to a DATA folder."""

import tempfile
from pathlib import Path
from typing import Any

from dglkg.data import store
from dglkg.data.derive import Built, Inputs, build_data
from dglkg.data.options import Options
from dglkg.data.read.reader import Source, files_of, refuse_graph
from dglkg.storage import Manifest, PathLike, new_folder, paths_of

TABLES = ("interactions", "valid", "test", "triples", "links", "entities", "items", "users", "friends")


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
        built = build_data(inputs, options, draft)
    return built.summary | {"preview": built.preview}


def prepare_in_memory(inputs: Inputs, options: Options) -> tuple[dict[str, Any], Built]:
    """The fields of a `Dataset`, by way of a temporary DATA folder."""
    with tempfile.TemporaryDirectory(prefix="dglkg-") as scratch:
        folder = Path(scratch) / "data"
        folder.mkdir()
        built = build_data(inputs, options, folder)
        fields = store.read(Manifest.read(folder, "data"))
    return fields | {"sources": sources_of(inputs), "preview": built.preview}, built


def inputs_and_options(folder: PathLike | None, given: dict[str, Any]) -> tuple[Inputs, Options]:
    """Tell the tables from the options among keyword arguments."""
    refuse_graph(folder)
    tables: dict[str, Source | None] = {
        name.replace("interactions", "train"): given.get(name) for name in TABLES
    }
    options = Options.of(**{name: value for name, value in given.items() if name not in TABLES})
    return Inputs(tables, None if folder is None else Path(folder)), options


def sources_of(inputs: Inputs) -> tuple[Path, ...]:
    """The paths that no output may replace. A benchmark's folder may hold outputs beside its files."""
    in_folder = [path for path in inputs.folder.glob("*") if path.is_file()] if inputs.folder else []
    return paths_of(in_folder, [files_of(source) for source in inputs.tables.values()])
