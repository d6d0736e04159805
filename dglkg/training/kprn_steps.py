"""KPRN's steps. Ranks divide each batch and the entity table; each has the graph, to sample from."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from dglkg.config import KPRNConfig
from dglkg.data.dataset import INTERACT, Dataset
from dglkg.distributed.exchange import Exchange
from dglkg.distributed.group import Group
from dglkg.evaluation.metrics import ranking_metrics
from dglkg.evaluation.protocols import SampledNegatives, Task
from dglkg.graph.devices import choose_precision
from dglkg.graph.hetero import Edges
from dglkg.graph.randomness import generator
from dglkg.graph.unseen import draw_unseen
from dglkg.models.kprn import KPRN
from dglkg.models.prefixes import Tree
from dglkg.training.adam import Adam
from dglkg.training.path_scoring import PathScoring
from dglkg.training.trainer import Phase

WIDE_LSTM = 128  # from which lower precision pays
VALID_NEGATIVES, VALID_K = 100, 10


class KPRNTrainer:
    goal = f"ndcg@{VALID_K}"

    def __init__(self, config: KPRNConfig, data: Dataset, group: Group) -> None:
        self.config, self.data, self.group = config, data, group
        self.edges = Edges.of(data)
        self.exchange = Exchange(group, torch.arange(data.n_nodes) % group.size)
        self.owned = self.exchange.owned
        self.model = KPRN(config, len(self.owned), len(data.type_names), 2 * len(data.relations)).to(
            group.device
        )
        self.model.precision = choose_precision(config.precision, group.device, config.hidden >= WIDE_LSTM)
        self.adam = Adam(dict(self.model.named_parameters()), config.entity_lr, config.lr, group)
        self.scoring = PathScoring(self.model, data, self.edges)
        self.validation = None
        if len(data.valid):
            self.validation = SampledNegatives(
                Task.of(data, "valid", limit=config.valid_size), VALID_NEGATIVES, seed=0
            )

    def optimiser_state(self) -> dict[str, Tensor]:
        return self.adam.state("interaction")

    def warm_up(self) -> list[Phase]:
        return []

    def refresh(self) -> None:
        """Nothing is derived from the weights."""

    def epoch(self, epoch: int) -> list[Phase]:
        config, random = self.config, generator(self.config.seed, epoch, "targets")
        targets, edges = self._targets(random)
        users, items = targets[:, 0], self._with_negatives(targets, random)
        scoring = PathScoring(self.model, self.data, edges, draw=epoch)
        scoring.finder.halves.ensure(np.concatenate([users, items[items >= 0]]))
        steps = math.ceil(len(users) / config.batch_size)
        return [Phase("interaction", steps, self._steps(scoring, users, items, epoch))]

    def _targets(self, random: torch.Generator) -> tuple[np.ndarray, Edges]:
        """The interactions to predict in this epoch, and the edges that paths may use.

        With `hold_out`, targets leave the graph, so that degrees and paths look as they will for a new pair.
        """
        config, data, train = self.config, self.data, self.data.train
        targets = torch.randperm(len(train), generator=random).numpy()
        if not config.hold_out:
            return train[targets[: config.epoch_size]], self.edges
        hidden = np.zeros(len(train), bool)
        hidden[targets[: min(math.ceil(config.hold_out * len(train)), config.epoch_size or len(train))]] = (
            True
        )
        cold = torch.rand(data.n_nodes, generator=random).numpy() < (config.cold_share or 0)
        targets = targets[hidden[targets]]
        hidden |= cold[train[:, 1]]
        keep = np.ones(len(self.edges.heads), bool)
        keep[: len(train)] = ~hidden
        keep[self.edges.relations == 2 * INTERACT + 1] = ~hidden[np.argsort(train[:, 1], kind="stable")]
        return train[targets], self.edges.where(keep)

    def _with_negatives(self, targets: np.ndarray, random: torch.Generator) -> np.ndarray:
        """Each target's item, then its negatives; -1 for those of a user who has every item."""
        data, shape = self.data, (len(targets), self.config.negatives)
        users = np.repeat(targets[:, 0], shape[1])
        starts, ends = (
            torch.from_numpy(np.searchsorted(data.train[:, 0], users, side)) for side in ("left", "right")
        )
        uniform = torch.rand(len(users), generator=random, dtype=torch.float64)
        catalogue = range(data.n_users, data.n_users + data.n_items)
        unseen, exists = draw_unseen(
            torch.from_numpy(data.train[:, 1].copy()), starts, ends, catalogue, uniform
        )
        return np.column_stack([targets[:, 1], torch.where(exists, unseen, -1).view(shape).numpy()])

    def _steps(
        self, scoring: PathScoring, users: np.ndarray, items: np.ndarray, epoch: int
    ) -> Iterator[Tensor]:
        config, group = self.config, self.group
        # A batch's size is global; each rank takes every few of its rows.
        rows = np.flatnonzero(items[:, -1] >= 0)
        rows = rows[rows % config.batch_size % group.size == group.rank]
        pairs = np.repeat(users[rows], items.shape[1]), items[rows].ravel()
        walk_counts = scoring.walk_counts(*pairs)

        def sample(start: int) -> tuple[Tree, np.ndarray]:
            span = slice(*np.searchsorted(rows, [start, start + config.batch_size]) * items.shape[1])
            return scoring.tree(pairs[0][span], pairs[1][span]), walk_counts[span]

        with ThreadPoolExecutor(1) as sampler:  # joins the next batch's paths during this one's step
            coming = sampler.submit(sample, 0)
            for start in range(0, len(users), config.batch_size):
                batch, coming = coming.result(), sampler.submit(sample, start + config.batch_size)
                size = min(config.batch_size, len(users) - start)
                yield self.step(scoring, *batch, size, config.decay(epoch))

    def step(
        self, scoring: PathScoring, tree: Tree, walk_counts: np.ndarray, size: int, decay: float
    ) -> Tensor:
        config, route = self.config, self.exchange.route(tree.numbers)
        leaf = self.adam.take(route.rows)
        scores = scoring(tree, route(leaf), walk_counts)[0].view(-1, 1 + config.negatives)
        if config.loss == "softmax":
            loss = -scores.log_softmax(1)[:, 0].sum() / size
        else:
            loss = (softplus(-scores[:, 0]).sum() + softplus(scores[:, 1:]).sum()) / (size * scores.shape[1])
        # Each row of the leaf is on one rank, and each shared weight on all.
        shared = sum(self.adam.weights[name].square().sum() for name in self.adam.shared)
        loss = loss + config.l2 / 2 * (leaf.square().sum() + shared / self.group.size)
        return self.adam.descend(loss, decay, (route.rows, leaf))

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        if not self.validation:
            return {}
        route = self.exchange.route(torch.arange(self.data.n_nodes))
        table, group = route(self.model.entities[route.rows]), self.group

        def score(users: np.ndarray, items: np.ndarray) -> np.ndarray:
            ours = (np.array_split(side, group.size)[group.rank] for side in (users, items))
            return torch.cat(group.gather(torch.from_numpy(self.scoring.score(table, *ours)))).numpy()

        return ranking_metrics(*self.validation.ranks(score(*self.validation.pairs)), [VALID_K])
