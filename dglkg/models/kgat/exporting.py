"""KGAT's attention as a table, under the user's ids."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import decode_relation
from dglkg.models.kgat.propagation import Propagation

ATTENTION = "attention.parquet"
EDGES_AT_ONCE = 2**19


def attention_tables(data: Dataset, propagation: Propagation) -> Iterator[pa.Table]:
    """A row for each edge, in pieces. With several ranks, each piece holds some edges of every rank."""
    graph, attention = propagation.graph, propagation.shown_attention()
    most_edges = max(graph.group.agree(lambda: len(attention)))
    types = pa.array(data.type_names)
    for start in range(0, max(most_edges, 1), EDGES_AT_ONCE):
        rows = slice(start, start + EDGES_AT_ONCE)
        own = (
            graph.numbers[graph.heads[rows]],
            graph.relations[rows].long(),
            graph.numbers[graph.tails[rows]],
            attention[rows],
        )
        heads, directed, tails, weights = (
            torch.cat(graph.group.gather(column)).cpu().numpy() for column in own
        )
        relations, inverse = decode_relation(directed)
        yield pa.table(
            {
                "head": data.ids.take(heads),
                "head_type": types.take(data.types[heads]),
                "relation": pa.array(data.relations).take(relations),
                "inverse": inverse,
                "tail": data.ids.take(tails),
                "tail_type": types.take(data.types[tails]),
                "attention": weights.astype(np.float32),
            }
        )
