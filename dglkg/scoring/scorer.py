"""What a trained model provides: a scorer for serving and evaluation, and perhaps an explainer."""

from abc import ABC, abstractmethod
from copy import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from dglkg.graph.paths import Paths
from dglkg.scoring.lists import Lists, batches, rows_at_once
from dglkg.scoring.queries import Queries


class Explainer(ABC):
    """Finds the paths behind a model's scores. Every `query` here is a batch of exactly one.

    A model only finds and weighs paths. Merging, choosing and wording them is shared, in `explain/`.
    A path begins at `query.start_nodes(data)`, ends at the item's node, and visits no node twice.
    """

    name: str  # the model whose paths these are
    weight_meaning: str  # a sentence for readers, on what a path's weight is
    # Set this if the weights are already shares of a whole, of which `paths` may return only a part.
    # Otherwise a reason's share is of the paths that are returned.
    weights_are_shares = False

    @abstractmethod
    def paths(self, query: Queries, columns: np.ndarray, wanted: int) -> list[Paths]:
        """The candidate paths to each of these items, with their log weights.

        Up to `wanted` reasons will be shown for an item. Return more candidates than that, since some will
        be merged, and others hidden or found to say little.
        """

    def support(self, query: Queries, paths: Paths) -> np.ndarray | float:
        """How much each of one item's paths speaks for it beyond what its weight says, in log weight."""
        return 0.0

    @abstractmethod
    def score_drop(self, query: Queries, column: int, removed: Paths) -> float:
        """How far the item's score falls without the edges of these paths. It measures faithfulness."""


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
        scores = np.array(np.asarray(self.scores(queries)), np.float32, order="C")
        return best_of(scores, excluded, allowed, k)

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

    def export(self, folder: Path, users: Queries) -> dict[str, Any]:
        """Write the vectors of the items and of these users into the folder, and return a summary of them."""
        raise DglkgError(
            f"the scores of {self.name} are not inner products of vectors; export a KGAT run or a hybrid one"
        )

    def earlier_stages(self) -> dict[str, "Scorer"]:
        """For a model with several stages: the simpler scorers that it builds on, which `evaluate` shows."""
        return {}

    def details(self) -> dict[str, Any]:
        """Further entries for the result of `evaluate`."""
        return {}
