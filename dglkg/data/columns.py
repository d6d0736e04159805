"""The kinds of table, and how their columns are found by name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dglkg.errors import DglkgError


def _id_names(own: str, *others: str) -> list[tuple[str, ...]]:
    return [(f"{own}id",), (own,), tuple(f"{other}id" for other in others), others]


# For each role, groups of headings from the surest to the least sure.
USUAL_NAMES = {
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

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional


INTERACTIONS = Kind("interactions", ("user", "item"), ("rating", "timestamp", "label"))
TRIPLES = Kind("triples", ("head", "relation", "tail"))
LINKS = Kind("links", ("item", "entity"))
ENTITIES = Kind("entities", ("id",), ("type", "name"))
ITEMS = Kind("items", ("item",), ("name",))


def extra_key(heading: str) -> str:
    return f"column {heading}"


def find_columns(kind: Kind, header: Sequence[str], named: Mapping[str, str], origin: str) -> dict[str, int]:
    """The place of each column of this kind that the header has."""
    names = [plain(heading) for heading in header]

    def find(groups: Sequence[Sequence[str]], role: str) -> int | None:
        for group in groups:
            places = [place for place, name in enumerate(names) if name in group]
            exact = [place for place in places if header[place] == named.get(role, role)]
            if len(places) == 1 or (len(exact) == 1 and (role in named or role in kind.extra)):
                return (exact or places)[0]
            if places:
                raise DglkgError(
                    f"{origin}: columns {header[places[0]]!r} and {header[places[1]]!r} could both be "
                    f"the {role}; rename one, or choose with --column {role}=HEADING"
                )
        return None

    found = {extra_key(heading): find([[plain(heading)]], heading) for heading in kind.extra}
    for role in kind.roles:
        chosen = [[plain(named[role])]] if role in named else []
        groups: list[Sequence[str]] = [*chosen, *USUAL_NAMES[role]]
        if kind.name == "items" and role == "item":
            # An unnamed first column is a data frame's index, saved along with it.
            first = next((place for place, name in enumerate(names) if name not in ("", "unnamed")), None)
            asked_for = [place for place in found.values() if place is not None]
            if first is not None and first not in asked_for:
                is_header = asked_for or names[first].endswith("id") or is_usual(names[first], "item")
                groups = [*chosen, *([[names[first]]] if is_header else []), *USUAL_NAMES[role]]
        if len(kind.roles) == 1 or kind.name == "items" and role == "item":
            groups.append(["id"])
        found[role] = find(groups, role)
    return {role: place for role, place in found.items() if place is not None}


def is_usual(heading: str, role: str) -> bool:
    return any(plain(heading) in group for group in USUAL_NAMES[role])


def missing_columns(kind: Kind, found: Mapping[str, int]) -> list[str]:
    absent = [heading for heading in kind.extra if extra_key(heading) not in found]
    return absent + [role for role in kind.required if role not in found]


def no_such_column(kind: Kind, header: Sequence[str], found: Mapping[str, int], origin: str) -> DglkgError:
    absent = missing_columns(kind, found)[0]
    seen = ", ".join(repr(heading[:40]) for heading in header[:12])
    if absent in kind.extra:
        mend = "check its header, --item-name and --attributes"
    elif kind.name == "queries":
        mend = f"start it with the header {','.join(kind.required)}"
    else:
        mend = (
            f"name it with --column {absent}=HEADING, or if the file has no header, add "
            f"{','.join(kind.required)} as its first line or give --no-header"
        )
    return DglkgError(f"{origin} has no {absent!r} column (its header reads {seen}); {mend}")
