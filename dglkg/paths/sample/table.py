"""Paths by number, turned into the public table of ids and names."""

import numpy as np
import pyarrow as pa

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import decode_relation
from dglkg.graph.paths import Paths

SCHEMA = pa.schema(
    {
        "user": pa.string(),
        "item": pa.string(),
        "nodes": pa.list_(pa.string()),
        "types": pa.list_(pa.string()),
        "relations": pa.list_(pa.string()),
        "inverse": pa.list_(pa.bool_()),
    }
)


def path_table(data: Dataset, paths: Paths) -> pa.Table:
    """A row for each path, with the columns of `SCHEMA`. Its text is dictionary-encoded, for speed."""
    nodes = paths.nodes[paths.nodes >= 0]
    relations, inverse = decode_relation(paths.relations[paths.relations >= 0])
    hop_offsets = np.append(0, np.cumsum(paths.hops)).astype(np.int32)
    node_offsets = (hop_offsets + np.arange(len(hop_offsets))).astype(np.int32)
    columns = {
        "user": _texts(nodes[node_offsets[:-1]], data.ids),
        "item": _texts(nodes[node_offsets[1:] - 1], data.ids),
        "nodes": pa.ListArray.from_arrays(node_offsets, _texts(nodes, data.ids)),
        "types": pa.ListArray.from_arrays(node_offsets, _texts(data.types[nodes], pa.array(data.type_names))),
        "relations": pa.ListArray.from_arrays(hop_offsets, _texts(relations, pa.array(data.relations))),
        "inverse": pa.ListArray.from_arrays(hop_offsets, inverse),
    }
    return pa.table(columns)


def _texts(numbers: np.ndarray, words: pa.Array) -> pa.Array:
    """`words[numbers]` as a dictionary array.

    Parquet wants each word once in a dictionary, though a user and an item may have the same id. Only the
    words in use are worth writing.
    """
    used = np.zeros(len(words), bool)
    used[numbers] = True
    encoded = words.filter(pa.array(used)).dictionary_encode()
    places = np.zeros(len(words), np.int32)
    places[used] = encoded.indices
    return pa.DictionaryArray.from_arrays(places[numbers], encoded.dictionary, safe=False)
