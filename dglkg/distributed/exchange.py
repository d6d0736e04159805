"""Fetch rows from the ranks that own them. The backward pass sends their gradients back."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dglkg.distributed.group import Group


class Exchange:
    """Plans fetches. `owners` gives every node's rank, and `owned` lists this rank's node numbers in order.

    The nodes before `first_row` have no row in the table, and are left out of `owned`. Plans are made on
    the host.
    """

    def __init__(self, group: Group, owners: Tensor, first_row: int = 0) -> None:
        self.group, self.owners, self.first_row = group, owners, first_row
        self.owned = (owners[first_row:] == group.rank).nonzero().squeeze(1).add_(first_row)

    def places(self, numbers: Tensor) -> Tensor:
        """Where these nodes are in `owned`, or -1 for another rank's."""
        return (
            self._places.index_select(0, numbers).long() if self.group.size > 1 else numbers - self.first_row
        )

    @cached_property
    def _places(self) -> Tensor:
        places = torch.full((len(self.owners),), -1, dtype=torch.int32)
        return places.index_copy_(0, self.owned, torch.arange(len(self.owned), dtype=torch.int32))

    def ask(self, numbers: Tensor) -> tuple[Tensor, list[int], list[int]]:
        """Tell their owners that this rank wants these nodes, which are grouped by owner.

        Returns the places of the nodes that are wanted of this rank, and how many rows it will send to each
        rank and receive from each.
        """
        group, ones = self.group, [1] * self.group.size
        counts = self.owners[numbers].long().bincount(minlength=group.size)
        received, sent = counts.tolist(), group.swap(counts, ones, ones)().tolist()
        return self.places(group.swap(numbers, received, sent)()), sent, received

    def route(self, numbers: Tensor) -> "Route":
        """Plan a fetch of these nodes, which may repeat. Every rank must call this, even for no nodes."""
        return Route(self, numbers.long())


class Route:
    """A planned fetch. A rank supplies vectors for its `rows`, and gets those of the nodes that it asked for.

    All sizes are known once it is planned, so a fetch never makes the host wait for a GPU.
    """

    rows: Tensor  # the distinct places, among this rank's nodes, that any rank asked for
    send_order: Tensor | None  # the place in `rows` of each vector to send; None if they go as they are
    result_order: Tensor | None = None  # the same for the result, among the vectors that arrive

    def __init__(self, exchange: Exchange, numbers: Tensor) -> None:
        self.group = group = exchange.group
        if group.connected:
            # A rank asks for each node once, in the order in which they arrive: by owner, then by number.
            n_nodes = len(exchange.owners)
            keys, places = (exchange.owners[numbers].long() * n_nodes + numbers).unique(return_inverse=True)
            distinct = keys % n_nodes
            if not torch.equal(distinct, numbers):
                self.result_order = places.to(group.device, non_blocking=True)
            requested, self.sent, self.received = exchange.ask(distinct)
        else:
            requested = exchange.places(numbers)
        rows, places = requested.unique(return_inverse=True)
        self.rows = rows.to(group.device, non_blocking=True)
        self.send_order = None if torch.equal(rows, requested) else places.to(group.device, non_blocking=True)

    def __call__(self, vectors: Tensor) -> Tensor:
        """Send `vectors`, one for each of `rows`, and return those that were asked for."""
        if self.send_order is not None:
            vectors = vectors.index_select(0, self.send_order)
        if self.group.connected:
            vectors = _Swap.apply(vectors, self)
        return vectors if self.result_order is None else vectors.index_select(0, self.result_order)


class _Swap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, route: Route) -> Tensor:
        ctx.route = route
        return route.group.swap(rows, route.sent, route.received)()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.route.group.swap(gradient, ctx.route.received, ctx.route.sent)(), None


class Fetch:
    """A fetch of distinct nodes' rows straight from a table, outside autograd.

    Unlike a `Route` it copies a rank's own rows only once, and they are most of a sampled block. The table
    may be on the host while the rank computes on a GPU.
    """

    def __init__(self, exchange: Exchange, numbers: Tensor) -> None:
        """Every rank must make one, even for no nodes."""
        self.group, self.places = exchange.group, exchange.places(numbers)
        if self.group.connected:
            others = (self.places < 0).nonzero().squeeze(1)
            if self.group.size > 2:
                others = others[exchange.owners[numbers[others]].argsort(stable=True)]
            self.others = others
            self.requested, self.sent, self.received = exchange.ask(numbers[others])

    @torch.no_grad()
    def rows_of(self, table: Tensor) -> Tensor:
        """The rows, on the device that computes."""
        group, device = self.group, table.device
        if not group.connected:
            return table.index_select(0, self.places.to(device)).to(group.device)
        arrived = group.swap(table.index_select(0, self.requested.to(device)), self.sent, self.received)
        table = table if len(table) else table.new_zeros(1, table.shape[1])
        rows = table.index_select(0, self.places.clamp_min(0).to(device))
        return rows.index_copy_(0, self.others.to(device), arrived()).to(group.device)

    def send_back(self, gradient: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Places in this rank's table, each with a row of gradient: first its own, then the other ranks'.

        The place -1 marks a row to skip.
        """
        if not self.group.connected:
            yield self.places, gradient
            return
        outgoing = gradient.index_select(0, self.others.to(gradient.device))
        arrived = self.group.swap(outgoing, self.received, self.sent)
        yield self.places, gradient
        yield self.requested, arrived()
