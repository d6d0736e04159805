"""KGAT's steps: the interaction loss and the graph loss, in turn."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from dglkg.config import KGATConfig
from dglkg.data.dataset import Dataset
from dglkg.distributed.exchange import Exchange
from dglkg.distributed.group import Group
from dglkg.graph.devices import choose_precision
from dglkg.graph.hetero import Edges
from dglkg.graph.part import Part, Sizes
from dglkg.graph.partitioning import OWNERS, part_file
from dglkg.graph.randomness import generator
from dglkg.models.kgat import KGAT
from dglkg.models.losses import bpr_loss, softmax_loss
from dglkg.models.propagation import Propagation
from dglkg.storage import Manifest
from dglkg.training.adam import TABLE, Adam
from dglkg.training.kgat_batches import Batches, PairwiseBatch, SoftmaxBatch
from dglkg.training.kgat_validation import Validation
from dglkg.training.memory import map_large_tensors
from dglkg.training.staging import VALIDATION
from dglkg.training.trainer import Phase

LARGE_GRAPH = 50_000  # nodes, from which lower precision and care for memory pay
WARM_BATCHES, WARM_LR, WARM_L2 = 16, 0.01, 1e-3


class KGATTrainer:
    goal = "ndcg@20"

    def __init__(
        self, config: KGATConfig, folder: Path, sizes: Sizes, parts: str | None, group: Group
    ) -> None:
        self.config, self.sizes, self.group = config, sizes, group
        if large := sizes.nodes >= LARGE_GRAPH:
            map_large_tensors()
        part, owners = _load_part(folder, sizes, parts, group)
        exchange = Exchange(group, owners.to(group.device))
        self.owned = part.owned
        self.model = model = KGAT(config, part.n_owned, sizes.relations).to(group.device)
        precision = choose_precision(config.precision, group.device, large)
        if all(group.agree(lambda: precision == torch.bfloat16)):  # rows travel in it
            model.precision = precision
        self.propagation = Propagation(model, part, sizes, exchange.halo(part.halo))
        # A new item has had no chance to be liked, so it is no evidence of what users pass over.
        new = torch.zeros(sizes.items, dtype=torch.int32, device=group.device)
        new[self.propagation.item_places] = self.propagation.is_cold.int() * bool(config.cold_share)
        self.batches = Batches(
            part, sizes, exchange, (group.sum(new) == 0).nonzero().squeeze(1) + sizes.users
        )
        self.validation = None
        if (folder / VALIDATION).exists():
            sample = load_file(folder / VALIDATION)
            self.validation = Validation(
                sample["pairs"].numpy(), sample["items"].numpy(), self.propagation, exchange
            )

        table: dict[str, Tensor] = {TABLE: model.entities}
        layers = dict(model.layers.named_parameters("layers"))
        transr = {"relations": model.relations, "projections": model.projections}
        self.adam = Adam({**table, **layers}, config.lr or 0.0, config.layer_lr, group)
        self.graph_adam = Adam({**table, **transr}, config.graph_lr, config.graph_lr, group)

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
            every = math.ceil(sizes.edges / config.graph_batch_size)
            count = min(config.graph_batches or every, every)
            phases.append(Phase("graph", count, self._graph_steps(epoch, count)))
        return phases

    def _random(self, *key: int | str) -> torch.Generator:
        return generator(self.config.seed, *key, device=self.group.device)

    def _interaction_loss(self, batch: PairwiseBatch | SoftmaxBatch, epoch: int, step: int) -> Tensor:
        config, hidden = self.config, None
        if config.cold_share:
            random = self._random(epoch, step, "cold")
            hidden = torch.rand(self.sizes.items, generator=random, device=random.device) < config.cold_share
        random = self._random(epoch, step, "dropout", self.group.rank)
        vectors = self.propagation.noisy(batch.route.rows, random, hidden)
        wire = self.model.precision if self.group.connected else vectors.dtype
        vectors = batch.route(vectors.to(wire)).to(vectors.dtype)
        if isinstance(batch, PairwiseBatch):
            return _pairwise_loss(vectors, config.l2) / batch.size
        temperature, precision = config.temperature or 1.0, self.model.precision
        loss = softmax_loss(vectors, batch.offsets, batch.liked, batch.panels, temperature, precision)
        if config.l2:
            counts, squares = batch.offsets.diff(), vectors.square().sum(1)
            size = (squares[: len(counts)] * counts).sum() + squares[len(counts) + batch.liked].sum()
            loss = loss + config.l2 / 2 * size
        return loss / batch.size

    def _graph_steps(self, epoch: int, count: int) -> Iterator[Tensor]:
        config = self.config
        for batch in self.batches.triples(config.graph_batch_size, count, self._random(epoch, "triples")):
            leaf = self.graph_adam.take(batch.route.rows)
            heads, tails = batch.route(leaf).view(-1, 3, config.dim).split([1, 2], 1)
            loss = self.model.graph_loss(heads.squeeze(1), tails, batch.relations, batch.runs) / batch.size
            yield self.graph_adam.descend(loss, config.decay(epoch), (batch.route.rows, leaf))

    def _warm_steps(self, size: int) -> Iterator[Tensor]:
        """BPR matrix factorisation on the embeddings alone."""
        adam = Adam({TABLE: self.model.entities}, WARM_LR, 0.0, self.group)
        for epoch in range(self.config.warm_epochs):
            for batch in self.batches.pairwise(size, self._random(epoch, "warm start")):
                leaf = adam.take(batch.route.rows)
                loss = _pairwise_loss(batch.route(leaf), WARM_L2) / batch.size
                yield adam.descend(loss, 1.0, (batch.route.rows, leaf))


def _pairwise_loss(vectors: Tensor, l2: float) -> Tensor:
    return bpr_loss(*vectors.tensor_split(3)) + l2 / 2 * vectors.square().sum()


def _load_part(folder: Path, sizes: Sizes, parts: str | None, group: Group) -> tuple[Part, Tensor]:
    """This rank's part, and every node's owner."""
    if parts is None:
        data = Dataset.load(folder)
        return Part.cut(data, Edges.of(data)), torch.zeros(sizes.nodes, dtype=torch.int16)
    loaded = []

    def load() -> None:
        manifest = Manifest.read(parts, "parts")
        part = Part.load(manifest.file(part_file(group.rank)), sizes)
        loaded.append((part, load_file(manifest.file(OWNERS))["owners"]))

    group.agree(load)
    return loaded[0]
