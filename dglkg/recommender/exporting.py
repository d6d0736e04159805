"""KGAT's vectors and attention, under the user's ids."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dglkg.recommender.kgat_scorer import KGATScorer
from dglkg.storage import Manifest, PathLike, checksums, new_folder

EDGES_AT_ONCE = 2**20


def export(scorer: KGATScorer, out: PathLike, overwrite: bool) -> dict[str, Any]:
    data, edges = scorer.data, scorer.edges
    with new_folder(out, overwrite) as draft:
        vectors, attention = scorer.vectors.cpu().numpy(), scorer.propagation.attention.cpu().numpy()
        for kind, rows in (("user", slice(data.n_users)), ("item", slice(data.n_users, len(vectors)))):
            column = pa.FixedSizeListArray.from_arrays(vectors[rows].ravel(), vectors.shape[1])
            table = pa.table({kind: data.ids[rows], "name": data.names[rows], "vector": column})
            pq.write_table(table, draft / f"{kind}s.parquet")

        def triples(rows: slice) -> pa.Table:
            heads, relations, tails = (column[rows] for column in edges)
            types = pa.array(data.type_names)
            return pa.table(
                {
                    "head": data.ids.take(heads),
                    "head_type": types.take(data.types[heads]),
                    "relation": pa.array(data.relations).take(relations // 2),
                    "inverse": relations % 2 == 1,
                    "tail": data.ids.take(tails),
                    "tail_type": types.take(data.types[tails]),
                    "attention": attention[rows].astype(np.float32),
                }
            )

        with pq.ParquetWriter(draft / "attention.parquet", triples(slice(0)).schema) as writer:
            for start in range(0, len(attention), EDGES_AT_ONCE):
                writer.write_table(triples(slice(start, start + EDGES_AT_ONCE)))
        summary = {
            "users": data.n_users,
            "items": data.n_items,
            "dimensions": vectors.shape[1],
            "edges": len(attention),
        }
        Manifest(draft, "export", data.fingerprint, summary, checksums(draft)).write()
    return summary
