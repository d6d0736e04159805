"""Paths by number, as the sampler, KPRN and the explanations pass them around."""

from typing import NamedTuple

import numpy as np


class Paths(NamedTuple):
    """A row a path, sorted by pair. Rows are padded with -1; relations are those of `Edges`."""

    pairs: np.ndarray  # the place of its pair in the query
    nodes: np.ndarray
    relations: np.ndarray
    log_weights: np.ndarray

    @property
    def hops(self) -> np.ndarray:
        return (self.relations >= 0).sum(1)

    def where(self, keep: np.ndarray | slice) -> "Paths":
        return Paths(*(column[keep] for column in self))

    def of_pair(self, pair: int) -> "Paths":
        return self.where(slice(*np.searchsorted(self.pairs, [pair, pair + 1])))

    def edges(self) -> set[tuple[int, int, int]]:
        """The (head, relation, tail) of every hop, and of its inverse."""
        real = self.relations >= 0
        heads, relations, tails = self.nodes[:, :-1][real], self.relations[real], self.nodes[:, 1:][real]
        both = np.concatenate([[heads, relations, tails], [tails, relations ^ 1, heads]], axis=1)
        return set(map(tuple, both.T.tolist()))
