"""The commands that use a trained run."""

import csv
import json
from collections import deque
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import dglkg
from dglkg.arguments import MIN_PEOPLE, passed_on
from dglkg.cli.console import emit, has_several_ranks, is_first_rank, plain, print_table
from dglkg.cli.options import LOADING_FLAGS, Depth, Device, Encoding, Json, Overwrite, Run, Threads
from dglkg.errors import DglkgError
from dglkg.progress import log
from dglkg.storage import check_file, check_folder

UNKNOWN_SHOWN = 10

Table = Annotated[Path | None, Option(help="A .parquet, .csv or .jsonl file to write.")]
Candidates = Annotated[Path | None, Option(help="A list of the only items to choose from.")]
Exclude = Annotated[list[str] | None, Option(help="Items to leave out.", metavar="ID,...")]
Where = Annotated[
    list[str] | None,
    Option(
        help="Only items with this value. Also !=, <, <=, > and >=, in quotes: 'price<=25'. Repeat it for "
        "further conditions, or for alternative values.",
        metavar="RELATION=VALUE",
    ),
]
MaxPer = Annotated[
    list[str] | None,
    Option(help="At most N items in a list share a value. Repeatable.", metavar="RELATION=N"),
]
SkipUnknown = Annotated[bool, Option("--skip-unknown", help="List unknown ids and go on without them.")]
PathCount = Annotated[int, Option(help="The most paths in an explanation.")]
ShowUsers = Annotated[bool, Option("--show-users", help="Name users, for analysts only.")]
HideRelations = Annotated[str | None, Option(help="Relations that no reason may use.", metavar="NAME,...")]
MaxHops = Annotated[int | None, Option(help="The most hops in a reason.")]
MinPeople = Annotated[int, Option(help="The fewest other people that a reason may rest on.")]
PhrasesFile = Annotated[Path | None, Option(help="Your own wording for the reasons.", metavar="F.toml")]


def recommend(
    run: Run,
    user: Annotated[list[str] | None, Option(help="A user's id. Repeatable.")] = None,
    users: Annotated[Path | None, Option(help="A list of users.")] = None,
    all_users: Annotated[bool, Option("--all-users", help="Every user but the guests.")] = False,
    liked: Annotated[
        list[str] | None,
        Option(help='The items of a visit, oldest first: a,b,"c, with a comma".', metavar="ID,..."),
    ] = None,
    k: Annotated[int, Option(help="Items for each user.")] = 10,
    candidates: Candidates = None,
    exclude: Exclude = None,
    where: Where = None,
    max_per: MaxPer = None,
    include_seen: Annotated[bool, Option("--include-seen", help="Allow items that the user has.")] = False,
    only_seen: Annotated[bool, Option("--only-seen", help="Only items that the user has liked.")] = False,
    skip_unknown: SkipUnknown = False,
    explain: Annotated[bool, Option("--explain", help="Give the reasons.")] = False,
    paths: PathCount = 3,
    show_users: ShowUsers = False,
    hide_relations: HideRelations = None,
    max_hops: MaxHops = None,
    min_people: MinPeople = MIN_PEOPLE,
    phrases: PhrasesFile = None,
    rerank_depth: Depth = None,
    device: Device = "auto",
    threads: Threads = None,
    encoding: Encoding = "utf-8",
    out: Table = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """List the best items for users, or for someone new."""
    options = passed_on(locals(), "user", "all_users", "encoding", "out", "overwrite", *LOADING_FLAGS)
    if (user is not None or liked is not None) + (users is not None) + all_users != 1:
        raise DglkgError("give one of --user, --users, --all-users and --liked, or --user with --liked")
    _check_table(out, overwrite, (run, users, candidates, phrases))
    options |= {
        "users": user[0] if user and len(user) == 1 else user or _ids(users, "user", encoding),
        "liked": _split_ids(liked),
        "candidates": _ids(candidates, "item", encoding),
        "exclude": _split_ids(exclude),
        "max_per": _caps_of(max_per),
    }
    model = dglkg.load(
        run, rerank_depth=rerank_depth, device=device, threads=threads, across_ranks=has_several_ranks()
    )
    _deliver("recommendations", model.recommend_in_batches(**options), out, overwrite, as_json)


def similar(
    run: Run,
    item: Annotated[list[str], Option(help="An item's id. Repeatable.")],
    k: Annotated[int, Option(help="Neighbours for each item.")] = 10,
    candidates: Candidates = None,
    exclude: Exclude = None,
    where: Where = None,
    max_per: MaxPer = None,
    skip_unknown: SkipUnknown = False,
    device: Device = "auto",
    threads: Threads = None,
    encoding: Encoding = "utf-8",
    out: Table = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """List the items most like an item."""
    _check_table(out, overwrite, (run, candidates))
    frame = dglkg.load(run, device=device, threads=threads).similar(
        item,
        k,
        candidates=_ids(candidates, "item", encoding),
        exclude=_split_ids(exclude),
        where=where,
        max_per=_caps_of(max_per),
        skip_unknown=skip_unknown,
    )
    _deliver("similar", [frame], out, overwrite, as_json)


def score(
    run: Run,
    pairs: Annotated[Path, Option(help="A table of user, item.")],
    skip_unknown: SkipUnknown = False,
    device: Device = "auto",
    threads: Threads = None,
    encoding: Encoding = "utf-8",
    out: Table = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Score given pairs, in their order."""
    from dglkg.data.queries import read_pairs

    _check_table(out, overwrite, (run, pairs))
    queries = read_pairs(pairs, encoding)
    frame = dglkg.load(run, device=device, threads=threads).score(queries, skip_unknown=skip_unknown)
    _deliver("scores", [frame], out, overwrite, as_json)


def explain(
    run: Run,
    user: Annotated[str, Option(help="The user's id.")],
    item: Annotated[str, Option(help="The item's id.")],
    paths: PathCount = 3,
    show_users: ShowUsers = False,
    hide_relations: HideRelations = None,
    max_hops: MaxHops = None,
    min_people: MinPeople = MIN_PEOPLE,
    phrases: PhrasesFile = None,
    html: Annotated[Path | None, Option(help="Also write a page that draws the paths.")] = None,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Say why an item suits a user."""
    options = passed_on(locals(), *LOADING_FLAGS)
    if html:
        check_file(html, overwrite, (run, phrases))
    explanation = dglkg.load(run, device=device, threads=threads).explain(**options)
    if as_json:
        emit(explanation.to_dict(), True)
        return
    print(plain(f"{explanation.name}, for {explanation.user}: score {explanation.score:.4f}"))
    for line in [f"{path.percent:>6}  {path.sentence}" for path in explanation.paths] or [explanation.text]:
        print(plain(line))
    if explanation.borrowed:
        print(explanation.weight_meaning)


def report(
    run: Run,
    out: Annotated[
        Path | None, Option(help="The page to write. Default: RUN.html, beside the folder.")
    ] = None,
    show_users: ShowUsers = False,
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a page of learning curves, metrics and sample recommendations."""
    out = out or Path(f"{run.resolve()}.html")
    dglkg.load(run, device=device, threads=threads).report(out, show_users=show_users, overwrite=overwrite)
    emit({"out": str(out)}, as_json)


def export(
    run: Run,
    out: Annotated[Path, Option(help="The folder to write.")],
    device: Device = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write the user and item vectors, ready for a vector index, and KGAT's attention."""
    check_folder(out, "export", overwrite, inputs=run)
    model = dglkg.load(run, device=device, threads=threads, across_ranks=has_several_ranks())
    emit({"out": str(out), **model.export(out, overwrite=overwrite)}, as_json)


def serve(
    run: Annotated[Path, Argument(help="A RUN folder, or a link to one.")],
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on, or 0 for any that is free.")] = 8000,
    workers: Annotated[int, Option(help="Processes that answer. They share one copy of the run.")] = 1,
    journal: Annotated[
        Path | None, Option(help="The file for events, hidden items and erased users.")
    ] = None,
    log_answers: Annotated[Path | None, Option(help="A file to append each list to, as JSON Lines.")] = None,
    allow_no_token: Annotated[
        bool, Option("--allow-no-token", help="Listen on any address without a token.")
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        Option(help="Another name to answer to without a token. Repeatable.", metavar="NAME"),
    ] = None,
    hide_relations: HideRelations = None,
    max_hops: MaxHops = None,
    min_people: MinPeople = MIN_PEOPLE,
    phrases: PhrasesFile = None,
    as_json: Json = False,
) -> None:
    """Answer HTTP requests, with a page for trying them at /.

    Requests must carry the bearer token in the environment variable DGLKG_TOKEN, if that is set. The server
    switches runs when RUN is repointed or replaced, and on SIGHUP.
    """
    options = passed_on(locals())
    dglkg.serve(
        **options, on_ready=(lambda server: print(json.dumps(server), flush=True)) if as_json else None
    )


def _ids(path: Path | None, role: str, encoding: str) -> list[str] | None:
    from dglkg.data.queries import read_ids

    return read_ids(path, role, encoding) if path else None


def _check_table(out: Path | None, overwrite: bool, inputs: object) -> None:
    from dglkg.data.output import check_table

    if out:
        check_table(out, overwrite, inputs)


def _deliver(name: str, frames: Iterable[Any], out: Path | None, overwrite: bool, as_json: bool) -> None:
    from dglkg.data.output import write_table
    from dglkg.explain.records import TABLE_TYPES

    if not is_first_rank():
        deque(frames, maxlen=0)  # The other ranks only help to compute them.
        return
    frames = iter(frames)
    first = next(frames)
    frames, unknown = chain([first], frames), first.attrs.get("unknown", [])
    if unknown:
        more = ", ..." if len(unknown) > UNKNOWN_SHOWN else ""
        log.warning(f"skipped as unknown ({len(unknown):,}): {', '.join(unknown[:UNKNOWN_SHOWN])}{more}")
    listed = first.attrs if as_json else {}
    if out:
        emit({"out": str(out), "rows": write_table(frames, out, overwrite, TABLE_TYPES), **listed}, as_json)
        return
    rows = [row for frame in frames for row in frame.to_dict("records")]
    if as_json:
        emit({name: rows, **listed}, True)
    else:
        print_rows(rows)


def print_rows(rows: list[dict[str, Any]]) -> None:
    if not rows:
        print("no items are left to list")
    elif "paths" in rows[0]:
        for row in rows:
            if row["rank"] == 1:
                print(plain(f"for {row['user']}:"))
            print(plain(f"{row['rank']:3}. {row['name']}  ({row['score']:.3f})"))
            for line in [path["sentence"] for path in row["paths"]] or [row["reason"]]:
                print("       " + plain(line))
    else:
        idle = {
            "name": all(row.get("name") == row["item"] for row in rows),
            "fallback": not any(row.get("fallback") for row in rows),
        }
        header = [name for name in rows[0] if not idle.get(name)]
        print_table(header, ([row[name] for name in header] for row in rows))


def _split_ids(flags: list[str] | None) -> list[str] | None:
    """The ids in flags such as `a,b,"c, with a comma"`, which are quoted as in CSV."""
    if flags is None:
        return None
    rows = (row for flag in flags for row in csv.reader(flag.splitlines(), skipinitialspace=True))
    return [each.strip() for row in rows for each in row if each.strip()]


def _caps_of(flags: list[str] | None) -> dict[str, int]:
    """The limit of each relation in the `--max-per RELATION=N` flags."""
    caps: dict[str, int] = {}
    for flag in flags or []:
        relation, sign, number = (part.strip() for part in flag.rpartition("="))
        if not (sign and number.isdecimal()):
            raise DglkgError(f"--max-per is {flag!r}; give RELATION=N, such as Director=2")
        if relation in caps:
            raise DglkgError(f"--max-per names {relation!r} twice; give one limit for each relation")
        caps[relation] = int(number)
    return caps
