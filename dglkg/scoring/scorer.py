"""The scorer: a trained model as serving and evaluation see it."""

from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from dglkg.scoring.explainer import Explainer
from dglkg.scoring.lists import Lists, batches, rows_at_once
from dglkg.scoring.queries import Queries


class Scorer:
    """Scores items for queries. A model's scorer subclasses this, and defines at least `scores`.

    Items are columns, counted from 0 in the order of `Dataset.history`. A scorer is used from many threads
    at once, so it must not change after `__init__`.
    """

    # A scorer that cannot afford the whole catalogue sets this to the number of candidates that it scores
    # for a query. It then defines `top` and `score_pairs` in place of `scores`.
    shortlist: int | None = None
    # False if everyone gets the same scores, which no path from the user can then explain.
    is_personal = True
    # Each item's score for the queries that the model does not know, if not its plain popularity.
    fallback_scores: np.ndarray | None = None

    def __init__(self, config: Any, data: Dataset, weights: dict[str, np.ndarray]) -> None:
        self.config, self.data, self.weights = config, data, weights

    def scores(self, queries: Queries) -> np.ndarray:
        """Every item's score for each query, as [queries, items]. Higher is better."""
        raise NotImplementedError(f"{type(self).__name__} must define scores(queries)")

    @property
    def name(self) -> str:
        return self.config.model

    @property
    def batch_size(self) -> int:
        """How many queries `top` should be given at once."""
        return rows_at_once(self.data.n_items)

    def knows(self, queries: Queries) -> np.ndarray:
        """For which queries the model has anything to go by. The others are served popular items."""
        return queries.has_history

    def score_pairs(self, queries: Queries, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The score of item `columns[n]` for query `rows[n]`. The rows are in ascending order."""
        found = np.empty(len(rows), np.float32)
        for batch in batches(len(queries), rows_at_once(self.data.n_items)):
            span = slice(*np.searchsorted(rows, [batch.start, batch.stop]))
            found[span] = np.asarray(self.scores(queries[batch]))[rows[span] - batch.start, columns[span]]
        return found

    def top(self, queries: Queries, excluded: sp.csr_array, allowed: np.ndarray | None, k: int) -> Lists:
        """At least the k best items for each query, in any order, or all that qualify if they are fewer.

        Args:
            excluded: [queries, items], with an entry for each item that a query must not get.
            allowed: A mask of the only items that may be chosen, or None for all.
        """
        from dglkg.scoring.top import best_of  # It imports torch, which `--help` must not wait for.

        # This is a copy, since `best_of` overwrites it and a model may have returned its own weights.
        return best_of(
            np.array(np.asarray(self.scores(queries)), np.float32, order="C"), excluded, allowed, k
        )

    def with_shortlist(self, length: int) -> Self:
        """This scorer with another number of candidates. One that scores every item is unchanged."""
        if self.shortlist is None:
            return self
        changed = copy(self)
        changed.shortlist = length
        return changed

    def for_validation(self) -> "Scorer":
        """What is measured on the validation split. A model that was fitted on it gives a stand-in."""
        return self

    def similar(
        self, columns: np.ndarray, excluded: sp.csr_array, allowed: np.ndarray | None, k: int
    ) -> Lists:
        """Like `top`, for the items most like each of these: by default, for someone who liked only it."""
        return self.top(Queries.of_items(self.data, columns), excluded, allowed, k)

    @property
    def explainer(self) -> Explainer | None:
        """What finds the paths behind this model's scores, if it has any."""
        return None

    def export(self, folder: Path) -> dict[str, Any]:
        """Write the model's vectors into the folder, and return a summary of them."""
        raise DglkgError(
            f"the scores of {self.name} are not inner products of vectors; export a KGAT run or a hybrid one"
        )

    def earlier_stages(self) -> dict[str, "Scorer"]:
        """For a model with several stages: the simpler scorers that it builds on, which `evaluate` shows."""
        return {}

    def details(self) -> dict[str, Any]:
        """Further entries for the result of `evaluate`."""
        return {}
