"""Run a protocol on a model, its stages and the baselines, all on the same candidates."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dglkg.evaluation.baselines import Popularity, Walk, stronger_walk
from dglkg.evaluation.metrics import AUTHORS_DEPTH, ranking_metrics
from dglkg.evaluation.protocols import Ranks, SampledNegatives, Task
from dglkg.evaluation.ranking import user_chunks
from dglkg.explain.quality import measure
from dglkg.progress import track
from dglkg.recommender.kgat_scorer import KGATScorer
from dglkg.recommender.rerank import TwoStage
from dglkg.recommender.scorer import Scorer, in_order, listed_pairs, shortlists_for, spread

EXPLAINED_USERS, EXPLAINED_PATHS = 200, 3


def evaluate(
    scorer: Scorer,
    task: Task,
    ks: Sequence[int],
    negatives: int | None,
    seed: int,
    depth: int,
    baselines: bool,
    authors_ndcg: bool,
) -> dict[str, Any]:
    data = scorer.data
    others: dict[str, Popularity | Walk] = (
        {"popularity": Popularity(data), "walk": stronger_walk(data)} if baselines else {}
    )
    if baselines and task.allowed is not None:
        others["facts"] = Walk(data, facts=True)  # the other two know nothing of a new item
    if negatives:
        sample = SampledNegatives(task, negatives, seed)
        protocol = f"{negatives} sampled negatives"
        ranks = {name: sample.ranks(scores) for name, scores in _stage_scores(scorer, *sample.pairs).items()}
        rivals = {name: sample.ranks(other.pairs(*sample.pairs)) for name, other in others.items()}
    else:
        protocol, exact = "full ranking", max(*ks, AUTHORS_DEPTH * authors_ndcg)
        ranks = _full_ranks(scorer, task, exact, max(depth, exact))
        rivals = {name: task.full_ranks(other.rows, exact) for name, other in others.items()}

    stages = {name: ranking_metrics(*each, ks, authors_ndcg) for name, each in ranks.items()}
    return {
        "protocol": protocol + ("" if task.allowed is None else ", new items only"),
        **({} if negatives or isinstance(scorer, KGATScorer) else {"shortlist": max(depth, exact)}),
        "users": len(task.users),
        "interactions": int(task.held.nnz),
        "metrics": [*stages.values()][-1],
        "baselines": {name: ranking_metrics(*each, ks, authors_ndcg) for name, each in rivals.items()},
        **({"stages": stages, "blend": scorer.blend} if isinstance(scorer, TwoStage) else {}),
    }


def _stage_scores(scorer: Scorer, users: np.ndarray, items: np.ndarray) -> dict[str, np.ndarray]:
    if not isinstance(scorer, TwoStage):
        return {scorer.name: scorer.pairs(users, items)}
    features = scorer.features(users, items)
    return {"kgat": features[:, 0], **{name: features @ weights for name, weights in scorer.weights.items()}}


def _full_ranks(scorer: Scorer, task: Task, exact: int, depth: int) -> dict[str, Ranks]:
    if isinstance(scorer, KGATScorer):
        return {scorer.name: task.full_ranks(scorer.rows, exact)}
    if not isinstance(scorer, TwoStage):
        columns, scores = shortlists_for(scorer, task, depth)
        return {scorer.name: task.shortlist_ranks(task.hits(columns), scores)}
    columns, _ = shortlists_for(scorer.first, task, depth)
    chunks, found = list(user_chunks(len(columns), 16 * depth)), []
    for chunk in track(chunks, "re-ranking", len(chunks)):
        found.append(_stage_scores(scorer, *listed_pairs(task.data, task.users[chunk], columns[chunk])))
    hits = task.hits(columns)
    return {
        name: task.shortlist_ranks(hits, spread(columns, np.concatenate([each[name] for each in found])))
        for name in found[0]
    }


def evaluate_explanations(scorer: Scorer, task: Task, k: int, seed: int, depth: int) -> dict[str, Any]:
    tops, _ = in_order(*shortlists_for(scorer, task, max(depth, k)), k)
    lists = [
        (user, top[top >= 0] + task.data.n_users) for user, top in zip(task.users.tolist(), tops, strict=True)
    ]
    return {"k": k, **measure(scorer, lists, EXPLAINED_PATHS, seed)}
