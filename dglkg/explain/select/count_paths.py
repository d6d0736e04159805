"""Explain a score that comes from path counts.

A count is a sum over paths, so each path is credited with its share of what its counts added to the score.
A *leg* is a path's last two hops: a start, a shared node and an item.
Paths that differ only in which other user they pass through are one *family*, for which the heaviest stands.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import LIKED_BY, LIKES, encode_relation
from dglkg.graph.paths import Paths
from dglkg.paths.count.route_counts import EDGE_LIMIT, PROFILE, PathCount, PathCounts, Reach
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Explainer

MAX_HOPS = 5
OFFERED_PER_SHOWN = 8  # how many families are offered for each reason that is shown
FACT = -2  # marks a hop whose relation has yet to be looked up


class Legs(NamedTuple):
    """The legs from one query to some items, on one route. Each array has an entry for each leg."""

    places: np.ndarray  # the item's place among those asked for
    starts: np.ndarray  # a row of the route's first hop
    shared: np.ndarray  # a column of it
    weights: np.ndarray  # the product of the start's weight and the two hops' entries
    nodes: np.ndarray  # [3, legs]: the node numbers of the start, the shared node and the item

    def counted_by(self, count: PathCount, columns: np.ndarray) -> np.ndarray:
        """What each leg adds to this count of its item."""
        factors = count.start_factors[self.starts] * count.shared_factors[self.shared]
        return self.weights * factors * count.item_factors[columns[self.places]]


class Families(NamedTuple):
    """Families of legs, with an entry for each. Starts and shared nodes are node numbers."""

    places: np.ndarray  # the item's place among those asked for
    starts: np.ndarray
    shared: np.ndarray
    credits: np.ndarray  # what the family added to the score
    counts: np.ndarray  # the place in `CountExplainer.counts` of a count that has these legs

    def where(self, rows: np.ndarray) -> "Families":
        return Families(*(array[rows] for array in self))


class CountExplainer(Explainer):
    """Explains by the counts with these names. A subclass may say how much each one matters."""

    name = "walk"
    weight_meaning = "A path's weight is its share of the weighted count of short paths to the item."
    weights_are_shares = True

    @classmethod
    def of(cls, data: Dataset, names: Sequence[str] = ("users", "facts, by loyalty")) -> Self:
        """An explainer by three-hop paths, which needs no model."""
        return cls(PathCounts(data, without=("relations", "user facts", "time", "repeats")), names)

    def __init__(self, counts: PathCounts, names: Sequence[str]) -> None:
        self.all_counts, self.routes, self.data = counts, counts.routes, counts.routes.data
        by_name = counts.counts
        self.counts = [by_name[name] for name in names if name in by_name]
        self.short = [count for count in self.counts if count.start not in by_name]
        self.long = [count for count in self.counts if count.start in by_name]

        heads, _, tails = np.concatenate([self.data.triples, self.data.triples[:, ::-1]]).T
        relations = self.data.triples[:, 1]
        relations = np.concatenate([encode_relation(relations), encode_relation(relations, inverse=True)])
        keys = heads.astype(np.int64) * self.data.n_nodes + tails
        order = np.lexsort((relations, keys))
        self._fact_keys, self._fact_relations = keys[order], relations[order]

    def credits(self, reach: Reach, columns: np.ndarray) -> dict[str, np.ndarray]:
        """For each count and each item: what a unit of the count added to the item's score.

        By default, all the counts that reach an item matter equally.
        """
        totals = {count.name: reach.at(count.name, columns[None])[0] for count in self.counts}
        return {name: (total > 0) / np.maximum(total, 1e-30) for name, total in totals.items()}

    def drop(self, reach: Reach, columns: np.ndarray, lost: Mapping[str, float]) -> float:
        """How far the score of the one item in `columns` falls when each count loses this much."""
        return float(sum(lost[name] * credit[0] for name, credit in self.credits(reach, columns).items()))

    def paths(self, query: Queries, columns: np.ndarray, wanted: int) -> list[Paths]:
        reach, columns = Reach(self.all_counts, query), np.asarray(columns, np.int64)
        credits = self.credits(reach, columns)
        families = self._families(reach, self.short, columns, credits)
        # A longer path is looked for only where no short one raised the score.
        lacking = np.setdiff1d(np.arange(len(columns)), families.places[families.credits > 0])
        if len(lacking):
            credits = {name: credit[lacking] for name, credit in credits.items()}
            longer = self._families(reach, self.long, columns[lacking], credits)
            longer = longer._replace(places=lacking[longer.places])
            families = _joined([families, longer.where(longer.credits > 0)])
        # Each long path costs a search for its first hops, so fewer of them are offered.
        limits = np.full(len(columns), OFFERED_PER_SHOWN * wanted)
        limits[lacking] = wanted + 1
        return [
            self._paths_to(reach, place, column, families.where(families.places == place), limits[place])
            for place, column in enumerate(columns)
        ]

    def score_drop(self, query: Queries, column: int, removed: Paths) -> float:
        """The counts lose every leg that uses one of the edges. Degrees, and any other evidence, stay."""
        reach, columns, lost = Reach(self.all_counts, query), np.array([column]), {}
        user, size = query.start_nodes(self.data)[0], self.data.n_nodes + 1
        gone = [head * size + tail for head, _, tail in removed.edges()]
        for count in self.counts:
            legs = _find_legs(reach, count, columns)
            nodes = np.insert(legs.nodes, 0, user, axis=0)
            is_cut = np.isin(nodes[:-1] * size + nodes[1:], gone).any(0)
            lost[count.name] = float(legs.counted_by(count, columns)[is_cut].sum())
        return self.drop(reach, columns, lost)

    def _families(
        self, reach: Reach, counts: list[PathCount], columns: np.ndarray, per_unit: Mapping[str, np.ndarray]
    ) -> Families:
        """The families of these counts. `per_unit` is as `credits` gives it."""
        # Counts with the same start and route have the same legs, which are found once.
        groups = defaultdict(list)
        for count in counts:
            if per_unit[count.name].any():
                groups[count.start, count.route].append(count)
        user, found = reach.queries.start_nodes(self.data), []
        for group in groups.values():
            legs = _find_legs(reach, group[0], columns)
            credits = [legs.counted_by(each, columns) * per_unit[each.name][legs.places] for each in group]
            starts, shared, items = legs.nodes
            number = np.full(len(starts), [each.name for each in self.counts].index(group[0].name))
            is_simple = (starts != user) & (shared != user) & (starts != items) & (shared != items)
            found.append(Families(legs.places, starts, shared, np.sum(credits, 0), number).where(is_simple))
        return self._merged(_joined(found))

    def _merged(self, legs: Families) -> Families:
        """Add up the credits of legs that are in the same family."""
        through_users = np.array([self._is_through_users(count) for count in self.counts], bool)[legs.counts]
        from_profile = np.array([count.start == PROFILE for count in self.counts], bool)[legs.counts]
        # A friend is both the start and the shared node, and all friends are one family.
        starts = np.where(through_users & (legs.starts == legs.shared), -1, legs.starts)
        shared = np.where(through_users, -1, legs.shared)
        keys = np.stack([shared, starts, through_users, from_profile, legs.places])
        order = np.lexsort((-legs.credits, *keys))
        firsts = np.flatnonzero(np.diff(keys[:, order], prepend=-2).any(0))
        credits = np.add.reduceat(legs.credits[order], firsts) if len(order) else legs.credits
        return legs.where(order[firsts])._replace(credits=credits)

    def _paths_to(self, reach: Reach, place: int, column: int, families: Families, limit: int) -> Paths:
        """The paths that stand for one item's best families."""
        credits = families.credits
        # A family that lowered the score is offered only if there is nothing else.
        credits = np.maximum(credits, 0) if (credits > 0).any() else np.full(len(credits), 1.0)
        rows = np.argsort(-credits, kind="stable")[: min(limit, np.count_nonzero(credits))]
        nodes, relations = np.full((len(rows), MAX_HOPS + 1), -1), np.full((len(rows), MAX_HOPS), -1)
        item = self.data.catalogue.nodes(column)
        for row, (_, start, shared, _, count) in enumerate(zip(*families.where(rows), strict=True)):
            path, hops = self._path(reach, self.counts[count], start, shared, item)
            if len(set(path)) == len(path):
                nodes[row, : len(path)], relations[row, : len(hops)] = path, hops
        is_fact = relations == FACT
        keys = nodes[:, :-1][is_fact] * self.data.n_nodes + nodes[:, 1:][is_fact]
        relations[is_fact] = self._fact_relations[np.searchsorted(self._fact_keys, keys)]
        log_shares = np.log(credits[rows] / max(credits.sum(), 1e-30))
        return Paths(np.full(len(rows), place), nodes, relations, log_shares).where(relations[:, 0] >= 0)

    def _path(self, reach: Reach, count: PathCount, start: int, shared: int, item: int) -> tuple[list, list]:
        """The nodes and relations of a whole path that ends with this leg."""
        if earlier := reach.counts.counts.get(count.start):
            # The start is an item that another count reached. Take that count's heaviest way there.
            columns = self.data.catalogue.columns(np.array([start]))
            legs = _find_legs(reach, earlier, columns)
            if not len(legs.places):
                return [], []
            best = legs.counted_by(earlier, columns).argmax()
            nodes, relations = self._path(reach, earlier, *legs.nodes[:, best])
            if not nodes:
                return [], []
        else:
            nodes = [reach.queries.start_nodes(self.data)[0], start]
            relations = [FACT if count.start == PROFILE else LIKES]
        through_users = self._is_through_users(count)
        if shared != start:
            nodes.append(shared)
            relations.append(LIKED_BY if through_users and count.start != PROFILE else FACT)
        return [*nodes, item], [*relations, LIKES if through_users else FACT]

    def _is_through_users(self, count: PathCount) -> bool:
        return count.route.back is self.routes.users.back


def _find_legs(reach: Reach, count: PathCount, columns: np.ndarray) -> Legs:
    """The legs of a count for a single query. They are the same for all counts of that start and route."""
    routes, first, back = reach.counts.routes, count.route.first, count.route.back
    starts, start_weights = reach.starts(count.start).row(0)
    # As in the count itself, a very long history is followed from its strongest starts only.
    order = np.argsort(-start_weights * count.start_factors[starts], kind="stable")
    edges = first.offsets[starts[order] + 1] - first.offsets[starts[order]]
    order = order[np.cumsum(edges) - edges < EDGE_LIMIT]
    starts, start_weights = starts[order], start_weights[order]
    # The entries of the first hop that leave the starts, and those of the second that reach the items.
    origins, outward = _ranges(first.offsets[starts], first.offsets[starts + 1])
    places, inward = _ranges(back.offsets[columns], back.offsets[columns + 1])

    # Join the two hops on their shared node.
    by_node = np.argsort(back.columns[inward], kind="stable")
    sources, reached = back.columns[inward[by_node]], first.columns[outward]
    left, right = _ranges(np.searchsorted(sources, reached), np.searchsorted(sources, reached, "right"))
    origins, shared, outward = origins[left], reached[left], outward[left]
    places, inward = places[by_node[right]], inward[by_node[right]]

    weights = start_weights[origins] * first.values[outward] * back.values[inward]
    starts, item_nodes = starts[origins].astype(np.int64), routes.catalogue.nodes
    start_nodes = routes.profile_nodes[starts] if count.start == PROFILE else item_nodes(starts)
    nodes = np.stack([start_nodes, count.route.shared_nodes[shared], item_nodes(columns[places])])
    return Legs(places, starts, shared, weights, nodes)


def _ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each number in these ranges: which range it is in, and the number."""
    lengths = stops - starts
    owners = np.repeat(np.arange(len(starts)), lengths)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(lengths))[owners]


def _joined(families: list[Families]) -> Families:
    none = Families(*[np.zeros(0, np.int64)] * len(Families._fields))
    return Families(*map(np.concatenate, zip(none, *families, strict=True)))
