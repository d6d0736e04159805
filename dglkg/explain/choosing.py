"""Choose the few paths to show, and put names to them."""

import numpy as np

from dglkg.data.dataset import INTERACT, Dataset
from dglkg.explain.records import Reason
from dglkg.explain.sentences import sentence
from dglkg.graph.paths import Paths

# In log weight. A fact tells a reader more than "someone also liked", and a node seen twice tells less.
FACT_BONUS, REPEAT_COST, HOP_COST = 1.0, 2.0, 0.5
CONSIDERED, SHORT = 500, 3


def choose(paths: Paths, count: int, support: np.ndarray | float = 0.0) -> np.ndarray:
    """The rows of up to `count` heavy, informative and varied paths, the heaviest first."""
    has_fact, hops = (paths.relations // 2 > INTERACT).any(1), paths.hops
    appeal = paths.log_weights + support + FACT_BONUS * has_fact - HOP_COST * hops
    has_fact &= hops <= SHORT  # a long detour through a fact is owed no place
    rows = np.concatenate([_best(appeal, kind, max(CONSIDERED, count)) for kind in (has_fact, ~has_fact)])
    appeal, nodes, facts = appeal[rows], paths.nodes[rows], has_fact[rows]
    chosen: list[int] = []
    for turn in range(min(count, len(rows))):
        # Where there is a short path through a fact, one of those shown is such a path.
        owed = 0 < turn == count - 1 and facts.any() and not has_fact[chosen].any()
        best = int(np.where(facts | (not owed), appeal, -np.inf).argmax())
        chosen.append(rows[best])
        between = nodes[best][nodes[best] >= 0][1:-1]
        appeal -= REPEAT_COST * np.isin(nodes, between).sum(1)
        appeal[best] = -np.inf
    return np.array(sorted(chosen, key=lambda row: -paths.log_weights[row]), np.int64)


def _best(values: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """The rows of the `count` highest, in order, without sorting them all."""
    rows = np.flatnonzero(among)
    if len(rows) > count:
        rows = rows[values[rows] >= np.partition(values[rows], -count)[-count]]
    return rows[np.argsort(-values[rows], kind="stable")[:count]]


def reasons(paths: Paths, data: Dataset, show_users: bool) -> list[Reason]:
    found = []
    for nodes, relations, log_weight in zip(paths.nodes, paths.relations, paths.log_weights, strict=True):
        nodes, relations = nodes[nodes >= 0], relations[relations >= 0]
        names, types = data.labels(nodes), [data.type_names[kind] for kind in data.types[nodes]]
        hops, inverse = [data.relations[hop // 2] for hop in relations], (relations % 2 == 1).tolist()
        words = sentence(names, types, hops, inverse, show_users=show_users)
        ids = data.ids.take(nodes).to_pylist()
        found.append(Reason(float(np.exp(np.float64(log_weight))), ids, types, names, hops, inverse, words))
    return found
