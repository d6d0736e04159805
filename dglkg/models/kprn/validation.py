"""Validation during training: each held-out interaction against 100 sampled negatives."""

import math

import numpy as np
import torch

from dglkg.data.dataset import Dataset
from dglkg.distributed.exchange import Exchange
from dglkg.evaluation.metrics import ranking_metrics
from dglkg.evaluation.protocols import SampledNegatives, Task
from dglkg.models.kprn.inputs import Batch, Graph, pairs_at_once, prefetched
from dglkg.models.kprn.network import KPRN
from dglkg.models.kprn.settings import KPRNConfig


class Validation:
    """Each rank scores the pairs of its own range of users, and fetches only the embeddings they need."""

    def __init__(self, config: KPRNConfig, data: Dataset, graph: Graph, exchange: Exchange) -> None:
        self.graph, self.exchange, group = graph, exchange, exchange.group
        self.k, negatives, limit = config.validation_protocol
        self.protocol = SampledNegatives(Task.of(data, "valid", limit=limit), negatives or 0, seed=0)
        users, items = self.protocol.pairs
        self.by_user = np.argsort(users, kind="stable")
        own = np.array_split(self.by_user, group.size)[group.rank]
        self.users, self.items = users[own], items[own]
        self.counts = graph.counts(config, graph.history, self.users, data.catalogue.columns(self.items))
        self.finder = graph.finder(config, data)
        self.finder.prepare(self.users, self.items)
        # Fetching embeddings involves every rank, so all take the same number of batches.
        n_batches = math.ceil(len(users) / group.size / pairs_at_once(config, group.device))
        self.batches = np.array_split(np.arange(len(own)), n_batches)

    @torch.no_grad()
    def metrics(self, network: KPRN) -> dict[str, float]:
        group, own_scores = self.exchange.group, []
        for batch in prefetched(self._batch, self.batches, group.device):
            route = self.exchange.route(batch.numbers)
            own_scores.append(network(batch, route(network.entities[route.rows])).pairs)
        scores = np.empty(len(self.by_user), np.float32)
        scores[self.by_user] = torch.cat(group.gather(torch.cat(own_scores).cpu())).numpy()
        return ranking_metrics(*self.protocol.ranks(scores), [self.k])

    def _batch(self, pairs: np.ndarray) -> Batch:
        users, items = self.users[pairs], self.items[pairs]
        return self.graph.batch(users, items, self.finder(users, items), self.counts[pairs])
