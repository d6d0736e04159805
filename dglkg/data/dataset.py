"""A prepared data set: every node numbered, with its triples and its split interactions."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dglkg.data.options import Options
from dglkg.data.report import Report
from dglkg.errors import DglkgError
from dglkg.storage import Manifest, PathLike, checksums, new_folder

USER, ITEM = 0, 1  # type numbers
INTERACT = 0  # relation number
SPLITS = ("train", "valid", "test")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Interactions and facts, ready to train on.

    Nodes are numbered users first, then items, then the other entities. Every array holds
    those numbers as int32, with distinct rows in sorted order.
    """

    ids: pa.Array  # the user's own text for each node
    names: pa.Array  # null where a node has no name
    types: np.ndarray  # each node's place in `type_names`
    type_names: list[str]  # "user", "item", then the entity types
    relations: list[str]  # "interact", then the triples' relations
    triples: np.ndarray  # head, relation, tail
    train: np.ndarray  # user, item
    valid: np.ndarray
    test: np.ndarray
    dropped: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def from_tables(
        cls,
        interactions: pd.DataFrame | PathLike | None = None,
        *,
        valid: pd.DataFrame | PathLike | None = None,
        test: pd.DataFrame | PathLike | None = None,
        triples: pd.DataFrame | PathLike | None = None,
        links: pd.DataFrame | PathLike | None = None,
        entities: pd.DataFrame | PathLike | None = None,
        items: pd.DataFrame | PathLike | None = None,
        **options: Any,
    ) -> "Dataset":
        """Prepare a data set from data frames or files.

        The options are those of `dglkg prepare`: item_name, attributes, split, split_by, seed,
        min_rating, min_count, columns, no_header, encoding and date_format.
        """
        from dglkg.data.prepare import assemble, read_tables  # it imports this module

        splits = {"train": interactions, "valid": valid, "test": test}
        facts = {"triples": triples, "links": links, "entities": entities, "items": items}
        chosen, report = Options(**options), Report()
        return assemble(read_tables(splits | facts, chosen, report), chosen, report)

    @classmethod
    def from_folder(cls, folder: PathLike, **options: Any) -> "Dataset":
        """Prepare a folder in the KGAT authors' layout or in RecBole's, with the options of `from_tables`."""
        from dglkg.data.folders import read_folder  # they import this module
        from dglkg.data.prepare import assemble

        chosen, report = Options(**options), Report()
        return assemble(read_folder(Path(folder), chosen, report), chosen, report)

    @cached_property
    def n_users(self) -> int:
        return int((self.types == USER).sum())

    @cached_property
    def n_items(self) -> int:
        return int((self.types == ITEM).sum())

    @property
    def n_nodes(self) -> int:
        return len(self.types)

    @cached_property
    def fingerprint(self) -> str:
        arrays = (self.types, self.triples, self.train, self.valid, self.test)
        text = [self.ids.to_pylist(), self.type_names, self.relations, [len(array) for array in arrays]]
        state = hashlib.sha256(json.dumps(text).encode())
        for array in arrays:
            state.update(np.ascontiguousarray(array, dtype="<i4").ravel().data)
        return state.hexdigest()

    @cached_property
    def _indexes(self) -> dict[int, pd.Index]:
        ids = self.ids[: self.n_users + self.n_items].to_numpy(zero_copy_only=False)
        users, items = np.split(ids, [self.n_users])
        return {USER: pd.Index(users, dtype=object), ITEM: pd.Index(items, dtype=object)}

    def numbers(self, node_type: int, ids: Sequence[Any]) -> np.ndarray:
        """The numbers of these users or items. An unknown id is an error."""
        texts = pd.Index([str(one) for one in ids], dtype=object)
        places = self._indexes[node_type].get_indexer(texts)
        if len(unknown := texts[places < 0].unique()):
            more = f" (and {len(unknown) - 1:,} more)" if len(unknown) > 1 else ""
            mend = "; for someone new, give their items with --liked" if node_type == USER else ""
            raise DglkgError(f"{self.type_names[node_type]} {unknown[0]!r}{more} is not in the data{mend}")
        return places.astype(np.int64) + (self.n_users if node_type == ITEM else 0)

    def labels(self, numbers: np.ndarray) -> list[str]:
        """Each node's name, or its id where it has none."""
        return self.names.take(numbers).fill_null(self.ids.take(numbers)).to_pylist()

    def with_user(self, name: str, items: np.ndarray) -> "Dataset":
        """This data set and one more user, the last, who has `items`. Later numbers move up by one."""
        user = self.n_users

        def insert(texts: pa.Array, text: str | None) -> pa.Array:
            return pa.concat_arrays([texts[:user], pa.array([text], texts.type), texts[user:]])

        history = np.insert(np.unique(items)[:, None], 0, user, axis=1).astype(np.int32)
        return replace(
            self,
            ids=insert(self.ids, name),
            names=insert(self.names, None),
            types=np.insert(self.types, user, USER),
            triples=self.triples + np.array([1, 0, 1], np.int32),
            train=np.concatenate([self.train, history]) + np.array([0, 1], np.int32),
            valid=self.valid[:0],
            test=self.test[:0],
        )

    def summary(self) -> dict[str, Any]:
        """What the data set holds, and what was dropped on the way in."""
        return {
            "users": self.n_users,
            "items": self.n_items,
            "entities": self.n_nodes - self.n_users - self.n_items,
            "relations": len(self.relations) - 1,
            "triples": len(self.triples),
            "interactions": {split: len(getattr(self, split)) for split in SPLITS},
            "dropped": self.dropped,
            "warnings": self.warnings,
        }

    def __repr__(self) -> str:
        return f"Dataset({self.n_users} users, {self.n_items} items, {len(self.triples)} triples)"

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Store the data set as a DATA folder."""
        tables = {
            "nodes": pa.table({"id": self.ids, "type": self.types, "name": self.names}),
            "triples": pa.table(list(self.triples.T), ["head", "relation", "tail"]),
            **{split: pa.table(list(getattr(self, split).T), ["user", "item"]) for split in SPLITS},
        }
        details = {"summary": self.summary(), "type_names": self.type_names, "relations": self.relations}
        with new_folder(folder, overwrite) as draft:
            for name, table in tables.items():
                pq.write_table(table, draft / f"{name}.parquet")
            Manifest(draft, "data", self.fingerprint, details, checksums(draft)).write()

    @classmethod
    def load(cls, folder: PathLike) -> "Dataset":
        """Open the data set of a DATA, PARTS or RUN folder."""
        manifest = data_manifest(folder)
        details = manifest.details
        path = manifest.file("nodes.parquet")
        nodes = pq.read_table(path)
        types = nodes["type"].to_numpy()
        users, items = int((types == USER).sum()), int((types == ITEM).sum())
        kinds = np.minimum(types, ITEM + 1)
        if (np.diff(kinds, prepend=USER) < 0).any() or types.max(initial=0) >= len(details["type_names"]):
            raise DglkgError(f"{path} is damaged: its node types are out of order or range")
        node, relation = range(len(types)), range(1, len(details["relations"]))
        pair = (range(users), range(users, users + items))
        return cls(
            ids=nodes["id"].combine_chunks(),
            names=nodes["name"].combine_chunks(),
            types=types,
            type_names=details["type_names"],
            relations=details["relations"],
            triples=_read_numbers(manifest.file("triples.parquet"), (node, relation, node)),
            dropped=details["summary"]["dropped"],
            warnings=details["summary"]["warnings"],
            **{split: _read_numbers(manifest.file(f"{split}.parquet"), pair) for split in SPLITS},
        )


def data_manifest(folder: PathLike) -> Manifest:
    """The manifest of a DATA folder, or of the copy that PARTS and RUN carry."""
    manifest = Manifest.read(folder, "data", "parts", "run")
    if manifest.kind == "data":
        return manifest
    return Manifest.read(manifest.file("data/manifest.json").parent, "data")


def as_dataset(data: Dataset | PathLike) -> Dataset:
    return data if isinstance(data, Dataset) else Dataset.load(data)


def _read_numbers(path: Path, ranges: Sequence[range]) -> np.ndarray:
    # Compiled code indexes with these numbers, and a stranger can forge a checksum.
    columns = [column.to_numpy() for column in pq.read_table(path).columns]
    if len(columns) != len(ranges) or any(
        len(column) and not (allowed.start <= column.min() and column.max() < allowed.stop)
        for column, allowed in zip(columns, ranges, strict=True)
    ):
        raise DglkgError(f"{path} is damaged: it holds numbers out of range")
    return np.stack(columns, axis=1).astype(np.int32, copy=False)
