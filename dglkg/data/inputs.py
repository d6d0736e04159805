"""Read all the tables of one data set, each with the options that concern it."""

from dataclasses import replace
from itertools import product

import pyarrow as pa

from dglkg.data import hints
from dglkg.data.build import Build
from dglkg.data.database import literal
from dglkg.data.kinds import INTERACTIONS, ITEMS, KINDS, UNUSED, USERS, Kind, column_option, plain
from dglkg.data.numbering import GUEST, ITEM, USER
from dglkg.data.options import Options
from dglkg.data.preview import table_lines
from dglkg.data.read import folders
from dglkg.data.read.cells import WHOLE, values_in
from dglkg.data.read.reader import read_table
from dglkg.data.read.table import ReadRequest, Table
from dglkg.data.timeline import SPLITS
from dglkg.errors import DglkgError, option

_NEEDS = {
    "valid": "train",
    "test": "train",
    "links": "triples",
    "entities": "triples",
    "users": "train",
    "friends": "train",
}


def read_inputs(build: Build) -> list[str]:
    """Fill `build.tables` from a benchmark folder and other sources. Returns the lines of their preview."""
    options, tables, folder = build.options, build.tables, build.inputs.folder
    given = {name: source for name, source in build.inputs.tables.items() if source is not None}
    request = ReadRequest(build.database, INTERACTIONS, options, build.report)
    if folder is not None:
        if others := [name for name in given if name not in ("users", "friends", "vectors")]:
            raise DglkgError(
                f"a folder ({folder}) and {_flag(others[0])} cannot go together; give one or the other"
            )
        if folders.is_numbered(folder):
            if options.item_name or options.attributes or options.text:
                raise DglkgError(
                    f"{folder} has no named columns; leave out {option('item_name')}, "
                    f"{option('attributes')} and {option('text')}"
                )
            tables |= folders.read_numbered(folder, request)
        else:
            found = folders.recbole_sources(folder)
            given = {
                name: path for name, path in found.items() if name != "users" or options.user_attributes
            } | given
    _check_given({*given, *tables}, options, build.is_addition)

    unclaimed = {role: text for role, text in options.columns.items() if "." not in role}
    for kind in _kinds(build):
        named = unclaimed | {
            role: text for role in kind.roles if (text := options.columns.get(f"{kind.name}.{role}"))
        }
        names = [name for name in (SPLITS if kind.name == "interactions" else [kind.name]) if name in given]
        for name in names:
            tables[name] = read_table(
                given[name], replace(request, kind=kind, named=named, known_ids=_known_ids(build, kind))
            )
        # A position means one table's column, so it goes to the first kind of table that has its role.
        unclaimed = {
            role: text
            for role, text in unclaimed.items()
            if not (names and role in kind.roles and text.isdecimal())
        }
    if not build.is_addition:
        _check_named_columns(build)

    preview = [line for name, table in tables.items() for line in table_lines(build, name, table)]
    for name in (*SPLITS, "friends"):
        if name in tables:
            tables[name] = _one_id_a_row(build, tables[name])
    for name, ids in (("asked_users", build.inputs.forget), ("asked_items", build.inputs.retire)):
        build.database.load(name, pa.table({"id": pa.array(list(dict.fromkeys(ids)), pa.string())}))
    build.database.load("journal", build.inputs.backlog.events)
    build.database.load(
        "journal_erased", pa.table({"digest": pa.array(build.inputs.backlog.erased, pa.string())})
    )
    _match_old_ids(build)
    if "train" in tables:
        hints.check_unused_columns(tables["train"], options, build.report)
    return preview


def _match_old_ids(build: Build) -> None:
    """Format 2 kept the .0 that pandas puts on whole numbers. If all old ids have it, new ones get it."""
    for node_type, roles in ((USER, ("user", "friend")), (ITEM, ("item",))):
        has_it = (
            f"SELECT bool_and(regexp_full_match(id, '[0-9]+[.]0')) FROM old_nodes WHERE type = {node_type}"
        )
        if build.database.value(has_it + f" AND NOT starts_with(id, {literal(GUEST)})"):
            for name, role in product(list(build.tables), roles):
                if build.tables[name].has(role):
                    build.rewrite(name, f"""regexp_replace("{role}", '^[0-9]+$', '\\0.0') AS "{role}" """)
            asked = "asked_users" if node_type == USER else "asked_items"
            build.database.run(f"UPDATE {asked} SET id = regexp_replace(id, '^[0-9]+$', '\\0.0')")
        # The journal has no such endings, and means the id that the data has.
        old, own = f"(SELECT id FROM old_nodes WHERE type = {node_type})", roles[0]
        build.database.run(f"""
            UPDATE journal SET {own} = {own} || '.0' WHERE regexp_full_match({own} || '.0', '{WHOLE}')
            AND {own} NOT IN {old} AND {own} || '.0' IN {old}""")


def _flag(name: str) -> str:
    return option("interactions" if name == "train" else name)


def _check_given(given: set[str], options: Options, is_addition: bool) -> None:
    if is_addition:
        return
    if not given & {"train", "triples"}:
        raise DglkgError(
            f"there is nothing to prepare; give a folder, {_flag('train')} or {_flag('triples')}"
        )
    for name, needed in _NEEDS.items():
        if name in given and needed not in given:
            raise DglkgError(f"{_flag(name)} needs {_flag(needed)}; give that too")
    for asking in ("item_name", "attributes", "text", "user_attributes"):
        table = "users" if asking == "user_attributes" else "items"
        if getattr(options, asking) and table not in given:
            raise DglkgError(f"{option(asking)} names columns of the {table} table; give {_flag(table)} too")


def _kinds(build: Build) -> list[Kind]:
    """Each kind of table with the columns that the options ask for, in the order of reading."""
    options, needs_extra = build.options, not build.is_addition
    # Older formats may not remember the options, but their facts show which columns there were.
    of_items, of_users = (
        asked or [f"{name}:{kind}" if kind else name for name, kind in build.columns[table].items()]
        for asked, table in ((options.attributes, "items"), (options.user_attributes, "users"))
    )
    build.attributes.update(items=of_items, users=of_users)
    item_columns = tuple(dict.fromkeys([*filter(None, [options.item_name]), *of_items, *options.text]))
    optional = () if options.item_name else ITEMS.optional
    changed = [
        replace(ITEMS, optional=optional, extra=item_columns, needs_extra=needs_extra),
        replace(USERS, extra=tuple(of_users), needs_extra=needs_extra),
    ]
    return list((KINDS | {kind.name: kind for kind in changed}).values())


def _known_ids(build: Build, kind: Kind) -> str | None:
    if not kind.id_first:
        return None
    role, train = kind.required[0], build.tables.get("train")
    known = f"SELECT id FROM old_nodes WHERE type = {USER if role == 'user' else ITEM}"
    return f'{known} UNION ALL SELECT "{role}" FROM {train.view}' if train and train.has(role) else known


def _check_named_columns(build: Build) -> None:
    """Refuse a named column that no table has, since a usual heading was silently used in its place."""
    for key, text in build.options.columns.items():
        kind, _, role = key.rpartition(".")
        parts = [
            part for table in build.tables.values() if kind in ("", table.kind.name) for part in table.parts
        ]
        used = [(part.heading(role), str(part.places[role] + 1)) for part in parts if role in part.places]
        if text != UNUSED and not any(
            plain(text) in map(plain, (heading, *heading.split("."))) or text == position
            for heading, position in used
        ):
            raise DglkgError(f"{column_option(key, text)} fits no table; check the heading")


def _one_id_a_row(build: Build, table: Table) -> Table:
    """Where the cells of items or friends hold lists, make a row for each id in them."""
    database, role, separators = build.database, table.kind.required[1], build.options.value_separator
    is_saved_list = f"starts_with({role}, '[') AND ends_with({role}, ']')"
    lists = None
    if not database.rows(f"FROM {table.view} WHERE NOT ({is_saved_list}) LIMIT 1"):
        lists = "true"
    elif separators:
        lists = " OR ".join(f"contains({role}, {literal(separator)})" for separator in separators)
        if role == "item" and "items" in build.tables:  # an item's own id may hold the separator
            lists = f"({lists}) AND item NOT IN (SELECT item FROM {build.tables['items'].view})"
    if lists:
        ids = database.expand(
            f"SELECT {role} FROM {table.view} WHERE {lists}", lambda cell: values_in(cell, separators) or [""]
        )
        view = database.new_name()
        database.run(f"""
            CREATE VIEW {view} AS SELECT source.* REPLACE (coalesce(value, {role}) AS {role})
            FROM {table.view} AS source LEFT JOIN {ids} ON text = {role} WHERE value IS DISTINCT FROM ''""")
        table = replace(table, view=view)
    hints.check_lists(
        database,
        build.report,
        table,
        table.parts[0].heading(role) or role,
        f"SELECT {role} FROM {table.view}",
    )
    return table
