"""Decide who and what is in the data set: leave out forgotten users and rare nodes, and number the rest."""

from dglkg.data.build import Build
from dglkg.data.database import literal
from dglkg.data.events.log import NEW_ROWS
from dglkg.data.events.meaning import COUNTS
from dglkg.data.numbering import GUEST, ITEM, USER, Catalogue
from dglkg.data.read.cells import WHOLE
from dglkg.errors import DglkgError

_LISTING = {
    USER: [("users", "user"), ("friends", "user"), ("friends", "friend")],
    ITEM: [("items", "item"), ("vectors", "item")],
}


def _listed(build: Build, node_type: int) -> str:
    """A query for the `id` of the users or items that belong to the data set even with no events."""
    views = {name: table.view for name, table in build.tables.items()}
    given = [f'SELECT "{role}" FROM {views[name]}' for name, role in _LISTING[node_type] if name in views]
    return " UNION ALL ".join([f"SELECT id FROM old_nodes WHERE type = {node_type}", *given])


def forget(build: Build) -> None:
    """Make `taken_rows` from `all_rows`, list who is `gone`, and number `all_users` and `all_items`.

    Of a forgotten user, the table `forgotten` keeps a digest of the id, and the latest time in the log then.
    Only rows that are newer than that count, so old files can be given again. A journal erases for ever.
    """
    database = build.database
    time = "time" if "time" in database.columns_of("all_rows") else "NULL::DOUBLE"
    mentioned = f"""{_listed(build, USER)} UNION ALL SELECT id FROM old_users
        UNION ALL SELECT unnest([user, friend]) FROM old_friends UNION SELECT user FROM all_rows"""
    database.run("""
        CREATE TABLE forgotten AS FROM old_forgotten ANTI JOIN journal_erased USING (digest);
        INSERT INTO forgotten SELECT digest, 'inf' FROM journal_erased ORDER BY digest""")
    if build.inputs.forget:
        database.run(f"CREATE TABLE found AS FROM asked_users WHERE id IN ({mentioned})")
        _check_found(build)
        database.run(f"""
            DELETE FROM forgotten
            WHERE digest IN (SELECT sha256(id) FROM found) AND until IS DISTINCT FROM 'inf';
            INSERT INTO forgotten SELECT sha256(id), (SELECT max({time}) FROM all_rows) FROM asked_users
            WHERE sha256(id) NOT IN (SELECT digest FROM forgotten)""")
    if database.has_rows("forgotten"):
        spellings = (
            f"unnest([sha256(id), sha256(if(regexp_full_match(id, '{WHOLE}'), id[:-3], id))]) AS digest"
        )
        erased_rows = f"erased ON id = user AND ({time} > until) IS NOT TRUE"
        database.run(f"""
            CREATE TABLE erased AS SELECT id, until
            FROM (SELECT id, {spellings} FROM ({mentioned})) JOIN forgotten USING (digest);
            CREATE VIEW taken_rows AS FROM all_rows ANTI JOIN {erased_rows};
            CREATE TABLE gone AS SELECT id FROM erased ANTI JOIN taken_rows ON id = user""")
        refused = database.count(f"all_rows SEMI JOIN {erased_rows} WHERE row >= {NEW_ROWS}")
        build.report.drop("rows_of_forgotten_users", refused)
    else:
        database.run("CREATE VIEW taken_rows AS FROM all_rows; CREATE TABLE gone (id VARCHAR)")
    listed = f"FROM ({_listed(build, USER)}) ANTI JOIN gone USING (id)"
    database.number("all_users", f"SELECT user FROM taken_rows UNION ALL {listed}")
    database.number("all_items", f"SELECT item FROM all_rows UNION ALL {_listed(build, ITEM)}")


def _check_found(build: Build) -> None:
    """An erasure that matches nobody has failed, unless it was done before."""
    unknown = build.database.column("""
        FROM asked_users ANTI JOIN found USING (id) ANTI JOIN forgotten ON digest = sha256(id) ORDER BY id""")
    if len(unknown) == build.database.count("asked_users"):
        raise DglkgError(
            f"no user to forget is in the data (the first is {unknown[0]!r}); write their ids as the log does"
        )
    build.report.warn(len(unknown), "users to forget who are not in the data")
    build.report.drop("forgotten_users", build.database.count("found"))


def number_nodes(build: Build) -> Catalogue:
    """Make the tables `users` and `items`, of the `id` and node `number` of those that stay.

    `dropped_users` and `dropped_items` have the others' numbers in the log.
    """
    users = items = "true"
    if build.options.min_count > 1:
        _find_core(build)
        users, items = (f"number IN (SELECT DISTINCT {end} FROM core)" for end in ("user", "item"))
    elif build.database.has_rows("verdicts WHERE verdict > 0"):
        # A user who liked nothing is still known, so that what they disliked is not offered to them.
        users = f"""number IN (SELECT DISTINCT user FROM verdicts WHERE verdict = 0)
            OR id IN ({_listed(build, USER)})
            OR (number IN (SELECT DISTINCT user FROM verdicts WHERE verdict > 0 AND {COUNTS})
                AND NOT starts_with(id, {literal(GUEST)}))"""
    n_users = _keep(build, "users", users, 0, "users_left_with_nothing")
    return Catalogue(n_users, _keep(build, "items", items, n_users, "items_below_min_count"))


def _keep(build: Build, name: str, condition: str, start: int, reason: str) -> int:
    build.database.run(f"""
        CREATE TABLE dropped_{name} AS SELECT number FROM all_{name} WHERE NOT ({condition});
        CREATE TABLE {name} AS
        SELECT id, ({start} - 1 + row_number() OVER (ORDER BY number))::INTEGER AS number
        FROM all_{name} ANTI JOIN dropped_{name} USING (number)""")
    build.report_on("train").drop(reason, build.database.count(f"dropped_{name}"))
    return build.database.count(name)


def _find_core(build: Build) -> None:
    """Make `core`, of the liked pairs that are left once no user or item has too few."""
    database = build.database
    stands = " AND undone_in > split" if "undone_in" in database.columns_of("judged") else ""
    database.run(f"CREATE TABLE core AS SELECT DISTINCT user, item FROM judged WHERE verdict = 0{stands}")
    before, removed = database.count("core"), 1
    while removed:
        rare = "DELETE FROM core WHERE {0} IN (SELECT {0} FROM core GROUP BY ALL HAVING count(*) < {1})"
        removed = sum(database.value(rare.format(end, build.options.min_count)) for end in ("user", "item"))
    build.report_on("train").drop("below_min_count", before - database.count("core"))
