"""KGAT's training steps: those of the interaction loss, then those of the graph loss."""

import math
from collections.abc import Iterator, Sequence

import torch
from safetensors.numpy import load
from torch import Tensor

from dglkg.distributed.exchange import Route
from dglkg.graph.devices import choose_precision
from dglkg.graph.edges import Edges
from dglkg.graph.part import Sizes
from dglkg.graph.randomness import generator
from dglkg.models.kgat.batches import Batches, PairwiseBatch, SoftmaxBatch
from dglkg.models.kgat.local_graph import LocalGraph
from dglkg.models.kgat.losses import bpr_loss, softmax_loss
from dglkg.models.kgat.network import KGAT
from dglkg.models.kgat.preparing import VALIDATION
from dglkg.models.kgat.propagation import Propagation
from dglkg.models.kgat.settings import LARGE_GRAPH, KGATConfig
from dglkg.models.kgat.start import set_starting_weights
from dglkg.models.kgat.validation import Validation
from dglkg.resources import tuned_allocator
from dglkg.runs.shards import TABLE
from dglkg.training.adam import Adam
from dglkg.training.job import Job
from dglkg.training.loop import run_epochs
from dglkg.training.starting_weights import START
from dglkg.training.trainer import Phase

HUGE_GRAPH = 250_000  # From this many nodes, memory matters more than speed.
WARM_BATCHES, WARM_LR, WARM_L2 = 16, 0.01, 1e-3


def fit(job: Job) -> None:
    """Train KGAT on this rank's part of the graph."""
    sizes = Sizes(*job.plan["sizes"])
    with tuned_allocator(save_memory=sizes.nodes >= HUGE_GRAPH):
        run_epochs(_make_trainer(job, sizes), job)


def _make_trainer(job: Job, sizes: Sizes) -> "KGATTrainer":
    if parts := job.plan["parts"]:
        graph = LocalGraph.load(job.run.folder, sizes, parts, job.group)
    else:
        graph = LocalGraph.whole(job.data, Edges.of(job.data), job.group)
    trainer = KGATTrainer(job.config, graph)
    if (job.work / VALIDATION).exists():
        sample = load((job.work / VALIDATION).read_bytes())
        trainer.validation = Validation(sample["pairs"], sample["seen"], sample["items"], trainer.propagation)
    if job.run.progress.last is None and not (job.work / START).exists():  # Only an update has that file.
        set_starting_weights(trainer.propagation)
    return trainer


class KGATTrainer:
    goal = "ndcg@20"

    def __init__(self, config: KGATConfig, graph: LocalGraph) -> None:
        self.config, self.graph, self.owned = config, graph, graph.owned
        self.sizes, self.group = sizes, group = graph.sizes, graph.group
        self.model = model = KGAT(config, graph.n_owned, sizes.relations).to(group.device)
        precision = choose_precision(config.precision, group.device, sizes.nodes >= LARGE_GRAPH)
        if all(group.agree(lambda: precision == torch.bfloat16)):  # Rows travel between ranks in this type.
            model.precision = precision
        self.propagation = Propagation(model, graph)
        self.validation: Validation | None = None

        items = graph.catalogue.nodes(torch.arange(sizes.items, device=group.device))
        if config.fact_weight or config.cold_share:
            # A new item has had no chance to be chosen, so it is no evidence of what users pass over.
            items = items[graph.has_history[items]]
        self.batches = Batches(graph, items)

        weights: dict[str, Tensor] = dict(model.named_parameters())
        transr = {name: weights.pop(name) for name in ("relations", "projections")}
        self.adam = Adam(weights, config.lr or 0.0, config.layer_lr, group)
        self.graph_adam = Adam({TABLE: model.entities, **transr}, config.graph_lr, config.graph_lr, group)

    def optimiser_state(self) -> dict[str, Tensor]:
        return self.adam.state("interaction") | self.graph_adam.state("graph")

    def refresh(self) -> None:
        self.propagation.refresh()

    def validate(self) -> dict[str, float]:
        return self.validation() if self.validation else {}

    def warm_up(self) -> list[Phase]:
        if not self.config.warm_start:
            return []
        size = math.ceil(self.sizes.interactions / WARM_BATCHES)
        steps = self.config.warm_epochs * math.ceil(self.sizes.interactions / size)
        return [Phase("warm start", steps, self._warm_steps(size))]

    def epoch(self, epoch: int) -> list[Phase]:
        config, sizes, random = self.config, self.sizes, self._random(epoch, "batches")
        size = config.batch_size or math.ceil(sizes.interactions / config.batches)
        batches: Sequence[PairwiseBatch | SoftmaxBatch] = (
            self.batches.pairwise(size, random)
            if config.loss == "bpr"
            else self.batches.softmax(size, config.negatives, config.negative_pool, random)
        )
        steps = (
            self.adam.descend(self._interaction_loss(batch, epoch, step), config.decay(epoch))
            for step, batch in enumerate(batches)
        )
        phases = [Phase("interaction", len(batches), steps)]
        if config.graph_loss:
            for_all_edges = math.ceil(sizes.edges / config.graph_batch_size)
            count = min(config.graph_batches or for_all_edges, for_all_edges)
            phases.append(Phase("graph", count, self._graph_steps(epoch, count), "graph_lr"))
        return phases

    def _random(self, *key: int | str) -> torch.Generator:
        return generator(self.config.seed, *key, device=self.group.device)

    def _interaction_loss(self, batch: PairwiseBatch | SoftmaxBatch, epoch: int, step: int) -> Tensor:
        config = self.config
        # All ranks hide the same nodes, but each draws its own dropout.
        hidden = self.propagation.choose_hidden(self._random(epoch, step, "cold"))
        dropout = self._random(epoch, step, "dropout", self.group.rank)
        if isinstance(batch, PairwiseBatch):
            vectors = self.propagation.training_pass(batch.route.rows, hidden, dropout)
            return _pairwise_loss(self._fetch(batch.route, vectors), batch, config.l2)

        vectors = self.propagation.training_pass(torch.cat([batch.users, batch.route.rows]), hidden, dropout)
        users, owned_items = vectors.split([len(batch.users), len(batch.route.rows)])
        items, liked = self._fetch(batch.route, owned_items), batch.liked
        loss = softmax_loss(users, items, liked, batch.panels, config.score_per_logit, self.model.precision)
        # A panel stands for all the items. This constant makes the loss an estimate of the full softmax's.
        loss = loss + liked.weights.sum() * math.log(
            len(self.batches.negatives) / batch.panels.items.shape[1]
        )
        if config.l2:  # Each interaction counts its user's vector and its item's.
            squares = (users.square().sum(1) * liked.offsets.diff()).sum() + items.square().sum(1)[
                liked.columns
            ].sum()
            loss = loss + config.l2 / 2 * squares
        return loss / batch.size

    def _fetch(self, route: Route, vectors: Tensor) -> Tensor:
        return route(vectors.to(self.model.precision) if self.group.connected else vectors).float()

    def _graph_steps(self, epoch: int, count: int) -> Iterator[Tensor]:
        config = self.config
        for batch in self.batches.triples(config.graph_batch_size, count, self._random(epoch, "triples")):
            rows = self.graph_adam.take(batch.route.rows)
            heads, tails = batch.route(rows).view(-1, 3, config.dim).split([1, 2], 1)
            loss = self.model.graph_loss(heads.squeeze(1), tails, batch.relations, batch.counts) / batch.size
            yield self.graph_adam.descend(loss, config.decay(epoch), (batch.route.rows, rows))

    def _warm_steps(self, size: int) -> Iterator[Tensor]:
        """BPR matrix factorisation on the embeddings alone."""
        adam = Adam({TABLE: self.model.entities}, WARM_LR, 0.0, self.group)
        for epoch in range(self.config.warm_epochs):
            for batch in self.batches.pairwise(size, self._random(epoch, "warm start")):
                rows = adam.take(batch.route.rows)
                yield adam.descend(
                    _pairwise_loss(batch.route(rows), batch, WARM_L2), 1.0, (batch.route.rows, rows)
                )


def _pairwise_loss(vectors: Tensor, batch: PairwiseBatch, l2: float) -> Tensor:
    users, liked, negatives = vectors.tensor_split(3)
    return (bpr_loss(users, liked, negatives, batch.weights) + l2 / 2 * vectors.square().sum()) / batch.size
