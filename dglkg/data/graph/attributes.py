"""Facts from the columns of the items table and the users table. Each column becomes a relation."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dglkg.data.database import literal, literals
from dglkg.data.graph import hints
from dglkg.data.graph.current import NAME
from dglkg.data.graph.facts import Facts
from dglkg.data.graph.numbers import RANGE, are_amounts, bands_of, read_numbers
from dglkg.data.graph.words import WORD, find_words
from dglkg.data.numbering import ITEM
from dglkg.data.read.cells import MISSING, comparable, values_in
from dglkg.data.values import NO, YES
from dglkg.errors import DglkgError, option

_SET = literals(["1", "1.0", *YES])
_NOT_SET = literals(["0", "0.0", *NO])


class Attribute(NamedTuple):
    table: str  # items or users
    name: str  # what the user called the column
    stated_type: str  # empty if the user stated none

    @property
    def type_name(self) -> str:
        return self.stated_type or self.name

    @property
    def cells(self) -> str:
        """A query for each `cell` of the column, with its `rank` and the node number of its `owner`."""
        return f"""SELECT number AS owner, cell, rank FROM current_{self.table} JOIN {self.table} USING (id)
            WHERE "column" = {literal(self.name)}"""


def add_attributes(facts: Facts) -> None:
    """Add the items' attributes, then the users'. Columns of one type share their values."""
    build, database = facts.build, facts.build.database
    attributes = [
        Attribute(table, *column) for table, columns in build.columns.items() for column in columns.items()
    ]
    flags = [each for each in attributes if _is_flag(facts, each)]
    if flags and build.options.flags is None and not build.is_addition:
        build.report.warnings.append(
            f"columns of yes and no, such as {flags[0].name!r}, were read as flags, where only a yes is a "
            f"fact; to keep both values, list the real flags in {option('flags')}, or give it empty"
        )
    if unknown := {*(build.options.numbers or ())} - {each.name for each in attributes}:
        raise DglkgError(
            f"{option('numbers')} names {min(unknown)!r}, which is no attribute; spell it as there"
        )
    values, build.findings["banded"] = {}, []
    for each in attributes:
        if each not in flags and (bands := _bands(facts, each)):
            values[each._replace(stated_type=f"{each.name} {RANGE}")] = bands
        else:
            values[each] = _flag_values(facts, each) if each in flags else _values(facts, each)
    values |= _words(facts)
    for type_name in dict.fromkeys(each.type_name for each in values):
        columns = [each for each in values if each.type_name == type_name]
        owned = [values[each] for each in columns]
        spellings = _one_spelling(
            facts, " UNION ALL ".join(f"SELECT value FROM {name}" for name in owned), type_name
        )
        start, nodes = facts.n_nodes, facts.new_entities(f"SELECT id FROM {spellings}")
        if facts.n_nodes > start:
            database.run(
                f"INSERT INTO entities SELECT number, id, {facts.type_number(type_name)}, id FROM {nodes}"
            )
        for each, name in zip(columns, owned, strict=True):
            relation = each.type_name if each in flags else each.name
            if each.table == "users" and each.name in build.columns["items"]:
                relation = f"user {relation}"
            ends = (
                f"SELECT owner, number FROM {name} JOIN {spellings} ON text = value JOIN {nodes} USING (id)"
            )
            if not facts.connect(relation, ends) and not build.is_addition:
                build.report.warnings.append(
                    f"{build.origin(each.table)}: column {each.name!r} has no values"
                )
    _remember_former_values(facts)


def _is_flag(facts: Facts, attribute: Attribute) -> bool:
    if (flags := facts.build.options.flags) is not None:
        return attribute.name in flags
    cells = f"SELECT lower(cell) AS cell FROM ({attribute.cells}) WHERE cell NOT IN {literals(MISSING)}"
    return bool(
        facts.build.database.value(f"SELECT bool_and(cell IN {_SET} OR cell IN {_NOT_SET}) FROM ({cells})")
    )


def _flag_values(facts: Facts, attribute: Attribute) -> str:
    """A table of `owner` and `value`. `Folk:genre` gives the genre Folk, and `Folk` the value yes."""
    name, value = facts.build.database.new_name(), attribute.name if attribute.stated_type else "yes"
    facts.build.database.run(f"""
        CREATE TABLE {name} AS SELECT owner, {literal(value)} AS value FROM ({attribute.cells})
        WHERE rank = 1 AND lower(cell) IN {_SET}""")
    return name


def _bands(facts: Facts, attribute: Attribute) -> str | None:
    """For a column of numbers, a table of `owner` and `value`, which is the band of the owner's number."""
    build, database, stated = facts.build, facts.build.database, facts.build.options.numbers
    cells = f"({attribute.cells} AND rank = 1 AND cell NOT IN {_missing(facts)})"
    # Most columns are plainly not numbers, and need not be fetched.
    has_digits = f"SELECT avg(regexp_matches(cell, '^.{{0,6}}[0-9]')::INT) > 0.5 FROM {cells}"
    if stated is None and (attribute.stated_type or not database.value(has_digits)):
        return None
    if stated is not None and attribute.name not in stated:
        return None
    rows = database.rows(f"SELECT cell, count(*) FROM {cells} GROUP BY cell ORDER BY cell")
    texts, counts = [text for text, _ in rows], [count for _, count in rows]
    numbers = read_numbers(texts).repeat(counts)
    is_number, of_number = ~np.isnan(numbers), np.array(texts, object).repeat(counts)
    if not is_number.any() or (stated is None and not are_amounts(attribute.name, texts, numbers)):
        return None

    name, bands = database.new_name(), bands_of(numbers[is_number])
    database.run(
        f"CREATE TABLE {name} AS SELECT owner, value FROM {cells} JOIN (SELECT DISTINCT * FROM batch) "
        "USING (cell)",
        pa.table({"cell": of_number[is_number], "value": bands}),
    )
    build.findings["banded"] += [attribute.name] if attribute.table == "items" else []
    column = f"{build.origin(attribute.table)}: column {attribute.name!r}"
    if len(others := of_number[~is_number]):
        warning = f"{column} has values that are no numbers, such as {others[0]!r}, which were left out"
        build.report_on(attribute.table).drop("missing_values", len(others), warning)
    if stated is None and not build.is_addition:
        build.report.warnings.append(
            f"{column} was cut into bands, such as {bands[len(bands) // 2]!r}; if its numbers are codes, "
            f"list the real numbers in {option('numbers')}, or give it empty"
        )
    return name


def _words(facts: Facts) -> dict[Attribute, str]:
    """For each column of text, a table of `owner` and `value`. Its cells are kept under its relation."""
    database, others = facts.build.database, literals([NAME, *facts.build.columns["items"]])
    cells = f"""SELECT number AS owner, "column", cell, rank FROM current_items JOIN items USING (id)
        WHERE "column" NOT IN {others}"""
    if not (names := database.column(f'SELECT DISTINCT "column" FROM ({cells}) ORDER BY ALL')):
        return {}
    words = f"SELECT owner, value FROM {find_words(database, cells)}"
    return {Attribute("items", name, WORD): f'({words} WHERE "column" = {literal(name)})' for name in names}


def _remember_former_values(facts: Facts) -> None:
    """Keep the values that the last item has lost, since a rule that names one is no typing error."""
    relations = f"[{', '.join(map(literal, facts.relations))}]"
    lost = f"""UNION SELECT relation, tail.id FROM old_ends
        WHERE head.type = {ITEM} AND tail.is_value AND tail.type_name != relation || ' {RANGE}'
        EXCEPT SELECT {relations}[relation + 1], id FROM facts JOIN entities ON number = tail
        WHERE head >= {facts.catalogue.first_node}"""
    lost = lost if facts.build.inputs.previous else ""
    facts.build.database.run(f"CREATE VIEW current_former AS FROM old_former {lost} ORDER BY ALL")


def _missing(facts: Facts) -> str:
    stated = facts.build.options.missing
    return literals(["", *(MISSING if stated is None else stated)])


def _values(facts: Facts, attribute: Attribute) -> str:
    """A table of `owner` and `value`, with a row for each value in each cell."""
    build, database = facts.build, facts.build.database
    separators, cells = build.options.value_separator or ("|",), attribute.cells
    in_cells = database.expand(f"SELECT cell FROM ({cells})", lambda cell: values_in(cell, separators))
    name = database.new_name()
    database.run(f"CREATE TABLE {name} AS SELECT owner, value FROM ({cells}) JOIN {in_cells} ON text = cell")

    missing = _missing(facts)
    [(count, example)] = database.rows(f"SELECT count(*), min(value) FROM {name} WHERE value IN {missing}")
    warning = (
        f"{build.origin(attribute.table)}: values of {attribute.name!r} such as {example!r}, taken for no "
        f"value and left out ({option('missing')} lists other markers in their place)"
    )
    build.report_on(attribute.table).drop("missing_values", count, warning * (build.options.missing is None))
    database.run(f"DELETE FROM {name} WHERE value IN {missing}")
    # A gap in a column of years makes pandas save them as 2008.0.
    if not database.count(f"{name} WHERE regexp_full_match(value, '-?[0-9]*[.][0-9]*[1-9][0-9]*')"):
        database.run(
            f"UPDATE {name} SET value = split_part(value, '.', 1) WHERE regexp_full_match(value, "
            "'-?[0-9]+[.]0+')"
        )
    if table := build.tables.get(attribute.table):
        hints.check_attribute(build, table, attribute.name, name)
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
    if not facts.build.is_addition:
        facts.build.report.warn(database.count(f"{name} WHERE text != id"), warning)
    return name
