"""Optimisers for a table whose rows are divided among the ranks, and for weights that all ranks share."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from dglkg.compiled import VECTORISED, compiled
from dglkg.distributed.exchange import Exchange, Fetch
from dglkg.distributed.group import Group
from dglkg.runs.shards import TABLE

# Which rows of the table a step has taken, and the copy of them that its loss was computed from.
Taken = tuple[Any, Tensor]
TINY = 1e-30


class Adam:
    """Wraps torch's fused Adam, adding the sum over ranks, named state and a row-sparse step.

    It calls torch's function and not its class, whose import takes 1.7 s.
    """

    def __init__(self, weights: dict[str, Tensor], table_lr: float, shared_lr: float, group: Group) -> None:
        self.weights, self.group = weights, group
        self.shared = [name for name in weights if name != TABLE]
        self.table_lr, self.shared_lr = table_lr, shared_lr
        self.steps = torch.zeros((), dtype=torch.int64)
        self.means = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self.squares = {name: torch.zeros_like(weight) for name, weight in weights.items()}

    def state(self, prefix: str) -> dict[str, Tensor]:
        """The tensors that a checkpoint stores, under names that begin with `prefix`."""
        return {
            f"{prefix}.steps": self.steps,
            **{f"{prefix}.mean.{name}": mean for name, mean in self.means.items()},
            **{f"{prefix}.square.{name}": square for name, square in self.squares.items()},
        }

    def take(self, rows: Tensor) -> Tensor:
        """A copy of these distinct rows of the table, to compute a loss from for a row-sparse `descend`."""
        return self.weights[TABLE].detach().index_select(0, rows).requires_grad_()

    def fetch(self, exchange: Exchange, numbers: Tensor) -> tuple[Tensor, Taken]:
        """These nodes' rows from whichever ranks own them, and what `descend` then takes."""
        route = exchange.route(numbers)
        rows = route.rows.to(self.weights[TABLE].device)
        own = self.take(rows)
        return route(own.to(self.group.device)), (rows, own)

    def descend(self, loss: Tensor, decay: float, taken: Taken | None = None) -> Tensor:
        """Take one step, and return the loss summed over the ranks.

        Args:
            loss: This rank's share of the loss.
            decay: The factor on both learning rates.
            taken: Some rows, and the copy of them that `take` gave. Then only those rows of the table move.
        """
        table = self.weights[TABLE] if taken is None else taken[1]
        shared = [self.weights[name] for name in self.shared]
        table_gradient, *gradients = torch.autograd.grad(loss, [table, *shared], materialize_grads=True)
        summed = self._start_sum([loss.detach(), *gradients])  # It travels while the table moves.
        self._step_table(table_gradient, taken, decay * self.table_lr)
        loss, *gradients = summed()
        means, squares = ([state[name] for name in self.shared] for state in (self.means, self.squares))
        self._step(shared, gradients, means, squares, decay * self.shared_lr)
        self.steps += 1
        return loss

    def _step_table(self, gradient: Tensor, taken: Taken | None, lr: float) -> None:
        table, mean, square = self.weights[TABLE], self.means[TABLE], self.squares[TABLE]
        if taken is None:
            self._step([table], [gradient], [mean], [square], lr)
            return
        rows, own = taken
        some_mean, some_square = mean.index_select(0, rows), square.index_select(0, rows)
        self._step([own], [gradient], [some_mean], [some_square], lr)
        for whole, some in ((table, own), (mean, some_mean), (square, some_square)):
            whole.detach().index_copy_(0, rows, some.detach())

    def _start_sum(self, tensors: list[Tensor]) -> Callable[[], list[Tensor]]:
        """Start summing these over the ranks, in one message. The result waits for the sums."""
        if not self.group.connected:
            return lambda: tensors
        arrived = self.group.start_sum(torch.cat([tensor.flatten() for tensor in tensors]))
        sizes = [tensor.numel() for tensor in tensors]
        return lambda: list(map(Tensor.view_as, arrived().split(sizes), tensors))

    @torch.no_grad()
    def _step(
        self,
        weights: list[Tensor],
        gradients: list[Tensor],
        means: list[Tensor],
        squares: list[Tensor],
        lr: float,
    ) -> None:
        if not weights:
            return
        device = weights[0].device
        adam(
            weights,
            [gradient.contiguous() for gradient in gradients],
            means,
            squares,
            [],
            [torch.full((), float(self.steps), device=device) for _ in weights],
            # The fused kernel is over 5 times as fast on a CPU. torch 2.3 lacks it there.
            fused=torch.__version__ >= "2.4",
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )


class RowAdagrad(Adam):
    """Adam for the shared weights, and row-wise Adagrad for the rows of the table that a step has fetched.

    The table's only state is `totals`: for each row, the sum of its gradients' mean squares.
    """

    def __init__(
        self, weights: dict[str, Tensor], totals: Tensor, table_lr: float, shared_lr: float, group: Group
    ) -> None:
        super().__init__(
            {name: weights[name] for name in weights if name != TABLE}, table_lr, shared_lr, group
        )
        self.weights, self.totals = weights, totals

    def fetch(self, exchange: Exchange, numbers: Tensor) -> tuple[Tensor, Taken]:
        """The numbers must be distinct."""
        fetch = Fetch(exchange, numbers)
        rows = fetch.rows_of(self.weights[TABLE]).requires_grad_()
        return rows, (fetch, rows)

    def _step_table(self, gradient: Tensor, taken: Taken | None, lr: float) -> None:
        assert taken
        table, totals = self.weights[TABLE].detach(), self.totals
        for places, rows in taken[0].send_back(gradient.to(table.device).contiguous()):
            if table.is_cpu:
                _adagrad(table.numpy(), totals.numpy(), places.numpy(), rows.numpy(), lr)
                continue
            kept = (places >= 0).nonzero().squeeze(1)
            places, rows = places[kept].to(table.device), rows[kept]
            totals.index_add_(0, places, rows.square().mean(1))
            table.index_add_(0, places, rows * (totals[places, None] + TINY).rsqrt(), alpha=-lr)


@compiled(fastmath=VECTORISED)
def _adagrad(table: np.ndarray, totals: np.ndarray, places: np.ndarray, rows: np.ndarray, lr: float) -> None:
    for index, place in enumerate(places):
        if place < 0:
            continue
        row, gradient, squares = table[place], rows[index], np.float32(0)
        for column in range(len(row)):
            squares += gradient[column] * gradient[column]
        totals[place] += squares / len(row)
        rate = np.float32(lr / np.sqrt(totals[place] + TINY))
        for column in range(len(row)):
            row[column] -= rate * gradient[column]
