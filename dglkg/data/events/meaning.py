"""What each event of the log means: a like of some strength, an item that was only seen, or nothing."""

import math
import re
from collections.abc import Mapping

import numpy as np

from dglkg.data.build import Build
from dglkg.data.database import Database, double, literal, literals
from dglkg.data.events.log import JOURNAL, NEW_ROWS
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
    """Make the view `verdicts`, which adds each row's `verdict`, `amount`, `strength` and `kind` to `log`.

    Returns the names of the kinds of event, from the weakest to the strongest.
    """
    database, columns = build.database, build.database.columns_of("log")
    weights = _event_weights(build) if "event" in columns else {}
    names = [name or PLAIN_EVENT for name, weight in weights.items() if weight > 0]
    names = [] if names == [PLAIN_EVENT] else list(dict.fromkeys(names))
    derived = {"verdict": _verdict(build, columns, weights)}
    derived["amount"] = f"({_amount(weights) if 'quantity' in columns else 'NULL'})::DECIMAL(38, 6)"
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
    return names


def _event_weights(build: Build) -> dict[str, float]:
    """Each event's weight, the lightest first. Among equals, the rarer is taken to be the stronger."""
    given, origin = build.options.event_weights, build.origin("train")
    found = build.database.column(f"""
        SELECT min(coalesce(event, '')) AS name FROM log GROUP BY lower(coalesce(event, ''))
        ORDER BY count(*) DESC, name LIMIT {MAX_EVENTS + len(given) + 1}""")
    build.findings["found_events"] = sorted(map(str.lower, found)) if len(found) <= MAX_EVENTS else None
    if not given and len(found) > MAX_EVENTS:
        return {}
    usual = {name: usual_weight(name) for name in found if name.lower() not in map(str.lower, given)}
    unknown = [name for name in usual if given and name and usual[name] > 0]
    # A journal's events were accepted under another run, and must not stop every later update.
    in_files = f"log WHERE source > {JOURNAL} AND lower(event) IN {literals(map(str.lower, unknown))}"
    if unknown and not build.database.has_rows(in_files):
        usual |= dict.fromkeys(unknown, 0.0)
        build.report.warnings.append(f"the journal's events {unknown[:10]} have no weight, and are ignored")
    elif unknown:
        raise DglkgError(
            f"{origin} has the events {', '.join(map(repr, unknown[:10]))}, which "
            f"{option('event_weights')} does not list; give each a weight, or 0 to ignore it"
        )
    weights = dict(sorted((usual | dict(sorted(given.items()))).items(), key=lambda each: each[1]))
    if (
        not given
        and not build.is_addition
        and (len(found) > 1 + ("" in found) or min(usual.values(), default=1) <= 0)
    ):
        as_read = ",".join(f"{name}={weight:g}" for name, weight in weights.items())
        build.report.warnings.append(
            f"{origin}: events were weighed as in {option('event_weights', as_read)}, where 0 ignores "
            "one and -1 takes back what came before; give that with other numbers to change it"
        )
    return weights


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def usual_weight(name: str) -> float:
    words = _words(name)
    if _DISLIKE.search(words) or _RETURN.search(words):
        return -1.0
    return 0.0 if _NO_INTEREST.search(words) else 1.0


def _by_event(numbers: Mapping[str, float], otherwise: float) -> str:
    """SQL for the number that goes with a row's event."""
    cases = " ".join(f"WHEN lower({literal(name)}) THEN {double(number)}" for name, number in numbers.items())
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
            f"rating < {double(_middle_of_scale(build) if least is None else least)}"
        )
    if "quantity" in columns:  # A shop that logs views beside purchases may give them a quantity of 0.
        conditions["zero_quantity"] = "quantity = 0" + (" AND coalesce(event, '') = ''" if weights else "")
    if "weight" in columns:
        conditions["zero_weight"] = "weight < 1e-30"
    cases = " ".join(f"WHEN {condition} THEN {VERDICT[reason]}" for reason, condition in conditions.items())
    return f"(CASE {cases} ELSE 0 END)::TINYINT" if cases else "0::TINYINT"


def _middle_of_scale(build: Build) -> float:
    """The lowest rating that is a like, or 0 if the ratings are counts and no scale."""
    rated, warnings = "log WHERE NOT isnan(rating)", [] if build.is_addition else build.report.warnings
    # No stray event from a server may change what the files' ratings mean.
    if build.database.has_rows(in_files := f"{rated} AND source > {JOURNAL}"):
        rated = in_files
    histogram = (
        f"SELECT round(least(rating, 101), 2) AS value, count(*) FROM {rated} GROUP BY value ORDER BY value"
    )
    values, counts = np.array(build.database.rows(histogram)).reshape(-1, 2).T
    if not len(values):
        return 0
    if scale := rating_scale(values, counts):
        middle = sum(scale) / 2
        if values[0] < middle:
            warnings.append(
                f"{build.origin('train')}: ratings under {middle:g}, the middle of a scale from {scale[0]:g} "
                f"to {scale[1]:g}, are seen but not liked; {option('min_rating', 0)} counts them all"
            )
    else:
        middle = 0
        warnings.append(
            f"{build.origin('train')}: the ratings look like counts and not like a scale, so each above 0 is "
            f"a like; if low ones are not, give {option('min_rating')}"
        )
    build.findings["found_middle_rating"] = middle
    return middle


def rating_scale(values: np.ndarray, counts: np.ndarray) -> tuple[float, float] | None:
    """The ends of the scale, from the sorted distinct ratings and their counts. Mere counts have none."""
    # A stray 99 does not make a scale of 100.
    highest = values[values <= 2 * max(_quantile(values, counts, 0.999), 1)].max()
    top = next((each for each in SCALE_TOPS if each >= highest), math.inf)
    if counts.sum() >= WHOLE_SCALE and 2 < highest < top < math.inf:
        top = math.ceil(highest)
    bottom = -top if _quantile(values, counts, 0.001) <= -top / 2 else 0 if top == 1 else 1
    middle = (bottom + top) / 2
    # People mostly rate what they like, while counts are mostly small and thin out towards their largest.
    upper, tail = counts[values >= middle].sum(), counts[(bottom < values) & (values < middle)].sum()
    if not upper or (upper < counts[values > 0].sum() / 3 and counts[values > 0.9 * highest].sum() <= tail):
        return None
    return bottom, top


def _tamed_weight(database: Database) -> str:
    """SQL for the weight column, bent so that one bulk order cannot move everyone's list."""
    sizes = database.rows("""
        SELECT round(log2(coalesce(weight, 1))) AS size, count(*) FROM log WHERE coalesce(weight, 1) > 0
        GROUP BY size ORDER BY size""")
    powers, counts = np.array(sizes or [(0, 1)]).T
    knee = double(TYPICAL_TIMES * 2 ** _quantile(powers, counts, 0.5))
    return f"(CASE WHEN weight > {knee} THEN {knee} * (2 - {knee} / weight) ELSE coalesce(weight, 1) END)"


def _quantile(values: np.ndarray, counts: np.ndarray, share: float) -> float:
    return float(values[np.searchsorted(np.cumsum(counts), share * counts.sum())])


def is_measured(name: str) -> bool:
    """Whether an event's quantity is a number of pieces. A cart buys none, and a dislike is of all."""
    return not (_BROWSING.search(_words(name)) or _DISLIKE.search(_words(name)))


def _amount(weights: Mapping[str, float]) -> str:
    """SQL for how many pieces a row buys or returns."""
    unmeasured = {name: 0 for name in weights if not is_measured(name)}
    return f"CASE WHEN quantity != 0 AND {_by_event(unmeasured, 1)} = 1 THEN least(abs(quantity), 1e12) END"
