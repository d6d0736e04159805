"""The ranker: a linear term plus one small hidden layer, fitted by a softmax over each list of candidates."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# A count enters as log(1 + count / unit), where the unit is this share of its mean positive value.
UNIT_SHARE = 0.1
LISTS_PER_STEP, LEARNING_RATE = 64, 0.02
# The L2 penalty on the sum of the lists' losses. Few lists therefore move the ranker little from its prior.
PENALTY = 5.0
STATISTICS_LISTS = 1_000
LEAST_COUNT_DEVIATION, LEAST_FLAG_DEVIATION = 0.5, 0.1


class Input(NamedTuple):
    """One number that the ranker reads for each candidate."""

    name: str
    part: str  # the part of the hybrid that it comes from
    is_count: bool = False
    prior: float = 0.0  # its weight, per standard deviation, when validation says nothing
    is_flag: bool = False  # it is 0 or 1


class Examples(NamedTuple):
    """Lists of candidates to learn from. Each has at least one held-out item."""

    users: np.ndarray  # (lists,)
    columns: np.ndarray  # (lists, n), padded with -1
    values: np.ndarray  # (lists, n, inputs)
    targets: np.ndarray  # (lists, n): for a held-out item, its share of the user's held-out items

    @classmethod
    def empty(cls, lists: int, n: int, inputs: int) -> "Examples":
        """Room for this many lists. Memory is taken only as it is filled."""
        values, targets = np.empty((lists, n, inputs), np.float32), np.empty((lists, n), np.float32)
        return cls(np.empty(lists, np.int64), np.empty((lists, n), np.int64), values, targets)

    def where(self, rows: slice | np.ndarray) -> "Examples":
        return Examples(*(array[rows] for array in self))

    def with_inputs(self, places: Sequence[int]) -> "Examples":
        return self._replace(values=self.values.take(places, 2))


class Ranker(NamedTuple):
    units: np.ndarray  # (inputs,): 0 for an input that is not a count
    means: np.ndarray  # (inputs,)
    deviations: np.ndarray  # (inputs,)
    linear: np.ndarray  # (inputs,)
    hidden: np.ndarray  # (inputs, width)
    bias: np.ndarray  # (width,)
    output: np.ndarray  # (width,)

    def standardised(self, values: np.ndarray) -> np.ndarray:
        return (_compressed(values, self.units) - self.means) / self.deviations

    def scores(self, values: np.ndarray) -> np.ndarray:
        """The logits for values of shape (..., inputs)."""
        x = self.standardised(values).reshape(-1, len(self.units))
        scores = x @ self.linear + np.maximum(x @ self.hidden + self.bias, 0) @ self.output
        return scores.reshape(values.shape[:-1])

    def gains(self, values: np.ndarray, places: Sequence[int]) -> np.ndarray:
        """What each of the inputs at `places` adds to the score, for (n, inputs) values.

        A row sums to the score less the score with all those inputs at 0. Each hidden unit's change is
        shared among the inputs in proportion to how far they moved it, as in DeepLIFT's rescale rule.
        """
        without = values.copy()
        without[:, places] = 0
        x, base = self.standardised(values), self.standardised(without)
        after, before = x @ self.hidden + self.bias, base @ self.hidden + self.bias  # (n, width)
        rise = np.maximum(after, 0) - np.maximum(before, 0)
        slopes = np.divide(rise, after - before, out=(after > 0).astype(np.float32), where=after != before)
        return (x - base) * (self.linear + (slopes * self.output) @ self.hidden.T)

    def weights(self, prefix: str) -> dict[str, np.ndarray]:
        return {f"{prefix}/{name}": array for name, array in self._asdict().items()}

    @classmethod
    def from_weights(cls, weights: Mapping[str, np.ndarray], prefix: str) -> "Ranker":
        return cls(*(weights[f"{prefix}/{name}"] for name in cls._fields))


def fit_ranker(lists: Examples, inputs: Sequence[Input], width: int, steps: int, seed: int) -> Ranker:
    """Fit a ranker with `width` hidden units, in at most `steps` steps of Adam."""
    generator, n_lists = torch.Generator().manual_seed(seed), len(lists.values)
    prior = torch.tensor([each.prior for each in inputs])
    change, bias, output = torch.zeros(len(inputs)), torch.zeros(width), torch.zeros(width)
    hidden = torch.randn(len(inputs), width, generator=generator) / (3 * len(inputs)) ** 0.5
    parameters = [tensor.requires_grad_() for tensor in (change, hidden, bias, output)]
    units, means, deviations = _statistics(lists, inputs)

    x = torch.from_numpy((_compressed(lists.values, units) - means) / deviations)
    padding, targets = torch.from_numpy(lists.columns < 0), torch.from_numpy(lists.targets)
    targets = targets / targets.sum(1).mean()
    optimiser, steps = torch.optim.Adam(parameters), min(steps, n_lists)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
        rows = torch.randint(n_lists, (LISTS_PER_STEP,), generator=generator)
        batch = x.index_select(0, rows)  # (lists, n, inputs)
        scores = batch @ (prior + change) + (batch @ hidden + bias).relu() @ output
        penalty = PENALTY / n_lists * sum(each.square().sum() for each in (change, hidden, output))
        optimiser.zero_grad()
        (_losses(scores, padding[rows], targets[rows]).mean() + penalty).backward()
        optimiser.step()
    learned = (tensor.detach().numpy() for tensor in (prior + change, hidden, bias, output))
    return Ranker(units, means, deviations, *learned)


def list_losses(ranker: Ranker, lists: Examples) -> np.ndarray:
    """The loss of each list under this ranker."""
    arrays = ranker.scores(lists.values), lists.columns < 0, lists.targets
    return _losses(*map(torch.from_numpy, arrays)).numpy()


def _losses(scores: Tensor, padding: Tensor, targets: Tensor) -> Tensor:
    return -(scores.masked_fill(padding, -1e9).log_softmax(1) * targets).sum(1)


def _compressed(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    is_count = units > 0
    # NumPy's log is vectorised, and so several times as fast as its log1p.
    logs = values * np.divide(1, units, out=np.zeros_like(units), where=is_count)
    logs += 1
    np.log(logs, out=logs)
    logs += values * ~is_count
    return logs


def _statistics(lists: Examples, inputs: Sequence[Input]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The units, means and deviations of the inputs."""
    sample = lists.where(slice(STATISTICS_LISTS))
    values = sample.values[sample.columns >= 0].astype(np.float64)  # (candidates, inputs)
    if not len(values):
        values = np.zeros((1, len(inputs)))
    positive = (values > 0).sum(0)
    typical = np.where(positive, values.sum(0) / np.maximum(positive, 1), 0.01)
    units = UNIT_SHARE * typical * [each.is_count for each in inputs]
    values = _compressed(values, units)
    # A rare count or flag has a tiny deviation. Dividing by that would turn its few entries into outliers.
    deviations = np.maximum(values.std(0), LEAST_COUNT_DEVIATION * (units > 0))
    deviations[deviations < 1e-6] = 1
    deviations = np.maximum(deviations, [LEAST_FLAG_DEVIATION if each.is_flag else 0 for each in inputs])
    return units.astype(np.float32), values.mean(0).astype(np.float32), deviations.astype(np.float32)
