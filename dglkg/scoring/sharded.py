"""Divide the work of ranking among the ranks of a torchrun job, each of which has the whole run."""

import numpy as np
import scipy.sparse as sp
import torch

from dglkg.distributed.group import Group
from dglkg.scoring.fallback import WithFallback
from dglkg.scoring.lists import Lists
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer


class AcrossRanks(WithFallback):
    """Each rank makes the lists for an equal share of a batch. All ranks must make the same calls."""

    def __init__(self, scorer: Scorer, group: Group) -> None:
        super().__init__(scorer)
        self.group = group

    def top(self, queries: Queries, excluded: sp.csr_array, allowed: np.ndarray | None, k: int) -> Lists:
        group = self.group
        if not 1 < group.size <= len(queries):
            return super().top(queries, excluded, allowed, k)
        share = slice(*(len(queries) * rank // group.size for rank in (group.rank, group.rank + 1)))
        own = super().top(queries[share], excluded[share], allowed, k)
        own = own.padded(max(group.agree(lambda: own.columns.shape[1])))
        return Lists(*(torch.cat(group.gather(torch.from_numpy(grid))).numpy() for grid in own))
