"""The files of a DATA folder: their columns, their fingerprint, and writing and reading them."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dglkg.data.numbering import ITEM, USER, Catalogue
from dglkg.data.report import Report
from dglkg.data.splits import SPLITS
from dglkg.errors import DglkgError
from dglkg.storage import Manifest, checksums

ROW_GROUP = 1 << 20
TEXT = pa.large_string()
COLUMNS = {
    "nodes": {"id": TEXT, "type": pa.int32(), "name": TEXT},
    "triples": dict.fromkeys(("head", "relation", "tail"), pa.int32()),
    **{split: dict.fromkeys(("user", "item"), pa.int32()) for split in SPLITS},
    "links": {"item": TEXT, "entity": TEXT},
}
EXTRAS = {"weight": pa.float32(), "event": pa.int32(), "time": pa.float64()}  # that the splits may have
_COUNTED = ("nodes", "triples", *SPLITS)

# It gives some columns of one of the folder's tables, a batch at a time.
Batches = Callable[[str, list[str]], Iterable[pa.RecordBatch]]


class Description(NamedTuple):
    """The manifest's details, other than the summary."""

    type_names: list[str]
    relations: list[str]
    event_names: list[str]
    reading: Mapping[str, Any]


@contextmanager
def writer(
    folder: Path, name: str, extras: Sequence[str] = ()
) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yield a function that appends a batch of columns to one of the folder's tables."""
    schema = pa.schema(COLUMNS[name] | {extra: EXTRAS[extra] for extra in extras})
    # For node numbers, differences are smaller than Parquet's default dictionaries and faster to write.
    encodings = {column.name: "DELTA_BINARY_PACKED" for column in schema if column.type == pa.int32()}
    path = folder / f"{name}.parquet"
    with pq.ParquetWriter(path, schema, use_dictionary=["weight"], column_encoding=encodings) as file:

        def write(columns: Mapping[str, Any]) -> None:
            table = pa.table({column: columns[column] for column in schema.names}).cast(schema)
            if table.num_rows:
                file.write_table(table, ROW_GROUP)

        yield write


def sizes(folder: Path) -> dict[str, int]:
    """The number of rows in each table."""
    return {name: pq.read_metadata(folder / f"{name}.parquet").num_rows for name in _COUNTED}


def summary(
    catalogue: Catalogue, relations: Sequence[str], sizes: Mapping[str, int], report: Report
) -> dict[str, Any]:
    return {
        "users": catalogue.first_node,
        "items": catalogue.size,
        "entities": sizes["nodes"] - catalogue.node_range.stop,
        "relations": len(relations) - 1,
        "triples": sizes["triples"],
        "interactions": {split: sizes[split] for split in SPLITS},
        "dropped": report.dropped,
        "warnings": report.warnings,
    }


def fingerprint(
    batches: Batches, sizes: Mapping[str, int], extras: Iterable[str], description: Description
) -> str:
    """A SHA-256 of everything that a model learns from. Stored runs depend on its exact definition.

    It covers the JSON of [ids, type names, relations, sizes], then the numbers of each table row by row,
    and then any weights, events and times.
    """
    state, separator = hashlib.sha256(b"[["), ""
    for batch in batches("nodes", ["id"]):
        state.update((separator + json.dumps(batch[0].to_pylist())[1:-1]).encode())
        separator = ", "
    rest = [description.type_names, description.relations, [sizes[name] for name in _COUNTED]]
    state.update(("], " + json.dumps(rest)[1:]).encode())

    def add_numbers(name: str, columns: list[str]) -> None:
        for batch in batches(name, columns):
            state.update(np.stack([column.to_numpy() for column in batch.columns], axis=1).tobytes())

    add_numbers("nodes", ["type"])
    for name in ("triples", *SPLITS):
        add_numbers(name, list(COLUMNS[name]))
    if extras := sorted(extras):
        state.update(json.dumps([extras, description.event_names]).encode())
        for split in SPLITS:
            for extra in extras:
                add_numbers(split, [extra])
    return state.hexdigest()


def write_manifest(folder: Path, description: Description, summary: dict[str, Any]) -> None:
    """Finish a folder whose tables are written."""

    def batches(name: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(folder / f"{name}.parquet") as file:
            for group in range(file.num_row_groups):
                yield from (each for each in file.read_row_group(group, columns).to_batches() if len(each))

    identity = fingerprint(batches, sizes(folder), _extras_in(folder / "train.parquet"), description)
    Manifest(
        folder, "data", identity, {"summary": summary, **description._asdict()}, checksums(folder)
    ).write()


def read(manifest: Manifest, with_triples: bool = True) -> dict[str, Any]:
    """The fields of a `Dataset`, from the files that a manifest lists."""
    details, path = manifest.details, manifest.file("nodes.parquet")
    nodes = pq.read_table(path)
    types = nodes["type"].to_numpy()
    in_order = (np.diff(np.minimum(types, ITEM + 1), prepend=USER) >= 0).all()
    if not in_order or types.max(initial=0) >= len(details["type_names"]):
        raise DglkgError(f"{path} is damaged: its node types are out of order or range")
    catalogue = Catalogue(int((types == USER).sum()), int((types == ITEM).sum()))
    any_node, event_names = range(len(types)), details.get("event_names", [])
    allowed = {
        "head": any_node,
        "relation": range(1, len(details["relations"])),
        "tail": any_node,
        "user": range(catalogue.first_node),
        "item": catalogue.node_range,
        "event": range(len(event_names)),
    }
    fields: dict[str, Any] = {"extras": {}, "triples": np.empty((0, 3), np.int32)}
    for name in ("triples", *SPLITS) if with_triples else SPLITS:
        columns = _read_numbers(manifest.file(f"{name}.parquet"), list(COLUMNS[name]), allowed)
        fields[name] = np.stack([columns.pop(key) for key in COLUMNS[name]], axis=1).astype(
            np.int32, copy=False
        )
        if columns:
            fields["extras"][name] = columns
    return fields | {
        "ids": nodes["id"].combine_chunks(),
        "names": nodes["name"].combine_chunks(),
        "types": types,
        "type_names": details["type_names"],
        "relations": details["relations"],
        "event_names": event_names,
        "reading": details.get("reading", {}),
        "links": pq.read_table(manifest.file("links.parquet")) if "links.parquet" in manifest.files else None,
        "dropped": details["summary"]["dropped"],
        "warnings": details["summary"]["warnings"],
    }


def _extras_in(path: Path) -> list[str]:
    return [name for name in pq.read_schema(path).names if name in EXTRAS]


def _read_numbers(path: Path, required: list[str], allowed: Mapping[str, range]) -> dict[str, np.ndarray]:
    # Compiled code indexes with these numbers, and a stranger can forge a checksum.
    table = pq.read_table(path)
    columns = {name: table[name].to_numpy() for name in table.column_names if name in (*required, *EXTRAS)}
    if not columns.keys() >= set(required) or any(
        len(column) and not (allowed[name].start <= column.min() and column.max() < allowed[name].stop)
        for name, column in columns.items()
        if name in allowed
    ):
        raise DglkgError(f"{path} is damaged: it holds numbers out of range")
    return columns
