"""A step's batch: its targets with their negatives and their blocks. It is drawn on the host."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dglkg.compiled import compiled
from dglkg.data.numbering import LIKED_BY
from dglkg.data.timeline import pair_keys
from dglkg.graph.blocks import EdgeFilter
from dglkg.graph.edges import Edges
from dglkg.graph.kernels import Rows
from dglkg.graph.loops import first_at_least, renumber
from dglkg.graph.randomness import derive_seed, draw_unseen_on_host
from dglkg.models.kgat.graph import HAS_FACTS, INTERACTIONS
from dglkg.models.kgat.losses import Panels
from dglkg.models.kgat.sampling import Histories, Sampler, Subgraph
from dglkg.models.kgat.windows import Planner, Step, Targets
from dglkg.scoring.lists import batches

RARE_REPEATS = 0.01  # With a smaller share of repeats, what a user has had is never a negative for them.
NEVER = -30.0  # added to a logit
# The CPU backend caches a bfloat16 kernel for each shape, so many different shapes would waste memory.
SEAT_MULTIPLE = 16
# Some places in a batch's nodes, and for each head the start and the stop of its own among them.
Ranges = tuple[np.ndarray, np.ndarray, np.ndarray]


class Batch(NamedTuple):
    """A step's share for one rank. Users and items are given as places in `nodes`."""

    nodes: np.ndarray  # the distinct nodes whose vectors it needs
    subgraph: Subgraph | None  # their blocks, unless the step is on the whole graph
    log_popularity: Tensor  # for each of `nodes`
    users: Tensor  # each head's user, or -1 for one who is computed from their history alone
    histories: Histories | None
    liked: Rows  # [heads, nodes]: the targets' weights, which add up to about 1 over all ranks
    negatives: Panels | Tensor  # for the softmax, or else one for each target


class TripleBatch(NamedTuple):
    nodes: np.ndarray
    places: Tensor  # [triples, 3]: the head, the tail and a corrupted tail, as places in `nodes`
    size: int  # the number of triples on all ranks together
    relations: Tensor  # The triples are grouped by relation. This lists the groups' relations.
    counts: list[int]  # the number of triples in each group


class Batches:
    def __init__(self, sampler: Sampler, rank: int) -> None:
        self.sampler, self.graph, self.config = sampler, sampler.graph, sampler.config
        self.planner, self.catalogue = Planner(self.graph, self.config, rank), self.graph.sizes.catalogue
        counts = np.diff(self.graph.likes.offsets)
        weights = counts.clip(1) ** -(self.config.user_balance or 0.0)
        mean = weights @ counts / counts.sum() * self.graph.likes.weights.mean(dtype=np.float64)
        self.user_weights = (weights / mean).astype(np.float32)
        n_pairs = self.graph.traits[: self.graph.sizes.users, INTERACTIONS].sum(dtype=np.float64)
        self.has_repeats = counts.sum() > (1 + RARE_REPEATS) * n_pairs
        self.pool = np.arange(self.catalogue.size, dtype=np.int32)
        if self.config.fact_weight or self.config.cold_share:
            # A new item has had no chance to be chosen, so it is no evidence of what users pass over.
            self.pool = self.pool[self.graph.traits[self.catalogue.rows, INTERACTIONS] > 0]
        self.n_drawn = min(max(self.config.negative_pool, self.config.negatives), len(self.pool))
        is_own = self.planner.is_own[self.catalogue.rows]
        if self.config.loss == "softmax" and not self.config.is_whole_graph and is_own[self.pool].any():
            # A rank draws its share from its own items, which it need not fetch. Other ranks' items are
            # negatives where they are targets.
            self.n_drawn = math.ceil(self.n_drawn * is_own[self.pool].mean())
            self.pool = self.pool[is_own[self.pool]]
        self.is_in_pool = np.bincount(self.pool, minlength=self.catalogue.size) > 0

    def draw(self, step: Step) -> Batch:
        config, graph, catalogue = self.config, self.graph, self.catalogue
        random = self.planner.random(step.epoch, step.number)
        (likes, rows, heads, users, spans), drawn = self._targets_and_negatives(step, random)

        has_vector = (graph.traits[users, HAS_FACTS] > 0) | (spans is None)
        columns = [drawn, likes.columns[rows], likes.columns if spans else rows[:0]]
        wanted = np.concatenate([*map(catalogue.nodes, columns), users[has_vector]])
        nodes, places = renumber(rows[:0], wanted, graph.sizes.nodes)
        drawn, liked, tails, known = np.split(places, np.cumsum([len(each) for each in columns]))
        user_places = np.full(len(users), -1)
        user_places[has_vector] = known

        subgraph = histories = None
        offsets = heads.searchsorted(np.arange(len(users) + 1)).astype(np.int32)
        own = [(liked, offsets[:-1], offsets[1:]), *([(tails, spans.starts, spans.stops)] if spans else [])]
        if config.loss == "bpr":
            negatives: Panels | Tensor = self._moved(drawn)
        else:
            negatives = self._panels(nodes, len(drawn), users, own, random)
        if not config.is_whole_graph:
            keep = None if spans else _without(users[heads], nodes[liked])
            subgraph = self.sampler.around(nodes, config.fanout, int(random.integers(2**30)), keep)
        if spans:
            visible = random.random(len(tails)) >= config.edge_dropout
            histories = self.sampler.histories(likes._replace(columns=tails), spans, len(nodes), visible)
        is_item = catalogue.holds(nodes)
        log_popularity = graph.arrays["log_popularity"][catalogue.columns(nodes) * is_item] * is_item
        weights = (likes.weights[rows] * self.user_weights[users[heads]] / step.size).astype(np.float32)
        targets = Rows(*map(self._moved, (offsets, liked, weights)))
        popularity, user_rows = self._moved(log_popularity), self._moved(user_places)
        return Batch(nodes, subgraph, popularity, user_rows, histories, targets, negatives)

    def _targets_and_negatives(self, step: Step, random: np.random.Generator) -> tuple[Targets, np.ndarray]:
        """This rank's targets that there is something to predict from, and the columns of random items."""
        config, targets = self.config, self.planner.targets(step)
        users, is_kept = targets.users[targets.heads], self.planner.is_own[targets.users[targets.heads]]
        if spans := targets.spans:
            has_facts = self.graph.traits[targets.users, HAS_FACTS] > 0
            is_hidden = has_facts & (random.random(len(has_facts)) < (config.cold_share or 0))
            starts = np.where(is_hidden, spans.stops, spans.starts)
            targets = targets._replace(spans=spans._replace(starts=starts))
            is_kept &= (has_facts | (spans.stops - spans.starts > (spans.skipped >= 0)))[targets.heads]
        if config.loss == "softmax":
            return targets.where(is_kept), random.choice(self.pool, self.n_drawn, replace=False)
        # Events in order may repeat an item, so there any item can be a negative.
        likes = self.graph.likes
        starts, stops = likes.offsets[users], likes.offsets[users + (not config.ordered)]
        allowed, uniform = range(self.catalogue.size), random.random(len(users))
        drawn, exists = draw_unseen_on_host(likes.columns, starts, stops, allowed, uniform)
        return targets.where(is_kept & exists), drawn[is_kept & exists]

    def _panels(
        self,
        nodes: np.ndarray,
        n_drawn: int,
        users: np.ndarray,
        own: list[Ranges],
        random: np.random.Generator,
    ) -> Panels:
        """Divide the negatives into panels. A head meets only one, and yet all of them get a gradient.

        A sampled step computes its targets anyway, so they serve as negatives too. `nodes` begins with the
        drawn items and then the targets, and `own` has each head's targets, and then any history.
        """
        config, targets, chances = self.config, own[0][0], np.full(n_drawn, n_drawn / len(self.pool))
        if not config.is_whole_graph:
            columns = self.catalogue.columns(nodes[: targets.max(initial=n_drawn - 1) + 1])
            expected = len(targets) * self.planner.item_shares[columns].astype(float)
            chances = 1 - (1 - chances[0] * self.is_in_pool[columns]) * np.exp(-expected)
        count, size = len(chances), min(config.negatives, len(chances))
        items = random.permutation(count)[: count - count % size].reshape(-1, size)
        # Where ranks share their draws, a user's panel must not depend on the number of ranks.
        if config.is_whole_graph:
            panels = users % len(items)
        else:
            panels = np.arange(len(users)) * len(items) // max(len(users), 1)
        seats, order, widths = _seating(panels, len(items))
        items, log_chances = items[order], np.log(chances[items[order]], dtype=np.float32)
        found = Panels(
            self._moved(seats), self._moved(items), self._moved(log_chances + math.log(size / count)), widths
        )
        if config.is_whole_graph:
            return found
        is_own, slots = np.zeros((*seats.shape, size), np.uint8), np.full(len(nodes), -1)
        slots[items.ravel()] = np.arange(items.size)
        for places, starts, stops in own:
            _mark_own(is_own, seats, slots[places], starts, stops)
        shifts = log_chances if self.has_repeats else np.full_like(log_chances, NEVER)
        return found._replace(is_own=self._moved(is_own), own_shifts=self._moved(shifts))

    def triples(self, epoch: int, count: int) -> Iterator[TripleBatch]:
        """`count` batches of random edges, or of every edge once if the graph has no more than that.

        All ranks draw the same, and each keeps those whose heads it owns.
        """
        edges, sizes, size = self.graph.edges, self.graph.sizes, self.config.graph_batch_size
        total = len(edges.tails)
        random = np.random.default_rng(derive_seed(self.config.seed, epoch, "triples"))
        drawn = (
            random.integers(total, size=count * size) if count * size < total else random.permutation(total)
        )
        for chosen in (drawn[span].astype(edges.offsets.dtype) for span in batches(len(drawn), size)):
            heads = edges.offsets.searchsorted(chosen, "right") - 1
            relations = edges.relations[chosen].astype(int)
            bounds = edges.offsets[heads], edges.offsets[heads + 1]
            starts, stops = (first_at_least(edges.relations, *bounds, relations + end) for end in (0, 1))
            allowed, uniform = range(sizes.first_row, sizes.nodes), random.random(len(chosen))
            others, exists = draw_unseen_on_host(edges.tails, starts, stops, allowed, uniform)
            own = np.flatnonzero(exists & self.planner.is_own[heads])
            own = own[relations[own].argsort(kind="stable")]
            ends = np.stack([heads, edges.tails[chosen], others], 1)[own]
            nodes, places = renumber(own[:0], ends.ravel(), sizes.nodes)
            present, counts = np.unique(relations[own], return_counts=True)
            yield TripleBatch(
                nodes, self._moved(places).view(-1, 3), len(chosen), self._moved(present), counts.tolist()
            )

    def _moved(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.sampler.device)


def _seating(panel_of_head: np.ndarray, n_panels: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Each panel's heads, padded with -1; the panels' order; and their widths.

    They are put in order of size, so that those which are computed together need little padding.
    """
    sizes = np.bincount(panel_of_head, minlength=n_panels)
    order = sizes.argsort(kind="stable")
    widths = [SEAT_MULTIPLE * math.ceil(size / SEAT_MULTIPLE) for size in sizes[order].tolist()]
    seats = np.full((n_panels, widths[-1]), -1)
    seats[np.arange(widths[-1]) < sizes[:, None]] = panel_of_head.argsort(kind="stable")
    return seats[order], order, widths


@compiled()
def _mark_own(
    is_own: np.ndarray, seats: np.ndarray, slots: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> None:
    """`slots` gives each like's place among all panels' items, or -1."""
    size = is_own.shape[2]
    for panel in range(len(seats)):
        for seat, head in enumerate(seats[panel]):
            for like in range(starts[head], stops[head] if head >= 0 else 0):
                if 0 <= slots[like] - panel * size < size:
                    is_own[panel, seat, slots[like] - panel * size] = 1


def _without(users: np.ndarray, items: np.ndarray) -> EdgeFilter:
    """Leaves out these interactions, in both directions, since a target must not be its own evidence."""
    targets = pair_keys(users, items)

    def keep(edges: Edges) -> np.ndarray:
        ends = np.minimum(edges.heads, edges.tails), np.maximum(edges.heads, edges.tails)
        return (edges.relations > LIKED_BY) | ~np.isin(pair_keys(*ends), targets)

    return keep
