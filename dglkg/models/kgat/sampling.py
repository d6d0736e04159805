"""KGAT's blocks: the facts and neighbours that some nodes are computed from, and users' histories."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from dglkg.compiled import compiled
from dglkg.distributed.exchange import Exchange
from dglkg.graph.blocks import NO_LIMIT, Block, EdgeFilter
from dglkg.graph.devices import choose_kernel
from dglkg.graph.edges import Edges
from dglkg.models.kgat.graph import Graph
from dglkg.models.kgat.settings import KGATConfig
from dglkg.scoring.queries import Likes

# Attention learns a prior for each of so many places in the order, and for each of so many ages. There are
# four places to a doubling of the events since, and one age to a doubling of the seconds.
PLACES, AGES = 48, 32
# A history is cut between two moments, since the likes of one have no order. It may run over by this much.
MOST_EXTRA_LIKES = 1_024


class Subgraph(NamedTuple):
    """What some nodes' vectors are computed from. Each block's heads are the next one's tails."""

    numbers: np.ndarray  # of the rows that are read. The nodes that were asked for come first.
    facts: Block  # for layer 0
    layers: list[Block]


class Histories(NamedTuple):
    """The likes that some users are computed from. A head is a user at one moment, and a tail an item."""

    likes: Block
    latest: Block | None  # those of each head's latest moment, if the order counts


class Spans(NamedTuple):
    """For each head, the range of some likes that is its history."""

    starts: np.ndarray
    stops: np.ndarray
    skipped: np.ndarray  # one like in that range to leave out, or -1


class Sampler:
    def __init__(self, graph: Graph | Callable[[], Graph], config: KGATConfig, device: torch.device) -> None:
        """The graph may be a function that makes it, since histories alone need none."""
        self._graph, self.config, self.device = graph, config, device
        self.kernel = choose_kernel(config.kernel, device)

    @cached_property
    def graph(self) -> Graph:
        return self._graph() if callable(self._graph) else self._graph

    def around(
        self, nodes: np.ndarray, fanout: int = NO_LIMIT, seed: int = 0, keep: EdgeFilter | None = None
    ) -> Subgraph:
        """The blocks for these distinct nodes, with up to `fanout` edges into each head."""
        layers: list[Block] = []
        for depth in range(len(self.config.layers)):
            nodes, block = self.neighbours(nodes, len(nodes), fanout, seed + depth + 1, keep)
            layers.insert(0, block)
        return Subgraph(*self.facts(nodes, fanout, seed, keep), layers)

    def whole(self, exchange: Exchange) -> Subgraph:
        """The blocks with no limit for all of a rank's nodes, which serve every step.

        A rank computes only its own nodes in each layer, and fetches the other tails from their owners.
        """
        owned, layers = exchange.owned.numpy(), []

        def on_this_rank(numbers: np.ndarray, block: Block) -> Block:
            block.kernel.is_reused = True
            if exchange.group.connected:
                route = exchange.route(torch.from_numpy(numbers[len(owned) :]))
                block.halo = lambda vectors: route(vectors.index_select(0, route.rows))
            return block

        if depth := len(self.config.layers):
            # The last layer is needed only for users and items.
            n_heads = len(owned) if depth > 1 else int(owned.searchsorted(self.graph.sizes.scored))
            layers = [on_this_rank(*self.neighbours(owned, n_heads))] * depth
        return Subgraph(owned, on_this_rank(*self.facts(owned)), layers)

    def facts(
        self, nodes: np.ndarray, fanout: int = NO_LIMIT, seed: int = 0, keep: EdgeFilter | None = None
    ) -> tuple[np.ndarray, Block]:
        """The numbers of a block's tails, and the block of layer 0 for these nodes."""
        graph, catalogue, data = self.graph, self.graph.sizes.catalogue, {}
        if fanout:  # How many facts each one that is drawn stands for.
            data["coverage"] = (graph.facts.degrees(nodes) / fanout).clip(1).astype(np.float32)
        if graph.sizes.features:
            items = np.flatnonzero(catalogue.holds(nodes))
            data |= {"items": items, "features": graph.arrays["features"][catalogue.columns(nodes[items])]}
        numbers, edges = graph.facts.draw(nodes, len(nodes), fanout, seed, keep)
        return numbers, self._block(numbers, edges, len(nodes), **data)

    def neighbours(
        self,
        nodes: np.ndarray,
        n_heads: int,
        fanout: int = NO_LIMIT,
        seed: int = 0,
        keep: EdgeFilter | None = None,
    ) -> tuple[np.ndarray, Block]:
        """The same for a later layer, whose heads are the first `n_heads` of the nodes."""
        numbers, edges = self.graph.edges.draw(nodes, n_heads, fanout, seed, keep)
        return numbers, self._block(numbers, edges, n_heads)

    def _block(self, numbers: np.ndarray, edges: Edges, n_heads: int, **data: np.ndarray) -> Block:
        heads, relations, tails = edges
        data |= {"numbers": numbers, "relations": relations, "traits": self.graph.traits.take(numbers, 0)}
        return Block(tails, heads, (len(numbers), n_heads), self.kernel, self.device, **data)

    def histories(
        self, likes: Likes, spans: Spans, n_items: int, visible: np.ndarray | None = None
    ) -> Histories:
        """The blocks for likes whose `columns` are places among `n_items` vectors. `visible` is a mask."""
        config, shape = self.config, (n_items, len(spans.starts))
        limit = config.history if config.follows_order else len(likes.columns)
        visible = np.ones(len(likes.columns), bool) if visible is None else visible
        heads, chosen, places, ages = _edges(*spans, likes.times, visible, limit)
        tails = likes.columns[chosen]
        data = {"log_weights": np.log(likes.weights)[chosen]} if (likes.weights != 1).any() else {}
        if not config.follows_order:
            return Histories(Block(tails, heads, shape, self.kernel, self.device, **data), None)
        if (likes.kinds >= 0).any():
            data["kinds"] = likes.kinds[chosen] + 1
        latest = np.flatnonzero(places == 0)
        return Histories(
            Block(tails, heads, shape, self.kernel, self.device, whens=places * AGES + ages, **data),
            Block(tails[latest], heads[latest], shape, self.kernel, self.device),
        )


def first_of_place() -> np.ndarray:
    """The least number of events since, for each place in the order."""
    return 2 ** (np.arange(PLACES) / 4) - 1


@compiled()
def _edges(
    starts: np.ndarray,
    stops: np.ndarray,
    skipped: np.ndarray,
    times: np.ndarray,
    visible: np.ndarray,
    limit: int,
) -> tuple[np.ndarray, ...]:
    """Each edge's head and like, its place in the order, and its age, both counted from the latest like."""
    most = np.minimum(stops - starts, limit + MOST_EXTRA_LIKES).sum()
    edges, count = np.empty((4, most), np.int32), 0
    place_of = np.minimum(4 * np.log2(1 + np.arange(min(limit, 2**13) + 1)), PLACES - 1).astype(np.int32)
    for head in range(len(starts)):
        last, place, age = stops[head] - 1, 0, 0
        for like in range(last, max(starts[head], stops[head] - limit - MOST_EXTRA_LIKES) - 1, -1):
            if like < last and times[like] != times[like + 1]:
                if last - like >= limit:
                    break
                place = place_of[min(last - like, len(place_of) - 1)]
                while age < AGES - 1 and times[last] - times[like] >= 1 << age:
                    age += 1
            if like != skipped[head] and visible[like]:
                edges[0, count], edges[1, count], edges[2, count], edges[3, count] = head, like, place, age
                count += 1
    return edges[0, :count], edges[1, :count], edges[2, :count], edges[3, :count]
