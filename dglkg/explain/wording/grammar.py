"""Work out the English for a relation or an event from its name.

Names come in many styles: `Director`, `has_genre`, `writtenBy`, `belongs to`, or a Freebase address. A
relation is read as a noun, a passive or a verb, which is all that a sentence needs to know.
"""

import re
from functools import lru_cache
from itertools import combinations
from typing import Literal, NamedTuple

PREPOSITIONS = {"about", "as", "at", "by", "for", "from", "in", "into", "of", "on", "to", "under", "with"}
LINKING_WORDS = {"a", "an", "and", "or", "the", *PREPOSITIONS}
_LATE_ARTICLE = re.compile(r"^([^(]+), (The|An|A)(?= \(|$)")
_ADDRESS = re.compile(r"<?([\w.+-]*:|[/#])[^\s<>]+>?|<[^\s<>]+>")  # Other names may hold such signs too.
NAME_WORDS = 20  # of a name, in which a shared phrase is looked for
GROUP_NOUNS = {"cast", "crew", "staff", "team"}  # They are singular, but have many members.

# Spelling cannot tell the verb "contains" from the noun "genres", so common verbs are listed.
PRESENT_VERB = re.compile(
    r"(cite|contain|cover|create|depict|describe|direct|feature|follow|include|influence|know|like|make"
    r"|mention|own|play|precede|produce|replace|require|sell|star|support|teache|treat|trust|use|write)s"
)
# Nor can it tell the active "acted in" from the passive "(is) located in".
ACTIVE_PAST = re.compile(
    r"(act|appear|collaborat|contribut|di|graduat|liv|participat|play|starr|studi|work)ed"
)
THIRD_PERSON = {"starring": "stars", "featuring": "features", "belong": "belongs", "are": "is", "have": "has"}
PAST_OF_PARTICIPLE = {
    "born": "bore", "bought": "bought", "built": "built", "chosen": "chose", "drawn": "drew",
    "driven": "drove", "found": "found", "given": "gave", "grown": "grew", "held": "held", "known": "knew",
    "led": "led", "made": "made", "paid": "paid", "read": "read", "run": "ran", "seen": "saw", "sent": "sent",
    "set": "set", "shot": "shot", "shown": "showed", "sold": "sold", "spoken": "spoke", "sung": "sang",
    "taken": "took", "taught": "taught", "told": "told", "won": "won", "worn": "wore", "written": "wrote",
}  # fmt: skip

# A phrase, and the words in an event's name that call for it.
EVENT_NAMES = {
    "liked {item}": "interact like upvote",
    "viewed {item}": "view pv pageview detail detailview",
    "bought {item}": "buy purchase transaction checkout sale",
    "added {item} to the cart": "cart addtocart atc",
    "added {item} to the basket": "basket addtobasket",
    "added {item} to a wish list": "wishlist wish addtowishlist",
    "marked {item} as a favourite": "fav favourite favorite",
    "listened to {item}": "listen",
    "commented on {item}": "comment",
    "subscribed to {item}": "subscribe subscription",
    "searched for {item}": "search",
    "rated {item}": "rating",
    "skipped {item}": "skip",
    "tapped {item}": "tap",
    "starred {item}": "star",
    "saw {item}": "see impression",
}
REGULAR_VERBS = (
    "book bookmark borrow browse click collect complete dislike download finish follow install love open "
    "order play preview rate rent reserve return review save share stream visit watch"
)
EVENT_PHRASES = {name: phrase for phrase, names in EVENT_NAMES.items() for name in names.split()} | {
    verb: verb.removesuffix("e") + "ed {item}" for verb in REGULAR_VERBS.split()
}
OTHER_VERBS = "add comment interact like listen mark search subscribe view"
INFINITIVES = {"bought": "buy", "saw": "see", "skipped": "skip", "starred": "star", "tapped": "tap"} | {
    verb.removesuffix("e") + "ed": verb for verb in f"{REGULAR_VERBS} {OTHER_VERBS}".split()
}
# With one of these, a name means something other than its verb, as "remove from cart" does.
NEGATIONS = {"remove", "removed", "cancel", "cancelled", "canceled", "delete", "deleted", "not", "no", "un"}


class Predicate(NamedTuple):
    """What a relation says of its subject: "(its) director", "made (by)" or "belongs to"."""

    form: Literal["noun", "passive", "verb"]
    text: str


@lru_cache(maxsize=4096)
def predicate_of(relation: str) -> tuple[Predicate, bool]:
    """A relation's predicate, and whether its subject is the triple's tail rather than its head."""
    if role := _role(relation):
        return Predicate("noun", role), True
    predicate = _parse(words_of(_segments(relation)[-1]))
    return predicate or _verb(f"is linked by “{relation_label(relation)}” to"), False


@lru_cache(maxsize=4096)
def relation_label(relation: str) -> str:
    """A relation's name in plain words, to write on an arrow from its head to its tail."""
    if role := _role(relation):
        return f"{role} of"
    name = _segments(relation)[-1]
    is_code = name.isalnum() and not name.isalpha()  # such as "P31"
    return name if is_code else " ".join(words_of(name)) or relation


@lru_cache(maxsize=256)
def event_phrase(event: str) -> str:
    """A verb phrase in the past tense, such as "added {item} to the cart" for `AddToCart`."""
    words = words_of(event)
    if NEGATIONS.isdisjoint(words):
        # The last word is tried first, because it is the verb in "page view" and "book purchase".
        for word in reversed(words):
            for stem in (word, word.removesuffix("s"), word.removesuffix("d"), word.removesuffix("ed")):
                if stem in EVENT_PHRASES:
                    return EVENT_PHRASES[stem]
        if len(words) == 1 and is_participle(words[0]):
            return past_tense(words[0]) + " {item}"
    return "interacted with {item} (" + event.replace("{", "(").replace("}", ")") + ")"


def infinitive(did: str) -> str | None:
    """Such as "buy {item}" for "bought {item}". It is None for a verb that is not listed."""
    verb, space, rest = did.partition(" ")
    return INFINITIVES[verb] + space + rest if verb in INFINITIVES else None


def readable_name(name: str) -> str:
    """A name without runs of spaces, and with its article first, where a catalogue put it last to sort by."""
    return _LATE_ARTICLE.sub(r"\2 \1", " ".join(name.split()))


def shared_phrase(one: str, other: str, word: str) -> str:
    """The longest run of words around this one that both names have, or "" if there is none."""
    words, text = one.lower().split()[:NAME_WORDS], f" {other.lower()} "
    # A phrase such as "set of" would read as if it were cut off.
    ends = [place for place, each in enumerate(words) if each.isalpha() and each not in LINKING_WORDS]
    runs = (words[start : stop + 1] for start, stop in combinations(ends, 2))
    phrases = (" ".join(run) for run in runs if word in run)
    return max((phrase for phrase in phrases if f" {phrase} " in text), key=len, default="")


def words_of(name: str) -> list[str]:
    """The lower-case words of a name in snake_case, camelCase or plain text."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\s_-]+", spaced.lower())


def main_noun(phrase: str) -> str:
    """The word that makes a noun phrase singular or plural: "country" in "country of origin"."""
    return _before_preposition(phrase.split())[-1]


def is_plural(word: str) -> bool:
    return word.endswith("s") and not word.endswith(("ss", "us", "is", "series", "species"))


def is_participle(word: str) -> bool:
    return word in PAST_OF_PARTICIPLE or (len(word) > 3 and word.endswith("ed") and not word.endswith("eed"))


def past_tense(participles: str) -> str:
    """The active form of a passive: "wrote" for "written"."""
    return " ".join(PAST_OF_PARTICIPLE.get(word, word) for word in participles.split())


def plural_verb(phrase: str) -> str:
    """A verb phrase as it follows "you" or "people": "live in" for "lives in"."""
    verb, space, rest = phrase.partition(" ")
    regular = re.sub(r"(?<=ch|sh|ss)es$|s$", "", re.sub(r"(?<=..)ies$", "y", verb))
    return {"is": "are", "was": "were", "has": "have", "does": "do"}.get(verb, regular) + space + rest


def noun_verb(noun: str) -> str:
    """The verb in "the cast includes", "the genres include" and "the director is"."""
    word = main_noun(noun)
    return "includes" if word in GROUP_NOUNS else "include" if is_plural(word) else "is"


def auxiliary(phrase: str) -> str:
    """The verb that stands for a verb phrase in "as does Aliens"."""
    verb = phrase.split()[0]
    if verb in ("is", "was"):
        return verb
    return "does" if verb.endswith("s") else "did"


def _parse(words: list[str]) -> Predicate | None:
    """The grammar of a relation's words, or None for a name that has none, such as "P31"."""
    if not words or not all(word.isalpha() for word in words):
        return None
    words = [THIRD_PERSON.get(words[0], words[0]), *words[1:]]
    first, *rest = words

    if first == "has" and rest and rest[0] != "been" and not is_participle(rest[-1]):  # "has (a) genre"
        noun = rest[1:] if rest[0] in ("a", "an") and rest[1:] else rest
        return _verb(*words) if noun[-1] in PREPOSITIONS else Predicate("noun", " ".join(noun))
    if rest and rest[-1] == "by":
        return _ending_in_by(words)
    if preposition := next((word for word in rest if word in PREPOSITIONS), None):
        return _with_preposition(words, preposition)
    if first in ("is", "was", "also") or first in PREPOSITIONS:  # "is a", but not "also viewed"
        return _verb(first, "a kind of") if rest in (["a"], ["an"]) else None
    if first == "has":  # "has won"
        return _verb(*words)
    if PRESENT_VERB.fullmatch(first):  # "contains (ingredient)"
        return _verb(first)
    if not rest and (is_participle(first) or first in PAST_OF_PARTICIPLE.values()):  # "wrote"
        return _verb(past_tense(first))
    return None if words[-1] == "together" else Predicate("noun", " ".join(words))


def _ending_in_by(words: list[str]) -> Predicate:
    """Names such as "was directed by" and "music by"."""
    action = [word for word in words[:-1] if word not in ("is", "was", "has", "been")]
    if action and is_participle(action[-1]):
        return Predicate("passive", " ".join(action))
    return _verb(*words) if words[0] in ("is", "was", "has") else _verb("has", *words)


def _with_preposition(words: list[str], preposition: str) -> Predicate:
    """Names such as "belongs to", "located in" and "country of origin"."""
    first, ends_in_preposition = words[0], words[-1] in PREPOSITIONS
    # The last noun of "appears in book" only says what kind of thing the tail is, so the tail replaces it.
    phrase = words if ends_in_preposition else [*_before_preposition(words), preposition]
    is_present_verb = is_plural(first) and (ends_in_preposition or preposition != "of")
    if first in ("is", "was", "has") or is_present_verb or ACTIVE_PAST.fullmatch(first):
        return _verb(*phrase)
    if ends_in_preposition or first in ("part", "member") or is_participle(first):
        return _verb("was" if first == "born" else "is", *phrase)
    return Predicate("noun", " ".join(words))


def _role(relation: str) -> str | None:
    """The noun "director", for a dotted name such as "film.director.film" that lists its head's works."""
    segments = _segments(relation)
    if len(segments) < 3:
        return None
    domain, kind, listed = (words_of(segment) for segment in segments[-3:])
    if not (domain and kind and listed) or kind == domain or listed == ["type"]:
        return None
    if listed[0].removesuffix("s") in (domain[0], "work") or "this" in listed:
        return " ".join(kind[1:] if kind[:1] == domain else kind)
    return None


def _verb(*words: str) -> Predicate:
    return Predicate("verb", " ".join(words))


def _segments(relation: str) -> list[str]:
    """The dotted parts of a name, without any URL or prefix before it."""
    name = relation.strip()
    if _ADDRESS.fullmatch(name):
        name = re.split(r"[/#:]", name.strip("<>/#:."))[-1]
    return [name] if " " in name else name.strip(".").split(".")


def _before_preposition(words: list[str]) -> list[str]:
    return words[: next((place for place, word in enumerate(words) if place and word in PREPOSITIONS), None)]
