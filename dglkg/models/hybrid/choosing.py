"""Choose a hybrid's parts and fit its rankers, all on held-out events."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.distributed.group import ALONE
from dglkg.evaluation.evaluating import validation_metrics
from dglkg.models.hybrid.design import FINAL_RANKER, FOLDS, RANKER, Design, folds_of, twin
from dglkg.models.hybrid.evidence import Evidence
from dglkg.models.hybrid.examples import SOURCE_USERS, Cut
from dglkg.models.hybrid.ranker import Examples, Fitter, Input, Ranker
from dglkg.models.hybrid.settings import HybridConfig
from dglkg.models.hybrid.statistics import BASE, IS_NEW
from dglkg.paths.count.route_counts import PathCounts
from dglkg.progress import log
from dglkg.scoring.fallback import PopularityScorer
from dglkg.scoring.pieces import item_totals
from dglkg.scoring.queries import Queries

# These stay whatever validation says. KGAT gives the vectors, the counts give the reasons, repeats order a
# user's own items, and a user with no history may have only their facts to go by. The ranker can still give
# them no weight.
ALWAYS_KEPT = {BASE, "kgat", "counts", "repeats", "user facts"}
LEAST_UNKNOWN_USERS = 20
FINAL_LISTS = 2_000
# Parts are compared with shorter fits than the one that is served.
TRIAL_STEPS, LISTS_PER_TRIAL_STEP = 300, 8


def choose(
    config: HybridConfig, cut: Cut, sources: Mapping[str, float], fitter: Fitter
) -> tuple[Design, dict[str, Ranker]]:
    """Make every choice, on one rank. The fitter has the lists of this cut, and perhaps of earlier ones.

    Returns:
        The design, without its models, and the rankers by name.
    """
    evidence, counts, data = cut.evidence, cut.evidence.counts, cut.data
    trusted = {"time"} if data.is_split_in_time else set()
    places, gains = useful_inputs(fitter, config.hidden, config.ranker_steps, ALWAYS_KEPT, trusted)
    rankers = _with_twins(RANKER, fitter, places, config.hidden, config.ranker_steps, data)
    inputs = [evidence.inputs[place] for place in places]
    kept = {each.part for each in inputs}

    if evidence.slow_models:
        # They have seen what the earlier cuts hold out, so only this cut can judge them.
        lists = Examples.joined(Cut(evidence, cut.depth, cut.seed, ALONE).examples(sources, 2 * FINAL_LISTS))
        lists, final_inputs = _finalists(evidence, lists, places, rankers[RANKER], config.finalists)
        fitter = Fitter([lists], final_inputs, config.seed)
        steps = min(config.ranker_steps, TRIAL_STEPS)
        places, final_gains = useful_inputs(fitter, 0, steps, kept)
        gains |= final_gains
        if slow := {fitter.inputs[place].part for place in places} - kept:
            rankers |= _with_twins(FINAL_RANKER, fitter, places, 0, steps, data)
            kept |= slow

    left_out = [*config.leave_out, *(part for part in gains if part not in kept)]
    sources = {name: weight for name, weight in sources.items() if cut.candidates.sources[name].part in kept}
    relations = counts.relations if "relations" in kept else []
    fallback = _fallback(data, counts) if "time" not in config.leave_out else None
    design = Design(left_out, gains, relations, sources, [each.name for each in inputs], fallback)
    return design, rankers


def _with_twins(
    name: str, fitter: Fitter, places: list[int], width: int, steps: int, data: Dataset
) -> dict[str, Ranker]:
    """The ranker to serve, and for each fold of users a twin that has not seen them."""
    folds = folds_of(data, fitter.lists.users)
    rows = {name: np.arange(len(folds))} | {twin(name, n): np.flatnonzero(folds != n) for n in range(FOLDS)}
    rankers = {name: fitter.fit(each, places, width, steps) for name, each in rows.items()}
    place, shift = places.index(fitter.inputs.index(IS_NEW)), np.log(_odds_of_new_items(data))
    for ranker in rankers.values():
        ranker.linear[place] += shift * ranker.deviations[place]
    return rankers


def _odds_of_new_items(data: Dataset) -> float:
    """What the odds of a new item must be multiplied by, since validation overstates them.

    A split by item holds out all the interactions of a new item, and only a share of any other item's.
    """
    held = np.count_nonzero(item_totals(data).users[data.catalogue.columns(data.valid[:, 1])])
    return held / (held + len(data.train)) if held and data.reading.get("split_by") == "item" else 1.0


def _fallback(data: Dataset, counts: PathCounts) -> str | None:
    """The kind of recent popularity that is best for users of whom nothing is known, or None for the plain
    kind. Where validation has few such users, all of its users decide."""
    if not counts.recency or not len(data.valid):
        return None
    users, is_known = data.valid[:, 0], np.zeros(data.n_users, bool)
    is_known[counts.routes.users.shared_nodes] = True
    unknown = ~counts.knows(users, is_known[users]) & ~data.is_guest[users]
    if len(np.unique(users[unknown])) >= LEAST_UNKNOWN_USERS:
        data = replace(data, valid=data.valid[unknown])
    ndcgs = {}
    for name, scores in [(None, None), *counts.recency.popularity.items()]:
        scorer = PopularityScorer(None, data, {})
        scorer.counts = scorer.fallback_scores = scorer.counts if scores is None else scores
        ndcgs[name] = validation_metrics(scorer, SOURCE_USERS)["ndcg@20"]
    return max(ndcgs, key=ndcgs.__getitem__)


def _finalists(
    evidence: Evidence, lists: Examples, places: list[int], ranker: Ranker, count: int
) -> tuple[Examples, list[Input]]:
    """The best `count` of each list, with the inputs of the final ranker."""
    scores = np.where(lists.columns >= 0, ranker.scores(lists.values[..., places]), -np.inf)
    # A list of new items has finalists of its own, so repeats must not take all the places.
    again, new = (_places(np.where(kind, scores, -np.inf)) for kind in (lists.repeats, ~lists.repeats))
    turns = np.where(lists.columns >= 0, np.where(lists.repeats, again, new), np.inf)
    best = turns.argsort(1, kind="stable")[:, :count]
    rows = np.flatnonzero(np.take_along_axis(lists.hits, best, 1).any(1))[:FINAL_LISTS]
    chosen = rows[:, None], best[rows]
    users, columns = lists.users[rows], lists.columns[chosen]
    scores = np.where(columns >= 0, scores[chosen], 0)
    queries = Queries.of_users(evidence.counts.routes.data, users)
    values = evidence.final_values(queries, columns, lists.values[chosen][..., places], scores)
    # The final ranker starts as a copy of the first one's score.
    deviation = float(scores[columns >= 0].std()) if len(rows) else 1.0
    inputs = [evidence.inputs[place]._replace(prior=0.0) for place in places]
    inputs += [*(Input(name, name) for name in evidence.slow_models), Input("ranker", BASE, prior=deviation)]
    hits, repeats = lists.hits[chosen], lists.repeats[chosen]
    return Examples(users, columns, values, hits, repeats, lists.held[rows]), inputs


def _places(scores: np.ndarray) -> np.ndarray:
    """Each score's place in its row, from 0 for the best."""
    return (-scores).argsort(1, kind="stable").argsort(1)


def useful_inputs(
    fitter: Fitter, width: int, steps: int, always_kept: set[str], trusted: Collection[str] = ()
) -> tuple[list[int], dict[str, float]]:
    """Try leaving out each part in turn. It stays if it lowers the cross-validated loss by more than the
    standard error of that gain. A `trusted` part stays unless it raises the loss by as much.

    Returns:
        The places of the inputs that stay, and each tried part's gain as a share of the loss.
    """
    inputs, halves = fitter.inputs, [np.arange(half, len(fitter.x), 2) for half in (0, 1)]
    steps = min(steps, TRIAL_STEPS, max(len(fitter.x) // LISTS_PER_TRIAL_STEP, 50))

    def losses(places: Sequence[int]) -> np.ndarray:
        rankers = [fitter.fit(rows, places, width, steps) for rows in reversed(halves)]
        return np.concatenate([fitter.losses(*pair, places) for pair in zip(rankers, halves, strict=True)])

    places, gains = list(range(len(inputs))), {}
    parts = list(dict.fromkeys(each.part for each in inputs if each.part not in always_kept))
    with_part = losses(places) if parts else np.zeros(0)
    for part in reversed(parts):
        fewer = [place for place in places if inputs[place].part != part]
        without = losses(fewer)
        gain = without - with_part
        gains[part] = round(float(gain.sum() / max(without.sum(), 1e-9)), 5)
        error = gain.std() / np.sqrt(len(gain)) if len(gain) > 1 else np.inf
        if gain.sum() / max(len(gain), 1) > (-error if part in trusted else error):
            log.info(f"the hybrid keeps {part}, which changes the validation loss by {-gains[part]:+.2%}")
        else:
            log.info(f"the hybrid leaves out {part}, which adds nothing on validation")
            places, with_part = fewer, without
    return places, gains
