"""List the paths that a count sums. A *leg* is their last two hops: a start, a shared node and an item."""

from typing import NamedTuple

import numpy as np

from dglkg.paths.count.counts import SparseRows
from dglkg.paths.count.route_counts import EDGE_LIMIT, PathCount, Reach


class Legs(NamedTuple):
    """The legs from one query to some items, on one route. Each array has an entry for each leg."""

    places: np.ndarray  # the item's place among those asked for
    starts: np.ndarray  # a row of the route's first hop
    shared: np.ndarray  # a column of it
    weights: np.ndarray  # the product of the start's weight and the two hops' entries

    def counted_by(self, count: PathCount, columns: np.ndarray) -> np.ndarray:
        """What each leg adds to this count of its item."""
        factors = count.start_factors[self.starts] * count.shared_factors[self.shared]
        return self.weights * factors * count.item_factors[columns[self.places]]


def find_legs(reach: Reach, count: PathCount, columns: np.ndarray) -> Legs:
    """The legs of a count for a single query. They are the same for all counts of that start and route."""
    route, (starts, start_weights) = count.route, reach.starts(count.start).row(0)
    # As in the count itself, a very long history is followed from its strongest starts only.
    order = np.argsort(-start_weights * count.start_factors[starts], kind="stable")
    edges = route.first.offsets[starts[order] + 1] - route.first.offsets[starts[order]]
    order = order[np.cumsum(edges) - edges < EDGE_LIMIT]
    origins, outward = _entries(route.first, starts[order])
    places, inward = _entries(route.back, columns)

    # Join the two hops on their shared node.
    by_node = np.argsort(route.back.columns[inward], kind="stable")
    nodes, reached = route.back.columns[inward][by_node], route.first.columns[outward]
    first, second = _ranges(np.searchsorted(nodes, reached), np.searchsorted(nodes, reached, "right"))
    origins, second = order[origins[first]], by_node[second]
    weights = start_weights[origins] * route.first.values[outward[first]] * route.back.values[inward[second]]
    return Legs(places[second], starts[origins].astype(np.int64), reached[first].astype(np.int64), weights)


def _entries(matrix: SparseRows, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each entry in these rows: which of the rows it is in, and its place in the matrix."""
    return _ranges(matrix.offsets[rows], matrix.offsets[rows + 1])


def _ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each number in these ranges: which range it is in, and the number."""
    lengths = stops - starts
    owners = np.repeat(np.arange(len(starts)), lengths)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(lengths))[owners]
