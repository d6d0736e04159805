"""`train kgat` and `train kprn`. A flag that is not given leaves the recipe's or the file's value."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import dglkg
from dglkg.cli.console import Json, Overwrite, emit

app = Typer(help="Train a model, alone or under torchrun.", no_args_is_help=True)

Out = Annotated[Path, Option(help="The RUN folder to write.")]
Recipe = Annotated[str | None, Option(help="tuned (the default) or paper.")]
File = Annotated[Path | None, Option("--config", help="A TOML file of settings.")]
Set = Annotated[list[str] | None, Option("--set", help="Any setting, as NAME=VALUE. Repeatable.")]
Epochs = Annotated[int | None, Option(help="A ceiling; training stops early on validation.")]
MaxSteps = Annotated[int | None, Option(help="Stop after this many interaction steps.")]
Device = Annotated[str | None, Option(help="auto, cpu or cuda.")]
Threads = Annotated[int | None, Option(help="For each process.")]
Resume = Annotated[bool, Option("--resume", help="Continue the run in --out, or start it if there is none.")]
Debug = Annotated[bool | None, Option("--debug", help="Check every step, and log and time each rank.")]


@app.command()
def kgat(
    data: Annotated[Path, Argument(help="A DATA or PARTS folder.")],
    out: Out,
    recipe: Recipe = None,
    file: File = None,
    assignments: Set = None,
    epochs: Epochs = None,
    max_steps: MaxSteps = None,
    seed: int | None = None,
    device: Device = None,
    threads: Threads = None,
    kernel: Annotated[str | None, Option(help="auto, dgl or torch.")] = None,
    dropout: Annotated[float | None, Option(help="On the layers' outputs.")] = None,
    edge_dropout: float | None = None,
    warm_start: Annotated[
        bool | None, Option("--warm-start", help="Begin with matrix factorisation.")
    ] = None,
    debug: Debug = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train KGAT: attention over the graph, for ranking a whole catalogue."""
    _train("kgat", **locals())


@app.command()
def kprn(
    data: Annotated[Path, Argument(help="A DATA folder.")],
    out: Out,
    init: Annotated[Path | None, Option(help="Start the embeddings from this KGAT run.")] = None,
    recipe: Recipe = None,
    file: File = None,
    assignments: Set = None,
    epochs: Epochs = None,
    max_steps: MaxSteps = None,
    seed: int | None = None,
    device: Device = None,
    threads: Threads = None,
    max_hops: Annotated[int | None, Option(help="From 2 to 6.")] = None,
    per_pair: Annotated[int | None, Option(help="The most paths for one pair.")] = None,
    debug: Debug = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train KPRN: an LSTM over paths, for re-ranking and for reasons."""
    _train("kprn", **locals())


def _train(
    model: str,
    data: Path,
    out: Path,
    file: Path | None,
    assignments: list[str] | None,
    resume: bool,
    overwrite: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    from dglkg.config import read_config

    given = dict(map(_setting, assignments or [])) | {
        name: flag for name, flag in flags.items() if flag is not None
    }
    config = read_config(model, file, given)
    emit(dglkg.train(config, data, out, resume=resume, overwrite=overwrite), as_json)


def _setting(assignment: str) -> tuple[str, Any]:
    name, _, text = (part.strip() for part in assignment.partition("="))
    try:
        return name, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return name, text  # a word needs no quotes
