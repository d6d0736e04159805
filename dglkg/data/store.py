"""The files of a DATA folder: their columns, their fingerprint, and writing and reading them."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dglkg.data.numbering import ITEM, USER, Catalogue
from dglkg.data.report import Report
from dglkg.data.timeline import LEAST_DATE, NEVER, SPLITS, Tally
from dglkg.errors import DglkgError
from dglkg.storage import Manifest, checksums
from dglkg.storage.arrays import Spool, joined_table

ROW_GROUP = 1 << 20
TEXT = pa.large_string()
COLUMNS = {
    "nodes": {"id": TEXT, "type": pa.int32(), "name": TEXT},
    "triples": dict.fromkeys(("head", "relation", "tail"), pa.int32()),
    **{split: dict.fromkeys(("user", "item"), pa.int32()) for split in SPLITS},
}
EXTRAS = {"weight": pa.float32(), "event": pa.int32(), "time": pa.float64()}  # that the splits may have
# The columns of the events table that `Events` has. Its others are the log's own, from which these follow.
TIMELINE = ("user", "item", "split", "time", "liked", "strength", "kind", "undone_in", "undone_at")
_CELLS = {"id": TEXT, "column": TEXT, "cell": TEXT, "rank": pa.int32()}
# The tables that are kept by the user's own ids, mainly for updates. One that has no rows has no file.
KEPT = {
    "ignored": {"user": TEXT, "item": TEXT, "split": pa.int8(), "source": pa.int32()},
    "items": _CELLS,
    "users": _CELLS,
    "entities": {"id": TEXT, "type": TEXT, "name": TEXT},
    "links": {"item": TEXT, "entity": TEXT},
    "friends": {"user": TEXT, "friend": TEXT},
    "former": {"relation": TEXT, "value": TEXT},  # values that items had before an update, and none has now
    "retired": {"item": TEXT},
    "vectors": {"item": TEXT, "vector": pa.list_(pa.float32())},  # The stored lists have a fixed size.
    "forgotten": {"digest": TEXT, "until": pa.float64()},
}
_COUNTED = ("nodes", "triples", *SPLITS)

# It gives some columns of one of the folder's tables, a batch at a time.
Batches = Callable[[str, list[str]], Iterable[pa.RecordBatch]]


class Description(NamedTuple):
    """The manifest's details, other than the summary."""

    type_names: list[str]
    relations: list[str]
    event_names: list[str]
    reading: Mapping[str, Any]


def schema_of(name: str, extras: Iterable[str] = ()) -> pa.Schema:
    return pa.schema(COLUMNS[name] | {extra: EXTRAS[extra] for extra in extras})


@contextmanager
def writer(folder: Path, name: str, schema: pa.Schema | None = None) -> Iterator[Callable[[Any], None]]:
    """Yield a function that appends a batch of columns to one of the folder's tables.

    With no schema, the first batch gives it, and so a table with no batches has no file.
    """
    with ExitStack() as held:
        files: list[pq.ParquetWriter] = []

        def begin(schema: pa.Schema) -> None:
            # For node numbers, differences are smaller than Parquet's dictionaries and faster to write.
            deltas = {column.name: "DELTA_BINARY_PACKED" for column in schema if column.type == pa.int32()}
            others = [column for column in schema.names if column not in (*deltas, "id", "name", "time")]
            file = pq.ParquetWriter(
                folder / f"{name}.parquet", schema, use_dictionary=others, column_encoding=deltas
            )
            files.append(held.enter_context(file))

        def write(columns: Any) -> None:
            table = pa.table(columns)
            if not files:
                begin(table.schema)
            if table.num_rows:
                files[0].write_table(table.select(files[0].schema.names).cast(files[0].schema), ROW_GROUP)

        if schema:
            begin(schema)
        yield write


def write_all(folder: Path, name: str, batches: Iterable[Any], schema: pa.Schema | None = None) -> None:
    with writer(folder, name, schema) as write:
        for batch in batches:
            write(batch)


def sizes(folder: Path) -> dict[str, int]:
    """The number of rows in each table, and the "width" of the vectors if there are any."""
    found = {name: pq.read_metadata(folder / f"{name}.parquet").num_rows for name in _COUNTED}
    if (path := folder / "vectors.parquet").exists():
        found |= {"vectors": pq.read_metadata(path).num_rows, "width": width_of(pq.read_schema(path))}
    return found


def width_of(vectors: pa.Schema) -> int:
    return vectors.field("vector").type.list_size


def vectors_at_once(width: int) -> int:
    """How many vectors to handle in one batch."""
    return 4 * ROW_GROUP // width + 1


def as_matrix(vectors: pa.FixedSizeListArray) -> np.ndarray:
    return vectors.flatten().to_numpy().reshape(-1, vectors.type.list_size)


def summary(
    catalogue: Catalogue,
    description: Description,
    sizes: Mapping[str, int],
    tally: Tally,
    report: Report,
) -> dict[str, Any]:
    reading = description.reading
    method = "given" if "valid" in reading.get("given_splits", ()) else reading.get("split_by") or "random"
    cuts = {split: _date(tally.first_times[split]) for split in SPLITS[1:] if split in tally.first_times}
    return {
        "users": catalogue.first_node,
        "items": catalogue.size,
        "entities": sizes["nodes"] - catalogue.node_range.stop,
        "relations": len(description.relations) - 1,
        "triples": sizes["triples"],
        **({"vectors": {"count": sizes["vectors"], "width": sizes["width"]}} if "vectors" in sizes else {}),
        "interactions": {split: sizes[split] for split in SPLITS},
        "events": tally.likes,
        "split_by": method,
        "cuts": {split: date for split, date in cuts.items() if _is_cut(split, reading)},
        "dropped": report.dropped,
        "warnings": report.warnings,
    }


def _is_cut(split: str, reading: Mapping[str, Any]) -> bool:
    given = reading.get("given_splits", ())
    return reading.get("split_by") == "date" and "valid" not in given and split not in given


def _date(seconds: float) -> str:
    """A time as `--split` takes it. Small numbers are places in an order, and no dates."""
    if not LEAST_DATE <= abs(seconds) < 1e11:
        return f"{seconds:g}"
    return str(np.datetime64(int(seconds), "s")).removesuffix("T00:00:00")


def fingerprint(
    batches: Batches, sizes: Mapping[str, int], columns: Mapping[str, Sequence[str]], description: Description
) -> str:
    """A SHA-256 of everything that a model learns from. Stored runs depend on its exact definition.

    It covers the JSON of [ids, type names, relations, sizes], then the numbers of each table row by row,
    then any weights, events and times, the timeline if it is stored, and last any vectors. `columns` has
    the names of the columns of "train" and "events".
    """
    state, separator = hashlib.sha256(b"[["), ""
    for batch in batches("nodes", ["id"]):
        state.update((separator + json.dumps(batch[0].to_pylist())[1:-1]).encode())
        separator = ", "
    rest = [description.type_names, description.relations, [sizes[name] for name in _COUNTED]]
    state.update(("], " + json.dumps(rest)[1:]).encode())

    def add_numbers(name: str, columns: list[str]) -> None:
        for batch in batches(name, columns):
            state.update(np.stack([np.asarray(column) for column in batch.columns], axis=1).tobytes())

    add_numbers("nodes", ["type"])
    for name in ("triples", *SPLITS):
        add_numbers(name, list(COLUMNS[name]))
    if extras := sorted(EXTRAS.keys() & columns["train"]):
        state.update(json.dumps([extras, description.event_names]).encode())
        for split in SPLITS:
            for extra in extras:
                add_numbers(split, [extra])
    for column in TIMELINE:
        if column in columns.get("events", ()):
            add_numbers("events", [column])
    if "vectors" in sizes:
        for batch in batches("vectors", ["item"]):
            state.update("".join(map(json.dumps, batch[0].to_pylist())).encode())
        for batch in batches("vectors", ["vector"]):
            state.update(as_matrix(batch[0]).tobytes())
    return state.hexdigest()


def write_manifest(folder: Path, description: Description, summary: dict[str, Any]) -> None:
    """Finish a folder whose tables are written."""

    def batches(name: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(folder / f"{name}.parquet") as file:
            for group in range(file.num_row_groups):
                yield from (each for each in file.read_row_group(group, columns).to_batches() if len(each))

    paths = {name: folder / f"{name}.parquet" for name in ("train", "events")}
    columns = {name: pq.read_schema(path).names for name, path in paths.items() if path.exists()}
    identity = fingerprint(batches, sizes(folder), columns, description)
    Manifest(
        folder, "data", identity, {"summary": summary, **description._asdict()}, checksums(folder)
    ).write()


def read(manifest: Manifest, with_triples: bool = True) -> dict[str, Any]:
    """The fields of a `Dataset`, from the files that a manifest lists. Large ones are mapped."""
    details, path = manifest.details, manifest.file("nodes.parquet")
    ids, names, types = (
        pq.read_table(path, columns=[key])[key].combine_chunks() for key in ("id", "name", "type")
    )
    types = types.to_numpy(zero_copy_only=False)
    in_order = (np.diff(np.minimum(types, ITEM + 1), prepend=np.int32(USER)) >= 0).all()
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
    in_timeline = {"kind": allowed["event"], "split": range(len(SPLITS)), "undone_in": range(NEVER + 1)}
    in_timeline |= {end: allowed[end] for end in ("user", "item")}
    fields: dict[str, Any] = {"extras": {}, "triples": np.empty((0, 3), np.int32)}
    for name in ("triples", *SPLITS) if with_triples else SPLITS:
        fields[name], extras = _read_arrays(manifest.file(f"{name}.parquet"), list(COLUMNS[name]), allowed)
        if extras:
            fields["extras"][name] = extras
    if "events.parquet" in manifest.files:
        fields["log"] = _read_table(manifest.file("events.parquet"), TIMELINE[:3], in_timeline)
    kept = [name for name in KEPT if f"{name}.parquet" in manifest.files]
    return fields | {
        "ids": ids,
        "names": names,
        "types": types,
        "type_names": details["type_names"],
        "relations": details["relations"],
        "event_names": event_names,
        "reading": details.get("reading", {}),
        "tables": {name: _read_table(manifest.file(f"{name}.parquet"), (), {}) for name in kept},
        "dropped": details["summary"]["dropped"],
        "warnings": details["summary"]["warnings"],
    }


def _read_arrays(
    path: Path, required: Sequence[str], allowed: Mapping[str, range]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The required columns side by side, and any of the `EXTRAS`."""
    rows, extras = Spool(), {name: Spool() for name in pq.read_schema(path).names if name in EXTRAS}
    for batch in _checked_batches(path, required, allowed):
        rows.add(
            np.stack([np.asarray(batch[name]) for name in required], axis=1).astype(np.int32, copy=False)
        )
        for name, spool in extras.items():
            spool.add(np.asarray(batch[name]))
    return rows.finish(), {name: spool.finish() for name, spool in extras.items()}


def _read_table(path: Path, required: Sequence[str], allowed: Mapping[str, range]) -> pa.Table:
    return joined_table(_checked_batches(path, required, allowed), pq.read_schema(path))


def _checked_batches(
    path: Path, required: Sequence[str], allowed: Mapping[str, range]
) -> Iterator[pa.RecordBatch]:
    """A table's batches, of which there is at least one."""
    damaged = DglkgError(f"{path} is damaged: it holds numbers out of range")
    with pq.ParquetFile(path, pre_buffer=False) as file:  # else it keeps all that it has read
        schema = file.schema_arrow
        if not set(schema.names) >= set(required):
            raise damaged
        if not file.metadata.num_rows:
            yield pa.RecordBatch.from_pylist([], schema)
        size = vectors_at_once(width_of(schema)) if "vector" in schema.names else ROW_GROUP
        for batch in file.iter_batches(size):
            # Compiled code indexes with these numbers, and a stranger can forge a checksum.
            for name in allowed.keys() & schema.names:
                column, ends = np.asarray(batch[name]), allowed[name]
                if not (ends.start <= column.min() and column.max() < ends.stop):
                    raise damaged
            yield batch
