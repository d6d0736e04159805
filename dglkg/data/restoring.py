"""Put a stored data set back into the database as the tables that it follows from, each named old_NAME.

A new data set starts from the same tables, empty. So `prepare` and `update` take the same steps from here on.
Formats 1 and 2 kept only what was derived, and their tables are read off that.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dglkg.data import store
from dglkg.data.build import FIRST_VALUE, Build
from dglkg.data.contents import Contents
from dglkg.data.database import literal, literals
from dglkg.data.events.log import AS_GIVEN, ONLY_PAIRS
from dglkg.data.events.meaning import PLAIN_EVENT
from dglkg.data.graph.triples import MARK, SAME_AS
from dglkg.data.numbering import FRIEND, ITEM, USER
from dglkg.data.timeline import SPLITS, TRAIN


def restore(build: Build) -> None:
    database, data = build.database, build.inputs.previous
    for name, columns in store.KEPT.items():
        empty = pa.schema(columns).empty_table()
        database.load(f"old_{name}", data.tables.get(name, empty) if data else empty)
    if data is None:
        database.run("""
            CREATE TABLE old_nodes (number INTEGER, id VARCHAR, type INTEGER);
            CREATE TABLE old_triples (head VARCHAR, relation VARCHAR, tail VARCHAR)""")
        return
    nodes = {"number": np.arange(data.n_nodes), "id": data.ids, "type": data.types, "name": data.names}
    nodes |= {"type_name": pa.array(data.type_names).take(data.types), "is_value": _is_value(data)}
    database.load("old_nodes", pa.table(nodes))
    _restore_log(build, data)

    heads, relations, tails = data.triples.T
    database.load(
        "old_facts", pa.table({"h": heads, "relation": pa.array(data.relations).take(relations), "t": tails})
    )
    # An entity is known by its id. Only a DGL graph can give one id to several nodes.
    rivals = f"type >= {ITEM if data.reading.get('from_dgl') else ITEM + 1} AND NOT is_value"
    database.run(f"""
        CREATE TABLE old_keys AS SELECT *, CASE
            WHEN type <= {ITEM} THEN {literal(MARK)} || type || id
            WHEN number = min(number) FILTER ({rivals}) OVER (PARTITION BY id) THEN id
            ELSE id || {literal(MARK)} || number END AS key
        FROM old_nodes;
        CREATE VIEW old_ends AS SELECT head, relation, tail FROM old_facts
        JOIN old_keys AS head ON head.number = h JOIN old_keys AS tail ON tail.number = t""")
    _restore_triples(build, data)
    if FIRST_VALUE in data.reading:
        build.columns.update({name: dict(columns) for name, columns in data.reading["table_columns"].items()})
    else:
        _read_off_cells(build, data)
    if FIRST_VALUE not in data.reading or data.reading.get("from_dgl"):
        database.run(f"""
            CREATE OR REPLACE TABLE old_entities AS SELECT key AS id, type_name AS type, name FROM old_keys
            WHERE type > {ITEM} AND NOT is_value ORDER BY number""")


def _is_value(data: Contents) -> np.ndarray:
    """Which nodes are values of attributes, and not entities of triples."""
    if FIRST_VALUE in data.reading:
        return np.arange(data.n_nodes) >= data.reading[FIRST_VALUE]
    # A value's name is its id. Format 1 has no other sign of which types are those of values.
    named_by_id = np.asarray(pc.equal(data.names, data.ids).fill_null(False)) & (data.types > ITEM)
    if "attribute_types" not in data.reading:
        return named_by_id & ~np.isin(data.types, data.types[~named_by_id])
    return named_by_id & np.isin(data.type_names, data.reading["attribute_types"])[data.types]


def _restore_log(build: Build, data: Contents) -> None:
    """Make `old_log`. An event's `split` is that of the table that gave it, and `was` where it ended up."""
    # Older formats show that a split was folded into training only by its being empty.
    folded = data.reading.get("folded", [split for split in SPLITS[1:] if not len(getattr(data, split))])
    given = [split for split in data.reading.get("given_splits", ()) if split not in folded]
    build.findings.update(given_splits=given, folded=folded)
    split = f"(CASE WHEN split IN {(TRAIN, TRAIN, *map(SPLITS.index, given))} THEN split ELSE 0 END)::TINYINT"
    log, ignored = data.log or _log_of_pairs(data), data.tables.get("ignored")
    build.database.run(
        f"""CREATE TABLE old_log AS
        SELECT users.id AS user, items.id AS item, row, {split} AS split, split AS was,
            {_as_given(log, split)}
        FROM batch JOIN old_nodes AS users ON users.number = user
        JOIN old_nodes AS items ON items.number = item""",
        log.append_column("row", pa.array(np.arange(len(log)))),
    )
    if ignored:
        build.database.run(f"""
            CREATE OR REPLACE TABLE old_log AS FROM old_log UNION ALL BY NAME
            SELECT user, item, {len(log)} + rowid AS row, {split} AS split, {_as_given(ignored, split)}
            FROM old_ignored""")


def _as_given(table: pa.Table, split: str) -> str:
    """SQL for the source of a stored event, and for its columns as they were given."""
    columns = {name: name for name in ("source", *AS_GIVEN) if name in table.column_names}
    if "untimed" in table.column_names:
        columns["time"] = "CASE WHEN NOT untimed THEN time END"
    return ", ".join(f"{sql} AS {name}" for name, sql in ({"source": f"{split}::INTEGER"} | columns).items())


def _log_of_pairs(data: Contents) -> pa.Table:
    """Where the splits hold every event, each pair is one."""
    events, weights = data.timeline, data.reading.get("event_weights") or {}
    columns: dict = {name: events[name] for name in ("user", "item", "split", "time") if name in events}
    if "given_splits" not in data.reading or {*data.reading["given_splits"]} & {*data.reading["folded"]}:
        columns["source"] = np.full(len(events), ONLY_PAIRS, np.int32)
    if "kind" in events:
        names = [None if name == PLAIN_EVENT else name for name in data.event_names]
        columns["event"] = pa.array(names, pa.string()).take(events["kind"])
    if "strength" in events:
        of_kind = np.array([weights.get(name, 1.0) for name in data.event_names])
        columns["weight"] = events["strength"] / (of_kind[events["kind"]] if "kind" in events else np.ones(1))
    return pa.table(columns)


def _restore_triples(build: Build, data: Contents) -> None:
    """Make `old_triples`, of the facts that came from no attribute, friendship or link."""
    is_friendship = f"relation = {literal(FRIEND)} AND head.type = {USER} AND tail.type = {USER}"
    # With links, an item's facts are its entity's, which another item may yet come to share.
    entity_of = """
        SELECT item, min(entity) AS entity FROM (
            SELECT * FROM old_links SEMI JOIN old_nodes ON id = item AND type = 1
            QUALIFY count(*) OVER (PARTITION BY entity) = 1) GROUP BY item"""
    if "links" not in data.tables and build.inputs.tables.get("links") is None:
        entity_of = f"SELECT id AS item, id AS entity FROM old_nodes WHERE type = {ITEM}"
    build.database.run(f"""
        UPDATE old_keys SET key = entity FROM ({entity_of}) WHERE type = {ITEM} AND id = item;
        INSERT INTO old_friends SELECT head.id, tail.id FROM old_ends WHERE {is_friendship};
        CREATE TABLE old_triples AS SELECT head.key AS head, tail.key AS tail,
            CASE WHEN relation = 'interact (fact)' THEN 'interact' ELSE relation END AS relation
        FROM old_ends
        ANTI JOIN old_links ON item = head.id AND entity = tail.id AND relation = {literal(SAME_AS)}
        WHERE NOT (tail.is_value AND head.type <= {ITEM}) AND NOT ({is_friendship})""")


def _read_off_cells(build: Build, data: Contents) -> None:
    """Fill `old_items` and `old_users` from the nodes' names and the attributes' facts."""
    flags = literals(["", *(data.reading.get("flags") or ())])
    # The relation is the column's name, except that flags with a stated type are that relation's values.
    build.database.run(f"""
        CREATE VIEW old_values AS SELECT head.type AS owner, head.id AS id, tail.type_name AS type,
            CASE WHEN tail.id IN {flags} AND relation = tail.type_name THEN tail.id
                WHEN head.type = {USER} THEN regexp_replace(relation, '^user ', '') ELSE relation END AS name,
            CASE WHEN name IN {flags} THEN 'yes' ELSE to_json([tail.id])::VARCHAR END AS cell
        FROM old_ends WHERE tail.is_value AND head.type <= {ITEM}""")
    for table, owner in (("items", ITEM), ("users", USER)):
        types: Mapping[str, str] = dict(
            build.database.rows(
                f"SELECT name, mode(type) FROM old_values WHERE owner = {owner} GROUP BY ALL ORDER BY ALL"
            )
        )
        build.columns[table] = {name: "" if kind == name else kind for name, kind in types.items()}
        build.database.run(f"""
            DELETE FROM old_{table};
            INSERT INTO old_{table} SELECT id, name, cell, 1 FROM old_values WHERE owner = {owner};
            INSERT INTO old_{table} SELECT id, '', name, 1 FROM old_nodes
            WHERE type = {owner} AND name IS NOT NULL""")
