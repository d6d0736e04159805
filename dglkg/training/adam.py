"""Adam over a sharded table and shared weights."""

import torch
from torch import Tensor

from dglkg.distributed.group import Group

TABLE = "entities"  # the one weight whose rows are divided among the ranks
BETAS, EPSILON = (0.9, 0.999), 1e-8


class Adam:
    """torch's Adam, with named state and a row-sparse step. (torch.optim also takes seconds to import.)"""

    def __init__(self, weights: dict[str, Tensor], table_lr: float, shared_lr: float, group: Group) -> None:
        self.weights, self.group = weights, group
        self.shared = [name for name in weights if name != TABLE]
        self.table_lr, self.shared_lr = table_lr, shared_lr
        self.steps = torch.zeros((), dtype=torch.int64)
        self.means = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self.squares = {name: torch.zeros_like(weight) for name, weight in weights.items()}

    def state(self, prefix: str) -> dict[str, Tensor]:
        return {
            f"{prefix}.steps": self.steps,
            **{f"{prefix}.mean.{name}": mean for name, mean in self.means.items()},
            **{f"{prefix}.square.{name}": square for name, square in self.squares.items()},
        }

    def take(self, rows: Tensor) -> Tensor:
        """These distinct rows of the table, as a leaf for a row-sparse `descend`."""
        return self.weights[TABLE].detach().index_select(0, rows).requires_grad_()

    def descend(self, loss: Tensor, decay: float, taken: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """Step down this rank's share of a loss, and return the whole loss. `taken` is (rows, their leaf)."""
        table = self.weights[TABLE] if taken is None else taken[1]
        shared = [self.weights[name] for name in self.shared]
        by_row, *gradients = torch.autograd.grad(loss, [table, *shared], materialize_grads=True)
        loss = loss.detach()
        if self.group.connected:
            pieces = [loss, *gradients]
            summed = self.group.sum(torch.cat([piece.flatten() for piece in pieces]))
            parts = summed.split([piece.numel() for piece in pieces])
            loss, *gradients = (part.view_as(piece) for part, piece in zip(parts, pieces, strict=True))

        self.steps += 1
        with torch.no_grad():
            for name, gradient in zip(self.shared, gradients, strict=True):
                self._update(*self._slots(name), gradient, decay * self.shared_lr)
            if taken is None:
                self._update(*self._slots(TABLE), by_row, decay * self.table_lr)
            else:
                rows, (_, means, squares) = taken[0], self._slots(TABLE)
                moved = table, means.index_select(0, rows), squares.index_select(0, rows)
                self._update(*moved, by_row, decay * self.table_lr)
                for whole, some in zip(self._slots(TABLE), moved, strict=True):
                    whole.index_copy_(0, rows, some)
        return loss

    def _slots(self, name: str) -> tuple[Tensor, Tensor, Tensor]:
        return self.weights[name], self.means[name], self.squares[name]

    def _update(self, weight: Tensor, mean: Tensor, square: Tensor, gradient: Tensor, lr: float) -> None:
        first, second = (1 - beta ** int(self.steps) for beta in BETAS)
        mean.lerp_(gradient, 1 - BETAS[0])
        square.mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
        weight.addcdiv_(mean, square.sqrt().add_(EPSILON * second**0.5), value=-lr * second**0.5 / first)
