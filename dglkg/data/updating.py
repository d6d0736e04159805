"""Read new tables in the way that a data set's first ones were read, and add them to it."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dglkg.data.columns import ITEMS, plain
from dglkg.data.contents import Contents
from dglkg.data.database import open_database
from dglkg.data.derive import Known
from dglkg.data.joining import Data, joined, pair_keys, value_types, with_rows, without_nodes
from dglkg.data.numbering import ITEM, USER
from dglkg.data.options import Options
from dglkg.data.preparing import TABLES, inputs_and_options, prepare_in_memory
from dglkg.data.queries import read_ids
from dglkg.data.read.reader import files_of, read_table
from dglkg.data.read.table import ReadRequest
from dglkg.data.report import Report
from dglkg.errors import DglkgError, option
from dglkg.storage import paths_of

_OF_THE_SPLIT = ("split", "split_by", "seed", "min_count", "valid", "test")
_NOT_OPTIONS = ("attribute_types", "from_dgl")  # the other things that a data set remembers


def updated(data: Data, forget_users: Any, given: dict[str, Any]) -> Data:
    """See `Dataset.updated`. `given` has the new tables, and the options that replace remembered ones."""
    given = {name: value for name, value in given.items() if value is not None}
    if refused := [name for name in _OF_THE_SPLIT if name in given]:
        raise DglkgError(
            f"an update adds every new row to the training split; leave out {option(refused[0])}"
        )
    report = Report()
    data = replace(data, preview="")
    if given.keys() & set(TABLES):
        data = _with_new_rows(data, given, report)
    if forget_users is not None:
        ids = read_ids(forget_users, "user", given.get("encoding") or data.reading.get("encoding", "utf-8"))
        numbers, _, unknown = data.find(USER, ids)
        report.warn(len(unknown), "users to forget who are not in the data")
        report.drop("forgotten_users", len(np.unique(numbers)))
        files = files_of(forget_users) if isinstance(forget_users, str | os.PathLike) else []
        data = replace(without_nodes(data, numbers), sources=data.sources + paths_of(files))
    return replace(data, dropped=report.dropped, warnings=report.warnings)


def _with_new_rows(data: Data, given: dict[str, Any], report: Report) -> Data:
    remembered = {
        name: value for name, value in data.reading.items() if name not in _OF_THE_SPLIT + _NOT_OPTIONS
    }
    given = remembered | given | {"columns": {**remembered.get("columns", {}), **given.get("columns", {})}}
    inputs, options = inputs_and_options(None, given | {"split": "100/0/0"})
    if "attributes" not in given and "items" in given:
        options = replace(options, attributes=_likely_attributes(data, given["items"], options))
    catalogue = pd.DataFrame({"item": data.ids[data.catalogue.rows].to_pandas()})
    fields, built = prepare_in_memory(inputs._replace(known=Known(catalogue, data.links)), options)
    new = replace(data, **fields)
    report.dropped |= new.dropped
    report.warnings += new.warnings
    both = joined(data, new, report)

    users, items = (both.find(kind, [pair[kind] for pair in built.withdrawn]) for kind in (USER, ITEM))
    known = users.known & items.known
    withdrawn = np.stack([users.numbers[known[users.known]], items.numbers[known[items.known]]], axis=1)
    is_withdrawn = np.isin(pair_keys(both.train), pair_keys(withdrawn))
    report.drop("withdrawn", is_withdrawn.sum(), "interactions that a new rating or event took back, removed")

    reading = {
        **data.reading,
        **{name: value for name, value in new.reading.items() if name not in _OF_THE_SPLIT},
    }
    reading["attribute_types"] = list(dict.fromkeys(value_types(data) + value_types(new)))
    if "attributes" not in given:  # the next items table may have other columns
        del reading["attributes"]
    both = replace(both, reading=reading, sources=data.sources + new.sources, preview=new.preview)
    return with_rows(both, {"train": ~is_withdrawn})


def _likely_attributes(data: Contents, items: Any, options: Options) -> tuple[str, ...]:
    """Where the attributes are not remembered: the columns that are named after relations."""
    with open_database() as database:
        table = read_table(items, ReadRequest(database, ITEMS, options, Report(), named=options.columns))
    headings = {plain(heading) for heading in table.parts[0].header}
    attributes = []
    for number, relation in enumerate(data.relations):
        if plain(relation) in headings and len(tails := data.triples[data.triples[:, 1] == number, 2]):
            type_number = np.bincount(data.types[tails]).argmax()
            if type_number > ITEM:
                attributes.append(f"{relation}:{data.type_names[type_number]}")
    return tuple(attributes)
