"""The kinds of table, and how their columns are found by name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dglkg.errors import DglkgError


def _id_names(own: str, *others: str) -> list[tuple[str, ...]]:
    return [(f"{own}id",), (own,), tuple(f"{other}id" for other in others), others]


# For each role, groups of headings from the surest to the least sure.
USUAL_NAMES: dict[str, list[tuple[str, ...]]] = {
    "user": [*_id_names("user", "customer", "member", "reviewer", "visitor"), ("uid", "username")],
    "item": [*_id_names("item", "movie", "song", "product", "film", "track", "book"), ("iid", "sku", "asin")],
    "rating": [("rating",), ("ratings", "stars")],
    "label": [("label",)],
    "timestamp": [("timestamp",), ("datetime",), ("date",), ("time",)],
    "head": _id_names("head", "subject", "source"),
    "relation": _id_names("relation", "predicate"),
    "tail": _id_names("tail", "object", "target"),
    "entity": _id_names("entity"),
    "id": [("id",), *_id_names("entity")],
    "type": [("type",), ("entitytype",)],
    "name": [("name",), ("title",), ("entityname", "itemname", "productname", "movietitle")],
}


def plain(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading.partition(":")[0]).casefold()


@dataclass(frozen=True)
class Kind:
    """A kind of table. Its roles are listed in the order of a file with no header."""

    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    extra: tuple[str, ...] = ()  # columns asked for by their headings; they go by `extra_key`
    id_first: bool = False  # the first column holds the item's id, whatever its heading
    is_query: bool = False  # every row must get its answer, and there are no options to name columns

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional


INTERACTIONS = Kind("interactions", ("user", "item"), ("rating", "timestamp", "label"))
TRIPLES = Kind("triples", ("head", "relation", "tail"))
LINKS = Kind("links", ("item", "entity"))
ENTITIES = Kind("entities", ("id",), ("type", "name"))
ITEMS = Kind("items", ("item",), ("name",), id_first=True)


def extra_key(heading: str) -> str:
    return f"column {heading}"


def find_columns(
    kind: Kind, header: Sequence[str], named: Mapping[str, str], origin: str, is_header: bool
) -> dict[str, int]:
    """The place of each column of this kind. Unless `is_header`, these cells may be a title or a row."""
    names = [plain(heading) for heading in header]

    def find(role: str, chosen: str | None, usual: Sequence[Sequence[str]]) -> int | None:
        if chosen is not None and header.count(chosen) == 1:
            return header.index(chosen)
        for group in usual if chosen is None else [[plain(chosen)], *usual]:
            places = [place for place, name in enumerate(names) if name in group]
            if len(places) == 1:
                return places[0]
            if places:
                mend = f", or choose with --column {role}=HEADING" * (
                    role in kind.roles and not kind.is_query
                )
                raise DglkgError(
                    f"{origin}: columns {header[places[0]]!r} and {header[places[1]]!r} could both be "
                    f"the {role}; rename one{mend}"
                )
        return None

    found = {extra_key(heading): find(heading, heading, []) for heading in kind.extra}
    found |= {role: find(role, named.get(role), USUAL_NAMES[role]) for role in kind.optional}
    taken = [place for place in found.values() if place is not None]
    for role in kind.required:
        usual = USUAL_NAMES[role] + [("id",)] * (len(kind.required) == 1)
        if kind.id_first:
            # An unnamed first column is a data frame's index, saved along with it.
            first = next((place for place, name in enumerate(names) if name not in ("", "unnamed")), None)
            if first is not None and first not in taken and (is_header or taken or is_id(header[first])):
                usual = [(names[first],)]
        found[role] = find(role, named.get(role), usual)
    return {role: place for role, place in found.items() if place is not None}


def is_id(heading: str) -> bool:
    """Whether a heading ends in the word id, as `Shop ID` does and `Madrid` does not."""
    return bool(re.search(r"(\bid|_id|Id|ID)$", heading.partition(":")[0]))


def missing_columns(kind: Kind, found: Mapping[str, int]) -> list[str]:
    absent = [heading for heading in kind.extra if extra_key(heading) not in found]
    return absent + [role for role in kind.required if role not in found]


def no_such_column(kind: Kind, header: Sequence[str], found: Mapping[str, int], origin: str) -> DglkgError:
    absent = missing_columns(kind, found)[0]
    seen = ", ".join(repr(heading[:40]) for heading in header[:12])
    if absent in kind.extra:
        mend = "check its header, --item-name and --attributes"
    elif kind.is_query:
        mend = f"start it with the header {','.join(kind.required)}"
    else:
        mend = (
            f"name it with --column {absent}=HEADING, or if the file has no header, add "
            f"{','.join(kind.required)} as its first line or give --no-header"
        )
    return DglkgError(f"{origin} has no {absent!r} column (its header reads {seen}); {mend}")
