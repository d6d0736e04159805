"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output.")]
Encoding = Annotated[str, Option(help="The encoding of the text files that are read.")]

Data = Annotated[Path, Argument(help="A DATA folder.")]
Run = Annotated[Path, Argument(help="A RUN folder.")]
Depth = Annotated[int | None, Option(help="How many candidates KPRN or the hybrid scores for each user.")]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]
Threads = Annotated[int | None, Option(help="Threads to compute with. Default: all cores.")]

LOADING_FLAGS = ("run", "rerank_depth", "device", "threads")  # These go to `dglkg.load`.
