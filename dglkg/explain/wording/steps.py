"""A path in words, which is what sentences are made from."""

from typing import NamedTuple

from dglkg.explain.wording.events import event_phrase
from dglkg.explain.wording.grammar import relation_label
from dglkg.explain.wording.phrases import Phrases, fill


class Node(NamedTuple):
    """A node as a reader sees it."""

    caption: str  # "you", "Alien", "someone", "42 people" or "user 7"
    type: str
    people: int = 0  # how many unnamed people it stands for


class Step(NamedTuple):
    """One hop, in the direction that the path takes it."""

    source: Node
    relation: str
    inverse: bool  # The stored triple is (target, relation, source).
    target: Node
    event: str | None = None  # None for a fact

    def did(self, phrases: Phrases, item: str | None = None) -> str:
        """What the user of an interaction did, such as "bought Alien". `item` replaces the item's name."""
        name = (self.source if self.inverse else self.target).caption if item is None else item
        event = self.event or self.relation
        return fill(phrases.events.get(event) or event_phrase(event), item=name)

    def label(self, phrases: Phrases) -> str:
        """The words on this hop's arrow."""
        if self.event is not None:
            return " ".join(self.did(phrases, item="").split())
        own = phrases.relations.get(self.relation, {})
        return own.get("label") or relation_label(self.relation)

    def is_undone_by(self, following: "Step") -> bool:
        """Whether the following step takes the same relation the other way, as from a film to its director
        and on to another film."""
        return following.relation == self.relation and following.inverse != self.inverse


def joins_two_items(steps: list[Step]) -> bool:
    """Whether the first two steps lead from an item to people who chose it, and on to another of theirs."""
    return len(steps) > 1 and steps[0].event is not None and steps[0].inverse and steps[1].event is not None


def also_did(to_people: Step, onward: Step, phrases: Phrases, item: str | None = None) -> str:
    """Two such steps as "42 people who liked Alien also liked Aliens". `item` replaces "Alien"."""
    count, did, also = to_people.target.people, to_people.did(phrases, item), onward.did(phrases)
    return phrases.say(
        "many_also_did" if count > 1 else "one_also_did", count=f"{count:,}", did=did, also_did=also
    )
