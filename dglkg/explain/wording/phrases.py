"""The user's own wording for reasons, read from a TOML file.

A phrase is text with placeholders such as {item}. Filling one only substitutes text, in a single pass,
so neither a phrase nor a name from the data is ever interpreted.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dglkg.config import read_toml
from dglkg.errors import DglkgError, option
from dglkg.storage import PathLike

PLACEHOLDER = re.compile(r"\{(\w+)\}")

# The entries of [sentences], with their English defaults. A phrase may use the placeholders of its default.
# {did} and {also_did} are event phrases with their items filled in.
SENTENCES = {
    "you_did": "you {did}",
    "one_also_did": "someone who {did} also {also_did}",
    "many_also_did": "{count} people who {did} also {also_did}",
    "other_did": "{who} {did}",
    "many_later_did": "{count} people who {did} later {also_did}",
    "often_with": "often {verb} with {item}",
    "once": "you {did} before",
    "once_in": "you {did} in {month}",
    "again": "you {did} {count} times",
    "again_in": "you {did} {count} times, last in {month}",
    "this": "this",
    "months": "January,February,March,April,May,June,July,August,September,October,November,December",
    "you": "you",
    "someone": "someone",
    "people": "{count} people",
    "user": "user {name}",
    "separator": ", and ",
    "popular": "popular with other people",
    "no_path": "no path was found from this user to this item",
    "no_reason": "there is no reason to show for this item",
}
# These stand alone as the text of an explanation that has no paths, and are part of no sentence.
NOTES = {"popular", "no_path", "no_reason"}
# Entries that say more than a plainer one. A file that rewords only the plainer one keeps to that, since the
# English default would not suit it.
PLAINER = dict.fromkeys(("many_later_did", "often_with"), "many_also_did")
PLAINER |= dict.fromkeys(("once", "once_in", "again", "again_in", "this", "months"), "you_did")
# The entries of [relations.NAME], with their placeholders.
RELATION_PHRASES = {
    "fact": ("head", "tail"),
    "shared": ("first", "value", "second"),
    "one": ("value", "did"),
    "many": ("count", "value", "did"),
    "label": (),
}


@dataclass(frozen=True)
class Phrases:
    """What a phrases file holds. Whatever it leaves out is worded in English."""

    sentences: Mapping[str, str] = field(default_factory=dict)
    events: Mapping[str, str] = field(default_factory=dict)  # a verb phrase with {item}, by event name
    relations: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def of(cls, source: "Phrases | Mapping[str, Any] | PathLike | None") -> "Phrases":
        """Read and check a TOML file, or a mapping with the same tables."""
        if source is None or isinstance(source, Phrases):
            return source or cls()
        if isinstance(source, Mapping):
            return _parse(source, option("phrases"))
        try:
            return _parse(read_toml(source), str(source))
        except OSError as error:
            raise DglkgError(f"cannot read the phrases in {source}: {error.strerror}") from None

    def can_say(self, *sentences: str) -> bool:
        """Whether these entries of `PLAINER` are in the language of the others."""
        return all(name in self.sentences or PLAINER[name] not in self.sentences for name in sentences)

    def say(self, sentence: str, **values: str) -> str:
        """One of `SENTENCES`, in the user's wording if they gave one."""
        return fill(self.sentences.get(sentence, SENTENCES[sentence]), **values)


def fill(phrase: str, **values: str) -> str:
    """The phrase with each placeholder replaced by its value."""
    pieces = PLACEHOLDER.split(phrase)  # Text and the names of placeholders alternate.
    pieces[1::2] = [values[name] for name in pieces[1::2]]
    return "".join(pieces)


def _parse(tables: Mapping[str, Any], source: str) -> Phrases:
    _check_table(tables, source, ["sentences", "events", "relations"])
    sentences = _check_table(tables.get("sentences", {}), f"{source}: sentences", SENTENCES)
    for name, phrase in sentences.items():
        _check_phrase(phrase, f"{source}: sentences.{name}", PLACEHOLDER.findall(SENTENCES[name]))
    if len(sentences.get("months", SENTENCES["months"]).split(",")) != 12:
        raise DglkgError(f"{source}: sentences.months must have twelve names, with commas between them")

    events = {}
    for name, phrase in _check_table(tables.get("events", {}), f"{source}: events").items():
        _check_phrase(phrase, f"{source}: events.{name}", ("item",))
        events[name] = phrase if PLACEHOLDER.search(phrase) else phrase + " {item}"

    relations = {
        name: _parse_relation(entry, f"{source}: relations.{name}")
        for name, entry in _check_table(tables.get("relations", {}), f"{source}: relations").items()
    }
    return Phrases(dict(sentences), events, relations)


def _parse_relation(entry: Any, where: str) -> dict[str, str]:
    """A relation's table. Text alone stands for its `fact`, and plain words go between head and tail."""
    phrases = (
        {"fact": entry} if isinstance(entry, str) else dict(_check_table(entry, where, RELATION_PHRASES))
    )
    for name, phrase in phrases.items():
        _check_phrase(phrase, f"{where}.{name}", RELATION_PHRASES[name])
    if "fact" in phrases and not PLACEHOLDER.search(phrases["fact"]):
        phrases.setdefault("label", phrases["fact"])
        phrases["fact"] = "{head} " + phrases["fact"] + " {tail}"
    return phrases


def _check_table(table: Any, where: str, allowed: Any = None) -> Mapping[str, Any]:
    if not isinstance(table, Mapping):
        raise DglkgError(f"{where} must be a table, not {table!r}. Put a name with a dot in quotes")
    for name in table:
        if allowed is not None and name not in allowed:
            raise DglkgError(
                f"{where} has an unknown entry {name!r}; the entries are {', '.join(allowed)}. "
                "Put a name with a dot in quotes"
            )
    return table


def _check_phrase(phrase: Any, where: str, placeholders: Sequence[str]) -> None:
    if not isinstance(phrase, str):
        raise DglkgError(f"{where} must be text, not {phrase!r}")
    for name in PLACEHOLDER.findall(phrase):
        if name not in placeholders:
            allowed = ", ".join("{" + each + "}" for each in placeholders) or "none"
            raise DglkgError(f"{where} has the unknown placeholder {{{name}}}; it may use {allowed}")
