"""Number the users and items, and write the three splits of their distinct interactions.

Memory holds arrays with an entry for each user or item. The interactions pass through in batches.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dglkg.data import splits, store
from dglkg.data.build import Build
from dglkg.data.database import Database
from dglkg.data.events.weighing import COMBINE, VERDICT, Scored, score_rows
from dglkg.data.numbering import Catalogue
from dglkg.data.read.table import Table
from dglkg.data.splits import SPLITS, TEST, TRAIN, VALID
from dglkg.errors import DglkgError, option


class Interactions(NamedTuple):
    catalogue: Catalogue
    event_names: list[str]


class Nodes(NamedTuple):
    """The users or the items. Each array has an entry for every id that any table mentions."""

    counts: np.ndarray  # its interactions in all splits
    numbers: np.ndarray  # its node number, if it is kept
    n_kept: int


def write_interactions(build: Build, folder: Path) -> Interactions:
    """Write the splits' files, and make the database's tables `users` and `items`, of `id` and `number`."""
    database, options = build.database, build.options
    tables = {number: build.tables[split] for number, split in enumerate(SPLITS) if split in build.tables}
    listed_users = _ids(build, ("users", "user"), ("friends", "user"), ("friends", "friend"))
    all_users = _ids(build, *((split, "user") for split in SPLITS)) + f" UNION ALL {listed_users}"
    all_items = _ids(build, *((name, "item") for name in (*SPLITS, "items", "catalogue")))
    n_users, n_items = database.number("all_users", all_users), database.number("all_items", all_items)

    if tables:
        scored = score_rows(build, tables)
        _distinct_pairs(build, scored)
    else:
        scored = Scored([], [])
        database.run("CREATE TABLE pairs (user INTEGER, item INTEGER, split TINYINT)")
    user_counts, item_counts = _counts_in_core(build, n_users, n_items)
    if tables and not build.is_addition and not database.count(f"pairs WHERE split = {TRAIN}"):
        why = ", ".join(f"{reason}: {count:,}" for reason, count in build.report.dropped.items())
        raise DglkgError(
            f"{tables[TRAIN].origin} leaves no interactions to train on ({why or 'it has no rows'}); "
            f"check the table, {option('min_rating')} and {option('min_count')}"
        )

    kept_users, kept_items = user_counts > 0, item_counts > 0
    if options.min_count <= 1:
        kept_users |= database.counts(f"all_users WHERE id IN ({listed_users})", "number", n_users) > 0
        kept_items[:] = True
    build.report.drop("items_below_min_count", (~kept_items).sum())
    build.report.drop("users_left_with_nothing", (~kept_users).sum())
    users = _keep(database, "users", user_counts, kept_users, 0)
    items = _keep(database, "items", item_counts, kept_items, users.n_kept)
    _write_splits(build, folder, scored.extras, users, items, _splitter(build, tables, users, items))
    database.run("DROP TABLE pairs; DROP TABLE all_users; DROP TABLE all_items")
    return Interactions(Catalogue(users.n_kept, items.n_kept), scored.event_names)


def _ids(build: Build, *columns: tuple[str, str]) -> str:
    """A query for the ids in these columns, each the name of a table and a role."""
    given = [
        f'SELECT "{role}" FROM {build.tables[name].view}' for name, role in columns if name in build.tables
    ]
    return " UNION ALL ".join(given) or "SELECT '' WHERE false"


def _distinct_pairs(build: Build, scored: Scored) -> None:
    """Make the table `pairs`, which has each pair once, in the earliest split that has it."""
    database = build.database
    combined = "".join(f", {COMBINE[name]}({name}) AS {name}" for name in scored.extras)
    database.run(f"""
        CREATE TABLE pairs AS SELECT user, item, split {combined} FROM scored WHERE verdict = 0
        GROUP BY user, item, split""")
    in_each_split = database.count("pairs")
    repeats = database.count("scored WHERE verdict = 0") - in_each_split
    build.report.drop("repeated_interactions", repeats, "repeated interactions, kept once")
    if database.count(f"pairs WHERE split > {TRAIN}"):
        database.run(f"""
            DELETE FROM pairs USING pairs AS earlier WHERE pairs.split > {TRAIN}
            AND earlier.user = pairs.user AND earlier.item = pairs.item AND earlier.split < pairs.split""")
    overlaps = in_each_split - database.count("pairs")
    build.report.drop("in_two_splits", overlaps, "interactions in two splits, kept in the earlier one")
    if build.is_addition:
        # These rows take back an interaction that the data set may already have.
        against = [VERDICT[reason] for reason in ("below_min_rating", "zero_rating", "cancelling_event")]
        database.run(f"""
            CREATE TABLE withdrawn AS SELECT users.id AS user, items.id AS item
            FROM (SELECT user, item FROM scored WHERE verdict IN {tuple(against)} EXCEPT
            SELECT user, item FROM pairs)
            JOIN all_users AS users ON users.number = user JOIN all_items AS items ON items.number = item""")
    database.run("DROP TABLE scored")


def _counts_in_core(build: Build, n_users: int, n_items: int) -> tuple[np.ndarray, np.ndarray]:
    """Remove users and items with too few pairs until none is left, and count the pairs of the rest."""
    database, least = build.database, build.options.min_count
    before = size = database.count("pairs")
    while least > 1:
        for column in ("user", "item"):
            rare = f"SELECT {column} FROM pairs GROUP BY ALL HAVING count(*) < {least}"
            database.run(f"DELETE FROM pairs WHERE {column} IN ({rare})")
        size, previous = database.count("pairs"), size
        if size == previous:
            break
    build.report.drop("below_min_count", before - size)
    return database.counts("pairs", "user", n_users), database.counts("pairs", "item", n_items)


def _keep(database: Database, name: str, counts: np.ndarray, kept: np.ndarray, start: int) -> Nodes:
    numbers = (start + np.cumsum(kept) - 1).astype(np.int32)
    renumbered = pa.table({"old": np.flatnonzero(kept), "new": numbers[kept]})
    database.run(
        f"CREATE TABLE {name} AS SELECT id, new AS number FROM all_{name} JOIN batch ON number = old",
        renumbered,
    )
    return Nodes(counts, numbers, renumbered.num_rows)


def _splitter(
    build: Build, tables: Mapping[int, Table], users: Nodes, items: Nodes
) -> Callable[[Mapping[str, np.ndarray]], np.ndarray] | None:
    """The function that splits a batch of the training table's rows, or None if they have their splits."""
    database, options = build.database, build.options
    shares = options.shares()._replace(test=0.0) if TEST in tables else options.shares()
    if VALID in tables or options.split_by == "date" or not any(shares):
        return None
    training = f"pairs WHERE split = {TRAIN}"
    if options.split_by == "item":
        of_item = splits.by_item(database.counts(training, "item", len(items.counts)), shares, options.seed)
        return lambda rows: of_item[rows["item"]]

    def on_disk(size: int) -> np.ndarray:
        return np.asarray(np.memmap(database.new_file(), np.uint32, "w+", shape=size + 1))[:size]

    # Users who only have facts are left out here, so that the facts do not change the split.
    active = users.counts > 0
    places = np.cumsum(active) - 1
    counts = np.trim_zeros(database.counts(training, "user", len(active))[active], "b")
    by_user = splits.ByUser(counts, shares, options.seed, on_disk)
    return lambda rows: by_user.next_rows(places[rows["user"]], rows["time"] if options.needs_times else None)


def _write_splits(
    build: Build,
    folder: Path,
    extras: list[str],
    users: Nodes,
    items: Nodes,
    splitter: Callable[[Mapping[str, np.ndarray]], np.ndarray] | None,
) -> None:
    nodes = {"user": users, "item": items}
    trained = {role: np.zeros(len(nodes[role].counts), bool) for role in nodes}
    with ExitStack() as stack:
        writers = [stack.enter_context(store.writer(folder, split, extras)) for split in SPLITS]
        for rows in _whole_users(build.database.batches("FROM pairs ORDER BY user, item")):
            split = rows.pop("split").copy()
            if splitter:
                undivided = split == TRAIN
                split[undivided] = splitter({name: column[undivided] for name, column in rows.items()})
            for role in nodes:
                trained[role][rows[role][split == TRAIN]] = True
                rows[role] = nodes[role].numbers[rows[role]]
            for number, write in enumerate(writers):
                write({name: column[split == number] for name, column in rows.items()})
    for role in nodes:
        if role == "user" or build.options.split_by != "item":
            unseen = ((nodes[role].counts > 0) & ~trained[role]).sum()
            build.report.warn(unseen, f"{role}s seen only in validation or test")


def _whole_users(batches: Iterable[pa.RecordBatch]) -> Iterator[dict[str, np.ndarray]]:
    """Batches that are sorted by user, cut again so that no user is divided between two."""
    waiting: dict[str, np.ndarray] = {}
    for batch in batches:
        rows = {name: batch[name].to_numpy() for name in batch.schema.names}
        rows |= {name: np.concatenate([column, rows[name]]) for name, column in waiting.items()}
        last_user = np.searchsorted(rows["user"], rows["user"][-1])
        waiting = {name: column[last_user:] for name, column in rows.items()}
        yield {name: column[:last_user] for name, column in rows.items()}
    if waiting:
        yield waiting
