"""All that the ranker reads about a candidate: the models' scores, the path counts, and a few statistics."""

from collections.abc import Mapping, Sequence

import numpy as np

from dglkg.models.hybrid.ranker import Input
from dglkg.models.hybrid.statistics import BASE, item_statistics, query_statistics
from dglkg.paths.count.route_counts import PathCounts, Reach
from dglkg.scoring.pieces import item_totals
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer

QUERIES_AT_ONCE = 64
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
        self.popularity = item_totals(counts.routes.data).weights
        self.is_new = self.popularity == 0
        of_items, self._of_queries = item_statistics(counts), query_statistics(counts)
        self._item_table = np.stack(list(of_items.values()), 1, dtype=np.float32)
        available = [
            *(Input(name, name, prior=PRIORS.get(name, 0)) for name in self.models),
            *(Input(name, count.part, True, PRIORS.get(name, 0)) for name, count in counts.counts.items()),
            *of_items,
            *self._of_queries,
        ]
        known = {each.name: place for place, each in enumerate(available) if each.part not in counts.without}
        # After an update, the data may no longer allow an input. It then reads a last column, of zeros.
        self._places = [known.get(name, -1) for name in names or known]
        self.inputs = [[*available, Input("missing", BASE)][place] for place in self._places]

    def values(self, reach: Reach, columns: np.ndarray) -> np.ndarray:
        """(queries, n, inputs) values for (queries, n) item columns. Those of padding (-1) mean nothing."""
        pairs = [_model_scores(model, reach.queries, columns) for model in self.models.values()]
        pairs += [reach.at(name, columns) for name in self.counts.counts]
        statistics = [*(each(reach) for each in self._of_queries.values()), np.zeros(len(columns))]
        of_queries = np.stack(statistics, 1)[:, None].repeat(columns.shape[1], 1)
        parts = [np.stack(pairs, 2), self._item_table[columns], of_queries]
        return np.concatenate(parts, 2, dtype=np.float32).take(self._places, 2)

    def final_values(
        self, queries: Queries, columns: np.ndarray, values: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        """The final ranker's inputs: the first one's `values`, the slow models' scores, and its `scores`."""
        slow = [_model_scores(model, queries, columns) for model in self.slow_models.values()]
        return np.dstack([values, *slow, scores])


def _model_scores(model: Scorer, queries: Queries, columns: np.ndarray) -> np.ndarray:
    """A model's scores for (queries, n) item columns. They are 0 for a query that it knows nothing of."""
    scores, asked = np.zeros(columns.shape, np.float32), (columns >= 0) & model.knows(queries)[:, None]
    if asked.any():
        scores[asked] = model.score_pairs(queries, asked.nonzero()[0], columns[asked])
    return scores
