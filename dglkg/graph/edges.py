"""The collaborative knowledge graph, as the edge arrays that we compute on."""

from typing import NamedTuple

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import INTERACT, encode_relation


class Edges(NamedTuple):
    """Every triple and training interaction in both directions, sorted by head, relation and tail.

    The relations are directed ones, as `encode_relation` numbers them. A user's edges begin with their
    interactions, in the order of the training split, and any facts about them follow.
    """

    heads: np.ndarray
    relations: np.ndarray
    tails: np.ndarray

    @classmethod
    def of(cls, data: Dataset) -> "Edges":
        triples = np.concatenate([np.insert(data.train, 1, INTERACT, axis=1), data.triples])
        heads, relations, tails = triples.T
        nodes, kinds = data.n_nodes, 2 * len(data.relations)
        both = [(heads, encode_relation(relations), tails), (tails, encode_relation(relations, True), heads)]
        if nodes * nodes * kinds >= 2**63:
            columns = [np.concatenate(column) for column in zip(*both, strict=True)]
            order = np.lexsort(columns[::-1])
            return cls(*(column[order] for column in columns))
        # Where the three numbers fit in one key, sorting that is ten times as fast.
        keys = np.concatenate([(h.astype(np.int64) * kinds + r) * nodes + t for h, r, t in both])
        keys.sort()
        tails = (keys % nodes).astype(np.int32)
        keys //= nodes
        return cls((keys // kinds).astype(np.int32), (keys % kinds).astype(np.int32), tails)

    def where(self, keep: np.ndarray | slice) -> "Edges":
        """The edges that a mask or a slice selects."""
        return Edges(*(column[keep] for column in self))

    def offsets(self, n_nodes: int) -> np.ndarray:
        """Where each head's edges begin, and the last one's end."""
        return np.searchsorted(self.heads, np.arange(n_nodes + 1, dtype=np.int32))
