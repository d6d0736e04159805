"""The command that measures a trained run, or the lists of another tool."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import dglkg
from dglkg.cli.console import emit, has_several_ranks, is_first_rank, print_table
from dglkg.cli.options import (
    Depth,
    Device,
    Encoding,
    Json,
    ListLengths,
    Negatives,
    NewItems,
    Overwrite,
    Sample,
    Split,
    Threads,
    passed_on,
)
from dglkg.errors import DglkgError


def evaluate(
    run: Annotated[Path, Argument(help="A RUN folder, or with --lists a DATA folder.")],
    lists: Annotated[
        Path | None,
        Option(help="Judge another tool's table of user, item, and rank or score."),
    ] = None,
    split: Split = "test",
    k: ListLengths = "10,20",
    negatives: Negatives = None,
    baselines: Annotated[bool, Option("--baselines", help="Also popularity and the three-hop walk.")] = False,
    new_items: NewItems = None,
    explanations: Annotated[bool, Option("--explanations", help="Also measure the explanations.")] = False,
    authors_ndcg: Annotated[bool, Option("--authors-ndcg", help="Also the KGAT authors' NDCG.")] = False,
    sample: Sample = None,
    seed: Annotated[int, Option(help="The seed of the negatives.", min=0)] = 0,
    per_user: Annotated[Path | None, Option(help="A table to write each user's metrics to.")] = None,
    overwrite: Overwrite = False,
    rerank_depth: Depth = None,
    device: Device = "auto",
    threads: Threads = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Measure a run, or another tool's lists, on held-out interactions."""
    options = passed_on(
        locals(), "run", "lists", "explanations", "rerank_depth", "device", "threads", "encoding"
    )
    if lists is None:
        model = dglkg.load(
            run, rerank_depth=rerank_depth, device=device, threads=threads, across_ranks=has_several_ranks()
        )
        result = model.evaluate(explanations=explanations, **options)
    elif explanations or rerank_depth:
        raise DglkgError("--explanations and --rerank-depth need a model, not --lists")
    else:
        result = dglkg.evaluate_lists(run, lists, encoding=encoding, **options)
    if as_json:
        emit(result, True)
    elif is_first_rank():
        print_evaluation(result)


def print_evaluation(result: dict[str, Any]) -> None:
    print(f"{result['split']}, {result['protocol']}, {result['users']:,} users")
    columns = result.get("stages", {"model": result["metrics"]}) | result["baselines"]
    print_table(
        ["", *columns], ([name, *(each[name] for each in columns.values())] for name in result["metrics"])
    )
    # Groups say something only where the held-out interactions are divided among them.
    groups = {
        f"{name.replace('_', ' ')} ({group['interactions']:,})": group["metrics"]
        for name, group in result["groups"].items()
        if 0 < group["interactions"] < result["interactions"]
    }
    if groups:
        names = [name for name in result["metrics"] if name.startswith(("recall", "ndcg"))]
        print()
        print_table(
            ["held-out interactions of", *names],
            ([title, *map(each.get, names)] for title, each in groups.items()),
        )
    shown = ("split", "protocol", "users", "interactions", "metrics", "stages", "baselines", "groups")
    emit({name: value for name, value in result.items() if name not in shown}, False)
