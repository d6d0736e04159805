"""Read the user's tables and assemble a data set from them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dglkg.data.columns import ENTITIES, INTERACTIONS, ITEMS, LINKS, TRIPLES, extra_key, plain
from dglkg.data.dataset import ITEM, SPLITS, USER, Dataset
from dglkg.data.facts import Facts, lookup
from dglkg.data.interactions import gather
from dglkg.data.options import Options
from dglkg.data.reader import Source, read_table
from dglkg.data.report import Report
from dglkg.data.table import TEXT, Table
from dglkg.errors import DglkgError

LOW_COVERAGE = 0.9  # a few items without facts are normal


def read_tables(sources: Mapping[str, Source | None], options: Options, report: Report) -> dict[str, Table]:
    """Read the sources that are given: train, valid, test, triples, links, entities and items."""
    given = {name: source for name, source in sources.items() if source is not None}
    if not given.keys() & {"train", "triples"}:
        raise DglkgError("there is nothing to prepare; give a FOLDER, --interactions or --triples")
    needs = {"valid": "train", "test": "train", "links": "triples", "entities": "triples"}
    for name, needed in needs.items():
        if name in given and needed not in given:
            raise DglkgError(f"--{name} needs --{needed.replace('train', 'interactions')}; give that too")
    extra = (*filter(None, [options.item_name]), *options.attribute_types())
    if extra and "items" not in given:
        raise DglkgError("--item-name and --attributes name columns of the items table; give --items too")
    # A column that is not used is not read, so that nothing in it can stop the work.
    timed = options.split_by == "time" or options.no_header
    optional = tuple(role for role in INTERACTIONS.optional if timed or role != "timestamp")
    kinds = {
        **dict.fromkeys(SPLITS, replace(INTERACTIONS, optional=optional)),
        **{kind.name: kind for kind in (TRIPLES, LINKS, ENTITIES)},
        "items": replace(ITEMS, optional=() if options.item_name else ITEMS.optional, extra=extra),
    }
    tables = {name: read_table(source, kinds[name], options, report) for name, source in given.items()}
    for role, heading in options.columns.items():
        found = [plain(table.headings[role]) for table in tables.values() if role in table.headings]
        if plain(heading) not in found and (timed or role != "timestamp"):
            raise DglkgError(f"--column {role}={heading} fits no table; check the heading")
    return tables


def assemble(tables: Mapping[str, Table], options: Options, report: Report) -> Dataset:
    listed = tables.get("items")
    given = {number: tables[split] for number, split in enumerate(SPLITS) if split in tables}
    interactions = gather(given, listed, options, report)
    users, items = interactions.users, interactions.items

    name_column = extra_key(options.item_name) if options.item_name else "name"
    facts = Facts(items, report, lookup(listed, "item", name_column, items))
    if "triples" in tables:
        facts.add_triples(tables["triples"], tables.get("links"), tables.get("entities"))
    if listed is not None:
        facts.add_attributes(listed, options.attribute_types())
        _check_items_table(listed, tables.get("train"), report)
    triples = _distinct_triples(facts, report)
    if not given and not len(triples):
        raise DglkgError(f"{tables['triples'].origin} has no triples; give a table with rows")
    _check_coverage(triples, len(items), report)

    triples += np.array([len(users), 1, len(users)], np.int32)
    pairs = interactions.pairs + np.array([0, len(users)], np.int32)
    train, valid, test = (pairs[interactions.splits == number] for number in range(len(SPLITS)))
    types = [np.full(len(users), USER), np.full(len(items), ITEM), *(block + 2 for block in facts.types)]
    return Dataset(
        ids=pa.concat_arrays([users, items, *facts.ids]),
        names=pa.concat_arrays([pa.nulls(len(users), TEXT), facts.item_names, *facts.names]),
        types=np.concatenate(types).astype(np.int32),
        type_names=_after(["user", "item"], facts.type_names, " (entity)"),
        relations=_after(["interact"], facts.relations, " (fact)"),
        triples=triples,
        train=train,
        valid=valid,
        test=test,
        dropped=report.dropped,
        warnings=report.warnings,
    )


def _after(reserved: list[str], names: Iterable[str], mark: str) -> list[str]:
    """The reserved names, then the others; one that is reserved is marked until it is unique."""
    taken = {*reserved, *names}
    result = list(reserved)
    for name in names:
        if name in reserved:
            while name in taken:
                name += mark
        result.append(name)
    return result


def _distinct_triples(facts: Facts, report: Report) -> np.ndarray:
    triples = np.concatenate([np.empty((0, 3), np.int32), *facts.triples])
    facts.triples.clear()
    shape = (max(facts.n_nodes, 1), max(len(facts.relations), 1), max(facts.n_nodes, 1))
    count = len(triples)
    if shape[0] * shape[1] * shape[2] < 2**63:  # one key a row sorts many times faster
        keys = np.ravel_multi_index(tuple(triples.T), shape)
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) != 0]
        triples = np.stack(np.unravel_index(keys, shape), axis=1, dtype=np.int32)
    else:
        triples = np.unique(triples, axis=0)
    report.drop("repeated_triples", count - len(triples), "repeated triples, kept once")
    return triples


def _check_items_table(listed: Table, train: Table | None, report: Report) -> None:
    ids = listed["item"].distinct()
    warning = f"{listed.origin}: repeated items, which get their first name and all their attributes"
    report.warn(len(listed) - len(ids), warning)
    if train is not None and (train["item"].places(ids) < 0).all():
        report.warnings.append(
            f"no id in {listed.origin} is an item of {train.origin}; put the ids in its first column, "
            "written as they are in the interactions"
        )


def _check_coverage(triples: np.ndarray, n_items: int, report: Report) -> None:
    covered = np.zeros(n_items, bool)
    for ends in (triples[:, 0], triples[:, 2]):
        covered[ends[ends < n_items]] = True
    if not len(triples):
        report.warnings.append(
            "there are no triples or attributes (coverage 0%), so items are ranked from interactions alone; "
            "add them with --triples, or --items and --attributes"
        )
    elif covered.sum() < LOW_COVERAGE * n_items:
        report.warnings.append(
            f"triples and attributes cover {covered.sum():,} of {n_items:,} items ({covered.mean():.0%}); "
            "the others are ranked from interactions alone"
        )
