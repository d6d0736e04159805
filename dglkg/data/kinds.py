"""The kinds of table, the roles of their columns, and what headings and options call each role."""

import re
from dataclasses import dataclass

from dglkg.errors import on_command_line, option

UNUSED = "none"  # names no column: the role is left out
# Beside an event column, these hold the ratings of the events that are ratings.
EVENT_VALUES = ("eventvalue", "actionvalue", "value")


def _id_names(own: str, *others: str) -> list[tuple[str, ...]]:
    return [(f"{own}id",), (own,), tuple(f"{other}id" for other in others), others]


# For each role, groups of headings from the surest to the least sure, as `plain` writes them.
USUAL_NAMES: dict[str, list[tuple[str, ...]]] = {
    "user": [*_id_names("user", "customer", "member", "reviewer", "visitor"), ("uid", "username")],
    "item": [
        *_id_names("item", "movie", "song", "product", "film", "track", "book"),
        ("iid", "sku", "asin"),
        ("isbn", "parentasin", "articleid", "businessid", "artistid", "videoid", "gameid"),
    ],
    "rating": [("rating",), ("ratings", "stars"), ("overall",)],
    "label": [("label",)],
    "rank": [("rank",), ("position",)],
    "score": [("score",), ("prediction",)],
    "weight": [("weight",)],
    "quantity": [
        ("quantity",),
        ("qty", "menge"),
        tuple(
            form
            for amount in ("quantity", "qty")
            for of in ("lineitem", "line", "item", "product", "order", "ordered", "purchased", "sold")
            for form in (of + amount, amount + of)
        ),
        ("units", "unitssold"),
    ],
    "basket": [
        tuple(name + ending for ending in endings)
        for name in ("basket", "order", "invoice", "receipt", "transaction", "cart", "session", "visit")
        for endings in (("id",), ("number", "no", "nr", "num", "#", "ref", "reference"), ("",))
        if (name, endings) not in (("cart", ("",)), ("visit", ("",)))
    ],
    "event": [
        ("event", "eventtype", "eventname"),
        ("action", "actiontype", "behavior", "behaviour", "behaviortype", "interactiontype"),
    ],
    "timestamp": [
        *((name,) for name in ("timestamp", "datetime", "date", "time")),
        ("eventtime", "unixreviewtime", "createdat", "ts"),
    ],
    "clock": [],  # the time of day, where the timestamp column has only the date
    "head": [*_id_names("head", "subject", "source"), ("entityhead", "headentity")],
    "relation": _id_names("relation", "predicate"),
    "tail": [*_id_names("tail", "object", "target"), ("entitytail", "tailentity")],
    "entity": _id_names("entity"),
    "friend": _id_names("friend", "friends", "followee", "follows", "trustee"),
    "vector": [("vector",), ("embedding",), ("vectors", "embeddings")],
    "id": [("id",), *_id_names("entity")],
    "type": [("type",), ("entitytype",)],
    "name": [("name",), ("title",), ("entityname", "itemname", "productname", "movietitle")],
}


@dataclass(frozen=True)
class Kind:
    """A kind of table. A file with no header has its required and then its optional roles, in order."""

    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    lenient: tuple[str, ...] = ()  # optional roles that are left out when two columns could have them
    extra: tuple[str, ...] = ()  # columns that an option asks for, each COLUMN[:TYPE]
    needs_extra: bool = True  # False for a table that amends another, and may hold only some of its columns
    id_first: bool = False  # if no heading names the id, it is in the first column
    is_query: bool = False  # every row must get its answer, and there are no options to name columns

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.required + self.optional + self.lenient))


INTERACTIONS = Kind(
    "interactions",
    ("user", "item"),
    ("rating", "timestamp", "label"),
    ("weight", "event", "quantity", "basket", "clock"),
)
TRIPLES = Kind("triples", ("head", "relation", "tail"))
ITEMS = Kind("items", ("item",), ("name",), id_first=True)
LINKS = Kind("links", ("item", "entity"))
ENTITIES = Kind("entities", ("id",), ("type", "name"))
USERS = Kind("users", ("user",), id_first=True)
FRIENDS = Kind("friends", ("user", "friend"))
# The reader takes every required role for an id, so the vector is checked when its numbers are read.
VECTORS = Kind("vectors", ("item",), ("vector",), id_first=True)
KINDS = {kind.name: kind for kind in (INTERACTIONS, TRIPLES, ITEMS, LINKS, ENTITIES, USERS, FRIENDS, VECTORS)}


def plain(heading: str) -> str:
    """A heading without its letter case, spaces, underscores, hyphens, dots or `:type` suffix."""
    return re.sub(r"[\s_.-]", "", heading.partition(":")[0]).casefold()


def is_id(heading: str) -> bool:
    """Whether a heading ends in the word id, as `Shop ID` does and `Madrid` does not."""
    return bool(re.search(r"(\bid|_id|Id|ID)$", heading.partition(":")[0]))


def is_usual(heading: str, role: str) -> bool:
    return any(plain(heading) in group for group in USUAL_NAMES[role])


def extra_role(kind: Kind, extra: str) -> str:
    """The role under which one of a kind's extra columns is kept."""
    return f"extra_{kind.extra.index(extra)}"


def column_option(role: str, heading: str = "HEADING") -> str:
    """The option that names a column, as the caller would type it."""
    return (
        option("column", f"{role}={heading}") if on_command_line.get() else option("columns", {role: heading})
    )


def qualified(kind: Kind, role: str) -> str:
    """A role as advice should give it. A bare position for `user` or `item` is in the interactions."""
    return f"{kind.name}.{role}" if role in INTERACTIONS.required and kind.name != "interactions" else role
