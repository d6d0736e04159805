"""KGAT's training steps: those of the interaction loss, then those of the graph loss."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from dglkg.distributed.exchange import Exchange
from dglkg.distributed.group import Group
from dglkg.graph.devices import choose_precision, fits_on
from dglkg.graph.randomness import derive_seed, generator
from dglkg.models.kgat.batches import Batch, Batches
from dglkg.models.kgat.graph import Graph, Sizes
from dglkg.models.kgat.inference import load_model, node_vectors, validate
from dglkg.models.kgat.losses import Panels, bpr_loss, graph_loss, softmax_loss
from dglkg.models.kgat.network import KGAT, Noise
from dglkg.models.kgat.sampling import Sampler
from dglkg.models.kgat.settings import LARGE_GRAPH, KGATConfig
from dglkg.models.kgat.start import set_random_weights
from dglkg.models.kgat.windows import Step
from dglkg.registry import Weights
from dglkg.resources import map_ahead, tuned_allocator
from dglkg.runs.shards import TABLE, VECTORS
from dglkg.storage.arrays import LARGE_BYTES
from dglkg.training.adam import Adam, RowAdagrad
from dglkg.training.job import Job
from dglkg.training.loop import run_epochs
from dglkg.training.starting_weights import START
from dglkg.training.trainer import Phase, Trainer

HUGE_GRAPH = 250_000  # From this many nodes, memory matters more than speed in steps on the whole graph.
STEPS_AHEAD = 2  # that the host draws while a GPU computes
WARM_BATCHES, WARM_LR, WARM_L2 = 16, 0.01, 1e-3


def fit(job: Job) -> None:
    """Train KGAT. A rank owns some nodes' rows, and learns from its own users."""
    config, graph = job.config, Graph.open(job.work / job.plan["graph"], Sizes(*job.plan["sizes"]))
    sizes = graph.sizes

    def with_vectors(weights: Weights) -> Weights:
        """A large run stores its vectors, so that a server maps them and computes nothing."""
        model = load_model(config, sizes, weights, job.group.device)
        return weights | {VECTORS: node_vectors(model, Sampler(graph, config, job.group.device))}

    is_large = 4 * config.dim * (sizes.nodes - sizes.first_row) > LARGE_BYTES
    with tuned_allocator(save_memory=config.is_whole_graph and sizes.nodes >= HUGE_GRAPH):
        trainer = KGATTrainer(config, graph, job.group)
        needs_rows = job.run.progress.last is None and not (job.work / START).exists()
        set_random_weights(trainer.model, trainer.owned if needs_rows else None)
        run_epochs(trainer, job, with_vectors if is_large else None)


class KGATTrainer(Trainer):
    model: KGAT
    goal = "ndcg@20"

    def __init__(self, config: KGATConfig, graph: Graph, group: Group) -> None:
        self.config, self.graph, self.group, sizes = config, graph, group, graph.sizes
        self.exchange = Exchange(group, torch.from_numpy(graph.arrays["owners"]), sizes.first_row)
        self.owned, self.sampler = self.exchange.owned, Sampler(graph, config, group.device)
        self.batches = Batches(self.sampler, group.rank)
        self.whole = self.sampler.whole(self.exchange) if config.is_whole_graph else None

        self.model = model = KGAT(config, sizes, 0).to(group.device)
        # A sampled step moves only its own rows to the device, so a large table can stay on the host.
        table_bytes = 4 * config.dim * len(self.owned) * (1 if config.history else 5)  # with Adam's state
        on_device = config.is_whole_graph or all(group.agree(lambda: fits_on(group.device, table_bytes)))
        home = group.device if on_device else torch.device("cpu")
        model.entities = nn.Parameter(torch.empty(len(self.owned), config.dim, device=home))
        if config.history:
            model.adagrad.entities = torch.zeros(len(self.owned), device=home)
        precision = choose_precision(config.precision, group.device, sizes.nodes >= LARGE_GRAPH)
        if all(group.agree(lambda: precision == torch.bfloat16)):  # Rows travel between ranks in this type.
            model.precision = precision

        weights: dict[str, Tensor] = dict(model.named_parameters())
        transr: dict[str, Tensor] = {
            name: weights.pop(name) for name in ("relations", "projections") if name in weights
        }
        self.optimiser = self._optimiser(weights, config.lr or 0.0, config.layer_lr or 0.0)
        self.graph_optimiser = self._optimiser(
            {TABLE: model.entities, **transr}, config.graph_lr, config.graph_lr
        )

    def _optimiser(self, weights: dict[str, Tensor], table_lr: float, shared_lr: float) -> Adam:
        if self.config.history:
            totals = self.model.get_buffer(f"adagrad.{TABLE}")
            return RowAdagrad(weights, totals, table_lr, shared_lr, self.group)
        return Adam(weights, table_lr, shared_lr, self.group)

    def optimiser_state(self) -> dict[str, Tensor]:
        return self.optimiser.state("interaction") | self.graph_optimiser.state("graph")

    def refresh(self) -> None:
        """On the whole graph, TransR's part of the attention stays fixed for an epoch, as in the paper."""
        if self.whole:
            self.transr = self.model.all_transr_logits(self.whole, self.model.entities)

    def validate(self) -> dict[str, float]:
        arrays = self.graph.arrays
        sample = {name.removeprefix("valid_"): arrays[name] for name in arrays if name.startswith("valid_")}
        return validate(self.model, self.sampler, self.exchange, sample) if sample else {}

    def warm_up(self) -> list[Phase]:
        """BPR matrix factorisation on the rows alone."""
        if not self.config.warm_start:
            return []
        pairs = {"history": 0, "fanout": 0, "loss": "bpr", "batches": WARM_BATCHES, "batch_size": None}
        sampler = Sampler(self.graph, self.config.model_copy(update=pairs), self.group.device)
        batches = Batches(sampler, self.group.rank)
        adam = Adam({TABLE: self.model.entities}, WARM_LR, 0, self.group)
        epochs = range(-self.config.warm_epochs, 0)

        def steps() -> Iterator[Tensor]:
            for batch in (batches.draw(step) for epoch in epochs for step in batches.planner.plan(epoch)):
                assert isinstance(batch.negatives, Tensor)
                rows, taken = adam.fetch(self.exchange, torch.from_numpy(batch.nodes))
                users, no_terms = rows.index_select(0, batch.users), 0 * batch.log_popularity
                loss = bpr_loss(users, rows, no_terms, batch.liked, batch.negatives, WARM_L2)
                yield adam.descend(loss, 1, taken)

        return [Phase("warm start", len(epochs) * len(batches.planner.plan(-1)), steps())]

    def epoch(self, epoch: int) -> list[Phase]:
        config, steps = self.config, self.batches.planner.plan(epoch)
        decay = config.decay(1 + (epoch - 1) / self.batches.planner.epochs_a_pass)
        losses = (
            self._step(step, batch, decay) for step, batch in zip(steps, self._drawn(steps), strict=True)
        )
        phases = [Phase("interaction", len(steps), losses)]
        if config.graph_loss and (n_edges := len(self.graph.edges.tails)):
            for_all = math.ceil(n_edges / config.graph_batch_size)
            count = min(config.graph_batches or for_all, for_all)
            phases.append(Phase("graph", count, self._graph_steps(epoch, count, decay), "graph_lr"))
        return phases

    def _drawn(self, steps: list[Step]) -> Iterator[Batch]:
        """The steps' batches. For a GPU, a thread draws them ahead."""
        if self.group.device.type == "cpu":
            yield from map(self.batches.draw, steps)
            return
        with ThreadPoolExecutor(1) as pool:
            yield from map_ahead(pool, self.batches.draw, steps, STEPS_AHEAD)

    def _step(self, step: Step, batch: Batch, decay: float) -> Tensor:
        config, model, taken = self.config, self.model, None
        key = config.seed, step.epoch, step.number
        # All ranks hide the same nodes, but each draws its own dropout.
        noise = Noise(generator(*key, self.group.rank, device=self.group.device), derive_seed(*key, "cold"))
        if self.whole:
            route = self.exchange.route(torch.from_numpy(batch.nodes))
            vectors = model(self.whole, model.entities, self.transr, route.rows, noise)
            vectors = route(vectors.to(model.precision) if self.group.connected else vectors).float()
        else:
            assert batch.subgraph
            rows, taken = self.optimiser.fetch(self.exchange, torch.from_numpy(batch.subgraph.numbers))
            vectors = model(batch.subgraph, rows, model.all_transr_logits(batch.subgraph, rows), None, noise)

        if batch.histories:
            facts = None
            if model.sizes.first_row == 0:
                facts = vectors.index_select(0, batch.users.clamp_min(0)) * (batch.users >= 0)[:, None]
            users = model.users(batch.histories, vectors, facts, noise)
        else:
            users = vectors.index_select(0, batch.users)
        terms = model.popularity_term(batch.log_popularity)
        if isinstance(batch.negatives, Panels):
            loss = softmax_loss(users, vectors, terms, batch.liked, batch.negatives, config, model.precision)
        else:
            loss = bpr_loss(users, vectors, terms, batch.liked, batch.negatives, config.l2)
        return self.optimiser.descend(loss, decay, taken)

    def _graph_steps(self, epoch: int, count: int, decay: float) -> Iterator[Tensor]:
        for batch in self.batches.triples(epoch, count):
            rows, taken = self.graph_optimiser.fetch(self.exchange, torch.from_numpy(batch.nodes))
            heads, tails = nn.functional.embedding(batch.places, rows).split([1, 2], 1)
            loss = graph_loss(self.model, heads.squeeze(1), tails, batch.relations, batch.counts) / batch.size
            yield self.graph_optimiser.descend(loss, decay, taken)
