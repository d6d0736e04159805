"""The commands that use a trained run."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import dglkg
from dglkg.cli.console import Encoding, Json, Overwrite, emit, plain, print_table
from dglkg.errors import DglkgError
from dglkg.storage import check_file, check_folder, new_file

Run = Annotated[Path, Argument(help="A RUN folder.")]
Rerank = Annotated[
    Path | None, Option(help="A KPRN run that reorders this KGAT run's best.", metavar="KPRN_RUN")
]
Depth = Annotated[int, Option(help="How many candidates KPRN scores for each user.")]
Blend = Annotated[str | None, Option(help="Such as walk=0.5,kprn=0.2. Fitted on validation if not given.")]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]
Table = Annotated[Path | None, Option(help="A .parquet, .csv or .jsonl file to write.")]
Candidates = Annotated[Path | None, Option(help="A list of the only items to choose from.")]
PathCount = Annotated[int, Option(help="The most paths in an explanation.")]
ShowUsers = Annotated[bool, Option("--show-users", help="Name other users in the sentences.")]


def evaluate(
    run: Run,
    split: Annotated[str, Option(help="test or valid.")] = "test",
    k: Annotated[str, Option(help="List lengths, separated by commas.")] = "10,20",
    negatives: Annotated[int | None, Option(help="Rank against this many unseen items, not all.")] = None,
    baselines: Annotated[bool, Option("--baselines", help="Also popularity and the three-hop walk.")] = False,
    new_items: Annotated[
        bool | None, Option("--new-items/--all-items", help="Only items with no training interactions.")
    ] = None,
    explanations: Annotated[bool, Option("--explanations", help="Also measure the explanations.")] = False,
    authors_ndcg: Annotated[bool, Option("--authors-ndcg", help="Also the KGAT authors' NDCG.")] = False,
    sample: Annotated[int | None, Option(help="Evaluate this many users, not all.")] = None,
    seed: Annotated[int, Option(help="The seed of the negatives.", min=0)] = 0,
    rerank: Rerank = None,
    rerank_depth: Depth = 100,
    blend: Blend = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Measure a run on held-out interactions."""
    try:
        ks = [int(each) for each in k.split(",")]
    except ValueError:
        raise DglkgError(f"--k is {k!r}; give whole numbers, such as 10,20") from None
    result = _load(run, rerank, rerank_depth, blend, device).evaluate(
        split,
        ks,
        negatives=negatives,
        baselines=baselines,
        new_items=new_items,
        explanations=explanations,
        authors_ndcg=authors_ndcg,
        sample=sample,
        seed=seed,
    )
    if as_json:
        emit(result, True)
    else:
        print_evaluation(result)


def print_evaluation(result: dict[str, Any]) -> None:
    print(f"{result['split']}, {result['protocol']}, {result['users']:,} users")
    columns = result.get("stages", {"model": result["metrics"]}) | result["baselines"]
    print_table(
        ["", *columns], ([name, *(each[name] for each in columns.values())] for name in result["metrics"])
    )
    emit({name: result.get(name) for name in ("shortlist", "blend", "explanations")}, False)


def recommend(
    run: Run,
    user: Annotated[str | None, Option(help="One user's id.")] = None,
    users: Annotated[Path | None, Option(help="A list of users.")] = None,
    all_users: Annotated[bool, Option("--all-users", help="Every user in the data.")] = False,
    liked: Annotated[str | None, Option(help='Someone new, by their items: a,b,"c, with a comma".')] = None,
    k: Annotated[int, Option(help="Items for each user.")] = 10,
    candidates: Candidates = None,
    include_seen: Annotated[bool, Option("--include-seen", help="Allow items that the user has.")] = False,
    explain: Annotated[bool, Option("--explain", help="Give the reasons.")] = False,
    paths: PathCount = 3,
    show_users: ShowUsers = False,
    rerank: Rerank = None,
    rerank_depth: Depth = 100,
    blend: Blend = None,
    device: Device = "auto",
    encoding: Encoding = "utf-8",
    out: Table = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """List the best items for users, or for someone new."""
    if (user is not None) + (users is not None) + all_users + (liked is not None) != 1:
        raise DglkgError("give one of --user, --users, --all-users and --liked")
    _check_table(out, overwrite)
    who, allowed = _ids(users, "user", encoding) if users else user, _ids(candidates, "item", encoding)
    items = (
        None
        if liked is None
        else [each.strip() for row in csv.reader(liked.splitlines(), skipinitialspace=True) for each in row]
    )
    model = _load(run, rerank, rerank_depth, blend, device)
    frames = model._recommend(who, k, items, allowed, include_seen, paths if explain else None, show_users)
    _deliver("recommendations", frames, out, overwrite, as_json)


def similar(
    run: Run,
    item: Annotated[list[str], Option(help="An item's id. Repeatable.")],
    k: Annotated[int, Option(help="Neighbours for each item.")] = 10,
    candidates: Candidates = None,
    device: Device = "auto",
    encoding: Encoding = "utf-8",
    out: Table = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """List the items most like an item."""
    _check_table(out, overwrite)
    frame = dglkg.load(run, device=device).similar(item, k, candidates=_ids(candidates, "item", encoding))
    _deliver("similar", [frame], out, overwrite, as_json)


def score(
    run: Run,
    pairs: Annotated[Path, Option(help="A table of user, item.")],
    device: Device = "auto",
    encoding: Encoding = "utf-8",
    out: Table = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Score given pairs, in their order."""
    from dglkg.data.queries import read_pairs

    _check_table(out, overwrite)
    queries = read_pairs(pairs, encoding)
    _deliver("scores", [dglkg.load(run, device=device).score(queries)], out, overwrite, as_json)


def explain(
    run: Run,
    user: Annotated[str, Option(help="The user's id.")],
    item: Annotated[str, Option(help="The item's id.")],
    paths: PathCount = 3,
    show_users: ShowUsers = False,
    html: Annotated[Path | None, Option(help="Also write a page that draws the paths.")] = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Say why an item suits a user."""
    if html:
        check_file(html, overwrite)
    explanation = dglkg.load(run, device=device).explain(user, item, paths, show_users=show_users)
    if html:
        from dglkg.explain.pages import explanation_page

        with new_file(html, overwrite) as draft:
            draft.write_text(explanation_page(explanation, show_users=show_users), encoding="utf-8")
    if as_json:
        emit(explanation.to_dict(), True)
        return
    print(plain(f"{explanation.name}, for {explanation.user}: score {explanation.score:.4f}"))
    for line in [f"{path.weight:9.3g}  {path.sentence}" for path in explanation.paths] or [explanation.text]:
        print(plain(line))


def report(
    run: Run,
    out: Annotated[
        Path | None, Option(help="The page to write. Default: RUN.html, beside the folder.")
    ] = None,
    rerank: Rerank = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a page of learning curves, metrics and sample recommendations."""
    out = out or Path(f"{run.resolve()}.html")
    dglkg.load(run, rerank=rerank, device=device).report(out, overwrite=overwrite)
    emit({"out": str(out)}, as_json)


def export(
    run: Run,
    out: Annotated[Path, Option(help="The folder to write.")],
    device: Device = "auto",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write KGAT's vectors, ready for a vector index, and its attention."""
    check_folder(out, overwrite, source=run)
    emit({"out": str(out), **dglkg.load(run, device=device).export(out, overwrite=overwrite)}, as_json)


def _load(run: Path, rerank: Path | None, depth: int, blend: str | None, device: str) -> Any:
    weights = None
    if blend is not None:
        try:
            weights = {
                name.strip(): float(weight) for name, weight in (each.split("=") for each in blend.split(","))
            }
        except ValueError:
            raise DglkgError(
                f"--blend is {blend!r}; give NAME=WEIGHT pairs, such as walk=0.5,kprn=0.2"
            ) from None
    return dglkg.load(run, rerank=rerank, rerank_depth=depth, blend=weights, device=device)


def _ids(path: Path | None, role: str, encoding: str) -> list[str] | None:
    from dglkg.data.queries import read_ids

    return read_ids(path, role, encoding) if path else None


def _check_table(out: Path | None, overwrite: bool) -> None:
    from dglkg.data.output import check_table

    if out:
        check_table(out, overwrite)


def _deliver(name: str, frames: Iterable[Any], out: Path | None, overwrite: bool, as_json: bool) -> None:
    from dglkg.data.output import write_table
    from dglkg.explain.records import TABLE_TYPES

    if out:
        emit({"out": str(out), "rows": write_table(frames, out, overwrite, TABLE_TYPES)}, as_json)
        return
    rows = [row for frame in frames for row in frame.to_dict("records")]
    if as_json:
        emit({name: rows}, True)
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
