"""The ranker: a linear term plus one small hidden layer, fitted to put each list's hits above its misses."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from dglkg.scoring.lists import batches
from dglkg.storage.arrays import Spool

# A count enters as log(1 + count / unit), where the unit is this share of its mean positive value.
UNIT_SHARE = 0.1
LISTS_PER_STEP, LEARNING_RATE = 64, 0.01
LISTS_AT_ONCE = 256
# The best DCG@10 for a user with n held-out items. A hit is divided by it, as in NDCG.
BEST_DCG = np.append(1, np.cumsum(1 / np.log2(np.arange(10) + 2)))
# The L2 penalty on the sum of the hits' losses. Few hits therefore move the ranker little from its prior.
PENALTY = 15.0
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
    hits: np.ndarray  # (lists, n): which candidates are held out
    repeats: np.ndarray  # (lists, n): which the user has had before
    held: np.ndarray  # (lists, 2): the user's numbers of held-out items that are new, and that are repeats

    @classmethod
    def none(cls, n: int, inputs: int) -> "Examples":
        marks, values = np.empty((0, n), bool), np.empty((0, n, inputs), np.float32)
        return cls(np.empty(0, int), np.empty((0, n), int), values, marks, marks, np.empty((0, 2), int))

    @classmethod
    def joined(cls, pieces: Iterable["Examples"]) -> "Examples":
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))

    def where(self, rows: slice | np.ndarray) -> "Examples":
        return Examples(*(array[rows] for array in self))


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


class Fitter:
    """Fits rankers to some of the lists and some of the inputs, which it standardises only once.

    A list is served in three ways: with new items only, with repeats too, and with repeats only. The loss
    has a term for each. In it, every hit is in a softmax with the misses, but not with the other hits.
    """

    def __init__(self, pieces: Iterable[Examples], inputs: Sequence[Input], seed: int) -> None:
        """There must be at least one piece. Their values are kept in half precision, and mapped if many."""
        pieces, first = iter(pieces), list[Examples]()
        while sum(len(each.users) for each in first) < STATISTICS_LISTS and (piece := next(pieces, None)):
            first.append(piece)
        self.statistics = units, means, deviations = _statistics(Examples.joined(first), inputs)
        spools = [Spool() for _ in Examples._fields]
        for piece in chain(first, pieces):
            x = torch.from_numpy((_compressed(piece.values, units) - means) / deviations).clamp(-1e4, 1e4)
            for spool, array in zip(spools, piece._replace(values=x.half().numpy()), strict=True):
                spool.add(array)
        self.lists = lists = Examples(*(spool.finish() for spool in spools))
        self.x, self.inputs, self.seed = torch.from_numpy(lists.values), inputs, seed

        is_listed, (new, again) = lists.columns >= 0, lists.held.T
        ways = [(is_listed & ~lists.repeats, new)]
        if lists.repeats.any():
            ways += [(is_listed, new + again), (lists.repeats, again)]
        # Both are (lists, ways, n).
        self.misses = torch.from_numpy(np.stack([listed & ~lists.hits for listed, _ in ways], 1))
        weights = [(listed & lists.hits) / BEST_DCG.take(held, mode="clip")[:, None] for listed, held in ways]
        self.weights = torch.from_numpy(np.stack(weights, 1, dtype=np.float32))
        self.weights /= self.weights.sum((1, 2)).mean()

    def fit(self, rows: np.ndarray, places: Sequence[int], width: int, steps: int) -> Ranker:
        """A ranker with `width` hidden units, in at most `steps` steps of Adam."""
        generator, size = torch.Generator().manual_seed(self.seed), len(places)
        prior = torch.tensor([self.inputs[place].prior for place in places])
        change, bias, output = torch.zeros(size), torch.zeros(width), torch.zeros(width)
        hidden = torch.randn(size, width, generator=generator) / (3 * size) ** 0.5
        parameters = [tensor.requires_grad_() for tensor in (change, hidden, bias, output)]
        optimiser, steps = torch.optim.Adam(parameters), min(steps, len(rows))
        hits = int(self.lists.hits[rows].sum())
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
            batch = rows[torch.randint(len(rows), (LISTS_PER_STEP,), generator=generator).numpy()]
            loss = self._losses(batch, places, (prior + change, hidden, bias, output)).mean()
            penalty = PENALTY / hits * sum(each.square().sum() for each in (change, hidden, output))
            optimiser.zero_grad()
            (loss + penalty).backward()
            optimiser.step()
        learned = (tensor.detach().numpy() for tensor in (prior + change, hidden, bias, output))
        return Ranker(*(each[places] for each in self.statistics), *learned)

    def losses(self, ranker: Ranker, rows: np.ndarray, places: Sequence[int]) -> np.ndarray:
        """The loss of each of these lists, under a ranker that was fitted here."""
        learned = [
            torch.from_numpy(each) for each in (ranker.linear, ranker.hidden, ranker.bias, ranker.output)
        ]
        pieces = batches(max(len(rows), 1), LISTS_AT_ONCE)
        return torch.cat([self._losses(rows[piece], places, learned) for piece in pieces]).numpy()

    def _losses(self, rows: np.ndarray, places: Sequence[int], learned: Sequence[Tensor]) -> Tensor:
        linear, hidden, bias, output = learned
        lists = torch.from_numpy(rows)
        # The other inputs get weights of 0, which costs less than leaving out their values.
        spread = torch.eye(len(self.inputs))[:, places]
        x = self.x.index_select(0, lists).float()  # (lists, n, inputs)
        scores = (x @ (spread @ linear) + (x @ (spread @ hidden) + bias).relu() @ output)[:, None]
        misses = torch.where(self.misses[lists], scores, -1e9).logsumexp(2, keepdim=True)
        return (softplus(misses - scores) * self.weights[lists]).sum((1, 2))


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
