"""What a caller can decide about explanations."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dglkg.arguments import MIN_PEOPLE, closest_names
from dglkg.config import MAX_HOPS
from dglkg.data.dataset import Dataset
from dglkg.data.numbering import INTERACT
from dglkg.errors import DglkgError, option
from dglkg.explain.wording.phrases import Phrases
from dglkg.storage import PathLike

# Several names, or one text with commas between them.
RelationNames = str | Iterable[str]
# A TOML file, its tables as a mapping, or what was read from either.
PhrasesSource = PathLike | Mapping[str, Any] | Phrases


@dataclass(frozen=True)
class ReasonOptions:
    """The options of one request, checked against the data."""

    paths: int = 3  # the most reasons in one explanation
    show_users: bool = False
    hidden: tuple[int, ...] = ()  # stored relations that no reason may use
    max_hops: int = MAX_HOPS
    min_people: int = MIN_PEOPLE  # in each group of unnamed users on a path
    phrases: Phrases = field(default_factory=Phrases)


def relation_numbers(data: Dataset, names: RelationNames | None) -> tuple[int, ...]:
    """The stored relations with these names. An unknown name is an error."""
    if isinstance(names, str):
        # A relation's own name may hold a comma.
        names = [names] if names in data.relations else filter(None, map(str.strip, names.split(",")))
    names = [str(name) for name in (() if names is None else names)]
    _check_names(names, data.relations, f"{option('hide_relations')} names the relation")
    return tuple(data.relations.index(name) for name in names)


def phrases_for(data: Dataset, source: PhrasesSource | None) -> Phrases:
    """Read phrases, and check that the data has each relation and event that they name."""
    phrases = Phrases.of(source)
    _check_names(phrases.relations, data.relations[INTERACT + 1 :], "the phrases name the relation")
    _check_names(phrases.events, [data.relations[INTERACT], *data.event_names], "the phrases name the event")
    return phrases


def _check_names(names: Iterable[str], known: list[str], complaint: str) -> None:
    is_known = set(known)
    for name in names:
        if name not in is_known:
            listed = closest_names(name, known)
            raise DglkgError(f"{complaint} {name!r}, which is not in the data; it has {listed or 'none'}")
