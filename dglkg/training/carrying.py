"""Start a training from an earlier run's weights, on data that has changed since. Rows carry over by id."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import encode_relation
from dglkg.registry import RowKind
from dglkg.runs.run import read_run
from dglkg.runs.shards import NUMBERS, TABLE, read_weights, write_tensors

NEW = -1  # in place of an old row's number, for something that the earlier data did not have


class Previous(NamedTuple):
    """The run to start from. A model that is a part of another has a prefix on its weights' names there."""

    folder: Path
    prefix: str = ""


def carry_over(previous: Previous, data: Dataset, start: Path, row_kinds: Mapping[str, RowKind]) -> None:
    """Rewrite the file of fresh starting weights `start` with all that the previous run has learned."""
    _, old_data, stored = read_run(previous.folder)
    old = {
        name.removeprefix(previous.prefix): each
        for name, each in stored.items()
        if name.startswith(previous.prefix)
    }
    weights, nodes = read_weights([start]), old_numbers(old_data, data)
    old_rows = {
        "node": nodes,
        "item": np.where(nodes == NEW, NEW, old_data.catalogue.columns(nodes))[data.catalogue.rows],
        "relation": _old_directed_relations(old_data, data),
        "type": _places(old_data.type_names, data.type_names),
    }
    for name, values in old.items():
        if name not in row_kinds:
            weights[name] = values
            continue
        fresh = weights[name]
        rows = old_rows[row_kinds[name]][: len(fresh)]  # A table may leave out the entities.
        fresh[: len(rows)][rows != NEW] = values[rows[rows != NEW]]
        # Any further rows, such as that of KPRN's end relation, keep their place at the end.
        fresh[len(rows) :] = values[len(values) - (len(fresh) - len(rows)) :]
    _place_new_nodes(weights[TABLE], nodes[: len(weights[TABLE])] != NEW, data)
    write_tensors(start, {**weights, NUMBERS: np.arange(len(weights[TABLE]))})


def old_numbers(old: Dataset, new: Dataset) -> np.ndarray:
    """For each node of the new data, its number in the old data, or `NEW`."""

    def keys(data: Dataset) -> pd.MultiIndex:
        nodes = pd.DataFrame({"type": np.array(data.type_names)[data.types], "id": data.ids.to_pandas()})
        # Two attributes may give the same id to different entities, which then keep their order.
        return pd.MultiIndex.from_frame(nodes.assign(repeat=nodes.groupby(["type", "id"]).cumcount()))

    return keys(old).get_indexer(keys(new))


def _places(old: Sequence[str], new: Sequence[str]) -> np.ndarray:
    return pd.Index(old).get_indexer(pd.Index(new))


def _old_directed_relations(old: Dataset, new: Dataset) -> np.ndarray:
    stored, rows = _places(old.relations, new.relations), np.empty(2 * len(new.relations), np.int64)
    for inverse in (False, True):
        places = encode_relation(np.arange(len(stored)), inverse)
        rows[places] = np.where(stored == NEW, NEW, encode_relation(stored, inverse))
    return rows


def _place_new_nodes(table: np.ndarray, known: np.ndarray, data: Dataset) -> None:
    """Point each new node's row the way that its known neighbours' rows point, at the usual length."""
    ends = np.concatenate([data.train, data.triples[:, [0, 2]]])
    ends = np.concatenate([ends, ends[:, ::-1]])
    ends = ends[(ends < len(table)).all(1)]
    heads, tails = ends[~known[ends[:, 0]] & known[ends[:, 1]]].T
    lengths = np.linalg.norm(table, axis=1)
    shares = 1 / np.maximum(lengths[tails], 1e-12)
    placed = np.unique(heads)
    sums = sp.csr_array((shares, (heads, tails)), shape=(len(table), len(table)))[placed] @ table
    if len(placed):
        scale = np.median(lengths[known]) / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
        table[placed] = scale * sums
