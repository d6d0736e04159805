"""Choose a hybrid's sources of candidates and its parts, and fit its rankers, all on the validation split."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.evaluation.evaluating import validation_metrics
from dglkg.evaluation.protocols import Task
from dglkg.models.hybrid.candidates import Candidates
from dglkg.models.hybrid.design import FINAL_RANKER, FOLDS, RANKER, Design, folds_of, twin
from dglkg.models.hybrid.evidence import BASE, IS_NEW, QUERIES_AT_ONCE, Evidence
from dglkg.models.hybrid.ranker import Examples, Input, Ranker, fit_ranker, list_losses
from dglkg.models.hybrid.settings import HybridConfig
from dglkg.paths.count.route_counts import PathCounts, Reach
from dglkg.progress import log
from dglkg.scoring.fallback import PopularityScorer
from dglkg.scoring.lists import has_cells, tracked_batches
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer

# These stay whatever validation says. KGAT gives the vectors, the counts give the reasons, and a user with
# no history may have only their facts to go by. The ranker can still give them no weight.
ALWAYS_KEPT = {BASE, "kgat", "counts", "user facts"}
# These sources can fill any list, so they stay too.
FILLING_SOURCES = ("kgat", "popularity")
LEAST_SOURCE_WEIGHT = 0.01
SOURCE_USERS = 2_000
USERS_PER_LIST = 3  # A user teaches nothing unless a held-out item is among their candidates.
LEAST_UNKNOWN_USERS = 20
FINAL_LISTS = 2_000
# Parts are compared with shorter fits than the one that is served.
TRIAL_STEPS = 300


class ValidationBatch(NamedTuple):
    """Some validation users."""

    reach: Reach
    held: sp.csr_array  # users × items
    allowed: np.ndarray | None  # the items that compete, if not all


def choose(
    config: HybridConfig, data: Dataset, models: Mapping[str, Scorer]
) -> tuple[Design, dict[str, Ranker]]:
    """Make every choice, given the scorers of models that have not seen the validation split.

    Returns:
        The design, without its models, and the rankers by name.
    """
    counts = PathCounts(data, config.leave_out)
    evidence = Evidence(counts, models)
    candidates, depth = Candidates(evidence), min(config.candidates, data.n_items)
    sources = _source_weights(candidates, _batches(data, counts, SOURCE_USERS, config.seed), depth)
    found = _batches(data, counts, USERS_PER_LIST * config.lists, config.seed)
    examples = _examples(candidates, sources, found, depth, config.lists)

    places, gains = useful_inputs(examples, evidence.inputs, config, ALWAYS_KEPT)
    inputs, examples = [evidence.inputs[place] for place in places], examples.with_inputs(places)
    fit = partial(fit_ranker, inputs=inputs, width=config.hidden, steps=config.ranker_steps, seed=config.seed)
    rankers, kept = _with_twins(RANKER, fit, examples, inputs, data), {each.part for each in inputs}

    if evidence.slow_models:
        finalists, final_inputs = _finalists(evidence, examples, inputs, rankers[RANKER], config.finalists)
        linear = config.model_copy(update={"hidden": 0})
        places, final_gains = useful_inputs(finalists, final_inputs, linear, kept)
        gains, final_inputs = gains | final_gains, [final_inputs[place] for place in places]
        if slow := {each.part for each in final_inputs} - kept:
            steps = min(config.ranker_steps, TRIAL_STEPS)
            fit = partial(fit_ranker, inputs=final_inputs, width=0, steps=steps, seed=config.seed)
            rankers |= _with_twins(FINAL_RANKER, fit, finalists.with_inputs(places), final_inputs, data)
            kept |= slow

    left_out = [*config.leave_out, *(part for part in gains if part not in kept)]
    sources = {name: weight for name, weight in sources.items() if candidates.sources[name].part in kept}
    relations = counts.relations if "relations" in kept else []
    fallback = _fallback(data, counts) if counts.recency and len(data.valid) else None
    design = Design(left_out, gains, relations, sources, [each.name for each in inputs], fallback)
    return design, rankers


def _with_twins(
    name: str, fit: Callable[[Examples], Ranker], examples: Examples, inputs: list[Input], data: Dataset
) -> dict[str, Ranker]:
    """The ranker to serve, and for each fold of users a twin that has not seen them."""
    folds = folds_of(data, examples.users)
    twins = {twin(name, fold): fit(examples.where(folds != fold)) for fold in range(FOLDS)}
    rankers, place = {name: fit(examples), **twins}, inputs.index(IS_NEW)
    shift = np.log(_odds_of_new_items(data))
    for ranker in rankers.values():
        ranker.linear[place] += shift * ranker.deviations[place]
    return rankers


def _odds_of_new_items(data: Dataset) -> float:
    """What the odds of a new item must be multiplied by, since validation overstates them.

    A split by item holds out all the interactions of a new item, and only a share of any other item's.
    """
    held = np.isin(data.valid[:, 1], data.train[:, 1]).sum()
    return held / (held + len(data.train)) if held and data.reading.get("split_by") == "item" else 1.0


def _batches(data: Dataset, counts: PathCounts, limit: int, seed: int) -> Iterator[ValidationBatch]:
    """Up to `limit` of the validation users whom the hybrid would serve, in a random order."""
    if not len(data.valid):
        return
    task, allowed = Task.of(data, "valid"), None
    if task.allowed is not None or data.reading.get("split_by") == "item":
        # In a split by item, the test's items are new too, and are never a hit here. If they competed, the
        # ranker would learn to tell them from the validation's, and to rank them low.
        allowed = task.held.sum(0) + data.history.sum(0) > 0
    known = np.flatnonzero(counts.knows(Queries.of_users(data, task.users)))
    rows = np.random.default_rng(seed).permutation(known)[:limit]
    for batch in tracked_batches(len(rows), QUERIES_AT_ONCE, "candidates"):
        queries = Queries.of_users(data, task.users[rows[batch]])
        yield ValidationBatch(Reach(counts, queries), task.held[rows[batch]], allowed)


def _fallback(data: Dataset, counts: PathCounts) -> str | None:
    """The kind of recent popularity that is best for users of whom nothing is known, or None for the plain
    kind. Where validation has few such users, all of its users decide."""
    users = data.valid[:, 0]
    unknown = ~counts.knows(Queries.of_users(data, np.arange(data.n_users)))[users] & ~data.is_guest[users]
    if len(np.unique(users[unknown])) >= LEAST_UNKNOWN_USERS:
        data = replace(data, valid=data.valid[unknown])
    ndcgs = {}
    for name, scores in [(None, None), *counts.recency.popularity.items()]:
        scorer = PopularityScorer(None, data, {})
        scorer.counts = scorer.fallback_scores = scorer.counts if scores is None else scores
        ndcgs[name] = validation_metrics(scorer, SOURCE_USERS)["ndcg@20"]
    return max(ndcgs, key=ndcgs.__getitem__)


def _source_weights(candidates: Candidates, found: Iterator[ValidationBatch], depth: int) -> dict[str, float]:
    """A source's weight is the square of its recall, over the users to whom it proposes anything, relative
    to the best source's."""
    # Each starts with one user for whom it found something, so that a handful of users rules none out.
    recalls, users = dict.fromkeys(candidates.sources, 0.5), dict.fromkeys(candidates.sources, 1)
    for batch in found:
        shares, history = 1 / np.diff(batch.held.indptr), batch.reach.queries.history
        for name in candidates.sources:
            proposed = candidates.propose(name, batch.reach, (depth + 1) // 2, history, batch.allowed)
            hits = has_cells(batch.held, proposed.rows, proposed.columns.astype(int))
            recalls[name] += shares[proposed.rows] @ hits
            users[name] += int(np.count_nonzero(proposed.lengths))
    means = {name: recalls[name] / users[name] for name in recalls}
    best = max(mean for name, mean in means.items() if users[name] * 4 >= max(users.values()))
    weights = {name: float(min(mean / best, 1) ** 2) for name, mean in means.items()}
    weights |= {name: max(weights[name], LEAST_SOURCE_WEIGHT) for name in FILLING_SOURCES}
    return {name: round(weight, 3) for name, weight in weights.items() if weight >= LEAST_SOURCE_WEIGHT}


def _examples(
    candidates: Candidates,
    sources: Mapping[str, float],
    found: Iterator[ValidationBatch],
    depth: int,
    limit: int,
) -> Examples:
    """The candidates and evidence of up to `limit` users who have a held-out item among them."""
    evidence, size = candidates.evidence, 0
    examples = Examples.empty(limit, depth, len(evidence.inputs))
    for batch in found:
        queries = batch.reach.queries
        columns = candidates(sources, batch.reach, depth, queries.history, batch.allowed)
        hits = has_cells(batch.held, np.arange(len(columns))[:, None], columns)
        targets = hits / np.diff(batch.held.indptr)[:, None]
        useful = np.flatnonzero(targets.any(1))[: limit - size]
        values = evidence.values(batch.reach, np.where(targets.any(1, keepdims=True), columns, -1))
        for whole, part in zip(examples, Examples(queries.users, columns, values, targets), strict=True):
            whole[size : size + len(useful)] = part[useful]
        size += len(useful)
        if size == limit:
            break
    return examples.where(slice(size))


def _finalists(
    evidence: Evidence, examples: Examples, inputs: list[Input], ranker: Ranker, count: int
) -> tuple[Examples, list[Input]]:
    """The best `count` of each list, with the inputs of the final ranker."""
    scores = np.where(examples.columns >= 0, ranker.scores(examples.values), -np.inf)
    best = np.argsort(-scores, 1, kind="stable")[:, :count]
    rows = np.flatnonzero(np.take_along_axis(examples.targets, best, 1).any(1))[:FINAL_LISTS]
    chosen = rows[:, None], best[rows]
    users, columns = examples.users[rows], examples.columns[chosen]
    scores = np.where(columns >= 0, scores[chosen], 0)
    queries = Queries.of_users(evidence.counts.routes.data, users)
    values = evidence.final_values(queries, columns, examples.values[chosen], scores)
    # The final ranker starts as a copy of the first one's score.
    deviation = float(scores[columns >= 0].std()) if len(rows) else 1.0
    final_inputs = [each._replace(prior=0.0) for each in inputs]
    final_inputs += [Input(name, name) for name in evidence.slow_models]
    final_inputs.append(Input("ranker", BASE, prior=deviation))
    return Examples(users, columns, values, examples.targets[chosen]), final_inputs


def useful_inputs(
    examples: Examples, inputs: Sequence[Input], config: HybridConfig, always_kept: set[str]
) -> tuple[list[int], dict[str, float]]:
    """Try leaving out each part in turn. It stays if it lowers the cross-validated loss by more than the
    standard error of that gain.

    Returns:
        The places of the inputs that stay, and each tried part's gain as a share of the loss.
    """

    def losses(places: list[int]) -> np.ndarray:
        some, folds = examples.with_inputs(places), (slice(0, None, 2), slice(1, None, 2))
        settings = [inputs[place] for place in places], config.hidden, min(config.ranker_steps, TRIAL_STEPS)
        rankers = [fit_ranker(some.where(fold), *settings, config.seed) for fold in reversed(folds)]
        return np.concatenate(
            [list_losses(each, some.where(fold)) for each, fold in zip(rankers, folds, strict=True)]
        )

    places, gains = list(range(len(inputs))), {}
    parts = list(dict.fromkeys(each.part for each in inputs if each.part not in always_kept))
    with_part = losses(places) if parts else np.zeros(0)
    for part in reversed(parts):
        fewer = [place for place in places if inputs[place].part != part]
        without = losses(fewer)
        gain = without - with_part
        gains[part] = round(float(gain.sum() / max(without.sum(), 1e-9)), 5)
        if len(gain) > 1 and gain.mean() > gain.std() / np.sqrt(len(gain)):
            log.info(f"the hybrid keeps {part}, which lowers the validation loss by {gains[part]:.2%}")
        else:
            log.info(f"the hybrid leaves out {part}, which adds nothing on validation")
            places, with_part = fewer, without
    return places, gains
