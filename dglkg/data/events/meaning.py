"""What each event of the log means: a like of some strength, an item that was only seen, or nothing."""

import math
import re
from collections.abc import Mapping

from dglkg.data.build import Build
from dglkg.data.database import Database, literal
from dglkg.data.events.log import NEW_ROWS
from dglkg.data.timeline import NEVER
from dglkg.errors import DglkgError, option

MAX_EVENTS = 50  # an event column with more values than this holds something else, such as concerts
PLAIN_EVENT = "interact"  # the name for an event that has none
SCALE_TOPS = (1, 5, 10, 20, 100)
WHOLE_SCALE = 100  # So many ratings reach the top of their scale, whichever it is.
TYPICAL_TIMES = 5  # Weights up to this many times the typical one stay. Larger ones approach twice that.

# These match an event's name in lower case, with one space between its words.
_DISLIKE = re.compile(
    r"dislik|thumbs? ?down|down ?vot|not interested|\bun ?(lik|fav)|\b(hated?|hide|hidden)\b"
)
_RETURN = re.compile(
    r"^(?!.*(partial|visit|view|policy)).*\b(return(s|ed)?\b|refund|cancel|charge ?back|void)"
)
_NO_INTEREST = re.compile(r"\bremoved?\b|\bskip|impression")
_BROWSING = re.compile(r"view|click|cart|basket|wish|check ?out|^pv$")

# Why a row is no like, with the warning for it. A row's `verdict` is its place in this list.
REASONS = {
    "liked": "",
    # These rows say that the item was seen.
    "below_min_rating": "",
    "zero_rating": "",
    "cancelling_event": "",
    "negative_quantity": "",
    # These say nothing.
    "zero_label": "rows whose label is zero, negative or empty, left out",
    "no_rating": "rows with no rating, left out",
    "zero_weight": "rows whose weight is zero, negative or empty, left out",
    "zero_quantity": "rows whose quantity is zero, left out",
    "empty_event": "rows whose event is empty, left out (to count them, add =1 to {event_weights})",
    "ignored_event": "",
}
VERDICT = {reason: code for code, reason in enumerate(REASONS)}
IS_LOW = f"verdict IN ({VERDICT['below_min_rating']}, {VERDICT['zero_rating']})"
COUNTS = f"verdict < {VERDICT['zero_label']}"


def judge(build: Build) -> list[str]:
    """Make the view `judged`, which adds to each row of `log` its `verdict` and the columns of `Events`.

    Its `undone_in` is the split of the table that the undoing row came from. Returns the names of the kinds
    of event, from the weakest to the strongest.
    """
    database, columns = build.database, build.database.columns_of("log")
    weights = _event_weights(build) if "event" in columns else {}
    names = [name or PLAIN_EVENT for name, weight in weights.items() if weight > 0]
    names = [] if names == [PLAIN_EVENT] else list(dict.fromkeys(names))
    derived = {"verdict": _verdict(build, columns, weights)}
    factors = [_tamed_weight(database)] if "weight" in columns else []
    if weights and build.options.event_weights:
        factors.append(_by_event({name: max(weight, 0) for name, weight in weights.items()}, 1))
    if factors:
        derived["strength"] = f"least({' * '.join(factors)}, 1e30)::FLOAT"
    if names:
        codes = {name: names.index(name or PLAIN_EVENT) for name, weight in weights.items() if weight > 0}
        derived["kind"] = f"{_by_event(codes, codes.get('', 0))}::INTEGER"
    listed = ", ".join(f"{sql} AS {name}" for name, sql in derived.items())
    database.run(f"CREATE VIEW verdicts AS SELECT rowid AS id, *, {listed} FROM log")

    counts = dict(
        database.rows(f"SELECT verdict, count(*) FROM verdicts WHERE row >= {NEW_ROWS} GROUP BY ALL")
    )
    for reason, warning in list(REASONS.items())[1:]:
        warning = (
            warning and f"{build.origin('train')}: {warning.format(event_weights=option('event_weights'))}"
        )
        build.report.drop(reason, counts.get(VERDICT[reason], 0), warning)
    if database.has_rows(f"verdicts WHERE verdict > 0 AND {COUNTS}"):
        _undo(build, columns, weights)
    else:
        database.run("CREATE VIEW judged AS FROM verdicts")
    return names


def _event_weights(build: Build) -> dict[str, float]:
    """Each event's weight, the lightest first. Among equals, the rarer an event, the stronger it is taken to be."""
    given, origin = build.options.event_weights, build.origin("train")
    found = build.database.column(f"""
        SELECT min(coalesce(event, '')) AS name FROM log GROUP BY lower(coalesce(event, ''))
        ORDER BY count(*) DESC, name LIMIT {MAX_EVENTS + len(given) + 1}""")
    if not given and len(found) > MAX_EVENTS:
        return {}
    usual = {name: _usual_weight(name) for name in found if name.lower() not in map(str.lower, given)}
    if given and (unknown := [name for name in usual if name and usual[name] > 0]):
        raise DglkgError(
            f"{origin} has the events {', '.join(map(repr, unknown[:10]))}, which "
            f"{option('event_weights')} does not list; give each a weight, or 0 to ignore it"
        )
    weights = dict(sorted((usual | dict(sorted(given.items()))).items(), key=lambda each: each[1]))
    if not given and not build.is_addition and (len(found) > 1 + ("" in found) or min(usual.values()) <= 0):
        as_read = ",".join(f"{name}={weight:g}" for name, weight in weights.items())
        build.report.warnings.append(
            f"{origin}: events were weighed as in {option('event_weights', as_read)}, where 0 ignores one and "
            "-1 takes back what came before; give that with other numbers to change it"
        )
    return weights


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _usual_weight(name: str) -> float:
    words = _words(name)
    if _DISLIKE.search(words) or _RETURN.search(words):
        return -1.0
    return 0.0 if _NO_INTEREST.search(words) else 1.0


def _by_event(numbers: Mapping[str, float], otherwise: float) -> str:
    """SQL for the number that goes with a row's event."""
    cases = " ".join(
        f"WHEN lower({literal(name)}) THEN {number!r}::DOUBLE" for name, number in numbers.items()
    )
    return f"(CASE lower(event) {cases} ELSE {otherwise} END)" if cases else str(otherwise)


def _verdict(build: Build, columns: list[str], weights: Mapping[str, float]) -> str:
    """SQL for a row's verdict. The first condition that holds decides, and a NULL cell meets none."""
    given, least, conditions = build.options.event_weights, build.options.min_rating, {}
    weight = _by_event(weights, 1)
    if "label" in columns:
        conditions["zero_label"] = "label <= 0"
    if weights:
        # Where only unwanted events are listed, such as trailers, the usual one is the empty one.
        if "" not in given and any(each > 0 for each in given.values()):
            conditions["empty_event"] = "event = ''"
        conditions |= {"ignored_event": f"{weight} = 0", "cancelling_event": f"{weight} < 0"}
    if "quantity" in columns:
        conditions["negative_quantity"] = "quantity < 0"
    if "rating" in columns:
        if least is None:
            conditions["zero_rating"] = "rating <= 0"
        elif least > 0:
            conditions["no_rating"] = "isnan(rating)" + (" AND coalesce(event, '') = ''" if weights else "")
        conditions["below_min_rating"] = (
            f"rating < '{_middle_of_scale(build) if least is None else least}'::DOUBLE"
        )
    if "quantity" in columns:  # A shop that logs views beside purchases may give them a quantity of 0.
        conditions["zero_quantity"] = "quantity = 0" + (" AND coalesce(event, '') = ''" if weights else "")
    if "weight" in columns:
        conditions["zero_weight"] = "weight < 1e-30"
    cases = " ".join(f"WHEN {condition} THEN {VERDICT[reason]}" for reason, condition in conditions.items())
    return f"(CASE {cases} ELSE 0 END)::TINYINT" if cases else "0::TINYINT"


def _middle_of_scale(build: Build) -> float:
    """The lowest rating that is a like, or 0 if the ratings are counts and no scale."""
    database, rated = build.database, "log WHERE NOT isnan(rating)"
    [(count, lowest)] = database.rows(f"SELECT count(*), min(rating) FROM {rated}")
    # The highest thousandth is passed over, since a stray 99 does not make a scale of 100.
    tops = database.rows(
        f"SELECT least(ceil(rating), 101) AS top, count(*) FROM {rated} GROUP BY top ORDER BY top"
    )
    while tops and tops[-1][1] < count // 1000 and len(tops) > 1 and tops[-1][0] > 2 * tops[-2][0]:
        tops.pop()
    if not tops or (highest := tops[-1][0]) > SCALE_TOPS[-1]:
        return 0
    top = (
        highest
        if count >= WHOLE_SCALE and highest > 2
        else next(each for each in SCALE_TOPS if each >= highest)
    )
    bottom = -top if lowest <= -top / 2 else 0 if top == 1 else 1
    middle = (bottom + top) / 2
    [(upper, at_top, tail, positive)] = database.rows(f"""
        SELECT count(*) FILTER (rating >= {middle}), count(*) FILTER (rating > {highest - top / 10}),
            count(*) FILTER (rating > {bottom} AND rating < {middle}), count(*) FILTER (rating > 0) FROM {rated}""")
    # People mostly rate what they like, while counts are mostly small and thin out towards their largest.
    if upper < positive / 3 and (at_top <= tail or not upper):
        return 0
    if not build.is_addition and lowest < middle:
        build.report.warnings.append(
            f"{build.origin('train')}: ratings under {middle:g}, the middle of a scale from {bottom:g} to "
            f"{top:g}, are seen but not liked; {option('min_rating', 0)} counts them all"
        )
    return middle


def _tamed_weight(database: Database) -> str:
    """SQL for the weight column, bent so that one bulk order cannot move everyone's list."""
    sizes = database.rows("""
        SELECT round(log2(coalesce(weight, 1))) AS size, count(*) FROM log WHERE coalesce(weight, 1) > 0
        GROUP BY size ORDER BY size""")
    half, typical = sum(count for _, count in sizes) / 2, 0.0
    for typical, count in sizes:  # noqa: B007
        if (half := half - count) <= 0:
            break
    knee = f"'{TYPICAL_TIMES * math.pow(2, typical)!r}'::DOUBLE"
    return f"(CASE WHEN weight > {knee} THEN {knee} * (2 - {knee} / weight) ELSE coalesce(weight, 1) END)"


def _undo(build: Build, columns: list[str], weights: Mapping[str, float]) -> None:
    """Find the row that takes each like back, if any does.

    Each pair has a balance, which a purchase raises and a return lowers, and which never falls below zero.
    The likes so far are undone when it reaches zero. A low rating, a dislike, or a return with no quantity
    empties it at once, and a low rating also holds against later events until there is a better one.
    """
    time = "time" if "time" in columns else "0::DOUBLE"
    quantity = "least(abs(quantity), 1e12)" if "quantity" in columns else "NULL"
    quantity = f"CASE WHEN {'quantity' if 'quantity' in columns else 'NULL'} != 0 THEN {quantity} END"
    # Putting two in a cart buys none, and a dislike is not of so many pieces.
    unmeasured = {
        name: 0 for name in weights if _BROWSING.search(_words(name)) or _DISLIKE.search(_words(name))
    }
    amount = (
        f"(CASE WHEN {_by_event(unmeasured, 1)} = 1 AND NOT {IS_LOW} THEN {quantity} END)::DECIMAL(38, 6)"
    )
    is_rated = "coalesce(NOT isnan(rating), false)" if "rating" in columns else "false"
    build.database.run(f"""
        CREATE TABLE undone AS
        WITH contested AS (
            SELECT user, item FROM verdicts
            SEMI JOIN (FROM verdicts WHERE verdict > 0 AND {COUNTS}) USING (user, item) WHERE verdict = 0),
        steps AS (
            SELECT id, user, item, verdict, row, {is_rated} AS is_rated,
                {{'row': row, 'split': split, 'time': {time}, 'is_low': {IS_LOW}}} AS this,
                row_number() OVER pair AS place,
                sum(CASE WHEN verdict = 0 THEN coalesce({amount}, 0) ELSE -coalesce({amount}, 1000000000000000000) END)
                    OVER pair AS total
            FROM verdicts SEMI JOIN contested USING (user, item) WHERE {COUNTS}
            WINDOW pair AS (
                PARTITION BY user, item ORDER BY {time}, verdict > 0 AND NOT {IS_LOW}, row ROWS UNBOUNDED PRECEDING)),
        balances AS (
            SELECT *, verdict > 0 AND total <= least(0, min(total) OVER pair) AS empties,
                last_value(CASE WHEN is_rated THEN this END IGNORE NULLS) OVER pair AS last_rated
            FROM steps WINDOW pair AS (PARTITION BY user, item ORDER BY place))
        SELECT id, row, CASE WHEN last_rated.is_low THEN last_rated ELSE
            last_value(CASE WHEN empties THEN this END IGNORE NULLS) OVER (PARTITION BY user, item ORDER BY place DESC)
            END AS undoing
        FROM balances QUALIFY verdict = 0 AND undoing IS NOT NULL;

        CREATE VIEW judged AS SELECT verdicts.*, verdict = 0 AS liked,
            coalesce(undoing.split, {NEVER})::TINYINT AS undone_in, coalesce(undoing.time, 'inf') AS undone_at
        FROM verdicts LEFT JOIN undone USING (id)""")
    for reason, is_low in (("rerated", "undoing.is_low"), ("cancelled", "NOT undoing.is_low")):
        new = f"undone WHERE {is_low} AND greatest(row, undoing.row) >= {NEW_ROWS}"
        build.report.drop(reason, build.database.count(new))
