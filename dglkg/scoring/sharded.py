"""A vector model whose users are divided among the ranks of a torchrun job."""

from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import torch
from torch import Tensor

from dglkg.data.dataset import Dataset
from dglkg.distributed.group import Group
from dglkg.scoring.lists import Lists
from dglkg.scoring.queries import Queries
from dglkg.scoring.vectors import VectorScorer, nearest
from dglkg.scoring.visitors import VisitorMap


class Shard(NamedTuple):
    """What one rank has computed from its part of the graph."""

    nodes: Tensor  # the numbers of its users, then of its items, in ascending order
    vectors: Tensor  # a row for each of `nodes`
    width: int  # of a vector without its column for popularity
    has_facts: Tensor  # for each of `nodes`, whether the model goes by any facts of it
    # Further tables to export, by file name. Every rank must draw all their pieces, and gets the same.
    tables: dict[str, Callable[[], Iterator[pa.Table]]]


class ShardedScorer(VectorScorer):
    """Each rank holds its own users' vectors and all items'. All ranks must make the same calls."""

    def __init__(self, config: Any, data: Dataset, shard: Shard, group: Group) -> None:
        super().__init__(config, data, {})
        self.group, self.tables = group, shard.tables
        is_user = shard.nodes < data.n_users
        self.users, self.user_vectors = shard.nodes[is_user], shard.vectors[is_user]
        order = torch.cat(group.gather(shard.nodes[~is_user])).argsort()
        self.item_vectors = torch.cat(group.gather(shard.vectors[~is_user]))[order]
        has_facts = np.zeros(data.n_users, bool)
        has_facts[torch.cat(group.gather(shard.nodes[is_user & shard.has_facts])).cpu().numpy()] = True
        self.visitors = VisitorMap(self, has_facts, shard.width)

    def knows(self, queries: Queries) -> np.ndarray:
        return self.visitors.knows(queries)

    def visit_vectors(self, queries: Queries) -> Tensor:
        return self.visitors(queries, self.trained_vectors(queries.users))

    def trained_vectors(self, users: np.ndarray) -> Tensor:
        """These users' vectors, on every rank. Each fills in its own and leaves zeros for the others."""
        wanted = torch.from_numpy(users).to(self.users.device)
        is_own = torch.isin(wanted, self.users)
        vectors = self.user_vectors.new_zeros(len(users), self.user_vectors.shape[1])
        vectors[is_own] = self.user_vectors[torch.searchsorted(self.users, wanted[is_own])]
        return self.group.sum(vectors)

    def top(self, queries: Queries, excluded: sp.csr_array, allowed: np.ndarray | None, k: int) -> Lists:
        """Each rank ranks an equal share of the queries."""
        vectors, group = self.query_vectors(queries), self.group
        share = slice(*(len(queries) * rank // group.size for rank in (group.rank, group.rank + 1)))
        own = nearest(vectors[share], self.item_vectors, excluded[share], allowed, k)
        return Lists(*(torch.cat(group.gather(torch.from_numpy(grid))).numpy() for grid in own))

    def export(self, folder: Path, users: Queries) -> dict[str, Any]:
        for name, pieces in self.tables.items():
            self.write(pieces(), folder / name)
        return super().export(folder, users)

    def write(self, pieces: Iterator[pa.Table], path: Path) -> None:
        """Rank 0 writes each file, a piece at a time."""
        if self.group.rank == 0:
            super().write(pieces, path)
        else:
            deque(pieces, maxlen=0)  # Drawing a piece is what sends this rank's rows.
