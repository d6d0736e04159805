"""The one differentiable primitive: fetch these rows from their owners."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dglkg.distributed.group import Group
from dglkg.graph.neighbourhood import FetchHalo


class Exchange:
    """Knows which rank owns each node. `owned` lists this rank's numbers, in order.

    Routes are planned on the device of `owners`, which should be where their numbers are drawn.
    """

    def __init__(self, group: Group, owners: Tensor) -> None:
        self.group, self.owners = group, owners
        self.owned = (self.owners == group.rank).nonzero().squeeze(1)

    def route(self, numbers: Tensor) -> "Route":
        """Plan a fetch. Every rank must call this, if only for no rows."""
        return Route(self, numbers.to(self.owners.device, torch.int64))

    def halo(self, numbers: Tensor) -> FetchHalo | None:
        if not self.group.connected:
            return None
        route = self.route(numbers)
        rows = route.rows if route.spread is None else route.rows[route.spread]
        route.spread = None  # one gather serves for both
        return lambda vectors: route.start(vectors.index_select(0, rows))


class Route:
    """A planned fetch. This rank supplies vectors for its local `rows`, and gets those that it asked for.

    All sizes are known once it is planned, so a fetch never makes the host wait for a GPU.
    """

    def __init__(self, exchange: Exchange, numbers: Tensor) -> None:
        self.group = group = exchange.group
        rows, spread = numbers.unique(return_inverse=True)
        self.repeat = None
        if group.connected:
            owners, order = exchange.owners[rows].sort(stable=True)
            if not torch.equal(rows[order], numbers):
                self.repeat = order.argsort()[spread].to(group.device, non_blocking=True)
            counts, ones = owners.long().bincount(minlength=group.size), [1] * group.size
            self.asked, self.served = counts.tolist(), group.swap(counts, ones, ones)().tolist()
            numbers = torch.searchsorted(exchange.owned, group.swap(rows[order], self.asked, self.served)())
            rows, spread = numbers.unique(return_inverse=True)
        self.rows = rows.to(group.device, non_blocking=True)
        self.spread = None if torch.equal(rows, numbers) else spread.to(group.device, non_blocking=True)

    def start(self, vectors: Tensor) -> Callable[[], Tensor]:
        if self.spread is not None:
            vectors = vectors.index_select(0, self.spread)
        if not self.group.connected:
            return lambda: vectors
        flight = _Flight(self)
        ticket = _Send.apply(vectors, flight)

        def arrived() -> Tensor:
            rows = _Receive.apply(ticket, flight)
            return rows if self.repeat is None else rows.index_select(0, self.repeat)

        return arrived

    def __call__(self, vectors: Tensor) -> Tensor:
        return self.start(vectors)()


class _Flight:
    """Rows on their way. The backward pass sends their gradients back, with the roles reversed."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self._pending: list[Callable[[], Tensor]] = []

    def send(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        self._pending.append(self.route.group.swap(rows, sent, received))
        return rows.new_empty(0)  # a ticket, by which autograd orders the two halves

    def receive(self) -> Tensor:
        return self._pending.pop()()


class _Send(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, flight: _Flight) -> Tensor:
        ctx.flight = flight
        return flight.send(rows, flight.route.served, flight.route.asked)

    @staticmethod
    def backward(ctx: Any, ticket: Tensor) -> tuple[Tensor, None]:
        return ctx.flight.receive(), None


class _Receive(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ticket: Tensor, flight: _Flight) -> Tensor:
        ctx.flight = flight
        return flight.receive()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.flight.send(gradient, ctx.flight.route.asked, ctx.flight.route.served), None
