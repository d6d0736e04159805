"""The explanations of a loaded run, in the user's own ids and names."""

from functools import cached_property

import numpy as np

from dglkg.arguments import MIN_PEOPLE, at_least_one
from dglkg.config import MAX_HOPS
from dglkg.explain.options import PhrasesSource, ReasonOptions, RelationNames, phrases_for, relation_numbers
from dglkg.explain.reasons import Reasons
from dglkg.explain.records import Explanation
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer

BORROWED = "These paths are evidence from the graph, and do not come from the model that gave the score."


class Explaining:
    """Explains one scorer's recommendations. Threads may share it."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer, self.data = scorer, scorer.data

    @cached_property
    def reasons(self) -> Reasons:
        """It measures the data, so it is made only when the first explanation is asked for."""
        return Reasons(self.data, self.scorer.explainer)

    def options(
        self,
        paths: int = 3,
        show_users: bool = False,
        hide_relations: RelationNames | None = None,
        max_hops: int | None = None,
        min_people: int = MIN_PEOPLE,
        phrases: PhrasesSource | None = None,
    ) -> ReasonOptions:
        """Check a request's options, which `Recommender.recommend` describes."""
        at_least_one(paths=paths, max_hops=max_hops, min_people=min_people)
        hidden = relation_numbers(self.data, hide_relations)
        wording = phrases_for(self.data, phrases)
        return ReasonOptions(paths, show_users, hidden, max_hops or MAX_HOPS, min_people, wording)

    def explain(
        self, user: str, query: Queries, columns: np.ndarray, scores: np.ndarray, options: ReasonOptions
    ) -> list[Explanation]:
        """An explanation of each of these items, for a batch of one query."""
        data, scorer, nodes = self.data, self.scorer, self.data.catalogue.nodes(columns)
        items = list(zip(data.ids.take(nodes).to_pylist(), data.labels(nodes), scores.tolist(), strict=True))

        is_fallback = not scorer.knows(query)[0]
        if is_fallback or not scorer.is_personal or not items:
            note, liked = options.phrases.say("popular"), set(query.history.indices.tolist())

            def popular(item: tuple[str, str, float], column: int) -> Explanation:
                if column not in liked:
                    return Explanation(user, *item, "popularity", [], fallback=is_fallback, note=note)
                again = self.reasons.own_reason(query, column, options.phrases)
                return Explanation(user, *item, "popularity", [again], BORROWED, borrowed=True)

            return list(map(popular, items, columns.tolist()))

        explanations = []
        found = self.reasons.for_items(scorer.explainer, query, columns, options)
        for item, shown in zip(items, found, strict=True):
            borrowed, meaning = shown.explainer is not scorer.explainer, shown.explainer.weight_meaning
            note = options.phrases.say("no_reason" if len(shown.candidates.pairs) else "no_path")
            explanation = Explanation(
                user,
                *item,
                model=shown.explainer.name,
                paths=shown.reasons,
                weight_meaning=f"{BORROWED} {meaning}" if borrowed else meaning,
                borrowed=borrowed,
                # With named users the note is kept, because `anonymous` may drop every reason.
                note=note if options.show_users or not shown.reasons else "",
                show_users=options.show_users,
            )
            explanations.append(explanation)
        return explanations
