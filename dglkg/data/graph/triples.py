"""Facts from a table of triples, tied to the catalogue by equal ids or by a table of links."""

import re

import pyarrow as pa

from dglkg.data.database import literal
from dglkg.data.graph.facts import Facts
from dglkg.data.numbering import ITEM, USER
from dglkg.errors import DglkgError, option

MAX_RELATIONS = 2_000  # each has a matrix in KGAT; also the limit on entity types
SAME_AS = "same_as"
# A stored triple can name any node. A user's or item's id then follows this mark and its type, and an entity
# that shares its id with another has this mark and a number after it.
MARK = "\x1f"


def add_triples(facts: Facts) -> str:
    """Add the triples and their entities. Returns the name of the table that numbers those entities."""
    build, database, mark = facts.build, facts.build.database, literal(MARK)
    n_relations = database.number("relations", "SELECT relation FROM current_triples")
    _check_count(n_relations, "relations", build.origin("triples"))
    relations = database.column("SELECT id FROM relations ORDER BY number")
    first_relation = min(map(facts.relation_number, relations), default=0)

    _link_items(facts)
    ends = "SELECT head AS id FROM current_triples UNION SELECT tail FROM current_triples"
    entities = facts.new_entities(
        f"FROM ({ends}) ANTI JOIN linked USING (id) WHERE NOT starts_with(id, {mark})"
    )
    marked = "".join(
        f" UNION ALL SELECT {mark} || {kind} || id, number FROM {name}"
        for name, kind in (("users", USER), ("items", ITEM))
        if build.inputs.previous
    )
    database.run(f"""
        CREATE VIEW graph_nodes AS FROM linked UNION ALL FROM {entities}{marked};
        INSERT INTO facts SELECT heads.number, {first_relation} + relations.number, tails.number
        FROM current_triples
        JOIN graph_nodes AS heads ON heads.id = head JOIN relations ON relations.id = relation
        JOIN graph_nodes AS tails ON tails.id = tail""")
    _add_entities(facts, entities, [last_word(name) for name in relations], first_relation)
    facts.connect(SAME_AS, f"SELECT shared.number, {entities}.number FROM shared JOIN {entities} USING (id)")

    is_item = f"BETWEEN {facts.catalogue.first_node} AND {facts.catalogue.node_range.stop - 1}"
    about_items = f"facts WHERE head {is_item} OR tail {is_item}"
    if facts.catalogue.size and "triples" in build.tables and not database.has_rows(about_items):
        mentioned, item = (
            database.value(f"SELECT arg_min(id, number) FROM {name}") for name in (entities, "items")
        )
        build.report.warnings.append(
            f"no head or tail in {build.origin('triples')} (such as {mentioned!r}) is an item (such as "
            f"{item!r}); use the items' ids there, or tie items to entities with {option('links')}, a table "
            "of item and entity"
        )
    return entities


def last_word(relation: str) -> str:
    """The end of a URL, or the whole of any other name."""
    return re.split("[/#]", relation.rstrip("/>"))[-1] if "://" in relation else relation


def _link_items(facts: Facts) -> None:
    """Make `linked`, of the entity ids that are one item, and `shared`, of those that several items have.

    Both have the entity's `id` and the item's `number`.
    """
    build, database = facts.build, facts.build.database
    if "links" not in build.tables and not database.has_rows("current_links"):
        database.run(
            "CREATE VIEW linked AS SELECT id, number FROM items; CREATE VIEW shared AS FROM linked LIMIT 0"
        )
        return
    report, origin = build.report_on("links"), build.origin("links")
    unknown = database.count("current_links ANTI JOIN items ON id = item")
    report.drop(
        "links_to_unknown_items", unknown, f"{origin}: links to items that are not in the catalogue, left out"
    )
    database.run("""
        CREATE TABLE item_entities AS
        SELECT entity AS id, number, count(*) OVER (PARTITION BY entity) AS sharing
        FROM current_links JOIN items ON items.id = item;
        CREATE VIEW linked AS SELECT id, number FROM item_entities WHERE sharing = 1;
        CREATE VIEW shared AS SELECT id, number FROM item_entities WHERE sharing > 1""")
    warning = f"{origin}: items that share an entity, kept distinct and tied to it by {SAME_AS!r}"
    report.warn(database.value("SELECT count(DISTINCT number) FROM shared"), warning)


def _add_entities(facts: Facts, entities: str, relation_words: list[str], first_relation: int) -> None:
    """An entity with no stated type takes the name of the relation that most often points at it."""
    build, database, labels = facts.build, facts.build.database, ["entity", *relation_words]
    database.run(f"""
        CREATE TABLE stated_types AS
        SELECT type, {len(labels) - 1} + rank() OVER (ORDER BY min(rowid)) AS label
        FROM current_entities WHERE type IS NOT NULL GROUP BY type""")
    _check_count(database.count("stated_types"), "types", build.origin("entities"))
    labels += database.column("SELECT type FROM stated_types ORDER BY label")
    stated = "SELECT id, label FROM current_entities JOIN stated_types USING (type)"
    # Between relations that point equally often, the first wins.
    database.run(f"""
        CREATE TABLE labelled AS
        SELECT number, id, coalesce(stated.label, pointing.relation - {first_relation} + 1, 0) AS label
        FROM {entities} LEFT JOIN ({stated}) AS stated USING (id) LEFT JOIN (
            SELECT tail AS number, arg_max(relation, uses * {2 * MAX_RELATIONS} - relation) AS relation
            FROM (SELECT tail, relation, count(*) AS uses FROM facts
                WHERE tail >= {facts.catalogue.node_range.stop} GROUP BY ALL) GROUP BY tail
        ) AS pointing USING (number)""")
    used = database.column("SELECT DISTINCT label FROM labelled ORDER BY label")
    types = pa.table(
        {
            "label": pa.array(used, pa.int64()),
            "type": pa.array([facts.type_number(labels[label]) for label in used], pa.int32()),
        }
    )
    database.run(
        f"""INSERT INTO entities SELECT number, split_part(id, {literal(MARK)}, 1), batch.type, name
        FROM labelled JOIN batch USING (label) LEFT JOIN current_entities USING (id); DROP TABLE labelled""",
        types,
    )
    facts.give_names("SELECT number, name FROM linked JOIN current_entities USING (id)")
    if table := build.tables.get("entities"):
        unused = database.count(f"(SELECT DISTINCT id FROM {table.view}) ANTI JOIN graph_nodes USING (id)")
        warning = f"{table.origin}: entities that are in no triple, left out"
        build.report.drop("entities_in_no_triple", unused, warning)


def _check_count(count: int, what: str, origin: str) -> None:
    if count > MAX_RELATIONS:
        raise DglkgError(
            f"{origin} has {count:,} distinct {what} and the limit is {MAX_RELATIONS:,}; "
            "check that its columns are not swapped, or drop the rare ones"
        )
