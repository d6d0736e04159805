"""Warnings about facts that were probably tied to the wrong nodes, or to none."""

import re

from dglkg.data.build import Build, part_of
from dglkg.data.graph.facts import Facts
from dglkg.data.hints import check_lists
from dglkg.data.kinds import column_option, qualified
from dglkg.data.read.table import Table
from dglkg.errors import option

_PERSONAL = re.compile(r"user|friend|follow|trust|gender|occupation|lives.?in|(^|[^a-z])age$", re.IGNORECASE)


def check_attribute(build: Build, table: Table, name: str, values: str) -> None:
    """`values` is the table of an attribute's `owner` and `value`."""
    check_lists(build.database, build.report, table, name, f"SELECT value FROM {values}")
    # Small numbers match ids by chance, so they say nothing.
    words = f"(SELECT DISTINCT value FROM {values} WHERE NOT regexp_full_match(value, '[0-9]{{1,5}}'))"
    items = build.database.count(f"{words} JOIN items ON id = value")
    if items and items >= build.database.count(words) / 4 and table.kind.name == "items":
        build.report.warnings.append(
            f"{table.origin}: {items:,} values of {name!r} are items' ids, but were read as other entities; "
            f"to tie items to items, give those pairs with {option('triples')}"
        )


def check_described(build: Build, table: Table, train: Table | None) -> None:
    """Check that a table of items, users or vectors describes those in the interactions."""
    database, role = build.database, table.kind.required[0]
    listed = f'(SELECT DISTINCT "{role}" FROM {table.view})'
    n_listed = database.count(listed)
    outcome = "their last vector" if table.kind.name == "vectors" else "all their attributes"
    warning = f"{table.origin}: repeated {role}s, which get {outcome}"
    in_each_file = database.count(f'(SELECT DISTINCT "{role}", {part_of(table)} FROM {table.view})')
    build.report.warn(table.size - in_each_file, warning)
    if train is None or build.is_addition:
        return
    used = f'(SELECT DISTINCT "{role}" FROM {train.view})'
    n_shared = database.count(f'{listed} JOIN {used} USING ("{role}")')
    if not n_shared or n_shared < min(n_listed, database.count(used)) / 2:
        share = (
            f"only {n_shared:,} of the {n_listed:,} ids in {table.origin} are {role}s"
            if n_shared
            else (f"no id in {table.origin} is {'an' if role == 'item' else 'a'} {role}")
        )
        build.report.warnings.append(
            f"{share} of {train.origin}; write them as they are in the interactions, and put them in its "
            f"first column or name theirs with {column_option(qualified(table.kind, role))}"
        )


def check_triples(facts: Facts, table: Table, entities: str) -> None:
    """Point out ids in the triples that may have been taken for the wrong kind of node."""
    build, items = facts.build, facts.catalogue.node_range
    is_item = f"BETWEEN {items.start} AND {items.stop - 1}"
    if not build.database.has_rows("current_links"):
        mixed = build.database.column(f"""
            SELECT relation FROM facts GROUP BY relation
            HAVING bool_or(tail {is_item}) AND NOT bool_and(tail {is_item}) ORDER BY relation""")
        if mixed:
            build.report.warnings.append(
                f"{table.origin}: some tails of {_some(facts, mixed)} are items' ids and were read as those "
                f"items, and others are not; if they are all plain values, give them with {option('items')} "
                f"and {option('attributes')}, or say which ids are items with {option('links')}"
            )
    about_users = _relations_about_users(facts, entities)
    if about_users:
        build.report.warnings.append(
            f"{table.origin}: the heads of {_some(facts, about_users)} are users' ids, but triples describe "
            "only items and entities, so those users did not get these facts; give them with "
            f"{option('users')} and {option('user_attributes')}, or with {option('friends')}"
        )


def _relations_about_users(facts: Facts, entities: str) -> list[int]:
    """The relations most of whose heads have a user's id, where that is unlikely to be chance."""
    database, items = facts.build.database, facts.catalogue.node_range
    # An entity that an item points at is part of the items' graph, whatever id it shares with a user.
    namesakes = f"""
        SELECT {entities}.number FROM {entities} JOIN users USING (id)
        ANTI JOIN facts ON tail = {entities}.number AND head BETWEEN {items.start} AND {items.stop - 1}"""
    among = "true"
    # Where users and items are each numbered from the start, ids match by chance, and only a name can tell.
    if database.count("users JOIN items USING (id)"):
        namesakes = "SELECT graph_nodes.number FROM graph_nodes JOIN users USING (id)"
        personal = [str(number) for number, name in enumerate(facts.relations) if _PERSONAL.search(name)]
        among = f"relation IN ({', '.join(['-1', *personal])})"
    if not database.count(f"({namesakes})"):
        return []
    return database.column(f"""
        SELECT relation FROM facts LEFT JOIN ({namesakes}) ON head = number WHERE {among}
        GROUP BY relation HAVING count(number) > count(*) / 2 ORDER BY relation""")


def _some(facts: Facts, relations: list[int]) -> str:
    names = facts.relations
    more = f" and {len(relations) - 3:,} more" if len(relations) > 3 else ""
    return ", ".join(repr(names[relation]) for relation in relations[:3]) + more
