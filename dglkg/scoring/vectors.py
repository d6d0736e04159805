"""The scorer of any model whose score is the inner product of a query's vector and an item's."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from dglkg.data.dataset import Dataset
from dglkg.data.output import write_parquet
from dglkg.scoring.lists import Lists, batches, rows_at_once
from dglkg.scoring.queries import Queries
from dglkg.scoring.scan import Scan
from dglkg.scoring.scorer import Scorer
from dglkg.scoring.top import best_of

PAIRS_AT_ONCE = 2**14
VECTORS_AT_ONCE = 2**15
# With fewer queries than this, a matrix product waits for memory instead of computing.
LEAST_BATCH = 256


class VectorScorer(Scorer):
    """A subclass sets the two tables of vectors in `__init__`, and defines `visit_vectors`."""

    user_vectors: Tensor  # [users, width]
    item_vectors: Tensor  # [items, width], on the same device

    def visit_vectors(self, queries: Queries) -> Tensor:
        """Vectors, as [queries, width], for queries that come with items that training did not see."""
        raise NotImplementedError

    def trained_vectors(self, users: np.ndarray) -> Tensor:
        return self.user_vectors[torch.from_numpy(users).to(self.user_vectors.device)]

    def query_vectors(self, queries: Queries) -> Tensor:
        vectors, stored = self.trained_vectors(queries.users), queries.is_stored
        if not stored.all():
            visits = self.visit_vectors(queries[~stored] if stored.any() else queries)
            vectors[torch.from_numpy(~stored).to(vectors.device)] = visits
        return vectors

    @property
    def batch_size(self) -> int:
        return max(LEAST_BATCH, rows_at_once(self.data.n_items))

    def scores(self, queries: Queries) -> np.ndarray:
        return (self.query_vectors(queries) @ self.item_vectors.T).cpu().numpy()

    def score_pairs(self, queries: Queries, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        vectors = self.query_vectors(queries)
        pairs = torch.from_numpy(np.stack([rows, columns]).astype(np.int64)).to(vectors.device)
        products = [
            (vectors[some] * self.item_vectors[items]).sum(1) for some, items in pairs.split(PAIRS_AT_ONCE, 1)
        ]
        return torch.cat(products).cpu().numpy()

    def top(self, queries: Queries, excluded: sp.csr_array, allowed: np.ndarray | None, k: int) -> Lists:
        vectors = self.query_vectors(queries)
        if len(queries) == 1 and vectors.device.type == "cpu":
            return self._scan.top(vectors.numpy()[0], excluded.indices, allowed, k)
        return nearest(vectors, self.item_vectors, excluded, allowed, k)

    @cached_property
    def _scan(self) -> Scan:
        return Scan(self.item_vectors.numpy())

    @cached_property
    def item_directions(self) -> Tensor:
        """The unit vectors whose cosines say how alike two items are."""
        return normalize(self.item_vectors)

    def similar(
        self, columns: np.ndarray, excluded: sp.csr_array, allowed: np.ndarray | None, k: int
    ) -> Lists:
        directions = self.item_directions
        return nearest(directions[torch.from_numpy(columns)], directions, excluded, allowed, k)

    def export(self, folder: Path, users: Queries) -> dict[str, Any]:
        data = self.data
        user_pieces = (
            vector_table("user", data, users.users[batch], self.query_vectors(users[batch]))
            for batch in batches(len(users), VECTORS_AT_ONCE)
        )
        self.write(user_pieces, folder / "users.parquet")
        items = vector_table("item", data, np.array(data.catalogue.node_range), self.item_vectors)
        items = items.filter(~data.is_retired)
        self.write(iter([items]), folder / "items.parquet")
        return {"users": len(users), "items": len(items), "dimensions": self.item_vectors.shape[1]}

    def write(self, pieces: Iterator[pa.Table], path: Path) -> None:
        write_parquet(pieces, path)


def vector_table(kind: str, data: Dataset, nodes: np.ndarray, vectors: Tensor) -> pa.Table:
    """These nodes' ids, under the heading `kind`, with their names and vectors."""
    column = pa.FixedSizeListArray.from_arrays(vectors.cpu().numpy().ravel(), vectors.shape[1])
    return pa.table({kind: data.ids.take(nodes), "name": data.names.take(nodes), "vector": column})


def nearest(
    vectors: Tensor, items: Tensor, excluded: sp.csr_array, allowed: np.ndarray | None, k: int
) -> Lists:
    """For each of `vectors`, the k items with the largest inner products.

    A large catalogue is taken a block at a time, so that memory stays bounded however many items there are.
    """
    block_size = max(rows_at_once(len(vectors)), k)
    if block_size >= len(items):
        return best_of(vectors @ items.T, excluded, allowed, k)
    found = []
    for block in batches(len(items), block_size):
        scores = vectors @ items[block].T
        columns, values = best_of(scores, excluded[:, block], None if allowed is None else allowed[block], k)
        found.append((np.where(columns >= 0, columns + block.start, -1), values))
    return Lists(*map(np.hstack, zip(*found, strict=True))).best(k)
