"""Facts from a table of triples, tied to the catalogue by equal ids or by a table of links."""

import re

import pyarrow as pa

from dglkg.data.graph.facts import Facts, first_texts
from dglkg.data.read.rdf import LABELS
from dglkg.data.read.table import Table
from dglkg.errors import DglkgError, option

MAX_RELATIONS = 2_000  # each has a matrix in KGAT; also the limit on entity types
SAME_AS = "same_as"


def add_triples(facts: Facts, table: Table) -> str:
    """Add the triples and their entities. Returns the name of the table that numbers those entities."""
    build, database = facts.build, facts.build.database
    _check_count(database.number("relations", f"SELECT relation FROM {table.view}"), "relations", table)
    relations = database.column("SELECT id FROM relations ORDER BY number")
    first_relation = min(map(facts.relation_number, relations), default=0)

    _link_items(facts)
    ends = f"SELECT head AS id FROM {table.view} UNION SELECT tail FROM {table.view}"
    entities = facts.new_entities(f"FROM ({ends}) ANTI JOIN linked USING (id)")
    database.run(f"""
        CREATE VIEW graph_nodes AS FROM linked UNION ALL FROM {entities};
        INSERT INTO facts SELECT heads.number, {first_relation} + relations.number, tails.number
        FROM {table.view}
        JOIN graph_nodes AS heads ON heads.id = head JOIN relations ON relations.id = relation
        JOIN graph_nodes AS tails ON tails.id = tail""")
    _add_entities(facts, entities, [last_word(name) for name in relations], first_relation)
    facts.connect(SAME_AS, f"SELECT shared.number, {entities}.number FROM shared JOIN {entities} USING (id)")

    is_item = f"BETWEEN {facts.catalogue.first_node} AND {facts.catalogue.node_range.stop - 1}"
    if (
        facts.catalogue.size
        and table.size
        and not database.rows(f"FROM facts WHERE head {is_item} OR tail {is_item} LIMIT 1")
    ):
        mentioned, item = (
            database.value(f"SELECT arg_min(id, number) FROM {name}") for name in (entities, "items")
        )
        build.report.warnings.append(
            f"no head or tail in {table.origin} (such as {mentioned!r}) is an item (such as {item!r}); use "
            f"the items' ids there, or tie items to entities with {option('links')}, a table of item and "
            "entity"
        )
    return entities


def last_word(relation: str) -> str:
    """The end of a URL, or the whole of any other name."""
    return re.split("[/#]", relation.rstrip("/>"))[-1] if "://" in relation else relation


def _link_items(facts: Facts) -> None:
    """Make `linked`, of the entity ids that are one item, and `shared`, of those that several items have.

    Both have the entity's `id` and the item's `number`.
    """
    database, report, links = facts.build.database, facts.build.report, facts.build.tables.get("links")
    if links is None:
        database.run("CREATE VIEW linked AS FROM items; CREATE VIEW shared AS FROM items WHERE false")
        return
    unknown = database.count(f"{links.view} ANTI JOIN items ON id = item")
    if not facts.build.is_addition:
        report.drop(
            "links_to_unknown_items",
            unknown,
            f"{links.origin}: links to items that are not in the catalogue, left out",
        )
    database.run(f"""
        CREATE TABLE item_entities AS SELECT *, count(*) OVER (PARTITION BY id) AS sharing
        FROM (SELECT DISTINCT entity AS id, number FROM {links.view} JOIN items ON id = item);
        CREATE VIEW linked AS SELECT id, number FROM item_entities WHERE sharing = 1;
        CREATE VIEW shared AS SELECT id, number FROM item_entities WHERE sharing > 1""")
    warning = f"{links.origin}: items that share an entity, kept distinct and tied to it by {SAME_AS!r}"
    report.warn(database.value("SELECT count(DISTINCT number) FROM shared"), warning)


def _add_entities(facts: Facts, entities: str, relation_words: list[str], first_relation: int) -> None:
    """An entity with no stated type takes the name of the relation that most often points at it."""
    database, table = facts.build.database, facts.build.tables.get("entities")
    labels = ["entity", *relation_words]
    stated = "SELECT '' AS id, 0 AS label WHERE false"
    if table is not None and table.has("type"):
        database.run(f"""
            CREATE TABLE stated_types AS
            SELECT type AS text, {len(labels) - 1} + rank() OVER (ORDER BY min(row)) AS label
            FROM {table.view} WHERE type != '' GROUP BY type""")
        _check_count(database.count("stated_types"), "types", table)
        labels += database.column("SELECT text FROM stated_types ORDER BY label")
        stated = (
            f"SELECT id, label FROM ({first_texts(table.view, 'id', 'type')}) JOIN stated_types USING (text)"
        )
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
    names = _entity_names(facts, entities)
    database.run(
        f"""INSERT INTO entities SELECT number, id, type, text
        FROM labelled JOIN batch USING (label) LEFT JOIN ({names}) USING (id); DROP TABLE labelled""",
        types,
    )
    facts.name_items(f"SELECT number, text FROM linked JOIN ({names}) USING (id)")


def _entity_names(facts: Facts, entities: str) -> str:
    """A query for `id` and `text`. The entities table's names win over an RDF file's labels."""
    database, report, table = facts.build.database, facts.build.report, facts.build.tables.get("entities")
    sources = ["SELECT '' AS id, '' AS name, 0 AS rank WHERE false"]
    if facts.build.has_rdf:
        sources.append(f"FROM {LABELS}")
    if table is not None:
        if table.has("name"):
            sources.append(f"SELECT id, text, -1 FROM ({first_texts(table.view, 'id', 'name')})")
        listed = f"(SELECT DISTINCT id FROM {table.view})"
        unused = database.count(f"{listed} ANTI JOIN {entities} USING (id) ANTI JOIN linked USING (id)")
        report.drop(
            "entities_in_no_triple", unused, f"{table.origin}: entities that are in no triple, left out"
        )
        report.warn(table.size - database.count(listed), f"{table.origin}: repeated ids, read once")
    return f"SELECT id, arg_min(name, (rank, name)) AS text FROM ({' UNION ALL '.join(sources)}) GROUP BY id"


def _check_count(count: int, what: str, table: Table) -> None:
    if count > MAX_RELATIONS:
        raise DglkgError(
            f"{table.origin} has {count:,} distinct {what} and the limit is {MAX_RELATIONS:,}; "
            "check that its columns are not swapped, or drop the rare ones"
        )
