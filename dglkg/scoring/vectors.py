"""The scorer of any model whose score is the inner product of a query's vector and an item's."""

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
from dglkg.scoring.index import Index, is_worth_indexing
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

    def _vectors(self, queries: Queries) -> Tensor:
        if self not in queries.vectors:
            queries.vectors[self] = self.query_vectors(queries)
        return queries.vectors[self]

    @property
    def batch_size(self) -> int:
        return max(LEAST_BATCH, rows_at_once(self.data.n_items))

    def scores(self, queries: Queries) -> np.ndarray:
        return (self.query_vectors(queries) @ self.item_vectors.T).cpu().numpy()

    def score_pairs(self, queries: Queries, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        vectors = self._vectors(queries)
        pairs = torch.from_numpy(np.stack([rows, columns]).astype(np.int64)).to(vectors.device)
        products = [
            (vectors[some] * self.item_vectors[items]).sum(1) for some, items in pairs.split(PAIRS_AT_ONCE, 1)
        ]
        return torch.cat(products).cpu().numpy()

    def top(self, queries: Queries, excluded: sp.csr_array, allowed: np.ndarray | None, k: int) -> Lists:
        vectors = self._vectors(queries)
        if len(queries) == 1 and vectors.device.type == "cpu":
            found = self._search.top(vectors.numpy()[0], excluded.indices, allowed, k)
            if found is not None:
                return found
        return nearest(vectors, self.item_vectors, excluded, allowed, k)

    @cached_property
    def _search(self) -> Index | Scan:
        items = self.item_vectors.numpy()
        return Index(items) if is_worth_indexing(len(items)) else Scan(items)

    @property
    def item_directions(self) -> Tensor:
        """The vectors whose cosines say how alike two items are. Their lengths do not matter."""
        return self.item_vectors

    @cached_property
    def _inverse_lengths(self) -> Tensor:
        """Scaling the products by these saves a normalised copy of the table."""
        lengths = [piece.norm(dim=1) for piece in self.item_directions.split(VECTORS_AT_ONCE)]
        return 1 / torch.cat(lengths).clamp(min=1e-12)

    @cached_property
    def _directions_index(self) -> Index:
        return Index(self.item_directions.numpy(), self._inverse_lengths.numpy())

    def similar(
        self, columns: np.ndarray, excluded: sp.csr_array, allowed: np.ndarray | None, k: int
    ) -> Lists:
        directions = self.item_directions
        vectors = normalize(directions[torch.from_numpy(columns)])
        if len(columns) == 1 and vectors.device.type == "cpu" and is_worth_indexing(len(directions)):
            found = self._directions_index.top(vectors.numpy()[0], excluded.indices, allowed, k)
            if found is not None:
                return found
        return nearest(vectors, directions, excluded, allowed, k, self._inverse_lengths)

    def export(self, folder: Path, users: Queries) -> dict[str, Any]:
        data = self.data
        user_pieces = (
            vector_table("user", data, users.users[batch], self.query_vectors(users[batch]))
            for batch in batches(len(users), VECTORS_AT_ONCE)
        )
        write_parquet(user_pieces, folder / "users.parquet")
        columns, items = np.flatnonzero(~data.is_retired), self.item_vectors
        item_pieces = (
            vector_table("item", data, data.catalogue.nodes(some), items[torch.from_numpy(some)])
            for some in np.array_split(columns, len(columns) // VECTORS_AT_ONCE + 1)
        )
        write_parquet(item_pieces, folder / "items.parquet")
        return {"users": len(users), "items": len(columns), "dimensions": items.shape[1]}


def vector_table(kind: str, data: Dataset, nodes: np.ndarray, vectors: Tensor) -> pa.Table:
    """These nodes' ids, under the heading `kind`, with their names and vectors."""
    column = pa.FixedSizeListArray.from_arrays(vectors.cpu().numpy().ravel(), vectors.shape[1])
    return pa.table({kind: data.ids.take(nodes), "name": data.names.take(nodes), "vector": column})


def nearest(
    vectors: Tensor,
    items: Tensor,
    excluded: sp.csr_array,
    allowed: np.ndarray | None,
    k: int,
    scales: Tensor | None = None,
) -> Lists:
    """For each of `vectors`, the k items with the largest inner products, times the items' `scales`.

    A large catalogue is taken a block at a time, so that memory stays bounded however many items there are.
    """

    def products(block: slice) -> Tensor:
        scores = vectors @ items[block].T
        return scores if scales is None else scores.mul_(scales[block])

    block_size = max(rows_at_once(len(vectors)), k)
    if block_size >= len(items):
        return best_of(products(slice(None)), excluded, allowed, k)
    found = []
    for block in batches(len(items), block_size):
        scores = products(block)
        columns, values = best_of(scores, excluded[:, block], None if allowed is None else allowed[block], k)
        found.append((np.where(columns >= 0, columns + block.start, -1), values))
    return Lists(*map(np.hstack, zip(*found, strict=True))).best(k)
