"""All that the ranker reads about a candidate: the models' scores, the path counts, and a few statistics."""

from collections.abc import Mapping, Sequence

import numpy as np

from dglkg.models.hybrid.ranker import Input
from dglkg.paths.count.counts import SparseRows
from dglkg.paths.count.route_counts import PROFILE, PathCounts, Reach
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer

# The part that is never left out.
BASE = "statistics"
IS_NEW = Input("item is new", BASE, is_flag=True)
QUERIES_AT_ONCE = 64
PRIORS = {"kgat": 1.0, "users": 0.5, "facts": 0.3, "friends": 0.3, "peers": 0.2, "interests": 0.2}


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
        interactions = routes.interactions
        self.popularity = interactions.sum(0)
        self.is_new = self.popularity == 0
        facts = np.bincount(routes.catalogue.columns(routes.item_facts[:, 0]), minlength=len(self.is_new))
        activity = np.log1p(np.diff(interactions.indptr)) @ interactions / np.maximum(self.popularity, 1e-9)
        self.item_statistics = {
            Input("item's popularity", BASE, prior=0.1): np.log1p(self.popularity),
            IS_NEW: self.is_new,
            Input("item's facts", BASE): np.log1p(facts),
            Input("activity of the item's users", BASE): activity,
        }
        self.query_inputs = [Input("history's length", BASE), Input("history's popularity", BASE)]
        if "friends" in counts.counts:
            self.query_inputs.append(Input("user's facts", "user facts"))
        if recency:
            self.item_statistics[Input("item's age", "time")] = recency.item_ages
            for name, values in recency.popularity.items():
                self.item_statistics[Input(name, "time", is_count=True)] = values
            self.query_inputs.append(Input("time since the user's last interaction", "time"))
        self._item_table = np.stack(list(self.item_statistics.values()), 1).astype(np.float32)
        available = [
            *(Input(name, name, prior=PRIORS.get(name, 0)) for name in self.models),
            *(Input(name, count.part, True, PRIORS.get(name, 0)) for name, count in counts.counts.items()),
            *self.item_statistics,
            *self.query_inputs,
        ]
        known = {each.name: place for place, each in enumerate(available)}
        # After an update, the data may no longer allow an input. It then reads a last column, of zeros.
        self._places = [known.get(name, -1) for name in names or known]
        self.inputs = [[*available, Input("missing", BASE)][place] for place in self._places]

    def values(self, reach: Reach, columns: np.ndarray) -> np.ndarray:
        """(queries, n, inputs) values for (queries, n) item columns. Those of padding (-1) mean nothing."""
        pairs = [_model_scores(model, reach.queries, columns) for model in self.models.values()]
        pairs += [reach.at(name, columns) for name in self.counts.counts]
        of_queries = self._query_statistics(reach)[:, None].repeat(columns.shape[1], 1)
        parts = [np.stack(pairs, 2), self._item_table[columns], of_queries]
        return np.concatenate(parts, 2, dtype=np.float32).take(self._places, 2)

    def final_values(
        self, queries: Queries, columns: np.ndarray, values: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        """The final ranker's inputs: the first one's `values`, the slow models' scores, and its `scores`."""
        slow = [_model_scores(model, queries, columns) for model in self.slow_models.values()]
        return np.dstack([values, *slow, scores])

    def _query_statistics(self, reach: Reach) -> np.ndarray:
        """A row for each query, with its `query_inputs` and then a zero."""
        history = reach.history
        statistics = [np.log1p(history.lengths), _row_means(history, self._item_table[:, 0])]
        if "friends" in self.counts.counts:
            statistics.append(np.log1p(reach.starts(PROFILE).lengths))
        if self.counts.recency:
            in_a_visit = np.diff(reach.queries.visit.indptr) > 0
            statistics.append(self.counts.recency.user_ages[reach.queries.users] * ~in_a_visit)
        return np.stack([*statistics, np.zeros(len(reach.queries))], 1)


def _model_scores(model: Scorer, queries: Queries, columns: np.ndarray) -> np.ndarray:
    """A model's scores for (queries, n) item columns. They are 0 for a query that it knows nothing of."""
    scores, asked = np.zeros(columns.shape, np.float32), (columns >= 0) & model.knows(queries)[:, None]
    if asked.any():
        scores[asked] = model.score_pairs(queries, asked.nonzero()[0], columns[asked])
    return scores


def _row_means(rows: SparseRows, by_column: np.ndarray) -> np.ndarray:
    return np.bincount(rows.rows, by_column[rows.columns], len(rows.lengths)) / np.maximum(rows.lengths, 1)
