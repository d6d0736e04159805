"""A step's batch: its targets with their negatives and their blocks. It is drawn on the host."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dglkg.data.numbering import LIKED_BY
from dglkg.data.timeline import pair_keys
from dglkg.graph.blocks import EdgeFilter
from dglkg.graph.edges import Edges
from dglkg.graph.kernels import Rows
from dglkg.graph.loops import first_at_least, renumber
from dglkg.graph.randomness import derive_seed, draw_unseen
from dglkg.models.kgat.graph import HAS_FACTS, INTERACTIONS
from dglkg.models.kgat.losses import Panels
from dglkg.models.kgat.sampling import Histories, Sampler, Subgraph
from dglkg.models.kgat.windows import Planner, Step, Targets
from dglkg.scoring.lists import batches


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
        self.mean_weight = float(self.graph.likes.weights.mean(dtype=np.float64))
        self.pool = np.arange(self.catalogue.size, dtype=np.int32)
        if self.config.fact_weight or self.config.cold_share:
            # A new item has had no chance to be chosen, so it is no evidence of what users pass over.
            self.pool = self.pool[self.graph.traits[self.catalogue.rows, INTERACTIONS] > 0]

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
        negatives = (
            self._moved(drawn) if config.loss == "bpr" else self._panels(nodes, drawn, liked, users, random)
        )
        if not config.is_whole_graph:
            keep = None if spans else _without(users[heads], nodes[liked])
            subgraph = self.sampler.around(nodes, config.fanout, int(random.integers(2**30)), keep)
        if spans:
            visible = random.random(len(tails)) >= config.edge_dropout
            histories = self.sampler.histories(likes._replace(columns=tails), spans, len(nodes), visible)
        is_item = catalogue.holds(nodes)
        log_popularity = graph.arrays["log_popularity"][catalogue.columns(nodes) * is_item] * is_item
        offsets = heads.searchsorted(np.arange(len(users) + 1)).astype(np.int32)
        weights = likes.weights[rows] / np.float32(self.mean_weight * step.size)
        targets = Rows(*map(self._moved, (offsets, liked, weights)))
        return Batch(
            nodes,
            subgraph,
            self._moved(log_popularity),
            self._moved(user_places),
            histories,
            targets,
            negatives,
        )

    def _targets_and_negatives(self, step: Step, random: np.random.Generator) -> tuple[Targets, np.ndarray]:
        """This rank's targets that there is something to predict from, and the columns of random items."""
        config, targets = self.config, self.planner.targets(step)
        users, is_kept = targets.users[targets.heads], self.planner.is_own[targets.users[targets.heads]]
        if spans := targets.spans:
            has_facts = self.graph.traits[targets.users, HAS_FACTS] > 0
            is_hidden = has_facts & (random.random(len(has_facts)) < (config.cold_share or 0))
            targets = targets._replace(
                spans=spans._replace(starts=np.where(is_hidden, spans.stops, spans.starts))
            )
            is_kept &= (has_facts | (spans.stops - spans.starts > (spans.skipped >= 0)))[targets.heads]
        if config.loss == "softmax":
            count = min(max(config.negative_pool, config.negatives), len(self.pool))
            return targets.where(is_kept), random.choice(self.pool, count, replace=False)
        # Events in order may repeat an item, so there any item can be a negative.
        likes = self.graph.likes
        starts, stops = likes.offsets[users], likes.offsets[users + (not config.ordered)]
        drawn, exists = _draw_unseen(likes.columns, starts, stops, range(self.catalogue.size), random.random(len(users)))
        return targets.where(is_kept & exists), drawn[is_kept & exists]

    def _panels(
        self,
        nodes: np.ndarray,
        drawn: np.ndarray,
        liked: np.ndarray,
        users: np.ndarray,
        random: np.random.Generator,
    ) -> Panels:
        """Divide the negatives into panels. A head meets only one, and yet all of them get a gradient."""
        count, chance = len(drawn), len(drawn) / len(self.pool)
        chances = np.full(count, chance)
        if not self.config.is_whole_graph:
            # The step computes its targets anyway, so they serve as negatives too. In `nodes` they come next.
            count = max(count, liked.max(initial=-1) + 1)
            expected = len(liked) * self.planner.item_shares[self.catalogue.columns(nodes[:count])]
            chances = 1 - (1 - chance) * np.exp(-expected.astype(float))
        size = min(self.config.negatives, count)
        items = random.permutation(count)[: count - count % size].reshape(-1, size)
        if self.config.is_whole_graph:  # A user's panel must not depend on the number of ranks.
            panels = users % len(items)
        else:
            panels = np.arange(len(users)) * len(items) // max(len(users), 1)
        log_chances = np.log(chances * size / count).astype(np.float32)
        return Panels.seating(panels, items, log_chances, self.sampler.device)

    def triples(self, epoch: int, count: int) -> Iterator[TripleBatch]:
        """`count` batches of random edges, or of every edge once if the graph has no more than that.

        All ranks draw the same, and each keeps those whose heads it owns.
        """
        edges, sizes, size = self.graph.edges, self.graph.sizes, self.config.graph_batch_size
        total, random = (
            len(edges.tails),
            np.random.default_rng(derive_seed(self.config.seed, epoch, "triples")),
        )
        drawn = (
            random.integers(total, size=count * size) if count * size < total else random.permutation(total)
        )
        for chosen in (drawn[span].astype(edges.offsets.dtype) for span in batches(len(drawn), size)):
            heads, relations = (
                edges.offsets.searchsorted(chosen, "right") - 1,
                edges.relations[chosen].astype(int),
            )
            bounds = edges.offsets[heads], edges.offsets[heads + 1]
            starts, stops = (first_at_least(edges.relations, *bounds, relations + end) for end in (0, 1))
            allowed, uniform = range(sizes.first_row, sizes.nodes), random.random(len(chosen))
            others, exists = _draw_unseen(edges.tails, starts, stops, allowed, uniform)
            own = np.flatnonzero(exists & self.planner.is_own[heads])
            own = own[relations[own].argsort(kind="stable")]
            nodes, places = renumber(
                own[:0], np.stack([heads, edges.tails[chosen], others], 1)[own].ravel(), sizes.nodes
            )
            present, counts = np.unique(relations[own], return_counts=True)
            yield TripleBatch(
                nodes, self._moved(places).view(-1, 3), len(chosen), self._moved(present), counts.tolist()
            )

    def _moved(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.sampler.device)


def _draw_unseen(
    known: np.ndarray, starts: np.ndarray, stops: np.ndarray, allowed: range, uniform: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    on_host = torch.from_numpy
    drawn, exists = draw_unseen(on_host(known), on_host(starts), on_host(stops), allowed, on_host(uniform))
    return drawn.numpy(), exists.numpy()


def _without(users: np.ndarray, items: np.ndarray) -> EdgeFilter:
    """Leaves out these interactions, in both directions, since a target must not be its own evidence."""
    targets = pair_keys(users, items)

    def keep(edges: Edges) -> np.ndarray:
        ends = np.minimum(edges.heads, edges.tails), np.maximum(edges.heads, edges.tails)
        return (edges.relations > LIKED_BY) | ~np.isin(pair_keys(*ends), targets)

    return keep
