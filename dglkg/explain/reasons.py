"""From a model's candidate paths to the reasons that are shown: merge, choose, count and word them."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import INTERACT, LIKED_BY, LIKES, decode_relation
from dglkg.explain.options import ReasonOptions
from dglkg.explain.records import Reason
from dglkg.explain.select.choosing import choose
from dglkg.explain.select.count_paths import CountExplainer
from dglkg.explain.select.people import NO_EVENT, SMALLEST_WEIGHT, CountedPath, People
from dglkg.explain.select.timing import Timing, is_log_of_purchases
from dglkg.explain.select.values import rate_values
from dglkg.explain.wording.grammar import event_phrase
from dglkg.explain.wording.phrases import Phrases
from dglkg.explain.wording.sentences import Manner, Node, Step, own_sentence, sentence
from dglkg.graph.paths import Paths
from dglkg.paths.count.routes import Routes
from dglkg.scoring.queries import VISITOR_ID, Queries, visitor_node
from dglkg.scoring.scorer import Explainer

# When none of an item's heaviest paths may be shown, we search as if this many more reasons were wanted.
WIDER = 30
PURCHASE = "buy"
WALK_COUNTS = ("users", "facts, by loyalty")
FIVE_HOP_COUNTS = ("users, then users", "users, then facts", "facts, then users", "facts, then facts")


class Shown(NamedTuple):
    """One item's reasons, and where they came from."""

    reasons: list[Reason]
    paths: Paths  # the same reasons, by number
    candidates: Paths  # what they were chosen from
    explainer: Explainer  # what found the candidates


class Reasons:
    """Makes the reasons for any model that was trained on one data set. Threads may share it.

    If the model's `explainer` counts paths, its matrices are used here too.
    """

    def __init__(self, data: Dataset, explainer: Explainer | None = None) -> None:
        self.data = data
        self.routes = explainer.routes if isinstance(explainer, CountExplainer) else Routes(data)
        self.values, self.people, self.timing = rate_values(self.routes), People(data), Timing(self.routes)
        # The name that each event reads as. With no event it is the relation's, unless the data is a shop's.
        plain = PURCHASE if is_log_of_purchases(data) else data.relations[INTERACT]
        self.meanings = {NO_EVENT: plain, **dict(enumerate(data.event_names))}
        self.purchases = {
            event for event, name in self.meanings.items() if event_phrase(name) == event_phrase(PURCHASE)
        }

    @cached_property
    def walk(self) -> CountExplainer:
        """Finds paths of three hops through users and through facts, and needs no model."""
        return CountExplainer.of(self.data, WALK_COUNTS, self.routes.arrays)

    @cached_property
    def long_walk(self) -> CountExplainer:
        """Finds paths of five hops, which go on from the items that the walk reaches best."""
        return CountExplainer.of(self.data, FIVE_HOP_COUNTS, self.walk.routes.arrays)

    def for_items(
        self, explainer: Explainer | None, query: Queries, columns: np.ndarray, options: ReasonOptions
    ) -> list[Shown]:
        """The reasons for each of these items, for a batch of one query.

        The walk's paths are borrowed if the model has no explainer, and for any item whose own paths are all
        hidden, too long, through too few people, or through a value that most items have.
        """
        explainer = explainer or self.walk
        found = explainer.paths(query, columns, options.paths)
        liked = set(self.data.catalogue.nodes(query.history.indices).tolist())
        shown = [self._select(explainer, query, liked, candidates, options) for candidates in found]
        for row, column in enumerate(columns.tolist()):
            if self.data.catalogue.nodes(column) in liked:
                shown[row] = self._led_by_own_likes(shown[row], query, column, options)
        lacking = [row for row, each in enumerate(shown) if len(each.candidates.pairs) and not each.reasons]
        searches = self._further_searches(options)
        while lacking and (search := next(searches, None)):
            walk, wanted = search
            for row, candidates in zip(lacking, walk.paths(query, columns[lacking], wanted), strict=True):
                if (borrowed := self._select(walk, query, liked, candidates, options)).reasons:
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
        self, explainer: Explainer, query: Queries, liked: set[int], candidates: Paths, options: ReasonOptions
    ) -> Shown:
        """The reasons to show for one item, out of the candidates that the explainer gave for it."""
        if not len(candidates.pairs):
            return Shown([], candidates, candidates, explainer)
        people, first_named = self.people, 0 if options.show_users else self.data.n_users
        paths, weights, evidence = people.merge(candidates, explainer.support(query, candidates), first_named)

        @cache
        def counted(row: int) -> CountedPath:
            return people.counted(paths, row, None if options.show_users else options.min_people)

        def may_show(row: int) -> bool:
            if paths.relations[row, 1] < 0:  # `own_reason` says this.
                return False
            # The model's graph still has the likes that a later event took back.
            if paths.relations[row, 0] == LIKES and paths.nodes[row, 1] not in liked:
                return False
            if options.show_users:
                return True
            return counted(row).rests_on(options.min_people) and people.aliases.isdisjoint(counted(row).nodes)

        total = 1.0 if explainer.weights_are_shares else max(float(weights.sum()), SMALLEST_WEIGHT)
        by_sentence: dict[str, tuple[int, Reason]] = {}
        manners: list[Manner] = []
        for row in choose(paths, evidence, may_show, self.values, first_named, options):
            worn = manners[-1] if len(manners) > 1 and manners[-1] == manners[-2] else None
            path, manner = self._timed(counted(row), worn, options)
            manners.append(manner)
            reason = self._reason(query, path, float(weights[row]), total, options.phrases, manner)
            # Different nodes can have the same name, such as two editions of a book.
            by_sentence.setdefault(reason.sentence, (row, reason))
        kept = np.array([row for row, _ in by_sentence.values()], np.int64)
        return Shown([reason for _, reason in by_sentence.values()], paths.where(kept), candidates, explainer)

    def _led_by_own_likes(self, shown: Shown, query: Queries, column: int, options: ReasonOptions) -> Shown:
        """The reasons for an item that the user has had. Only a model that offers that path weighs it."""
        candidates, kept = shown.candidates, slice(options.paths - 1)
        weight = float(np.exp(candidates.log_weights[candidates.hops == 1]).sum())
        nodes, relations = np.full((1, width := candidates.nodes.shape[1]), -1), np.full((1, width - 1), -1)
        nodes[0, :2] = query.start_nodes(self.data)[0], self.data.catalogue.nodes(column)
        relations[0, 0] = LIKES
        own = Paths(np.zeros(1, int), nodes, relations, np.log([max(weight, SMALLEST_WEIGHT)]))
        return shown._replace(
            reasons=[self.own_reason(query, column, options.phrases, weight), *shown.reasons[kept]],
            paths=Paths(*map(np.concatenate, zip(own, shown.paths.where(kept), strict=True))),
        )

    def own_reason(self, query: Queries, column: int, phrases: Phrases, weight: float = 0.0) -> Reason:
        """The path of one hop to an item that the query likes."""
        nodes = [int(query.start_nodes(self.data)[0]), self.data.catalogue.nodes(column)]
        return self._reason(query, CountedPath(nodes, [LIKES], [NO_EVENT], 1, {}), weight, 1.0, phrases)

    def _timed(
        self, path: CountedPath, worn: Manner | None, options: ReasonOptions
    ) -> tuple[CountedPath, Manner]:
        """Say how the people between two items chose them, if it holds for most of them and for enough.

        `worn` is how the last two reasons read, which a third does not repeat.
        """
        if path.relations != [LIKES, LIKED_BY, LIKES] or path.people is None:
            return path, "also"
        first, second = (self.data.catalogue.columns(node) for node in path.nodes[1::2])
        least = max(options.min_people, 2)
        # Only a purchase has a basket. Ratings of one second, say, were merely entered together.
        are_bought = self.purchases.issuperset(path.events[1:])
        if are_bought and worn != "together" and options.phrases.can_say("often_with"):
            buyers = len(self.people.likers.row(second)[0])
            if (count := self.timing.together(path.people, first, second, buyers)) >= least:
                return path._replace(alike=count, groups={2: count}), "together"
        count = self.timing.went_on(path.people, first, second)
        if count >= least and worn != "later" and options.phrases.can_say("many_later_did"):
            return path._replace(alike=count, groups={2: count}), "later"
        return path, "also"

    def _reason(
        self,
        query: Queries,
        path: CountedPath,
        weight: float,
        total: float,
        phrases: Phrases,
        manner: Manner = "also",
    ) -> Reason:
        data = self.data
        ids, names, types = map(list, zip(*map(self._describe, path.nodes), strict=True))
        seen_as = [Node(phrases.say("you"), types[0])]
        for place in range(1, len(ids)):
            seen_as.append(Node.of(names[place], types[place], path.groups.get(place, 0), phrases))
        for place in path.groups:  # No field of a reason may say who an unnamed user is.
            ids[place] = names[place] = seen_as[place].caption

        steps, events, repeats = [], path.events, None
        # The query knows the user's own events, also those that came after training.
        if path.relations[0] == LIKES and (data.event_names or len(path.relations) == 1):
            repeats = self.timing.repeats(query, data.catalogue.columns(path.nodes[1]))
            events = [repeats.event, *events[1:]]
        for hop, (directed, code) in enumerate(zip(path.relations, events, strict=True)):
            relation, inverse = decode_relation(directed)
            source, name, target = seen_as[hop], data.relations[relation], seen_as[hop + 1]
            # An interaction with no event goes by the relation's name, "interact".
            event = None if relation != INTERACT else name if code == NO_EVENT else data.event_names[code]
            steps.append(Step(source, name, inverse, target, event, self.meanings[code]))
        if repeats and len(steps) == 1:
            text = own_sentence(steps[0], repeats.times, repeats.month, repeats.year, phrases)
        else:
            text = sentence(steps, phrases, manner)
        return Reason(
            weight=weight,
            nodes=ids,
            types=types,
            names=names,
            relations=[step.relation for step in steps],
            inverse=[step.inverse for step in steps],
            sentence=text,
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
