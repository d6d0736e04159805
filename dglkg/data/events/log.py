"""Gather the stored events and the new rows into one log, in which ids are numbers and cells have types."""

from dglkg.data import values
from dglkg.data.build import Build, part_of
from dglkg.data.database import Database, literal
from dglkg.data.kinds import column_option
from dglkg.data.numbering import GUEST
from dglkg.data.read.table import Table
from dglkg.data.timeline import SPLITS, TRAIN
from dglkg.data.times import read_times
from dglkg.errors import DglkgError, option

AS_GIVEN = ("time", "event", "rating", "label", "weight", "quantity", "basket")  # A log may lack any.
NEW_ROWS = 1 << 40  # The rows that were given now are numbered from here, after the stored ones.
ONLY_PAIRS = -1  # the source of events of which no more than a pair was stored, as in formats 1 and 2
# A journal's events have this source, less the number of files that came before them.
JOURNAL = -2
# What an empty cell means. A file that lacks the column has NULL there, which decides nothing.
_EMPTY = {"rating": "'nan'", "label": "0", "weight": "0", "quantity": "NULL"}
NEARLY_ALL = 0.9


def gather_rows(build: Build) -> None:
    """Make the view `all_rows`, by the user's own ids. Each file is a `source` with a number of its own."""
    database, selects, source = build.database, [], 0
    if build.inputs.previous:
        selects.append("FROM old_log")
        source = database.value("SELECT greatest(max(source), -1) + 1 FROM old_log")
    else:
        build.findings.update(given_splits=[name for name in SPLITS[1:] if name in build.tables], folded=[])
    parts = [part for name in SPLITS if name in build.tables for part in build.tables[name].parts]
    headings = " ".join(part.heading("basket") for part in parts).lower()
    if "session" in headings or "visit" in headings or build.remembered("found_sessions"):
        build.findings["found_sessions"] = True  # Its baskets are then no sign of purchases.
    for split, name in enumerate(SPLITS):
        if table := build.tables.get(name):
            columns = _typed_columns(build, table) | {
                "row": f"{(split + 1) * NEW_ROWS} + row",
                "source": f"({source} + {part_of(table)})::INTEGER",
                "split": f"{split}::TINYINT",
            }
            listed = ", ".join(f'{sql} AS "{column}"' for column, sql in columns.items())
            selects.append(f"SELECT {listed} FROM {table.view}")
            source += len(table.parts)
    backlog = build.inputs.backlog
    if marks := build.remembered("journals", {}) | dict(backlog.marks):
        build.findings["journals"] = marks
    if len(events := backlog.events):
        given = [name for name in events.column_names if events[name].null_count < len(events)]
        # These rows come after those of every file.
        selects.append(f"""
            SELECT {", ".join(given)}, {(len(SPLITS) + 1) * NEW_ROWS} + rowid AS row,
                {JOURNAL - source} AS source, {TRAIN}::TINYINT AS split FROM journal""")
    none = """SELECT '' AS user, '' AS item, 0::BIGINT AS row, 0 AS source, 0::TINYINT AS split,
        0::TINYINT AS was WHERE false"""
    database.run(f"CREATE VIEW all_rows AS {' UNION ALL BY NAME '.join([none, *selects])}")


def _typed_columns(build: Build, table: Table) -> dict[str, str]:
    user = '"user"' if table.has("user") else "''"
    if table.has("basket"):
        user = f"coalesce(nullif({user}, ''), {literal(GUEST)} || basket)"
    columns = {"user": user, "item": "item"} | {role: role for role in ("event", "basket") if table.has(role)}
    for role, empty in _EMPTY.items():
        if table.has(role) and _holds_numbers(build, table, role):
            columns[role] = (
                f"CASE WHEN {role} IS NOT NULL THEN coalesce({values.number(role)}, {empty}) END::DOUBLE"
            )
    if table.has("timestamp"):
        earlier = build.findings.get("found_date_format") or build.remembered("found_date_format")
        times = read_times(build.database, table, build.options.date_format, earlier)
        build.findings["found_date_format"] = times.date_format or earlier
        columns["time"] = f"({times.seconds})::DOUBLE"
    return columns


def _holds_numbers(build: Build, table: Table, role: str) -> bool:
    """A column that is merely called weight may be a parcel's, and one called rating may say PG."""
    try:
        values.check_numbers(build.database, table, role)
    except DglkgError as error:
        is_asked = role in (*build.options.columns, "label") or (
            role == "rating" and build.options.min_rating
        )
        numbers = f"SELECT avg(({values.number(role)} IS NOT NULL)::INT) FROM {table.view} WHERE {role} != ''"
        if is_asked or build.database.value(numbers) > 0.5:
            raise
        build.report.warnings.append(f"no {role}s were kept, because in {error}")
        return False
    return True


def make_log(build: Build) -> None:
    """Make the table `log` from the view `taken_rows`, with the numbers of `all_users` and `all_items`."""
    database = build.database
    database.run("""
        CREATE TABLE log AS SELECT given.* REPLACE (users.number AS user, items.number AS item)
        FROM taken_rows AS given
        JOIN all_users AS users ON users.id = given.user JOIN all_items AS items ON items.id = given.item""")
    columns = database.columns_of("log")
    if "time" in columns and not database.has_rows(f"log WHERE time IS NOT NULL AND split = {TRAIN}"):
        database.run("ALTER TABLE log DROP COLUMN time")
        columns.remove("time")
    _check_columns(build, columns)

    time = "time" if "time" in columns else "NULL::DOUBLE"
    if build.inputs.previous or any(
        len(build.tables[name].parts) > 1 for name in build.tables.keys() & SPLITS
    ):
        cells = ", ".join(["split", *(name for name in AS_GIVEN if name in columns)])
        repeats = _drop_repeated_files(database, cells, time) + _replace_pairs(database, time)
        build.report.drop("already_taken", repeats + _drop_logged_events(database, columns))
    if "time" in columns and database.has_rows("log WHERE time IS NULL"):
        _fill_times(build)


def _check_columns(build: Build, columns: list[str]) -> None:
    options, train = build.options, build.tables.get("train")
    needs = {"rating": ("min_rating", options.min_rating), "event": ("event_weights", options.event_weights)}
    for role, (asking, value) in needs.items():
        lacking = [part.origin for part in train.parts if role not in part.places] if train and value else []
        if lacking and role in columns:
            warning = f"{lacking[0]} has no {role} column for {option(asking)}, so every row counts"
            build.report.warnings.append(warning)
        elif lacking and not build.is_addition:
            raise DglkgError(
                f"{option(asking)} needs {'an' if role == 'event' else 'a'} {role} column, and {lacking[0]} "
                f"has none; name it with {column_option(role)}"
            )


def _drop_repeated_files(database: Database, cells: str, time: str) -> int:
    """Delete the new rows that only repeat an earlier file, and count them.

    A file repeats another if it has nearly all of that one's rows for the time that both cover, as a log
    does that has grown, or an export that overlaps the last. Any other equal rows are separate events.
    `cells` is SQL for what must be equal besides the user and the item, and `time` for a row's time.
    """
    database.run(f"""
        CREATE VIEW keyed AS
        SELECT rowid AS id, row, source, split, {time} AS time, hash(user, item, {cells}) AS key
        FROM log WHERE source > {ONLY_PAIRS};
        CREATE TABLE spans AS SELECT source, min(split) AS split, count(*) AS size,
            min(row) >= {NEW_ROWS} AS is_new, count(time) > 0 AS is_timed,
            coalesce(min(time), '-inf') AS first, coalesce(max(time), 'inf') AS last
        FROM keyed GROUP BY source""")
    rivals = """spans AS a JOIN spans AS b
        ON a.source < b.source AND b.is_new AND a.split = b.split
        AND a.first <= b.last AND b.first <= a.last"""
    if not database.has_rows(rivals):
        return 0
    # An export may begin or end within a day, so the moments at its ends count only if there are no others.
    rows_within = """(
        SELECT coalesce(nullif(count(*) FILTER (time > {1}.first AND time < {1}.last), 0), count(*))
        FROM keyed WHERE keyed.source = {0}.source
        AND (time IS NULL OR time BETWEEN {1}.first AND {1}.last))"""
    overlap = """(least(a.last, b.last) - greatest(a.first, b.first))
        / greatest(a.last - a.first, b.last - b.first, 1)"""
    database.run(f"""
        CREATE TABLE copies AS SELECT key, source, count(*) AS n FROM keyed
        WHERE key IN (SELECT key FROM keyed GROUP BY key HAVING min(source) < max(source)) GROUP BY ALL;
        CREATE TABLE suspects AS SELECT a, b, shared FROM {rivals} JOIN (
            SELECT a.source AS older, b.source AS newer, sum(least(a.n, b.n)) AS shared
            FROM copies AS a JOIN copies AS b ON a.key = b.key AND a.source < b.source GROUP BY ALL
        ) ON older = a.source AND newer = b.source
        -- This estimate spares the count below for files that have a few rows in common by chance.
        WHERE 1000 * shared >= least(a.size, b.size) * if(a.is_timed AND b.is_timed, {overlap}, 1);
        CREATE TABLE repeating AS SELECT a.source AS older, a.is_new, b.source AS newer FROM suspects
        WHERE shared >= {NEARLY_ALL} * {rows_within.format("a", "b")}
            OR (a.is_timed AND shared >= {NEARLY_ALL} * {rows_within.format("b", "a")})""")
    # Stored files have no rows in common any more, so their copies add up. New ones may repeat each other.
    return database.value("""
        DELETE FROM log WHERE rowid IN (
            SELECT id FROM keyed JOIN (
                SELECT key, newer AS source, greatest(sum(n) FILTER (NOT is_new), max(n)) AS taken
                FROM copies JOIN repeating ON older = copies.source GROUP BY ALL) USING (key, source)
            QUALIFY row_number() OVER (PARTITION BY key, source ORDER BY row) <= taken)""")


def _replace_pairs(database: Database, time: str) -> int:
    """Where the rows come again of which only pairs were stored, they take those pairs' place and split."""
    if not database.has_rows(f"log WHERE source = {ONLY_PAIRS}"):
        return 0
    database.run(f"""
        CREATE VIEW stored AS
        SELECT rowid AS id, user, item, was, {time} AS time FROM log WHERE source = {ONLY_PAIRS};
        CREATE VIEW arrived AS
        SELECT rowid AS id, user, item, {time} AS time FROM log WHERE row >= {NEW_ROWS} AND source >= 0;
        CREATE TABLE matches AS SELECT stored.id AS old, arrived.id AS new, was
        FROM stored JOIN arrived USING (user, item)
        WHERE stored.time IS NULL OR stored.time = arrived.time""")
    is_covered = (
        "time IS NULL OR time BETWEEN (SELECT min(time) FROM arrived) AND (SELECT max(time) FROM arrived)"
    )
    if 2 * database.value("SELECT count(DISTINCT old) FROM matches") <= database.count(
        f"stored WHERE {is_covered}"
    ):
        return 0
    database.run("UPDATE log SET was = matches.was FROM matches WHERE log.rowid = new")
    return database.value("DELETE FROM log WHERE rowid IN (SELECT old FROM matches)")


def _drop_logged_events(database: Database, columns: list[str]) -> int:
    """Delete the journal's events of which a file has a row too, and count them."""
    if not database.has_rows(f"log WHERE source <= {JOURNAL}"):
        return 0
    agree = [
        f"AND (log.{name} IS NULL OR log.{name} = file.{name})"
        for name in ("event", "rating", "quantity")
        if name in columns
    ]
    return database.value(f"""
        DELETE FROM log USING log AS file WHERE log.source <= {JOURNAL} AND file.source > {JOURNAL}
        AND log.user = file.user AND log.item = file.item AND log.time = file.time {" ".join(agree)}""")


def _fill_times(build: Build) -> None:
    """A file with no times is as new as the newest before it, or else has the time 0, which is no date.

    Any other row with none is as old as the oldest.
    """
    blank = "log WHERE time IS NULL AND source IN (SELECT DISTINCT source FROM log WHERE time IS NOT NULL)"
    warning = f"{build.origin('train')}: rows with no time, taken to be as old as the oldest"
    build.report.warn(build.database.count(f"{blank} AND row >= {NEW_ROWS}"), warning)
    build.database.run(f"""
        ALTER TABLE log ADD COLUMN untimed BOOLEAN DEFAULT false;
        UPDATE log SET untimed = true, time = stamp FROM (
            SELECT source, CASE WHEN max(time) IS NOT NULL THEN min(min(time)) OVER ()
                ELSE coalesce(max(max(time)) OVER earlier, least(0, min(min(time)) OVER ())) END AS stamp
            FROM log GROUP BY source
            WINDOW earlier AS (ORDER BY if(source > {JOURNAL}, source, {JOURNAL} - source - 0.5))) AS files
        WHERE log.time IS NULL AND files.source = log.source""")
