"""Decide which rows of the interaction tables count, and give each its weight, event and time."""

from collections.abc import Mapping
from typing import NamedTuple

from dglkg.data import values
from dglkg.data.build import Build
from dglkg.data.columns import column_option
from dglkg.data.database import literal
from dglkg.data.read.table import Table
from dglkg.data.splits import SPLITS, TRAIN, VALID, last_rows
from dglkg.errors import DglkgError, option

MAX_EVENTS = 50  # an event column with more values than this holds something else, such as concerts
PLAIN_EVENT = "interact"  # the event of a row from a table that has no events
# How a pair's repeats combine: it has its largest weight, its strongest event and its earliest time.
COMBINE = {"weight": "max", "event": "max", "time": "min"}

# Why a row may not count, with the warning for it. A row's `verdict` is a place in this list, or 0.
REASONS = {
    "": "",
    "zero_label": "rows whose label is zero, negative or empty, left out",
    "below_min_rating": "",
    "no_rating": "rows with no rating, left out",
    "zero_rating": "rows rated zero or less, left out ({min_rating} can keep them)",
    "zero_weight": "rows whose weight is zero, negative or empty, left out",
    "ignored_event": "",
    "cancelling_event": "",
    "cancelled": "",
    "rerated": "ratings that a later, lower one replaced, left out",
}
VERDICT = {reason: code for code, reason in enumerate(REASONS)}


class Scored(NamedTuple):
    """Describes the database's table `scored`, which has a row for each row of the interaction tables.

    Its columns are `user` and `item` (numbers from `all_users` and `all_items`), `split`, `verdict`, `row`
    and the extras.
    """

    extras: list[str]  # those of weight, event and time that the tables have
    event_names: list[str]  # from the weakest event to the strongest


def score_rows(build: Build, tables: Mapping[int, Table]) -> Scored:
    """Make the table `scored` from each given split's table."""
    database, options = build.database, build.options
    _check_columns(build, tables[TRAIN])
    event_names = _event_names(build, tables)
    weighted = {split for split, table in tables.items() if _has_weights(build, table)}
    verdicts = {split: _verdict(build, table, split in weighted) for split, table in tables.items()}
    times = _times(build, tables, verdicts)
    present = {"weight": weighted or options.event_weights, "event": event_names, "time": times}
    scored = Scored([name for name, is_present in present.items() if is_present], event_names)

    selects = []
    for split, table in tables.items():
        weight = f"coalesce({values.number('weight')}, 1)" if split in weighted else "1"
        event = event_names.index(PLAIN_EVENT) if PLAIN_EVENT in event_names else 0
        codes = {name: code for code, name in enumerate(event_names)}
        extras = {
            "weight": f"least({weight} * {_by_event(table, options.event_weights, 1)}, 1e30)::FLOAT",
            "event": f"{_by_event(table, codes, event)}::INTEGER",
            "time": f"({times.get(split, 'NULL')})::DOUBLE",
        }
        present_extras = ", ".join(f"{extras[name]} AS {name}" for name in scored.extras)
        # Rows are numbered only where their order can matter, since the numbers take much room.
        row = "row" if any(each.has("rating") for each in tables.values()) else "0"
        selects.append(f"""
            SELECT users.number AS user, items.number AS item, {split}::TINYINT AS split, {row} AS row,
                ({verdicts[split]})::TINYINT AS verdict, {present_extras}
            FROM {table.view} AS source
            JOIN all_users AS users ON users.id = source.user JOIN all_items AS items
            ON items.id = source.item""")
    database.run(f"CREATE TABLE scored AS {' UNION ALL '.join(selects)}")

    if times and len(times) < len(tables):
        database.run(
            "UPDATE scored SET time = (SELECT max(time) FROM scored) WHERE time IS NULL AND verdict = 0"
        )
    if options.split_by == "date" and VALID not in tables and times:
        _cut_by_date(build, has_test=len(tables) > 1)
    _withdraw(build, "time" if times else "0")
    _report_verdicts(build, tables)
    return scored


def _check_columns(build: Build, train: Table) -> None:
    options = build.options
    needs = [
        ("rating", option("min_rating"), options.min_rating is not None),
        ("event", option("event_weights"), options.event_weights),
        (
            "timestamp",
            option("split_by", options.split_by),
            options.needs_times and "valid" not in build.tables,
        ),
    ]
    for role, asking, is_asked in needs:
        lacking = [part.origin for part in train.parts if role not in part.places]
        if is_asked and lacking and build.is_addition and role != "timestamp":
            build.report.warnings.append(
                f"{lacking[0]} has no {role} column for {asking}, so every row counts"
            )
        elif is_asked and lacking:
            raise DglkgError(
                f"{asking} needs {'an' if role == 'event' else 'a'} {role} column, and {lacking[0]} has "
                f"none; name it with {column_option(role)}"
            )


def _event_names(build: Build, tables: Mapping[int, Table]) -> list[str]:
    """The events in order of weight. Without weights, the rarer an event, the stronger it is taken to be."""
    weights, having = build.options.event_weights, [table for table in tables.values() if table.has("event")]
    if not having:
        return []
    events = " UNION ALL ".join(f"SELECT event FROM {table.view}" for table in having)
    found = build.database.column(f"""
        SELECT min(event) FROM ({events}) WHERE event IS NOT NULL GROUP BY lower(event)
        ORDER BY count(*) DESC, min(event) LIMIT {MAX_EVENTS + len(weights) + 1}""")
    some_lack = any("event" not in part.places for table in tables.values() for part in table.parts)
    if weights:
        if unknown := [name for name in found if name and name.lower() not in map(str.lower, weights)]:
            raise DglkgError(
                f"{having[0].origin} has the events {', '.join(map(repr, unknown[:10]))}, which "
                f"{option('event_weights')} does not list; give each a weight, or 0 to ignore it"
            )
        names = sorted(
            (name for name in weights if weights[name] > 0), key=lambda name: (weights[name], name)
        )
    else:
        names = [name for name in found if name] if len(found) <= MAX_EVENTS else []
        some_lack |= "" in found
        if len(names) > 1:
            example = ",".join(f"{name}=1" for name in names[:8])
            build.report.warnings.append(
                f"{having[0].origin}: every event in {having[0].parts[0].heading('event')!r} counts alike; "
                "to weigh them, or to ignore some with 0, change the numbers in "
                f"{option('event_weights', example)}"
            )
    return [PLAIN_EVENT, *names] if names and some_lack and PLAIN_EVENT not in names else names


def _by_event(table: Table, numbers: Mapping[str, float], otherwise: float) -> str:
    """SQL for the number that goes with a row's event."""
    if not numbers or not table.has("event"):
        return str(otherwise)
    cases = " ".join(
        f"WHEN lower({literal(name)}) THEN {number!r}::DOUBLE" for name, number in numbers.items()
    )
    return f"(CASE lower(event) {cases} ELSE {otherwise} END)"


def _has_weights(build: Build, table: Table) -> bool:
    """A column that is merely called weight may be a parcel's, so it is used only if it holds numbers."""
    if not table.has("weight"):
        return False
    try:
        values.check_numbers(build.database, table, "weight")
    except DglkgError as error:
        if "weight" in build.options.columns:
            raise
        build.report.warnings.append(f"no weights were kept, because in {error}")
        return False
    return True


def _verdict(build: Build, table: Table, has_weights: bool) -> str:
    """SQL for a row's verdict. A cell is NULL, and decides nothing, in a part that lacks its column."""
    options, conditions = build.options, {}
    if table.has("label"):
        values.check_numbers(build.database, table, "label")
        conditions["zero_label"] = f"label IS NOT NULL AND coalesce({values.number('label')}, 0) <= 0"
    if table.has("rating") and options.min_rating is not None:
        values.check_numbers(build.database, table, "rating")
        conditions["below_min_rating"] = f"{values.number('rating')} < '{options.min_rating}'::DOUBLE"
        conditions["no_rating"] = f"rating IS NOT NULL AND {values.number('rating')} IS NULL"
    elif table.has("rating"):
        conditions["zero_rating"] = f"{values.number('rating')} <= 0"
    if table.has("event") and options.event_weights:
        conditions["ignored_event"] = f"event = '' OR {_by_event(table, options.event_weights, 1)} = 0"
        conditions["cancelling_event"] = f"{_by_event(table, options.event_weights, 1)} < 0"
    if has_weights:
        conditions["zero_weight"] = f"weight IS NOT NULL AND coalesce({values.number('weight')}, 0) < 1e-30"
    cases = " ".join(f"WHEN {condition} THEN {VERDICT[reason]}" for reason, condition in conditions.items())
    return f"CASE {cases} ELSE 0 END" if cases else "0"


def _times(build: Build, tables: Mapping[int, Table], verdicts: Mapping[int, str]) -> dict[int, str]:
    """SQL for the time of each table that has clear times. Only a split by time cannot do without them."""
    options, times = build.options, {}
    for split, table in tables.items():
        if table.has("timestamp") and (split == TRAIN or TRAIN in times):
            try:
                times[split] = values.seconds(
                    build.database, table, options.date_format, f"({verdicts[split]}) = 0"
                )
            except DglkgError as error:
                if options.needs_times and split == TRAIN and VALID not in tables:
                    raise
                build.report.warnings.append(f"the times of the {SPLITS[split]} rows were not kept: {error}")
    return times


def _cut_by_date(build: Build, has_test: bool) -> None:
    """Give each row its split now, so that nothing after a cut can change an interaction before it."""
    database, shares = build.database, build.options.shares()
    shares = shares._replace(test=0.0) if has_test else shares
    counting = f"scored WHERE verdict = 0 AND split = {TRAIN}"
    count = database.count(counting)
    cuts = [
        database.value(f"SELECT time FROM {counting} ORDER BY time LIMIT 1 OFFSET {row}")
        for row in last_rows(count, shares)
        if row < count - 1
    ]
    passed = " + ".join(f"(time > '{cut!r}'::DOUBLE)::TINYINT" for cut in cuts) or "0"
    database.run(f"UPDATE scored SET split = {passed} WHERE split = {TRAIN} AND time IS NOT NULL")


def _withdraw(build: Build, time: str) -> None:
    """Of a pair's ratings in one split, the latest counts. A negative event cancels the events up to it."""
    low = f"({VERDICT['below_min_rating']}, {VERDICT['zero_rating']})"
    moment = f"coalesce({time}, 0)"
    later = {
        "rerated": (f"IN {low}", f"(against.moment, against.row) > ({moment}, scored.row)"),
        "cancelled": (f"= {VERDICT['cancelling_event']}", f"against.moment >= {moment}"),
    }
    for reason, (verdicts, is_later) in later.items():
        if not build.database.count(f"scored WHERE verdict {verdicts}"):
            continue
        build.database.run(f"""
            UPDATE scored SET verdict = {VERDICT[reason]} FROM (
                SELECT user, item, split, max({moment}) AS moment, arg_max(row, ({moment}, row)) AS row
                FROM scored WHERE verdict {verdicts} GROUP BY user, item, split) AS against
            WHERE verdict = 0 AND scored.user = against.user AND scored.item = against.item
                AND scored.split = against.split AND {is_later}""")


def _report_verdicts(build: Build, tables: Mapping[int, Table]) -> None:
    origin = ", ".join(dict.fromkeys(table.origin for table in tables.values()))
    counts = build.database.rows(
        "SELECT verdict, count(*) FROM scored WHERE verdict > 0 GROUP BY ALL ORDER BY ALL"
    )
    for verdict, count in counts:
        reason, warning = list(REASONS.items())[verdict]
        build.report.drop(
            reason, count, warning and f"{origin}: {warning.format(min_rating=option('min_rating'))}"
        )
