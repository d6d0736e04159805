"""What a model provides so that its recommendations can be explained.

A model only finds and weighs paths. Merging, choosing and wording them is shared, in `explain/reasons.py`.
"""

from abc import ABC, abstractmethod

import numpy as np

from dglkg.graph.paths import Paths
from dglkg.scoring.queries import Queries


class Explainer(ABC):
    """Finds the paths behind a model's scores. Every `query` here is a batch of exactly one.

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
