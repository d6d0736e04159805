"""`update`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import dglkg
from dglkg.cli.console import Json, Overwrite, emit
from dglkg.cli.options import Device


def update(
    run: Annotated[Path, Argument(help="The RUN folder to start from. It is never changed.")],
    out: Annotated[Path, Option(help="The RUN folder to write.")],
    interactions: Annotated[list[Path] | None, Option(help="New interactions. Repeatable.")] = None,
    items: Annotated[list[Path] | None, Option(help="New items and attributes. Repeatable.")] = None,
    triples: Annotated[list[Path] | None, Option(help="New facts. Repeatable.")] = None,
    users: Annotated[list[Path] | None, Option(help="New facts about users. Repeatable.")] = None,
    friends: Annotated[list[Path] | None, Option(help="New pairs of friends. Repeatable.")] = None,
    forget_users: Annotated[Path | None, Option(help="A list of users to remove.")] = None,
    fold_in: Annotated[bool, Option("--fold-in", help="Also learn from the held-out splits.")] = False,
    epochs: Annotated[int | None, Option(help="The most epochs. The default is a few.")] = None,
    device: Device = "auto",
    threads: Annotated[int | None, Option(help="Threads for each process.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue an update that was interrupted.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Add new interactions, items and facts to a run, with a brief training."""
    result = dglkg.update(
        run,
        out,
        interactions=interactions,
        items=items,
        triples=triples,
        users=users,
        friends=friends,
        forget_users=forget_users,
        fold_in=fold_in,
        epochs=epochs,
        device=device,
        threads=threads,
        resume=resume,
        overwrite=overwrite,
    )
    emit(result, as_json)
