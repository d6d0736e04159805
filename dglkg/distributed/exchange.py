"""Fetch rows from the ranks that own them. The backward pass sends their gradients back."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dglkg.distributed.group import Group
from dglkg.graph.neighbourhood import Halo

# Holds the function that waits for the rows under way: vectors in the forward pass, then their gradients.
Pending = list[Callable[[], Tensor]]


class Exchange:
    """Plans fetches. `owners` gives every node's rank, and `owned` lists this rank's node numbers in order.

    Planning runs on the device of `owners`, so put that where the wanted numbers are drawn.
    """

    def __init__(self, group: Group, owners: Tensor) -> None:
        self.group, self.owners = group, owners
        self.owned = (self.owners == group.rank).nonzero().squeeze(1)

    def route(self, numbers: Tensor) -> "Route":
        """Plan a fetch of these nodes, which may repeat. Every rank must call this, even for no nodes."""
        return Route(self, numbers.to(self.owners.device, torch.int64))

    def distinct(self, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """The distinct numbers in the order in which a fetch delivers them, and each number's place there."""
        n_nodes = len(self.owners)
        keys, places = (self.owners[numbers].long() * n_nodes + numbers).unique(return_inverse=True)
        return keys % n_nodes, places

    def halo(self, numbers: Tensor) -> Halo | None:
        """Plan a fetch that starts from all of a rank's rows. A process that trains alone gets None."""
        if not self.group.connected:
            return None
        route = self.route(numbers)
        rows = route.rows if route.send_order is None else route.rows[route.send_order]
        route.send_order = None  # One gather now picks the rows and puts them in order.
        return Halo(rows, route.start)


class Route:
    """A planned fetch. A rank supplies vectors for its `rows`, and gets those of the nodes that it asked for.

    All sizes are known once it is planned, so a fetch never makes the host wait for a GPU.
    """

    rows: Tensor  # the distinct places, among this rank's nodes, that any rank asked for
    send_order: Tensor | None  # the place in `rows` of each vector to send; None if they go as they are
    result_order: Tensor | None = None  # the same for the result, among the vectors that arrive

    def __init__(self, exchange: Exchange, numbers: Tensor) -> None:
        self.group = group = exchange.group
        requested = numbers
        if group.connected:
            # A rank asks for each node once, and the requests are grouped by owner.
            distinct, places = exchange.distinct(numbers)
            if not torch.equal(distinct, numbers):
                self.result_order = places.to(group.device, non_blocking=True)
            counts, ones = exchange.owners[distinct].long().bincount(minlength=group.size), [1] * group.size
            self.received, self.sent = counts.tolist(), group.swap(counts, ones, ones)().tolist()
            requests = group.swap(distinct, self.received, self.sent)()
            requested = torch.searchsorted(exchange.owned, requests)
        rows, places = requested.unique(return_inverse=True)
        self.rows = rows.to(group.device, non_blocking=True)
        self.send_order = None if torch.equal(rows, requested) else places.to(group.device, non_blocking=True)

    def start(self, vectors: Tensor) -> Callable[[], Tensor]:
        """Send `vectors`, one for each of `rows`, and return a function that waits for the result."""
        if self.send_order is not None:
            vectors = vectors.index_select(0, self.send_order)
        if not self.group.connected:
            return lambda: vectors
        pending: Pending = []
        token = _Send.apply(vectors, self, pending)

        def wait() -> Tensor:
            rows = _Receive.apply(token, self, pending)
            return rows if self.result_order is None else rows.index_select(0, self.result_order)

        return wait

    def __call__(self, vectors: Tensor) -> Tensor:
        return self.start(vectors)()


class _Send(torch.autograd.Function):
    """Returns an empty token. Passing it to `_Receive` makes autograd run the two in the right order."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, route: Route, pending: Pending) -> Tensor:
        ctx.pending = pending
        pending.append(route.group.swap(rows, route.sent, route.received))
        return rows.new_empty(0)

    @staticmethod
    def backward(ctx: Any, token: Tensor) -> tuple[Tensor, None, None]:
        return ctx.pending.pop()(), None, None


class _Receive(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, token: Tensor, route: Route, pending: Pending) -> Tensor:
        ctx.route, ctx.pending = route, pending
        return pending.pop()()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        ctx.pending.append(ctx.route.group.swap(gradient, ctx.route.received, ctx.route.sent))
        return gradient.new_empty(0), None, None
