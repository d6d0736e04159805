"""A path as an English sentence, worded from the grammar of its relations' names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

INTERACT = "interact"

_PREPOSITIONS = {"about", "as", "at", "by", "for", "from", "in", "into", "of", "on", "to", "under", "with"}
_GROUPS = {"cast", "crew", "staff", "team"}  # singular nouns that hold many
# Spelling cannot tell "contains" from "genres", nor "acted in" from "(is) located in".
_PRESENT = re.compile(
    r"(cite|contain|cover|create|depict|describe|direct|feature|follow|include|influence|know|like|make"
    r"|mention|own|play|precede|produce|replace|require|sell|star|support|teache|treat|use|write)s"
)
_ACTIVE = re.compile(r"(act|appear|collaborat|contribut|di|graduat|liv|participat|play|starr|studi|work)ed")
_FINITE = {"starring": "stars", "featuring": "features", "belong": "belongs", "are": "is", "have": "has"}
_PAST_OF = {
    "born": "bore", "bought": "bought", "built": "built", "chosen": "chose", "drawn": "drew",
    "driven": "drove", "found": "found", "given": "gave", "grown": "grew", "held": "held", "known": "knew",
    "led": "led", "made": "made", "paid": "paid", "read": "read", "run": "ran", "seen": "saw", "sent": "sent",
    "set": "set", "shot": "shot", "shown": "showed", "sold": "sold", "spoken": "spoke", "sung": "sang",
    "taken": "took", "taught": "taught", "told": "told", "won": "won", "worn": "wore", "written": "wrote",
}  # fmt: skip


@dataclass(frozen=True)
class _Predicate:
    """What a relation says of its head: "(its) director", "made (by)" or "belongs to"."""

    form: Literal["noun", "passive", "verb"]
    text: str


@dataclass(frozen=True)
class _Hop:
    predicate: _Predicate
    backward: bool  # walked from the predicate's object to its subject


_LIKED = _Predicate("verb", "liked")


def sentence(
    names: Sequence[str],
    types: Sequence[str],
    relations: Sequence[str],
    inverse: Sequence[bool],
    *,
    show_users: bool = False,
) -> str:
    """Read a path aloud to the user at its start. Other users are "someone" unless `show_users`."""
    hops = [_hop(relation, backward) for relation, backward in zip(relations, inverse, strict=True)]
    text = "you"
    for step, hop in enumerate(hops):
        name = names[step + 1]
        if types[step + 1] == "user":
            stranger = "someone else" if "user" in types[1 : step + 1] else "someone"
            name = f"user {name}" if show_users else stranger
        again = step > 0 and hops[step - 1] == _Hop(hop.predicate, not hop.backward)
        if step == 0 and hop == _Hop(_LIKED, backward=False):
            text += f" liked {name}"
        else:
            anonymous = step > 0 and types[step] == "user" and not show_users
            text += (" " if anonymous else ", ") + _clause(hop, name, types[step], again)
    return text


def relation_label(relation: str) -> str:
    """A relation's name in plain words, to write on an arrow from its head to its tail."""
    if relation == INTERACT:
        return "liked"
    if role := _role(relation):
        return f"{role} of"
    name = _segments(relation)[-1]
    is_code = name.isalnum() and not name.isalpha()  # such as "P31"
    return name if is_code else " ".join(_words(name)) or relation


def _clause(hop: _Hop, name: str, source_type: str, again: bool) -> str:
    """What leads on to `name`. `again`: the hop before was the same relation, walked the other way."""
    form, text = hop.predicate.form, hop.predicate.text
    also = "also " if again else ""
    if form == "noun":
        return _noun_clause(text, name, hop.backward, also)
    if form == "passive":
        if not hop.backward:
            return f"{also}{text} by {name}"
        past = " ".join(_PAST_OF.get(word, word) for word in text.split())
        return f"{'which' if source_type == 'item' else 'who'} {also}{past} {name}"
    if not hop.backward:
        verb, _, rest = text.partition(" ")
        phrase = f"{verb} {also}{rest}" if verb in ("is", "was") else also + text
        return f"{'who' if source_type in ('user', 'person') else 'which'} {phrase} {name}"
    if again:
        return f"as {_auxiliary(text)} {name}"
    if hop.predicate == _LIKED:
        return f"liked by {name}"
    return f"{'whom' if source_type in ('user', 'person') else 'which'} {name} {text}"


def _noun_clause(noun: str, name: str, backward: bool, also: str) -> str:
    head = _before_preposition(noun.split())[-1].lower()  # "country" in "country of origin"
    if head in _GROUPS:
        return f"{also}in the {noun} of {name}" if backward else f"whose {noun} {also}includes {name}"
    if _is_plural(head):
        return f"{also}among the {noun} of {name}" if backward else f"whose {noun} {also}include {name}"
    return f"{also}the {noun} of {name}" if backward else f"whose {noun} is {also}{name}"


def _auxiliary(phrase: str) -> str:
    verb = phrase.split()[0]
    if verb in ("is", "was"):
        return verb
    return "does" if verb.endswith("s") else "did"


@lru_cache(maxsize=1024)
def _hop(relation: str, inverse: bool) -> _Hop:
    if relation == INTERACT:
        return _Hop(_LIKED, inverse)
    if role := _role(relation):
        return _Hop(_Predicate("noun", role), not inverse)
    words = _words(_segments(relation)[-1])
    vague = _Predicate("verb", f"is linked by “{relation_label(relation)}” to")
    return _Hop(_predicate(words) or vague, inverse)


def _predicate(words: list[str]) -> _Predicate | None:
    """The grammar of a relation's words, or None for a name that has none, such as "P31"."""
    if not words or not all(word.isalpha() for word in words):
        return None
    words = [_FINITE.get(words[0], words[0]), *words[1:]]
    first, *rest = words
    if first == "has" and rest and rest[0] != "been" and not _is_participle(rest[-1]):
        noun = rest[1:] if rest[0] in ("a", "an") and rest[1:] else rest
        return _Predicate("noun", " ".join(noun)) if noun[-1] not in _PREPOSITIONS else _verb(*words)
    if words[-1] == "by" and rest:
        deed = [word for word in words[:-1] if word not in ("is", "was", "has", "been")]
        if deed and _is_participle(deed[-1]):
            return _Predicate("passive", " ".join(deed))
        return _verb(*words) if first in ("is", "was", "has") else _verb("has", *words)
    if preposition := next((word for word in rest if word in _PREPOSITIONS), None):
        return _prepositional(words, preposition)
    if first in ("is", "was", "also") or first in _PREPOSITIONS:
        return _verb(first, "a kind of") if rest in (["a"], ["an"]) else None
    if first == "has" or _PRESENT.fullmatch(first):
        return _verb(*words) if first == "has" else _verb(first)
    if not rest and (_is_participle(first) or first in _PAST_OF.values()):
        return _verb(_PAST_OF.get(first, first))
    return None if words[-1] == "together" else _Predicate("noun", " ".join(words))


def _prepositional(words: list[str], preposition: str) -> _Predicate:
    """Names such as "belongs to", "located in" and "country of origin"."""
    first, dangling = words[0], words[-1] in _PREPOSITIONS
    # The noun that ends "appears in book" only names the tail's kind, so the tail takes its place.
    phrase = words if dangling else [*_before_preposition(words), preposition]
    conjugated = first in ("is", "was", "has") or (_is_plural(first) and (dangling or preposition != "of"))
    if conjugated or _ACTIVE.fullmatch(first):
        return _verb(*phrase)
    if dangling or first in ("part", "member") or _is_participle(first):
        return _verb("was" if first == "born" else "is", *phrase)
    return _Predicate("noun", " ".join(words))


def _verb(*words: str) -> _Predicate:
    return _Predicate("verb", " ".join(words))


def _role(relation: str) -> str | None:
    """The noun "director", for a dotted name such as "film.director.film" that lists its head's works."""
    segments = _segments(relation)
    if len(segments) < 3:
        return None
    domain, kind, listed = (_words(segment) for segment in segments[-3:])
    if not (domain and kind and listed) or kind == domain or listed == ["type"]:
        return None
    if listed[0].removesuffix("s") in (domain[0], "work") or "this" in listed:
        return " ".join(kind[1:] if kind[:1] == domain else kind)
    return None


def _segments(relation: str) -> list[str]:
    """The dotted parts of a name, less any URL or prefix before it."""
    return re.split(r"[/#:]", relation.strip("<>/#:. "))[-1].split(".")


def _words(segment: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", segment)
    return re.findall(r"[^\s_-]+", spaced.lower())


def _before_preposition(words: list[str]) -> list[str]:
    return words[: next((place for place, word in enumerate(words) if place and word in _PREPOSITIONS), None)]


def _is_participle(word: str) -> bool:
    return word in _PAST_OF or (len(word) > 3 and word.endswith("ed") and not word.endswith("eed"))


def _is_plural(word: str) -> bool:
    return word.endswith("s") and not word.endswith(("ss", "us", "is", "series", "species"))
