"""The ranker's inputs that are about the item alone, or about the user alone."""

from collections.abc import Callable

import numpy as np

from dglkg.models.hybrid.ranker import Input
from dglkg.paths.count.matrices import row_slices
from dglkg.paths.count.route_counts import PROFILE, PathCounts, Reach
from dglkg.paths.count.routes import Routes
from dglkg.scoring.pieces import item_totals

# The part that is never left out.
BASE = "statistics"
IS_NEW = Input("item is new", BASE, is_flag=True)
PRIOR_USERS = 10  # An item's share of returning users starts at the usual one, with the weight of this many.


def item_statistics(counts: PathCounts) -> dict[Input, np.ndarray]:
    """Each input's value for every item."""
    routes, recency, (users, popularity) = counts.routes, counts.recency, item_totals(counts.routes.data)
    activity = routes.array("activity", lambda: _total_activity(routes))
    found = {
        Input("item's popularity", BASE, prior=0.1): np.log1p(popularity),
        IS_NEW: popularity == 0,
        Input("item's facts", BASE): np.log1p(routes.fact_counts),
        Input("activity of the item's users", BASE): activity / np.maximum(popularity, 1e-9),
    }
    if not recency:
        return found
    found[Input("item's age", "time")] = recency.item_ages
    found[Input("time since the item's last like", "time", is_count=True)] = recency.idle_ages
    found |= {Input(name, "time", is_count=True): each for name, each in recency.popularity.items()}
    if usual := recency.returning.sum() / users.sum():
        shares = (recency.returning + PRIOR_USERS * usual) / (users + PRIOR_USERS)
        found[Input("share of the item's users who come back", "repeats")] = np.log(shares)
        found[Input("item's likes for each user", "repeats")] = np.log((recency.likes + 1) / (users + 1))
        for name in recency.popularity:
            found[Input(f"{name} of regulars", "repeats", is_count=True)] = recency.among_regulars[name]
        for name in recency.popularity:
            found[Input(f"{name} of repeats", "repeats", is_count=True)] = recency.as_repeat[name]
    return found


def query_statistics(counts: PathCounts) -> dict[Input, Callable[[Reach], np.ndarray]]:
    """What computes each input for a batch of queries."""
    popularity = np.log1p(item_totals(counts.routes.data).weights)

    def mean_popularity(reach: Reach) -> np.ndarray:
        rows = reach.history
        return np.bincount(rows.rows, popularity[rows.columns], rows.height) / np.maximum(rows.lengths, 1)

    found: dict[Input, Callable[[Reach], np.ndarray]] = {
        Input("history's length", BASE): lambda reach: np.log1p(reach.history.lengths),
        Input("history's popularity", BASE): mean_popularity,
    }
    if counts.reads_profiles:
        found[Input("user's facts", "user facts")] = lambda reach: np.log1p(reach.starts(PROFILE).lengths)
    if counts.recency:
        found[Input("time since the user's last interaction", "time")] = _age_of_last_like
        found[Input("user's moments", "time")] = lambda reach: np.log1p(reach.likes.moments)
        if counts.recency.returning.any():
            found[Input("user's likes for each item", "repeats")] = _likes_for_each_item
    return found


def _total_activity(routes: Routes) -> np.ndarray:
    """For each item, the weighted sum of its users' log numbers of interactions."""
    histories, totals = routes.users.onward, np.zeros(routes.catalogue.size)
    for piece in map(histories.take, row_slices(histories)):
        totals += np.log1p(piece.lengths) @ piece.to_scipy()
    return totals


def _age_of_last_like(reach: Reach) -> np.ndarray:
    """It is 0 for a request with items of its own, and 1 for someone with no likes."""
    likes, recency = reach.queries.likes, reach.counts.recency
    assert recency
    ages = recency.ages(np.append(likes.times, 0)[likes.offsets[1:] - 1])
    return np.where(reach.likes.lengths, 0 if reach.queries.requested else ages, 1)


def _likes_for_each_item(reach: Reach) -> np.ndarray:
    return np.log((reach.likes.lengths + 1) / (reach.history.lengths + 1))
