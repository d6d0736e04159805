"""`Dataset`: the ways to make, change, store and open a data set. What one holds is in `contents`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dglkg.data import store, updating
from dglkg.data.contents import Contents
from dglkg.data.from_dgl import read_graph
from dglkg.data.joining import moved_rows
from dglkg.data.numbering import ITEM
from dglkg.data.preparing import inputs_and_options, prepare_in_memory
from dglkg.data.read.reader import Source, refuse_graph
from dglkg.data.report import Report
from dglkg.data.splits import SPLITS, TRAIN, VALID, Shares, divide
from dglkg.storage import Manifest, PathLike, new_folder, paths_of


class Dataset(Contents):
    """Interactions and facts, ready to train on."""

    @classmethod
    def from_tables(
        cls,
        interactions: Source | None = None,
        *,
        valid: Source | None = None,
        test: Source | None = None,
        triples: Source | None = None,
        links: Source | None = None,
        entities: Source | None = None,
        items: Source | None = None,
        users: Source | None = None,
        friends: Source | None = None,
        **options: Any,
    ) -> "Dataset":
        """Prepare a data set. Each table is a data frame, a file, a folder, a pattern, or a list of those.

        Args:
            interactions: user and item; optionally rating, label, weight, event and timestamp.
            valid: Your own validation interactions.
            test: Your own test interactions.
            triples: head, relation and tail.
            links: item and entity, which says which entity each item is.
            entities: id; optionally type and name.
            items: The item's id, its name and its attributes.
            users: The user's id and attributes.
            friends: Two columns of users.
            **options: The flags of `dglkg prepare`, which the fields of `Options` describe: item_name,
                attributes, user_attributes, flags, missing, columns, no_header, separator, value_separator,
                encoding, date_format, event_weights, min_rating, min_count, split, split_by, seed, memory.
        """
        tables = {
            "interactions": interactions,
            "valid": valid,
            "test": test,
            "triples": triples,
            "links": links,
        }
        tables |= {"entities": entities, "items": items, "users": users, "friends": friends}
        return cls(**prepare_in_memory(*inputs_and_options(None, tables | options))[0])

    @classmethod
    def from_folder(cls, folder: PathLike, **options: Any) -> "Dataset":
        """Prepare a folder in the layout of the KGAT authors, RecBole or OpenKE.

        It takes the options of `from_tables`, and its tables `users` and `friends`.
        """
        return cls(**prepare_in_memory(*inputs_and_options(folder, options))[0])

    @classmethod
    def from_dgl(
        cls,
        graph: Any,
        *,
        user_type: str = "user",
        item_type: str = "item",
        interactions: str | Sequence[str] | None = None,
        ids: Mapping[str, Sequence[Any]] | None = None,
        names: Mapping[str, Sequence[str | None]] | None = None,
        **options: Any,
    ) -> "Dataset":
        """Prepare a data set from a DGL heterograph. Other node types become entities, and other edges facts.

        Args:
            graph: The heterograph. The edge data `weight`, `rating` and `time` of interactions are read.
            user_type: The node type of the users.
            item_type: The node type of the items.
            interactions: The edge types that are interactions, if there are several between users and items.
                If several are named, each is an event.
            ids: For some node types, each node's id. Otherwise it is the node's number within its type.
            names: For some node types, each node's name.
            **options: The filters and splits of `from_tables`. A graph from `heterograph` holds only
                training interactions, and is split only if `split` is given.
        """
        return cls(**read_graph(graph, user_type, item_type, interactions, ids, names, options))

    def updated(
        self,
        interactions: Source | None = None,
        items: Source | None = None,
        triples: Source | None = None,
        forget_users: Any = None,
        **options: Any,
    ) -> "Dataset":
        """A new data set with more rows, which are read as the first ones were. Node numbers may change.

        Args:
            interactions: They join the training split. One that is already held out stays so.
            items: New items, and more attributes or new names for known ones.
            triples: More triples.
            forget_users: A list or table of users. Their ids, facts and interactions are removed.
            **options: The other tables of `from_tables`, and reading options to replace the remembered ones.

        Returns:
            The data set, whose `dropped` and `warnings` are those of this update.
        """
        tables = {"interactions": interactions, "items": items, "triples": triples}
        return updating.updated(self, forget_users, tables | options)

    @cached_property
    def fingerprint(self) -> str:
        """Identifies everything in the data set that a model learns from."""
        return store.fingerprint(self._batches, self._sizes, self.extras.get("train", ()), self._description)

    def merged(self, *splits: str) -> "Dataset":
        """This data set with these splits moved into the training split."""
        return moved_rows(self, {split: np.full(len(getattr(self, split)), TRAIN) for split in splits})

    def with_validation(self, share: float = 0.1, seed: int = 0) -> "Dataset":
        """This data set with a share of its training rows moved into the validation split.

        They are chosen in the way that the data set was split: at random, by time, by date or by item.
        """
        method = self.reading.get("split_by", "random")
        return moved_rows(self, {"train": divide(method, self.train, self.times(), Shares(share, 0.0), seed)})

    def holding_out(self, rows: np.ndarray) -> "Dataset":
        """This data set with the training rows that a boolean mask marks moved into the validation split."""
        return moved_rows(self, {"train": np.where(rows, VALID, TRAIN)})

    def without_facts(self) -> "Dataset":
        """This data set with no triples, relations or entities. Users and items keep their numbers."""
        kept = self.n_users + self.n_items
        return replace(
            self,
            ids=self.ids[:kept],
            names=self.names[:kept],
            types=self.types[:kept],
            type_names=self.type_names[: ITEM + 1],
            relations=self.relations[:1],
            triples=self.triples[:0],
        )

    def summary(self) -> dict[str, Any]:
        """What the data set holds, and what was dropped on the way in."""
        return store.summary(self.catalogue, self.relations, self._sizes, Report(self.dropped, self.warnings))

    def __repr__(self) -> str:
        return f"Dataset({self.n_users} users, {self.n_items} items, {len(self.triples)} triples)"

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Store the data set as a DATA folder."""
        with new_folder(folder, "data", overwrite, inputs=self) as draft:
            self.write(draft)

    def write(self, folder: Path) -> None:
        """Write the files of a DATA folder, as a part of a larger output that has been checked already."""
        folder.mkdir(exist_ok=True)
        for name in store.COLUMNS:
            if name != "links" or self.links is not None:
                with store.writer(folder, name, list(self.extras.get(name, ()))) as write:
                    write(self._columns(name))
        store.write_manifest(folder, self._description, self.summary())

    @classmethod
    def load(cls, folder: PathLike) -> "Dataset":
        """Open the data set of a DATA, PARTS or RUN folder."""
        return cls(**store.read(data_manifest(folder)), sources=paths_of(folder))

    @property
    def _description(self) -> store.Description:
        return store.Description(self.type_names, self.relations, self.event_names, dict(self.reading))

    @property
    def _sizes(self) -> dict[str, int]:
        return {"nodes": self.n_nodes} | {name: len(getattr(self, name)) for name in ("triples", *SPLITS)}

    def _columns(self, name: str) -> Mapping[str, Any]:
        """The columns of one of a DATA folder's tables."""
        if name == "nodes":
            return {"id": self.ids, "type": self.types, "name": self.names}
        if name == "links" and self.links is not None:
            return self.links
        return {
            **dict(zip(store.COLUMNS[name], getattr(self, name).T, strict=True)),
            **self.extras.get(name, {}),
        }

    def _batches(self, name: str, wanted: list[str]) -> Iterator[pa.RecordBatch]:
        columns, types = self._columns(name), store.COLUMNS[name] | store.EXTRAS
        for start in range(0, self._sizes[name], store.ROW_GROUP):
            batch = {
                key: pa.array(columns[key][start : start + store.ROW_GROUP]).cast(types[key])
                for key in wanted
            }
            yield pa.RecordBatch.from_pydict(batch)


def data_manifest(folder: PathLike) -> Manifest:
    """The manifest of a DATA folder, or of the copy that PARTS and RUN carry."""
    refuse_graph(folder)
    manifest = Manifest.read(folder, "data", "parts", "run")
    if manifest.kind == "data":
        return manifest
    return Manifest.read(manifest.file("data/manifest.json").parent, "data")


def as_dataset(data: Dataset | PathLike) -> Dataset:
    return data if isinstance(data, Dataset) else Dataset.load(data)


def dataset_or_path(data: Dataset | PathLike) -> Dataset | Path:
    """For a function that takes either, and loads a folder only if it must."""
    refuse_graph(data)
    return data if isinstance(data, Dataset) else Path(data)
