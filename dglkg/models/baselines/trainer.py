"""Trains MF, CKE, NFM and FMG, in one process."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, pad, softplus

from dglkg.data.dataset import Dataset
from dglkg.distributed.group import Group
from dglkg.evaluation.evaluating import VALIDATED_K, Evaluation
from dglkg.evaluation.protocols import Task
from dglkg.graph.randomness import draw_unseen, generator
from dglkg.models.baselines.settings import TowerConfig
from dglkg.models.baselines.towers import Towers, new_network
from dglkg.progress import log
from dglkg.runs.run import Run
from dglkg.training.adam import Adam
from dglkg.training.job import Job
from dglkg.training.loop import run_epochs
from dglkg.training.staging import Staging
from dglkg.training.starting_weights import write_start, xavier
from dglkg.training.trainer import Phase, Trainer


def prepare(staging: Staging) -> dict[str, Any]:
    if not staging.checkpoint:
        write_start(staging.work, lambda: started(staging.config, staging.data).state_dict())
    return {}


@torch.no_grad()
def started(config: TowerConfig, data: Dataset) -> Towers:
    """The network with its starting weights: Xavier's for matrices, zeros for vectors, then its own."""
    network, random = new_network(config, data), generator(config.seed, "start")
    for weight in network.parameters():
        if weight.dim() > 1:
            xavier(weight, random)
        else:
            weight.zero_()
    network.start(data, random)
    return network


def fit(job: Job) -> None:
    """Train on rank 0. Under torchrun the other ranks wait, and then open the finished run."""

    def train_alone() -> str:
        if job.group.size > 1:
            log.warning(f"{job.config.model} trains in one process; the other ranks wait for it")
        alone = replace(job, group=Group(job.group.device))
        run_epochs(TowerTrainer(alone), alone)
        return str(job.run.folder)

    with job.group.patiently():
        job.run = Run.open(Path(job.group.first(train_alone)))


class TowerBatch(NamedTuple):
    """A step's interactions, and the items that they are set against."""

    users: Tensor  # [interactions]
    items: Tensor  # [interactions], as columns
    # Columns, as [groups of users, negatives] for the softmax, and otherwise [interactions, negatives].
    negatives: Tensor


def softmax_losses(network: Towers, batch: TowerBatch, random: torch.Generator | None) -> Tensor:
    """−log of each liked item's share in a softmax with its user's negatives, plus its L2 penalty.

    The batch's distinct users, in ascending order, are cut into equal groups. A group shares one row of
    negatives, so that scoring them is a matrix product. A negative may be an item that the user has.
    """
    user_vectors, item_vectors = network()
    distinct, places = batch.users.unique(return_inverse=True)
    groups = len(batch.negatives)
    grouped = pad(distinct, (0, -len(distinct) % groups)).view(groups, -1)
    grid = network.grid_scores(
        embedding(grouped, user_vectors), embedding(batch.negatives, item_vectors), random
    )
    negative_total = grid.logsumexp(2).flatten().index_select(0, places)
    users, items = user_vectors.index_select(0, batch.users), item_vectors.index_select(0, batch.items)
    penalty = users.square().sum(1) + items.square().sum(1)
    own = network.pair_scores(users, items, random)
    return softplus(negative_total - own) + network.config.l2 / 2 * penalty


def paired_losses(network: Towers, batch: TowerBatch, random: torch.Generator | None) -> Tensor:
    """Each interaction's BPR or logistic loss against negatives of its own, with its L2 penalty."""
    user_vectors, item_vectors = network()
    users = user_vectors.index_select(0, batch.users)
    items = embedding(torch.cat([batch.items[:, None], batch.negatives], 1), item_vectors)
    scores = network.pair_scores(users[:, None], items, random)
    own, others = scores[:, :1], scores[:, 1:]
    if network.config.loss == "bpr":
        losses = softplus(others - own).mean(1)
    else:
        losses = softplus(-own).sum(1) + softplus(others).sum(1)
    return losses + network.config.l2 / 2 * (users.square().sum(1) + items.square().sum((1, 2)))


class TowerTrainer(Trainer):
    goal = f"ndcg@{VALIDATED_K}"

    def __init__(self, job: Job) -> None:
        config, data, device = job.config, job.data, job.group.device
        self.config, self.job, self.device = config, job, device
        self.model: Towers = new_network(config, data).to(device)
        self.owned = torch.arange(len(self.model.entities))
        self.adam = Adam(dict(self.model.named_parameters()), config.lr, config.rate_of_layers, job.group)

        def tensor(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=torch.int64, device=device)

        # Negatives come only from items with interactions, or a new item would learn that no one likes it.
        sold, places = np.unique(data.train[:, 1], return_inverse=True)
        self.sold, self.places = tensor(data.catalogue.columns(sold)), tensor(places)
        self.users, self.offsets = tensor(data.train[:, 0]), tensor(data.history.indptr)
        self.weights = torch.tensor(data.weights() / data.weights().mean(), device=device)
        task = Task.of(data, "valid", limit=config.valid_size) if len(data.valid) else None
        self.validation = Evaluation(task, [VALIDATED_K]) if task else None

    def optimiser_state(self) -> dict[str, Tensor]:
        return self.adam.state("adam")

    def epoch(self, epoch: int) -> list[Phase]:
        count, random = len(self.users), generator(self.config.seed, epoch, device=self.device)
        size = self.config.batch_size or math.ceil(count / self.config.batches)
        batches = torch.randperm(count, generator=random, device=self.device).split(size)
        return [Phase("interaction", len(batches), self._steps(batches, self.config.decay(epoch), random))]

    def _steps(self, batches: tuple[Tensor, ...], decay: float, random: torch.Generator) -> Iterator[Tensor]:
        losses_of = softmax_losses if self.config.loss == "softmax" else paired_losses
        for rows in batches:
            losses = losses_of(self.model, self.draw(rows, random), random)
            loss = (losses * self.weights[rows]).mean() + self.model.own_loss(random)
            # A frozen table takes a step on none of its rows.
            frozen = not self.model.entities.requires_grad
            yield self.adam.descend(loss, decay, (rows[:0], self.adam.take(rows[:0])) if frozen else None)

    def draw(self, rows: Tensor, random: torch.Generator) -> TowerBatch:
        """These rows of the training split, with their negatives."""
        users, count = self.users[rows], self.config.negatives
        if self.config.loss == "softmax":
            shape = math.ceil(len(users.unique()) / self.config.group_size), count
            drawn = torch.randint(len(self.sold), shape, generator=random, device=self.device)
        else:
            each = users.repeat_interleave(count)
            uniform = torch.rand(len(each), generator=random, device=self.device)
            starts, ends = self.offsets[each], self.offsets[each + 1]
            drawn, found = draw_unseen(self.places, starts, ends, range(len(self.sold)), uniform)
            # A user who has every item is set against the liked item itself, which favours no item.
            drawn = torch.where(found.view(-1, count), drawn.view(-1, count), self.places[rows, None])
        return TowerBatch(users, self.sold[self.places[rows]], self.sold[drawn])

    def validate(self) -> dict[str, float]:
        if self.validation is None:
            return {}
        weights = {name: weight.cpu().numpy() for name, weight in self.model.state_dict().items()}
        scorer = self.job.run.spec.scorer(self.config, self.job.data, weights)
        return self.validation.metrics(self.validation.ranks(scorer))
