"""Paths by number, as the sampler, KPRN and the explanations pass them around."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dglkg.data.numbering import reverse_relation


class Paths(NamedTuple):
    """A row for each path, sorted by pair. Paths of fewer than `max_hops` hops are padded with -1."""

    pairs: np.ndarray  # [paths]: the place of its (user, item) pair in the request
    nodes: np.ndarray  # [paths, max_hops + 1], from the user to the item
    relations: np.ndarray  # [paths, max_hops]: the directed relation of each hop
    log_weights: np.ndarray  # [paths]

    @classmethod
    def merged(cls, parts: Sequence["Paths"], places: Sequence[np.ndarray]) -> "Paths":
        """Merge the answers to several requests. Pair p of `parts[n]` becomes pair `places[n][p]`."""
        renumbered = [
            part._replace(pairs=place[part.pairs]) for part, place in zip(parts, places, strict=True)
        ]
        if len(renumbered) == 1:
            return renumbered[0]
        paths = cls(*map(np.concatenate, zip(*renumbered, strict=True)))
        return paths.where(np.argsort(paths.pairs, kind="stable"))

    @property
    def hops(self) -> np.ndarray:
        return (self.relations >= 0).sum(1)

    def where(self, keep: np.ndarray | slice) -> "Paths":
        """The rows that a mask, an array of places or a slice selects."""
        return Paths(*(column[keep] for column in self))

    def of_pair(self, pair: int) -> "Paths":
        return self.where(slice(*np.searchsorted(self.pairs, [pair, pair + 1])))

    def edges(self) -> set[tuple[int, int, int]]:
        """The (head, relation, tail) of every hop, and of its inverse."""
        real = self.relations >= 0
        heads, relations, tails = self.nodes[:, :-1][real], self.relations[real], self.nodes[:, 1:][real]
        inverses = [tails, reverse_relation(relations), heads]
        return set(map(tuple, np.hstack([[heads, relations, tails], inverses]).T.tolist()))
