"""The full-size graph: real interactions and generated power-law triples. It is for speed only.

python -m tests.benchmarks.generated FOLDER --scale 1 --out DIR
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

# The sizes of the KGAT paper's amazon-book knowledge graph.
TRIPLES, RELATIONS, ENTITIES = 2_557_746, 39, 88_572
# A tail's or relation's share falls as rank ** -skew. Heads are more even than tails, as in real facts.
HEAD_SKEW, RELATION_SKEW, TAIL_SKEW = 0.5, 0.9, 0.9
REWIRED_SHARE = 0.1


def full_size_tables(folder: str | Path, scale: int = 1, seed: int = 0) -> dict[str, pd.DataFrame]:
    """The tables "interactions", "test" and "triples", `scale` times the size of a KGAT-layout folder.

    Ids are integers. A head or tail below the number of items is that item.
    """
    if scale < 1:
        raise ValueError(f"scale must be at least 1, not {scale}")
    rng = np.random.default_rng(seed)
    train, test = (_read_pairs(Path(folder) / name) for name in ("train.txt", "test.txt"))
    n_users, n_items = np.concatenate([train, test]).max(axis=0) + 1
    return {
        "interactions": _copies(train, n_users, n_items, scale, REWIRED_SHARE, rng),
        "test": _copies(test, n_users, n_items, scale, 0, rng),
        "triples": _triples(scale * n_items, scale * ENTITIES, scale * TRIPLES, rng),
    }


def _read_pairs(path: Path) -> np.ndarray:
    rows = [line.split() for line in path.read_text().splitlines()]
    return np.array([(int(row[0]), int(item)) for row in rows for item in row[1:]])


def _copies(
    pairs: np.ndarray, n_users: int, n_items: int, scale: int, rewired_share: float, rng: np.random.Generator
) -> pd.DataFrame:
    # A rewired pair points at the same item a few copies on. All its copies shift alike,
    # so every user and item keeps its degree.
    shift = rng.integers(1, max(scale, 2), len(pairs)) * (rng.random(len(pairs)) < rewired_share)
    copy = np.arange(scale)[:, None]
    users = pairs[:, 0] + copy * n_users
    items = pairs[:, 1] + (copy + shift) % scale * n_items
    return pd.DataFrame({"user": users.ravel(), "item": items.ravel()}, dtype=np.int32)


def _power_law(n: int, skew: float, size: int, rng: np.random.Generator) -> np.ndarray:
    """Ranks below n, drawn by inverting the continuous distribution function."""
    top = (n + 1) ** (1 - skew)
    ranks = rng.uniform(1, top, size) ** (1 / (1 - skew))
    return np.minimum(ranks.astype(np.int64), n) - 1


def _triples(n_items: int, n_entities: int, count: int, rng: np.random.Generator) -> pd.DataFrame:
    n_nodes = n_items + n_entities
    shape = (n_nodes, RELATIONS, n_nodes)
    # Shuffled, so that an id says nothing about degree and hubs do not share a cache line.
    heads_by_rank, tails_by_rank = rng.permutation(n_nodes), rng.permutation(n_nodes)

    def keys_for(heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
        relations = _power_law(RELATIONS, RELATION_SKEW, len(heads), rng)
        return np.ravel_multi_index((heads, relations, tails), shape)[heads != tails]

    # Every entity starts as a fact about some item, so none is missing or cut off.
    keys = keys_for(rng.integers(n_items, size=n_entities), np.arange(n_items, n_nodes))
    while missing := count - len(keys):
        heads = heads_by_rank[_power_law(n_nodes, HEAD_SKEW, missing, rng)]
        tails = tails_by_rank[_power_law(n_nodes, TAIL_SKEW, missing, rng)]
        keys = np.concatenate([keys, np.sort(keys_for(heads, tails))])
        keys.sort(kind="stable")  # merges the two sorted runs in one pass
        keys = keys[np.diff(keys, prepend=-1) > 0]
    columns = zip(("head", "relation", "tail"), np.unravel_index(keys, shape), strict=True)
    return pd.DataFrame({name: column.astype(np.int32) for name, column in columns})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds train.txt and test.txt in the KGAT layout")
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    for name, table in full_size_tables(args.folder, args.scale, args.seed).items():
        path = args.out / f"{name}.parquet"
        table.to_parquet(path, index=False)
        print(f"{path}: {len(table):,} rows")


if __name__ == "__main__":
    main()
