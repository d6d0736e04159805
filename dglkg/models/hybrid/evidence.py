"""All that the ranker reads about a candidate: the models' scores, the path counts, and a few statistics."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from dglkg.models.hybrid.ranker import Input
from dglkg.paths.count.counts import SparseRows
from dglkg.paths.count.matrices import row_slices
from dglkg.paths.count.route_counts import PROFILE, PathCounts, Reach
from dglkg.scoring.pieces import LARGE_ROWS, item_totals
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer

# The part that is never left out.
BASE = "statistics"
IS_NEW = Input("item is new", BASE, is_flag=True)
QUERIES_AT_ONCE = 64
PRIOR_USERS = 10  # An item's share of returning users starts at the usual one, with the weight of this many.
PRIORS = {"kgat": 1.0, "users": 0.5, "facts": 0.3, "friends": 0.3, "peers": 0.2, "interests": 0.2}
PRIORS |= {"ever, again": 0.3, "lately, again": 0.1}


class Evidence:
    """The inputs of the ranker, by name.

    Args:
        counts: The path counts.
        models: The scorers whose scores are inputs, by the name of their part.
        names: The inputs that a fitted ranker expects, in order. By default, all that the data allows.
    """

    def __init__(
        self, counts: PathCounts, models: Mapping[str, Scorer], names: Sequence[str] | None = None
    ) -> None:
        self.counts = counts
        self.models = {name: model for name, model in models.items() if not model.shortlist}
        # These cannot afford to score a catalogue. They propose nothing, and score only the finalists.
        self.slow_models = {name: model for name, model in models.items() if model.shortlist}
        routes, recency = counts.routes, counts.recency
        self.popularity, histories = item_totals(routes.data).weights, routes.users.onward
        self.is_new = self.popularity == 0
        activity = routes.array("activity", lambda: _column_sums(histories, np.log1p(histories.lengths)))
        self.item_statistics = {
            Input("item's popularity", BASE, prior=0.1): np.log1p(self.popularity),
            IS_NEW: self.is_new,
            Input("item's facts", BASE): np.log1p(routes.fact_counts),
            Input("activity of the item's users", BASE): activity / np.maximum(self.popularity, 1e-9),
        }
        self.query_statistics: dict[Input, Callable[[Reach], np.ndarray]] = {
            Input("history's length", BASE): lambda reach: np.log1p(reach.history.lengths),
            Input("history's popularity", BASE): lambda reach: _means(reach.history, self._item_table[:, 0]),
        }
        if counts.reads_profiles:
            self.query_statistics[Input("user's facts", "user facts")] = _number_of_facts
        if recency:
            users = item_totals(routes.data).users
            usual = recency.returning.sum() / users.sum()
            self.item_statistics |= {
                Input("item's age", "time"): recency.item_ages,
                Input("time since the item's last like", "time", is_count=True): recency.idle_ages,
                **{Input(name, "time", is_count=True): each for name, each in recency.popularity.items()},
            }
            self.query_statistics |= {
                Input("time since the user's last interaction", "time"): _age_of_last_like,
                Input("user's moments", "time"): lambda reach: np.log1p(reach.likes.moments),
            }
            if usual:
                shares = (recency.returning + PRIOR_USERS * usual) / (users + PRIOR_USERS)
                self.item_statistics |= {
                    Input("share of the item's users who come back", "repeats"): np.log(shares),
                    Input("item's likes for each user", "repeats"): np.log((recency.likes + 1) / (users + 1)),
                }
                for whose, trends in {
                    "regulars": recency.among_regulars,
                    "repeats": recency.as_repeat,
                }.items():
                    for name, each in trends.items():
                        self.item_statistics[Input(f"{name} of {whose}", "repeats", is_count=True)] = each
                self.query_statistics[Input("user's likes for each item", "repeats")] = _likes_for_each_item
        self._item_table = np.stack(list(self.item_statistics.values()), 1).astype(np.float32)
        available = [
            *(Input(name, name, prior=PRIORS.get(name, 0)) for name in self.models),
            *(Input(name, count.part, True, PRIORS.get(name, 0)) for name, count in counts.counts.items()),
            *self.item_statistics,
            *self.query_statistics,
        ]
        known = {each.name: place for place, each in enumerate(available)}
        # After an update, the data may no longer allow an input. It then reads a last column, of zeros.
        self._places = [known.get(name, -1) for name in names or known]
        self.inputs = [[*available, Input("missing", BASE)][place] for place in self._places]

    def values(self, reach: Reach, columns: np.ndarray) -> np.ndarray:
        """(queries, n, inputs) values for (queries, n) item columns. Those of padding (-1) mean nothing."""
        pairs = [_model_scores(model, reach.queries, columns) for model in self.models.values()]
        pairs += [reach.at(name, columns) for name in self.counts.counts]
        statistics = [*(each(reach) for each in self.query_statistics.values()), np.zeros(len(columns))]
        of_queries = np.stack(statistics, 1)[:, None].repeat(columns.shape[1], 1)
        parts = [np.stack(pairs, 2), self._item_table[columns], of_queries]
        return np.concatenate(parts, 2, dtype=np.float32).take(self._places, 2)

    def final_values(
        self, queries: Queries, columns: np.ndarray, values: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        """The final ranker's inputs: the first one's `values`, the slow models' scores, and its `scores`."""
        slow = [_model_scores(model, queries, columns) for model in self.slow_models.values()]
        return np.dstack([values, *slow, scores])


def _number_of_facts(reach: Reach) -> np.ndarray:
    return np.log1p(reach.starts(PROFILE).lengths)


def _age_of_last_like(reach: Reach) -> np.ndarray:
    """It is 0 for a request with items of its own, and 1 for someone with no likes."""
    likes, recency = reach.queries.likes, reach.counts.recency
    assert recency
    ages = recency.ages(np.append(likes.times, 0)[likes.offsets[1:] - 1])
    return np.where(reach.likes.lengths, 0 if reach.queries.requested else ages, 1)


def _likes_for_each_item(reach: Reach) -> np.ndarray:
    return np.log((reach.likes.lengths + 1) / (reach.history.lengths + 1))


def _model_scores(model: Scorer, queries: Queries, columns: np.ndarray) -> np.ndarray:
    """A model's scores for (queries, n) item columns. They are 0 for a query that it knows nothing of."""
    scores, asked = np.zeros(columns.shape, np.float32), (columns >= 0) & model.knows(queries)[:, None]
    if asked.any():
        scores[asked] = model.score_pairs(queries, asked.nonzero()[0], columns[asked])
    return scores


def _means(rows: SparseRows, by_column: np.ndarray) -> np.ndarray:
    return np.bincount(rows.rows, by_column[rows.columns], rows.height) / np.maximum(rows.lengths, 1)


def _column_sums(matrix: SparseRows, by_row: np.ndarray) -> np.ndarray:
    """`by_row @ matrix`."""
    return np.sum([by_row[rows] @ matrix.take(rows).to_scipy() for rows in row_slices(matrix, LARGE_ROWS)], 0)
