"""How good explanations are: their coverage, their variety and their faithfulness."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, Protocol

import numpy as np

from dglkg.explain.choosing import choose
from dglkg.graph.paths import Paths

FAITHFULNESS_PAIRS = 200  # each costs KGAT two passes over the graph


class Explainer(Protocol):
    def paths(self, user: int, items: np.ndarray, wanted: int) -> list[Paths]:
        """The candidate paths to each item. Their weights are the ones that a reader sees."""

    def support(self, paths: Paths) -> np.ndarray | float:
        """How much each path speaks for its pair beyond what its weight says, in log weight."""

    def fall(self, user: int, item: int, removed: Paths) -> float:
        """How far the pair's score falls without the edges of these paths."""


def measure(
    model: Explainer, lists: Sequence[tuple[int, np.ndarray]], count: int, seed: int
) -> dict[str, Any]:
    """Over each user's list of recommended items, with `count` paths shown for each."""
    random, total = np.random.default_rng(seed), sum(len(items) for _, items in lists)
    probed = set(random.permutation(total)[:FAITHFULNESS_PAIRS].tolist())
    found = (
        (user, *each)
        for user, items in lists
        for each in zip(items, model.paths(user, items, count), strict=True)
    )
    shown, falls = [], []
    for place, (user, item, paths) in enumerate(found):
        if not len(paths.pairs):
            continue
        shown.append(paths.where(choose(paths, count, model.support(paths))))
        if place in probed and len(paths.pairs) > count:
            others = paths.where(random.choice(len(paths.pairs), count, replace=False))
            falls.append([model.fall(user, item, removed) for removed in (shown[-1], others)])

    patterns = [{tuple(row) for row in paths.relations.tolist()} for paths in shown]
    between = [[set(row[1:hops]) for row, hops in zip(p.nodes.tolist(), p.hops, strict=True)] for p in shown]
    overlaps = [bool(one & other) for sets in between for one, other in combinations(sets, 2)]
    of_shown, of_random = np.mean(falls, 0).tolist() if falls else (None, None)
    return {
        "recommendations": total,
        "coverage": len(shown) / max(total, 1),
        "patterns": len(set().union(*patterns)),
        "patterns_per_explanation": float(np.mean([len(each) for each in patterns])) if shown else None,
        "shared_entities": float(np.mean(overlaps)) if overlaps else None,
        "faithfulness": {
            "pairs": len(falls),
            "fall_shown": of_shown,
            "fall_random": of_random,
            "ratio": of_shown / of_random if of_shown is not None and of_random and of_random > 0 else None,
        },
    }
