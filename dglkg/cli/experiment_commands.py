"""The commands that measure models: `evaluate`, `compare` and `tune`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import dglkg
from dglkg.arguments import passed_on
from dglkg.cli.console import emit, has_several_ranks, is_first_rank, print_table
from dglkg.cli.options import LOADING_FLAGS, Data, Depth, Device, Encoding, Json, Overwrite, Threads
from dglkg.cli.train_commands import File, Set, given, parse_assignment
from dglkg.errors import DglkgError

Split = Annotated[str, Option(help="test or valid.")]
ListLengths = Annotated[str, Option(help="List lengths, separated by commas.")]
Next = Annotated[bool, Option("--next", help="Predict each event from all of its user's earlier ones.")]
IncludeSeen = Annotated[bool, Option("--include-seen", help="List seen items too, and count repeats.")]
Negatives = Annotated[int | None, Option(help="Rank against this many unseen items, not all.")]
Sample = Annotated[int | None, Option(help="Evaluate this many users, not all.")]
NewItems = Annotated[
    bool | None, Option("--new-items/--all-items", help="Only items with no training interactions.")
]

Out = Annotated[Path, Option(help="The folder to write.")]
Resume = Annotated[bool, Option("--resume/--no-resume", help="Continue what is in --out, if anything is.")]
Recipe = Annotated[str | None, Option(help="tuned, or paper for the published settings.")]
Epochs = Annotated[int | None, Option(help="The most epochs of a run.")]
GivenDevice = Annotated[str | None, Option(help="auto, cpu or cuda.")]


def evaluate(
    run: Annotated[Path, Argument(help="A RUN folder, or with --lists a DATA folder.")],
    lists: Annotated[
        Path | None, Option(help="Judge another tool's table of user, item, and rank or score.")
    ] = None,
    split: Split = "test",
    k: ListLengths = "10,20",
    next: Next = False,
    include_seen: IncludeSeen = False,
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
    options = passed_on(locals(), "lists", "next", "explanations", "encoding", *LOADING_FLAGS)
    if lists is None:
        model = dglkg.load(
            run, rerank_depth=rerank_depth, device=device, threads=threads, across_ranks=has_several_ranks()
        )
        result = model.evaluate(next=next, explanations=explanations, **options)
    elif next or explanations or rerank_depth:
        raise DglkgError("--next, --explanations and --rerank-depth need a model, not --lists")
    else:
        result = dglkg.evaluate_lists(run, lists, encoding=encoding, **options)
    if as_json:
        emit(result, True)
    elif is_first_rank():
        print_evaluation(result)


def print_evaluation(result: dict[str, Any]) -> None:
    print(f"{result['split']}, {result['protocol']}, {result['users']:,} users")
    columns = result.get("stages", {"model": result["metrics"]}) | result["baselines"]
    rows = [[name, *(each[name] for each in columns.values())] for name in result["metrics"]]
    print_table(["", *columns], rows)
    # Groups say something only where the held-out interactions are divided among them.
    total = sum(result["groups"][f"users_{have}_history"]["interactions"] for have in ("with", "without"))
    groups = {
        f"{name.replace('_', ' ')} ({group['interactions']:,})": group["metrics"]
        for name, group in result["groups"].items()
        if 0 < group["interactions"] < (total if name.startswith("users") else result["interactions"])
    }
    if groups:
        names = [name for name in result["metrics"] if name.startswith(("recall", "ndcg"))]
        rows = [[title, *map(each.get, names)] for title, each in groups.items()]
        print()
        print_table(["held-out interactions of", *names], rows)
    shown = ("split", "protocol", "users", "interactions", "metrics", "stages", "baselines", "groups")
    emit({name: value for name, value in result.items() if name not in shown}, False)


def compare(
    data: Data,
    models: Annotated[str, Option(help="The models to compare, such as mf,ease,kgat.")],
    out: Out,
    seeds: Annotated[int, Option(help="Runs of each model.")] = 3,
    k: ListLengths = "10,20",
    next: Next = False,
    include_seen: IncludeSeen = False,
    negatives: Negatives = None,
    split: Split = "test",
    sample: Sample = None,
    new_items: NewItems = None,
    metric: Annotated[str | None, Option(help="The metric to test. Default: NDCG at the first k.")] = None,
    without_facts: Annotated[
        bool, Option("--without-facts", help="Also each model with no triples.")
    ] = False,
    file: Annotated[
        Path | None, Option("--config", help="A TOML file of settings, with a table for each model.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", help="A setting of all models, or of one. Repeatable.", metavar="[MODEL.]NAME=VALUE"),
    ] = None,
    recipe: Recipe = None,
    epochs: Epochs = None,
    refit: Annotated[bool | None, Option("--refit", help="Also learn from the validation split.")] = None,
    device: GivenDevice = None,
    threads: Threads = None,
    resume: Resume = True,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train and evaluate several models on one split, and write their table."""
    options = passed_on(locals(), "file", "assignments", "recipe", "epochs", "refit", "device", "threads")
    from dglkg.config import read_toml
    from dglkg.reports.comparison import caption, table_of

    settings = read_toml(file) if file else {}
    for name, value in map(parse_assignment, assignments or []):
        label, _, setting = name.rpartition(".")
        table = settings.setdefault(label, {}) if label else settings
        if not isinstance(table, dict):
            raise DglkgError(f"--set {name}: {label} is a setting, not a model")
        table[setting] = value
    settings |= given(recipe=recipe, epochs=epochs, refit=refit, device=device, threads=threads)
    result = dglkg.compare(**options, settings=settings)
    if as_json:
        emit(result, True)
        return
    header, rows = table_of(result)
    print_table(header, ([cell.text for cell in row] for row in rows))
    print(f"\n{caption(result)}")
    emit({"out": result["out"]}, False)


def tune(
    model: Annotated[str, Argument(help="A model, as in `dglkg train`.")],
    data: Data,
    out: Out,
    trials: Annotated[
        int | None, Option(help="Trials in all. Default: 20, or no limit with --minutes.")
    ] = None,
    minutes: Annotated[float | None, Option(help="Stop after this time.")] = None,
    space: Annotated[Path | None, Option(help="A TOML file in place of the model's search space.")] = None,
    next: Next = False,
    include_seen: IncludeSeen = False,
    prune: Annotated[bool, Option("--prune/--no-prune", help="End trials early that fall behind.")] = True,
    file: File = None,
    assignments: Set = None,
    recipe: Recipe = None,
    epochs: Epochs = None,
    seed: Annotated[int | None, Option(help="The seed of the search and of every trial.")] = None,
    device: GivenDevice = None,
    threads: Threads = None,
    resume: Resume = True,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Search for a model's best settings on the validation split. Settings that you give stay fixed."""
    options = passed_on(
        locals(), "model", "file", "assignments", "recipe", "epochs", "seed", "device", "threads"
    )
    from dglkg.config import read_config
    from dglkg.registry import model_spec

    flags = given(recipe=recipe, epochs=epochs, seed=seed, device=device, threads=threads)
    settings = dict(map(parse_assignment, assignments or [])) | flags
    config = read_config(model_spec(model).config, file, settings)
    emit(dglkg.tune(config, **options), as_json)
