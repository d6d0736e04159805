"""Sum over a part's edges, some of whose tails belong to other ranks."""

from collections.abc import Callable

import torch
from torch import Tensor

from dglkg.graph.kernels import KERNELS, WeightedSum
from dglkg.graph.part import Part

# Given the owned nodes' vectors, starts to fetch the halo's, and returns a function that waits for them.
FetchHalo = Callable[[Tensor], Callable[[], Tensor]]


class Neighbourhood:
    def __init__(self, part: Part, kernel: str, device: torch.device, fetch_halo: FetchHalo | None) -> None:
        self.fetch_halo = fetch_halo
        tails, heads, owned = part.tails.to(device), part.heads.to(device), part.n_owned
        if fetch_halo is None:
            self.inner = KERNELS[kernel](tails, heads, owned, owned)
            return
        inside = tails < owned
        self.inside, self.outside = (side.nonzero().squeeze(1).int() for side in (inside, ~inside))
        self.inner = KERNELS[kernel](tails[inside], heads[inside], owned, owned)
        self.outer = KERNELS[kernel](tails[~inside] - owned, heads[~inside], len(part.halo), owned)

    def with_halo(self, vectors: Tensor) -> Tensor:
        return vectors if self.fetch_halo is None else torch.cat([vectors, self.fetch_halo(vectors)()])

    def weighted(self, weights: Tensor) -> WeightedSum:
        """The sum with one weight for each of the part's edges."""
        fetch_halo = self.fetch_halo
        if fetch_halo is None:
            return self.inner.weighted(weights)
        inner = self.inner.weighted(weights.index_select(0, self.inside))
        outer = self.outer.weighted(weights.index_select(0, self.outside))

        def total(vectors: Tensor, rows: Tensor | None) -> Tensor:
            halo = fetch_halo(vectors)  # it travels while the inner edges are summed
            return inner(vectors, rows).contiguous().add_(outer(halo(), rows))

        return total
