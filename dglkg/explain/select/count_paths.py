"""Explain a score that comes from path counts.

A count is a sum over paths, so each path is credited with its share of what its counts added to the score.
Paths that differ only in which other user they pass through are one *family*, for which the heaviest stands.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import LIKED_BY, LIKES, encode_relation
from dglkg.graph.paths import Paths
from dglkg.paths.count.legs import Legs, find_legs
from dglkg.paths.count.route_counts import PROFILE, PathCount, PathCounts, Reach
from dglkg.scoring.explainer import Explainer
from dglkg.scoring.queries import Queries

MAX_HOPS = 5
OFFERED_PER_SHOWN = 8  # how many families are offered for each reason that is shown
FACT = -2  # marks a hop whose relation has yet to be looked up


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
        return cls(PathCounts(data, without=("relations", "user facts", "time")), names)

    def __init__(self, counts: PathCounts, names: Sequence[str]) -> None:
        self.all_counts, self.routes, self.data = counts, counts.routes, counts.routes.data
        by_name = counts.counts
        self.counts = [by_name[name] for name in names if name in by_name]
        self.short = [count for count in self.counts if count.start not in by_name]
        self.long = [count for count in self.counts if count.start in by_name]

        heads, _, tails = self.routes.facts.T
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
        size, item = self.data.n_nodes + 1, self.data.catalogue.nodes(column)
        gone = [head * size + tail for head, _, tail in removed.edges()]
        for count in self.counts:
            legs = find_legs(reach, count, columns)
            starts, shared = self._start_nodes(count, legs), count.route.shared_nodes[legs.shared]
            hops = [
                query.start_nodes(self.data) * size + starts,
                starts * size + shared,
                shared * size + item,
            ]
            lost[count.name] = float(legs.counted_by(count, columns)[np.isin(hops, gone).any(0)].sum())
        return self.drop(reach, columns, lost)

    def _families(
        self, reach: Reach, counts: list[PathCount], columns: np.ndarray, per_unit: Mapping[str, np.ndarray]
    ) -> Families:
        """The families of these counts. `per_unit` is as `credits` gives it."""
        found = []
        # Counts with the same start and route have the same legs, which are found once.
        legs_of: dict[tuple[str, int], tuple[PathCount, Legs, list[np.ndarray]]] = {}
        user, items = reach.queries.start_nodes(self.data), self.data.catalogue.nodes(columns)
        for count in counts:
            if (credit := per_unit[count.name]).any():
                if (key := (count.start, id(count.route))) not in legs_of:
                    legs_of[key] = count, find_legs(reach, count, columns), []
                _, legs, credits = legs_of[key]
                credits.append(legs.counted_by(count, columns) * credit[legs.places])
        for count, legs, credits in legs_of.values():
            starts, shared = self._start_nodes(count, legs), count.route.shared_nodes[legs.shared]
            number = np.full(len(starts), [each.name for each in self.counts].index(count.name))
            is_simple = (shared != user) & (starts != user) & (starts != items[legs.places])
            is_simple &= shared != items[legs.places]
            found.append(Families(legs.places, starts, shared, np.sum(credits, 0), number).where(is_simple))
        return self._merged(_joined(found))

    def _merged(self, legs: Families) -> Families:
        """Add up the credits of legs that are in the same family."""
        through_users = np.array([self._is_through_users(count) for count in self.counts], bool)[legs.counts]
        from_profile = np.array([count.start == PROFILE for count in self.counts], bool)[legs.counts]
        # A friend is both the start and the shared node, and all friends are one family.
        starts = np.where(through_users & (legs.starts == legs.shared), -1, legs.starts)
        kinds = 4 * legs.places + 2 * from_profile + through_users
        keys = np.stack([np.where(through_users, -1, legs.shared), starts, kinds])
        order = np.lexsort((-legs.credits, *keys))
        firsts = np.flatnonzero(np.diff(keys[:, order], prepend=-2).any(0))
        credits = np.add.reduceat(legs.credits[order], firsts) if len(order) else legs.credits
        return legs.where(order[firsts])._replace(credits=credits)

    def _paths_to(self, reach: Reach, place: int, column: int, families: Families, limit: int) -> Paths:
        """The paths that stand for one item's best families. One that lowered the score is offered only
        if there is nothing else."""
        credits = families.credits
        credits = np.maximum(credits, 0) if (credits > 0).any() else np.full(len(credits), 1.0)
        rows = np.argsort(-credits, kind="stable")[: min(limit, np.count_nonzero(credits))]
        nodes, relations = np.full((len(rows), MAX_HOPS + 1), -1), np.full((len(rows), MAX_HOPS), -1)
        for row, family in enumerate(zip(*families.where(rows), strict=True)):
            _, start, shared, _, count = family
            path, hops = self._path(
                reach, self.counts[count], start, shared, self.data.catalogue.nodes(column)
            )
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
            legs = find_legs(reach, earlier, columns)
            if not len(legs.places):
                return [], []
            best = legs.counted_by(earlier, columns).argmax()
            leg = self._start_nodes(earlier, legs)[best], earlier.route.shared_nodes[legs.shared[best]]
            nodes, relations = self._path(reach, earlier, *leg, start)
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

    def _start_nodes(self, count: PathCount, legs: Legs) -> np.ndarray:
        if count.start == PROFILE:
            return self.routes.profile_nodes[legs.starts].astype(np.int64)
        return self.data.catalogue.nodes(legs.starts)


def _joined(families: list[Families]) -> Families:
    none = Families(*[np.zeros(0, np.int64)] * len(Families._fields))
    return Families(*map(np.concatenate, zip(none, *families, strict=True)))
