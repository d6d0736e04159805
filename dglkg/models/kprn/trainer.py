"""KPRN's training steps, and its validation between epochs.

The ranks divide the table of embeddings, each batch, and the work for each user. The ranks of one host share
one copy of the graph.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from dglkg.data.dataset import Dataset
from dglkg.distributed.exchange import Exchange
from dglkg.distributed.group import Group
from dglkg.distributed.host_memory import shared_on_host
from dglkg.evaluation.metrics import ranking_metrics
from dglkg.evaluation.protocols import SampledNegatives, Task
from dglkg.graph.devices import choose_precision
from dglkg.models.kprn.examples import KPRNExamples, Negatives, choose_targets, epochs_a_graph
from dglkg.models.kprn.inputs import BatchMaker, Graph, PathBatch, pairs_at_once
from dglkg.models.kprn.network import KPRN
from dglkg.models.kprn.settings import KPRNConfig
from dglkg.training.adam import Adam
from dglkg.training.job import Job
from dglkg.training.loop import run_epochs
from dglkg.training.trainer import Phase, Trainer

WIDE_LSTM = 128  # the size of state from which bfloat16 is faster


def fit(job: Job) -> None:
    job.share_data()
    run_epochs(KPRNTrainer(job.config, job.data, job.group), job)


class KPRNTrainer(Trainer):
    def __init__(self, config: KPRNConfig, data: Dataset, group: Group) -> None:
        self.config, self.data, self.group = config, data, group
        self.exchange = Exchange(group, torch.arange(data.n_nodes) % group.size)
        self.owned = self.exchange.owned
        self.model: KPRN = KPRN(config, data, len(self.owned)).to(group.device)
        self.model.precision = choose_precision(config.precision, group.device, config.hidden >= WIDE_LSTM)
        self.adam = Adam(dict(self.model.named_parameters()), config.entity_lr, config.lr, group)
        self.negatives = Negatives(config, data)
        # The targets and graph in use, by their first epoch.
        self.held: dict[int, tuple[np.ndarray, Graph]] = {}
        self.validation = None
        self.goal = f"ndcg@{config.validation_protocol.k}"
        if len(data.valid) and config.valid_size:
            self.validation = KPRNValidation(config, data, self.whole_graph, self.exchange)

    @cached_property
    def whole_graph(self) -> Graph:
        return shared_on_host(self.group, lambda: Graph.of(self.config, self.data))

    def optimiser_state(self) -> dict[str, Tensor]:
        return self.adam.state("interaction")

    def validate(self) -> dict[str, float]:
        return self.validation.metrics(self.model) if self.validation else {}

    def epoch(self, epoch: int) -> list[Phase]:
        targets, graph = self._targets_and_graph(epoch)
        examples = self.negatives.draw(targets, graph, epoch, self.group)
        size = self.config.batch_size
        # An epoch with no examples still takes one step, so that it has a loss to report.
        steps = max(1, math.ceil(len(examples.rows) / size))
        batches = [examples.where(slice(step * size, (step + 1) * size)) for step in range(steps)]
        return [Phase("interaction", steps, self._steps(batches, graph, epoch))]

    def _targets_and_graph(self, epoch: int) -> tuple[np.ndarray, Graph]:
        config, data = self.config, self.data
        if not config.hold_out:
            return choose_targets(config, data, epoch).rows, self.whole_graph

        epochs = epochs_a_graph(config, data)
        place = (epoch - 1) % epochs

        def build() -> tuple[np.ndarray, Graph]:
            targets = choose_targets(config, data, epoch - place)
            return targets.rows, Graph.of(config, data, targets.visible)

        if epoch - place not in self.held:
            self.held.clear()
            self.held[epoch - place] = shared_on_host(self.group, build)
        rows, graph = self.held[epoch - place]
        return np.array_split(rows, epochs)[place], graph

    def _own_share(self, batch: KPRNExamples) -> KPRNExamples:
        """This rank's part of a batch.

        The parts are ranges of users, and are much the same in every batch. So a user's walks and counts
        are mostly needed by only one rank.
        """
        return batch.where(np.array_split(np.argsort(batch.rows), self.group.size)[self.group.rank])

    def _steps(self, batches: list[KPRNExamples], graph: Graph, epoch: int) -> Iterator[Tensor]:
        """Find the walks and counts of all this rank's pairs now, and return the steps that use them."""
        config, data = self.config, self.data
        shares = [self._own_share(batch) for batch in batches]
        rows = np.concatenate([share.rows for share in shares]).repeat(1 + config.negatives)
        times = data.times()
        items = data.catalogue.nodes(np.concatenate([share.columns for share in shares]).ravel())
        moments = np.zeros(len(rows)) if times is None else times[rows]
        maker = BatchMaker(config, data, graph, data.train[rows, 0], items, moments, draw=epoch)
        inputs = maker.batches([share.columns.size for share in shares], self.group.device)
        weights = data.weights("train")
        mean = weights.mean()
        return (
            self.step(
                batch, share.log_chances, weights[share.rows] / mean / len(whole.rows), config.decay(epoch)
            )
            for batch, share, whole in zip(inputs, shares, batches, strict=True)
        )

    def step(self, batch: PathBatch, log_chances: np.ndarray, weights: np.ndarray, decay: float) -> Tensor:
        """Take one step, and return the loss over all ranks.

        Args:
            batch: This rank's pairs: each target, followed by its negatives.
            log_chances: [targets, 1 + negatives], as in `KPRNExamples`.
            weights: [targets]: each target's weight in the loss.
            decay: The factor on the learning rates.
        """
        config, device = self.config, self.group.device
        rows, taken = self.adam.fetch(self.exchange, batch.numbers)
        scores = self.model(batch, rows).pairs.view(log_chances.shape)
        logits = scores - torch.from_numpy(log_chances).to(device, non_blocking=True)
        if config.loss == "softmax":
            losses = -logits.log_softmax(1)[:, 0]
        else:
            losses = (softplus(-logits[:, 0]) + softplus(logits[:, 1:]).sum(1)) / logits.shape[1]
        loss = losses @ torch.from_numpy(weights).to(device, non_blocking=True)

        # The ranks' losses are summed. A row of the table is on one rank, but a shared weight is on all.
        shared = torch.cat([self.adam.weights[name].flatten() for name in self.adam.shared])
        penalty = taken[1].square().sum() + shared.square().sum() / self.group.size
        return self.adam.descend(loss + config.l2 / 2 * penalty, decay, taken)


class KPRNValidation:
    """Ranks each held-out interaction against sampled negatives. A rank scores its own range of users."""

    def __init__(self, config: KPRNConfig, data: Dataset, graph: Graph, exchange: Exchange) -> None:
        self.exchange, group = exchange, exchange.group
        self.k, negatives, limit = config.validation_protocol
        self.protocol = SampledNegatives(Task.of(data, "valid", limit=limit), negatives or 0, seed=0)
        users, items = self.protocol.pairs
        self.by_user = np.argsort(users, kind="stable")
        own = np.array_split(self.by_user, group.size)[group.rank]
        self.maker = BatchMaker(
            config, data, graph, users[own], items[own], np.full(len(own), np.inf), draw=0
        )
        # Fetching embeddings involves every rank, so all take the same number of batches.
        n_batches = math.ceil(len(users) / group.size / pairs_at_once(config, group.device))
        self.sizes = [len(pairs) for pairs in np.array_split(own, n_batches)]

    @torch.no_grad()
    def metrics(self, network: KPRN) -> dict[str, float]:
        group, own_scores = self.exchange.group, []
        for batch in self.maker.batches(self.sizes, group.device):
            route = self.exchange.route(batch.numbers)
            own_scores.append(network(batch, route(network.entities[route.rows])).pairs)
        scores = np.empty(len(self.by_user), np.float32)
        scores[self.by_user] = torch.cat(group.gather(torch.cat(own_scores).cpu())).numpy()
        return ranking_metrics(*self.protocol.ranks(scores), [self.k])
