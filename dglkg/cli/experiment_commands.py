"""`compare` and `tune`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import dglkg
from dglkg.cli.console import emit, print_table
from dglkg.cli.options import (
    Data,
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
from dglkg.cli.train_commands import File, Set, given, parse_assignment
from dglkg.errors import DglkgError

Out = Annotated[Path, Option(help="The folder to write.")]
Resume = Annotated[bool, Option("--resume/--no-resume", help="Continue what is in --out, if anything is.")]
Recipe = Annotated[str | None, Option(help="tuned, or paper for the published settings.")]
Epochs = Annotated[int | None, Option(help="The most epochs of a run.")]
Device = Annotated[str | None, Option(help="auto, cpu or cuda.")]


def compare(
    data: Data,
    models: Annotated[str, Option(help="The models to compare, such as mf,ease,kgat.")],
    out: Out,
    seeds: Annotated[int, Option(help="Runs of each model.")] = 3,
    k: ListLengths = "10,20",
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
    device: Device = None,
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
    prune: Annotated[bool, Option("--prune/--no-prune", help="End trials early that fall behind.")] = True,
    file: File = None,
    assignments: Set = None,
    recipe: Recipe = None,
    epochs: Epochs = None,
    seed: Annotated[int | None, Option(help="The seed of the search and of every trial.")] = None,
    device: Device = None,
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
    config = read_config(
        model_spec(model).config, file, dict(map(parse_assignment, assignments or [])) | flags
    )
    emit(dglkg.tune(config, **options), as_json)
