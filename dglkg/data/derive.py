"""The one derivation of a DATA folder, from stored tables and new ones, in the database or on disk."""

from pathlib import Path
from typing import Any

import numpy as np

from dglkg.data import store
from dglkg.data.build import FIRST_VALUE, Build, Inputs
from dglkg.data.database import literal, open_database
from dglkg.data.events import log, meaning, people, undoing, writing
from dglkg.data.graph import hints
from dglkg.data.graph.attributes import add_attributes
from dglkg.data.graph.current import NAME, make_current
from dglkg.data.graph.facts import Facts
from dglkg.data.graph.triples import add_triples
from dglkg.data.graph.vectors import write_vectors
from dglkg.data.inputs import read_inputs
from dglkg.data.numbering import FRIEND, ITEM, USER
from dglkg.data.options import Options
from dglkg.data.preview import fact_lines
from dglkg.data.read import folders
from dglkg.data.restoring import restore
from dglkg.errors import DglkgError, option

LOW_COVERAGE = 0.9  # a few items without facts are normal


def derive(inputs: Inputs, options: Options, out: Path) -> dict[str, Any]:
    """Write a DATA folder's files into the empty folder `out`, with scratch files beside it.

    Returns its summary, and under "preview" how each table was read.
    """
    with open_database(options.memory_bytes(), near=out.parent) as database:
        build = Build(database, inputs, options)
        restore(build)
        preview = read_inputs(build)
        write_vectors(build, out)

        log.gather_rows(build)
        people.forget(build)
        log.make_log(build)
        event_names = meaning.judge(build)
        undoing.undo(build)
        catalogue = people.number_nodes(build)
        tally = writing.write_events(build, catalogue, out)

        make_current(build)
        facts = _gather_facts(Facts(build, catalogue))
        examples = _write_triples(facts, out)
        _write_nodes(build, out)
        preview += fact_lines(build, facts.relations, examples)
    reading = options.remembered() | {"from_dgl": build.remembered("from_dgl", False)} | build.findings
    description = store.Description(facts.type_names, facts.relations, event_names, reading)
    summary = store.summary(catalogue, description, store.sizes(out), tally, build.report)
    store.write_manifest(out, description, summary)
    return summary | {"preview": "\n".join(preview)}


def _gather_facts(facts: Facts) -> Facts:
    build, folder = facts.build, facts.build.inputs.folder
    for name in ("items", "users"):
        named = (
            f'SELECT number, cell FROM {name} JOIN current_{name} USING (id) WHERE "column" = {literal(NAME)}'
        )
        facts.give_names(named)
    if build.database.has_rows("current_triples"):
        entities = add_triples(facts)
        if "triples" in build.tables and not (folder and folders.is_numbered(folder)):
            hints.check_triples(facts, build.tables["triples"], entities)
    build.findings.update({FIRST_VALUE: facts.n_nodes, "table_columns": build.columns})
    add_attributes(facts)
    kept = facts.connect(
        FRIEND,
        """SELECT users.number, friends.number FROM current_friends AS source
        JOIN users ON users.id = source.user JOIN users AS friends ON friends.id = source.friend
        WHERE source.user != source.friend""",
    )
    warning = f"{build.origin('friends')}: friendships with oneself or with a user who was removed, left out"
    build.report_on("friends").drop("friendships", build.database.count("current_friends") - kept, warning)
    for name in ("items", "users", "vectors"):
        if name in build.tables:
            hints.check_described(build, build.tables[name], build.tables.get("train"))
    return facts


def _write_triples(facts: Facts, out: Path) -> dict[int, tuple[int, int]]:
    """Write the triples and report on them. Returns a head and tail for each relation."""
    build, covered = facts.build, np.zeros(facts.n_nodes, bool)
    examples: dict[int, tuple[int, int]] = {}
    count = 0
    with store.writer(out, "triples", store.schema_of("triples")) as write:
        for rows in facts.distinct_triples():
            heads, relations, tails = rows.T
            write({"head": heads, "relation": relations, "tail": tails})
            count += len(rows)
            covered[heads] = covered[tails] = True
            for relation in set(np.flatnonzero(np.bincount(relations)).tolist()) - examples.keys():
                first = np.argmax(relations == relation)
                examples[relation] = (int(heads[first]), int(tails[first]))
    if build.is_addition:
        return examples
    covered, repeats = covered[facts.catalogue.rows], build.database.count("facts") - count
    build.report.drop("repeated_triples", repeats, "repeated triples, kept once")
    if not count and "train" not in build.tables:
        raise DglkgError(f"{build.tables['triples'].origin} has no triples; give a table with rows")
    if "vectors" in build.tables:  # Items without facts are then not left to their interactions.
        return examples
    if not count:
        build.report.warnings.append(
            "there are no triples or attributes (coverage 0%), so items are ranked from interactions alone; "
            f"add them with {option('triples')}, or {option('items')} and {option('attributes')}"
        )
    elif covered.sum() < LOW_COVERAGE * len(covered):
        build.report.warnings.append(
            f"triples and attributes cover {covered.sum():,} of {len(covered):,} items "
            f"({covered.mean():.0%}); the others are ranked from interactions alone"
        )
    return examples


def _write_nodes(build: Build, out: Path) -> None:
    """Write the nodes, and the tables that an update will start from."""
    database = build.database
    database.run(f"""
        CREATE VIEW nodes AS
        SELECT number, id, {USER} AS type, name FROM users LEFT JOIN names USING (number)
        UNION ALL SELECT number, id, {ITEM}, name FROM items LEFT JOIN names USING (number)
        UNION ALL FROM entities""")
    nodes = database.batches("SELECT id, type, name FROM nodes ORDER BY number")
    store.write_all(out, "nodes", nodes, store.schema_of("nodes"))
    for name in store.KEPT.keys() - {"ignored", "vectors"}:
        order = " ORDER BY ALL" if name in ("items", "users") else ""
        store.write_all(out, name, database.batches(f"FROM current_{name}{order}"))
