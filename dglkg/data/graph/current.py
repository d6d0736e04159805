"""Bring the stored tables up to date with the given ones. Each result is named current_NAME."""

from dglkg.data.build import Build, part_of
from dglkg.data.columns import column_and_type
from dglkg.data.database import literal, literals
from dglkg.data.graph.triples import MARK
from dglkg.data.graph.words import WORD
from dglkg.data.kinds import extra_role
from dglkg.data.numbering import USER
from dglkg.data.read.rdf import LABELS

NAME = ""  # the column under which a name is kept
_NO_NAME = literals(["", "?", "\\N", "NULL", "#N/A", "NaN", "nan", "<NA>"])
LIST_SHARE = 0.1  # A column in which more of the ids than this have several rows lists their values by row.


def make_current(build: Build) -> None:
    database, tables = build.database, build.tables
    has_rdf = "triples" in tables and any(part.is_rdf for part in tables["triples"].parts)
    if "links" in tables and has_rdf:  # An RDF file's ids have no angle brackets, but a link to one may.
        build.rewrite("links", "trim(entity, '<>') AS entity")

    def with_new(name: str, columns: str) -> str:
        new = f" UNION ALL SELECT {columns} FROM {tables[name].view}" if name in tables else ""
        return f"(SELECT {columns} FROM old_{name}{new})"

    if build.inputs.forget:
        _forget_triples(build)
    database.run(f"""
        CREATE VIEW current_triples AS FROM {with_new("triples", "head, relation, tail")};
        CREATE TABLE current_links AS SELECT DISTINCT * FROM {with_new("links", "item, entity")} ORDER BY ALL;
        CREATE TABLE current_friends AS SELECT DISTINCT * FROM {with_new("friends", '"user", friend')}
        WHERE "user" NOT IN (FROM gone) AND friend NOT IN (FROM gone) ORDER BY ALL;
        CREATE VIEW current_retired AS FROM old_retired UNION FROM asked_items ORDER BY ALL;
        CREATE VIEW current_forgotten AS FROM forgotten ORDER BY ALL""")
    unknown = database.count("asked_items WHERE id NOT IN (SELECT id FROM items)")
    build.report.warn(unknown, "items to retire that are not in the catalogue")
    _current_entities(build, has_rdf)
    for name in ("items", "users"):
        database.run(f"CREATE TABLE current_{name} AS FROM old_{name}")
        if name in tables:
            for column, role in _columns(build, name).items():
                _replace_cells(build, name, column, role)
    database.run("DELETE FROM current_users WHERE id IN (FROM gone)")


def _forget_triples(build: Build) -> None:
    """A DGL graph can give users triples. A forgotten user's go, with the entities that only they had."""
    gone, ends = f"(SELECT {literal(MARK)} || {USER} || id FROM gone)", "SELECT unnest([head, tail]) AS id"
    build.database.run(f"""
        CREATE TABLE lost AS {ends} FROM old_triples WHERE head IN {gone} OR tail IN {gone};
        DELETE FROM old_triples WHERE head IN {gone} OR tail IN {gone};
        DELETE FROM old_entities WHERE id IN (FROM lost EXCEPT {ends} FROM old_triples)""")


def _columns(build: Build, name: str) -> dict[str, str]:
    """The role under which a table holds each of its columns. They are added to `build.columns`."""
    table, item_name = build.tables[name], build.options.item_name
    roles = {NAME: extra_role(table.kind, item_name) if item_name else "name"} if name == "items" else {}
    texts = build.options.text if name == "items" else ()
    for extra in (*build.attributes[name], *texts):
        role = extra_role(table.kind, extra)
        if part := next((part for part in table.parts if role in part.places), None):
            column, stated_type = column_and_type(extra, part.header)
            if column.isdecimal() and column not in part.header:  # a position
                column = part.heading(role) or stated_type or f"column {column}"
            if extra in texts:
                roles[f"{column} {WORD}"] = role
            if extra in build.attributes[name]:
                roles[column], build.columns[name][column] = role, stated_type
    return {column: role for column, role in roles.items() if table.has(role)}


def _replace_cells(build: Build, name: str, column: str, role: str) -> None:
    """For each id that a table has, put its cells in one column in the place of the earlier ones.

    An id's cells are ranked, the commonest first and then the latest, for columns that can hold only one.
    """
    database, table = build.database, build.tables[name]
    cell = f'"{role}"'
    if column != NAME and table.parts[0].heading(role).endswith(":token_seq"):  # RecBole's lists
        cell = f"CASE WHEN {cell} != '' THEN to_json(string_split({cell}, ' '))::VARCHAR ELSE {cell} END"
    database.run(f"""
        CREATE OR REPLACE TABLE given AS
        SELECT "{table.kind.required[0]}" AS id, {cell} AS cell, {part_of(table)} AS part, row
        FROM {table.view} WHERE {f"cell NOT IN {_NO_NAME}" if column == NAME else "cell IS NOT NULL"}""")
    # A later file replaces an earlier one, unless they are parts of one long table of ids and values.
    has_several = "SELECT (count(DISTINCT cell) > 1)::INT AS several FROM given GROUP BY id, part"
    is_list = (
        column != NAME and (database.value(f"SELECT avg(several) FROM ({has_several})") or 0) > LIST_SHARE
    )
    latest = "given" if is_list else "(FROM given QUALIFY part = max(part) OVER (PARTITION BY id))"
    database.run(f"""
        DELETE FROM current_{name} WHERE "column" = {literal(column)} AND id IN (SELECT id FROM given);
        INSERT INTO current_{name} SELECT id, {literal(column)}, cell,
            row_number() OVER (PARTITION BY id ORDER BY count(*) DESC, max(row) DESC) AS rank
        FROM {latest} WHERE cell != '' GROUP BY id, cell {"QUALIFY rank = 1" if column == NAME else ""}""")


def _current_entities(build: Build, has_rdf: bool) -> None:
    """A later file's type or name wins, and within a file the first. RDF labels come after those."""
    sources = ["SELECT id, type, name, 1::BIGINT AS age, rowid AS row FROM old_entities"]
    if has_rdf:
        sources.append(f"SELECT id, NULL, name, 0, rank FROM {LABELS}")
    if table := build.tables.get("entities"):
        cells = ", ".join(f"nullif({role}, '')" if table.has(role) else "NULL" for role in ("type", "name"))
        sources.append(f"SELECT id, {cells}, -1 - {part_of(table)}, row FROM {table.view}")
        repeats = table.size - build.database.count(f"(SELECT DISTINCT id FROM {table.view})")
        build.report.warn(repeats, f"{table.origin}: repeated ids, read once")
    build.database.run(f"""
        CREATE TABLE current_entities AS
        SELECT id, arg_min(type, (age, row)) AS type, arg_min(name, (age, row, name)) AS name
        FROM ({" UNION ALL ".join(sources)}) GROUP BY id ORDER BY max(age) DESC, min(row), id""")
