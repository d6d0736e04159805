"""What each training step learns from. It is all drawn on the host, from the mapped graph.

An epoch is a shuffled list of *windows*, each a run of one user's likes. In a step on the whole graph, every
rank draws the same batch and keeps its own users' share. In a sampled step, each rank draws its own.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dglkg.data.numbering import LIKED_BY
from dglkg.data.timeline import pair_keys, starts_of_runs
from dglkg.distributed.exchange import Exchange
from dglkg.graph.blocks import EdgeFilter, pieces_of
from dglkg.graph.edges import Edges
from dglkg.graph.kernels import Rows
from dglkg.graph.loops import first_at_least, renumber
from dglkg.graph.randomness import derive_seed, draw_unseen
from dglkg.models.kgat.graph import HAS_FACTS, INTERACTIONS, ROWS_AT_ONCE
from dglkg.models.kgat.losses import Panels
from dglkg.models.kgat.sampling import MOST_EXTRA_LIKES, Histories, Sampler, Spans, Subgraph
from dglkg.scoring.lists import batches
from dglkg.scoring.pieces import span_numbers
from dglkg.scoring.queries import Likes

# An epoch takes about this many likes at most, so that a huge graph is validated and saved every few minutes.
EPOCH_LIKES = 2**25
OLD_PER_NEW, LEAST_OLD_SHARE = 2.0, 0.05  # how many of the old likes an epoch of an update takes
# Multiplying by a prime permutes the numbers below any smaller one, and needs no array of them.
PRIMES = np.array([2_147_483_647, 2_147_483_629, 1_999_999_973, 1_610_612_741, 1_073_741_827, 805_306_457])


class Windows(NamedTuple):
    users: np.ndarray
    starts: np.ndarray  # places among the graph's likes
    stops: np.ndarray
    is_whole: np.ndarray  # False where an update learns from only the window's new likes

    def where(self, rows: np.ndarray | slice) -> "Windows":
        return Windows(*(column[rows] for column in self))


class Targets(NamedTuple):
    """The likes that a step predicts. A *head* is a user, at the moment of some of them."""

    likes: Likes  # the targets, and any others that the heads are computed from
    rows: np.ndarray  # each target's place in `likes`
    heads: np.ndarray  # each target's head, in ascending order
    users: np.ndarray  # each head's user
    spans: Spans | None  # each head's history, unless users have rows


class Batch(NamedTuple):
    """A step's share for one rank. Users and items are given as places in `nodes`."""

    nodes: np.ndarray  # the distinct nodes whose vectors it needs
    subgraph: Subgraph | None  # their blocks, unless the step is on the whole graph
    log_popularity: Tensor  # for each of `nodes`
    users: (
        Tensor | None
    )  # each head's user; with histories -1 for one with no facts, and None if none has any
    histories: Histories | None
    liked: Rows  # [heads, nodes]: the targets' weights, which add up to about 1 over all ranks
    negatives: Panels | Tensor  # for the softmax, or else one for each target


class TripleBatch(NamedTuple):
    nodes: np.ndarray
    places: Tensor  # [triples, 3]: the head, the tail and a corrupted tail, as places in `nodes`
    size: int  # the number of triples on all ranks together
    relations: Tensor  # The triples are grouped by relation. This lists the groups' relations.
    counts: list[int]  # the number of triples in each group


class Step(NamedTuple):
    windows: Windows
    key: tuple[int | str, ...]  # its random choices follow from this
    size: float  # about how many targets it has on all ranks


class Batches:
    def __init__(self, sampler: Sampler, exchange: Exchange) -> None:
        self.sampler, self.graph, self.config = sampler, sampler.graph, sampler.config
        self.group, self.likes, self.catalogue = exchange.group, self.graph.likes, self.graph.sizes.catalogue
        self.is_own = exchange.owners.numpy() == self.group.rank
        self.shares_draws = self.config.is_whole_graph
        count = len(self.likes.columns)
        self.epochs_a_pass = math.ceil(count / EPOCH_LIKES)
        self.mean_weight = float(self.likes.weights.mean(dtype=np.float64))

        # In an update. A fixed number of steps would cost the same with fewer likes, so those take them all.
        self.is_new = self.graph.arrays.get("like_is_new") if self.config.batch_size else None
        self.n_new = 0 if self.is_new is None else int(self.is_new.sum())
        wanted = OLD_PER_NEW * self.n_new / max(count - self.n_new, 1)
        self.old_share = 1.0 if self.is_new is None else min(max(wanted, LEAST_OLD_SHARE), 1.0)

        self.pool = np.arange(self.catalogue.size, dtype=np.int32)
        if self.config.fact_weight or self.config.cold_share:
            # A new item has had no chance to be chosen, so it is no evidence of what users pass over.
            self.pool = self.pool[self.graph.traits[self.catalogue.rows, INTERACTIONS] > 0]

    def plan(self, epoch: int) -> list[Step]:
        """The epoch's steps. Every rank has the same number."""
        config, key = self.config, (epoch,) if self.shares_draws else (epoch, self.group.rank)
        random, offsets = self._random(*key, "windows"), self.likes.offsets
        users = np.arange((epoch - 1) % self.epochs_a_pass, self.graph.sizes.users, self.epochs_a_pass)
        likes = int((offsets[users + 1] - offsets[users]).sum())
        new_share = self.n_new / len(self.likes.columns)
        targets = max(likes * (new_share + self.old_share * (1 - new_share)), 1)
        count = (
            math.ceil(targets / config.batch_size)
            if config.batch_size
            else min(config.batches, math.ceil(targets))
        )

        users = users if self.shares_draws else users[self.is_own[users]]
        lengths = offsets[users + 1] - offsets[users]
        per_user = -(-lengths // max(1, min(config.history, math.ceil(targets / count))))
        order = random.permutation(per_user.sum())
        rows, numbers = (each[order] for each in _expanded(0 * per_user, per_user))
        # A user's windows are of one length, so that none is left with a short history.
        bounds = (offsets[users[rows]] + lengths[rows] * (numbers + end) // per_user[rows] for end in (0, 1))
        windows = Windows(users[rows], *bounds, random.random(len(rows)) < self.old_share)
        pieces = pieces_of(windows.stops - windows.starts, count)
        return [
            Step(windows.where(piece), (*key, step), targets / count) for step, piece in enumerate(pieces)
        ]

    def draw(self, step: Step) -> Batch:
        config, graph, random = self.config, self.graph, self._random(*step.key, "batch")
        drawn = random.choice(
            self.pool, min(max(config.negative_pool, config.negatives), len(self.pool)), False
        )
        find = self._pairs if not config.history else self._moments if config.ordered else self._samples
        likes, rows, heads, users, spans = find(step.windows, step.key[0])
        if config.loss == "bpr":
            drawn, usable = self._unseen(users[heads], random.random(len(rows)))
        is_kept = self.is_own[users[heads]] & (usable if config.loss == "bpr" else True)
        has_facts = graph.traits[users, HAS_FACTS] > 0
        if spans:
            is_hidden = has_facts & (random.random(len(users)) < (config.cold_share or 0))
            spans = spans._replace(starts=np.where(is_hidden, spans.stops, spans.starts))
            is_kept &= (has_facts | (spans.stops - spans.starts > (spans.skipped >= 0)))[heads]
        if config.loss == "bpr":
            drawn = drawn[is_kept]
        rows, is_first = rows[is_kept], starts_of_runs(heads[is_kept])
        kept = heads[is_kept][is_first]
        users, has_vector = users[kept], has_facts[kept] | (not spans)

        # Only histories need the likes that are no targets.
        columns = [drawn, likes.columns[rows], likes.columns if spans else rows[:0]]
        wanted = [*map(self.catalogue.nodes, columns), users[has_vector]]
        nodes, places = renumber(rows[:0], np.concatenate(wanted), graph.sizes.nodes)
        drawn, liked, tails, known = np.split(places, np.cumsum([len(each) for each in columns]))
        user_places = np.full(len(users), -1)
        user_places[has_vector] = known

        weights = likes.weights[rows] / np.float32(self.mean_weight * step.size)
        offsets = np.append(is_first.nonzero()[0], len(rows)).astype(np.int32)
        is_item, seed = self.catalogue.holds(nodes), int(random.integers(2**30))
        keep = None if spans else _without(users[is_first.cumsum() - 1], nodes[liked])
        visible = random.random(len(tails)) >= config.edge_dropout
        return Batch(
            nodes,
            None if config.is_whole_graph else self.sampler.around(nodes, config.fanout, seed, keep),
            self._moved(graph.arrays["log_popularity"][self.catalogue.columns(nodes) * is_item] * is_item),
            self._moved(user_places) if len(known) or not spans else None,
            spans
            and self.sampler.histories(
                likes._replace(columns=tails), Spans(*(each[kept] for each in spans)), len(nodes), visible
            ),
            Rows(*map(self._moved, (offsets, liked, weights))),
            self._moved(drawn)
            if config.loss == "bpr"
            else self._panels(nodes, drawn, liked, users, step, random),
        )

    def _gathered(self, positions: np.ndarray) -> Likes:
        return Likes(positions[:0], *(column[positions] for column in self.likes[1:]))

    def _is_target(self, positions: np.ndarray, is_whole: np.ndarray) -> np.ndarray:
        return is_whole if self.is_new is None else is_whole | self.is_new[positions]

    def _pairs(self, windows: Windows, _: object) -> Targets:
        """For users who have rows. A window is then a single like."""
        windows = windows.where(windows.starts.argsort())
        windows = windows.where(self._is_target(windows.starts, windows.is_whole))
        is_first, likes = starts_of_runs(windows.users), self._gathered(windows.starts)
        return Targets(likes, np.arange(len(is_first)), is_first.cumsum() - 1, windows.users[is_first], None)

    def _samples(self, windows: Windows, epoch: int | str) -> Targets:
        """With no order, a window is a random sample of its user's likes, each predicted from the others."""
        members, positions = _expanded(windows.starts, windows.stops)
        users, offsets = windows.users[members], self.likes.offsets
        # All of a user's windows in an epoch share one permutation, so each like is in exactly one.
        shuffle = (users * 0x9E3779B1 + derive_seed(self.config.seed, epoch, "samples")) * 0x5851F42D >> 20
        firsts, lengths = offsets[users], offsets[users + 1] - offsets[users]
        positions = (
            firsts
            + ((positions - firsts) * PRIMES[shuffle % len(PRIMES)] + (shuffle >> 4) % lengths) % lengths
        )
        is_target = self._is_target(positions, windows.is_whole[members])
        is_used = np.bincount(members, is_target)[members] > 0
        members, rows = members[is_used], np.flatnonzero(is_target[is_used])
        spans = Spans(members.searchsorted(members[rows]), members.searchsorted(members[rows], "right"), rows)
        return Targets(
            self._gathered(positions[is_used]), rows, np.arange(len(rows)), users[is_target], spans
        )

    def _moments(self, windows: Windows, _: object) -> Targets:
        """With an order, the likes of each moment are predicted from those of the moments before it."""
        if self.is_new is not None:
            members, positions = _expanded(windows.starts, windows.stops)
            windows = windows.where(np.unique(members[self._is_target(positions, windows.is_whole[members])]))
        times, firsts, limit = self.likes.times, self.likes.offsets[windows.users], self.config.history

        def moment_start(positions: np.ndarray) -> np.ndarray:
            return first_at_least(times, firsts, positions, times[positions])

        earliest = np.maximum(moment_start(windows.starts) - limit, firsts)
        members, positions = _expanded(
            np.maximum(moment_start(earliest), earliest - MOST_EXTRA_LIKES), windows.stops
        )
        likes = self._gathered(positions)
        is_target = (positions >= windows.starts[members]) & self._is_target(
            positions, windows.is_whole[members]
        )
        rows, is_first = np.flatnonzero(is_target), starts_of_runs(members, likes.times)
        stops, heads = np.unique(np.flatnonzero(is_first)[is_first.cumsum()[rows] - 1], return_inverse=True)
        spans = Spans(members.searchsorted(members[stops]), stops, np.full(len(stops), -1))
        return Targets(likes, rows, heads, windows.users[members[stops]], spans)

    def _unseen(self, users: np.ndarray, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An item for each of these users, and whether there is one. Where events repeat, any item will do."""
        starts = self.likes.offsets[users]
        stops = starts if self.config.ordered else self.likes.offsets[users + 1]
        return _draw_unseen(self.likes.columns, starts, stops, range(self.catalogue.size), uniform)

    @cached_property
    def _target_shares(self) -> np.ndarray:
        """Each item's share of the targets that this rank takes."""
        counts, likes = np.zeros(self.catalogue.size), self.likes
        for span in batches(len(likes.columns), ROWS_AT_ONCE):
            columns = likes.columns[span]
            users = likes.offsets.searchsorted(span.start + np.arange(len(columns)), "right") - 1
            chances = 1.0 if self.is_new is None else np.where(self.is_new[span], 1, self.old_share)
            np.add.at(counts, columns, self.is_own[users] * chances)
        return (counts / max(counts.sum(), 1)).astype(np.float32)

    def _panels(
        self,
        nodes: np.ndarray,
        drawn: np.ndarray,
        liked: np.ndarray,
        users: np.ndarray,
        step: Step,
        random: np.random.Generator,
    ) -> Panels:
        """Divide the negatives into panels. A head meets only one, and yet all of them get a gradient.

        A sampled step has computed its targets' vectors anyway, so those serve as negatives too.
        """
        chances, count = np.full(len(drawn), len(drawn) / len(self.pool)), len(drawn)
        if not self.shares_draws:
            count = max(count, liked.max(initial=-1) + 1)  # `nodes` begins with the drawn, then the targets.
            expected = len(liked) * self._target_shares[self.catalogue.columns(nodes[:count])]
            chances = 1 - (1 - chances[0]) * np.exp(-expected.astype(float))
        size = min(self.config.negatives, count)
        items = random.permutation(count)[: count - count % size].reshape(-1, size)
        # Ranks that share their draws must agree on a user's panel.
        panels = (
            users % len(items)
            if self.shares_draws
            else np.arange(len(users)) * len(items) // max(len(users), 1)
        )
        return Panels.seating(
            panels, items, np.log(chances * size / count).astype(np.float32), self.group.device
        )

    def triples(self, epoch: int, count: int) -> Iterator[TripleBatch]:
        """`count` batches of random edges, or of every edge once if the graph has no more than that."""
        edges, size, random = self.graph.edges, self.config.graph_batch_size, self._random(epoch, "triples")
        total, sizes = len(edges.tails), self.graph.sizes
        drawn = (
            random.integers(total, size=count * size) if count * size < total else random.permutation(total)
        )
        for chosen in (drawn[span].astype(edges.offsets.dtype) for span in batches(len(drawn), size)):
            heads, relations = edges.offsets.searchsorted(chosen, "right") - 1, edges.relations[chosen]
            bounds = edges.offsets[heads], edges.offsets[heads + 1]
            runs = (first_at_least(edges.relations, *bounds, relations + np.int32(end)) for end in (0, 1))
            others, usable = _draw_unseen(
                edges.tails, *runs, range(sizes.first_row, sizes.nodes), random.random(len(chosen))
            )
            order = np.flatnonzero(usable & self.is_own[heads])
            order = order[relations[order].argsort(kind="stable")]
            triples = np.stack([heads, edges.tails[chosen], others], 1)[order]
            nodes, places = renumber(order[:0], triples.ravel(), sizes.nodes)
            present, counts = np.unique(relations[order].astype(np.int64), return_counts=True)
            yield TripleBatch(
                nodes, self._moved(places).view(-1, 3), len(chosen), self._moved(present), counts.tolist()
            )

    def _random(self, *key: int | str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.config.seed, *key))

    def _moved(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.group.device)


def _expanded(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every number in these ranges: which range it is in, and the number."""
    members = span_numbers(starts, stops)
    return members, np.arange(len(members)) + (stops - np.cumsum(stops - starts))[members]


def _draw_unseen(
    known: np.ndarray, starts: np.ndarray, stops: np.ndarray, allowed: range, uniform: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    drawn, exists = draw_unseen(
        *map(torch.from_numpy, (known, starts, stops)), allowed, torch.from_numpy(uniform)
    )
    return drawn.numpy(), exists.numpy()


def _without(users: np.ndarray, items: np.ndarray) -> EdgeFilter:
    """Leaves out these interactions, in both directions, since a target must not be its own evidence."""
    targets = pair_keys(users, items)

    def keep(edges: Edges) -> np.ndarray:
        ends = np.minimum(edges.heads, edges.tails), np.maximum(edges.heads, edges.tails)
        return (edges.relations > LIKED_BY) | ~np.isin(pair_keys(*ends), targets)

    return keep
