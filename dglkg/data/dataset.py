"""`Dataset`: the ways to make, change, store and open a data set. What one holds is in `contents`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dglkg.arguments import passed_on
from dglkg.data import store
from dglkg.data.build import FIRST_VALUE
from dglkg.data.contents import Contents
from dglkg.data.from_dgl import read_graph
from dglkg.data.numbering import ITEM
from dglkg.data.preparing import changes_to, inputs_and_options, prepare_in_memory
from dglkg.data.read.reader import Source, refuse_graph
from dglkg.data.report import Report
from dglkg.data.splits import IN_TIME, Census, Shares, by_census, latest_by_date
from dglkg.data.timeline import NEVER, SPLITS, TRAIN, VALID, Events, Tally, is_among, pair_keys
from dglkg.storage import Manifest, PathLike, new_folder, paths_of

_NOT_FACTS = ("ignored", "retired", "forgotten")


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
        vectors: Source | None = None,
        **options: Any,
    ) -> "Dataset":
        """Prepare a data set. Each table is a data frame, a file, a folder, a pattern, or a list of those.

        Args:
            interactions: user and item; optionally timestamp, rating, label, event, weight, quantity, basket.
            valid: Your own validation interactions.
            test: Your own test interactions.
            triples: head, relation and tail.
            links: item and entity, which says which entity each item is.
            entities: id; optionally type and name.
            items: The item's id, its name and its attributes.
            users: The user's id and attributes.
            friends: Two columns of users.
            vectors: item and vector, which is a list of numbers such as an embedding of the item's text.
            **options: The flags of `dglkg prepare`, which the fields of `Options` describe: item_name,
                attributes, user_attributes, text, numbers, flags, missing, columns, no_header, separator,
                value_separator, encoding, date_format, event_weights, min_rating, min_count, split, split_by,
                seed, memory.
        """
        given = passed_on(locals(), "cls", "options") | options
        return cls(**prepare_in_memory(*inputs_and_options(None, given)))

    @classmethod
    def from_folder(cls, folder: PathLike, **options: Any) -> "Dataset":
        """Prepare a folder in the layout of the KGAT authors, RecBole or OpenKE.

        It takes the options of `from_tables`, and its tables `users`, `friends` and `vectors`.
        """
        return cls(**prepare_in_memory(*inputs_and_options(folder, options)))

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
        retire_items: Any = None,
        *,
        vectors: Source | None = None,
        **options: Any,
    ) -> "Dataset":
        """A new data set with more rows, as if all had been prepared together. Node numbers may change.

        Args:
            interactions: More events. Those that the data set has already taken do not count again.
            items: New items, and values that replace those of known ones.
            triples: More triples.
            forget_users: A list or table of users. Their ids, facts and events are removed.
            retire_items: A list or table of items that are never to be listed again.
            vectors: Vectors for new items, and ones that replace those of known items.
            **options: The other tables of `from_tables`, and reading options to replace the remembered ones.

        Returns:
            The data set, whose `dropped` and `warnings` are those of this update.
        """
        given = passed_on(locals(), "forget_users", "retire_items", "options") | options
        return Dataset(**prepare_in_memory(*changes_to(self, given, forget_users, retire_items)))

    @cached_property
    def fingerprint(self) -> str:
        """Identifies everything in the data set that a model learns from."""
        columns = {"train": list(self._columns("train")), "events": self.log.column_names if self.log else ()}
        return store.fingerprint(self._batches, self._sizes, columns, self._description)

    def merged(self, *splits: str) -> "Dataset":
        """This data set with these splits moved into training. A return in one then cancels its purchase."""
        goes_to = np.array(
            [TRAIN if split in splits else number for number, split in enumerate(SPLITS)] + [NEVER]
        )
        events, reading = self.timeline, dict(self.reading)
        if "folded" in reading:  # Updates then hold nothing out there.
            reading["folded"] = sorted({*reading["folded"], *splits})
        events = events.in_splits(goes_to[events["split"]], goes_to[events["undone_in"]])
        return replace(self._with_events(events), reading=reading)

    def without_test(self) -> "Dataset":
        """This data set without the events of its test split."""
        return self._up_to(VALID)

    def _up_to(self, split: int) -> "Dataset":
        kept = self.timeline["split"] <= split
        return replace(self, log=self.log and self.log.filter(kept))._with_events(self.timeline.where(kept))

    def with_validation(self, share: float = 0.1, seed: int = 0) -> "Dataset":
        """This data set with a share of its training split moved into validation, as it was first split."""
        return self._validating(self.reading.get("split_by") or "random", share, seed)

    def one_cut_earlier(self, method: str, share: float, seed: int = 0) -> "Dataset":
        """This data set as it was when its training split ended, with the latest `share` as validation.

        `method` is one of those that split in time.
        """
        return self._up_to(TRAIN)._validating(method, share, seed)

    def _validating(self, method: str, share: float, seed: int) -> "Dataset":
        in_training, shares = self.timeline["split"] == TRAIN, Shares(share, 0.0)
        events, splits = self.timeline.where(in_training), self.timeline["split"].copy()
        if method == "date":
            splits[in_training] = latest_by_date(events, shares)
        else:
            census = Census.of([events], self.n_users, self.n_items)
            splits[in_training] = by_census(method, census, shares, seed)(events)
        undone_in = None
        if method in IN_TIME and "undone_in" in events:  # A return that is now held out has not happened yet.
            cuts, users = np.full(self.n_users, np.inf), self.timeline["user"]
            np.minimum.at(cuts, users[splits > TRAIN], self.timeline["time"][splits > TRAIN])
            undone_in = np.maximum(self.timeline["undone_in"], self.timeline["undone_at"] >= cuts[users])
        return self._with_events(self.timeline.in_splits(splits, undone_in))

    def holding_out(self, rows: np.ndarray) -> "Dataset":
        """This data set with the training pairs that a boolean mask marks moved into the validation split."""
        return self.holding_out_events(is_among(self.timeline.keys, pair_keys(*self.train[rows].T)))

    def holding_out_events(self, marked: np.ndarray) -> "Dataset":
        """The same for those training events that a mask over the `timeline` marks."""
        splits = self.timeline["split"]
        return self._with_events(self.timeline.in_splits(np.where(marked & (splits == TRAIN), VALID, splits)))

    def _with_events(self, events: Events) -> "Dataset":
        """This data set with the same events in other splits."""
        pairs, log = dict(zip(SPLITS, events.pairs_by_split(), strict=True)), self.log
        if log is not None:
            log = pa.table({name: events.columns.get(name, log[name]) for name in log.column_names})
        train, valid, test = (each.rows for each in pairs.values())
        extras = {split: each.extras for split, each in pairs.items() if each.extras}
        return replace(self, train=train, valid=valid, test=test, extras=extras, log=log)

    def without_facts(self) -> "Dataset":
        """This data set with no triples, entities or vectors. Users and items keep their numbers."""
        kept = self.n_users + self.n_items
        return replace(
            self,
            ids=self.ids[:kept],
            names=self.names[:kept],
            types=self.types[:kept],
            type_names=self.type_names[: ITEM + 1],
            relations=self.relations[:1],
            triples=self.triples[:0],
            tables={name: each for name, each in self.tables.items() if name in _NOT_FACTS},
            reading={name: each for name, each in self.reading.items() if name != FIRST_VALUE},
        )

    def summary(self) -> dict[str, Any]:
        """What the data set holds, and what was dropped on the way in."""
        tally = reduce(Tally.add, self.timeline_pieces(), Tally())
        report = Report(self.dropped, self.warnings)
        return store.summary(self.catalogue, self._description, self._sizes, tally, report)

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
            store.write_all(
                folder, name, [self._columns(name)], store.schema_of(name, self.extras.get(name, ()))
            )
        for name, table in {"events": self.log, **self.tables}.items():
            store.write_all(folder, name, [] if table is None else [table])
        store.write_manifest(folder, self._description, self.summary())

    @classmethod
    def load(cls, folder: PathLike) -> "Dataset":
        """Open the data set of a DATA, PARTS or RUN folder."""
        manifest = data_manifest(folder)
        data = cls(**store.read(manifest), sources=paths_of(folder))
        # It is no field, so a changed copy computes its own.
        vars(data)["fingerprint"] = manifest.fingerprint
        return data

    @property
    def _description(self) -> store.Description:
        return store.Description(self.type_names, self.relations, self.event_names, dict(self.reading))

    @property
    def _sizes(self) -> dict[str, int]:
        sizes = {"nodes": self.n_nodes} | {name: len(getattr(self, name)) for name in ("triples", *SPLITS)}
        if vectors := self.tables.get("vectors"):
            sizes |= {"vectors": len(vectors), "width": store.width_of(vectors.schema)}
        return sizes

    def _columns(self, name: str) -> Mapping[str, Any]:
        """The columns of one of a DATA folder's tables."""
        if name == "nodes":
            return {"id": self.ids, "type": self.types, "name": self.names}
        return {
            **dict(zip(store.COLUMNS[name], getattr(self, name).T, strict=True)),
            **self.extras.get(name, {}),
        }

    def _batches(self, name: str, wanted: list[str]) -> Iterator[pa.RecordBatch]:
        if table := {"events": self.log, **self.tables}.get(name):
            yield from table.select(wanted).to_batches()
            return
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
