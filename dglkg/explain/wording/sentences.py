"""A path as a sentence, told to the user at its start.

An English sentence is an opening about the user, and then a clause for each further step. The user's own
phrases may be in any language, so no grammar is applied to them. Each is a whole clause that covers one to
three steps, and a separator joins the clauses.
"""

from typing import Literal, NamedTuple, Self

from dglkg.data.graph.numbers import RANGE
from dglkg.data.graph.words import WORD
from dglkg.data.numbering import FRIEND
from dglkg.explain.wording import grammar
from dglkg.explain.wording.phrases import NOTES, PLAINER, SENTENCES, Phrases, fill

# How the people on a path chose its two items. A reason is "also" unless more is known.
Manner = Literal["also", "later", "together"]


class Node(NamedTuple):
    """A node as a reader sees it."""

    caption: str  # "you", "Alien", "someone", "42 people" or "user 7"
    type: str
    people: int = 0  # how many unnamed people it stands for

    @classmethod
    def of(cls, name: str, node_type: str, people: int, phrases: Phrases) -> Self:
        """Any node of a path but the first."""
        if people:
            caption = phrases.say("people" if people > 1 else "someone", count=f"{people:,}")
        elif node_type == "user":
            caption = phrases.say("user", name=name)
        elif node_type == "item":
            caption = grammar.readable_name(name.removeprefix("item:")) or name
        else:  # An id such as "brand:Dove" repeats the type, which the sentence already gives.
            caption = name.removeprefix(f"{node_type}:") or name
        return cls(caption, node_type, people)


class Step(NamedTuple):
    """One hop, in the direction that the path takes it."""

    source: Node
    relation: str
    inverse: bool  # The stored triple is (target, relation, source).
    target: Node
    event: str | None = None  # None for a fact
    meaning: str | None = None  # an event that this one reads as in English, such as "buy" for "interact"

    def verb_phrase(self, phrases: Phrases) -> str:
        """Such as "bought {item}"."""
        event = self.event or self.relation
        return phrases.events.get(event) or grammar.event_phrase(self.meaning or event)

    def did(self, phrases: Phrases, item: str | None = None) -> str:
        """What the user of an interaction did, such as "bought Alien". `item` replaces the item's name."""
        name = (self.source if self.inverse else self.target).caption if item is None else item
        return fill(self.verb_phrase(phrases), item=name)

    def label(self, phrases: Phrases) -> str:
        """The words on this hop's arrow."""
        if self.event is not None:
            return " ".join(self.did(phrases, item="").split())
        own = phrases.relations.get(self.relation, {})
        return own.get("label") or grammar.relation_label(self.relation)

    @property
    def place_of_word(self) -> str | None:
        """Such as "in its title", if this hop is between an item and one of its words."""
        is_word = WORD in (self.source.type, self.target.type) and self.relation.endswith(f" {WORD}")
        return f"in its {grammar.relation_label(self.relation.removesuffix(WORD))}" if is_word else None

    def is_undone_by(self, following: "Step") -> bool:
        """Whether the following step takes the same relation the other way, as from a film to its director
        and on to another film."""
        return following.relation == self.relation and following.inverse != self.inverse


def sentence(steps: list[Step], phrases: Phrases, manner: Manner = "also") -> str:
    """The path in English, unless the phrases reword more of it than its events."""
    first, *rest = steps
    if first.event is not None and len(rest) == 2 and _joins_two_items(rest) and rest[0].target.people:
        word = {"also": _also_did, "later": _later_did, "together": _often_with}[manner]
        return word(rest[0], rest[1], phrases)  # That the user has the first item goes without saying.
    has_own_relation = any(phrases.relations.get(step.relation, {}).keys() - {"label"} for step in steps)
    if has_own_relation or phrases.sentences.keys() - NOTES - PLAINER.keys():
        return _in_own_phrases(steps, phrases)
    return _in_english(steps, phrases)


def own_sentence(step: Step, times: int, month: int | None, year: int | None, phrases: Phrases) -> str:
    """That the user has had the item itself. Months are numbered from 1."""
    entry, when = "again" if times > 1 else "once", ""
    if month and phrases.can_say(f"{entry}_in", "months"):
        entry, name = f"{entry}_in", phrases.say("months").split(",")[month - 1].strip()
        when = f"{name} {year}" if year else name
    did = step.did(phrases, phrases.say("this") if phrases.can_say("this") else None)
    if not phrases.can_say(entry):
        return phrases.say("you_did", did=did)
    english = SENTENCES[entry].replace("{count} times", "twice") if times == 2 else SENTENCES[entry]
    return fill(phrases.sentences.get(entry, english), did=did, count=f"{times:,}", month=when)


def _joins_two_items(steps: list[Step]) -> bool:
    """Whether the first two steps lead from an item to people who chose it, and on to another of theirs."""
    return len(steps) > 1 and steps[0].event is not None and steps[0].inverse and steps[1].event is not None


def _also_did(to_people: Step, onward: Step, phrases: Phrases, item: str | None = None) -> str:
    """Two such steps as "42 people who liked Alien also liked Aliens". `item` replaces "Alien"."""
    count, did, also = to_people.target.people, to_people.did(phrases, item), onward.did(phrases)
    entry = "many_also_did" if count > 1 else "one_also_did"
    return phrases.say(entry, count=f"{count:,}", did=did, also_did=also)


def _later_did(to_people: Step, onward: Step, phrases: Phrases) -> str:
    """As "42 people who bought Alien went on to buy Aliens"."""
    count, did = f"{to_people.target.people:,}", to_people.did(phrases)
    to_do = None if "many_later_did" in phrases.sentences else grammar.infinitive(onward.verb_phrase(phrases))
    if to_do:
        return f"{count} people who {did} went on to {fill(to_do, item=onward.target.caption)}"
    return phrases.say("many_later_did", count=count, did=did, also_did=onward.did(phrases))


def _often_with(to_people: Step, onward: Step, phrases: Phrases) -> str:
    return phrases.say("often_with", verb=onward.label(phrases), item=to_people.source.caption)


def _in_own_phrases(steps: list[Step], phrases: Phrases) -> str:
    clauses, done = [], 0
    while done < len(steps):
        clause_for = _fact_clause if steps[done].event is None else _event_clause
        clause, covered = clause_for(steps[done:], phrases, is_first=done == 0)
        clauses.append(clause)
        done += covered
    return phrases.say("separator").join(clauses)


def _event_clause(steps: list[Step], phrases: Phrases, is_first: bool) -> tuple[str, int]:
    """The clause for the interaction that these steps begin with, and how many steps it covers."""
    step = steps[0]
    if is_first:
        return phrases.say("you_did", did=step.did(phrases)), 1
    if _joins_two_items(steps) and step.target.people:
        return _also_did(step, steps[1], phrases), 2
    who = step.target if step.inverse else step.source
    return phrases.say("other_did", who=who.caption, did=step.did(phrases)), 1


def _fact_clause(steps: list[Step], phrases: Phrases, is_first: bool) -> tuple[str, int]:
    """The clause for the fact that these steps begin with, and how many steps it covers."""
    step, own = steps[0], phrases.relations.get(steps[0].relation, {})
    is_shared = len(steps) > 1 and step.is_undone_by(steps[1])

    # From the user to friends, or through a value to people who share it, and then to what they chose.
    facts = 2 if is_shared and not step.target.people else 1
    if is_first and facts < len(steps) and steps[facts].event is not None:
        count = steps[facts].source.people
        if count and (phrase := own.get("many" if count > 1 else "one", own.get("many"))):
            did = steps[facts].did(phrases)
            return fill(phrase, count=f"{count:,}", value=step.target.caption, did=did), facts + 1

    if is_shared and "shared" in own:
        first, value, second = step.source.caption, step.target.caption, steps[1].target.caption
        return fill(own["shared"], first=first, value=value, second=second), 2
    if "fact" in own:
        head, tail = (step.target, step.source) if step.inverse else (step.source, step.target)
        return fill(own["fact"], head=head.caption, tail=tail.caption), 1
    return _english_fact(step), 1


def _in_english(steps: list[Step], phrases: Phrases) -> str:
    text, done = _opening(steps, phrases)
    if done == 1 and len(steps) == 3 and steps[1].place_of_word and steps[2].place_of_word:
        # "Water" says little of two hot water bottles.
        one, word, other = (step.target.caption for step in steps)
        if phrase := grammar.shared_phrase(one, other, word):
            return f"{text}, which has “{phrase}” in its name, as does {other}"
    while done < len(steps):
        step, previous = steps[done], steps[done - 1]
        if not _joins_two_items(steps[done:]):
            # No comma comes between unnamed people and the clause that says who they are.
            text += (" " if step.source.people else ", ") + _english_clause(step, previous, phrases)
            done += 1
            continue
        onward = steps[done + 1]
        if step.target.people:
            text += f", and {_also_did(step, onward, phrases, item='it')}"
        else:
            text += f", and {step.target.caption}, who {step.did(phrases, 'it')}, also {onward.did(phrases)}"
        done += 2
    return text


def _english_fact(step: Step) -> str:
    """One fact as a statement of its own, such as "the director of Alien is Ridley Scott"."""
    (form, text), backward = _predicate(step)
    subject, other = (step.target, step.source) if backward else (step.source, step.target)
    if step.place_of_word:
        item, word = (step.target, step.source) if step.inverse else (step.source, step.target)
        return f"{item.caption} has “{word.caption}” {step.place_of_word}"
    is_you = subject.caption == "you" and subject.type == "user"
    if form == "noun":
        owner = f"your {text}" if is_you else f"the {text} of {subject.caption}"
        return f"{owner} {grammar.noun_verb(text)} {other.caption}"
    verb = f"was {text} by" if form == "passive" else text
    verb = grammar.plural_verb(verb) if is_you else _agreeing(verb, subject)
    return f"{subject.caption} {verb} {other.caption}"


def _opening(steps: list[Step], phrases: Phrases) -> tuple[str, int]:
    """The start of the sentence, and how many steps it covers."""
    first = steps[0]
    if first.event is not None:
        return f"you {first.did(phrases)}", 1

    # The path begins with a fact about the user. It usually leads to people, and then to what they chose.
    for facts in (1, 2):
        if facts < len(steps) and steps[facts].event is not None and not steps[facts].inverse:
            if people := _people_like_you(steps[:facts]):
                return f"{people} {steps[facts].did(phrases)}", facts + 1
            break
    return _english_fact(first), 1


def _people_like_you(steps: list[Step]) -> str | None:
    """The people whom one or two facts lead to from the user, such as "3 of your friends"."""
    first, people = steps[0], steps[-1].target
    if all(step.relation == FRIEND for step in steps):
        if not people.people:  # They are named.
            friend = f"your friend {first.target.caption}"
            return friend if len(steps) == 1 else f"{people.caption}, a friend of {friend},"
        if len(steps) == 1:
            return f"{people.people:,} of your friends" if people.people > 1 else "one of your friends"
        return f"{people.people:,} friends of your friends" if people.people > 1 else "a friend of a friend"
    if len(steps) == 1:
        return f"{people.caption} linked to you by “{grammar.relation_label(first.relation)}”"

    (form, text), backward = _predicate(first)
    if backward or first.target.type == "user" or not first.is_undone_by(steps[1]):
        return None
    if form == "noun":
        which = f"one of your {text}" if grammar.is_plural(grammar.main_noun(text)) else f"your {text}"
        return f"{people.caption} who {_agreeing('shares', people)} {which} ({first.target.caption})"
    verb = _agreeing(f"was {text} by" if form == "passive" else text, people)
    return f"{people.caption} who, like you, {verb} {first.target.caption}"


def _english_clause(step: Step, previous: Step, phrases: Phrases) -> str:
    """The words that lead from the step's source, which has just been mentioned, to its target."""
    source, name = step.source, step.target.caption
    if step.event is not None:
        if not step.inverse:
            return f"who {step.did(phrases)}"
        return f"as did {name}" if previous.event == step.event else f"also chosen by {name}"

    if (place := step.place_of_word) and not step.inverse:
        return f"which has “{name}” {place}"
    if place:
        return f"as does {name}" if place == previous.place_of_word else f"which {name} has {place}"

    predicate, backward = _predicate(step)
    repeats = previous.event is None and _predicate(previous) == (predicate, not backward)
    form, text, also = *predicate, "also " if repeats else ""
    is_person = source.type in ("user", "person")
    if form == "noun":
        return _noun_clause(text, name, backward, also)
    if form == "passive" and not backward:
        return f"{also}{text} by {name}"
    if form == "passive":
        return f"{'which' if source.type == 'item' else 'who'} {also}{grammar.past_tense(text)} {name}"
    if not backward:
        verb, space, rest = _agreeing(text, source).partition(" ")
        is_be = verb in ("is", "are", "was", "were")
        phrase = f"{verb} {also}{rest}" if is_be else f"{also}{verb}{space}{rest}"
        return f"{'who' if is_person else 'which'} {phrase} {name}"
    if repeats:
        return f"as {_agreeing(grammar.auxiliary(text), step.target)} {name}"
    return f"{'whom' if is_person else 'which'} {name} {_agreeing(text, step.target)}"


def _noun_clause(noun: str, name: str, backward: bool, also: str) -> str:
    verb = grammar.noun_verb(noun)
    if backward:
        place = {"includes": "in ", "include": "among ", "is": ""}[verb]
        return f"{also}{place}the {noun} of {name}"
    return f"whose {noun} is {also}{name}" if verb == "is" else f"whose {noun} {also}{verb} {name}"


def _predicate(step: Step) -> tuple[grammar.Predicate, bool]:
    """A fact's predicate, and whether the step leads from the predicate's object to its subject."""
    if step.relation == FRIEND:
        return grammar.Predicate("verb", "is friends with"), False
    tail = step.source if step.inverse else step.target
    if f"{step.relation} {RANGE}" in (tail.type, f"user {tail.type}"):  # a band: "whose price range is"
        return grammar.Predicate("noun", " ".join(grammar.words_of(tail.type))), step.inverse
    predicate, subject_is_tail = grammar.predicate_of(step.relation)
    return predicate, step.inverse != subject_is_tail


def _agreeing(phrase: str, subject: Node) -> str:
    return grammar.plural_verb(phrase) if subject.people > 1 else phrase
