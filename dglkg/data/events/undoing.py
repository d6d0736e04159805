"""Find the later row that takes each like back, if any does: a return, a dislike or a low rating.

Each pair has a balance, which a purchase raises and a return lowers, and which never falls below zero. The
likes so far are undone when it reaches zero. A row with no `amount` empties it at once. A low rating also
holds against later events, until there is a better one.
"""

from dglkg.data.build import Build
from dglkg.data.events.log import NEW_ROWS
from dglkg.data.events.meaning import COUNTS, IS_LOW
from dglkg.data.timeline import NEVER

EVERYTHING = 10**18  # more than any balance


def undo(build: Build) -> None:
    """Make the view `judged`, which adds to `verdicts` the columns `liked`, `undone_in` and `undone_at`.

    `undone_in` is still the split of the table that gave the undoing row. Where all rows are likes, the
    view has none of the three.
    """
    database, against = build.database, f"verdicts WHERE verdict > 0 AND {COUNTS}"
    if not database.has_rows(against):
        database.run("CREATE VIEW judged AS FROM verdicts")
        return
    columns = database.columns_of("verdicts")
    time = "time" if "time" in columns else "0::DOUBLE"
    is_rated = "NOT isnan(rating)" if "rating" in columns else "false"
    # The balance is the running total less its lowest point so far. A return comes after a purchase of the
    # same moment, while ratings of one moment keep the order of their rows.
    database.run(f"""
        CREATE TABLE undone AS
        WITH contested AS (
            SELECT user, item FROM verdicts SEMI JOIN (FROM {against}) USING (user, item) WHERE verdict = 0),
        totals AS (
            SELECT id, user, item, verdict, row, {is_rated} AS is_rated, row_number() OVER pair AS place,
                {{'row': row, 'split': split, 'time': {time}, 'is_low': {IS_LOW}}} AS this,
                sum(CASE WHEN verdict = 0 THEN coalesce(amount, 0) WHEN {IS_LOW} THEN -{EVERYTHING}
                    ELSE -coalesce(amount, {EVERYTHING}) END) OVER pair AS total
            FROM verdicts SEMI JOIN contested USING (user, item) WHERE {COUNTS}
            WINDOW pair AS (PARTITION BY user, item ORDER BY {time}, verdict > 0 AND NOT {IS_LOW}, row, id)),
        balances AS (
            SELECT *, verdict > 0 AND total <= least(0, min(total) OVER pair) AS empties,
                last_value(CASE WHEN is_rated THEN this END IGNORE NULLS) OVER pair AS last_rated
            FROM totals WINDOW pair AS (PARTITION BY user, item ORDER BY place))
        SELECT id, row, CASE WHEN last_rated.is_low THEN last_rated
            ELSE last_value(CASE WHEN empties THEN this END IGNORE NULLS) OVER backwards END AS undoing
        FROM balances WINDOW backwards AS (PARTITION BY user, item ORDER BY place DESC)
        QUALIFY verdict = 0 AND undoing IS NOT NULL;

        CREATE VIEW judged AS SELECT verdicts.*, verdict = 0 AS liked,
            coalesce(undoing.split, {NEVER})::TINYINT AS undone_in, coalesce(undoing.time, 'inf') AS undone_at
        FROM verdicts LEFT JOIN undone USING (id)""")
    for reason, is_low in (("rerated", "undoing.is_low"), ("cancelled", "NOT undoing.is_low")):
        new = f"undone WHERE {is_low} AND greatest(row, undoing.row) >= {NEW_ROWS}"
        build.report.drop(reason, database.count(new))
