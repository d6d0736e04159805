"""New data sets from old: two joined by their nodes' ids, or one with rows moved or nodes taken out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dglkg.data.contents import Contents
from dglkg.data.events.weighing import COMBINE, PLAIN_EVENT
from dglkg.data.numbering import ITEM
from dglkg.data.read.cells import comparable
from dglkg.data.report import Report
from dglkg.data.splits import SPLITS
from dglkg.data.store import TEXT

Data = TypeVar("Data", bound=Contents)


def joined(old: Data, new: Contents, report: Report) -> Data:
    """The nodes and triples of both, with the new one's training rows added to the old one's splits."""
    type_names, relations = _union(old.type_names, new.type_names), _union(old.relations, new.relations)
    types = np.concatenate([old.types, _places(new.type_names, type_names)[new.types]])
    # Both data sets' nodes are first numbered in one run, the old before the new.
    same_as = _same_nodes(old, new)
    distinct = np.flatnonzero(same_as == np.arange(len(same_as)))
    kept = distinct[np.argsort(np.minimum(types[distinct], ITEM + 1), kind="stable")]
    numbers = np.empty(len(same_as), np.int32)
    numbers[kept] = np.arange(len(kept))
    old_numbers, new_numbers = np.split(numbers[same_as], [old.n_nodes])

    names = pd.Series([*old.names.to_pylist(), *new.names.to_pylist()], dtype=object)
    # A new name replaces an old one, but a value keeps the spelling that it had.
    respelled = (np.arange(len(names)) >= old.n_nodes) & (same_as < old.n_nodes) & _is_value_of(old, new)
    latest_names = names.mask(respelled).groupby(numbers[same_as]).last()
    triples = [
        np.stack([nodes[heads], _places(data.relations, relations)[kinds], nodes[tails]], axis=1)
        for data, nodes in ((old, old_numbers), (new, new_numbers))
        for heads, kinds, tails in [data.triples.T]
    ]
    both = replace(
        old,
        ids=pa.concat_arrays([old.ids.cast(TEXT), new.ids]).take(kept),
        names=pa.array(latest_names, TEXT, from_pandas=True),
        types=types[kept].astype(np.int32),
        type_names=type_names,
        relations=relations,
        triples=sorted_rows(np.concatenate(triples)),
        links=new.links,
    )
    return _with_interactions(both, old, old_numbers, new, new_numbers, report)


def without_nodes(data: Data, nodes: np.ndarray) -> Data:
    """The data set without these nodes, their triples and interactions, and entities that only they had."""
    kept = np.ones(data.n_nodes, bool)
    kept[nodes] = False
    is_lost = ~(kept[data.triples[:, 0]] & kept[data.triples[:, 2]])
    triples = data.triples[~is_lost]
    orphans = np.setdiff1d(data.triples[is_lost][:, ::2], triples[:, ::2])
    kept[orphans[data.types[orphans] > ITEM]] = False
    numbers = (np.cumsum(kept) - 1).astype(np.int32)
    triples[:, ::2] = numbers[triples[:, ::2]]
    data = with_rows(data, {split: kept[getattr(data, split)].all(axis=1) for split in SPLITS})
    train, valid, test = (numbers[getattr(data, split)] for split in SPLITS)
    ids, names = data.ids.filter(kept), data.names.filter(kept)
    return replace(
        data,
        ids=ids,
        names=names,
        types=data.types[kept],
        triples=triples,
        train=train,
        valid=valid,
        test=test,
    )


def with_rows(data: Data, rows: dict[str, np.ndarray]) -> Data:
    """The data set with only the rows that a mask marks in each of these splits."""
    train, valid, test = (getattr(data, split)[rows.get(split, slice(None))] for split in SPLITS)
    extras = {
        split: {name: values[rows.get(split, slice(None))] for name, values in columns.items()}
        for split, columns in data.extras.items()
    }
    return replace(data, train=train, valid=valid, test=test, extras=extras)


def moved_rows(data: Data, destinations: Mapping[str, np.ndarray]) -> Data:
    """Move rows between splits. `destinations` gives, for some splits, the new split of each row."""
    pairs = np.concatenate([getattr(data, split) for split in SPLITS])
    goes_to = np.concatenate(
        [
            destinations.get(split, np.full(len(getattr(data, split)), number))
            for number, split in enumerate(SPLITS)
        ]
    )
    order = np.argsort(pair_keys(pairs), kind="stable")
    rows = {split: order[goes_to[order] == number] for number, split in enumerate(SPLITS)}
    extras: dict[str, dict[str, np.ndarray]] = {split: {} for split in data.extras}
    for name in data.extras.get("train", ()):
        values = np.concatenate([data.extras[split][name] for split in SPLITS])
        for split in SPLITS:
            extras[split][name] = values[rows[split]]
    train, valid, test = (pairs[rows[split]] for split in SPLITS)
    return replace(data, train=train, valid=valid, test=test, extras=extras)


def sorted_rows(rows: np.ndarray) -> np.ndarray:
    """The distinct rows in order, as int32."""
    rows = rows[np.lexsort(rows.T[::-1])].astype(np.int32, copy=False)
    return rows[(np.diff(rows, axis=0, prepend=-1) != 0).any(axis=1)]


def pair_keys(pairs: np.ndarray) -> np.ndarray:
    """One integer for each row of (user, item), in the same order as the rows."""
    return pairs[:, 0].astype(np.int64) << 32 | pairs[:, 1]


def value_types(data: Contents) -> list[str]:
    """The types of the attributes' values. Format version 1 shows them only by naming them by their ids."""
    if "attribute_types" in data.reading:
        return list(data.reading["attribute_types"])
    others = set(data.types[~_named_by_id(data)].tolist())
    return [name for number, name in enumerate(data.type_names) if number > ITEM and number not in others]


def _same_nodes(old: Contents, new: Contents) -> np.ndarray:
    """For each node of both data sets, the node that stands for it."""
    ids = [*old.ids.to_pylist(), *new.ids.to_pylist()]
    types = [data.type_names[kind] for data in (old, new) for kind in data.types.tolist()]
    kinds = np.concatenate([np.minimum(old.types, ITEM + 1), np.minimum(new.types, ITEM + 1)]).tolist()
    is_value = _is_value_of(old, new).tolist()
    by_id: dict[tuple[int, str], int] = {}  # users, items, and the entities of triples
    by_type: dict[tuple[str, str], int] = {}  # where an attribute's value is looked for
    same_as = np.arange(len(ids))
    for node, (kind, text) in enumerate(zip(kinds, ids, strict=True)):
        is_old, first = node < old.n_nodes, node
        if kind > ITEM and (is_old or is_value[node]):
            first = by_type.setdefault((types[node], comparable(text)), node)
        if not is_value[node]:
            first = by_id.setdefault((kind, text), node)
        if not is_old:
            same_as[node] = first

    # An entity that triples mentioned before its item was in the catalogue becomes that item.
    if not old.reading.get("from_dgl"):
        for entity, item in _items_of_entities(new).items():
            if (ITEM + 1, entity) in by_id and (ITEM, item) in by_id:
                same_as[by_id[ITEM + 1, entity]] = by_id[ITEM, item]
    return same_as[same_as]


def _items_of_entities(data: Contents) -> dict[str, str]:
    """The item that each entity id stands for, where it is exactly one."""
    items = data.ids[data.catalogue.rows].to_pylist()
    if data.links is None:
        return dict(zip(items, items, strict=True))
    links = data.links.to_pandas()
    alone = links[links["item"].isin(items)].drop_duplicates("entity", keep=False)
    return dict(zip(alone["entity"], alone["item"], strict=True))


def _named_by_id(data: Contents) -> np.ndarray:
    return np.asarray(pc.equal(data.names, data.ids).fill_null(False))


def _is_value_of(old: Contents, new: Contents) -> np.ndarray:
    """Which nodes of both data sets are values of attributes, and not entities of triples."""
    return np.concatenate(
        [
            np.isin(data.types, _places(value_types(data), data.type_names)) & _named_by_id(data)
            for data in (old, new)
        ]
    )


def _with_interactions(
    both: Data,
    old: Contents,
    old_numbers: np.ndarray,
    new: Contents,
    new_numbers: np.ndarray,
    report: Report,
) -> Data:
    """A pair that is held out stays so. One that is repeated combines as it does within a table."""
    event_names = _event_names(old, new)
    latest = max(
        (times.max(initial=0.0) for split in SPLITS if (times := old.times(split)) is not None), default=None
    )
    has = {
        "weight": any("weight" in data.extras.get("train", ()) for data in (old, new)),
        "event": event_names,
        "time": latest is not None,
    }

    def rows(data: Contents, numbers: np.ndarray, split: str) -> pd.DataFrame:
        frame = pd.DataFrame({"key": pair_keys(numbers[getattr(data, split)])})
        events, times = data.events(split), data.times(split)
        if has["weight"]:
            frame["weight"] = data.weights(split)
        if has["event"]:
            codes = _places(data.event_names or [PLAIN_EVENT], event_names)
            frame["event"] = codes[np.zeros(len(frame), int) if events is None else events]
        if has["time"]:
            frame["time"] = np.full(len(frame), latest) if times is None else times
        return frame

    frames = {split: rows(old, old_numbers, split) for split in SPLITS}
    added = rows(new, new_numbers, "train")
    is_held_out = added["key"].isin(frames["valid"]["key"]) | added["key"].isin(frames["test"]["key"])
    report.drop(
        "already_held_out", is_held_out.sum(), "new interactions that are in validation or test, left there"
    )
    together = pd.concat([frames["train"], added[~is_held_out]]).groupby("key")
    extras = {name: COMBINE[name] for name, is_present in has.items() if is_present}
    frames["train"] = (together.agg(extras) if extras else together.size()).reset_index()
    repeats = len(old.train) + (~is_held_out).sum() - len(frames["train"])
    report.drop("already_in_training", repeats)
    train, valid, test = (
        np.stack(np.divmod(frames[split]["key"].to_numpy(), 1 << 32), axis=1).astype(np.int32)
        for split in SPLITS
    )
    columns = {split: {name: frames[split][name].to_numpy() for name in extras} for split in SPLITS if extras}
    return replace(both, train=train, valid=valid, test=test, extras=columns, event_names=event_names)


def _event_names(old: Contents, new: Contents) -> list[str]:
    """The events of both, from the weakest to the strongest. Rows that have none get a plain one."""
    names = _union(old.event_names, new.event_names)
    if names and any(len(data.train) and not data.event_names for data in (old, new)):
        names = _union([PLAIN_EVENT], names)
    weights = new.reading["event_weights"]
    return sorted(names, key=lambda name: weights.get(name, 0.0))


def _union(first: list[str], second: list[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))


def _places(names: list[str], among: list[str]) -> np.ndarray:
    """The place of each name in a list, or -1."""
    return pd.Index(among, dtype=object).get_indexer(pd.Index(names, dtype=object)).astype(np.int32)
