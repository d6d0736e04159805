"""A path as one English sentence: an opening about the user, and then a clause for each further step."""

from dglkg.data.numbering import FRIEND
from dglkg.explain.wording.grammar import (
    Predicate,
    is_plural,
    main_noun,
    past_tense,
    plural_verb,
    predicate_of,
    relation_label,
)
from dglkg.explain.wording.phrases import Phrases
from dglkg.explain.wording.steps import Node, Step, also_did, joins_two_items

GROUP_NOUNS = {"cast", "crew", "staff", "team"}  # They are singular, but have many members.


def english_sentence(steps: list[Step], phrases: Phrases) -> str:
    """The path as told to the user at its start. Of the phrases, only those for events are used."""
    text, done = _opening(steps, phrases)
    while done < len(steps):
        step, previous = steps[done], steps[done - 1]
        if joins_two_items(steps[done:]):
            text += ", and " + _others_also_did(step, steps[done + 1], phrases)
            done += 2
        else:
            # No comma comes between unnamed people and the clause that says who they are.
            text += (" " if step.source.people else ", ") + _clause(step, previous, phrases)
            done += 1
    return text


def english_fact(step: Step) -> str:
    """One fact as a statement of its own, such as "the director of Alien is Ridley Scott"."""
    (form, text), backward = _predicate(step)
    subject, other = (step.target, step.source) if backward else (step.source, step.target)
    is_you = subject.caption == "you" and subject.type == "user"
    if form == "noun":
        owner = f"your {text}" if is_you else f"the {text} of {subject.caption}"
        return f"{owner} {_noun_verb(text)} {other.caption}"
    verb = f"was {text} by" if form == "passive" else text
    return f"{subject.caption} {plural_verb(verb) if is_you or subject.people > 1 else verb} {other.caption}"


def _opening(steps: list[Step], phrases: Phrases) -> tuple[str, int]:
    """The start of the sentence, and how many steps it covers."""
    first = steps[0]
    if first.event is not None:
        if len(steps) == 3 and joins_two_items(steps[1:]) and steps[1].target.people:
            return also_did(steps[1], steps[2], phrases), 3
        return f"you {first.did(phrases)}", 1

    # The path begins with a fact about the user. It usually leads to people, and then to what they chose.
    for facts in (1, 2):
        if facts < len(steps) and steps[facts].event is not None and not steps[facts].inverse:
            if people := _people_like_you(steps[:facts]):
                return f"{people} {steps[facts].did(phrases)}", facts + 1
            break
    return english_fact(first), 1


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
        return f"{people.caption} linked to you by “{relation_label(first.relation)}”"

    (form, text), backward = _predicate(first)
    if backward or first.target.type == "user" or not first.is_undone_by(steps[1]):
        return None
    if form == "noun":
        which = f"one of your {text}" if is_plural(main_noun(text)) else f"your {text}"
        return f"{people.caption} who {_agreeing('shares', people)} {which} ({first.target.caption})"
    verb = _agreeing(f"was {text} by" if form == "passive" else text, people)
    return f"{people.caption} who, like you, {verb} {first.target.caption}"


def _others_also_did(to_people: Step, onward: Step, phrases: Phrases) -> str:
    if to_people.target.people:
        return also_did(to_people, onward, phrases, item="it")
    return f"{to_people.target.caption}, who {to_people.did(phrases, 'it')}, also {onward.did(phrases)}"


def _clause(step: Step, previous: Step, phrases: Phrases) -> str:
    """The words that lead from the step's source, which has just been mentioned, to its target."""
    source, name = step.source, step.target.caption
    if step.event is not None:
        if not step.inverse:
            return f"who {step.did(phrases)}"
        return f"as did {name}" if previous.event == step.event else f"also chosen by {name}"

    predicate, backward = _predicate(step)
    repeats = previous.event is None and _predicate(previous) == (predicate, not backward)
    form, text, also = *predicate, "also " if repeats else ""
    is_person = source.type in ("user", "person")
    if form == "noun":
        return _noun_clause(text, name, backward, also)
    if form == "passive" and not backward:
        return f"{also}{text} by {name}"
    if form == "passive":
        return f"{'which' if source.type == 'item' else 'who'} {also}{past_tense(text)} {name}"
    if not backward:
        verb, space, rest = _agreeing(text, source).partition(" ")
        is_be = verb in ("is", "are", "was", "were")
        phrase = f"{verb} {also}{rest}" if is_be else f"{also}{verb}{space}{rest}"
        return f"{'who' if is_person else 'which'} {phrase} {name}"
    if repeats:
        return f"as {_agreeing(_auxiliary(text), step.target)} {name}"
    return f"{'whom' if is_person else 'which'} {name} {_agreeing(text, step.target)}"


def _noun_clause(noun: str, name: str, backward: bool, also: str) -> str:
    verb = _noun_verb(noun)
    if backward:
        place = {"includes": "in ", "include": "among ", "is": ""}[verb]
        return f"{also}{place}the {noun} of {name}"
    return f"whose {noun} is {also}{name}" if verb == "is" else f"whose {noun} {also}{verb} {name}"


def _noun_verb(noun: str) -> str:
    """The verb in "the cast includes", "the genres include" and "the director is"."""
    word = main_noun(noun)
    return "includes" if word in GROUP_NOUNS else "include" if is_plural(word) else "is"


def _predicate(step: Step) -> tuple[Predicate, bool]:
    """A fact's predicate, and whether the step leads from the predicate's object to its subject."""
    if step.relation == FRIEND:
        return Predicate("verb", "is friends with"), False
    predicate, subject_is_tail = predicate_of(step.relation)
    return predicate, step.inverse != subject_is_tail


def _auxiliary(phrase: str) -> str:
    """The verb that stands for a verb phrase in "as does Aliens"."""
    verb = phrase.split()[0]
    if verb in ("is", "was"):
        return verb
    return "does" if verb.endswith("s") else "did"


def _agreeing(phrase: str, subject: Node) -> str:
    return plural_verb(phrase) if subject.people > 1 else phrase
