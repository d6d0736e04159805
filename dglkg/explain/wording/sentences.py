"""A path as a sentence, in English or in the user's own phrases.

The user's phrases may be in any language, so no grammar is applied to them. Each phrase is a whole clause
that covers one to three steps, and a separator joins the clauses.
"""

from dglkg.explain.wording.english import english_fact, english_sentence
from dglkg.explain.wording.phrases import Phrases, fill
from dglkg.explain.wording.steps import Step, also_did, joins_two_items

# These stand alone as the text of an explanation that has no paths, and are part of no sentence.
NOTES = {"popular", "no_path", "no_reason"}


def sentence(steps: list[Step], phrases: Phrases) -> str:
    """The path as told to the user at its start."""
    has_own_relation = any(phrases.relations.get(step.relation, {}).keys() - {"label"} for step in steps)
    if not has_own_relation and phrases.sentences.keys() <= NOTES:
        return english_sentence(steps, phrases)
    if len(steps) == 3 and joins_two_items(steps[1:]) and steps[0].event and steps[1].target.people:
        return also_did(steps[1], steps[2], phrases)

    clauses, done = [], 0
    while done < len(steps):
        if steps[done].event is not None:
            clause, covered = _event_clause(steps[done:], phrases, is_first=done == 0)
        else:
            clause, covered = _fact_clause(steps[done:], phrases, is_first=done == 0)
        clauses.append(clause)
        done += covered
    return phrases.say("separator").join(clauses)


def _event_clause(steps: list[Step], phrases: Phrases, is_first: bool) -> tuple[str, int]:
    """The clause for the interaction that these steps begin with, and how many steps it covers."""
    step = steps[0]
    if is_first:
        return phrases.say("you_did", did=step.did(phrases)), 1
    if joins_two_items(steps) and step.target.people:
        return also_did(step, steps[1], phrases), 2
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
    return english_fact(step), 1
