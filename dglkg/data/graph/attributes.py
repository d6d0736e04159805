"""Facts from the columns of the items table and the users table. Each column becomes a relation."""

from collections.abc import Sequence
from typing import NamedTuple

from dglkg.data.columns import column_and_type, extra_role
from dglkg.data.database import literal, literals
from dglkg.data.graph import hints
from dglkg.data.graph.facts import Facts
from dglkg.data.read.cells import MISSING, comparable, values_in
from dglkg.data.read.table import Table
from dglkg.data.values import NO, YES
from dglkg.errors import option

_SET = literals(["1", "1.0", *YES])
_NOT_SET = literals(["0", "0.0", *NO])


class Attribute(NamedTuple):
    table: Table
    role: str  # its column in the table
    name: str  # what the user called the column
    stated_type: str  # empty if the user stated none

    @property
    def type_name(self) -> str:
        return self.stated_type or self.name


class Attributes(NamedTuple):
    """What later tables need in order to be read in the same way."""

    flags: list[str]  # the columns that were read as flags
    types: list[str]  # the types of the values


def add_attributes(facts: Facts) -> Attributes:
    """Add the items' attributes, then the users'. Columns of one type share their values."""
    build, database = facts.build, facts.build.database
    attributes = _attributes(build.tables.get("items"), build.options.attributes)
    of_items = {column_and_type(extra, [])[0] for extra in build.options.attributes}
    attributes += _attributes(build.tables.get("users"), build.options.user_attributes)
    flags = [each for each in attributes if _is_flag(facts, each)]
    if flags and build.options.flags is None:
        build.report.warnings.append(
            f"columns of yes and no, such as {flags[0].name!r}, were read as flags, where only a yes is a "
            f"fact; to keep both values, list the real flags in {option('flags')}, or give it empty"
        )
    types = []
    for type_name in dict.fromkeys(each.type_name for each in attributes):
        columns = [each for each in attributes if each.type_name == type_name]
        owned = [_flag_values(facts, each) if each in flags else _values(facts, each) for each in columns]
        spellings = _one_spelling(
            facts, " UNION ALL ".join(f"SELECT value FROM {name}" for name in owned), type_name
        )
        start, nodes = facts.n_nodes, facts.new_entities(f"SELECT id FROM {spellings}")
        if facts.n_nodes > start:
            types.append(facts.type_number(type_name))
            database.run(
                f"INSERT INTO entities SELECT number, id, {facts.type_number(type_name)}, id FROM {nodes}"
            )
        for each, name in zip(columns, owned, strict=True):
            relation = each.type_name if each in flags else each.name
            if each.table.kind.name == "users" and each.name in of_items:
                relation = f"user {relation}"
            ends = (
                f"SELECT owner, number FROM {name} JOIN {spellings} ON text = value JOIN {nodes} USING (id)"
            )
            if not facts.connect(relation, ends) and not build.is_addition:
                build.report.warnings.append(f"{each.table.origin}: column {each.name!r} has no values")
    return Attributes([each.name for each in flags], [facts.type_names[number] for number in types])


def _attributes(table: Table | None, extras: Sequence[str]) -> list[Attribute]:
    if table is None:
        return []
    found = []
    for extra in extras:
        role, first = extra_role(table.kind, extra), table.parts[0]
        name, stated_type = column_and_type(extra, first.header)
        if name.isdecimal() and name not in first.header:  # a position
            name = first.heading(role) or stated_type or f"column {name}"
        found.append(Attribute(table, role, name, stated_type))
    return found


def _owned_cells(attribute: Attribute) -> str:
    """A query for each `cell` of a column, with the node number of its `owner`."""
    kind = attribute.table.kind
    return f"""
        SELECT number AS owner, {attribute.role} AS cell FROM {attribute.table.view}
        JOIN {kind.name} ON id = "{kind.required[0]}" WHERE {attribute.role} != ''"""


def _is_flag(facts: Facts, attribute: Attribute) -> bool:
    if (flags := facts.build.options.flags) is not None:
        return attribute.name in flags
    cells = (
        f"SELECT lower(cell) AS cell FROM ({_owned_cells(attribute)}) WHERE cell NOT IN {literals(MISSING)}"
    )
    return bool(
        facts.build.database.value(f"SELECT bool_and(cell IN {_SET} OR cell IN {_NOT_SET}) FROM ({cells})")
    )


def _flag_values(facts: Facts, attribute: Attribute) -> str:
    """A table of `owner` and `value`. `Folk:genre` gives the genre Folk, and `Folk` the value yes."""
    name, value = facts.build.database.new_name(), attribute.name if attribute.stated_type else "yes"
    facts.build.database.run(f"""
        CREATE TABLE {name} AS SELECT owner, {literal(value)} AS value FROM ({_owned_cells(attribute)})
        WHERE lower(cell) IN {_SET}""")
    return name


def _values(facts: Facts, attribute: Attribute) -> str:
    """A table of `owner` and `value`, with a row for each value in each cell."""
    build, database = facts.build, facts.build.database
    separators = build.options.value_separator or ("|",)
    if attribute.table.parts[0].heading(attribute.role).endswith(":token_seq"):  # RecBole's lists
        separators = (" ",)
    cells = _owned_cells(attribute)
    in_cells = database.expand(f"SELECT cell FROM ({cells})", lambda cell: values_in(cell, separators))
    name = database.new_name()
    database.run(f"CREATE TABLE {name} AS SELECT owner, value FROM ({cells}) JOIN {in_cells} ON text = cell")

    missing = literals(["", *(MISSING if build.options.missing is None else build.options.missing)])
    [(count, example)] = database.rows(f"SELECT count(*), min(value) FROM {name} WHERE value IN {missing}")
    warning = (
        f"{attribute.table.origin}: values of {attribute.name!r} such as {example!r}, taken for no value and "
        f"left out ({option('missing')} lists other markers in their place)"
    )
    build.report.drop("missing_values", count, warning * (build.options.missing is None))
    database.run(f"DELETE FROM {name} WHERE value IN {missing}")
    # A gap in a column of years makes pandas save them as 2008.0.
    if not database.count(f"{name} WHERE regexp_full_match(value, '-?[0-9]*[.][0-9]*[1-9][0-9]*')"):
        database.run(
            f"UPDATE {name} SET value = split_part(value, '.', 1) WHERE regexp_full_match(value, "
            "'-?[0-9]+[.]0+')"
        )
    hints.check_attribute(build, attribute.table, attribute.name, name)
    return name


def _one_spelling(facts: Facts, values: str, type_name: str) -> str:
    """A table of each `text` and its `id`. Texts that look the same share one id: the plainest of them."""
    database, name = facts.build.database, facts.build.database.new_name()
    keys = database.expand(values, lambda text: [comparable(text)])
    database.run(f"""
        CREATE TABLE {name} AS
        SELECT text, first(text) OVER (PARTITION BY value ORDER BY text != value, strlen(text), text) AS id
        FROM {keys}""")
    warning = f"values of {type_name!r} that differ from another only in Unicode form or spaces, joined to it"
    facts.build.report.warn(database.count(f"{name} WHERE text != id"), warning)
    return name
