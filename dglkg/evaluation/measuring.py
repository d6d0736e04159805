"""The result of `evaluate`: a run's metrics, beside those of its stages and of the baselines."""

from typing import Any

import pandas as pd

from dglkg.evaluation.evaluating import Evaluation, served_lists
from dglkg.evaluation.explanations import measure
from dglkg.evaluation.protocols import Task
from dglkg.explain.reasons import Reasons
from dglkg.registry import model_spec
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer

EXPLAINED_USERS, EXPLAINED_PATHS = 200, 3
# Each baseline's model and settings. These models have no weights, so they need no training.
BASELINES: dict[str, tuple[str, dict[str, Any]]] = {"popularity": ("popularity", {}), "walk": ("walk", {})}
# The two above know nothing about an item with no interactions.
NEW_ITEM_BASELINES = {**BASELINES, "facts": ("walk", {"through": "facts", "power": 0.5})}


def measure_run(
    scorer: Scorer, evaluation: Evaluation, baselines: bool
) -> tuple[dict[str, Any], pd.DataFrame]:
    """The result, and a table of each user's metrics."""

    def metrics_of(scorers: dict[str, Scorer]) -> dict[str, dict[str, float]]:
        return {name: evaluation.metrics(evaluation.ranks(each)) for name, each in scorers.items()}

    task, (ranks, beyond_accuracy) = evaluation.task, evaluation.measure(scorer)
    result = {
        **evaluation.describe(scorer),
        "metrics": evaluation.metrics(ranks),
        "beyond_accuracy": beyond_accuracy,
        "groups": evaluation.groups(ranks),
        "baselines": metrics_of(_baselines(task)) if baselines else {},
    }
    if earlier := scorer.earlier_stages():
        result["stages"] = {**metrics_of(earlier), scorer.name: result["metrics"]}
    per_user = pd.DataFrame(
        {"user": task.data.ids.take(task.users).to_pandas(), **evaluation.per_user(ranks)}
    )
    return result | scorer.details(), per_user


def _baselines(task: Task) -> dict[str, Scorer]:
    scorers = {}
    for name, (model, settings) in (BASELINES if task.allowed is None else NEW_ITEM_BASELINES).items():
        spec = model_spec(model)
        scorers[name] = spec.scorer(spec.config(**settings).fitted_to(task.data), task.data, {})
    return scorers


def measure_explanations(scorer: Scorer, task: Task, k: int, seed: int) -> dict[str, Any]:
    """The quality of the explanations of each user's top k. Users who get popular items have none."""
    queries = Queries.of_users(task.data, task.users)
    tops = served_lists(scorer, task, k).best(k).columns
    lists = [
        (queries[[row]], tops[row][tops[row] >= 0]) for row in scorer.knows(queries).nonzero()[0].tolist()
    ]
    return {"k": k, **measure(Reasons(task.data), scorer.explainer, lists, EXPLAINED_PATHS, seed)}
