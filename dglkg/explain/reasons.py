"""From a model's candidate paths to the reasons that are shown: merge, choose, count and word them."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import INTERACT, LIKES, decode_relation
from dglkg.explain.options import ReasonOptions
from dglkg.explain.records import Reason
from dglkg.explain.select.choosing import choose
from dglkg.explain.select.count_paths import CountExplainer
from dglkg.explain.select.people import NO_EVENT, SMALLEST_WEIGHT, CountedPath, People
from dglkg.explain.select.values import rate_values
from dglkg.explain.wording.phrases import Phrases
from dglkg.explain.wording.sentences import Node, Step, sentence
from dglkg.graph.paths import Paths
from dglkg.scoring.queries import VISITOR_ID, Queries, visitor_node
from dglkg.scoring.scorer import Explainer

# When none of an item's heaviest paths may be shown, we search as if this many more reasons were wanted.
WIDER = 30
FIVE_HOP_COUNTS = ("users, then users", "users, then facts", "facts, then users", "facts, then facts")


class Shown(NamedTuple):
    """One item's reasons, and where they came from."""

    reasons: list[Reason]
    paths: Paths  # the same reasons, by number
    candidates: Paths  # what they were chosen from
    explainer: Explainer  # what found the candidates


class Reasons:
    """Makes the reasons for any model that was trained on one data set. Threads may share it."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.values, self.people = data, rate_values(data), People(data)

    @cached_property
    def walk(self) -> CountExplainer:
        """Finds paths of three hops through users and through facts, and needs no model."""
        return CountExplainer.of(self.data)

    @cached_property
    def long_walk(self) -> CountExplainer:
        """Finds paths of five hops, which go on from the items that the walk reaches best."""
        return CountExplainer(self.walk.all_counts, FIVE_HOP_COUNTS)

    def for_items(
        self, explainer: Explainer | None, query: Queries, columns: np.ndarray, options: ReasonOptions
    ) -> list[Shown]:
        """The reasons for each of these items, for a batch of one query.

        The walk's paths are borrowed if the model has no explainer, and for any item whose own paths are all
        hidden, too long, through too few people, or through a value that most items have.
        """
        explainer = explainer or self.walk
        found = explainer.paths(query, columns, options.paths)
        shown = [self._select(explainer, query, candidates, options) for candidates in found]
        lacking = [row for row, each in enumerate(shown) if len(each.candidates.pairs) and not each.reasons]
        searches = self._further_searches(options)
        while lacking and (search := next(searches, None)):
            walk, wanted = search
            for row, candidates in zip(lacking, walk.paths(query, columns[lacking], wanted), strict=True):
                if (borrowed := self._select(walk, query, candidates, options)).reasons:
                    shown[row] = borrowed
            lacking = [row for row in lacking if not shown[row].reasons]
        return shown

    def _further_searches(self, options: ReasonOptions) -> Iterator[tuple[Explainer, int]]:
        """Where to borrow paths, the cheapest first, and how many reasons to ask for there."""
        yield self.walk, options.paths
        yield self.walk, options.paths + WIDER
        if options.max_hops >= 5:
            yield self.long_walk, options.paths + WIDER

    def _select(
        self, explainer: Explainer, query: Queries, candidates: Paths, options: ReasonOptions
    ) -> Shown:
        """The reasons to show for one item, out of the candidates that the explainer gave for it."""
        if not len(candidates.pairs):
            return Shown([], candidates, candidates, explainer)
        people, first_named = self.people, 0 if options.show_users else self.data.n_users
        paths, weights, evidence = people.merge(candidates, explainer.support(query, candidates), first_named)
        liked = self.data.catalogue.nodes(query.history.indices)

        @cache
        def counted(row: int) -> CountedPath:
            return people.counted(paths, row, None if options.show_users else options.min_people)

        def may_show(row: int) -> bool:
            # The model's graph still has the likes that a later event took back.
            if paths.relations[row, 0] == LIKES and paths.nodes[row, 1] not in liked:
                return False
            if options.show_users:
                return True
            return counted(row).rests_on(options.min_people) and people.aliases.isdisjoint(counted(row).nodes)

        total = 1.0 if explainer.weights_are_shares else max(float(weights.sum()), SMALLEST_WEIGHT)
        by_sentence: dict[str, tuple[int, Reason]] = {}
        for row in choose(paths, evidence, may_show, self.values, first_named, options):
            reason = self._reason(counted(row), float(weights[row]), total, options.phrases)
            # Different nodes can have the same name, such as two editions of a book.
            by_sentence.setdefault(reason.sentence, (row, reason))
        kept = np.array([row for row, _ in by_sentence.values()], np.int64)
        return Shown([reason for _, reason in by_sentence.values()], paths.where(kept), candidates, explainer)

    def _reason(self, path: CountedPath, weight: float, total: float, phrases: Phrases) -> Reason:
        data = self.data
        ids, names, types = map(list, zip(*map(self._describe, path.nodes), strict=True))
        seen_as = [Node(phrases.say("you"), types[0])]
        for place in range(1, len(ids)):
            seen_as.append(Node.of(names[place], types[place], path.groups.get(place, 0), phrases))
        for place in path.groups:  # No field of a reason may say who an unnamed user is.
            ids[place] = names[place] = seen_as[place].caption

        steps = []
        for hop, (directed, code) in enumerate(zip(path.relations, path.events, strict=True)):
            relation, inverse = decode_relation(directed)
            source, name, target = seen_as[hop], data.relations[relation], seen_as[hop + 1]
            # An interaction with no event goes by the relation's name, "interact".
            event = name if code == NO_EVENT else data.event_names[code]
            steps.append(Step(source, name, inverse, target, event if relation == INTERACT else None))
        return Reason(
            weight=weight,
            nodes=ids,
            types=types,
            names=names,
            relations=[step.relation for step in steps],
            inverse=[step.inverse for step in steps],
            sentence=sentence(steps, phrases),
            count=path.alike,
            share=weight / total,
            captions=[node.caption for node in seen_as],
            labels=[step.label(phrases) for step in steps],
        )

    def _describe(self, node: int) -> tuple[str, str, str]:
        """A node's id, name and type."""
        data = self.data
        if node == visitor_node(data):
            return VISITOR_ID, VISITOR_ID, "user"
        node_id, name = data.ids[node].as_py(), data.names[node].as_py()
        node_type = "user" if node in self.people.aliases else data.type_names[data.types[node]]
        return node_id, node_id if name is None else name, node_type
