"""The paths behind a hybrid's scores."""

from collections.abc import Mapping

import numpy as np

from dglkg.explain.select.count_paths import CountExplainer
from dglkg.graph.paths import Paths
from dglkg.models.hybrid.evidence import Evidence
from dglkg.models.hybrid.ranker import Ranker
from dglkg.paths.count.route_counts import Reach
from dglkg.scoring.pieces import is_large
from dglkg.scoring.queries import Queries

# Added to every count's gain, so that an item whose counts the ranker ignores still gets its paths.
LEAST_GAIN = 1e-6


class HybridExplainer(CountExplainer):
    """Credits each count with what the ranker says that it added to the score."""

    name = "hybrid"
    weight_meaning = "A path's weight is its share of what all the paths to the item added to its score."

    def __init__(self, evidence: Evidence, ranker: Ranker) -> None:
        self.evidence, self.ranker, counts = evidence, ranker, evidence.counts
        self.places = {
            each.name: place for place, each in enumerate(evidence.inputs) if each.name in counts.counts
        }
        super().__init__(counts, list(self.places))

    def credits(self, reach: Reach, columns: np.ndarray) -> dict[str, np.ndarray]:
        values = self.evidence.values(reach, columns[None])[0]  # (items, inputs)
        gains = self.ranker.gains(values, list(self.places.values())) + LEAST_GAIN
        per_unit = np.divide(gains, values, out=np.zeros_like(gains), where=values > 0)
        return {name: per_unit[:, place] for name, place in self.places.items()}

    def paths(self, query: Queries, columns: np.ndarray, wanted: int) -> list[Paths]:
        found = super().paths(query, columns, wanted)
        # No count joins the user to these items, so it is KGAT that brought them. Its search
        # holds the whole graph, so a large one goes without.
        missing = [place for place, paths in enumerate(found) if not len(paths.pairs)]
        kgat = self.evidence.models["kgat"]
        if missing and not is_large(self.data) and kgat.knows(query)[0] and kgat.explainer:
            of_kgat = kgat.explainer.paths(query, columns[missing], wanted)
            for place, paths in zip(missing, of_kgat, strict=True):
                total = np.logaddexp.reduce(paths.log_weights, initial=-np.inf)
                found[place] = paths._replace(log_weights=paths.log_weights - total)
        return found

    def drop(self, reach: Reach, columns: np.ndarray, lost: Mapping[str, float]) -> float:
        values = self.evidence.values(reach, columns[None])[0].repeat(2, 0)
        for name, place in self.places.items():
            values[1, place] = max(values[1, place] - lost[name], 0)
        before, after = self.ranker.scores(values)
        return float(before - after)
