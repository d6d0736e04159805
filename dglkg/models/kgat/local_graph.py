"""One rank's share of the graph, on the device that computes with it.

A *place* is a node's index in this rank's part: the owned nodes first, then the halo. Users and items are
numbered before all other nodes, so they lead the owned nodes too. Together they are the *scored* nodes.
"""

from pathlib import Path
from typing import Self

import numpy as np
import pyarrow.parquet as pq
import torch
from safetensors.torch import load
from torch import Tensor

from dglkg.data.dataset import Dataset, data_manifest
from dglkg.data.numbering import LIKED_BY, LIKES, Catalogue
from dglkg.distributed.exchange import Exchange
from dglkg.distributed.group import Group
from dglkg.graph.edges import Edges
from dglkg.graph.neighbourhood import Neighbourhood
from dglkg.graph.part import Part, Sizes
from dglkg.partitioning import OWNERS, part_file
from dglkg.storage import Manifest


class LocalGraph:
    def __init__(
        self, part: Part, sizes: Sizes, exchange: Exchange, rows: np.ndarray, weights: np.ndarray
    ) -> None:
        """`rows` are the owned users' rows of the training split, and `weights` are those rows' weights."""
        self.sizes, self.exchange, self.group = sizes, exchange, exchange.group
        self.device = device = exchange.group.device
        self.catalogue = Catalogue(sizes.users, sizes.items)

        self.numbers, self.n_owned = part.numbers.to(device), part.n_owned
        self.owned = self.numbers[: self.n_owned]
        self.n_users = int((self.owned < sizes.users).sum())
        self.n_scored = int((self.owned < sizes.users + sizes.items).sum())

        # These have an entry for each edge. They are sorted by head, then relation, then the tail's number.
        self.heads, self.tails, self.relations = (
            each.to(device) for each in (part.heads, part.tails, part.relations)
        )
        self.is_fact = (self.relations != LIKES) & (self.relations != LIKED_BY)
        self.n_scored_edges = int((self.heads < self.n_scored).sum())
        # Where each run of edges with one head and one relation begins.
        self.run_starts = part.groups().to(device)
        # Where each owned node's edges begin in the whole graph.
        self.first_edges = part.graph.ndata["first_edge"][: self.n_owned].to(device)

        # These have an entry for each training interaction of an owned user.
        self.interaction_edges = (self.relations == LIKES).nonzero().squeeze(1).int()
        self.interaction_rows = torch.tensor(rows, device=device)
        given = torch.tensor(weights, dtype=torch.float64, device=device)
        self.interaction_weights = (
            given * sizes.interactions / self.group.sum(given.sum())
        ).float()  # mean 1

        # These have an entry for each node of the whole graph, and are the same on every rank.
        self.n_interactions = self.totals(self.heads[~self.is_fact]).int()
        self.has_history = self.n_interactions > 0

    @classmethod
    def whole(cls, data: Dataset, edges: Edges, group: Group) -> Self:
        """The whole graph, for a group of one process."""
        exchange = Exchange(group, torch.zeros(data.n_nodes, dtype=torch.int16, device=group.device))
        return cls(
            Part.cut(data, edges), Sizes.of(data), exchange, np.arange(len(data.train)), data.weights("train")
        )

    @classmethod
    def load(cls, data: Path, sizes: Sizes, parts: Path, group: Group) -> Self:
        """This rank's part of a PARTS folder. Nothing larger than one number for each node is read whole."""
        loaded = []

        def read() -> None:
            manifest = Manifest.read(parts, "parts")
            owners = load(manifest.file(OWNERS).read_bytes())["owners"]
            part = Part.load(manifest.file(part_file(group.rank)), sizes)
            loaded.append((part, owners, _own_interactions(data, owners.numpy() == group.rank)))

        group.agree(read)
        part, owners, (rows, weights) = loaded[0]
        return cls(part, sizes, Exchange(group, owners.to(group.device)), rows, weights)

    def totals(self, places: Tensor, values: Tensor | None = None) -> Tensor:
        """For every node of the whole graph, the sum over all ranks of the values given for its places.

        Without values, it counts the places. The sums are in float64, so the order of adding hardly matters.
        """
        if values is None:
            values = torch.ones(1, device=self.device).expand(len(places))
        local = torch.zeros(len(self.numbers), dtype=torch.float64, device=self.device)
        local.index_add_(0, places, values.double())
        return self.group.sum(local.new_zeros(self.sizes.nodes).index_copy_(0, self.numbers, local))

    def neighbourhood(self, tails: Tensor, heads: Tensor, n_heads: int, kernel: str) -> Neighbourhood:
        """Plan sums over these edges, which fetch only the part of the halo that the edges touch."""
        planned = None
        if self.group.connected:
            is_outer = tails >= self.n_owned
            halo, places = tails[is_outer].unique(return_inverse=True)
            tails = tails.masked_scatter(is_outer, places.int() + self.n_owned)
            planned = self.exchange.halo(self.numbers[halo])
        return Neighbourhood(tails, heads, self.n_owned, n_heads, kernel, planned)


def _own_interactions(data: Path, is_owned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The owned users' rows of the training split, and those rows' weights."""
    rows, weights, start = [], [], 0
    with pq.ParquetFile(data_manifest(data).file("train.parquet")) as table:
        has_weights = "weight" in table.schema_arrow.names
        for batch in table.iter_batches(columns=["user", "weight"] if has_weights else ["user"]):
            own = np.flatnonzero(is_owned[batch["user"].to_numpy()])
            rows.append(start + own)
            weights.append(batch["weight"].to_numpy()[own] if has_weights else np.ones(len(own), np.float32))
            start += len(batch)
    return np.concatenate(rows), np.concatenate(weights)
