"""How good explanations are: their coverage, their variety and their faithfulness."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from dglkg.evaluation.evaluating import served_lists
from dglkg.evaluation.protocols import Task
from dglkg.explain.options import ReasonOptions
from dglkg.explain.reasons import Reasons, Shown
from dglkg.explain.select.choosing import SHORT
from dglkg.graph.paths import Paths
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer

EXPLAINED_USERS, EXPLAINED_PATHS = 200, 3
FAITHFULNESS_PAIRS = 200  # Each one may cost a model two passes over the whole graph.


def measure_explanations(scorer: Scorer, task: Task, k: int, seed: int) -> dict[str, Any]:
    """Measure the explanations that `recommend` would give for each user's top k.

    Users who get popular items have none. Faithfulness is measured only on the model's own paths. `seed`
    chooses the pairs that are probed, and the random paths that they are compared with.
    """
    reasons, explainer, count = Reasons(task.data, scorer.explainer), scorer.explainer, EXPLAINED_PATHS
    queries, tops = task.queries(slice(None)), served_lists(scorer, task, k).best(k).columns
    known = np.flatnonzero(scorer.knows(queries)).tolist()
    random, total = np.random.default_rng(seed), int((tops[known] >= 0).sum())
    probed = set(random.permutation(total)[:FAITHFULNESS_PAIRS].tolist())

    def recommendations() -> Iterator[tuple[Queries, int, Shown]]:
        for row in known:
            query, columns = queries[[row]], tops[row][tops[row] >= 0]
            found = reasons.for_items(explainer, query, columns, ReasonOptions(count))
            yield from ((query, column, shown) for column, shown in zip(columns, found, strict=True))

    explained, drops = [], []
    for place, (query, column, shown) in enumerate(recommendations()):
        if not shown.reasons:
            continue
        explained.append(shown.paths)
        candidates = len(shown.candidates.pairs)
        if place in probed and shown.explainer is explainer and candidates > count:
            # Only the one path that a reason shows is removed, so that both sides lose about as many edges.
            others = shown.candidates.where(random.choice(candidates, count, replace=False))
            drops.append([explainer.score_drop(query, column, paths) for paths in (shown.paths, others)])
    return {
        "k": k,
        "recommendations": total,
        "coverage": len(explained) / max(total, 1),
        "short_first": _mean([paths.hops[0] <= SHORT for paths in explained]),
        **_variety(explained),
        "faithfulness": _faithfulness(drops),
    }


def _variety(explained: list[Paths]) -> dict[str, Any]:
    """How many sequences of relations are shown, and how often two paths of one explanation meet."""
    patterns = [set(map(tuple, paths.relations.tolist())) for paths in explained]
    overlaps = []
    for paths in explained:
        inner_nodes = [set(row[1:hops]) for row, hops in zip(paths.nodes.tolist(), paths.hops, strict=True)]
        overlaps += [bool(one & other) for one, other in combinations(inner_nodes, 2)]
    return {
        "patterns": len(set().union(*patterns)),
        "patterns_per_explanation": _mean([len(each) for each in patterns]),
        "shared_entities": _mean(overlaps),
    }


def _faithfulness(drops: list[list[float]]) -> dict[str, Any]:
    """`drops` holds each probed score's drop without the shown paths, and without random ones."""
    if not drops:
        return {"pairs": 0, "fall_shown": None, "fall_random": None, "ratio": None}
    of_shown, of_random = np.mean(drops, 0).tolist()
    ratio = of_shown / of_random if of_random > 0 else None
    return {"pairs": len(drops), "fall_shown": of_shown, "fall_random": of_random, "ratio": ratio}


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None
