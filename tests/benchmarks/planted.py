"""A generated graph of any size with planted communities, written as Parquet tables in bounded memory.

python -m tests.benchmarks.planted FOLDER --edges 64000000 --communities 8
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

EDGES_PER_NODE = 40  # counting both directions: a billion edges have 25 million nodes
USERS, ITEMS, ENTITIES = 0.4, 0.2, 0.4  # shares of the nodes
RELATIONS = 20
STRAY_SHARE = 0.2  # these edges lead into any community, and the others stay in their head's
ROWS_AT_ONCE = 2**20


def planted_ids(random, edges, communities):
    """The users, items and entities, each as (communities, members). An id says nothing about its node."""

    def members(share, first_id):
        size = int(share * edges / EDGES_PER_NODE / communities)
        return first_id + random.permutation(communities * size).astype(np.int32).reshape(communities, size)

    users, items = members(USERS, 0), members(ITEMS, 0)
    return users, items, members(ENTITIES, items.size)


def write_planted(folder, edges, communities, seed=0):
    """Write interactions.parquet and triples.parquet, each a quarter of `edges`. Returns the planted cut."""
    random = np.random.default_rng(seed)
    users, items, entities = planted_ids(random, edges, communities)
    tables = {
        "interactions": (users, items, ["user", "item"]),
        "triples": (items, entities, ["head", "relation", "tail"]),
    }
    cut = 0
    for name, (heads, tails, columns) in tables.items():
        schema = pa.schema([(column, pa.int32()) for column in columns])
        with pq.ParquetWriter(Path(folder, f"{name}.parquet"), schema, use_dictionary=["relation"]) as writer:
            for start in range(0, edges // 4, ROWS_AT_ONCE):
                count = min(ROWS_AT_ONCE, edges // 4 - start)
                home, other = random.integers(communities, size=(2, count))
                target = np.where(random.random(count) < STRAY_SHARE, other, home)
                # Cubing a uniform number gives the tails a power law: a few are hubs and most are rare.
                ranks = (random.random(count) ** 3 * tails.shape[1]).astype(np.int64)
                rows = [heads[home, random.integers(heads.shape[1], size=count)], tails[target, ranks]]
                if "relation" in columns:
                    rows.insert(1, (ranks % RELATIONS).astype(np.int32))
                writer.write_table(pa.table(rows, schema=schema))
                cut += int((home != target).sum())
    return cut / (edges // 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--edges", type=int, default=64_000_000, help="counting both directions")
    parser.add_argument("--communities", type=int, default=8)
    chosen = parser.parse_args()
    chosen.folder.mkdir(parents=True, exist_ok=True)
    print(json.dumps({"planted cut": write_planted(chosen.folder, chosen.edges, chosen.communities)}))
