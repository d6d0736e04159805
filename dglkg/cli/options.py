"""The options that several commands share, and the way from flags to arguments."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output.")]
Encoding = Annotated[str, Option(help="The encoding of the text files that are read.")]

Data = Annotated[Path, Argument(help="A DATA folder.")]
Run = Annotated[Path, Argument(help="A RUN folder.")]
Depth = Annotated[int | None, Option(help="How many candidates KPRN or the hybrid scores for each user.")]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]
Threads = Annotated[int | None, Option(help="Threads to compute with. Default: all cores.")]

Split = Annotated[str, Option(help="test or valid.")]
ListLengths = Annotated[str, Option(help="List lengths, separated by commas.")]
Negatives = Annotated[int | None, Option(help="Rank against this many unseen items, not all.")]
Sample = Annotated[int | None, Option(help="Evaluate this many users, not all.")]
NewItems = Annotated[
    bool | None, Option("--new-items/--all-items", help="Only items with no training interactions.")
]


def passed_on(flags: dict[str, Any], *kept: str) -> dict[str, Any]:
    """The arguments for the public function that a command calls, which are named as its flags are.

    Args:
        flags: The command's `locals()`, before it has made any of its own.
        kept: The flags that the command deals with itself, besides `--json`.
    """
    return {name: value for name, value in flags.items() if name not in (*kept, "as_json")}
