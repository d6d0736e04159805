"""Explain a score that comes from path counts.

A count is a sum over paths, so each path is credited with its share of what its counts added to the score.
Paths that differ only in which other user they pass through are one *family*, for which one of them stands.
A hop to an item that people chose next, or together with it, is in the same family as the paths through them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import LIKED_BY, LIKES
from dglkg.explain.select.legs import FACT, NONE, SOMEONE, Graph, Legs, find_legs, whole_paths
from dglkg.graph.paths import Paths
from dglkg.paths.count.route_counts import PROFILE, PathCount, PathCounts, Reach
from dglkg.scoring.lists import batches
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Explainer

OFFERED_PER_SHOWN = 8  # how many families are offered for each reason that is shown
ITEMS_AT_ONCE = 16  # A family has a number for each of the items that are explained together.


class Shape(NamedTuple):
    """What the paths of several counts have in common."""

    earlier: str | None  # the count that reaches their starts, if they have five hops
    hops: tuple[int, int, int]  # the relations into the start, the shared node and the item

    @property
    def is_from_history(self) -> bool:
        return self.earlier is None and self.hops[0] == LIKES


class Offered(NamedTuple):
    """Families, with a row for each. Steps and hops are as `whole_paths` takes them."""

    places: np.ndarray  # the item's place among those asked for
    steps: np.ndarray  # [families, 5]. A short path has only the last three.
    hops: np.ndarray
    shares: np.ndarray
    has_raised: np.ndarray  # whether the family raised the score

    def where(self, rows: np.ndarray) -> "Offered":
        return Offered(*(array[rows] for array in self))


NOTHING = Offered(
    np.zeros(0, int), np.zeros((0, 5), int), np.zeros((0, 5), int), np.zeros(0), np.zeros(0, bool)
)


class CountExplainer(Explainer):
    """Explains by the counts with these names. A subclass may say how much each one matters."""

    name = "walk"
    weight_meaning = "A path's weight is its share of the weighted count of short paths to the item."
    weights_are_shares = True

    @classmethod
    def of(cls, data: Dataset, names: Sequence[str], arrays: Mapping[str, np.ndarray] | None = None) -> Self:
        """An explainer that needs no model. `arrays` are those of routes that exist already."""
        needed = {"users", "facts", *names}
        return cls(PathCounts(data, ("relations", "time", "repeats"), names=needed, arrays=arrays), names)

    def __init__(self, counts: PathCounts, names: Sequence[str]) -> None:
        self.all_counts, self.routes, self.data = counts, counts.routes, counts.routes.data
        by_name, users = counts.counts, counts.routes.users
        self.counts = [by_name[name] for name in names if name in by_name]
        self.short = [count for count in self.counts if count.start not in by_name]
        self.long = [count for count in self.counts if count.start in by_name]
        shapes = {name: _shape(count, by_name) for name, count in by_name.items()}
        self.shapes = list(dict.fromkeys(shapes.values()))
        self.shape_of = {name: self.shapes.index(shape) for name, shape in shapes.items()}
        self.graph = Graph(
            self.data.triples, users.back, users.shared_nodes, users.shared_degrees, self.data.n_users
        )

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
        offered = self._offer(reach, self.short, columns, credits, OFFERED_PER_SHOWN * wanted)
        # A longer path is looked for only where no short one raised the score.
        lacking = np.flatnonzero(np.bincount(offered.places, offered.has_raised, len(columns)) == 0)
        if len(lacking) and self.long:
            credits = {name: credit[lacking] for name, credit in credits.items()}
            # Each long path costs a search for its first hops, so fewer of them are offered.
            longer = self._offer(reach, self.long, columns[lacking], credits, wanted + 1)
            longer = longer._replace(places=lacking[longer.places]).where(longer.has_raised)
            offered = _joined([offered.where(~np.isin(offered.places, longer.places)), longer])
            offered = offered.where(np.argsort(offered.places, kind="stable"))
        nodes, relations = whole_paths(self._user(reach), offered.steps, offered.hops, self.graph)
        paths = Paths(offered.places, nodes, relations, np.log(offered.shares)).where(nodes[:, 0] >= 0)
        return [paths.of_pair(place) for place in range(len(columns))]

    def score_drop(self, query: Queries, column: int, removed: Paths) -> float:
        """The counts lose every leg that uses one of the edges. Degrees, and any other evidence, stay."""
        reach, columns, lost = Reach(self.all_counts, query), np.array([column], np.int64), {}
        size, item = self.data.n_nodes + 1, self.data.catalogue.nodes(column)
        gone = [head * size + tail for head, _, tail in removed.edges()]
        for count in self.counts:
            starts, shared, values = find_legs(reach, count, columns)
            nodes = np.stack(np.broadcast_arrays(self._user(reach), starts, shared, item))
            lost[count.name] = float(values[np.isin(nodes[:-1] * size + nodes[1:], gone).any(0)].sum())
        return self.drop(reach, columns, lost)

    def _user(self, reach: Reach) -> int:
        return int(reach.queries.start_nodes(self.data)[0])

    def _offer(
        self,
        reach: Reach,
        counts: list[PathCount],
        columns: np.ndarray,
        per_unit: Mapping[str, np.ndarray],
        limit: int,
    ) -> Offered:
        """Each item's best families on these counts, best first. `per_unit` is as `credits` gives it."""
        found = [NOTHING]
        for batch in batches(len(columns), ITEMS_AT_ONCE):
            units = {count.name: per_unit[count.name][batch] for count in counts}
            if not (reaching := [count for count in counts if units[count.name].any()]):
                continue
            shapes, families = self._families(reach, reaching, columns[batch], units)
            # A family that lowered the score is offered only if there is nothing else.
            credits = families.values.T
            has_raised = credits.max(1, initial=0) > 0
            credits = np.where(has_raised[:, None], np.maximum(credits, 0), credits != 0)
            best = np.argsort(-credits, 1, kind="stable")[:, :limit]
            places, ranks = np.take_along_axis(credits, best, 1).nonzero()
            rows, items = best[places, ranks], self.data.catalogue.nodes(columns[batch][places])
            steps, hops = self._steps(reach, shapes[rows], families.where(rows), items)
            shares = credits[places, rows] / credits.sum(1, np.float64)[places]
            found.append(Offered(batch.start + places, steps, hops, shares, has_raised[places]))
        return _joined(found)

    def _families(
        self, reach: Reach, counts: list[PathCount], columns: np.ndarray, per_unit: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, Legs]:
        """The place of each family's shape, and its leg, whose values are what it added to the scores."""
        user, items, found = self._user(reach), self.data.catalogue.nodes(columns), []
        for count in counts:
            through_people, from_profile = count.route.kind != "facts", count.start == PROFILE
            legs = find_legs(reach, count, columns, through_people and not from_profile, user)
            legs = _heaviest_people(legs) if through_people and from_profile else legs
            found.append(legs._replace(values=legs.values * per_unit[count.name]))
        starts, shared, values = map(np.concatenate, zip(*found, strict=True))
        shapes = np.repeat(
            [self.shape_of[count.name] for count in counts], [len(each.starts) for each in found]
        )

        size = self.data.n_nodes - SOMEONE
        keys = (shapes * size + starts) * size + shared
        order = keys.argsort()
        firsts = np.flatnonzero(np.diff(keys[order], prepend=SOMEONE - 1))
        values, rows = np.add.reduceat(values[order], firsts), order[firsts]
        shapes, starts, shared = shapes[rows], starts[rows], shared[rows]

        # No path visits a node twice. But all those that set out from the item itself rest on one hop, which
        # says that the user has had it, so the first of them takes their credit.
        is_own = (starts[:, None] == items) & (values != 0)
        is_again = is_own & np.array([shape.is_from_history for shape in self.shapes])[shapes, None]
        rows, places = is_again.nonzero()
        again = np.bincount(places, values[rows, places], len(items))
        values[is_own | (shared[:, None] == items) | (starts == user)[:, None]] = 0
        places, firsts = np.unique(places, return_index=True)
        values[rows[firsts], places] = again[places]
        return shapes, Legs(starts, shared, values)

    def _steps(
        self, reach: Reach, shapes: np.ndarray, legs: Legs, items: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The steps and the hops of the paths that end with these legs."""
        starts, shared, _ = legs
        steps, hops = np.full((2, len(starts), 5), NONE)
        steps[:, 2], steps[:, 3], steps[:, 4] = starts, np.where(shared == starts, NONE, shared), items
        hops[:, 2:] = np.array([shape.hops for shape in self.shapes])[shapes]
        for number, (earlier, _) in enumerate(self.shapes):
            if not earlier:
                steps[(shapes == number) & (starts == items), 3:] = NONE
            elif len(rows := np.flatnonzero(shapes == number)):
                # The start is an item that another count reached. Take that count's heaviest way there.
                columns, count = self.data.catalogue.columns(starts[rows]), self.all_counts.counts[earlier]
                ways = self._offer(reach, [count], columns, {earlier: np.ones(len(rows), np.float32)}, 1)
                steps[rows, 0] = self._user(reach)  # With no way there, the path is dropped as a circle.
                rows = rows[ways.places]
                steps[rows, :3], hops[rows, :3] = ways.steps[:, 2:], ways.hops[:, 2:]
        return steps, hops


def _shape(count: PathCount, counts: Mapping[str, PathCount]) -> Shape:
    into_start, into_user = (FACT, FACT) if count.start == PROFILE else (LIKES, LIKED_BY)
    hops = (into_start, FACT, FACT) if count.route.kind == "facts" else (into_start, into_user, LIKES)
    return Shape(count.start if count.start in counts else None, hops)


def _heaviest_people(legs: Legs) -> Legs:
    """Of the legs from a profile, give the heaviest of each family the values of all. Friends are one."""
    families, values = np.where(legs.starts == legs.shared, NONE, legs.starts), np.zeros_like(legs.values)
    for family in np.unique(families):
        rows = np.flatnonzero(families == family)
        values[rows[legs.values[rows].argmax(0)], np.arange(values.shape[1])] = legs.values[rows].sum(0)
    return legs._replace(values=values).where(np.flatnonzero(values.any(1)))


def _joined(parts: list[Offered]) -> Offered:
    return Offered(*map(np.concatenate, zip(*parts, strict=True)))
