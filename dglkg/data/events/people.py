"""Decide who and what is in the data set: leave out forgotten users and rare nodes, and number the rest."""

from dglkg.data.build import Build
from dglkg.data.database import literal
from dglkg.data.events.log import NEW_ROWS
from dglkg.data.events.meaning import COUNTS
from dglkg.data.numbering import GUEST, ITEM, USER, Catalogue
from dglkg.errors import DglkgError


def listed_ids(build: Build, role: str) -> str:
    """A query for the users or items that belong to the data set even if they have no events."""
    columns = (
        [("items", "item")]
        if role == "item"
        else [("users", "user"), ("friends", "user"), ("friends", "friend")]
    )
    given = [
        f'SELECT "{column}" FROM {build.tables[name].view}'
        for name, column in columns
        if name in build.tables
    ]
    return " UNION ALL ".join(
        [f"SELECT id FROM old_nodes WHERE type = {USER if role == 'user' else ITEM}", *given]
    )


def forget(build: Build) -> None:
    """Make the view `taken_rows` from `all_rows`, and number all the ids as `all_users` and `all_items`.

    Of a forgotten user, the table `forgotten` keeps a digest of the id, and the latest time in the log then.
    Only rows that are newer than that count, so old files can be given again.
    """
    database = build.database
    users = f"SELECT user AS id FROM all_rows UNION ALL {listed_ids(build, 'user')}"
    database.run(
        "CREATE TABLE forgotten AS FROM old_forgotten; CREATE TABLE erased (id VARCHAR, until DOUBLE)"
    )
    time = "time" if "time" in database.columns_of("all_rows") else "NULL::DOUBLE"
    if build.inputs.forget:
        matches = database.count(f"asked_users WHERE id IN ({users})")
        unknown = database.column(f"""
            FROM asked_users WHERE id NOT IN ({users}) AND sha256(id) NOT IN (SELECT digest FROM forgotten)""")
        if len(unknown) == database.count("asked_users"):
            raise DglkgError(
                f"no user to forget is in the data, not even {unknown[0]!r}; write the ids as the log has them"
            )
        build.report.warn(len(unknown), "users to forget who are not in the data")
        build.report.drop("forgotten_users", matches)
        database.run(f"""
            DELETE FROM forgotten WHERE digest IN (SELECT sha256(id) FROM asked_users WHERE id IN ({users}));
            INSERT INTO forgotten SELECT sha256(id), (SELECT max({time}) FROM all_rows) FROM asked_users
            WHERE sha256(id) NOT IN (SELECT digest FROM forgotten)""")
    is_erased = f"user IN (SELECT id FROM erased) AND ({time} > (SELECT until FROM erased WHERE id = user)) IS NOT TRUE"
    if database.has_rows("forgotten"):
        database.run(f"""
            INSERT INTO erased SELECT id, until FROM (SELECT DISTINCT id FROM ({users}))
            JOIN forgotten ON digest = sha256(id)""")
        build.report.drop(
            "rows_of_forgotten_users", database.count(f"all_rows WHERE row >= {NEW_ROWS} AND {is_erased}")
        )
    else:
        is_erased = "false"
    database.run(f"""
        CREATE VIEW taken_rows AS FROM all_rows WHERE NOT ({is_erased});
        CREATE TABLE gone AS SELECT id FROM erased WHERE id NOT IN (SELECT user FROM taken_rows)""")
    listed = f"FROM ({listed_ids(build, 'user')}) WHERE id NOT IN (FROM gone)"
    database.number("all_users", f"SELECT user FROM taken_rows UNION ALL {listed}")
    database.number("all_items", f"SELECT item FROM all_rows UNION ALL {listed_ids(build, 'item')}")


def number_nodes(build: Build) -> Catalogue:
    """Make the tables `users` and `items`, of the `id`, the `old` number and the node `number` of those kept."""
    database = build.database
    if build.options.min_count > 1:
        _find_core(build)
        users, items = "number IN (SELECT user FROM core)", "number IN (SELECT item FROM core)"
    else:
        # A user who liked nothing is still known, so that what they disliked is not offered to them.
        users = f"""number IN (SELECT user FROM verdicts WHERE verdict = 0) OR id IN ({listed_ids(build, "user")})
            OR (number IN (SELECT user FROM verdicts WHERE verdict > 0 AND {COUNTS})
                AND NOT starts_with(id, {literal(GUEST)}))"""
        items = "true"
    sizes = []
    for name, kept, reason in (
        ("users", users, "users_left_with_nothing"),
        ("items", items, "items_below_min_count"),
    ):
        database.run(f"""
            CREATE TABLE {name} AS SELECT id, number AS old,
                ({sum(sizes)} - 1 + row_number() OVER (ORDER BY number))::INTEGER AS number
            FROM all_{name} WHERE {kept}""")
        sizes.append(database.count(name))
        build.report_on("train").drop(reason, database.count(f"all_{name}") - sizes[-1])
    return Catalogue(*sizes)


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
