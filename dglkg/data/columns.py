"""Find the column for each role of a table, by its heading or by its position."""

import re
from collections.abc import Mapping, Sequence

from dglkg.data.kinds import (
    EVENT_VALUES,
    UNUSED,
    USUAL_NAMES,
    Kind,
    column_option,
    extra_role,
    is_id,
    is_usual,
    plain,
    qualified,
)
from dglkg.data.time_columns import are_times, time_columns
from dglkg.errors import DglkgError, option

_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")
_MAY_BE_THE_USER = re.compile(
    r"user|cust|client|kunde|account|member|buyer|shopper|purchaser|visitor|viewer|profile|person|e?mail|login"
)


class NoSuchColumn(DglkgError):
    """A table lacks a column that its kind needs."""


def column_and_type(extra: str, header: Sequence[str]) -> tuple[str, str]:
    """Split COLUMN[:TYPE]. A heading may itself hold a colon, as `dbo:genre` does."""
    is_heading = extra.casefold() in map(str.casefold, header) and not _RECBOLE_TYPE.search(extra)
    if is_heading or ":" not in extra:
        return extra, ""
    column, _, type_name = extra.rpartition(":")
    return column.strip(), type_name.strip()


def first_column(header: Sequence[str]) -> int | None:
    """The first column that has a heading. One without is a data frame's index, saved along with it."""
    return next((place for place, text in enumerate(header) if plain(text) not in ("", "unnamed")), None)


def positions(kind: Kind, header: Sequence[str], named: Mapping[str, str]) -> dict[str, int]:
    """The places of the columns that were named by their position, counted from 1."""
    chosen = _chosen(kind, header, named)
    return {
        role: int(text) - 1
        for role, text in chosen.items()
        if re.fullmatch(r"\d{1,9}", text) and 0 < int(text) <= len(header)
    }


def find_columns(
    kind: Kind, header: Sequence[str], named: Mapping[str, str], origin: str, is_header: bool = True
) -> dict[str, int]:
    """The place of each role's column. Unless `is_header`, these cells may be a title or a row of data."""
    chosen = _chosen(kind, header, named)
    by_position = {
        role: place
        for role, place in positions(kind, header, named).items()
        if not (is_header and chosen[role] in header)
    }
    found = dict(by_position)
    for role in dict.fromkeys([*chosen, *kind.roles]):
        may_go = role not in kind.required or (role == "user" and "basket" in kind.roles)
        if role in found or (chosen.get(role) == UNUSED and may_go):
            continue
        places = _candidates(kind, role, chosen.get(role), header)
        if not places and not is_header and role in chosen:  # perhaps a field, which only the cells show
            places = _candidates(kind, role, chosen[role].partition(".")[0], header)
        if role in kind.lenient and role not in chosen:
            places = [place for place in places if place not in found.values()]
        if len(places) == 1:
            found[role] = places[0]
        elif places and role not in kind.lenient and not (kind.id_first and role in kind.required):
            can_choose = role in kind.roles and not kind.is_query
            what = role if role in kind.roles else chosen[role]
            choice = f", or choose with {column_option(role)}" if can_choose else ""
            raise DglkgError(
                f"{origin}: columns {header[places[0]]!r} and {header[places[1]]!r} could both be the "
                f"{what}; rename one{choice}"
            )
        elif places and first_column(header) not in places and role in kind.required:
            found[role] = places[0]

    free = [place for place in range(len(header)) if place not in found.values()]
    # Baskets do without users, unless the users seem to be there under an unusual heading.
    has_users = "user" in named or any(_MAY_BE_THE_USER.search(plain(header[place])) for place in free)
    if has_users and "user" not in found and named.get("user") != UNUSED:
        found.pop("basket", None)
    absent = _absent_ids(kind, found)
    if absent and kind.id_first and (first := first_column(header)) in free:
        if is_header or len(found) > len(by_position) or is_id(header[first]):
            found[absent[0]] = first
    elif is_header and len(absent) == len(free) and (by_position or kind.name == "friends"):
        found |= zip(absent, free, strict=True)
    return found


def places_of(
    kind: Kind,
    header: Sequence[str],
    sample: Sequence[Sequence[str]],
    n_fields: int,
    named: Mapping[str, str],
    origin: str,
) -> dict[str, int]:
    """The place of each role, by the headings and the first cells. The last `n_fields` are fields."""
    fields = range(len(header) - n_fields, len(header))
    found = find_columns(kind, header, named, origin)

    def among(places: Sequence[int], role: str, heading: str | None) -> list[int]:
        """The fields whose own name fits a role."""
        names = [header[place].rpartition(".")[2] for place in places]
        return [places[at] for at in _candidates(kind, role, heading, names)]

    for role in kind.required:
        if role not in found and named.get(role) != UNUSED:
            fitting = among(fields, role, named.get(role))
            found |= {role: fitting[0]} if len(fitting) == 1 else {}
        elif role in found and (
            inner := [at for at in fields if _record_of(header[at]) == header[found[role]]]
        ):
            # A record is no id, though one of its fields may be.
            fitting = inner if len(inner) == 1 else among(inner, role, "id") or among(inner, role, "name")
            if not fitting:
                raise DglkgError(
                    f"{origin}: column {header[found[role]]!r} holds records; name the field that is the "
                    f"{role}, as in {column_option(qualified(kind, role), header[inner[0]])}"
                )
            found[role] = fitting[0]
    if missing_columns(kind, found):
        raise no_such_column(kind, header, found, origin)

    # The other fields of an id's record are columns too, unless it only describes the user or the item.
    records = {_record_of(header[found[role]]) for role in kind.required if found.get(role, -1) in fields}
    if not kind.id_first:
        records = {record for record in records if not (is_usual(record, "user") or is_usual(record, "item"))}
    beside = [place for place in fields if _record_of(header[place]) in records]
    for role in kind.roles:
        if role not in found and named.get(role) != UNUSED:
            fitting = among([place for place in beside if place not in found.values()], role, named.get(role))
            found |= {role: fitting[0]} if len(fitting) == 1 else {}

    free = [place for place in (*range(fields.start), *beside) if place not in found.values()]
    if "event" in found and "rating" not in found and "rating" not in named:
        values = [place for place in free if plain(header[place].rpartition(".")[2]) in EVENT_VALUES]
        found |= {"rating": values[0]} if values else {}
    if "timestamp" in kind.roles and named.get("timestamp") != UNUSED:
        usual = found.pop("timestamp", None)
        # Databases export a time as a record, such as {"$date": ...}.
        inner = [at for at in fields if usual is not None and _record_of(header[at]) == header[usual]]
        times = time_columns(header, sample, free, inner[0] if inner else usual, "timestamp" in named)
        found |= {role: place for role, place in times.items() if role == "timestamp" or role not in named}
    return found


def _record_of(field: str) -> str:
    return field.rpartition(".")[0]


def columns_in_order(
    kind: Kind, width: int, named: Mapping[str, str], sample: Sequence[Sequence[str]] = ()
) -> dict[str, int]:
    """The places of the columns in a table with no header, of which these are the first cells."""
    found = positions(kind, [""] * width, named)
    # Once a required column has been moved, the usual order says nothing about the optional ones.
    moved = any(found.get(role, place) != place for place, role in enumerate(kind.required))
    free = [place for place in range(width) if place not in found.values()]
    found |= zip(_absent_ids(kind, found), free, strict=False)
    optional = () if moved else kind.optional
    if "rating" in optional and "rating" not in found and len(sample) > 2:
        # The usual order holds only as far as the columns can be ratings and times.
        if are_times(sample[2]):
            optional = ("timestamp",)
        else:
            is_words = [any(cells) and not re.search(r"\d", "".join(cells)) for cells in sample[2:4]]
            optional = optional[: is_words.index(True)] if any(is_words) else optional
    for place, role in enumerate(optional, len(kind.required)):
        if place < width and place not in found.values() and role not in found and named.get(role) != UNUSED:
            found[role] = place
    return found


def missing_columns(kind: Kind, found: Mapping[str, int]) -> list[str]:
    """The extra columns and the required roles that were not found."""
    absent = [extra for extra in kind.extra if kind.needs_extra and extra_role(kind, extra) not in found]
    return absent + _absent_ids(kind, found)


def no_such_column(
    kind: Kind, header: Sequence[str], found: Mapping[str, int], origin: str, advice: str = ""
) -> NoSuchColumn:
    """The error for a table that lacks a column. `advice` is for a text file that may have no header."""
    absent = missing_columns(kind, found)[0]
    seen = ", ".join(repr(heading[:40]) for heading in header[:12])
    if absent in kind.extra:
        absent = column_and_type(absent, header)[0]
        options = option("user_attributes")
        if kind.name == "items":
            options = f"{option('item_name')}, {option('attributes')} and {option('text')}"
        remedy = f"give headings or positions in {options}"
    elif kind.is_query:
        remedy = f"its header must name {' and '.join(kind.required)}"
    else:
        role = qualified(kind, absent)
        remedy = f"name it with {column_option(role)}, or by its position, as in {column_option(role, '1')}"
    return NoSuchColumn(f"{origin} has no {absent!r} column (its first row reads {seen}); {remedy}{advice}")


def read_by_position(kind: Kind, origin: str, places: Mapping[str, int], width: int) -> str:
    """The warning that says how a table with no header was read."""
    roles = {place: role if role in kind.roles else "attribute" for role, place in places.items()}
    read_as = ", ".join(roles.get(place, "(not used)") for place in range(min(width, 12)))
    return (
        f"{origin} has no header; its columns were read as {read_as}; if that is wrong, name them by "
        f"position, as in {column_option(qualified(kind, kind.required[-1]), 'N')}"
    )


def _absent_ids(kind: Kind, found: Mapping[str, int]) -> list[str]:
    return [
        role for role in kind.required if role not in found and not (role == "user" and "basket" in found)
    ]


def _chosen(kind: Kind, header: Sequence[str], named: Mapping[str, str]) -> dict[str, str]:
    """The heading or position that the user gave for each role that has one."""
    extras = {extra_role(kind, extra): column_and_type(extra, header)[0] for extra in kind.extra}
    return extras | {role: named[role] for role in kind.roles if role in named}


def _candidates(kind: Kind, role: str, chosen: str | None, header: Sequence[str]) -> list[int]:
    """The places of the headings that fit a role best."""
    if chosen is not None:
        for form in (str, str.casefold, plain):
            places = [place for place, text in enumerate(header) if form(text) == form(chosen)]
            if places and not (form is plain and ":" in chosen and not _RECBOLE_TYPE.search(chosen)):
                return places
    usual = USUAL_NAMES.get(role, [])
    if kind.required == (role,):
        usual = [*usual, ("id",)]
    for group in usual:
        if places := [place for place, text in enumerate(header) if plain(text) in group]:
            return places
    return []
