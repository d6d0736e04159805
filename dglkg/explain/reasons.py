"""From a model's candidate paths to the reasons that are shown: merge, choose, count and word them."""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import INTERACT, USER, decode_relation
from dglkg.explain.options import ReasonOptions
from dglkg.explain.records import Reason
from dglkg.explain.select.choosing import NodeRanges, choose
from dglkg.explain.select.count_paths import CountExplainer
from dglkg.explain.select.merging import SMALLEST_WEIGHT, merge
from dglkg.explain.select.people import NO_EVENT, Headcount, People
from dglkg.explain.select.telling import measure_values
from dglkg.explain.wording.events import DEFAULT_EVENT
from dglkg.explain.wording.phrases import Phrases
from dglkg.explain.wording.sentences import sentence
from dglkg.explain.wording.steps import Node, Step
from dglkg.graph.paths import Paths
from dglkg.scoring.explainer import Explainer
from dglkg.scoring.queries import VISITOR_ID, Queries, visitor_node


class Shown(NamedTuple):
    """One item's reasons, and where they came from."""

    reasons: list[Reason]
    paths: Paths  # the same reasons, by number
    candidates: Paths  # what they were chosen from
    explainer: Explainer  # what found the candidates


class Candidate(NamedTuple):
    """One path without its padding, and what the graph says of the people on it."""

    nodes: list[int]
    relations: list[int]
    events: list[int]
    headcount: Headcount


class Reasons:
    """Makes the reasons for any model that was trained on one data set. Threads may share it."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.values, self.people = data, measure_values(data), People(data)

    @cached_property
    def walk(self) -> Explainer:
        """Finds paths of three hops through users and through facts, and needs no model."""
        return CountExplainer.of(self.data)

    def for_items(
        self, explainer: Explainer | None, query: Queries, columns: np.ndarray, options: ReasonOptions
    ) -> list[Shown]:
        """The reasons for each of these items, for a batch of one query.

        The walk's paths are borrowed if the model has no explainer, and for any item whose own paths are all
        hidden, too long, through too few people, or through a value that most items have.
        """
        shown = self._from(explainer or self.walk, query, columns, options)
        lacking = [
            place for place, each in enumerate(shown) if len(each.candidates.pairs) and not each.reasons
        ]
        if explainer is not None and lacking:
            for place, borrowed in zip(
                lacking, self._from(self.walk, query, columns[lacking], options), strict=True
            ):
                if borrowed.reasons:
                    shown[place] = borrowed
        return shown

    def _from(
        self, explainer: Explainer, query: Queries, columns: np.ndarray, options: ReasonOptions
    ) -> list[Shown]:
        found = explainer.paths(query, columns, options.paths)
        return [self.select(explainer, query, candidates, options) for candidates in found]

    def select(
        self, explainer: Explainer, query: Queries, candidates: Paths, options: ReasonOptions
    ) -> Shown:
        """The reasons to show for one item, out of the candidates that the explainer gave for it."""
        if not len(candidates.pairs):
            return Shown([], candidates, candidates, explainer)
        data = self.data
        ranges = NodeRanges(0 if options.show_users else data.n_users, data.n_users + data.n_items)
        support = explainer.support(query, candidates)
        paths, weights, evidence = merge(candidates, support, ranges.unnamed, self.people.worded_as)

        @cache
        def candidate(row: int) -> Candidate:
            return self._candidate(paths, row, options.show_users)

        # Counting people is the costly step, so we count only on the paths that would be shown.
        withheld = np.zeros(len(weights), bool)
        while True:
            rows = choose(paths, evidence, withheld, self.values, ranges, options)
            too_few = [row for row in rows if not candidate(row).headcount.reaches(options.min_people)]
            if not too_few:
                break
            withheld[too_few] = True

        total = 1.0 if explainer.weights_are_shares else max(float(weights.sum()), SMALLEST_WEIGHT)
        by_sentence: dict[str, tuple[int, Reason]] = {}
        for row in rows:
            reason = self._reason(candidate(row), float(weights[row]), total, options.phrases)
            # Different nodes can have the same name, such as two editions of a book.
            by_sentence.setdefault(reason.sentence, (row, reason))
        kept = np.array([row for row, _ in by_sentence.values()], np.int64)
        return Shown([reason for _, reason in by_sentence.values()], paths.where(kept), candidates, explainer)

    def _candidate(self, paths: Paths, row: int, show_users: bool) -> Candidate:
        nodes = [node for node in paths.nodes[row].tolist() if node >= 0]
        relations = paths.relations[row, : len(nodes) - 1].tolist()
        events = self.people.events(nodes, relations)
        headcount = Headcount(1, {}) if show_users else self.people.count(nodes, relations, events)
        return Candidate(nodes, relations, events, headcount)

    def _reason(self, path: Candidate, weight: float, total: float, phrases: Phrases) -> Reason:
        data, (nodes, relations, events, headcount) = self.data, path
        ids, names, types = map(list, zip(*map(self._describe, nodes), strict=True))
        seen_as = [Node(phrases.say("you"), types[0])]
        for place in range(1, len(nodes)):
            seen_as.append(_seen_as(names[place], types[place], headcount.people.get(place), phrases))
        for place in headcount.people:  # No field of a reason may say who an unnamed user is.
            ids[place] = names[place] = seen_as[place].caption

        steps = []
        for hop, (directed, code) in enumerate(zip(relations, events, strict=True)):
            relation, inverse = decode_relation(directed)
            event = DEFAULT_EVENT if code == NO_EVENT else data.event_names[code]
            source, name, target = seen_as[hop], data.relations[relation], seen_as[hop + 1]
            steps.append(Step(source, name, inverse, target, event if relation == INTERACT else None))
        return Reason(
            weight=weight,
            nodes=ids,
            types=types,
            names=names,
            relations=[step.relation for step in steps],
            inverse=[step.inverse for step in steps],
            sentence=sentence(steps, phrases),
            count=headcount.paths,
            share=weight / total,
            captions=[node.caption for node in seen_as],
            labels=[step.label(phrases) for step in steps],
        )

    def _describe(self, node: int) -> tuple[str, str, str]:
        """A node's id, name and type."""
        data = self.data
        if node == visitor_node(data):
            return VISITOR_ID, VISITOR_ID, data.type_names[USER]
        node_id, name = data.ids[node].as_py(), data.names[node].as_py()
        return node_id, node_id if name is None else name, data.type_names[data.types[node]]


def _seen_as(name: str, node_type: str, people: int | None, phrases: Phrases) -> Node:
    """A node after the first, as a reader sees it. `people` is how many unnamed users it stands for."""
    if people is not None:
        return Node(
            phrases.say("people" if people > 1 else "someone", count=f"{people:,}"), node_type, people
        )
    if node_type == "user":
        return Node(phrases.say("user", name=name), node_type)
    # An id such as "brand:Dove" repeats the type, which the sentence already gives.
    return Node(name.removeprefix(f"{node_type}:") or name, node_type)
