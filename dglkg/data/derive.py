"""From the user's tables to the files of a DATA folder, with the rows in the database or on disk."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from dglkg.data import store
from dglkg.data.build import Build
from dglkg.data.columns import ITEMS, LINKS, extra_role
from dglkg.data.database import literals, open_database
from dglkg.data.events.interactions import write_interactions
from dglkg.data.graph import hints
from dglkg.data.graph.attributes import add_attributes
from dglkg.data.graph.facts import Facts, first_texts
from dglkg.data.graph.triples import add_triples
from dglkg.data.inputs import read_inputs
from dglkg.data.numbering import FRIEND, ITEM, USER
from dglkg.data.options import Options
from dglkg.data.preview import fact_lines
from dglkg.data.read import folders
from dglkg.data.read.reader import Source, read_table
from dglkg.data.read.table import ReadRequest, Table
from dglkg.data.report import Report
from dglkg.errors import DglkgError, option

LOW_COVERAGE = 0.9  # a few items without facts are normal
_NO_NAME = literals(["", "\\N", "NULL", "#N/A", "NaN", "nan", "<NA>"])


class Known(NamedTuple):
    """What a data set already has, when new tables are only added to it."""

    items: pd.DataFrame
    links: pa.Table | None


class Inputs(NamedTuple):
    """What a data set is built from."""

    tables: Mapping[str, Source | None]  # by name, where the interactions are called train
    folder: Path | None = None  # a benchmark's folder, which holds tables of its own
    known: Known | None = None


class Built(NamedTuple):
    summary: dict[str, Any]
    preview: str  # how each table was read
    withdrawn: list[tuple[str, str]]  # in an addition, the users and items whose new rows take a pair back


def build_data(inputs: Inputs, options: Options, out: Path) -> Built:
    """Write a DATA folder's files into the empty folder `out`, with scratch files beside it."""
    with open_database(options.memory_bytes(), near=out.parent) as database:
        build = Build(database, options, Report(), is_addition=inputs.known is not None)
        as_they_are = ReadRequest(database, ITEMS, Options(missing=()), build.report)
        if inputs.known:
            build.tables["catalogue"] = read_table(inputs.known.items, as_they_are)
        preview = read_inputs(build, inputs.folder, inputs.tables)
        if inputs.known and inputs.known.links is not None:
            _add_links(build, read_table(inputs.known.links.to_pandas(), replace(as_they_are, kind=LINKS)))
        catalogue, event_names = write_interactions(build, out)

        facts = Facts(build, catalogue)
        _name_items(facts)
        if triples := build.tables.get("triples"):
            _strip_brackets_from_links(build)
            entities = add_triples(facts, triples)
            if not (inputs.folder and folders.is_numbered(inputs.folder)):
                hints.check_triples(facts, triples, entities)
        attributes = add_attributes(facts)
        _add_friends(facts)
        for name in ("items", "users"):
            if name in build.tables:
                hints.check_described(build, build.tables[name], build.tables.get("train"))

        examples = _write_triples(facts, out)
        _write_nodes(build, out)
        preview += fact_lines(build, facts.relations, examples)
        reading = options.remembered() | {"attribute_types": attributes.types}
        if attributes.types and options.flags is None:
            reading["flags"] = attributes.flags
        description = store.Description(facts.type_names, facts.relations, event_names, reading)
        has_withdrawn = build.is_addition and "train" in build.tables
        withdrawn = database.rows("FROM withdrawn") if has_withdrawn else []
    summary = store.summary(catalogue, description.relations, store.sizes(out), build.report)
    store.write_manifest(out, description, summary)
    return Built(summary, "\n".join(preview), withdrawn)


def _name_items(facts: Facts) -> None:
    table, item_name = facts.build.tables.get("items"), facts.build.options.item_name
    if table is not None and table.has(role := extra_role(table.kind, item_name) if item_name else "name"):
        names = first_texts(table.view, "item", role, unless=_NO_NAME)
        facts.name_items(f"SELECT number, text FROM items JOIN ({names}) USING (id)")


def _add_links(build: Build, known: Table) -> None:
    if new := build.tables.get("links"):
        view = build.database.new_name()
        build.database.run(f"CREATE VIEW {view} AS FROM {new.view} UNION ALL BY NAME FROM {known.view}")
        known = replace(new, view=view)
    build.tables["links"] = known


def _strip_brackets_from_links(build: Build) -> None:
    """An RDF file's ids have no angle brackets, so a link to one may be written with or without them."""
    if (links := build.tables.get("links")) and build.has_rdf:
        view = build.database.new_name()
        build.database.run(
            f"CREATE VIEW {view} AS SELECT * REPLACE (trim(entity, '<>') AS entity) FROM {links.view}"
        )
        build.tables["links"] = replace(links, view=view)


def _add_friends(facts: Facts) -> None:
    if table := facts.build.tables.get("friends"):
        kept = facts.connect(
            FRIEND,
            f"""SELECT users.number, friends.number FROM {table.view} AS source
            JOIN users ON users.id = source.user JOIN users AS friends ON friends.id = source.friend
            WHERE source.user != source.friend""",
        )
        warning = f"{table.origin}: friendships with oneself or with a user who was removed, left out"
        facts.build.report.drop("friendships", facts.build.database.count(table.view) - kept, warning)


def _write_triples(facts: Facts, out: Path) -> dict[int, tuple[int, int]]:
    """Write the triples and report on them. Returns a head and tail for each relation."""
    build, covered = facts.build, np.zeros(facts.n_nodes, bool)
    examples: dict[int, tuple[int, int]] = {}
    count = 0
    with store.writer(out, "triples") as write:
        for rows in facts.distinct_triples():
            heads, relations, tails = rows.T
            write({"head": heads, "relation": relations, "tail": tails})
            count += len(rows)
            covered[heads] = covered[tails] = True
            for relation in set(np.flatnonzero(np.bincount(relations)).tolist()) - examples.keys():
                first = np.argmax(relations == relation)
                examples[relation] = (int(heads[first]), int(tails[first]))
    build.report.drop(
        "repeated_triples", build.database.count("facts") - count, "repeated triples, kept once"
    )
    covered = covered[facts.catalogue.rows]
    if build.is_addition:
        return examples
    if not count and "train" not in build.tables:
        raise DglkgError(f"{build.tables['triples'].origin} has no triples; give a table with rows")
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
    """Write the nodes, and the links, which later triples will need."""
    build.database.run(f"""
        CREATE VIEW nodes AS
        SELECT number, id, {USER} AS type, NULL::VARCHAR AS name FROM users
        UNION ALL SELECT number, id, {ITEM}, name FROM items LEFT JOIN item_names USING (number)
        UNION ALL FROM entities""")
    queries = {"nodes": "SELECT id, type, name FROM nodes ORDER BY number"}
    if links := build.tables.get("links"):
        queries["links"] = f"SELECT DISTINCT item, entity FROM {links.view} ORDER BY ALL"
    for name, query in queries.items():
        with store.writer(out, name) as write:
            for batch in build.database.batches(query):
                write(dict(zip(batch.schema.names, batch.columns, strict=True)))
